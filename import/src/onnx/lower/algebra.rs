//! What many ops are built from: elementwise formulas that broadcast as NumPy does, reductions, and slices along an axis.

use itertools::{Itertools, izip};
use ropt_dialects::arith::Expr;
use ropt_dialects::linalg::Generic;
use ropt_dialects::shapes;
use ropt_ir::{AffineExpr, Dense, Error, Number, Result, Size};

use super::Site;
use crate::ops::{Array, ArrayShape, Element, Elementwise, Kind, Level, MAX_RANK, ensure, scalar};

/// The product of sizes from the model.
pub fn product(sizes: &[i64]) -> Result<i64> {
    shapes::element_count(sizes).map(|count| count.0).ok_or_else(|| Error::new("a size is too large"))
}

/// The list with the entry at `axis` replaced by several.
pub fn spliced<T: Clone>(list: &[T], axis: usize, entries: &[T]) -> Vec<T> {
    [&list[..axis], entries, &list[axis + 1..]].concat()
}

/// The type in which a formula on these floats is computed.
pub fn working_type(element: Element) -> Result<Element> {
    ensure(element.kind == Kind::Float, format!("floats are needed, not {element}"))?;
    Ok(if element.scalar.is_half() { Element::F32 } else { element })
}

/// The least or the greatest value of a type.
pub fn extreme(element: Element, is_greatest: bool) -> Number {
    let (ty, sign) = (element.scalar, 1 << (element.scalar.bits() - 1));
    match element.kind {
        Kind::Float => Number::float(ty, if is_greatest { f64::INFINITY } else { f64::NEG_INFINITY }),
        Kind::Signed => Number::from_bits(ty, sign - u64::from(is_greatest)),
        Kind::Pred => Number::int(ty, is_greatest.into()),
        _ => Number::int(ty, -i64::from(is_greatest)),
    }
}

impl<'m> Site<'_, '_, 'm> {
    pub fn check_dims(&self, dims: &[i64]) -> Result<()> {
        ensure(dims.len() <= MAX_RANK, format!("an array may have at most {MAX_RANK} dimensions"))?;
        self.ops.check_dims(dims)
    }

    pub fn reshape(&self, array: Array<'m>, dims: &[i64]) -> Result<Array<'m>> {
        self.check_dims(dims)?;
        self.ops.reshape(array, dims)
    }

    /// Requires an array to have these dimensions.
    pub fn shaped(&self, array: Array<'m>, dims: &[i64]) -> Result<Array<'m>> {
        self.ops.conformed(array, dims, || format!("the shape {} is needed, not {}", shapes::show(dims), array.shape()))
    }

    /// The quotient of sizes, which is required to have no remainder.
    pub fn share(&self, whole: i64, parts: i64) -> Result<i64> {
        let why = || format!("a size of {} cannot be cut into {} equal parts", Size(whole), Size(parts));
        self.ops.order(1, parts, why)?;
        let share = Size(whole).exact_div(parts).unwrap_or_else(|| Size(whole).floor_div(parts)).0;
        self.ops.equate(&[whole], &[product(&[share, parts])?], why).map(|()| share)
    }

    pub fn scalar(&self, element: Element, number: Number) -> Array<'m> {
        self.ops.constant(&ArrayShape { element, dims: Vec::new() }, &Dense::splat(number), Level::Tensors)
    }

    /// An array with `number` everywhere.
    pub fn filled(&self, dims: &[i64], element: Element, number: f64) -> Result<Array<'m>> {
        self.check_dims(dims)?;
        let wide = self.scalar(element.widened(), Number::float(element.widened().scalar, number));
        let scalar = self.ops.converted(wide, element);
        Ok(if dims.is_empty() { scalar } else { self.ops.splat(scalar, dims) })
    }

    /// The shape that these broadcast to. Only a static size of 1 is stretched.
    pub fn broadcast_shape(&self, shapes: impl IntoIterator<Item = Vec<i64>>) -> Vec<i64> {
        shapes.into_iter().fold(Vec::new(), |mut all, dims| {
            all.splice(..0, vec![1; dims.len().saturating_sub(all.len())]);
            izip!(all.iter_mut().rev(), dims.iter().rev())
                .filter(|(it, _)| **it == 1)
                .for_each(|(it, &size)| *it = size);
            all
        })
    }

    /// How loops over `dims` read an array that broadcasts to that shape.
    fn stretched(&self, array: Array<'m>, dims: &[i64]) -> Result<(Array<'m>, Vec<AffineExpr>)> {
        let why = || format!("{} does not broadcast to {}", array.shape(), shapes::show(dims));
        let first = dims.len().checked_sub(array.rank()).ok_or_else(|| Error::new(why()))?;
        let needed =
            izip!(array.dims(), &dims[first..]).map(|(own, &size)| if own == 1 { 1 } else { size }).collect_vec();
        let index =
            izip!(first.., &needed).map(|(dim, &size)| if size == dims[dim] { AffineExpr::dim(dim) } else { 0.into() });
        Ok((self.ops.conformed(array, &needed, why)?, index.collect()))
    }

    pub fn broadcast(&self, array: Array<'m>, dims: &[i64]) -> Result<Array<'m>> {
        self.check_dims(dims)?;
        let (array, index) = self.stretched(array, dims)?;
        Ok(if array.dims() == dims { array } else { self.ops.view(array, index, dims) })
    }

    /// An array of the shape `dims`, to which the operands broadcast. `formula` gets the loops, and their elements.
    pub fn compute(
        &self,
        dims: &[i64],
        element: Element,
        operands: &[Array<'m>],
        formula: impl Fn(&Generic<'m>, &[Expr<'m>]) -> Result<Expr<'m>>,
    ) -> Result<Array<'m>> {
        self.check_dims(dims)?;
        let reads: Vec<_> = operands.iter().map(|&operand| self.stretched(operand, dims)).try_collect()?;
        self.ops.try_compute(dims, element, &reads, |generic, _| {
            Ok(Array::new(formula(generic, &generic.inputs)?.value(), element))
        })
    }

    /// An elementwise formula on operands that broadcast together.
    pub fn map<const N: usize>(
        &self,
        operands: [Array<'m>; N],
        element: Element,
        formula: impl Fn([Expr<'m>; N]) -> Expr<'m>,
    ) -> Result<Array<'m>> {
        let dims = self.broadcast_shape(operands.map(Array::dims));
        self.compute(&dims, element, &operands, |_, xs| Ok(formula(std::array::from_fn(|at| xs[at]))))
    }

    /// [`Site::map`] on floats, with a result of the first one's type. It computes in `f32` or wider.
    pub fn math<const N: usize>(
        &self,
        operands: [Array<'m>; N],
        formula: impl Fn([Expr<'m>; N]) -> Expr<'m>,
    ) -> Result<Array<'m>> {
        let (element, wide) = (operands[0].element, working_type(operands[0].element)?);
        self.map(operands, element, |xs| {
            formula(std::array::from_fn(|at| scalar::convert(xs[at], operands[at].element, wide)))
                .resize(element.scalar)
        })
    }

    /// An elementwise op on operands that broadcast together.
    pub fn apply(&self, op: Elementwise, operands: &[Array<'m>]) -> Result<Array<'m>> {
        let dims = self.broadcast_shape(operands.iter().map(|operand| operand.dims()));
        self.compute(&dims, op.result(operands[operands.len() - 1].element), operands, |generic, xs| {
            let scalars = izip!(xs, operands).map(|(x, operand)| operand.with(x.value())).collect_vec();
            Ok(scalar::apply(generic.body, op, &scalars)?.expr(generic.body))
        })
    }

    /// The elementwise op that has this name in HLO.
    pub fn named<const N: usize>(&self, name: &str, operands: [Array<'m>; N]) -> Result<Array<'m>> {
        self.apply(Elementwise::Named(name), &operands)
    }

    /// `array + bias`, if there is a bias.
    pub fn plus(&self, array: Array<'m>, bias: Option<Array<'m>>) -> Result<Array<'m>> {
        bias.map_or(Ok(array), |bias| self.named("add", [array, self.broadcast(bias, &array.dims())?]))
    }

    /// Floats in the type in which formulas on them are computed.
    pub fn widened(&self, array: Array<'m>) -> Result<Array<'m>> {
        Ok(self.ops.converted(array, working_type(array.element)?))
    }

    /// A vector in a form that broadcasts along one axis of `like`.
    pub fn along(&self, vector: Array<'m>, like: Array<'m>, axis: usize) -> Result<Array<'m>> {
        let dims = like.dims();
        let length = *dims.get(axis).ok_or_else(|| Error::new(format!("{} has no axis {axis}", like.shape())))?;
        let vector = self.shaped(vector, &[length])?;
        Ok(self.ops.view(vector, vec![AffineExpr::dim(0)], &spliced(&vec![1; dims.len() - axis], 0, &[length])))
    }

    /// Reduces by `add`, `multiply`, `maximum` or `minimum`. With `keeps`, each of the axes stays with a size of 1.
    pub fn reduce(&self, name: &str, array: Array<'m>, axes: &[usize], keeps: bool) -> Result<Array<'m>> {
        let reduced = self.ops.reduce(&[array], &[self.identity(name, array.element)?], axes, &|b, pair| {
            Ok(vec![scalar::apply(b, Elementwise::Named(name), pair)?])
        })?;
        Ok(if keeps { self.with_unit_axes(reduced[0], axes) } else { reduced[0] })
    }

    /// The scalar that an op of [`Site::reduce`] starts from.
    pub fn identity(&self, name: &str, element: Element) -> Result<Array<'m>> {
        ensure(element == element.widened(), format!("{element} cannot be reduced"))?;
        Ok(self.scalar(
            element,
            match name {
                "add" | "multiply" => Number::int(element.scalar, (name == "multiply").into()),
                _ => extreme(element, name == "minimum"),
            },
        ))
    }

    /// The array with a dimension of size 1 at each of `axes`, which count in the result.
    pub fn with_unit_axes(&self, array: Array<'m>, axes: &[usize]) -> Array<'m> {
        let (rank, mut sizes) = (array.rank() + axes.len(), array.dims().into_iter());
        let dims = (0..rank).filter_map(|dim| if axes.contains(&dim) { Some(1) } else { sizes.next() }).collect_vec();
        self.ops.view(array, (0..rank).filter(|dim| !axes.contains(dim)).map(AffineExpr::dim).collect(), &dims)
    }

    /// The mean over some axes.
    pub fn mean(&self, array: Array<'m>, axes: &[usize], keeps: bool) -> Result<Array<'m>> {
        let count = product(&axes.iter().map(|&axis| array.dims()[axis]).collect_vec())?;
        let count = self.ops.converted(self.list(&[count], &[], Element::S64)?, array.element);
        self.named("divide", [self.reduce("add", array, axes, keeps)?, count])
    }

    /// The elements from `start` to before `end` along one axis.
    pub fn part(&self, array: Array<'m>, axis: usize, start: i64, end: i64) -> Result<Array<'m>> {
        let whole = array.dims().into_iter().map(|size| [0, size, 1]).collect_vec();
        self.ops.slice(array, &spliced(&whole, axis, &[[start, end, 1]]))
    }

    /// The elements at one position along an axis, without that axis.
    pub fn item(&self, array: Array<'m>, axis: usize, position: i64) -> Result<Array<'m>> {
        self.reshape(self.part(array, axis, position, (Size(position) + 1).0)?, &spliced(&array.dims(), axis, &[]))
    }

    /// The array with one axis at another place.
    pub fn moved(&self, array: Array<'m>, from: usize, to: usize) -> Result<Array<'m>> {
        ensure(from.max(to) < array.rank(), format!("{} has no axis {}", array.shape(), from.max(to)))?;
        let mut order = (0..array.rank()).filter(|&dim| dim != from).collect_vec();
        order.insert(to, from);
        if from == to { Ok(array) } else { self.ops.transpose(array, &order) }
    }

    /// The array with each element along an axis repeated `times` times in a row.
    pub fn repeated(&self, array: Array<'m>, axis: usize, times: i64) -> Result<Array<'m>> {
        if times == 1 {
            return Ok(array);
        }
        let (dims, size) = (array.dims(), array.dims()[axis]);
        let copies = self.broadcast(self.with_unit_axes(array, &[axis + 1]), &spliced(&dims, axis, &[size, times]))?;
        self.reshape(copies, &spliced(&dims, axis, &[product(&[size, times])?]))
    }
}
