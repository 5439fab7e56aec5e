//! Tests of passes. A snapshot shows what a pass does, and execution shows that it is right, so each test has both.
//!
//! Snapshots are [insta](https://insta.rs)'s: review new ones with `cargo insta review`, or accept them all by
//! running the tests with `INSTA_UPDATE=always`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use libtest_mimic::{Arguments, Failed, Trial};
use ropt_ir::{Error, Location, Registry, Result};

use crate::opt::{Args, Tool, run_lines};
use crate::tool::on_deep_stack;

const NO_EXECUTION: &str = "// NO-EXECUTION:";

/// Runs `pipeline` on IR text, executes the IR before and after each pass, and compares the final IR and any remarks
/// with the snapshot `tests/snapshots/NAME.snap` of the crate under test.
///
/// Panics if a pass fails or changes a result, or if the snapshot differs. IR that cannot be executed must say why, in
/// a line that starts with `// NO-EXECUTION:`.
#[track_caller]
pub fn check_pipeline(registry: Registry, name: &str, source: &str, pipeline: &str) {
    let words = ["ropt-opt", name, "--pass-pipeline", pipeline].map(Into::into);
    let args = Args::from_words(words, &registry).map_err(Error::new);
    let text = args.and_then(|args| transcript(args, false, registry, name, source.as_bytes()));
    let package = PathBuf::from(std::env::var_os("CARGO_MANIFEST_DIR").unwrap_or_default());
    assert_snapshot(&package.join("tests/snapshots"), name, &text.unwrap_or_else(|error| panic!("{error}")));
}

/// The `main` of a test binary with `harness = false`: one test for each `.mlir` or `.hlo` file under `folder`.
///
/// Each file has lines like `// RUN: ropt-opt %s --pass-pipeline='...'`, and is checked as [`check_pipeline`] does,
/// against the snapshot beside it. A command that starts with `not` must fail, and its error is the snapshot.
pub fn folder_main(registry: Registry, folder: impl AsRef<Path>) -> ExitCode {
    let (folder, mut trials) = (folder.as_ref(), Vec::new());
    for entry in walkdir::WalkDir::new(folder).sort_by_file_name() {
        let path = entry.unwrap_or_else(|error| panic!("cannot list the tests: {error}")).into_path();
        if path.extension().is_some_and(|extension| extension == "mlir" || extension == "hlo") {
            let (name, registry) = (path.strip_prefix(folder).unwrap_or(&path).display().to_string(), registry.clone());
            trials.push(Trial::test(name, move || check_file(&registry, &path).map_err(Failed::from)));
        }
    }
    assert!(!trials.is_empty(), "{} has no .mlir or .hlo file", folder.display());
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}

fn check_file(registry: &Registry, path: &Path) -> Result<()> {
    let (source, name) = (crate::read_file(path)?, path.file_name().unwrap_or_default().to_string_lossy());
    let commands = run_lines(&name, &source, registry)?.into_iter();
    let texts = commands.map(|command| transcript(command.args, command.must_fail, registry.clone(), &name, &source));
    let text = texts.collect::<Result<Vec<_>>>()?.join("\n// ===== next RUN line\n\n");
    let folder = std::path::absolute(path.with_file_name("")).map_err(Error::new)?;
    assert_snapshot(&folder, &path.file_stem().unwrap_or_default().to_string_lossy(), &text);
    Ok(())
}

/// All that the command prints: its messages, and then its output.
fn transcript(mut args: Args, must_fail: bool, registry: Registry, name: &str, source: &[u8]) -> Result<String> {
    let is_exempt = String::from_utf8_lossy(source).lines().any(|line| line.trim().starts_with(NO_EXECUTION));
    args.check_each = !(is_exempt || must_fail || args.verify_diagnostics);
    on_deep_stack(move || {
        let (mut tool, mut output, mut messages) = (Tool::new(&args, registry)?, Vec::new(), String::new());
        tool.must_execute = true;
        match tool.run(name, source, &mut output, &mut |text| messages += &format!("{text}\n")) {
            Err(error) if must_fail => messages += &format!("{error}\n"),
            Ok(()) if must_fail => return Err(Location::file(name).error("the command should have failed")),
            outcome => outcome?,
        }
        Ok(messages + &String::from_utf8_lossy(&output))
    })
}

fn assert_snapshot(folder: &Path, name: &str, text: &str) {
    let mut settings = insta::Settings::clone_current();
    settings.set_snapshot_path(folder);
    settings.set_prepend_module_to_snapshot(false);
    settings.set_omit_expression(true);
    settings.bind(|| insta::assert_snapshot!(name, text));
}
