//! Reads what is constant in LLVM IR: numbers, the contents of globals, and the strides of an address.

use llvm_sys::LLVMValueKind::*;
use llvm_sys::core::*;
use llvm_sys::{LLVMLinkage, LLVMOpcode, LLVMTypeKind};
use ropt_ir::{Dense, Number};

use super::handles::{Layout, RawType, Value};
use crate::llvm::program::Object;

fn is_undefined(value: Value) -> bool {
    matches!(value.kind(), LLVMUndefValueValueKind | LLVMPoisonValueKind)
}

fn element(aggregate: Value, position: u64) -> Option<Value> {
    // SAFETY: the callers pass only constants. One that has no such element gives null.
    aggregate.related(unsafe { LLVMGetAggregateElement(aggregate.raw, position as u32) })
}

/// A constant scalar. An undefined one is 0.
fn number(value: Value) -> Option<Number> {
    let element = value.ty().plain().number()?.element()?;
    if value.kind() == LLVMConstantFPValueKind {
        // SAFETY: the value is a float, and the integer type has its width. Its bits keep the payload of a NaN.
        let bits = unsafe {
            let ty = LLVMIntTypeInContext(LLVMGetTypeContext(LLVMTypeOf(value.raw)), element.bits());
            value.related(LLVMConstBitCast(value.raw, ty))?
        };
        return Some(Number::from_bits(element, bits.integer()? as u64));
    }
    Some(Number::int(element, if is_undefined(value) { 0 } else { value.integer()? }))
}

/// The lanes of a constant scalar or vector.
pub(super) fn numbers(value: Value) -> Option<Dense> {
    let scalar = value.ty().plain().number()?.element()?;
    let Some((lanes, _)) = value.ty().sequence() else { return number(value).map(Dense::splat) };
    Some(Dense::new(scalar, (0..lanes).map(|lane| number(element(value, lane)?)).collect::<Option<Vec<_>>>()?))
}

/// Writes a constant into zeroed memory. Fails if it holds an address.
fn write(layout: Layout, value: Value, memory: &mut [u8]) -> Option<()> {
    if is_undefined(value) || value.kind() == LLVMConstantAggregateZeroValueKind {
        return Some(());
    }
    let ty = value.ty();
    let mut part = |position, offset: i64| write(layout, element(value, position)?, memory.get_mut(offset as usize..)?);
    if let Some((length, element)) = ty.sequence() {
        let size = layout.size(element)?;
        return (0..length).try_for_each(|position| part(position, position as i64 * size));
    }
    if ty.kind() == LLVMTypeKind::LLVMStructTypeKind {
        return (0..ty.parts().len()).try_for_each(|field| part(field as u64, layout.field(ty, field)?.1));
    }
    let bytes = Dense::splat(number(value)?);
    memory.get_mut(..bytes.bytes().len())?.copy_from_slice(bytes.bytes());
    Some(())
}

fn dims(ty: RawType) -> Vec<i64> {
    let levels = std::iter::successors(ty.sequence(), |(_, element)| element.sequence());
    levels.map(|(length, _)| length as i64).collect()
}

/// A global variable, or a stack slot of a constant size.
pub(super) fn object(layout: Layout, value: Value) -> Option<Object> {
    if value.opcode() == Some(LLVMOpcode::LLVMAlloca) {
        // SAFETY: the value is an `alloca`.
        let ty = value.related_type(unsafe { LLVMGetAllocatedType(value.raw) });
        let bytes = layout.size(ty)?.checked_mul(value.operands()[0].integer()?)?;
        return Some(Object { name: None, bytes, dims: dims(ty), contents: None, is_own: true });
    }
    assert!(value.kind() == LLVMGlobalVariableValueKind);
    // SAFETY: the value is a global variable.
    let (ty, initial, is_constant, linkage) = unsafe {
        let (ty, initial) = (LLVMGlobalGetValueType(value.raw), LLVMGetInitializer(value.raw));
        (
            value.related_type(ty),
            value.related(initial),
            LLVMIsGlobalConstant(value.raw) != 0,
            LLVMGetLinkage(value.raw),
        )
    };
    let is_hidden = matches!(linkage, LLVMLinkage::LLVMInternalLinkage | LLVMLinkage::LLVMPrivateLinkage);
    let (name, bytes, is_own) = (Some(value.name()), layout.size(ty)?, initial.is_some() && (is_constant || is_hidden));
    let mut contents = None;
    if let Some(initial) = initial.filter(|&initial| !is_undefined(initial)) {
        write(layout, initial, contents.insert(vec![0; bytes as usize]))?;
    }
    Some(Object { name, bytes, dims: dims(ty), contents, is_own })
}

/// The type that a `getelementptr` steps through.
pub(super) fn indexed_type(address: Value) -> Option<RawType> {
    let is_address = address.opcode() == Some(LLVMOpcode::LLVMGetElementPtr);
    // SAFETY: the value is a `getelementptr`.
    is_address.then(|| address.related_type(unsafe { LLVMGetGEPSourceElementType(address.raw) }))
}

/// What a `getelementptr` adds to its base, in bytes: each variable index times its scale, and a constant.
pub(super) fn steps<'u>(layout: Layout, address: Value<'u>) -> Option<(Vec<(Value<'u>, i64)>, i64)> {
    let (mut ty, mut terms, mut offset) = (indexed_type(address)?, Vec::new(), 0i64);
    for (depth, &index) in address.operands()[1..].iter().enumerate() {
        if depth > 0 && ty.kind() == LLVMTypeKind::LLVMStructTypeKind {
            let (field, start) = layout.field(ty, index.integer()? as usize)?;
            (ty, offset) = (field, offset.wrapping_add(start));
            continue;
        }
        ty = if depth == 0 { ty } else { ty.sequence()?.1 };
        match index.integer() {
            Some(constant) => offset = offset.wrapping_add(constant.wrapping_mul(layout.size(ty)?)),
            None => terms.push((index, layout.size(ty)?)),
        }
    }
    Some((terms, offset))
}
