//! The arithmetic of an online softmax: the shift, the change from one shift to the next, and the final scaling.

use std::hash::Hash;

use itertools::izip;
use ropt_dialects::arith::{self, FloatTest, ScalarOp};
use ropt_dialects::linalg::{self, Access, Generic};
use ropt_ir::{AffineExpr, Builder, Number, Scalar, Value};

use super::analysis::{Softmax, Sum};
use crate::graph::{BodyBuilder, Node, write_node};

/// The terms that one more score gives, in a reduction whose last result is the maximum.
pub(crate) struct OnlineStep {
    pub maximum: usize,
    pub exponential: usize,
    scale: usize,
}

impl OnlineStep {
    /// What so many sums start from, and then what the maximum does.
    pub fn starts(sums: usize) -> impl Iterator<Item = Number> {
        std::iter::repeat_n(0.0, sums).chain([f64::NEG_INFINITY]).map(|start| Number::float(Scalar::F32, start))
    }

    pub fn build<T: Copy + Eq + Hash>(builder: &mut BodyBuilder<T>, op: ScalarOp, score: usize, result: usize) -> Self {
        let ty = builder.term(score).ty;
        let old = builder.accumulator(result, ty);
        let maximum = builder.apply(op, &[old, score], ty);
        let shifts = [score, shift(builder, maximum)];
        Self { maximum, exponential: rescaling(builder, shifts, ty), scale: scale_of_sums(builder, [old, maximum], ty) }
    }

    /// The next value of a result that is a sum.
    pub fn sum<T: Copy + Eq + Hash>(&self, builder: &mut BodyBuilder<T>, result: usize, summand: usize) -> usize {
        let ty = builder.term(self.scale).ty;
        let factors = [builder.accumulator(result, ty), self.scale];
        let scaled = builder.apply(ScalarOp::StrictMulF, &factors, ty);
        builder.apply(ScalarOp::AddF, &[scaled, summand], ty)
    }
}

/// What is subtracted from the scores, given their maximum so far. With an infinite one, the difference could be NaN
/// where the softmax is not.
pub(super) fn shift<T: Copy + Eq + Hash>(builder: &mut BodyBuilder<T>, maximum: usize) -> usize {
    let ty = builder.term(maximum).ty;
    let compared = [builder.apply(ScalarOp::AbsF, &[maximum], ty), builder.constant(Number::float(ty, f64::INFINITY))];
    let choices = [
        builder.apply(ScalarOp::CmpF(FloatTest::Olt), &compared, Scalar::I1),
        maximum,
        builder.constant(Number::int(ty, 0)),
    ];
    builder.apply(ScalarOp::Select, &choices, ty)
}

pub(super) fn resized<T: Copy + Eq + Hash>(builder: &mut BodyBuilder<T>, term: usize, ty: Scalar) -> usize {
    match builder.term(term).ty {
        own if own == ty => term,
        own => builder.apply(if own.bits() < ty.bits() { ScalarOp::ExtF } else { ScalarOp::TruncF }, &[term], ty),
    }
}

/// `exp(from - to)`, which changes a sum from one shift to another.
pub(super) fn rescaling<T: Copy + Eq + Hash>(builder: &mut BodyBuilder<T>, shifts: [usize; 2], ty: Scalar) -> usize {
    let shifts = shifts.map(|shift| resized(builder, shift, ty));
    let difference = builder.apply(ScalarOp::SubF, &shifts, ty);
    builder.apply(ScalarOp::Exp, &[difference], ty)
}

/// What the sums so far are multiplied by, when the first maximum grows to the second.
pub(super) fn scale_of_sums<T: Copy + Eq + Hash>(
    builder: &mut BodyBuilder<T>,
    maxima: [usize; 2],
    ty: Scalar,
) -> usize {
    let shifts = maxima.map(|maximum| shift(builder, maximum));
    // A row that has had no score yet has no shift either.
    let lowest = builder.constant(Number::float(builder.term(maxima[0]).ty, f64::NEG_INFINITY));
    let is_empty = builder.apply(ScalarOp::CmpF(FloatTest::Oeq), &[maxima[0], lowest], Scalar::I1);
    let choices = [is_empty, builder.constant(Number::float(ty, 1.0)), rescaling(builder, shifts, ty)];
    builder.apply(ScalarOp::Select, &choices, ty)
}

pub(super) fn filled<'m>(b: Builder<'m>, shape: &[i64], number: Number) -> Value<'m> {
    linalg::fill(b, arith::constant(b, number), shape)
}

/// Combines a term into `init` over the reduction loops.
pub(super) fn reduced<'m>(
    b: Builder<'m>,
    mut builder: BodyBuilder<Value<'m>>,
    (combiner, term): (ScalarOp, usize),
    init: Value<'m>,
    reduction: &[i64],
) -> Value<'m> {
    let arguments = [builder.accumulator(0, init.element()), term];
    let result = builder.apply(combiner, &arguments, init.element());
    write_node(b, &Node::reduce(init.ty().shape(), reduction, &builder, &[result], &[init]))[0]
}

impl<'m> Softmax<'m> {
    /// A place after the operands of all sums, and before all that depends on the maximum. It moves ops to make one.
    pub(super) fn make_room(&self) -> Builder<'m> {
        let last = self.dependents.last().and_then(|last| last.next());
        let end = Builder::before(last.expect("a block has a terminator"));
        self.dependents.iter().for_each(|&dependent| end.adopt(dependent));
        Builder::before(self.op)
    }

    /// Replaces the maximum and the sums, given the greatest score of each row and the sums that are shifted by it. Returns
    /// the new sums.
    pub(super) fn replace(&self, maxima: Value<'m>, partials: &[Value<'m>]) -> Vec<Value<'m>> {
        let mut results = Vec::new();
        // From the last, since a sum's scales may read an earlier sum.
        for (sum, &partial) in izip!(&self.sums, partials).rev() {
            results.insert(0, self.finish(Builder::before(sum.op), sum, [maxima, partial]));
            sum.op.replace(&results[..1]);
        }
        let (init, ty) = (self.maximum.inits()[0], self.maximum.elements[0]);
        let generic =
            Generic::map(Builder::before(self.op), &[maxima, init].map(Access::identity), &self.maximum.shape, ty);
        self.op.replace(&generic.finish(&[generic.inputs[0].resize(ty).max(generic.inputs[1])]));
        results
    }

    /// A sum's result, from the maximum and the sum that is shifted by it.
    fn finish(&self, b: Builder<'m>, sum: &Sum<'m>, [maxima, partial]: [Value<'m>; 2]) -> Value<'m> {
        let (Sum { node, at, pulled, .. }, ty) = (sum, partial.element());
        let (rows, own) = (&at[..at.len() - 1], AffineExpr::dims(node.shape.len()));
        let mut builder = BodyBuilder::new(&node.shape);
        let of_row = |builder: &mut BodyBuilder<Value<'m>>, term: usize| {
            let (body, operands) = self.terms.finish(&[term]);
            let term = builder.inline(&body, &operands, at, |_, _| None)[0];
            resized(builder, term, ty)
        };
        let maximum = builder.read(maxima, rows, maxima.element());
        let shifts = [shift(&mut builder, maximum), of_row(&mut builder, pulled.shift.expect("a weight has a shift"))];
        let plain = builder.read(partial, &own, ty);
        let factors = [plain, rescaling(&mut builder, shifts, ty)];
        let mut result = builder.apply(ScalarOp::StrictMulF, &factors, ty);
        for &(op, scale) in pulled.scales.iter().rev() {
            let arguments = [result, of_row(&mut builder, scale)];
            result = builder.apply(op, &arguments, ty);
        }
        // A row whose weights are all replaced by 0 has nothing to scale, though its scales may be NaN.
        if !pulled.conditions.is_empty() {
            let kept = builder.read(self.rows_with_weights(b, &pulled.conditions), rows, Scalar::I8);
            let choices = [builder.apply(ScalarOp::TruncI, &[kept], Scalar::I1), result, plain];
            result = builder.apply(ScalarOp::Select, &choices, ty);
        }
        let arguments = [builder.read(node.inits()[0], &own, ty), result];
        let result = builder.apply(ScalarOp::AddF, &arguments, ty);
        write_node(b, &Node::map(&node.shape, &builder, &[result]))[0]
    }

    /// For each row, 1 if all conditions hold for some key.
    fn rows_with_weights(&self, b: Builder<'m>, conditions: &[usize]) -> Value<'m> {
        let (maximum, (body, operands)) = (&self.maximum, self.terms.finish(conditions));
        let mut builder = BodyBuilder::new(&maximum.loops());
        let conditions = builder.inline(&body, &operands, &AffineExpr::dims(maximum.loops().len()), |_, _| None);
        let holds = conditions.into_iter().reduce(|a, b| builder.apply(ScalarOp::AndI, &[a, b], Scalar::I1));
        let holds = builder.apply(ScalarOp::ExtUI, &[holds.expect("there are conditions")], Scalar::I8);
        reduced(
            b,
            builder,
            (ScalarOp::OrI, holds),
            filled(b, &maximum.shape, Number::int(Scalar::I8, 0)),
            maximum.reduction(),
        )
    }
}
