//! Sibling (horizontal) fusion: merges reductions over the same data into one loop nest with several results.
//!
//! For example, `sum(x)` and `sum(x * x)` then read `x` only once.

use std::collections::HashMap;

use itertools::Itertools;
use ropt_ir::{AffineExpr, Configurable, Op, Pass, Result};

use crate::graph::{BodyBuilder, Graph, Node, NodeIndex, Tensor, TermKind, rewrite_ungrouped};

/// More results would leave each too few accumulator registers to hide the latency of its combiner.
const MAX_RESULTS: usize = 4;
const MIN_RATIO: f64 = 16.0;
/// A contraction that uses each element of an operand more often than this is bound by its arithmetic, not by that read.
const MAX_REUSE: f64 = 128.0;

#[derive(Default)]
pub(crate) struct FuseSiblings;

impl Configurable for FuseSiblings {
    const NAME: &'static str = "ropt-fuse-siblings";
    const SUMMARY: &'static str =
        "Merges independent reductions and contractions that share an operand, so that it is read once.";
}

impl Pass for FuseSiblings {
    fn run(&self, root: Op) -> Result<()> {
        rewrite_ungrouped(root, |graph| {
            let families = families(&graph);
            families.values().for_each(|family| root.context().count("merge-siblings", family.len() as u64 - 1));
            Ok(fuse(&graph, &families))
        })
    }
}

fn fuse(old: &Graph, families: &HashMap<NodeIndex, Vec<NodeIndex>>) -> Graph {
    let mut waiting: HashMap<NodeIndex, Vec<Tensor>> = HashMap::new();
    // The new tensor for each old one that some node has read so far, or that a merged family has produced.
    let mut renamed: HashMap<Tensor, Tensor> = HashMap::new();
    old.rebuilt(|new, id, node| {
        renamed.extend(old[id].operands.iter().copied().zip(node.operands.iter().copied()));
        if let Some(results) = waiting.remove(&id) {
            return Some(results);
        }
        let Some(family) = families.get(&id) else {
            let results = new.add_results(node.clone(), old.location(id));
            renamed.extend(old.results(id).into_iter().zip(results.iter().copied()));
            return Some(results);
        };
        // An operand of a later sibling that is not in the new graph yet is a leaf, and can be added now.
        let mut rename = |operand: &Tensor| {
            *renamed
                .entry(*operand)
                .or_insert_with(|| new.add(old[operand.node].clone(), old.location(operand.node)).into())
        };
        let members = family.iter().map(|&member| old[member].map_operands(&mut rename)).collect_vec();
        let mut results = new.add_results(merged(&members), old.location(id)).into_iter();
        for &member in family {
            waiting.insert(member, results.by_ref().take(old[member].elements.len()).collect());
            renamed.extend(old.results(member).into_iter().zip(waiting[&member].iter().copied()));
        }
        waiting.remove(&id)
    })
}

/// The sets of two or more reductions to merge, by their first member.
fn families(graph: &Graph) -> HashMap<NodeIndex, Vec<NodeIndex>> {
    let mut families: HashMap<NodeIndex, Vec<NodeIndex>> = HashMap::new();
    let mut first_readers = HashMap::new();
    for id in graph.nodes() {
        let node = &graph[id];
        let Some(body) = node.body().filter(|body| !node.reduction().is_empty() && body.combiners().is_some()) else {
            continue;
        };
        let size = |operand: usize| graph.typical_count(node.operands[operand]);
        let Some((operand, index)) = body.reads().max_by(|a, b| size(a.0).total_cmp(&size(b.0))) else { continue };
        // A contraction reuses its operands anyway. Merging helps only if the shared operand is much larger than the
        // others, or if one epilogue uses all the results.
        let dominates = body.reads().all(|(other, _)| other == operand || MIN_RATIO * size(other) <= size(operand))
            && node.points() <= MAX_REUSE * size(operand);
        let shared = match graph.consumers(id).exactly_one() {
            _ if size(operand) >= node.points() || dominates => vec![(node.operands[operand], index, None)],
            // Weights that are widened in registers leave too few of those for a second result.
            Ok(consumer) if graph[consumer].shape == node.shape && body.reads().count() <= 2 => {
                body.reads().map(|(operand, index)| (node.operands[operand], index, Some(consumer))).collect()
            }
            _ => continue,
        };
        let keys = shared.into_iter().map(|read| (read, &node.shape, node.reduction())).collect_vec();
        let known = keys.iter().find_map(|key| first_readers.get(key).copied()).unwrap_or(id);
        // If all its operands come before the first member, the node cannot depend on any member.
        let is_ready =
            node.operands.iter().all(|operand| operand.node < known || graph[operand.node].operands.is_empty());
        let results: usize =
            families.get(&known).into_iter().flatten().map(|&member| graph[member].elements.len()).sum();
        let first = if is_ready && results + node.elements.len() <= MAX_RESULTS { known } else { id };
        first_readers.extend(keys.into_iter().map(|key| (key, first)));
        families.entry(first).or_default().push(id);
    }
    families.retain(|_, members| members.len() > 1);
    families
}

fn merged(members: &[Node<Tensor>]) -> Node<Tensor> {
    let loops = members[0].loops();
    let (mut builder, mut results) = (BodyBuilder::new(&loops), Vec::new());
    for member in members {
        let (body, first) = (member.body().expect("members are reductions"), results.len());
        results.extend(builder.inline(body, &member.operands, &AffineExpr::dims(loops.len()), |builder, term| {
            match term.kind {
                TermKind::Accumulator(result) => Some(builder.accumulator(first + result, term.ty)),
                _ => None,
            }
        }));
    }
    let inits = members.iter().flat_map(Node::inits).copied().collect_vec();
    Node::reduce(&members[0].shape, members[0].reduction(), &builder, &results, &inits)
}
