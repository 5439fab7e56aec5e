//! Every copy of a recomputed value must round the same way.
//!
//! A fused multiply-add does not round its product. In `x * c - max(x * c)`, fusion computes `x * c` twice, once in
//! each loop nest. If the second copy fused with the subtraction, the greatest element would no longer give 0, and the
//! softmax around it could overflow. So each pass that copies a computation makes the copies' multiplies
//! [strict](ScalarOp::StrictMulF), and the generators make every multiply strict unless its only user is an add.
//! Instruction selection then fuses exactly the multiplies that are left, and LLVM fuses none.

use itertools::Itertools;
use ropt_dialects::arith::ScalarOp;
use ropt_ir::{AffineExpr, Size};

use super::{Body, Node, Operation, TermKind};

impl Body {
    /// For each term, whether it is a multiply that may fuse: its only user is an add or a subtraction in this body.
    pub(crate) fn fusible_multiplies(&self) -> Vec<bool> {
        let (mut uses, mut is_added) = (vec![0; self.terms().len()], vec![false; self.terms().len()]);
        self.results().iter().for_each(|&result| uses[result] += 1);
        for term in self.terms() {
            for &argument in &term.arguments {
                uses[argument] += 1;
                is_added[argument] = matches!(term.kind, TermKind::Apply(ScalarOp::AddF | ScalarOp::SubF));
            }
        }
        let is_multiply = |term: usize| self.applies(term, ScalarOp::MulF).is_some();
        (0..uses.len()).map(|term| is_multiply(term) && uses[term] == 1 && is_added[term]).collect()
    }
}

/// The op that a generator emits for a term that applies `op`, given its entry of [`Body::fusible_multiplies`].
pub(super) fn emitted_op(op: ScalarOp, is_fusible: bool) -> ScalarOp {
    if op == ScalarOp::MulF && !is_fusible { ScalarOp::StrictMulF } else { op }
}

impl<T> Node<T> {
    /// The node in a form that gives the same bits wherever it is copied to.
    pub(crate) fn with_strict_multiplies(mut self) -> Self {
        if let Operation::Compute { body, .. } = &mut self.operation {
            body.replace_op(ScalarOp::MulF, ScalarOp::StrictMulF);
        }
        self
    }

    /// Whether it is known that no two points of the node's loops read the same element at `index` of a tensor of this
    /// shape.
    pub(crate) fn reads_each_once(&self, index: &[AffineExpr], shape: &[i64]) -> bool {
        let position = self.position(index, shape);
        let loops = self.loops().into_iter().enumerate().filter(|&(_, size)| size != 1);
        let magnitude = |stride: Size| if stride.is_at_most(0) { -stride } else { stride };
        let steps = loops.map(|(dim, size)| (magnitude(Size(position.stride(dim).unwrap_or(0))), Size(size)));
        // From the smallest stride up, each loop's stride must exceed the total reach of the loops before it.
        let grown =
            |reach: Size, (step, size): (Size, Size)| (reach + 1).is_at_most(step).then(|| reach + step * (size - 1));
        steps.sorted_by_key(|(step, _)| step.typical()).try_fold(Size(0), grown).is_some()
    }
}
