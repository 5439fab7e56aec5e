//! Long chains of updates to one tensor.

use std::collections::HashMap;

use itertools::izip;
use ropt_ir::{Builder, Configurable, Op, Pass, Result, Type, Value};

/// Upstream's analysis takes time in the fourth power of a chain's length: a minute for 180 updates.
const MAX_UPDATES: usize = 32;

#[derive(Default)]
pub(crate) struct CutChains;

impl Configurable for CutChains {
    const NAME: &'static str = "ropt-cut-chains";
    const SUMMARY: &'static str =
        "Copies a tensor after every 32 updates in place, so that bufferisation takes linear time.";
}

impl Pass for CutChains {
    fn run(&self, root: Op) -> Result<()> {
        let mut lengths: HashMap<Value, usize> = HashMap::new();
        for op in root.walk() {
            let is_view = matches!(op.name(), "tensor.collapse_shape" | "tensor.expand_shape");
            let targets = if is_view { vec![op.operand(0)] } else { updated(op) };
            for (target, result) in izip!(targets, op.results()) {
                let length = lengths.get(&target).unwrap_or(&0) + usize::from(!is_view);
                if length > MAX_UPDATES && matches!(target.ty(), Type::Tensor(..)) {
                    update_a_copy(op, target);
                    lengths.insert(result, 1);
                } else {
                    lengths.insert(result, length);
                }
            }
        }
        Ok(())
    }
}

/// For each result, the operand whose buffer it may take over.
pub(super) fn updated(op: Op) -> Vec<Value> {
    match (op.dialect(), op.name()) {
        (_, "tensor.insert" | "tensor.insert_slice") => vec![op.operand(1)],
        ("linalg", _) | (_, "scf.for" | "scf.while") => {
            op.operands().into_iter().rev().take(op.results().len()).rev().collect()
        }
        _ => Vec::new(),
    }
}

fn update_a_copy<'m>(op: Op<'m>, target: Value<'m>) {
    let b = Builder::before(op);
    let copy = b.op("bufferization.alloc_tensor").operand_groups(&[&[], &[target], &[]]).value(target.ty());
    let operands: Vec<_> = op.operands().into_iter().map(|old| if old == target { copy } else { old }).collect();
    op.set_operands(&operands);
}
