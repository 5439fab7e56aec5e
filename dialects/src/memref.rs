//! Buffers: the `memref` and `bufferization` dialects.

use ropt_ir::{Attr, Builder, Op, Scalar, Size, Type, Value};

use crate::arith::Expr;
use crate::size::mixed;

/// The alignment of every buffer that ropt allocates: a cache line, and the widest x86 vector.
pub const ALIGNMENT: i64 = 64;

/// The type of a flat buffer that is passed to a function.
///
/// Such a buffer is only a pointer, for which MLIR needs a static shape. So for an open `count`, the type has an upper
/// bound as its size, and that bound has no divisor that the count may lack.
#[doc(hidden)]
pub fn flat_type(count: i64, element: Scalar) -> Type {
    let most = Size(count).constant().unwrap_or_else(|| {
        let divisor = Size(count).known_divisor();
        ((Size(count).bounds().max.min(1 << 40) / divisor) | 1).min(((1 << 40) / divisor - 1) | 1) * divisor
    });
    Type::MemRef(vec![most], element)
}

/// The same memory under its [`flat_type`].
#[doc(hidden)]
pub fn flatten<'m>(b: Builder<'m>, buffer: Value<'m>, count: i64) -> Value<'m> {
    reshape(b, buffer, flat_type(count, buffer.element()).shape())
}

/// A new buffer.
pub fn alloc<'m>(b: Builder<'m>, shape: &[i64], element: Scalar) -> Value<'m> {
    let op = b.op("memref.alloc").operand_groups(&[&mixed(b, shape).1, &[]]).attr("alignment", ALIGNMENT);
    op.value(Type::MemRef(shape.to_vec(), element))
}

/// One element.
pub fn load<'m>(b: Builder<'m>, buffer: Value<'m>, index: &[Value<'m>]) -> Value<'m> {
    b.op("memref.load").operands(&[buffer]).operands(index).value(buffer.element())
}

/// Writes one element.
pub fn store<'m>(b: Builder<'m>, value: Value<'m>, buffer: Value<'m>, index: &[Value<'m>]) {
    b.op("memref.store").operands(&[value, buffer]).operands(index).build();
}

/// One element of a flat buffer, or a vector of `lanes` whose address is a multiple of its size.
pub fn load_aligned<'m>(b: Builder<'m>, buffer: Value<'m>, at: Value<'m>, lanes: i64) -> Value<'m> {
    let op = b.op(if lanes == 1 { "memref.load" } else { "vector.load" }).operands(&[buffer, at]);
    let ty = buffer.element();
    if lanes == 1 {
        op.value(ty)
    } else {
        op.attr("alignment", lanes * ty.bytes()).value(Type::Vector(vec![lanes], ty))
    }
}

/// Writes what [`load_aligned`] reads.
pub fn store_aligned<'m>(b: Builder<'m>, value: Value<'m>, buffer: Value<'m>, at: Value<'m>) {
    match value.ty() {
        Type::Vector(lanes, ty) => {
            b.op("vector.store").operands(&[value, buffer, at]).attr("alignment", lanes[0] * ty.bytes()).build();
        }
        _ => store(b, value, buffer, &[at]),
    }
}

/// Copies one buffer into another of the same shape.
pub fn copy<'m>(b: Builder<'m>, source: Value<'m>, target: Value<'m>) {
    b.op("memref.copy").operands(&[source, target]).build();
}

/// The same buffer under a type that specifies less or more of its layout.
pub fn cast<'m>(b: Builder<'m>, buffer: Value<'m>, ty: Type) -> Value<'m> {
    if buffer.ty() == ty { buffer } else { b.op("memref.cast").operands(&[buffer]).value(ty) }
}

/// The shape and element type of a buffer of any layout, if its shape is static.
pub fn static_layout(buffer: Value) -> Option<(Vec<i64>, Scalar)> {
    Some((buffer.dims()?.into_iter().collect::<Option<_>>()?, buffer.element_type().element()?))
}

/// The `memref.alloc` that `buffer` covers entirely, under whatever shape.
pub fn allocation(buffer: Value) -> Option<Op> {
    let op = buffer.producer().filter(|_| matches!(buffer.ty(), Type::MemRef(..)))?;
    match op.name() {
        "memref.alloc" => Some(op),
        "memref.reinterpret_cast" | "memref.expand_shape" | "memref.collapse_shape" => {
            allocation(op.operand(0)).filter(|alloc| alloc.result().ty().element_count() == buffer.ty().element_count())
        }
        _ => None,
    }
}

/// A buffer of type `ty` inside a buffer of bytes.
pub fn view<'m>(b: Builder<'m>, bytes: Value<'m>, offset: Value<'m>, ty: Type) -> Value<'m> {
    b.op("memref.view").operands(&[bytes, offset]).operands(&mixed(b, ty.shape()).1).value(ty)
}

/// The same memory with another shape of as many elements.
pub fn reshape<'m>(b: Builder<'m>, buffer: Value<'m>, shape: &[i64]) -> Value<'m> {
    if matches!(buffer.ty(), Type::MemRef(own, _) if own == shape) {
        return buffer;
    }
    let strides: Vec<i64> = (1..=shape.len()).map(|inner| Size::product(&shape[inner..]).0).collect();
    let [sizes, strides] = [shape, &strides].map(|list| mixed(b, list));
    b.op("memref.reinterpret_cast")
        .operand_groups(&[&[buffer], &[], &sizes.1, &strides.1])
        .attr("static_offsets", &[0][..])
        .attr("static_sizes", &sizes.0[..])
        .attr("static_strides", &strides.0[..])
        .value(Type::MemRef(shape.to_vec(), buffer.element()))
}

/// The memory of a tensor, which must not be written.
pub fn of_tensor<'m>(b: Builder<'m>, tensor: Value<'m>) -> Value<'m> {
    let ty = Type::MemRef(tensor.ty().shape().to_vec(), tensor.element());
    b.op("bufferization.to_buffer").operands(&[tensor]).attr("read_only", Attr::Unit).value(ty)
}

/// A buffer's contents as a tensor. Nothing else may turn this buffer into one.
pub fn to_tensor<'m>(b: Builder<'m>, buffer: Value<'m>, writable: bool) -> Value<'m> {
    to_tensor_of(b, buffer, buffer.ty().shape(), writable)
}

/// [`to_tensor`] for a buffer whose type does not show the open sizes of its `shape`.
#[doc(hidden)]
pub fn to_tensor_of<'m>(b: Builder<'m>, buffer: Value<'m>, shape: &[i64], writable: bool) -> Value<'m> {
    let op = b.op("bufferization.to_tensor").operands(&[buffer]).attr("restrict", Attr::Unit);
    let op = if writable { op.attr("writable", Attr::Unit) } else { op };
    op.value(Type::Tensor(shape.to_vec(), buffer.element()))
}

/// Writes a tensor's elements into a buffer.
pub fn store_tensor<'m>(b: Builder<'m>, tensor: Value<'m>, buffer: Value<'m>) {
    b.op("bufferization.materialize_in_destination").operands(&[tensor, buffer]).attr("writable", Attr::Unit).build();
}

/// Prefetches an element of a one-dimensional buffer into the L2 cache.
pub fn prefetch<'m>(b: Builder<'m>, buffer: Value<'m>, index: Value<'m>) {
    b.op("memref.prefetch")
        .operands(&[buffer, index])
        .attr("isWrite", false)
        .attr("localityHint", ropt_ir::Number::int(Scalar::I32, 2))
        .attr("isDataCache", true)
        .build();
}

/// The address of a buffer that is no view into another, as an `index`.
#[doc(hidden)]
pub fn address<'m>(b: Builder<'m>, buffer: Value<'m>) -> Expr<'m> {
    Expr::new(b, b.op("memref.extract_aligned_pointer_as_index").operands(&[buffer]).value(Scalar::Index))
}
