//! Attention in one kernel, as in Dao's FlashAttention-2. The scores never leave the registers.
//!
//! A block keeps a tile of queries in shared memory, and goes through the keys in steps. The keys and the values each have one
//! panel, and each is loaded while the other is multiplied:
//!
//! ```text
//! fill the queries, and the keys of step 0
//! for each step s:
//!     barrier; start to load the values of step s
//!     scores = queries × keys
//!     raise each row's maximum, rescale its sums, and turn the scores into weights
//!     barrier; start to load the keys of step s + 1
//!     sums += weights × values
//! apply the epilogue and store
//! ```
//!
//! Both matmuls are [`Block`]s whose threads own the same queries. With a matrix unit, a lane's scores are just the weights
//! that it must hand to the second. Without one, the weights go through shared memory.

use indexmap::IndexSet;
use itertools::{Itertools, izip};
use ropt_dialects::arith::{self, Expr, ScalarOp};
use ropt_dialects::gpu::{self, CommitCopies, Exp2, FRAGMENT_SIDE, KeepOrder, WaitForCopies};
use ropt_dialects::vector;
use ropt_ir::{AffineExpr, Number, Scalar, Size, Value, erase_dead_ops};

use super::sums::Place;
use super::{Block, Stages};
use crate::gpu::attention::{Attention, AttentionTile};
use crate::gpu::kernels::evaluate::Point;
use crate::gpu::kernels::memory::Store;
use crate::gpu::kernels::thread::{Guard, Thread};
use crate::gpu::mapping::MatmulTile;
use crate::gpu::reads::reduction_length;
use crate::graph::NodeIndex;
use crate::softmax::OnlineStep;

struct Kernel<'a, 'm> {
    attention: &'a Attention,
    tile: AttentionTile,
    /// Weights times values.
    second: Block<'a>,
    /// The shared memory of both matmuls.
    stages: [Stages<'m>; 2],
    /// The queries of this thread, within the tile.
    rows: IndexSet<AffineExpr>,
}

/// What the loop over the keys carries.
struct State<'m> {
    sums: Vec<Value<'m>>,
    /// For each row, its totals and then its maximum. A total has only the keys of this thread.
    rows: Vec<Vec<Value<'m>>>,
}

/// A pair of which `first` stands at `side`.
fn at_side<T>(side: usize, first: T, other: T) -> [T; 2] {
    if side == 0 { [first, other] } else { [other, first] }
}

pub(in crate::gpu::kernels) fn generate<'a>(
    thread: &mut Thread<'a, '_>,
    id: NodeIndex,
    attention: &'a Attention,
    tile: AttentionTile,
) -> Size {
    let (side, matmul) = (attention.side, &attention.matmuls[1]);
    let own_tile = MatmulTile { mn: at_side(side, tile.queries, tile.width), k: tile.keys, threads: tile.threads };
    let counts = [side, 1 - side].map(|side| matmul.factors[side].mn.ceil_div(own_tile.mn[side]).0);
    let grid = matmul.batch.iter().map(|&dim| thread.context.graph[id].shape[dim]).chain(counts).collect_vec();
    let mut batch = thread.block(&grid);
    let (queries, values) = batch.drain(matmul.batch.len()..).collect_tuple().expect("the grid ends in these");
    let corner = at_side(side, queries * tile.queries, values * tile.width);
    let [number] = thread.position([tile.threads]);
    let second = Block::new(thread, id, matmul, own_tile, (batch, corner), number).with_whole_lines(side);

    let first = scores_block(thread, attention, tile, &second, 0.into());
    let buffers = first.panels.each_ref().map(|panel| thread.shared(panel.size, first.matmul.element));
    let [values, weights] = [1 - side, side].map(|own| {
        let is_in_memory = own != side || !second.uses_matrix_unit();
        is_in_memory.then(|| thread.shared(second.panels[own].size, matmul.element))
    });
    let values = values.expect("the values are in memory");
    let stages =
        [buffers, at_side(side, weights.unwrap_or(values), values)].map(|buffers| Stages { buffers, count: 1 });
    let rows = second.places(thread).into_iter().map(|place| place.mn[side].clone()).collect();
    Kernel { attention, tile, second, stages, rows }.run(thread, &first);
    erase_dead_ops(thread.context.op);
    Size::product(&grid)
}

/// Queries times the keys of one step.
fn scores_block<'a>(
    thread: &Thread<'a, '_>,
    attention: &'a Attention,
    tile: AttentionTile,
    second: &Block<'a>,
    step: AffineExpr,
) -> Block<'a> {
    let (side, matmul, device) = (attention.side, &attention.matmuls[0], thread.context.device);
    let own_tile = MatmulTile { mn: at_side(side, tile.queries, tile.keys), k: tile.depth, threads: tile.threads };
    let loops = [second.index(thread, &[]).0, vec![0.into()]].concat();
    let batch = matmul.batch.iter().map(|&dim| attention.scores_index[dim].compose(&loops)).collect();
    let corner = at_side(side, second.corner[side].clone(), step * tile.keys);
    let mut block = Block::new(thread, attention.scores, matmul, own_tile, (batch, corner), second.thread.clone());
    if let Some(chain) = device.sums_as_factor.as_ref().filter(|_| second.uses_matrix_unit()) {
        // In this order, each key's score lands at the depth at which the second matmul expects it.
        let (line, depth) = (AffineExpr::dim(0), second.depth_of_a_multiply(thread));
        block.order[1 - side] = line.clone().floor_div(depth) * depth + chain.depth.compose(&[line.modulo(depth)]);
    }
    block.with_whole_lines(side)
}

impl<'a, 'm> Kernel<'a, 'm> {
    fn run(&self, thread: &mut Thread<'a, 'm>, first: &Block<'a>) {
        let (side, second) = (self.attention.side, &self.second);
        let shares = [0, 1].map(|side| first.share(thread, side, &0.into(), first.may_copy(thread, side)));
        first.start_copies(thread, &self.stages[0], &shares);
        first.store(thread, &self.stages[0], shares.into());

        let starts = OnlineStep::starts(self.attention.totals.len());
        let row = starts.map(|start| arith::constant(thread.b, start)).collect_vec();
        let sums = second.filled(thread, Number::float(Scalar::F32, 0.0));
        let split = |mut carried: Vec<Value<'m>>| {
            let rows = carried.split_off(sums.len()).chunks(row.len()).map(<[_]>::to_vec).collect();
            State { sums: carried, rows }
        };
        let steps = reduction_length(second.node).ceil_div(self.tile.keys);
        let carried = [sums.clone(), row.repeat(self.rows.len())].concat();
        let State { sums, mut rows } = split(thread.repeat(steps, carried, |thread, step, carried| {
            thread.positive.extend(second.node.reduction());
            let State { sums, rows } = self.step(thread, step, split(carried));
            [sums, rows.concat()].concat()
        }));
        // The keys past the last step are zeros, and no thread may end before they have arrived.
        wait_for_copies(thread);

        for total in rows.iter_mut().flat_map(|row| &mut row[..self.attention.totals.len()]) {
            *total = self.across_row(thread, ScalarOp::AddF, Expr::new(thread.b, *total)).value();
        }
        second.write(thread, &sums, |_, place, _, sum| [&[sum], &rows[self.row_of(&place.mn[side])][..]].concat());
    }

    fn step(&self, thread: &mut Thread<'a, 'm>, step: AffineExpr, mut state: State<'m>) -> State<'m> {
        let (second, other) = (&self.second, 1 - self.attention.side);
        let [first, next] =
            [0, 1].map(|ahead| scores_block(thread, self.attention, self.tile, second, step.clone() + ahead));
        let weights = while_loading(thread, (second, &self.stages[1]), (other, &step), |thread| {
            let start = thread.context.graph[first.node.inits()[0].node].as_fill().expect("the scores start as a fill");
            let products = first.multiply(thread, &self.stages[0], &0.into(), first.filled(thread, start));
            let weights = self.weights(thread, &first, &products, &mut state);
            if second.uses_matrix_unit() {
                return self.fragments(thread, &first, &weights);
            }
            let (side, buffer) = (self.attention.side, self.stages[1].buffers[self.attention.side]);
            let store = |(place, value): (Place, Value<'m>)| Store {
                position: second.panels[side].position(&place.mn),
                value,
                guard: Guard::default(),
            };
            let stores = izip!(first.places(thread), weights).map(store);
            thread.store(buffer, stores.sorted_by_key(|store| store.position.offset()).collect());
            Vec::new()
        });
        state.sums = while_loading(thread, (&next, &self.stages[0]), (other, &0.into()), |thread| {
            if !second.uses_matrix_unit() {
                return second.multiply(thread, &self.stages[1], &step, state.sums);
            }
            let depths = (0..self.tile.keys).step_by(second.depth_of_a_multiply(thread) as usize);
            izip!(depths, weights).fold(state.sums, |sums, (k, weights)| {
                let values = second.factor(thread, &self.stages[1], &step, other, k);
                second.add_products(thread, at_side(other, values, weights), sums)
            })
        });
        state
    }

    fn row_of(&self, query: &AffineExpr) -> usize {
        self.rows.get_index_of(query).expect("both matmuls give a thread the same queries")
    }

    /// Combines a value with those of the other lanes that have the same query.
    fn across_row(&self, thread: &Thread, op: ScalarOp, value: Expr<'m>) -> Expr<'m> {
        let masks = self.second.lanes_of_a_line(thread, self.attention.side);
        masks.into_iter().fold(value, |own, mask| own.binary(op, gpu::exchange(own, mask, thread.context.device.lanes)))
    }

    /// The softmax of one step. It rescales the state and adds to the totals. Returns a weight for each of the scores' places.
    fn weights(
        &self,
        thread: &mut Thread<'a, 'm>,
        first: &Block<'a>,
        products: &[Value<'m>],
        state: &mut State<'m>,
    ) -> Vec<Value<'m>> {
        let Attention { side, maximum, score, exponential, totals, has_factors, .. } = self.attention;
        let (b, second, places) = (thread.b, &self.second, first.places(thread));
        thread.known.reduced.insert(first.id.into(), places.iter().map(|place| place.of(b, products)).collect());
        let locate = |place: &Place| {
            let (mut at, guard) = second.index(thread, &[(*side, &place.mn[*side])]);
            let key = [first.line(thread, 1 - side, &place.mn[1 - side])];
            let [guard, exists] = [guard, Guard::default()].map(|it| thread.inside(&it, &key, second.node.reduction()));
            at.extend(key);
            (self.row_of(&place.mn[*side]), at, guard, exists)
        };
        let points = places.iter().map(locate).collect_vec();

        let mut highest = state.rows.iter().map(|row| Expr::new(b, row[totals.len()])).collect_vec();
        let mut scores = Vec::new();
        for (number, (row, at, guard, exists)) in points.iter().enumerate() {
            thread.known.row = number;
            let value = thread.terms(&Point { node: second.id, at, guard, accumulators: &[] }, &[*score])[0];
            scores.push(Expr::new(b, thread.guarded(exists, value, Number::float(Scalar::F32, f64::NEG_INFINITY))));
            highest[*row] = highest[*row].binary(*maximum, scores[number]);
        }

        let (mut shifts, mut scales) = (Vec::new(), Vec::new());
        for (row, highest) in izip!(&mut state.rows, highest) {
            let (old, new) = (Expr::new(b, row[totals.len()]), self.across_row(thread, *maximum, highest));
            let [from, to] = [old, new].map(|maximum| maximum.abs().lt(f64::INFINITY).select(maximum, 0.0));
            let scale = exp(from - to).unless(old.eq(f64::NEG_INFINITY), 1.0);
            row[..totals.len()].iter_mut().for_each(|total| *total = (scale * scale.with(*total)).value());
            row[totals.len()] = new.value();
            shifts.push(to);
            scales.push(scale.value());
        }
        let own_places = second.places(thread);
        for (sum, places) in izip!(&mut state.sums, own_places.chunk_by(|a, b| a.sum == b.sum)) {
            let scales = places.iter().map(|place| scales[self.row_of(&place.mn[*side])]).collect_vec();
            let scale = if second.uses_matrix_unit() { vector::from_elements(b, &scales) } else { scales[0] };
            *sum = Expr::new(b, *sum).binary(ScalarOp::StrictMulF, Expr::new(b, scale)).value();
        }

        let wanted = [&[second.matmul.factors[*side].term], &totals[..]].concat();
        let weigh = |(number, (row, at, guard, exists)): (usize, &(usize, Vec<AffineExpr>, Guard, Guard))| {
            thread.known.row = number;
            let given = [(*exponential, exp(scores[number] - shifts[*row]).value())];
            let mut weights =
                thread.terms_given(&Point { node: second.id, at, guard, accumulators: &[] }, &given, &wanted);
            for weight in weights.iter_mut().filter(|_| *has_factors) {
                *weight = thread.guarded(exists, *weight, Number::int(weight.element(), 0));
            }
            for (total, &weight) in izip!(&mut state.rows[*row], &weights[1..]) {
                *total = (Expr::new(b, *total) + Expr::new(b, weight)).value();
            }
            weights[0]
        };
        points.iter().enumerate().map(weigh).collect()
    }

    /// The weights as fragments of a factor: for each multiply along the keys, one for each fragment of queries.
    fn fragments(&self, thread: &Thread<'a, 'm>, first: &Block<'a>, weights: &[Value<'m>]) -> Vec<Vec<Value<'m>>> {
        let (b, device, side) = (thread.b, thread.context.device, self.attention.side);
        let (depth, elements) = device.fragment(self.second.matmul.element).expect("the matrix unit takes the weights");
        let (counts, joined) = (first.own_mn(thread).map(|own| own.len()), (depth / FRAGMENT_SIDE) as usize);
        let of_sums = weights.chunks(device.sum_elements() as usize).collect_vec();
        let fragment = |queries: usize, keys: usize| {
            let part = |keys: usize| {
                let [row, column] = at_side(side, queries, keys);
                of_sums[row * counts[1] + column]
            };
            let own = vector::from_elements(b, &(keys..keys + joined).flat_map(part).copied().collect_vec());
            let masks = self.second.lanes_of_a_line(thread, side).into_iter();
            // Where each lane holds more of a line than it has computed, lanes pool what they have.
            masks.fold(own, |own, mask| match own.ty().element_count() < elements {
                true => pooled(Expr::new(b, own), mask, device.lanes),
                false => own,
            })
        };
        let along_keys = (0..counts[1 - side]).step_by(joined);
        along_keys.map(|keys| (0..counts[side]).map(|queries| fragment(queries, keys)).collect()).collect()
    }
}

/// Builds `work` after a barrier, while one factor of a block is on its way to shared memory.
fn while_loading<'a, 'm, T>(
    thread: &mut Thread<'a, 'm>,
    (block, stages): (&Block<'a>, &Stages<'m>),
    (side, step): (usize, &AffineExpr),
    work: impl FnOnce(&mut Thread<'a, 'm>) -> T,
) -> T {
    let shares = vec![block.share(thread, side, step, block.may_copy(thread, side))];
    wait_for_copies(thread);
    thread.barrier();
    block.start_copies(thread, stages, &shares);
    let result = work(thread);
    KeepOrder::build(thread.b);
    block.store(thread, stages, shares);
    result
}

fn wait_for_copies(thread: &Thread) {
    if thread.context.device.copies_asynchronously {
        CommitCopies::build(thread.b);
        WaitForCopies::build(thread.b, 0);
    }
}

/// The vectors of this lane and of the one that differs by `mask`, that of the lower lane first.
fn pooled(own: Expr, mask: i64, lanes: i64) -> Value {
    let (b, words) = (own.builder(), vector::bitcast(own.builder(), own.value(), Scalar::I32));
    let is_lower = (gpu::thread_id(b).resize(Scalar::I32) & mask).eq(0);
    let both = |word: i64| {
        let own = own.with(vector::extract(b, words, word));
        let other = gpu::exchange(own, mask, lanes);
        (is_lower.select(own, other).value(), is_lower.select(other, own).value())
    };
    let (lower, upper): (Vec<_>, Vec<_>) = (0..words.ty().element_count()).map(both).unzip();
    vector::bitcast(b, vector::from_elements(b, &[lower, upper].concat()), own.element())
}

/// By the device's own instruction. Scaling the argument rounds it once more, as the subtraction before it has done.
fn exp(x: Expr) -> Expr {
    x.with(Exp2::build(x.builder(), x.binary(ScalarOp::StrictMulF, std::f64::consts::LOG2_E).value(), x.ty()))
}
