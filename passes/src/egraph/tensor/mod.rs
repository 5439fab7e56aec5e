//! The e-graph of tensor expressions. Equal nodes fall into one class as they are added, which shares common work.

mod constants;
mod contractions;
mod matching;
mod pads;
mod products;
mod reductions;
mod views;

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use egg::{Analysis, DidMerge, Id, Language};
use itertools::Itertools;
use ropt_ir::{Configurable, Context, Dense, Location, Op, Options, Pass, Result};

use super::extract::extract;
use super::{RuleOptions, saturate};
use crate::graph::{Graph, Node, Operation, Tensor, rewrite_ungrouped, typical_count};

type EGraph = egg::EGraph<Expression, Shapes>;
type Rule = super::ComputedRule<Expression, Shapes>;

#[derive(Default)]
pub(crate) struct RewriteTensors(RuleOptions);

pub(super) fn rules() -> impl Iterator<Item = &'static Rule> {
    [constants::RULES, views::RULES, pads::RULES, reductions::RULES, contractions::RULES].into_iter().flatten()
}

impl Configurable for RewriteTensors {
    const NAME: &'static str = "ropt-rewrite-tensors";
    const SUMMARY: &'static str = "Folds reshapes, transposes, broadcasts and slices into indexing maps, shares common work, folds constants and reorders contractions, in an e-graph.";

    fn options(&mut self, options: &mut Options) {
        self.0.declare(options);
    }
}

impl Pass for RewriteTensors {
    fn run(&self, root: Op) -> Result<()> {
        let (rules, fast_math) = (self.0.of(root.context(), rules())?, self.0.fast_math);
        rewrite_ungrouped(root, |graph| Ok(rewrite(&graph, Shapes { fast_math }, &rules, root.context())))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) enum Form {
    /// A node, with a unit for each operand.
    Node(Rc<Node<()>>),
    /// One result of the node that is the only operand, if that has several.
    Result(usize),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct Expression {
    form: Form,
    operands: Vec<Id>,
}

impl Expression {
    fn new(node: Node<Id>) -> Self {
        Self { form: Form::Node(Rc::new(node.map_operands(|_| ()))), operands: node.operands }
    }

    /// The node without its operands.
    fn outline(&self) -> Option<&Node<()>> {
        if let Form::Node(node) = &self.form { Some(node) } else { None }
    }

    fn node(&self) -> Option<Node<Id>> {
        let mut operands = self.operands.iter();
        Some(self.outline()?.map_operands(|()| *operands.next().expect("there is an operand for each unit")))
    }
}

impl Language for Expression {
    type Discriminant = std::mem::Discriminant<Form>;

    fn discriminant(&self) -> Self::Discriminant {
        std::mem::discriminant(&self.form)
    }

    fn matches(&self, other: &Self) -> bool {
        self.form == other.form
    }

    fn children(&self) -> &[Id] {
        &self.operands
    }

    fn children_mut(&mut self) -> &mut [Id] {
        &mut self.operands
    }
}

#[derive(Default)]
pub(super) struct Shapes {
    fast_math: bool,
}

#[derive(Debug)]
pub(super) struct Facts {
    shape: Vec<i64>,
    /// The fewest steps from the inputs. A rule that only ever moves to shallower operands comes to an end.
    depth: usize,
    constant: Option<Dense>,
    /// Whether an element may reach its users along several paths, each of which a rule could make compute it anew.
    is_shared: bool,
}

impl Analysis<Expression> for Shapes {
    type Data = Facts;

    fn make(egraph: &mut EGraph, expression: &Expression, _: Id) -> Facts {
        let depth = expression.operands.iter().map(|&operand| egraph[operand].data.depth + 1).max().unwrap_or(0);
        let Some(node) = expression.outline() else {
            let shape = egraph[expression.operands[0]].data.shape.clone();
            return Facts { shape, depth, constant: None, is_shared: false };
        };
        let constant = match &node.operation {
            Operation::Constant(elements) => Some(elements.clone()),
            _ => node.as_fill().map(Dense::splat),
        };
        Facts { shape: node.shape.clone(), depth, constant, is_shared: false }
    }

    fn merge(&mut self, ours: &mut Facts, theirs: Facts) -> DidMerge {
        egg::merge_min(&mut ours.depth, theirs.depth)
            | egg::merge_max(&mut ours.is_shared, theirs.is_shared)
            | egg::merge_option(&mut ours.constant, theirs.constant, |_, _| DidMerge(false, false))
    }
}

fn add(egraph: &mut EGraph, node: Node<Id>) -> Id {
    egraph.add(Expression::new(node))
}

fn rewrite(graph: &Graph, analysis: Shapes, rules: &[egg::Rewrite<Expression, Shapes>], context: &Context) -> Graph {
    let (mut egraph, mut classes, mut origins) = (EGraph::new(analysis), HashMap::new(), Vec::new());
    for id in graph.nodes() {
        let whole = add(&mut egraph, graph[id].map_operands(|operand| classes[operand]));
        origins.push((whole, graph.location(id)));
        for tensor in graph.results(id) {
            let part = Expression { form: Form::Result(tensor.result), operands: vec![whole] };
            classes.insert(tensor, if graph[id].elements.len() == 1 { whole } else { egraph.add(part) });
        }
    }
    mark_shared(&mut egraph, graph, &origins.iter().map(|(class, _)| *class).collect_vec());
    let egraph = saturate(egraph, rules, context);
    let roots = graph.outputs().iter().map(|output| egraph.find(classes[output])).collect_vec();
    let chosen = extract(&egraph, &roots, |expression| cost(&egraph, expression));

    // A class that a rule made takes the location of its user.
    let mut locations: HashMap<Id, &Location> = origins.iter().rev().map(|&(id, at)| (egraph.find(id), at)).collect();
    for (class, expression) in chosen.iter().rev() {
        if let Some(&location) = locations.get(class) {
            expression.for_each(|operand| _ = locations.entry(operand).or_insert(location));
        }
    }
    let (mut new, mut tensors) = (Graph::default(), HashMap::<Id, Tensor>::new());
    for (class, expression) in &chosen {
        let tensor = match (&expression.form, expression.node()) {
            (Form::Result(result), _) => Tensor { result: *result, ..tensors[&expression.operands[0]] },
            (_, node) => {
                let node = node.expect("the form is a node").map_operands(|operand| tensors[operand]);
                new.add(node, locations.get(class).copied().unwrap_or(&Location::default())).into()
            }
        };
        tensors.insert(*class, tensor);
    }
    new.set_outputs(roots.iter().map(|root| tensors[root]).collect());
    new.inherit_sources(graph, |id| tensors.get(&egraph.find(origins[id.index()].0)).map(|tensor| tensor.node));
    new
}

/// Sets [`Facts::is_shared`]. `classes` has the class of each node of the graph.
fn mark_shared(egraph: &mut EGraph, graph: &Graph, classes: &[Id]) {
    let mut is_read = HashSet::new();
    for id in graph.nodes().rev() {
        let (node, class) = (&graph[id], classes[id.index()]);
        // A slice moves up only through elementwise ops that are as large as their operand.
        let passes_on = node.elementwise_body().is_some() && egraph[class].data.is_shared;
        for (operand, _) in node.body().into_iter().flat_map(|body| body.reads()) {
            let source = node.operands[operand].node;
            let is_as_large = node.points() >= typical_count(&graph[source].shape);
            let source = classes[source.index()];
            egraph[source].data.is_shared |= !is_read.insert(source) || (passes_on && is_as_large);
        }
    }
}

/// Roughly the instructions that a node takes, were it a loop nest of its own.
fn cost(egraph: &EGraph, expression: &Expression) -> f64 {
    const STORE: f64 = 4.0;
    const DIVISION: f64 = 3.0;
    // Decides between forms that do the same work, in favour of the one that later passes can see through.
    const NUDGE: f64 = 1e-4;
    let Some(node) = expression.outline() else { return 0.0 };
    let shape_of = |operand: usize| &egraph[expression.operands[operand]].data.shape;
    let stores = typical_count(&node.shape) * node.elements.len() as f64;
    match &node.operation {
        Operation::Input(_) => 0.0,
        Operation::Constant(_) => stores,
        Operation::Reshape => NUDGE * stores,
        Operation::Pad { .. } => stores * (STORE + 1.0),
        Operation::Compute { .. } if node.as_fill().is_some() => NUDGE,
        Operation::Compute { body, .. } => {
            let depth: usize = expression.operands.iter().map(|&operand| egraph[operand].data.depth.min(1000)).sum();
            let nudges = NUDGE * (1.0 + depth as f64 * 1e-3);
            if expression.operands.len() == 1 && node.is_reshape_of(shape_of(0)) {
                return nudges * stores;
            }
            let reads = body.reads().map(|(operand, index)| {
                let hidden = index.iter().any(|expr| !expr.is_linear());
                1.0 + DIVISION * node.position(index, shape_of(operand)).divisions() as f64
                    + 4.0 * NUDGE * f64::from(hidden)
            });
            node.points() * (f64::from(body.cost()) + reads.sum::<f64>() + nudges) + stores * STORE
        }
    }
}
