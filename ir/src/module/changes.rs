//! What an edit may change, and what follows from a change.
//!
//! In a module that it owns, Rust may change anything. In one that it borrows from an upstream driver, the driver holds
//! pointers to ops, and takes the IR that it has not been told about to be unchanged.

use std::cell::{Cell, RefCell};

use indexmap::IndexSet;
use mlir_sys::MlirOperation;

use crate::{Module, Op};

#[derive(Clone, Copy)]
pub(crate) enum Access {
    All,
    /// For a pass that is nested under this op. Elsewhere, it may only add ops and set attributes.
    Within(MlirOperation),
    /// For a canonicalisation pattern.
    NewOps,
    /// For verifiers, folders and printers.
    None,
}

/// What is about to happen to an op.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Change {
    Attribute,
    /// One of its blocks gets another op.
    Insertion,
    /// Its operands, successors, result types, blocks or their arguments change.
    Contents,
    /// It is moved or erased.
    Removal,
}

pub(crate) struct Changes {
    access: Access,
    /// The ops that were built, unless everything may change.
    created: RefCell<IndexSet<*mut std::ffi::c_void>>,
    /// Whether the IR has passed the verifier since its last change.
    pub is_verified: Cell<bool>,
    /// Whether a nested pass has changed something outside its op.
    pub went_outside: Cell<bool>,
}

impl Changes {
    pub fn new(access: Access, is_verified: bool) -> Self {
        Self { access, created: RefCell::default(), is_verified: is_verified.into(), went_outside: false.into() }
    }
}

impl Module {
    /// Every function that changes the IR calls this first. Panics if the change is not allowed here.
    pub(crate) fn will_change(&self, op: Op, change: Change) {
        let is_own =
            || op.ancestors().any(|outer| self.changes.created.borrow().contains(&outer.raw.ptr)) || op.is_erased();
        match self.changes.access {
            Access::All => {}
            Access::None => panic!("a verifier, folder or printer cannot change the IR"),
            Access::NewOps => {
                assert!(
                    change == Change::Insertion || is_own(),
                    "a canonicalisation pattern can change only the ops that it builds"
                );
            }
            Access::Within(anchor) => {
                if !op.ancestors().skip((change == Change::Removal).into()).any(|outer| outer.raw.ptr == anchor.ptr) {
                    let is_harmless = matches!(change, Change::Attribute | Change::Insertion) || is_own();
                    assert!(
                        is_harmless,
                        "outside its own op, a nested pass can only add ops and set attributes; run it on the module"
                    );
                    self.changes.went_outside.set(self.changes.went_outside.get() || !op.is_erased());
                }
            }
        }
        self.changes.is_verified.set(false);
        self.forget_analyses();
    }

    /// Whether each op that an edit touches must be looked at.
    pub(crate) fn is_restricted(&self) -> bool {
        !matches!(self.changes.access, Access::All)
    }

    pub(crate) fn forget_analyses(&self) {
        if !self.analyses.borrow().is_empty() {
            drop(self.analyses.take());
        }
    }

    pub(crate) fn note_created(&self, op: Op) {
        if self.is_restricted() {
            self.changes.created.borrow_mut().insert(op.raw.ptr);
        }
    }

    /// The outermost of the ops that were built and are still there.
    pub(crate) fn created(&self) -> Vec<Op<'_>> {
        let created = self.changes.created.borrow();
        let is_outermost = |op: &Op| op.ancestors().skip(1).all(|outer| !created.contains(&outer.raw.ptr));
        created
            .iter()
            .map(|&ptr| Op::new(self, MlirOperation { ptr }))
            .filter(|op| !op.is_erased() && is_outermost(op))
            .collect()
    }
}
