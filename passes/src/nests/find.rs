//! Finds the nests of a module: the longest runs of ops that can be read.

use itertools::Itertools;
use ropt_dialects::ropt::INDEPENDENT;
use ropt_ir::{Block, Builder, Op, Value};

use super::marks::Marks;
use super::read::{Reading, is_arithmetic, read, reshaped};
use super::write::VERSIONED;
use super::{Refusal, is_loop, is_parallel_loop};
use crate::Workspace;

/// Gets the first loop of a nest, and the nest or the reason why it is none.
type Visit<'a, 'm> = &'a mut dyn FnMut(Op<'m>, Result<Reading<'m>, Refusal>);

/// Visits each nest that has a `wanted` op. After a refusal, it looks for nests inside the loop.
pub(super) fn for_each_nest<'m>(root: Op<'m>, wanted: &dyn Fn(Op) -> bool, visit: Visit<'_, 'm>) {
    // Once memory is planned, all buffers are views of one.
    if Workspace::of(root).is_none() && root.walk().into_iter().any(is_access) {
        search_inside(root, None, wanted, visit);
    }
}

fn is_access(op: Op) -> bool {
    matches!(op.name(), "memref.load" | "affine.load") || is_store(op)
}

fn is_store(op: Op) -> bool {
    matches!(op.name(), "memref.store" | "affine.store")
}

/// Whether an op is a loop on buffers, or a branch around one.
fn is_candidate(op: Op) -> bool {
    let is_branch = matches!(op.name(), "scf.if" | "affine.if") && op.attr(VERSIONED).is_none();
    let inside = if is_loop(op) || is_branch { op.walk() } else { Vec::new() };
    let has_tensors = |op: &Op| op.operands().iter().chain(&op.results()).any(|value| value.ty().is_tensor());
    inside.iter().copied().any(is_loop) && inside.iter().copied().any(is_access) && !inside.iter().any(has_tensors)
}

/// Whether an op may move up past loads and stores.
fn is_movable(op: Op) -> bool {
    let is_input = op.name() == "bufferization.to_buffer" && op.attr("read_only").is_some();
    is_arithmetic(op) || reshaped(op).is_some() || is_input || matches!(op.name(), "memref.alloc" | "memref.alloca")
}

/// The iterations of a parallel loop may already be threads, so those are not searched.
fn search_inside<'m>(op: Op<'m>, known: Option<Value<'m>>, wanted: &dyn Fn(Op) -> bool, visit: Visit<'_, 'm>) {
    let is_sequential = is_loop(op) && !is_parallel_loop(op) && (op.attr(INDEPENDENT).is_none() || Marks::are_on(op));
    if op.attr(VERSIONED).is_some() && op.name() == "scf.if" {
        search(op.body(), Some(op.operand(0)), wanted, visit);
    } else if is_sequential || matches!(op.name(), "builtin.module" | "func.func" | "scf.if" | "affine.if") {
        op.blocks().into_iter().for_each(|block| search(block, known, wanted, visit));
    }
}

fn search<'m>(block: Block<'m>, known: Option<Value<'m>>, wanted: &dyn Fn(Op) -> bool, visit: Visit<'_, 'm>) {
    let ops = block.ops().into_iter().map(|op| (op, is_candidate(op))).collect_vec();
    let is_readable = |&(op, is_candidate): &(Op, bool)| is_candidate || is_access(op) || is_movable(op);
    let is_wanted = |ops: &[Op]| ops.iter().flat_map(|op| op.walk()).any(wanted);
    for run in ops.chunk_by(|first, second| is_readable(first) && is_readable(second)) {
        let loops = run.iter().filter(|(_, is_candidate)| *is_candidate).map(|(op, _)| *op).collect_vec();
        if loops.is_empty() {
            run.iter().for_each(|(op, _)| search_inside(*op, known, wanted, visit));
        } else if is_wanted(&loops) {
            let whole = gather(run);
            match (whole.len() > 1).then(|| read(&whole, known)) {
                Some(Ok(reading)) => visit(loops[0], Ok(reading)),
                _ => {
                    loops.into_iter().filter(|&op| is_wanted(&[op])).for_each(|op| read_alone(op, known, wanted, visit))
                }
            }
        }
    }
}

fn read_alone<'m>(op: Op<'m>, known: Option<Value<'m>>, wanted: &dyn Fn(Op) -> bool, visit: Visit<'_, 'm>) {
    let reading = read(&[op], known);
    let is_refused = reading.is_err();
    if is_loop(op) || !is_refused {
        visit(op, reading);
    }
    if is_refused {
        search_inside(op, known, wanted, visit);
    }
}

/// The ops from the first loop or store to the last. Those among them that need no other move out of the way, so that
/// their results stay ordinary values.
fn gather<'m>(run: &[(Op<'m>, bool)]) -> Vec<Op<'m>> {
    let positions = run.iter().positions(|&(op, is_candidate)| is_candidate || is_store(op));
    let (first, last) = positions.minmax().into_option().expect("there is a loop");
    let mut kept = indexmap::IndexSet::new();
    for &(op, _) in &run[first..=last] {
        let needs_kept = || op.operands().iter().any(|value| value.producer().is_some_and(|from| kept.contains(&from)));
        if is_movable(op) && !needs_kept() {
            Builder::before(run[first].0).adopt(op);
        } else {
            kept.insert(op);
        }
    }
    kept.into_iter().collect()
}
