//! `ropt`: import, compile, run and time a kernel.

mod bench;
mod llvm;
mod run;

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, Parser, ValueEnum};
use ropt::ir::{Module, PrintOptions, Severity};
use ropt::{Compiled, Compiler, Options, Output, Result, Target};

/// Compiles tensor kernels, given as XLA HLO text or linalg MLIR, to fast code.
#[derive(Parser)]
#[command(name = "ropt", version)]
enum Command {
    /// Print a kernel as linalg on tensors
    Import(Import),
    /// Compile a kernel to a library, an object file or text
    Compile(Compile),
    /// Compile a kernel and call it once
    Run(run::Run),
    /// Compile a kernel and time it
    Bench(bench::Bench),
}

#[derive(Args)]
struct Import {
    /// HLO or MLIR; - for standard input
    file: PathBuf,
    /// Where to write
    #[arg(short, long, default_value = "-")]
    output: PathBuf,
    /// Print each op's place in the source
    #[arg(long)]
    locations: bool,
    /// The function to import from LLVM IR [default: the only kernel, or the only public function]
    #[arg(long, value_name = "NAME")]
    entry: Option<String>,
    /// Report how far LLVM IR was raised
    #[arg(long)]
    remarks: bool,
    /// The shape of each argument
    #[arg(long)]
    shape: Vec<ropt::Shape>,
    #[command(flatten)]
    call: llvm::CallFlags,
}

/// What to compile, and how.
#[derive(Args)]
struct Source {
    /// HLO or MLIR; - for standard input
    file: PathBuf,
    /// x86 for this machine, or x86:CPU, such as x86:haswell or x86:znver4
    #[arg(long, default_value = "x86")]
    target: Target,
    /// Use this many threads [default: the cores that the calling process may use]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroU32>,
    /// Allow rewrites that can change a float result
    #[arg(long)]
    fast_math: bool,
    /// The function to compile [default: main, or the only public one]
    #[arg(long, value_name = "NAME")]
    entry: Option<String>,
    /// Use plain loops and no optimisation
    #[arg(long)]
    reference: bool,
    /// Report what could not be optimised
    #[arg(long)]
    remarks: bool,
    /// The shape of each argument
    #[arg(long)]
    shape: Vec<ropt::Shape>,
    #[command(flatten)]
    call: llvm::CallFlags,
}

#[derive(Args)]
struct Compile {
    #[command(flatten)]
    source: Source,
    /// What to produce
    #[arg(long, value_enum)]
    emit: Emit,
    /// Where to write [default: standard output for text, and FILE's name with .o or .so for the others]
    #[arg(short, long)]
    output: Option<PathBuf>,
    /// The name of the C function [default: ropt_main]
    #[arg(long, value_name = "SYMBOL")]
    name: Option<String>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Emit {
    /// The llvm dialect
    Mlir,
    /// Optimised LLVM IR
    Llvm,
    /// Assembly
    Asm,
    /// An object file; link it with -lm -lgomp
    Obj,
    /// A shared library
    So,
}

fn main() -> ExitCode {
    let command = Command::parse();
    ropt::run_tool(|| {
        let compiler = Compiler::new()?;
        match command {
            Command::Import(import) => import.execute(&compiler),
            Command::Compile(compile) => compile.execute(&compiler),
            Command::Run(run) => run.execute(&compiler),
            Command::Bench(bench) => bench.execute(&compiler),
        }
    })
}

fn print(text: &str) -> Result<()> {
    ropt::write_files(&[("-".as_ref(), text.as_bytes())])
}

impl Source {
    fn read(&self, compiler: &Compiler) -> Result<Module> {
        self.call.read(compiler, &self.file, self.entry.as_ref(), &self.shape)
    }

    fn options(&self) -> Options {
        let mut options = Options::default();
        (options.target, options.threads, options.entry) = (self.target.clone(), self.threads, self.entry.clone());
        (options.fast_math, options.reference) = (self.fast_math, self.reference);
        options
    }

    fn compile(&self, compiler: &Compiler, module: Module, options: &Options) -> Result<Compiled> {
        let compiled = compiler.compile(module, options);
        let diagnostics = compiler.context().take_diagnostics().into_iter();
        diagnostics
            .filter(|diagnostic| self.remarks || diagnostic.severity == Severity::Warning)
            .for_each(|diagnostic| eprintln!("{diagnostic}"));
        compiled
    }
}

impl Import {
    fn execute(self, compiler: &Compiler) -> Result<()> {
        let mut options = PrintOptions::default();
        options.locations = self.locations;
        let module = self.call.read(compiler, &self.file, self.entry.as_ref(), &self.shape)?;
        compiler.context().take_diagnostics().iter().filter(|_| self.remarks).for_each(|remark| eprintln!("{remark}"));
        ropt::write_files(&[(&self.output, module.print(options).as_bytes())])
    }
}

impl Compile {
    fn execute(self, compiler: &Compiler) -> Result<()> {
        let mut options = self.source.options();
        options.symbol = self.name;
        let mut compiled = self.source.compile(compiler, self.source.read(compiler)?, &options)?;
        let (bytes, extension) = match self.emit {
            Emit::Mlir => (compiled.module().to_string().into_bytes(), None),
            Emit::Llvm => (compiled.emit(Output::LlvmIr)?, None),
            Emit::Asm => (compiled.emit(Output::Assembly)?, None),
            Emit::Obj => (compiled.emit(Output::Object)?, Some("o")),
            Emit::So => (compiled.emit(Output::SharedLibrary)?, Some("so")),
        };
        let name = self.source.file.file_name().filter(|name| *name != "-").unwrap_or("kernel".as_ref());
        let default = extension.map_or("-".into(), |extension| PathBuf::from(name).with_extension(extension));
        ropt::write_files(&[(&self.output.unwrap_or(default), &bytes)])
    }
}
