//! What a function's signature and metadata say.

use std::collections::HashMap;

use itertools::Itertools;
use llvm_sys::core::*;
use llvm_sys::{LLVMCallConv, LLVMLinkage, LLVMOpcode};

use super::accesses;
use super::constants::{indexed_type, steps};
use super::handles::{Layout, Value};
use crate::llvm::program::{Outline, Parameter};

/// OpenCL's number for `local`, in metadata and in the address spaces of every GPU.
const LOCAL: u32 = 3;
/// How many casts and offsets are followed back from an access. Unreachable code may chain them in a circle.
const MAX_STEPS: usize = 64;

pub(super) fn of(function: Value) -> Outline {
    let integers =
        |name| function.metadata(name).map(|node| node.operands().iter().filter_map(|v| v.integer()).collect_vec());
    let (spaces, names) =
        (integers("kernel_arg_addr_space"), function.metadata("kernel_arg_name").map(Value::operands));
    let parameter = |(position, value): (usize, &Value)| Parameter {
        name: names.as_ref().and_then(|names| names.get(position)).map_or_else(|| value.name(), |name| name.string()),
        ty: value.ty().plain(),
        is_read: true,
        is_written: true,
        is_local: value.ty().plain() == crate::llvm::program::Ty::Pointer(LOCAL)
            || spaces.as_ref().is_some_and(|spaces| spaces.get(position) == Some(&LOCAL.into())),
        dereferenceable: function.attribute(position as u32 + 1, "dereferenceable").unwrap_or(0) as i64,
        fields: Vec::new(),
        tags: Vec::new(),
    };
    let values = function.parameters();
    let mut parameters = values.iter().enumerate().map(parameter).collect_vec();
    for instruction in function.instructions() {
        let Some((base, offset)) = pointer(instruction).map(|pointer| origin(function.layout(), pointer)) else {
            continue;
        };
        let Some(position) = values.iter().position(|&value| value == base) else { continue };
        if let Some(ty) = indexed_type(instruction).filter(|_| parameters[position].fields.is_empty()) {
            parameters[position].fields = ty.parts().into_iter().map(|field| field.plain()).collect();
        }
        let name = instruction.metadata("tbaa").and_then(|tag| tag.operands().first()?.operands().first().copied());
        parameters[position].tags.extend(name.map(|name| (offset, name.string())));
    }
    // SAFETY: `parameters` has checked that the value is a function.
    let (ty, linkage, convention) = unsafe {
        (LLVMGlobalGetValueType(function.raw), LLVMGetLinkage(function.raw), LLVMGetFunctionCallConv(function.raw))
    };
    use LLVMCallConv::{LLVMAMDGPUKERNELCallConv, LLVMPTXKernelCallConv, LLVMSPIRKERNELCallConv};
    let kernels = [LLVMAMDGPUKERNELCallConv, LLVMPTXKernelCallConv, LLVMSPIRKERNELCallConv].map(|kind| kind as u32);
    Outline {
        name: function.name(),
        parameters,
        result: function.related_type(ty).parts()[0].plain(),
        is_public: linkage == LLVMLinkage::LLVMExternalLinkage && function.is_defined(),
        is_kernel: kernels.contains(&convention),
        size: function.instructions().count(),
        callees: function.instructions().filter_map(Value::callee).map(Value::name).collect(),
        required_size: integers("reqd_work_group_size").unwrap_or_default(),
    }
}

/// The outlines of all functions, with their accesses. Those of a library are not public.
pub(super) fn after_linking<'u>(before: Vec<Outline>, functions: impl Iterator<Item = Value<'u>>) -> Vec<Outline> {
    let mut known: HashMap<String, Outline> =
        before.into_iter().filter(|outline| outline.size > 0).map(|outline| (outline.name.clone(), outline)).collect();
    let update = |function: Value| {
        let mut outline =
            known.remove(&function.name()).unwrap_or_else(|| Outline { is_public: false, ..of(function) });
        for (position, (parameter, value)) in outline.parameters.iter_mut().zip(function.parameters()).enumerate() {
            if parameter.ty.is_pointer() {
                let (found, allowed) = (accesses::through(value), accesses::declared(function, position));
                (parameter.is_read, parameter.is_written) = (found.0 && allowed.0, found.1 && allowed.1);
            }
        }
        outline
    };
    functions.map(update).collect()
}

/// The pointer that an instruction accesses or offsets.
fn pointer(instruction: Value) -> Option<Value> {
    match instruction.opcode()? {
        LLVMOpcode::LLVMLoad | LLVMOpcode::LLVMGetElementPtr => instruction.operands().first().copied(),
        LLVMOpcode::LLVMStore => instruction.operands().pop(),
        _ => None,
    }
}

/// The pointer that another is derived from, and the offset if it is constant.
fn origin<'u>(layout: Layout, mut pointer: Value<'u>) -> (Value<'u>, Option<i64>) {
    let mut offset = Some(0i64);
    for _ in 0..MAX_STEPS {
        match pointer.opcode() {
            Some(LLVMOpcode::LLVMBitCast) => {}
            Some(LLVMOpcode::LLVMGetElementPtr) => {
                let step = steps(layout, pointer).filter(|(terms, _)| terms.is_empty());
                offset = offset.zip(step).map(|(offset, (_, step))| offset.wrapping_add(step));
            }
            _ => break,
        }
        pointer = pointer.operands()[0];
    }
    (pointer, offset)
}
