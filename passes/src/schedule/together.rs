//! Which kernels run at the same time.
//!
//! Threads meet at a barrier after each parallel loop, so those that a kernel has no work for stand idle. Neighbouring
//! kernels that do not depend on each other therefore share one loop, as long as there are threads for all of them. On 64
//! threads, three projections that each have work for 16 then take one step and not three.

use std::collections::HashSet;

use itertools::Itertools;
use ropt_ir::{Attr, Size};

use super::{FusionGroup, Schedule};
use crate::Target;
use crate::graph::{Graph, NodeIndex, VARIANTS};

/// Each kernel of a step adds a call to every chunk of the step's tiles.
const MAX_KERNELS: usize = 8;

/// Cuts a graph's groups, which are in the order in which they run, into steps. The groups of a step run together.
pub(crate) fn steps<'g>(
    graph: &Graph,
    groups: &'g [(FusionGroup, Schedule)],
    target: &Target,
) -> Vec<&'g [(FusionGroup, Schedule)]> {
    let (mut steps, mut rest) = (Vec::new(), groups);
    while !rest.is_empty() {
        let (mut idle, mut members) = (target.threads, HashSet::<NodeIndex>::new());
        let fits = |(group, schedule): &&(FusionGroup, Schedule)| {
            let operands = group.members.keys().flat_map(|&member| &graph[member].operands);
            let waits = operands.into_iter().any(|&operand| members.contains(&graph.underlying(operand).node));
            members.extend(group.members.keys());
            idle -= busy_threads(graph, group, schedule, target).unwrap_or(target.threads + 1);
            idle >= 0 && !waits
        };
        let count = rest.iter().take(MAX_KERNELS).take_while(fits).count().max(1);
        steps.extend(rest.split_off(..count));
    }
    steps
}

/// The threads that a kernel keeps busy for longer than a barrier takes, at the typical sizes. `None` if it must run alone.
fn busy_threads(graph: &Graph, group: &FusionGroup, schedule: &Schedule, target: &Target) -> Option<i64> {
    let nests = group.nests.iter().zip(&schedule.nests);
    let cycles = nests.map(|(nest, own)| graph[nest.head].points() * own.cycles_per_point(&graph[nest.head]));
    // A kernel that is over before another thread has woken up gains nothing.
    let worth = Some((cycles.sum::<f64>() / target.weights.fork_cycles) as i64).filter(|&threads| threads > 0)?;
    has_whole_variants(graph, group).then_some(())?;
    let tiles = Size::product(&schedule.tiling.counts(&graph[group.root()].shape)).constant();
    // The host code cuts open sizes into as many tiles as are worth it.
    Some(if schedule.tiling.parallel { tiles.unwrap_or(worth).min(worth) } else { 1 })
}

/// Whether each of a group's variants is one kernel too. Several would have to wait for each other.
fn has_whole_variants(graph: &Graph, group: &FusionGroup) -> bool {
    let groups_of = |&member: &NodeIndex| {
        let entries = graph.decision(member, VARIANTS).and_then(Attr::as_array).unwrap_or_default();
        entries.iter().map(|entry| entry.get("group")).collect_vec()
    };
    let numbers = group.members.keys().map(groups_of).collect_vec();
    numbers.iter().all_equal() && numbers.iter().flatten().all(Option::is_some)
}
