//! Rules for padding.

use egg::Id;
use itertools::{Itertools, izip};
use ropt_ir::{AffineExpr, Size};

use super::{EGraph, Expression, Rule, add};
use crate::graph::{BodyBuilder, Node, Operation, TermKind};

pub(super) const RULES: &[Rule] = &[
    // f(pad(x, v)[i]) = f(x[i - low]) if i never reaches the border, and f(v) if it never leaves it
    Rule { name: "read-through-pad", rewrite: read_through },
    // pad(pad(x, v), v) = pad(x, v), with the widths added
    Rule { name: "merge-pads", rewrite: merge },
];

/// The widths before, the source and the fill, if a class is a pad.
fn pad_in(egraph: &EGraph, class: Id) -> Option<(&[i64], Id, Id)> {
    egraph[class].iter().find_map(|form| match &form.outline()?.operation {
        Operation::Pad { low } => Some((&low[..], form.operands[0], form.operands[1])),
        _ => None,
    })
}

fn read_through(egraph: &mut EGraph, expression: &Expression) -> Option<Id> {
    expression.operands.iter().find(|&&operand| pad_in(egraph, operand).is_some())?;
    let (node, mut changed) = (expression.node()?, false);
    let (loops, mut builder) = (node.loops(), BodyBuilder::new(&node.loops()));
    let results = builder.inline(node.body()?, &node.operands, &AffineExpr::dims(loops.len()), |builder, term| {
        let TermKind::Read(operand, index) = &term.kind else { return None };
        let (low, source, fill) = pad_in(egraph, node.operands[*operand])?;
        let index = izip!(index, low).map(|(at, &low)| at.clone() - low).collect_vec();
        let dims = || izip!(&index, &egraph[source].data.shape);
        let is_outside = |(at, &size): (&AffineExpr, &i64)| {
            at.extremes(&loops).is_some_and(|[least, greatest]| greatest.is_at_most(-1) || Size(size).is_at_most(least))
        };
        let is_inside = dims().all(|(at, &size)| at.stays_below(size, &loops));
        (is_inside || dims().any(is_outside)).then_some(())?;
        changed = true;
        Some(if is_inside { builder.read(source, &index, term.ty) } else { builder.read(fill, &[], term.ty) })
    });
    changed.then(|| add(egraph, node.with_body(&builder, &results)))
}

fn merge(egraph: &mut EGraph, expression: &Expression) -> Option<Id> {
    let Operation::Pad { low } = &expression.outline()?.operation else { return None };
    let (inner_low, source, fill) = pad_in(egraph, expression.operands[0])?;
    (egraph.find(fill) == egraph.find(expression.operands[1])).then_some(())?;
    let operation =
        Operation::Pad { low: izip!(low, inner_low).map(|(&outer, &inner)| (Size(outer) + inner).0).collect() };
    Some(add(egraph, Node { operation, operands: vec![source, fill], ..expression.node()? }))
}
