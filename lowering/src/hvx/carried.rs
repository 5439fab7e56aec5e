//! The values that loops carry and that `affine.if` yields.

use ropt_dialects::size;
use ropt_ir::{Op, Value};

/// One such variable: the results and block arguments that hold it, and the operands that set it, each as an op and a
/// position.
pub(super) type Variable<'m> = (Vec<Value<'m>>, Vec<(Op<'m>, usize)>);

/// Whether `op` is one of the generator's loops or branches. The remainder of an open size is an `scf.for`.
pub(super) fn passes_on(op: Op) -> bool {
    matches!(op.name(), "affine.for" | "affine.if") || (op.name() == "scf.for" && size::is_in_open_kernel(op))
}

/// A variable for each result of an op that [`passes_on`] values.
pub(super) fn passed_on(op: Op) -> Vec<Variable> {
    let (results, is_loop) = (op.results(), op.name().ends_with(".for"));
    let one = |(position, &result)| {
        let yields = op.blocks().into_iter().filter_map(|block| Some((block.terminator()?, position)));
        let initial = is_loop.then(|| (op, op.operands().len() - results.len() + position));
        let argument = is_loop.then(|| op.body().arguments()[position + 1]);
        ([result].into_iter().chain(argument).collect(), yields.chain(initial).collect())
    };
    results.iter().enumerate().filter(|_| passes_on(op)).map(one).collect()
}
