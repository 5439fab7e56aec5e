//! Loops that threads share, in the form that `ropt-share-loops` and `ropt-offload` take: one `scf.for` from 0.

use ropt_dialects::arith::{Expr, ScalarOp};
use ropt_dialects::ropt::INDEPENDENT;
use ropt_dialects::scf;
use ropt_ir::{AffineExpr, Atom, Attr, Builder};

use super::lockstep;
use crate::nests::condition::Condition;
use crate::nests::model::{Loop, Node};
use crate::nests::write::Writer;

/// Directly nested loops with threads become one, over the box around their iterations.
pub(super) fn share<'m>(writer: &mut Writer<'_, 'm>, b: Builder<'m>, outermost: &Loop, depth: usize) {
    let mut loops = vec![outermost];
    while let [Node::Loop(inner)] = &loops[loops.len() - 1].body[..]
        && inner.marks.threads
    {
        loops.push(inner);
    }
    // For each loop, the variables that hold its first and its last iteration in the box.
    let (mut ends, mut sizes): (Vec<[usize; 2]>, Vec<Expr>) = (Vec::new(), Vec::new());
    for of in &loops {
        let widen = |bounds: &[AffineExpr], is_upper| {
            bounds.iter().map(|it| extreme(it, is_upper, depth, &ends)).collect::<Vec<_>>()
        };
        let (first, end) = (writer.greatest(b, &widen(&of.lower, false)), writer.least(b, &widen(&of.upper, true)));
        ends.push([writer.variables.len(), writer.variables.len() + 1]);
        writer.variables.extend([first.value(), (end - 1).value()]);
        sizes.push((end - first).max(0));
    }
    let count = sizes.iter().copied().reduce(|all, size| all * size).expect("there is a loop");
    let op = scf::start_for(Expr::index(b, 0)..count, 1, &[]);
    op.set_attr(INDEPENDENT, Attr::Unit);
    let b = Builder::at_end(op.body());
    let mut rest = Expr::new(b, op.body().arguments()[0]);
    for position in (1..loops.len()).rev() {
        let first = rest.with(writer.variables[ends[position][0]]);
        writer.variables[depth + position] = (rest.binary(ScalarOp::RemUI, sizes[position]) + first).value();
        rest = rest.binary(ScalarOp::DivUI, sizes[position]);
    }
    writer.variables[depth] = (rest + rest.with(writer.variables[ends[0][0]])).value();
    let varies = |expr: &&AffineExpr| {
        expr.used_dims().iter().filter(|dim| (depth..depth + loops.len()).contains(dim)).count() > 1
    };
    let bounds: Vec<_> =
        loops.iter().zip(depth..).map(|(of, dim)| Condition::between(dim, &of.lower, &of.upper)).collect();
    let is_inside = match bounds.iter().any(|bound| bound.cases.is_empty()) {
        true => Condition::constant(false),
        false => Condition::all(bounds.iter().flat_map(Condition::exprs).filter(varies).cloned()),
    };
    let (body, depth) = (&loops[loops.len() - 1].body, depth + loops.len());
    scf::when(is_inside.build(b, &writer.variables), |b| lockstep::nodes(writer, b, body, depth, &[]));
    b.op("scf.yield").build();
}

/// The greatest or the least value of an expression, when the counters from `depth` on lie between their `ends`.
fn extreme(expr: &AffineExpr, is_greatest: bool, depth: usize, ends: &[[usize; 2]]) -> AffineExpr {
    expr.terms().iter().fold(AffineExpr::from(expr.offset()), |sum, (atom, coefficient)| {
        let is_greatest = is_greatest == (*coefficient > 0);
        let varies = |inner: &AffineExpr| inner.used_dims().iter().any(|dim| (depth..depth + ends.len()).contains(dim));
        let atom = match atom {
            _ if !varies(&atom.clone().into()) => atom.clone().into(),
            Atom::Dim(dim) => AffineExpr::dim(ends[dim - depth][usize::from(is_greatest)]),
            Atom::FloorDiv(inner, divisor) => extreme(inner, is_greatest, depth, ends).floor_div(*divisor),
            Atom::Mod(_, divisor) => if is_greatest { divisor - 1 } else { 0 }.into(),
        };
        sum + atom * *coefficient
    })
}
