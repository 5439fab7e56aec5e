//! Moves an assert out of the body of a linalg op: a reduction computes whether it holds at all points, and one assert
//! before the op tests that.
//!
//! The op is then free of side effects, so it is fused and scheduled like any other.

use std::collections::{HashMap, HashSet};

use itertools::{Itertools, izip};
use ropt_dialects::arith::{self, Expr};
use ropt_dialects::linalg::{self, Generic, Structured};
use ropt_dialects::tensor;
use ropt_ir::{Builder, Number, Op, Scalar, Value};

pub(super) fn hoist_asserts(root: Op) {
    for op in root.find("cf.assert").into_iter().filter_map(Op::parent).unique() {
        let Some(structured) = Structured::of(op) else { continue };
        // Asserts move in order, up to the first that must stay, since a condition may read what an earlier one guards.
        let asserts = structured.body.ops().into_iter().filter(|inner| !inner.find("cf.assert").is_empty());
        for assert in asserts {
            let Some(slice) = computation(assert, &structured) else { break };
            hoist(op, &structured, assert, &slice);
        }
    }
}

/// The ops of the body that compute an assert's condition, in order. `None` if they need more than the op's inputs.
fn computation<'m>(assert: Op<'m>, Structured { body, inputs, .. }: &Structured<'m>) -> Option<Vec<Op<'m>>> {
    let (mut needed, mut pending) = (HashSet::new(), (assert.name() == "cf.assert").then(|| assert.operands())?);
    while let Some(value) = pending.pop() {
        match value.producer() {
            _ if value.block() != *body => {}
            Some(op) if !is_pure(op) => return None,
            Some(op) if needed.insert(op) => pending.extend(op.operands()),
            Some(_) => {}
            None => body.arguments()[..inputs.len()].contains(&value).then_some(())?,
        }
    }
    Some(body.ops().into_iter().filter(|op| needed.contains(op)).collect())
}

fn is_pure(op: Op) -> bool {
    matches!(op.dialect(), "arith" | "math" | "index")
        || matches!(op.name(), "linalg.index" | "affine.apply" | "tensor.extract" | "tensor.dim" | "ropt.size")
}

fn hoist<'m>(op: Op<'m>, Structured { loops, inputs, body, .. }: &Structured<'m>, assert: Op<'m>, slice: &[Op<'m>]) {
    if loops.contains(&0) {
        return assert.erase();
    }
    let b = Builder::before(op).located(&assert.location());
    let all_hold = linalg::fill(b, arith::constant(b, Number::int(Scalar::I32, 1)), &[]);
    let generic = Generic::new(b, inputs, &[all_hold], loops);
    let mut copies: HashMap<Value, Value> =
        izip!(body.arguments(), generic.inputs.iter().map(|at| at.value())).collect();
    for &original in slice {
        let copy = generic.body.copy(original);
        copy.set_operands(&copy.operands().iter().map(|value| *copies.get(value).unwrap_or(value)).collect_vec());
        copies.extend(izip!(original.results(), copy.results()));
    }
    let holds = Expr::new(generic.body, *copies.get(&assert.operand(0)).unwrap_or(&assert.operand(0)));
    let all_hold = generic.finish(&[generic.accumulators[0] & holds.resize_unsigned(Scalar::I32)])[0];
    assert.set_operands(&[Expr::new(b, tensor::extract(b, all_hold, &[])).ne(0).value()]);
    b.adopt(assert);
}
