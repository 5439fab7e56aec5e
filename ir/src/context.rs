//! The MLIR context, with the dialects it knows and the diagnostics it has gathered.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::sync::{Arc, Mutex};

use indexmap::IndexMap;
use melior::diagnostic::DiagnosticSeverity;
use melior::dialect::DialectRegistry;
use mlir_sys::{MlirAttribute, MlirContext};

use crate::convert::read_location;
use crate::{Diagnostic, Dialect, Error, OpDefinition, Result, Severity, Tasks};

/// Holds the dialects that modules may use. Clones share one context, which stays on its thread.
#[derive(Clone)]
pub struct Context(Rc<Shared>);

struct Shared {
    mlir: melior::Context,
    diagnostics: Arc<Mutex<Vec<Diagnostic>>>,
    loaded: RefCell<HashSet<String>>,
    definitions: RefCell<IndexMap<&'static str, &'static OpDefinition>>,
    parsed_attributes: RefCell<HashMap<String, MlirAttribute>>,
    statistics: RefCell<IndexMap<String, u64>>,
    tasks: Tasks,
}

impl Default for Context {
    fn default() -> Self {
        Self::new()
    }
}

impl Context {
    /// A context that knows every upstream dialect.
    pub fn new() -> Self {
        let registry = DialectRegistry::new();
        melior::utility::register_all_dialects(&registry);
        let mlir = melior::Context::new_with_registry(&registry, false);
        melior::utility::register_all_llvm_translations(&mlir);
        melior::utility::register_all_passes();

        let diagnostics = Arc::<Mutex<Vec<Diagnostic>>>::default();
        let sink = Arc::clone(&diagnostics);
        mlir.attach_diagnostic_handler(move |diagnostic| {
            let notes = (0..diagnostic.note_count()).filter_map(|index| diagnostic.note(index).ok());
            let all = [read_diagnostic(&diagnostic)].into_iter().chain(notes.map(|note| read_diagnostic(&note)));
            // MLIR attaches the whole op to each error, which buries the message.
            let useful = all.filter(|diagnostic| !diagnostic.message.starts_with("see current operation"));
            sink.lock().expect("no holder panics").extend(useful);
            true
        });
        Self(Rc::new(Shared {
            mlir,
            diagnostics,
            loaded: RefCell::default(),
            definitions: RefCell::default(),
            parsed_attributes: RefCell::default(),
            statistics: RefCell::default(),
            tasks: Tasks::default(),
        }))
    }

    /// Makes a dialect's ops known to the parser and the verifier.
    pub fn load_dialect(&self, dialect: &'static Dialect) -> Result<()> {
        self.load_irdl(dialect.name, &dialect.irdl())?;
        self.0.definitions.borrow_mut().extend(dialect.ops.iter().map(|op| (op.name, op)));
        Ok(())
    }

    /// Loads the dialects that an IRDL file describes.
    pub fn load_irdl(&self, name: &str, text: &str) -> Result<()> {
        let module = crate::Module::parse(self, name, text.as_bytes())?;
        self.check(melior::utility::load_irdl_dialects(module.melior()), "the IRDL dialects could not be loaded")
    }

    /// Whether ops of unknown dialects are accepted.
    pub fn allow_unregistered_dialects(&self, allow: bool) {
        self.0.mlir.set_allow_unregistered_dialects(allow);
    }

    /// Whether upstream passes may work on several functions at once. Off by default.
    pub fn enable_threads(&self, enable: bool) {
        self.0.mlir.enable_multi_threading(enable);
    }

    /// Records a warning or a remark.
    pub fn report(&self, diagnostic: Diagnostic) {
        self.0.diagnostics.lock().expect("no holder panics").push(diagnostic);
    }

    /// Removes and returns the warnings and remarks so far.
    pub fn take_diagnostics(&self) -> Vec<Diagnostic> {
        std::mem::take(&mut self.0.diagnostics.lock().expect("no holder panics"))
    }

    /// Runs `work`, and forgets the warnings, remarks and counts that it adds.
    pub fn quietly<T>(&self, work: impl FnOnce() -> T) -> T {
        let (diagnostics, statistics) = (self.take_diagnostics(), self.0.statistics.take());
        let result = work();
        *self.0.diagnostics.lock().expect("no holder panics") = diagnostics;
        self.0.statistics.replace(statistics);
        result
    }

    /// Where long work reports its progress.
    pub fn tasks(&self) -> &Tasks {
        &self.0.tasks
    }

    /// Adds to a named counter.
    pub fn count(&self, name: &str, amount: u64) {
        *self.0.statistics.borrow_mut().entry(name.to_owned()).or_default() += amount;
    }

    /// Removes and returns the counters so far.
    pub fn take_statistics(&self) -> Vec<(String, u64)> {
        self.0.statistics.take().into_iter().collect()
    }

    /// The declaration of an op of a dialect given to [`Context::load_dialect`].
    pub fn definition(&self, op_name: &str) -> Option<&'static OpDefinition> {
        self.0.definitions.borrow().get(op_name).copied()
    }

    /// Turns a failure that MLIR reported through its diagnostics into an error.
    pub fn check(&self, succeeded: bool, otherwise: &str) -> Result<()> {
        if succeeded { Ok(()) } else { Err(self.take_error(otherwise)) }
    }

    pub(crate) fn take_error(&self, otherwise: &str) -> Error {
        let mut diagnostics = self.0.diagnostics.lock().expect("no holder panics");
        match diagnostics.iter().position(|diagnostic| diagnostic.severity == Severity::Error) {
            Some(first) => Error::from_diagnostics(diagnostics.split_off(first)),
            None => Error::new(otherwise),
        }
    }

    /// Loads the dialect of an op, without which MLIR would treat the op as unknown.
    pub(crate) fn load_dialect_of(&self, op_name: &str) {
        let dialect = op_name.split('.').next().unwrap_or_default();
        if !self.0.loaded.borrow().contains(dialect) {
            self.0.mlir.get_or_load_dialect(dialect);
            self.0.loaded.borrow_mut().insert(dialect.to_owned());
        }
    }

    pub(crate) fn parsed_attributes(&self) -> &RefCell<HashMap<String, MlirAttribute>> {
        &self.0.parsed_attributes
    }

    pub(crate) fn melior(&self) -> &melior::Context {
        &self.0.mlir
    }

    pub(crate) fn raw(&self) -> MlirContext {
        self.0.mlir.to_raw()
    }
}

fn read_diagnostic(diagnostic: &melior::diagnostic::Diagnostic) -> Diagnostic {
    let severity = match diagnostic.severity() {
        DiagnosticSeverity::Error => Severity::Error,
        DiagnosticSeverity::Warning => Severity::Warning,
        DiagnosticSeverity::Remark => Severity::Remark,
        DiagnosticSeverity::Note => Severity::Note,
    };
    // SAFETY: the location belongs to the context that is reporting it.
    Diagnostic::new(severity, unsafe { read_location(diagnostic.location().to_raw()) }, diagnostic)
}
