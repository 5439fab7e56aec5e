//! A kernel's stable hash.
//!
//! It is the hash of a description in text, and not of the structs in memory, so that it is the same in every process
//! and on every machine. Files of schedules name kernels by it, so a change to the description outdates those files.

use std::fmt;

use itertools::Itertools;
use ropt_ir::{AffineExpr, AffineMap, Attr, Size};

use super::Kernel;
use crate::graph::{Node, Operation, Tensor, Term, TermKind};

/// The hash of what a kernel computes. It does not depend on the target, the schedule or the source locations.
/// It displays as 32 hexadecimal digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Fingerprint(u128);

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}

impl Kernel {
    pub fn fingerprint(&self) -> Fingerprint {
        let nodes = self.graph.nodes().map(|node| describe_node(&self.graph[node])).join("\n");
        let members = self.members.iter().map(|member| member.index()).join(" ");
        let text = format!("{nodes}\nmembers {members}\noutputs {}", describe_tensors(self.graph.outputs()));
        let hash = blake3::hash(text.as_bytes());
        Fingerprint(u128::from_be_bytes(*hash.as_bytes().first_chunk().expect("the hash has 32 bytes")))
    }
}

fn describe_tensors(tensors: &[Tensor]) -> String {
    tensors.iter().map(|tensor| format!("{}.{}", tensor.node.index(), tensor.result)).join(" ")
}

fn describe_node(node: &Node<Tensor>) -> String {
    let sizes = |sizes: &[i64]| sizes.iter().map(|&size| Size(size)).collect_vec();
    let operation = match &node.operation {
        Operation::Input(position) => format!("input {position}"),
        Operation::Constant(_) => unreachable!("a kernel takes constants as inputs"),
        Operation::Pad { low } => format!("pad {:?}", sizes(low)),
        Operation::Reshape => "reshape".into(),
        Operation::Compute { reduction, body } => {
            let loops = node.shape.len() + reduction.len();
            let terms = body.terms().iter().map(|term| describe_term(term, loops)).join("; ");
            format!("compute {:?} {{{terms}}} {:?}", sizes(reduction), body.results())
        }
    };
    format!(
        "{} {:?} = {operation} of {}",
        node.elements.iter().join(" "),
        sizes(&node.shape),
        describe_tensors(&node.operands)
    )
}

fn describe_term(term: &Term, loops: usize) -> String {
    let map = |exprs: &[AffineExpr]| Attr::Map(AffineMap { dims: loops, results: exprs.to_vec() });
    let kind = match &term.kind {
        TermKind::Constant(number) => format!("constant {}", number.bits()),
        TermKind::Read(operand, index) => format!("read {operand} {}", map(index)),
        TermKind::Lookup(operand) => format!("lookup {operand}"),
        TermKind::Index(expr) => format!("index {}", map(std::slice::from_ref(expr))),
        TermKind::Accumulator(result) => format!("accumulator {result}"),
        TermKind::Apply(op) => format!("{op:?}"),
    };
    format!("{} {kind} {:?}", term.ty, term.arguments)
}
