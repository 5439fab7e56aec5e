//! The `-opt` tool: IR in, passes, IR out.

mod args;
mod check_each;
mod expectations;
mod reproducer;
mod steps;

use std::path::Path;
use std::process::ExitCode;

use itertools::Itertools;
use ropt_ir::{Error, Pipeline, Registry, Result};

pub(crate) use self::args::Args;
pub(crate) use self::reproducer::run_lines;
use self::steps::Runner;
use crate::{Compiler, check_outputs, read_file, run_tool, write_files};

const SPLIT_MARKER: &str = "// -----";

/// The whole of a tool like `ropt-opt`, with the given passes and dialects beside upstream's.
///
/// ```no_run
/// fn main() -> std::process::ExitCode {
///     ropt::opt_main(ropt::registry())
/// }
/// ```
pub fn opt_main(registry: Registry) -> ExitCode {
    let args = Args::from_words(std::env::args_os(), &registry).unwrap_or_else(|error| error.exit());
    run_tool(|| {
        if let Some(listing) = listing(&args, &registry) {
            return write_files(&[("-".as_ref(), listing.as_bytes())]);
        }
        let name = if args.file == Path::new("-") { "<stdin>".into() } else { args.file.display().to_string() };
        let source = read_file(&args.file)?;
        // As with `mlir-opt`, MLIR may be rewritten in place. Any other input would be lost.
        let is_imported = crate::compiler::is_hlo(&name, &source) || crate::llvm::is_llvm(&name, &source);
        let kept = args.irdl_file.as_deref().into_iter().chain(is_imported.then_some(&*args.file));
        check_outputs(kept, args.reproducer.as_deref().into_iter().chain([&*args.output]))?;
        let mut output = Vec::new();
        let outcome =
            Tool::new(&args, registry)?.run(&name, &source, &mut output, &mut |text| crate::print_message(text));
        // The pieces that succeeded are worth seeing, but must not replace a file.
        if outcome.is_ok() || args.output == Path::new("-") {
            write_files(&[(&args.output, &output)])?;
        }
        outcome
    })
}

fn listing(args: &Args, registry: &Registry) -> Option<String> {
    if args.show_dialects {
        let names = registry.dialects().iter().map(|dialect| dialect.name).chain(Registry::upstream_dialects());
        return Some(format!("Available Dialects: {}\n", names.sorted().join(",")));
    }
    args.list_passes.then(|| {
        let own = registry.passes().map(|(name, summary)| format!("  --{name:<24} {summary}\n")).join("");
        let upstream = Registry::upstream_passes().map(|name| format!("  --{name}\n")).join("");
        format!("Passes:\n{own}\nUpstream passes (mlir-opt --help describes them):\n{upstream}")
    })
}

/// Takes what a tool prints to standard error, a message at a time.
pub(crate) type Log<'a> = &'a mut dyn FnMut(&str);

/// An `-opt` tool without its files.
pub(crate) struct Tool<'a> {
    args: &'a Args,
    compiler: Compiler,
    /// Whether IR that `--check-each` cannot execute is an error, and not only a warning.
    pub must_execute: bool,
}

impl<'a> Tool<'a> {
    pub fn new(args: &'a Args, registry: Registry) -> Result<Self> {
        let compiler = Compiler::with_registry(registry)?;
        compiler.context().allow_unregistered_dialects(args.allow_unregistered_dialect);
        if let Some(path) = &args.irdl_file {
            compiler
                .context()
                .load_irdl(&path.display().to_string(), &encoding_rs::UTF_8.decode(&read_file(path)?).0)?;
        }
        Ok(Self { args, compiler, must_execute: false })
    }

    /// Processes each piece of the source, and goes on after one that fails.
    pub fn run(&self, name: &str, source: &[u8], output: &mut Vec<u8>, log: Log) -> Result<()> {
        let pipeline = self.pipeline(name, source)?;
        if self.args.dump_pass_pipeline {
            log(&pipeline.to_string());
        }
        if !self.args.split_input_file {
            return self.run_piece(&pipeline, name, source, output, log);
        }
        let (text, mut lines, mut failures) = (encoding_rs::UTF_8.decode(source).0, 0, Vec::new());
        for (number, piece) in text.split(SPLIT_MARKER).enumerate() {
            if number > 0 {
                output.extend(format!("{SPLIT_MARKER}\n").bytes());
            }
            // Blank lines stand for the earlier pieces, and the marker stays a comment, so locations are the file's.
            let padded = format!("{}{}{piece}", "\n".repeat(lines), if number > 0 { SPLIT_MARKER } else { "" });
            failures.extend(self.run_piece(&pipeline, name, padded.as_bytes(), output, log).err());
            lines += piece.matches('\n').count();
        }
        failures.into_iter().reduce(Error::and).map_or(Ok(()), Err)
    }

    fn pipeline(&self, name: &str, source: &[u8]) -> Result<Pipeline> {
        let (registry, context) = (self.compiler.registry(), self.compiler.context());
        let recorded =
            self.args.run_reproducer.then(|| reproducer::recorded_args(name, source, registry)).transpose()?;
        let args = recorded.as_ref().unwrap_or(self.args);
        match &args.pass_pipeline {
            Some(text) => Pipeline::parse(text, registry, context),
            None => Pipeline::from_flags(&args.pass_flags, registry, context),
        }
    }

    fn run_piece(&self, pipeline: &Pipeline, name: &str, source: &[u8], output: &mut Vec<u8>, log: Log) -> Result<()> {
        let outcome = Runner::new(self, log).run(pipeline, name, source).map(|printed| output.extend(printed));
        let mut diagnostics = self.compiler.context().take_diagnostics();
        if self.args.verify_diagnostics {
            diagnostics.extend(outcome.err().iter().flat_map(Error::diagnostics).cloned());
            return expectations::verify(name, &String::from_utf8_lossy(source), &diagnostics);
        }
        diagnostics.iter().for_each(|diagnostic| log(&diagnostic.to_string()));
        outcome
    }
}
