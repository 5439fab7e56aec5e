//! Recognising a contraction as a batch of matrix products.

use itertools::Itertools;
use ropt_dialects::arith::ScalarOp;
use ropt_ir::{AffineExpr, Scalar};

use super::reads::length;
use crate::graph::{Body, Graph, Node, Tensor, TermKind};

/// Tiles in shared memory pay only if each factor is used this often, and the sum is this long.
const MIN_LINES: i64 = 12;
const MIN_DEPTH: i64 = 8;

/// A sum of products in which each factor is the same along some of the loops. A convolution is one too.
#[derive(Clone)]
pub(super) struct Product {
    /// The second has the result's innermost loop, if either has.
    pub factors: [Factor; 2],
    /// The parallel loops that belong to neither factor alone.
    pub batch: Vec<usize>,
    pub add: ScalarOp,
    pub multiply: ScalarOp,
    /// The type of both factors' terms. If it has 16 bits and the sum is `f32`, a matrix unit can do the work.
    pub element: Scalar,
}

#[derive(Clone)]
pub(super) struct Factor {
    pub term: usize,
    /// The parallel loops that only this factor depends on. Flattened, they number its *lines*.
    pub dims: Vec<usize>,
    pub lines: i64,
    /// Whether it lies in memory along the reduction, rather than across its lines.
    pub runs_in_depth: bool,
}

impl Product {
    pub fn of(graph: &Graph, node: &Node<Tensor>) -> Option<Self> {
        let body = node.body().filter(|_| length(node) >= MIN_DEPTH && node.elements[0] != Scalar::I1)?;
        let (add, multiply, summand) = match body.combiners()?[..] {
            [(ScalarOp::AddF, summand)] => (ScalarOp::AddF, ScalarOp::MulF, summand),
            [(ScalarOp::AddI, summand)] => (ScalarOp::AddI, ScalarOp::MulI, summand),
            _ => return None,
        };
        let mut terms: [usize; 2] = body.applies(summand, multiply)?.try_into().ok()?;
        if let [Some(&[left]), Some(&[right])] = terms.map(|term| body.applies(term, ScalarOp::ExtF)) {
            let [ty, other] = [left, right].map(|term| body.terms()[term].ty);
            if ty.is_half() && ty == other && node.elements[0] == Scalar::F32 {
                terms = [left, right];
            }
        }
        let sources = terms.map(|term| sources(graph, node, body, term));
        let uses = |side: usize, dim: usize| sources[side].iter().any(|source| source.uses(dim));
        let mut factors = [0, 1].map(|side| {
            let dims = (0..node.shape.len()).filter(|&dim| uses(side, dim) && !uses(1 - side, dim)).collect_vec();
            let runs_across = |dim: &usize| sources[side].iter().any(|source| source.stride(*dim) == Some(1));
            let lines = dims.iter().map(|&dim| node.shape[dim]).product();
            Factor { term: terms[side], runs_in_depth: !dims.last().is_some_and(runs_across), dims, lines }
        });
        factors.sort_by_key(|factor| factor.dims.last().copied());
        let batch = (0..node.shape.len()).filter(|&dim| uses(0, dim) == uses(1, dim)).collect();
        let element = body.terms()[terms[0]].ty;
        factors.iter().all(|factor| factor.lines >= MIN_LINES).then_some(Self {
            factors,
            batch,
            add,
            multiply,
            element,
        })
    }

    pub fn uses_matrix_unit<T>(&self, node: &Node<T>) -> bool {
        self.element != node.elements[0]
    }
}

/// The position of each read, and the value of each counter, that a term depends on.
fn sources(graph: &Graph, node: &Node<Tensor>, body: &Body, term: usize) -> Vec<AffineExpr> {
    let (mut is_needed, mut found) = (vec![false; term + 1], Vec::new());
    is_needed[term] = true;
    for (position, term) in body.terms()[..=term].iter().enumerate().rev() {
        if is_needed[position] {
            term.arguments.iter().for_each(|&argument| is_needed[argument] = true);
            match &term.kind {
                TermKind::Read(operand, index) => {
                    found.push(node.position(index, graph.shape(node.operands[*operand])))
                }
                TermKind::Index(expr) => found.push(expr.clone()),
                _ => {}
            }
        }
    }
    found
}
