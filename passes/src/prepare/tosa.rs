//! TOSA, through upstream's conversions.

use ropt_ir::{Configurable, Op, Pass, Result};

#[derive(Default)]
pub(crate) struct ConvertTosa;

impl Configurable for ConvertTosa {
    const NAME: &'static str = "ropt-convert-tosa";
    const SUMMARY: &'static str =
        "If there are TOSA ops, runs upstream's conversions of them to linalg, tensor, arith and scf.";
}

impl Pass for ConvertTosa {
    fn run(&self, root: Op) -> Result<()> {
        if root.walk().iter().any(|op| op.dialect() == "tosa") {
            root.run_after(
                "func.func(tosa-optional-decompositions,tosa-to-scf,tosa-to-linalg-named,tosa-to-linalg,\
                 tosa-to-arith{include-apply-rescale},tosa-to-tensor,canonicalize)",
            );
        }
        Ok(())
    }
}
