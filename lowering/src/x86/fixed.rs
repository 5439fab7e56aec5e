//! Selection for the `fixed` dialect. An op without a rule is left to its reference expansion.

use itertools::Itertools;
use ropt_dialects::arith::{self, Expr};
use ropt_dialects::fixed::{Dot, Integer, PackedHalves, RoundingAverage, SaturatingNarrow};
use ropt_dialects::vector;
use ropt_dialects::x86::{Average, Pack};
use ropt_ir::Scalar::{I16, I32, I64};
use ropt_ir::{Builder, Configurable, Number, Op, Pass, Result, Type, Value, erase_dead_ops, replace_each};
use ropt_passes::Target;

use crate::{Machine, by_register};

const HALF: Integer = Integer::signed(I16);

#[derive(Default)]
pub(crate) struct SelectFixed;

impl Configurable for SelectFixed {
    const NAME: &'static str = "ropt-x86-fixed";
    const SUMMARY: &'static str =
        "Selects `pmaddwd`, `packus`, `packss` and `pavg` for the ops of the `fixed` dialect.";
}

impl Pass for SelectFixed {
    fn run(&self, root: Op) -> Result<()> {
        let (machine, bits) = (Machine::of(root)?, (Target::of(root)?.vector_bytes * 8).clamp(128, 512));
        replace_each(root, |b, op| {
            (op.dialect() == "fixed" && machine.is_x86() && op.result().ty().shape().len() == 1).then_some(())?;
            dot(b, op).or_else(|| average(b, op, bits)).or_else(|| saturate(b, op, bits, &machine))
        });
        erase_dead_ops(root);
        Ok(())
    }
}

/// Two products at a time, with each side's factors in the two halves of a word.
fn dot<'m>(b: Builder<'m>, op: Op<'m>) -> Option<Value<'m>> {
    let Dot { sum, products, types } = Dot::of(op).filter(|dot| dot.sum.ty().element() == Some(I32))?;
    types.iter().all(|factor| HALF.holds(factor.ends())).then_some(())?;
    let words = |pair: &[[Value<'m>; 2]], side: usize| {
        let half = |product: &[Value<'m>; 2]| types[side].extend(Expr::new(b, product[side]), I16).value();
        let zero = || arith::splat(b, &sum.ty().with_element(I16), Number::int(I16, 0));
        vector::bitcast(b, vector::interleave(b, half(&pair[0]), pair.get(1).map_or_else(zero, half)), I32)
    };
    let pairs = products.chunks(2).map(|pair| PackedHalves::build(b, words(pair, 0), words(pair, 1), sum.ty()));
    Some(pairs.fold(Expr::new(b, sum), |sum, pair| sum + sum.with(pair)).value())
}

fn average<'m>(b: Builder<'m>, op: Op<'m>, bits: i64) -> Option<Value<'m>> {
    RoundingAverage::cast(op).filter(|average| !average.of().signed && average.of().ty < I32)?;
    by_register(b, &op.operands(), 128..=bits, |x| Average::build(b, x[0], x[1], x[0].ty()))
}

/// Halves the width once or twice. Only whole pairs of registers are worth the permutation.
fn saturate<'m>(b: Builder<'m>, op: Op<'m>, widest: i64, machine: &Machine) -> Option<Value<'m>> {
    let narrow = SaturatingNarrow::cast(op).filter(|narrow| narrow.from().signed)?;
    let (input, to) = (narrow.input(), narrow.to());
    let result_bits = Some(input.ty().element_count() * i64::from(to.ty.bits()))
        .filter(|&bits| bits >= 128 && bits.count_ones() == 1)
        .filter(|_| to != Integer::unsigned(I16) || machine.has("sse4.2"))?;
    let halves = (narrow.from().ty != to.doubled()).then(|| pack(b, input, HALF, widest.min(2 * result_bits)));
    Some(pack(b, halves.unwrap_or(input), to, widest.min(result_bits)))
}

fn pack<'m>(b: Builder<'m>, input: Value<'m>, to: Integer, bits: i64) -> Value<'m> {
    let (lanes, blocks) = (bits / i64::from(to.doubled().bits()), bits / 128);
    let register = |start: i64| vector::shuffle(b, input, input, &(start..start + lanes).collect_vec());
    // The instruction takes 128 bits from each operand in turn.
    let order = (0..2 * blocks).step_by(2).chain((1..2 * blocks).step_by(2)).collect_vec();
    let packed = (0..input.ty().element_count()).step_by(lanes as usize).map(register).tuples().map(|(low, high)| {
        let mixed = vector::bitcast(b, Pack::build(b, low, high, to, Type::Vector(vec![2 * lanes], to.ty)), I64);
        vector::bitcast(b, vector::shuffle(b, mixed, mixed, &order), to.ty)
    });
    vector::concat(b, packed)
}
