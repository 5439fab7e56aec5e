//! Sums over all lanes, accumulated in one register.
//!
//! A total of bytes in 32 bits takes four registers if each lane keeps its own sum. But no one sees those sums, so four
//! neighbours may be added first, which is one `vrmpy`.

use indexmap::IndexSet;
use itertools::Itertools;
use ropt_dialects::arith::{self, ScalarOp};
use ropt_dialects::fixed::SumFours;
use ropt_dialects::vector;
use ropt_ir::{Builder, Configurable, Number, Op, Pass, Result, Scalar, Type, Value};

use super::carried::{Variable, passed_on};

#[derive(Default)]
pub(crate) struct FoldTotals;

impl Configurable for FoldTotals {
    const NAME: &'static str = "ropt-hvx-totals";
    const SUMMARY: &'static str = "Adds each four lanes at once, where four registers of words are only summed.";
}

impl Pass for FoldTotals {
    fn run(&self, root: Op) -> Result<()> {
        let lanes = super::mode(root)?.bytes();
        let is_total = |op: &Op| {
            vector::reduction_combiner(*op) == Some(ScalarOp::AddI)
                && op.operand(0).ty() == Type::Vector(vec![lanes], Scalar::I32)
        };
        root.walk()
            .into_iter()
            .filter(is_total)
            .for_each(|total| fold(total, Type::Vector(vec![lanes / 4], Scalar::I32)));
        Ok(())
    }
}

/// The values that are one sum with `value`, and the operands that make them. `None` unless it only adds or passes on.
fn definition(value: Value) -> Option<Variable> {
    let op = value.producer().unwrap_or_else(|| value.block().parent());
    let is_carried = |x: Value| x.producer().is_none_or(|op| !op.blocks().is_empty() || definition(x).is_some());
    match ScalarOp::of(op) {
        Some(ScalarOp::AddI) => op
            .operands()
            .into_iter()
            .unique()
            .filter(|x| x.users().len() == 1)
            .any(is_carried)
            .then(|| (vec![value], vec![(op, 0), (op, 1)])),
        _ => passed_on(op).into_iter().find(|(defined, _)| defined.contains(&value)),
    }
}

fn fold(total: Op, folded: Type) {
    let (mut sums, mut uses, mut addends) = (IndexSet::new(), IndexSet::from([(total, 0)]), Vec::new());
    let mut visited = 0;
    while let Some(&(op, position)) = uses.get_index(visited) {
        visited += 1;
        match definition(op.operand(position)) {
            Some((defined, given)) => {
                sums.extend(defined);
                uses.extend(given);
            }
            None => addends.push((op, position)),
        }
    }
    let is_only_summed = |&sum: &Value| {
        let positions =
            |user: Op| user.operands().into_iter().positions(|x| x == sum).all(|at| uses.contains(&(user, at)));
        sum.users().into_iter().all(positions)
    };
    if !sums.iter().all(is_only_summed) {
        return;
    }
    sums.into_iter().for_each(|sum| sum.set_type(folded.clone()));
    for (op, position) in addends {
        let (b, mut operands) = (Builder::before(op), op.operands());
        operands[position] = match arith::constant_number(operands[position]) {
            Some(number) => arith::splat(b, &folded, Number::int(Scalar::I32, 4 * number.signed())),
            None => SumFours::build(b, operands[position], folded.clone()),
        };
        op.set_operands(&operands);
    }
}
