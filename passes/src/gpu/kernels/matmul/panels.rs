//! Filling a stage: from a factor in global memory to its panel in shared memory.
//!
//! Each thread takes a few *runs*, which are neighbours in global memory. A factor that lies in a buffer as its panel needs
//! it is copied asynchronously, if the device can do that. Any other goes through registers, where it is computed or
//! transposed.

use itertools::{Itertools, iproduct, izip};
use ropt_dialects::arith::Expr;
use ropt_dialects::gpu::{self, LoadOrZeros, StartCopy};
use ropt_dialects::{memref, vector};
use ropt_ir::{AffineExpr, Number, Scalar, Size, Type, Value};

use super::{Block, Stages};
use crate::gpu::kernels::evaluate::{Address, Point};
use crate::gpu::kernels::memory::Store;
use crate::gpu::kernels::thread::{Guard, Thread};
use crate::gpu::mapping::MatmulTile;
use crate::gpu::matmul::Matmul;
use crate::gpu::reads::reduction_length;
use crate::gpu::{Device, VECTOR_BYTES};
use crate::graph::{Node, Tensor};

/// The length of a run that is transposed in registers. A thread takes several side by side, and stores their columns.
const TRANSPOSED_RUN: i64 = 4;
/// No copy or buffer load is shorter.
const MIN_RUN_BYTES: i64 = 4;

/// The layout of a factor's tile in shared memory.
pub(super) struct Panel {
    /// Along `mn` and along `k`.
    pub strides: [i64; 2],
    pub size: i64,
    pub is_swizzled: bool,
}

/// The `mn` and the `k` of each element of a run.
type Run = Vec<[AffineExpr; 2]>;

/// One thread's part of one factor for one step.
pub(super) struct Share<'m> {
    side: usize,
    step: AffineExpr,
    runs: Vec<Run>,
    source: Source<'m>,
}

/// Where the elements of each run come from.
enum Source<'m> {
    Copied(Vec<Address<'m>>),
    Loaded(Vec<Value<'m>>),
    /// From the factor's term, whose loads have been started.
    Computed,
}

impl Panel {
    pub fn new(device: &Device, node: &Node<Tensor>, matmul: &Matmul, tile: MatmulTile, side: usize) -> Self {
        let (lines, is_swizzled) = (tile.mn[side], matmul.uses_matrix_unit(node));
        let may_transpose = device.transposes_fragments && matmul.element != Scalar::I8;
        let strides = match is_swizzled {
            true if matmul.factors[side].is_k_major || !may_transpose => [tile.k, 1],
            true => [1, lines],
            // One more vector in each row puts the same place of neighbouring rows into different banks.
            false => [1, lines + VECTOR_BYTES / matmul.element.bytes()],
        };
        Self { strides, size: (lines * strides[0]).max(tile.k * strides[1]), is_swizzled }
    }

    /// Before any swizzling.
    pub fn position(&self, [mn, k]: &[AffineExpr; 2]) -> AffineExpr {
        mn.clone() * self.strides[0] + k.clone() * self.strides[1]
    }

    /// Where the panel of a step starts.
    pub fn start(&self, stages: &Stages, step: &AffineExpr) -> AffineExpr {
        step.clone().modulo(stages.count) * self.size
    }

    fn index<'m>(
        &self,
        thread: &mut Thread<'_, 'm>,
        start: &AffineExpr,
        position: &AffineExpr,
        ty: Scalar,
    ) -> Value<'m> {
        if !self.is_swizzled {
            return thread.index(&thread.simplified(start.clone() + position.clone())).value();
        }
        // The swizzle repeats after eight rows, so the places of one thread differ mostly by constants.
        let length = self.strides[0].max(self.strides[1]);
        let skipped = position.offset() - position.offset() % (8 * length);
        let [row, column] = [AffineExpr::floor_div, AffineExpr::modulo].map(|part| {
            let part = thread.simplified(part(position.clone() - skipped, length));
            thread.number(&part)
        });
        let start = thread.number(&thread.simplified(start.clone()));
        ((gpu::swizzled(row, column, length, ty) + start).resize(Scalar::Index) + skipped).value()
    }
}

impl<'a, 'm> Block<'a> {
    /// Whether the neighbours of a factor in global memory are neighbours in its panel too.
    fn keeps_order(&self, side: usize) -> bool {
        self.panels[side].strides[usize::from(self.matmul.factors[side].is_k_major)] == 1
    }

    fn runs(&self, thread: &Thread, side: usize) -> Vec<Run> {
        let (extents, along) = ([self.tile.mn[side], self.tile.k], usize::from(self.matmul.factors[side].is_k_major));
        let (share, widest) = (extents[0] * extents[1] / self.tile.threads, VECTOR_BYTES / self.matmul.element.bytes());
        // A thread takes pieces of this shape. Its neighbour takes the next one along the last of `order`.
        let (mut piece, mut order) = ([1; 2], [1 - along, along]);
        piece[along] = share.min(widest);
        if self.panels[side].is_swizzled && !self.keeps_order(side) {
            (piece[along], piece[1 - along]) = (TRANSPOSED_RUN, (share / TRANSPOSED_RUN).min(widest));
            order.reverse();
        }
        let run = |(round, across): (i64, i64)| {
            let number = self.thread.clone() + round * self.tile.threads;
            let mut first = [AffineExpr::default(), AffineExpr::default()];
            for (dim, place) in izip!(order, number.delinearize(&order.map(|dim| extents[dim] / piece[dim]))) {
                first[dim] = thread.simplified(place * piece[dim] + if dim == along { 0 } else { across });
            }
            (0..piece[along])
                .map(|lane| [0, 1].map(|dim| first[dim].clone() + if dim == along { lane } else { 0 }))
                .collect()
        };
        iproduct!(0..share / (piece[0] * piece[1]), 0..piece[1 - along]).map(run).collect()
    }

    /// The loops of the node at one element of a factor, the guard that it exists, and the guard that its `k` does.
    fn point(
        &self,
        thread: &Thread,
        side: usize,
        step: &AffineExpr,
        [mn, k]: &[AffineExpr; 2],
    ) -> (Vec<AffineExpr>, [Guard; 2]) {
        let ((mut at, guard), depth) = (self.index(thread, &[(side, mn)]), [step.clone() * self.tile.k + k.clone()]);
        at.extend(depth[0].delinearize(self.node.reduction()));
        (at, [guard, Guard::default()].map(|guard| thread.inside(&guard, &depth, &[reduction_length(self.node).0])))
    }

    /// The address of each run, if each is one aligned vector of a buffer, or else zeros.
    fn addresses(
        &self,
        thread: &Thread<'a, 'm>,
        side: usize,
        step: &AffineExpr,
        runs: &[Run],
    ) -> Option<Vec<Address<'m>>> {
        // Past the end of K, two zeros multiply to +0, which changes a sum of -0.
        let starts_at_zero = thread.context.graph[self.node.inits()[0].node].as_fill().is_some_and(|it| it.bits() == 0);
        (starts_at_zero || !self.matmul.element.is_float() || self.has_only_whole_steps()).then_some(())?;
        let of_run = |run: &Run| {
            let of_element = |element: &[AffineExpr; 2]| {
                let (at, [guard, _]) = self.point(thread, side, step, element);
                let point = Point { node: self.id, at: &at, guard: &guard, accumulators: &[] };
                thread.address(&point, self.matmul.factors[side].term)
            };
            let is_long = run.len() > 1 && run.len() as i64 * self.matmul.element.bytes() >= MIN_RUN_BYTES;
            thread.as_vector(run.iter().map(of_element).collect::<Option<_>>()?).filter(|_| is_long)
        };
        runs.iter().map(of_run).collect()
    }

    fn has_only_whole_steps(&self) -> bool {
        reduction_length(self.node).constant().is_some_and(|length| length > 0 && length % self.tile.k == 0)
    }

    /// For each factor, whether it can be copied asynchronously in any of the steps.
    pub(super) fn copied_factors(&self, thread: &Thread<'a, 'm>, steps: Size) -> [bool; 2] {
        let mut probe = thread.clone();
        let step = probe.variable(Expr::index(thread.b, 0), steps.max(super::MAX_STAGES).0);
        [0, 1].map(|side| {
            self.may_copy(thread, side) && self.addresses(&probe, side, &step, &self.runs(&probe, side)).is_some()
        })
    }

    /// Whether a factor can be copied asynchronously, provided that it lies in a buffer.
    pub(super) fn may_copy(&self, thread: &Thread, side: usize) -> bool {
        thread.context.device.copies_asynchronously && self.keeps_order(side)
    }

    /// Starts the loads of a step's factors that go through registers. Nothing that it builds waits for them.
    pub(super) fn fetch(&self, thread: &mut Thread<'a, 'm>, step: AffineExpr, copied: [bool; 2]) -> Vec<Share<'m>> {
        (0..2).map(|side| self.share(thread, side, &step, copied[side])).collect()
    }

    /// [`Block::fetch`] for one factor.
    pub(super) fn share(
        &self,
        thread: &mut Thread<'a, 'm>,
        side: usize,
        step: &AffineExpr,
        is_copied: bool,
    ) -> Share<'m> {
        let runs = self.runs(thread, side);
        let source = match self.addresses(thread, side, step, &runs) {
            Some(addresses) if is_copied => Source::Copied(addresses),
            Some(addresses) => Source::Loaded(addresses.iter().map(|it| load(thread, it, runs[0].len())).collect()),
            None => {
                thread.start_loads(|thread| self.computed(thread, side, step, &runs));
                Source::Computed
            }
        };
        Share { side, step: step.clone(), runs, source }
    }

    fn computed(&self, thread: &mut Thread<'a, 'm>, side: usize, step: &AffineExpr, runs: &[Run]) -> Vec<Value<'m>> {
        let value = |element: &[AffineExpr; 2]| {
            let (at, [guard, exists]) = self.point(thread, side, step, element);
            let point = Point { node: self.id, at: &at, guard: &guard, accumulators: &[] };
            let value = thread.terms(&point, &[self.matmul.factors[side].term])[0];
            // Past the end of K, the factors multiply to -0, which changes no sum. Past M or N, nothing is stored.
            let zero = if side == 0 { self.matmul.add.identity(self.matmul.element) } else { None };
            thread.guarded(&exists, value, zero.unwrap_or(Number::int(self.matmul.element, 0)))
        };
        runs.iter().flatten().map(value).collect()
    }

    pub(super) fn start_copies(&self, thread: &mut Thread<'a, 'm>, stages: &Stages<'m>, shares: &[Share<'m>]) {
        for Share { side, step, runs, source } in shares {
            let (Source::Copied(addresses), panel) = (source, &self.panels[*side]) else { continue };
            for (run, Address { buffer, position, guard }) in izip!(runs, addresses) {
                let to = panel.index(thread, &panel.start(stages, step), &panel.position(&run[0]), self.matmul.element);
                let is_inside =
                    thread.test(guard).unwrap_or_else(|| Expr::number(thread.b, Number::int(Scalar::I1, 1)));
                let from = thread.index(position).value();
                StartCopy::build(
                    thread.b,
                    *buffer,
                    from,
                    stages.buffers[*side],
                    to,
                    is_inside.value(),
                    run.len() as i64,
                );
            }
        }
    }

    /// Stores the factors that go through registers.
    pub(super) fn store(&self, thread: &mut Thread<'a, 'm>, stages: &Stages<'m>, shares: Vec<Share<'m>>) {
        for Share { side, step, runs, source } in shares {
            let values = match source {
                Source::Copied(_) => continue,
                Source::Computed => self.computed(thread, side, &step, &runs),
                Source::Loaded(vectors) => {
                    let lanes = iproduct!(vectors, 0..runs[0].len() as i64);
                    lanes.map(|(vector, lane)| vector::extract(thread.b, vector, lane)).collect()
                }
            };
            let (panel, start) = (&self.panels[side], self.panels[side].start(stages, &step));
            let store = |(element, value)| Store { position: panel.position(element), value, guard: Guard::default() };
            let stores = izip!(runs.iter().flatten(), values).map(store).sorted_by_key(|store| store.position.offset());
            thread.store_at(stages.buffers[side], stores.collect(), |thread, position| {
                panel.index(thread, &start, position, self.matmul.element)
            });
        }
    }
}

fn load<'m>(thread: &mut Thread<'_, 'm>, Address { buffer, position, guard }: &Address<'m>, lanes: usize) -> Value<'m> {
    let (b, index) = (thread.b, thread.index(position).value());
    match thread.test(guard) {
        Some(holds) => {
            LoadOrZeros::build(b, *buffer, index, holds.value(), Type::Vector(vec![lanes as i64], buffer.element()))
        }
        None => memref::load_aligned(b, *buffer, index, lanes as i64),
    }
}
