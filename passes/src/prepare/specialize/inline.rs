//! Inlines calls, since one function may be called with tensors of different sizes.

use std::collections::HashMap;

use itertools::izip;
use ropt_dialects::func;
use ropt_ir::{Builder, Op, Result};

const MAX_DEPTH: usize = 128;
const MAX_OPS: usize = 1_000_000;

/// A call of a function that is recursive, or has several blocks or none, stays.
pub(super) fn inline_calls(function: Op) -> Result<()> {
    let functions = func::symbol_table(function.root());
    // Each call comes with the functions that it has been copied out of.
    let mut pending: Vec<_> = function.find("func.call").into_iter().map(|call| (call, vec![function])).collect();
    let (mut sizes, mut total) = (HashMap::new(), 0);
    while let Some((call, mut callers)) = pending.pop() {
        let callee = call.attr("callee").and_then(|name| functions.get(name.as_str()?).copied());
        let Some(callee) = callee.filter(|callee| callee.blocks().len() == 1 && !callers.contains(callee)) else {
            continue;
        };
        total += *sizes.entry(callee).or_insert_with(|| callee.walk().len());
        if callers.len() > MAX_DEPTH || total > MAX_OPS {
            return Err(
                call.error(format!("calls nest more than {MAX_DEPTH} deep, or inline to more than {MAX_OPS} ops"))
            );
        }
        let copy = Builder::before(callee).copy(callee);
        callers.push(callee);
        pending.extend(copy.find("func.call").into_iter().map(|inner| (inner, callers.clone())));
        izip!(copy.body().arguments(), call.operands()).for_each(|(argument, value)| argument.replace_uses(value));
        splice(copy.body(), call);
        copy.erase();
    }
    Ok(())
}

/// Replaces an op by the ops of a block, and its results by what the block passes on.
pub(super) fn splice<'m>(block: ropt_ir::Block<'m>, op: Op<'m>) {
    let (mut ops, b) = (block.ops(), Builder::before(op));
    let passed = ops.pop().map(Op::operands).unwrap_or_default();
    ops.into_iter().for_each(|inner| b.adopt(inner));
    op.replace(&passed);
}
