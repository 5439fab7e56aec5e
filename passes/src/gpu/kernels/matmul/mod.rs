//! Matmuls: tiles of both factors in shared memory, and a tile of accumulators in registers.
//!
//! A block goes through K in steps, in a software pipeline. Shared memory has room for the tiles of `n` steps, the *stages*.
//! While the threads multiply one, the next ones are on their way. One barrier for each step is then enough:
//!
//! ```text
//! fill the stages of steps 0 to n - 2
//! for each step s:
//!     start to load what step s + n - 1 takes through registers
//!     wait for the copies of step s; barrier
//!     start the copies of step s + n - 1, into the stage that step s - 1 has left
//!     multiply step s
//!     store what was loaded
//! apply the epilogue and store
//! ```
//!
//! Where shared memory is scarce, there is one stage, and a second barrier before the store.
//!
//! [`panels`] fills the stages, and [`sums`] multiplies them. Both factors are handled by the same code. An element of one
//! is named by `k`, and by `mn`: its row in the first factor, or its column in the second.

pub(super) mod attention;
mod panels;
mod sums;

use itertools::{Itertools, izip};
use ropt_dialects::gpu::{CommitCopies, WaitForCopies};
use ropt_ir::{AffineExpr, Size, Value, erase_dead_ops};

use self::panels::Panel;
use super::thread::{Guard, Thread};
use crate::gpu::aligned_width;
use crate::gpu::mapping::MatmulTile;
use crate::gpu::matmul::Matmul;
use crate::gpu::reads::reduction_length;
use crate::graph::{Node, NodeIndex, Tensor};

/// Blocks that run at the same time cover this many tiles of the first factor, so that both stay in the L2 cache.
const BAND: i64 = 16;
/// More stages would hide no more of a copy's latency, and leave room for fewer blocks.
const MAX_STAGES: i64 = 4;
/// With fewer blocks on a unit, too few warps would have work while the others wait.
const MIN_RESIDENT_BLOCKS: i64 = 3;
/// Without a matrix unit, the threads form a square with this side.
const SQUARE: i64 = 16;

/// The work of one block.
struct Block<'a> {
    id: NodeIndex,
    node: &'a Node<Tensor>,
    matmul: &'a Matmul,
    tile: MatmulTile,
    panels: [Panel; 2],
    batch: Vec<AffineExpr>,
    corner: [AffineExpr; 2],
    /// For each factor, which of the tile's lines is line `d0` of the panel.
    order: [AffineExpr; 2],
    thread: AffineExpr,
    /// How many warps share the rows, and how many the columns. Without a matrix unit, these are threads.
    owners: [i64; 2],
}

/// A block's shared memory: a buffer for each factor, with `count` panels in each.
struct Stages<'m> {
    buffers: [Value<'m>; 2],
    count: i64,
}

pub(super) fn generate<'a>(thread: &mut Thread<'a, '_>, id: NodeIndex, matmul: &'a Matmul, tile: MatmulTile) -> Size {
    let node = &thread.context.graph[id];
    let [rows, columns] = [0, 1].map(|side| matmul.factors[side].mn.ceil_div(tile.mn[side]));
    let band = aligned_width(rows, BAND);
    let grid =
        matmul.batch.iter().map(|&dim| node.shape[dim]).chain([rows.floor_div(band).0, columns.0, band]).collect_vec();
    let mut batch = thread.block(&grid);
    let (outer, column, inner) = batch.drain(matmul.batch.len()..).collect_tuple().expect("the grid ends in these");
    let corner = [(outer * band + inner) * tile.mn[0], column * tile.mn[1]];
    let [number] = thread.position([tile.threads]);
    let block = Block::new(thread, id, matmul, tile, (batch, corner), number);
    let sums = block.accumulate(thread);
    block.finish(thread, sums);
    // Starting the loads of a computed factor leaves a first, unused copy of its arithmetic.
    erase_dead_ops(thread.context.op);
    Size::product(&grid)
}

impl<'a, 'm> Block<'a> {
    fn new(
        thread: &Thread<'a, 'm>,
        id: NodeIndex,
        matmul: &'a Matmul,
        tile: MatmulTile,
        (batch, corner): (Vec<AffineExpr>, [AffineExpr; 2]),
        number: AffineExpr,
    ) -> Self {
        let (device, node) = (thread.context.device, &thread.context.graph[id]);
        let (panels, warps) =
            ([0, 1].map(|side| Panel::new(device, node, matmul, tile, side)), tile.threads / device.lanes);
        let owners = match matmul.uses_matrix_unit(node) {
            true if tile.mn[0] > tile.mn[1] => [warps / 2, 2],
            true => [2, warps / 2],
            false => [SQUARE; 2],
        };
        let order = [AffineExpr::dim(0), AffineExpr::dim(0)];
        Self { id, node, matmul, tile, panels, batch, corner, order, thread: number, owners }
    }

    /// The block with all sums of each line of one factor in one warp. Without a matrix unit, the rows are that already.
    fn with_whole_lines(mut self, side: usize) -> Self {
        if self.uses_matrix_unit() {
            (self.owners[side], self.owners[1 - side]) = (self.owners[0] * self.owners[1], 1);
        }
        self
    }

    fn uses_matrix_unit(&self) -> bool {
        self.matmul.uses_matrix_unit(self.node)
    }

    fn accumulate(&self, thread: &mut Thread<'a, 'm>) -> Vec<Value<'m>> {
        let steps = reduction_length(self.node).ceil_div(self.tile.k);
        let copied = self.copied_factors(thread, steps);
        let bytes = self.panels.iter().map(|panel| panel.size * self.matmul.element.bytes()).sum::<i64>();
        let most =
            (thread.context.device.shared_bytes / bytes).min(MAX_STAGES).min(steps.bounds().max.saturating_add(1));
        let count = match copied {
            [true, true] => most.max(2),
            [false, false] if 2 * bytes * MIN_RESIDENT_BLOCKS > thread.context.device.unit_shared_bytes => 1,
            // Registers hold the loads of only one step.
            _ => 2,
        };
        let buffers = self.panels.each_ref().map(|panel| thread.shared(count * panel.size, self.matmul.element));
        let (stages, ahead, has_copies) = (Stages { buffers, count }, (count - 1).max(1), copied.contains(&true));

        for step in 0..ahead {
            let shares = self.fetch(thread, step.into(), copied);
            self.start_copies(thread, &stages, &shares);
            has_copies.then(|| CommitCopies::build(thread.b));
            self.store(thread, &stages, shares);
        }
        let step = |thread: &mut Thread<'a, 'm>, number: AffineExpr, sums: Vec<Value<'m>>, fills: bool| {
            // No compiler moves these loads past the barrier, so they are under way during all of the multiplication.
            let shares = if fills { self.fetch(thread, number.clone() + ahead, copied) } else { Vec::new() };
            has_copies.then(|| WaitForCopies::build(thread.b, ahead - 1));
            thread.barrier();
            self.start_copies(thread, &stages, &shares);
            has_copies.then(|| CommitCopies::build(thread.b));
            let sums = self.multiply(thread, &stages, &number, sums);
            if fills && count == 1 {
                thread.barrier();
            }
            self.store(thread, &stages, shares);
            sums
        };
        // Steps past the end of K, even of an empty one, multiply zeros.
        let zero = self.matmul.add.identity(self.node.elements[0]).expect("it is a combiner");
        let (filling, zeros) = (steps.max(ahead) - ahead, self.filled(thread, zero));
        let sums = thread.repeat(filling, zeros, |thread, number, sums| {
            thread.positive.extend(self.node.reduction());
            step(thread, number, sums, true)
        });
        match ahead {
            1 => step(thread, filling.into(), sums, false),
            _ => thread.repeat(Size(ahead), sums, |thread, number, sums| step(thread, number + filling, sums, false)),
        }
    }

    /// Which of all lines of a factor is line `mn` of its panel.
    fn line(&self, thread: &Thread, side: usize, mn: &AffineExpr) -> AffineExpr {
        self.corner[side].clone() + thread.simplified(self.order[side].compose(std::slice::from_ref(mn)))
    }

    /// The node's index at the given `mn` of one or both factors' tiles, and the guard that it is inside the node.
    fn index(&self, thread: &Thread, places: &[(usize, &AffineExpr)]) -> (Vec<AffineExpr>, Guard) {
        let (mut index, mut guard) = (vec![AffineExpr::default(); self.node.shape.len()], Guard::default());
        izip!(&self.matmul.batch, &self.batch).for_each(|(&dim, at)| index[dim] = at.clone());
        for &(side, mn) in places {
            let (factor, mn) = (&self.matmul.factors[side], self.line(thread, side, mn));
            let shape = factor.dims.iter().map(|&dim| self.node.shape[dim]).collect_vec();
            izip!(&factor.dims, mn.delinearize(&shape)).for_each(|(&dim, at)| index[dim] = thread.simplified(at));
            guard = thread.inside(&guard, &[mn], &[factor.mn.0]);
        }
        (index, guard)
    }
}
