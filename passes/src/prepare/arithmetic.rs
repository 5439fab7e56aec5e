//! Gives defined results to the arithmetic that MLIR leaves undefined.

use itertools::Itertools;
use ropt_dialects::arith::{Expr, ScalarOp, expand_composites, is_partial, total};
use ropt_ir::{Attr, Configurable, Op, Pass, Result, replace_each};

#[derive(Default)]
pub(crate) struct DefineArithmetic;

impl Configurable for DefineArithmetic {
    const NAME: &'static str = "ropt-define-arithmetic";
    const SUMMARY: &'static str =
        "Gives integer division by zero, over-wide shifts and out-of-range conversions the results that HLO defines.";
}

impl Pass for DefineArithmetic {
    fn run(&self, root: Op) -> Result<()> {
        expand_composites(root);
        let may_trap = |op: &Op| {
            ScalarOp::of(*op).is_some_and(ScalarOp::divides) && op.result().element_type().element().is_none()
        };
        if let Some(op) = root.walk().into_iter().find(may_trap) {
            return Err(op.error(format!("{} cannot be divided; use 8, 16, 32 or 64 bits", op.result().element_type())));
        }
        replace_each(root, |b, op| {
            // Integers wrap and floats follow IEEE 754, whatever the program claims.
            for (name, none) in [("overflowFlags", "#arith.overflow<none>"), ("fastmath", "#arith.fastmath<none>")] {
                if matches!(op.dialect(), "arith" | "math" | "vector") && op.attr(name).is_some() {
                    op.set_attr(name, Attr::text(none));
                }
            }
            is_partial(op).then_some(())?;
            let operands = op.operands().into_iter().map(|operand| Expr::new(b, operand)).collect_vec();
            Some(total(ScalarOp::of(op)?, &operands, op.result().ty().element()?).value())
        });
        Ok(())
    }
}
