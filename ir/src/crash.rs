//! Knowing which pass is at work on which op, so that a panic or a crash can say so.

use std::cell::{Cell, RefCell};
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;

use mlir_sys::*;

use crate::convert::read_location;
use crate::{Diagnostic, Error, Op, Result, Severity, ffi};

/// How the messages of [`fault`] start.
const FAULT: &str = "internal fault: ";
const FATAL_SIGNALS: [libc::c_int; 5] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGABRT];

thread_local! {
    /// The passes that are running, outermost first, and the op that each runs on.
    static PASSES: RefCell<Vec<(String, MlirOperation)>> = const { RefCell::new(Vec::new()) };
    /// The op that a pattern or a hook is looking at.
    static CURRENT: Cell<Option<MlirOperation>> = const { Cell::new(None) };
}

/// Calls its function when it is dropped, even by a panic.
struct Finally<F: FnMut()>(F);

impl<F: FnMut()> Drop for Finally<F> {
    fn drop(&mut self) {
        self.0();
    }
}

/// The op must stay alive until [`hook_leave_pass`].
#[unsafe(no_mangle)]
unsafe extern "C" fn hook_enter_pass(name: MlirStringRef, op: MlirOperation) {
    // SAFETY: the name is alive during the call.
    PASSES.with_borrow_mut(|passes| passes.push((unsafe { ffi::string(name) }, op)));
}

#[unsafe(no_mangle)]
extern "C" fn hook_leave_pass() {
    PASSES.with_borrow_mut(Vec::pop);
}

pub(crate) fn in_pass<T>(name: &str, op: Op, work: impl FnOnce() -> T) -> T {
    // SAFETY: the handle keeps the op alive until this function ends.
    unsafe { hook_enter_pass(ffi::string_ref(name), op.raw) };
    let _leave = Finally(|| hook_leave_pass());
    work()
}

pub(crate) fn at_op<T>(op: Op, work: impl FnOnce() -> T) -> T {
    let outer = CURRENT.replace(Some(op.raw));
    let _leave = Finally(|| CURRENT.set(outer));
    work()
}

/// An error in a hook of a dialect. MLIR goes on after most hooks, so the pass is failed later, by [`is_fault`].
pub(crate) fn fault(op: Op, message: impl Display) -> Error {
    op.error(format!("{FAULT}{message}"))
}

pub(crate) fn is_fault(diagnostic: &Diagnostic) -> bool {
    diagnostic.severity == Severity::Error && diagnostic.message.starts_with(FAULT)
}

/// Turns a panic into a [`fault`]. It must not unwind through MLIR, which is compiled without exceptions.
pub(crate) fn catch<T>(op: Option<Op>, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let work = AssertUnwindSafe(|| match op {
        Some(op) => at_op(op, work),
        None => work(),
    });
    catch_unwind(work).unwrap_or_else(|panic| {
        let text = panic
            .downcast_ref::<String>()
            .map(String::as_str)
            .or(panic.downcast_ref::<&str>().copied())
            .unwrap_or("no message");
        Err(match op {
            Some(op) => fault(op, format!("a panic at '{}': {text}", op.name())),
            None => Error::new(format!("{FAULT}a panic: {text}")),
        })
    })
}

/// What this thread is doing, as the lines of an error.
fn activity(event: &str) -> Option<String> {
    // SAFETY: the ops are alive while they are listed.
    let describe = |op| unsafe {
        (read_location(mlirOperationGetLocation(op)), ffi::string(mlirIdentifierStr(mlirOperationGetName(op))))
    };
    // The passes without a name are those by which upstream nests others.
    let innermost = |passes: &RefCell<Vec<(String, _)>>| {
        passes.try_borrow().ok()?.iter().rfind(|(name, _)| !name.is_empty()).cloned()
    };
    let (pass, anchor) = PASSES.try_with(innermost).ok()??;
    let (location, name) = describe(CURRENT.get().unwrap_or(anchor));
    Some(location.error(format!("pass '{pass}' {event} on '{name}'")).to_string())
}

struct Reporter {
    advice: &'static str,
    /// A kernel that crashes in a forked child is not the pass's crash.
    process: u32,
    earlier: [libc::sigaction; FATAL_SIGNALS.len()],
}

static REPORTER: OnceLock<Reporter> = OnceLock::new();

fn report(event: &str) {
    let reporter = REPORTER.get().filter(|reporter| reporter.process == std::process::id());
    if let Some((reporter, activity)) = reporter.and_then(|reporter| Some((reporter, activity(event)?))) {
        let text = format!("{activity}\nnote: {}\n", reporter.advice);
        // SAFETY: the pointer comes with its length. Unlike Rust's standard error, this takes no lock.
        unsafe { libc::write(libc::STDERR_FILENO, text.as_ptr().cast(), text.len()) };
    }
}

extern "C" fn on_signal(signal: libc::c_int) {
    // SAFETY: the actions are those that the system gave out. The report allocates, which is not safe in a handler, but
    // the process is lost anyway: a second fault meets the earlier action, and the alarm ends a deadlock.
    unsafe {
        for (fatal, action) in
            FATAL_SIGNALS.into_iter().zip(REPORTER.get().iter().flat_map(|reporter| &reporter.earlier))
        {
            libc::sigaction(fatal, action, std::ptr::null_mut());
        }
        libc::alarm(5);
        report("crashed");
        // A fault comes again by itself, but a signal that was sent does not.
        libc::raise(signal);
    }
}

/// Makes each panic and fatal signal of this process name the pass and the op that were at work, and then give `advice`.
pub fn report_crashes(advice: &'static str) {
    REPORTER.get_or_init(|| {
        let default = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            default(panic);
            report("panicked");
        }));
        // SAFETY: zeros are a valid action, and the handler has the signature that its flags call for.
        let earlier = FATAL_SIGNALS.map(|signal| unsafe {
            let [mut action, mut earlier]: [libc::sigaction; 2] = std::mem::zeroed();
            (action.sa_sigaction, action.sa_flags) = (on_signal as extern "C" fn(_) as usize, libc::SA_ONSTACK);
            libc::sigaction(signal, &action, &mut earlier);
            earlier
        });
        Reporter { advice, process: std::process::id(), earlier }
    });
}
