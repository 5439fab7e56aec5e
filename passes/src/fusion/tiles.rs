//! Groups of nodes that run tile by tile, so that what passes between them stays in cache.
//!
//! Going from the outputs back, a node joins the group of its first consumer if the cost model finds the two faster
//! together than apart. The same test fuses a row's softmax, a stencil's stages with their halo, a convolution with
//! its padding, and attention from scores to output.

use std::collections::HashMap;

use ropt_ir::{Configurable, Op, Pass, Result};

use crate::Target;
use crate::graph::{GROUP, Graph, NodeIndex, rewrite_graphs};
use crate::schedule::{FusionGroup, Scheduler};

/// The search takes time for each member at each step, and larger groups seldom pay.
const MAX_MEMBERS: usize = 12;
/// A node may slow its group down this much, if it would otherwise stand between the group and its own producers.
const SLACK_OF_A_LINK: f64 = 1.02;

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
    let groups = choose(graph, target);
    graph.nodes().for_each(|node| graph.forget_decisions(node));
    for (members, number) in groups.into_iter().rev().zip(0i64..) {
        members.into_iter().for_each(|member| graph.decide(member, GROUP, number.into()));
    }
}

/// The groups, last first.
fn choose(graph: &Graph, target: &Target) -> Vec<Vec<NodeIndex>> {
    let mut scheduler = Scheduler::new(graph, target);
    let mut groups: Vec<(Vec<NodeIndex>, f64)> = Vec::new();
    let mut group_of: HashMap<NodeIndex, usize> = HashMap::new();
    let is_work = |node: NodeIndex| graph.needs_code(node) && graph[node].as_fill().is_none();
    for node in graph.nodes().rev().filter(|&node| graph.needs_code(node)) {
        let alone = scheduler.cycles(&FusionGroup::new(graph, &[node], target));
        // A group runs where its last member stands, so only the first group to run can take the node in.
        let runs_at = |consumer: &NodeIndex| {
            group_of.get(consumer).and_then(|&group| groups[group].0.last()).copied().unwrap_or(*consumer)
        };
        let host = graph.consumers(node).min_by_key(runs_at).and_then(|first| group_of.get(&first).copied());
        let joined = host.and_then(|host| {
            let (members, cycles) = &groups[host];
            let may_join = members.len() < MAX_MEMBERS
                && is_work(node)
                && !members.iter().any(|&member| graph.looks_up(member, node));
            let members = may_join.then(|| [&[node], &members[..]].concat())?;
            let together = scheduler.cycles(&FusionGroup::new(graph, &members, target));
            let is_link = graph[node].operands.iter().any(|operand| is_work(operand.node));
            (together < (cycles + alone) * if is_link { SLACK_OF_A_LINK } else { 1.0 })
                .then_some((host, (members, together)))
        });
        group_of.insert(node, joined.as_ref().map_or(groups.len(), |(host, _)| *host));
        match joined {
            Some((host, group)) => groups[host] = group,
            None => groups.push((vec![node], alone)),
        }
    }
    groups.into_iter().map(|(members, _)| members).collect()
}
