//! Recognising a contraction as a batch of matmuls.
//!
//! A sum of `a * b` is a matmul if some parallel loops move only `a`, and others only `b`. Flattened, the first are its
//! M, the second its N, and the reduction loops its K. The other parallel loops are the batch. A convolution
//! `y[n, h, w, f] += x[n, h + p, w + q, c] * k[p, q, c, f]` has M = (n, h, w), N = f and K = (p, q, c). The factors are
//! evaluated where they are needed and never stored, which is known as implicit GEMM.

use itertools::{Itertools, izip};
use ropt_dialects::arith::ScalarOp;
use ropt_ir::{AffineExpr, Scalar, Size};

use super::reads::reduction_length;
use super::{Device, typical};
use crate::graph::{Body, Graph, Node, Tensor, TermKind};

/// Tiles in shared memory pay only if M and N, and K, are at least this large.
const MIN_MN: i64 = 12;
const MIN_K: i64 = 8;

#[derive(Clone)]
pub(super) struct Matmul {
    /// The factor with M, and the one with N. The second has the result's innermost loop, if either has.
    pub factors: [Factor; 2],
    /// The parallel loops that belong to neither factor alone.
    pub batch: Vec<usize>,
    pub add: ScalarOp,
    pub multiply: ScalarOp,
    /// The type of both factors' terms. It is narrower than the sum's only if the matrix unit does the work.
    pub element: Scalar,
}

#[derive(Clone)]
pub(super) struct Factor {
    pub term: usize,
    /// The parallel loops that only this factor depends on.
    pub dims: Vec<usize>,
    /// The number of their iterations: M for the first factor, and N for the second.
    pub mn: Size,
    /// Whether neighbours in memory differ in K, rather than in M or N.
    pub is_k_major: bool,
}

impl Matmul {
    pub fn of(graph: &Graph, node: &Node<Tensor>, device: &Device) -> Option<Self> {
        Self::of_summand(graph, node, node.body()?.combiners()?.into_iter().exactly_one().ok()?, device)
    }

    /// The matmul that adds up one term of a node's body into its first result.
    pub fn of_summand(
        graph: &Graph,
        node: &Node<Tensor>,
        (add, summand): (ScalarOp, usize),
        device: &Device,
    ) -> Option<Self> {
        let body =
            node.body().filter(|_| typical(reduction_length(node)) >= MIN_K && node.elements[0] != Scalar::I1)?;
        let multiply = match add {
            ScalarOp::AddF => ScalarOp::MulF,
            ScalarOp::AddI => ScalarOp::MulI,
            _ => return None,
        };
        let mut terms: [usize; 2] = body.applies(summand, multiply)?.try_into().ok()?;
        // A matrix unit widens its factors itself.
        let extension = if add == ScalarOp::AddF { ScalarOp::ExtF } else { ScalarOp::ExtSI };
        if let [Some(&[left]), Some(&[right])] = terms.map(|term| body.applies(term, extension)) {
            let [ty, other] = [left, right].map(|term| body.terms()[term].ty);
            let is_taken = ty == other && ty != Scalar::I16 && device.fragment(ty).is_some();
            if is_taken && matches!(node.elements[0], Scalar::F32 | Scalar::I32) {
                terms = [left, right];
            }
        }
        let indices = terms.map(|term| indices_under(graph, node, body, term));
        let uses = |side: usize, dim: usize| indices[side].iter().any(|index| index.uses(dim));
        let mut factors = [0, 1].map(|side| {
            let dims = (0..node.shape.len()).filter(|&dim| uses(side, dim) && !uses(1 - side, dim)).collect_vec();
            let is_contiguous = |dim: &usize| indices[side].iter().any(|index| index.stride(*dim) == Some(1));
            let mn = dims.iter().fold(Size(1), |all, &dim| all * node.shape[dim]);
            Factor { term: terms[side], is_k_major: !dims.last().is_some_and(is_contiguous), dims, mn }
        });
        factors.sort_by_key(|factor| factor.dims.last().copied());
        let batch = (0..node.shape.len()).filter(|&dim| uses(0, dim) == uses(1, dim)).collect();
        let element = body.terms()[terms[0]].ty;
        factors.iter().all(|factor| typical(factor.mn) >= MIN_MN).then_some(Self {
            factors,
            batch,
            add,
            multiply,
            element,
        })
    }

    pub fn typical_batch<T>(&self, node: &Node<T>) -> i64 {
        typical(self.batch.iter().fold(Size(1), |all, &dim| all * node.shape[dim]))
    }

    pub fn uses_matrix_unit<T>(&self, node: &Node<T>) -> bool {
        self.element != node.elements[0]
    }
}

/// The functions of the loops that a term depends on: the position of each read, and each index used as a number.
pub(super) fn indices_under(graph: &Graph, node: &Node<Tensor>, body: &Body, term: usize) -> Vec<AffineExpr> {
    let needed = izip!(body.terms(), body.needed_for(&[term])).filter(|(_, is_needed)| *is_needed);
    let index = |kind: &TermKind| match kind {
        TermKind::Read(operand, index) => Some(node.position(index, graph.shape(node.operands[*operand]))),
        TermKind::Index(expr) => Some(expr.clone()),
        _ => None,
    };
    needed.filter_map(|(term, _)| index(&term.kind)).collect()
}
