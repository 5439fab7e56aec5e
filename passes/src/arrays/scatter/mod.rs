//! Scatters as loops that update their targets in place, a vector at a time along each window.
//!
//! The producers of the updates and the starts are computed inside the loops, so a gather that feeds a scatter is never
//! stored. Threads never write the same element, and each element gets its updates in an order that depends only on the
//! shapes. There are four ways to arrange that, in the order of preference:
//!
//! | way | needs | each thread takes |
//! | --- | --- | --- |
//! | apart | paired dimensions, or on a GPU, dimensions of the window that have no start | some indices of those |
//! | private | a sum or the like, into a small target | a part of the list, and a target of its own; those are combined at the end |
//! | [sorted] | a GPU, and a long list of windows that coincide or do not meet | all windows for one place |
//! | owned | windows with enough work each | a range of the target; it reads all starts, and skips the others' windows |

mod histogram;
mod lanes;
mod sorted;

use itertools::{Itertools, izip};
use ropt_dialects::arith::{self, Expr};
use ropt_dialects::linalg::{self, Access, Generic};
use ropt_dialects::ropt::{INDEPENDENT, ScalarFunction, Scatter, Workers};
use ropt_dialects::{scf, size};
use ropt_ir::{AffineExpr, Attr, Builder, Configurable, Op, Pass, Result, Scalar, Size, Value, erase_dead_ops};

use self::lanes::{Lanes, Source};
use super::{Machine, with_elements};
use crate::graph::typical_count;

/// The updates that are worth a thread, on a processor and on a GPU.
const MIN_UPDATES: [f64; 2] = [32768.0, 64.0];
const MAX_PRIVATE_TARGETS: [f64; 2] = [32.0, 8192.0];
/// A private target must get this many updates for each of its elements, since it is also filled and read.
const MIN_UPDATES_FOR_AN_ELEMENT: f64 = 8.0;
/// An owner must have about this many updates to do for each start that it reads.
const MIN_OWNED_WINDOW: f64 = 4.0;
/// A producer that costs more is left to its own vectorised kernel, where the loops would compute it in scalars.
const MAX_SCALAR_COST: u32 = 12;
/// On a GPU, a sort takes about as long as one thread needs for this many windows, and one more for each so many that it sorts.
const SORT_STEPS: [f64; 2] = [512.0, 512.0];
/// With this many threads, a GPU is busy without a sort.
const BUSY_THREADS: f64 = 32768.0;
const VECTORS_IN_A_STEP: i64 = 8;

#[derive(Default)]
pub(super) struct LowerScatters;

impl Configurable for LowerScatters {
    const NAME: &'static str = "ropt-lower-scatters";
    const SUMMARY: &'static str = "Makes each `ropt.scatter` loops that compute its updates and apply them in vectors, and marks the loop that threads may share as `ropt.independent`.";
}

impl Pass for LowerScatters {
    fn run(&self, root: Op) -> Result<()> {
        let scatters = with_elements(root, Scatter::NAME);
        for op in scatters.iter().copied().filter_map(Scatter::cast) {
            let machine = Machine::of(root)?;
            let counts_bytes = matches!(&machine, Machine::Processor(target) if target.counts_bytes);
            let counted = counts_bytes.then(|| histogram::generate(op)).flatten();
            op.op().replace(&counted.map_or_else(|| Generator::new(op, &machine).generate(), |counts| vec![counts]));
        }
        if !scatters.is_empty() {
            erase_dead_ops(root);
        }
        Ok(())
    }
}

#[derive(Clone, Copy)]
enum Parts {
    One,
    Private(i64),
    Sorted,
    /// Of this dimension of the targets, for at most this many workers.
    Owned(usize, i64),
}

struct Generator<'m> {
    op: Scatter<'m>,
    /// The loops over the list, and then those over a window.
    loops: Vec<i64>,
    list_rank: usize,
    /// The loops whose iterations write apart, and that threads share.
    apart: Vec<usize>,
    parts: Parts,
    lanes: i64,
    starts: Vec<Source<'m>>,
    updates: Vec<Source<'m>>,
}

impl<'m> Generator<'m> {
    fn new(op: Scatter<'m>, machine: &Machine) -> Self {
        let ([list, window], combine) = (op.shapes(), ScalarFunction(op.op().body()));
        let (loops, is_gpu) = ([&list[..], &window].concat(), matches!(machine, Machine::Gpu));
        let target = if let Machine::Processor(target) = machine { Some(target) } else { None };
        let threads = (typical_count(&loops) / MIN_UPDATES[usize::from(is_gpu)])
            .min(target.map_or(f64::MAX, |it| it.max_workers() as f64));

        let paired = op.paired().into_iter().positions(|dim| dim >= 0);
        let unstarted = (0..window.len()).filter(|&dim| is_gpu && !op.dims().contains(&(dim as i64)));
        let apart = paired.chain(unstarted.map(|dim| list.len() + dim));
        let apart = apart.filter(|&dim| loops[dim] != 1 && (is_gpu || threads >= 2.0)).collect_vec();
        let is_paired = apart.first().is_some_and(|&dim| dim < list.len());
        // The number of private targets decides how a float sum is rounded, so it must not depend on the threads.
        let private = (typical_count(&loops) / MIN_UPDATES[usize::from(is_gpu)])
            .min(typical_count(&loops) / typical_count(op.targets()[0].ty().shape()) / MIN_UPDATES_FOR_AN_ELEMENT)
            .min(MAX_PRIVATE_TARGETS[usize::from(is_gpu)])
            .min(typical_count(&list[..list.len().min(1)])) as i64;
        let owned = op.dims().into_iter().map(|dim| dim as usize).find(|&dim| window[dim] == 1 && !is_gpu);
        let owners = threads.min(typical_count(&window) / MIN_OWNED_WINDOW) as i64;
        let parts = match owned {
            _ if op.paired().iter().any(|&dim| dim >= 0) || is_paired => Parts::One,
            _ if private >= 2 && combine.combiner().is_some() => Parts::Private(private),
            Some(dim) if owners >= 2 => Parts::Owned(dim, owners),
            _ => Parts::One,
        };
        let count = |dims: &[usize]| typical_count(&dims.iter().map(|&dim| loops[dim]).collect_vec());
        let in_turn = count(&(0..list.len()).filter(|dim| !apart.contains(dim)).collect_vec());
        let sharers = if let Parts::Private(count) = parts { count as f64 } else { 1.0 };
        let places =
            typical_count(&op.dims().iter().map(|&dim| op.targets()[0].ty().shape()[dim as usize]).collect_vec());
        let steps_if_sorted = SORT_STEPS[0] + typical_count(&list) / SORT_STEPS[1] + in_turn / places;
        let is_sorted = is_gpu
            && op.dims().iter().all(|&dim| window[dim as usize] == 1)
            && count(&apart) * sharers < BUSY_THREADS
            && in_turn / sharers > steps_if_sorted;
        let (parts, apart) = match is_sorted {
            true => (Parts::Sorted, apart.into_iter().filter(|&dim| dim >= list.len()).collect()),
            false => (parts, apart),
        };

        let widest = op.targets().iter().chain(&op.updates()).map(|it| it.element()).max_by_key(|ty| ty.bits());
        let has_vectors = window.last().is_some_and(|&last| last != 1) && Lanes::can_apply(combine);
        let target = target.filter(|target| target.capabilities.all_lane_types && has_vectors);
        let lanes = target.zip(widest).map_or(1, |(target, widest)| target.lanes(widest));
        let limit = if lanes > 1 || is_gpu { u32::MAX } else { MAX_SCALAR_COST };
        let starts = op.starts().into_iter().map(|start| Source::new(start, MAX_SCALAR_COST)).collect();
        let updates = op.updates().into_iter().map(|update| Source::new(update, limit)).collect();
        Self { op, list_rank: list.len(), loops, apart, parts, lanes, starts, updates }
    }

    fn generate(&self) -> Vec<Value<'m>> {
        let (b, targets) = (Builder::before(self.op.op()), self.op.targets());
        let Parts::Private(count) = self.parts else { return self.shared(b, &targets) };
        let (combiner, ty) = (ScalarFunction(self.op.op().body()).combiner().expect("it is checked"), targets[0].ty());
        let identity = arith::constant(b, combiner.identity(targets[0].element()).expect("it is a combiner"));
        let private = self.shared(b, &[linalg::fill(b, identity, &[&[count], ty.shape()].concat())])[0];
        let mut index = AffineExpr::dims(ty.shape().len() + 1);
        index.rotate_right(1);
        let generic = Generic::new(b, &[Access::new(private, index)], &targets, &[count]);
        generic.finish(&[generic.accumulators[0].binary(combiner, generic.inputs[0])])
    }

    /// The loop that threads share, with all others inside it.
    fn shared(&self, b: Builder<'m>, targets: &[Value<'m>]) -> Vec<Value<'m>> {
        let (windows, sorted) = (
            Size::product(&self.loops[..self.list_rank]),
            matches!(self.parts, Parts::Sorted).then(|| self.sorted_places(b)),
        );
        let parts = match self.parts {
            Parts::One if self.apart.is_empty() => return self.list(b, &vec![None; self.loops.len()], None, targets),
            Parts::One | Parts::Sorted => Expr::index(b, 1),
            Parts::Private(count) => Expr::index(b, count),
            Parts::Owned(_, most) => Expr::new(b, Workers::build(b, most, Scalar::Index)),
        };
        let tasks = self.apart.iter().fold(parts, |tasks, &dim| tasks * size::expr(b, self.loops[dim]));
        let tasks = match (self.parts, Size::product(&self.apart.iter().map(|&dim| self.loops[dim]).collect_vec())) {
            (Parts::One, count) => size::expr(b, count),
            (Parts::Private(parts), count) => size::expr(b, count * parts),
            (Parts::Sorted, count) => size::expr(b, count * windows),
            (Parts::Owned(..), _) => tasks,
        };
        let results = scf::repeat(Expr::index(b, 0)..tasks, targets, |mut rest, targets| {
            let mut given = vec![None; self.loops.len()];
            for &dim in self.apart.iter().rev() {
                let size = size::expr(rest.builder(), self.loops[dim]);
                (given[dim], rest) = (Some(rest % size), rest / size);
            }
            match sorted {
                Some(sorted) => self.run(rest, sorted, &given, targets),
                None => self.list(rest.builder(), &given, Some([rest, parts]), targets),
            }
        });
        results[0].producer().expect("it is the loop").set_attr(INDEPENDENT, Attr::Unit);
        results
    }

    /// The loops over the list that are not `given`. `part` is the number of this part, and their count.
    fn list(
        &self,
        b: Builder<'m>,
        given: &[Option<Expr<'m>>],
        part: Option<[Expr<'m>; 2]>,
        targets: &[Value<'m>],
    ) -> Vec<Value<'m>> {
        let share = |size: i64| {
            let [part, count] = part.expect("there are parts");
            [part, part + 1].map(|end| end * size::expr(part.builder(), size) / count)
        };
        let owned =
            if let Parts::Owned(dim, _) = self.parts { Some((dim, share(targets[0].ty().shape()[dim]))) } else { None };
        let private = part.filter(|_| matches!(self.parts, Parts::Private(_))).map(|[part, _]| part);
        let windows = |b: Builder<'m>, given: &[Option<Expr<'m>>], targets: &[Value<'m>]| {
            self.nest(b, given, 0..self.list_rank, targets, &|b, given, targets| {
                let position =
                    given[..self.list_rank].iter().flatten().map(|at| Expr::new(b, at.value())).collect_vec();
                let mut lanes = Lanes::new(b, &position);
                let starts = self.starts.iter().map(|start| lanes.evaluate(start, 0, 1)).collect_vec();
                let (mut is_taken, corner) = self.op.place(b, &position, &starts);
                if let Some((dim, [first, end])) = owned {
                    is_taken = is_taken & corner[dim].ge(first) & corner[dim].lt(end);
                }
                scf::choose(is_taken, &targets.iter().map(|target| target.ty()).collect_vec(), |b, is_taken| {
                    match is_taken {
                        true => {
                            self.window(b, given, &private.into_iter().chain(corner.clone()).collect_vec(), targets)
                        }
                        false => targets.to_vec(),
                    }
                })
            })
        };
        if private.is_none() {
            return windows(b, given, targets);
        }
        let [first, end] = share(self.loops[0]);
        scf::repeat(first..end, targets, |at, targets| {
            windows(at.builder(), &[&[Some(at)], &given[1..]].concat(), targets)
        })
    }

    /// Those of the loops `dims` that are not `given`. The body gets them as given too.
    fn nest(
        &self,
        b: Builder<'m>,
        given: &[Option<Expr<'m>>],
        dims: std::ops::Range<usize>,
        targets: &[Value<'m>],
        body: NestBody<'_, 'm>,
    ) -> Vec<Value<'m>> {
        let free = dims.filter(|&dim| given[dim].is_none()).collect_vec();
        scf::nest(b, &free.iter().map(|&dim| self.loops[dim]).collect_vec(), targets, &|b, counters, targets| {
            let mut given = given.to_vec();
            izip!(&free, counters).for_each(|(&dim, &counter)| given[dim] = Some(counter));
            body(b, &given, targets)
        })
    }

    /// Applies one window, which starts at `corner` of the targets.
    fn window(
        &self,
        b: Builder<'m>,
        given: &[Option<Expr<'m>>],
        corner: &[Expr<'m>],
        targets: &[Value<'m>],
    ) -> Vec<Value<'m>> {
        let outer = self.loops.len() - usize::from(self.lanes > 1);
        self.nest(b, given, self.list_rank..outer, targets, &|b, given, targets| {
            let row = given.iter().flatten().copied().collect_vec();
            let step = |b: Builder<'m>, first: Option<Expr<'m>>, widths: &[i64], targets: &[Value<'m>]| {
                self.step(b, &row.iter().copied().chain(first).collect_vec(), corner, widths, targets)
            };
            let Some(length) = self.loops.get(outer).map(|&length| Size(length)) else {
                return step(b, None, &[1], targets);
            };
            let widths = vec![self.lanes; if length.is_open() { 1 } else { VECTORS_IN_A_STEP as usize }];
            let stride: i64 = widths.iter().sum();
            let (steps, done) = (length.floor_div(stride), length.floor_div(stride) * stride);
            let targets = match steps {
                Size(0) => targets.to_vec(),
                _ => {
                    scf::nest(b, &[steps.0], targets, &|b, at, targets| step(b, Some(at[0] * stride), &widths, targets))
                }
            };
            let Some(rest) = (length - done).constant() else {
                let range = size::expr(b, done)..size::expr(b, length);
                return scf::repeat(range, &targets, |at, targets| step(at.builder(), Some(at), &[1], targets));
            };
            let short = (0..self.lanes.ilog2()).rev().map(|bit| 1 << bit).filter(|width| rest & width != 0);
            let widths = std::iter::repeat_n(self.lanes, (rest / self.lanes) as usize).chain(short).collect_vec();
            step(b, Some(size::expr(b, done)), &widths, &targets)
        })
    }

    /// Applies consecutive vectors of the given widths, from the updates' index `at` on.
    fn step(
        &self,
        b: Builder<'m>,
        at: &[Expr<'m>],
        corner: &[Expr<'m>],
        widths: &[i64],
        targets: &[Value<'m>],
    ) -> Vec<Value<'m>> {
        let (mut lanes, mut targets, mut offset) = (Lanes::new(b, at), targets.to_vec(), 0);
        let skipped = corner.len() + self.list_rank - at.len();
        let moved = izip!(&corner[skipped..], &at[self.list_rank..])
            .map(|(start, &within)| Expr::new(b, start.value()) + within);
        let first = corner[..skipped].iter().copied().chain(moved).collect_vec();
        for &width in widths {
            let index = first
                .iter()
                .enumerate()
                .map(|(dim, &at)| if dim + 1 == first.len() && offset > 0 { at + offset } else { at }.value());
            let index = index.collect_vec();
            let olds = targets.iter().map(|&target| lanes.load(target, &index, width)).collect_vec();
            let updates = self.updates.iter().map(|update| lanes.evaluate(update, offset, width)).collect_vec();
            let news = lanes.apply(ScalarFunction(self.op.op().body()), &[olds, updates].concat(), width);
            targets = izip!(news, targets).map(|(new, target)| lanes.store(new, target, &index)).collect();
            offset += width;
        }
        targets
    }
}

/// From a place to build, the counters that are known and the targets, to the new targets.
type NestBody<'a, 'm> = &'a dyn Fn(Builder<'m>, &[Option<Expr<'m>>], &[Value<'m>]) -> Vec<Value<'m>>;
