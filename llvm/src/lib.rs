//! What both the importer and the emitter need of LLVM's own C API.

#![allow(unsafe_code, reason = "this crate is a boundary to LLVM's C API")]

use std::ffi::{CStr, c_char};
use std::iter::successors;
use std::sync::Once;

use llvm_sys::core::LLVMDisposeMessage;
use llvm_sys::error::{LLVMDisposeErrorMessage, LLVMGetErrorMessage};
use llvm_sys::prelude::LLVMModuleRef;
use llvm_sys::support::LLVMParseCommandLineOptions;
use llvm_sys::target_machine::LLVMTargetMachineRef;
use llvm_sys::transforms::pass_builder::*;

/// Sets LLVM's global options. Every use of LLVM starts here, since they must not change while a thread reads them.
pub fn configure() {
    static ONCE: Once = Once::new();
    let words = [
        c"ropt",
        // The parser would verify a module that has debug information, and end the process if it is invalid.
        c"-disable-auto-upgrade-debug-info",
        // That pass joins unaligned loads into aligned ones, the last of which may lie wholly outside the buffer.
        c"-hexagon-vector-combine=false",
        // A load and a store that may overlap would share a packet, which QEMU does not always run in their order.
        c"-slot1-store-slot0-load=false",
        // That pass reads a pair of registers from the pair that it was copied from, even after one half has changed.
        c"-rdf-opt=false",
        // That pass regroups a tile's sums to shorten their chains, which takes more registers than the tile has left.
        c"-x86-machine-combiner=false",
    ];
    let words = words.map(CStr::as_ptr);
    // SAFETY: the strings are terminated and static, and their number comes with them.
    ONCE.call_once(|| unsafe { LLVMParseCommandLineOptions(words.len() as i32, words.as_ptr(), c"".as_ptr()) });
}

/// Runs a pipeline in the syntax of `opt`.
///
/// # Safety
/// `module` must be alive and valid, and `machine` alive or null.
pub unsafe fn run_passes(module: LLVMModuleRef, passes: &CStr, machine: LLVMTargetMachineRef) -> Result<(), String> {
    // SAFETY: the options and any message are freed after their last use.
    unsafe {
        let options = LLVMCreatePassBuilderOptions();
        let error = LLVMRunPasses(module, passes.as_ptr(), machine, options);
        LLVMDisposePassBuilderOptions(options);
        if error.is_null() {
            return Ok(());
        }
        let message = LLVMGetErrorMessage(error);
        let error = CStr::from_ptr(message).to_string_lossy().into_owned();
        LLVMDisposeErrorMessage(message);
        Err(error)
    }
}

/// Follows one of LLVM's lists.
///
/// # Safety
/// `first` must be null or alive, and so must each item that `next` gives.
pub unsafe fn list<T>(first: *mut T, next: unsafe extern "C" fn(*mut T) -> *mut T) -> Vec<*mut T> {
    let item = |pointer: *mut T| (!pointer.is_null()).then_some(pointer);
    // SAFETY: the caller vouches for each item.
    successors(item(first), |&last| item(unsafe { next(last) })).collect()
}

/// Copies and frees a string.
///
/// # Safety
/// `message` must be one that LLVM has handed over.
pub unsafe fn take_message(message: *mut c_char) -> String {
    // SAFETY: the string is copied before it is freed.
    unsafe {
        let text = CStr::from_ptr(message).to_string_lossy().into_owned();
        LLVMDisposeMessage(message);
        text
    }
}
