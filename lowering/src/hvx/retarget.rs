//! Handles imported code that was written for another register length, or for a GPU.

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
        if let Some(launch) = root.find("gpu.launch_func").first() {
            return Err(launch.error("a GPU kernel runs on x86 and on GPUs, but not on Hexagon"));
        }
        for op in root.walk().into_iter().filter(|&op| Instruction::of(op).is_some_and(|(_, own)| own != mode)) {
            let expansion = op.context().definition(op.name()).and_then(|definition| definition.expansion(op));
            op.replace(&[expansion.expect("every instruction has an expansion")]);
        }
        Ok(())
    }
}
