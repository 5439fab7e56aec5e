//! The `tensor` dialect. Wherever a size, an offset or a width is an `i64`, it may be an [open size](Size).

use itertools::Itertools;
use ropt_ir::{Attr, Builder, Scalar, Size, Type, Value};

use crate::size::mixed;

/// How MLIR writes "given by an operand" in a list of static offsets or sizes.
pub const DYNAMIC: i64 = i64::MIN;

fn like(source: Value, shape: &[i64]) -> Type {
    Type::Tensor(shape.to_vec(), source.ty().element().expect("the source is a tensor"))
}

/// A tensor whose elements are not yet defined.
pub fn empty<'m>(b: Builder<'m>, shape: &[i64], element: Scalar) -> Value<'m> {
    b.op("tensor.empty").operands(&mixed(b, shape).1).value(Type::Tensor(shape.to_vec(), element))
}

/// One element.
pub fn extract<'m>(b: Builder<'m>, source: Value<'m>, index: &[Value<'m>]) -> Value<'m> {
    let element = source.ty().element().expect("the source is a tensor");
    b.op("tensor.extract").operands(&[source]).operands(index).value(element)
}

/// `target` with one element replaced.
pub fn insert<'m>(b: Builder<'m>, element: Value<'m>, target: Value<'m>, index: &[Value<'m>]) -> Value<'m> {
    b.op("tensor.insert").operands(&[element, target]).operands(index).value(target.ty())
}

/// A tensor of rank 0.
pub fn from_scalar<'m>(b: Builder<'m>, scalar: Value<'m>) -> Value<'m> {
    b.op("tensor.from_elements").operands(&[scalar]).value(like(scalar, &[]))
}

/// A strided box of `source`; `source` itself if the box is all of it.
pub fn slice<'m>(b: Builder<'m>, source: Value<'m>, offsets: &[i64], sizes: &[i64], strides: &[i64]) -> Value<'m> {
    if source.ty().shape() == sizes {
        return source;
    }
    let [offsets, counts, strides] = [offsets, sizes, strides].map(|list| mixed(b, list));
    b.op("tensor.extract_slice")
        .operand_groups(&[&[source], &offsets.1, &counts.1, &strides.1])
        .attr("static_offsets", &offsets.0[..])
        .attr("static_sizes", &counts.0[..])
        .attr("static_strides", &strides.0[..])
        .value(like(source, sizes))
}

/// `target` with `part` written at offsets that are known only at run time.
pub fn insert_slice<'m>(b: Builder<'m>, part: Value<'m>, target: Value<'m>, offsets: &[Value<'m>]) -> Value<'m> {
    let (sizes, open_sizes) = mixed(b, part.ty().shape());
    let op = b.op("tensor.insert_slice").operand_groups(&[&[part], &[target], offsets, &open_sizes, &[]]);
    op.attr("static_offsets", &vec![DYNAMIC; offsets.len()][..])
        .attr("static_sizes", &sizes[..])
        .attr("static_strides", &vec![1; offsets.len()][..])
        .value(target.ty())
}

/// The parts, one after the other along a dimension.
pub fn concat<'m>(b: Builder<'m>, parts: &[Value<'m>], dim: usize) -> Value<'m> {
    let mut shape = parts[0].ty().shape().to_vec();
    shape[dim] = parts.iter().fold(Size(0), |sum, part| sum + part.ty().shape()[dim]).0;
    b.op("tensor.concat").operands(parts).attr("dim", dim as i64).value(like(parts[0], &shape))
}

/// The same elements in the same row-major order, with another shape.
pub fn reshape<'m>(b: Builder<'m>, source: Value<'m>, shape: &[i64]) -> Value<'m> {
    let ty = source.ty();
    let from = ty.shape();
    if from == shape {
        source
    } else if let Some(groups) = reassociation(from, shape) {
        b.op("tensor.collapse_shape").operands(&[source]).attr("reassociation", groups).value(like(source, shape))
    } else if let Some(groups) = reassociation(shape, from) {
        let (sizes, open_sizes) = mixed(b, shape);
        let op = b.op("tensor.expand_shape").operands(&[source]).operands(&open_sizes).attr("reassociation", groups);
        op.attr("static_output_shape", &sizes[..]).value(like(source, shape))
    } else {
        reshape(b, reshape(b, source, &[ty.element_count()]), shape)
    }
}

/// Which dimensions of `long` make up each dimension of `short`, if the shapes are so related.
fn reassociation(long: &[i64], short: &[i64]) -> Option<Attr> {
    if long.len() <= short.len() {
        return None;
    }
    let mut dims = (0..long.len()).peekable();
    let mut groups = Vec::new();
    for (position, &size) in short.iter().enumerate() {
        let mut group = vec![dims.next()?];
        let product = |group: &[usize]| group.iter().fold(Size(1), |product, &dim| product * long[dim]).0;
        while let Some(dim) = dims.next_if(|_| product(&group) != size || position + 1 == short.len()) {
            group.push(dim);
        }
        (product(&group) == size).then(|| groups.push(Attr::from_iter(group.iter().map(|&dim| dim as i64))))?;
    }
    Some(Attr::Array(groups))
}

/// `source` with `low` and `high` more elements on each side. `fill` builds their value in the op's body.
pub fn pad<'m>(
    b: Builder<'m>,
    source: Value<'m>,
    low: &[i64],
    high: &[i64],
    fill: impl FnOnce(Builder<'m>) -> Value<'m>,
) -> Value<'m> {
    let ty = source.ty();
    let shape = itertools::izip!(ty.shape(), low, high).map(|(&size, &low, &high)| (Size(size) + low + high).0);
    let shape = shape.collect_vec();
    if source.ty().shape() == shape {
        return source;
    }
    let [low, high] = [low, high].map(|widths| mixed(b, widths));
    let op = b
        .op("tensor.pad")
        .operand_groups(&[&[source], &low.1, &high.1])
        .attr("static_low", &low.0[..])
        .attr("static_high", &high.0[..])
        .results([like(source, &shape)])
        .regions(1)
        .build();
    let body = Builder::at_end(op.add_block(0, &vec![Scalar::Index.into(); shape.len()]));
    body.op("tensor.yield").operands(&[fill(body)]).build();
    op.result()
}
