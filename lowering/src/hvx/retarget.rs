//! Instructions that were written for the other register length.

use ropt_dialects::hvx::Instruction;
use ropt_ir::{Configurable, Op, Pass, Result};

#[derive(Default)]
pub(crate) struct Retarget;

impl Configurable for Retarget {
    const NAME: &'static str = "ropt-hvx-retarget";
    const SUMMARY: &'static str = "Replaces each `hvx` op of another register length than the machine's by its reference expansion, to be selected again.";
}

impl Pass for Retarget {
    fn run(&self, root: Op) -> Result<()> {
        let mode = super::mode(root)?;
        for op in root.walk().into_iter().filter(|&op| Instruction::of(op).is_some_and(|(_, own)| own != mode)) {
            let expansion = op.context().definition(op.name()).and_then(|definition| definition.expansion(op));
            op.replace(&[expansion.expect("every instruction has an expansion")]);
        }
        Ok(())
    }
}
