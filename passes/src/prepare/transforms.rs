//! Scripts of the `transform` dialect, which say how to change a program and are no part of it.

use ropt_ir::{Configurable, Op, Pass, Result};

const HAS_SCRIPT: &str = "transform.with_named_sequence";

#[derive(Default)]
pub(crate) struct DropTransforms;

impl Configurable for DropTransforms {
    const NAME: &'static str = "ropt-drop-transforms";
    const SUMMARY: &'static str = "Removes the scripts of the `transform` dialect, without applying them.";
}

impl Pass for DropTransforms {
    fn run(&self, root: Op) -> Result<()> {
        let is_script = |op: &Op| matches!(op.dialect(), "transform" | "pdl") || op.attr(HAS_SCRIPT).is_some();
        for script in root.blocks().into_iter().flat_map(|block| block.ops()).filter(is_script) {
            script.remark("this transform script is not applied; ropt-opt --transform-interpreter applies it");
            script.erase();
        }
        if root.attr(HAS_SCRIPT).is_some() {
            root.remove_attr(HAS_SCRIPT);
        }
        Ok(())
    }
}
