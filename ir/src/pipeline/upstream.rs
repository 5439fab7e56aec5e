//! Upstream's passes, through MLIR's pass manager.

use itertools::Itertools;
use melior::pass::PassManager;
use mlir_sys::*;

use super::Verify;
use crate::bridge::bridge_track_passes;
use crate::ffi::{self, string_ref};
use crate::{Context, Module, Op, Result};

/// A pass manager for a module, from passes in pipeline syntax; or MLIR's complaint.
pub(super) fn parse<'c>(context: &'c Context, passes: &str) -> Result<PassManager<'c>, String> {
    parse_for(context, "builtin.module", passes)
}

fn parse_for<'c>(context: &'c Context, anchor: &str, passes: &str) -> Result<PassManager<'c>, String> {
    let mut parsed = false;
    // SAFETY: the context outlives the manager, which melior's wrapper owns. The text is terminated.
    let (manager, complaint) = unsafe {
        let raw = mlirPassManagerCreateOnOperation(context.raw(), string_ref(anchor));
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
pub(super) fn run(module: &mut Module, passes: &str, verify: Verify) -> Result<()> {
    module.verify()?;
    run_on(module, module.to_raw(), passes, verify)
}

/// Runs passes on the module's root, or on an isolated op in it. The IR must be verified.
fn run_on(module: &mut Module, op: MlirOperation, passes: &str, verify: Verify) -> Result<()> {
    let context = module.context().clone();
    let manager = parse_for(&context, Op::new(module, op).name(), passes).map_err(crate::Error::new)?;
    manager.enable_verifier(verify == Verify::EachPass);
    module.forget_analyses();
    // SAFETY: `&mut Module` shows that no handle exists which the passes could leave dangling.
    let succeeded = unsafe {
        bridge_track_passes(manager.to_raw());
        mlirPassManagerRunOnOp(manager.to_raw(), op).value != 0
    };
    // The manager has verified the IR after each pass that succeeded, unless the passes are trusted.
    module.changes.is_verified.set(succeeded);
    context.check(succeeded, &format!("'{passes}' failed")).and_then(|()| context.check_hooks())
}

/// Runs what [`Op::run_after`] has asked for. If the pass was nested under `anchor`, so are these.
pub(crate) fn run_follow_ups(module: &mut Module, anchor: MlirOperation) -> Result<()> {
    run_follow_ups_with(module, anchor, Verify::EachPass)
}

pub(super) fn run_follow_ups_with(module: &mut Module, anchor: MlirOperation, verify: Verify) -> Result<()> {
    let path = Op::new(module, anchor).ancestors().map(|op| op.name().to_owned()).collect_vec();
    for passes in module.follow_ups.take().into_iter().unique() {
        let steps = match path.len() {
            1 => vec![passes],
            _ => {
                let mut steps = super::Pipeline::parse(&passes, &crate::Registry::default(), module.context())?.steps;
                for step in &mut steps {
                    let shared = step
                        .anchors
                        .iter()
                        .zip(path.iter().rev().skip(1))
                        .take_while(|(own, outer)| own == outer)
                        .count();
                    step.anchors.drain(..shared);
                }
                steps.iter().map(ToString::to_string).collect()
            }
        };
        run_on(module, anchor, &steps.join(","), verify)?;
    }
    Ok(())
}
