//! A scatter for a GPU whose windows are sorted by where they go.
//!
//! The windows for one place then follow each other, and the thread of the first applies them all. The sort is stable, so each
//! element gets its updates in the order of the list, whatever the op computes.

use itertools::Itertools;
use ropt_dialects::arith::Expr;
use ropt_dialects::linalg::{Access, Generic};
use ropt_dialects::{scf, size, tensor};
use ropt_ir::{AffineExpr, Builder, Scalar, Size, Value};

use super::Generator;
use crate::arrays::sort::sorted_with_positions;

/// The key of a window that is outside the targets.
const OUTSIDE: i64 = -1;

impl<'m> Generator<'m> {
    /// The place of each window as a number, in order, and the position in the list that each comes from.
    pub(super) fn sorted_places(&self, b: Builder<'m>) -> [Value<'m>; 2] {
        let (list, target) = (&self.loops[..self.list_rank], self.op.targets()[0].ty());
        let position = AffineExpr::dim(0).delinearize(list);
        let starts = self.op.starts().into_iter().map(|start| Access::new(start, position.clone())).collect_vec();
        let dims = self.op.dims().into_iter().chain(self.op.paired()).filter_map(|dim| usize::try_from(dim).ok());
        let (dims, sizes): (Vec<_>, Vec<_>) = dims.map(|dim| (dim, target.shape()[dim])).unzip();
        let ty = if Size::product(&sizes).is_at_most(i64::from(i32::MAX)) { Scalar::I32 } else { Scalar::I64 };

        let generic = Generic::map(b, &starts, &[Size::product(list).0], ty);
        let position = position.iter().map(|at| generic.apply(at)).collect_vec();
        let (is_inside, corner) = self.op.place(generic.body, &position, &generic.inputs);
        let place = dims.iter().fold(Expr::index(generic.body, 0), |outer, &dim| {
            outer * size::expr(generic.body, target.shape()[dim]) + corner[dim]
        });
        sorted_with_positions(b, generic.finish(&[is_inside.select(place.resize(ty), OUTSIDE)])[0])
    }

    /// Applies all windows for the place that has this number in the order, unless an earlier number has the same place.
    pub(super) fn run(
        &self,
        first: Expr<'m>,
        [places, positions]: [Value<'m>; 2],
        given: &[Option<Expr<'m>>],
        targets: &[Value<'m>],
    ) -> Vec<Value<'m>> {
        let (list, b) = (&self.loops[..self.list_rank], first.builder());
        let read = |tensor: Value<'m>, at: Expr<'m>| at.with(tensor::extract(at.builder(), tensor, &[at.value()]));
        let (place, count) = (read(places, first), size::expr(b, Size::product(list)));
        let is_first = place.ne(OUTSIDE) & (first.eq(0) | read(places, (first - 1).max(0)).ne(place));
        let continues = |b: Builder<'m>, end: &[Value<'m>]| {
            let end = Expr::new(b, end[0]);
            Ok((end.lt(count) & read(places, end.min(end.with(count.value()) - 1)).eq(place) & is_first).value())
        };
        let end =
            scf::while_loop(b, &[first.value()], continues, |b, end| Ok(vec![(Expr::new(b, end[0]) + 1).value()]));
        scf::repeat(first..first.with(end.expect("the loop does not fail")[0]), targets, |at, targets| {
            let (mut rest, mut given) = (read(positions, at).resize(Scalar::Index), given.to_vec());
            for (dim, &length) in list.iter().enumerate().rev() {
                let length = size::expr(at.builder(), length);
                (given[dim], rest) = (Some(rest % length), rest / length);
            }
            self.list(at.builder(), &given, None, targets)
        })
    }
}
