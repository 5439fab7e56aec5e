//! The values that `affine.for` carries and that `affine.if` yields.

use ropt_ir::{Op, Value};

/// One such variable: the results and block arguments that hold it, and the operands that set it, each as an op and a
/// position.
pub(super) type Variable<'m> = (Vec<Value<'m>>, Vec<(Op<'m>, usize)>);

/// A variable for each result of an `affine.for` or an `affine.if`.
pub(super) fn passed_on(op: Op) -> Vec<Variable> {
    let (results, is_loop) = (op.results(), op.name() == "affine.for");
    let one = |(position, &result)| {
        let yields = op.blocks().into_iter().filter_map(|block| Some((block.terminator()?, position)));
        let initial = is_loop.then(|| (op, op.operands().len() - results.len() + position));
        let argument = is_loop.then(|| op.body().arguments()[position + 1]);
        ([result].into_iter().chain(argument).collect(), yields.chain(initial).collect())
    };
    results.iter().enumerate().filter(|_| is_loop || op.name() == "affine.if").map(one).collect()
}
