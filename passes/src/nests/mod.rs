//! Loop nests on buffers, optimised in the polyhedral model.
//!
//! Each pass [reads](read) a nest into one [model](model), changes that, and [writes](write) it back as `affine` loops.
//! The exact [dependences](dependences) between the instances of its statements come from isl.
//!
//! | pass | what it does |
//! | --- | --- |
//! | [`RaiseAffine`] | only [rerolls](reroll) unrolled loops, and says why a nest is left alone |
//! | [`expand`] | gives each iteration its own copy of a scalar or a scratch array |
//! | [`extract`] | hands the statements that are tensor ops to level 1 |
//! | [`stencils`] | makes a nest of a loop whose steps are stencils on tensors |
//! | [`schedule`] | reorders and tiles the rest, and marks loops for threads and vectors |
//! | [`vectorize`] | carries out the marks |

mod condition;
mod dependences;
mod expand;
mod extract;
mod find;
mod marks;
mod model;
mod read;
mod reroll;
mod schedule;
mod sets;
mod stencils;
mod vectorize;
mod work;
mod write;

use std::fmt;

use ropt_ir::{Configurable, Error, Op, Pass, Registry, Result};
use ropt_isl::GaveUp;

pub(crate) use self::work::total_work;

pub(crate) fn register(registry: &mut Registry) {
    registry
        .pass::<RaiseAffine>()
        .pass::<expand::ExpandArrays>()
        .pass::<extract::ExtractTensorOps>()
        .pass::<stencils::LowerStencilLoops>()
        .pass::<schedule::ScheduleLoops>()
        .pass::<vectorize::VectorizeLoops>();
}

/// Why a nest is left as it is.
struct Refusal {
    reason: String,
    /// An access that is sure to leave its array if the nest runs.
    fault: Option<Error>,
}

impl Refusal {
    fn new(reason: impl fmt::Display) -> Self {
        Self { reason: reason.to_string(), fault: None }
    }

    fn report(&self, op: Op) {
        op.remark(format!("this loop nest is left as it is written: {}", self.reason));
    }
}

impl From<GaveUp> for Refusal {
    fn from(reason: GaveUp) -> Self {
        Self::new(reason)
    }
}

fn is_loop(op: Op) -> bool {
    matches!(op.name(), "affine.for" | "scf.for" | "scf.while") || is_parallel_loop(op)
}

/// A loop over workers is not the user's, and stays as it is.
fn is_parallel_loop(op: Op) -> bool {
    matches!(op.name(), "affine.parallel" | "scf.parallel") && ropt_dialects::ropt::parallel_workers(op).is_none()
}

#[derive(Default)]
struct RaiseAffine;

impl Configurable for RaiseAffine {
    const NAME: &'static str = "ropt-raise-affine";
    const SUMMARY: &'static str = "Rewrites loops on buffers as `affine` loops around statements that each store one value, and rerolls unrolled loops. What holds only for some sizes is tested at run time.";
}

impl Pass for RaiseAffine {
    fn run(&self, root: Op) -> Result<()> {
        let mut outcome = Ok(());
        find::for_each_nest(root, &|_| true, &mut |op, reading| match reading {
            Ok(mut reading) => {
                reading.nest.body = reroll::reroll(&reading).unwrap_or(reading.nest.body);
                reading.write();
            }
            // Under a branch, the nest may never run.
            Err(Refusal { fault: Some(fault), .. }) if op.parent().is_some_and(|it| it.name() == "func.func") => {
                outcome = outcome.clone().and(Err(fault));
            }
            Err(refusal) => refusal.report(op),
        });
        outcome
    }
}
