//! Runs GPU kernels on a CPU: work-groups are shared among threads, and work-items become the lanes of vectors.
//!
//! The method is whole-function vectorisation (Karrenberg and Hack), with loop fission at barriers as in MCUDA and
//! PoCL:
//!
//! 1. A work-group is cut into *chunks* of neighbouring work-items, one vector each. A divergence analysis finds the
//!    values that are uniform within a chunk, which stay scalars ([`plan`]).
//! 2. The code between two barriers becomes a loop over the chunks ([`group`]).
//! 3. A divergent branch runs both sides under masks, and skips a side in which no lane is active ([`chunk`]).
//!
//! Take `tile[i] = x[i]; barrier(); if (i > 0) y[i] = tile[i - 1];` with 64 work-items and 16 lanes. It becomes two
//! loops over four chunks. The first does a vector load and store. The second computes `i` again, and loads and stores
//! under the mask `i > 0`.

mod access;
mod chunk;
mod group;
mod plan;
mod planes;

use ropt_ir::{Builder, Configurable, Op, Pass, Result};

use self::plan::Plan;
use crate::Target;

/// The most workers, when their number is known only at run time. Each needs its own copy of the local memory.
const MAX_WORKERS: i64 = 256;

#[derive(Default)]
pub(crate) struct VectorizeGrid;

impl Configurable for VectorizeGrid {
    const NAME: &'static str = "ropt-vectorize-grid";
    const SUMMARY: &'static str = "Replaces each launch of a GPU kernel by loops: work-groups shared among workers, and work-items in vectors, split at barriers.";
}

impl Pass for VectorizeGrid {
    fn run(&self, root: Op) -> Result<()> {
        let launches = root.find("gpu.launch_func");
        if launches.is_empty() {
            return Ok(());
        }
        let target = Target::of(root)?;
        root.find("gpu.func").into_iter().for_each(planes::split_local_arrays);
        for launch in launches {
            replace(launch, &Plan::new(launch, &target)?, &target)?;
        }
        root.find("gpu.module").into_iter().for_each(Op::erase);
        root.root().remove_attr("gpu.container_module");
        Ok(())
    }
}

fn replace<'m>(launch: Op<'m>, plan: &Plan<'m>, target: &Target) -> Result<()> {
    let (b, groups) = (Builder::before(launch), plan.groups.iter().product::<i64>());
    let most = if target.threads_are_fixed { target.threads } else { MAX_WORKERS };
    ropt_dialects::ropt::share(b, groups, most, |b, groups| group::run(b, plan, groups))?;
    launch.erase();
    Ok(())
}
