//! The three `batch-norm` ops, as sums for each feature and elementwise ops.

use itertools::{Itertools, izip};
use ropt_dialects::arith::{Expr, ScalarOp};
use ropt_dialects::linalg::{Access, Generic};
use ropt_ir::{AffineExpr, Number, Result, Scalar};

use super::{Array, Site, ensure};
use crate::hlo::ast::{Element, Kind};

/// Computes on arrays that have either the shape of the data, or one element for each feature.
struct Features<'s, 'p, 'm> {
    site: &'s Site<'p, 'm>,
    dims: Vec<i64>,
    feature: usize,
    /// The type of all intermediate results.
    element: Element,
    epsilon: f64,
}

impl<'m> Features<'_, '_, 'm> {
    fn access(&self, array: Array<'m>, index: &[AffineExpr]) -> Access<'m> {
        Access::new(
            array.value,
            if array.rank() == index.len() { index } else { &index[self.feature..=self.feature] }.into(),
        )
    }

    /// An elementwise op, with the shape of its first operand.
    fn map<const N: usize>(&self, operands: [Array<'m>; N], compute: impl Fn([Expr<'m>; N]) -> Expr<'m>) -> Array<'m> {
        let inputs = operands.map(|operand| self.access(operand, &AffineExpr::dims(operands[0].rank())));
        let generic = Generic::map(self.site.b, &inputs, &operands[0].dims(), self.element.scalar);
        operands[0].with(generic.finish(&[compute(std::array::from_fn(|at| generic.inputs[at]))])[0])
    }

    /// For each feature, the sum of the data.
    fn sum(&self, data: Array<'m>) -> Array<'m> {
        let (mut others, mut index) = (self.dims.clone(), AffineExpr::dims(self.dims.len()));
        let zeros = self.site.filled(&[others.remove(self.feature)], self.element, 0);
        index[..=self.feature].rotate_left(1);
        let generic = Generic::new(self.site.b, &[Access::new(data.value, index)], &[zeros.value], &others);
        zeros.with(generic.finish(&[generic.accumulators[0] + generic.inputs[0]])[0])
    }

    /// How many elements each feature has.
    fn count(&self) -> f64 {
        self.dims.iter().product::<i64>() as f64 / self.dims[self.feature] as f64
    }

    fn mean(&self, data: Array<'m>) -> Array<'m> {
        self.map([self.sum(data)], |[sum]| sum / self.count())
    }

    fn inverse_deviation(&self, variance: Array<'m>) -> Array<'m> {
        self.map([variance], |[variance]| (variance + self.epsilon).unary(ScalarOp::Rsqrt))
    }

    fn normalize(&self, [x, scale, offset, mean, variance]: [Array<'m>; 5]) -> Array<'m> {
        let factor = self.map([scale, self.inverse_deviation(variance)], |[scale, inverse]| scale * inverse);
        self.map([x, mean, factor, offset], |[x, mean, factor, offset]| (x - mean) * factor + offset)
    }

    /// The results in their declared types.
    fn results<const N: usize>(&self, results: [Array<'m>; N]) -> Result<Vec<Array<'m>>> {
        let declared = self.site.instruction.shape.leaves();
        ensure(declared.len() == N, format!("{} gives {N} arrays", self.site.instruction.opcode))?;
        Ok(izip!(results, declared).map(|(result, shape)| self.site.converted(result, shape.element)).collect())
    }
}

impl<'p, 'm> Site<'p, 'm> {
    /// The operands in one type. Those at the positions `data` have one shape, and the others one element for each feature.
    fn features<const N: usize>(&self, data: &[usize]) -> Result<(Features<'_, 'p, 'm>, [Array<'m>; N])> {
        let operands: [Array; N] = self.arrays()?;
        let (dims, feature) = (operands[0].dims(), self.instruction.position("feature_index", operands[0].rank())?);
        for (position, operand) in operands.iter().enumerate() {
            let expected = if data.contains(&position) { &dims[..] } else { &dims[feature..=feature] };
            let fits = operand.element.kind == Kind::Float && operand.dims() == expected;
            ensure(fits, format!("operand {position} must be floats of shape [{}]", expected.iter().format(",")))?;
        }
        let double = operands.iter().map(|operand| operand.element).find(|element| element.scalar == Scalar::F64);
        let element = double.unwrap_or(Element::F32);
        // XLA keeps it in `f32`, whatever the operands are.
        let epsilon = Number::float(Scalar::F32, self.instruction.float("epsilon")?).to_f64();
        Ok((
            Features { site: self, dims, feature, element, epsilon },
            operands.map(|operand| self.converted(operand, element)),
        ))
    }

    pub(super) fn batch_norm_inference(&self) -> Result<Array<'m>> {
        let (features, operands) = self.features(&[0])?;
        Ok(features.results([features.normalize(operands)])?[0])
    }

    pub(super) fn batch_norm_training(&self) -> Result<Vec<Array<'m>>> {
        let (features, [x, scale, offset]) = self.features(&[0])?;
        let mean = features.mean(x);
        // The variance comes from the deviations, since the mean square minus the squared mean would lose digits by
        // cancellation.
        let square = |[x, mean]: [Expr<'m>; 2]| (x - mean) * (x - mean);
        let variance = features.mean(features.map([x, mean], square));
        features.results([features.normalize([x, scale, offset, mean, variance]), mean, variance])
    }

    pub(super) fn batch_norm_grad(&self) -> Result<Vec<Array<'m>>> {
        let (features, [x, scale, mean, variance, dy]) = self.features(&[0, 4])?;
        let inverse = features.inverse_deviation(variance);
        let normal = features.map([x, mean, inverse], |[x, mean, inverse]| (x - mean) * inverse);
        let (d_offset, d_scale) =
            (features.sum(dy), features.sum(features.map([dy, normal], |[dy, normal]| dy * normal)));
        let dx = features.map(
            [dy, normal, d_offset, d_scale, scale, inverse],
            |[dy, normal, d_offset, d_scale, scale, inverse]| {
                (dy - (d_offset + normal * d_scale) / features.count()) * (scale * inverse)
            },
        );
        features.results([dx, d_scale, d_offset])
    }
}
