//! Carries out the [marks](super::marks) on loops: threads, vectors and register tiles.
//!
//! Vectorisation and unroll-and-jam are one mechanism here. Some consecutive iterations of a marked loop run in
//! [lockstep](lockstep) through all that is inside it, and in the [innermost](innermost) loop they become lanes and copies
//! of its statements.

mod innermost;
mod lockstep;
mod memory;
mod threads;

use ropt_ir::{Configurable, Op, Pass, Result};

use super::find::for_each_nest;
use super::marks::Marks;

#[derive(Default)]
pub(super) struct VectorizeLoops;

impl Configurable for VectorizeLoops {
    const NAME: &'static str = "ropt-vectorize-loops";
    const SUMMARY: &'static str = "Unrolls and vectorises loops as `ropt.copies` and `ropt.lanes` say, keeps sums and recurrences in registers, and prepares the loops with `ropt.threads` for workers or a grid.";
}

impl Pass for VectorizeLoops {
    fn run(&self, root: Op) -> Result<()> {
        for_each_nest(root, &Marks::are_on, &mut |op, reading| match reading {
            Ok(reading) => reading.replace(|b, writer| {
                writer.flatten_buffers(b);
                lockstep::nodes(writer, b, &writer.nest.body, 0, &[]);
            }),
            Err(refusal) => refusal.report(op),
        });
        Ok(())
    }
}
