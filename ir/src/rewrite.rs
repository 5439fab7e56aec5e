//! Drivers that apply local rewrites.

use std::collections::VecDeque;

use crate::{Builder, Op, Result, Value};

/// Visits each op that is under `root` now, and replaces those for which `replacement` builds a value.
pub fn replace_each<'m>(root: Op<'m>, mut replacement: impl FnMut(Builder<'m>, Op<'m>) -> Option<Value<'m>>) {
    for op in root.walk().into_iter().skip(1) {
        if let Some(value) = replacement(Builder::before(op), op) {
            op.replace(&[value]);
        }
    }
}

/// A named rewrite of an op with one result. It makes all its checks before it builds anything.
pub struct Pattern<'a> {
    name: &'static str,
    rewrite: Box<Rewrite<'a>>,
}

type Rewrite<'a> = dyn for<'m> Fn(Builder<'m>, Op<'m>) -> Option<Value<'m>> + 'a;

impl<'a> Pattern<'a> {
    /// A pattern whose `rewrite` gives the value that replaces the op, or declines.
    pub fn new(name: &'static str, rewrite: impl for<'m> Fn(Builder<'m>, Op<'m>) -> Option<Value<'m>> + 'a) -> Self {
        Self { name, rewrite: Box::new(rewrite) }
    }
}

/// Applies the patterns under `root` until none applies, and removes the pure ops that are then unused.
pub fn rewrite_greedily(root: Op, patterns: &[Pattern]) -> Result<()> {
    const MAX_SWEEPS: usize = 64;
    let mut last = "";
    for _ in 0..MAX_SWEEPS {
        erase_dead_ops(root);
        let mut changed = false;
        replace_each(root, |builder, op| {
            let (pattern, value) = patterns.iter().find_map(|p| Some((p, (p.rewrite)(builder, op)?)))?;
            op.context().count(pattern.name, 1);
            (changed, last) = (true, pattern.name);
            Some(value)
        });
        if !changed {
            return Ok(());
        }
    }
    Err(root
        .error(format!("pattern '{last}' still applies after {MAX_SWEEPS} sweeps; do two patterns undo each other?")))
}

/// Applies the patterns as [`rewrite_greedily`] does, and then fails at the first op that `is_illegal` still finds.
pub fn convert(root: Op, patterns: &[Pattern], is_illegal: impl Fn(Op) -> bool) -> Result<()> {
    rewrite_greedily(root, patterns)?;
    match root.walk().into_iter().find(|&op| is_illegal(op)) {
        Some(op) => Err(op.error(format!("'{}' must be converted here, but no pattern applies to it", op.name()))),
        None => Ok(()),
    }
}

/// Removes the unused ops under `root` that are known to have no side effects.
pub fn erase_dead_ops(root: Op) {
    let mut pending: VecDeque<Op> = root.walk().into_iter().skip(1).collect();
    while let Some(op) = pending.pop_back() {
        let results = op.results();
        if !results.is_empty() && !results.iter().any(|result| result.is_used()) && is_pure(op) && !op.is_erased() {
            op.erase();
        }
    }
}

/// MLIR's C API does not tell an op's effects, so this knows the dialects that have none.
fn is_pure(op: Op) -> bool {
    let pure_itself = |op: Op| match op.dialect() {
        "arith" | "math" | "tensor" | "index" => true,
        "linalg" => op.blocks().is_empty() || !op.results().is_empty(),
        _ => {
            matches!(
                op.name(),
                "affine.apply"
                    | "affine.vector_load"
                    | "vector.bitcast"
                    | "vector.reduction"
                    | "vector.broadcast"
                    | "vector.shuffle"
                    | "vector.insert"
                    | "vector.extract"
                    | "ub.poison"
                    | "bufferization.to_tensor"
            ) || op.context().definition(op.name()).is_some_and(|definition| definition.is_pure())
        }
    };
    op.walk().into_iter().all(pure_itself)
}
