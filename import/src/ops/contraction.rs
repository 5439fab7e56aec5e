//! `dot`, and the sum of products that it shares with a convolution.

use itertools::{Itertools, izip};
use ropt_dialects::linalg::{Access, Generic};
use ropt_dialects::shapes::show;
use ropt_ir::{AffineExpr, Result};

use super::elementwise::whole;
use super::{Array, ArrayBuilder, Complex, Element, Kind, check_size, ensure, scalar};

/// The dimensions of one side of a `dot`. The others are free.
pub struct DotDims {
    pub batch: Vec<usize>,
    pub contracting: Vec<usize>,
}

/// The type to multiply and add in. It holds the operands, so that only the sum is rounded to the result's type.
fn working_type(operands: [Element; 2], result: Element) -> Element {
    let (operands, result) = (operands.map(Element::widened), result.widened());
    let all = [operands[0], operands[1], result];
    match all.into_iter().filter(|element| element.kind == Kind::Float).max_by_key(|element| element.scalar.bits()) {
        Some(widest) if widest.scalar.is_half() && !all.iter().all_equal() => Element::F32,
        Some(widest) => widest,
        // Integers wrap, so narrowing them first changes nothing. That does not hold for a `pred` result.
        None if result.kind != Kind::Pred => result,
        None => {
            operands.into_iter().max_by_key(|element| (element.is_integer(), element.scalar.bits())).unwrap_or(result)
        }
    }
}

impl<'m> ArrayBuilder<'_, 'm> {
    pub fn sum_of_products(
        &self,
        factors: [(Array<'m>, Vec<AffineExpr>); 2],
        dims: &[i64],
        reduction: &[i64],
        result: Element,
    ) -> Result<Array<'m>> {
        check_size(dims)?;
        if reduction.contains(&0) {
            return Ok(self.filled(dims, result, 0));
        }
        if factors.iter().any(|(array, _)| array.element.is_complex()) || result.is_complex() {
            return self.sum_of_complex_products(factors, dims, reduction, result);
        }
        let element = working_type(factors.each_ref().map(|(array, _)| array.element), result);
        let zeros = self.filled(dims, element, 0);
        let inputs = factors.clone().map(|(array, index)| Access::new(array.value, index));
        let generic = Generic::new(self.b, &inputs, &[zeros.value], reduction);
        let [lhs, rhs] = [0, 1].map(|side| scalar::convert(generic.inputs[side], factors[side].0.element, element));
        let product = scalar::arithmetic("multiply", lhs, rhs, element)?;
        let sums = generic.finish(&[scalar::arithmetic("add", generic.accumulators[0], product, element)?])[0];
        Ok(self.converted(zeros.with(sums), result))
    }

    /// A real contraction for each pair of planes, so that each is scheduled as a matmul.
    fn sum_of_complex_products(
        &self,
        [(lhs, left), (rhs, right)]: [(Array<'m>, Vec<AffineExpr>); 2],
        dims: &[i64],
        reduction: &[i64],
        result: Element,
    ) -> Result<Array<'m>> {
        ensure(result.is_complex(), "a contraction of complex numbers must give complex numbers")?;
        let pairs = lhs.planes().into_iter().cartesian_product(rhs.planes());
        let sum =
            |(a, b)| self.sum_of_products([(a, left.clone()), (b, right.clone())], dims, reduction, result.real());
        Ok(match pairs.map(sum).collect::<Result<Vec<_>>>()?[..] {
            [a, b, c, d] => self.compute(dims, result, [a, b, c, d].map(whole), |_, [a, b, c, d]| {
                Complex::new(a.re - d.re, b.re + c.re)
            }),
            [re, im] => Array::of_planes(result, &mut [re.value, im.value].into_iter()),
            ref real => self.converted(real[0], result),
        })
    }

    /// The loops are the batch dimensions, the free ones of each side, and then the contracted ones.
    pub fn dot(&self, [lhs, rhs]: [Array<'m>; 2], sides: [DotDims; 2], result: Element) -> Result<Array<'m>> {
        let classify = |DotDims { batch, contracting }: DotDims, array: Array| -> Result<[Vec<usize>; 3]> {
            ensure(batch.iter().chain(&contracting).all_unique(), "a dimension cannot be both batch and contracting")?;
            let free = (0..array.rank()).filter(|dim| !batch.contains(dim) && !contracting.contains(dim)).collect();
            Ok([batch, free, contracting])
        };
        let [left, right] = sides;
        let (left, right) = (classify(left, lhs)?, classify(right, rhs)?);
        let sizes = |array: Array, dims: &[usize]| dims.iter().map(|&dim| array.dims()[dim]).collect_vec();
        for (kind, name) in [(0, "batch"), (2, "contracting")] {
            let (left, right) = (sizes(lhs, &left[kind]), sizes(rhs, &right[kind]));
            self.equate(&left, &right, || {
                format!("the {name} dimensions have sizes {} and {}", show(&left), show(&right))
            })?;
        }
        let dims = [sizes(lhs, &left[0]), sizes(lhs, &left[1]), sizes(rhs, &right[1])].concat();
        let index = |classes: &[Vec<usize>; 3], first_free: usize| {
            let loops =
                izip!(classes, [0, first_free, dims.len()]).flat_map(|(class, first)| class.iter().zip(first..));
            loops.sorted().map(|(_, of_loop)| AffineExpr::dim(of_loop)).collect_vec()
        };
        let factors = [(lhs, index(&left, left[0].len())), (rhs, index(&right, left[0].len() + left[1].len()))];
        self.sum_of_products(factors, &dims, &sizes(lhs, &left[2]), result)
    }
}
