//! Keeps the host from waiting for an index that only a kernel needs.
//!
//! The update of a cache reads its position from an array, and takes a view at that position. If the host read it, it
//! would have to wait for all earlier kernels. So each thread of the kernel reads it and takes the view by itself.

use std::collections::HashMap;
use std::iter::successors;

use indexmap::IndexSet;
use itertools::Itertools;
use ropt_ir::{Builder, Op, Value};

const VIEWS: [&str; 5] =
    ["memref.subview", "memref.collapse_shape", "memref.expand_shape", "memref.cast", "memref.reinterpret_cast"];
/// Each thread repeats these ops, so there must be few.
const MAX_OPS: usize = 64;

/// Moves into a loop's body the reads of single elements before it, with all that is computed from them.
pub(super) fn sink_reads(parallel: Op) {
    let mut slice = Slice { parallel, depends: HashMap::new(), ops: IndexSet::new() };
    let captured = parallel.body().captured();
    if captured.into_iter().map(|value| slice.add(value)).any(|found| found.is_none()) {
        return;
    }
    let (b, first) = (Builder::at_start(parallel.body()), parallel.body().ops());
    let (mut old, mut new) = (IndexSet::new(), Vec::new());
    for &op in &slice.ops {
        let copy = b.copy(op);
        copy.rename(&old, &new);
        old.insert(op.result());
        new.push(copy.result());
    }
    first.into_iter().for_each(|op| op.rename(&old, &new));
    for op in slice.ops.into_iter().rev() {
        if !op.result().is_used() {
            op.erase();
        }
    }
}

struct Slice<'m> {
    parallel: Op<'m>,
    depends: HashMap<Value<'m>, bool>,
    /// The ops to repeat, each after its operands.
    ops: IndexSet<Op<'m>>,
}

impl<'m> Slice<'m> {
    /// Whether a value depends on a read that can move. `None` if too many ops would have to be looked at.
    fn add(&mut self, value: Value<'m>) -> Option<bool> {
        if let Some(&known) = self.depends.get(&value) {
            return Some(known);
        }
        let is_near = |op: &Op| op.block() == self.parallel.block() && op.results().len() == 1;
        let Some(op) = value.producer().filter(is_near) else { return Some(false) };
        let is_read = op.name() == "memref.load" && self.stays_unchanged(op);
        if !is_read && !matches!(op.dialect(), "arith" | "affine") && !VIEWS.contains(&op.name()) {
            return Some(false);
        }
        (self.depends.len() < MAX_OPS && op.blocks().is_empty()).then_some(())?;
        self.depends.insert(value, is_read);
        let operands: Vec<bool> = op.operands().into_iter().map(|operand| self.add(operand)).collect::<Option<_>>()?;
        let depends = is_read || (operands.contains(&true) && op.name() != "affine.load");
        self.depends.insert(value, depends);
        self.ops.extend(depends.then_some(op));
        Some(depends)
    }

    /// Whether nothing but loads uses a load's buffer from there to the end of the loop.
    fn stays_unchanged(&self, load: Op<'m>) -> bool {
        let Some(buffer) = allocation(load.operand(0)) else { return false };
        let between = successors(Some(load), |op| op.next()).take_while_inclusive(|&op| op != self.parallel);
        let users = between.flat_map(Op::walk).filter(|op| op.name() != "memref.load" && !VIEWS.contains(&op.name()));
        let mut used = users.flat_map(Op::operands).filter(|operand| operand.is_buffer());
        used.all(|other| allocation(other).is_some_and(|other| other != buffer))
    }
}

/// The argument or the allocation that a buffer is a view of, if that is known.
fn allocation(buffer: Value) -> Option<Value> {
    match buffer.producer() {
        None => (buffer.block().parent().name() == "func.func").then_some(buffer),
        Some(op) if VIEWS.contains(&op.name()) => allocation(op.operand(0)),
        Some(op) => matches!(op.name(), "memref.alloc" | "memref.alloca" | "memref.get_global").then_some(buffer),
    }
}
