use indexmap::IndexSet;
use mlir_sys::*;

use crate::module::Change;
use crate::{Block, Module, Op, Type, Value};

impl<'m> Block<'m> {
    pub(crate) fn if_present(module: &'m Module, raw: MlirBlock) -> Option<Self> {
        (!raw.ptr.is_null()).then_some(Self { module, raw })
    }

    /// The op that holds the block.
    pub fn parent(self) -> Op<'m> {
        // SAFETY: the block is alive.
        let parent = Op::if_present(self.module, unsafe { mlirBlockGetParentOperation(self.raw) });
        parent.expect("only a hook can meet a block that MLIR has not yet put into an op")
    }

    pub(crate) fn shares_region(self, other: Self) -> bool {
        // SAFETY: both blocks are alive.
        unsafe { mlirRegionEqual(mlirBlockGetParentRegion(self.raw), mlirBlockGetParentRegion(other.raw)) }
    }

    /// The blocks that branch to this one, once for each branch.
    pub fn predecessors(self) -> Vec<Self> {
        // SAFETY: the block is alive, and positions are below the count.
        unsafe {
            (0..mlirBlockGetNumPredecessors(self.raw))
                .map(|i| Self::new(self.module, mlirBlockGetPredecessor(self.raw, i)))
                .collect()
        }
    }

    /// The block's arguments.
    pub fn arguments(self) -> Vec<Value<'m>> {
        // SAFETY: the block is alive, and positions are below the count.
        unsafe {
            let positions = 0..mlirBlockGetNumArguments(self.raw);
            positions.map(|i| Value::new(self.module, mlirBlockGetArgument(self.raw, i))).collect()
        }
    }

    /// Appends an argument.
    pub fn add_argument(self, ty: Type) -> Value<'m> {
        // SAFETY: the block is alive.
        self.insert_argument(unsafe { mlirBlockGetNumArguments(self.raw) } as usize, ty)
    }

    /// Adds an argument before the one at `position`. Panics if there are fewer than that many.
    pub fn insert_argument(self, position: usize, ty: Type) -> Value<'m> {
        self.module.will_change(self.parent(), Change::Contents);
        let ty = self.module.write_types(&[ty], || self.parent().location())[0];
        // SAFETY: the block is alive, the position is checked, and the type and location are of its context.
        let raw = unsafe {
            assert!(position <= mlirBlockGetNumArguments(self.raw) as usize, "the block has too few arguments");
            mlirBlockInsertArgument(self.raw, position as isize, ty, mlirOperationGetLocation(self.parent().raw))
        };
        Value::new(self.module, raw)
    }

    /// The first op, unless the block is empty.
    pub fn first_op(self) -> Option<Op<'m>> {
        // SAFETY: the block is alive.
        Op::if_present(self.module, unsafe { mlirBlockGetFirstOperation(self.raw) })
    }

    /// The ops directly in the block, as they are now.
    pub fn ops(self) -> Vec<Op<'m>> {
        std::iter::successors(self.first_op(), |op| op.next()).collect()
    }

    /// What the block hands on: the operands of its terminator.
    pub fn passed(self) -> Vec<Value<'m>> {
        self.terminator().map(Op::operands).unwrap_or_default()
    }

    /// The values from outside the block's parent that its ops read at any depth, in the order of their first use.
    pub fn captured(self) -> IndexSet<Value<'m>> {
        let is_outside = |value: &Value<'m>| value.block().parent().ancestors().all(|op| op != self.parent());
        self.ops().into_iter().flat_map(Op::walk).flat_map(Op::operands).filter(is_outside).collect()
    }

    /// The op that ends the block, such as `func.return`.
    pub fn terminator(self) -> Option<Op<'m>> {
        self.first_op()?;
        // SAFETY: the block is alive and not empty.
        Op::if_present(self.module, unsafe { mlirBlockGetTerminator(self.raw) })
    }
}
