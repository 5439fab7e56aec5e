//! `--strict-math`: float results that equal the reference's bit for bit.

use ropt_dialects::arith::ScalarOp;
use ropt_ir::{Configurable, Op, Pass, Result};

use crate::graph::{forget_decisions, rewrite_graphs};

#[derive(Default)]
pub(crate) struct StrictMath;

impl Configurable for StrictMath {
    const NAME: &'static str = "ropt-strict-math";
    const SUMMARY: &'static str = "Marks each float add and multiply `ropt.strict`, so that no pass reorders a sum or fuses a multiply with an add.";
}

impl Pass for StrictMath {
    fn run(&self, root: Op) -> Result<()> {
        let is_plain = |op: &Op| matches!(ScalarOp::exactly(*op), Some(ScalarOp::AddF | ScalarOp::MulF));
        let plain: Vec<Op> = root.walk().into_iter().filter(is_plain).collect();
        if plain.is_empty() {
            return Ok(());
        }
        forget_decisions(root, "strict math allows fewer schedules");
        plain.into_iter().for_each(ScalarOp::make_strict);
        // A named op does not print its body, and would lose the marks when it is saved. This makes it a generic one.
        rewrite_graphs(root, Ok)
    }
}
