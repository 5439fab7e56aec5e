//! From source text to a kernel that can be called.

use itertools::Itertools;
use ropt_ir::{Attr, Context, Error, Location, Module, Pipeline, Registry, Result};
use ropt_lowering::Library;
use std::num::NonZeroU32;
use std::path::Path;

use crate::backends::BUILT_IN;
use crate::cache::programs::ProgramEntry;
use crate::compiled::{LibrarySource, Unfinished};
use crate::separate::{GENERATE_LOOPS, Parts, Separate};
use crate::{Backend, Cache, Compiled, Target, Whole, formats};

/// How to compile. The default is tuned code for this machine.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// What to generate code for.
    pub target: Target,
    /// The number of threads. Without it, the code uses the cores that its process may run on.
    pub threads: Option<NonZeroU32>,
    /// Whether rewrites may change a float result.
    pub fast_math: bool,
    /// Whether float results must equal the reference's bit for bit, apart from those of math functions.
    pub strict_math: bool,
    /// Whether to use plain loops and no optimisation, as a check on the tuned code.
    pub reference: bool,
    /// Whether a GPU target's kernels are to run on this machine's processor, with checks of each access.
    pub simulate: bool,
    /// The shape of each argument, for a source that leaves them open.
    pub shapes: Vec<ropt_runtime::Shape>,
    /// The ranges and typical values of open sizes, each parsed from text such as `t=1..4096~128`.
    pub sizes: Vec<ropt_passes::SizeOption>,
    /// The function to compile. Without it, `main` or the only public one.
    pub entry: Option<String>,
    /// The name of the C function. Without it, `ropt_main`.
    pub symbol: Option<String>,
    /// Where to keep compiled code for later programs and processes. Without it, all is compiled anew.
    pub cache: Option<Cache>,
    /// A file of schedules, as [`Tuning::to_toml`](crate::Tuning::to_toml) writes it. The reference ignores it.
    pub schedules: Option<std::path::PathBuf>,
    /// The arguments that are weights, beside those that the source marks. Each is a position, a range such as `2..5` or
    /// `2..`, or a name in which `*` stands for any text.
    pub weights: Vec<String>,
    /// The libraries and object files that have the C functions for the program's custom calls.
    pub libraries: Vec<std::path::PathBuf>,
    /// Whether the reference blocks long sums, as the code that it is to check does.
    pub(crate) blocks_sums: bool,
}

impl Options {
    /// The options for a reference to check this code against. It runs on this machine.
    pub fn for_reference(&self) -> Self {
        let blocks_sums = if self.reference { self.blocks_sums } else { !self.strict_math };
        Self { reference: true, simulate: false, target: Target::default(), blocks_sums, ..self.clone() }
    }
}

/// Parses programs and runs passes on them. It stays on the thread that made it.
pub struct Compiler {
    registry: Registry,
    context: Context,
    backends: Vec<&'static dyn Backend>,
    /// Whether it may have more than ropt's own passes, dialects and back ends.
    is_extended: bool,
}

impl Compiler {
    /// A compiler with ropt's passes and dialects.
    pub fn new() -> Result<Self> {
        Ok(Self { is_extended: false, ..Self::with_registry(crate::registry())? })
    }

    /// A compiler with the given passes and dialects, which usually extend [`registry`](crate::registry).
    pub fn with_registry(registry: Registry) -> Result<Self> {
        Ok(Self { context: registry.context()?, registry, backends: BUILT_IN.to_vec(), is_extended: true })
    }

    /// Adds a family of targets, with its passes and dialects.
    pub fn add_backend(&mut self, backend: &'static dyn Backend) -> Result<()> {
        backend.register(&mut self.registry);
        self.backends.push(backend);
        self.is_extended = true;
        self.registry.load_into(&self.context)
    }

    /// Its families of targets.
    pub fn backends(&self) -> &[&'static dyn Backend] {
        &self.backends
    }

    /// The back end that generates code under these options.
    pub fn backend(&self, options: &Options) -> Result<&'static dyn Backend> {
        let family = &options.target.family;
        let found = self.backends.iter().rfind(|backend| backend.name() == family).ok_or_else(|| {
            Error::new(format!(
                "unknown target '{family}'; choose from {}",
                self.backends.iter().map(|backend| backend.name()).join(", ")
            ))
        })?;
        Ok(if options.reference { BUILT_IN[0] } else { *found })
    }

    /// The context of all its modules.
    pub fn context(&self) -> &Context {
        &self.context
    }

    /// Its passes and dialects.
    pub fn registry(&self) -> &Registry {
        &self.registry
    }

    /// Reads a file, or standard input for `-`, as [`Compiler::parse`] does.
    pub fn read(&self, path: impl AsRef<Path>) -> Result<Module> {
        let name = path.as_ref().display().to_string();
        self.parse(if name == "-" { "<stdin>" } else { &name }, crate::source_bytes(path.as_ref())?)
    }

    /// Parses ONNX, StableHLO, HLO, MLIR or LLVM IR. It is HLO if `name` ends in `.hlo` or it starts as HLO does. The
    /// external data of an ONNX model is looked for beside the file `name`.
    pub fn parse(&self, name: &str, source: impl AsRef<[u8]>) -> Result<Module> {
        let source = source.as_ref();
        let is_bytecode = source.starts_with(formats::MLIR_BYTECODE);
        if !is_bytecode && ropt_import::llvm::is_llvm(name, source) {
            return ropt_import::llvm::import_llvm(&self.context, name, source, &Default::default());
        }
        if ropt_import::is_onnx(name, source) {
            return ropt_import::import_onnx(&self.context, name, source.to_vec().into(), &[], None);
        }
        formats::refusal(name, source).map_or(Ok(()), Err)?;
        if is_bytecode {
            return Module::parse(&self.context, name, source);
        }
        let (text, ..) = encoding_rs::UTF_8.decode(source);
        if ropt_import::is_stablehlo(text.as_bytes()) && !formats::is_hlo("", source) {
            ropt_import::import_stablehlo(&self.context, name, &text)
        } else if formats::is_hlo(name, source) {
            ropt_import::import_hlo(&self.context, name, &text)
        } else {
            Module::parse(&self.context, name, text.as_bytes())
        }
    }

    /// Parses a pass pipeline.
    pub fn pipeline(&self, text: &str) -> Result<Pipeline> {
        Pipeline::parse(text, &self.registry, &self.context)
    }

    /// The whole pipeline that `options` stand for.
    pub fn pipeline_for(&self, options: &Options) -> Result<Pipeline> {
        if let Some(name) = [&options.target.processor, &options.entry, &options.symbol]
            .into_iter()
            .flatten()
            .find(|name| name.is_empty() || name.contains('"'))
        {
            return Err(Error::new(format!("'{name}' is not a usable name")));
        }
        if options.fast_math && options.strict_math {
            return Err(Error::new("fast math and strict math exclude each other"));
        }
        let (backend, blocks) = (self.backend(options)?, [("block-sums", options.blocks_sums.to_string())]);
        self.pipeline(&match options.reference {
            true if options.target.family == backend.name() => Whole::invocation("ropt-reference", options, &blocks),
            true => Whole::invocation("ropt-reference", &options.for_reference(), &blocks),
            false => backend.pipeline(options)?,
        })
    }

    /// Compiles a program, to be [loaded](Compiled::load) or written as a [library](Backend::library).
    ///
    /// Where the back end [allows it](Backend::kernel_pipeline), each distinct kernel is compiled alone, on all cores.
    pub fn compile(&self, module: Module, options: &Options) -> Result<Compiled> {
        self.compile_by(&self.pipeline_for(options)?, module, options)
    }

    /// [`Compiler::compile`] by the given passes: the whole pipeline, or the rest of it for a module that is partly done.
    pub(crate) fn compile_by(&self, pipeline: &Pipeline, mut module: Module, options: &Options) -> Result<Compiled> {
        let backend = self.backend(options)?;
        record_libraries(&mut module, options)?;
        // A program's key holds neither added rules and passes, nor the contents of a file of schedules or a library.
        let is_plain = !self.is_extended && options.schedules.is_none() && options.libraries.is_empty();
        let entry = match options.cache.as_ref().filter(|_| is_plain) {
            Some(cache) => ProgramEntry::new(cache, self, &module, pipeline)?,
            None => None,
        };
        if let Some((summary, library)) = entry.as_ref().and_then(|entry| entry.load(&self.context)) {
            let unfinished = Unfinished { module, rest: vec![pipeline.clone()] };
            return Ok(Compiled::new(summary, backend)?.with_library(LibrarySource::Cache(library), unfinished));
        }

        let earlier = self.context.take_diagnostics();
        let lowered = self.lower(module, pipeline, options);
        let diagnostics = self.context.take_diagnostics();
        earlier.into_iter().chain(diagnostics.clone()).for_each(|diagnostic| self.context.report(diagnostic));
        let (module, parts) = lowered?;
        let mut compiled = Compiled::new(module, backend)?;
        entry.map_or(Ok(()), |entry| compiled.keep_in(entry, &diagnostics))?;
        Ok(match parts {
            Some((library, unfinished)) => compiled.with_library(LibrarySource::Parts(library), unfinished),
            None => compiled,
        })
    }

    /// The program in the `llvm` dialect; or only its host code, if the kernels could be compiled apart.
    fn lower(
        &self,
        mut module: Module,
        pipeline: &Pipeline,
        options: &Options,
    ) -> Result<(Module, Option<(Library, Unfinished)>)> {
        let kernel_passes = self.backend(options)?.kernel_pipeline(options);
        let (Some(kernel_passes), Some((before, after))) = (kernel_passes, pipeline.split_at(GENERATE_LOOPS)) else {
            pipeline.run_trusting(&mut module)?;
            return module.verify().map(|()| (module, None));
        };
        let separate =
            Separate { registry: &self.registry, kernel_passes: &kernel_passes, cache: options.cache.as_ref() };
        let Parts { scheduled, host, library } = separate.compile(module, &before, &after)?;
        let unfinished = Unfinished { module: scheduled, rest: vec![self.pipeline(GENERATE_LOOPS)?, after] };
        Ok((host, Some((library, unfinished))))
    }

    /// Runs the whole pipeline that `options` stand for, on one thread. This is the quicker way to any output but the
    /// [library](Backend::library), since the others are made from the whole module.
    pub fn compile_as_one_module(&self, mut module: Module, options: &Options) -> Result<Compiled> {
        record_libraries(&mut module, options)?;
        self.pipeline_for(options)?.run_trusting(&mut module)?;
        module.verify()?;
        Compiled::new(module, self.backend(options)?)
    }
}

/// Tells the linker of the user's libraries.
fn record_libraries(module: &mut Module, options: &Options) -> Result<()> {
    if options.libraries.is_empty() {
        return Ok(());
    }
    let absolute = |path: &std::path::PathBuf| {
        let found = path.canonicalize().map_err(|error| Location::file(path.display()).error(error))?;
        Ok(Attr::String(found.display().to_string()))
    };
    let paths = options.libraries.iter().map(absolute).collect::<Result<_>>()?;
    module.edit(|root| {
        root.set_attr(ropt_lowering::LIBRARIES, Attr::Array(paths));
        Ok(())
    })
}
