//! Exact, memory-based dependences: the pairs of statement instances that touch one element, of which at least one
//! writes it, with the earlier instance first.
//!
//! In `for i in 1..n { a[i] = a[i - 1] }`, the pairs are `(i, i + 1)`. Any order of the instances that keeps each pair
//! in order computes the same result.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use itertools::{Itertools, iproduct};
use petgraph::algo::tarjan_scc;
use petgraph::graphmap::DiGraphMap;
use ropt_ir::AffineExpr;
use ropt_isl::{GaveUp, Set};

use super::condition::Condition;
use super::model::{Access, Placed};
use super::read::Reading;
use super::sets::{Sets, Space, of_second};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// The target reads, as an operand, what the source writes.
    Flow,
    /// The target overwrites what the source reads as an operand.
    Anti,
    /// Both store the element. Either may also read it first.
    Output,
    /// Both update the element with one associative and commutative op. They may run in either order, but not at once.
    Update,
}

#[derive(Clone)]
pub(super) struct Dependence {
    pub source: usize,
    pub target: usize,
    pub kind: Kind,
    pub array: usize,
    pub space: Space,
    /// Never empty.
    pub pairs: Set,
}

impl Dependence {
    /// Whether the source must come first.
    pub fn is_ordered(&self) -> bool {
        self.kind != Kind::Update
    }

    /// Those of the pairs that are in a set, unless there are none.
    pub fn within(&self, set: &Set) -> Result<Option<Self>, GaveUp> {
        let pairs = self.pairs.intersect(set);
        Ok((!pairs.is_empty()?).then(|| Self { pairs: pairs.coalesce(), ..self.clone() }))
    }

    /// Those of the pairs for which a condition holds, unless there are none.
    pub fn when(&self, sets: &Sets, condition: Condition) -> Result<Option<Self>, GaveUp> {
        self.within(&sets.points(self.space, &[condition]))
    }
}

/// How much further the second instance of a pair is in the loop at this depth.
pub(super) fn distance(depth: usize) -> AffineExpr {
    of_second(&AffineExpr::dim(depth)) - AffineExpr::dim(depth)
}

/// Both instances are in one iteration of the outermost loops.
pub(super) fn same_iteration(loops: usize) -> Condition {
    Condition::zero((0..loops).map(distance))
}

/// The loop at this depth is the outermost in which the second instance is later.
pub(super) fn carried_by(depth: usize) -> Condition {
    Condition::all(same_iteration(depth).exprs().cloned().chain([distance(depth) - 1]))
}

/// The instance of `first` runs before that of `second`.
pub(super) fn precedes(first: &Placed, second: &Placed) -> Condition {
    let common = first.common_depth(second);
    let by_text = (first.positions[common] < second.positions[common]).then(|| same_iteration(common));
    Condition::any((0..common).map(carried_by).chain(by_text))
}

pub(super) fn same_element(first: &Access, second: &Access) -> Condition {
    match first.array == second.array {
        true => {
            Condition::zero(first.index.iter().zip(&second.index).map(|(own, other)| of_second(other) - own.clone()))
        }
        false => Condition::constant(false),
    }
}

impl Reading<'_> {
    /// The values of the counters at which a statement runs.
    pub fn instances(&self, placed: &Placed) -> Set {
        self.sets.points(Space::of(placed.depth()), &placed.conditions).intersect_parameters(&self.context).coalesce()
    }

    /// The dependences between all statements, which are numbered in textual order.
    pub fn dependences(&self, all: &[Placed]) -> Result<Vec<Dependence>, GaveUp> {
        let (instances, mut found) = (all.iter().map(|placed| self.instances(placed)).collect_vec(), Vec::new());
        let updates = all.iter().map(|placed| placed.statement.update()).collect_vec();
        for (source, target) in iproduct!(0..all.len(), 0..all.len()) {
            let (first, second) = (&all[source].statement, &all[target].statement);
            let commutes = updates[source].is_some() && updates[source] == updates[target];
            let conflicts = [
                (
                    Kind::Flow,
                    &first.target,
                    Condition::any(second.operands().map(|read| same_element(&first.target, read))),
                ),
                (
                    Kind::Anti,
                    &second.target,
                    Condition::any(first.operands().map(|read| same_element(read, &second.target))),
                ),
                (
                    if commutes { Kind::Update } else { Kind::Output },
                    &first.target,
                    same_element(&first.target, &second.target),
                ),
            ];
            let (space, order) =
                (Space(all[source].depth(), all[target].depth()), precedes(&all[source], &all[target]));
            for (kind, written, conflict) in conflicts {
                if !conflict.cases.is_empty() && !order.cases.is_empty() {
                    let pairs = instances[source].product(&instances[target]);
                    let all_pairs = Dependence { source, target, kind, array: written.array, space, pairs };
                    found.extend(all_pairs.within(&self.sets.points(space, &[conflict, order.clone()]))?);
                }
            }
        }
        Ok(found)
    }
}

/// The strongly connected components of the statements, in an order in which they may run one after the other: loop
/// distribution. Where there is a choice, they keep their order.
pub(super) fn components(count: usize, dependences: &[Dependence]) -> Vec<Vec<usize>> {
    let edges = dependences.iter().filter(|it| it.is_ordered()).map(|it| (it.source, it.target));
    let mut graph = DiGraphMap::<usize, ()>::from_edges(edges.clone());
    (0..count).for_each(|statement| _ = graph.add_node(statement));
    let all =
        tarjan_scc(&graph).into_iter().map(|members| members.into_iter().sorted().collect_vec()).sorted().collect_vec();
    let of = |statement: usize| all.iter().position(|members| members.contains(&statement)).expect("each is in one");
    let mut edges =
        edges.map(|(source, target)| (of(source), of(target))).filter(|(from, to)| from != to).unique().collect_vec();
    let waits = |edges: &[(usize, usize)], component: usize| edges.iter().any(|&(_, to)| to == component);
    let mut ready: BinaryHeap<_> = (0..all.len()).filter(|&component| !waits(&edges, component)).map(Reverse).collect();
    let mut order = Vec::new();
    while let Some(Reverse(next)) = ready.pop() {
        let released = edges.extract_if(.., |(from, _)| *from == next).collect_vec();
        ready.extend(released.into_iter().map(|(_, to)| to).filter(|&to| !waits(&edges, to)).map(Reverse));
        order.push(all[next].clone());
    }
    order
}
