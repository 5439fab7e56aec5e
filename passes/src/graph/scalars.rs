//! Scalars from outside a body that the graph can still express: numbers that follow from open sizes, such as `1 / n`.

use ropt_dialects::arith::ScalarOp;
use ropt_dialects::ropt::OpenSize;
use ropt_ir::{Op, Type};

/// Longer computations stay outside the graph.
const MAX_DEPTH: usize = 8;

/// Whether `op` computes a scalar from open sizes and constants alone. A body that uses it computes it again.
pub(super) fn follows_from_sizes(op: Op) -> bool {
    uses_sizes(op, MAX_DEPTH) == Some(true)
}

/// `None` if the op needs anything but sizes and constants.
fn uses_sizes(op: Op, depth: usize) -> Option<bool> {
    match op.name() {
        OpenSize::NAME => Some(true),
        "arith.constant" => Some(false),
        _ => {
            ScalarOp::exactly(op).filter(|_| matches!(op.result().ty(), Type::Scalar(_)))?;
            let mut operands = op.operands().into_iter();
            operands.try_fold(false, |any, operand| Some(any | uses_sizes(operand.producer()?, depth.checked_sub(1)?)?))
        }
    }
}
