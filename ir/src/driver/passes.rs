//! Passes that are written in Rust, as upstream's pass manager runs them.
//!
//! The hooks run one at a time, while the thread that called the driver waits: a pipeline with such a pass runs without
//! MLIR's threads, though a crash reproducer moves it to a thread of its own.

use std::ffi::c_void;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicPtr, Ordering};

use itertools::Itertools;
use mlir_sys::*;

use crate::analysis::Analyses;
use crate::bridge::*;
use crate::context::FOREIGN_FAULTS;
use crate::ffi::{self, string_ref};
use crate::module::Access;
use crate::pipeline::{run_follow_ups, settings};
use crate::registry::Instance;
use crate::{Context, Error, Module, Op, Options, Registry, Result, crash};

/// The pass that calls [`Observer::between_passes`].
pub const BETWEEN_PASSES: &str = "ropt-observe";

/// What a tool adds to upstream's driver.
pub trait Observer {
    /// Sees the pipeline before it runs on a piece of the input, and may give another.
    fn before_pipeline(&mut self, context: &Context, pipeline: &str) -> Result<Option<String>>;

    /// Sees the IR wherever the pipeline has [`BETWEEN_PASSES`], and what the passes have counted since the last time.
    fn between_passes(&mut self, module: &mut Module, counters: Vec<(String, u64)>) -> Result<()>;
}

struct Run<'o> {
    observer: &'o mut dyn Observer,
    counters: Vec<(String, u64)>,
}

static REGISTRY: OnceLock<Registry> = OnceLock::new();
/// The [`Run`] of the driver that is at work, or null.
static RUN: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());

fn registry() -> &'static Registry {
    REGISTRY.get().expect("the passes are registered")
}

/// # Safety
/// Only a hook may call this, and it must drop the reference before it calls MLIR's pass manager.
unsafe fn run<'a>() -> Result<&'a mut Run<'a>> {
    // SAFETY: the pointer is null or from `observed_by`, which is still waiting.
    unsafe { RUN.load(Ordering::SeqCst).cast::<Run>().as_mut() }
        .ok_or_else(|| Error::new("this pass runs only in an -opt tool"))
}

/// Also returns whether a dialect's hook had a fault meanwhile.
pub(super) fn observed_by<T>(observer: &mut dyn Observer, drive: impl FnOnce() -> T) -> (bool, T) {
    let mut run = Run { observer, counters: Vec::new() };
    RUN.store((&raw mut run).cast(), Ordering::SeqCst);
    let result = drive();
    RUN.store(std::ptr::null_mut(), Ordering::SeqCst);
    (FOREIGN_FAULTS.swap(false, Ordering::SeqCst), result)
}

pub(super) fn register(registry: Registry) -> Result<()> {
    // SAFETY: the name is alive during the call.
    let is_flag = |name: &str| unsafe { bridge_flag_occurrences(string_ref(name)) >= 0 };
    if let Some(name) =
        registry.entries.keys().find(|name| Registry::upstream_passes().contains(*name) || is_flag(name))
    {
        return Err(Error::new(format!("MLIR has a pass or a flag called '{name}'; choose another name")));
    }
    REGISTRY.set(registry).map_err(|_| Error::new("a process can start only one -opt tool"))?;
    melior::utility::register_all_passes();
    // SAFETY: each name is new, all strings are static, and each pointer comes with its length.
    unsafe {
        for (name, entry) in &self::registry().entries {
            let mut options = Options::default();
            let add = match (entry.instantiate)(&mut options) {
                Instance::Pass(_) => bridge_register_pass,
                Instance::Pipeline(_) => bridge_register_pipeline,
            };
            let options = options
                .declared
                .iter()
                .map(|it| OptionInfo { name: string_ref(it.name), help: string_ref(it.help) })
                .collect_vec();
            add(string_ref(name), string_ref(entry.summary), options.as_ptr(), options.len());
        }
        let summary = "Stands between the passes where --check-each or --mlir-pass-statistics looks at the IR.";
        bridge_register_pass(string_ref(BETWEEN_PASSES), string_ref(summary), std::ptr::dangling(), 0);
    }
    Ok(())
}

fn instantiate(name: &str, text: &str) -> Result<(Instance, Options)> {
    let mut options = Options::new(settings(text, 0..text.len()).map_err(|(_, problem)| Error::new(problem))?);
    let instance = (registry().entries[name].instantiate)(&mut options);
    options.problem(name).map_or(Ok((instance, options)), |(_, problem)| Err(Error::new(problem)))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hook_configure(
    name: MlirStringRef,
    options: MlirStringRef,
    text: CppString,
    pass: RawPass,
) -> bool {
    // SAFETY: the strings are alive, and `pass` is a pass with these options if the name is a pass's.
    unsafe {
        let (name, options) = (ffi::string(name), ffi::string(options));
        match (name != BETWEEN_PASSES).then(|| crash::catch(None, || instantiate(&name, &options))) {
            None => {}
            Some(Ok((Instance::Pipeline(passes), _))) => bridge_push_text(text, string_ref(&passes)),
            Some(Ok((_, options))) => options
                .declared
                .iter()
                .for_each(|it| bridge_set_option(pass, string_ref(it.name), string_ref(&it.value))),
            Some(Err(error)) => {
                bridge_push_text(text, string_ref(&error.diagnostics()[0].message));
                return false;
            }
        }
    }
    true
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hook_prepare_pipeline(raw: MlirContext, manager: MlirPassManager) -> bool {
    // SAFETY: the context and the manager are alive, and no pass is running.
    unsafe {
        bridge_track_passes(manager);
        let passes = mlirPassManagerGetAsOpPassManager(manager);
        let mut text = ffi::collect_text(|take, text| mlirPrintPassPipeline(passes, take, text));
        let prepared = Context::lend_with_registry(raw, registry(), |context| {
            if let Some(other) = crash::catch(None, || run()?.observer.before_pipeline(context, &text))? {
                let mut is_parsed = false;
                let complaint = ffi::collect_text(|take, complaint| {
                    is_parsed = ffi::with_terminated(other.as_bytes(), |other| {
                        mlirParsePassPipeline(passes, other, take, complaint)
                    })
                    .value
                        != 0;
                });
                text = is_parsed.then_some(other).ok_or_else(|| Error::new(complaint))?;
            }
            Ok(())
        });
        // A transform script may name any pass.
        let own = registry().entries.keys().copied().chain([BETWEEN_PASSES, "transform-interpreter"]);
        let has_own_passes = own.into_iter().any(|name| text.contains(name));
        if has_own_passes {
            // Passes such as `canonicalize` gather their patterns before any pass runs, and a Rust pass may build any op.
            mlirContextLoadAllAvailableDialects(raw);
        }
        if has_own_passes || bridge_has_declared_dialects(raw) {
            mlirContextEnableMultithreading(raw, false);
        }
        prepared.is_some()
    }
}

#[repr(C)]
enum PassOutcome {
    Failed,
    Changed,
    Unchanged,
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hook_run_pass(
    name: MlirStringRef,
    options: MlirStringRef,
    raw: MlirOperation,
    cache: &mut *mut Analyses,
) -> PassOutcome {
    // SAFETY: the strings and the op are alive, and no other thread is at work. The cache is null or a box from here.
    unsafe {
        let (name, options, context) = (ffi::string(name), ffi::string(options), mlirOperationGetContext(raw));
        if bridge_is_multithreaded(context) {
            mlirEmitError(
                mlirOperationGetLocation(raw),
                c"a pass written in Rust needs --mlir-disable-threading here".as_ptr(),
            );
            return PassOutcome::Failed;
        }
        if cache.is_null() {
            *cache = Box::into_raw(Box::default());
        }
        let outcome = Context::lend_with_registry(context, registry(), |context| {
            let is_nested = !mlirOperationGetParentOperation(raw).ptr.is_null();
            let mut module = Module::around(context, raw, if is_nested { Access::Within(raw) } else { Access::All });
            module.analyses.replace(std::mem::take(&mut **cache));
            let outcome = match name == BETWEEN_PASSES {
                true => crash::catch(None, || {
                    run().and_then(|run| run.observer.between_passes(&mut module, std::mem::take(&mut run.counters)))
                })
                .map(|()| false),
                false => run_pass(&mut module, raw, &name, &options),
            };
            **cache = module.analyses.take();
            run().into_iter().for_each(|run| run.counters.extend(context.take_statistics()));
            outcome
        });
        outcome.map_or(
            PassOutcome::Failed,
            |has_changed| if has_changed { PassOutcome::Changed } else { PassOutcome::Unchanged },
        )
    }
}

/// Returns whether the pass has changed the IR.
fn run_pass(module: &mut Module, anchor: MlirOperation, name: &str, options: &str) -> Result<bool> {
    let Instance::Pass(pass) = crash::catch(None, || instantiate(name, options))?.0 else {
        unreachable!("it was registered as a pass")
    };
    module.edit(|root| {
        let op = Op::new(root.module, anchor);
        crash::catch(Some(op), || pass(op))
    })?;
    let has_changed = !module.changes.is_verified.get() || !module.follow_ups.borrow().is_empty();
    let changed = if module.changes.went_outside.get() { module.to_raw() } else { anchor };
    module.verify_under(changed).map_err(|error| error.with_note(format!("the IR became invalid in '{name}'")))?;
    run_follow_ups(module, anchor).map(|()| has_changed)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hook_drop_analyses(analyses: *mut Analyses) {
    if !analyses.is_null() {
        // SAFETY: the bridge hands back the box from `hook_run_pass`, once.
        drop(unsafe { Box::from_raw(analyses) });
    }
}
