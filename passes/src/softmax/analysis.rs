//! Finds the sums that a softmax weights.
//!
//! All elementwise ops between the scores and each sum are inlined into one expression over the loops of the maximum:
//! its rows, and then the softmax's axis. Equal terms are shared there, so the scores that the exponential takes can be
//! compared with those of the maximum.

use std::collections::{HashMap, HashSet};

use indexmap::IndexSet;
use itertools::{Itertools, izip};
use ropt_dialects::arith::ScalarOp;
use ropt_ir::{AffineExpr, Block, Number, Op, Scalar, Size, Value};

use crate::graph::{Body, BodyBuilder, Node, Segment, TermKind, compose, is_indexed_by_whole_loops};

/// Longer chains of elementwise ops are not followed.
const MAX_DEPTH: usize = 64;

pub(super) struct Softmax<'m> {
    pub op: Op<'m>,
    pub maximum: Node<Value<'m>>,
    /// The row loop that is cut into blocks too.
    pub queries: usize,
    /// Holds the terms that are named here by their positions.
    pub terms: BodyBuilder<Value<'m>>,
    pub scores: usize,
    pub sums: Vec<Sum<'m>>,
    /// The reductions, such as matmuls, that the scores read. Each is computed block by block.
    pub contractions: HashMap<Value<'m>, Node<Value<'m>>>,
    /// The ops that depend on the maximum, in order, up to the last sum.
    pub dependents: IndexSet<Op<'m>>,
}

/// `init + sum(k) weight * factor`
pub(super) struct Sum<'m> {
    pub op: Op<'m>,
    pub node: Node<Value<'m>>,
    /// The loops of the maximum in terms of the sum's.
    pub at: Vec<AffineExpr>,
    /// The term of the sum's own body that does not depend on the softmax, if there is one.
    pub factor: Option<usize>,
    /// Without its `scales`, and with `Accumulator(0)` in place of the exponential.
    pub weight: usize,
    pub pulled: Pulled,
}

/// What is taken out of a weight, since it is known only after the last block.
#[derive(Default)]
pub(super) struct Pulled {
    /// What the exponential subtracts from the scores.
    pub shift: Option<usize>,
    /// What the weight is multiplied or divided by, for each row.
    pub scales: Vec<(ScalarOp, usize)>,
    /// The conditions under which the weight is not replaced by 0.
    pub conditions: Vec<usize>,
    /// Whether the weight has a further factor that is no constant, and so may be NaN where the exponential is 0.
    pub has_factors: bool,
}

struct Analysis<'m> {
    maximum: Op<'m>,
    /// The loop of the queries, and that of the softmax's axis.
    wide: [usize; 2],
    terms: BodyBuilder<Value<'m>>,
    dependents: IndexSet<Op<'m>>,
    inlined: HashMap<(Value<'m>, Vec<AffineExpr>), usize>,
    /// The terms that read something that depends on the maximum.
    late: HashSet<usize>,
    /// The terms that depend on a contraction or on the maximum, and the tensors of such terms, which must all vanish.
    costly: HashSet<usize>,
    absorbed: HashSet<Op<'m>>,
    contractions: HashMap<Value<'m>, Node<Value<'m>>>,
}

/// The node and its summand, if it has one result and one reduction loop, and combines by `op`.
fn reduction(op: Op<'_>, combiner: ScalarOp) -> Option<(Node<Value<'_>>, usize)> {
    let node = Segment::node_of(op).filter(|node| node.reduction().len() == 1)?;
    let (own, term) = node.body()?.combiners()?.into_iter().exactly_one().ok()?;
    (own == combiner).then_some((node, term))
}

impl<'m> Softmax<'m> {
    /// `None` unless `op` is the maximum of a softmax whose weights are used only in sums. `is_large` gets its rows and
    /// its length.
    pub fn of(op: Op<'m>, is_large: impl Fn(&[i64], Size) -> bool) -> Option<Self> {
        let (maximum, summand) =
            reduction(op, ScalarOp::MaximumF).filter(|_| op.results().len() == 1 && op.result().is_used())?;
        let (rank, length) = (maximum.shape.len(), maximum.reduction()[0]);
        is_large(&maximum.shape, Size(length)).then_some(())?;
        let queries = maximum.shape.iter().map(|&size| Size(size).typical()).position_max()?;
        // One more loop stands for all that a sum has beyond those of the maximum.
        let terms = BodyBuilder::new(&[&maximum.loops()[..], &[2]].concat());
        let (inlined, late, costly, absorbed, contractions) = Default::default();
        let dependents = IndexSet::from([op]);
        let mut analysis = Analysis {
            maximum: op,
            wide: [queries, rank],
            terms,
            dependents,
            inlined,
            late,
            costly,
            absorbed,
            contractions,
        };
        let scores = analysis.inline(&maximum, summand, &AffineExpr::dims(rank + 1), 0);

        let mut sums = Vec::new();
        for later in std::iter::successors(op.next(), |op| op.next()) {
            let read = later.operands().into_iter().chain(later.blocks().into_iter().flat_map(Block::captured));
            if read.into_iter().any(|value| analysis.is_late(value)) {
                sums.extend(analysis.sum(later, scores, &maximum));
                analysis.dependents.insert(later);
            }
            // All uses of the weights have been seen once each absorbed op has only such users.
            let is_known =
                |user: &Op| *user == op || analysis.absorbed.contains(user) || sums.iter().any(|sum| sum.op == *user);
            if sums.last().is_some_and(|sum| sum.op == later)
                && analysis.absorbed.iter().all(|it| it.result().users().iter().all(is_known))
            {
                let Analysis { terms, contractions, dependents, .. } = analysis;
                let is_pure = dependents.iter().all(|op| matches!(op.dialect(), "linalg" | "tensor"));
                let saves_memory = !contractions.is_empty() || sums.iter().any(|sum| sum.factor.is_some());
                return (is_pure && saves_memory).then_some(Self {
                    op,
                    maximum,
                    queries,
                    terms,
                    scores,
                    sums,
                    contractions,
                    dependents,
                });
            }
        }
        None
    }
}

impl<'m> Analysis<'m> {
    fn is_late(&self, tensor: Value<'m>) -> bool {
        tensor.producer().is_some_and(|op| self.dependents.contains(&op))
    }

    /// Adds a term of a node whose loops take the values `at`, with the elementwise producers of wide operands inlined.
    fn inline(&mut self, node: &Node<Value<'m>>, wanted: usize, at: &[AffineExpr], depth: usize) -> usize {
        let (body, mut added) = (node.body().expect("it has a body"), Vec::new());
        for (term, is_needed) in izip!(body.terms(), body.needed_for(&[wanted])) {
            let mut term = term.clone();
            term.arguments.iter_mut().for_each(|argument| *argument = added[*argument]);
            let position = match &mut term.kind {
                _ if !is_needed => usize::MAX,
                TermKind::Read(operand, index) => {
                    self.read(node.operands[*operand], self.terms.simplified(&compose(index, at)), depth)
                }
                TermKind::Index(expr) => self.terms.index(&expr.compose(at)),
                _ => self.terms.copy(&term, &node.operands),
            };
            let looks_up_late =
                matches!(term.kind, TermKind::Lookup(operand) if is_needed && self.is_late(node.operands[operand]));
            for set in [&mut self.late, &mut self.costly] {
                set.extend(
                    (looks_up_late || term.arguments.iter().any(|it| set.contains(it)))
                        .then_some(position)
                        .filter(|_| is_needed),
                );
            }
            added.push(position);
        }
        added[wanted]
    }

    fn read(&mut self, tensor: Value<'m>, index: Vec<AffineExpr>, depth: usize) -> usize {
        if let Some(&known) = self.inlined.get(&(tensor, index.clone())) {
            return known;
        }
        let is_wide = self.wide.iter().all(|&dim| index.iter().any(|at| at.uses(dim)));
        let producer =
            tensor.producer().filter(|op| is_wide && depth < MAX_DEPTH && op.block() == self.maximum.block());
        let node = producer.and_then(Segment::node_of).filter(|node| node.elements.len() == 1);
        let term = match node.as_ref().and_then(|node| Some((node, node.elementwise_body()?))) {
            Some((node, body)) => self.inline(node, body.results()[0], &index, depth + 1),
            None => self.terms.read(tensor, &index, tensor.element()),
        };
        // A block of it can be computed alone if each of the two loops is one of its dimensions.
        let is_cut = |&dim: &usize| {
            index.iter().filter(|at| at.uses(dim)).exactly_one().is_ok_and(|at| at.as_dim() == Some(dim))
        };
        if self.is_late(tensor) && node.as_ref().is_none_or(|node| node.elementwise_body().is_none()) {
            self.late.insert(term);
            self.costly.insert(term);
        } else if let Some(node) = node.filter(|node| !node.reduction().is_empty() && self.wide.iter().all(is_cut)) {
            self.contractions.insert(tensor, node);
            self.costly.insert(term);
        }
        self.absorbed.extend(producer.filter(|_| self.costly.contains(&term)));
        self.inlined.insert((tensor, index), term);
        term
    }

    /// The index at which a node reads the maximum, through any elementwise ops.
    fn index_of_maximum(
        &self,
        node: &Node<Value<'m>>,
        at: &[AffineExpr],
        seen: &mut HashSet<Op<'m>>,
    ) -> Option<Vec<AffineExpr>> {
        node.body()?.reads().find_map(|(operand, index)| {
            let producer = node.operands[operand].producer().filter(|op| self.dependents.contains(op))?;
            if producer == self.maximum {
                return Some(compose(index, at));
            }
            (seen.len() < MAX_DEPTH && seen.insert(producer)).then_some(())?;
            self.index_of_maximum(
                &Segment::node_of(producer).filter(|it| it.reduction().is_empty())?,
                &compose(index, at),
                seen,
            )
        })
    }

    fn sum(&mut self, op: Op<'m>, scores: usize, maximum: &Node<Value<'m>>) -> Option<Sum<'m>> {
        let (node, summand) =
            reduction(op, ScalarOp::AddF).filter(|(node, _)| node.reduction() == maximum.reduction())?;
        let (body, loops, rank) = (node.body()?, node.loops(), maximum.shape.len());
        let rows = self.index_of_maximum(&node, &AffineExpr::dims(loops.len()), &mut HashSet::new())?;
        let at =
            [BodyBuilder::<Value>::new(&loops).simplified(&rows), vec![AffineExpr::dim(node.shape.len())]].concat();
        is_indexed_by_whole_loops(&maximum.loops(), &at, &loops).then_some(())?;
        let inverse =
            |dim: usize| AffineExpr::dim(at.iter().position(|at| at.as_dim() == Some(dim)).unwrap_or(rank + 1));
        let inverse = (0..loops.len()).map(|dim| if loops[dim] == 1 { 0.into() } else { inverse(dim) }).collect_vec();

        // The other factor of a matmul stays in the sum's own loops.
        let is_factor = |&term: &usize| {
            let is_plain = |(operand, index): (usize, &[AffineExpr])| {
                let mut along = index.iter().filter(|at| at.uses(node.shape.len()));
                !self.is_late(node.operands[operand])
                    && along.next().is_some_and(|at| at.as_dim().is_some())
                    && along.next().is_none()
            };
            only_read(body, term).is_some_and(is_plain)
        };
        let factors = body.applies(summand, ScalarOp::MulF).unwrap_or_default();
        let factor = factors.iter().position(is_factor);
        let whole = self.inline(&node, factor.map_or(summand, |side| factors[1 - side]), &inverse, 0);
        let mut pulled = Pulled::default();
        let weight = self.linear(whole, scores, &mut pulled).filter(|_| !self.uses(whole, rank + 1))?;
        Some(Sum { op, factor: factor.map(|side| factors[side]), node, at, weight, pulled })
    }

    fn uses(&self, term: usize, dim: usize) -> bool {
        self.terms.finish(&[term]).0.indices().any(|at| at.uses(dim))
    }

    /// The term without what is pulled out, if it is a multiple of the exponential of the shifted scores.
    fn linear(&mut self, term: usize, scores: usize, pulled: &mut Pulled) -> Option<usize> {
        use ScalarOp::{DivF, Exp, ExtF, MulF, NegF, Select, StrictMulF, SubF, TruncF, XOrI};
        let own = self.terms.term(term).clone();
        let (TermKind::Apply(op), mut arguments) = (own.kind, own.arguments) else { return None };
        let is_for_rows = |term: usize| !self.uses(term, self.wide[1]);
        let main = arguments.iter().position(|&it| self.late.contains(&it) && !is_for_rows(it))?;
        let constant =
            |term: usize| if let TermKind::Constant(number) = self.terms.term(term).kind { Some(number) } else { None };
        match (op, main) {
            (Exp, _) => {
                let difference = self.terms.term(arguments[0]);
                (difference.kind == TermKind::Apply(SubF) && difference.arguments[0] == scores).then_some(())?;
                pulled.shift = Some(difference.arguments[1]).filter(|&shift| is_for_rows(shift));
                return pulled.shift.map(|_| self.terms.accumulator(0, own.ty));
            }
            (MulF | StrictMulF, _) | (DivF, 0) if self.late.contains(&arguments[1 - main]) => {
                pulled.scales.push((
                    if op == DivF { DivF } else { MulF },
                    Some(arguments[1 - main]).filter(|&it| is_for_rows(it))?,
                ));
                return self.linear(arguments[main], scores, pulled);
            }
            (MulF | StrictMulF, _) | (DivF, 0) => {
                pulled.has_factors |= constant(arguments[1 - main]).is_none_or(|it| !it.to_f64().is_normal());
            }
            (Select, 1 | 2) if !self.late.contains(&arguments[0]) && constant(arguments[3 - main])?.to_f64() == 0.0 => {
                (!self.costly.contains(&arguments[0])).then_some(())?;
                let flip = self.terms.constant(Number::int(Scalar::I1, main as i64 - 1));
                pulled.conditions.push(self.terms.apply(XOrI, &[arguments[0], flip], Scalar::I1));
            }
            (ExtF | TruncF | NegF, _) => {}
            _ => return None,
        }
        arguments[main] = self.linear(arguments[main], scores, pulled)?;
        Some(self.terms.apply(op, &arguments, own.ty))
    }
}

/// The operand and the index, if a term is a read, or a read that is then widened.
pub(super) fn only_read(body: &Body, term: usize) -> Option<(usize, &[AffineExpr])> {
    match &body.terms()[body.applies(term, ScalarOp::ExtF).map_or(term, |narrow| narrow[0])].kind {
        TermKind::Read(operand, index) => Some((*operand, index)),
        _ => None,
    }
}
