//! LLVM's C API: from the `llvm` dialect to machine code.

#![allow(unsafe_code, reason = "this module is the boundary to LLVM's C API")]

mod frames;
pub(crate) mod host;
pub(crate) mod lld;
mod machines;

use std::collections::HashMap;
use std::ffi::{CStr, CString};
use std::ptr::null_mut;
use std::rc::Rc;
use std::sync::Once;

use llvm_sys::LLVMVisibility;
use llvm_sys::core::*;
use llvm_sys::prelude::{LLVMContextRef, LLVMMemoryBufferRef, LLVMModuleRef};
use llvm_sys::target::*;
use llvm_sys::target_machine::*;
use ropt_ir::{Error, Module, Result};
use ropt_llvm::{configure, list, run_passes, take_message};

use self::machines::TargetMachine;
use crate::link::constants::{large_constants, take_large_constants};
use crate::{Library, Machine, cpu};

/// The loops arrive tiled, unrolled and vectorised, so only clean-up pays. `default<O3>` makes code of the same speed.
const CLEAN_UP: &CStr = c"function(sroa,early-cse,instcombine<no-verify-fixpoint>,simplifycfg,loop-mssa(loop-rotate,licm),early-cse,simplifycfg)";

/// What [`emit`] makes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Output {
    /// Optimised LLVM IR, as text.
    LlvmIr,
    /// Assembly.
    Assembly,
    /// An object file.
    Object,
    /// A shared library that needs only libc and libm.
    SharedLibrary,
}

/// Compiles a module that is wholly in the `llvm` dialect, for its [`Machine`].
pub fn emit(module: &mut Module, output: Output) -> Result<Vec<u8>> {
    Emitter::default().emit(module, output)
}

/// [`emit`], with what a target adds to LLVM's work.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Emitter<'a> {
    /// Module flags with integer values, by LLVM's names.
    pub module_flags: &'a [(&'a str, u32)],
    /// LLVM passes to run before the usual clean-up, in the syntax of `opt -passes`.
    pub passes: &'a str,
    /// Object files to link into a shared library, such as a runtime.
    pub objects: &'a [&'a [u8]],
}

impl Emitter<'_> {
    /// Compiles a module that is wholly in the `llvm` dialect, for its [`Machine`].
    pub fn emit(&self, module: &mut Module, output: Output) -> Result<Vec<u8>> {
        if output == Output::SharedLibrary {
            return self.library(module)?.link();
        }
        let unit = self.translate(module)?;
        let runtime = module.edit(|root| Ok(cpu::Runtime::of(&Machine::of(root)?).filter(|_| cpu::uses_pool(root))))?;
        match (output, runtime.map(|runtime| runtime.pool_assembly)) {
            (_, None) => unit.finish(output),
            // LLVM would print the pool first, and a reader is looking for the kernel.
            (Output::Assembly, Some(pool)) => Ok([unit.finish(output)?, pool.into()].concat()),
            (_, Some(pool)) => {
                // SAFETY: the module is alive, and LLVM copies the text, whose length comes with it.
                unsafe { LLVMAppendModuleInlineAsm(unit.module, pool.as_ptr().cast(), pool.len()) };
                unit.finish(output)
            }
        }
    }

    /// The start of a shared library: the module's code, and the runtimes that it calls. Kernels that the module only
    /// declares must be added.
    #[doc(hidden)]
    pub fn library(&self, module: &mut Module) -> Result<Library> {
        let (object, constants) = match module.edit(|root| Ok(large_constants(root).is_empty()))? {
            true => (self.kernel(module)?, None),
            false => {
                let mut code = module.clone();
                let constants = code.edit(take_large_constants)?;
                (self.kernel(&mut code)?, Some(constants))
            }
        };
        let mut library = module.edit(|root| Library::new(root, object))?;
        constants.into_iter().for_each(|constants| library.add_constants(constants));
        self.objects.iter().for_each(|object| library.add_object(object.to_vec()));
        Ok(library)
    }

    /// An object file for a [`Library`], with no runtime.
    #[doc(hidden)]
    pub fn kernel(&self, module: &mut Module) -> Result<Vec<u8>> {
        let unit = self.translate(module)?;
        unit.hide_own_functions();
        unit.finish(Output::Object)
    }

    /// An object file, and the bytes of each function's stack frame in it, spills included. Empty frames are left out.
    pub fn object_with_frames(&self, module: &mut Module) -> Result<(Vec<u8>, HashMap<String, u64>)> {
        let unit = self.translate(module)?;
        unit.with_frames(|| unit.finish(Output::Object))
    }

    fn translate(&self, module: &mut Module) -> Result<Unit> {
        module.verify()?;
        let machine = module.edit(|root| {
            match root.walk().into_iter().skip(1).find(|op| !matches!(op.dialect(), "llvm" | "nvvm" | "rocdl")) {
                Some(op) => Err(op.error(format!("'{}' cannot be compiled for this target", op.name()))),
                None => Machine::of(root),
            }
        })?;
        let unit = Unit::new(module, &machine)?;
        self.module_flags.iter().for_each(|&(name, value)| unit.set_flag(name, value));
        if !self.passes.is_empty() {
            unit.run(&c_string(self.passes)?)?;
        }
        Ok(unit)
    }
}

/// An LLVM module with its context and target. The first two are null or owned by this struct.
struct Unit {
    context: LLVMContextRef,
    module: LLVMModuleRef,
    machine: Rc<TargetMachine>,
}

impl Unit {
    fn new(module: &Module, machine: &Machine) -> Result<Self> {
        let (triple, tune) = (c_string(&machine.triple)?, c_string(&machine.tune)?);
        let machine = TargetMachine::of(machine)?;
        // SAFETY: creating a context has no precondition.
        let mut unit = Self { context: unsafe { LLVMContextCreate() }, module: null_mut(), machine };
        // SAFETY: the strings are terminated and outlive their calls, and the module is checked before it is used.
        unsafe {
            unit.module = mlir_sys::mlirTranslateModuleToLLVMIR(module.to_raw(), unit.context.cast()).cast();
            module.context().check(!unit.module.is_null(), "the module could not be translated to LLVM IR")?;
            LLVMSetTarget(unit.module, triple.as_ptr());
            let layout = LLVMCreateTargetDataLayout(unit.machine.raw);
            LLVMSetModuleDataLayout(unit.module, layout);
            LLVMDisposeTargetData(layout);

            let mut function = LLVMGetFirstFunction(unit.module);
            while !function.is_null() {
                if LLVMIsDeclaration(function) == 0 {
                    LLVMAddTargetDependentFunctionAttr(function, c"tune-cpu".as_ptr(), tune.as_ptr());
                }
                function = LLVMGetNextFunction(function);
            }
            Ok(unit)
        }
    }

    /// Keeps the functions that ropt has named from being exported, and lets calls of them be direct.
    fn hide_own_functions(&self) {
        // SAFETY: the module is alive, a name comes with its length, and only a property of each function changes.
        unsafe {
            for function in list(LLVMGetFirstFunction(self.module), LLVMGetNextFunction) {
                let mut length = 0;
                let name = std::slice::from_raw_parts(LLVMGetValueName2(function, &mut length).cast::<u8>(), length);
                if name.starts_with(b"ropt.") && LLVMGetLinkage(function) == llvm_sys::LLVMLinkage::LLVMExternalLinkage
                {
                    LLVMSetVisibility(function, LLVMVisibility::LLVMHiddenVisibility);
                }
            }
        }
    }

    fn set_flag(&self, name: &str, value: u32) {
        // SAFETY: the module and its context are alive, and the name's length comes with it.
        unsafe {
            let value = LLVMValueAsMetadata(LLVMConstInt(LLVMInt32TypeInContext(self.context), value.into(), 0));
            let behavior = llvm_sys::LLVMModuleFlagBehavior::LLVMModuleFlagBehaviorError;
            LLVMAddModuleFlag(self.module, behavior, name.as_ptr().cast(), name.len(), value);
        }
    }

    /// Optimises the module, and makes LLVM IR, assembly or an object of it.
    fn finish(&self, output: Output) -> Result<Vec<u8>> {
        self.run(CLEAN_UP)?;
        match output {
            // SAFETY: the module is alive, and the text is ours to free.
            Output::LlvmIr => Ok(unsafe { take_message(LLVMPrintModuleToString(self.module)) }.into_bytes()),
            Output::Assembly => self.generate(LLVMCodeGenFileType::LLVMAssemblyFile),
            _ => self.generate(LLVMCodeGenFileType::LLVMObjectFile),
        }
    }

    fn run(&self, passes: &CStr) -> Result<()> {
        // SAFETY: the module and machine are alive.
        unsafe { run_passes(self.module, passes, self.machine.raw) }.map_err(Error::new)
    }

    fn generate(&self, kind: LLVMCodeGenFileType) -> Result<Vec<u8>> {
        let (mut message, mut buffer) = (null_mut(), null_mut());
        // SAFETY: the module and machine are alive, and LLVM hands the buffer over.
        unsafe {
            if LLVMTargetMachineEmitToMemoryBuffer(self.machine.raw, self.module, kind, &mut message, &mut buffer) != 0
            {
                return Err(Error::new(take_message(message)));
            }
            Ok(take_buffer(buffer))
        }
    }
}

impl Drop for Unit {
    fn drop(&mut self) {
        // SAFETY: each pointer is owned or null, which LLVM accepts. The module goes before its context.
        unsafe {
            LLVMDisposeModule(self.module);
            LLVMContextDispose(self.context);
        }
    }
}

fn c_string(text: &str) -> Result<CString> {
    CString::new(text).map_err(|_| Error::new("the machine's description contains a NUL"))
}

/// # Safety
/// `buffer` must be one that LLVM has handed over.
unsafe fn take_buffer(buffer: LLVMMemoryBufferRef) -> Vec<u8> {
    // SAFETY: the bytes are copied before they are freed.
    unsafe {
        let bytes = std::slice::from_raw_parts(LLVMGetBufferStart(buffer).cast(), LLVMGetBufferSize(buffer)).to_vec();
        LLVMDisposeMemoryBuffer(buffer);
        bytes
    }
}

fn initialize() {
    static ONCE: Once = Once::new();
    configure();
    // SAFETY: these only register targets, and run once.
    ONCE.call_once(|| unsafe {
        LLVM_InitializeAllTargetInfos();
        LLVM_InitializeAllTargets();
        LLVM_InitializeAllTargetMCs();
        LLVM_InitializeAllAsmPrinters();
        LLVM_InitializeAllAsmParsers();
    });
}
