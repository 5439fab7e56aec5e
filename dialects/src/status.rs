//! How a call of a program ends early: checks in the IR, and the statuses that the entry point returns.

use ropt_ir::{Attr, Builder, Op};

use crate::arith::Expr;

/// Memory, or a GPU's driver, failed.
pub const NO_RESOURCES: i32 = 1;
/// An array is not aligned as the target needs.
pub const MISALIGNED: i32 = 2;
/// An index was outside its array, or an assertion did not hold.
pub const FAILED_CHECK: i32 = 3;
/// The processor lacks an instruction set that the code uses.
pub const WRONG_PROCESSOR: i32 = 4;
/// The program does not take arrays of these shapes.
pub const BAD_SIZES: i32 = 5;

const LEAVE: &str = "ropt.leave";
const IN_RANGE: &str = "ropt.indices_in_range";

/// Returns from the enclosing function after a failed check, from inside any loops and branches.
///
/// Structured control flow cannot express that, so this is a marked trap. The pass that adds the C interface makes it a
/// return.
pub fn leave(b: Builder) {
    b.op("llvm.intr.trap").attr(LEAVE, Attr::Unit).build();
}

/// The ops under `root` that [`leave`] built.
pub fn leaves(root: Op) -> Vec<Op> {
    root.find("llvm.intr.trap").into_iter().filter(|op| op.attr(LEAVE).is_some()).collect()
}

/// Ends the call with [`FAILED_CHECK`] unless the condition holds.
pub fn assert<'m>(condition: Expr<'m>, message: &str) -> Op<'m> {
    condition.builder().op("cf.assert").operands(&[condition.value()]).attr("msg", message).build()
}

/// Records that no index under `module` needs a bounds check.
pub fn promise_indices_in_range(module: Op) {
    module.set_attr(IN_RANGE, Attr::Unit);
}

/// Whether [`promise_indices_in_range`] was called for the module that holds `op`.
pub fn indices_are_in_range(op: Op) -> bool {
    op.root().attr(IN_RANGE).is_some()
}
