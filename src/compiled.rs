//! A program on which a whole pipeline has run.

use std::cell::OnceCell;

use ropt_dialects::func;
use ropt_ir::{Context, Diagnostic, Error, Location, Module, Pipeline, Result};
use ropt_lowering::{Library, Machine, Output, Piece, uninterrupted};
use ropt_passes::Interface;
use ropt_runtime::{Description, Kernel, Signature};

use crate::cache::programs::{self, ProgramEntry};
use crate::{Backend, RunError};

/// The program at an earlier level, and the passes that make all of it one module in the `llvm` dialect.
pub(crate) struct Unfinished {
    pub module: Module,
    pub rest: Vec<Pipeline>,
}

/// How the [library](Backend::library) comes about.
pub(crate) enum LibrarySource {
    Module,
    Parts(Library),
    Cache(Vec<u8>),
}

/// A program in the `llvm` dialect, with its C interface.
pub struct Compiled {
    context: Context,
    /// For a program that was compiled in parts or found in the cache, this is made only if it is asked for.
    module: OnceCell<Module>,
    unfinished: Option<Unfinished>,
    library: LibrarySource,
    /// Where to keep the library once it is made, and the summary that goes with it.
    entry: Option<(ProgramEntry, Vec<u8>)>,
    file: Location,
    signature: Signature,
    description: Description,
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
        let (description, symbol, machine) = module.edit(|root| {
            let (Some(interface), Some(symbol)) = (Interface::of(root), ropt_lowering::exported_symbol(root)) else {
                return Err(root.error("the module has no C interface; run a whole pipeline such as ropt-x86 first"));
            };
            Ok((crate::description::describe(root, &interface)?, symbol, Machine::of(root)?))
        })?;
        let setter = format!("{symbol}_set_parallel_for");
        let (checks, has_threads) =
            module.edit(|root| Ok((ropt_passes::checks(root), func::lookup(root, &setter).is_some())))?;
        let file = module.edit(|root| Ok(Location::file(root.location().file)))?;
        Ok(Self {
            context: module.context().clone(),
            module: module.into(),
            unfinished: None,
            library: LibrarySource::Module,
            entry: None,
            file,
            signature: description.typical_signature(),
            description,
            symbol,
            machine,
            has_threads,
            checks,
            backend,
        })
    }

    /// For a `self` that was made from only the host code or a summary.
    pub(crate) fn with_library(self, library: LibrarySource, unfinished: Unfinished) -> Self {
        Self { module: OnceCell::new(), unfinished: Some(unfinished), library, ..self }
    }

    /// Has the library stored when it is made, with the diagnostics of this compile.
    pub(crate) fn keep_in(&mut self, entry: ProgramEntry, diagnostics: &[Diagnostic]) -> Result<()> {
        let module = self.module.get_mut().expect("it is called before `with_library`");
        self.entry = Some((entry, module.edit(|root| programs::summary(root, &self.symbol, diagnostics))?));
        Ok(())
    }

    /// What the kernel takes and gives. Open sizes have [typical values](Description::typical_signature) here.
    pub fn signature(&self) -> &Signature {
        &self.signature
    }

    /// The kernel's open sizes, and the names and roles of its arguments.
    pub fn description(&self) -> &Description {
        &self.description
    }

    /// The name of the C function.
    pub fn symbol(&self) -> &str {
        &self.symbol
    }

    /// The IR.
    pub fn module(&self) -> &Module {
        self.module.get_or_init(|| {
            let Unfinished { module, rest } = self.unfinished.as_ref().expect("a module is finished or unfinished");
            let mut module = module.clone();
            let lowered = self.context.quietly(|| rest.iter().try_for_each(|passes| passes.run(&mut module)));
            lowered.map(|()| module).expect("the same passes have succeeded on the same program")
        })
    }

    /// LLVM IR, assembly, an object file or a shared library.
    pub fn emit(&mut self, output: Output) -> Result<Vec<u8>> {
        self.emit_in_pieces(output).map(Piece::join)
    }

    /// [`Compiled::emit`] without a copy of the large constants.
    #[doc(hidden)]
    pub fn emit_in_pieces(&mut self, output: Output) -> Result<Vec<Piece>> {
        let (context, is_library) = (self.context.clone(), output == self.backend.library());
        let code = match &self.library {
            LibrarySource::Cache(bytes) if is_library => Ok(vec![Piece::Bytes(bytes.clone())]),
            LibrarySource::Parts(parts) if is_library => context.tasks().during("linking", || parts.link_in_pieces()),
            _ => context.tasks().during("generating code", || {
                self.module();
                self.backend
                    .emit(self.module.get_mut().expect("it was just made"), output)
                    .map(|code| vec![Piece::Bytes(code)])
            }),
        };
        let code = code.map_err(|error| error.or_at(&self.file))?;
        if let Some((entry, summary)) = self.entry.take_if(|_| is_library) {
            entry.store(&summary, &code.iter().map(Piece::bytes).collect::<Vec<_>>());
        }
        Ok(code)
    }

    /// Fails if the [header](Compiled::c_header) would not compile as both C and C++, because of the function's name.
    pub fn check_header(&self) -> Result<()> {
        crate::header::check_name(&self.symbol)
    }

    /// A C header with the kernel's function, and the type and shape of each array.
    pub fn c_header(&self) -> String {
        let setter = crate::header::parallel_for_setter(&self.symbol, self.has_threads);
        let declarations = self.backend.declarations_for(&self.symbol, &self.description);
        crate::header::c_header(&self.symbol, &self.description, &(declarations + &setter))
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
        Ok(self.backend.load(self)?.described(self.description.clone()))
    }

    /// Loads the kernel's shared library into this process.
    #[allow(unsafe_code, reason = "only here is it known that the library and the signature belong together")]
    pub fn load_library(&mut self) -> Result<Kernel> {
        self.machine.check_runs_here()?;
        let library = self.emit(Output::SharedLibrary)?;
        // SAFETY: the library was just generated for this signature and symbol, and this machine can run it.
        let kernel = uninterrupted(|| unsafe { Kernel::load(&library, &self.symbol, self.signature.clone()) });
        Ok(kernel.map_err(Error::new)?.described(self.description.clone()))
    }
}
