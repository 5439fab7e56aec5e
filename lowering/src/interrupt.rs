//! Keeping Ctrl-C from leaving temporary files behind.

use nix::sys::signal::{SigSet, SigmaskHow, Signal};

/// Runs a short step that has temporary files. If the process is told to end meanwhile, it does so after the step.
///
/// This holds only while the process's other threads block those signals too, as they do in ropt's commands.
pub fn uninterrupted<T>(step: impl FnOnce() -> T) -> T {
    let endings = SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP]);
    let before = endings.thread_swap_mask(SigmaskHow::SIG_BLOCK).expect("the arguments are valid");
    let result = step();
    before.thread_set_mask().expect("the mask is valid");
    result
}
