//! Skipping the blocks that a mask empties, as a causal mask does with half of them.
//!
//! The scores must be `select(mask, s, c)` for a constant `c`. Each test is made at run time, so the mask may be data. A
//! block is skipped only if it would add exactly nothing:
//!
//! - the mask keeps none of its scores;
//! - each row already has a score so far above `c` that `exp(c - max)` is 0. So a row that is masked everywhere by a
//!   finite `c` still gets the mean of its values;
//! - the values are finite, since `0 * NaN` is NaN.

use itertools::Itertools;
use ropt_dialects::arith::{Expr, FloatTest, ScalarOp};
use ropt_dialects::{scf, tensor};
use ropt_ir::{AffineExpr, Builder, Number, Scalar, Value};

use super::analysis::{Softmax, only_read};
use super::blocks::Blocks;
use super::online::{filled, reduced};
use crate::graph::{BodyBuilder, Term, TermKind};

/// `exp` of a number below this is 0 in any type.
const UNDERFLOW: f64 = -800.0;

pub(super) struct Skip<'m> {
    /// The condition of the `select`, and the truth value for which it keeps the score.
    mask: (usize, bool),
    fill: f64,
    has_special_values: Expr<'m>,
}

/// Whether `test` holds at any point of the loops, for the host.
fn any<'m>(b: Builder<'m>, loops: &[i64], test: impl FnOnce(&mut BodyBuilder<Value<'m>>) -> usize) -> Expr<'m> {
    let mut builder = BodyBuilder::new(loops);
    let holds = test(&mut builder);
    // The loops that the test does not depend on, such as those over the heads for a mask, need only one step.
    let (body, operands) = builder.finish(&[holds]);
    let used = (0..loops.len()).filter(|&dim| body.indices().any(|at| at.uses(dim))).collect_vec();
    let at = (0..loops.len())
        .map(|dim| used.iter().position(|&it| it == dim).map_or(0.into(), AffineExpr::dim))
        .collect_vec();
    let loops = used.iter().map(|&dim| loops[dim]).chain([1]).collect_vec();
    let mut builder = BodyBuilder::new(&loops);
    let holds = builder.inline(&body, &operands, &at, |_, _| None);
    let holds = builder.apply(ScalarOp::ExtUI, &holds, Scalar::I32);
    let found = reduced(b, builder, (ScalarOp::OrI, holds), filled(b, &[], Number::int(Scalar::I32, 0)), &loops);
    Expr::new(b, tensor::extract(b, found, &[])).ne(0)
}

/// Whether any element of a tensor, after `change`, compares with a number as `test` says.
fn any_element<'m>(
    b: Builder<'m>,
    tensor: Value<'m>,
    change: Option<ScalarOp>,
    test: FloatTest,
    number: f64,
) -> Expr<'m> {
    let (shape, ty) = (tensor.ty().shape().to_vec(), tensor.element());
    any(b, &shape, |builder| {
        let element = builder.read(tensor, &AffineExpr::dims(shape.len()), ty);
        let compared = [
            change.map_or(element, |op| builder.apply(op, &[element], ty)),
            builder.constant(Number::float(ty, number)),
        ];
        builder.apply(ScalarOp::CmpF(test), &compared, Scalar::I1)
    })
}

/// The `select` that masks the scores, if there is one that may let blocks be skipped.
pub(super) fn mask<'s>(softmax: &'s Softmax) -> Option<&'s Term> {
    let mut scores = softmax.terms.term(softmax.scores);
    if scores.kind == TermKind::Apply(ScalarOp::ExtF) {
        scores = softmax.terms.term(scores.arguments[0]);
    }
    let has_factors = softmax.sums.iter().any(|sum| sum.pulled.has_factors);
    (scores.kind == TermKind::Apply(ScalarOp::Select) && !has_factors).then_some(scores)
}

impl<'m> Skip<'m> {
    /// `None` if the scores have no mask. What is the same for all blocks is built at `b`.
    pub fn of(blocks: &Blocks<'_, 'm>, b: Builder<'m>) -> Option<Self> {
        let (softmax, scores) = (blocks.softmax, mask(blocks.softmax)?);
        let fill = |side: usize| match softmax.terms.term(scores.arguments[side]).kind {
            TermKind::Constant(number) if number.to_f64() < 2.0 * UNDERFLOW => Some((number.to_f64(), side == 2)),
            _ => None,
        };
        let (fill, keeps) = fill(2).or_else(|| fill(1))?;
        softmax
            .terms
            .finish(&scores.arguments[..1])
            .1
            .iter()
            .all(|read| !softmax.contractions.contains_key(read))
            .then_some(())?;
        let values =
            softmax.sums.iter().filter_map(|sum| Some(sum.node.operands[only_read(sum.node.body()?, sum.factor?)?.0]));
        let special = values.map(|values| any_element(b, values, Some(ScalarOp::AbsF), FloatTest::Ueq, f64::INFINITY));
        let has_special_values = special.fold(Expr::number(b, Number::int(Scalar::I1, 0)), |either, own| either | own);
        Some(Self { mask: (scores.arguments[0], keeps), fill, has_special_values })
    }

    /// What `step` gives, or `state` itself if the current block can be skipped.
    pub fn unless_empty(
        &self,
        b: Builder<'m>,
        blocks: &Blocks<'_, 'm>,
        state: &[Value<'m>],
        step: impl Fn(Builder<'m>) -> Vec<Value<'m>>,
    ) -> Vec<Value<'m>> {
        let has_scores = any(b, &blocks.loops(), |builder| {
            let arguments = [
                blocks.term(b, builder, self.mask.0, None),
                builder.constant(Number::int(Scalar::I1, (!self.mask.1).into())),
            ];
            builder.apply(ScalarOp::XOrI, &arguments, Scalar::I1)
        });
        let mut is_needed = has_scores | self.has_special_values;
        if self.fill.is_finite() {
            is_needed = is_needed | any_element(b, state[0], None, FloatTest::Ule, self.fill / 2.0);
        }
        let types = state.iter().map(|value| value.ty()).collect_vec();
        scf::choose(is_needed, &types, |b, is_needed| if is_needed { step(b) } else { state.to_vec() })
    }
}
