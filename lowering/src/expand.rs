//! Reference expansions.

use ropt_ir::{Configurable, Op, Options, Pass, Pattern, Result, rewrite_greedily};

#[derive(Default)]
pub(crate) struct ExpandOps {
    keep: Vec<String>,
}

impl Configurable for ExpandOps {
    const NAME: &'static str = "ropt-expand-ops";
    const SUMMARY: &'static str =
        "Replaces each op of a dialect declared in Rust by its reference expansion into upstream ops.";

    fn options(&mut self, options: &mut Options) {
        options.add("keep", &mut self.keep, "The dialects whose ops stay.");
    }
}

impl Pass for ExpandOps {
    fn run(&self, root: Op) -> Result<()> {
        let is_declared = |op: &Op| {
            op.context().definition(op.name()).is_some() && !self.keep.iter().any(|kept| kept == op.dialect())
        };
        if root.walk().iter().any(is_declared) {
            let expand = Pattern::new("reference-expansion", |_, op| {
                op.context().definition(op.name()).filter(|_| is_declared(&op))?.expansion(op)
            });
            rewrite_greedily(root, &[expand])?;
        }
        if root
            .walk()
            .iter()
            .any(|op| op.name().starts_with("vector.transfer_") || op.name() == "vector.multi_reduction")
        {
            root.run_after("func.func(lower-vector-multi-reduction),convert-vector-to-scf");
        }
        match root.walk().into_iter().find(is_declared) {
            Some(op) => Err(op.error(format!("'{}' has no reference expansion, so it cannot be executed", op.name()))),
            None => Ok(()),
        }
    }
}
