//! Fills the packets of a hot loop.
//!
//! A packet has four slots and four vector units, and a loop is as fast as its packets are full. LLVM leaves many half empty:
//! it spends slots on addresses, and it spills when it overlaps long iterations. So this pass does that work itself.
//!
//! 1. [`unroll`] makes the body long enough that its start and its end, where few ops are ready, count for little.
//! 2. [`pointers`] gives each stream of loads or stores a register, from which constant offsets reach them.
//! 3. [`graph`] finds what each op needs and how long each register lives, and [`list`] schedules the ops, from several [`order`]s.
//! 4. [`emit`] puts the ops in that order, with an empty `asm` statement after each packet. LLVM moves nothing across one.
//!
//! LLVM still allocates the registers and forms the packets. So where the [model](machine) of the core is wrong, the code
//! is slower but still right.

mod emit;
mod graph;
mod list;
mod machine;
mod order;
mod pointers;
mod unroll;

use itertools::Itertools;
use ropt_ir::{Configurable, Op, Options, Pass, Result, erase_dead_ops};

use self::graph::Graph;

pub(crate) struct FillPackets {
    body: u32,
}

impl Default for FillPackets {
    /// The start and the end of such a body waste only a few percent of it.
    fn default() -> Self {
        Self { body: 160 }
    }
}

impl Configurable for FillPackets {
    const NAME: &'static str = "ropt-hvx-packets";
    const SUMMARY: &'static str =
        "Unrolls each hot loop of vector instructions, and schedules it into packets that LLVM then keeps.";

    fn options(&mut self, options: &mut Options) {
        options.add("body", &mut self.body, "About how many packets a short loop is unrolled to; 160 by default.");
    }
}

impl Pass for FillPackets {
    fn run(&self, root: Op) -> Result<()> {
        let mode = super::mode(root)?;
        let innermost = root.find("affine.for").into_iter().filter(|op| op.find("affine.for").len() == 1);
        // All loops are unrolled first, since that must know which buffers a loop writes, and pointers hide it.
        let loops = innermost
            .collect_vec()
            .into_iter()
            .filter_map(|op| unroll::prepare(op, self.body.into(), mode))
            .collect_vec();
        erase_dead_ops(root);
        for for_loop in loops.into_iter().filter(|op| op.ancestors().any(|outer| outer == root)) {
            let (for_loop, pointers) = pointers::introduce(for_loop, mode);
            let graph = Graph::new(for_loop, &pointers, mode);
            emit::in_packets(&graph, &list::schedule(&graph));
        }
        Ok(())
    }
}
