//! Packing bound weights once, as a node of the graph.
//!
//! A matmul's register tile reads a thin column of its weights, so the generator first copies that column into a dense
//! panel, on every call. If the weights are bound, the panels can be made when they are. With tiles 16 wide, `w[k, j]`
//! becomes `panels[j floordiv 16, k, j mod 16]`, where `panels` depends on `w` alone. A call with few rows gains most: it
//! has little arithmetic to hide a copy behind, and it now streams the weights from front to back.
//! A matrix that a loop never changes is packed in the same way, before the loop.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;
use ropt_ir::{AffineExpr, Attr, Configurable, Location, Number, Op, Pass, Result, Size};

use super::{ONCE, is_bound};
use crate::control::{is_invariant_in, repeating_loop};
use crate::graph::{BodyBuilder, GROUP, Graph, Node, NodeIndex, Operation, Segment, Tensor, TermKind, compose, write};
use crate::schedule::panel_shape;
use crate::{Interface, Target};

#[derive(Default)]
pub(crate) struct PackWeights;

impl Configurable for PackWeights {
    const NAME: &'static str = "ropt-pack-weights";
    const SUMMARY: &'static str = "Rearranges each factor of a contraction that is a bound weight, or is the same in each step of a loop, into the panels that its register tiles read.";
}

impl Pass for PackWeights {
    fn run(&self, root: Op) -> Result<()> {
        let has_loops = root.walk().iter().any(|op| matches!(op.name(), "scf.for" | "scf.while"));
        if !has_loops && Interface::of(root).is_none_or(|interface| interface.bound.is_empty()) {
            return Ok(());
        }
        let target = Target::of(root)?;
        Segment::for_each_where(
            root,
            |op| op.attr(GROUP).is_none(),
            |segment, old| {
                let repeating = repeating_loop(segment.last_op());
                let is_fixed = |value| is_bound(value) || repeating.is_some_and(|op| is_invariant_in(op, value));
                let (typical, weights) = (old.typical(), weight_nodes(&old, |input| is_fixed(segment.inputs[input])));
                let mut made = HashMap::new();
                let new = old.rebuilt(|new, id, node| {
                    let is_weight = |operand: usize| weights.contains(&old[id].operands[operand].node);
                    let has_weight = node.body()?.reads().any(|(operand, _)| is_weight(operand));
                    (has_weight && !weights.contains(&id) && !node.reduction().is_empty()).then_some(())?;
                    let (vector, width) = panel_shape(&typical, id, &target)?;
                    let mut packer = Packer { graph: new, location: old.location(id), made: &mut made, vector, width };
                    let node = packer.with_panels(node, is_weight)?;
                    Some(new.add_results(node, old.location(id)))
                });
                Ok(write(&new.pruned(), segment.builder(), &segment.inputs))
            },
        )
    }
}

/// The nodes that depend on bound weights, and otherwise only on constants.
pub(crate) fn weight_nodes(graph: &Graph, is_bound: impl Fn(usize) -> bool) -> HashSet<NodeIndex> {
    let (mut weights, mut fixed) = (HashSet::new(), HashSet::new());
    for id in graph.nodes() {
        let sources = || graph[id].operands.iter().map(|operand| operand.node);
        let (is_fixed, is_weight) = match graph[id].operation {
            Operation::Input(position) => (is_bound(position), true),
            _ => (sources().all(|it| fixed.contains(&it)), sources().any(|it| weights.contains(&it))),
        };
        let is_static = graph[id].body().is_none_or(|body| !body.indices().any(AffineExpr::is_open));
        if is_fixed && is_static && !Size::any_open(&graph[id].loops()) {
            fixed.insert(id);
            weights.extend(is_weight.then_some(id));
        }
    }
    weights
}

struct Packer<'a> {
    graph: &'a mut Graph,
    location: &'a Location,
    /// The nodes that were added, so that contractions with one weight and equal tiles share its panels.
    made: &'a mut HashMap<Node<Tensor>, Tensor>,
    /// The contraction's vector loop, and the width of its register tile.
    vector: usize,
    width: i64,
}

impl Packer<'_> {
    /// The contraction with its weights read from panels. `None` if none of them gains from that.
    fn with_panels(&mut self, node: &Node<Tensor>, is_weight: impl Fn(usize) -> bool) -> Option<Node<Tensor>> {
        let (loops, mut has_changed) = (node.loops(), false);
        let mut builder = BodyBuilder::new(&loops);
        let results = builder.inline(node.body()?, &node.operands, &AffineExpr::dims(loops.len()), |builder, term| {
            let TermKind::Read(operand, index) = &term.kind else { return None };
            let (panels, index) = is_weight(*operand).then(|| self.panels(node, node.operands[*operand], index))??;
            has_changed = true;
            Some(builder.read(panels, &index, term.ty))
        });
        has_changed.then(|| node.with_body(&builder, &results))
    }

    /// The panels for one read, and the index at which to read them.
    fn panels(
        &mut self,
        node: &Node<Tensor>,
        weight: Tensor,
        index: &[AffineExpr],
    ) -> Option<(Tensor, Vec<AffineExpr>)> {
        let (loops, rank, element) = (node.loops(), node.shape.len(), self.graph.element(weight));
        let (vector, width, length) = (self.vector, self.width, loops[self.vector]);
        let used = index.iter().flat_map(AffineExpr::used_dims).sorted().dedup().collect_vec();
        let others = used.iter().copied().filter(|&dim| dim != vector).collect_vec();
        let sizes = others.iter().map(|&dim| loops[dim]).chain([length]).collect_vec();
        let is_static = !Size::any_open(&sizes) && !index.iter().any(AffineExpr::is_open);
        (is_static && used.contains(&vector) && used.last() >= Some(&rank)).then_some(())?;
        // A window would be stored once for each position, and rows that are one panel wide are packed already.
        let is_read_once = Size::product(&sizes).0 <= Size::product(self.graph.shape(weight)).0;
        let position = node.position(index, self.graph.shape(weight));
        let is_packed =
            position.stride(vector) == Some(1) && position.stride(*others.last()?).is_some_and(|it| it.abs() <= width);
        (is_read_once && !is_packed).then_some(())?;

        // The weight over the loops that read it, with the vector loop last and padded to whole panels.
        let place =
            |dim: usize| others.iter().chain([&vector]).position(|&it| it == dim).map_or(0.into(), AffineExpr::dim);
        let at = (0..loops.len()).map(place).collect_vec();
        let mut rows = self.add(Node::view(&sizes, weight, &compose(index, &at), element));
        let count = Size(length).ceil_div(width).0;
        if count * width != length {
            let fill = self.graph.add(Node::fill(&[], Number::int(element, 0)), self.location).into();
            let (operation, shape) =
                (Operation::Pad { low: vec![0; sizes.len()] }, [&sizes[..others.len()], &[count * width]]);
            rows = self.add(Node {
                operation,
                shape: shape.concat(),
                elements: vec![element],
                operands: vec![rows, fill],
            });
        }
        // The number of the panel goes between the parallel loops and the reduction loops.
        let parallel = others.partition_point(|&dim| dim < rank);
        let shape = [&sizes[..parallel], &[count], &sizes[parallel..others.len()], &[width]].concat();
        let mut source = AffineExpr::dims(shape.len());
        let column = source.remove(parallel) * width + source.pop()?;
        source.push(column);
        let panels = self.add(Node::view(&shape, rows, &source, element));

        let mut read = others.iter().map(|&dim| AffineExpr::dim(dim)).collect_vec();
        read.insert(parallel, AffineExpr::dim(vector).floor_div(width));
        read.push(AffineExpr::dim(vector).modulo(width));
        Some((panels, read))
    }

    fn add(&mut self, node: Node<Tensor>) -> Tensor {
        *self.made.entry(node.clone()).or_insert_with(|| {
            let added = self.graph.add(node, self.location);
            self.graph.decide(added, ONCE, Attr::Unit);
            added.into()
        })
    }
}
