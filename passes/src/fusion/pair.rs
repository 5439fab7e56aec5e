//! Contractions of small integers, two products at a time.
//!
//! Each operand is rewritten with two neighbours along the last reduction loop in one `i32`. What remains is an
//! ordinary contraction of half the length, which tiles and packs like any other.

use ropt_dialects::arith::ScalarOp::{self, AddI, AndI, ExtSI, ExtUI, MulI, OrI, PairDot, ShLI};
use ropt_ir::{AffineExpr, Configurable, Location, Number, Op, Pass, Result, Scalar};

use crate::Target;
use crate::graph::{Body, BodyBuilder, Graph, Node, Tensor, TermKind, rewrite_graphs};

/// Pairing an operand pays only if each pair is then used about this often.
const MIN_REUSE: f64 = 8.0;

#[derive(Default)]
pub(crate) struct PairProducts;

impl Configurable for PairProducts {
    const NAME: &'static str = "ropt-pair-products";
    const SUMMARY: &'static str =
        "Rewrites contractions of 8- and 16-bit integers to use `ropt.pair_dot`, on targets that have it.";
}

impl Pass for PairProducts {
    fn run(&self, root: Op) -> Result<()> {
        if !Target::of(root)?.pair_dot {
            return Ok(());
        }
        rewrite_graphs(root, |old| Ok(old.rebuilt(|new, id, node| pair(new, node, old.location(id)))))
    }
}

/// A read, widened to `i32`, whose value fits in a signed 16-bit integer.
struct Factor {
    tensor: Tensor,
    index: Vec<AffineExpr>,
    extension: ScalarOp,
    /// The one dimension of the tensor that the last loop runs along, with nothing else in its index.
    dim: usize,
}

impl Factor {
    fn of(graph: &Graph, node: &Node<Tensor>, body: &Body, term: usize) -> Option<Self> {
        let (extension, narrow) =
            [ExtSI, ExtUI].into_iter().find_map(|op| Some((op, &body.terms()[body.applies(term, op)?[0]])))?;
        let TermKind::Read(operand, index) = &narrow.kind else { return None };
        let (tensor, last) = (node.operands[*operand], node.loops().len() - 1);
        let dim = itertools::Itertools::exactly_one((0..index.len()).filter(|&dim| index[dim].uses(last))).ok()?;
        let fits = narrow.ty == Scalar::I8 || (narrow.ty == Scalar::I16 && extension == ExtSI);
        let is_reused = node.points() >= MIN_REUSE * graph.shape(tensor).iter().product::<i64>() as f64;
        (fits && is_reused && index[dim].as_dim() == Some(last)).then(|| Self {
            tensor,
            index: index.clone(),
            extension,
            dim,
        })
    }

    /// The tensor of the first `count` pairs.
    fn paired(&self, graph: &mut Graph, count: i64, location: &Location) -> Tensor {
        let mut shape = graph.shape(self.tensor).to_vec();
        shape[self.dim] = count;
        let mut builder = BodyBuilder::new(&shape);
        let [low, high] = [(0, AndI, 0xFFFF), (1, ShLI, 16)].map(|(half, op, operand)| {
            let mut index = AffineExpr::dims(shape.len());
            index[self.dim] = AffineExpr::dim(self.dim) * 2 + half;
            let narrow = builder.read(self.tensor, &index, graph.element(self.tensor));
            let arguments = [
                builder.apply(self.extension, &[narrow], Scalar::I32),
                builder.constant(Number::int(Scalar::I32, operand)),
            ];
            builder.apply(op, &arguments, Scalar::I32)
        });
        let both = builder.apply(OrI, &[low, high], Scalar::I32);
        graph.add(Node::map(&shape, &builder, &[both]), location).into()
    }
}

fn pair(graph: &mut Graph, node: &Node<Tensor>, location: &Location) -> Option<Vec<Tensor>> {
    let (body, &length) = (node.body().filter(|_| node.elements == [Scalar::I32])?, node.reduction().last()?);
    let [(AddI, product)] = body.combiners().filter(|_| length >= 4)?[..] else { return None };
    let &[left, right] = body.applies(product, MulI)? else { return None };
    let factors = [Factor::of(graph, node, body, left)?, Factor::of(graph, node, body, right)?];

    let (mut loops, rank) = (node.loops(), node.shape.len());
    let last = loops.len() - 1;
    loops[last] = length / 2;
    let mut builder = BodyBuilder::new(&loops);
    let pairs = factors
        .each_ref()
        .map(|factor| builder.read(factor.paired(graph, length / 2, location), &factor.index, Scalar::I32));
    let arguments = [builder.accumulator(0, Scalar::I32), builder.apply(PairDot, &pairs, Scalar::I32)];
    let sum = builder.apply(AddI, &arguments, Scalar::I32);
    let even = graph.add_results(Node::reduce(&node.shape, &loops[rank..], &builder, &[sum], node.inits()), location);
    if length % 2 == 0 {
        return Some(even);
    }

    // The odd product that is left over.
    loops[last] = 1;
    let mut at = AffineExpr::dims(loops.len());
    at[last] = (length - 1).into();
    let mut builder = BodyBuilder::new(&loops);
    let results = builder.inline(body, &node.operands, &at, |_, _| None);
    Some(graph.add_results(Node::reduce(&node.shape, &loops[rank..], &builder, &results, &even), location))
}
