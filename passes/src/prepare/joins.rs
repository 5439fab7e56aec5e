//! Concatenations and pads that need not be copies.
//!
//! Both move whole rows, which is slow if a row has only a few elements, as when `x`, `y` and `z` are stacked into
//! points. Such an op becomes a choice by the position in the row. That fuses with its neighbours, and its vectors run
//! across the rows.

use itertools::{Itertools, izip};
use ropt_dialects::arith::Expr;
use ropt_dialects::linalg::{Access, Generic};
use ropt_dialects::tensor;
use ropt_ir::{AffineExpr, Builder, Op, Scalar, Size, Type, Value};

use crate::Target;
use crate::schedule::{MAX_SHUFFLED_STRIDE, is_integer_lane};

/// The longest row that is worth a choice, and the fewest rows.
const MAX_ROW: i64 = 8;
const MIN_ROWS: i64 = 32;

pub(super) fn simplify<'m>(b: Builder<'m>, op: Op<'m>) -> Option<Value<'m>> {
    match op.name() {
        "tensor.concat" => concat_by_choice(b, op),
        "tensor.pad" => pad_by_choice(b, op),
        "tensor.extract_slice" => slice_of_part(b, op),
        _ => None,
    }
}

/// The last dimension of the result that is not 1, if it is short and there are many rows.
fn short_dim(op: Op) -> Option<usize> {
    let Type::Tensor(shape, _) = op.result().ty() else { return None };
    let dim = shape.iter().rposition(|&size| size != 1)?;
    let is_short = Size(shape[dim]).constant().is_some_and(|size| (2..=MAX_ROW).contains(&size));
    (is_short && Size::product(&shape[..dim]).typical() >= MIN_ROWS).then_some(dim)
}

/// Whether a concatenation takes turns between a few rows, on a target whose filters are fused into one expression.
fn interleaves_rows(concat: Op, dim: usize) -> bool {
    let Type::Tensor(shape, element) = concat.result().ty() else { return false };
    (2..=MAX_SHUFFLED_STRIDE).contains(&shape[dim])
        && is_integer_lane(element)
        && Size::product(&shape[..dim]).typical() >= MIN_ROWS
        && Target::named_by(concat).is_some_and(|target| !target.capabilities.unaligned_loads)
}

/// A read of each position along `dim`.
fn columns<'m>(part: Value<'m>, dim: usize) -> Option<Vec<Access<'m>>> {
    let Type::Tensor(shape, _) = part.ty() else { return None };
    let column = |at: i64| {
        let mut index = AffineExpr::dims(shape.len());
        index[dim] = at.into();
        Access::new(part, index)
    };
    Some((0..Size(shape[dim]).constant()?).map(column).collect())
}

/// Ends `generic` with its input number `i - first` at position `i`, and with `other` where there is none.
fn choose<'m>(generic: &Generic<'m>, dim: usize, first: i64, other: Expr<'m>) -> Value<'m> {
    let position = generic.index(dim).resize(Scalar::I32);
    let chosen =
        izip!(first.., &generic.inputs).fold(other, |chosen, (at, &input)| chosen.unless(position.eq(at), input));
    generic.finish(&[chosen])[0]
}

fn concat_by_choice<'m>(b: Builder<'m>, op: Op<'m>) -> Option<Value<'m>> {
    let dim = op.attr("dim")?.as_int()? as usize;
    (short_dim(op) == Some(dim) || interleaves_rows(op, dim)).then_some(())?;
    let reads = op.operands().into_iter().map(|part| columns(part, dim)).collect::<Option<Vec<_>>>()?.concat();
    let generic = Generic::map(b, &reads, op.result().ty().shape(), op.result().element());
    Some(choose(&generic, dim, 0, generic.inputs[0]))
}

fn pad_by_choice<'m>(b: Builder<'m>, op: Op<'m>) -> Option<Value<'m>> {
    let (dim, source, fill) = (short_dim(op)?, op.operand(0), op.body().terminator()?.operand(0));
    let [low, high] = ["static_low", "static_high"].map(|name| op.attr(name)?.as_ints());
    let (mut low, mut high) = (low?, high?);
    let is_uniform = !op.body().arguments().iter().any(|index| index.is_used());
    (is_uniform && low.iter().chain(&high).all(|&width| width >= 0) && low[dim] + high[dim] > 0).then_some(())?;
    let reads = columns(source, dim).filter(|reads| !reads.is_empty())?;
    op.body().ops().into_iter().dropping_back(1).for_each(|inner| b.adopt(inner));

    let mut shape = source.ty().shape().to_vec();
    shape[dim] = op.result().ty().shape()[dim];
    let generic = Generic::map(b, &reads, &shape, source.element());
    let rows = choose(&generic, dim, low[dim], Expr::new(generic.body, fill));
    (low[dim], high[dim]) = (0, 0);
    Some(tensor::pad(b, rows, &low, &high, |_| fill))
}

/// The gradient of an unrolled loop stacks what each step saved, only to take the stack apart again.
fn slice_of_part<'m>(b: Builder<'m>, op: Op<'m>) -> Option<Value<'m>> {
    let concat = op.operand(0).produced_by("tensor.concat").filter(|_| op.operands().len() == 1)?;
    let [offsets, sizes, strides] =
        ["static_offsets", "static_sizes", "static_strides"].map(|name| op.attr(name)?.as_ints());
    let (dim, mut offsets, sizes, strides) = (concat.attr("dim")?.as_int()? as usize, offsets?, sizes?, strides?);
    (strides[dim] > 0 && op.result().ty().shape() == sizes).then_some(())?;
    for part in concat.operands() {
        let Type::Tensor(shape, _) = part.ty() else { return None };
        let length = Size(shape[dim]).constant()?;
        if offsets[dim] < length {
            let is_inside = offsets[dim] + (sizes[dim] - 1) * strides[dim] < length;
            return is_inside.then(|| tensor::slice(b, part, &offsets, &sizes, &strides));
        }
        offsets[dim] -= length;
    }
    None
}
