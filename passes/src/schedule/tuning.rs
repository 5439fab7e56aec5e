//! What `ropt tune` needs of the scheduler: a program's distinct kernels, other schedules for each, and a way to put a
//! schedule from a file into the IR.

use indexmap::IndexMap;
use itertools::Itertools;
use ropt_ir::{Attr, Location, Module, Op, Result};

use super::search::Given;
use super::{FusionGroup, OpenScheduler, Schedule, Scheduler, attrs, complete, read_groups};
use crate::Target;
use crate::fusion::fuse_tiles;
use crate::graph::{Graph, TermKind, rewrite_graphs};
use crate::kernel::Kernel;
use crate::loops::cut;

/// A weight is lowered by this share of itself to see how the cycles respond.
const NUDGE: f64 = 0.05;

/// A schedule as the attributes of the IR, each with its place in a file.
pub struct ScheduleEntry {
    /// A `ropt.tiling`. The cost model chooses what it leaves out.
    pub tiling: (Attr, Location),
    /// A `ropt.schedule` for each loop nest. Without them, the cost model chooses.
    pub nests: Option<Vec<(Attr, Location)>>,
}

/// One way to run a kernel.
pub struct Candidate {
    schedule: Schedule,
    /// What the cost model expects.
    pub cycles: f64,
}

impl Candidate {
    /// All of its decisions.
    pub fn entry(&self) -> ScheduleEntry {
        let nests = self.schedule.nests.iter().map(|nest| (attrs::of_nest(nest), Location::default()));
        let tiling = (attrs::of_tiling(&self.schedule.tiling), Location::default());
        ScheduleEntry { tiling, nests: Some(nests.collect()) }
    }
}

/// One of a program's distinct kernels.
pub struct TunableKernel {
    fingerprint: String,
    /// Open sizes have their typical values.
    kernel: Kernel,
    group: FusionGroup,
    target: Target,
    /// The schedule that it has in the program.
    pub current: Candidate,
    /// The places in the program that call it.
    pub uses: usize,
}

impl TunableKernel {
    /// The kernels of a module on tensors, in the order of their first use. Those that have no schedule get one.
    pub fn all(module: &Module) -> Result<Vec<Self>> {
        let mut kernels = IndexMap::new();
        module.clone().edit(|root| {
            let target = Target::of(root)?;
            rewrite_graphs(root, |mut graph| {
                for (group, schedule) in complete(&mut graph, &target, &[], root)? {
                    let (kernel, _) = cut(&graph, &group);
                    kernels.entry(kernel.fingerprint()).or_insert_with(|| Self::new(kernel, &target, schedule)).uses +=
                        1;
                }
                Ok(graph)
            })
        })?;
        Ok(kernels.into_values().collect())
    }

    fn new(mut kernel: Kernel, target: &Target, schedule: Schedule) -> Self {
        let fingerprint = kernel.fingerprint().to_string();
        kernel.graph = kernel.graph.typical().into_owned();
        let schedule = super::open::within(schedule, &kernel.graph[kernel.root()].shape);
        let group = FusionGroup::new(&kernel.graph, &kernel.members, target);
        let cycles = cycles_of(&kernel.graph, &group, target, &schedule);
        Self { fingerprint, kernel, group, target: target.clone(), current: Candidate { schedule, cycles }, uses: 0 }
    }

    /// The stable hash of what it computes, in hexadecimal.
    pub fn fingerprint(&self) -> String {
        self.fingerprint.clone()
    }

    /// Where its most expensive op came from.
    pub fn location(&self) -> &Location {
        let graph = &self.kernel.graph;
        let largest = self.kernel.members.iter().max_by(|&&a, &&b| graph[a].points().total_cmp(&graph[b].points()));
        graph.location(*largest.expect("a kernel is not empty"))
    }

    /// Its last result, written like `f32[2,3]`.
    pub fn result(&self) -> String {
        let root = &self.kernel.graph[self.kernel.root()];
        format!("{}[{}]", root.elements[0], root.shape.iter().format(","))
    }

    /// Whether it reads at indices that are data, which another kernel may have kept in range.
    pub fn has_lookups(&self) -> bool {
        let bodies = self.kernel.members.iter().filter_map(|&member| self.kernel.graph[member].body());
        bodies.flat_map(|body| body.terms()).any(|term| matches!(term.kind, TermKind::Lookup(_)))
    }

    /// Whether the current schedule is the one that the cost model chooses.
    pub fn has_default_schedule(&self) -> bool {
        let chosen =
            Scheduler::new(&self.kernel.graph, &self.target).schedule(&self.group, &Given::nothing(&self.group));
        chosen.is_some_and(|(schedule, _)| schedule == self.current.schedule)
    }

    /// Up to `count` schedules that differ clearly from the current one and from each other, the most promising first.
    pub fn alternatives(&self, count: usize) -> Vec<Candidate> {
        let mut scheduler = Scheduler::new(&self.kernel.graph, &self.target);
        let ranked = scheduler.ranked(&self.group, &Given::nothing(&self.group), count + 1).into_iter();
        let others = ranked.filter(|(schedule, _)| *schedule != self.current.schedule).take(count);
        others.map(|(schedule, cycles)| Candidate { schedule, cycles }).collect()
    }

    /// The cycles of a candidate that each weight accounts for: the weight, times the derivative with respect to it.
    pub fn cycles_by_weight(&self, candidate: &Candidate) -> Vec<(&'static str, f64)> {
        let cycles = |target: &Target| cycles_of(&self.kernel.graph, &self.group, target, &candidate.schedule);
        let unchanged = cycles(&self.target);
        let response = |(name, value): (&'static str, f64)| {
            let mut target = self.target.clone();
            target.weights.set(name, value * (1.0 - NUDGE)).expect("a lower weight is in range");
            (name, (unchanged - cycles(&target)) / NUDGE)
        };
        self.target.weights.entries().into_iter().map(response).filter(|(_, cycles)| *cycles != 0.0).collect()
    }

    /// A module for the same target as `whole`, whose `main` is only this kernel, with the candidate's schedule.
    pub fn alone(&self, whole: &Module, candidate: &Candidate) -> Result<Module> {
        let mut kernel = self.kernel.clone();
        attrs::write(&mut kernel.graph, &self.group, &candidate.schedule);
        kernel.to_module(whole)
    }
}

fn cycles_of(graph: &Graph, group: &FusionGroup, target: &Target, schedule: &Schedule) -> f64 {
    let priced = Scheduler::new(graph, target).schedule(group, &Given::everything(schedule));
    priced.map_or(f64::INFINITY, |(_, cycles)| cycles)
}

/// Schedules each group under `root` for whose kernel's fingerprint `find` has an entry. The entries are checked like
/// edited attributes, and replace any that the IR has.
pub fn apply_schedules<'e>(root: Op, mut find: impl FnMut(&str) -> Option<&'e ScheduleEntry>) -> Result<()> {
    let target = Target::of(root)?;
    rewrite_graphs(root, |mut graph| {
        if !graph.is_grouped() {
            fuse_tiles(&mut graph, &target);
        }
        for group in read_groups(&graph, &target)? {
            if let Some(entry) = find(&cut(&graph, &group).0.fingerprint().to_string()) {
                let schedule = checked(entry, &graph, &group, &target)?;
                attrs::write(&mut graph, &group, &schedule);
            }
        }
        Ok(graph)
    })
}

fn checked(entry: &ScheduleEntry, graph: &Graph, group: &FusionGroup, target: &Target) -> Result<Schedule> {
    let illegal = |location: &Location, reason: String| location.error(format!("illegal schedule: {reason}"));
    let (tiling, location) = &entry.tiling;
    let mut given = attrs::tiling(tiling, &graph[group.root()].shape).map_err(|reason| illegal(location, reason))?;
    given.nests = match &entry.nests {
        None => Given::nothing(group).nests,
        Some(nests) if nests.len() != group.nests.len() => {
            let reason = format!("'nests' lists {} loop nests, but the kernel has {}", nests.len(), group.nests.len());
            return Err(illegal(location, reason));
        }
        Some(nests) => {
            let read = nests.iter().zip(&group.nests).map(|((attr, location), nest)| {
                attrs::nest_schedule(attr, graph, nest.head).map(Some).map_err(|reason| illegal(location, reason))
            });
            read.try_collect()?
        }
    };
    let schedule = OpenScheduler::new(graph, &graph.typical(), target).complete(group, &given);
    schedule.ok_or_else(|| illegal(location, super::OVERLAPPING_TILES.into()))
}
