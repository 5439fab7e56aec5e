//! Ops that only move elements.

use itertools::{Itertools, izip};
use ropt_dialects::linalg::{self, Access};
use ropt_dialects::shapes::{self, show};
use ropt_dialects::{arith, tensor};
use ropt_ir::{AffineExpr, Error, Number, Result, Size};

use super::{Array, ArrayBuilder, Padding, TOO_MANY_ELEMENTS, check_size, ensure, retyped, values};

impl<'m> ArrayBuilder<'_, 'm> {
    pub fn view(&self, source: Array<'m>, index: Vec<AffineExpr>, dims: &[i64]) -> Array<'m> {
        source.map(|plane| linalg::view(self.b, Access::new(plane, index.clone()), dims))
    }

    /// [`ArrayBuilder::reshape`] for a shape that is known to fit.
    pub(super) fn reshaped(&self, source: Array<'m>, dims: &[i64]) -> Array<'m> {
        source.map(|plane| shapes::reshape(self.b, plane, dims))
    }

    /// The first elements along each dimension.
    pub(super) fn corner(&self, source: Array<'m>, dims: &[i64]) -> Array<'m> {
        source.map(|plane| shapes::conform(self.b, plane, dims))
    }

    /// The array with zeros after its elements along each dimension.
    pub(super) fn extended(&self, source: Array<'m>, dims: &[i64]) -> Array<'m> {
        let high = izip!(dims, source.dims()).map(|(&whole, part)| (Size(whole) - part).0).collect_vec();
        let zero = |b| arith::constant(b, Number::int(source.element.scalar, 0));
        source.map(|plane| tensor::pad(self.b, plane, &vec![0; dims.len()], &high, zero))
    }

    /// A scalar array at every index of `dims`.
    pub fn splat(&self, scalar: Array<'m>, dims: &[i64]) -> Array<'m> {
        self.view(scalar, Vec::new(), dims)
    }

    /// Dimension `i` of the result is dimension `order[i]` of the source.
    pub fn transpose(&self, source: Array<'m>, order: &[usize]) -> Result<Array<'m>> {
        ensure(order.len() == source.rank(), "dimensions must list every dimension of the operand")?;
        let index = inverse(order).into_iter().map(AffineExpr::dim).collect();
        Ok(self.view(source, index, &order.iter().map(|&dim| source.dims()[dim]).collect_vec()))
    }

    pub fn reshape(&self, source: Array<'m>, dims: &[i64]) -> Result<Array<'m>> {
        self.check_dims(dims)?;
        let (has, needs) = (Size::product(&source.dims()), Size::product(dims));
        let why = || format!("{} has {has} elements, but the result has {needs}", source.shape());
        self.equate(&[has.0], &[needs.0], why)?;
        Ok(self.reshaped(source, dims))
    }

    /// Dimension `i` of the operand becomes dimension `along[i]` of the result. Only a static size of 1 is stretched.
    pub fn broadcast(&self, operand: Array<'m>, along: &[usize], dims: &[i64]) -> Result<Array<'m>> {
        self.check_dims(dims)?;
        let why = || format!("{} does not broadcast to {} along {along:?}", operand.shape(), show(dims));
        let own = operand.dims();
        let needed = along.iter().enumerate().map(|(at, &dim)| if own.get(at) == Some(&1) { 1 } else { dims[dim] });
        let operand = self.conformed(operand, &needed.collect_vec(), why)?;
        let index = |(&dim, size): (&usize, i64)| if size == dims[dim] { AffineExpr::dim(dim) } else { 0.into() };
        Ok(self.view(operand, along.iter().zip(operand.dims()).map(index).collect(), dims))
    }

    /// The arrays with one shape, by NumPy's rule.
    pub fn broadcast_together(&self, arrays: &[Array<'m>]) -> Result<Vec<Array<'m>>> {
        let rank = arrays.iter().map(|array| array.rank()).max().unwrap_or_default();
        let mut dims = vec![1; rank];
        for array in arrays {
            izip!(&mut dims[rank - array.rank()..], array.dims())
                .filter(|(dim, _)| **dim == 1)
                .for_each(|(dim, size)| *dim = size);
        }
        arrays.iter().map(|&array| self.broadcast(array, &(rank - array.rank()..rank).collect_vec(), &dims)).collect()
    }

    pub fn reverse(&self, operand: Array<'m>, reversed: &[usize]) -> Array<'m> {
        let (dims, mut index) = (operand.dims(), AffineExpr::dims(operand.rank()));
        for &dim in reversed {
            index[dim] = AffineExpr::from(Size(dims[dim]) - 1) - AffineExpr::dim(dim);
        }
        self.view(operand, index, &dims)
    }

    /// Each range is a start, a limit and a stride.
    pub fn slice(&self, operand: Array<'m>, ranges: &[[i64; 3]]) -> Result<Array<'m>> {
        let why = || format!("the slice does not lie within {}", operand.shape());
        ensure(ranges.len() == operand.rank(), why())?;
        for (&[start, limit, stride], size) in izip!(ranges, operand.dims()) {
            let ordered = [(0, start), (start, limit), (limit, size), (1, stride)];
            ordered.into_iter().try_for_each(|(low, high)| self.order(low, high, why))?;
        }
        let (starts, sizes, strides): (Vec<_>, Vec<_>, Vec<_>) = ranges
            .iter()
            .map(|&[start, limit, stride]| (start, (Size(limit) - start).ceil_div(stride).0, stride))
            .multiunzip();
        if sizes.contains(&0) {
            return Ok(self.empty(&sizes, operand.element));
        }
        Ok(operand.map(|plane| tensor::slice(self.b, plane, &starts, &sizes, &strides)))
    }

    /// There is at least one part.
    pub fn concatenate(&self, parts: &[Array<'m>], dim: usize) -> Result<Array<'m>> {
        let (first, mut kept, mut total) = (parts[0], Vec::new(), Size(0));
        for &part in parts {
            let why = || format!("{} cannot be joined to {} along dimension {dim}", part.shape(), first.shape());
            ensure(part.element == first.element && part.rank() == first.rank(), why())?;
            let mut dims = first.dims();
            dims[dim] = part.dims()[dim];
            total = total.checked_add(dims[dim]).ok_or_else(|| Error::new(TOO_MANY_ELEMENTS))?;
            kept.extend(Some(self.conformed(part, &dims, why)?).filter(|_| dims[dim] != 0));
        }
        let plane = |plane: usize| {
            tensor::concat(self.b, &kept.iter().map(|part| part.planes()[plane].value).collect_vec(), dim)
        };
        Ok(if kept.is_empty() { first } else { Array::of_planes(first.element, &mut (0..2).map(plane)) })
    }

    /// Spreads the elements out, adds the borders, and then cuts off what negative padding removes.
    pub fn pad(&self, operand: Array<'m>, fill: Array<'m>, padding: &[Padding]) -> Result<Array<'m>> {
        let is_scalar = fill.element == operand.element && fill.rank() == 0;
        ensure(is_scalar, format!("the padding value must be {}[], not {}", operand.element, fill.shape()))?;
        if operand.element.is_complex() {
            let planes = izip!(operand.planes(), fill.planes()).map(|(plane, fill)| self.pad(plane, fill, padding));
            return Ok(retyped(&[operand], values(&planes.collect::<Result<Vec<_>>>()?))[0]);
        }
        let (b, dims, rank) = (self.b, operand.dims(), operand.rank());
        let pad = |source, low: &[i64], high: &[i64]| {
            tensor::pad(b, source, low, high, |b| tensor::extract(b, fill.value, &[]))
        };
        let gaps = izip!(&dims, padding).map(|(&size, p)| if Size(size).is_at_most(1) { 0 } else { p.interior });
        let gaps = gaps.collect_vec();
        let spread = izip!(&dims, &gaps).map(|(&size, &gap)| Some((Size(gap) + 1).checked_mul(size)?.0));
        let spread = spread.collect::<Option<Vec<_>>>().ok_or_else(|| Error::new(TOO_MANY_ELEMENTS))?;
        check_size(&spread)?;
        let without_last_gap = izip!(&spread, &gaps).map(|(&size, &gap)| (Size(size) - gap).max(0).0).collect_vec();
        let sizes = izip!(&without_last_gap, padding).map(|(&size, p)| (Size(size) + p.low + p.high).0).collect_vec();
        self.check_dims(&sizes)?;
        if dims.contains(&0) || sizes.contains(&0) {
            return Ok(self.splat(fill, &sizes));
        }

        let mut value = operand.value;
        if spread != dims {
            // Each element becomes the first of a short row, and the rows are joined.
            let rows = tensor::reshape(b, value, &dims.iter().flat_map(|&size| [size, 1]).collect_vec());
            let rows = pad(rows, &vec![0; 2 * rank], &gaps.iter().flat_map(|&gap| [0, gap]).collect_vec());
            value =
                tensor::slice(b, tensor::reshape(b, rows, &spread), &vec![0; rank], &without_last_gap, &vec![1; rank]);
        }
        let (low, high, cut): (Vec<_>, Vec<_>, Vec<_>) =
            padding.iter().map(|p| (Size(p.low).max(0).0, Size(p.high).max(0).0, (-Size(p.low)).max(0).0)).multiunzip();
        Ok(operand.with(tensor::slice(b, pad(value, &low, &high), &cut, &sizes, &vec![1; rank])))
    }
}

pub fn inverse(permutation: &[usize]) -> Vec<usize> {
    (0..permutation.len()).sorted_by_key(|&position| permutation[position]).collect()
}
