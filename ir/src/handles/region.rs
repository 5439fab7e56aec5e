use mlir_sys::*;

use crate::module::Change;
use crate::{Block, Op, Type};

/// A list of blocks that an op holds.
#[derive(Clone, Copy)]
pub struct Region<'m> {
    pub(crate) parent: Op<'m>,
    pub(crate) raw: MlirRegion,
}

impl<'m> Region<'m> {
    /// The first block, unless the region is empty.
    pub fn entry(self) -> Option<Block<'m>> {
        // SAFETY: the region is alive.
        Block::if_present(self.parent.module, unsafe { mlirRegionGetFirstBlock(self.raw) })
    }

    /// The blocks, in order.
    pub fn blocks(self) -> Vec<Block<'m>> {
        // SAFETY: each block is alive and in the region.
        let next = |block: &Block<'m>| Block::if_present(block.module, unsafe { mlirBlockGetNextInRegion(block.raw) });
        std::iter::successors(self.entry(), next).collect()
    }

    /// Appends a block with the given argument types.
    pub fn add_block(self, arguments: &[Type]) -> Block<'m> {
        let Op { module, raw: parent } = self.parent;
        module.will_change(self.parent, Change::Contents);
        let types = module.write_types(arguments, || self.parent.location());
        // SAFETY: types and locations have one length and are of this context. The region takes the block over.
        unsafe {
            let locations = vec![mlirOperationGetLocation(parent); types.len()];
            let block = mlirBlockCreate(types.len() as isize, types.as_ptr(), locations.as_ptr());
            mlirRegionAppendOwnedBlock(self.raw, block);
            Block::new(module, block)
        }
    }

    /// Moves all blocks of `other` here. Panics unless this region is empty and lies outside `other`'s op.
    pub fn take_blocks(self, other: Self) {
        let module = self.parent.module;
        module.assert_owns(other.parent.module);
        assert!(self.entry().is_none(), "only an empty region can take another's blocks");
        assert!(self.parent.ancestors().all(|outer| outer != other.parent), "a region cannot be moved into its own op");
        [self, other].iter().for_each(|region| module.will_change(region.parent, Change::Contents));
        // SAFETY: both regions are alive, and this one has no block that would be freed.
        unsafe { mlirRegionTakeBody(self.raw, other.raw) }
    }
}
