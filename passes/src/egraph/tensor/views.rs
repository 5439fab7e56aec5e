//! Rules for views: reshapes, transposes, broadcasts and slices.

use egg::Id;
use ropt_ir::{AffineExpr, Interval, Size};

use super::{EGraph, Expression, Rule, add};
use crate::graph::{BodyBuilder, Node, TermKind, compose};

pub(super) const RULES: &[Rule] = &[
    // view(x, i -> i) = x
    Rule { name: "drop-identity-view", rewrite: drop_identity },
    // f(view(x, m)[i]) = f(x[m(i)])
    Rule { name: "fold-views", rewrite: |egraph, node| fold(egraph, node, |_| true) },
    // The same for just the views that bring in no division, which may be cheaper than all or none.
    Rule {
        name: "fold-linear-views",
        rewrite: |egraph, node| fold(egraph, node, |index| index.iter().all(AffineExpr::is_linear)),
    },
    // view(f(x), m)[i] = f(x[m(i)]), unless the view repeats elements
    Rule { name: "hoist-view", rewrite: hoist },
];

fn drop_identity(egraph: &mut EGraph, expression: &Expression) -> Option<Id> {
    let node = expression.outline()?;
    let (index, source) = (node.as_view()?, expression.operands[0]);
    let ranges = Interval::of_shape(&node.shape);
    let identity = AffineExpr::dims(ranges.len()).into_iter().map(|expr| expr.simplified(&ranges));
    (egraph[source].data.shape == node.shape && identity.eq(index.iter().cloned())).then_some(source)
}

/// The view in a class whose source is nearest to the inputs.
fn shallowest_view(egraph: &EGraph, class: Id) -> Option<(Id, &[AffineExpr])> {
    let views =
        egraph[class].iter().filter_map(|view| Some((view.outline()?.as_view()?, egraph.find(view.operands[0]))));
    let (index, source) = views.min_by_key(|(_, source)| egraph[*source].data.depth)?;
    (egraph[source].data.depth < egraph[class].data.depth).then_some((source, index))
}

fn fold(egraph: &mut EGraph, expression: &Expression, accept: fn(&[AffineExpr]) -> bool) -> Option<Id> {
    /// Reshapes of reshapes can nest divisions without end.
    const MAX_DIVISIONS: usize = 12;
    expression.operands.iter().find(|&&operand| shallowest_view(egraph, operand).is_some())?;
    let node = expression.node()?.map_operands(|&operand| egraph.find(operand));
    let (loops, mut folded) = (node.loops(), false);
    let mut builder = BodyBuilder::new(&loops);
    let results = builder.inline(node.body()?, &node.operands, &AffineExpr::dims(loops.len()), |builder, term| {
        let TermKind::Read(operand, at) = &term.kind else { return None };
        let (source, index) = shallowest_view(egraph, node.operands[*operand])?;
        let index = builder.simplified(&compose(index, at));
        (accept(&index) && index.iter().map(AffineExpr::divisions).sum::<usize>() <= MAX_DIVISIONS).then_some(())?;
        folded = true;
        Some(builder.read(source, &index, term.ty))
    });
    folded.then(|| add(egraph, node.with_body(&builder, &results)))
}

fn hoist(egraph: &mut EGraph, expression: &Expression) -> Option<Id> {
    let view = expression.outline()?;
    let (index, source) = (view.as_view()?, &egraph[expression.operands[0]]);
    let computes = |node: &Node<()>| node.elementwise_body().is_some_and(|body| body.only_term().is_none());
    let producers = source.iter().filter(|producer| producer.outline().is_some_and(computes));
    let producer = producers
        .min_by_key(|producer| producer.operands.iter().map(|&o| egraph[o].data.depth).sum::<usize>())?
        .node()?;
    if view.points() > producer.points() {
        return None;
    }
    // Another view may compute the same elements.
    let is_whole =
        Size::product(&view.shape) == Size::product(&producer.shape) && view.reads_each_once(index, &producer.shape);
    let producer = if is_whole { producer } else { producer.with_strict_multiplies() };
    let mut builder = BodyBuilder::new(&view.shape);
    let results = builder.inline(producer.body()?, &producer.operands, index, |_, _| None);
    let node = Node::map(&view.shape, &builder, &results);
    Some(add(egraph, node))
}
