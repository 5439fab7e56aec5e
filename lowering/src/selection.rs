//! What instruction selection needs on any processor with vector registers.

use std::ops::RangeInclusive;

use itertools::Itertools;
use ropt_dialects::arith::{Expr, ScalarOp};
use ropt_dialects::vector;
use ropt_ir::{Attr, Builder, Op, Type, Value};

/// Lets LLVM fuse each float multiply under `root` with an add.
pub fn allow_fma(root: Op) {
    for op in root.walk() {
        if matches!(ScalarOp::of(op), Some(ScalarOp::AddF | ScalarOp::SubF | ScalarOp::MulF)) {
            op.set_attr("fastmath", Attr::text("#arith.fastmath<contract>"));
        }
    }
}

/// Calls `select` on each register of vectors that have one type, and joins the results, which have that type too.
///
/// A register has a power of two of bits within `register_bits`. A vector that does not fill its last one is padded.
/// `None` unless the operands are vectors of one dimension.
pub fn by_register<'m>(
    b: Builder<'m>,
    operands: &[Value<'m>],
    register_bits: RangeInclusive<i64>,
    select: impl Fn(&[Value<'m>]) -> Value<'m>,
) -> Option<Value<'m>> {
    let Type::Vector(shape, element) = operands.first()?.ty() else { return None };
    let &[lanes] = &shape[..] else { return None };
    let bits = i64::from(element.bits());
    let each =
        (((lanes * bits) as u64).next_power_of_two() as i64).min(*register_bits.end()).max(*register_bits.start())
            / bits;

    let piece =
        |start: i64| select(&operands.iter().map(|&operand| vector::window(b, operand, start, each)).collect_vec());
    Some(vector::window(b, vector::concat(b, (0..lanes).step_by(each as usize).map(piece)), 0, lanes))
}

/// Applies a function of scalars to each lane of `arguments`, or to them as they are if they are scalars.
pub(crate) fn by_lane<'m>(arguments: &[Expr<'m>], scalar: impl Fn(&[Value<'m>]) -> Value<'m>) -> Expr<'m> {
    let (first, b) = (arguments[0], arguments[0].builder());
    let lane = |lane: i64| scalar(&arguments.iter().map(|x| vector::extract(b, x.value(), lane)).collect_vec());
    first.with(match *first.ty().shape() {
        [lanes] => vector::from_elements(b, &(0..lanes).map(lane).collect_vec()),
        _ => scalar(&arguments.iter().map(|x| x.value()).collect_vec()),
    })
}

/// A call of an LLVM intrinsic. The name has no suffix for the types.
pub fn call_intrinsic<'m>(b: Builder<'m>, name: &str, operands: &[Value<'m>], result: Type) -> Value<'m> {
    let call = b.op("llvm.call_intrinsic").operand_groups(&[operands, &[]]);
    call.attr("op_bundle_sizes", Attr::I32Array(Vec::new())).attr("intrin", name).value(result)
}
