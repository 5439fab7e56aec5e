//! A group apart from its place in the graph. The layers of a model repeat, and each pattern is worked on once.

use indexmap::IndexSet;
use ropt_ir::{Number, Scalar};

use super::{FusionGroup, Storage};
use crate::graph::{Graph, Node, NodeIndex, Tensor};

/// All that a schedule depends on. Groups with equal patterns differ only in their buffers.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Pattern(Vec<(Node<Operand>, bool)>);

#[derive(PartialEq, Eq, Hash)]
struct Operand {
    /// The numbers of the tensor and of the one whose memory it is. The members' results come first.
    numbers: [usize; 2],
    shape: Vec<i64>,
    element: Scalar,
    /// The number that all elements are, if there is no need to load it.
    fill: Option<Number>,
}

impl Pattern {
    pub fn of(graph: &Graph, group: &FusionGroup) -> Self {
        Self::new(
            graph,
            group.members.iter().map(|(&node, member)| (node, member.storage == Storage::Global)).collect(),
        )
    }

    /// One node, wherever its results go.
    pub fn of_node(graph: &Graph, node: NodeIndex) -> Self {
        Self::new(graph, vec![(node, true)])
    }

    fn new(graph: &Graph, members: Vec<(NodeIndex, bool)>) -> Self {
        let mut tensors: IndexSet<Tensor> = members.iter().flat_map(|&(node, _)| graph.results(node)).collect();
        let mut operand = |&tensor: &Tensor| {
            let fill = graph[tensor.node].as_fill();
            Operand {
                numbers: [tensor, graph.underlying(tensor)].map(|tensor| tensors.insert_full(tensor).0),
                shape: graph.shape(tensor).to_vec(),
                element: graph.element(tensor),
                fill,
            }
        };
        Self(members.into_iter().map(|(node, is_global)| (graph[node].map_operands(&mut operand), is_global)).collect())
    }
}
