//! Orders of a loop's nodes in which few registers are live.
//!
//! A tile is generated stage by stage or row by row, which may keep all of its values live at once. Here each store is finished
//! before the next one starts. The next is the one that frees the most registers, so a stencil goes down a column of its tile.

use indexmap::IndexSet;
use itertools::Itertools;

use super::graph::{File, Graph};
use super::machine::Class;

/// Each step chooses among the first `choices` stores that are left.
pub(super) fn store_by_store(graph: &Graph, choices: usize) -> Vec<usize> {
    let is_store = |node: &usize| matches!(graph.nodes[*node].class, Class::Store { .. });
    let (mut order, mut stores) = (IndexSet::new(), (0..graph.nodes.len()).filter(is_store).collect_vec());
    while let Some((place, nodes)) = {
        let options = stores.iter().take(choices).map(|&store| needed_for(graph, store, &order)).enumerate();
        options.min_by_key(|(_, nodes)| growth(graph, nodes, &order))
    } {
        stores.remove(place);
        order.extend(nodes);
    }
    // The source has each node after all that it waits for.
    order.extend(0..graph.nodes.len());
    order.into_iter().collect()
}

/// A node, after all that it waits for and that is not `done`, depth first.
fn needed_for(graph: &Graph, node: usize, done: &IndexSet<usize>) -> IndexSet<usize> {
    let (mut nodes, mut pending) = (IndexSet::new(), vec![node]);
    while let Some(&top) = pending.last() {
        let earlier = graph.nodes[top].after.iter().map(|&(earlier, _)| earlier);
        match earlier.filter(|it| !done.contains(it) && !nodes.contains(it)).min() {
            Some(earlier) => pending.push(earlier),
            None => nodes.extend(pending.pop()),
        }
    }
    nodes
}

/// How many more vector registers are live after some nodes.
fn growth(graph: &Graph, nodes: &IndexSet<usize>, done: &IndexSet<usize>) -> i64 {
    let is_vector = |register: &&usize| graph.registers[**register].file == File::Vector;
    let is_dead = |register: &&usize| {
        let register = &graph.registers[**register];
        !register.outlives_body && register.readers.iter().all(|it| done.contains(it) || nodes.contains(it))
    };
    let written = nodes.iter().flat_map(|&node| &graph.nodes[node].writes).filter(is_vector).count();
    let freed =
        nodes.iter().flat_map(|&node| &graph.nodes[node].reads).unique().filter(is_vector).filter(is_dead).count();
    written as i64 - freed as i64
}
