//! Accumulates a sum over all lanes in one register.
//!
//! A 32-bit total of bytes takes four registers if each lane keeps its own sum. But only the final total is used, so
//! each four neighbouring lanes may be added first, which is one `vrmpy`.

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
    const SUMMARY: &'static str = "Where four registers of `i32` are only summed over all lanes, adds each four neighbouring lanes first, so that one register is enough.";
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

/// The values that hold the same running sum as `value`, and the operands that define them. `None` unless `value` is an
/// add, or is carried by a loop or a branch.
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
