//! Keeping narrow weights narrow: a contraction widens them in its registers.
//!
//! A program with quantised weights turns them into floats before it multiplies. That depends on the weights alone, so
//! binding would store the floats. But a product with few rows takes as long as its weights need to come from memory.
//!
//! ```text
//! w[j, k] = float(q[j, k]) * s[j, k floordiv 32]
//! y[i, j] = Σk x[i, k] w[j, k]                      y[i, j] = Σg Σk x[i, 32 g + k] (float(q[j, 32 g + k]) * s[j, g])
//! ```
//!
//! The whole formula of a weight is inlined, and then cut where the fewest bits cross. What lies above the cut runs in the
//! contraction, and what lies below it is bound. So the layout in which a file packs its numbers does not matter. The
//! reduction is split so that a group's scale is loaded once, and numbers that fit in four bits are stored two to a byte.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;
use ropt_dialects::arith::Range;
use ropt_dialects::arith::ScalarOp::{self, AndI, ExtSI, ExtUI, IndexCast, OrI, ShLI, ShRSI, ShRUI, TruncI};
use ropt_ir::Scalar::{I8, I32};
use ropt_ir::{AffineExpr, Attr, Configurable, Location, Number, Op, Pass, Result, Scalar, Size, Value};

use super::{ONCE, weight_nodes};
use crate::graph::{Body, BodyBuilder, GROUP, Graph, Node, NodeIndex, Segment, Tensor, TermKind, compose, write};
use crate::prepare::entry_function;
use crate::{Device, Interface};

/// A contraction that always uses each weight more often than this is bound by its arithmetic.
const MAX_FEW_ROWS: i64 = 16;
/// Fewer weights than this do not count as a group with a common scale.
const MIN_GROUP: i64 = 8;
const MAX_GROUP: i64 = 1024;
/// A longer formula is followed no further.
const MAX_INLINED_NODES: usize = 64;
/// What an op in the contraction must save for each element, to be worth its time.
const BITS_PER_OP: f64 = 2.0;

#[derive(Default)]
pub(crate) struct KeepWeightsNarrow;

impl Configurable for KeepWeightsNarrow {
    const NAME: &'static str = "ropt-keep-weights-narrow";
    const SUMMARY: &'static str = "Moves the widening and scaling of bound weights into each contraction that may have few rows, and stores 4-bit numbers two to a byte.";
}

impl Pass for KeepWeightsNarrow {
    fn run(&self, root: Op) -> Result<()> {
        // A GPU's matmuls take only plain operands.
        let Some(interface) = Interface::of(root).filter(|it| it.has_handle() && Device::of(root).is_err()) else {
            return Ok(());
        };
        let arguments = entry_function(root)?.body().arguments();
        let positions = interface.weights.iter().copied().chain(interface.inputs.len()..arguments.len());
        let fixed: HashSet<Value> = positions.map(|position| arguments[position]).collect();
        let is_ungrouped = |op: Op| op.attr(GROUP).is_none();
        Segment::replace_some(root, is_ungrouped, |segment, old| {
            let weights = weight_nodes(&old, |input| fixed.contains(&segment.inputs[input]));
            let mut inlined = HashSet::new();
            let new = old.rebuilt(|new, id, node| {
                (!weights.contains(&id) && node.elements.iter().all(|element| element.is_float())).then_some(())?;
                let is_weight = |operand: usize| weights.contains(&old[id].operands[operand].node);
                let (operand, index) = node.body()?.reads().filter(|read| is_weight(read.0)).exactly_one().ok()?;
                may_have_few_rows(node, index).then_some(())?;
                let formula = Formula::of(new, node, (node.operands[operand], index), &mut inlined)?;
                let node = formula.contraction(new, node, operand, old.location(id));
                Some(new.add_results(node, old.location(id)))
            });
            if inlined.is_empty() {
                return Ok(None);
            }
            // What else reads the weights must get the same bits.
            let new = new.rebuilt(|graph, id, node| {
                inlined
                    .contains(&id)
                    .then(|| graph.add_results(node.clone().with_strict_multiplies(), new.location(id)))
            });
            Ok(Some(write(&new.pruned(), segment.builder(), &segment.inputs)))
        })
    }
}

/// Whether the node is a contraction that reads a matrix of weights at `index`, and may use each of them seldom.
fn may_have_few_rows(node: &Node<Tensor>, index: &[AffineExpr]) -> bool {
    let (loops, uses) = (node.loops(), |dim: &usize| index.iter().any(|at| at.uses(*dim)));
    let (used, unused): (Vec<usize>, Vec<usize>) = (0..loops.len()).partition(uses);
    let [elements, reuse] = [&used, &unused].map(|dims| Size::product(&dims.iter().map(|&it| loops[it]).collect_vec()));
    // A window would be stored once for each position.
    let is_plain = index.iter().all(|at| at.used_dims().len() <= 1 && !at.is_open());
    let is_matrix = used.first().is_some_and(|&dim| dim < node.shape.len()) && uses(&(loops.len() - 1));
    // A product of many sizes, such as the pixels of a batch of images, is seldom small.
    let may_be_small = reuse.symbols().len() <= 2 && reuse.bounds().min <= MAX_FEW_ROWS;
    !node.reduction().is_empty() && is_plain && is_matrix && !elements.is_open() && may_be_small
}

/// The loops with the last one cut into runs of `length`, and the old loops in terms of those.
fn split_last(loops: &[i64], length: i64) -> (Vec<i64>, Vec<AffineExpr>) {
    let (last, mut at) = (loops.len() - 1, AffineExpr::dims(loops.len()));
    if length == loops[last] {
        return (loops.to_vec(), at);
    }
    at[last] = AffineExpr::dim(last) * length + AffineExpr::dim(last + 1);
    ([&loops[..last], &[loops[last] / length, length]].concat(), at)
}

/// Adds the element of a tensor at `index`, with the elementwise nodes that compute it inlined.
fn inline_element(
    graph: &Graph,
    builder: &mut BodyBuilder<Tensor>,
    known: &mut HashMap<(Tensor, Vec<AffineExpr>), Option<usize>>,
    (tensor, index): (Tensor, &[AffineExpr]),
) -> usize {
    if let Some(term) = *known.entry((tensor, index.to_vec())).or_default() {
        return term;
    }
    let node = graph[tensor.node].clone().with_strict_multiplies();
    let has_lookup = |body: &Body| (0..node.operands.len()).any(|operand| body.looks_up(operand));
    let term = match node.elementwise_body().filter(|body| !has_lookup(body) && known.len() <= MAX_INLINED_NODES) {
        Some(body) => builder.inline(body, &node.operands, index, |builder, term| {
            let TermKind::Read(operand, index) = &term.kind else { return None };
            Some(inline_element(graph, builder, known, (node.operands[*operand], index)))
        })[0],
        None => builder.read(tensor, index, graph.element(tensor)),
    };
    known.insert((tensor, index.to_vec()), Some(term));
    term
}

/// How a contraction gets one term of a weight's formula.
#[derive(Clone, Copy, PartialEq)]
enum Source {
    Computed,
    Stored,
    /// Stored in four bits, which the op shifts down to their value.
    Nibbles(ScalarOp),
}

/// The loops that a term depends on, and its source if the contraction needs it.
type Plan = (Vec<usize>, Source);

/// A weight as a function of a contraction's loops.
struct Formula {
    /// The contraction's, with the last one split into groups if the weights have any.
    loops: Vec<i64>,
    /// The contraction's own loops in terms of those.
    at: Vec<AffineExpr>,
    body: Body,
    operands: Vec<Tensor>,
    terms: Vec<Plan>,
}

impl Formula {
    /// `None` if it is best to store the weights themselves. Otherwise it adds the formula's nodes to `inlined`.
    fn of(
        graph: &Graph,
        node: &Node<Tensor>,
        weight: (Tensor, &[AffineExpr]),
        inlined: &mut HashSet<NodeIndex>,
    ) -> Option<Self> {
        let (whole, mut builder, mut known) = (node.loops(), BodyBuilder::new(&node.loops()), HashMap::new());
        let result = inline_element(graph, &mut builder, &mut known, weight);
        let (body, operands) = builder.finish(&[result]);
        body.only_term().is_none().then_some(())?;

        let (last, length) = (whole.len() - 1, whole[whole.len() - 1]);
        let group_of = |index: &[AffineExpr]| {
            let is_constant_within = |group: i64| {
                let (loops, at) = split_last(&whole, group);
                let index = BodyBuilder::<Tensor>::new(&loops).simplified(&compose(index, &at));
                !index.iter().any(|at| at.uses(loops.len() - 1))
            };
            let groups = (MIN_GROUP..=MAX_GROUP.min(length / 2)).filter(|group| length % group == 0);
            groups.filter(|_| index.iter().any(|at| at.uses(last))).rfind(|&group| is_constant_within(group))
        };
        let in_groups_of = |group: i64| {
            let (loops, at) = split_last(&whole, group);
            let mut builder = BodyBuilder::new(&loops);
            let results = builder.inline(&body, &operands, &at, |_, _| None);
            let (body, operands) = builder.finish(&results);
            let (terms, bits) = cheapest_sources(&body, &loops);
            (Self { loops, at, body, operands, terms }, bits)
        };
        let groups = [length].into_iter().chain(body.reads().filter_map(|read| group_of(read.1))).unique();
        let (best, _) = groups.map(in_groups_of).min_by(|a, b| a.1.total_cmp(&b.1))?;
        (best.terms[best.body.results()[0]].1 == Source::Computed).then_some(())?;
        inlined.extend(known.into_keys().map(|(tensor, _)| tensor.node));
        Some(best)
    }

    /// The node with this formula in place of its read of `weight`. Adds the nodes that store what it reads.
    fn contraction(&self, graph: &mut Graph, node: &Node<Tensor>, weight: usize, location: &Location) -> Node<Tensor> {
        let mut is_needed = vec![false; self.terms.len()];
        is_needed[self.body.results()[0]] = true;
        for (position, term) in self.body.terms().iter().enumerate().rev() {
            let is_computed = is_needed[position] && self.terms[position].1 == Source::Computed;
            term.arguments.iter().for_each(|&argument| is_needed[argument] |= is_computed);
        }
        let needed = || is_needed.iter().positions(|&is_needed| is_needed);
        let has_nibbles = needed().any(|term| matches!(self.terms[term].1, Source::Nibbles(_)));
        let (loops, at) = split_last(&self.loops, if has_nibbles { 2 } else { self.loops[self.loops.len() - 1] });

        let (mut builder, mut added) = (BodyBuilder::new(&loops), vec![0; self.terms.len()]);
        for position in needed() {
            let (mut term, (used, source)) = (self.body.terms()[position].clone(), &self.terms[position]);
            let mut index = used.iter().map(|&dim| at[dim].clone()).collect_vec();
            added[position] = match (source, &term.kind) {
                (Source::Computed, _) => {
                    term.arguments.iter_mut().for_each(|argument| *argument = added[*argument]);
                    builder.copy(&term, &[])
                }
                (Source::Stored, TermKind::Read(operand, own)) if own.iter().all(AffineExpr::is_linear) => {
                    builder.read(self.operands[*operand], &compose(own, &at), term.ty)
                }
                (Source::Stored, _) => builder.read(self.stored(graph, position, location), &index, term.ty),
                (&Source::Nibbles(shift_down), _) => {
                    *index.last_mut().expect("it uses the last loop") = AffineExpr::dim(loops.len() - 2);
                    let byte = builder.read(self.stored(graph, position, location), &index, I8);
                    let number = nibble(&mut builder, byte, AffineExpr::dim(loops.len() - 1), shift_down);
                    resized(&mut builder, number, term.ty)
                }
            };
        }
        let (body, at) = (node.body().expect("it is a reduction"), compose(&self.at, &at));
        let results = builder.inline(body, &node.operands, &at, |_, term| {
            matches!(term.kind, TermKind::Read(operand, _) if operand == weight).then(|| added[self.body.results()[0]])
        });
        Node::reduce(&node.shape, &loops[node.shape.len()..], &builder, &results, node.inits())
    }

    /// Adds a node with the values of one term, over the loops that it depends on.
    fn stored(&self, graph: &mut Graph, term: usize, location: &Location) -> Tensor {
        let ((used, source), last) = (&self.terms[term], self.loops.len() - 1);
        let per_element = if *source == Source::Stored { 1 } else { 2 };
        let size = |&dim: &usize| self.loops[dim] / if dim == last { per_element } else { 1 };
        let shape = used.iter().map(size).collect_vec();
        let mut builder = BodyBuilder::new(&shape);
        let part = |builder: &mut BodyBuilder<Tensor>, part: i64| {
            let place = |dim: usize| used.iter().position(|&it| it == dim).map_or(0.into(), AffineExpr::dim);
            let mut at = (0..=last).map(place).collect_vec();
            at[last] = at[last].clone() * per_element + part;
            builder.splice(&self.body, &self.operands, &at, |_, _| None)[term]
        };
        let mut result = part(&mut builder, 0);
        if per_element == 2 {
            let [low, high] = [result, part(&mut builder, 1)].map(|number| resized(&mut builder, number, I8));
            let halves = [(AndI, low, 15), (ShLI, high, 4)].map(|(op, number, constant)| {
                let constant = builder.constant(Number::int(I8, constant));
                builder.apply(op, &[number, constant], I8)
            });
            result = builder.apply(OrI, &halves, I8);
        }
        let added = graph.add(Node::map(&shape, &builder, &[result]), location);
        graph.decide(added, ONCE, Attr::Unit);
        added.into()
    }
}

/// For each term, the plan that reads the fewest bits; and those bits for the result.
fn cheapest_sources(body: &Body, loops: &[i64]) -> (Vec<Plan>, f64) {
    let (mut terms, mut ranges, mut bits): (Vec<Plan>, Vec<Range>, Vec<f64>) = Default::default();
    let last = loops.len() - 1;
    for term in body.terms() {
        let operands = term.arguments.iter().map(|&argument| ranges[argument]).collect_vec();
        let (used, range) = match &term.kind {
            TermKind::Read(_, index) => (index.iter().flat_map(AffineExpr::used_dims).collect(), None),
            TermKind::Index(expr) => (expr.used_dims(), None),
            TermKind::Constant(number) => (Vec::new(), Some(Range::of(*number))),
            kind => {
                let used = term.arguments.iter().flat_map(|&argument| terms[argument].0.clone()).collect();
                (used, if let TermKind::Apply(op) = kind { Some(op.range(&operands, term.ty)) } else { None })
            }
        };
        let used = used.into_iter().sorted().dedup().collect_vec();
        let range = range.filter(|_| !term.ty.is_float()).unwrap_or(Range::any(term.ty));
        let points: f64 = used.iter().map(|&dim| loops[dim] as f64).product();

        let has_pairs = used.contains(&last) && loops[last] % 2 == 0 && loops[last] > 2;
        let can_pack = has_pairs && matches!(term.ty, I8 | Scalar::I16 | I32 | Scalar::I64);
        let stored = match (range.signed(), range.unsigned()) {
            ((-8.., ..8), _) if can_pack => (Source::Nibbles(ShRSI), 4.0 * points),
            (_, (_, ..16)) if can_pack => (Source::Nibbles(ShRUI), 4.0 * points),
            // Vectors of conditions cannot be loaded.
            _ if term.ty == Scalar::I1 => (Source::Stored, f64::INFINITY),
            _ => (Source::Stored, 8.0 * term.ty.bytes() as f64 * points),
        };
        let computed = match term.kind {
            TermKind::Constant(_) => 0.0,
            TermKind::Apply(op) => {
                let read: f64 = term.arguments.iter().unique().map(|&argument| bits[argument]).sum();
                read + BITS_PER_OP * f64::from(op.cost()) * points
            }
            _ => f64::INFINITY,
        };
        let (source, least) = if computed < stored.1 { (Source::Computed, computed) } else { stored };
        terms.push((used, source));
        ranges.push(range);
        bits.push(least);
    }
    (terms, bits[body.results()[0]])
}

/// The low half of a byte where `half` is 0, and the high half where it is 1, as an `i32`.
fn nibble(builder: &mut BodyBuilder<Tensor>, byte: usize, half: AffineExpr, shift_down: ScalarOp) -> usize {
    let word = builder.apply(if shift_down == ShRSI { ExtSI } else { ExtUI }, &[byte], I32);
    let distance = builder.index(&(half * -4 + 28));
    let distance = builder.apply(IndexCast, &[distance], I32);
    let operands = [builder.apply(ShLI, &[word, distance], I32), builder.constant(Number::int(I32, 28))];
    builder.apply(shift_down, &operands, I32)
}

/// An integer from -8 to 15 in another type.
fn resized(builder: &mut BodyBuilder<Tensor>, number: usize, ty: Scalar) -> usize {
    match builder.term(number).ty {
        own if own == ty => number,
        own => builder.apply(if own.bits() < ty.bits() { ExtSI } else { TruncI }, &[number], ty),
    }
}
