//! Replacing each fusion group by a call of its kernel.

use std::collections::HashSet;

use indexmap::IndexMap;
use itertools::Itertools;
use ropt_dialects::{func, memref, ropt};
use ropt_ir::{Builder, Location, Op, Result, Scalar, Type, Value};

use super::scratch::{self, Contents, Scratch};
use crate::Target;
use crate::graph::{Caller, Graph, Segment};
use crate::kernel::Kernel;
use crate::schedule::{self, FusionGroup, Schedule, Storage};

const MAX_WORKERS: i64 = 1024;
/// A kernel's first parameters: the first tile, the end tile, and the start of the worker's unbroken run of tiles.
pub(super) const RANGE_PARAMETERS: usize = 3;

/// A kernel with its schedule: all that is needed to generate its function, in any module and on any thread.
pub struct ScheduledKernel {
    name: String,
    pub(super) kernel: Kernel,
    pub(super) group: FusionGroup,
    pub(super) schedule: Schedule,
    pub(super) scratch: IndexMap<Contents, Scratch>,
}

/// Replaces each fusion group under `root` by a call, and declares the functions. Returns the distinct kernels.
pub fn outline_kernels(root: Op) -> Result<Vec<ScheduledKernel>> {
    let (target, alignment) = (Target::of(root)?, Target::alignment(root));
    let module = root.ancestors().find(|op| op.name() == "builtin.module").unwrap_or(root);
    let taken: HashSet<String> = module.body().ops().into_iter().map(func::name).collect();
    let mut names = (0..).map(|number| format!("ropt.kernel{number}")).filter(|name| !taken.contains(name));
    let mut kernels = IndexMap::new();
    Segment::for_each(root, |segment, mut graph| {
        if !schedule::is_scheduled(&graph, &target) {
            root.remark("some ops have no schedule, so one is chosen now");
        }
        let groups = schedule::complete(&mut graph, &target, &[], root)?;
        let mut caller = Caller::new(&graph, segment);
        for (group, schedule) in groups {
            let (kernel, arguments) = cut(&graph, &group);
            let scheduled = kernels.entry((kernel.fingerprint(), schedule.clone())).or_insert_with(|| {
                let name = names.next().expect("there are always more names");
                let group = FusionGroup::new(&kernel.graph, &kernel.members, &target);
                let scratch = scratch::plan(&kernel.graph, &group, &schedule, alignment);
                let scheduled = ScheduledKernel { name, kernel, group, schedule, scratch };
                scheduled.declare(Builder::at_end(module.body()), &scheduled.name);
                scheduled
            });
            let b = caller.locate(graph.location(group.root()));
            scheduled.call(b, &arguments.into_iter().map(|tensor| caller.buffer(tensor)).collect_vec(), &target);
        }
        Ok(caller.outputs())
    })?;
    for op in root.walk().into_iter().filter(|op| op.dialect() == "linalg" && !op.blocks().is_empty()) {
        op.remark(format!("'{}' cannot be scheduled, and will run as plain loops", op.name()));
    }
    Ok(kernels.into_values().collect())
}

/// A group's kernel, and the tensors that a call of it passes.
pub(crate) fn cut(graph: &Graph, group: &FusionGroup) -> (Kernel, Vec<crate::graph::Tensor>) {
    let written = group.members.iter().filter(|(_, member)| member.storage == Storage::Global);
    let outputs = written.flat_map(|(&node, _)| graph.results(node)).collect_vec();
    Kernel::cut(graph, &group.members.keys().copied().collect_vec(), &outputs)
}

impl ScheduledKernel {
    /// The name of the function that the host code calls.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Where the kernel's last op came from.
    pub fn location(&self) -> &Location {
        self.kernel.graph.location(self.kernel.root())
    }

    /// Text that is equal for two kernels only if they get the same code on one target.
    pub fn identity(&self) -> String {
        format!("{} {:?}", self.kernel.fingerprint(), self.schedule)
    }

    /// The number of evaluations of the innermost bodies' terms in one register tile. Compile time grows with it.
    pub fn unrolled_size(&self) -> usize {
        let terms = |node| self.kernel.graph[node].body().map_or(1, |body| body.terms().len());
        let nests = self.group.nests.iter().zip(&self.schedule.nests);
        nests.map(|(nest, schedule)| terms(nest.head) * schedule.unroll.iter().product::<i64>() as usize).sum()
    }

    /// Adds a public function of the given name to a module for the same target, and generates its loops.
    pub fn generate(&self, module: Op, name: &str) {
        let function = self.declare(Builder::at_end(module.body()), name);
        function.remove_attr("sym_visibility");
        super::function::generate(function, self);
    }

    fn declare<'m>(&self, b: Builder<'m>, name: &str) -> Op<'m> {
        let graph = &self.kernel.graph;
        let flat = |shape: &[i64], element| Type::MemRef(vec![shape.iter().product()], element);
        let tensors = self.kernel.buffers().map(|tensor| flat(graph.shape(tensor), graph.element(tensor)));
        let scratch = self.scratch.values().map(|buffer| flat(&buffer.shape, buffer.element));
        let types = vec![Scalar::Index.into(); RANGE_PARAMETERS].into_iter().chain(tensors).chain(scratch).collect();
        let function = b.located(self.location()).op("func.func").attr("sym_name", name);
        function
            .attr("function_type", Type::Function(types, Vec::new()))
            .attr("sym_visibility", "private")
            .regions(1)
            .build()
    }

    fn call<'m>(&self, b: Builder<'m>, buffers: &[Value<'m>], target: &Target) {
        let tiling = &self.schedule.tiling;
        let tiles = tiling.counts(&self.kernel.graph[self.kernel.root()].shape).iter().product();
        let most = if target.threads_are_fixed { target.threads } else { MAX_WORKERS };
        ropt::share(b, tiles, if tiling.parallel { most } else { 1 }, |b, tiles| {
            let allocate = |buffer: &Scratch| memref::alloc(b, &[buffer.shape.iter().product()], buffer.element);
            let scratch = self.scratch.values().map(allocate).collect_vec();
            let is_shared = tiles.start.produced_by(ropt::FirstTile::NAME).is_some();
            let run_start = if is_shared { ropt::RunStart::build(b, tiles.start, Scalar::Index) } else { tiles.start };
            func::call(b, &self.name, &[&[tiles.start, tiles.end, run_start], buffers, &scratch].concat(), &[]);
        });
    }
}
