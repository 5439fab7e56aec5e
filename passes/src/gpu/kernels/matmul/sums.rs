//! A thread's accumulators: which results they are, the multiplication of one stage, and the epilogue.

use std::array;

use itertools::{iproduct, izip};
use ropt_dialects::arith::{self, Expr};
use ropt_dialects::gpu::{FRAGMENT_SIDE, KeepOrder, LoadFragment, MultiplyFragments, SWIZZLED};
use ropt_dialects::vector;
use ropt_ir::{AffineExpr, Attr, Builder, Number, Type, Value};

use super::{Block, SQUARE, Stages};
use crate::gpu::VECTOR_BYTES;
use crate::gpu::kernels::thread::{Guard, Thread};
use crate::gpu::reads::reduction_length;

/// One result of a thread.
pub(super) struct Place {
    /// Its accumulator, and its element of that if it is a fragment.
    pub sum: usize,
    element: Option<i64>,
    /// Its row and its column in the tile.
    pub mn: [AffineExpr; 2],
}

impl Place {
    pub fn of<'m>(&self, b: Builder<'m>, sums: &[Value<'m>]) -> Value<'m> {
        self.element.map_or(sums[self.sum], |element| vector::extract(b, sums[self.sum], element))
    }
}

impl<'a, 'm> Block<'a> {
    /// The rows and the columns of this thread's results. With a matrix unit, the first of each fragment of its warp.
    pub(super) fn own_mn(&self, thread: &Thread) -> [Vec<AffineExpr>; 2] {
        let owner =
            self.thread.clone().floor_div(if self.uses_matrix_unit() { thread.context.device.lanes } else { 1 });
        array::from_fn(|side| {
            let (place, count) =
                (owner.delinearize(&self.owners).swap_remove(side), self.tile.mn[side] / self.owners[side]);
            if self.uses_matrix_unit() {
                return (0..count).step_by(FRAGMENT_SIDE as usize).map(|mn| place.clone() * count + mn).collect();
            }
            let width = count.min(VECTOR_BYTES / self.matmul.element.bytes());
            iproduct!(0..count / width, 0..width)
                .map(|(run, lane)| (place.clone() + run * SQUARE) * width + lane)
                .collect()
        })
    }

    /// All results of this thread, in the order of its accumulators.
    pub(super) fn places(&self, thread: &Thread) -> Vec<Place> {
        let (device, [rows, columns]) = (thread.context.device, self.own_mn(thread));
        let elements =
            if self.uses_matrix_unit() { (0..device.sum_elements()).map(Some).collect() } else { vec![None] };
        let place = |((sum, corner), element): ((usize, (AffineExpr, AffineExpr)), Option<i64>)| {
            let mut mn: [AffineExpr; 2] = corner.into();
            for (mn, within, element) in izip!(&mut mn, &device.sum_layout, element.into_iter().cycle()) {
                *mn = mn.clone() + within.compose(&[self.thread.clone().modulo(device.lanes), element.into()]);
            }
            Place { sum, element, mn }
        };
        iproduct!(iproduct!(rows, columns).enumerate(), elements).map(place).collect()
    }

    /// The bits in which the numbers of lanes differ that have results in the same line of a factor.
    pub(super) fn lanes_of_a_line(&self, thread: &Thread, side: usize) -> Vec<i64> {
        let device = thread.context.device;
        let line = |lane: i64| match self.uses_matrix_unit() {
            true => device.sum_layout[side].evaluate(&[lane, 0]),
            false => [lane / SQUARE, lane % SQUARE][side],
        };
        (0..device.lanes.ilog2()).map(|bit| 1 << bit).filter(|&lane| line(lane) == line(0)).collect()
    }

    /// Accumulators that all start from one number.
    pub(super) fn filled(&self, thread: &Thread<'a, 'm>, start: Number) -> Vec<Value<'m>> {
        let ty = match self.uses_matrix_unit() {
            true => Type::Vector(vec![thread.context.device.sum_elements()], self.node.elements[0]),
            false => self.node.elements[0].into(),
        };
        vec![arith::splat(thread.b, &ty, start); self.own_mn(thread).iter().map(Vec::len).product()]
    }

    /// How much of K one instruction takes.
    pub(super) fn depth_of_a_multiply(&self, thread: &Thread) -> i64 {
        self.fragment(thread).map_or(1, |(depth, _)| depth)
    }

    fn fragment(&self, thread: &Thread) -> Option<(i64, i64)> {
        thread.context.device.fragment(self.matmul.element).filter(|_| self.uses_matrix_unit())
    }

    pub(super) fn multiply(
        &self,
        thread: &mut Thread<'a, 'm>,
        stages: &Stages<'m>,
        step: &AffineExpr,
        sums: Vec<Value<'m>>,
    ) -> Vec<Value<'m>> {
        // All of a short K lies at the start of one panel.
        let length = self.tile.k.min(reduction_length(self.node).bounds().max);
        (0..length).step_by(self.depth_of_a_multiply(thread) as usize).fold(sums, |sums, k| {
            let factors = [0, 1].map(|side| self.factor(thread, stages, step, side, k));
            self.add_products(thread, factors, sums)
        })
    }

    /// Loads this thread's elements or fragments of one factor, at one depth of its panel.
    pub(super) fn factor(
        &self,
        thread: &mut Thread<'a, 'm>,
        stages: &Stages<'m>,
        step: &AffineExpr,
        side: usize,
        k: i64,
    ) -> Vec<Value<'m>> {
        let (panel, buffer, own) = (&self.panels[side], stages.buffers[side], self.own_mn(thread));
        let load = |mn: &AffineExpr| {
            let position = thread.simplified(panel.start(stages, step) + panel.position(&[mn.clone(), k.into()]));
            let Some((_, elements)) = self.fragment(thread) else {
                return thread.load(buffer, position, &Guard::default());
            };
            let ([lines, depths], ty) = (panel.strides, Type::Vector(vec![elements], self.matmul.element));
            let offset = thread.index(&position).value();
            let fragment = LoadFragment::build(thread.b, buffer, offset, side as i64, lines, depths, ty);
            fragment.producer().expect("it was just built").set_attr(SWIZZLED, Attr::Unit);
            fragment
        };
        own[side].iter().map(load).collect()
    }

    pub(super) fn add_products(
        &self,
        thread: &Thread<'a, 'm>,
        [left, right]: [Vec<Value<'m>>; 2],
        sums: Vec<Value<'m>>,
    ) -> Vec<Value<'m>> {
        let b = thread.b;
        let add = |(sum, (&left, &right)): (Value<'m>, (&Value<'m>, &Value<'m>))| {
            if self.uses_matrix_unit() {
                return MultiplyFragments::build(b, left, right, sum, sum.ty());
            }
            let product = Expr::new(b, left).binary(self.matmul.multiply, Expr::new(b, right));
            Expr::new(b, sum).binary(self.matmul.add, product).value()
        };
        let sums = izip!(sums, iproduct!(&left, &right)).map(add).collect();
        // LLVM would load the fragments of all depths first, and spill them if they are large.
        if self.uses_matrix_unit() && thread.context.device.has_large_fragments() {
            KeepOrder::build(b);
        }
        sums
    }

    /// Adds the initial values, and writes the root.
    pub(super) fn finish(&self, thread: &mut Thread<'a, 'm>, sums: Vec<Value<'m>>) {
        self.write(thread, &sums, |thread, _, (index, guard), sum| {
            let init = Expr::new(thread.b, thread.inits(self.id, index, guard)[0]);
            vec![init.binary(self.matmul.add, init.with(sum)).value()]
        });
    }

    /// Writes the root. `results` gives all results of the node from a place, its index with its guard, and its sum.
    pub(super) fn write(
        &self,
        thread: &mut Thread<'a, 'm>,
        sums: &[Value<'m>],
        results: impl Fn(&mut Thread<'a, 'm>, &Place, (&[AffineExpr], &Guard), Value<'m>) -> Vec<Value<'m>>,
    ) {
        let (graph, mut elements) = (thread.context.graph, Vec::new());
        for place in self.places(thread) {
            let (index, guard) = self.index(thread, &[(0, &place.mn[0]), (1, &place.mn[1])]);
            let sum = place.of(thread.b, sums);
            for (tensor, value) in izip!(graph.results(self.id), results(thread, &place, (&index, &guard), sum)) {
                thread.known.reduced.entry(tensor).or_default().push(value);
            }
            let position = thread.simplified(AffineExpr::linearize(&index, &self.node.shape));
            let mut element = thread.root_element_at(position, elements.len(), guard.clone(), guard);
            if graph[thread.context.kernel.root()].shape == self.node.shape {
                element.index = index;
            }
            elements.push(element);
        }
        thread.write_root(elements);
    }
}
