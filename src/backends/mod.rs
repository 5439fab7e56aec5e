//! Targets. The built-in ones use only the interface that any other does.

mod aarch64;
mod cpu;
mod gpu;
mod hvx;
mod x86;

use std::fmt;
use std::str::FromStr;

use ropt_ir::{Module, Registry, Result};
use ropt_lowering::Output;
use ropt_lowering::gpu::Vendor;
use ropt_runtime::{Description, Kernel};

use crate::{Ability, Compiled, Options};

/// What to generate code for, written `FAMILY` or `FAMILY:PROCESSOR`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Target {
    /// The [name](Backend::name) of a back end.
    pub family: String,
    /// One of its processors. Without it, the back end's default.
    pub processor: Option<String>,
}

impl Default for Target {
    /// The machine that the compiler runs on.
    fn default() -> Self {
        Self { family: x86::X86.name().into(), processor: None }
    }
}

impl FromStr for Target {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (family, processor) = text.split_once(':').map_or((text, None), |(family, name)| (family, Some(name)));
        if family.is_empty() || processor == Some("") {
            return Err("a target is FAMILY or FAMILY:PROCESSOR, such as x86 or x86:haswell".into());
        }
        Ok(Self { family: family.into(), processor: processor.map(Into::into) })
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.family)?;
        self.processor.iter().try_for_each(|processor| write!(f, ":{processor}"))
    }
}

/// A family of targets: its passes, the pipeline that uses them, and how its code is written out and run.
///
/// Add one to a compiler with [`Compiler::add_backend`](crate::Compiler::add_backend).
pub trait Backend: Sync {
    /// The name in `--target`.
    fn name(&self) -> &'static str;

    /// Adds its passes, dialects and named pipelines.
    fn register(&self, registry: &mut Registry);

    /// The passes from linalg on tensors to a module that has a C interface and can be emitted.
    fn pipeline(&self, options: &Options) -> Result<String>;

    /// The passes from one kernel's loops to the `llvm` dialect, in a module that holds nothing else. They must do to a
    /// kernel what [`Backend::pipeline`] does to it after `ropt-generate-loops`.
    ///
    /// With them, the kernels of a shared library are compiled one by one, on all cores and through the cache, and
    /// without [`Backend::emit`]. By default, a program is compiled as one module.
    fn kernel_pipeline(&self, _options: &Options) -> Option<String> {
        None
    }

    /// Generates code. By default, the whole module goes through LLVM for its [`Machine`](ropt_lowering::Machine).
    fn emit(&self, module: &mut Module, output: Output) -> Result<Vec<u8>> {
        ropt_lowering::emit(module, output)
    }

    /// Makes the kernel callable. By default, its shared library is loaded into this process.
    fn load(&self, compiled: &mut Compiled) -> Result<Kernel> {
        compiled.load_library()
    }

    /// The kind of file through which a program calls a kernel.
    fn library(&self) -> Output {
        Output::SharedLibrary
    }

    /// The usual extension of a file with its [`Output::Object`].
    fn object_extension(&self) -> &'static str {
        "o"
    }

    /// Lines of C for the header, about what the code has beside the function `symbol`.
    fn declarations(&self, _symbol: &str) -> String {
        String::new()
    }

    /// [`Backend::declarations`] for a program that may have open sizes, weights or state.
    #[doc(hidden)]
    fn declarations_for(&self, symbol: &str, description: &Description) -> String {
        crate::header::handle_functions(symbol, description) + &self.declarations(symbol)
    }

    /// What a machine must have for an ability, as a phrase. `ropt doctor` prints it if the ability is missing.
    fn needs(&self, _ability: Ability) -> Option<&'static str> {
        None
    }
}

/// The first is the host's, which also runs the reference.
pub(crate) const BUILT_IN: [&dyn Backend; 5] =
    [&x86::X86, &hvx::Hvx, &gpu::Gpu(Vendor::Amd), &gpu::Gpu(Vendor::Nvidia), &aarch64::Aarch64];
