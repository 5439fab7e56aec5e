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

/// A pass with all its options at their defaults, as `name{a=1 b=2}`.
pub(super) fn with_defaults(context: &Context, anchored_pass: &str) -> Option<String> {
    let manager = parse(context, anchored_pass).ok()?;
    // SAFETY: the manager is alive during the call.
    Some(ffi::collect_text(|callback, data| unsafe {
        mlirPrintPassPipeline(mlirPassManagerGetAsOpPassManager(manager.to_raw()), callback, data);
    }))
}

/// The op that a pass is restricted to, if that is what MLIR complains of.
pub(super) fn required_anchor(complaint: &str) -> Option<&str> {
    complaint.split_once("restricted to '")?.1.split('\'').next()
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
