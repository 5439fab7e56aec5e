//! A processor's fusion groups: nodes that run tile by tile, so that what passes between them stays in cache.
//!
//! [`form_groups`] offers each node to the group that reads it first. It joins if the cost model finds the two faster
//! together than apart. This one test fuses a row's softmax, a stencil's stages with their halo, a convolution with its
//! padding, and attention from scores to output.

use itertools::Itertools;
use ropt_ir::{Attr, Configurable, Op, Pass, Result};

use super::grouping::{FusionPolicy, NodeGroup, form_groups};
use crate::Target;
use crate::graph::{GROUP, Graph, NodeIndex, rewrite_graphs};
use crate::schedule::{FusionGroup, OpenScheduler};

/// The search takes time for each member at each step, and larger groups seldom pay.
const MAX_MEMBERS: usize = 12;
/// A kernel with more operands has too few registers for their addresses, and LLVM needs more than linear time for it.
const MAX_OPERANDS: usize = 96;
/// A node that has producers may join even if it slows the group down by this factor. Left out, it would keep those
/// producers out too.
const SLOWDOWN_TO_REACH_PRODUCERS: f64 = 1.02;

#[derive(Default)]
pub(crate) struct FuseTiles;

impl Configurable for FuseTiles {
    const NAME: &'static str = "ropt-fuse-tiles";
    const SUMMARY: &'static str = "Groups the ops that should run together tile by tile, and numbers each group as `ropt.group`. If each op has one already, it keeps them.";
}

impl Pass for FuseTiles {
    fn run(&self, root: Op) -> Result<()> {
        let target = Target::of(root)?;
        rewrite_graphs(root, |mut graph| {
            if !graph.is_grouped() {
                fuse_tiles(&mut graph, &target);
            }
            Ok(graph)
        })
    }
}

/// Replaces all groups and schedules in the graph by new groups.
pub(crate) fn fuse_tiles(graph: &mut Graph, target: &Target) {
    graph.nodes().for_each(|node| graph.forget_decisions(node));
    let target = &target.for_graph(graph);
    let groups = best_groups(graph, &mut OpenScheduler::new(graph, &graph.typical(), target), target);
    for (group, number) in groups.iter().zip(0..) {
        group.record(graph, number);
    }
}

/// The groups for a graph without decisions.
pub(crate) fn best_groups(graph: &Graph, scheduler: &mut OpenScheduler, target: &Target) -> Vec<NodeGroup<f64>> {
    let mut policy = WhereFaster { graph, target, scheduler };
    form_groups(graph, &mut policy).expect("only a recorded group can be impossible")
}

/// The groups that the graph records, in the order in which they run.
pub(crate) fn read_groups(graph: &Graph, target: &Target) -> Result<Vec<FusionGroup>> {
    let has_number = |node: NodeIndex| graph.decision(node, GROUP).and_then(Attr::as_int).is_some();
    if let Some(node) = graph.nodes().find(|&node| !has_number(node) && graph.needs_code(node)) {
        return Err(graph.location(node).error(format!("'{GROUP}' must be an integer")));
    }
    let groups = form_groups(graph, &mut WherePossible)?;
    Ok(groups.iter().map(|group| FusionGroup::new(graph, &group.members, target)).collect())
}

/// Fuses where the cost model expects a gain. A group's summary is its cycles.
struct WhereFaster<'a, 's> {
    graph: &'a Graph,
    target: &'a Target,
    scheduler: &'a mut OpenScheduler<'s>,
}

impl WhereFaster<'_, '_> {
    fn cycles(&mut self, members: &[NodeIndex]) -> f64 {
        self.scheduler.cycles(&FusionGroup::new(self.graph, members, self.target))
    }
}

impl FusionPolicy for WhereFaster<'_, '_> {
    type Summary = f64;
    const STORES_ANY_MEMBER: bool = WherePossible::STORES_ANY_MEMBER;
    const READS_THROUGH_RESHAPES: bool = WherePossible::READS_THROUGH_RESHAPES;

    fn alone(&mut self, node: NodeIndex) -> f64 {
        self.cycles(&[node])
    }

    fn joined(&mut self, group: &NodeGroup<f64>, node: NodeIndex) -> Result<f64, &'static str> {
        let graph = self.graph;
        let operands = group.members.iter().chain([&node]).flat_map(|&member| &graph[member].operands).unique().count();
        if group.members.len() >= MAX_MEMBERS || operands > MAX_OPERANDS {
            return Err("the group is full");
        }
        let may_join = |node: NodeIndex| graph.needs_code(node) && graph[node].as_fill().is_none();
        let has_producers = graph[node].operands.iter().any(|operand| may_join(operand.node));
        let limit = (group.summary + self.alone(node)) * if has_producers { SLOWDOWN_TO_REACH_PRODUCERS } else { 1.0 };
        let together = self.cycles(&group.members_with(node));
        if together < limit { Ok(together) } else { Err("it is faster alone") }
    }
}

/// Accepts every group that the loop generator can make code for.
struct WherePossible;

impl FusionPolicy for WherePossible {
    type Summary = ();
    const STORES_ANY_MEMBER: bool = true;
    const READS_THROUGH_RESHAPES: bool = false;

    fn alone(&mut self, _: NodeIndex) {}

    fn joined(&mut self, _: &NodeGroup<()>, _: NodeIndex) -> Result<(), &'static str> {
        Ok(())
    }
}
