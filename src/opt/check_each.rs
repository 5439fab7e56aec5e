//! `--check-each`: finding the first pass that changes a result.

use std::path::PathBuf;

use ropt_ir::{Error, Location, Module, Result, Step};

use super::{Log, Tool, reproducer};
use crate::{Checker, Difference, write_files};

pub(super) struct CheckEach<'a> {
    tool: &'a Tool<'a>,
    /// From the first IR that could be executed.
    checker: Option<Checker<'a>>,
    /// The last IR that gave the right results. The same text need not be executed again.
    known_good: String,
    /// The passes that have run since then.
    unchecked: Vec<String>,
    checked: usize,
    skipped: usize,
}

impl<'a> CheckEach<'a> {
    pub fn new(tool: &'a Tool<'a>, module: &Module, log: Log) -> Result<Self> {
        let mut check =
            Self { tool, checker: None, known_good: String::new(), unchecked: Vec::new(), checked: 0, skipped: 0 };
        check.start(module).or_else(|error| check.cannot_execute("the input", error, log))?;
        Ok(check)
    }

    fn start(&mut self, module: &Module) -> Result<()> {
        self.checker = Some(Checker::new(&self.tool.compiler, module, self.tool.args.seed)?);
        self.known_good = module.to_string();
        Ok(())
    }

    pub fn after(&mut self, step: &Step, before: &Module, module: &Module, log: Log) -> Result<()> {
        let (text, subject) = (module.to_string(), format!("the IR after '{}'", step.name()));
        let Some(checker) = &self.checker else {
            self.skipped += 1;
            return self.start(module).or_else(|error| self.cannot_execute(&subject, error, log));
        };
        match if text == self.known_good { Ok(None) } else { checker.difference(module) } {
            Ok(Some(difference)) => Err(self.blame(step, &difference, before, module)),
            Ok(None) => {
                (self.known_good, self.unchecked) = (text, Vec::new());
                self.checked += 1;
                Ok(())
            }
            Err(error) => {
                self.unchecked.push(format!("'{}'", step.name()));
                self.skipped += 1;
                self.cannot_execute(&subject, error, log)
            }
        }
    }

    pub fn finish(self, log: Log) -> Result<()> {
        if self.checker.is_none() || (self.checked == 0 && self.skipped > 0) {
            return Err(Error::new("--check-each could check nothing"));
        }
        if !self.tool.must_execute {
            log(&format!("check-each: {} passes checked, {} skipped", self.checked, self.skipped));
        }
        Ok(())
    }

    fn cannot_execute(&self, subject: &str, error: Error, log: Log) -> Result<()> {
        if self.tool.must_execute {
            return Err(error.with_note(format!("so {subject} cannot be executed")));
        }
        let reason = &error.diagnostics()[0].message;
        log(&format!("warning: {subject} cannot be executed, and is not checked: {reason}"));
        Ok(())
    }

    fn blame(&self, step: &Step, difference: &Difference, before: &Module, after: &Module) -> Error {
        let file = Location::file(self.tool.args.file.display());
        let mut error = file.error(format!("pass '{}' changed the result of {difference}", step.name()));
        if !self.unchecked.is_empty() {
            error = error.with_note(format!("or else {} did, which could not be checked", self.unchecked.join(" or ")));
        }
        match self.save(step, difference, before, after) {
            Ok(folder) => error.with_note(format!(
                "the IR before and after it, the inputs and the pipeline are in {}",
                folder.display()
            )),
            Err(failure) => error.and(failure),
        }
    }

    fn save(&self, step: &Step, difference: &Difference, before: &Module, after: &Module) -> Result<PathBuf> {
        let args = self.tool.args;
        let folder = match &args.check_each_dir {
            Some(folder) => std::fs::create_dir_all(folder).map(|()| folder.clone()),
            None => tempfile::Builder::new().prefix("ropt-check-").tempdir().map(|folder| folder.keep()),
        };
        let folder = folder.map_err(|error| Error::new(format!("cannot make a folder for the reproducer: {error}")))?;
        let mut files = vec![
            (folder.join("before.mlir"), reproducer::text(args, step, before).into_bytes()),
            (folder.join("after.mlir"), after.to_string().into_bytes()),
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
