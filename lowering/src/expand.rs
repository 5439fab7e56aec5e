//! Reference expansions.

use ropt_dialects::ropt::OpenSize;
use ropt_ir::{
    Configurable, ConversionTarget, Op, OpDefinition, Options, Pass, Pattern, Result, TypeConverter, erase_dead_ops,
    replace_each,
};

#[derive(Default)]
pub(crate) struct ExpandOps {
    keep: Vec<String>,
}

impl Configurable for ExpandOps {
    const NAME: &'static str = "ropt-expand-ops";
    const SUMMARY: &'static str =
        "Replaces each op and type of a dialect declared in Rust by its reference expansion into those of upstream.";

    fn options(&mut self, options: &mut Options) {
        options.add("keep", &mut self.keep, "The dialects whose ops stay.");
    }
}

impl Pass for ExpandOps {
    fn run(&self, root: Op) -> Result<()> {
        // An open size gets its value later, from the program's arguments.
        let is_kept = |op: &Op| op.name() == OpenSize::NAME || self.keep.iter().any(|kept| kept == op.dialect());
        let is_declared = |op: &Op| op.definition().is_some() && !is_kept(op);
        let types = TypeConverter::expansions(root.context());
        if root.walk().iter().any(|op| is_declared(op) || !types.is_legal(*op)) {
            let expand = Pattern::with_results("reference-expansion", |_, op| {
                op.definition().filter(|_| is_declared(&op))?.expansion_of_all(op)
            });
            erase_dead_ops(root);
            // An op without an expansion is the better thing to blame than a type that it keeps alive.
            let outcome = ConversionTarget::default().apply(root, &types, &[expand, types.signatures()]);
            erase_dead_ops(root);
            if let Some(op) = root
                .walk()
                .into_iter()
                .find(|op| is_declared(op) && !op.definition().is_some_and(OpDefinition::has_expansion))
            {
                return Err(op.error(format!("'{}' has no reference expansion, so it cannot be executed", op.name())));
            }
            outcome?;
        }
        // Until the program is selected, its sizes may yet become static.
        if ropt_passes::Interface::of(root).is_some() {
            replace_each(root, crate::reshape::lower_dynamic_split);
        }
        if root
            .walk()
            .iter()
            .any(|op| op.name().starts_with("vector.transfer_") || op.name() == "vector.multi_reduction")
        {
            root.run_after("func.func(lower-vector-multi-reduction),convert-vector-to-scf");
        }
        Ok(())
    }
}
