//! Loops and addresses in the form that Hexagon's hardware loops and post-increments need.
//!
//! `index` itself keeps its 64 bits, since programs compute with it.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;
use ropt_dialects::arith::{self, Expr, ScalarOp};
use ropt_dialects::{func, scf, size};
use ropt_ir::{Builder, Configurable, Op, Pass, Result, Scalar, Value, erase_dead_ops};
use ropt_passes::ENTRY;

/// Leaves room for a bound that is the sum of a few constants.
const MAX_CONSTANT: i64 = 1 << 28;
/// The most that a clamp moves an index by.
const MAX_STEP: u64 = 1 << 12;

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
                if size::is_in_open_kernel(function) {
                    narrow_bounds(function);
                }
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

/// Computes in `i32` all that the bounds of a kernel's loops follow from, and the clamps and tests of those values.
/// They are positions in buffers, which have at most 1 GiB if their size is open.
fn narrow_bounds(function: Op) {
    use ScalarOp::*;
    let is_index = |value: &Value| value.ty() == Scalar::Index.into();
    let loops = function.find("scf.for");
    let mut pending = loops.iter().flat_map(|&op| op.operands().into_iter().take(3)).collect_vec();
    let mut narrow: HashSet<Value> = loops.iter().map(|op| op.body().arguments()[0]).collect();
    while let Some(value) = pending.pop() {
        if is_index(&value) && narrow.insert(value) {
            pending.extend(value.producer().into_iter().flat_map(Op::operands));
        }
    }
    for op in function.walk() {
        let (Some(kind), operands) = (ScalarOp::of(op), op.operands()) else { continue };
        let is_step = |&value: &Value| {
            is_index(&value) && arith::constant_number(value).is_some_and(|it| it.signed().unsigned_abs() <= MAX_STEP)
        };
        let has_narrow_operands = operands.iter().all(|value| narrow.contains(value) || is_step(value));
        let fits = match kind {
            MinSI | MaxSI | CmpI(_) if has_narrow_operands => true,
            AddI | SubI if has_narrow_operands && operands.iter().any(is_step) => true,
            AddI | SubI | MulI | DivSI | DivUI | RemSI | RemUI | MinSI | MaxSI | Select => {
                narrow.contains(&op.result())
            }
            _ => false,
        };
        if fits {
            let (b, is_test) = (Builder::before(op), matches!(kind, CmpI(_)));
            let low = |x| if is_index(&x) { Expr::new(b, x).resize(Scalar::I32).value() } else { x };
            let ty = if is_test { Scalar::I1 } else { Scalar::I32 };
            let result = Expr::new(b, kind.build(b, &operands.iter().copied().map(low).collect_vec(), ty.into()));
            let result = if is_test { result } else { result.resize(Scalar::Index) }.value();
            op.result().replace_uses(result);
            narrow.extend(Some(result).filter(is_index));
        }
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
