//! A program, and the rules that keep handles into it valid.

use std::cell::RefCell;
use std::fmt;

use mlir_sys::*;

use crate::convert::write_location;
use crate::{Context, Error, Location, Op, Result, Value, ffi, nesting};

/// How [`Module::print`] writes IR.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct PrintOptions {
    /// Use the generic syntax for every op.
    pub generic: bool,
    /// Include source locations.
    pub locations: bool,
    /// Leave out the elements of constants that have more than this many. The text then no longer means the same.
    pub max_elements: Option<u32>,
}

/// A `builtin.module` and everything in it.
pub struct Module {
    // Fields drop in order: live ops may use erased ones, and all need the context.
    live: melior::ir::Module<'static>,
    erased: melior::ir::Module<'static>,
    /// The first misuse of the API in the current edit. Builders record it here and go on, so they need no `Result`.
    fault: RefCell<Option<Error>>,
    context: Context,
    /// What [`Op::run_after`] has asked for.
    pub(crate) follow_ups: RefCell<Vec<String>>,
}

impl Module {
    /// An empty module.
    pub fn new(context: &Context, location: &Location) -> Self {
        // SAFETY: the location is of this context, and the new module has no other owner.
        unsafe { Self::from_raw(context, mlirModuleCreateEmpty(write_location(context, location))) }
    }

    /// # Safety
    /// `raw` must be a module of `context` with no other owner.
    unsafe fn from_raw(context: &Context, raw: MlirModule) -> Self {
        // SAFETY: the `'static` modules never leave this struct, which keeps their context alive.
        let (live, erased) = unsafe {
            let erased = mlirModuleCreateEmpty(mlirLocationUnknownGet(context.raw()));
            (melior::ir::Module::from_raw(raw), melior::ir::Module::from_raw(erased))
        };
        Self { live, erased, fault: RefCell::default(), context: context.clone(), follow_ups: RefCell::default() }
    }

    /// Parses and verifies MLIR text or bytecode. `name` is the file name in locations.
    pub fn parse(context: &Context, name: &str, source: &[u8]) -> Result<Self> {
        if !source.starts_with(b"ML\xEFR") {
            nesting::check(name, source)?;
        }
        // SAFETY: the context is alive and the text is terminated.
        let raw = ffi::with_terminated(source, |text| unsafe { mlirModuleCreateParse(context.raw(), text) });
        // MLIR's parser takes no name for the file.
        let rename = |location: &Location| {
            matches!(&*location.file, "-").then(|| Location { file: name.into(), ..location.clone() })
        };
        if raw.ptr.is_null() {
            let mut diagnostics = context.take_error("not valid MLIR").diagnostics().to_vec();
            for diagnostic in &mut diagnostics {
                diagnostic.location = rename(&diagnostic.location).unwrap_or(diagnostic.location.clone());
            }
            return Err(Error::from_diagnostics(diagnostics).or_at(&Location::file(name)));
        }
        // SAFETY: the parser handed the module over.
        let module = unsafe { Self::from_raw(context, raw) };
        for op in module.root().walk() {
            op.relocate(rename);
        }
        module.verify_own_ops()?;
        Ok(module)
    }

    /// The context that the module belongs to.
    pub fn context(&self) -> &Context {
        &self.context
    }

    /// Reads or changes the IR, starting from the `builtin.module` op. Handles cannot outlive the call.
    pub fn edit<T>(&mut self, edit: impl for<'m> FnOnce(Op<'m>) -> Result<T>) -> Result<T> {
        let result = edit(self.root());
        let swept = self.sweep();
        self.fault.take().map_or(Ok(()), Err)?;
        result.and_then(|value| swept.map(|()| value))
    }

    /// Frees the erased ops, unless something still uses one.
    fn sweep(&mut self) -> Result<()> {
        let erased = Op::new(self, self.erased.as_operation().to_raw());
        let all = erased.walk();
        all.iter().for_each(|op| op.drop_operands());
        for op in &all {
            let arguments = op.blocks().into_iter().flat_map(|block| block.arguments());
            if let Some(user) = op.results().into_iter().chain(arguments).flat_map(Value::users).next() {
                return Err(user.error(format!("'{}' uses a value of an erased '{}'", user.name(), op.name())));
            }
        }
        for op in erased.body().ops() {
            // SAFETY: nothing uses the op, and `&mut self` shows that no handle to it remains outside this loop.
            unsafe { mlirOperationDestroy(op.raw) }
        }
        Ok(())
    }

    /// Runs MLIR's verifier, and those of the dialects given to [`Context::load_dialect`].
    pub fn verify(&mut self) -> Result<()> {
        self.sweep()?;
        // SAFETY: the op is alive, and uses no erased value.
        self.context.check(unsafe { mlirOperationVerify(self.root().raw) }, "the IR is invalid")?;
        self.verify_own_ops()
    }

    pub(crate) fn verify_own_ops(&self) -> Result<()> {
        for op in self.root().walk() {
            if let Some(definition) = self.context.definition(op.name()) {
                definition.check(op).map_err(|problem| op.error(format!("'{}' op {problem}", op.name())))?;
            }
        }
        Ok(())
    }

    /// The IR as text.
    pub fn print(&self, options: PrintOptions) -> String {
        self.root().print(options)
    }

    /// The IR as MLIR bytecode.
    pub fn to_bytecode(&self) -> Vec<u8> {
        // SAFETY: the op is alive.
        ffi::collect_bytes(|callback, data| unsafe { mlirOperationWriteBytecode(self.root().raw, callback, data) })
    }

    /// The underlying op, for C APIs that this crate does not wrap. It is valid until the module changes.
    pub fn to_raw(&self) -> MlirOperation {
        self.live.as_operation().to_raw()
    }

    pub(crate) fn root(&self) -> Op<'_> {
        Op::new(self, self.to_raw())
    }

    pub(crate) fn melior(&self) -> &melior::ir::Module<'static> {
        &self.live
    }

    pub(crate) fn erased_ops(&self) -> MlirBlock {
        self.erased.body().to_raw()
    }

    /// The value, or else `None` with the error saved for the end of the edit.
    pub(crate) fn defer<T>(&self, result: Result<T>, location: impl FnOnce() -> Location) -> Option<T> {
        if let Err(error) = &result {
            self.fault.borrow_mut().get_or_insert_with(|| error.clone().or_at(&location()));
        }
        result.ok()
    }

    pub(crate) fn assert_owns(&self, other: &Self) {
        assert!(std::ptr::eq(self, other), "a handle from one module was used in another");
    }
}

impl Clone for Module {
    fn clone(&self) -> Self {
        let has_erased_ops = Op::new(self, self.erased.as_operation().to_raw()).body().first_op().is_some();
        assert!(!has_erased_ops, "a module that uses erased values cannot be cloned");
        // SAFETY: the clone is a new module op of the same context, and refers to nothing outside itself.
        unsafe { Self::from_raw(&self.context, mlirModuleFromOperation(mlirOperationClone(self.to_raw()))) }
    }
}

impl fmt::Display for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.print(PrintOptions::default()))
    }
}
