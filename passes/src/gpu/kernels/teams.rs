//! Maps and reductions: a team of threads for each row.
//!
//! The threads of a team take the elements of a row in turn, and each reduces its own. A butterfly all-reduce then
//! gives every thread the total. In a team of four, each thread adds the value of the thread whose number differs in
//! bit 0, and then in bit 1: `a b c d` becomes `a+b a+b c+d c+d`, and then `a+b+c+d` in all four. Warps exchange their
//! totals through shared memory.
//!
//! Where a row fits in the team's registers, its loops are unrolled. A later stage of a softmax or a layer norm then
//! finds the elements that the first one loaded, and the input is read once. A row of open length fits only
//! if its range says so. Otherwise each stage is a loop of its own, and the later ones find the row in the cache.

use itertools::{Itertools, izip};
use ropt_dialects::arith::{self, Expr, ScalarOp};
use ropt_dialects::gpu;
use ropt_ir::{AffineExpr, Size, Value};

use super::evaluate::{Element, Point};
use super::memory::Store;
use super::thread::{Guard, Thread};
use crate::gpu::groups::KernelKind;
use crate::gpu::mapping::TeamLayout;
use crate::gpu::reads::{element_count, reduction_length};
use crate::gpu::typical;
use crate::graph::NodeIndex;

/// The elements whose loads a thread has in flight in a loop.
const UNROLLED_ELEMENTS: i64 = 16;
/// A loop is not unrolled if that would take more than about this many instructions.
const MAX_UNROLLED_COST: i64 = 4000;
/// A float sum of open length starts a new subtotal after this many turns of its loop, which bounds its rounding error.
const TURNS_IN_A_SUBTOTAL: i64 = 64;

struct Team {
    layout: TeamLayout,
    /// Which of the block's teams this is, and which of its threads.
    number: AffineExpr,
    member: AffineExpr,
    rows: Vec<AffineExpr>,
}

pub(super) fn generate(thread: &mut Thread, layout: TeamLayout) -> Size {
    let (graph, kind) = (thread.context.graph, thread.context.kind);
    let elements = element_count(&graph[thread.context.kernel.root()]);
    let rows = kind.rows(graph).unwrap_or(elements);
    let (teams, teams_in_block) = (rows.floor_div(layout.width), layout.threads() / layout.size);
    let blocks = teams.ceil_div(teams_in_block);
    let [number, member] = if layout.along_rows {
        thread.position([teams_in_block, layout.size])
    } else {
        let [member, number] = thread.position([layout.size, teams_in_block]);
        [number, member]
    };
    // A spare team repeats the last one's work, so that all threads reach each shuffle and barrier.
    let first = thread.block(&[blocks.0]).remove(0) * teams_in_block + number.clone();
    let (first, is_real) = thread.clamped(first, teams.0);
    let team = Team {
        layout,
        number,
        member,
        rows: (0..layout.width).map(|row| first.clone() * layout.width + row).collect(),
    };

    if let KernelKind::Rows(reductions) = kind {
        reductions.iter().rev().for_each(|&id| team.reduce(thread, id));
    }
    if elements == rows {
        let is_stored = thread.also(&is_real, [team.member.clone() * -1]);
        let element = |(row, position)| thread.root_element_at(position, row, Guard::default(), is_stored.clone());
        thread.write_root(team.rows.into_iter().enumerate().map(element).collect());
        return blocks;
    }
    let (length, shape) = (elements.floor_div(rows), &graph[thread.context.kernel.root()].shape);
    // With open sizes, splitting a whole position would leave divisions by the row's length.
    let split = (0..shape.len()).find(|&dim| length.is_open() && Size::product(&shape[dim..]) == length);
    let write = |thread: &mut Thread, steps: &[(AffineExpr, Guard)]| {
        let element = |(step, is_inside): &(AffineExpr, Guard)| {
            let is_stored = thread.inside(&is_real, std::slice::from_ref(step), &[length.0]);
            let position = team.rows[0].clone() * length.0 + step.clone();
            let element = thread.root_element_at(position, 0, is_inside.clone(), is_stored);
            let index =
                |dim: usize| [team.rows[0].delinearize(&shape[..dim]), step.delinearize(&shape[dim..])].concat();
            Element { index: split.map_or(element.index, index), ..element }
        };
        thread.write_root(steps.iter().map(element).collect());
    };
    team.for_own_steps(thread, &[length.0], Vec::new(), &|thread, steps, _, _| {
        write(thread, steps);
        Vec::new()
    });
    // Empty rows need no blocks.
    blocks * length.min(1)
}

/// The code for some places in a row, each with the guard that it is inside the row. It also gets the number of the turn,
/// in a loop of open length, and the carried values. Returns the new ones.
type Steps<'f, 'a, 'm> =
    &'f dyn Fn(&mut Thread<'a, 'm>, &[(AffineExpr, Guard)], Option<&AffineExpr>, Vec<Value<'m>>) -> Vec<Value<'m>>;

impl Team {
    /// Runs `body` on this thread's share of the positions in a row of the given shape.
    fn for_own_steps<'a, 'm>(
        &self,
        thread: &mut Thread<'a, 'm>,
        shape: &[i64],
        carried: Vec<Value<'m>>,
        body: Steps<'_, 'a, 'm>,
    ) -> Vec<Value<'m>> {
        let (TeamLayout { size, vector, width, .. }, graph) = (self.layout, thread.context.graph);
        let length = Size::product(shape);
        let steps = |thread: &Thread, first: AffineExpr, rounds: i64| {
            let step = |(round, lane): (i64, i64)| {
                let step = ((first.clone() + round) * size + self.member.clone()) * vector + lane;
                let guard = thread.inside(&Guard::default(), std::slice::from_ref(&step), &[length.0]);
                (step, guard)
            };
            (0..rounds).cartesian_product(0..vector).map(step).collect_vec()
        };
        let bodies = thread.context.kernel.members.iter().filter_map(|&member| graph[member].body());
        let cost = vector * width * (1 + bodies.map(|body| i64::from(body.cost())).sum::<i64>());
        let rounds = length.ceil_div(size * vector);
        let most = rounds.bounds().max;
        // Rounds past the end of a row take time too, so there must be few of them in a typical row.
        let fits = most <= 2 * typical(rounds) && most * vector * width <= self.layout.max_in_registers();
        if fits && most * cost <= MAX_UNROLLED_COST {
            return body(thread, &steps(thread, 0.into(), most), None, carried);
        }
        let unroll = (MAX_UNROLLED_COST / 8 / cost).clamp(1, (UNROLLED_ELEMENTS / vector / width).max(2));
        let unroll = if rounds.is_open() { unroll.min(typical(rounds)) } else { unroll };
        let turns = length.floor_div(size * vector * unroll);
        let carried = thread.repeat(turns, carried, |thread, turn, carried| {
            thread.positive.extend(shape);
            body(thread, &steps(thread, turn.clone() * unroll, unroll), rounds.is_open().then_some(&turn), carried)
        });
        let first = AffineExpr::from(turns * unroll);
        match (rounds - turns * unroll).constant() {
            Some(rest) => body(thread, &steps(thread, first, rest), None, carried),
            // One more turn with guards, if anything is left.
            None => thread.repeat(rounds.ceil_div(unroll) - turns, carried, |thread, _, carried| {
                thread.positive.extend(shape);
                body(thread, &steps(thread, first, unroll), None, carried)
            }),
        }
    }

    /// Gives every thread of the team the results of a reduction.
    fn reduce(&self, thread: &mut Thread, id: NodeIndex) {
        let (graph, always) = (thread.context.graph, Guard::default());
        let (node, results) = (&graph[id], graph[id].elements.len());
        let body = node.body().expect("a reduction has a body");
        let indices = self.rows.iter().map(|row| row.delinearize(&node.shape)).collect_vec();
        let mut inits = Vec::new();
        for (row, index) in indices.iter().enumerate() {
            thread.known.row = row;
            inits.extend(thread.inits(id, index, &always));
        }
        let is_open = reduction_length(node).is_open();
        let ops = body.combiners().filter(|_| self.layout.size > 1 || is_open).unwrap_or_default();
        let ops = ops.into_iter().map(|(op, _)| op).cycle().take(inits.len()).collect_vec();
        let identity =
            |(op, &ty): (&ScalarOp, _)| arith::constant(thread.b, op.identity(ty).expect("it is a combiner"));
        let starts = if ops.is_empty() {
            inits.clone()
        } else {
            izip!(&ops, node.elements.iter().cycle()).map(identity).collect()
        };

        // After the running values, the loop carries the sum of the finished subtotals of each of these.
        let blocked = ops.iter().positions(|&op| op == ScalarOp::AddF && is_open).collect_vec();
        let carried = starts.iter().chain(blocked.iter().map(|&at| &starts[at])).copied().collect();
        let mut totals = self.for_own_steps(thread, node.reduction(), carried, &|thread, steps, turn, mut totals| {
            for (step, guard) in steps {
                for (row, index, accumulators) in izip!(0.., &indices, totals.chunks_mut(results)) {
                    thread.known.row = row;
                    let at = [&index[..], &step.delinearize(node.reduction())].concat();
                    let next = thread.terms(&Point { node: id, at: &at, guard, accumulators }, body.results());
                    let exists = thread.test(guard);
                    for (total, next) in izip!(accumulators, next) {
                        *total =
                            exists.map_or(next, |exists| exists.select(exists.with(next), exists.with(*total)).value());
                    }
                }
            }
            if let Some(turn) = turn.filter(|_| !blocked.is_empty()) {
                let ends_subtotal = thread.number(&(turn.clone() + 1).modulo(TURNS_IN_A_SUBTOTAL)).eq(0);
                for (&running, finished) in izip!(&blocked, starts.len()..) {
                    let [subtotal, sum, zero] =
                        [totals[running], totals[finished], starts[running]].map(|value| ends_subtotal.with(value));
                    totals[finished] = ends_subtotal.select(sum + subtotal, sum).value();
                    totals[running] = ends_subtotal.select(zero, subtotal).value();
                }
            }
            totals
        });
        for (&running, finished) in izip!(&blocked, totals.split_off(starts.len())) {
            totals[running] = (Expr::new(thread.b, finished) + Expr::new(thread.b, totals[running])).value();
        }
        if !ops.is_empty() {
            let reduced = izip!(&ops, inits, self.all_reduce(thread, &ops, totals));
            totals = reduced.map(|(&op, init, total)| Expr::new(thread.b, init).binary(op, total).value()).collect();
        }
        for tensor in graph.results(id) {
            thread.known.reduced.insert(tensor, totals.iter().copied().skip(tensor.result).step_by(results).collect());
        }
    }

    /// Combines values across the team in a fixed order: by shuffles within each warp, then through shared memory.
    fn all_reduce<'m>(&self, thread: &mut Thread<'_, 'm>, ops: &[ScalarOp], values: Vec<Value<'m>>) -> Vec<Expr<'m>> {
        let (lanes, size) = (thread.context.device.lanes, self.layout.size);
        let teams = self.layout.threads() / size;
        let stride = if self.layout.along_rows { 1 } else { teams };
        let in_warp = (lanes / stride).clamp(1, size);
        let shuffled = |(&op, value): (&ScalarOp, Value<'m>)| {
            let masks = (0..in_warp.ilog2()).map(|bit| stride << bit);
            masks.fold(Expr::new(thread.b, value), |own, mask| own.binary(op, gpu::exchange(own, mask, lanes)))
        };
        let (values, warps) = (izip!(ops, values).map(shuffled).collect_vec(), size / in_warp);
        if warps == 1 {
            return values;
        }
        let slot = |warp: AffineExpr| match self.layout.along_rows {
            true => self.number.clone() * warps + warp,
            false => warp * teams + self.number.clone(),
        };
        let is_leader = thread.also(&Guard::default(), [self.member.clone().modulo(in_warp) * -1]);
        let buffers = values.iter().map(|value| thread.shared(teams * warps, value.element())).collect_vec();
        for (&buffer, value) in izip!(&buffers, &values) {
            let position = slot(self.member.clone().floor_div(in_warp));
            thread.store(buffer, vec![Store { position, value: value.value(), guard: is_leader.clone() }]);
        }
        thread.barrier();
        let total = |(&op, buffer): (&ScalarOp, Value<'m>)| {
            let parts =
                (0..warps).map(|warp| Expr::new(thread.b, thread.load(buffer, slot(warp.into()), &Guard::default())));
            parts.tree_reduce(|left, right| left.binary(op, right)).expect("there are several warps")
        };
        izip!(ops, buffers).map(total).collect()
    }
}
