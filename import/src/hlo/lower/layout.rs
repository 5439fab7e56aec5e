//! Ops that only move elements.

use itertools::{Itertools, izip};
use ropt_dialects::linalg::{self, Access};
use ropt_dialects::tensor;
use ropt_ir::{AffineExpr, Error, Result};

use super::{Array, Site, check_size, ensure, values};
use crate::hlo::ast::Shape;
use crate::hlo::attributes::Padding;

impl<'m> Site<'_, 'm> {
    fn view(&self, source: Array<'m>, index: Vec<AffineExpr>, dims: &[i64]) -> Array<'m> {
        source.with(linalg::view(self.b, Access::new(source.value, index), dims))
    }

    /// A scalar array at every index of `dims`.
    pub(super) fn splat(&self, scalar: Array<'m>, dims: &[i64]) -> Array<'m> {
        self.view(scalar, Vec::new(), dims)
    }

    /// Dimension `i` of the result is dimension `order[i]` of the source.
    fn permuted(&self, source: Array<'m>, order: &[usize]) -> Array<'m> {
        let index = inverse(order).into_iter().map(AffineExpr::dim).collect();
        self.view(source, index, &order.iter().map(|&dim| source.dims()[dim]).collect_vec())
    }

    fn reshaped(&self, source: Array<'m>, dims: &[i64]) -> Result<Array<'m>> {
        let (has, needs) = (source.value.ty().element_count(), dims.iter().product::<i64>());
        ensure(has == needs, format!("{} has {has} elements, but the result has {needs}", source.shape()))?;
        Ok(source.with(tensor::reshape(self.b, source.value, dims)))
    }

    pub(super) fn reshape(&self) -> Result<Array<'m>> {
        self.reshaped(self.arrays::<1>()?[0], &self.result()?.dims)
    }

    /// The same bytes in memory: a reshape between the two layouts.
    pub(super) fn bitcast(&self) -> Result<Array<'m>> {
        let (Some(Shape::Array(_, from)), Shape::Array(result, to)) = (self.operand_shape(0), &self.instruction.shape)
        else {
            return Err(Error::new("bitcast works on arrays"));
        };
        let (Some(from), Some(to)) = (from, to) else {
            return Err(Error::new("a bitcast of a tiled or packed layout is not supported"));
        };
        let stored = self.permuted(self.arrays::<1>()?[0], from);
        let stored = self.reshaped(stored, &to.iter().map(|&dim| result.dims[dim]).collect_vec())?;
        let array = self.permuted(stored, &inverse(to));
        let (from, to) = (array.element.scalar, result.element.scalar);
        ensure(from.bits() == to.bits(), "the element types of a bitcast must be of one width")?;
        let generic = linalg::Generic::map(self.b, &[Access::identity(array.value)], &result.dims, to);
        Ok(Array { value: generic.finish(&[generic.inputs[0].bitcast(to)])[0], element: result.element })
    }

    pub(super) fn broadcast(&self) -> Result<Array<'m>> {
        let ([operand], result) = (self.arrays()?, self.result()?);
        let dims = self.instruction.dims("dimensions", result.dims.len())?;
        let fits = |(&dim, size): (&usize, i64)| size == 1 || size == result.dims[dim];
        let valid = dims.len() == operand.rank() && dims.iter().zip(operand.dims()).all(fits);
        ensure(valid, format!("{} does not broadcast to {result} along {dims:?}", operand.shape()))?;
        let index =
            |(&dim, size): (&usize, i64)| if size == result.dims[dim] { AffineExpr::dim(dim) } else { 0.into() };
        Ok(self.view(operand, dims.iter().zip(operand.dims()).map(index).collect(), &result.dims))
    }

    pub(super) fn transpose(&self) -> Result<Array<'m>> {
        let [operand] = self.arrays()?;
        let order = self.instruction.dims("dimensions", operand.rank())?;
        ensure(order.len() == operand.rank(), "dimensions must list every dimension of the operand")?;
        Ok(self.permuted(operand, &order))
    }

    pub(super) fn reverse(&self) -> Result<Array<'m>> {
        let [operand] = self.arrays()?;
        let (dims, mut index) = (operand.dims(), AffineExpr::dims(operand.rank()));
        for dim in self.instruction.dims("dimensions", dims.len())? {
            index[dim] = AffineExpr::from(dims[dim] - 1) - AffineExpr::dim(dim);
        }
        Ok(self.view(operand, index, &dims))
    }

    pub(super) fn slice(&self) -> Result<Array<'m>> {
        let ([operand], ranges) = (self.arrays()?, self.instruction.slice_ranges()?);
        let inside = |(&[start, limit, stride], size): (&[i64; 3], i64)| {
            0 <= start && start <= limit && limit <= size && stride > 0
        };
        let valid = ranges.len() == operand.rank() && ranges.iter().zip(operand.dims()).all(inside);
        ensure(valid, format!("the slice does not lie within {}", operand.shape()))?;
        let (starts, sizes, strides): (Vec<_>, Vec<_>, Vec<_>) = ranges
            .iter()
            .map(|&[start, limit, stride]| (start, (limit - start + stride - 1) / stride, stride))
            .multiunzip();
        Ok(operand.with(tensor::slice(self.b, operand.value, &starts, &sizes, &strides)))
    }

    pub(super) fn concatenate(&self) -> Result<Array<'m>> {
        let (mut parts, result) = (self.operands.concat(), self.result()?);
        let dim = self.instruction.single_dim(result.dims.len())?;
        for part in &parts {
            let agrees =
                izip!(part.dims(), &result.dims, 0..).all(|(size, &expected, at)| at == dim || size == expected);
            let fits = part.element == result.element && part.rank() == result.dims.len() && agrees;
            ensure(fits, format!("{} cannot be part of {result} along dimension {dim}", part.shape()))?;
        }
        parts.retain(|part| part.dims()[dim] > 0);
        ensure(!parts.is_empty(), format!("the operands have no elements, but the result is {result}"))?;
        Ok(parts[0].with(tensor::concat(self.b, &values(&parts), dim)))
    }

    pub(super) fn pad(&self) -> Result<Array<'m>> {
        let [operand, fill] = self.arrays()?;
        let padding = if operand.rank() == 0 { Vec::new() } else { self.instruction.padding(operand.rank())? };
        self.padded(operand, fill, &padding)
    }

    /// Spreads the elements out, adds the borders, and then cuts off what negative padding removes.
    pub(super) fn padded(&self, operand: Array<'m>, fill: Array<'m>, padding: &[Padding]) -> Result<Array<'m>> {
        let is_scalar = fill.element == operand.element && fill.rank() == 0;
        ensure(is_scalar, format!("the padding value must be {}[], not {}", operand.element, fill.shape()))?;
        let (b, dims, rank) = (self.b, operand.dims(), operand.rank());
        let pad = |source, low: &[i64], high: &[i64]| {
            tensor::pad(b, source, low, high, |b| tensor::extract(b, fill.value, &[]))
        };
        let gaps = izip!(&dims, padding).map(|(&size, p)| if size > 1 { p.interior } else { 0 }).collect_vec();
        let spread = izip!(&dims, &gaps).map(|(size, gap)| size.saturating_mul(gap + 1)).collect_vec();
        check_size(&spread)?;
        let sizes = izip!(&spread, &gaps, padding).map(|(size, gap, p)| size - gap + p.low + p.high).collect_vec();
        check_size(&sizes)?;
        if dims.contains(&0) || sizes.contains(&0) {
            return Ok(self.splat(fill, &sizes));
        }

        let mut value = operand.value;
        if spread != dims {
            // Each element becomes the first of a short row, and the rows are joined.
            let rows = tensor::reshape(b, value, &dims.iter().flat_map(|&size| [size, 1]).collect_vec());
            let rows = pad(rows, &vec![0; 2 * rank], &gaps.iter().flat_map(|&gap| [0, gap]).collect_vec());
            let without_last_gap = izip!(&spread, &gaps).map(|(size, gap)| size - gap).collect_vec();
            value =
                tensor::slice(b, tensor::reshape(b, rows, &spread), &vec![0; rank], &without_last_gap, &vec![1; rank]);
        }
        let (low, high, cut): (Vec<_>, Vec<_>, Vec<_>) =
            padding.iter().map(|p| (p.low.max(0), p.high.max(0), (-p.low).max(0))).multiunzip();
        Ok(operand.with(tensor::slice(b, pad(value, &low, &high), &cut, &sizes, &vec![1; rank])))
    }
}

fn inverse(permutation: &[usize]) -> Vec<usize> {
    (0..permutation.len()).sorted_by_key(|&position| permutation[position]).collect()
}
