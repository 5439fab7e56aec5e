//! Files that say in a `// RUN:` line how to run them: reproducers and test cases alike.

use std::path::Path;

use itertools::Itertools;
use ropt_ir::{Location, Module, PrintOptions, Registry, Result, Step};

use super::Args;
use crate::write_files;

const RUN: &str = "// RUN:";

/// The IR with the command that runs one pass on it.
pub(super) fn text(args: &Args, step: &Step, module: &Module) -> String {
    let flags = [
        Some(format!("--pass-pipeline=builtin.module({step})").replace(['\n', '\r'], " ")),
        args.allow_unregistered_dialect.then(|| "--allow-unregistered-dialect".into()),
        args.check_each.then(|| "--check-each".into()),
        args.check_each.then(|| format!("--seed={}", args.seed)),
    ];
    let flags = flags.iter().flatten().filter_map(|flag| shlex::try_quote(flag).ok()).join(" ");
    let mut options = PrintOptions::default();
    options.locations = true;
    format!("{RUN} ropt-opt %s {flags}\n{}", module.print(options))
}

/// A reproducer for a pass that is about to run. It is written first, since the pass may crash the process.
pub(super) struct Pending<'a> {
    path: &'a Path,
    replaced: Option<Vec<u8>>,
}

impl<'a> Pending<'a> {
    pub fn write(path: &'a Path, args: &Args, step: &Step, module: &Module) -> Result<Self> {
        if path == Path::new("-") || (path.exists() && !path.is_file()) {
            return Err(Location::file(path.display()).error("a reproducer must be an ordinary file"));
        }
        let replaced = path.exists().then(|| crate::read_file(path)).transpose()?;
        write_files(&[(path, text(args, step, module).as_bytes())])?;
        Ok(Self { path, replaced })
    }

    /// Keeps the reproducer if the pass failed, and otherwise leaves the file as it was.
    pub fn settle(self, outcome: Result<()>) -> Result<()> {
        outcome.map_err(|error| error.with_note(format!("a reproducer is in {}", self.path.display())))?;
        match self.replaced {
            Some(bytes) => write_files(&[(self.path, &bytes)]),
            None => std::fs::remove_file(self.path).map_err(|error| Location::file(self.path.display()).error(error)),
        }
    }
}

/// One `// RUN:` line.
pub(crate) struct RunLine {
    pub args: Args,
    /// Whether it starts with `not`.
    pub must_fail: bool,
}

/// The commands in a file. A backslash continues one on the next line. The tool's name is not looked at.
pub(crate) fn run_lines(name: &str, source: &[u8], registry: &Registry) -> Result<Vec<RunLine>> {
    let (text, mut commands, mut command) = (encoding_rs::UTF_8.decode(source).0, Vec::new(), String::new());
    for (line, content) in (1..).zip(text.lines()) {
        let Some(content) = content.trim().strip_prefix(RUN) else { continue };
        command += content.trim_end_matches('\\');
        if content.ends_with('\\') {
            continue;
        }
        let here = Location { file: name.into(), line, column: 1 };
        let words = shlex::split(&std::mem::take(&mut command)).ok_or_else(|| here.error("a quote is never closed"))?;
        if words.iter().any(|word| word == "|") {
            return Err(here.error("a RUN line is one command without pipes; a snapshot checks its output"));
        }
        let must_fail = words.first().is_some_and(|word| word == "not");
        let words = words.iter().skip(must_fail.into()).map(|word| if word == "%s" { name } else { word }.into());
        let args = Args::from_words(words, registry)
            .map_err(|error| here.error(error.to_string().trim_start_matches("error: ").trim()))?;
        commands.push(RunLine { args, must_fail });
    }
    if commands.is_empty() {
        Err(Location::file(name).error(format!("there is no '{RUN}' line")))
    } else {
        Ok(commands)
    }
}

pub(super) fn recorded_args(name: &str, source: &[u8], registry: &Registry) -> Result<Args> {
    Ok(run_lines(name, source, registry)?.swap_remove(0).args)
}
