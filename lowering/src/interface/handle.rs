//! The handle of bound weights, and the functions that make and free one.
//!
//! A handle is the address of the arrays that were computed from the weights, one after the other. A call without a handle
//! computes those arrays first, at the start of its workspace. A program whose weights are all stored in it has no need to
//! ask its caller: the first call makes a handle, which the library keeps until it is unloaded.

use ropt_dialects::llvm::{self, Ordering, Predicate};
use ropt_dialects::status::NO_RESOURCES;
use ropt_ir::{Builder, Scalar, Value};
use ropt_passes::{Interface, Stage};

use super::call::pointers;
use super::{Program, RUN, is_null};

/// Enough for every target's vectors.
const BOUND_ALIGNMENT: i64 = 256;
/// `() -> handle`. It returns null if binding fails, and the call then meets the same failure and reports it.
pub(super) const OWN_HANDLE: &str = "ropt.own_handle";

/// The offset of each bound array in a handle, and then their end.
pub(super) fn bound_offsets(sizes: &[i64]) -> Vec<i64> {
    let padded = |bytes: i64| (bytes + BOUND_ALIGNMENT - 1) / BOUND_ALIGNMENT * BOUND_ALIGNMENT;
    sizes.iter().fold(vec![0], |mut offsets, &bytes| {
        offsets.push(offsets[offsets.len() - 1] + padded(bytes));
        offsets
    })
}

/// The memory that a handle of bound weights takes. It is never 0.
#[doc(hidden)]
pub fn bound_bytes(interface: &Interface) -> i64 {
    bound_offsets(&interface.bound)[interface.bound.len()].max(BOUND_ALIGNMENT)
}

impl<'m> Program<'m> {
    /// Builds the call that fills a handle, and returns its status. `has_forms` is as for [`Program::start`].
    pub fn bind(&self, b: Builder<'m>, inputs: Value<'m>, handle: Value<'m>, has_forms: bool) -> Value<'m> {
        let nulls = llvm::array(self.interface.outputs.len().max(1) as i64, Scalar::I64);
        let outputs = self.symbols.variable("ropt.no_outputs", nulls, 8).address(b);
        let mut arguments = vec![handle, inputs, outputs, llvm::null(b), llvm::i32(b, Stage::Bind as i32)];
        arguments.extend(has_forms.then(|| [llvm::null(b), llvm::i32(b, 0)]).into_iter().flatten());
        llvm::call(b, RUN, &arguments, Some(Scalar::I32.into())).result()
    }

    /// Defines `SYMBOL_bind` and `SYMBOL_free` for a target that has a heap. `allocate` returns null if it fails.
    pub fn add_handle_functions(
        &self,
        has_forms: bool,
        allocate: impl FnOnce(Builder<'m>, i64) -> Value<'m>,
        free: &str,
    ) {
        if !self.interface.has_handle() {
            return;
        }
        let prefix = if self.has_own_handle() { OWN_HANDLE } else { &self.symbol };
        let [bind_name, free_name] = ["bind", "free"].map(|job| format!("{prefix}_{job}"));
        let (b, given) = self.symbols.function(&free_name, &pointers(1), None);
        self.symbols.call_external(b, free, &given, None);
        llvm::return_values(b, &[]);

        let (b, given) = self.symbols.function(&bind_name, &pointers(2), Some(Scalar::I32.into()));
        llvm::store(b, llvm::null(b), given[1]);
        let handle = allocate(b, bound_bytes(&self.interface));
        let has_memory = llvm::compare(b, Predicate::NotEqual, handle, llvm::null(b));
        let b = llvm::return_unless(b, has_memory, NO_RESOURCES);
        let status = self.bind(b, given[0], handle, has_forms);
        let [keep, discard] = [(); 2].map(|()| llvm::new_block(b, &[]));
        llvm::branch_if(b, llvm::compare(b, Predicate::Equal, status, llvm::i32(b, 0)), keep, discard);
        llvm::store(keep, handle, given[1]);
        self.symbols.call_external(discard, free, &[handle], None);
        [keep, discard].into_iter().for_each(|b| llvm::return_values(b, &[status]));
        if self.has_own_handle() {
            self.add_own_handle(&bind_name, &free_name);
        }
    }

    pub(super) fn has_own_handle(&self) -> bool {
        self.interface.has_handle() && self.interface.weights.is_empty()
    }

    /// Threads that make their first calls at once each bind, and all but one free their work. That needs no lock, which
    /// a `fork` could leave taken.
    fn add_own_handle(&self, bind: &str, free: &str) {
        let kept = self.symbols.variable("ropt.kept_handle", Scalar::I64.into(), 8);
        let nulls = llvm::array(self.interface.inputs.len().max(1) as i64, Scalar::I64);
        let no_inputs = self.symbols.variable("ropt.no_inputs", nulls, 8);
        let load = |b: Builder<'m>| {
            let bits = llvm::atomic_load(b, Scalar::I64, kept.address(b), Ordering::Acquire);
            b.op("llvm.inttoptr").operands(&[bits]).value(llvm::pointer())
        };

        let (b, _) = self.symbols.function(OWN_HANDLE, &[], Some(llvm::pointer()));
        let (slot, [first, later]) = (llvm::alloca(b, llvm::pointer()), [(); 2].map(|()| llvm::new_block(b, &[])));
        llvm::branch_if(b, is_null(b, load(b)), first, later);
        llvm::return_values(later, &[load(later)]);
        let b = first;
        llvm::call(b, bind, &[no_inputs.address(b), slot], Some(Scalar::I32.into()));
        let made = llvm::load(b, llvm::pointer(), slot);
        let other = llvm::compare_exchange(b, kept.address(b), llvm::null(b), made);
        llvm::call(b, free, &[llvm::select(b, is_null(b, other), llvm::null(b), made)], None);
        llvm::branch(b, later, &[]);

        let (b, _) = self.symbols.function("ropt.unload_handle", &[], None);
        llvm::call(b, free, &[load(b)], None);
        llvm::return_values(b, &[]);
        self.symbols.run_on_unload("ropt.unload_handle");
    }
}
