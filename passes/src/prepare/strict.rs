//! `--strict-math`: float results that equal the reference's bit for bit.

use ropt_dialects::arith::ScalarOp;
use ropt_ir::{Attr, Configurable, Op, Pass, Result};

use crate::graph::{forget_decisions, rewrite_graphs};

/// On the module. A loop may also sum by subtractions or fused multiply-adds, which have no strict form.
pub(crate) const STRICT_MATH: &str = "ropt.strict_math";

#[derive(Default)]
pub(crate) struct StrictMath;

impl Configurable for StrictMath {
    const NAME: &'static str = "ropt-strict-math";
    const SUMMARY: &'static str = "Marks each float add and multiply `ropt.strict`, so that no pass reorders a sum or fuses a multiply with an add.";
}

impl Pass for StrictMath {
    fn run(&self, root: Op) -> Result<()> {
        root.root().set_attr(STRICT_MATH, Attr::Unit);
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
