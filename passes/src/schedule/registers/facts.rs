//! What the search for a register tile needs to know of a loop nest. It is worked out once, for all candidates.

use std::rc::Rc;

use indexmap::IndexMap;
use itertools::Itertools;
use ropt_dialects::arith::ScalarOp;
use ropt_ir::{AffineExpr, Scalar};

use crate::Target;
use crate::graph::{Body, Graph, Node, Tensor, Term, TermKind};
use crate::schedule::{NestSchedule, lane_stride};

const CACHE_LINE_BYTES: i64 = 64;
/// A scattered operand is packed if each of its elements serves at least this many results.
pub(super) const MIN_REUSE_TO_PACK: i64 = 4;
/// A math function that costs more than this many ops is expanded into about as many.
const MAX_COST_OF_ONE_OP: u32 = 8;

pub(super) const MAX_CHOICES: i64 = 16;

/// One affine read of a loop nest.
pub(in crate::schedule) struct Read {
    /// The first of the node's operands that is its tensor.
    pub operand: usize,
    pub tensor_bytes: i64,
    /// The row-major position in the tensor, as a function of the loops.
    pub position: AffineExpr,
    pub element_bytes: i64,
    /// Whether it depends on a reduction loop.
    in_reduction: bool,
    strides: Vec<Option<i64>>,
}

impl Read {
    /// Each of a node's affine reads.
    pub fn all(graph: &Graph, node: &Node<Tensor>) -> Vec<Self> {
        let (rank, loops) = (node.shape.len(), node.shape.len() + node.reduction().len());
        let read = |(operand, index): (usize, &[AffineExpr])| {
            let tensor = node.operands[operand];
            let (shape, element_bytes) = (graph.shape(tensor), graph.element(tensor).bytes());
            let position = node.position(index, shape);
            Self {
                operand: node.operands.iter().position(|&other| other == tensor).unwrap_or(operand),
                tensor_bytes: graph.typical_count(tensor) as i64 * element_bytes,
                element_bytes,
                in_reduction: (rank..loops).any(|dim| position.uses(dim)),
                strides: (0..loops).map(|dim| position.stride(dim)).collect(),
                position,
            }
        };
        node.body().into_iter().flat_map(Body::reads).map(read).collect()
    }

    /// The elements from one iteration of a loop to the next, unless a division makes that vary.
    pub fn stride(&self, dim: usize) -> Option<i64> {
        self.strides[dim]
    }

    pub fn uses(&self, dim: usize) -> bool {
        self.strides[dim] != Some(0)
    }

    /// The positions of the reads of panels that were packed ahead, and are as wide as the schedule's register tile.
    pub fn in_panels(reads: &[Self], schedule: &NestSchedule, loops: &[i64]) -> Vec<usize> {
        let is_panels = |read: &Self| {
            schedule.vector.is_some_and(|vector| {
                let is_in_rows = || lane_stride(&read.position, vector, schedule.step(vector), loops) == Some(1);
                read.has_panels(vector) && is_in_rows()
            })
        };
        reads.iter().positions(is_panels).collect()
    }

    /// Whether it reads panels that were packed ahead along this loop, of any width.
    pub fn has_panels(&self, vector: usize) -> bool {
        self.in_reduction && self.stride(vector).is_none()
    }

    /// Whether it may be packed: each register tile along a parallel vector loop takes a slice of its own, and goes
    /// through that slice in the reduction loops.
    pub fn is_packable(&self, vector: Option<usize>, rank: usize) -> bool {
        self.in_reduction && vector.is_some_and(|vector| vector < rank && self.uses(vector))
    }
}

/// The reads of a tensor that differ only by an offset, such as a stencil's. They can share loads.
pub(super) struct Family {
    /// Positions among the nest's reads.
    pub members: Vec<usize>,
    /// How many results each element serves.
    pub reuse: i64,
    /// Whether the reads are close together, and of a tensor that is too large for L1. The rows of a stencil are not a
    /// stream, since they were read a moment ago.
    pub is_stream: bool,
    /// The divisions and remainders in the addresses of all members, unless they can be done before the reduction.
    pub divisions: f64,
}

/// The terms of a body that depend on the same loops, and so are repeated equally often in a register tile.
pub(super) struct Work {
    /// A bit for each of those loops.
    pub loops: u32,
    /// The loops that, if they are unrolled whole, leave nothing of these terms. They are 0 if that never happens.
    pub folded_by: u32,
    /// Machine ops, with slow ones counted several times.
    pub ops: f64,
    /// Generated ops.
    pub code_size: f64,
}

/// One choice of a vector loop and of its lanes, with all that follows for any register tile.
pub(super) struct Vectorization {
    pub vector: Option<usize>,
    pub lanes: i64,
    pub work: Vec<Work>,
    /// For each family, how far it moves from one lane to the next.
    pub lane_strides: Vec<Option<i64>>,
    /// For each family, whether it is too scattered to load as it lies, and so is packed.
    pub is_packed: Vec<bool>,
    /// Whether neighbouring lanes of a result lie apart in memory, and so are stored one by one.
    pub scatters: bool,
}

/// A loop nest.
pub(super) struct Facts<'a> {
    pub target: &'a Target,
    pub node: &'a Node<Tensor>,
    pub body: &'a Body,
    /// The number of parallel loops, which come first.
    pub rank: usize,
    pub loops: Vec<i64>,
    pub reads: Rc<[Read]>,
    pub families: Vec<Family>,
    pub widest_bytes: i64,
    /// The ops that the nest's epilogue generates for each vector of results.
    pub epilogue_size: f64,
    /// For each term, a bit for each loop that it depends on.
    dependences: Vec<u32>,
    /// For each term, its [`Work::folded_by`].
    folded_by: Vec<u32>,
    /// For each term, its machine ops. A multiply has none where it fuses into an add.
    op_costs: Vec<f64>,
    /// The short loops that only choose among terms, as one over the outputs of a butterfly does. If such a loop is
    /// unrolled whole, those terms are computed once, and the choice is made at compile time.
    pub choosing: Vec<usize>,
    /// The registers that the body needs for intermediate values.
    pub temporaries: i64,
}

impl<'a> Facts<'a> {
    pub fn new(graph: &Graph, node: &'a Node<Tensor>, body: &'a Body, epilogue_size: u32, target: &'a Target) -> Self {
        let (rank, loops, reads) = (node.shape.len(), node.loops(), Read::all(graph, node));
        let mut members: IndexMap<_, Vec<usize>> = IndexMap::new();
        for (number, read) in reads.iter().enumerate() {
            members.entry((read.operand, read.position.terms())).or_default().push(number);
        }
        let family = |members: Vec<usize>| {
            let first = &reads[members[0]];
            let distance = |&other: &usize| (reads[other].position.offset() - first.position.offset()).abs();
            let is_hoisted = rank < loops.len() && (rank..loops.len()).all(|dim| first.stride(dim).is_some());
            Family {
                reuse: (0..rank).filter(|&dim| !first.uses(dim)).map(|dim| loops[dim]).product(),
                is_stream: first.tensor_bytes > target.cache_bytes[0]
                    && members.iter().all(|other| distance(other) * first.element_bytes < CACHE_LINE_BYTES),
                divisions: if is_hoisted { 0.0 } else { (members.len() * first.position.divisions()) as f64 },
                members,
            }
        };
        let families = members.into_values().map(family).collect();
        let data = body.terms().iter().filter(|term| term.ty != Scalar::Index);
        let op_costs = op_costs(body, target);
        let is_choosing = |&dim: &usize| {
            let is_short = rank == loops.len() && (2..=MAX_CHOICES).contains(&loops[dim]);
            is_short && body.only_chooses(dim)
        };
        let dependences = dependences(body);
        // An op on one factor of a contraction, such as its widening, works in that factor's register.
        let of_reads = body.terms().iter().positions(|term| matches!(term.kind, TermKind::Read(..)));
        let all = of_reads.fold(0, |all, read| all | dependences[read]);
        let ops = op_costs.iter().positions(|&cost| cost > 0.0);
        let (own, shared): (Vec<_>, Vec<_>) = ops.partition(|&term| dependences[term] & all == all);
        Self {
            widest_bytes: data.map(|term| term.ty.bytes()).max().unwrap_or(8),
            temporaries: (own.len() + shared.len().min(1)).clamp(1, 4) as i64,
            choosing: (0..rank).filter(is_choosing).collect(),
            folded_by: folded_by(body, &dependences),
            dependences,
            epilogue_size: epilogue_size.into(),
            reads: reads.into(),
            target,
            node,
            body,
            rank,
            loops,
            families,
            op_costs,
        }
    }

    pub fn is_reduction(&self) -> bool {
        self.rank < self.loops.len()
    }

    /// Each family with its first read.
    pub fn first_reads(&self) -> impl Iterator<Item = (&Family, &Read)> {
        self.families.iter().map(|family| (family, &self.reads[family.members[0]]))
    }

    /// The registers that one vector of `lanes` elements takes.
    pub fn registers_of(&self, lanes: i64, element_bytes: i64) -> f64 {
        ((lanes * element_bytes) as f64 / self.target.vector_bytes as f64).max(1.0)
    }

    pub fn vectorization(&self, vector: Option<usize>, lanes: i64) -> Vectorization {
        let mut work: Vec<Work> = Vec::new();
        let terms = itertools::izip!(self.body.terms(), &self.dependences, &self.folded_by, &self.op_costs);
        for (term, &loops, &folded_by, &cost) in terms.filter(|(_, loops, ..)| **loops != 0) {
            let is_vector = vector.is_some_and(|vector| loops >> vector & 1 == 1);
            let registers = if is_vector { self.registers_of(lanes, term.ty.bytes()) } else { 1.0 };
            let (ops, code_size) = match term.kind {
                // Each lane is loaded and inserted by itself.
                TermKind::Lookup(_) => (2.0 * lanes as f64, if is_vector { 2.0 * lanes as f64 } else { 2.0 }),
                _ => (cost, term_size(term).into()),
            };
            let folded_by = if vector.is_some_and(|vector| folded_by >> vector & 1 == 1) { 0 } else { folded_by };
            let at = work.iter().position(|it| (it.loops, it.folded_by) == (loops, folded_by)).unwrap_or_else(|| {
                work.push(Work { loops, folded_by, ops: 0.0, code_size: 0.0 });
                work.len() - 1
            });
            work[at].ops += registers * ops;
            work[at].code_size += registers * code_size;
        }
        let stride = |read: &Read| vector.map_or(Some(0), |dim| lane_stride(&read.position, dim, lanes, &self.loops));
        let lane_strides = self.first_reads().map(|(_, read)| stride(read)).collect_vec();
        let is_packed = self.first_reads().zip(&lane_strides).map(|((family, read), &stride)| {
            let pays = family.reuse >= MIN_REUSE_TO_PACK || self.target.weights.forced_pack_cycles_per_element == 0.0;
            stride != Some(1) && pays && read.is_packable(vector, self.rank)
        });
        let scatters = vector.is_some_and(|vector| self.node.shape.iter().skip(vector + 1).any(|&size| size > 1));
        Vectorization { vector, lanes, work, is_packed: is_packed.collect(), lane_strides, scatters }
    }
}

/// The ops that a term generates, apart from a load. A math function counts at the size of its expansion.
pub(super) fn term_size(term: &Term) -> u32 {
    match term.kind {
        TermKind::Apply(op) if op.cost() > MAX_COST_OF_ONE_OP && op.name().starts_with("math.") => op.cost(),
        TermKind::Apply(_) => 1,
        TermKind::Index(_) | TermKind::Lookup(_) => 2,
        _ => 0,
    }
}

fn dependences(body: &Body) -> Vec<u32> {
    let bits = |exprs: &[AffineExpr]| exprs.iter().flat_map(AffineExpr::used_dims).fold(0, |bits, dim| bits | 1 << dim);
    let mut all: Vec<u32> = Vec::new();
    for term in body.terms() {
        all.push(match &term.kind {
            TermKind::Read(_, index) => bits(index),
            TermKind::Index(expr) => bits(std::slice::from_ref(expr)),
            TermKind::Accumulator(_) => u32::MAX,
            _ => term.arguments.iter().fold(0, |bits, &argument| bits | all[argument]),
        });
    }
    all
}

/// A function of the loops alone is a constant where those are unrolled whole, and a choice by one is no op.
fn folded_by(body: &Body, dependences: &[u32]) -> Vec<u32> {
    let mut reads_nothing: Vec<bool> = Vec::new();
    let of_term = |(term, &loops): (&Term, &u32)| {
        let is_computed = matches!(term.kind, TermKind::Index(_) | TermKind::Constant(_) | TermKind::Apply(_));
        reads_nothing.push(is_computed && term.arguments.iter().all(|&argument| reads_nothing[argument]));
        match term.kind {
            _ if reads_nothing.last() == Some(&true) => loops,
            TermKind::Apply(ScalarOp::Select) if reads_nothing[term.arguments[0]] => dependences[term.arguments[0]],
            _ => 0,
        }
    };
    body.terms().iter().zip(dependences).map(of_term).collect()
}

fn op_costs(body: &Body, target: &Target) -> Vec<f64> {
    let mut is_added = vec![false; body.terms().len()];
    for &term in (0..body.terms().len()).filter_map(|sum| body.applies(sum, ScalarOp::AddF)).flatten() {
        is_added[term] = true;
    }
    let cost = |(term, is_added): (&Term, bool)| match term.kind {
        TermKind::Apply(ScalarOp::MulF) if target.fma && is_added => 0.0,
        TermKind::Apply(op) => op.cost().into(),
        TermKind::Index(_) => 2.0,
        _ => 0.0,
    };
    body.terms().iter().zip(is_added).map(cost).collect()
}
