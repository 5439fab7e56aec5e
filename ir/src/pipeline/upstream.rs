//! Upstream's passes, through MLIR's pass manager.

use std::cell::RefCell;
use std::collections::HashMap;
use std::mem::ManuallyDrop;

use itertools::Itertools;
use melior::pass::PassManager;
use mlir_sys::*;

use super::Verify;
use crate::bridge::bridge_track_passes;
use crate::ffi::{self, string_ref};
use crate::{Context, Module, Op, Result};

/// The pass managers of a compiler's own pipelines, by their anchor and their passes. The same ones run on each
/// kernel, and gathering their patterns takes as long as converting a small kernel.
#[derive(Default)]
pub(crate) struct PassManagers(RefCell<HashMap<(String, String), Manager>>);

impl PassManagers {
    fn take(&self, key: &(String, String)) -> Option<Manager> {
        self.0.borrow_mut().remove(key)
    }
}

struct Manager(MlirPassManager);

impl Drop for Manager {
    fn drop(&mut self) {
        // SAFETY: the manager is owned here, and goes before its context.
        unsafe { mlirPassManagerDestroy(self.0) }
    }
}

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
    let key = (Op::new(module, op).name().to_owned(), passes.to_owned());
    let manager = match context.pass_managers().take(&key) {
        Some(manager) => manager,
        None => {
            let manager = parse_for(&context, &key.0, passes).map_err(crate::Error::new)?;
            // SAFETY: the manager is alive, and is handed over to the new wrapper.
            unsafe {
                bridge_track_passes(manager.to_raw());
                Manager(ManuallyDrop::new(manager).to_raw())
            }
        }
    };
    module.forget_analyses();
    // SAFETY: `&mut Module` shows that no handle exists which the passes could leave dangling.
    let succeeded = unsafe {
        mlirPassManagerEnableVerifier(manager.0, verify == Verify::EachPass);
        mlirPassManagerRunOnOp(manager.0, op).value != 0
    };
    if verify == Verify::OwnPasses && succeeded {
        context.pass_managers().0.borrow_mut().insert(key, manager);
    }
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
