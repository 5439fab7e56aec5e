//! Adds the barriers that a kernel written for r600 could omit.
//!
//! That GPU ran 64 work-items in lockstep, so a kernel could read what its neighbours had just stored in local memory.
//! A barrier keeps that working on other machines, and cannot make a kernel wrong if every work-item reaches it.

use std::collections::HashSet;

use itertools::izip;
use ropt_dialects::gpu;
use ropt_ir::{Block, Builder, Op, Value};

struct BarrierInserter<'a, 'm> {
    locals: &'a [Value<'m>],
    /// The values that may differ between the work-items of a group.
    varying: HashSet<Value<'m>>,
    pending: Pending<'m>,
    added: usize,
}

/// The local arrays that may have been accessed since the last barrier.
#[derive(Clone, Default)]
struct Pending<'m> {
    read: HashSet<Value<'m>>,
    written: HashSet<Value<'m>>,
}

/// Puts a barrier between a store and a load of one of `locals`, in either order, wherever control flow is uniform for
/// the work-group. Returns the number of barriers added.
pub(super) fn add_barriers<'m>(kernel: Op<'m>, locals: &[Value<'m>]) -> usize {
    let mut state = BarrierInserter { locals, varying: varying(kernel), pending: Pending::default(), added: 0 };
    state.block(kernel.body(), true);
    state.added
}

impl<'m> BarrierInserter<'_, 'm> {
    fn block(&mut self, block: Block<'m>, is_first_visit: bool) {
        for op in block.ops() {
            match op.name() {
                "gpu.barrier" => self.pending = Pending::default(),
                "scf.while" if !self.varying.contains(&op.body().passed()[0]) => {
                    self.block(op.body(), is_first_visit);
                    // The end of one iteration comes before the start of the next.
                    if is_first_visit {
                        self.block(op.body(), false);
                    }
                }
                "scf.if" if !self.varying.contains(&op.operand(0)) => {
                    let (before, blocks) = (self.pending.clone(), op.blocks());
                    self.block(blocks[0], is_first_visit);
                    let first = std::mem::replace(&mut self.pending, before);
                    self.block(blocks[1], is_first_visit);
                    self.pending.read.extend(first.read);
                    self.pending.written.extend(first.written);
                }
                _ => self.access(op),
            }
        }
    }

    fn access(&mut self, op: Op<'m>) {
        let [read, written] = [".load", ".store"].map(|suffix| {
            let accesses = op.walk().into_iter().filter(|inner| inner.name().ends_with(suffix));
            accesses.flat_map(Op::operands).filter(|operand| self.locals.contains(operand)).collect::<HashSet<_>>()
        });
        if !read.is_disjoint(&self.pending.written) || !written.is_disjoint(&self.pending.read) {
            gpu::barrier(Builder::before(op));
            (self.pending, self.added) = (Pending::default(), self.added + 1);
        }
        self.pending.read.extend(read);
        self.pending.written.extend(written);
    }
}

fn varying(kernel: Op<'_>) -> HashSet<Value<'_>> {
    let (ops, mut varying, mut known) = (kernel.walk(), HashSet::new(), None);
    while known.replace(varying.len()) != Some(varying.len()) {
        for &op in &ops {
            let mut sources = op.operands().into_iter().chain(op.blocks().into_iter().flat_map(Block::passed));
            let is_source = op.name() == "gpu.thread_id" || op.dialect() == "memref" || op.name() == "vector.load";
            if is_source || sources.any(|value| varying.contains(&value)) {
                varying.extend(op.results());
            }
            if op.name() == "scf.while" {
                for (first, next, parameter) in izip!(op.operands(), &op.body().passed()[1..], op.body().arguments()) {
                    if varying.contains(&first) || varying.contains(next) {
                        varying.insert(parameter);
                    }
                }
            }
        }
    }
    varying
}
