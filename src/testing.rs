//! Tests of passes. A snapshot shows what a pass does, and execution shows that it is right, so each test has both.
//!
//! Snapshots are [insta](https://insta.rs)'s: review new ones with `cargo insta review`, or accept them all by
//! running the tests with `INSTA_UPDATE=always`.

mod folder;
mod rules;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use libtest_mimic::{Arguments, Failed, Trial};
use ropt_ir::{Error, Registry, Result};

pub use self::rules::{check_rewrite, check_rule};
use crate::Compiler;
use crate::opt::{CheckEach, CheckOptions, run_opt};
use crate::tool::on_deep_stack;

const NO_EXECUTION: &str = "// NO-EXECUTION:";

/// Runs `pipeline` on IR text, executes the IR before and after each pass, and compares the final IR and any remarks
/// with the snapshot `tests/snapshots/NAME.snap` of the crate under test.
///
/// Panics if a pass fails or changes a result, or if the snapshot differs. IR that cannot be executed must say why, in
/// a line that starts with `// NO-EXECUTION:`.
#[track_caller]
pub fn check_pipeline(registry: Registry, name: &str, source: &str, pipeline: &str) {
    let text = on_deep_stack(|| checked_output(registry, name, source, pipeline));
    let package = PathBuf::from(std::env::var_os("CARGO_MANIFEST_DIR").unwrap_or_default());
    assert_snapshot(&package.join("tests/snapshots"), name, &text.unwrap_or_else(|error| panic!("{error}")));
}

/// The `main` of a test binary with `harness = false`: one test for each `.mlir` or `.hlo` file under `folder`.
///
/// Each file has lines like `// RUN: ropt-opt %s --pass-pipeline='...'`, and is checked as [`check_pipeline`] does,
/// against the snapshot beside it. A command that starts with `not` must fail, and its error is the snapshot. One that
/// ends in `| FileCheck %s` is checked by the file's `// CHECK:` lines instead of a snapshot.
pub fn folder_main(registry: Registry, folder: impl AsRef<Path>) -> ExitCode {
    if std::env::var_os(folder::AS_TOOL).is_some() {
        return run_opt(registry, true);
    }
    let (folder, mut trials) = (folder.as_ref(), Vec::new());
    for entry in walkdir::WalkDir::new(folder).sort_by_file_name() {
        let path = entry.unwrap_or_else(|error| panic!("cannot list the tests: {error}")).into_path();
        if path.extension().is_some_and(|extension| extension == "mlir" || extension == "hlo") {
            let name = path.strip_prefix(folder).unwrap_or(&path).display().to_string();
            trials.push(Trial::test(name, move || check_file(&path).map_err(Failed::from)));
        }
    }
    assert!(!trials.is_empty(), "{} has no .mlir or .hlo file", folder.display());
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}

fn check_file(path: &Path) -> Result<()> {
    let path = std::path::absolute(path).map_err(Error::new)?;
    if let Some(text) = folder::transcript(&path)? {
        assert_snapshot(&path.with_file_name(""), &path.file_stem().unwrap_or_default().to_string_lossy(), &text);
    }
    Ok(())
}

fn is_exempt(source: &[u8]) -> bool {
    String::from_utf8_lossy(source).lines().any(|line| line.trim().starts_with(NO_EXECUTION))
}

/// The warnings and remarks, and then the final IR.
fn checked_output(registry: Registry, name: &str, source: &str, pipeline: &str) -> Result<String> {
    let compiler = Compiler::with_registry(registry)?;
    let (pipeline, mut module) = (compiler.pipeline(pipeline)?, compiler.parse(name, source)?);
    let options =
        (!is_exempt(source.as_bytes())).then(|| CheckOptions { must_execute: true, ..CheckOptions::new(name) });
    let mut check = options.map(|options| CheckEach::new(&compiler, options, module.clone())).transpose()?;
    for step in pipeline.steps() {
        step.run(&mut module)?;
        check.iter_mut().try_for_each(|check| check.after(step, module.clone()))?;
    }
    check.map_or(Ok(()), CheckEach::finish)?;
    let messages: String = compiler.context().take_diagnostics().iter().map(|it| format!("{it}\n")).collect();
    Ok(format!("{messages}{module}\n"))
}

fn assert_snapshot(folder: &Path, name: &str, text: &str) {
    let mut settings = insta::Settings::clone_current();
    settings.set_snapshot_path(folder);
    settings.set_prepend_module_to_snapshot(false);
    settings.set_omit_expression(true);
    settings.bind(|| insta::assert_snapshot!(name, text));
}
