//! Recognising attention as one op: a matmul whose first factor is an online softmax of another matmul.
//!
//! [`ropt-fuse-attention`](crate::softmax) writes that op. It is an ordinary reduction over the keys, with these results:
//!
//! ```text
//! maximum' = max(maximum, score)
//! e        = exp(score - maximum')
//! total'   = total * exp(maximum - maximum') + weight(e)            for any number of totals
//! sum'     = sum   * exp(maximum - maximum') + weight(e) * value
//! ```
//!
//! Since each weight is a multiple of `e`, a kernel may take a whole tile of keys in each step, and multiply tiles.

use itertools::{Itertools, izip};
use ropt_dialects::arith::ScalarOp;
use ropt_ir::{AffineExpr, Number, Scalar};

use super::matmul::{Matmul, indices_under};
use super::reads::{readers, reduction_length};
use super::{Device, THREADS, VECTOR_BYTES, ceil_power_of_two, div_ceil, typical};
use crate::graph::{Body, BodyBuilder, Graph, Node, NodeIndex, Tensor, TermKind, is_indexed_by_whole_loops};
use crate::softmax::OnlineStep;

/// No side of a tile is shorter, so that each thread has a part in filling it.
const MIN_SIDE: i64 = 32;
/// Wider values take several blocks, each of which computes the scores again.
const MAX_VALUE_WIDTH: i64 = 128;
/// Longer rows are fused only if there are enough of them for a quarter of the units, since one block takes all of a row.
const MAX_SHORT_ROW: i64 = 1024;

#[derive(Clone)]
pub(super) struct Attention {
    /// The node that multiplies queries by keys, and its index in terms of the loops of the attention.
    pub scores: NodeIndex,
    pub scores_index: Vec<AffineExpr>,
    /// Queries times keys, and weights times values.
    pub matmuls: [Matmul; 2],
    /// In both matmuls, the factor that has the queries.
    pub side: usize,
    pub maximum: ScalarOp,
    /// The terms for the score, for `e`, and for the weight of each total.
    pub score: usize,
    pub exponential: usize,
    pub totals: Vec<usize>,
    /// Whether a weight reads anything but `e`, and so may be NaN where `e` is 0.
    pub has_factors: bool,
}

/// A block computes the sums of `queries` rows, and takes `keys` keys in each step.
#[derive(Clone, Copy)]
pub(super) struct AttentionTile {
    pub queries: i64,
    pub keys: i64,
    /// The contracted length of the first matmul, and the width of the values. Both are padded.
    pub depth: i64,
    pub width: i64,
    pub threads: i64,
}

/// Whether a kernel computes this node, and that is likely to be faster than separate kernels.
pub(crate) fn is_worth_fusing(graph: &Graph, id: NodeIndex, device: &Device) -> bool {
    Attention::of(graph, id, device).is_some_and(|attention| {
        let blocks = attention.blocks(&graph[id], attention.tiles(graph, id, device)[0]);
        4 * blocks >= device.units || typical(reduction_length(&graph[id])) <= MAX_SHORT_ROW
    })
}

impl Attention {
    pub fn of(graph: &Graph, id: NodeIndex, device: &Device) -> Option<Self> {
        let node = &graph[id];
        let body = node.body().filter(|_| node.reduction().len() == 1 && node.elements.len() > 1)?;
        let (maximum, score, exponential, summands) = online_sums(graph, node, body)?;
        let mut values = Matmul::of_summand(graph, node, (ScalarOp::AddF, summands[0]), device)?;
        let by_fragments = values.uses_matrix_unit(node);
        let side = if by_fragments { device.sums_as_factor.as_ref()?.factor } else { 0 };
        if !is_running(body, values.factors[side].term) {
            values.factors.reverse();
        }
        let (weight, value) = (&values.factors[side], &values.factors[1 - side]);
        let mut has_factors = false;
        for &term in summands[1..].iter().chain([&weight.term]) {
            has_factors |= multiple_of(body, term, exponential)?;
            let indices = indices_under(graph, node, body, term);
            (!value.dims.iter().any(|&dim| indices.iter().any(|at| at.uses(dim)))).then_some(())?;
        }
        (!is_running(body, value.term)).then_some(())?;

        let (scores, scores_index, first) = body.reads().find_map(|(operand, index)| {
            let scores = node.operands[operand].node;
            let is_own = body.reads().filter(|(other, _)| *other == operand).count() == 1
                && !graph.looks_up(id, scores)
                && !graph.is_output(scores)
                && readers(graph, scores).len() == 1
                && !depends_on(body, value.term, |kind| matches!(kind, TermKind::Read(own, _) if *own == operand));
            let matmul = scores_matmul(graph, (node, &weight.dims), (&graph[scores], index), side, device)?;
            (is_own && matmul.uses_matrix_unit(&graph[scores]) == by_fragments)
                .then(|| (scores, index.to_vec(), matmul))
        })?;
        let (matmuls, totals) = ([first, values], summands[1..].to_vec());
        let attention = Self { scores, scores_index, matmuls, side, maximum, score, exponential, totals, has_factors };
        (!attention.tiles(graph, id, device).is_empty()).then_some(attention)
    }

    /// The tiles that fit in shared memory and in registers, best first.
    pub fn tiles(&self, graph: &Graph, id: NodeIndex, device: &Device) -> Vec<AttentionTile> {
        let (node, [first, second]) = (&graph[id], &self.matmuls);
        let by_fragments = second.uses_matrix_unit(node);
        let depth = ceil_power_of_two(reduction_length(&graph[self.scores]).0).max(MIN_SIDE);
        let width = ceil_power_of_two(typical(second.factors[1 - self.side].mn)).clamp(MIN_SIDE, MAX_VALUE_WIDTH);
        // Each of four warps has whole rows, so that their maxima need no shared memory.
        let (heights, threads) = if by_fragments { ([128, 64], 4 * device.lanes) } else { ([64, 32], THREADS) };
        let fits = |&AttentionTile { queries, keys, .. }: &AttentionTile| {
            let (padding, weights) = if by_fragments { (0, 0) } else { (VECTOR_BYTES / 4, keys) };
            let elements =
                (queries + keys + 2 * padding) * depth + (width + padding) * keys + (queries + padding) * weights;
            // Large fragments leave fewer registers for the sums, the weights and the panel that is on its way.
            let [scores, sums, loaded] =
                [queries * keys, queries * width, keys * depth.max(width) / 2].map(|all| all / threads);
            let has_registers = match device.has_large_fragments() {
                true => 2 * scores + sums + loaded <= 140,
                false => scores + sums <= 128,
            };
            elements * first.element.bytes() <= device.shared_bytes && has_registers
        };
        // As for a matmul, the loads of a step grow with the sides of its tile, and a unit runs two blocks at a time.
        let time = |&tile: &AttentionTile| {
            let step = tile.queries * tile.keys + 32 * (tile.queries + tile.keys);
            let steps = div_ceil(typical(reduction_length(node)), tile.keys);
            div_ceil(self.blocks(node, tile), device.units).max(2).saturating_mul(steps * step)
        };
        let tiles = heights.into_iter().cartesian_product([64, MIN_SIDE]);
        let tiles = tiles.map(|(queries, keys)| AttentionTile { queries, keys, depth, width, threads });
        tiles.filter(fits).sorted_by_key(time).collect()
    }

    fn blocks(&self, node: &Node<Tensor>, tile: AttentionTile) -> i64 {
        let [queries, width] = [self.side, 1 - self.side].map(|side| typical(self.matmuls[1].factors[side].mn));
        self.matmuls[1].typical_batch(node) * div_ceil(queries, tile.queries) * div_ceil(width, tile.width)
    }
}

/// If the node has the form above: the op of its maximum, its score, its `e`, and what each sum adds.
fn online_sums(graph: &Graph, node: &Node<Tensor>, body: &Body) -> Option<(ScalarOp, usize, usize, Vec<usize>)> {
    let (&next, sums) = body.results().split_last()?;
    let starts_at = |(init, start): (&Tensor, Number)| graph[init.node].as_fill() == Some(start);
    izip!(node.inits(), OnlineStep::starts(sums.len())).all(starts_at).then_some(())?;
    let maximum = [ScalarOp::MaximumF, ScalarOp::MaxNumF].into_iter().find(|&op| body.applies(next, op).is_some())?;
    let score = Some(body.terms()[next].arguments[1]).filter(|&score| !is_running(body, score))?;

    // A builder shares equal terms, so building the expected ones again finds them.
    let mut builder = BodyBuilder::new(&node.loops());
    let added = builder.splice(body, &node.operands, &AffineExpr::dims(node.loops().len()), |_, _| None);
    let step = OnlineStep::build(&mut builder, maximum, added[score], sums.len());
    let summand = |(result, &term): (usize, &usize)| {
        let summand = body.applies(term, ScalarOp::AddF)?[1];
        (step.sum(&mut builder, result, added[summand]) == added[term]).then_some(summand)
    };
    let summands = sums.iter().enumerate().map(summand).collect::<Option<_>>()?;
    let exponential = added.iter().position(|&term| term == step.exponential)?;
    (step.maximum == added[next]).then_some((maximum, score, exponential, summands))
}

/// Whether a term is computed from one of some kind.
fn depends_on(body: &Body, term: usize, is_wanted: impl Fn(&TermKind) -> bool) -> bool {
    izip!(body.terms(), body.needed_for(&[term])).any(|(it, is_needed)| is_needed && is_wanted(&it.kind))
}

fn is_running(body: &Body, term: usize) -> bool {
    depends_on(body, term, |kind| matches!(kind, TermKind::Accumulator(_)))
}

/// `None` unless a term is a multiple of `exponential`. Otherwise, whether it has another factor.
fn multiple_of(body: &Body, mut term: usize, exponential: usize) -> Option<bool> {
    use ScalarOp::{DivF, ExtF, MulF, NegF, Select, StrictMulF, TruncF};
    let mut has_factors = false;
    while term != exponential {
        let (TermKind::Apply(op), arguments) = (&body.terms()[term].kind, &body.terms()[term].arguments) else {
            return None;
        };
        let main = arguments.iter().positions(|&it| is_running(body, it)).exactly_one().ok()?;
        let is_zero = |term: usize| matches!(body.terms()[term].kind, TermKind::Constant(it) if it.to_f64() == 0.0);
        match (op, main) {
            (ExtF | TruncF | NegF, _) => {}
            (MulF | StrictMulF, _) | (DivF, 0) => has_factors = true,
            (Select, 1 | 2) if is_zero(arguments[3 - main]) => {}
            _ => return None,
        }
        term = arguments[main];
    }
    Some(has_factors)
}

/// The matmul of a node that the attention reads at `index`, if its M are the attention's queries and its N the keys.
fn scores_matmul(
    graph: &Graph,
    (attention, queries): (&Node<Tensor>, &[usize]),
    (scores, index): (&Node<Tensor>, &[AffineExpr]),
    side: usize,
    device: &Device,
) -> Option<Matmul> {
    let mut matmul = Matmul::of(graph, scores, device).filter(|_| scores.elements == [Scalar::F32])?;
    graph[scores.inits()[0].node].as_fill().and(reduction_length(scores).constant())?;
    is_indexed_by_whole_loops(&scores.shape, index, &attention.loops()).then_some(())?;
    let own_dim = |&dim: &usize| index.iter().position(|at| at.as_dim() == Some(dim));
    let key = own_dim(&attention.shape.len())?;
    if matmul.factors[side].dims == [key] {
        matmul.factors.reverse();
    }
    let queries: Vec<usize> = queries.iter().map(own_dim).collect::<Option<_>>()?;
    let has_queries = queries.iter().sorted().eq(&matmul.factors[side].dims);
    // Both matmuls must number the queries alike.
    matmul.factors[side].dims = queries;
    (has_queries && matmul.factors[1 - side].dims == [key]).then_some(matmul)
}
