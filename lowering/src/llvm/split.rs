//! Generating the code of a large module in parts, on a thread each.
//!
//! The number of parts depends on the module alone, so the output is the same on any machine.

use std::cmp::Reverse;

use itertools::Itertools;
use llvm_sys::bit_reader::LLVMParseBitcodeInContext2;
use llvm_sys::bit_writer::LLVMWriteBitcodeToMemoryBuffer;
use llvm_sys::core::*;
use llvm_sys::prelude::{LLVMModuleRef, LLVMValueRef};
use llvm_sys::{LLVMLinkage, LLVMVisibility};
use ropt_ir::{Error, Result};
use ropt_llvm::list;

use super::{Output, Unit, take_buffer};
use crate::Machine;

const MAX_PARTS: usize = 8;
/// A part with fewer instructions takes longer to set up than to compile.
const MIN_INSTRUCTIONS: usize = 1500;
/// LLVM recurses over long expressions, and expects a main thread's stack.
const STACK_BYTES: usize = 16 << 20;

/// Optimised object files that together define all of the unit.
pub(super) fn objects(unit: Unit, machine: &Machine) -> Result<Vec<Vec<u8>>> {
    let compile = |unit: Unit| unit.finish(Output::Object);
    let owners = unit.owners();
    let parts = owners.iter().max().map_or(1, |last| last + 1);
    if parts == 1 {
        return Ok(vec![compile(unit)?]);
    }
    unit.share_symbols();
    std::thread::scope(|scope| {
        // A context is for one thread, so each part travels as bitcode.
        let spawn = |part: usize| {
            let bitcode = unit.bitcode_of_part(&owners, part)?;
            let work = move || compile(Unit::from_bitcode(&bitcode, machine)?);
            std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work).map_err(Error::new)
        };
        let others: Vec<_> = (1..parts).map(spawn).try_collect()?;
        keep_part(&unit, unit.module, &owners, 0)?;
        let joined = others.into_iter().map(|thread| thread.join().expect("LLVM does not unwind"));
        std::iter::once_with(|| compile(unit)).chain(joined).collect()
    })
}

/// The functions and the variables that a module defines.
///
/// # Safety
/// The module must be alive.
unsafe fn definitions(module: LLVMModuleRef) -> [Vec<LLVMValueRef>; 2] {
    // SAFETY: nothing changes the module during the walk.
    unsafe {
        [list(LLVMGetFirstFunction(module), LLVMGetNextFunction), list(LLVMGetFirstGlobal(module), LLVMGetNextGlobal)]
            .map(|values| values.into_iter().filter(|&value| LLVMIsDeclaration(value) == 0).collect())
    }
}

/// Turns all that is not in `part` into declarations. The variables are in part 0.
fn keep_part(unit: &Unit, module: LLVMModuleRef, owners: &[usize], part: usize) -> Result<()> {
    // SAFETY: the module is the unit's or a clone of it. Nothing refers to a list of constructors or destructors.
    unsafe {
        let [functions, variables] = definitions(module);
        let all = functions.into_iter().zip(owners).chain(variables.into_iter().map(|variable| (variable, &0)));
        for (value, _) in all.filter(|(_, owner)| **owner != part) {
            match LLVMGetLinkage(value) {
                LLVMLinkage::LLVMAppendingLinkage => LLVMDeleteGlobal(value),
                _ => LLVMSetLinkage(value, LLVMLinkage::LLVMAvailableExternallyLinkage),
            }
        }
    }
    unit.run_on(module, c"elim-avail-extern")
}

impl Unit {
    /// The part of each function. From the largest down, each goes to the part that has least so far.
    fn owners(&self) -> Vec<usize> {
        // SAFETY: the module is alive, and nothing changes it during the walk.
        let sizes = unsafe {
            let size = |function: LLVMValueRef| {
                let blocks = list(LLVMGetFirstBasicBlock(function), LLVMGetNextBasicBlock).into_iter();
                blocks.map(|block| list(LLVMGetFirstInstruction(block), LLVMGetNextInstruction).len()).sum::<usize>()
            };
            let [functions, _] = definitions(self.module);
            functions.into_iter().map(size).collect_vec()
        };
        let parts = (sizes.iter().sum::<usize>() / MIN_INSTRUCTIONS).clamp(1, MAX_PARTS);
        let (mut loads, mut owners) = (vec![0; parts], vec![0; sizes.len()]);
        for (function, size) in sizes.into_iter().enumerate().sorted_by_key(|&(_, size)| Reverse(size)) {
            owners[function] = loads.iter().position_min().expect("there is a part");
            loads[owners[function]] += size;
        }
        owners
    }

    /// Lets the parts see each other's symbols, and still hides those from all outside the library.
    fn share_symbols(&self) {
        // SAFETY: the module is alive, and only properties of its values change.
        unsafe {
            for value in definitions(self.module).concat() {
                if matches!(LLVMGetLinkage(value), LLVMLinkage::LLVMInternalLinkage | LLVMLinkage::LLVMPrivateLinkage) {
                    LLVMSetLinkage(value, LLVMLinkage::LLVMExternalLinkage);
                    LLVMSetVisibility(value, LLVMVisibility::LLVMHiddenVisibility);
                }
            }
        }
    }

    fn bitcode_of_part(&self, owners: &[usize], part: usize) -> Result<Vec<u8>> {
        // SAFETY: the clone is of a live module, and is freed after its last use.
        unsafe {
            let clone = LLVMCloneModule(self.module);
            let bitcode =
                keep_part(self, clone, owners, part).map(|()| take_buffer(LLVMWriteBitcodeToMemoryBuffer(clone)));
            LLVMDisposeModule(clone);
            bitcode
        }
    }

    fn from_bitcode(bitcode: &[u8], machine: &Machine) -> Result<Self> {
        let mut unit = Self::empty(machine)?;
        // SAFETY: the buffer borrows `bitcode` only until it is freed here, and the parser reads all of it at once.
        let failed = unsafe {
            let buffer =
                LLVMCreateMemoryBufferWithMemoryRange(bitcode.as_ptr().cast(), bitcode.len(), c"part".as_ptr(), 0);
            let failed = LLVMParseBitcodeInContext2(unit.context, buffer, &mut unit.module);
            LLVMDisposeMemoryBuffer(buffer);
            failed != 0
        };
        if failed { Err(Error::new("LLVM cannot read its own bitcode")) } else { Ok(unit) }
    }
}
