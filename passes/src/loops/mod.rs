//! Level 2: each fusion group as a function of affine loops and vector ops on flat buffers.
//!
//! There is one generator, and it makes no choices: all come from the schedule. From the outside in, [`kernel`] loops
//! over tiles and lays out their buffers; [`nest`] loops over blocks and register tiles, with the loops of
//! [`emitter`]; and [`tile`] evaluates a body over one register tile, with the loads and stores of [`access`].

mod access;
mod emitter;
mod kernel;
mod nest;
mod pack;
mod pad;
mod prefetch;
mod tile;

use std::collections::{HashMap, HashSet};

use itertools::Itertools;
use ropt_dialects::{func, memref, ropt};
use ropt_ir::{Builder, Configurable, Op, Pass, Result, Scalar, Value};

use self::kernel::Kernel;
use crate::Target;
use crate::graph::{Caller, Segment};
use crate::schedule::{self, Pattern};

const MAX_WORKERS: i64 = 1024;

#[derive(Default)]
pub(crate) struct GenerateLoops;

impl Configurable for GenerateLoops {
    const NAME: &'static str = "ropt-generate-loops";
    const SUMMARY: &'static str = "Turns each group into a function of affine loops and vector ops, as its schedule says. Equal groups share one.";
}

impl Pass for GenerateLoops {
    fn run(&self, root: Op) -> Result<()> {
        let target = Target::of(root)?;
        let module = root.ancestors().find(|op| op.name() == "builtin.module").unwrap_or(root);
        let taken: HashSet<String> = module.body().ops().into_iter().map(func::name).collect();
        let mut names = (0..).map(|number| format!("ropt.kernel{number}")).filter(|name| !taken.contains(name));
        let mut kernels = HashMap::new();
        Segment::for_each(root, |segment, mut graph| {
            if !schedule::is_scheduled(&graph, &target) {
                root.remark("some ops have no schedule, so one is chosen now");
            }
            let groups = schedule::complete(&mut graph, &target, &[], root)?;
            let mut caller = Caller::new(&graph, segment);
            for (group, schedule) in &groups {
                let location = graph.location(group.root());
                let kernel = kernels.entry((Pattern::of(&graph, group), schedule.clone())).or_insert_with(|| {
                    let name = names.next().expect("there are always more names");
                    kernel::generate(Builder::at_end(module.body()).located(location), name, &graph, group, schedule)
                });
                let b = caller.locate(location);
                let tensors = kernel::global_tensors(&graph, group);
                let buffers = tensors.into_iter().map(|tensor| caller.buffer(tensor)).collect_vec();
                let most = if target.threads_are_fixed { target.threads } else { MAX_WORKERS };
                call(b, kernel, &buffers, if schedule.tiling.parallel { most } else { 1 });
            }
            Ok(caller.outputs())
        })?;
        for op in root.walk().into_iter().filter(|op| op.dialect() == "linalg" && !op.blocks().is_empty()) {
            op.remark(format!("'{}' cannot be scheduled, and will run as plain loops", op.name()));
        }
        Ok(())
    }
}

fn call<'m>(b: Builder<'m>, kernel: &Kernel, buffers: &[Value<'m>], max_workers: i64) {
    ropt::share(b, kernel.tiles, max_workers, |b, tiles| {
        let scratch = kernel.scratch.iter().map(|&(size, element)| memref::alloc(b, &[size], element)).collect_vec();
        let is_shared = tiles.start.produced_by(ropt::FirstTile::NAME).is_some();
        let run_start = if is_shared { ropt::RunStart::build(b, tiles.start, Scalar::Index) } else { tiles.start };
        func::call(b, &kernel.name, &[&[tiles.start, tiles.end, run_start], buffers, &scratch].concat(), &[]);
    });
}
