//! The `ropt` command. It is a library so that the Python package can hold it too, and has no stable interface.

#![doc(hidden)]

mod bench;
mod cache;
mod doctor;
pub mod embedded;
mod explain;
mod given;
mod progress;
mod read;
mod run;
mod tune;

use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{Args, CommandFactory, Parser, ValueEnum};
use ropt::ir::{Dense, Diagnostic, Location, Module, PrintOptions, Severity};
use ropt::{Cache, Compiled, Compiler, Options, Output, Piece, Result, Shape, SizeOption, Target};

pub use self::given::find_argument;

/// Compiles models and kernels, given as ONNX, StableHLO, HLO, MLIR or LLVM IR, to fast code.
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
    /// Show what the compiler does with a kernel, and why
    Explain(explain::Explain),
    /// Time other schedules for the slowest kernels, and write the faster ones to a file
    Tune(tune::Tune),
    /// Say where compiled kernels are kept, or remove them
    Cache(cache::Command),
    /// Say which targets work on this machine, and what the others need
    Doctor,
    /// Print the script that completes ropt's arguments in a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
struct Import {
    /// ONNX, StableHLO, HLO, MLIR or LLVM IR; - for standard input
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
    /// The shape of each argument of an ONNX model or of LLVM IR in order, such as 'f32[2,3]'
    #[arg(long)]
    shape: Vec<Shape>,
    /// Report how far LLVM IR was raised
    #[arg(long)]
    remarks: bool,
    #[command(flatten)]
    call: read::CallFlags,
}

/// What to compile, and how.
#[derive(Args)]
struct Source {
    /// ONNX, StableHLO, HLO, MLIR or LLVM IR; - for standard input
    file: PathBuf,
    /// x86 for this machine; x86:CPU, such as x86:haswell; aarch64[:CPU]; hvx[:VERSION]; amdgpu[:CHIP]; nvptx[:CHIP]
    #[arg(long, default_value = "x86")]
    target: Target,
    /// Use this many threads [default: the cores that the calling process may use]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroU32>,
    /// Allow rewrites that can change a float result
    #[arg(long)]
    fast_math: bool,
    /// Give the reference's float results bit for bit, apart from those of math functions
    #[arg(long, conflicts_with = "fast_math")]
    strict_math: bool,
    /// The function to compile [default: main, or the only public one]
    #[arg(long, value_name = "NAME")]
    entry: Option<String>,
    /// The shape of each argument in order, such as 'f32[2,3]', where the source leaves them open
    #[arg(long)]
    shape: Vec<Shape>,
    /// The range and the typical value of an open size, such as t=1..4096~128; NAME is a symbol, or ARGUMENT.DIMENSION
    #[arg(long, value_name = "NAME=SPEC")]
    size: Vec<SizeOption>,
    /// The arguments that are weights: positions, ranges such as 2..5 or 2.., or names in which * is any text
    #[arg(long, value_name = "NAME_OR_POSITION,...", value_delimiter = ',')]
    weights: Vec<String>,
    /// A library or an object file with the C functions for the program's custom calls
    #[arg(long, value_name = "FILE")]
    library: Vec<PathBuf>,
    /// Apply a file of schedules from `ropt tune`
    #[arg(long, value_name = "FILE", conflicts_with = "reference")]
    schedules: Option<PathBuf>,
    /// Use plain loops and no optimisation
    #[arg(long)]
    reference: bool,
    /// Run another target's code on this machine: GPU kernels in a simulator, and HVX by its reference expansions
    #[arg(long)]
    simulate: bool,
    /// Report what could not be optimised
    #[arg(long)]
    remarks: bool,
    /// Neither read nor write the cache of compiled kernels
    #[arg(long)]
    no_cache: bool,
    #[command(flatten)]
    call: read::CallFlags,
    /// What an [embedding host](embedded) has in place of the file.
    #[arg(skip)]
    contents: Option<bytes::Bytes>,
    #[arg(skip)]
    is_quiet: bool,
}

#[derive(Args)]
struct Compile {
    #[command(flatten)]
    source: Source,
    /// What to produce
    #[arg(long, value_enum, required_unless_present = "header")]
    emit: Option<Emit>,
    /// Write a C header with the function and its shapes [default: the output's or FILE's name with .h]
    #[arg(long, value_name = "HEADER")]
    header: Option<Option<PathBuf>>,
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
    /// An object file; link it with -lm -pthread
    Obj,
    /// A shared library
    So,
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let command = Command::parse_from(ropt::arguments());
    ropt::run_tool(|| {
        // The process is about to end, which frees it all at once.
        let compiler = std::mem::ManuallyDrop::new(Compiler::new()?);
        progress::show_on_terminal(&compiler);
        command.execute(&compiler)
    })
}

impl Command {
    fn execute(self, compiler: &Compiler) -> Result<()> {
        match self {
            Self::Import(import) => import.execute(compiler),
            Self::Compile(compile) => compile.execute(compiler),
            Self::Run(run) => run.execute(compiler),
            Self::Bench(bench) => bench.execute(compiler),
            Self::Explain(explain) => explain.execute(compiler),
            Self::Tune(tune) => tune.execute(compiler),
            Self::Cache(cache) => cache.execute(),
            Self::Doctor => doctor::execute(compiler),
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Self::command(), "ropt", &mut script);
                print(&String::from_utf8_lossy(&script))
            }
        }
    }
}

fn print(text: &str) -> Result<()> {
    ropt::write_files(&[("-".as_ref(), text.as_bytes())])
}

impl Source {
    fn read(&mut self, compiler: &Compiler) -> Result<Module> {
        let file = (&*self.file, self.contents.as_ref());
        self.call.read_then(compiler, file, self.entry.as_ref(), &mut self.shape, |_| Ok(()))
    }

    /// [`Source::read`] with the stored weights as ordinary ones, whose values it also returns. The passes then need
    /// not carry those along.
    fn read_weights_apart(&mut self, compiler: &Compiler) -> Result<(Module, Vec<Dense>)> {
        let mut module = self.read(compiler)?;
        // Both flags count on the arguments being only those that a caller passes.
        let takes = self.shape.is_empty() && self.weights.is_empty();
        // The pipeline has the better message for a module without a clear entry.
        let weights = module.edit(|root| match ropt::choose_function(root, self.entry.as_deref()) {
            Ok(function) if takes => ropt::take_stored_weights(function),
            _ => Ok(Vec::new()),
        })?;
        Ok((module, weights))
    }

    fn files(&self) -> impl Iterator<Item = &Path> {
        self.call.files(&self.file).chain(self.schedules.as_deref())
    }

    fn options(&self) -> Options {
        let mut options = Options::default();
        (options.target, options.threads, options.entry) = (self.target.clone(), self.threads, self.entry.clone());
        (options.fast_math, options.reference, options.shapes) = (self.fast_math, self.reference, self.shape.clone());
        (options.simulate, options.strict_math) = (self.simulate, self.strict_math);
        options.cache = Cache::of_user().filter(|_| !self.no_cache);
        (options.sizes, options.libraries) = (self.size.clone(), self.library.clone());
        (options.schedules, options.weights) = (self.schedules.clone(), self.weights.clone());
        options
    }

    fn compile(&self, compiler: &Compiler, module: Module, options: &Options) -> Result<Compiled> {
        self.reported(compiler, compiler.compile(module, options))
    }

    /// Prints the warnings and remarks of a compile.
    fn reported(&self, compiler: &Compiler, compiled: Result<Compiled>) -> Result<Compiled> {
        self.print_diagnostics(compiler);
        compiled
    }

    fn print_diagnostics(&self, compiler: &Compiler) {
        self.diagnostics(compiler).into_iter().for_each(ropt::print_message);
    }

    fn diagnostics(&self, compiler: &Compiler) -> Vec<Diagnostic> {
        let diagnostics = compiler.context().take_diagnostics().into_iter();
        diagnostics.filter(|diagnostic| self.remarks || diagnostic.severity == Severity::Warning).collect()
    }

    /// The source's name with another extension, or standard output if there is none.
    fn default_output(&self, extension: Option<&str>) -> PathBuf {
        let name = self.file.file_name().filter(|name| *name != "-").unwrap_or("kernel".as_ref());
        extension.map_or("-".into(), |extension| PathBuf::from(name).with_extension(extension))
    }
}

impl Import {
    fn execute(mut self, compiler: &Compiler) -> Result<()> {
        let mut options = PrintOptions::default();
        options.locations = self.locations;
        ropt::check_outputs(self.call.files(&self.file), [&*self.output])?;
        // The other commands leave this to their pipelines, so that `--check` compares with the loops as they were.
        let raise = |module: &mut _| compiler.pipeline("ropt-raise-loops")?.run(module);
        let module = self.call.read_then(compiler, (&self.file, None), self.entry.as_ref(), &mut self.shape, raise)?;
        if !self.shape.is_empty() {
            return Err(Location::file(self.file.display()).error("only ONNX and LLVM IR are imported with --shape"));
        }
        compiler.context().take_diagnostics().into_iter().filter(|_| self.remarks).for_each(ropt::print_message);
        ropt::write_files(&[(&self.output, module.print(options).as_bytes())])
    }
}

impl Compile {
    fn execute(mut self, compiler: &Compiler) -> Result<()> {
        let module = self.source.read(compiler)?;
        let mut options = self.source.options();
        options.symbol = self.name;

        let is_library = matches!(
            (self.emit, compiler.backend(&options)?.library()),
            (Some(Emit::So), Output::SharedLibrary) | (Some(Emit::Obj), Output::Object)
        );
        let mut compiled = match is_library {
            true => self.source.compile(compiler, module, &options)?,
            false => self.source.reported(compiler, compiler.compile_as_one_module(module, &options))?,
        };
        let mut files = Vec::new();
        if let Some(emit) = self.emit {
            let (pieces, extension) = match emit {
                Emit::Mlir => (vec![Piece::Bytes(compiled.module().to_string().into_bytes())], None),
                Emit::Llvm => (compiled.emit_in_pieces(Output::LlvmIr)?, None),
                Emit::Asm => (compiled.emit_in_pieces(Output::Assembly)?, None),
                Emit::Obj => {
                    (compiled.emit_in_pieces(Output::Object)?, Some(compiler.backend(&options)?.object_extension()))
                }
                Emit::So => (compiled.emit_in_pieces(Output::SharedLibrary)?, Some("so")),
            };
            files.push((self.output.clone().unwrap_or(self.source.default_output(extension)), pieces));
        }
        if let Some(path) = self.header {
            let beside = self.output.filter(|path| path != "-").map(|path| path.with_extension("h"));
            let path = path.or(beside).unwrap_or(self.source.default_output(Some("h")));
            compiled.check_header()?;
            files.push((path, vec![Piece::Bytes(compiled.c_header().into_bytes())]));
        }
        ropt::check_outputs(self.source.files(), files.iter().map(|(path, _)| &**path))?;
        let files = files.iter().map(|(path, pieces)| (path.as_path(), pieces.iter().map(Piece::bytes).collect()));
        ropt::write_in_pieces(&files.collect::<Vec<_>>())
    }
}
