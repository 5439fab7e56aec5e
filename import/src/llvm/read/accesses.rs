//! Whether a function reads and writes through a parameter.
//!
//! This is found before any argument is bound, so that a kernel's inputs and outputs do not depend on their values.
//! LLVM's own inference gives up after a hundred uses.

use indexmap::IndexSet;
use itertools::Itertools;
use llvm_sys::LLVMOpcode::*;

use super::handles::Value;
use crate::llvm::convention::demangle;

/// Whether a pointer may be read through, and whether it may be written through.
pub(super) fn through(parameter: Value) -> (bool, bool) {
    let (mut derived, mut visited, mut found) = (IndexSet::from([parameter]), 0, Vec::new());
    while let Some(&pointer) = derived.get_index(visited) {
        visited += 1;
        for user in pointer.users() {
            for position in user.operands().into_iter().positions(|operand| operand == pointer) {
                match (user.opcode(), user.callee().filter(|callee| callee.is_function())) {
                    (Some(LLVMGetElementPtr | LLVMBitCast | LLVMAddrSpaceCast), _) => _ = derived.insert(user),
                    (Some(LLVMPHI | LLVMSelect | LLVMFreeze), _) => _ = derived.insert(user),
                    (Some(LLVMICmp | LLVMPtrToInt), _) => {}
                    (Some(LLVMLoad), _) => found.push((true, false)),
                    (Some(LLVMStore), _) if position == 1 => found.push((false, true)),
                    (_, Some(callee)) if position < callee.parameters().len() && callee.is_defined() => {
                        derived.insert(callee.parameters()[position]);
                    }
                    (_, Some(callee)) => found.push(declared(callee, position)),
                    _ => found.push((true, true)),
                }
            }
        }
    }
    (found.iter().any(|access| access.0), found.iter().any(|access| access.1))
}

/// What a function's declaration allows it to do through a parameter.
pub(super) fn declared(function: Value, position: usize) -> (bool, bool) {
    let has = |name| function.attribute(position as u32 + 1, name).is_some();
    match demangle(&function.name()).filter(|_| !function.is_defined()) {
        Some((name, _)) if name.starts_with("vload") => (true, false),
        Some((name, _)) if name.starts_with("vstore") => (false, true),
        _ => (!has("writeonly") && !has("readnone"), !has("readonly") && !has("readnone")),
    }
}
