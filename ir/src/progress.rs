//! Telling whoever waits how far long work has come, and letting them stop it.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::{Error, Result};

/// How far a piece of work has come.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Progress<'a> {
    /// What is being done now, such as the name of a pass.
    pub activity: &'a str,
    /// The steps that are finished.
    pub done: usize,
    /// All steps.
    pub total: usize,
}

type Observer = Box<dyn Fn(Option<Progress>)>;

/// Passes the progress of the outermost [`Task`] on to an observer.
#[derive(Default)]
pub struct Tasks {
    observer: RefCell<Option<Observer>>,
    open: Cell<usize>,
    stop: RefCell<Arc<AtomicBool>>,
}

impl Tasks {
    /// Sets the observer. It gets `None` when a task ends.
    pub fn observe(&self, observer: impl Fn(Option<Progress>) + 'static) {
        self.observer.replace(Some(Box::new(observer)));
    }

    /// Makes all work fail at its next step, once any thread has set the flag.
    #[doc(hidden)]
    pub fn stop_on(&self, flag: Arc<AtomicBool>) {
        self.stop.replace(flag);
    }

    /// The flag that stops this work, for the threads that help with it.
    #[doc(hidden)]
    pub fn stop_flag(&self) -> Arc<AtomicBool> {
        self.stop.borrow().clone()
    }

    /// Fails if the work is to [stop](Tasks::stop_on).
    #[doc(hidden)]
    pub fn go_on(&self) -> Result<()> {
        if self.stop.borrow().load(Ordering::Relaxed) { Err(Error::new("the work was stopped")) } else { Ok(()) }
    }

    /// Starts work of `total` steps, which ends when the task is dropped.
    pub fn start(&self, total: usize) -> Task<'_> {
        self.open.set(self.open.get() + 1);
        Task { tasks: self, total }
    }

    /// Runs work that has only one step.
    pub fn during<T>(&self, activity: &str, work: impl FnOnce() -> T) -> T {
        let task = self.start(1);
        task.at(0, activity);
        work()
    }

    fn notify(&self, progress: Option<Progress>) {
        if let Some(observer) = self.observer.borrow().as_ref().filter(|_| self.open.get() == 1) {
            observer(progress);
        }
    }
}

/// A piece of work in progress.
pub struct Task<'a> {
    tasks: &'a Tasks,
    total: usize,
}

impl Task<'_> {
    /// Says that `done` steps are finished, and what comes next.
    pub fn at(&self, done: usize, activity: &str) {
        self.tasks.notify(Some(Progress { activity, done, total: self.total }));
    }
}

impl Drop for Task<'_> {
    fn drop(&mut self) {
        self.tasks.notify(None);
        self.tasks.open.set(self.tasks.open.get() - 1);
    }
}
