//! The reference expansions: what the instructions compute, in `arith` and `vector`.
//!
//! A widening instruction puts the results of the even lanes in the low register of a pair, and those of the odd lanes
//! in the high one. Most narrowing instructions undo that: they take the odd lanes from `u` and the even from `v`.

use itertools::Itertools;
use ropt_ir::Scalar::{self, I1, I8, I16, I32};

use super::{Instruction, Mode};
use crate::arith::{Expr, IntTest, ScalarOp};
use crate::fixed::{Integer, look_up};
use crate::vector;

pub(super) const B: Integer = Integer::signed(I8);
pub(super) const UB: Integer = Integer::unsigned(I8);
pub(super) const H: Integer = Integer::signed(I16);
pub(super) const UH: Integer = Integer::unsigned(I16);
pub(super) const W: Integer = Integer::signed(I32);
pub(super) const UW: Integer = Integer::unsigned(I32);

/// An instruction's operands.
pub(super) struct Operands<'a, 'm>(pub &'a [Expr<'m>], pub Mode);

/// Which half of each lane a narrowing instruction keeps, or what it does to fit the lane into that.
#[derive(Clone, Copy)]
pub(super) enum Keep {
    Low,
    High,
    Saturated(Integer),
}

type Binary = for<'m> fn(Expr<'m>, Expr<'m>) -> Expr<'m>;

fn read(x: Expr, ty: Scalar) -> Expr {
    if x.element() == ty { x } else { x.with(vector::bitcast(x.builder(), x.value(), ty)) }
}

/// Lanes of any width as a register, a pair or a predicate.
pub(super) fn register(x: Expr) -> Expr {
    if x.element() == I1 { x } else { read(x, I32) }
}

fn length(x: Expr) -> i64 {
    x.ty().element_count()
}

fn gather<'m>(first: Expr<'m>, second: Expr<'m>, lanes: impl Iterator<Item = i64>) -> Expr<'m> {
    first.with(vector::shuffle(first.builder(), first.value(), second.value(), &lanes.collect_vec()))
}

fn every(x: Expr, step: i64, start: i64) -> Expr {
    gather(x, x, (start..length(x)).step_by(step as usize))
}

fn half(x: Expr, which: i64) -> Expr {
    gather(x, x, which * length(x) / 2..(which + 1) * length(x) / 2)
}

fn join<'m>(low: Expr<'m>, high: Expr<'m>) -> Expr<'m> {
    gather(low, high, 0..2 * length(low))
}

fn interleave<'m>(even: Expr<'m>, odd: Expr<'m>) -> Expr<'m> {
    even.with(vector::interleave(even.builder(), even.value(), odd.value()))
}

fn deal(x: Expr) -> Expr {
    gather(x, x, (0..length(x)).step_by(2).chain((1..length(x)).step_by(2)))
}

fn splat(x: Expr, lanes: i64) -> Expr {
    x.with(vector::broadcast(x.builder(), x.value(), lanes))
}

fn narrowed(x: Expr, from: Integer, keep: Keep) -> Expr {
    let ty = Scalar::integer(from.ty.bits() / 2).expect("the lanes are wider than bytes");
    match keep {
        Keep::Low => x.resize(ty),
        Keep::High => (x >> i64::from(ty.bits())).resize(ty),
        Keep::Saturated(to) => to.saturate(x, from.signed),
    }
}

impl<'m> Operands<'_, 'm> {
    fn lanes(&self, operand: usize, lane: Integer) -> Expr<'m> {
        read(self.0[operand], lane.ty)
    }

    fn widened(&self, operand: usize, lane: Integer, to: Scalar) -> Expr<'m> {
        lane.extend(self.lanes(operand, lane), to)
    }

    /// The `count` factors of the last operand. A scalar's bytes or halves repeat.
    fn factors(&self, lane: Integer, count: i64, to: Scalar) -> Expr<'m> {
        let last = self.0[self.0.len() - 1];
        let words = if last.ty().shape().is_empty() { splat(last, count * lane.ty.bytes() / 4) } else { last };
        lane.extend(read(words, lane.ty), to)
    }

    fn products(&self, left: Integer, right: Integer, to: Scalar) -> Expr<'m> {
        let left = self.widened(0, left, to);
        left * self.factors(right, length(left), to)
    }

    pub fn half(&self, which: i64) -> Expr<'m> {
        half(self.0[0], which)
    }

    pub fn combine(&self) -> Expr<'m> {
        join(self.0[1], self.0[0])
    }

    pub fn splat(&self, lane: Integer) -> Expr<'m> {
        splat(self.0[0].resize(lane.ty), self.1.bytes() / lane.ty.bytes())
    }

    pub fn floats(&self, op: ScalarOp) -> Expr<'m> {
        self.0[0].bitcast(Scalar::F32).binary(op, self.0[1].bitcast(Scalar::F32)).to_bits()
    }

    pub fn unary(&self, lane: Integer, op: ScalarOp) -> Expr<'m> {
        self.lanes(0, lane).unary(op)
    }

    pub fn binary(&self, lane: Integer, op: ScalarOp) -> Expr<'m> {
        self.lanes(0, lane).binary(op, self.lanes(1, lane))
    }

    pub fn logic(&self, op: ScalarOp) -> Expr<'m> {
        self.0[0].binary(op, self.0[1])
    }

    pub fn not(&self) -> Expr<'m> {
        !self.0[0]
    }

    /// `op` in twice the width, where it cannot overflow, and then wrapped.
    pub fn exact(&self, lane: Integer, op: Binary) -> Expr<'m> {
        op(self.widened(0, lane, lane.doubled()), self.widened(1, lane, lane.doubled())).resize(lane.ty)
    }

    pub fn saturating(&self, lane: Integer, op: ScalarOp) -> Expr<'m> {
        lane.saturate(self.widened(0, lane, lane.doubled()).binary(op, self.widened(1, lane, lane.doubled())), true)
    }

    pub fn widening(&self, lane: Integer, op: ScalarOp) -> Expr<'m> {
        deal(self.widened(0, lane, lane.doubled()).binary(op, self.widened(1, lane, lane.doubled())))
    }

    pub fn extend(&self, lane: Integer) -> Expr<'m> {
        deal(self.unpack(lane))
    }

    pub fn unpack(&self, lane: Integer) -> Expr<'m> {
        self.widened(0, lane, lane.doubled())
    }

    pub fn multiply(&self, left: Integer, right: Integer) -> Expr<'m> {
        deal(self.products(left, right, left.doubled()))
    }

    pub fn multiply_low(&self, left: Integer, right: Integer) -> Expr<'m> {
        self.products(left, right, left.ty)
    }

    pub fn word_by_low_half(&self) -> Expr<'m> {
        self.0[0] * (self.0[1] & 0xFFFF)
    }

    pub fn low_by_high_half(&self) -> Expr<'m> {
        (self.0[0] * (self.0[1] >> 16)) << 16
    }

    /// The sum of each `ways` neighbouring products.
    pub fn reduce(&self, left: Integer, right: Integer, ways: i64) -> Expr<'m> {
        let to = Scalar::integer(left.ty.bits() * ways as u32).expect("a sum is a half or a word");
        let products = self.products(left, right, to);
        (1..ways).fold(every(products, ways, 0), |sum, way| sum + every(products, ways, way))
    }

    pub fn multiply_add(&self, left: Integer, right: Integer) -> Expr<'m> {
        let (pair, to) = (self.widened(0, left, left.doubled()), left.doubled());
        let factors = self.factors(right, length(pair), to);
        deal(half(pair, 0) * every(factors, 2, 0) + half(pair, 1) * every(factors, 2, 1))
    }

    pub fn three_taps(&self, left: Integer) -> Expr<'m> {
        let pair = self.widened(0, left, left.doubled());
        let factors = self.factors(B, length(pair) / 2, left.doubled());
        let taps = [(0, 0), (0, 1), (1, 0), (1, 1)].map(|(register, lane)| every(half(pair, register), 2, lane));
        let sum = |at: usize| taps[at] * every(factors, 2, 0) + taps[at + 1] * every(factors, 2, 1) + taps[at + 2];
        join(sum(0), sum(1))
    }

    /// The first operand plus what another instruction makes of the rest.
    pub fn accumulate(&self, lane: Integer, instruction: &str) -> Expr<'m> {
        let instruction = Instruction::named(instruction).expect("the table has it");
        self.lanes(0, lane) + read((instruction.meaning)(&self.0[1..], self.1), lane.ty)
    }

    pub fn shift(&self, lane: Integer, op: ScalarOp) -> Expr<'m> {
        let x = self.lanes(0, lane);
        x.binary(op, splat((self.0[1] & (i64::from(lane.ty.bits()) - 1)).resize(lane.ty), length(x)))
    }

    /// The amount is the signed number in a lane's lowest five or six bits, and shifts the other way if negative.
    pub fn shift_by_lanes(&self, lane: Integer, forward: ScalarOp, backward: ScalarOp) -> Expr<'m> {
        let (x, spare) =
            (self.widened(0, lane, lane.doubled()), i64::from(lane.ty.bits() - lane.ty.bits().ilog2() - 1));
        let amount = (self.lanes(1, lane) << spare).binary(ScalarOp::ShRSI, spare).resize(lane.doubled());
        x.binary(forward, amount.max(0)).binary(backward, (-amount).max(0)).resize(lane.ty)
    }

    pub fn narrow(&self, from: Integer, keep: Keep) -> Expr<'m> {
        narrowed(interleave(self.lanes(1, from), self.lanes(0, from)), from, keep)
    }

    pub fn pack(&self, from: Integer, keep: Keep) -> Expr<'m> {
        narrowed(join(self.lanes(1, from), self.lanes(0, from)), from, keep)
    }

    pub fn shift_and_narrow(&self, from: Integer, rounds: bool, keep: Keep) -> Expr<'m> {
        let x = interleave(self.lanes(1, from), self.lanes(0, from));
        let amount = splat((self.0[2] & (i64::from(from.ty.bits()) / 2 - 1)).resize(from.ty), length(x));
        let shifted = x.binary(from.shift_right(), amount);
        let carry = || (x & ((x.constant(1) << amount) >> 1)).ne(0).resize_unsigned(from.ty);
        narrowed(if rounds { shifted + carry() } else { shifted }, from, keep)
    }

    pub fn round(&self, from: Integer, to: Integer) -> Expr<'m> {
        let (x, bits) = (interleave(self.lanes(1, from), self.lanes(0, from)), i64::from(to.ty.bits()));
        to.saturate(x.binary(from.shift_right(), bits) + ((x >> (bits - 1)) & 1), from.signed)
    }

    pub fn compare(&self, lane: Integer, test: IntTest) -> Expr<'m> {
        let holds = self.binary(lane, ScalarOp::CmpI(test));
        gather(holds, holds, (0..self.1.bytes()).map(|byte| byte / lane.ty.bytes()))
    }

    pub fn choose(&self) -> Expr<'m> {
        self.0[0].select(self.lanes(1, B), self.lanes(2, B))
    }

    /// A window on `v` and then `u`, from `r` bytes after the start of `v` or before that of `u`.
    pub fn align(&self, from_start: bool) -> Expr<'m> {
        let (bytes, amount) = (self.1.bytes(), self.0[2] & (self.1.bytes() - 1));
        let moved = self.by_bits(amount, read(self.combine(), I8), false, |step, byte| {
            (if from_start { byte + step } else { byte - step }).rem_euclid(2 * bytes)
        });
        half(moved, (!from_start).into())
    }

    pub fn rotate(&self) -> Expr<'m> {
        self.by_bits(self.0[1], self.lanes(0, B), false, |step, byte| (byte + step) % self.1.bytes())
    }

    /// For each bit of `r`, swaps the bytes of `u` whose position lacks that bit with those of `v` that have it.
    pub fn transpose(&self, downwards: bool) -> Expr<'m> {
        let bytes = self.1.bytes();
        self.by_bits(self.0[2], read(self.combine(), I8), downwards, |step, byte| {
            match (byte < bytes, byte & step != 0) {
                (true, true) => byte - step + bytes,
                (false, false) => byte + step - bytes,
                _ => byte,
            }
        })
    }

    /// One permutation for each bit of `control` that is set. With a constant, the choices fold away.
    fn by_bits(&self, control: Expr<'m>, x: Expr<'m>, downwards: bool, source: impl Fn(i64, i64) -> i64) -> Expr<'m> {
        let steps = (0..self.1.bytes().ilog2()).map(|bit| 1i64 << bit);
        steps.sorted_by_key(|&step| if downwards { -step } else { step }).fold(x, |x, step| {
            (control & step).ne(0).select(gather(x, x, (0..length(x)).map(|byte| source(step, byte))), x)
        })
    }

    pub fn network(&self, downwards: bool) -> Expr<'m> {
        let steps = (0..self.1.bytes().ilog2()).map(|bit| 1i64 << bit);
        steps.sorted_by_key(|&step| if downwards { -step } else { step }).fold(self.lanes(0, B), |x, step| {
            (self.lanes(1, B) & step).ne(0).select(gather(x, x, (0..length(x)).map(|byte| byte ^ step)), x)
        })
    }

    /// The operands from `first` on are the indices, the table and the step.
    pub fn look_up(&self, first: usize) -> Expr<'m> {
        let (indices, halves) = (self.lanes(first, B), self.1.bytes() / 2);
        let step = splat(self.0[first + 2].resize(I8), length(indices));
        let positions =
            (indices & (halves - 1)) << 1 | step.binary(ScalarOp::ShRUI, i64::from((halves / 32).ilog2())) & 1;
        let found = indices.with(look_up(self.lanes(first + 1, B), positions));
        (indices.binary(ScalarOp::ShRUI, 5) - step).eq(0).select(found, 0)
    }

    pub fn look_up_more(&self) -> Expr<'m> {
        self.lanes(0, B) | self.look_up(1)
    }

    pub fn shuffle(&self, lane: Integer) -> Expr<'m> {
        interleave(half(self.lanes(0, lane), 0), half(self.lanes(0, lane), 1))
    }

    pub fn deal(&self, lane: Integer) -> Expr<'m> {
        deal(self.lanes(0, lane))
    }

    pub fn shuffle_both(&self, from: Integer) -> Expr<'m> {
        join(self.narrow(from, Keep::Low), self.narrow(from, Keep::High))
    }
}
