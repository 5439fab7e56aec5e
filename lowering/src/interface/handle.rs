//! The handle of bound weights, and the functions that make and free one.
//!
//! A handle is the address of the arrays that were computed from the weights, one after the other. A call without a handle
//! computes those arrays first, at the start of its workspace.

use ropt_dialects::llvm::{self, Predicate};
use ropt_dialects::status::NO_RESOURCES;
use ropt_ir::{Builder, Scalar, Value};
use ropt_passes::{Interface, Stage};

use super::call::pointers;
use super::{Program, RUN};

/// Enough for every target's vectors.
const BOUND_ALIGNMENT: i64 = 256;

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
        if self.interface.weights.is_empty() {
            return;
        }
        let (b, given) = self.symbols.function(&format!("{}_free", self.symbol), &pointers(1), None);
        self.symbols.call_external(b, free, &given, None);
        llvm::return_values(b, &[]);

        let (b, given) =
            self.symbols.function(&format!("{}_bind", self.symbol), &pointers(2), Some(Scalar::I32.into()));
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
    }
}
