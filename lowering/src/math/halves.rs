//! `f16` and `bf16` arithmetic, done in `f32` and rounded back.
//!
//! Conversions are in integer arithmetic unless an exact instruction exists. LLVM's own would call helpers that a
//! shared library lacks, or use an instruction that flushes subnormals.

use itertools::Itertools;
use ropt_dialects::arith::{Expr, ScalarOp};
use ropt_dialects::vector;
use ropt_ir::{Configurable, Op, Pass, Result, Scalar, Value, replace_each};

use super::rounding::odd_multiply_add;
use super::storage::store_as_integers;
use crate::Machine;

#[derive(Default)]
pub(crate) struct ExpandHalves;

impl Configurable for ExpandHalves {
    const NAME: &'static str = "ropt-expand-halves";
    const SUMMARY: &'static str = "Computes `f16` and `bf16` ops in `f32`, with exact conversions.";
}

impl Pass for ExpandHalves {
    fn run(&self, root: Op) -> Result<()> {
        let machine = Machine::of(root)?;
        let halves =
            Halves { has_f16_conversions: machine.converts_f16(), has_bf16_rounding: machine.rounds_to_bf16() };
        replace_each(root, |b, op| {
            let is_half = |value: &Value| !value.ty().is_tensor() && value.ty().element().is_some_and(Scalar::is_half);
            if let Some(combiner) = vector::reduction_combiner(op).filter(|_| is_half(&op.result())) {
                let wide = halves.widen(Expr::new(b, op.operand(0)));
                return Some(
                    halves
                        .narrow(wide.with(vector::reduction(b, combiner, wide.value())), op.result().ty().element()?)
                        .value(),
                );
            }
            let kind = ScalarOp::of(op)
                .filter(|&kind| kind != ScalarOp::Bitcast && op.operands().iter().chain(&op.results()).any(is_half))?;
            let operands = op.operands().into_iter().map(|operand| Expr::new(b, operand)).collect_vec();
            Some(halves.expand(kind, &operands, op.result().ty().element()?).value())
        });
        if !halves.has_bf16_rounding {
            store_as_integers(root, Scalar::BF16)?;
        }
        if halves.has_f16_conversions { Ok(()) } else { store_as_integers(root, Scalar::F16) }
    }
}

struct Halves {
    has_f16_conversions: bool,
    has_bf16_rounding: bool,
}

impl Halves {
    fn expand<'m>(&self, op: ScalarOp, operands: &[Expr<'m>], to: Scalar) -> Expr<'m> {
        let x = operands[0];
        match op {
            // These move bits, and must not quiet a NaN.
            ScalarOp::NegF => (x.to_bits() ^ 0x8000).bitcast(to),
            ScalarOp::AbsF => (x.to_bits() & 0x7FFF).bitcast(to),
            ScalarOp::Select => x.select(operands[1].to_bits(), operands[2].to_bits()).bitcast(to),
            ScalarOp::Fma => self.narrow(odd_multiply_add([0, 1, 2].map(|at| self.widen(operands[at]))), to),
            ScalarOp::ExtF => self.widen(x).resize(to),
            ScalarOp::TruncF => self.narrow(x, to),
            ScalarOp::SIToFP | ScalarOp::UIToFP => {
                let x = if x.element() == Scalar::I64 { odd_in_53_bits(x, op == ScalarOp::SIToFP) } else { x };
                self.narrow(x.cast(op, if x.element().bits() > 16 { Scalar::F64 } else { Scalar::F32 }), to)
            }
            _ => {
                let wide = operands.iter().map(|&operand| self.widen(operand).value()).collect_vec();
                let result = x.with(op.build(
                    x.builder(),
                    &wide,
                    x.ty().with_element(if to.is_half() { Scalar::F32 } else { to }),
                ));
                if to.is_half() { self.narrow(result, to) } else { result }
            }
        }
    }

    fn widen<'m>(&self, x: Expr<'m>) -> Expr<'m> {
        if x.element() == Scalar::F16 && self.has_f16_conversions {
            return x.resize(Scalar::F32);
        }
        let bits = x.to_bits().resize_unsigned(Scalar::I32);
        if x.element() == Scalar::BF16 {
            return (bits << 16).bitcast(Scalar::F32);
        }
        // Shifted into place, the exponent and the mantissa make an `f32` that is too small by the difference of the
        // biases. That holds for subnormals too.
        let fields = (bits & 0x7FFF) << 13;
        let finite = (fields.bitcast(Scalar::F32) * 2f64.powi(112)).to_bits();
        (finite.unless(fields.ge(0x7C00 << 13), fields | 0x7F80_0000) | (bits & 0x8000) << 16).bitcast(Scalar::F32)
    }

    fn narrow<'m>(&self, x: Expr<'m>, to: Scalar) -> Expr<'m> {
        let x = if x.element() == Scalar::F64 { round_to_odd(x) } else { x };
        let has_instruction = if to == Scalar::F16 { self.has_f16_conversions } else { self.has_bf16_rounding };
        if has_instruction {
            return x.resize(to);
        }
        // Adding just under half a unit, plus the lowest bit that is kept, carries exactly when rounding to even goes
        // up.
        let rounded =
            |bits: Expr<'m>, dropped: i64| (bits + ((1i64 << (dropped - 1)) - 1) + ((bits >> dropped) & 1)) >> dropped;
        let bits = x.to_bits();
        let half = if to == Scalar::BF16 {
            rounded(bits, 16).unless(x.is_nan(), (bits >> 16) | 0x40)
        } else {
            let size = x.abs();
            let normal = rounded(size.to_bits() - (112i64 << 23), 13).min(0x7C00);
            // Adding ½ leaves the value in units of 2^-24 in the low bits, rounded.
            let subnormal = (size + 0.5).to_bits() & 0x7FF;
            normal.unless(size.lt(2f64.powi(-14)), subnormal).unless(x.is_nan(), 0x7E00) | (bits >> 16) & 0x8000
        };
        half.resize(Scalar::I16).bitcast(to)
    }
}

/// An integer that `f64` holds exactly, and that rounds to any narrower float as `x` does.
fn odd_in_53_bits(x: Expr, is_signed: bool) -> Expr {
    let is_large = (if is_signed { x.abs() } else { x } & (-1i64 << 53)).ne(0);
    x.unless(is_large, (x | ((x & 0x7FF) + 0x7FF)) & !0x7FFi64)
}

/// Rounds `f64` to `f32` to odd, so that rounding the result again equals rounding only once.
fn round_to_odd(x: Expr) -> Expr {
    let nearest = x.resize(Scalar::F32);
    let (back, bits) = (nearest.resize(Scalar::F64), nearest.to_bits());
    let towards_zero = bits - back.abs().gt(x.abs()).resize_unsigned(Scalar::I32);
    (towards_zero | back.ne(x).resize_unsigned(Scalar::I32)).bitcast(Scalar::F32)
}
