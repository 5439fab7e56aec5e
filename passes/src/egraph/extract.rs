//! Extraction: choosing one node from each e-class, so that the whole program is cheap.
//!
//! The cost is that of the DAG, in which a shared term counts once. Minimising it is NP-hard. egg's own extractor
//! minimises the tree cost instead, which counts a term once for each use, so it would rather recompute a tensor nine
//! times than share it.
//!
//! The method here is local search (hill climbing) with reference counts. It starts from the original program, and
//! counts the references to each class. Switching a class to another node then has an exact price: the cost of the
//! nodes that become live, less that of the nodes that die. The search takes each switch that lowers the cost and makes
//! no cycle, so the result is never more expensive than the input.
//!
//! For example, let a root be either `use(shared)`, where `use` costs 1 and `shared` 10, or a leaf that costs 9. With
//! one such root, switching saves 11 and pays 9, so the leaf is chosen. With three, `shared` stays live after any one
//! switch, which would save only 1. So all three keep it, for a total of 13 and not 27.

use std::collections::{HashMap, HashSet};

use egg::{Analysis, EGraph, Id, Language};
use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;
use petgraph::graphmap::DiGraphMap;

const MAX_SWEEPS: usize = 4;

/// The chosen node of each class that `roots` need, operands first.
pub(super) fn extract<L: Language, A: Analysis<L>>(
    egraph: &EGraph<L, A>,
    roots: &[Id],
    cost: impl Fn(&L) -> f64,
) -> IndexMap<Id, L> {
    let priced = |node: &L| {
        let node = node.clone().map_children(|child| egraph.find(child));
        Priced { cost: cost(&node), node }
    };
    // A class's oldest node has only older operands, so these choices have no cycle.
    let mut choices = IndexMap::new();
    for (id, node) in egraph.nodes().iter().enumerate() {
        choices.entry(egraph.find(id.into())).or_insert_with(|| priced(node));
    }
    let classes = choices.keys().copied().collect_vec();
    let mut selection = Selection { choices, references: HashMap::new(), components: components(egraph) };
    let roots = roots.iter().map(|&root| egraph.find(root)).collect_vec();
    selection.count(&roots, 1);

    for _ in 0..MAX_SWEEPS {
        let mut improved = false;
        for &class in classes.iter().filter(|&&class| egraph[class].len() > 1) {
            // The class is kept live during its turn, so that even an unused one has its best node when a later switch
            // needs it.
            selection.count(&[class], 1);
            for node in &egraph[class].nodes {
                improved |= selection.try_switch(class, priced(node));
            }
            selection.count(&[class], -1);
        }
        if !improved {
            break;
        }
    }
    selection.in_order(&classes)
}

struct Priced<L> {
    node: L,
    cost: f64,
}

struct Selection<L> {
    choices: IndexMap<Id, Priced<L>>,
    references: HashMap<Id, i64>,
    /// Only classes of one strongly connected component can be on a cycle.
    components: HashMap<Id, usize>,
}

impl<L: Language> Selection<L> {
    /// Adds 1 or -1 to the reference counts of `classes`, and returns the cost of all nodes that became live or died.
    fn count(&mut self, classes: &[Id], change: i64) -> f64 {
        let (mut pending, mut cost) = (classes.to_vec(), 0.0);
        while let Some(class) = pending.pop() {
            let references = self.references.entry(class).or_default();
            let was_alive = *references > 0;
            *references += change;
            if was_alive != (*references > 0) {
                cost += self.choices[&class].cost;
                pending.extend(self.choices[&class].node.children());
            }
        }
        cost
    }

    fn try_switch(&mut self, class: Id, candidate: Priced<L>) -> bool {
        if candidate.node == self.choices[&class].node || self.reaches(candidate.node.children(), class) {
            return false;
        }
        let old_children = self.choices[&class].node.children().to_vec();
        let paid = candidate.cost + self.count(candidate.node.children(), 1);
        let saved = self.choices[&class].cost + self.count(&old_children, -1);
        let pays = paid < saved * (1.0 - 1e-12);
        if pays {
            self.choices[&class] = candidate;
        } else {
            self.count(&old_children, 1);
            self.count(candidate.node.children(), -1);
        }
        pays
    }

    fn reaches(&self, from: &[Id], goal: Id) -> bool {
        let (mut pending, mut seen) = (from.to_vec(), HashSet::new());
        while let Some(class) = pending.pop() {
            if self.components[&class] == self.components[&goal] && seen.insert(class) {
                pending.extend(self.choices[&class].node.children());
            }
        }
        seen.contains(&goal)
    }

    /// The live classes, as near to their order in the input as operands allow.
    fn in_order(&self, classes: &[Id]) -> IndexMap<Id, L> {
        let mut order = IndexSet::new();
        let mut pending =
            classes.iter().rev().copied().filter(|class| self.references.get(class) > Some(&0)).collect_vec();
        while let Some(top) = pending.last() {
            match self.choices[top].node.children().iter().find(|child| !order.contains(*child)) {
                Some(&child) => pending.push(child),
                None => order.extend(pending.pop()),
            }
        }
        order.into_iter().map(|class| (class, self.choices[&class].node.clone())).collect()
    }
}

fn components<L: Language, A: Analysis<L>>(egraph: &EGraph<L, A>) -> HashMap<Id, usize> {
    let mut graph = DiGraphMap::<Id, ()>::new();
    for class in egraph.classes() {
        graph.add_node(class.id);
        graph.extend(class.iter().flat_map(|node| node.children()).map(|&child| (class.id, egraph.find(child))));
    }
    let components = petgraph::algo::kosaraju_scc(&graph).into_iter().enumerate();
    components.flat_map(|(number, classes)| classes.into_iter().map(move |class| (class, number))).collect()
}

#[cfg(test)]
mod tests {
    use egg::SymbolLang;

    use super::*;

    /// Each of `users` roots is `use(shared)`, or else a leaf that is a little cheaper than one use and `shared`.
    fn chosen(users: usize) -> Vec<String> {
        let mut egraph = EGraph::<SymbolLang, ()>::default();
        let shared = egraph.add(SymbolLang::leaf("shared"));
        let roots =
            (0..users).map(|user| egraph.add(SymbolLang::new(format!("use{user}"), vec![shared]))).collect_vec();
        for (user, &root) in roots.iter().enumerate() {
            let alone = egraph.add(SymbolLang::leaf(format!("alone{user}")));
            egraph.union(root, alone);
        }
        egraph.rebuild();
        let cost = |node: &SymbolLang| match &node.op.as_str()[..3] {
            "sha" => 10.0,
            "alo" => 9.0,
            _ => 1.0,
        };
        extract(&egraph, &roots, cost).values().map(|node| node.op.to_string()).collect()
    }

    #[test]
    fn a_shared_term_is_paid_for_once() {
        assert_eq!(chosen(1), ["alone0"]);
        assert_eq!(chosen(3), ["shared", "use0", "use1", "use2"]);
    }
}
