//! From source text to a kernel that can be called.

use std::num::NonZeroU32;
use std::path::Path;
use std::str::FromStr;

use ropt_ir::{Context, Error, Location, Module, OptionValue, Pipeline, Registry, Result};
use ropt_lowering::{Machine, Output};
use ropt_passes::Interface;
use ropt_runtime::{Kernel, Signature};

use crate::pipelines::with_options;

/// What to generate code for.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Target {
    /// A named x86 processor, or with `None` the machine that the compiler runs on.
    X86(Option<String>),
}

impl FromStr for Target {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.split_once(':').map_or((text, None), |(family, cpu)| (family, Some(cpu))) {
            ("x86", cpu) if cpu != Some("") => Ok(Self::X86(cpu.map(str::to_owned))),
            _ => Err("the targets are x86 and x86:CPU, such as x86:haswell".into()),
        }
    }
}

/// How to compile. The default is tuned code for this machine.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// What to generate code for.
    pub target: Target,
    /// The number of threads. Without it, the code uses the cores that its process may run on.
    pub threads: Option<NonZeroU32>,
    /// Whether rewrites may change a float result.
    pub fast_math: bool,
    /// Whether to use plain loops and no optimisation, as a check on the tuned code.
    pub reference: bool,
    /// The function to compile. Without it, `main` or the only public one.
    pub entry: Option<String>,
    /// The name of the C function. Without it, `ropt_main`.
    pub symbol: Option<String>,
}

impl Default for Options {
    fn default() -> Self {
        Self { target: Target::X86(None), threads: None, fast_math: false, reference: false, entry: None, symbol: None }
    }
}

impl Options {
    /// The same options for the reference, which runs on this machine.
    pub fn for_reference(&self) -> Self {
        Self { reference: true, target: Target::X86(None), ..self.clone() }
    }

    /// The pass pipeline that these options stand for.
    pub fn pipeline(&self) -> String {
        let Target::X86(cpu) = &self.target;
        let options = [
            ("cpu", cpu.print()),
            ("entry", self.entry.print()),
            ("symbol", self.symbol.print()),
            ("threads", self.threads.print()),
            ("fast-math", self.fast_math.print()),
        ];
        if self.reference { with_options("ropt-reference", &options[..3]) } else { with_options("ropt-x86", &options) }
    }
}

/// Parses programs and runs passes on them. It stays on the thread that made it.
pub struct Compiler {
    registry: Registry,
    context: Context,
}

impl Compiler {
    /// A compiler with ropt's passes and dialects.
    pub fn new() -> Result<Self> {
        Self::with_registry(crate::registry())
    }

    /// A compiler with the given passes and dialects, which usually extend [`registry`](crate::registry).
    pub fn with_registry(registry: Registry) -> Result<Self> {
        Ok(Self { context: registry.context()?, registry })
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
        self.parse(if name == "-" { "<stdin>" } else { &name }, crate::read_file(path.as_ref())?)
    }

    /// Parses HLO text, MLIR text or MLIR bytecode. It is HLO if `name` ends in `.hlo` or it starts as HLO does.
    pub fn parse(&self, name: &str, source: impl AsRef<[u8]>) -> Result<Module> {
        let source = source.as_ref();
        if source.starts_with(b"ML\xEFR") {
            return Module::parse(&self.context, name, source);
        }
        let (text, ..) = encoding_rs::UTF_8.decode(source);
        let first_line = text.lines().map(str::trim).find(|line| !line.is_empty() && !line.starts_with("//"));
        if name.ends_with(".hlo")
            || first_line.is_some_and(|line| line.starts_with("HloModule") || line.starts_with("ENTRY"))
        {
            return ropt_import::import_hlo(&self.context, name, &text);
        }
        Module::parse(&self.context, name, text.as_bytes())
    }

    /// Parses a pass pipeline.
    pub fn pipeline(&self, text: &str) -> Result<Pipeline> {
        Pipeline::parse(text, &self.registry, &self.context)
    }

    /// Runs the whole pipeline that `options` stand for.
    pub fn compile(&self, mut module: Module, options: &Options) -> Result<Compiled> {
        let Target::X86(cpu) = &options.target;
        if let Some(name) = [cpu, &options.entry, &options.symbol]
            .into_iter()
            .flatten()
            .find(|name| name.is_empty() || name.contains('"'))
        {
            return Err(Error::new(format!("'{name}' is not a usable name")));
        }
        self.pipeline(&options.pipeline())?.run(&mut module)?;
        Compiled::new(module)
    }
}

/// A kernel in the `llvm` dialect, with its C interface.
pub struct Compiled {
    module: Module,
    signature: Signature,
    symbol: String,
    machine: Machine,
}

impl Compiled {
    /// Takes a module on which a whole pipeline, such as `ropt-x86`, has run.
    pub fn new(mut module: Module) -> Result<Self> {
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
        Ok(Self { module, signature, symbol, machine })
    }

    /// What the kernel takes and gives.
    pub fn signature(&self) -> &Signature {
        &self.signature
    }

    /// The IR.
    pub fn module(&self) -> &Module {
        &self.module
    }

    /// LLVM IR, assembly, an object file or a shared library.
    pub fn emit(&mut self, output: Output) -> Result<Vec<u8>> {
        let file = self.module.edit(|root| Ok(root.location().file))?;
        ropt_lowering::emit(&mut self.module, output).map_err(|error| error.or_at(&Location::file(file)))
    }

    /// Loads the kernel into this process.
    #[allow(unsafe_code, reason = "only here is it known that the library and the signature belong together")]
    pub fn load(&mut self) -> Result<Kernel> {
        self.machine.check_runs_here()?;
        let library = self.emit(Output::SharedLibrary)?;
        // SAFETY: the library was just generated for this signature and symbol, and this machine can run it.
        unsafe { Kernel::load(&library, &self.symbol, self.signature.clone()) }.map_err(Error::new)
    }
}
