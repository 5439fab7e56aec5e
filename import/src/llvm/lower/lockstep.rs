//! The barriers that r600 did not need.
//!
//! It ran 64 work-items in lockstep, so a kernel could read what its neighbours had just stored in local memory. A
//! barrier keeps that working elsewhere, and cannot make a kernel wrong if every work-item reaches it.

use std::collections::HashSet;

use itertools::izip;
use ropt_ir::{Block, Builder, Op, Value};

struct Kernel<'a, 'm> {
    locals: &'a [Value<'m>],
    /// The values that may differ between the work-items of a group.
    varying: HashSet<Value<'m>>,
    /// The local arrays that may have been written since the last barrier.
    written: HashSet<Value<'m>>,
    added: usize,
}

/// Puts a barrier between a store and a later load of one of `locals` wherever the whole group passes, and counts them.
pub(super) fn add_barriers<'m>(kernel: Op<'m>, locals: &[Value<'m>]) -> usize {
    let mut state = Kernel { locals, varying: varying(kernel), written: HashSet::new(), added: 0 };
    state.block(kernel.body());
    state.added
}

impl<'m> Kernel<'_, 'm> {
    fn block(&mut self, block: Block<'m>) {
        for op in block.ops() {
            if self.accessed(op, ".load").iter().any(|array| self.written.contains(array)) {
                Builder::before(op).op("gpu.barrier").build();
                self.added += 1;
                self.written.clear();
            }
            match op.name() {
                "gpu.barrier" => self.written.clear(),
                "scf.while" if !self.varying.contains(&passed(op.body())[0]) => self.block(op.body()),
                "scf.if" if !self.varying.contains(&op.operand(0)) => {
                    let (before, blocks) = (self.written.clone(), op.blocks());
                    self.block(blocks[0]);
                    let first = std::mem::replace(&mut self.written, before);
                    self.block(blocks[1]);
                    self.written.extend(first);
                }
                _ => self.written.extend(self.accessed(op, ".store")),
            }
        }
    }

    fn accessed(&self, op: Op<'m>, suffix: &str) -> Vec<Value<'m>> {
        let accesses = op.walk().into_iter().filter(|inner| inner.name().ends_with(suffix));
        accesses.flat_map(Op::operands).filter(|operand| self.locals.contains(operand)).collect()
    }
}

fn passed(block: Block<'_>) -> Vec<Value<'_>> {
    block.terminator().map(Op::operands).unwrap_or_default()
}

fn varying(kernel: Op<'_>) -> HashSet<Value<'_>> {
    let (ops, mut varying, mut known) = (kernel.walk(), HashSet::new(), None);
    while known.replace(varying.len()) != Some(varying.len()) {
        for &op in &ops {
            let mut sources = op.operands().into_iter().chain(op.blocks().into_iter().flat_map(passed));
            let is_source = op.name() == "gpu.thread_id" || op.dialect() == "memref" || op.name() == "vector.load";
            if is_source || sources.any(|value| varying.contains(&value)) {
                varying.extend(op.results());
            }
            if op.name() == "scf.while" {
                for (first, next, parameter) in izip!(op.operands(), &passed(op.body())[1..], op.body().arguments()) {
                    if varying.contains(&first) || varying.contains(next) {
                        varying.insert(parameter);
                    }
                }
            }
        }
    }
    varying
}
