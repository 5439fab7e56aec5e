//! Elementwise ops.

use itertools::Itertools;
use ropt_dialects::arith;
use ropt_dialects::linalg::{self, Access, Generic};
use ropt_ir::{AffineExpr, Error, Number, Result, Scalar, Size};

use super::{Array, ArrayBuilder, Element, Elementwise, Kind, Region, apply, ensure, retyped, scalar, size_as};

impl<'m> ArrayBuilder<'_, 'm> {
    /// The operands have one shape, but the condition of a `select` and the bounds of a `clamp` may be scalars.
    pub fn elementwise(&self, op: Elementwise, operands: &[Array<'m>]) -> Result<Array<'m>> {
        let may_be_scalar = |position: usize| matches!((op.name(), position), ("select", 0) | ("clamp", 0 | 2));
        let last = operands.last().ok_or_else(|| Error::new(format!("{} needs operands", op.name())))?;
        let (generic, elements) = self.map_over(operands, may_be_scalar, op.result(last.element))?;
        let element = scalar::apply(generic.body, op, &elements)?;
        Ok(element.with(generic.finish(&[element.expr(generic.body)])[0]))
    }

    /// An elementwise op that a region defines.
    pub fn map(&self, operands: &[Array<'m>], compute: Region<'_, 'm>, element: Element) -> Result<Array<'m>> {
        let (generic, elements) = self.map_over(operands, |_| false, element)?;
        Ok(Array { value: generic.finish(&apply(compute, generic.body, &elements, &[element])?)[0], element })
    }

    fn map_over(
        &self,
        operands: &[Array<'m>],
        may_be_scalar: impl Fn(usize) -> bool,
        element: Element,
    ) -> Result<(Generic<'m>, Vec<Array<'m>>)> {
        let first = (0..operands.len()).find(|&position| !may_be_scalar(position));
        let first = first.ok_or_else(|| Error::new("there are too few operands"))?;
        let dims = operands[first].dims();
        let input = |(position, &operand): (usize, &Array<'m>)| {
            let why = || {
                format!("operand {position} is {}, but operand {first} is {}", operand.shape(), operands[first].shape())
            };
            let is_scalar = may_be_scalar(position) && operand.rank() == 0;
            Ok(Access::identity(if is_scalar { operand } else { self.conformed(operand, &dims, why)? }.value))
        };
        let inputs = operands.iter().enumerate().map(input).collect::<Result<Vec<_>>>()?;
        let generic = Generic::map(self.b, &inputs, &dims, element.scalar);
        let elements = retyped(operands, generic.inputs.iter().map(|input| input.value()));
        Ok((generic, elements))
    }

    /// The size of a dimension, as an `s32` scalar.
    pub fn dimension_size(&self, operand: Array<'m>, dim: usize) -> Result<Array<'m>> {
        let (size, element) = (operand.dims()[dim], Element::S32);
        if Size(size).is_open() {
            let generic = Generic::map(self.b, &[], &[], element.scalar);
            return Ok(Array { value: generic.finish(&[size_as(generic.body, size, element.scalar)])[0], element });
        }
        ensure(size <= i32::MAX.into(), "the size does not fit in s32")?;
        Ok(self.filled(&[], element, size))
    }

    /// The array with its elements converted.
    pub fn converted(&self, array: Array<'m>, element: Element) -> Array<'m> {
        if array.element == element {
            return array;
        }
        let generic = Generic::map(self.b, &[Access::identity(array.value)], &array.dims(), element.scalar);
        Array { value: generic.finish(&[scalar::convert(generic.inputs[0], array.element, element)])[0], element }
    }

    /// An array whose elements are their own index along `dim`.
    pub fn iota(&self, dims: &[i64], dim: usize, element: Element) -> Array<'m> {
        let generic = Generic::map(self.b, &[], dims, element.scalar);
        let counter = Element {
            kind: Kind::Signed,
            scalar: if Size(dims[dim]).bounds().max > i32::MAX.into() { Scalar::I64 } else { Scalar::I32 },
        };
        let value = scalar::convert(generic.index(dim).resize(counter.scalar), counter, element);
        Array { value: generic.finish(&[value])[0], element }
    }

    /// Between types of different widths, the last dimension holds the narrow pieces, low ones first.
    pub fn bitcast_convert(&self, operand: Array<'m>, element: Element) -> Result<Array<'m>> {
        let (from, to) = (operand.element.scalar, element.scalar);
        let (from_bits, to_bits, mut dims) = (i64::from(from.bits()), i64::from(to.bits()), operand.dims());
        if from_bits == to_bits {
            return self.elementwise(Elementwise::Bitcast(element), &[operand]);
        }
        let value = if from_bits > to_bits {
            dims.push(from_bits / to_bits);
            let generic = Generic::map(self.b, &[Access::identity(operand.value)], &dims, to);
            let shift = generic.index(dims.len() - 1).resize(from.as_integer()) * to_bits;
            generic.finish(&[(generic.inputs[0].to_bits() >> shift).resize(to.as_integer()).bitcast(to)])[0]
        } else {
            let count = to_bits / from_bits;
            ensure(dims.pop() == Some(count), format!("the operand's last dimension must be {count}"))?;
            let piece = |at: i64| Access::new(operand.value, [AffineExpr::dims(dims.len()), vec![at.into()]].concat());
            let generic = Generic::map(self.b, &(0..count).map(piece).collect_vec(), &dims, to);
            let pieces = generic.inputs.iter().zip(0i64..);
            let pieces = pieces.map(|(piece, at)| piece.to_bits().resize_unsigned(to.as_integer()) << (at * from_bits));
            generic.finish(&[pieces.reduce(|low, high| low | high).expect("there are pieces").bitcast(to)])[0]
        };
        Ok(Array { value, element })
    }

    /// An array with the same constant everywhere.
    pub fn filled(&self, dims: &[i64], element: Element, value: i64) -> Array<'m> {
        let scalar = arith::constant(self.b, Number::int(element.scalar, value));
        Array { value: linalg::fill(self.b, scalar, dims), element }
    }
}
