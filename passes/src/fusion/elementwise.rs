//! Producer-consumer fusion: computes an elementwise producer where it is used, so that it never reaches memory.
//!
//! One greedy sweep goes from the outputs to the inputs. It inlines a node if that repeats no work, or if the node is
//! very cheap. So `exp(x)` is inlined into `sum(exp(x))`. It is not inlined into a matmul, which would compute each
//! element once for each column of the result.

use std::collections::{HashMap, HashSet};

use indexmap::IndexSet;
use itertools::Itertools;
use ropt_dialects::arith::ScalarOp;
use ropt_ir::{AffineExpr, Configurable, Interval, Op, Pass, Result};

use crate::graph::{Body, BodyBuilder, Graph, Node, NodeIndex, Operation, Tensor, TermKind, rewrite_ungrouped};

/// A longer body no longer fits in registers, and LLVM's compile time grows faster than its length.
const MAX_TERMS: usize = 300;
/// A GPU gives each choice a thread, which repeats the work.
const MAX_CHOICES: i64 = 4;

#[derive(Default)]
pub(crate) struct FuseElementwise;

impl Configurable for FuseElementwise {
    const NAME: &'static str = "ropt-fuse-elementwise";
    const SUMMARY: &'static str = "Inlines elementwise producers into their consumers, reductions included, where that repeats little or no work.";
}

impl Pass for FuseElementwise {
    fn run(&self, root: Op) -> Result<()> {
        rewrite_ungrouped(root, |graph| Ok(fuse(&graph)))
    }
}

/// A node, and an index in terms of some node's loops.
pub(super) type Instance = (NodeIndex, Vec<AffineExpr>);

pub(crate) fn fuse(old: &Graph) -> Graph {
    fuse_where(old, MAX_TERMS, pays)
}

/// Inlines each node for which `pays` holds, given where it is read, while bodies stay within `max_terms`.
pub(super) fn fuse_where(old: &Graph, max_terms: usize, pays: fn(&Graph, NodeIndex, &[Instance]) -> bool) -> Graph {
    let InliningPlan { inlined, recomputed } = choose(old, max_terms, pays);
    let mut renamed: Vec<Node<Tensor>> = Vec::new();
    old.rebuilt(|new, id, node| {
        let is_recomputed = recomputed.contains(&id);
        renamed.push(if is_recomputed { node.clone().with_strict_multiplies() } else { node.clone() });
        let producers = inlined.get(&id).map(Vec::as_slice).or(is_recomputed.then_some(&[]))?;
        let (mut builder, mut terms) = (BodyBuilder::new(&node.loops()), HashMap::<Instance, usize>::new());
        let mut results = Vec::new();
        for (member, at) in producers.iter().rev().cloned().chain([(id, AffineExpr::dims(node.loops().len()))]) {
            let node = &renamed[member.index()];
            results = builder.inline(node.body()?, &node.operands, &at, |_, term| {
                let TermKind::Read(operand, index) = &term.kind else { return None };
                terms.get(&(old[member].operands[*operand].node, index.clone())).copied()
            });
            terms.insert((member, at), results[0]);
        }
        Some(new.add_results(node.with_body(&builder, &results), old.location(id)))
    })
}

struct InliningPlan {
    /// For each node that stays, the producers to compute inside it, consumers first.
    inlined: HashMap<NodeIndex, Vec<Instance>>,
    /// The inlined nodes that may then compute an element more than once.
    recomputed: HashSet<NodeIndex>,
}

fn choose(graph: &Graph, max_terms: usize, pays: fn(&Graph, NodeIndex, &[Instance]) -> bool) -> InliningPlan {
    let (mut inlined, mut recomputed) = (HashMap::<NodeIndex, Vec<Instance>>::new(), HashSet::new());
    let mut sizes: HashMap<NodeIndex, usize> = HashMap::new();
    // For each node, the surviving nodes that read it, each with the index at which it does.
    let mut uses: Vec<IndexSet<Instance>> = vec![IndexSet::new(); graph.nodes().len()];
    for id in graph.nodes().rev() {
        let Some(body) = graph[id].body() else { continue };
        let mut sites = std::mem::take(&mut uses[id.index()]).into_iter().collect_vec();
        let fits = |(host, _): &Instance| {
            sizes[host] + body.terms().len() * sites.len() <= max_terms || body.only_term().is_some()
        };
        if !sites.is_empty() && sites.iter().all(fits) && pays(graph, id, &sites) {
            for (host, at) in &sites {
                inlined.entry(*host).or_default().push((id, at.clone()));
                *sizes.entry(*host).or_default() += body.terms().len() - 1;
            }
        } else {
            sites.clear();
        }
        if sites.is_empty() || is_needed_whole(graph, id) {
            sites.push((id, AffineExpr::dims(graph[id].loops().len())));
            sizes.insert(id, body.terms().len());
        }
        if !matches!(&sites[..], [(host, at)] if *host == id || graph[*host].reads_each_once(at, &graph[id].shape)) {
            recomputed.insert(id);
        }
        for ((host, at), (operand, index)) in sites.iter().cartesian_product(body.reads().collect_vec()) {
            uses[graph[id].operands[operand].node.index()].insert((*host, seen_from(graph, *host, index, at)));
        }
    }
    InliningPlan { inlined, recomputed }
}

fn seen_from(graph: &Graph, host: NodeIndex, index: &[AffineExpr], at: &[AffineExpr]) -> Vec<AffineExpr> {
    let loops = Interval::of_shape(&graph[host].loops());
    index.iter().map(|expr| expr.compose(at).simplified(&loops)).collect()
}

/// Whether something other than an affine read uses the node.
pub(super) fn is_needed_whole(graph: &Graph, id: NodeIndex) -> bool {
    let needs = |consumer: NodeIndex| {
        let node = &graph[consumer];
        node.body().is_none() || node.inits().iter().any(|init| init.node == id) || graph.looks_up(consumer, id)
    };
    graph.is_output(id) || graph.consumers(id).any(needs)
}

pub(super) fn pays(graph: &Graph, id: NodeIndex, sites: &[Instance]) -> bool {
    let node = &graph[id];
    let Some(body) = node.elementwise_body() else { return false };
    // A division in an index hides from tiling which part of a tensor is read, and may prevent vector loads.
    let stays_linear = |(host, at): &Instance| {
        body.reads().all(|(_, index)| seen_from(graph, *host, index, at).iter().all(AffineExpr::is_linear))
    };
    let is_only_reader = sites.len() == 1 && graph[sites[0].0].points() <= node.points() && !graph.is_reshape(id);
    let adds_no_division =
        sites.iter().all(stays_linear) || (is_only_reader && sites[0].1.iter().all(AffineExpr::is_linear));
    if !adds_no_division {
        return false;
    }
    if is_free(body) {
        return true;
    }
    let evaluations: f64 = sites.iter().map(|(host, _)| graph[*host].points() / choices(&graph[*host])).sum();
    // Redoing an op or two on data that the consumer has to load anyway is cheaper than a store and a load.
    let stays = |operand: &Tensor| {
        graph[operand.node].points() < node.points()
            || matches!(graph[operand.node].operation, Operation::Input(_))
            || graph[operand.node].elementwise_body().is_none()
    };
    let whole_reads = body.reads().filter(|(operand, _)| graph.typical_count(node.operands[*operand]) >= node.points());
    let is_cheap = body.cost() <= 2 && whole_reads.count() <= 1 && node.operands.iter().all(stays);
    !is_needed_whole(graph, id) && evaluations <= node.points() * if is_cheap { 3.0 } else { 1.0 }
}

/// The length of the node's last loop if that only chooses among a few terms, as between the parts of a complex number.
/// Such a loop is unrolled, and its steps share all that they compute. Otherwise 1.
fn choices(node: &Node<Tensor>) -> f64 {
    let (Some(body), Some(&length @ 2..=MAX_CHOICES)) = (node.elementwise_body(), node.shape.last()) else {
        return 1.0;
    };
    if body.only_chooses(node.shape.len() - 1) { length as f64 } else { 1.0 }
}

/// Whether the body costs no more than loading its result: a view, a constant, an iota or a widening load.
fn is_free(body: &Body) -> bool {
    let is_free = |kind: &TermKind| match kind {
        TermKind::Apply(op) => {
            matches!(op, ScalarOp::ExtSI | ScalarOp::ExtUI | ScalarOp::IndexCast | ScalarOp::Bitcast)
        }
        TermKind::Lookup(_) => false,
        _ => true,
    };
    body.terms().iter().all(|term| is_free(&term.kind))
}
