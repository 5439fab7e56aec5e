//! Elementwise ops.

use itertools::Itertools;
use ropt_dialects::arith;
use ropt_dialects::linalg::{self, Access, Generic};
use ropt_ir::{AffineExpr, Number, Result, Scalar};

use super::{Array, Site, ensure, retyped, scalar};
use crate::hlo::ast::{Element, Kind};

impl<'m> Site<'_, 'm> {
    pub(super) fn elementwise(&self) -> Result<Array<'m>> {
        let (operands, result, opcode) = (self.operands.concat(), self.result()?, self.instruction.opcode);
        for (position, operand) in operands.iter().enumerate() {
            let may_be_scalar = matches!((opcode, position), ("select", 0) | ("clamp", 0 | 2));
            let fits = operand.dims() == result.dims || (may_be_scalar && operand.rank() == 0);
            ensure(fits, format!("operand {position} is {}, but the result is {result}", operand.shape()))?;
        }
        let inputs = operands.iter().map(|operand| Access::identity(operand.value)).collect_vec();
        let generic = Generic::map(self.b, &inputs, &result.dims, result.element.scalar);
        let elements = retyped(&operands, generic.inputs.iter().map(|input| input.value()));
        if opcode == "map" {
            let value = generic.finish(&self.apply("to_apply", generic.body, &elements, &[result.element])?)[0];
            return Ok(Array { value, element: result.element });
        }
        let element = scalar::lower(generic.body, self.instruction, &elements, result.element)?;
        Ok(element.with(generic.finish(&[element.expr(generic.body)])[0]))
    }

    pub(super) fn iota(&self) -> Result<Array<'m>> {
        let ([], result) = (self.arrays()?, self.result()?);
        Ok(self.count_along(
            &result.dims,
            self.instruction.position("iota_dimension", result.dims.len())?,
            result.element,
        ))
    }

    pub(super) fn dimension_size(&self) -> Result<Array<'m>> {
        let [operand] = self.arrays()?;
        let size = operand.dims()[self.instruction.single_dim(operand.rank())?];
        ensure(size <= i32::MAX.into(), "the size does not fit in s32")?;
        Ok(self.filled(&[], Element::S32, size))
    }

    /// The array with its elements converted.
    pub(super) fn converted(&self, array: Array<'m>, element: Element) -> Array<'m> {
        if array.element == element {
            return array;
        }
        let generic = Generic::map(self.b, &[Access::identity(array.value)], &array.dims(), element.scalar);
        Array { value: generic.finish(&[scalar::convert(generic.inputs[0], array.element, element)])[0], element }
    }

    /// An array whose elements are their own index along `dim`.
    pub(super) fn count_along(&self, dims: &[i64], dim: usize, element: Element) -> Array<'m> {
        let generic = Generic::map(self.b, &[], dims, element.scalar);
        let counter =
            Element { kind: Kind::Signed, scalar: if dims[dim] > i32::MAX.into() { Scalar::I64 } else { Scalar::I32 } };
        let value = scalar::convert(generic.index(dim).resize(counter.scalar), counter, element);
        Array { value: generic.finish(&[value])[0], element }
    }

    /// Between types of different widths, the last dimension holds the narrow pieces, low ones first.
    pub(super) fn bitcast_convert(&self) -> Result<Array<'m>> {
        let ([operand], element) = (self.arrays()?, self.result()?.element);
        let (from, to) = (operand.element.scalar, element.scalar);
        let (from_bits, to_bits, mut dims) = (i64::from(from.bits()), i64::from(to.bits()), operand.dims());
        if from_bits == to_bits {
            return self.elementwise();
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
    pub(super) fn filled(&self, dims: &[i64], element: Element, value: i64) -> Array<'m> {
        let scalar = arith::constant(self.b, Number::int(element.scalar, value));
        Array { value: linalg::fill(self.b, scalar, dims), element }
    }
}
