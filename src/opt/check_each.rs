//! `--check-each`: finding the first pass that changes a result.

use std::path::PathBuf;

use itertools::Itertools;
use ropt_ir::{Error, Location, Module, PrintOptions, Result, Step};

use super::run_lines::RUN;
use crate::{Checker, Compiler, Difference, print_message, write_files};

#[derive(Clone, Default)]
pub(crate) struct CheckOptions {
    pub file: String,
    pub seed: u64,
    /// Where to leave the files of a failure.
    pub folder: Option<PathBuf>,
    pub allows_unregistered: bool,
    /// Whether IR that cannot be executed is an error, and not only a warning.
    pub must_execute: bool,
}

impl CheckOptions {
    pub fn new(file: &str) -> Self {
        Self { file: file.into(), ..Self::default() }
    }
}

pub(crate) struct CheckEach<'c> {
    compiler: &'c Compiler,
    options: CheckOptions,
    /// From the first IR that could be executed.
    checker: Option<Checker<'c>>,
    /// The IR before the pass that runs next.
    latest: Module,
    /// The last IR that gave the right results. The same bytes need not be executed again.
    known_good: Vec<u8>,
    /// The passes that have run since then.
    unchecked: Vec<String>,
    checked: usize,
    skipped: usize,
}

impl<'c> CheckEach<'c> {
    pub fn new(compiler: &'c Compiler, options: CheckOptions, input: Module) -> Result<Self> {
        let (checker, known_good, unchecked, checked, skipped) = Default::default();
        let mut check = Self { compiler, options, checker, latest: input, known_good, unchecked, checked, skipped };
        check.start().or_else(|error| check.cannot_execute("the input", error))?;
        Ok(check)
    }

    fn start(&mut self) -> Result<()> {
        self.checker = Some(Checker::new(self.compiler, &self.latest, self.options.seed)?);
        self.known_good = self.latest.try_to_bytecode()?;
        Ok(())
    }

    pub fn after(&mut self, step: &Step, module: Module) -> Result<()> {
        let (bytes, subject) = (module.try_to_bytecode()?, format!("the IR after '{}'", step.name()));
        let before = std::mem::replace(&mut self.latest, module);
        let Some(checker) = &self.checker else {
            self.skipped += 1;
            return self.start().or_else(|error| self.cannot_execute(&subject, error));
        };
        match if bytes == self.known_good { Ok(None) } else { checker.difference(&self.latest) } {
            Ok(Some(difference)) => Err(self.blame(step, &difference, &before)),
            Ok(None) => {
                (self.known_good, self.unchecked) = (bytes, Vec::new());
                self.checked += 1;
                Ok(())
            }
            Err(error) => {
                self.unchecked.push(format!("'{}'", step.name()));
                self.skipped += 1;
                self.cannot_execute(&subject, error)
            }
        }
    }

    pub fn finish(self) -> Result<()> {
        if self.checker.is_none() || (self.checked == 0 && self.skipped > 0) {
            return Err(Location::file(&self.options.file).error("--check-each could check nothing"));
        }
        if !self.options.must_execute {
            print_message(format_args!("check-each: {} passes checked, {} skipped", self.checked, self.skipped));
        }
        Ok(())
    }

    fn cannot_execute(&self, subject: &str, error: Error) -> Result<()> {
        if self.options.must_execute {
            return Err(error.with_note(format!("so {subject} cannot be executed")));
        }
        let reason = &error.diagnostics()[0].message;
        print_message(format_args!("warning: {subject} cannot be executed, and is not checked: {reason}"));
        Ok(())
    }

    fn blame(&self, step: &Step, difference: &Difference, before: &Module) -> Error {
        let file = Location::file(&self.options.file);
        let mut error = file.error(format!("pass '{}' changed the result of {difference}", step.name()));
        if !self.unchecked.is_empty() {
            error = error.with_note(format!("or else {} did, which could not be checked", self.unchecked.join(" or ")));
        }
        match self.save(step, difference, before) {
            Ok(folder) => error.with_note(format!(
                "the IR before and after it, the inputs and the pipeline are in {}",
                folder.display()
            )),
            Err(failure) => error.and(failure),
        }
    }

    /// The IR with the command that checks one pass on it.
    fn reproducer(&self, step: &Step, module: &Module) -> String {
        let flags = [
            Some(format!("--pass-pipeline=builtin.module({step})").replace(['\n', '\r'], " ")),
            self.options.allows_unregistered.then(|| "--allow-unregistered-dialect".into()),
            Some("--check-each".into()),
            Some(format!("--seed={}", self.options.seed)),
        ];
        let flags = flags.iter().flatten().filter_map(|flag| shlex::try_quote(flag).ok()).join(" ");
        let mut options = PrintOptions::default();
        options.locations = true;
        format!("{RUN} ropt-opt %s {flags}\n{}", module.print(options))
    }

    fn save(&self, step: &Step, difference: &Difference, before: &Module) -> Result<PathBuf> {
        let folder = match &self.options.folder {
            Some(folder) => std::fs::create_dir_all(folder).map(|()| folder.clone()),
            None => tempfile::Builder::new().prefix("ropt-check-").tempdir().map(|folder| folder.keep()),
        };
        let folder = folder.map_err(|error| Error::new(format!("cannot make a folder for the reproducer: {error}")))?;
        let mut files = vec![
            (folder.join("before.mlir"), self.reproducer(step, before).into_bytes()),
            (folder.join("after.mlir"), self.latest.to_string().into_bytes()),
            (folder.join("pipeline.txt"), format!("builtin.module({step})\n").into_bytes()),
        ];
        for (position, array) in difference.inputs.iter().enumerate() {
            let mut bytes = Vec::new();
            array.write_npy(&mut bytes).map_err(Error::new)?;
            files.push((folder.join(format!("input{position}.npy")), bytes));
        }
        write_files(&files.iter().map(|(path, bytes)| (path.as_path(), &bytes[..])).collect::<Vec<_>>())?;
        Ok(folder)
    }
}
