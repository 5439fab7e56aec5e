//! Contractions: tiles of both factors in shared memory, and a tile of sums in registers.
//!
//! Shared memory holds two steps. While the threads multiply one, their loads of the next are under way.

use std::array;

use indexmap::IndexSet;
use itertools::{Itertools, iproduct, izip};
use ropt_dialects::arith::{self, Expr};
use ropt_dialects::gpu::{FRAGMENT_SIDE, LoadFragment, MultiplyFragments};
use ropt_dialects::vector;
use ropt_ir::{AffineExpr, Number, Op, Scalar, Type, Value};

use super::evaluate::Point;
use super::memory::Store;
use super::thread::{Guard, Thread};
use crate::gpu::mapping::Tiles;
use crate::gpu::product::Product;
use crate::gpu::reads::length;
use crate::gpu::{VECTOR_BYTES, aligned_width, div_ceil};
use crate::graph::{Node, NodeIndex, Tensor};

/// Blocks that run at the same time cover this many tiles of the first factor, so that both stay in the L2 cache.
const BAND: i64 = 16;
/// Without a matrix unit, the threads form a square with this side.
const SQUARE: i64 = 16;

/// A factor's tiles in shared memory.
struct Panel<'m> {
    buffer: Value<'m>,
    line_stride: i64,
    depth_stride: i64,
    /// The distance between the two steps.
    size: i64,
}

struct Block<'a, 'm> {
    id: NodeIndex,
    node: &'a Node<Tensor>,
    product: &'a Product,
    tiles: Tiles,
    panels: [Panel<'m>; 2],
    batch: Vec<AffineExpr>,
    first_lines: [AffineExpr; 2],
    thread: AffineExpr,
}

pub(super) fn generate<'a>(thread: &mut Thread<'a, '_>, id: NodeIndex, product: &'a Product, tiles: Tiles) -> i64 {
    let node = &thread.kernel.graph[id];
    let [rows, columns] = [0, 1].map(|side| div_ceil(product.factors[side].lines, tiles.lines[side]));
    let band = aligned_width(rows, BAND);
    let grid = product.batch.iter().map(|&dim| node.shape[dim]).chain([rows / band, columns, band]).collect_vec();
    let mut batch = thread.block(&grid);
    let (outer, column, inner) = batch.drain(product.batch.len()..).collect_tuple().expect("the grid ends in these");
    let first_lines = [(outer * band + inner) * tiles.lines[0], column * tiles.lines[1]];
    let panels = [0, 1].map(|side| Panel::new(thread, node, product, tiles, side));
    let [number] = thread.position([tiles.threads]);
    let block = Block { id, node, product, tiles, panels, batch, first_lines, thread: number };

    let steps = div_ceil(length(node), tiles.depth);
    let first = block.fetch(thread, 0.into());
    block.deliver(thread, first);
    let zeros = block.zeros(thread);
    let sums = thread.repeat(steps - 1, zeros, |thread, step, sums| {
        // No compiler moves the loads past the barrier, so they are under way during all of the multiplication.
        let next = block.fetch(thread, step.clone() + 1);
        let waiting = users_of_loads(thread.b.block());
        thread.barrier();
        let sums = block.multiply(thread, step, sums);
        waiting.into_iter().for_each(|op| thread.b.adopt(op));
        block.deliver(thread, next);
        sums
    });
    thread.barrier();
    let sums = block.multiply(thread, (steps - 1).into(), sums);
    block.finish(thread, sums);
    grid.iter().product()
}

/// The ops of a block that would have to wait for one of its loads.
fn users_of_loads(block: ropt_ir::Block) -> IndexSet<Op> {
    let mut users = IndexSet::new();
    for op in block.ops() {
        let is_late = |producer: Op| producer.name().ends_with(".load") || users.contains(&producer);
        if op.operands().into_iter().filter_map(Value::producer).any(is_late) {
            users.insert(op);
        }
    }
    users
}

impl<'m> Panel<'m> {
    fn new(thread: &Thread<'_, 'm>, node: &Node<Tensor>, product: &Product, tiles: Tiles, side: usize) -> Self {
        let may_turn = thread.kernel.device.transposes_fragments;
        let in_depth = product.uses_matrix_unit(node) && (product.factors[side].runs_in_depth || !may_turn);
        // One more vector in each row of the buffer puts the same place of neighbouring rows into different banks.
        let padding = VECTOR_BYTES / product.element.bytes();
        let (line_stride, depth_stride) =
            if in_depth { (tiles.depth + padding, 1) } else { (1, tiles.lines[side] + padding) };
        let size = (tiles.lines[side] * line_stride).max(tiles.depth * depth_stride);
        Self { buffer: thread.shared(2 * size, product.element), line_stride, depth_stride, size }
    }

    fn position(&self, step: &AffineExpr, line: AffineExpr, depth: AffineExpr) -> AffineExpr {
        step.clone().modulo(2) * self.size + line * self.line_stride + depth * self.depth_stride
    }
}

impl<'a, 'm> Block<'a, 'm> {
    /// The node's index for some lines of the factors, and the guard that they exist.
    fn index(&self, thread: &Thread, lines: &[(usize, &AffineExpr)]) -> (Vec<AffineExpr>, Guard) {
        let (mut index, mut guard) = (vec![AffineExpr::default(); self.node.shape.len()], Guard::default());
        izip!(&self.product.batch, &self.batch).for_each(|(&dim, at)| index[dim] = at.clone());
        for &(side, line) in lines {
            let (factor, line) = (&self.product.factors[side], self.first_lines[side].clone() + line.clone());
            let shape = factor.dims.iter().map(|&dim| self.node.shape[dim]).collect_vec();
            izip!(&factor.dims, line.delinearize(&shape)).for_each(|(&dim, at)| index[dim] = thread.simplified(at));
            guard = thread.inside(&guard, &[line], &[factor.lines]);
        }
        (index, guard)
    }

    /// This thread's share of both factors for a step, in registers.
    fn fetch(&self, thread: &mut Thread<'a, 'm>, step: AffineExpr) -> [Vec<Store<'m>>; 2] {
        let (Tiles { lines, depth, threads }, element) = (self.tiles, self.product.element);
        array::from_fn(|side| {
            let (factor, share) = (&self.product.factors[side], lines[side] * depth / threads);
            let width = share.min(VECTOR_BYTES / element.bytes());
            let fetch = |(round, lane): (i64, i64)| {
                let place = (self.thread.clone() + round * threads) * width + lane;
                let (line, within) = match factor.runs_in_depth {
                    true => (place.clone().floor_div(depth), place.modulo(depth)),
                    false => (place.clone().modulo(lines[side]), place.floor_div(lines[side])),
                };
                // The two short lines that are stored together must be four apart, or they would share banks.
                let line = match self.panels[side].depth_stride {
                    1 if factor.runs_in_depth => {
                        let [eight, pair, second] =
                            [line.clone().floor_div(8), line.clone().floor_div(2).modulo(4), line.modulo(2)];
                        eight * 8 + second * 4 + pair
                    }
                    _ => line,
                };
                let [line, within] = [line, within].map(|at| thread.simplified(at));
                let (mut at, guard) = self.index(thread, &[(side, &line)]);
                let point = [step.clone() * depth + within.clone()];
                at.extend(point[0].delinearize(self.node.reduction()));
                let guard = thread.inside(&guard, &point, &[length(self.node)]);
                let value =
                    thread.terms(&Point { node: self.id, at: &at, guard: &guard, accumulators: &[] }, &[factor.term]);
                // Past the end, the product is -0, which changes no sum. A line past the end makes sums that nobody stores.
                let zero = if side == 0 { self.product.add.identity(element) } else { None };
                let exists = thread.inside(&Guard::default(), &point, &[length(self.node)]);
                let value = thread.guarded(&exists, value[0], zero.unwrap_or(Number::int(element, 0)));
                Store { position: self.panels[side].position(&step, line, within), value, guard: Guard::default() }
            };
            iproduct!(0..share / width, 0..width).map(fetch).collect()
        })
    }

    fn deliver(&self, thread: &mut Thread<'a, 'm>, factors: [Vec<Store<'m>>; 2]) {
        izip!(&self.panels, factors).for_each(|(panel, stores)| thread.store(panel.buffer, stores));
    }

    /// For each factor, the lines that this thread multiplies; with a matrix unit, the first of each fragment of its warp.
    fn own_lines(&self, thread: &Thread) -> [Vec<AffineExpr>; 2] {
        let lanes = thread.kernel.device.lanes;
        let (number, shape) = match self.product.uses_matrix_unit(self.node) {
            true if self.tiles.lines[0] > self.tiles.lines[1] => {
                (self.thread.clone().floor_div(lanes), [self.tiles.threads / lanes / 2, 2])
            }
            true => (self.thread.clone().floor_div(lanes), [2, self.tiles.threads / lanes / 2]),
            false => (self.thread.clone(), [SQUARE; 2]),
        };
        array::from_fn(|side| {
            let (place, count) = (number.delinearize(&shape).swap_remove(side), self.tiles.lines[side] / shape[side]);
            if self.product.uses_matrix_unit(self.node) {
                return (0..count).step_by(FRAGMENT_SIDE as usize).map(|line| place.clone() * count + line).collect();
            }
            let width = count.min(VECTOR_BYTES / self.product.element.bytes());
            iproduct!(0..count / width, 0..width)
                .map(|(run, lane)| (place.clone() + run * SQUARE) * width + lane)
                .collect()
        })
    }

    fn zeros(&self, thread: &Thread<'a, 'm>) -> Vec<Value<'m>> {
        let ty = match self.product.uses_matrix_unit(self.node) {
            true => Type::Vector(vec![thread.kernel.device.sum_elements()], Scalar::F32),
            false => self.node.elements[0].into(),
        };
        let zero = self.product.add.identity(self.node.elements[0]).expect("it is a combiner");
        vec![arith::splat(thread.b, &ty, zero); self.own_lines(thread).iter().map(Vec::len).product()]
    }

    fn multiply(&self, thread: &mut Thread<'a, 'm>, step: AffineExpr, mut sums: Vec<Value<'m>>) -> Vec<Value<'m>> {
        let (b, lines, by_fragments) = (thread.b, self.own_lines(thread), self.product.uses_matrix_unit(self.node));
        let fragment = Type::Vector(vec![thread.kernel.device.factor_elements], self.product.element);
        for depth in (0..self.tiles.depth).step_by(if by_fragments { FRAGMENT_SIDE as usize } else { 1 }) {
            let [left, right] = [0, 1].map(|side| {
                let panel @ &Panel { buffer, line_stride, depth_stride, .. } = &self.panels[side];
                let load =
                    |line: &AffineExpr| match thread.simplified(panel.position(&step, line.clone(), depth.into())) {
                        position if by_fragments => {
                            let offset = thread.index(&position).value();
                            LoadFragment::build(
                                b,
                                buffer,
                                offset,
                                side as i64,
                                line_stride,
                                depth_stride,
                                fragment.clone(),
                            )
                        }
                        position => thread.load(buffer, position, &Guard::default()),
                    };
                lines[side].iter().map(load).collect_vec()
            });
            for (sum, (&left, &right)) in izip!(&mut sums, iproduct!(&left, &right)) {
                *sum = if by_fragments {
                    MultiplyFragments::build(b, left, right, *sum, sum.ty())
                } else {
                    let product = Expr::new(b, left).binary(self.product.multiply, Expr::new(b, right));
                    Expr::new(b, *sum).binary(self.product.add, product).value()
                };
            }
        }
        sums
    }

    /// Adds the initial values, and writes the root.
    fn finish(&self, thread: &mut Thread<'a, 'm>, sums: Vec<Value<'m>>) {
        let (device, [rows, columns]) = (thread.kernel.device, self.own_lines(thread));
        let mut places = Vec::new();
        for (sum, (row, column)) in izip!(sums, iproduct!(rows, columns)) {
            if !self.product.uses_matrix_unit(self.node) {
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
            if thread.kernel.graph[thread.kernel.group.root()].shape == self.node.shape {
                element.index = index;
            }
            elements.push(element);
            totals.push(init.binary(self.product.add, init.with(sum)).value());
        }
        thread.known.reduced.insert(self.id.into(), totals);
        thread.write_root(elements);
    }
}
