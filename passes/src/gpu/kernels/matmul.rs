//! Matmuls: tiles of both factors in shared memory, and a tile of accumulators in registers.
//!
//! A block goes through K in steps, with double buffering. Shared memory holds the tiles of two steps, and while the
//! threads multiply one, their loads of the next are under way. One barrier for each step is then enough:
//!
//! ```text
//! load step 0, and store it in half 0
//! for each step s but the last:
//!     start the loads of step s + 1
//!     barrier
//!     multiply half s % 2
//!     store step s + 1 in the other half
//! barrier; multiply the last step; apply the epilogue and store
//! ```
//!
//! Both factors are handled by the same code. An element of one is named by `k`, and by `mn`: its row in the first
//! factor, or its column in the second.

use std::array;

use indexmap::IndexSet;
use itertools::{Itertools, iproduct, izip};
use ropt_dialects::arith::{self, Expr};
use ropt_dialects::gpu::{FRAGMENT_SIDE, LoadFragment, MultiplyFragments};
use ropt_dialects::vector;
use ropt_ir::{AffineExpr, Number, Op, Scalar, Size, Type, Value};

use super::evaluate::Point;
use super::memory::Store;
use super::thread::{Guard, Thread};
use crate::gpu::mapping::MatmulTile;
use crate::gpu::matmul::Matmul;
use crate::gpu::reads::reduction_length;
use crate::gpu::{VECTOR_BYTES, aligned_width};
use crate::graph::{Node, NodeIndex, Tensor};

/// Blocks that run at the same time cover this many tiles of the first factor, so that both stay in the L2 cache.
const BAND: i64 = 16;
/// Without a matrix unit, the threads form a square with this side.
const SQUARE: i64 = 16;

/// A factor's tiles in shared memory.
struct Panel<'m> {
    buffer: Value<'m>,
    mn_stride: i64,
    k_stride: i64,
    /// The length of each half of the buffer.
    size: i64,
}

/// The work of one block.
struct Block<'a, 'm> {
    id: NodeIndex,
    node: &'a Node<Tensor>,
    matmul: &'a Matmul,
    tile: MatmulTile,
    panels: [Panel<'m>; 2],
    batch: Vec<AffineExpr>,
    corner: [AffineExpr; 2],
    thread: AffineExpr,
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
    let panels = [0, 1].map(|side| Panel::new(thread, node, matmul, tile, side));
    let [number] = thread.position([tile.threads]);
    let block = Block { id, node, matmul, tile, panels, batch, corner, thread: number };

    // An empty K takes one step, of zeros.
    let steps = reduction_length(node).ceil_div(tile.k).max(1);
    let first = block.load_factors(thread, 0.into());
    block.store_factors(thread, first);
    let zeros = block.zeros(thread);
    let sums = thread.repeat(steps - 1, zeros, |thread, step, sums| {
        thread.positive.extend(node.reduction());
        // No compiler moves the loads past the barrier, so they are under way during all of the multiplication.
        let next = block.load_factors(thread, step.clone() + 1);
        let waiting = users_of_loads(thread.b.block());
        thread.barrier();
        let sums = block.multiply(thread, step, sums);
        waiting.into_iter().for_each(|op| thread.b.adopt(op));
        block.store_factors(thread, next);
        sums
    });
    thread.barrier();
    let sums = block.multiply(thread, (steps - 1).into(), sums);
    block.finish(thread, sums);
    Size::product(&grid)
}

/// The ops of a block that would have to wait for one of its loads.
fn users_of_loads(block: ropt_ir::Block) -> IndexSet<Op> {
    let mut users = IndexSet::new();
    for op in block.ops() {
        let loads = |op: Op| op.name().ends_with(".load") || op.name() == "scf.if";
        let is_late = |producer: Op| loads(producer) || users.contains(&producer);
        let producers = op.walk().into_iter().flat_map(Op::operands).filter_map(Value::producer);
        if producers.filter(|producer| producer.block() == Some(block)).any(is_late) {
            users.insert(op);
        }
    }
    users
}

impl<'m> Panel<'m> {
    fn new(thread: &Thread<'_, 'm>, node: &Node<Tensor>, matmul: &Matmul, tile: MatmulTile, side: usize) -> Self {
        let may_transpose = thread.context.device.transposes_fragments;
        let is_k_major = matmul.uses_matrix_unit(node) && (matmul.factors[side].is_k_major || !may_transpose);
        // One more vector in each row of the buffer puts the same place of neighbouring rows into different banks.
        let padding = VECTOR_BYTES / matmul.element.bytes();
        let (mn_stride, k_stride) = if is_k_major { (tile.k + padding, 1) } else { (1, tile.mn[side] + padding) };
        let size = (tile.mn[side] * mn_stride).max(tile.k * k_stride);
        Self { buffer: thread.shared(2 * size, matmul.element), mn_stride, k_stride, size }
    }

    fn position(&self, step: &AffineExpr, mn: AffineExpr, k: AffineExpr) -> AffineExpr {
        step.clone().modulo(2) * self.size + mn * self.mn_stride + k * self.k_stride
    }
}

impl<'a, 'm> Block<'a, 'm> {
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

    /// This thread's share of both factors for a step, in registers.
    fn load_factors(&self, thread: &mut Thread<'a, 'm>, step: AffineExpr) -> [Vec<Store<'m>>; 2] {
        let (MatmulTile { mn: sides, k: step_length, threads }, element) = (self.tile, self.matmul.element);
        array::from_fn(|side| {
            let (factor, share) = (&self.matmul.factors[side], sides[side] * step_length / threads);
            let width = share.min(VECTOR_BYTES / element.bytes());
            let load = |(round, lane): (i64, i64)| {
                let place = (self.thread.clone() + round * threads) * width + lane;
                let (mn, k) = match factor.is_k_major {
                    true => (place.clone().floor_div(step_length), place.modulo(step_length)),
                    false => (place.clone().modulo(sides[side]), place.floor_div(sides[side])),
                };
                // Two short rows of the buffer that are stored together must be four apart, or they would share banks.
                let mn = match self.panels[side].k_stride {
                    1 if factor.is_k_major => {
                        let [eight, pair, second] =
                            [mn.clone().floor_div(8), mn.clone().floor_div(2).modulo(4), mn.modulo(2)];
                        eight * 8 + second * 4 + pair
                    }
                    _ => mn,
                };
                let [mn, k] = [mn, k].map(|at| thread.simplified(at));
                let (mut at, guard) = self.index(thread, &[(side, &mn)]);
                let point = [step.clone() * step_length + k.clone()];
                at.extend(point[0].delinearize(self.node.reduction()));
                let guard = thread.inside(&guard, &point, &[reduction_length(self.node).0]);
                let value =
                    thread.terms(&Point { node: self.id, at: &at, guard: &guard, accumulators: &[] }, &[factor.term]);
                // Past the end of K, the factors multiply to -0, which changes no sum. Past M or N, nothing is stored.
                let zero = if side == 0 { self.matmul.add.identity(element) } else { None };
                let exists = thread.inside(&Guard::default(), &point, &[reduction_length(self.node).0]);
                let value = thread.guarded(&exists, value[0], zero.unwrap_or(Number::int(element, 0)));
                Store { position: self.panels[side].position(&step, mn, k), value, guard: Guard::default() }
            };
            iproduct!(0..share / width, 0..width).map(load).collect()
        })
    }

    fn store_factors(&self, thread: &mut Thread<'a, 'm>, factors: [Vec<Store<'m>>; 2]) {
        izip!(&self.panels, factors).for_each(|(panel, stores)| thread.store(panel.buffer, stores));
    }

    /// The rows and the columns of this thread's results. With a matrix unit, the first of each fragment of its warp.
    fn own_mn(&self, thread: &Thread) -> [Vec<AffineExpr>; 2] {
        let lanes = thread.context.device.lanes;
        let (number, shape) = match self.matmul.uses_matrix_unit(self.node) {
            true if self.tile.mn[0] > self.tile.mn[1] => {
                (self.thread.clone().floor_div(lanes), [self.tile.threads / lanes / 2, 2])
            }
            true => (self.thread.clone().floor_div(lanes), [2, self.tile.threads / lanes / 2]),
            false => (self.thread.clone(), [SQUARE; 2]),
        };
        array::from_fn(|side| {
            let (place, count) = (number.delinearize(&shape).swap_remove(side), self.tile.mn[side] / shape[side]);
            if self.matmul.uses_matrix_unit(self.node) {
                return (0..count).step_by(FRAGMENT_SIDE as usize).map(|mn| place.clone() * count + mn).collect();
            }
            let width = count.min(VECTOR_BYTES / self.matmul.element.bytes());
            iproduct!(0..count / width, 0..width)
                .map(|(run, lane)| (place.clone() + run * SQUARE) * width + lane)
                .collect()
        })
    }

    fn zeros(&self, thread: &Thread<'a, 'm>) -> Vec<Value<'m>> {
        let ty = match self.matmul.uses_matrix_unit(self.node) {
            true => Type::Vector(vec![thread.context.device.sum_elements()], Scalar::F32),
            false => self.node.elements[0].into(),
        };
        let zero = self.matmul.add.identity(self.node.elements[0]).expect("it is a combiner");
        vec![arith::splat(thread.b, &ty, zero); self.own_mn(thread).iter().map(Vec::len).product()]
    }

    fn multiply(&self, thread: &mut Thread<'a, 'm>, step: AffineExpr, mut sums: Vec<Value<'m>>) -> Vec<Value<'m>> {
        let (b, own, by_fragments) = (thread.b, self.own_mn(thread), self.matmul.uses_matrix_unit(self.node));
        let fragment = Type::Vector(vec![thread.context.device.factor_elements], self.matmul.element);
        for k in (0..self.tile.k).step_by(if by_fragments { FRAGMENT_SIDE as usize } else { 1 }) {
            let [left, right] = [0, 1].map(|side| {
                let panel @ &Panel { buffer, mn_stride, k_stride, .. } = &self.panels[side];
                let load = |mn: &AffineExpr| match thread.simplified(panel.position(&step, mn.clone(), k.into())) {
                    position if by_fragments => {
                        let offset = thread.index(&position).value();
                        LoadFragment::build(b, buffer, offset, side as i64, mn_stride, k_stride, fragment.clone())
                    }
                    position => thread.load(buffer, position, &Guard::default()),
                };
                own[side].iter().map(load).collect_vec()
            });
            for (sum, (&left, &right)) in izip!(&mut sums, iproduct!(&left, &right)) {
                *sum = if by_fragments {
                    MultiplyFragments::build(b, left, right, *sum, sum.ty())
                } else {
                    let product = Expr::new(b, left).binary(self.matmul.multiply, Expr::new(b, right));
                    Expr::new(b, *sum).binary(self.matmul.add, product).value()
                };
            }
        }
        sums
    }

    /// Adds the initial values, and writes the root.
    fn finish(&self, thread: &mut Thread<'a, 'm>, sums: Vec<Value<'m>>) {
        let (device, [rows, columns]) = (thread.context.device, self.own_mn(thread));
        let mut places = Vec::new();
        for (sum, (row, column)) in izip!(sums, iproduct!(rows, columns)) {
            if !self.matmul.uses_matrix_unit(self.node) {
                places.push((sum, row, column));
                continue;
            }
            for element in 0..device.sum_elements() {
                let owner = [self.thread.clone().modulo(device.lanes), element.into()];
                let [down, right] = device.sum_layout.each_ref().map(|at| at.compose(&owner));
                places.push((vector::extract(thread.b, sum, element), row.clone() + down, column.clone() + right));
            }
        }
        let (mut totals, mut elements) = (Vec::new(), Vec::new());
        for (sum, row, column) in places {
            let (index, guard) = self.index(thread, &[(0, &row), (1, &column)]);
            let init = Expr::new(thread.b, thread.inits(self.id, &index, &guard)[0]);
            let position = thread.simplified(AffineExpr::linearize(&index, &self.node.shape));
            let mut element = thread.root_element_at(position, totals.len(), guard.clone(), guard);
            if thread.context.graph[thread.context.kernel.root()].shape == self.node.shape {
                element.index = index;
            }
            elements.push(element);
            totals.push(init.binary(self.matmul.add, init.with(sum)).value());
        }
        thread.known.reduced.insert(self.id.into(), totals);
        thread.write_root(elements);
    }
}
