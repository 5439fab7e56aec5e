//! LLVM's C API: parsing, linking and simplifying a module, and reading it into plain data.

#![allow(unsafe_code, reason = "this module is the boundary to LLVM's C API")]

mod accesses;
mod constants;
mod function;
mod handles;
mod outline;

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_void};
use std::ptr::null_mut;

use itertools::Itertools;
use llvm_sys::analysis::{LLVMVerifierFailureAction, LLVMVerifyModule};
use llvm_sys::core::*;
use llvm_sys::prelude::*;
use llvm_sys::target::{LLVMGetModuleDataLayout, LLVMPointerSizeForAS};
use llvm_sys::{LLVMDiagnosticSeverity, LLVMLinkage};
use ropt_ir::{Location, Result};
use ropt_llvm::{configure, run_passes, take_message};

use self::handles::Value;
use super::program::{Function, Outline};
use super::source::Source;

/// The name under which a driver calls the function that is imported.
pub(super) const KERNEL: &str = "ropt.kernel";
/// The function of a driver that binds the arguments.
pub(super) const DRIVER: &str = "ropt.driver";
/// The prefix of the functions that a driver supplies. The number after it is the position of the outline that it
/// replaces.
pub(super) const SUPPLIED: &str = "ropt.supplied.";

/// Unoptimised code keeps its parameters in memory, where their uses cannot be followed.
const PROMOTE: &str = "function(sroa)";
const INLINE: &str = "always-inline,globaldce";
const SIMPLIFY: &str = "sroa,early-cse<memssa>,sccp,instcombine<no-verify-fixpoint>,simplifycfg,correlated-propagation";
const HOIST: &str = "loop-mssa(licm<no-allowspeculation>,loop-rotate,licm<allowspeculation>)";
/// The passes that establish the form that [`Function`] documents.
const NORMALIZE: &str = "adce,lower-switch,fix-irreducible,loop-simplify,lcssa";

/// An LLVM module and its context, both owned by this struct.
pub(super) struct Unit {
    context: LLVMContextRef,
    module: LLVMModuleRef,
    /// LLVM's handler of diagnostics points here. Without one, a failure to link would end the process.
    errors: Box<RefCell<Vec<String>>>,
    functions: Vec<String>,
}

impl Unit {
    /// Parses and links the sources, and describes their functions. Only the first is linked whole.
    pub fn new(source: &Source, libraries: &[Source]) -> Result<(Self, Vec<Outline>)> {
        configure();
        // SAFETY: the box outlives the context, which is freed first.
        let mut unit = unsafe {
            let unit =
                Self { context: LLVMContextCreate(), module: null_mut(), errors: Box::default(), functions: vec![] };
            LLVMContextSetDiagnosticHandler(unit.context, Some(record), (&raw const *unit.errors).cast_mut().cast());
            unit
        };
        unit.module = unit.parse(source)?;
        let mut outlines = unit.functions().map(outline::of).collect_vec();
        unit.clean(unit.module, source)?;
        libraries.iter().try_for_each(|library| unit.link(library))?;
        unit.run(PROMOTE)?;
        outlines = outline::after_linking(outlines, unit.functions());
        unit.functions = outlines.iter().map(|outline| outline.name.clone()).collect();
        Ok((unit, outlines))
    }

    /// The driver with the function `entry`, and all that it calls, inlined and simplified.
    pub fn specialize(self, entry: &str, driver: &str, style: Style) -> Result<Function> {
        let named = |name: &str| self.functions().find(|function| function.name() == name);
        let kernel = named(entry).expect("the entry is in the outline");
        // SAFETY: the function is alive, and LLVM copies the name.
        unsafe {
            LLVMSetValueName2(kernel.raw, KERNEL.as_ptr().cast(), KERNEL.len());
            LLVMSetLinkage(kernel.raw, LLVMLinkage::LLVMExternalLinkage);
        }
        self.link(&Source::new("<driver>", driver.as_bytes())?)?;
        for function in self.functions().filter(|function| function.is_defined() && function.name() != DRIVER) {
            let position = function.name().strip_prefix(SUPPLIED).and_then(|number| number.parse::<usize>().ok());
            let replaced = position.and_then(|position| named(self.functions.get(position)?));
            // SAFETY: the functions are alive, and one replaces another only if their types are the same.
            unsafe {
                if let Some(old) = replaced.filter(|old| LLVMTypeOf(old.raw) == LLVMTypeOf(function.raw)) {
                    LLVMReplaceAllUsesWith(old.raw, function.raw);
                }
                LLVMSetLinkage(function.raw, LLVMLinkage::LLVMInternalLinkage);
            }
            function.add_attribute("alwaysinline");
        }
        self.narrow_indices();
        let reshape = match style {
            Style::Loops => "expand-reductions,scalarizer<load-store>",
            // A loop over a private array must be unrolled for the array to live in registers.
            Style::WorkItem => "expand-reductions,scalarizer,loop-unroll<O2;no-partial;no-peeling;no-runtime>",
            Style::Vectors => "expand-reductions",
        };
        self.run(&format!(
            "{INLINE},function({SIMPLIFY},{SIMPLIFY},{HOIST},{reshape},{SIMPLIFY},{HOIST},{NORMALIZE})"
        ))?;
        function::read(named(DRIVER).expect("the driver was linked"))
    }

    fn functions(&self) -> impl Iterator<Item = Value<'_>> + Clone {
        // SAFETY: the module lives as long as `self`.
        unsafe { handles::functions(self.module) }.into_iter()
    }

    /// The module belongs to the context until it is linked.
    fn parse(&self, source: &Source) -> Result<LLVMModuleRef> {
        let (mut module, mut message, bytes) = (null_mut(), null_mut(), source.bytes());
        // SAFETY: the buffer copies the bytes, and the parser does not keep it.
        unsafe {
            let buffer = LLVMCreateMemoryBufferWithMemoryRangeCopy(bytes.as_ptr().cast(), bytes.len(), c"-".as_ptr());
            let failed = llvm_sys::ir_reader::LLVMParseIRInContext2(self.context, buffer, &mut module, &mut message);
            LLVMDisposeMemoryBuffer(buffer);
            if failed == 0 { Ok(module) } else { Err(source.syntax_error(&take_message(message))) }
        }
    }

    /// Removes the metadata, which old compilers wrote in ways that are now invalid, and all that would keep a call
    /// from being inlined. Then verifies the module.
    fn clean(&self, module: LLVMModuleRef, source: &Source) -> Result<()> {
        let mut message = null_mut();
        // SAFETY: the module is alive, and the verifier always leaves a message.
        let (failed, message) = unsafe {
            llvm_sys::debuginfo::LLVMStripModuleDebugInfo(module);
            handles::functions(module).into_iter().for_each(Value::strip);
            (
                LLVMVerifyModule(module, LLVMVerifierFailureAction::LLVMReturnStatusAction, &mut message),
                take_message(message),
            )
        };
        if failed == 0 { Ok(()) } else { Err(source.invalid(&message)) }
    }

    fn link(&self, source: &Source) -> Result<()> {
        let other = self.parse(source)?;
        self.clean(other, source)?;
        // SAFETY: both modules are alive and of one context. Linking frees the second.
        let failed = unsafe {
            LLVMSetTarget(other, LLVMGetTarget(self.module));
            LLVMSetDataLayout(other, LLVMGetDataLayoutStr(self.module));
            llvm_sys::linker::LLVMLinkModules2(self.module, other)
        };
        if failed == 0 { Ok(()) } else { Err(Location::file(source.name()).error(self.errors.take().join("; "))) }
    }

    /// Declares that offsets have 32 bits, which holds for every array, so that LLVM narrows their arithmetic.
    fn narrow_indices(&self) {
        // SAFETY: the module is alive, and a later entry of a layout may override an earlier one.
        unsafe {
            let (layout, old) =
                (LLVMGetModuleDataLayout(self.module), CStr::from_ptr(LLVMGetDataLayoutStr(self.module)));
            let wide = (0..8).filter(|&space| LLVMPointerSizeForAS(layout, space) == 8);
            let entries = [old.to_string_lossy().into_owned()].into_iter().filter(|old| !old.is_empty());
            let text = entries.chain(wide.map(|space| format!("p{space}:64:64:64:32"))).join("-");
            LLVMSetDataLayout(self.module, CString::new(text).expect("no part has a NUL").as_ptr());
        }
    }

    fn run(&self, passes: &str) -> Result<()> {
        let passes = CString::new(passes).expect("no pass has a NUL");
        // SAFETY: the module is alive and valid.
        unsafe { run_passes(self.module, &passes, null_mut()) }.map_err(ropt_ir::Error::new)
    }
}

/// What a function is simplified towards.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Style {
    /// Scalar loops, to be raised.
    Loops,
    /// Scalar arithmetic, to be run by many work-items side by side.
    WorkItem,
    /// Code that is vectorised already.
    Vectors,
}

impl Drop for Unit {
    fn drop(&mut self) {
        // SAFETY: the context is owned, and frees its modules.
        unsafe { LLVMContextDispose(self.context) }
    }
}

extern "C" fn record(diagnostic: LLVMDiagnosticInfoRef, errors: *mut c_void) {
    // SAFETY: `errors` is the list of the unit whose context is reporting.
    unsafe {
        if LLVMGetDiagInfoSeverity(diagnostic) == LLVMDiagnosticSeverity::LLVMDSError {
            let errors = &*errors.cast::<RefCell<Vec<String>>>();
            errors.borrow_mut().push(take_message(LLVMGetDiagInfoDescription(diagnostic)));
        }
    }
}
