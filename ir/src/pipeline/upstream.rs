//! Upstream's passes, through MLIR's pass manager.

use melior::pass::PassManager;
use mlir_sys::*;

use crate::ffi::{self, string_ref};
use crate::{Context, Module, Result};

/// A pass manager for a module, from passes in pipeline syntax; or MLIR's complaint.
pub(super) fn parse<'c>(context: &'c Context, passes: &str) -> Result<PassManager<'c>, String> {
    let mut parsed = false;
    // SAFETY: the context outlives the manager, which melior's wrapper owns. The text is terminated.
    let (manager, complaint) = unsafe {
        let raw = mlirPassManagerCreateOnOperation(context.raw(), string_ref("builtin.module"));
        let complaint = ffi::collect_text(|callback, data| {
            parsed = ffi::with_terminated(passes.as_bytes(), |passes| {
                mlirOpPassManagerAddPipeline(mlirPassManagerGetAsOpPassManager(raw), passes, callback, data).value != 0
            });
        });
        (PassManager::from_raw(raw), complaint)
    };
    if parsed { Ok(manager) } else { Err(complaint) }
}

/// Runs passes that [`parse`] has accepted.
pub(super) fn run(module: &mut Module, passes: &str) -> Result<()> {
    let context = module.context().clone();
    let manager = parse(&context, passes).map_err(crate::Error::new)?;
    // SAFETY: `&mut Module` shows that no handle exists which the passes could leave dangling.
    let outcome = unsafe { mlirPassManagerRunOnOp(manager.to_raw(), module.to_raw()) };
    context.check(outcome.value != 0, &format!("'{passes}' failed"))?;
    module.verify_own_ops()
}
