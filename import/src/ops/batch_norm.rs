//! The three `batch-norm` ops, as sums for each feature and elementwise ops.

use ropt_dialects::arith::{Expr, ScalarOp};
use ropt_dialects::linalg::{Access, Generic};
use ropt_dialects::shapes::show;
use ropt_ir::{AffineExpr, Number, Result, Scalar, Size};

use super::{Array, ArrayBuilder, Element, Kind, ensure, size_as};

/// The dimension that holds the features, and what is added to each variance.
#[derive(Clone, Copy)]
pub struct BatchNorm {
    pub feature: usize,
    pub epsilon: f64,
}

/// Computes on arrays that have either the shape of the data, or one element for each feature.
struct Features<'c, 'm> {
    ops: ArrayBuilder<'c, 'm>,
    dims: Vec<i64>,
    feature: usize,
    /// The type of all intermediate results.
    element: Element,
    epsilon: f64,
}

impl<'m> Features<'_, 'm> {
    fn access(&self, array: Array<'m>, index: &[AffineExpr]) -> Access<'m> {
        Access::new(
            array.value,
            if array.rank() == index.len() { index } else { &index[self.feature..=self.feature] }.into(),
        )
    }

    /// An elementwise op, with the shape of its first operand.
    fn map<const N: usize>(&self, operands: [Array<'m>; N], compute: impl Fn([Expr<'m>; N]) -> Expr<'m>) -> Array<'m> {
        let inputs = operands.map(|operand| self.access(operand, &AffineExpr::dims(operands[0].rank())));
        let generic = Generic::map(self.ops.b, &inputs, &operands[0].dims(), self.element.scalar);
        operands[0].with(generic.finish(&[compute(std::array::from_fn(|at| generic.inputs[at]))])[0])
    }

    /// For each feature, the sum of the data.
    fn sum(&self, data: Array<'m>) -> Array<'m> {
        let (mut others, mut index) = (self.dims.clone(), AffineExpr::dims(self.dims.len()));
        let zeros = self.ops.filled(&[others.remove(self.feature)], self.element, 0);
        index[..=self.feature].rotate_left(1);
        let generic = Generic::new(self.ops.b, &[Access::new(data.value, index)], &[zeros.value], &others);
        zeros.with(generic.finish(&[generic.accumulators[0] + generic.inputs[0]])[0])
    }

    /// Divides by the number of elements that each feature has.
    fn per_element(&self, sum: Expr<'m>) -> Expr<'m> {
        let count = Size::product(&[&self.dims[..self.feature], &self.dims[self.feature + 1..]].concat());
        match count.constant() {
            Some(count) => sum / count as f64,
            None => sum / size_as(sum.builder(), count.0, Scalar::I64).cast(ScalarOp::SIToFP, sum.element()),
        }
    }

    fn mean(&self, data: Array<'m>) -> Array<'m> {
        self.map([self.sum(data)], |[sum]| self.per_element(sum))
    }

    fn inverse_deviation(&self, variance: Array<'m>) -> Array<'m> {
        self.map([variance], |[variance]| (variance + self.epsilon).unary(ScalarOp::Rsqrt))
    }

    fn normalize(&self, [x, scale, offset, mean, variance]: [Array<'m>; 5]) -> Array<'m> {
        let factor = self.map([scale, self.inverse_deviation(variance)], |[scale, inverse]| scale * inverse);
        self.map([x, mean, factor, offset], |[x, mean, factor, offset]| (x - mean) * factor + offset)
    }
}

/// The results are `f32`, or `f64` if an operand is.
impl<'c, 'm> ArrayBuilder<'c, 'm> {
    /// The operands in one type. Those at the positions `data` have one shape, and the others one element for each feature.
    fn features<const N: usize>(
        &self,
        mut operands: [Array<'m>; N],
        data: &[usize],
        how: BatchNorm,
    ) -> Result<(Features<'c, 'm>, [Array<'m>; N])> {
        let (dims, feature) = (operands[0].dims(), how.feature);
        for (position, operand) in operands.iter_mut().enumerate() {
            let expected = if data.contains(&position) { &dims[..] } else { &dims[feature..=feature] };
            let why = || format!("operand {position} must be floats of shape {}", show(expected));
            ensure(operand.element.kind == Kind::Float, why())?;
            *operand = self.conformed(*operand, expected, why)?;
        }
        let double = operands.iter().map(|operand| operand.element).find(|element| element.scalar == Scalar::F64);
        let element = double.unwrap_or(Element::F32);
        // XLA keeps it in `f32`, whatever the operands are.
        let epsilon = Number::float(Scalar::F32, how.epsilon).to_f64();
        Ok((
            Features { ops: *self, dims, feature, element, epsilon },
            operands.map(|operand| self.converted(operand, element)),
        ))
    }

    pub fn batch_norm_inference(&self, operands: [Array<'m>; 5], how: BatchNorm) -> Result<Array<'m>> {
        let (features, operands) = self.features(operands, &[0], how)?;
        Ok(features.normalize(operands))
    }

    pub fn batch_norm_training(&self, operands: [Array<'m>; 3], how: BatchNorm) -> Result<Vec<Array<'m>>> {
        let (features, [x, scale, offset]) = self.features(operands, &[0], how)?;
        let mean = features.mean(x);
        // The variance comes from the deviations, since the mean square minus the squared mean would lose digits by
        // cancellation.
        let square = |[x, mean]: [Expr<'m>; 2]| (x - mean) * (x - mean);
        let variance = features.mean(features.map([x, mean], square));
        Ok(vec![features.normalize([x, scale, offset, mean, variance]), mean, variance])
    }

    pub fn batch_norm_grad(&self, operands: [Array<'m>; 5], how: BatchNorm) -> Result<Vec<Array<'m>>> {
        let (features, [x, scale, mean, variance, dy]) = self.features(operands, &[0, 4], how)?;
        let inverse = features.inverse_deviation(variance);
        let normal = features.map([x, mean, inverse], |[x, mean, inverse]| (x - mean) * inverse);
        let (d_offset, d_scale) =
            (features.sum(dy), features.sum(features.map([dy, normal], |[dy, normal]| dy * normal)));
        let dx = features.map(
            [dy, normal, d_offset, d_scale, scale, inverse],
            |[dy, normal, d_offset, d_scale, scale, inverse]| {
                (dy - features.per_element(d_offset + normal * d_scale)) * (scale * inverse)
            },
        );
        Ok(vec![dx, d_scale, d_offset])
    }
}
