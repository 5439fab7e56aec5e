//! Creating ops.

use mlir_sys::*;

use crate::convert::{read_attr, read_location, read_type, write_attr, write_location};
use crate::ffi::{self, string_ref};
use crate::module::Change;
use crate::{Attr, Block, Location, Module, Op, Result, Type, Value};

/// A place to add ops, and the source location that they get. Ops appear in the order in which they are built.
#[derive(Clone, Copy)]
pub struct Builder<'m> {
    block: Block<'m>,
    before: Option<Op<'m>>,
    location: MlirLocation,
}

impl<'m> Builder<'m> {
    /// Adds to the end of a block, with the location of the op that holds it.
    pub fn at_end(block: Block<'m>) -> Self {
        Self { block, before: None, location: raw_location(block.parent()) }
    }

    /// Adds before all ops that are now in a block.
    pub fn at_start(block: Block<'m>) -> Self {
        Self { before: block.first_op(), ..Self::at_end(block) }
    }

    /// Adds before an op, with its location. Panics for the outermost module.
    pub fn before(op: Op<'m>) -> Self {
        Self { block: op.block().expect("the op is in a block"), before: Some(op), location: raw_location(op) }
    }

    /// Adds after an op, with its location. Panics for the outermost module.
    pub fn after(op: Op<'m>) -> Self {
        Self { before: op.next(), ..Self::before(op) }
    }

    /// The same place with another source location.
    pub fn located(self, location: &Location) -> Self {
        Self { location: write_location(self.block.module.context(), location), ..self }
    }

    /// The location that new ops get.
    pub fn location(self) -> Location {
        // SAFETY: the location belongs to the module's context.
        unsafe { read_location(self.location) }
    }

    /// The block that ops go into.
    pub fn block(self) -> Block<'m> {
        self.block
    }

    /// Starts an op with the given name.
    pub fn op(self, name: &str) -> NewOp<'m, '_> {
        NewOp {
            builder: self,
            name,
            operands: Vec::new(),
            results: Vec::new(),
            attributes: Vec::new(),
            successors: Vec::new(),
            regions: 0,
        }
    }

    /// Moves an existing op here.
    pub fn adopt(self, op: Op<'m>) {
        self.block.module.assert_owns(op.module);
        assert!(self.block.parent().ancestors().all(|outer| outer != op), "an op cannot be moved into itself");
        if self.before != Some(op) {
            self.prepare_insertion();
            op.detach();
            self.insert(op.raw);
        }
    }

    /// Adds a deep copy of an op, which reads the same values from outside itself.
    pub fn copy(self, op: Op<'m>) -> Op<'m> {
        self.block.module.assert_owns(op.module);
        self.prepare_insertion();
        // SAFETY: the op is alive.
        self.insert(unsafe { mlirOperationClone(op.raw) })
    }

    /// Adds functions or other symbols written in MLIR's syntax. They may refer only to each other.
    pub fn parse(self, text: &str) -> Result<Vec<Op<'m>>> {
        self.prepare_insertion();
        let parsed = Module::parse(self.block.module.context(), "<generated>", text.as_bytes())?;
        let ops = parsed.root().body().ops();
        if let Some(op) = ops.iter().find(|op| !op.results().is_empty()) {
            return Err(op.error("expected a symbol"));
        }
        // SAFETY: the ops define no values for each other, so each clone refers to nothing in `parsed`.
        Ok(ops.into_iter().map(|op| self.insert(unsafe { mlirOperationClone(op.raw) })).collect())
    }

    fn prepare_insertion(self) {
        let in_place = self.before.is_none_or(|op| op.block() == Some(self.block));
        assert!(in_place, "the op before which this builder adds has been moved or erased");
        self.block.module.will_change(self.block.parent(), Change::Insertion);
    }

    fn insert(self, op: MlirOperation) -> Op<'m> {
        let before = self.before.map_or(MlirOperation { ptr: std::ptr::null_mut() }, |op| op.raw);
        // SAFETY: the op has no owner, and the callers have checked that `before` is null or in the block.
        unsafe { mlirBlockInsertOwnedOperationBefore(self.block.raw, before, op) };
        let op = Op::new(self.block.module, op);
        self.block.module.note_created(op);
        op
    }
}

fn raw_location(op: Op) -> MlirLocation {
    // SAFETY: the op is alive.
    unsafe { mlirOperationGetLocation(op.raw) }
}

/// An op being put together. A malformed type or attribute fails the edit when it ends.
#[must_use = "nothing is added until `build` or `value` is called"]
pub struct NewOp<'m, 'n> {
    builder: Builder<'m>,
    name: &'n str,
    operands: Vec<MlirValue>,
    results: Vec<Type>,
    attributes: Vec<MlirNamedAttribute>,
    successors: Vec<MlirBlock>,
    regions: usize,
}

impl<'m> NewOp<'m, '_> {
    /// Appends operands.
    pub fn operands(mut self, values: &[Value<'m>]) -> Self {
        self.operands.extend(values.iter().map(|value| value.raw_in(self.builder.block.module)));
        self
    }

    /// Gives all operands of an op that has several lists of them, and records the length of each.
    pub fn operand_groups(self, groups: &[&[Value<'m>]]) -> Self {
        let sizes = groups.iter().map(|group| group.len() as i32).collect();
        self.operands(&groups.concat()).attr("operandSegmentSizes", Attr::I32Array(sizes))
    }

    /// Appends result types.
    pub fn results(mut self, types: impl IntoIterator<Item = Type>) -> Self {
        self.results.extend(types);
        self
    }

    /// Sets an attribute or property.
    pub fn attr(mut self, name: &str, value: impl Into<Attr>) -> Self {
        let module = self.builder.block.module;
        if let Some(attribute) = module.defer(write_attr(module.context(), &value.into()), || self.builder.location()) {
            // SAFETY: the context is alive, and copies the name.
            let name = unsafe { mlirIdentifierGet(module.context().raw(), string_ref(name)) };
            self.attributes.retain(|earlier| earlier.name.ptr != name.ptr);
            self.attributes.push(MlirNamedAttribute { name, attribute });
        }
        self
    }

    /// Appends the blocks that the op may branch to.
    pub fn successors(mut self, blocks: &[Block<'m>]) -> Self {
        blocks.iter().for_each(|block| self.builder.block.module.assert_owns(block.module));
        self.successors.extend(blocks.iter().map(|block| block.raw));
        self
    }

    /// Appends the result types that the op's declaration infers from the operands and attributes so far.
    pub fn inferred_results(self) -> Result<Self> {
        // SAFETY: the operands and attributes are alive.
        let inferred = self.builder.block.module.context().definition(self.name).and_then(|definition| unsafe {
            let operands: Vec<Type> = self.operands.iter().map(|&value| read_type(mlirValueGetType(value))).collect();
            let named = |name: &str| {
                self.attributes.iter().rfind(|it| ffi::bytes(mlirIdentifierStr(it.name)) == name.as_bytes())
            };
            definition.result_types(&operands, |name| named(name).map(|it| read_attr(it.attribute)))
        });
        match inferred.unwrap_or(Err("does not infer its result types".into())) {
            Ok(types) => Ok(self.results(types)),
            Err(problem) => Err(self.builder.location().error(format!("'{}' op {problem}", self.name))),
        }
    }

    /// Gives the op empty regions, to be filled through [`Op::add_block`].
    pub fn regions(mut self, count: usize) -> Self {
        self.regions = count;
        self
    }

    /// Adds the op.
    pub fn build(self) -> Op<'m> {
        let module = self.builder.block.module;
        self.builder.prepare_insertion();
        module.context().load_dialect_of(self.name);
        let results = module.write_types(&self.results, || self.builder.location());
        // SAFETY: all parts are of this module, and each pointer comes with its length. Without type inference,
        // creation cannot fail; a malformed op is left for the verifier.
        let op = self.builder.insert(unsafe {
            let regions: Vec<MlirRegion> = (0..self.regions).map(|_| mlirRegionCreate()).collect();
            let mut state = mlirOperationStateGet(string_ref(self.name), self.builder.location);
            mlirOperationStateAddOperands(&mut state, self.operands.len() as isize, self.operands.as_ptr());
            mlirOperationStateAddResults(&mut state, results.len() as isize, results.as_ptr());
            mlirOperationStateAddAttributes(&mut state, self.attributes.len() as isize, self.attributes.as_ptr());
            mlirOperationStateAddSuccessors(&mut state, self.successors.len() as isize, self.successors.as_ptr());
            mlirOperationStateAddOwnedRegions(&mut state, regions.len() as isize, regions.as_ptr());
            mlirOperationCreate(&mut state)
        });
        for attribute in &self.attributes {
            // SAFETY: the name is interned in the context.
            op.check_kept(&unsafe { ffi::string(mlirIdentifierStr(attribute.name)) });
        }
        op
    }

    /// Adds the op with one result of the given type, and returns that.
    pub fn value(self, ty: impl Into<Type>) -> Value<'m> {
        self.results([ty.into()]).build().result()
    }
}
