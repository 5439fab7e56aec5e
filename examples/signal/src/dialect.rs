//! The `signal` dialect.

use ropt::dialects::dialect;
use ropt::ir::{Op, Scalar, Type};

use crate::lower;

dialect! {
    /// Filters on signals of 32-bit samples, which are silent before they start.
    pub static DIALECT = "signal";

    /// Multiplies each sample by `factor`.
    op Gain = "gain"(input) { factor: i64 }
    pure: true,
    verify: |op| one_length(op.op()),
    expand: |b, op| lower::filter(b, op.input(), &[op.factor()]);

    /// Starts the signal `samples` later.
    op Delay = "delay"(input) { samples: i64 }
    pure: true,
    verify: |op| if (0..MAX_TAPS).contains(&op.samples()) { one_length(op.op()) } else { Err("must delay by 0 to 4095".into()) },
    expand: |b, op| lower::filter(b, op.input(), &impulse(op.samples()));

    /// Sample `n` becomes the sum of `taps[k]` times sample `n - k`.
    op Filter = "filter"(input) { taps: Vec<i64> }
    pure: true,
    verify: |op| if op.taps().is_empty() { Err("needs a tap".into()) } else { one_length(op.op()) },
    expand: |b, op| lower::filter(b, op.input(), &op.taps());

    /// Adds two signals.
    op Mix = "mix"(lhs, rhs)
    pure: true,
    verify: |op| one_length(op.op()),
    expand: |b, op| lower::mix(b, op.lhs(), op.rhs());
}

pub const MAX_TAPS: i64 = 4096;

/// The taps of a delay.
pub fn impulse(samples: i64) -> Vec<i64> {
    (0..=samples).map(|tap| (tap == samples).into()).collect()
}

fn one_length(op: Op) -> Result<(), String> {
    let ty = op.result().ty();
    let is_signal = matches!(&ty, Type::Tensor(shape, Scalar::I32) if shape.len() == 1);
    if is_signal && op.operands().iter().all(|operand| operand.ty() == ty) {
        Ok(())
    } else {
        Err("works on one-dimensional i32 tensors of one length".into())
    }
}
