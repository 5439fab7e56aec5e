//! `slate`: compiles a program and runs it, or shows it at one level.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, ValueEnum};
use ropt::{Compiler, Error, Options, Output, Result, Target};

/// Compiles a Slate program and runs it. The arguments of `main` get random numbers.
#[derive(Parser)]
struct Arguments {
    /// The program.
    file: PathBuf,
    /// Print the program at this level, and do not run it.
    #[arg(long)]
    show: Option<Level>,
    /// x86, hvx, amdgpu or nvptx.
    #[arg(long, default_value = "x86")]
    target: Target,
    /// Run a GPU's kernels on this machine's processor.
    #[arg(long)]
    simulate: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Level {
    Parsed,
    Specialized,
    Linalg,
    Assembly,
}

fn output(arguments: Arguments) -> Result<String> {
    let name = arguments.file.display().to_string();
    let source = String::from_utf8_lossy(&ropt::read_file(&arguments.file)?).into_owned();
    let mut options = Options::default();
    (options.target, options.simulate) = (arguments.target, arguments.simulate);
    let after = |passes: &str| {
        let compiler = Compiler::with_registry(slate::registry())?;
        let mut module = slate::parse(compiler.context(), &name, &source)?;
        compiler.pipeline(passes)?.run(&mut module).map(|()| module.to_string())
    };
    match arguments.show {
        Some(Level::Parsed) => after(""),
        Some(Level::Specialized) => after(slate::SPECIALIZE),
        Some(Level::Linalg) => after(&format!("{}, {}", slate::SPECIALIZE, slate::LOWER)),
        Some(Level::Assembly) => {
            let assembly = slate::compile(&name, &source, &options)?.emit(Output::Assembly)?;
            Ok(String::from_utf8_lossy(&assembly).into_owned())
        }
        None => {
            let kernel = slate::compile(&name, &source, &options)?.load()?;
            let results =
                kernel.signature().random_inputs(0).and_then(|inputs| kernel.run(&inputs)).map_err(Error::new)?;
            Ok(results.iter().map(|array| format!("{array:?}\n")).collect())
        }
    }
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    ropt::run_tool(|| ropt::write_files(&[("-".as_ref(), output(arguments)?.as_bytes())]))
}
