//! The values that loops and choices pass on.

use ropt_ir::{Op, Value};

/// The values that a loop or a choice passes on: for each result, those that define it and those that are given.
pub(super) fn passed_on(op: Op) -> Vec<(Vec<Value>, Vec<(Op, usize)>)> {
    let (results, is_loop) = (op.results(), op.name() == "affine.for");
    let one = |(position, &result)| {
        let yields = op.blocks().into_iter().filter_map(|block| Some((block.terminator()?, position)));
        let initial = is_loop.then(|| (op, op.operands().len() - results.len() + position));
        let argument = is_loop.then(|| op.body().arguments()[position + 1]);
        ([result].into_iter().chain(argument).collect(), yields.chain(initial).collect())
    };
    results.iter().enumerate().filter(|_| is_loop || op.name() == "affine.if").map(one).collect()
}
