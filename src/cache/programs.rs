//! The cache's entries for whole programs.
//!
//! With all its kernels cached, a model would still be rewritten and scheduled, and its host code compiled. So a
//! program's library is kept too, under the hash of the program, the passes and this machine's description.
//!
//! An entry has the length of a summary, the summary, and then the library. The summary is an empty MLIR module with
//! the attributes of the compiled one, which say all that a caller needs to know of it.

use ropt_dialects::func;
use ropt_ir::{Attr, Builder, Context, Diagnostic, Location, Module, Op, Pipeline, Result, Severity, Type};

use super::{Cache, Key};
use crate::Compiler;

/// The warnings and remarks of the compile, so that a later one can repeat them.
const DIAGNOSTICS: &str = "ropt.diagnostics";
const SEVERITIES: [Severity; 3] = [Severity::Warning, Severity::Remark, Severity::Note];

/// One program's place in a cache.
pub(crate) struct ProgramEntry {
    cache: Cache,
    key: Key,
}

impl ProgramEntry {
    pub fn new(cache: &Cache, compiler: &Compiler, program: &Module, pipeline: &Pipeline) -> Result<Option<Self>> {
        // This is the one pass that looks at the machine.
        let mut host = Module::new(compiler.context(), &Location::default());
        compiler.pipeline("ropt-x86-target")?.run(&mut host)?;
        let mut hasher = blake3::Hasher::new();
        program.write_bytecode(&mut |piece| _ = hasher.update(piece))?;
        let program = hasher.finalize();
        Ok(Key::of(format!("{program} {pipeline} {host}").as_bytes()).map(|key| Self { cache: cache.clone(), key }))
    }

    /// The summary and the library, if they are there. Reports the diagnostics of the compile that made them.
    pub fn load(&self, context: &Context) -> Option<(Module, Vec<u8>)> {
        let contents = self.cache.get(self.key)?;
        let (length, rest) = contents.split_first_chunk()?;
        let (summary, library) = rest.split_at_checked(usize::from_le_bytes(*length))?;
        let mut summary = Module::parse(context, "", summary).ok()?;
        let diagnostics = summary.edit(|root| Ok(root.attr(DIAGNOSTICS))).ok()??;
        diagnostics.as_array()?.iter().filter_map(read_diagnostic).for_each(|diagnostic| context.report(diagnostic));
        Some((summary, library.to_vec()))
    }

    pub fn store(&self, summary: &[u8], library: &[&[u8]]) {
        // The kernels' entries have already given a remark if the cache cannot be written.
        let _ = self.cache.put(self.key, &[&[&summary.len().to_le_bytes(), summary], library].concat());
    }
}

/// The summary of a compiled module. It declares the module's functions that start with `symbol`.
pub(crate) fn summary(root: Op, symbol: &str, diagnostics: &[Diagnostic]) -> Result<Vec<u8>> {
    let mut summary = Module::new(root.context(), &root.location());
    summary.edit(|new| {
        for (name, value) in root.attrs().into_iter().filter(|(name, _)| name.starts_with("ropt.")) {
            new.set_attr(&name, value);
        }
        new.set_attr(DIAGNOSTICS, Attr::from_iter(diagnostics.iter().map(write_diagnostic)));
        for name in root.body().ops().into_iter().map(func::name).filter(|name| name.starts_with(symbol)) {
            func::declare(Builder::at_end(new.body()), &name, Type::Function(Vec::new(), Vec::new()));
        }
        Ok(())
    })?;
    summary.try_to_bytecode()
}

fn write_diagnostic(Diagnostic { severity, location, message, .. }: &Diagnostic) -> Attr {
    let severity = SEVERITIES.iter().position(|known| known == severity).unwrap_or(0) as i64;
    let numbers = [severity, location.line.into(), location.column.into()].map(Attr::from);
    [&*location.file, message].map(Attr::from).into_iter().chain(numbers).collect()
}

fn read_diagnostic(attr: &Attr) -> Option<Diagnostic> {
    let [file, message, severity, line, column] = attr.as_array()? else { return None };
    let location =
        Location { file: file.as_str()?.into(), line: line.as_int()? as u32, column: column.as_int()? as u32 };
    Some(Diagnostic::new(*SEVERITIES.get(severity.as_int()? as usize)?, location, message.as_str()?))
}
