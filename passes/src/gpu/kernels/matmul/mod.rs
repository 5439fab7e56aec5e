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
//! [`panels`] fills the stages, and [`sums`] multiplies them. Both factors are handled by the same code. An element of one
//! is named by `k`, and by `mn`: its row in the first factor, or its column in the second.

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

/// The work of one block.
struct Block<'a> {
    id: NodeIndex,
    node: &'a Node<Tensor>,
    matmul: &'a Matmul,
    tile: MatmulTile,
    panels: [Panel; 2],
    batch: Vec<AffineExpr>,
    corner: [AffineExpr; 2],
    thread: AffineExpr,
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
    let panels = [0, 1].map(|side| Panel::new(thread.context.device, node, matmul, tile, side));
    let [number] = thread.position([tile.threads]);
    let block = Block { id, node, matmul, tile, panels, batch, corner, thread: number };
    let sums = block.accumulate(thread);
    block.finish(thread, sums);
    // Starting the loads of a computed factor leaves a first, unused copy of its arithmetic.
    erase_dead_ops(thread.context.op);
    Size::product(&grid)
}

impl<'a, 'm> Block<'a> {
    fn accumulate(&self, thread: &mut Thread<'a, 'm>) -> Vec<Value<'m>> {
        let steps = reduction_length(self.node).ceil_div(self.tile.k);
        let copied = self.copied_factors(thread, steps);
        let bytes = self.panels.iter().map(|panel| panel.size * self.matmul.element.bytes()).sum::<i64>();
        let most =
            (thread.context.device.shared_bytes / bytes).min(MAX_STAGES).min(steps.bounds().max.saturating_add(1));
        // Registers hold the loads of only one step.
        let count = if copied == [true; 2] { most.max(2) } else { 2 };
        let buffers = self.panels.each_ref().map(|panel| thread.shared(count * panel.size, self.matmul.element));
        let (stages, ahead, has_copies) = (Stages { buffers, count }, count - 1, copied.contains(&true));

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
            self.store(thread, &stages, shares);
            sums
        };
        // Steps past the end of K, even of an empty one, multiply zeros.
        let (filling, zeros) = (steps.max(ahead) - ahead, self.zeros(thread));
        let sums = thread.repeat(filling, zeros, |thread, number, sums| {
            thread.positive.extend(self.node.reduction());
            step(thread, number, sums, true)
        });
        match ahead {
            1 => step(thread, filling.into(), sums, false),
            _ => thread.repeat(Size(ahead), sums, |thread, number, sums| step(thread, number + filling, sums, false)),
        }
    }

    /// The node's index at the given `mn` of one or both factors' tiles, and the guard that it is inside the node.
    fn index(&self, thread: &Thread, places: &[(usize, &AffineExpr)]) -> (Vec<AffineExpr>, Guard) {
        let (mut index, mut guard) = (vec![AffineExpr::default(); self.node.shape.len()], Guard::default());
        izip!(&self.matmul.batch, &self.batch).for_each(|(&dim, at)| index[dim] = at.clone());
        for &(side, mn) in places {
            let (factor, mn) = (&self.matmul.factors[side], self.corner[side].clone() + mn.clone());
            let shape = factor.dims.iter().map(|&dim| self.node.shape[dim]).collect_vec();
            izip!(&factor.dims, mn.delinearize(&shape)).for_each(|(&dim, at)| index[dim] = thread.simplified(at));
            guard = thread.inside(&guard, &[mn], &[factor.mn.0]);
        }
        (index, guard)
    }
}
