//! The flags that an `-opt` tool has beside `mlir-opt`'s, and those that they stand for.

use std::ffi::OsString;
use std::path::Path;

use ropt_ir::driver::{Driver, Flag};
use ropt_ir::{Error, Result};

use super::run_lines;

pub(super) const OVERVIEW: &str = "Runs passes on MLIR, HLO or LLVM IR, and prints the result.\n";

pub(super) const OWN: &[Flag] = &[
    Flag { name: "o", value: "filename", help: "Where to write" },
    Flag {
        name: "check-each",
        value: "",
        help: "Execute the IR after every pass, and stop at the first that changes a result",
    },
    Flag { name: "seed", value: "number", help: "The seed of the inputs for --check-each" },
    Flag {
        name: "check-each-dir",
        value: "folder",
        help: "Where --check-each leaves the IR, inputs and pipeline of a failure; without it, a new temporary folder",
    },
    Flag {
        name: "reproducer",
        value: "filename",
        help: "If a pass fails or crashes, leave it and its input in this file",
    },
];

/// The command line, with an `=` after each flag whose value upstream accepts only in that form.
pub(super) fn command_line() -> Vec<OsString> {
    let (mut given, mut words) = (crate::arguments().into_iter(), Vec::new());
    while let Some(mut word) = given.next() {
        let name = word.to_str().filter(|word| word.starts_with('-')).map(|flag| flag.trim_start_matches('-'));
        if matches!(name, Some("mlir-print-ir-before" | "mlir-print-ir-after")) {
            word.extend(["=".into(), given.next().unwrap_or_default()]);
        }
        words.push(word);
    }
    words
}

/// Acts as if the command line had these flags at its end.
pub(super) fn add(driver: &Driver, flags: impl IntoIterator<Item = OsString>) -> Result<()> {
    let words: Vec<OsString> = crate::arguments().into_iter().take(1).chain(flags).collect();
    if driver.parse(&words, OVERVIEW) { Ok(()) } else { Err(Error::new("the flags cannot be used")) }
}

/// Adds the flags that others imply, checks those that upstream does not, and returns the seed.
pub(super) fn complete(driver: &Driver, name: &str, source: &[u8]) -> Result<u64> {
    // All passes' flags are one list to LLVM, so any of them tells whether one was given.
    if driver.was_given("pass-pipeline") && driver.was_given("cse") {
        return Err(Error::new("give passes in --pass-pipeline or as flags, not both"));
    }
    // `--check-each` records its command in a `// RUN:` line, since MLIR's own format has no room for a seed.
    let has_upstream_format = || String::from_utf8_lossy(source).contains("mlir_reproducer");
    if driver.was_given("run-reproducer")
        && !has_upstream_format()
        && let Ok(lines) = run_lines(name, source)
    {
        add(driver, lines[0][0].arguments.iter().filter(|word| *word != "%s").map(Into::into))?;
    }
    if let Some(file) = driver.value("reproducer") {
        let path = Path::new(&file);
        if path == Path::new("-") || (path.exists() && !path.is_file()) {
            return Err(Error::new(format!("the reproducer '{}' must be an ordinary file", path.display())));
        }
        let flags = [
            "--mlir-pass-pipeline-local-reproducer",
            "--mlir-disable-threading",
            "--mlir-pass-pipeline-crash-reproducer",
        ];
        add(driver, flags.map(Into::into).into_iter().chain([file]))?;
    }
    if driver.was_given("mlir-print-ir-after-change") && !driver.was_given("mlir-print-ir-after") {
        add(driver, ["--mlir-print-ir-after-all".into()])?;
    }
    let seed = driver.value("seed").unwrap_or("0".into());
    seed.to_string_lossy()
        .parse()
        .map_err(|_| Error::new(format!("--seed needs a whole number, not '{}'", seed.display())))
}
