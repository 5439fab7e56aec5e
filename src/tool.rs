//! What every command built on ropt does around its work.

use std::ffi::OsString;
use std::fmt::Display;
use std::io::Write;
use std::process::ExitCode;
use std::sync::OnceLock;

use nix::sys::resource::{Resource, getrlimit};
use ropt_ir::{Error, Result};
use ropt_lowering::uninterrupted;

use crate::excerpt::excerpt;

/// MLIR parses, prints and walks by recursion. Only the pages that are touched take memory.
const STACK_BYTES: usize = 1 << 30;

pub(crate) const BAD_USAGE: u8 = 2;

/// Runs a command's work on a deep stack. An error is printed with its source lines, and gives exit status 1.
/// A panic or a crash in a pass names the pass and the op.
pub fn run_tool(work: impl FnOnce() -> Result<()> + Send) -> ExitCode {
    ropt_ir::report_crashes(
        "for a file that repeats this, give the input and the pipeline to ropt-opt with --reproducer=FILE",
    );
    run_tool_with_status(|| work().map(|()| ExitCode::SUCCESS))
}

pub(crate) fn run_tool_with_status(work: impl FnOnce() -> Result<ExitCode> + Send) -> ExitCode {
    on_deep_stack(work).unwrap_or_else(|error| {
        error.diagnostics().iter().for_each(|diagnostic| {
            print_message(format_args!("{diagnostic}{}", excerpt(&diagnostic.location).unwrap_or_default()))
        });
        ExitCode::FAILURE
    })
}

static ARGUMENTS: OnceLock<Vec<OsString>> = OnceLock::new();

/// The command line of the tool that is running.
pub fn arguments() -> Vec<OsString> {
    ARGUMENTS.get().cloned().unwrap_or_else(|| std::env::args_os().collect())
}

/// Sets the command line, for a tool that is started by an interpreter, whose own arguments come first.
pub fn set_arguments(words: Vec<OsString>) {
    _ = ARGUMENTS.set(words);
}

/// Prints a line to standard error. Unlike `eprintln!`, it does not panic if that is a closed pipe.
pub fn print_message(message: impl Display) {
    let _ = writeln!(std::io::stderr(), "{message}");
}

/// Runs work on a thread with the stack that deeply nested IR needs.
pub fn on_deep_stack<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    // Under `ulimit -v`, most of the address space must be left for the heap.
    let address_space = getrlimit(Resource::RLIMIT_AS).map_or(usize::MAX, |(limit, _)| limit as usize);
    let builder = std::thread::Builder::new().stack_size(STACK_BYTES.min(address_space / 8));
    std::thread::scope(|scope| match builder.spawn_scoped(scope, work) {
        // Signals then go to the working thread, which knows when it has temporary files.
        Ok(thread) => uninterrupted(|| thread.join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
        Err(error) => Err(Error::new(format!("cannot start a thread: {error}"))),
    })
}
