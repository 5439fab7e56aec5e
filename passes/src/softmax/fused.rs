//! Attention for a GPU: the maximum and all sums of a softmax as one reduction, which becomes one kernel with its scores.
//!
//! [`crate::gpu::attention`] shows that reduction. Its totals and its maximum are repeated along the width of the values. So
//! what follows it reads each result at its own index, and can be the kernel's epilogue.

use std::collections::{HashMap, HashSet};
use std::iter::successors;

use itertools::{Itertools, izip};
use ropt_dialects::arith::ScalarOp;
use ropt_dialects::linalg::{self, Access};
use ropt_ir::{AffineExpr, Builder, Configurable, Op, Options, Pass, Result, Scalar, Size, Value, erase_dead_ops};

use super::analysis::{Softmax, Sum};
use super::online::{OnlineStep, filled, resized};
use crate::Device;
use crate::gpu::is_worth_fusing;
use crate::graph::{
    BodyBuilder, Graph, Node, Operation, Segment, Tensor, TermKind, compose, is_indexed_by_whole_loops, write_node,
};

#[derive(Default)]
pub(crate) struct FuseAttention {
    fast_math: bool,
}

impl Configurable for FuseAttention {
    const NAME: &'static str = "ropt-fuse-attention";
    const SUMMARY: &'static str = "Writes a softmax between two matmuls as one online reduction, which a GPU computes without storing the scores.";

    fn options(&mut self, options: &mut Options) {
        options.add("fast-math", &mut self.fast_math, "Also fuses short rows whose weights are rounded to 16 bits.");
    }
}

impl Pass for FuseAttention {
    fn run(&self, root: Op) -> Result<()> {
        let (device, mut has_changed) = (Device::of(root)?, false);
        for op in super::maxima(root) {
            let Some(softmax) = Softmax::of(op, |_, _| true) else { continue };
            // The kernel rounds each weight before it is scaled. That is as accurate, but gives other digits.
            let is_long = Size(softmax.maximum.reduction()[0]).typical() >= super::LONG_ROW;
            let may_fuse = self.fast_math || is_long || !rounds_weights(&softmax);
            if let Some(fused) = may_fuse.then(|| Fused::of(&softmax, &device)).flatten() {
                fused.replace(&softmax);
                has_changed = true;
            }
        }
        if has_changed {
            erase_dead_ops(root);
        }
        Ok(())
    }
}

/// The online reduction for a softmax, before it is in the IR.
pub(super) struct Fused<'m> {
    /// Its initial values are still to be filled in.
    node: Node<Value<'m>>,
    /// The sum for each of its results but the last. The first is the one with the values.
    sums: Vec<usize>,
    /// The first sum's index, and the loops of the maximum, in terms of the node's loops.
    index: Vec<AffineExpr>,
    rows: Vec<AffineExpr>,
    /// An op that only rearranges or converts that sum. The node has its shape, so that it needs no kernel of its own.
    reader: Option<Op<'m>>,
}

impl<'m> Fused<'m> {
    /// `None` unless the device has a kernel for it that pays.
    pub fn of(softmax: &Softmax<'m>, device: &Device) -> Option<Self> {
        let main = softmax.sums.iter().positions(|sum| sum.factor.is_some()).exactly_one().ok()?;
        let (sum, score_type) = (&softmax.sums[main], softmax.maximum.elements[0]);
        (softmax.sums.iter().all(|sum| sum.node.elements == [Scalar::F32]) && score_type.bytes() <= 4).then_some(())?;
        let (reader, shape, index) = match only_reader(sum.op.result()) {
            Some((reader, shape, index)) => (Some(reader), shape, index),
            None => (None, sum.node.shape.clone(), AffineExpr::dims(sum.node.shape.len())),
        };
        let at = [&index[..], &[AffineExpr::dim(shape.len())]].concat();
        let (rows, reduction) = (compose(&sum.at, &at), sum.node.reduction());

        let mut builder = BodyBuilder::new(&[&shape, reduction].concat());
        let inline = |builder: &mut BodyBuilder<Value<'m>>, term: usize, exponential: Option<usize>| {
            let (body, operands) = softmax.terms.finish(&[term]);
            builder.inline(&body, &operands, &rows, |_, term| {
                exponential.filter(|_| matches!(term.kind, TermKind::Accumulator(_)))
            })[0]
        };
        let score = inline(&mut builder, softmax.scores, None);
        let score = resized(&mut builder, score, Scalar::F32);
        // A NaN among the scores reaches the sums through its own weight, so the cheaper maximum will often do.
        let is_plain = softmax.sums.iter().all(|sum| sum.pulled.conditions.is_empty()) && only_feeds_sums(softmax);
        let op = if is_plain { ScalarOp::MaxNumF } else { ScalarOp::MaximumF };
        let step = OnlineStep::build(&mut builder, op, score, softmax.sums.len());
        let exponential = resized(&mut builder, step.exponential, score_type);

        let sums = [main].into_iter().chain((0..softmax.sums.len()).filter(|&sum| sum != main)).collect_vec();
        let mut results = Vec::new();
        for (result, sum) in sums.iter().map(|&sum| &softmax.sums[sum]).enumerate() {
            let mut summand = inline(&mut builder, sum.weight, Some(exponential));
            if let Some(factor) = sum.factor {
                let value = builder.splice(sum.node.body()?, &sum.node.operands, &at, |_, _| None)[factor];
                summand = builder.apply(ScalarOp::MulF, &[summand, value], Scalar::F32);
            }
            results.push(step.sum(&mut builder, result, summand));
        }
        results.push(step.maximum);
        let node = Node::reduce(&shape, reduction, &builder, &results, &vec![sum.node.inits()[0]; results.len()]);
        let fused = Self { node, sums, index, rows, reader };
        let graph = fused.as_graph(softmax);
        is_worth_fusing(&graph, graph.nodes().next_back()?, device).then_some(fused)
    }

    /// The node, last in a graph that also has the contractions that it reads.
    fn as_graph(&self, softmax: &Softmax<'m>) -> Graph {
        fn add<'m>(
            graph: &mut Graph,
            added: &mut HashMap<Value<'m>, Tensor>,
            softmax: &Softmax<'m>,
            value: Value<'m>,
        ) -> Tensor {
            if let Some(&known) = added.get(&value) {
                return known;
            }
            let (shape, elements) = (value.ty().shape().to_vec(), vec![value.element()]);
            let fill = value.produced_by("linalg.fill").and_then(Segment::node_of).filter(|it| it.as_fill().is_some());
            let node = match softmax.contractions.get(&value).or(fill.as_ref()) {
                Some(node) => node.map_operands(|&operand| add(graph, added, softmax, operand)),
                None => Node { operation: Operation::Input(added.len()), shape, elements, operands: Vec::new() },
            };
            *added.entry(value).or_insert(graph.add(node, &softmax.op.location()).into())
        }
        let (mut graph, mut added, location) = (Graph::default(), HashMap::new(), softmax.op.location());
        let mut node = self.node.map_operands(|&operand| add(&mut graph, &mut added, softmax, operand));
        for (init, start) in izip!(
            &mut node.operands[self.node.operands.len() - self.node.elements.len()..],
            OnlineStep::starts(self.sums.len())
        ) {
            *init = graph.add(Node::fill(&self.node.shape, start), &location).into();
        }
        graph.add(node, &location);
        graph
    }

    fn replace(mut self, softmax: &Softmax<'m>) {
        let b = softmax.make_room();
        let inits = OnlineStep::starts(self.sums.len()).map(|start| filled(b, &self.node.shape, start)).collect_vec();
        self.node.operands.splice(self.node.operands.len() - inits.len().., inits);
        // Only neighbours can share a kernel, and an op such as the update of a cache may stand after the first matmul.
        for operand in &mut self.node.operands {
            let Some(mut scores) = softmax.contractions.get(operand).cloned() else { continue };
            let init = scores.operands.last_mut().expect("a reduction has an initial value");
            *init =
                init.produced_by("linalg.fill").map_or(*init, |fill| linalg::fill(b, fill.operand(0), &scores.shape));
            *operand = write_node(b, &scores)[0];
        }
        let results = write_node(b, &self.node);

        // The node's index in terms of other loops, given those loops in terms of the node's. Any other loop is at 0.
        let inverse = |index: &[AffineExpr]| {
            let place = |dim: usize| index.iter().position(|at| at.as_dim() == Some(dim));
            (0..self.node.shape.len()).map(|dim| place(dim).map_or(0.into(), AffineExpr::dim)).collect_vec()
        };
        let view = |result: usize, index: Vec<AffineExpr>, shape: &[i64]| {
            linalg::view(b, Access::new(results[result], index), shape)
        };
        let partial = |(number, sum): (usize, &Sum)| match self.sums.iter().position(|&it| it == number) {
            Some(result @ 1..) => view(result, compose(&inverse(&self.rows), &sum.at), &sum.node.shape),
            _ => view(0, inverse(&self.index), &sum.node.shape),
        };
        let partials = softmax.sums.iter().enumerate().map(partial).collect_vec();
        let maxima = view(self.sums.len(), inverse(&self.rows), &softmax.maximum.shape);
        let sum = softmax.replace(maxima, &partials)[self.sums[0]];
        let last = self.reader.unwrap_or_else(|| sum.producer().expect("it was just built"));
        Epilogue::rewrite(last, &results, &self.rows);
    }
}

/// The one op that uses a tensor, if it is elementwise and reads each element once. Also its shape, and the index of its read.
fn only_reader(tensor: Value<'_>) -> Option<(Op<'_>, Vec<i64>, Vec<AffineExpr>)> {
    let reader = tensor
        .users()
        .into_iter()
        .exactly_one()
        .ok()
        .filter(|op| op.block() == tensor.producer().and_then(Op::block))?;
    let node = Segment::node_of(reader).filter(|_| reader.name() == "linalg.generic")?;
    let reads = node.elementwise_body()?.reads().filter(|(operand, _)| node.operands[*operand] == tensor);
    let (_, index) = reads.exactly_one().ok()?;
    let has_all =
        (0..node.shape.len()).all(|dim| node.shape[dim] == 1 || index.iter().any(|at| at.as_dim() == Some(dim)));
    (has_all && is_indexed_by_whole_loops(tensor.ty().shape(), index, &node.shape))
        .then(|| (reader, node.shape.clone(), index.to_vec()))
}

fn rounds_weights(softmax: &Softmax) -> bool {
    let (weights, _) = softmax.terms.finish(&softmax.sums.iter().map(|sum| sum.weight).collect_vec());
    weights.terms().iter().any(|term| term.ty.is_half())
}

/// Whether nothing but the sums depends on the maximum.
fn only_feeds_sums(softmax: &Softmax) -> bool {
    let mut reached = HashSet::from([softmax.op]);
    let is_sum = |op: &Op| softmax.sums.iter().any(|sum| sum.op == *op);
    for op in &softmax.dependents {
        if reached.contains(op) && !is_sum(op) {
            reached.extend(op.results().into_iter().flat_map(Value::users));
        }
    }
    reached.iter().all(|op| softmax.dependents.contains(op))
}

/// One op with all the elementwise ops between it and the reduction inlined.
struct Epilogue<'a, 'm> {
    results: &'a [Value<'m>],
    rows: &'a [AffineExpr],
    /// The tensors that depend on the reduction.
    followers: HashSet<Value<'m>>,
    builder: BodyBuilder<Value<'m>>,
    inlined: HashMap<(Value<'m>, Vec<AffineExpr>), Option<usize>>,
}

impl<'a, 'm> Epilogue<'a, 'm> {
    fn rewrite(last: Op<'m>, results: &'a [Value<'m>], rows: &'a [AffineExpr]) {
        let shape = last.result().ty().shape().to_vec();
        let mut followers: HashSet<Value> = results.iter().copied().collect();
        for op in successors(results[0].producer(), |op| op.next().filter(|_| *op != last)) {
            if op.operands().iter().any(|operand| followers.contains(operand)) {
                followers.extend(op.results());
            }
        }
        let mut epilogue =
            Self { results, rows, followers, builder: BodyBuilder::new(&shape), inlined: HashMap::new() };
        let own = epilogue.builder.simplified(&AffineExpr::dims(shape.len()));
        if let Some(term) = epilogue.read(last.result(), &own) {
            let node = Node::map(&shape, &epilogue.builder, &[term]);
            last.result().replace_uses(write_node(Builder::before(last), &node)[0]);
        }
    }

    /// The term for an element. `None` unless it follows from the reduction by elementwise ops.
    fn read(&mut self, tensor: Value<'m>, index: &[AffineExpr]) -> Option<usize> {
        if let Some(result) = self.results.iter().position(|&it| it == tensor) {
            let is_repeated = |dim: usize| result > 0 && !self.rows.iter().any(|at| at.uses(dim));
            let index =
                izip!(0.., index).map(|(dim, at)| if is_repeated(dim) { AffineExpr::dim(dim) } else { at.clone() });
            return Some(self.builder.read(tensor, &index.collect_vec(), tensor.element()));
        } else if let Some(&known) = self.inlined.get(&(tensor, index.to_vec())) {
            return known;
        }
        let node = Segment::node_of(tensor.producer().filter(|_| self.followers.contains(&tensor))?)?;
        let body = node.elementwise_body()?;
        let indices =
            body.reads().map(|(operand, at)| (operand, self.builder.simplified(&compose(at, index)))).collect_vec();
        let reads = indices.into_iter().map(|(operand, at)| self.read(node.operands[operand], &at)).collect_vec();
        let mut next = reads.iter();
        let term = reads.iter().any(Option::is_some).then(|| {
            self.builder.inline(body, &node.operands, index, |_, term| match term.kind {
                TermKind::Read(..) => *next.next()?,
                _ => None,
            })[0]
        });
        self.inlined.insert((tensor, index.to_vec()), term);
        term
    }
}
