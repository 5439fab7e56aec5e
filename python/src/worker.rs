//! Runs the compiler on a thread of its own, so that Python can show progress and answer Ctrl-C meanwhile.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

use pyo3::prelude::*;
use ropt::Compiler;

use crate::error;

const TICK: Duration = Duration::from_millis(50);

/// A thread, the flag that stops it, and its process. A forked child inherits the list but not the threads.
type Worker = (JoinHandle<()>, Arc<AtomicBool>, u32);

/// It is locked only under the GIL, and so never across a `fork`.
static WORKERS: Mutex<Vec<Worker>> = Mutex::new(Vec::new());

/// Calls `progress(activity, done, total)` at intervals. If that or a signal handler raises, this returns at once, and
/// the work ends at its next step.
pub fn run<T: Send + 'static>(
    progress: &Bound<PyAny>,
    work: impl FnOnce(&Compiler) -> ropt::Result<T> + Send + 'static,
) -> PyResult<T> {
    let (stop, latest) = (Arc::new(AtomicBool::new(false)), Arc::new(Mutex::new(("reading".to_owned(), 0, 1))));
    let (sender, mut receiver) = mpsc::channel();
    let (flag, slot) = (Arc::clone(&stop), Arc::clone(&latest));
    let on_thread = move || {
        let outcome = ropt::on_deep_stack(|| {
            let compiler = Compiler::new()?;
            compiler.context().tasks().stop_on(flag);
            compiler.context().tasks().observe(move |progress| {
                if let Some(progress) = progress {
                    *slot.lock().expect("no holder panics") = (progress.activity.into(), progress.done, progress.total);
                }
            });
            work(&compiler)
        });
        _ = sender.send(outcome);
    };
    let thread = std::thread::Builder::new().spawn(on_thread).map_err(error)?;
    let mut workers = WORKERS.lock().expect("no holder panics");
    forget_inherited(&mut workers);
    workers.retain(|(thread, ..)| !thread.is_finished());
    workers.push((thread, Arc::clone(&stop), std::process::id()));
    drop(workers);

    loop {
        let waiting = &mut receiver;
        match progress.py().detach(move || waiting.recv_timeout(TICK)) {
            Ok(outcome) => return outcome.map_err(error),
            Err(RecvTimeoutError::Disconnected) => return Err(error("internal fault: the compiler panicked")),
            Err(RecvTimeoutError::Timeout) => {
                let state = latest.lock().expect("no holder panics").clone();
                let shown = progress.py().check_signals().and_then(|()| progress.call1(state));
                shown.inspect_err(|_| stop.store(true, Ordering::Relaxed))?;
            }
        }
    }
}

fn forget_inherited(workers: &mut Vec<Worker>) {
    workers.extract_if(.., |(.., process)| *process != std::process::id()).for_each(std::mem::forget);
}

/// Stops all work, and waits for it. LLVM must not be at work while the process destroys its globals.
#[pyfunction]
pub fn wait_for_stopped_work(py: Python) {
    let mut workers = std::mem::take(&mut *WORKERS.lock().expect("no holder panics"));
    forget_inherited(&mut workers);
    workers.iter().for_each(|(_, stop, _)| stop.store(true, Ordering::Relaxed));
    py.detach(|| workers.into_iter().for_each(|(thread, ..)| _ = thread.join()));
}
