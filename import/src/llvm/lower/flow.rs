//! Places each block of a reducible control-flow graph in a tree of loops and branches, from its dominators and its
//! natural loops.

use std::collections::BTreeSet;

use itertools::Itertools;
use petgraph::algo::dominators::simple_fast;
use petgraph::graphmap::DiGraphMap;
use petgraph::visit::{DfsPostOrder, Walker};

use crate::llvm::program::Function;

/// The place of one block.
#[derive(Clone, Default)]
pub(super) struct Node {
    /// Whether a loop starts here.
    pub is_header: bool,
    /// Whether the block is in a loop.
    pub is_repeated: bool,
    /// Its only predecessor outside its own loop, if the block is built in place of that predecessor's jump to it.
    pub inlined_in: Option<usize>,
    /// The blocks where paths from this one merge. They are built after it, in this order.
    pub joins: Vec<usize>,
    /// For a header, the blocks that follow its loop.
    pub exits: Vec<usize>,
}

pub(super) fn arrange(function: &Function) -> Vec<Node> {
    let edges = function
        .blocks
        .iter()
        .enumerate()
        .flat_map(|(from, block)| block.exit.targets().iter().map(move |&to| (from, to)));
    let mut graph = DiGraphMap::<usize, ()>::from_edges(edges.clone());
    graph.add_node(0);
    let order = DfsPostOrder::new(&graph, 0).iter(&graph).collect_vec().into_iter().rev().collect_vec();
    let (count, dominators) = (function.blocks.len(), simple_fast(&graph, 0));
    let (mut rank, mut predecessors) = (vec![None; count], vec![Vec::new(); count]);
    order.iter().enumerate().for_each(|(position, &block)| rank[block] = Some(position));
    edges.filter(|&(from, _)| rank[from].is_some()).for_each(|(from, to)| predecessors[to].push(from));

    // An outer header comes before an inner one, so the innermost loop of each block is written last.
    let (mut nodes, mut innermost, mut outer) = (vec![Node::default(); count], vec![None; count], vec![None; count]);
    for &block in &order {
        outer[block] = innermost[block];
        let (entries, mut pending): (Vec<usize>, Vec<usize>) =
            predecessors[block].iter().partition(|&&from| rank[from] < rank[block]);
        nodes[block].is_header = !pending.is_empty();
        let mut body = BTreeSet::from_iter(pending.first().map(|_| block));
        while let Some(member) = pending.pop() {
            if body.insert(member) {
                pending.extend(&predecessors[member]);
            }
        }
        body.into_iter().for_each(|member| innermost[member] = Some(block));
        nodes[block].is_repeated = innermost[block].is_some();

        let Some(dominator) = dominators.immediate_dominator(block) else { continue };
        let loops = std::iter::successors(innermost[dominator], |&header: &usize| outer[header]);
        match loops.take_while(|&header| Some(header) != outer[block]).last() {
            Some(left) => nodes[left].exits.push(block),
            None if entries.len() == 1 => nodes[block].inlined_in = Some(dominator),
            None => nodes[dominator].joins.push(block),
        }
    }
    nodes
}
