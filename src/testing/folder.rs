//! Running a file's `// RUN:` lines. The driver's flags are global, so the test binary starts itself as the tool.

use std::io::{Read, Seek};
use std::path::Path;
use std::process::{Command, Stdio};

use ropt_ir::driver::LLVM_TOOLS;
use ropt_ir::{Error, Location, Result};

use crate::opt::{Stage, run_lines};

/// In the environment of a test binary that is to act as the tool.
pub(super) const AS_TOOL: &str = "ROPT_TEST_BINARY_IS_TOOL";

/// What the file's commands print, apart from those that end in `FileCheck`; `None` if all do.
pub(super) fn transcript(path: &Path) -> Result<Option<String>> {
    let source = crate::read_file(path)?;
    let (scratch, mut texts) = (tempfile::tempdir().map_err(Error::new)?, Vec::new());
    let case = Case { path, scratch: scratch.path(), is_executed: !super::is_exempt(&source) };
    for stages in run_lines(&path.display().to_string(), &source)? {
        let text = case.run(&stages).map_err(|error| Location::file(path.display()).error(error))?;
        texts.extend(stages.last().is_some_and(|last| !last.is_filecheck()).then_some(text));
    }
    // Snapshots name the file without its folder.
    let folder = path.with_file_name("").display().to_string();
    Ok((!texts.is_empty()).then(|| texts.join("\n// ===== next RUN line\n\n").replace(&folder, "")))
}

impl Stage {
    /// Any other program is taken to be the tool under test.
    fn is_filecheck(&self) -> bool {
        self.program == "FileCheck"
    }
}

struct Case<'p> {
    path: &'p Path,
    scratch: &'p Path,
    is_executed: bool,
}

impl Case<'_> {
    fn command(&self, stage: &Stage) -> std::io::Result<Command> {
        let places =
            [("%s", self.path), ("%S", self.path.parent().unwrap_or(self.path)), ("%t", &self.scratch.join("t"))];
        let expanded = |word: &String| {
            places.iter().fold(word.clone(), |word, (mark, path)| word.replace(mark, &path.to_string_lossy()))
        };
        let mut command = Command::new(if stage.is_filecheck() {
            Path::new(LLVM_TOOLS).join("FileCheck")
        } else {
            std::env::current_exe()?
        });
        if !stage.is_filecheck() {
            let expects_errors =
                stage.must_fail || stage.arguments.iter().any(|word| word.contains("-verify-diagnostics"));
            command.env(AS_TOOL, "1").arg("--mlir-print-op-on-diagnostic=false");
            command.args((self.is_executed && !expects_errors).then_some("--check-each"));
        }
        command.args(stage.arguments.iter().map(expanded));
        Ok(command)
    }

    /// All messages, and then the last stage's output.
    fn run(&self, stages: &[Stage]) -> Result<String, Box<dyn std::error::Error>> {
        let (mut messages, mut passed) = (String::new(), tempfile::tempfile()?);
        for stage in stages {
            let (mut command, output) = (self.command(stage)?, tempfile::tempfile()?);
            let errors = if stage.joins_streams { output.try_clone()?.into() } else { Stdio::piped() };
            let done = command
                .stdin(std::mem::replace(&mut passed, output.try_clone()?))
                .stdout(output)
                .stderr(errors)
                .output()?;
            passed.rewind()?;
            let errors = String::from_utf8_lossy(&done.stderr);
            if done.status.code() != Some(stage.must_fail.into()) {
                let expectation = if stage.must_fail { "should have failed with status 1" } else { "failed" };
                return Err(format!("{} {expectation} ({})\n{errors}", stage.program, done.status).into());
            }
            messages += &without_excerpts(&errors);
        }
        let mut output = Vec::new();
        passed.read_to_end(&mut output)?;
        Ok(messages + &String::from_utf8_lossy(&output))
    }
}

/// Diagnostics as a snapshot holds them: without the source lines, and without places that say nothing.
fn without_excerpts(errors: &str) -> String {
    let mut kept: Vec<&str> = Vec::new();
    for line in errors.lines() {
        let is_about_pipeline = kept.iter().rev().nth(1).is_some_and(|message| message.starts_with("<pipeline>"));
        match line.trim() == "^" && !is_about_pipeline {
            true => drop(kept.pop()),
            false => kept.push(line),
        }
    }
    kept.iter().map(|line| line.trim_start_matches("<unknown>:0: ").replacen(":0:0: ", ": ", 1) + "\n").collect()
}
