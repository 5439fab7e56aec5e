//! A taint analysis: which values depend on the program's inputs, and not only on constants, counters and thread ids.
//!
//! Such values are called data. The sources are function arguments, open sizes, the results of calls, and all that is read from an
//! array. A worklist then follows uses forwards, through yields and loop-carried values. The counter of a loop whose
//! exit test is data is tainted too, as in `while (a[i]) i++`.
//!
//! In `for i in 0..8 { y[i] = table[x[i] + 1] }`, `x[i]` and `x[i] + 1` are data, and `i` is not. So of the three
//! accesses, only the one to `table` may need a bounds check.

use std::collections::HashSet;

use itertools::Itertools;
use ropt_dialects::func;
use ropt_ir::{Block, Op, Value};

pub(super) fn data_values(root: Op) -> HashSet<Value> {
    let mut pending = root.walk().into_iter().flat_map(sources).collect_vec();
    let mut data = HashSet::new();
    while let Some(value) = pending.pop() {
        if !value.is_buffer() && data.insert(value) {
            for user in value.users().into_iter().unique() {
                let positions = user.operands().into_iter().positions(|operand| operand == value);
                pending.extend(positions.flat_map(|position| tainted_by(user, position)));
            }
        }
    }
    data
}

/// The results of an op, and the arguments of its blocks.
pub(crate) fn defined_values(op: Op) -> Vec<Value> {
    op.results().into_iter().chain(op.blocks().into_iter().flat_map(Block::arguments)).collect()
}

/// A loop-carried value of a `for` loop: its block argument, and its result.
fn carried(for_loop: Op, position: usize) -> Vec<Value> {
    vec![for_loop.body().arguments()[position + 1], for_loop.results()[position]]
}

fn sources(op: Op) -> Vec<Value> {
    let is_defined = |callee: &str| func::lookup(op.root(), callee).is_none_or(|callee| !callee.blocks().is_empty());
    match op.name() {
        "func.func" | "gpu.func" => op.blocks().first().map(|entry| entry.arguments()).unwrap_or_default(),
        "func.call" if op.attr("callee").is_some_and(|name| name.as_str().is_some_and(is_defined)) => op.results(),
        "ropt.size" => op.results(),
        // These only pass on the arrays that they are given.
        "scf.for" | "scf.while" | "affine.for" | "scf.forall" => Vec::new(),
        _ if op.operands().into_iter().any(Value::is_buffer) => defined_values(op),
        _ => Vec::new(),
    }
}

/// The values that become data when this operand of `user` is.
fn tainted_by(user: Op, position: usize) -> Vec<Value> {
    let parent = user.parent().unwrap_or(user);
    match (user.name(), parent.name()) {
        ("scf.for" | "affine.for", _) => match position.checked_sub(user.operands().len() - user.results().len()) {
            Some(at) => carried(user, at),
            None => defined_values(user),
        },
        ("scf.yield", "scf.for") | ("affine.yield", "affine.for") => carried(parent, position),
        ("scf.while", _) => vec![user.body().arguments()[position]],
        ("scf.yield", "scf.while") => vec![parent.body().arguments()[position]],
        ("scf.condition", _) if position > 0 => {
            vec![parent.blocks()[1].arguments()[position - 1], parent.results()[position - 1]]
        }
        ("scf.condition", _) => defined_values(parent),
        ("scf.yield", _) => vec![parent.results()[position]],
        ("cf.assert", _) => Vec::new(),
        _ if user.dialect() == "cf" => defined_values(parent),
        _ if user.block().and_then(Block::terminator) == Some(user) => parent.results(),
        _ => defined_values(user),
    }
}
