//! A run of tensor ops as a dataflow graph.
//!
//! Every level-1 pass reads the IR into a [`Graph`], builds a new one, and writes that back. In the graph, named and
//! generic linalg ops, slices and reshapes are all one thing: loops around a [`Body`] that reads its operands at
//! affine indices. An op that does not fit, such as a loop or a scatter, stays as it is and ends the run.

mod body;
mod caller;
mod decisions;
mod emit;
mod node;
mod open;
mod read;
mod refusal;
mod rounding;
mod scalars;
mod sources;
mod write;

use std::collections::{BTreeMap, HashSet};
use std::ops::Index;
use std::rc::Rc;
use std::sync::Arc;

use itertools::Itertools;
use petgraph::Direction;
use petgraph::graph::DiGraph;
pub use petgraph::graph::NodeIndex;
use petgraph::visit::{Dfs, Reversed};
use ropt_dialects::arith::ScalarOp;
use ropt_ir::{AffineExpr, Analysis, Attr, Location, Op, Result, Scalar};

pub use self::body::{Body, BodyBuilder, Term, TermKind};
pub(crate) use self::body::{can_trap, compose, is_indexed_by_whole_loops};
pub(crate) use self::caller::{Caller, allocate};
pub use self::decisions::forget_decisions;
pub(crate) use self::decisions::{GROUP, MAPPING, SCHEDULE, TILING, VARIANTS, rewrite_ungrouped};
pub(crate) use self::emit::{TermEmitter, ValueTable};
pub use self::node::{Node, Operation};
pub(crate) use self::open::{has_static_strides, typical_count};
pub(crate) use self::read::Segment;
pub(crate) use self::refusal::{is_readable_scalar, refusal};
pub(crate) use self::write::{write, write_node};

/// One result of a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Tensor {
    /// The node.
    pub node: NodeIndex,
    /// Which of its results.
    pub result: usize,
}

impl From<NodeIndex> for Tensor {
    fn from(node: NodeIndex) -> Self {
        Self { node, result: 0 }
    }
}

#[derive(Clone, PartialEq)]
struct Entry {
    node: Node<Tensor>,
    /// Whether the node is only its operand's memory under another shape.
    is_reshape: bool,
    location: Location,
    /// The locations of the other source ops that the node computes; see [`sources`].
    fused_locations: Arc<[Location]>,
    /// The `ropt.` attributes in which passes leave their decisions.
    decisions: BTreeMap<String, Attr>,
}

/// Nodes in an order in which each follows its operands, with an edge from each producer to each consumer.
#[derive(Clone)]
pub struct Graph {
    dag: DiGraph<Entry, ()>,
    outputs: Vec<Tensor>,
    output_nodes: HashSet<NodeIndex>,
    /// Whether it was read from the body of a loop.
    pub(crate) is_in_loop: bool,
}

/// Replaces each run of tensor ops under `root` by the graph that `transform` makes of it.
pub fn rewrite_graphs(root: Op, mut transform: impl FnMut(Graph) -> Result<Graph>) -> Result<()> {
    let is_written = root.analysis::<WrittenFromGraphs>().0;
    Segment::replace_some(
        root,
        |_| true,
        |segment, graph| {
            let before = is_written.then(|| graph.clone());
            let graph = transform(graph)?.pruned();
            let is_unchanged = before.is_some_and(|before| before.is_same_as(&graph));
            Ok((!is_unchanged).then(|| write(&graph, segment.builder(), &segment.inputs)))
        },
    )?;
    root.preserve(Rc::new(WrittenFromGraphs(true)));
    Ok(())
}

/// Whether the IR is as [`rewrite_graphs`] left it. Writing an unchanged graph would then only give the same IR again,
/// and most passes change nothing in most programs.
struct WrittenFromGraphs(bool);

impl Analysis for WrittenFromGraphs {
    fn compute(_: Op) -> Self {
        Self(false)
    }
}

impl Default for Graph {
    fn default() -> Self {
        Self { dag: DiGraph::new(), outputs: Vec::new(), output_nodes: HashSet::new(), is_in_loop: false }
    }
}

impl Graph {
    /// Adds a node after all others.
    pub fn add(&mut self, node: Node<Tensor>, location: &Location) -> NodeIndex {
        let producers = node.operands.iter().map(|operand| operand.node).unique().collect_vec();
        let (fused_locations, decisions) = Default::default();
        let is_reshape = matches!(node.operands[..], [source] if node.is_reshape_of(self.shape(source)));
        let id = self.dag.add_node(Entry { node, is_reshape, location: location.clone(), fused_locations, decisions });
        for producer in producers {
            self.dag.add_edge(producer, id, ());
        }
        id
    }

    /// `tensor` with another shape.
    pub fn add_reshape(&mut self, tensor: Tensor, shape: &[i64]) -> Tensor {
        let node = match self[tensor.node].as_fill() {
            _ if self.shape(tensor) == shape => return tensor,
            Some(number) => Node::fill(shape, number),
            None => Node::reshape(shape, tensor, self.shape(tensor), self.element(tensor)),
        };
        self.add(node, &self.location(tensor.node).clone()).into()
    }

    /// All nodes, each after its operands.
    pub fn nodes(&self) -> impl DoubleEndedIterator<Item = NodeIndex> + ExactSizeIterator + use<> {
        self.dag.node_indices()
    }

    /// The nodes that read any result of `node`.
    pub fn consumers(&self, node: NodeIndex) -> impl Iterator<Item = NodeIndex> {
        self.dag.neighbors_directed(node, Direction::Outgoing)
    }

    /// Every result of `node`.
    pub fn results(&self, node: NodeIndex) -> Vec<Tensor> {
        (0..self[node].elements.len()).map(|result| Tensor { node, result }).collect()
    }

    /// The tensors that are used after the graph.
    pub fn outputs(&self) -> &[Tensor] {
        &self.outputs
    }

    /// Sets the tensors that are used after the graph.
    pub fn set_outputs(&mut self, outputs: Vec<Tensor>) {
        self.output_nodes = outputs.iter().map(|output| output.node).collect();
        self.outputs = outputs;
    }

    /// Whether any result of `node` is used after the graph.
    pub fn is_output(&self, node: NodeIndex) -> bool {
        self.output_nodes.contains(&node)
    }

    /// A tensor's shape, which may have [open sizes](ropt_ir::Size).
    pub fn shape(&self, tensor: Tensor) -> &[i64] {
        &self[tensor.node].shape
    }

    /// A tensor's element type.
    pub fn element(&self, tensor: Tensor) -> Scalar {
        self[tensor.node].elements[tensor.result]
    }

    /// Where a node came from. For a fused node, this is the one source op at which errors are reported.
    pub fn location(&self, node: NodeIndex) -> &Location {
        &self.dag[node].location
    }

    /// A `ropt.` attribute of a node.
    pub fn decision(&self, node: NodeIndex, name: &str) -> Option<&Attr> {
        self.dag[node].decisions.get(name)
    }

    /// All `ropt.` attributes of a node.
    pub fn decisions(&self, node: NodeIndex) -> impl Iterator<Item = (&str, &Attr)> {
        self.dag[node].decisions.iter().map(|(name, value)| (name.as_str(), value))
    }

    /// Sets a `ropt.` attribute of a node.
    pub fn decide(&mut self, node: NodeIndex, name: &str, value: Attr) {
        self.dag[node].decisions.insert(name.to_owned(), value);
    }

    /// Removes one `ropt.` attribute of a node.
    pub(crate) fn forget_decision(&mut self, node: NodeIndex, name: &str) {
        self.dag[node].decisions.remove(name);
    }

    /// Removes a node's `ropt.` attributes.
    pub(crate) fn forget_decisions(&mut self, node: NodeIndex) {
        self.dag[node].decisions.clear();
    }

    /// Whether a node is only its operand's memory under another shape.
    pub(crate) fn is_reshape(&self, node: NodeIndex) -> bool {
        self.dag[node].is_reshape
    }

    /// The tensor whose memory `tensor` is, through any reshapes.
    pub fn underlying(&self, mut tensor: Tensor) -> Tensor {
        while self.is_reshape(tensor.node) {
            tensor = self[tensor.node].operands[0];
        }
        tensor
    }

    /// Whether each node that needs code is in a group.
    pub(crate) fn is_grouped(&self) -> bool {
        self.nodes().all(|node| !self.needs_code(node) || self.decision(node, GROUP).is_some())
    }

    /// Whether `consumer` reads `producer` at computed indices, as a gather does.
    pub(crate) fn looks_up(&self, consumer: NodeIndex, producer: NodeIndex) -> bool {
        let mut operands = self[consumer].operands.iter().positions(|operand| operand.node == producer);
        self[consumer].body().is_some_and(|body| operands.any(|operand| body.looks_up(operand)))
    }

    /// Whether code must run to produce a node. A fill needs none if each consumer can inline its number.
    pub(crate) fn needs_code(&self, node: NodeIndex) -> bool {
        let wants_memory = |consumer: NodeIndex| self.is_reshape(consumer) || self.looks_up(consumer, node);
        match self[node].operation {
            Operation::Input(_) | Operation::Constant(_) => false,
            _ if self[node].as_fill().is_some() => self.is_output(node) || self.consumers(node).any(wants_memory),
            _ => !self.is_reshape(node),
        }
    }

    /// Builds a new graph, node by node. `rebuild` gets each node with its operands renamed into the new graph, and
    /// returns the tensors that replace its results. If it returns `None`, the node is copied unchanged.
    ///
    /// If the new graph no longer needs a node, the nodes that absorbed it keep its source locations.
    pub fn rebuilt(&self, rebuild: impl FnMut(&mut Self, NodeIndex, &Node<Tensor>) -> Option<Vec<Tensor>>) -> Self {
        let (mut graph, renamed) = self.copied(rebuild);
        graph.inherit_sources(self, |id| renamed[id.index()].first().map(|tensor| tensor.node));
        graph
    }

    /// The copying part of [`Graph::rebuilt`]. It also returns the new tensors for the results of each old node.
    fn copied(
        &self,
        mut rebuild: impl FnMut(&mut Self, NodeIndex, &Node<Tensor>) -> Option<Vec<Tensor>>,
    ) -> (Self, Vec<Vec<Tensor>>) {
        let (mut graph, mut renamed) = (Self::default(), Vec::<Vec<Tensor>>::new());
        for id in self.nodes() {
            let node = self[id].map_operands(|operand| renamed[operand.node.index()][operand.result]);
            renamed.push(rebuild(&mut graph, id, &node).unwrap_or_else(|| {
                let added = graph.add(node, self.location(id));
                graph.dag[added].fused_locations = Arc::clone(&self.dag[id].fused_locations);
                graph.dag[added].decisions = self.dag[id].decisions.clone();
                graph.results(added)
            }));
        }
        graph.set_outputs(self.outputs.iter().map(|output| renamed[output.node.index()][output.result]).collect());
        (graph, renamed)
    }

    /// Adds a node, and returns its results.
    pub fn add_results(&mut self, node: Node<Tensor>, location: &Location) -> Vec<Tensor> {
        let added = self.add(node, location);
        self.results(added)
    }

    /// Adds a node that applies a conversion to each element of `tensor`.
    pub(crate) fn add_cast(&mut self, tensor: Tensor, op: ScalarOp, to: Scalar, location: &Location) -> Tensor {
        let shape = self.shape(tensor).to_vec();
        let mut builder = BodyBuilder::new(&shape);
        let element = builder.read(tensor, &AffineExpr::dims(shape.len()), self.element(tensor));
        let result = builder.apply(op, &[element], to);
        self.add(Node::map(&shape, &builder, &[result]), location).into()
    }

    /// The graph without the nodes that no output needs.
    pub(crate) fn pruned(&self) -> Self {
        let is_live = self.liveness();
        // Only other dead nodes read a dead node, so any tensor may stand for it.
        self.copied(|_, id, _| (!is_live[id.index()]).then(|| self.results(id))).0
    }

    fn is_same_as(&self, other: &Self) -> bool {
        self.outputs == other.outputs && self.dag.node_weights().eq(other.dag.node_weights())
    }

    /// For each node, whether an output depends on it.
    fn liveness(&self) -> Vec<bool> {
        let mut search = Dfs::empty(Reversed(&self.dag));
        search.stack.extend(self.outputs.iter().map(|output| output.node));
        while search.next(Reversed(&self.dag)).is_some() {}
        self.nodes().map(|id| search.discovered[id.index()]).collect()
    }
}

impl Index<NodeIndex> for Graph {
    type Output = Node<Tensor>;

    fn index(&self, node: NodeIndex) -> &Self::Output {
        &self.dag[node].node
    }
}
