//! The MLIR context, with the dialects it knows and the diagnostics it has gathered.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::{Rc, Weak};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use indexmap::IndexMap;
use itertools::Itertools;
use melior::ContextRef;
use melior::diagnostic::{DiagnosticHandlerId, DiagnosticSeverity};
use melior::dialect::DialectRegistry;
use mlir_sys::*;

use crate::bridge::{bridge_dialect_definition, bridge_emit, bridge_has_declared_dialects};
use crate::convert::{LargeConstants, read_location, write_location};
use crate::ffi::string_ref;
use crate::pipeline::PassManagers;
use crate::{Diagnostic, Dialect, Error, OpDefinition, Registry, Result, Severity, Tasks, crash};

/// Holds the dialects that modules may use. Clones share one context, which stays on its thread.
#[derive(Clone)]
pub struct Context(Rc<Shared>);

struct Shared {
    /// First, since they must be dropped before the context.
    pass_managers: PassManagers,
    view: ContextRef<'static>,
    /// `None` for a context that upstream's driver or language server has made.
    owner: Option<melior::Context>,
    diagnostics: Arc<Mutex<Vec<Diagnostic>>>,
    /// Whether MLIR's diagnostics end up in that list.
    is_collecting: Cell<bool>,
    dialects: RefCell<Vec<&'static Dialect>>,
    /// The names of the dialects that were asked for, and what came of it.
    loaded: RefCell<HashMap<String, Loaded>>,
    modules: Cell<isize>,
    has_allowed_unregistered: Cell<bool>,
    extensions: RefCell<Vec<Arc<dyn Any + Send + Sync>>>,
    parsed_attributes: RefCell<HashMap<String, MlirAttribute>>,
    parsed_types: RefCell<HashMap<String, MlirType>>,
    large_constants: LargeConstants,
    statistics: RefCell<IndexMap<String, u64>>,
    tasks: Tasks,
}

#[derive(Clone, Copy)]
enum Loaded {
    Missing,
    Upstream,
    Declared(&'static Dialect),
}

thread_local! {
    /// This thread's contexts, so that a hook finds the one that MLIR calls it in.
    static CONTEXTS: RefCell<Vec<Weak<Shared>>> = const { RefCell::new(Vec::new()) };
}

/// Whether a hook has had a fault in a context that upstream's driver owns.
pub(crate) static FOREIGN_FAULTS: AtomicBool = AtomicBool::new(false);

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

        let context = Self::with(mlir.to_raw(), Some(mlir));
        context.collect_diagnostics();
        context
    }

    /// A context that is quick to make, and good only for parsing a [`Pipeline`](crate::Pipeline).
    #[doc(hidden)]
    pub fn without_dialects() -> Self {
        let mlir = melior::Context::new_with_threading(false);
        Self::with(mlir.to_raw(), Some(mlir))
    }

    fn with(raw: MlirContext, owner: Option<melior::Context>) -> Self {
        let shared = Rc::new(Shared {
            pass_managers: PassManagers::default(),
            // SAFETY: the context is owned here, or else `lend` makes sure that it outlives this struct.
            view: unsafe { ContextRef::from_raw(raw) },
            owner,
            diagnostics: Arc::default(),
            is_collecting: false.into(),
            dialects: RefCell::default(),
            loaded: RefCell::default(),
            modules: 0.into(),
            has_allowed_unregistered: false.into(),
            extensions: RefCell::default(),
            parsed_attributes: RefCell::default(),
            parsed_types: RefCell::default(),
            large_constants: LargeConstants::default(),
            statistics: RefCell::default(),
            tasks: Tasks::default(),
        });
        CONTEXTS.with_borrow_mut(|all| {
            all.retain(|other| other.strong_count() > 0);
            all.push(Rc::downgrade(&shared));
        });
        Self(shared)
    }

    fn collect_diagnostics(&self) -> DiagnosticHandlerId {
        let sink = Arc::clone(&self.0.diagnostics);
        self.0.is_collecting.set(true);
        self.melior().attach_diagnostic_handler(move |diagnostic| {
            let notes = (0..diagnostic.note_count()).filter_map(|index| diagnostic.note(index).ok());
            let all = [read_diagnostic(&diagnostic)].into_iter().chain(notes.map(|note| read_diagnostic(&note)));
            // MLIR attaches the whole op to each error, which buries the message.
            let useful = all.filter(|diagnostic| !diagnostic.message.starts_with("see current operation"));
            sink.lock().expect("no holder panics").extend(useful);
            true
        })
    }

    pub(crate) fn of_this_thread(raw: MlirContext) -> Option<Self> {
        CONTEXTS.with_borrow(|all| all.iter().filter_map(Weak::upgrade).map(Self).find(|it| it.raw().ptr == raw.ptr))
    }

    /// Lends a hook the context that MLIR calls it in.
    ///
    /// # Safety
    /// The context must be alive, and no other thread may use it meanwhile.
    pub(crate) unsafe fn lend<T>(raw: MlirContext, work: impl FnOnce(&Self) -> T) -> T {
        if let Some(context) = Self::of_this_thread(raw) {
            return work(&context);
        }
        let context = Self::with(raw, None);
        let result = work(&context);
        context.emit(&context.take_diagnostics());
        if Rc::strong_count(&context.0) > 1 {
            eprintln!("error: a pass or a hook has kept a Context or a Module, which the tool is about to free");
            std::process::abort();
        }
        result
    }

    /// As [`Context::lend`], for a pass under upstream's driver. The context acts as one from [`Registry::context`],
    /// and the driver gets the diagnostics at the end.
    pub(crate) unsafe fn lend_with_registry<T>(
        raw: MlirContext,
        registry: &Registry,
        work: impl FnOnce(&Self) -> Result<T>,
    ) -> Option<T> {
        let collected = |context: &Self| {
            context.0.dialects.replace(registry.dialects().to_vec());
            context.set_extensions(registry);
            let (was_collecting, handler) = (context.0.is_collecting.get(), context.collect_diagnostics());
            let result = work(context);
            context.melior().detach_diagnostic_handler(handler);
            context.0.is_collecting.set(was_collecting);
            context.emit(&context.take_diagnostics());
            result.map_err(|error| context.emit(error.diagnostics())).ok()
        };
        // SAFETY: passed on from the caller.
        unsafe { Self::lend(raw, collected) }
    }

    /// Hands diagnostics to MLIR's handler.
    pub(crate) fn emit(&self, diagnostics: &[Diagnostic]) {
        if self.0.owner.is_none() && diagnostics.iter().any(crash::is_fault) {
            FOREIGN_FAULTS.store(true, Ordering::SeqCst);
        }
        for group in diagnostics.chunk_by(|_, next| next.severity == Severity::Note) {
            // A note without a place only explains the error before it, so `--verify-diagnostics` need not see it.
            let is_aside = |it: &&Diagnostic| {
                it.severity == Severity::Note && it.location.line == 0 && !self.0.is_collecting.get()
            };
            let (asides, parts): (Vec<_>, Vec<_>) = group.iter().partition(is_aside);
            let places = parts.iter().map(|part| write_location(self, &part.location)).collect_vec();
            let messages = parts.iter().map(|part| string_ref(&part.message)).collect_vec();
            let severity = match group[0].severity {
                Severity::Error => MlirDiagnosticSeverity_MlirDiagnosticError,
                Severity::Warning => MlirDiagnosticSeverity_MlirDiagnosticWarning,
                Severity::Remark | Severity::Note => MlirDiagnosticSeverity_MlirDiagnosticRemark,
            };
            if !parts.is_empty() {
                // SAFETY: both lists have that length, and the places are of this context.
                unsafe { bridge_emit(severity, places.as_ptr(), messages.as_ptr(), parts.len()) };
            }
            asides
                .iter()
                .for_each(|aside| _ = std::io::Write::write_fmt(&mut std::io::stderr(), format_args!("{aside}\n")));
        }
    }

    /// Runs `work`, and drops all that MLIR reports meanwhile.
    pub(crate) fn silently<T>(&self, work: impl FnOnce() -> T) -> T {
        let (handler, result) = (self.melior().attach_diagnostic_handler(|_| true), work());
        self.melior().detach_diagnostic_handler(handler);
        result
    }

    /// Makes a dialect's ops, types and attributes known. Fails if its declaration is faulty or its name is taken.
    pub fn load_dialect(&self, dialect: &'static Dialect) -> Result<()> {
        if self.dialects().iter().any(|known| std::ptr::eq(*known, dialect)) {
            return Ok(());
        }
        let registry = DialectRegistry::new();
        crate::dialect::register(dialect, &registry)?;
        self.check_no_unknown_ops(dialect.name)?;
        if !matches!(self.load(dialect.name), Loaded::Missing) {
            return Err(Error::new(format!("two dialects are called '{}'", dialect.name)));
        }
        self.melior().append_dialect_registry(&registry);
        self.0.loaded.borrow_mut().remove(dialect.name);
        self.0.dialects.borrow_mut().push(dialect);
        // It is loaded when it is first used, since from then on MLIR runs without threads.
        Ok(())
    }

    /// When MLIR loads a dialect, it frees what it had noted about unknown ops of the same names.
    fn check_no_unknown_ops(&self, dialect: &str) -> Result<()> {
        let was_missed = matches!(self.0.loaded.borrow().get(dialect), Some(Loaded::Missing));
        match self.0.owner.is_none()
            || (self.0.modules.get() > 0 && (was_missed || self.0.has_allowed_unregistered.get()))
        {
            true => Err(Error::new(format!("load '{dialect}' before making modules that may hold unknown ops"))),
            false => Ok(()),
        }
    }

    /// Loads the dialects that an IRDL file describes.
    pub fn load_irdl(&self, name: &str, text: &str) -> Result<()> {
        let module = crate::Module::parse(self, name, text.as_bytes())?;
        for dialect in module.root().find("irdl.dialect") {
            let name = dialect.attr("sym_name").as_ref().and_then(crate::Attr::as_str).unwrap_or_default().to_owned();
            self.count_module(-1);
            let is_safe = self.check_no_unknown_ops(&name);
            self.count_module(1);
            is_safe?;
            if !matches!(self.load(&name), Loaded::Missing) {
                return Err(dialect.error(format!("two dialects are called '{name}'")));
            }
            self.0.loaded.borrow_mut().remove(&name);
        }
        // SAFETY: the module is alive and valid.
        let outcome = unsafe { mlirLoadIRDLDialects(mlirModuleFromOperation(module.to_raw())) };
        self.check(outcome.value != 0, "the IRDL dialects could not be loaded")
    }

    /// The dialects given to [`Context::load_dialect`].
    pub fn dialects(&self) -> Vec<&'static Dialect> {
        self.0.dialects.borrow().clone()
    }

    pub(crate) fn count_module(&self, change: isize) {
        self.0.modules.set(self.0.modules.get() + change);
    }

    pub(crate) fn set_extensions(&self, registry: &Registry) {
        self.0.extensions.replace(registry.extensions.0.to_vec());
    }

    /// The values of type `T` that its registry was [extended](Registry::extend) with.
    pub fn extensions<T: Any + Send + Sync>(&self) -> Vec<Arc<T>> {
        self.0.extensions.borrow().iter().filter_map(|extension| Arc::clone(extension).downcast().ok()).collect()
    }

    /// Whether ops of unknown dialects are accepted.
    pub fn allow_unregistered_dialects(&self, allow: bool) {
        self.0.has_allowed_unregistered.set(self.0.has_allowed_unregistered.get() || allow);
        self.melior().set_allow_unregistered_dialects(allow);
    }

    /// Whether upstream passes may work on several functions at once. Off by default, and from the first use of a
    /// dialect that is declared in Rust, whose hooks may read the whole module.
    pub fn enable_threads(&self, enable: bool) {
        // SAFETY: the context is alive.
        if self.0.owner.is_some() && !unsafe { bridge_has_declared_dialects(self.raw()) } {
            self.melior().enable_multi_threading(enable);
        }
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
        self.declared_dialect(op_name.split_once('.')?.0)?.operations().find(|op| op.name == op_name)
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

    /// Fails if a hook of a dialect has had a fault, which MLIR goes on from.
    pub(crate) fn check_hooks(&self) -> Result<()> {
        let has_fault = self.0.diagnostics.lock().expect("no holder panics").iter().any(crash::is_fault);
        self.check(!has_fault, "")
    }

    fn load(&self, name: &str) -> Loaded {
        if let Some(&known) = self.0.loaded.borrow().get(name) {
            return known;
        }
        // SAFETY: the context is alive, the dialect is asked only if it exists, and its definition is null or static.
        let loaded = unsafe {
            match mlirContextGetOrLoadDialect(self.raw(), string_ref(name)) {
                dialect if dialect.ptr.is_null() => Loaded::Missing,
                dialect => bridge_dialect_definition(dialect).as_ref().map_or(Loaded::Upstream, Loaded::Declared),
            }
        };
        *self.0.loaded.borrow_mut().entry(name.to_owned()).or_insert(loaded)
    }

    pub(crate) fn declared_dialect(&self, name: &str) -> Option<&'static Dialect> {
        if let Loaded::Declared(dialect) = self.load(name) { Some(dialect) } else { None }
    }

    /// Loads the dialect of an op, without which MLIR would treat the op as unknown.
    pub(crate) fn load_dialect_of(&self, op_name: &str) {
        self.load(op_name.split('.').next().unwrap_or_default());
    }

    pub(crate) fn parsed_attributes(&self) -> &RefCell<HashMap<String, MlirAttribute>> {
        &self.0.parsed_attributes
    }

    pub(crate) fn parsed_types(&self) -> &RefCell<HashMap<String, MlirType>> {
        &self.0.parsed_types
    }

    pub(crate) fn large_constants(&self) -> &LargeConstants {
        &self.0.large_constants
    }

    pub(crate) fn pass_managers(&self) -> &PassManagers {
        &self.0.pass_managers
    }

    pub(crate) fn melior(&self) -> &melior::Context {
        // SAFETY: the reference lives no longer than the view, which lives no longer than the context.
        unsafe { self.0.view.to_ref() }
    }

    pub(crate) fn raw(&self) -> MlirContext {
        self.melior().to_raw()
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
