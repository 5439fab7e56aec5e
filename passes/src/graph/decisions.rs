//! The attributes that hold fusion groups and schedules. Users may edit them, so no pass drops them silently.

use ropt_ir::{Op, Result};

use super::{Graph, rewrite_graphs};

pub(crate) const GROUP: &str = "ropt.group";
pub(crate) const TILING: &str = "ropt.tiling";
pub(crate) const SCHEDULE: &str = "ropt.schedule";
pub(crate) const VARIANTS: &str = "ropt.variants";
pub(crate) const MAPPING: &str = "ropt.mapping";

/// [`rewrite_graphs`] for a pass that runs before fusion groups are chosen. It skips a graph that already has them.
pub(crate) fn rewrite_ungrouped(root: Op, mut transform: impl FnMut(Graph) -> Result<Graph>) -> Result<()> {
    rewrite_graphs(root, |graph| {
        if graph.nodes().any(|node| graph.decision(node, GROUP).is_some()) { Ok(graph) } else { transform(graph) }
    })
}

/// Removes the groups and schedules under `root`, with a remark if there are any.
pub fn forget_decisions(root: Op, reason: &str) {
    let mut grouped = root.walk();
    grouped.retain(|op| op.attr(GROUP).is_some());
    if let Some(first) = grouped.first() {
        first.remark(format!("{reason}, so fusion groups and schedules are chosen anew"));
    }
    for op in grouped {
        [GROUP, TILING, SCHEDULE, VARIANTS, MAPPING].into_iter().for_each(|name| op.remove_attr(name));
    }
}
