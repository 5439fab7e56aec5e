//! Long chains of updates to one tensor.

use std::collections::{HashMap, HashSet};

use itertools::izip;
use ropt_dialects::memref;
use ropt_ir::{Builder, Configurable, Op, Pass, Result, Type, Value};

use super::state;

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
        let mut state: HashSet<Value> = state::updated_tensors(root).collect();
        for op in root.walk() {
            let is_view = matches!(op.name(), "tensor.collapse_shape" | "tensor.expand_shape");
            let targets = if is_view { vec![op.operand(0)] } else { updated(op) };
            for (target, result) in izip!(targets, op.results()) {
                let length = lengths.get(&target).unwrap_or(&0) + usize::from(!is_view);
                // In a loop, a tensor that is not known to be the carried one would be copied back.
                let is_state =
                    state.contains(&target) && op.parent().is_some_and(|parent| parent.name() == "func.func");
                state.extend(is_state.then_some(result));
                if length > MAX_UPDATES && matches!(target.ty(), Type::Tensor(..)) {
                    cut(op, target, is_state);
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

/// Makes `op` update a tensor that the analysis takes for a new one. State keeps its buffer, which counts as written here.
fn cut<'m>(op: Op<'m>, target: Value<'m>, is_state: bool) {
    let (b, shape) = (Builder::before(op), target.ty().shape().to_vec());
    let copy = if is_state {
        let buffer =
            b.op("bufferization.to_buffer").operands(&[target]).value(Type::MemRef(shape.clone(), target.element()));
        memref::to_tensor_of(b, buffer, &shape, true)
    } else {
        b.op("bufferization.alloc_tensor").operand_groups(&[&[], &[target], &[]]).value(target.ty())
    };
    let operands: Vec<_> = op.operands().into_iter().map(|old| if old == target { copy } else { old }).collect();
    op.set_operands(&operands);
}
