//! A program on which a whole pipeline has run.

use std::cell::OnceCell;

use ropt_dialects::func;
use ropt_ir::{Error, Location, Module, Pipeline, Result};
use ropt_lowering::{Library, Machine, Output, uninterrupted};
use ropt_passes::Interface;
use ropt_runtime::{Kernel, Signature};

use crate::separate::Parts;
use crate::{Backend, RunError};

/// What is left of compiling a program in parts.
struct Separated {
    library: Library,
    /// The program before the kernels left it, and the passes that make all of it one module in the `llvm` dialect.
    scheduled: Module,
    rest: [Pipeline; 2],
}

/// A program in the `llvm` dialect, with its C interface.
pub struct Compiled {
    /// For a program that was compiled in parts, this is made only if it is asked for.
    module: OnceCell<Module>,
    separated: Option<Separated>,
    file: Location,
    signature: Signature,
    symbol: String,
    machine: Machine,
    has_threads: bool,
    /// The place and the message of each check that the kernel makes at run time.
    checks: Vec<(Location, String)>,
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
        let setter = format!("{symbol}_set_parallel_for");
        let (checks, has_threads) =
            module.edit(|root| Ok((ropt_passes::checks(root), func::lookup(root, &setter).is_some())))?;
        let file = module.edit(|root| Ok(Location::file(root.location().file)))?;
        Ok(Self {
            module: module.into(),
            separated: None,
            file,
            signature,
            symbol,
            machine,
            has_threads,
            checks,
            backend,
        })
    }

    pub(crate) fn from_parts(parts: Parts, rest: [Pipeline; 2], backend: &'static dyn Backend) -> Result<Self> {
        let Parts { scheduled, host, library } = parts;
        let separated = Some(Separated { library, scheduled, rest });
        Ok(Self { module: OnceCell::new(), separated, ..Self::new(host, backend)? })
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
        self.module.get_or_init(|| {
            let Separated { scheduled, rest, .. } =
                self.separated.as_ref().expect("a whole module is there from the start");
            let mut module = scheduled.clone();
            let lowered = scheduled.context().quietly(|| rest.iter().try_for_each(|passes| passes.run(&mut module)));
            lowered.map(|()| module).expect("the same passes have succeeded on each part")
        })
    }

    /// LLVM IR, assembly, an object file or a shared library.
    pub fn emit(&mut self, output: Output) -> Result<Vec<u8>> {
        let code = match self.separated.as_ref().filter(|_| output == Output::SharedLibrary) {
            Some(Separated { library, scheduled, .. }) => {
                scheduled.context().tasks().during("linking", || library.link())
            }
            None => {
                let context = self.module().context().clone();
                let module = self.module.get_mut().expect("it was just made");
                context.tasks().during("generating code", || self.backend.emit(module, output))
            }
        };
        code.map_err(|error| error.or_at(&self.file))
    }

    /// Fails if the [header](Compiled::c_header) would not compile as both C and C++, because of the function's name.
    pub fn check_header(&self) -> Result<()> {
        crate::header::check_name(&self.symbol)
    }

    /// A C header with the kernel's function, and the type and shape of each array.
    pub fn c_header(&self) -> String {
        let setter = crate::header::parallel_for_setter(&self.symbol, self.has_threads);
        crate::header::c_header(&self.symbol, &self.signature, &(self.backend.declarations(&self.symbol) + &setter))
    }

    /// The error of a call as a diagnostic. If a check failed, it points to the checks that the kernel makes.
    pub fn diagnose(&self, error: RunError) -> Error {
        const MAX_LISTED: usize = 8;
        let listed = |(at, message): &(Location, String)| format!("{}:{}:{}: {message}", at.file, at.line, at.column);
        match &self.checks[..] {
            [(location, message)] if matches!(error, RunError::FailedCheck) => {
                location.error(format!("a check failed: {message}"))
            }
            checks @ [(first, _), ..] if matches!(error, RunError::FailedCheck) => {
                let error = first.error(format!("one of {} checks failed: {error}", checks.len()));
                checks.iter().take(MAX_LISTED).map(listed).fold(error, Error::with_note)
            }
            _ => Error::new(error),
        }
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
        uninterrupted(|| unsafe { Kernel::load(&library, &self.symbol, self.signature.clone()) }).map_err(Error::new)
    }
}
