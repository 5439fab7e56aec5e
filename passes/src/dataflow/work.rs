//! How much arithmetic a kernel does and how many bytes it must move: the two axes of a roofline plot.

use ropt_dialects::arith::ScalarOp;
use ropt_ir::Scalar;

use super::describe::{applied, terms};
use crate::graph::{NodeIndex, Tensor, Term, TermKind};
use crate::kernel::Kernel;

pub(super) fn float_operations(kernel: &Kernel) -> f64 {
    operations(kernel, |ty| ty.is_float())
}

/// Arithmetic on indices and on conditions does not count.
pub(super) fn integer_operations(kernel: &Kernel) -> f64 {
    operations(kernel, |ty| !ty.is_float() && !matches!(ty, Scalar::Index | Scalar::I1))
}

fn operations(kernel: &Kernel, counts: fn(Scalar) -> bool) -> f64 {
    let of_term = |term: &Term| match applied(term).filter(|_| counts(term.ty)) {
        None | Some(ScalarOp::Select) => 0,
        Some(ScalarOp::Fma) => 2,
        // These multiply two or four pairs, and add up the results.
        Some(ScalarOp::PackedHalves | ScalarOp::PackedBfloats) => 3,
        Some(ScalarOp::PackedMixedBytes | ScalarOp::PackedUnsignedBytes | ScalarOp::PackedSignedBytes) => 7,
        Some(op) => u32::from(term.arguments.len() > 1 || op.name().starts_with("math.")),
    };
    let members = kernel.members.iter().map(|&member| &kernel.graph[member]);
    members.map(|node| node.points() * f64::from(terms(node).map(of_term).sum::<u32>())).sum()
}

/// The bytes that a kernel reads from its inputs and writes to its outputs, with each element counted once.
pub(super) fn bytes_moved(kernel: &Kernel) -> f64 {
    let graph = &kernel.graph;
    let elements = |tensor: Tensor| graph.shape(tensor).iter().map(|&size| size as f64).product::<f64>();
    let reads = |input: Tensor, member: NodeIndex| {
        let node = &graph[member];
        let is_input = |operand: &Tensor| graph.underlying(*operand) == input;
        let reading_terms = terms(node).filter(|term| match term.kind {
            TermKind::Read(operand, _) | TermKind::Lookup(operand) => is_input(&node.operands[operand]),
            _ => false,
        });
        // A pad and the start of a reduction read an operand without a term.
        node.points() * reading_terms.count().max(node.operands.iter().any(is_input).into()) as f64
    };
    // A slice or a gather touches no more elements than it has reads.
    let read = kernel
        .inputs
        .iter()
        .map(|&input| (input, elements(input).min(kernel.members.iter().map(|&member| reads(input, member)).sum())));
    let written = graph.outputs().iter().map(|&output| (output, elements(output)));
    read.chain(written).map(|(tensor, count)| count * graph.element(tensor).bytes() as f64).sum()
}
