//! Elementwise ops.

use itertools::{Itertools, izip};
use ropt_dialects::arith::{self, Expr};
use ropt_dialects::linalg::{self, Access, Generic};
use ropt_dialects::tensor;
use ropt_ir::{AffineExpr, Error, Number, Result, Scalar, Size};

use super::{
    Array, ArrayBuilder, Complex, Element, Elementwise, Kind, Region, apply, ensure, retyped, scalar, size_as, values,
};

/// An array, and its index as a function of the loops.
pub type Read<'m> = (Array<'m>, Vec<AffineExpr>);

/// Reads an array at the indices of the first loops.
pub fn whole(array: Array) -> Read {
    (array, AffineExpr::dims(array.rank()))
}

/// The choice at a position. Where the position is the index of a short loop, the scheduler unrolls that loop, and the
/// choice then costs nothing.
pub fn pick<'m>(position: Expr<'m>, choices: &[Complex<'m>]) -> Complex<'m> {
    izip!(1i64.., &choices[1..]).fold(choices[0], |earlier, (at, &choice)| earlier.unless(position.eq(at), choice))
}

impl<'m> ArrayBuilder<'_, 'm> {
    /// A `linalg.generic` with an empty body, and the element of each read there.
    pub(super) fn generic(
        &self,
        reads: &[Read<'m>],
        inits: &[Array<'m>],
        reduction: &[i64],
    ) -> (Generic<'m>, Vec<Array<'m>>) {
        let planes = |(array, index): &Read<'m>| {
            values(&[*array]).into_iter().map(|plane| Access::new(plane, index.clone())).collect_vec()
        };
        let generic = Generic::new(self.b, &reads.iter().flat_map(planes).collect_vec(), &values(inits), reduction);
        let arrays = reads.iter().map(|(array, _)| *array).collect_vec();
        let elements = retyped(&arrays, generic.inputs.iter().map(|input| input.value()));
        (generic, elements)
    }

    /// An array each of whose elements `formula` gives from the elements that it reads.
    ///
    /// Each plane gets an op of its own, since only an op with one result is fused into its consumers.
    pub fn try_compute(
        &self,
        dims: &[i64],
        element: Element,
        reads: &[Read<'m>],
        formula: impl Fn(&Generic<'m>, &[Array<'m>]) -> Result<Array<'m>>,
    ) -> Result<Array<'m>> {
        let plane = |plane: usize| {
            let (generic, elements) = self.generic(reads, &[self.empty(dims, element.real())], &[]);
            Ok(generic.finish(&[formula(&generic, &elements)?.planes()[plane].expr(generic.body)])[0])
        };
        let planes = (0..element.planes()).map(plane).collect::<Result<Vec<_>>>()?;
        Ok(Array::of_planes(element, &mut planes.into_iter()))
    }

    /// [`ArrayBuilder::try_compute`] for a formula on numbers that cannot fail.
    pub(super) fn compute<const N: usize>(
        &self,
        dims: &[i64],
        element: Element,
        reads: [Read<'m>; N],
        formula: impl Fn(&Generic<'m>, [Complex<'m>; N]) -> Complex<'m>,
    ) -> Array<'m> {
        let formula = |generic: &Generic<'m>, elements: &[Array<'m>]| {
            Ok(formula(generic, std::array::from_fn(|read| Complex::of(generic.body, elements[read]))).scalar(element))
        };
        self.try_compute(dims, element, &reads, formula).expect("the formula cannot fail")
    }

    /// The operands have one shape, but the condition of a `select` and the bounds of a `clamp` may be scalars.
    pub fn elementwise(&self, op: Elementwise, operands: &[Array<'m>]) -> Result<Array<'m>> {
        let may_be_scalar = |position: usize| matches!((op.name(), position), ("select", 0) | ("clamp", 0 | 2));
        let last = operands.last().ok_or_else(|| Error::new(format!("{} needs operands", op.name())))?;
        let (dims, reads) = self.aligned(operands, may_be_scalar)?;
        self.try_compute(&dims, op.result(last.element), &reads, |generic, elements| {
            scalar::apply(generic.body, op, elements)
        })
    }

    /// An elementwise op that a region defines.
    pub fn map(&self, operands: &[Array<'m>], compute: Region<'_, 'm>, element: Element) -> Result<Array<'m>> {
        let (dims, reads) = self.aligned(operands, |_| false)?;
        self.try_compute(&dims, element, &reads, |generic, elements| {
            let planes = apply(compute, generic.body, elements, &[element])?;
            Ok(Array::of_planes(element, &mut planes.into_iter().map(Expr::value)))
        })
    }

    /// The shape that the operands must share, and the reads of them.
    fn aligned(
        &self,
        operands: &[Array<'m>],
        may_be_scalar: impl Fn(usize) -> bool,
    ) -> Result<(Vec<i64>, Vec<Read<'m>>)> {
        let first = (0..operands.len()).find(|&position| !may_be_scalar(position));
        let first = first.ok_or_else(|| Error::new("there are too few operands"))?;
        let dims = operands[first].dims();
        let read = |(position, &operand): (usize, &Array<'m>)| {
            let why = || {
                format!("operand {position} is {}, but operand {first} is {}", operand.shape(), operands[first].shape())
            };
            let is_scalar = may_be_scalar(position) && operand.rank() == 0;
            Ok(whole(if is_scalar { operand } else { self.conformed(operand, &dims, why)? }))
        };
        let reads = operands.iter().enumerate().map(read).collect::<Result<_>>()?;
        Ok((dims, reads))
    }

    /// The size of a dimension, as an `s32` scalar.
    pub fn dimension_size(&self, operand: Array<'m>, dim: usize) -> Result<Array<'m>> {
        let (size, element) = (operand.dims()[dim], Element::S32);
        if Size(size).is_open() {
            return Ok(self.compute(&[], element, [], |generic, []| size_as(generic.body, size, element.scalar).into()));
        }
        ensure(size <= i32::MAX.into(), "the size does not fit in s32")?;
        Ok(self.filled(&[], element, size))
    }

    /// The array with its elements converted.
    pub fn converted(&self, array: Array<'m>, element: Element) -> Array<'m> {
        if array.element == element {
            return array;
        }
        self.compute(&array.dims(), element, [whole(array)], |_, [x]| scalar::convert_any(x, array.element, element))
    }

    /// An array whose elements are their own index along `dim`.
    pub fn iota(&self, dims: &[i64], dim: usize, element: Element) -> Array<'m> {
        let counter = if Size(dims[dim]).bounds().max > i32::MAX.into() { Element::S64 } else { Element::S32 };
        self.compute(dims, element, [], |generic, []| {
            scalar::convert_any(generic.index(dim).resize(counter.scalar).into(), counter, element)
        })
    }

    /// Between types of different widths, the last dimension holds the narrow pieces, low ones first.
    pub fn bitcast_convert(&self, operand: Array<'m>, element: Element) -> Result<Array<'m>> {
        let (from, to) = (operand.element.scalar, element.scalar);
        let (from_bits, to_bits, mut dims) =
            (i64::from(operand.element.bits()), i64::from(element.bits()), operand.dims());
        let mask = |piece: Expr<'m>, bits: i64| if bits < 8 { piece & ((1 << bits) - 1) } else { piece };
        if operand.element == element {
            return Ok(operand);
        }
        ensure(!operand.element.is_complex() && !element.is_complex(), "complex numbers cannot be bitcast")?;
        if from_bits == to_bits {
            return self.elementwise(Elementwise::Bitcast(element), &[operand]);
        }
        let value = if from_bits > to_bits {
            dims.push(from_bits / to_bits);
            let generic = Generic::map(self.b, &[Access::identity(operand.value)], &dims, to);
            let shift = generic.index(dims.len() - 1).resize(from.as_integer()) * to_bits;
            let piece = (generic.inputs[0].to_bits() >> shift).resize(to.as_integer());
            generic.finish(&[mask(piece, to_bits).bitcast(to)])[0]
        } else {
            let count = to_bits / from_bits;
            ensure(dims.pop() == Some(count), format!("the operand's last dimension must be {count}"))?;
            let piece = |at: i64| Access::new(operand.value, [AffineExpr::dims(dims.len()), vec![at.into()]].concat());
            let generic = Generic::map(self.b, &(0..count).map(piece).collect_vec(), &dims, to);
            let pieces = generic.inputs.iter().map(|piece| mask(piece.to_bits(), from_bits)).zip(0i64..);
            let pieces = pieces.map(|(piece, at)| piece.resize_unsigned(to.as_integer()) << (at * from_bits));
            generic.finish(&[pieces.reduce(|low, high| low | high).expect("there are pieces").bitcast(to)])[0]
        };
        Ok(Array::new(value, element))
    }

    /// An array with the same constant everywhere. Of a narrow type, it gives the bits.
    pub fn filled(&self, dims: &[i64], element: Element, value: i64) -> Array<'m> {
        let plane =
            |value: i64| linalg::fill(self.b, arith::constant(self.b, Number::int(element.scalar, value)), dims);
        Array::of_planes(element, &mut [value, 0].into_iter().map(plane))
    }

    /// An array whose elements are never read.
    pub fn empty(&self, dims: &[i64], element: Element) -> Array<'m> {
        Array::of_planes(element, &mut std::iter::repeat_with(|| tensor::empty(self.b, dims, element.scalar)))
    }

    /// An array of a real type in which each complex number is a pair along a further dimension.
    pub fn interleaved(&self, array: Array<'m>) -> Array<'m> {
        let (dims, element) = ([array.dims(), vec![2]].concat(), array.element.real());
        match array.element.is_complex() {
            false => array,
            true if dims.contains(&0) => self.empty(&dims, element),
            true => self.compute(&dims, element, [whole(array)], |generic, [z]| {
                pick(generic.index(array.rank()).resize(Scalar::I32), &[z.re.into(), z.im().into()])
            }),
        }
    }

    /// Undoes [`ArrayBuilder::interleaved`] for an array that is to have this type.
    pub fn deinterleaved(&self, stored: Array<'m>, element: Element) -> Array<'m> {
        let dims = &stored.dims()[..stored.rank() + 1 - element.planes()];
        let plane = |at: i64| Access::new(stored.value, [AffineExpr::dims(dims.len()), vec![at.into()]].concat());
        match element.kind {
            Kind::Complex if dims.contains(&0) => self.empty(dims, element),
            Kind::Complex => Array::of_planes(element, &mut (0..2).map(|at| linalg::view(self.b, plane(at), dims))),
            _ => stored,
        }
    }
}
