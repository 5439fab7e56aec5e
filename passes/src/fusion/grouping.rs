//! Deciding which nodes share a kernel, for every target.
//!
//! The method is greedy producer-consumer fusion. The nodes are visited from the outputs back, so the readers of a node
//! have their groups when its turn comes. A group runs where its *root*, its last member, stands in the graph. So of
//! the groups that read a node, only the first to run can compute it in time for all. The node joins that group if
//! nothing forbids it and the target's [`FusionPolicy`] agrees. Otherwise it becomes the root of a new group.
//!
//! ```text
//! a = exp(x)       3. read by {b} and {c}. {b} runs first, so {a, b} is the only group that it can be in.
//! b = sum(a)       2. read by {c}. Say that the policy refuses: b starts the group {b}.
//! c = a / b        1. has no reader, and starts the group {c}.
//! ```
//!
//! A processor can store `a` for `c` while it computes `b`, and forms `{a, b}` if that is faster. A GPU kernel stores
//! only its root, so there `a` would get a kernel of its own.
//!
//! A node that has a `ropt.group` already must join the group with that number. It passes the same checks, so a
//! user's edit gives either a valid kernel or an error with the reason.

use std::collections::HashMap;

use indexmap::IndexSet;
use itertools::Itertools;
use ropt_ir::{Attr, Result};

use crate::graph::{GROUP, Graph, NodeIndex};

/// What a target's kernels can do, and which of the possible groups it wants.
pub(crate) trait FusionPolicy {
    /// What the policy keeps for each group, such as its cost.
    type Summary;

    /// Whether a kernel can store members other than its root, for readers outside the group.
    const STORES_ANY_MEMBER: bool;
    /// Whether a member can read another member under a different shape.
    const READS_THROUGH_RESHAPES: bool;

    /// The summary of a group that has only this node.
    fn alone(&mut self, node: NodeIndex) -> Self::Summary;

    /// The summary of the group with `node` added, or the reason not to add it.
    fn joined(&mut self, group: &NodeGroup<Self::Summary>, node: NodeIndex) -> Result<Self::Summary, &'static str>;

    /// Whether the node is so cheap that every group that reads it should compute it again.
    fn is_recomputed(&self, _node: NodeIndex) -> bool {
        false
    }
}

/// The nodes of one kernel.
pub(crate) struct NodeGroup<Summary> {
    /// In the graph's order, so the root is last.
    pub members: Vec<NodeIndex>,
    /// The members that other groups may compute too.
    recomputed: Vec<NodeIndex>,
    pub summary: Summary,
}

impl<Summary> NodeGroup<Summary> {
    pub fn root(&self) -> NodeIndex {
        *self.members.last().expect("a group is not empty")
    }

    /// The members, and before them a producer that may join.
    pub fn members_with(&self, producer: NodeIndex) -> Vec<NodeIndex> {
        [&[producer], &self.members[..]].concat()
    }

    /// Gives the members their `ropt.group`. A recomputed member gets none, since it may be in several groups.
    pub fn record(&self, graph: &mut Graph, number: i64) {
        for &member in self.members.iter().filter(|member| !self.recomputed.contains(member)) {
            graph.decide(member, GROUP, number.into());
        }
    }
}

/// Puts every node that needs code into a group. Returns the groups in the order in which they run.
///
/// Fails only if a `ropt.group` in the graph is impossible.
pub(crate) fn form_groups<P: FusionPolicy>(graph: &Graph, policy: &mut P) -> Result<Vec<NodeGroup<P::Summary>>> {
    let mut state = Grouping::<P> { graph, groups: Vec::new(), owners: vec![Vec::new(); graph.nodes().len()] };
    let mut by_number: HashMap<i64, usize> = HashMap::new();
    for node in graph.nodes().rev().filter(|&node| graph.needs_code(node)) {
        let uses = Uses::of(graph, node, P::READS_THROUGH_RESHAPES);
        let reading = uses.readers.iter().flat_map(|reader| &state.owners[reader.index()]).copied().unique();
        let (reading, number) = (reading.collect_vec(), graph.decision(node, GROUP).and_then(Attr::as_int));

        let needs_memory = uses.is_output || !uses.lookups.is_empty() || graph[node].as_fill().is_some();
        if number.is_none() && !needs_memory && policy.is_recomputed(node) {
            for group in reading {
                state.add(node, group).recomputed.push(node);
            }
            continue;
        }
        let candidate = number.map_or(reading.iter().max(), |number| by_number.get(&number));
        let attempt = candidate.map(|&group| {
            state.check(node, &uses, group)?;
            Ok((group, policy.joined(&state.groups[group], node)?))
        });
        match attempt {
            Some(Ok((group, summary))) => state.add(node, group).summary = summary,
            Some(Err::<_, &str>(reason)) if number.is_some() => {
                return Err(graph.location(node).error(format!("this op cannot be in its '{GROUP}': {reason}")));
            }
            _ => {
                let group = state.groups.len();
                state.groups.push(NodeGroup {
                    members: Vec::new(),
                    recomputed: Vec::new(),
                    summary: policy.alone(node),
                });
                state.add(node, group);
                by_number.extend(number.map(|number| (number, group)));
            }
        }
    }
    state.groups.reverse();
    Ok(state.groups)
}

struct Grouping<'a, P: FusionPolicy> {
    graph: &'a Graph,
    /// The groups so far. A later one runs earlier.
    groups: Vec<NodeGroup<P::Summary>>,
    /// For each node, the positions of the groups that compute it.
    owners: Vec<Vec<usize>>,
}

impl<P: FusionPolicy> Grouping<'_, P> {
    fn add(&mut self, node: NodeIndex, group: usize) -> &mut NodeGroup<P::Summary> {
        self.owners[node.index()].push(group);
        self.groups[group].members.insert(0, node);
        &mut self.groups[group]
    }

    /// Checks that every use of `node` would get its value if the group computed it.
    fn check(&self, node: NodeIndex, uses: &Uses, group: usize) -> Result<(), &'static str> {
        let owners = |reader: &NodeIndex| &self.owners[reader.index()];
        let is_member = |reader: &NodeIndex| owners(reader).contains(&group);
        // A reader that is in no group is a reshape, which takes effect where it stands.
        let runs_at = |reader: &NodeIndex| owners(reader).iter().max().map_or(*reader, |&at| self.groups[at].root());
        let is_used_outside = || uses.is_output || uses.readers.iter().any(|reader| *owners(reader) != [group]);
        if !uses.readers.iter().any(is_member) {
            Err("no later op of the group reads it")
        } else if uses.readers.iter().any(|reader| runs_at(reader) < self.groups[group].root()) {
            Err("an op that runs before the group needs it")
        } else if uses.lookups.iter().any(is_member) || self.graph[node].as_fill().is_some() {
            Err("it is needed whole")
        } else if !P::STORES_ANY_MEMBER && is_used_outside() {
            Err("it is used outside the group, which stores only its last op")
        } else {
            Ok(())
        }
    }
}

/// Where the results of a node go.
#[derive(Default)]
pub(crate) struct Uses {
    pub readers: IndexSet<NodeIndex>,
    /// The readers whose indices are data. They may need any element.
    lookups: Vec<NodeIndex>,
    is_output: bool,
}

impl Uses {
    /// With `through_reshapes`, a reshape is no reader itself, and its uses count as the node's.
    pub fn of(graph: &Graph, node: NodeIndex, through_reshapes: bool) -> Self {
        let (mut uses, mut aliases) = (Self::default(), vec![node]);
        while let Some(alias) = aliases.pop() {
            uses.is_output |= graph.is_output(alias);
            for consumer in graph.consumers(alias) {
                if through_reshapes && graph.is_reshape(consumer) {
                    aliases.push(consumer);
                } else {
                    uses.readers.insert(consumer);
                    uses.lookups.extend(graph.looks_up(consumer, alias).then_some(consumer));
                }
            }
        }
        uses
    }
}
