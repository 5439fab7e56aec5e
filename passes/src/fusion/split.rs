//! Splitting a reduction into partial reductions and a second stage that combines them, for every target.
//!
//! This is Halide's `rfactor`, and for a matmul it is known as split-K. It gives threads more results to share, and it
//! keeps a float sum accurate. It is valid for a reduction whose ops are associative and have an identity. A policy
//! says where to split, and this module builds the nodes. A sum of 10 elements in parts of 4 becomes one of these:
//!
//! ```text
//! 2 parts, and a remainder                        3 parts, of which the last overruns
//! p[j] = 0 + sum(k < 4) x[4j + k]    for j < 2    p[j] = 0 + sum(k < 4) (4j + k < 10 ? x[4j + k] : 0)    for j < 3
//! r    = init + sum(k < 2) x[8 + k]
//! y    = r + sum(j < 2) p[j]                      y    = init + sum(j < 3) p[j]
//! ```
//!
//! A processor takes the first, which has no test in its inner loop. A GPU takes the second, which saves a launch.

use itertools::{Itertools, izip};
use ropt_dialects::arith::{IntTest, ScalarOp};
use ropt_ir::{AffineExpr, Location, Number, Scalar, Size};

use crate::graph::{Body, BodyBuilder, Graph, Node, Operation, Tensor, TermKind, can_trap};

/// How to split a reduction. Reduction loop `dim` is cut into `count` parts of `size` iterations. Each iteration of the
/// reduction loops before `dim` gets parts of its own, and the loops after it stay whole in each part.
///
/// `count * size` may be less than the loop's length. It may be more if the body [`can_overrun`]. `count` may be
/// an open size.
#[derive(Clone, Copy)]
pub(crate) struct ReductionSplit {
    pub dim: usize,
    pub size: i64,
    pub count: i64,
    pub parts_go: PartsGo,
}

/// Where the dimensions that number the parts are in the shape of the partial results.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum PartsGo {
    First,
    Last,
}

/// Which reduction a policy is asked about.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Stage {
    /// One of the program's.
    Original,
    /// One that a split has made for the parts, or for the iterations that no part has.
    Partial,
    /// One that a split has made to combine the parts.
    Combining,
}

/// Returns the graph with its reductions split as `policy` says.
///
/// The policy is asked only about reductions that can be split, and then again about those that a split makes.
pub(crate) fn split_reductions(
    graph: &Graph,
    policy: impl Fn(&Graph, &Node<Tensor>, Stage) -> Option<ReductionSplit>,
) -> Graph {
    graph.rebuilt(|new, id, node| {
        Splitter { graph: new, location: graph.location(id), policy: &policy }.split(node, Stage::Original)
    })
}

impl ReductionSplit {
    /// A split whose parts go first.
    pub fn new(dim: usize, size: i64, count: i64) -> Self {
        Self { dim, size, count, parts_go: PartsGo::First }
    }
}

type Policy<'a> = &'a dyn Fn(&Graph, &Node<Tensor>, Stage) -> Option<ReductionSplit>;

struct Splitter<'a> {
    graph: &'a mut Graph,
    location: &'a Location,
    policy: Policy<'a>,
}

impl Splitter<'_> {
    /// Adds a reduction, split further if the policy says so.
    fn add(&mut self, node: Node<Tensor>, stage: Stage) -> Vec<Tensor> {
        self.split(&node, stage).unwrap_or_else(|| self.graph.add_results(node, self.location))
    }

    /// Adds the stages of a split, and returns the final results. `None` if the node stays whole.
    fn split(&mut self, node: &Node<Tensor>, stage: Stage) -> Option<Vec<Tensor>> {
        let (rank, sizes) = (node.shape.len(), node.reduction());
        let body = node.body().filter(|_| !sizes.is_empty())?;
        let combiners = body.combiners()?;
        let ReductionSplit { dim, size, count, parts_go } = (self.policy)(self.graph, node, stage)?;

        let parts = [&sizes[..dim], &[count]].concat();
        let first_part = if parts_go == PartsGo::Last { rank } else { 0 };
        let shape = [&node.shape[..first_part], &parts, &node.shape[first_part..]].concat();
        let reduction = [&[size], &sizes[dim + 1..]].concat();
        let loops = [&shape[..], &reduction].concat();
        // The original loops in terms of the new ones.
        let mut at = AffineExpr::dims(loops.len());
        let part = at.drain(first_part..first_part + parts.len()).collect_vec();
        at[rank] = part[dim].clone() * size + at[rank].clone();
        at.splice(rank..rank, part[..dim].iter().cloned());

        let remainder = Size(sizes[dim]) - Size(count) * size;
        // If the length is itself a quotient, no proof finds that rounding down leaves a remainder.
        let stays_inside = Size(0).is_at_most(remainder) || Size(sizes[dim]).floor_div(size).0 == count;
        let reaches_the_end = remainder.is_at_most(0) || Size(sizes[dim]).ceil_div(size).0 == count;
        (stays_inside || reaches_the_end).then_some(())?;
        let mut builder = BodyBuilder::new(&loops);
        let results = match stays_inside {
            true => builder.inline(body, &node.operands, &at, |_, _| None),
            false => self.inline_padded(&mut builder, node, &loops, &at, rank + dim),
        };
        let identities = izip!(&combiners, &node.elements).map(|(&(op, _), &ty)| Node::fill(&shape, identity(op, ty)));
        let identities = identities.map(|fill| self.graph.add(fill, self.location).into()).collect_vec();
        let partial = self.add(Node::reduce(&shape, &reduction, &builder, &results, &identities), Stage::Partial);

        // The remainder is reduced before the parts are added, since a large total would swallow its terms' low bits.
        let inits = match stays_inside && remainder.0 != 0 {
            true => self.add(last_iterations(node, body, dim, remainder.0), Stage::Partial),
            false => node.inits().to_vec(),
        };
        let mut builder = BodyBuilder::new(&[&node.shape[..], &parts].concat());
        let mut index = AffineExpr::dims(rank + parts.len());
        index[first_part..].rotate_right(parts.len());
        let combine = |(result, &(op, _), &ty): (usize, &(ScalarOp, usize), &Scalar)| {
            let arguments = [builder.accumulator(result, ty), builder.read(partial[result], &index, ty)];
            builder.apply(op, &arguments, ty)
        };
        let results = izip!(0.., &combiners, &node.elements).map(combine).collect_vec();
        Some(self.add(Node::reduce(&node.shape, &parts, &builder, &results, &inits), Stage::Combining))
    }

    /// Adds the node's body at the point `at` of `loops`, where the node's loop `overrun` may be past its end. There
    /// the operands are padded, and the body combines with the identity.
    fn inline_padded(
        &mut self,
        builder: &mut BodyBuilder<Tensor>,
        node: &Node<Tensor>,
        loops: &[i64],
        at: &[AffineExpr],
        overrun: usize,
    ) -> Vec<usize> {
        let body = node.body().expect("a reduction has a body");
        let terms = builder.splice(body, &node.operands, at, |builder, term| {
            let TermKind::Read(operand, index) = &term.kind else { return None };
            let (tensor, index) = self.padded(node.operands[*operand], index, loops)?;
            Some(builder.read(tensor, &index, term.ty))
        });
        let compared = [builder.index(&at[overrun]), builder.index(&node.loops()[overrun].into())];
        let is_inside = builder.apply(ScalarOp::CmpI(IntTest::Slt), &compared, Scalar::I1);
        let combine = |(result, (op, term), &ty): (usize, (ScalarOp, usize), &Scalar)| {
            let choices = [is_inside, terms[term], builder.constant(identity(op, ty))];
            let arguments = [builder.accumulator(result, ty), builder.apply(ScalarOp::Select, &choices, ty)];
            builder.apply(op, &arguments, ty)
        };
        izip!(0.., body.combiners().expect("the node can be split"), &node.elements).map(combine).collect()
    }

    /// Returns `tensor` with enough padding for `index`, and the index into that. `None` if it needs none.
    fn padded(&mut self, tensor: Tensor, index: &[AffineExpr], loops: &[i64]) -> Option<(Tensor, Vec<AffineExpr>)> {
        let Self { graph, location, .. } = self;
        let ends = index.iter().map(|at| at.extremes(loops).expect("a body has static strides")).collect_vec();
        let low = ends.iter().map(|&[least, _]| (-least).max(0).0).collect_vec();
        let shape =
            izip!(&low, &ends, graph.shape(tensor)).map(|(&low, ends, &size)| ((ends[1] + 1).max(size) + low).0);
        let shape = Some(shape.collect_vec()).filter(|shape| shape != graph.shape(tensor))?;
        let index = izip!(index, &low).map(|(at, &low)| at.clone() + low).collect();
        let element = graph.element(tensor);
        let operands = vec![tensor, graph.add(Node::fill(&[], Number::int(element, 0)), location).into()];
        let pad = Node { operation: Operation::Pad { low }, shape, elements: vec![element], operands };
        Some((graph.add(pad, location).into(), index))
    }
}

/// Whether the last part of a split may run past the end of its loop. The padding would give a lookup an index, or a
/// division a divisor, that the program never had.
pub(crate) fn can_overrun(body: &Body) -> bool {
    !can_trap(body)
}

/// The reduction over only the last `count` iterations of reduction loop `dim`.
fn last_iterations(node: &Node<Tensor>, body: &Body, dim: usize, count: i64) -> Node<Tensor> {
    let (rank, mut loops) = (node.shape.len(), node.loops());
    let mut at = AffineExpr::dims(loops.len());
    at[rank + dim] = at[rank + dim].clone() + (Size(loops[rank + dim]) - count);
    loops[rank + dim] = count;
    let mut builder = BodyBuilder::new(&loops);
    let results = builder.inline(body, &node.operands, &at, |_, _| None);
    Node::reduce(&node.shape, &loops[rank..], &builder, &results, node.inits())
}

fn identity(combiner: ScalarOp, ty: Scalar) -> Number {
    combiner.identity(ty).expect("a combiner has an identity")
}
