//! The `-opt` tool. Upstream's driver does the work; this adds ropt's input formats, safe output and own flags.

mod check_each;
mod flags;
mod imports;
mod observer;
mod run_lines;

use std::path::Path;
use std::process::ExitCode;

use itertools::Itertools;
use ropt_ir::driver::{self, Driver, Settings};
use ropt_ir::{Context, Pipeline, Registry, Result};

pub(crate) use self::check_each::{CheckEach, CheckOptions};
use self::imports::Input;
use self::observer::ToolObserver;
pub(crate) use self::run_lines::{Stage, run_lines};
use crate::tool::{BAD_USAGE, run_tool_with_status};
use crate::{Compiler, check_outputs, print_message, read_file, run_tool, write_files};

/// The whole of a tool like `ropt-opt`, with the given passes and dialects beside upstream's.
///
/// ```no_run
/// fn main() -> std::process::ExitCode {
///     ropt::opt_main(ropt::registry())
/// }
/// ```
pub fn opt_main(registry: Registry) -> ExitCode {
    run_opt(registry, false)
}

/// The whole of a language server like `ropt-lsp`, with the given dialects beside upstream's.
///
/// ```no_run
/// fn main() -> std::process::ExitCode {
///     ropt::lsp_main(ropt::registry())
/// }
/// ```
pub fn lsp_main(registry: Registry) -> ExitCode {
    run_tool(|| driver::serve_language(&registry, &crate::arguments()))
}

/// With `must_execute`, IR that `--check-each` cannot execute is an error, and not only a warning.
pub(crate) fn run_opt(registry: Registry, must_execute: bool) -> ExitCode {
    ropt_ir::report_crashes("run again with --reproducer=FILE for a file that repeats this");
    run_tool_with_status(|| {
        let driver = Driver::start(registry.clone(), flags::OWN, concat!("ropt-opt ", env!("CARGO_PKG_VERSION")))?;
        if !driver.parse(&flags::command_line(), flags::OVERVIEW) {
            return Ok(BAD_USAGE.into());
        }
        if let Some(listing) = listing(&driver.settings(), &registry) {
            return write_files(&[("-".as_ref(), listing.as_bytes())]).map(|()| ExitCode::SUCCESS);
        }
        let path = driver.settings().input;
        let name = if path == Path::new("-") { "<stdin>".into() } else { path.display().to_string() };
        let source = read_file(&path)?;
        match flags::complete(&driver, &name, &source) {
            Ok(seed) => transform(
                &driver,
                registry,
                &name,
                &source,
                CheckOptions { seed, must_execute, ..CheckOptions::new(&name) },
            ),
            Err(error) => {
                print_message(error);
                Ok(BAD_USAGE.into())
            }
        }
    })
}

fn listing(settings: &Settings, registry: &Registry) -> Option<String> {
    if settings.shows_dialects {
        let names = registry.dialects().iter().map(|dialect| dialect.name).chain(Registry::upstream_dialects());
        return Some(format!("Available Dialects: {}\n", names.sorted().join(",")));
    }
    settings.lists_passes.then(|| {
        let own = registry.passes().map(|(name, summary)| format!("  --{name:<24} {summary}\n")).join("");
        let upstream = Registry::upstream_passes().map(|name| format!("  --{name}\n")).join("");
        format!("Passes:\n{own}\nUpstream passes (--help describes them):\n{upstream}")
    })
}

fn transform(driver: &Driver, registry: Registry, name: &str, source: &[u8], check: CheckOptions) -> Result<ExitCode> {
    let settings = driver.settings();
    let output = driver.value("o").unwrap_or("-".into());
    let (output, reproducer) = (Path::new(&output), driver.value("mlir-pass-pipeline-crash-reproducer"));
    // As with `mlir-opt`, MLIR may be rewritten in place. Any other input would be lost.
    let is_imported = imports::is_imported(name, source);
    let kept = settings.irdl_file.as_deref().into_iter().chain(is_imported.then_some(&*settings.input));
    check_outputs(kept, reproducer.iter().map(Path::new).chain([output]))?;

    if let Some(text) = driver.value("pass-pipeline").filter(|_| !driver.was_given("no-implicit-module")) {
        // ropt's parser has the better errors, and needs no `builtin.module(...)` around the passes.
        let pipeline = Pipeline::parse(&text.to_string_lossy(), &registry, &Context::without_dialects())?;
        flags::add(driver, [format!("--pass-pipeline={pipeline}").into()])?;
    }
    let check = driver.is_on("check-each").then(|| CheckOptions {
        folder: driver.value("check-each-dir").map(Into::into),
        allows_unregistered: settings.allows_unregistered,
        ..check
    });
    let counts = driver.was_given("mlir-pass-statistics");
    // ropt prints these itself: the pipeline so that it parses back, and counts that LLVM's release builds do not keep.
    flags::add(driver, ["--dump-pass-pipeline=false", "--mlir-pass-statistics=false"].map(Into::into))?;
    // Making a compiler takes as long as a small job does.
    let compiler = (is_imported || check.is_some() || counts).then(|| compiler(registry, &settings)).transpose()?;
    let input = Input::new(name, source, &settings, compiler.as_ref().filter(|_| is_imported))?;
    let mut observer = ToolObserver::new(compiler.as_ref(), check, counts, settings.dumps_pipeline, input.failures);
    let (succeeded, printed) = driver.run(&input.name, &input.bytes, &mut observer)?;
    // The pieces that succeeded are worth seeing, but must not replace a file.
    if succeeded || output == Path::new("-") {
        write_files(&[(output, &printed)])?;
    }
    Ok(if succeeded { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// A compiler that accepts the same IR as the driver.
fn compiler(registry: Registry, settings: &Settings) -> Result<Compiler> {
    let compiler = Compiler::with_registry(registry)?;
    compiler.context().allow_unregistered_dialects(settings.allows_unregistered);
    if let Some(path) = &settings.irdl_file {
        compiler.context().load_irdl(&path.display().to_string(), &encoding_rs::UTF_8.decode(&read_file(path)?).0)?;
    }
    Ok(compiler)
}
