//! A merge sort in which every element has a thread of its own, by the *merge path* of Odeh, Green and others.
//!
//! Each round is one elementwise op that merges neighbouring runs. Place `d` of a merged pair has some `i` elements of the first
//! run before it, and `d - i` of the second. A binary search finds `i`, and the place takes the lesser of the next two.

use itertools::Itertools;
use ropt_dialects::arith::{Expr, IntTest, ScalarOp};
use ropt_dialects::linalg::Generic;
use ropt_dialects::tensor;
use ropt_ir::{Scalar, Value};

use super::Sorter;

impl<'m> Sorter<'m> {
    /// `payload` in the order of `word`, for rows of a static length.
    pub(super) fn by_merge_paths(&self, word: Value<'m>, payload: Value<'m>, length: i64) -> Value<'m> {
        let runs = (0..).map(|round| 1 << round).take_while(|&run| run < length);
        runs.fold([word, payload], |rows, run| self.merged(rows, length, run))[1]
    }

    fn merged(&self, rows: [Value<'m>; 2], length: i64, run: i64) -> [Value<'m>; 2] {
        let empty = rows.map(|rows| tensor::empty(self.b, &self.shape(length), rows.element()));
        let generic = Generic::new(self.b, &[], &empty, &[]);
        let position = generic.index(self.rows.len()).resize(Scalar::I32);
        let first = position & (-2 * run).max(i32::MIN.into());
        let (place, left) = (position - first, position.constant(length) - first);
        let (first_length, second_length) = (left.min(run), (left - run).max(0).min(run));
        // Whether element `i` of the first run comes before element `j` of the second. Ties go to the first.
        let precedes = |i: Expr<'m>, j: Expr<'m>| {
            let [own, rival] = [first + i, first + first_length + j]
                .map(|at| self.look_up(&generic, rows[0], at.binary(ScalarOp::MinUI, length - 1)));
            own.binary(ScalarOp::CmpI(IntTest::Ule), rival)
        };
        let (mut taken, most) = ((place - second_length).max(0), place.min(first_length));
        for step in (0..=run.ilog2()).rev().map(|bit| 1i64 << bit) {
            let is_possible = (most - taken).ge(step);
            taken = (is_possible & precedes(taken + (step - 1), place - taken - step)).select(taken + step, taken);
        }
        let other = place - taken;
        let is_first = taken.lt(first_length) & (other.ge(second_length) | precedes(taken, other));
        let source = first + is_first.select(taken, first_length + other);
        generic
            .finish(&rows.map(|rows| self.look_up(&generic, rows, source)))
            .into_iter()
            .collect_array()
            .expect("there are two")
    }
}
