//! The size of each function's stack frame, spills included.
//!
//! LLVM's C API gives it only as a warning that the frame is over a limit. So the limit is 0, and the warnings are read.

use std::collections::HashMap;
use std::ffi::c_void;
use std::ptr::null_mut;

use llvm_sys::LLVMDiagnosticSeverity;
use llvm_sys::core::*;
use llvm_sys::prelude::LLVMDiagnosticInfoRef;
use ropt_ir::{Error, Result};
use ropt_llvm::{list, take_message};

use super::Unit;

type Diagnostics = Vec<(LLVMDiagnosticSeverity, String)>;

extern "C" fn collect(diagnostic: LLVMDiagnosticInfoRef, all: *mut c_void) {
    // SAFETY: `all` is the vector in `with_frames`, which nothing else uses while this handler is set.
    unsafe {
        let entry = (LLVMGetDiagInfoSeverity(diagnostic), take_message(LLVMGetDiagInfoDescription(diagnostic)));
        (*all.cast::<Diagnostics>()).push(entry);
    }
}

impl Unit {
    /// Runs `generate`, and also returns the bytes of each frame that is not empty, by the function's name.
    pub(super) fn with_frames<T>(&self, generate: impl FnOnce() -> Result<T>) -> Result<(T, HashMap<String, u64>)> {
        let mut diagnostics = Diagnostics::new();
        // SAFETY: the module is alive, and the handler is removed while the vector still is.
        let code = unsafe {
            for function in list(LLVMGetFirstFunction(self.module), LLVMGetNextFunction) {
                LLVMAddTargetDependentFunctionAttr(function, c"warn-stack-size".as_ptr(), c"0".as_ptr());
            }
            LLVMContextSetDiagnosticHandler(self.context, Some(collect), (&raw mut diagnostics).cast());
            let code = generate();
            LLVMContextSetDiagnosticHandler(self.context, None, null_mut());
            code
        };
        if let Some((_, message)) = diagnostics.iter().find(|(kind, _)| *kind == LLVMDiagnosticSeverity::LLVMDSError) {
            return Err(Error::new(message));
        }
        let frame = |(_, message): &(_, String)| {
            let (bytes, rest) = message.split_once("stack frame size (")?.1.split_once(')')?;
            Some((rest.split_once('\'')?.1.strip_suffix('\'')?.to_owned(), bytes.parse().ok()?))
        };
        Ok((code?, diagnostics.iter().filter_map(frame).collect()))
    }
}
