//! Reshapes of buffers that upstream cannot lower.

use itertools::{Itertools, izip};
use ropt_dialects::arith::{self, Expr};
use ropt_dialects::tensor::DYNAMIC;
use ropt_ir::{Builder, Op, Scalar, Type, Value};

/// Replaces a `memref.expand_shape` that splits a dimension into several dynamic ones, on which upstream's
/// `expand-strided-metadata` crashes, by a `memref.reinterpret_cast`.
pub(crate) fn lower_dynamic_split<'m>(b: Builder<'m>, op: Op<'m>) -> Option<Value<'m>> {
    let groups = op.attr("reassociation").filter(|_| op.name() == "memref.expand_shape")?;
    let groups: Vec<Vec<i64>> = groups.as_array()?.iter().map(|group| group.as_ints()).collect::<Option<_>>()?;
    let (source, result, dims) = (op.operand(0), op.result(), op.result().dims()?);
    groups.iter().any(|group| group.iter().filter(|&&dim| dims[dim as usize].is_none()).count() > 1).then_some(())?;

    let mut given = op.operands().into_iter().skip(1);
    let size = |size: i64| if size == DYNAMIC { given.next() } else { Some(arith::index(b, size)) };
    let sizes: Vec<Value> = op.attr("static_output_shape")?.as_ints()?.into_iter().map(size).collect::<Option<_>>()?;
    // The base, the offset, the sizes and the strides.
    let types = [Type::MemRef(Vec::new(), source.element_type().element()?)].into_iter();
    let types = types.chain(vec![Scalar::Index.into(); 1 + 2 * groups.len()]);
    let metadata = b.op("memref.extract_strided_metadata").operands(&[source]).results(types).build().results();
    let mut strides = sizes.clone();
    for (group, &innermost) in izip!(&groups, &metadata[2 + groups.len()..]) {
        group.iter().rev().fold(innermost, |stride, &dim| {
            strides[dim as usize] = stride;
            (Expr::new(b, stride) * Expr::new(b, sizes[dim as usize])).value()
        });
    }

    // What the result's type states must be an attribute, and the rest operands.
    let text = result.ty().to_string();
    let offset = text.split_once("offset: ").map_or(Some(0), |(_, rest)| rest.split('>').next()?.parse().ok());
    let lists = [(vec![offset], vec![metadata[1]]), (dims, sizes), (result.strides()?, strides)];
    let [offsets, sizes, strides] = lists.map(|(stated, values)| {
        let dynamic =
            izip!(&stated, values).filter(|(number, _)| number.is_none()).map(|(_, value)| value).collect_vec();
        (stated.iter().map(|number| number.unwrap_or(DYNAMIC)).collect_vec(), dynamic)
    });
    let cast = b.op("memref.reinterpret_cast").operand_groups(&[&[metadata[0]], &offsets.1, &sizes.1, &strides.1]);
    let cast = cast.attr("static_offsets", &offsets.0[..]).attr("static_sizes", &sizes.0[..]);
    Some(cast.attr("static_strides", &strides.0[..]).value(result.ty()))
}
