//! Layout assignment: stores the activations of a convolutional network with their channels last.
//!
//! PyTorch and ONNX put the channels before the pixels. A register tile can then run its vectors along the pixels, which
//! needs a copy of the image for each tap and fills vectors poorly in the late, small layers. Or it can run them along
//! the filters, and must scatter its results lane by lane. With the channels last, a convolution is a matmul: packed
//! filters fill the vectors, pixels are broadcast, and the bias, the residual and the activation follow in registers.
//!
//! ```text
//! a[n, f, h, w] = Σ x[n, c, h + i, w + j] k[f, c, i, j]      a[n, h, w, f] = Σ x[n, c, h + i, w + j] k[f, c, i, j]
//! b[n, f, h, w] = max(a[n, f, h, w], 0)                      b[n, h, w, f] = max(a[n, h, w, f], 0)
//! ```
//!
//! Each convolution asks for its filter dimension to go last, and every other node follows what it reads. Only indices
//! change, so nothing is copied within such a region of the graph. Where a result leaves it, a transpose restores the
//! old layout. A region with too little arithmetic to pay for its transposes stays as it is.

use std::collections::HashMap;

use itertools::Itertools;
use petgraph::unionfind::UnionFind;
use ropt_ir::{AffineExpr, Configurable, Op, Pass, Result, Size};

use crate::Target;
use crate::graph::{BodyBuilder, GROUP, Graph, Node, NodeIndex, Operation, Segment, Tensor, TermKind, write};
use crate::weights::{is_bound, weight_nodes};

/// A region must do this many multiply-adds for each element that is transposed at its border.
const MIN_WORK_PER_TRANSPOSED_ELEMENT: f64 = 256.0;

#[derive(Default)]
pub(crate) struct ChooseLayouts;

impl Configurable for ChooseLayouts {
    const NAME: &'static str = "ropt-choose-layouts";
    const SUMMARY: &'static str =
        "Stores the results of channels-first convolutions, and of the ops between them, with their channels last.";
}

impl Pass for ChooseLayouts {
    fn run(&self, root: Op) -> Result<()> {
        let target = Target::of(root)?;
        let is_ungrouped = |op: Op| op.attr(GROUP).is_none();
        Segment::replace_some(root, is_ungrouped, |segment, graph| {
            let weights = weight_nodes(&graph, |input| is_bound(segment.inputs[input]));
            let is_weight =
                |id: NodeIndex| weights.contains(&id) || matches!(graph[id].operation, Operation::Constant(_));
            let mut layouts = Layouts { graph: &graph, last: HashMap::new(), work: HashMap::new() };
            graph.nodes().for_each(|id| layouts.choose(id, &is_weight, &target));
            layouts.drop_unprofitable_regions();
            Ok((!layouts.last.is_empty()).then(|| write(&layouts.apply().pruned(), segment.builder(), &segment.inputs)))
        })
    }
}

struct Layouts<'g> {
    graph: &'g Graph,
    /// For each node whose layout changes, the dimension that goes last.
    last: HashMap<NodeIndex, usize>,
    /// The multiply-adds of each convolution among those.
    work: HashMap<NodeIndex, f64>,
}

/// The list with one item moved to its end.
fn moved<T: Clone>(items: &[T], dim: usize) -> Vec<T> {
    [&items[..dim], &items[dim + 1..], &items[dim..=dim]].concat()
}

/// The old index, in terms of the loops of a node whose dimension `dim` has gone last.
fn restored(rank: usize, dim: usize) -> Vec<AffineExpr> {
    let mut index = AffineExpr::dims(rank);
    index[dim..].rotate_right(1);
    index
}

fn uses(index: &[AffineExpr], dim: usize) -> bool {
    index.iter().any(|at| at.uses(dim))
}

impl Layouts<'_> {
    fn choose(&mut self, id: NodeIndex, is_weight: &impl Fn(NodeIndex) -> bool, target: &Target) {
        let node = &self.graph[id];
        let filters = self.filter_dim(node, is_weight).filter(|&dim| node.shape[dim] >= target.lanes(node.elements[0]));
        let dim = filters.or_else(|| self.followed_dim(id));
        if let Some(dim) = dim.filter(|&dim| !is_weight(id) && node.shape[dim + 1..].iter().any(|&size| size != 1)) {
            self.last.insert(id, dim);
            self.work.extend(filters.map(|_| (id, node.points())));
        }
    }

    /// The dimension of a convolution's filters. One with a single tap is told from a matmul by what it reads.
    fn filter_dim(&self, node: &Node<Tensor>, is_weight: &impl Fn(NodeIndex) -> bool) -> Option<usize> {
        let (rank, loops) = (node.shape.len(), node.loops().len());
        let reads: [_; 2] = node.body().filter(|_| rank < loops)?.reads().collect_array()?;
        [reads, [reads[1], reads[0]]].into_iter().find_map(|[(image, at_image), (filter, at_filter)]| {
            let [image, filter] = [image, filter].map(|operand| node.operands[operand].node);
            let is_window = |at: &AffineExpr| at.used_dims().iter().map(|&dim| dim < rank).unique().count() == 2;
            let is_image = at_image.iter().any(is_window) || self.last.contains_key(&image) || is_weight(filter);
            let own = (0..rank).filter(|&dim| uses(at_filter, dim) && !uses(at_image, dim));
            own.exactly_one().ok().filter(|&dim| is_image && !is_weight(image) && !Size(node.shape[dim]).is_open())
        })
    }

    /// The dimension along which a node reads the last dimension of its largest operand with a new layout.
    fn followed_dim(&self, id: NodeIndex) -> Option<usize> {
        let (graph, node) = (self.graph, &self.graph[id]);
        if let Operation::Pad { .. } = node.operation {
            return self.last.get(&node.operands[0].node).copied();
        }
        let reads = node.body()?.reads().map(|(operand, index)| (node.operands[operand], index));
        let changed = reads.filter_map(|(tensor, index)| Some((tensor, &index[*self.last.get(&tensor.node)?], index)));
        let (_, channel, index) =
            changed.max_by(|a, b| graph.typical_count(a.0).total_cmp(&graph.typical_count(b.0)))?;
        let is_innermost = |&dim: &usize| channel.stride(dim) == Some(1) && index.iter().all(AffineExpr::is_linear);
        (0..node.shape.len()).find(is_innermost)
    }

    /// Whether a node reads one with a new layout about as well as before.
    fn reads_in_place(&self, reader: NodeIndex, source: NodeIndex) -> bool {
        let (node, channel) = (&self.graph[reader], self.last[&source]);
        let innermost = node.shape.iter().rposition(|&size| size != 1);
        let is_good = |(operand, index): (usize, &[AffineExpr])| {
            let mut good_loops = (node.shape.len()..node.loops().len()).chain(innermost);
            node.operands[operand].node != source
                || index.iter().all(AffineExpr::is_linear) && good_loops.any(|dim| index[channel].uses(dim))
        };
        self.last.contains_key(&reader)
            || node.body().is_some_and(|body| body.reads().all(is_good)) && !self.graph.looks_up(reader, source)
    }

    fn drop_unprofitable_regions(&mut self) {
        let (graph, mut regions) = (self.graph, UnionFind::new(self.graph.nodes().len()));
        let changed = graph.nodes().filter(|id| self.last.contains_key(id)).collect_vec();
        for (&id, operand) in changed.iter().flat_map(|id| graph[*id].operands.iter().map(move |it| (id, it.node))) {
            if self.last.contains_key(&operand) {
                regions.union(id.index(), operand.index());
            }
        }
        let mut gains: HashMap<usize, f64> = HashMap::new();
        for &id in &changed {
            let count = graph.typical_count(id.into());
            let leaves = graph.is_output(id) || graph.consumers(id).any(|reader| !self.reads_in_place(reader, id));
            let is_old_and_as_large = |it: &&Tensor| {
                !self.last.contains_key(&it.node)
                    && graph[it.node].as_fill().is_none()
                    && graph.shape(**it) == graph[id].shape
            };
            let entering =
                graph[id].operands.iter().filter(is_old_and_as_large).filter(|_| !self.work.contains_key(&id));
            let transposed = (usize::from(leaves) + entering.count()) as f64 * count;
            *gains.entry(regions.find(id.index())).or_default() +=
                self.work.get(&id).unwrap_or(&0.0) - MIN_WORK_PER_TRANSPOSED_ELEMENT * transposed;
        }
        self.last.retain(|id, _| gains[&regions.find(id.index())] > 0.0);
    }

    /// Each changed result is replaced by a transpose back to its old layout, which most readers then look through.
    fn apply(&self) -> Graph {
        let mut sources: HashMap<Tensor, (Tensor, usize)> = HashMap::new();
        self.graph.rebuilt(|new, id, node| {
            let (location, last) = (self.graph.location(id), self.last.get(&id).copied());
            let is_changed = |operand: usize| self.last.contains_key(&self.graph[id].operands[operand].node);
            (last.is_some() || node.body().is_some() && (0..node.operands.len()).any(is_changed)).then_some(())?;
            let (rank, shape) = (node.shape.len(), last.map_or(node.shape.clone(), |dim| moved(&node.shape, dim)));
            let at = last.map_or(AffineExpr::dims(rank), |dim| restored(rank, dim));
            let mut in_new_layout = |tensor: Tensor| match (sources.get(&tensor), new[tensor.node].as_fill()) {
                _ if last.is_none() => tensor,
                (Some(&(source, dim)), _) if Some(dim) == last => source,
                (_, Some(number)) => new.add(Node::fill(&shape, number), location).into(),
                _ => new.add(Node::view(&shape, tensor, &at, new.element(tensor)), location).into(),
            };
            let changed = match &node.operation {
                Operation::Pad { low } => Node {
                    operation: Operation::Pad { low: moved(low, last?) },
                    operands: vec![in_new_layout(node.operands[0]), node.operands[1]],
                    shape,
                    elements: node.elements.clone(),
                },
                _ => {
                    let inits = node.inits().iter().map(|&init| in_new_layout(init)).collect_vec();
                    let loops = [&shape, node.reduction()].concat();
                    let (mut builder, at) =
                        (BodyBuilder::new(&loops), [&at, &AffineExpr::dims(loops.len())[rank..]].concat());
                    let results = builder.inline(node.body()?, &node.operands, &at, |builder, term| {
                        let TermKind::Read(operand, index) = &term.kind else { return None };
                        let &(source, dim) = sources.get(&node.operands[*operand])?;
                        let is_direct = self.reads_in_place(id, self.graph[id].operands[*operand].node);
                        is_direct.then(|| builder.read(source, &moved(index, dim), term.ty))
                    });
                    Node::reduce(&shape, node.reduction(), &builder, &results, &inits)
                }
            };
            let results = new.add_results(changed, location);
            let Some(dim) = last else { return Some(results) };
            let restore = |result: Tensor| {
                let view = Node::view(&node.shape, result, &moved(&AffineExpr::dims(rank), dim), new.element(result));
                let old = new.add(view, location).into();
                sources.insert(old, (result, dim));
                old
            };
            Some(results.into_iter().map(restore).collect())
        })
    }
}
