//! A kernel on which a whole pipeline has run.

use ropt_ir::{Error, Location, Module, Result};
use ropt_lowering::{Machine, Output};
use ropt_passes::Interface;
use ropt_runtime::{Kernel, Signature};

use crate::Backend;

/// A kernel in the `llvm` dialect, with its C interface.
pub struct Compiled {
    module: Module,
    signature: Signature,
    symbol: String,
    machine: Machine,
    backend: &'static dyn Backend,
}

impl Compiled {
    /// Takes a module on which a whole pipeline, such as `ropt-x86`, has run.
    pub fn new(mut module: Module, backend: &'static dyn Backend) -> Result<Self> {
        let (signature, symbol, machine) = module.edit(|root| {
            let (Some(interface), Some(symbol)) = (Interface::of(root), ropt_lowering::exported_symbol(root)) else {
                return Err(root.error("the module has no C interface; run a whole pipeline such as ropt-x86 first"));
            };
            let shapes = |list: &[String]| {
                list.iter().map(|shape| shape.parse().map_err(|error| root.error(error))).collect::<Result<_>>()
            };
            Ok((
                Signature { inputs: shapes(&interface.inputs)?, outputs: shapes(&interface.outputs)? },
                symbol,
                Machine::of(root)?,
            ))
        })?;
        Ok(Self { module, signature, symbol, machine, backend })
    }

    /// What the kernel takes and gives.
    pub fn signature(&self) -> &Signature {
        &self.signature
    }

    /// The name of the C function.
    pub fn symbol(&self) -> &str {
        &self.symbol
    }

    /// The IR.
    pub fn module(&self) -> &Module {
        &self.module
    }

    /// LLVM IR, assembly, an object file or a shared library.
    pub fn emit(&mut self, output: Output) -> Result<Vec<u8>> {
        let file = self.module.edit(|root| Ok(root.location().file))?;
        let context = self.module.context().clone();
        let code = context.tasks().during("generating code", || self.backend.emit(&mut self.module, output));
        code.map_err(|error| error.or_at(&Location::file(file)))
    }

    /// A C header with the kernel's function, and the type and shape of each array.
    pub fn c_header(&self) -> String {
        crate::header::c_header(&self.symbol, &self.signature, &self.backend.declarations(&self.symbol))
    }

    /// Makes the kernel callable, in whatever way its target runs here.
    pub fn load(&mut self) -> Result<Kernel> {
        self.backend.load(self)
    }

    /// Loads the kernel's shared library into this process.
    #[allow(unsafe_code, reason = "only here is it known that the library and the signature belong together")]
    pub fn load_library(&mut self) -> Result<Kernel> {
        self.machine.check_runs_here()?;
        let library = self.emit(Output::SharedLibrary)?;
        // SAFETY: the library was just generated for this signature and symbol, and this machine can run it.
        unsafe { Kernel::load(&library, &self.symbol, self.signature.clone()) }.map_err(Error::new)
    }
}
