//! The dataflow graph in Graphviz's language.

use itertools::Itertools;
use ropt_passes::Dataflow;

use super::kernels::distinct_kernels;

pub(super) fn graph(flow: &Dataflow) -> String {
    let mut lines = vec!["node [shape=box, style=rounded];".to_owned()];
    for (id, op) in flow.ops.iter().enumerate() {
        let arithmetic = op.arithmetic.chunks(4).map(|names| format!("\\n{}", names.join(" "))).join("");
        let border = if op.is_output { ", peripheries=2" } else { "" };
        let kind = op.kind.replace(['"', '\\'], "'");
        lines.push(format!("op{id} [label=\"{kind} {}{arithmetic}\"{border}];", op.results));
        lines.extend(op.operands.iter().map(|operand| format!("op{operand} -> op{id};")));
    }
    for kernel in distinct_kernels(flow) {
        for call in kernel.calls {
            let members = flow.kernels[call].ops.iter().map(|id| format!("op{id};")).join(" ");
            lines.push(format!("subgraph cluster{call} {{ label=\"kernel {}\"; {members} }}", kernel.number));
        }
    }
    format!("digraph dataflow {{\n  {}\n}}\n", lines.join("\n  "))
}
