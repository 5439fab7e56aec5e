//! Which ops of the user's source each node computes.
//!
//! Rewriting and fusion merge many source ops into one node, and `ropt explain` shows them all. A node's own location
//! stays the place of its errors. The others travel between passes as the further parts of MLIR's fused location.
//!
//! A pass need not say what it merged. It is enough to compare the graphs before and after: a node that has vanished
//! was absorbed by its consumers, so they inherit its source ops.
//!
//! ```text
//! t = transpose(w)   line 1
//! d = dot(x, t)      line 2     becomes     u = contraction(w, x)   fused[line 3, line 1, line 2]
//! u = transpose(d)   line 3
//! ```

use std::collections::{BTreeSet, HashSet};

use itertools::Itertools;
use ropt_ir::Location;

use super::{Graph, NodeIndex, Operation};

/// If several nodes inherit the same source ops, one gets them all and each other gets at most this many. Otherwise a
/// long chain with many consumers would make the IR grow with the square of the program's length.
const MAX_COPIED: usize = 32;

type Sources<'a> = BTreeSet<&'a Location>;

impl Graph {
    /// The locations of all source ops that a node computes, its own first.
    pub(crate) fn sources(&self, node: NodeIndex) -> impl Iterator<Item = &Location> {
        let entry = &self.dag[node];
        std::iter::once(&entry.location).chain(entry.fused_locations.iter()).filter(|at| !at.file.is_empty())
    }

    /// Gives this graph's nodes the source ops of `old`, from which it was made. `replacement` is the node here that
    /// has the value of a node there, if there is one.
    pub(crate) fn inherit_sources(&mut self, old: &Self, replacement: impl Fn(NodeIndex) -> Option<NodeIndex>) {
        let is_live = self.liveness();
        let heir = |id: NodeIndex| {
            let producer = self.underlying(replacement(id).filter(|new| is_live[new.index()])?.into()).node;
            self.computes(producer).then_some(producer)
        };
        let mut inherited = vec![Sources::new(); self.nodes().len()];
        // The source ops of each old node that has vanished, and how many of its consumers have yet to take them.
        let mut vanished: Vec<(Sources, usize)> = Vec::new();
        for (id, mut sources) in old.nodes().zip(old.own_sources()) {
            for producer in old[id].operands.iter().map(|operand| operand.node).unique() {
                let (theirs, waiting) = &mut vanished[producer.index()];
                *waiting -= 1;
                merge(&mut sources, if *waiting == 0 { std::mem::take(theirs) } else { latest(theirs) });
            }
            if let Some(heir) = heir(id) {
                merge(&mut inherited[heir.index()], std::mem::take(&mut sources));
            }
            vanished.push((sources, old.consumers(id).count()));
        }
        for id in self.nodes().rev().filter(|id| is_live[id.index()]) {
            // A node that replaces none, such as the first stage of a split reduction, does part of a consumer's work.
            if inherited[id.index()].is_empty()
                && let Some(consumer) = self.consumers(id).filter(|consumer| is_live[consumer.index()]).min()
            {
                inherited[id.index()] = latest(&inherited[consumer.index()]);
            }
            if self.computes(id) {
                let others = inherited[id.index()].iter().copied().filter(|&at| at != self.location(id));
                self.dag[id].fused_locations = others.cloned().collect();
            }
        }
    }

    /// Whether a node works on data. Only such nodes keep source ops: a fill or a reshape may be shared by unrelated
    /// ops, and appears in no kernel.
    fn computes(&self, node: NodeIndex) -> bool {
        let is_leaf = matches!(self[node].operation, Operation::Input(_) | Operation::Constant(_));
        !is_leaf && self[node].as_fill().is_none() && !self.is_reshape(node)
    }

    /// The source ops that each node stands for. A fill or a reshape often has the location of the op that it was made
    /// for, so it counts as a source op only if no node that computes has that location.
    fn own_sources(&self) -> impl Iterator<Item = Sources<'_>> {
        let computing = self.nodes().filter(|&id| self.computes(id));
        let computed: HashSet<&Location> = computing.flat_map(|id| self.sources(id)).collect();
        self.nodes().map(move |id| match self[id].operation {
            // These have the location of their first consumer.
            Operation::Input(_) | Operation::Constant(_) => Sources::new(),
            _ if self.computes(id) => self.sources(id).collect(),
            _ => self.sources(id).filter(|at| !computed.contains(at)).collect(),
        })
    }
}

/// Inserts the smaller set into the larger, so that a chain takes linear time.
fn merge<'a>(sources: &mut Sources<'a>, mut more: Sources<'a>) {
    if more.len() > sources.len() {
        std::mem::swap(sources, &mut more);
    }
    sources.extend(more);
}

fn latest<'a>(sources: &Sources<'a>) -> Sources<'a> {
    sources.iter().rev().take(MAX_COPIED).copied().collect()
}
