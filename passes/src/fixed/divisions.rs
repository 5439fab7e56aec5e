//! Division by a constant as a multiply and a shift, after Granlund and Montgomery.
//!
//! It applies where the range of the dividend keeps the product in 32 bits. For a sum of nine bytes, which is at most
//! 2,295, `x / 9` becomes `x * 1821 >> 14`.

use itertools::Itertools;
use num_integer::div_ceil;
use ropt_dialects::arith::{Range, ScalarOp};
use ropt_ir::{AffineExpr, Configurable, Number, Op, Pass, Result, Scalar};

use super::tensor_ranges::{tensor_ranges, term_ranges};
use crate::graph::{BodyBuilder, Node, Tensor, TermKind, rewrite_ungrouped};

#[derive(Default)]
pub(crate) struct ReduceDivisions;

impl Configurable for ReduceDivisions {
    const NAME: &'static str = "ropt-reduce-divisions";
    const SUMMARY: &'static str = "Divides small numbers by a constant with one multiplication and one shift.";
}

impl Pass for ReduceDivisions {
    fn run(&self, root: Op) -> Result<()> {
        rewrite_ungrouped(root, |old| {
            let ranges = tensor_ranges(&old);
            Ok(old.rebuilt(|new, id, node| {
                let terms = term_ranges(&old, id, old[id].body()?, &ranges);
                Some(new.add_results(without_divisions(node, &terms)?, old.location(id)))
            }))
        })
    }
}

/// `(m, s)` such that `x * m >> s` is `x / divisor` for all `x` up to `greatest`, and the product fits in 32 bits.
fn reciprocal(divisor: i128, greatest: i128) -> Option<(i64, i64)> {
    // With m = (2^s + e) / divisor, the quotient is too large by x e / (divisor 2^s), which must stay under 1 / divisor.
    let multiplier = |shift: i64| div_ceil(1 << shift, divisor);
    let shift = (0..32).find(|&shift| greatest * (multiplier(shift) * divisor - (1 << shift)) < 1 << shift)?;
    (greatest * multiplier(shift) < 1 << 32).then_some((multiplier(shift) as i64, shift))
}

/// The node with multiplications for its divisions of small, non-negative `i32` by constants, if it has any.
fn without_divisions(node: &Node<Tensor>, ranges: &[Range]) -> Option<Node<Tensor>> {
    use ScalarOp::*;
    let body = node.body()?;
    let plans = body.terms().iter().map(|term| {
        let TermKind::Apply(op @ (DivSI | DivUI | RemSI | RemUI)) = term.kind else { return None };
        let divisor = ranges[term.arguments[1]].as_constant()?.signed();
        let (least, greatest) = ranges[term.arguments[0]].signed();
        (term.ty == Scalar::I32 && divisor > 0 && least >= 0).then_some(())?;
        Some((reciprocal(divisor.into(), greatest)?, matches!(op, RemSI | RemUI)))
    });
    let mut plans = Some(plans.collect_vec()).filter(|plans| plans.iter().any(Option::is_some))?.into_iter();
    let mut builder = BodyBuilder::new(&node.loops());
    let results = builder.inline(body, &node.operands, &AffineExpr::dims(node.loops().len()), |builder, term| {
        let ((multiplier, shift), is_remainder) = plans.next()??;
        let [multiplier, shift] = [multiplier, shift].map(|number| builder.constant(Number::int(term.ty, number)));
        let product = builder.apply(MulI, &[term.arguments[0], multiplier], term.ty);
        let quotient = builder.apply(ShRUI, &[product, shift], term.ty);
        let multiple = builder.apply(MulI, &[quotient, term.arguments[1]], term.ty);
        Some(if is_remainder { builder.apply(SubI, &[term.arguments[0], multiple], term.ty) } else { quotient })
    });
    Some(node.with_body(&builder, &results))
}

#[cfg(test)]
mod tests {
    use super::reciprocal;

    #[test]
    fn a_reciprocal_gives_each_quotient() {
        for (divisor, greatest) in
            itertools::iproduct!([1, 2, 3, 7, 9, 25, 49, 255, 1000], [1, 255, 2295, 12495, 40000])
        {
            let (multiplier, shift) = reciprocal(divisor, greatest).unwrap();
            assert!(
                (0..=greatest as i64).all(|x| (x * multiplier) >> shift == x / divisor as i64),
                "{divisor} {greatest}"
            );
        }
        assert_eq!(reciprocal(7, 1 << 20), None);
    }
}
