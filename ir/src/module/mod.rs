//! A program, and the rules that keep handles into it valid.

mod changes;

use std::cell::{Cell, RefCell};
use std::fmt;

use mlir_sys::*;

use self::changes::Changes;
pub(crate) use self::changes::{Access, Change};
use crate::analysis::Analyses;
use crate::bridge::bridge_drop_references;
use crate::convert::write_location;
use crate::{Block, Context, Error, Location, Op, Result, Value, ffi, nesting};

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
    root: MlirOperation,
    /// Otherwise, the IR is borrowed from MLIR during a pass or a hook.
    owns_root: bool,
    /// A module that holds the erased ops, if there are any.
    erased: Cell<Option<MlirModule>>,
    /// The first misuse of the API in the current edit. Builders record it here and go on, so they need no `Result`.
    fault: RefCell<Option<Error>>,
    pub(crate) changes: Changes,
    pub(crate) analyses: RefCell<Analyses>,
    /// What [`Op::run_after`] has asked for.
    pub(crate) follow_ups: RefCell<Vec<String>>,
    context: Context,
}

impl Drop for Module {
    fn drop(&mut self) {
        self.context.count_module(-1);
        // A failed pass may leave borrowed IR that uses erased values, and MLIR may yet print that IR.
        let erased = self.erased.get().filter(|_| self.owns_root || self.check_erased().is_ok());
        // SAFETY: no handle is left. Erased and live ops may refer to each other, so the references go first.
        unsafe {
            erased.into_iter().for_each(|erased| bridge_drop_references(mlirModuleGetOperation(erased)));
            if self.owns_root {
                mlirOperationDestroy(self.root);
            }
            erased.into_iter().for_each(|erased| mlirModuleDestroy(erased));
        }
    }
}

impl Module {
    /// An empty module.
    pub fn new(context: &Context, location: &Location) -> Self {
        // SAFETY: the location is of this context, and the new module has no other owner.
        unsafe {
            Self::owning(
                context,
                mlirModuleGetOperation(mlirModuleCreateEmpty(write_location(context, location))),
                true,
            )
        }
    }

    /// # Safety
    /// `root` must be an op of `context` with no other owner.
    unsafe fn owning(context: &Context, root: MlirOperation, is_verified: bool) -> Self {
        Self::with(context, root, true, Changes::new(Access::All, is_verified))
    }

    /// A view of the verified IR that holds `op`.
    ///
    /// # Safety
    /// The op must be of `context`, and nothing else may change or free that IR while the view exists.
    pub(crate) unsafe fn around(context: &Context, op: MlirOperation, access: Access) -> Self {
        let parent = |op: &MlirOperation| {
            // SAFETY: the op and its ancestors are alive.
            Some(unsafe { mlirOperationGetParentOperation(*op) }).filter(|parent| !parent.ptr.is_null())
        };
        let root = std::iter::successors(Some(op), parent).last().unwrap_or(op);
        // A hook may be part of the verifier itself.
        Self::with(context, root, false, Changes::new(access, !matches!(access, Access::None)))
    }

    fn with(context: &Context, root: MlirOperation, owns_root: bool, changes: Changes) -> Self {
        context.count_module(1);
        let (erased, fault, analyses, follow_ups) = Default::default();
        Self { root, owns_root, erased, fault, changes, analyses, follow_ups, context: context.clone() }
    }

    /// Parses and verifies MLIR text or bytecode. `name` is the file name in locations.
    pub fn parse(context: &Context, name: &str, source: &[u8]) -> Result<Self> {
        nesting::check(name, source)?;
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
        let module = unsafe { Self::owning(context, mlirModuleGetOperation(raw), true) };
        for op in module.root().walk() {
            op.relocate(rename);
        }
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
        self.take_fault()?;
        result.and_then(|value| swept.map(|()| value))
    }

    pub(crate) fn take_fault(&self) -> Result<()> {
        self.fault.take().map_or(Ok(()), Err)
    }

    /// Fails if a live op uses a value or a block of an erased one. Erased ops lose their own uses.
    fn check_erased(&self) -> Result<()> {
        let Some(erased) = self.erased.get() else { return Ok(()) };
        // SAFETY: the module of erased ops is alive.
        let all = Op::new(self, unsafe { mlirModuleGetOperation(erased) }).walk();
        all.iter().filter(|op| !op.operands().is_empty()).for_each(|op| op.set_operands(&[]));
        for op in &all {
            let blocks = op.blocks();
            let values = op.results().into_iter().chain(blocks.iter().flat_map(|block| block.arguments()));
            if let Some(user) = values.flat_map(Value::users).next() {
                return Err(user.error(format!("'{}' uses a value of an erased '{}'", user.name(), op.name())));
            }
            if let Some(from) = blocks.into_iter().flat_map(Block::predecessors).find(|from| !from.parent().is_erased())
            {
                return Err(from.parent().error(format!("a branch leads into an erased '{}'", op.name())));
            }
        }
        Ok(())
    }

    /// Frees the erased ops, unless something still uses one.
    fn sweep(&mut self) -> Result<()> {
        self.check_erased()?;
        if let Some(erased) = self.erased.take() {
            // SAFETY: nothing uses the ops, and `&mut self` shows that no handle to one remains.
            unsafe { mlirModuleDestroy(erased) }
        }
        Ok(())
    }

    /// Runs MLIR's verifier, and those of the dialects given to [`Context::load_dialect`].
    ///
    /// That is quick if the IR has not changed since the last time. Whatever hands IR to MLIR calls this first.
    pub fn verify(&mut self) -> Result<()> {
        self.sweep()?;
        self.verify_under(self.root)
    }

    /// As [`Module::verify`], where all changes lie in one op.
    pub(crate) fn verify_under(&self, op: MlirOperation) -> Result<()> {
        if !self.changes.is_verified.get() {
            self.check_erased()?;
            // SAFETY: the op is alive, and uses no erased value.
            self.context.check(unsafe { mlirOperationVerify(op) }, "the IR is invalid")?;
            self.changes.is_verified.set(true);
        }
        Ok(())
    }

    /// The IR as text.
    pub fn print(&self, options: PrintOptions) -> String {
        self.root().print(options)
    }

    /// The IR as MLIR bytecode. Panics if the IR is invalid.
    pub fn to_bytecode(&self) -> Vec<u8> {
        self.try_to_bytecode().unwrap_or_else(|error| panic!("invalid IR has no bytecode: {error}"))
    }

    /// The IR as MLIR bytecode, or why it is invalid.
    pub fn try_to_bytecode(&self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.write_bytecode(&mut |piece| bytes.extend_from_slice(piece)).map(|()| bytes)
    }

    /// Hands the bytecode to `write` piece by piece, which spares a copy of the constants.
    #[doc(hidden)]
    pub fn write_bytecode(&self, write: &mut dyn FnMut(&[u8])) -> Result<()> {
        self.verify_under(self.root)?;
        // SAFETY: the op is alive and valid.
        ffi::for_each_piece(|callback, data| unsafe { mlirOperationWriteBytecode(self.root, callback, data) }, write);
        Ok(())
    }

    /// The underlying op, for C APIs that this crate does not wrap. It is valid until the module changes.
    /// Most of those APIs need IR that has passed [`Module::verify`].
    pub fn to_raw(&self) -> MlirOperation {
        self.root
    }

    pub(crate) fn root(&self) -> Op<'_> {
        Op::new(self, self.root)
    }

    pub(crate) fn erased_ops(&self) -> Block<'_> {
        // SAFETY: the context is alive, and the module has a body.
        unsafe {
            let erased =
                self.erased.get().unwrap_or_else(|| mlirModuleCreateEmpty(mlirLocationUnknownGet(self.context.raw())));
            self.erased.set(Some(erased));
            Block::new(self, mlirModuleGetBody(erased))
        }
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
        assert!(self.check_erased().is_ok(), "a module that uses erased values cannot be cloned");
        // SAFETY: the clone is a new op of the same context, and refers to nothing outside itself.
        unsafe { Self::owning(&self.context, mlirOperationClone(self.root), self.changes.is_verified.get()) }
    }
}

impl fmt::Display for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.print(PrintOptions::default()))
    }
}
