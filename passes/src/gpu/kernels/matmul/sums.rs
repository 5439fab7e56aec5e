//! A thread's accumulators: which results they are, the multiplication of one stage, and the epilogue.

use std::array;

use itertools::{Itertools, iproduct, izip};
use ropt_dialects::arith::{self, Expr};
use ropt_dialects::gpu::{FRAGMENT_SIDE, LoadFragment, MultiplyFragments, SWIZZLED};
use ropt_dialects::vector;
use ropt_ir::{AffineExpr, Attr, Type, Value};

use super::{Block, Stages};
use crate::gpu::VECTOR_BYTES;
use crate::gpu::kernels::thread::{Guard, Thread};

/// Without a matrix unit, the threads form a square with this side.
const SQUARE: i64 = 16;

impl<'a, 'm> Block<'a> {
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

    pub(super) fn zeros(&self, thread: &Thread<'a, 'm>) -> Vec<Value<'m>> {
        let ty = match self.matmul.uses_matrix_unit(self.node) {
            true => Type::Vector(vec![thread.context.device.sum_elements()], self.node.elements[0]),
            false => self.node.elements[0].into(),
        };
        let zero = self.matmul.add.identity(self.node.elements[0]).expect("it is a combiner");
        vec![arith::splat(thread.b, &ty, zero); self.own_mn(thread).iter().map(Vec::len).product()]
    }

    pub(super) fn multiply(
        &self,
        thread: &mut Thread<'a, 'm>,
        stages: &Stages<'m>,
        step: &AffineExpr,
        mut sums: Vec<Value<'m>>,
    ) -> Vec<Value<'m>> {
        let (b, own, by_fragments) = (thread.b, self.own_mn(thread), self.matmul.uses_matrix_unit(self.node));
        let (depth, elements) =
            thread.context.device.fragment(self.matmul.element).filter(|_| by_fragments).unwrap_or((1, 1));
        for k in (0..self.tile.k).step_by(depth as usize) {
            let [left, right] = [0, 1].map(|side| {
                let (panel, buffer) = (&self.panels[side], stages.buffers[side]);
                let load = |mn: &AffineExpr| {
                    let position =
                        thread.simplified(panel.start(stages, step) + panel.position(&[mn.clone(), k.into()]));
                    if !by_fragments {
                        return thread.load(buffer, position, &Guard::default());
                    }
                    let ([lines, depths], ty) = (panel.strides, Type::Vector(vec![elements], self.matmul.element));
                    let fragment =
                        LoadFragment::build(b, buffer, thread.index(&position).value(), side as i64, lines, depths, ty);
                    fragment.producer().expect("it was just built").set_attr(SWIZZLED, Attr::Unit);
                    fragment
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
    pub(super) fn finish(&self, thread: &mut Thread<'a, 'm>, sums: Vec<Value<'m>>) {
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
