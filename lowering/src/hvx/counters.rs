//! Loops and addresses in the form that Hexagon's hardware loops and post-increments need.
//!
//! `index` itself keeps its 64 bits, since programs compute with it.

use std::collections::HashMap;

use itertools::Itertools;
use ropt_dialects::arith::{self, Expr, ScalarOp};
use ropt_dialects::func;
use ropt_dialects::scf;
use ropt_ir::{Builder, Configurable, Op, Pass, Result, Scalar, Value, erase_dead_ops};
use ropt_passes::ENTRY;

/// Leaves room for a bound that is the sum of a few constants.
const MAX_CONSTANT: i64 = 1 << 28;

#[derive(Default)]
pub(crate) struct NarrowCounters;

impl Configurable for NarrowCounters {
    const NAME: &'static str = "ropt-hvx-counters";
    const SUMMARY: &'static str =
        "Makes the loops of generated kernels count in `i32` and test at their end, and computes addresses in `i32`.";
}

impl Pass for NarrowCounters {
    fn run(&self, root: Op) -> Result<()> {
        let is_small = |op: &Op| {
            let number = arith::constant_number(op.result()).filter(|number| number.ty() == Scalar::Index);
            number.is_none_or(|number| number.signed().unsigned_abs() < MAX_CONSTANT as u64)
        };
        for function in root.find("func.func").into_iter().filter(|&function| func::name(function) != ENTRY) {
            if function.find("arith.constant").iter().all(is_small) {
                function.find("scf.for").into_iter().for_each(narrow);
            }
        }
        let mut known = HashMap::new();
        root.walk().into_iter().for_each(|op| narrow_address(op, &mut known));
        root.find("scf.for").into_iter().rev().for_each(|op| _ = test_at_end(op));
        erase_dead_ops(root);
        Ok(())
    }
}

fn narrow(for_loop: Op) {
    let (index, mut operands) = (for_loop.body().arguments()[0], for_loop.operands());
    if index.ty() != Scalar::Index.into() {
        return;
    }
    for bound in &mut operands[..3] {
        *bound = Expr::new(Builder::before(for_loop), *bound).resize(Scalar::I32).value();
    }
    for_loop.set_operands(&operands);
    index.set_type(Scalar::I32.into());
    let cast = Builder::at_start(for_loop.body()).op("arith.index_cast").operands(&[index]).value(Scalar::Index);
    index.replace_uses(cast);
    cast.producer().expect("it was just built").set_operands(&[index]);
}

fn narrow_address<'m>(op: Op<'m>, known: &mut HashMap<Value<'m>, Value<'m>>) {
    let position = match op.name() {
        "memref.load" | "vector.load" | "vector.maskedstore" => 1,
        "memref.store" | "vector.store" => 2,
        _ => return,
    };
    let mut operands = op.operands();
    if operands[position - 1].ty().shape().len() == 1 {
        let low = Expr::new(Builder::before(op), low_word(operands[position], known));
        operands[position] = low.resize(Scalar::Index).value();
        op.set_operands(&operands);
    }
}

/// The low 32 bits of an index, which are all that a pointer has.
fn low_word<'m>(index: Value<'m>, known: &mut HashMap<Value<'m>, Value<'m>>) -> Value<'m> {
    use ScalarOp::*;
    if let Some(&known) = known.get(&index) {
        return known;
    }
    let b = index.producer().map_or_else(|| Builder::at_start(index.block()), Builder::after);
    let low = match index.producer().and_then(|op| Some((ScalarOp::of(op)?, op.operands()))) {
        Some((kind @ (AddI | SubI | MulI | AndI), x)) => {
            Expr::new(b, low_word(x[0], known)).binary(kind, Expr::new(b, low_word(x[1], known)))
        }
        _ => Expr::new(b, index).resize(Scalar::I32),
    };
    known.insert(index, low.value());
    low.value()
}

/// Makes a loop that is sure to be entered a do-while. LLVM does not, if the loop carries many registers.
fn test_at_end(old: Op) -> Option<()> {
    let (operands, (b, body)) = (old.operands(), (Builder::before(old), old.body()));
    let bound = |at: usize| {
        let wide = operands[at].produced_by("arith.index_cast").map_or(operands[at], |cast| cast.operand(0));
        arith::constant_number(wide).map(|number| number.signed()).filter(|number| (0..MAX_CONSTANT).contains(number))
    };
    (bound(0)? < bound(1)? && bound(2).is_some() && operands.len() > 3).then_some(())?;
    let initial = [&operands[..1], &operands[3..]].concat();
    let new = scf::do_while(b, &initial, &initial);
    let before = new.body();
    body.arguments().into_iter().zip(before.arguments()).for_each(|(value, argument)| value.replace_uses(argument));
    let (b, carried) = (Builder::at_end(before), body.terminator()?.operands());
    body.ops().into_iter().dropping_back(1).for_each(|op| b.adopt(op));
    let next = Expr::new(b, before.arguments()[0]) + Expr::new(b, operands[2]);
    b.op("scf.condition").operands(&[next.lt(next.with(operands[1])).value(), next.value()]).operands(&carried).build();
    old.replace(&new.results()[1..]);
    Some(())
}
