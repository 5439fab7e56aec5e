//! Instruction selection.

use itertools::Itertools;
use ropt_dialects::arith::{self, Expr, FloatTest, ScalarOp};
use ropt_dialects::fixed::PackedMixedBytes;
use ropt_dialects::vector;
use ropt_dialects::x86::{DotBytes, Max, Min, MultiplyAddPairs, register_bits};
use ropt_ir::{
    Attr, Builder, Configurable, Number, Op, Pass, Result, Scalar, Type, Value, erase_dead_ops, replace_each,
};
use ropt_passes::Target;

use crate::Machine;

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
    const SUMMARY: &'static str = "Selects `ropt_x86` ops from a rule table, and lets multiplies fuse with adds.";
}

impl Pass for Select {
    fn run(&self, root: Op) -> Result<()> {
        let (machine, widest) = (Machine::of(root)?, Target::of(root)?.vector_bytes * 8);
        replace_each(root, |b, op| {
            let kind = ScalarOp::of(op)?;
            if matches!(kind, ScalarOp::AddF | ScalarOp::SubF | ScalarOp::MulF) {
                op.set_attr("fastmath", Attr::text("#arith.fastmath<contract>"));
            }
            let element = op.result().ty().element().filter(|_| machine.is_x86())?;
            if let Some(operands) = added_byte_products(op).filter(|_| machine.has("avx512vnni")) {
                return by_register(b, &operands, widest, |x| DotBytes::build(b, x[0], x[1], x[2], x[0].ty()));
            }
            let (_, _, select) = RULES.iter().find(|(op, elements, _)| *op == kind && elements.contains(&element))?;
            // All the rules are for ops that commute.
            let operands = op
                .operands()
                .into_iter()
                .sorted_by_key(|&operand| arith::constant_number(operand).is_some())
                .collect_vec();
            let constant = arith::constant_number(operands[1]);
            by_register(b, &operands, widest, |x| select(Expr::new(b, x[0]), Expr::new(b, x[1]), constant).value())
        });
        erase_dead_ops(root);
        Ok(())
    }
}

/// The sum and the two factors, if `op` adds a `fixed.packed_u8_s8`.
fn added_byte_products(op: Op) -> Option<[Value; 3]> {
    let operands = (ScalarOp::of(op) == Some(ScalarOp::AddI)).then(|| op.operands())?;
    (0..2).find_map(|side| {
        let products = PackedMixedBytes::cast(operands[side].producer()?)?;
        Some([operands[1 - side], products.lhs(), products.rhs()])
    })
}

/// Applies a rule to each register of a vector. A vector that does not fill its last register is padded.
fn by_register<'m>(
    b: Builder<'m>,
    operands: &[Value<'m>],
    widest: i64,
    select: impl Fn(&[Value<'m>]) -> Value<'m>,
) -> Option<Value<'m>> {
    let Type::Vector(shape, element) = operands[0].ty() else { return None };
    let &[lanes] = &shape[..] else { return None };
    let bits = i64::from(element.bits());
    let each = ((lanes * bits) as u64).next_power_of_two().clamp(128, widest.clamp(128, 512) as u64) as i64 / bits;
    register_bits(&Type::Vector(vec![each], element))?;

    let resized = |vector: Value<'m>, start: i64, count: i64| match vector.ty().element_count() {
        length if (start, count) == (0, length) => vector,
        length => {
            vector::shuffle(b, vector, vector, &(start..start + count).map(|lane| lane.min(length - 1)).collect_vec())
        }
    };
    let piece = |start: i64| select(&operands.iter().map(|&operand| resized(operand, start, each)).collect_vec());
    let join = |low: Value<'m>, high: Value<'m>| {
        vector::shuffle(b, low, high, &(0..low.ty().element_count() + high.ty().element_count()).collect_vec())
    };
    Some(resized((0..lanes).step_by(each as usize).map(piece).tree_reduce(join)?, 0, lanes))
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
