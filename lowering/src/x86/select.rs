//! Instruction selection.

use itertools::Itertools;
use ropt_dialects::arith::{self, Expr, FloatTest, ScalarOp};
use ropt_dialects::x86::{DotBfloats, DotBytes, Max, Min, MultiplyAddPairs};
use ropt_ir::{Configurable, Number, Op, Pass, Result, Scalar, erase_dead_ops, replace_each};
use ropt_passes::Target;

use super::target::has_byte_dots;
use crate::selection::added;
use crate::{Machine, allow_fma, by_register};

/// Builds the code for one register of each operand. The number is the right operand's, if that is a constant.
type Selection = for<'m> fn(Expr<'m>, Expr<'m>, Option<Number>) -> Expr<'m>;

const RULES: [(ScalarOp, &[Scalar], Selection); 3] = [
    (ScalarOp::MaximumF, &[Scalar::F32, Scalar::F64], maximum),
    (ScalarOp::MinimumF, &[Scalar::F32, Scalar::F64], minimum),
    (ScalarOp::PackedHalves, &[Scalar::I32], |x, y, _| {
        x.with(MultiplyAddPairs::build(x.builder(), x.value(), y.value(), x.ty()))
    }),
];

#[derive(Default)]
pub(crate) struct Select;

impl Configurable for Select {
    const NAME: &'static str = "ropt-x86-select";
    const SUMMARY: &'static str = "Selects `ropt_x86` ops from a rule table, and fuses float multiplies with adds.";
}

impl Pass for Select {
    fn run(&self, root: Op) -> Result<()> {
        let (machine, bits) = (Machine::of(root)?, 128..=(Target::of(root)?.vector_bytes * 8).clamp(128, 512));
        allow_fma(root);
        replace_each(root, |b, op| {
            let kind = ScalarOp::of(op)?;
            let element = op.result().ty().element().filter(|_| machine.is_x86())?;
            if let Some(operands) = added(op, ScalarOp::PackedMixedBytes).filter(|_| has_byte_dots(&machine)) {
                return by_register(b, &operands, bits.clone(), |x| DotBytes::build(b, x[0], x[1], x[2], x[0].ty()));
            }
            if let Some(operands) = added(op, ScalarOp::PackedBfloats).filter(|_| machine.has("avx512bf16")) {
                return by_register(b, &operands, bits.clone(), |x| DotBfloats::build(b, x[0], x[1], x[2], x[0].ty()));
            }
            let (_, _, select) = RULES.iter().find(|(op, elements, _)| *op == kind && elements.contains(&element))?;
            // All the rules are for ops that commute.
            let operands = op
                .operands()
                .into_iter()
                .sorted_by_key(|&operand| arith::constant_number(operand).is_some())
                .collect_vec();
            let constant = arith::constant_number(operands[1]);
            by_register(b, &operands, bits.clone(), |x| {
                select(Expr::new(b, x[0]), Expr::new(b, x[1]), constant).value()
            })
        });
        erase_dead_ops(root);
        Ok(())
    }
}

/// `maxps` gives its second operand on NaN and on two zeros, so with a constant first it is nearly IEEE's maximum.
/// In general, both orders are needed: their AND settles the sign of zero, and a compare restores NaN.
fn maximum<'m>(x: Expr<'m>, y: Expr<'m>, constant: Option<Number>) -> Expr<'m> {
    let max = |lhs: Expr<'m>, rhs: Expr<'m>| x.with(Max::build(x.builder(), lhs.value(), rhs.value(), x.ty()));
    match constant.filter(|number| !number.to_f64().is_nan()) {
        // Adding +0 turns -0 into +0, and changes nothing else.
        Some(number) if number.bits() == 0 => max(y, x) + y,
        Some(_) => max(y, x),
        None => {
            let unordered = x.binary(ScalarOp::CmpF(FloatTest::Uno), y).resize(x.element().as_integer());
            (max(x, y).to_bits() & max(y, x).to_bits() | unordered).bitcast(x.element())
        }
    }
}

/// The OR of both orders is -0 if either zero is, and NaN if either operand is.
fn minimum<'m>(x: Expr<'m>, y: Expr<'m>, constant: Option<Number>) -> Expr<'m> {
    let min = |lhs: Expr<'m>, rhs: Expr<'m>| x.with(Min::build(x.builder(), lhs.value(), rhs.value(), x.ty()));
    match constant {
        Some(number) if !number.to_f64().is_nan() && number != Number::float(number.ty(), -0.0) => min(y, x),
        _ => (min(x, y).to_bits() | min(y, x).to_bits()).bitcast(x.element()),
    }
}
