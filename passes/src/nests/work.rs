//! How much a nest computes and moves, for the roofline in reports.

use itertools::Itertools;
use ropt_dialects::arith::ScalarOp;
use ropt_ir::{AffineExpr, Attr, Op};

use super::model::{Nest, Node, Statement, Term};

/// On the first loop of a scheduled nest: its float operations, and the bytes of its arrays.
const WORK: &str = "ropt.work";
/// About how many iterations of the outer loops a count looks at.
const MAX_SAMPLES: f64 = 20_000.0;

/// The attribute for a nest. `None` if its sizes are known only at run time.
pub(super) fn attribute(nest: &Nest) -> Option<(&'static str, Attr)> {
    let (all, is_static) = (nest.statements(), nest.parameters.is_empty());
    let outer_loops = all.iter().map(|placed| placed.depth()).max().filter(|_| is_static)?.max(2) - 1;
    let flops = count(&nest.body, &mut Vec::new(), MAX_SAMPLES.powf(1.0 / outer_loops as f64) as i64);
    let arrays = all.iter().flat_map(|placed| placed.statement.accesses()).map(|access| access.array).unique();
    let arrays = arrays.map(|array| &nest.arrays[array]).filter(|array| !array.is_temporary);
    let bytes: i64 = arrays.map(|array| array.length() * array.element.bytes()).sum();
    Some((WORK, Attr::dict([("flops", (flops.round() as i64).into()), ("bytes", bytes.into())])))
}

/// The float operations and the bytes of all scheduled nests.
pub(crate) fn total_work(root: Op) -> [f64; 2] {
    let recorded = root.walk().into_iter().filter_map(|op| op.attr(WORK)).collect_vec();
    ["flops", "bytes"].map(|name| recorded.iter().filter_map(|work| work.get(name)?.as_int()).map(|it| it as f64).sum())
}

/// A math function counts as one, and compares, selects and conversions as none.
fn float_operations(statement: &Statement) -> f64 {
    let of_term = |term: &Term| match term {
        Term::Op(ScalarOp::Fma, ..) => 2,
        Term::Op(op, ty, operands) if ty.is_float() && *op != ScalarOp::Select => {
            u32::from(operands.len() > 1 || op.name().starts_with("math."))
        }
        _ => 0,
    };
    statement.terms.iter().map(of_term).sum::<u32>().into()
}

/// A loop of more than `samples` iterations is estimated from that many, evenly spaced.
fn count(nodes: &[Node], point: &mut Vec<i64>, samples: i64) -> f64 {
    let of_node = |node: &Node| {
        let value = |expr: &AffineExpr| expr.evaluate(point);
        match node {
            Node::Statement(statement) => float_operations(statement),
            Node::If(condition, body) => {
                let holds = condition.cases.iter().any(|case| case.iter().all(|expr| value(expr) >= 0));
                if holds { count(body, point, samples) } else { 0.0 }
            }
            Node::Loop(of) => {
                let start = of.lower.iter().map(value).max().unwrap_or(0);
                let length = (of.upper.iter().map(value).min().unwrap_or(0) - start).max(0);
                let taken = length.min(if of.straight_body().is_some() { 1 } else { samples.max(2) });
                let sample = |number: i64| {
                    point.push(start + (2 * number + 1) * length / (2 * taken));
                    let operations = count(&of.body, point, samples);
                    point.pop();
                    operations * length as f64 / taken as f64
                };
                (0..taken).map(sample).sum()
            }
        }
    };
    nodes.iter().map(of_node).sum()
}
