//! What instruction selection needs on any processor with vector registers.

use std::ops::RangeInclusive;

use itertools::Itertools;
use ropt_dialects::arith::{Expr, ScalarOp};
use ropt_dialects::vector;
use ropt_ir::{Attr, Builder, Op, Scalar, Type, Value, replace_each};
use ropt_passes::Target;

/// If the module's target has fused multiply-adds, makes one of each float multiply under `root` that may fuse.
pub fn allow_fma(root: Op) {
    if Target::of(root).is_ok_and(|target| target.fma) {
        fuse_multiply_adds(root);
    }
}

/// Fuses each multiply that is not strict into the add or subtraction beside it that is its only user.
///
/// LLVM is not asked to do this, since it would decide differently for two copies of one computation.
pub(crate) fn fuse_multiply_adds(root: Op) {
    replace_each(root, |b, op| {
        let kind = ScalarOp::exactly(op).filter(|kind| matches!(kind, ScalarOp::AddF | ScalarOp::SubF))?;
        let ty = op.result().ty();
        (matches!(ty.element()?, Scalar::F32 | Scalar::F64) && !ty.is_tensor()).then_some(())?;
        let fusible = |side: usize| {
            let multiply = op.operand(side).producer().filter(|multiply| multiply.block() == op.block())?;
            let is_fusible = ScalarOp::exactly(multiply)? == ScalarOp::MulF && multiply.result().users().len() == 1;
            is_fusible.then_some((side, multiply))
        };
        let (side, multiply) = fusible(0).or_else(|| fusible(1))?;
        let mut operands = [multiply.operand(0), multiply.operand(1), op.operand(1 - side)];
        if kind == ScalarOp::SubF {
            // a b - c = a b + (-c), and c - a b = (-a) b + c
            let negated = &mut operands[if side == 0 { 2 } else { 0 }];
            *negated = (-Expr::new(b, *negated)).value();
        }
        multiply.erase();
        Some(ScalarOp::Fma.build(b, &operands, ty))
    });
}

/// The sum and the two factors, if `op` adds the result of such a `fixed.packed` op.
pub(crate) fn added(op: Op, packed: ScalarOp) -> Option<[Value; 3]> {
    let operands = matches!(ScalarOp::of(op)?, ScalarOp::AddI | ScalarOp::AddF).then(|| op.operands())?;
    (0..2).find_map(|side| {
        let products = operands[side].produced_by(packed.name())?;
        Some([operands[1 - side], products.operand(0), products.operand(1)])
    })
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
