//! What every command built on ropt does around its work.

use std::fmt::Display;
use std::io::Write;
use std::process::ExitCode;

use ropt_ir::{Error, Result};

/// MLIR parses, prints and walks by recursion. Only the pages that are touched take memory.
const STACK_BYTES: usize = 1 << 30;

/// Runs a command's work on a deep stack. An error is printed, and gives exit status 1.
pub fn run_tool(work: impl FnOnce() -> Result<()> + Send) -> ExitCode {
    let Err(error) = on_deep_stack(work) else { return ExitCode::SUCCESS };
    print_message(error);
    ExitCode::FAILURE
}

/// Prints a line to standard error. Unlike `eprintln!`, it does not panic if that is a closed pipe.
pub fn print_message(message: impl Display) {
    let _ = writeln!(std::io::stderr(), "{message}");
}

pub(crate) fn on_deep_stack<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    std::thread::scope(|scope| match std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work) {
        Ok(thread) => thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
        Err(error) => Err(Error::new(format!("cannot start a thread: {error}"))),
    })
}
