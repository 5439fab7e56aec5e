use std::fmt;

use indexmap::IndexSet;
use mlir_sys::*;

use crate::bridge::bridge_op_definition;
use crate::convert::{fused_parts, read_attr, read_location, write_attr, write_location, write_type};
use crate::ffi::{self, string_ref};
use crate::module::Change;
use crate::{
    AffineMap, Attr, Block, Context, Diagnostic, Error, Location, Module, Op, OpDefinition, PrintOptions, Region,
    Severity, Type, Value,
};

impl<'m> Op<'m> {
    pub(crate) fn if_present(module: &'m Module, raw: MlirOperation) -> Option<Self> {
        (!raw.ptr.is_null()).then_some(Self { module, raw })
    }

    /// The full name, such as `arith.addf`.
    pub fn name(self) -> &'m str {
        // SAFETY: the op is alive, and its name is interned in the context.
        let name = unsafe { ffi::bytes(mlirIdentifierStr(mlirOperationGetName(self.raw))) };
        std::str::from_utf8(name).unwrap_or_default()
    }

    /// The part of the name before the first dot.
    pub fn dialect(self) -> &'m str {
        self.name().split('.').next().unwrap_or_default()
    }

    /// The op's declaration, if its dialect is declared in Rust.
    pub fn definition(self) -> Option<&'static OpDefinition> {
        // SAFETY: the op is alive, and the pointer is null or that of a static.
        unsafe { bridge_op_definition(self.raw).as_ref() }
    }

    /// The context of the op's module.
    pub fn context(self) -> &'m Context {
        self.module.context()
    }

    /// The outermost `builtin.module`.
    pub fn root(self) -> Self {
        self.module.root()
    }

    /// Where the op came from.
    pub fn location(self) -> Location {
        // SAFETY: the op is alive.
        unsafe { read_location(mlirOperationGetLocation(self.raw)) }
    }

    /// If the op has a fused location, the parts after the first, which is its [location](Op::location).
    pub fn fused_locations(self) -> Vec<Location> {
        // SAFETY: the op is alive, and so is the context that owns its location and the parts of that.
        unsafe {
            fused_parts(mlirOperationGetLocation(self.raw)).iter().skip(1).map(|&raw| read_location(raw)).collect()
        }
    }

    /// Records that the op also stands for the ops at `others`. Its diagnostics stay where they were.
    pub fn fuse_locations(self, others: &[Location]) {
        if others.is_empty() {
            return;
        }
        let no_metadata = MlirAttribute { ptr: std::ptr::null() };
        // SAFETY: the op is alive, all the locations are of its context, and the list's length comes with it.
        unsafe {
            let mut parts = vec![mlirOperationGetLocation(self.raw)];
            parts.extend(others.iter().map(|other| write_location(self.context(), other)));
            let fused = mlirLocationFusedGet(self.context().raw(), parts.len() as isize, parts.as_ptr(), no_metadata);
            mlirOperationSetLocation(self.raw, fused);
        }
    }

    /// Changes the locations of the op and of its blocks' arguments, where `change` gives a new one.
    pub(crate) fn relocate(self, change: impl Fn(&Location) -> Option<Location>) {
        // SAFETY: the op and the arguments are alive, and the new locations are of their context.
        unsafe {
            let changed = |raw: MlirLocation| {
                let new = mlirLocationIsAFileLineColRange(raw).then(|| change(&read_location(raw)));
                new.flatten().map_or(raw, |new| write_location(self.context(), &new))
            };
            mlirOperationSetLocation(self.raw, changed(mlirOperationGetLocation(self.raw)));
            for argument in self.blocks().into_iter().flat_map(Block::arguments) {
                mlirBlockArgumentSetLocation(argument.raw, changed(mlirValueGetLocation(argument.raw)));
            }
        }
    }

    /// An error at the op.
    pub fn error(self, message: impl fmt::Display) -> Error {
        self.location().error(message)
    }

    /// Tells the user of a decision about the op.
    pub fn remark(self, message: impl fmt::Display) {
        self.context().report(Diagnostic::new(Severity::Remark, self.location(), message));
    }

    /// Has upstream passes run on the whole module once the current pass has ended. So a pass can call on them only
    /// for the programs that need them.
    pub fn run_after(self, passes: &str) {
        self.module.follow_ups.borrow_mut().push(passes.to_owned());
    }

    /// The values that the op reads.
    pub fn operands(self) -> Vec<Value<'m>> {
        // SAFETY: the op is alive, and positions are below the count.
        unsafe {
            let positions = 0..mlirOperationGetNumOperands(self.raw);
            positions.map(|i| Value::new(self.module, mlirOperationGetOperand(self.raw, i))).collect()
        }
    }

    /// One operand. Panics if there are too few.
    pub fn operand(self, position: usize) -> Value<'m> {
        // SAFETY: the op is alive, and the position is checked.
        unsafe {
            assert!(position < mlirOperationGetNumOperands(self.raw) as usize, "the op has too few operands");
            Value::new(self.module, mlirOperationGetOperand(self.raw, position as isize))
        }
    }

    /// Replaces all operands.
    pub fn set_operands(self, operands: &[Value<'m>]) {
        self.module.will_change(self, Change::Contents);
        let raw: Vec<MlirValue> = operands.iter().map(|value| value.raw_in(self.module)).collect();
        // SAFETY: the values are of this module. An op without operand storage cannot take any, hence the assertion.
        unsafe {
            let had_operands = mlirOperationGetNumOperands(self.raw) > 0;
            assert!(had_operands || raw.is_empty(), "'{}' was built without operands", self.name());
            if had_operands {
                mlirOperationSetOperands(self.raw, raw.len() as isize, raw.as_ptr());
            }
        }
    }

    /// The blocks that a branch may go on to.
    pub fn successors(self) -> Vec<Block<'m>> {
        // SAFETY: the op is alive, and positions are below the count.
        unsafe {
            let positions = 0..mlirOperationGetNumSuccessors(self.raw);
            positions.map(|i| Block::new(self.module, mlirOperationGetSuccessor(self.raw, i))).collect()
        }
    }

    /// Replaces all successors. Panics if the op has another number of them.
    pub fn set_successors(self, successors: &[Block<'m>]) {
        assert_eq!(successors.len(), self.successors().len(), "an op's number of successors cannot change");
        for (position, block) in successors.iter().enumerate() {
            self.module.assert_owns(block.module);
            self.module.will_change(self, Change::Contents);
            // SAFETY: the op and the block are alive and of one module, and the position is below the count.
            unsafe { mlirOperationSetSuccessor(self.raw, position as isize, block.raw) }
        }
    }

    /// The values that the op defines.
    pub fn results(self) -> Vec<Value<'m>> {
        // SAFETY: the op is alive, and positions are below the count.
        unsafe {
            let positions = 0..mlirOperationGetNumResults(self.raw);
            positions.map(|i| Value::new(self.module, mlirOperationGetResult(self.raw, i))).collect()
        }
    }

    /// The first result. Panics if there is none.
    pub fn result(self) -> Value<'m> {
        self.results()[0]
    }

    /// An attribute or property.
    pub fn attr(self, name: &str) -> Option<Attr> {
        // SAFETY: the op is alive, and the attribute is read only if it exists.
        unsafe {
            let raw = mlirOperationGetAttributeByName(self.raw, string_ref(name));
            (!raw.ptr.is_null()).then(|| read_attr(raw))
        }
    }

    /// An affine map or an integer set, over one dimension for each operand that it takes, symbols included. A set holds
    /// where no result is negative.
    #[doc(hidden)]
    pub fn affine_attr(self, name: &str) -> Option<AffineMap> {
        // SAFETY: the op is alive, and the attribute is read only if it exists.
        unsafe {
            let raw = mlirOperationGetAttributeByName(self.raw, string_ref(name));
            if raw.ptr.is_null() { None } else { crate::convert::read_map_or_set(raw) }
        }
    }

    /// All attributes and properties.
    pub fn attrs(self) -> Vec<(String, Attr)> {
        // SAFETY: the op is alive, and positions are below the count.
        unsafe {
            let entries = (0..mlirOperationGetNumAttributes(self.raw)).map(|i| mlirOperationGetAttribute(self.raw, i));
            entries.map(|entry| (ffi::string(mlirIdentifierStr(entry.name)), read_attr(entry.attribute))).collect()
        }
    }

    /// Sets an attribute or property. It is an error if the op has a property of that name and of another kind.
    pub fn set_attr(self, name: &str, value: impl Into<Attr>) {
        self.module.will_change(self, Change::Attribute);
        if let Some(raw) = self.module.defer(write_attr(self.context(), &value.into()), || self.location()) {
            // SAFETY: the op is alive, and the attribute is of its context.
            unsafe { mlirOperationSetAttributeByName(self.raw, string_ref(name), raw) }
            self.check_kept(name);
        }
    }

    /// Removes an attribute, if the op has it. A property that has a default goes back to that.
    pub fn remove_attr(self, name: &str) {
        self.module.will_change(self, Change::Attribute);
        // SAFETY: the op is alive.
        if unsafe { mlirOperationRemoveAttributeByName(self.raw, string_ref(name)) } {
            self.restore_default(name);
        }
    }

    /// MLIR clears a property in silence if it is given a value of the wrong kind.
    pub(crate) fn check_kept(self, name: &str) {
        // SAFETY: the op is alive.
        if unsafe { mlirOperationGetAttributeByName(self.raw, string_ref(name)) }.ptr.is_null() {
            self.restore_default(name);
            let problem = format!("'{}' cannot have such a value as its '{name}'", self.name());
            self.module.defer::<()>(Err(self.error(problem)), Location::default);
        }
    }

    /// Upstream's verifiers accept an op that lacks a property with a default, but its printers and passes crash on it.
    fn restore_default(self, name: &str) {
        // SAFETY: the op is alive. The blank one starts with the defaults, which belong to the context and so outlive it.
        unsafe {
            if mlirOperationHasInherentAttributeByName(self.raw, string_ref(name)) {
                let mut state = mlirOperationStateGet(string_ref(self.name()), mlirOperationGetLocation(self.raw));
                let blank = mlirOperationCreate(&mut state);
                let default = mlirOperationGetInherentAttributeByName(blank, string_ref(name));
                mlirOperationSetInherentAttributeByName(self.raw, string_ref(name), default);
                mlirOperationDestroy(blank);
            }
        }
    }

    /// The map from loops to each operand's indices, for a structured linalg op, named or generic.
    pub fn indexing_maps(self) -> Option<Vec<AffineMap>> {
        let maps = match self.name() {
            "linalg.generic" => self.attr("indexing_maps")?,
            // A structured op has a body. The ops in that body cannot be verified by themselves.
            _ if self.dialect() != "linalg" || self.regions().is_empty() => return None,
            // MLIR works out a named op's maps from operands and attributes that it takes to be valid.
            _ if !(self.module.changes.is_verified.get() || self.is_valid()) => return None,
            // SAFETY: the op is alive and valid. MLIR returns null for an op that is not structured.
            _ => unsafe {
                let raw = mlirLinalgGetIndexingMapsAttribute(self.raw);
                (!raw.ptr.is_null()).then(|| read_attr(raw))?
            },
        };
        maps.as_array()?.iter().map(|map| if let Attr::Map(map) = map { Some(map.clone()) } else { None }).collect()
    }

    /// Whether the op and all that it holds pass the verifier, whose messages are dropped.
    /// A verifier may take the op's parent to be valid.
    pub(crate) fn is_valid(self) -> bool {
        // SAFETY: the op is alive.
        self.context().silently(|| unsafe { mlirOperationVerify(self.raw) })
    }

    /// The op's regions.
    pub fn regions(self) -> Vec<Region<'m>> {
        // SAFETY: the op is alive, and positions are below the count.
        unsafe {
            (0..mlirOperationGetNumRegions(self.raw))
                .map(|i| Region { parent: self, raw: mlirOperationGetRegion(self.raw, i) })
                .collect()
        }
    }

    /// The blocks of all regions, in order.
    pub fn blocks(self) -> Vec<Block<'m>> {
        self.regions().into_iter().flat_map(Region::blocks).collect()
    }

    /// The first block. Panics if there is none.
    pub fn body(self) -> Block<'m> {
        self.blocks()[0]
    }

    /// Appends a block with the given argument types to a region. Panics if there is no such region.
    pub fn add_block(self, region: usize, arguments: &[Type]) -> Block<'m> {
        self.regions()[region].add_block(arguments)
    }

    /// The block that holds the op; none for the outermost module.
    pub fn block(self) -> Option<Block<'m>> {
        // SAFETY: the op is alive, and so is its block if it has a parent.
        unsafe {
            (!mlirOperationGetParentOperation(self.raw).ptr.is_null())
                .then(|| Block::new(self.module, mlirOperationGetBlock(self.raw)))
        }
    }

    /// The op that holds this one.
    pub fn parent(self) -> Option<Self> {
        // SAFETY: the op is alive.
        Self::if_present(self.module, unsafe { mlirOperationGetParentOperation(self.raw) })
    }

    /// The op itself, then its parent, and so on.
    pub fn ancestors(self) -> impl Iterator<Item = Self> {
        std::iter::successors(Some(self), |op| op.parent())
    }

    /// The following op in the block.
    pub fn next(self) -> Option<Self> {
        self.block()?;
        // SAFETY: the op is alive and in a block.
        Self::if_present(self.module, unsafe { mlirOperationGetNextInBlock(self.raw) })
    }

    /// The op and all that it holds, each op before its contents.
    pub fn walk(self) -> Vec<Self> {
        unsafe extern "C" fn visit(op: MlirOperation, all: *mut std::ffi::c_void) -> MlirWalkResult {
            // SAFETY: `all` is the vector below, which nothing else uses during the walk.
            unsafe { (*all.cast::<Vec<MlirOperation>>()).push(op) };
            MlirWalkResult_MlirWalkResultAdvance
        }
        let mut all = Vec::<MlirOperation>::new();
        // SAFETY: the op is alive, and the walk changes nothing.
        unsafe { mlirOperationWalk(self.raw, Some(visit), (&raw mut all).cast(), MlirWalkOrder_MlirWalkPreOrder) };
        all.into_iter().map(|raw| Self::new(self.module, raw)).collect()
    }

    /// The ops of [`Op::walk`] with the given name.
    pub fn find(self, name: &str) -> Vec<Self> {
        self.walk().into_iter().filter(|op| op.name() == name).collect()
    }

    /// Makes the op and all inside it read each of `old` from the same position of `new`.
    pub fn rename(self, old: &IndexSet<Value<'m>>, new: &[Value<'m>]) {
        for op in self.walk() {
            let renamed = op.operands().into_iter().map(|value| old.get_index_of(&value).map_or(value, |at| new[at]));
            op.set_operands(&renamed.collect::<Vec<_>>());
        }
    }

    /// Takes the op out of the program. It is an error if its results are still used when the edit ends.
    pub fn erase(self) {
        self.detach();
        // SAFETY: the op has no owner now, and the list of erased ops takes it over.
        unsafe { mlirBlockAppendOwnedOperation(self.module.erased_ops().raw, self.raw) };
        self.walk().into_iter().for_each(|op| op.set_operands(&[]));
    }

    /// Leaves the op without an owner; the caller gives it a new one at once.
    pub(crate) fn detach(self) {
        assert!(self.block().is_some(), "the outermost module cannot be moved or erased");
        self.module.will_change(self, Change::Removal);
        // SAFETY: the op is alive and in a block.
        unsafe { mlirOperationRemoveFromParent(self.raw) }
    }

    /// Whether the op, or one that holds it, was erased.
    pub(crate) fn is_erased(self) -> bool {
        self.ancestors().last() != Some(self.root())
    }

    /// Makes all users read `values` instead of the results, and erases the op.
    /// It is an error if their numbers differ.
    pub fn replace(self, values: &[Value<'m>]) {
        let results = self.results();
        if results.len() != values.len() {
            let problem =
                format!("'{}' has {} results, but is replaced by {} values", self.name(), results.len(), values.len());
            self.module.defer::<()>(Err(self.error(problem)), Location::default);
            return;
        }
        for (old, new) in results.into_iter().zip(values) {
            old.replace_uses(*new);
        }
        self.erase();
    }

    /// The op as text.
    pub fn print(self, options: PrintOptions) -> String {
        // SAFETY: the op is alive, and the flags are freed after their last use.
        unsafe {
            let flags = mlirOpPrintingFlagsCreate();
            if options.generic {
                mlirOpPrintingFlagsPrintGenericOpForm(flags);
            }
            // Without a limit of its own, the printer would take that of an -opt tool's command line.
            mlirOpPrintingFlagsElideLargeElementsAttrs(
                flags,
                options.max_elements.map_or(isize::MAX, |limit| limit as isize),
            );
            if let Some(limit) = options.max_elements {
                mlirOpPrintingFlagsElideLargeResourceString(flags, limit.max(1) as isize);
            }
            mlirOpPrintingFlagsEnableDebugInfo(flags, options.locations, false);
            let text = ffi::collect_text(|callback, data| mlirOperationPrintWithFlags(self.raw, flags, callback, data));
            mlirOpPrintingFlagsDestroy(flags);
            text
        }
    }
}

impl Module {
    /// Converts types for a builder. A bad one becomes `none`, and fails the edit.
    pub(crate) fn write_types(&self, types: &[Type], location: impl Fn() -> Location) -> Vec<MlirType> {
        // SAFETY: the context is alive.
        let none = || unsafe { mlirNoneTypeGet(self.context().raw()) };
        types.iter().map(|ty| self.defer(write_type(self.context(), ty), &location).unwrap_or_else(none)).collect()
    }
}
