//! Integer arithmetic, addresses and memory accesses.

use ropt_ir::{Attr, Builder, Number, Scalar, Type, Value};

use super::{constant, pointer, structure};

/// An `i32` constant.
pub fn i32(b: Builder<'_>, value: i32) -> Value<'_> {
    constant(b, Number::int(Scalar::I32, value.into()))
}

/// An `i64` constant.
pub fn i64(b: Builder<'_>, value: i64) -> Value<'_> {
    constant(b, Number::int(Scalar::I64, value))
}

/// The null pointer.
pub fn null(b: Builder<'_>) -> Value<'_> {
    b.op("llvm.mlir.zero").value(pointer())
}

macro_rules! binary_ops {
    ($($function:ident = $op:literal,)*) => {$(
        #[doc = concat!("`", $op, "`")]
        pub fn $function<'m>(b: Builder<'m>, left: Value<'m>, right: Value<'m>) -> Value<'m> {
            b.op($op).operands(&[left, right]).value(left.ty())
        }
    )*};
}

binary_ops! {
    add = "llvm.add",
    multiply = "llvm.mul",
    and = "llvm.and",
    or = "llvm.or",
    signed_min = "llvm.intr.smin",
}

macro_rules! casts {
    ($($function:ident = $op:literal,)*) => {$(
        #[doc = concat!("`", $op, "`")]
        pub fn $function<'m>(b: Builder<'m>, value: Value<'m>, to: Scalar) -> Value<'m> {
            b.op($op).operands(&[value]).value(to)
        }
    )*};
}

casts! {
    truncate = "llvm.trunc",
    sign_extend = "llvm.sext",
    pointer_to_integer = "llvm.ptrtoint",
}

/// How [`compare`] compares. The numbers are those of MLIR's `ICmpPredicate`.
#[derive(Clone, Copy)]
pub enum Predicate {
    /// `eq`
    Equal = 0,
    /// `ne`
    NotEqual = 1,
    /// `ult`
    UnsignedLess = 6,
}

/// Compares two integers or pointers.
pub fn compare<'m>(b: Builder<'m>, predicate: Predicate, left: Value<'m>, right: Value<'m>) -> Value<'m> {
    b.op("llvm.icmp").operands(&[left, right]).attr("predicate", predicate as i64).value(Scalar::I1)
}

/// `condition ? yes : no`
pub fn select<'m>(b: Builder<'m>, condition: Value<'m>, yes: Value<'m>, no: Value<'m>) -> Value<'m> {
    b.op("llvm.select").operands(&[condition, yes, no]).value(yes.ty())
}

/// Assembly that has side effects, takes no operands, and gives one result.
pub fn inline_asm<'m>(b: Builder<'m>, assembly: &str, constraints: &str, result: Scalar) -> Value<'m> {
    let op = b.op("llvm.inline_asm").attr("asm_string", assembly).attr("constraints", constraints);
    op.attr("has_side_effects", Attr::Unit).value(result)
}

/// The address of a function or a global.
pub fn address_of<'m>(b: Builder<'m>, symbol: &str) -> Value<'m> {
    b.op("llvm.mlir.addressof").attr("global_name", Attr::Symbol(symbol.into())).value(pointer())
}

/// Allocates one value on the stack. Only in a function's entry block does that take a fixed part of the frame.
pub fn alloca(b: Builder<'_>, ty: Type) -> Value<'_> {
    b.op("llvm.alloca").operands(&[i32(b, 1)]).attr("elem_type", ty).value(pointer())
}

/// An aligned [`alloca`] at the start of the function that `b` builds.
pub fn stack_slot(b: Builder<'_>, ty: Type, alignment: i64) -> Value<'_> {
    let slot = alloca(Builder::at_start(b.block().parent().body()), ty);
    slot.producer().expect("it was just built").set_attr("alignment", alignment);
    slot
}

/// In the indices of `llvm.getelementptr`, this stands for the next operand.
const DYNAMIC_INDEX: i32 = i32::MIN;

fn get_element_pointer<'m>(b: Builder<'m>, operands: &[Value<'m>], element: Type, indices: &[i32]) -> Value<'m> {
    let op = b.op("llvm.getelementptr").operands(operands).attr("elem_type", element);
    op.attr("rawConstantIndices", Attr::I32Array(indices.to_vec())).value(pointer())
}

/// `&array[position]`
pub fn element_address<'m>(b: Builder<'m>, array: Value<'m>, element: impl Into<Type>, position: usize) -> Value<'m> {
    get_element_pointer(b, &[array], element.into(), &[position as i32])
}

/// `&array[offset]`, for an offset of either sign that fits in 29 bits.
pub fn offset_address<'m>(b: Builder<'m>, array: Value<'m>, element: Scalar, offset: i32) -> Value<'m> {
    get_element_pointer(b, &[array], element.into(), &[offset])
}

/// `&array[index]`, for an index that is known only at run time.
pub fn indexed_address<'m>(b: Builder<'m>, array: Value<'m>, element: Scalar, index: Value<'m>) -> Value<'m> {
    get_element_pointer(b, &[array, index], element.into(), &[DYNAMIC_INDEX])
}

/// `(char *)base + offset`
pub fn byte_address<'m>(b: Builder<'m>, base: Value<'m>, offset: Value<'m>) -> Value<'m> {
    indexed_address(b, base, Scalar::I8, offset)
}

/// The address of each field of the struct at `base`.
pub fn field_addresses<'m>(b: Builder<'m>, base: Value<'m>, fields: &[Type]) -> Vec<Value<'m>> {
    let ty = structure(fields);
    (0..fields.len() as i32).map(|field| get_element_pointer(b, &[base], ty.clone(), &[0, field])).collect()
}

/// Loads a value with its type's natural alignment.
pub fn load<'m>(b: Builder<'m>, ty: impl Into<Type>, address: Value<'m>) -> Value<'m> {
    b.op("llvm.load").operands(&[address]).value(ty)
}

/// Stores a value with its type's natural alignment.
pub fn store<'m>(b: Builder<'m>, value: Value<'m>, address: Value<'m>) {
    b.op("llvm.store").operands(&[value, address]).build();
}

/// The memory ordering of an atomic access. The numbers are those of MLIR's `AtomicOrdering`.
#[derive(Clone, Copy)]
pub enum Ordering {
    /// `monotonic`, which C calls relaxed.
    Monotonic = 2,
    /// `acquire`
    Acquire = 4,
    /// `release`
    Release = 5,
    /// `acq_rel`
    AcquireRelease = 6,
}

/// Loads a scalar atomically.
pub fn atomic_load<'m>(b: Builder<'m>, ty: Scalar, address: Value<'m>, ordering: Ordering) -> Value<'m> {
    b.op("llvm.load").operands(&[address]).attr("ordering", ordering as i64).attr("alignment", ty.bytes()).value(ty)
}

/// Stores a scalar atomically.
pub fn atomic_store<'m>(b: Builder<'m>, value: Value<'m>, address: Value<'m>, ordering: Ordering) {
    let op = b.op("llvm.store").operands(&[value, address]).attr("ordering", ordering as i64);
    op.attr("alignment", value.element().bytes()).build();
}

/// Stores a value, and returns the one that it replaced.
pub fn atomic_exchange<'m>(b: Builder<'m>, address: Value<'m>, value: Value<'m>, ordering: Ordering) -> Value<'m> {
    const EXCHANGE: i64 = 0;
    let op = b.op("llvm.atomicrmw").operands(&[address, value]).attr("bin_op", EXCHANGE);
    op.attr("ordering", ordering as i64).value(value.ty())
}

/// Stores `value` if `address` holds `expected`, in one step. Returns what it held.
#[doc(hidden)]
pub fn compare_exchange<'m>(b: Builder<'m>, address: Value<'m>, expected: Value<'m>, value: Value<'m>) -> Value<'m> {
    let op = b.op("llvm.cmpxchg").operands(&[address, expected, value]);
    let op =
        op.attr("success_ordering", Ordering::AcquireRelease as i64).attr("failure_ordering", Ordering::Acquire as i64);
    let outcome = op.value(Type::Text(format!("!llvm.struct<({}, i1)>", value.ty())));
    b.op("llvm.extractvalue").operands(&[outcome]).attr("position", Attr::I64Array(vec![0])).value(value.ty())
}

/// An integer as a pointer.
#[doc(hidden)]
pub fn to_pointer<'m>(b: Builder<'m>, address: Value<'m>) -> Value<'m> {
    b.op("llvm.inttoptr").operands(&[address]).value(pointer())
}
