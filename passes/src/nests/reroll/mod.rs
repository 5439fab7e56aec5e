//! Loop rerolling: undoes what a compiler's unroller and vectoriser have done to an innermost loop.
//!
//! At `-O2`, clang turns `for (j = 0; j < n; j++) S(j)` into a loop over `S(4m) ... S(4m + 3)`, and then a loop or some
//! statements for the rest. Each of these is [matched](template) as `S` at some value of `j`. If together they cover a
//! range of `j` exactly once, and no dependence goes backwards in `j`, one loop replaces them all.

mod template;

use std::rc::Rc;

use itertools::{Itertools, iproduct};
use ropt_ir::AffineExpr;
use ropt_isl::{GaveUp, Set};

use self::template::{Templates, steps_of_update};
use super::condition::Condition;
use super::dependences::same_iteration;
use super::marks::Marks;
use super::model::{FIRST_PARAMETER, Loop, MAX_DEPTH, Node, Placed, place};
use super::read::Reading;
use super::sets::{Space, greatest, least, of_second};

/// A loop or a statement, with the guards around it.
type Item = (Vec<Condition>, Node);

/// The body of a loop, or of the nest.
struct Block<'r, 'm> {
    reading: &'r Reading<'m>,
    depth: usize,
    /// The bounds and guards around it.
    conditions: Vec<Condition>,
}

/// The nest's body, with its innermost loops rerolled.
pub(super) fn reroll(reading: &Reading) -> Result<Vec<Node>, GaveUp> {
    Block { reading, depth: 0, conditions: Vec::new() }.reroll(&reading.nest.body)
}

fn items(nodes: &[Node], guards: &[Condition]) -> Vec<Item> {
    let of_node = |node: &Node| match node {
        Node::If(condition, body) => items(body, &[guards, std::slice::from_ref(condition)].concat()),
        _ => vec![(guards.to_vec(), node.clone())],
    };
    nodes.iter().flat_map(of_node).collect()
}

/// The inverse of [`items`], from the guard at this position on.
fn nodes(items: &[Item], position: usize) -> Vec<Node> {
    let of_run = |run: &[Item]| match run[0].0.get(position) {
        Some(guard) => vec![Node::If(guard.clone(), nodes(run, position + 1))],
        None => run.iter().map(|(_, node)| node.clone()).collect(),
    };
    items.chunk_by(|first, second| first.0.get(position) == second.0.get(position)).flat_map(of_run).collect()
}

impl Block<'_, '_> {
    fn reroll(&self, body: &[Node]) -> Result<Vec<Node>, GaveUp> {
        let (mut items, mut seed) = (items(body, &[]), 0);
        for (guards, node) in &mut items {
            if let Node::Loop(of) = node {
                let bounds = Condition::between(self.depth, &of.lower, &of.upper);
                let conditions = [&self.conditions[..], guards, &[bounds]].concat();
                of.body = Block { reading: self.reading, depth: self.depth + 1, conditions }.reroll(&of.body)?;
            }
        }
        while seed < items.len() && self.depth + 1 < MAX_DEPTH {
            for splits_updates in [false, true] {
                if let Some((range, rerolled)) = self.reroll_around(&items, seed, splits_updates)? {
                    seed = range.start;
                    items.splice(range, [rerolled]);
                    break;
                }
            }
            seed += 1;
        }
        Ok(nodes(&items, 0))
    }

    /// The statements of some items. An unrolled sum may be one statement, which `splits_updates` takes apart.
    fn statements(&self, items: &[Item], splits_updates: bool) -> Vec<Placed> {
        fn split(nodes: &[Node]) -> Vec<Node> {
            let of_node = |node: &Node| match node {
                Node::Loop(of) => vec![Node::Loop(of.with_body(split(&of.body)))],
                Node::If(condition, body) => vec![Node::If(condition.clone(), split(body))],
                Node::Statement(whole) => {
                    steps_of_update(whole).into_iter().map(Rc::new).map(Node::Statement).collect()
                }
            };
            nodes.iter().flat_map(of_node).collect()
        }
        let (nodes, mut placed) = (nodes(items, 0), Vec::new());
        place(&if splits_updates { split(&nodes) } else { nodes }, &self.conditions, &vec![0; self.depth], &mut placed);
        placed
    }

    /// If an item is an unrolled loop: the items that one loop can replace, and that loop.
    fn reroll_around(
        &self,
        items: &[Item],
        seed: usize,
        splits_updates: bool,
    ) -> Result<Option<(std::ops::Range<usize>, Item)>, GaveUp> {
        let own = |item: usize| self.statements(&items[item..=item], splits_updates);
        let is_innermost =
            matches!(&items[seed].1, Node::Loop(of) if of.straight_body().is_some() && of.marks == Marks::NONE);
        let Some(templates) = is_innermost.then(|| Templates::of_unrolled(&own(seed), self.depth)).flatten() else {
            return Ok(None);
        };
        let matches = |item: &usize| {
            own(*item).iter().all(|placed| placed.depth() <= self.depth + 1 && templates.find(placed).is_some())
        };
        let first = (0..seed).rev().take_while(matches).last().unwrap_or(seed);
        let last = (seed + 1..items.len()).take_while(matches).last().unwrap_or(seed);
        for (first, last) in [(first, last), (seed, last), (first, seed), (seed, seed)].into_iter().unique() {
            let parts = &items[first..=last];
            let is_common =
                |(position, guard): &(usize, &Condition)| parts.iter().all(|part| part.0.get(*position) == Some(guard));
            let guards =
                parts[0].0.iter().enumerate().take_while(is_common).map(|(_, guard)| guard.clone()).collect_vec();
            if let Some(of) = self.merge(&self.statements(parts, splits_updates), &templates, &guards)? {
                return Ok(Some((first..last + 1, (guards, Node::Loop(of)))));
            }
        }
        Ok(None)
    }

    /// One loop over the templates that does what the statements do.
    fn merge(&self, all: &[Placed], templates: &Templates, guards: &[Condition]) -> Result<Option<Loop>, GaveUp> {
        let (sets, depth) = (&self.reading.sets, self.depth);
        let found = all.iter().map(|placed| templates.find(placed).expect("each has matched")).collect_vec();
        let mut covered =
            vec![sets.points(Space::of(depth + 1), &[Condition::constant(false)]); templates.statements.len()];
        for (placed, (template, iteration)) in all.iter().zip(&found) {
            let is_iteration = Condition::zero([of_second(&AffineExpr::dim(depth)) - iteration.clone()]);
            let pairs = sets.points(Space(placed.depth(), depth + 1), &[same_iteration(depth), is_iteration]);
            let own = pairs.intersect(&self.reading.instances(placed).pad(0, depth + 1)).project_out(0..placed.depth());
            if !own.intersect(&covered[*template]).is_empty()? {
                return Ok(None);
            }
            covered[*template] = covered[*template].union(&own);
        }
        let Some([lower, upper]) = self.bounds(&covered, guards)? else { return Ok(None) };
        for dependence in self.reading.dependences(all)? {
            let ((first, from), (second, to)) = (&found[dependence.source], &found[dependence.target]);
            let is_reversed = Condition::all([from.clone() - of_second(to) - i64::from(first < second)]);
            if dependence.within(&sets.points(dependence.space, &[same_iteration(depth), is_reversed]))?.is_some() {
                return Ok(None);
            }
        }
        let body = templates.statements.iter().cloned().map(Rc::new).map(Node::Statement).collect();
        Ok(Some(Loop { lower, upper, marks: Marks::NONE, body }))
    }

    /// The bounds of a loop that has just the iterations of each set. A bound is a constant, plus or minus one counter or
    /// parameter.
    fn bounds(&self, covered: &[Set], guards: &[Condition]) -> Result<Option<[Vec<AffineExpr>; 2]>, GaveUp> {
        let (space, counter) = (Space::of(self.depth + 1), AffineExpr::dim(self.depth));
        let variables =
            (0..self.depth).chain((0..self.reading.nest.parameters.len()).map(|number| FIRST_PARAMETER + number));
        let bases = iproduct!(variables, [-1, 1]).map(|(dim, sign)| AffineExpr::dim(dim) * sign).chain([0.into()]);
        let mut sides = [Vec::new(), Vec::new()];
        for base in bases {
            let offset = counter.clone() - base.clone();
            sides[0].extend(least(&covered[0], space, &offset)?.map(|least| base.clone() + least));
            sides[1].extend(greatest(&covered[0], space, &offset)?.map(|most| base + (most + 1)));
        }
        let outer = self
            .reading
            .sets
            .points(space, &[&self.conditions[..], guards].concat())
            .intersect_parameters(&self.reading.context);
        let points = |[lower, upper]: &[Vec<AffineExpr>; 2]| {
            self.reading.sets.restrict(&outer, space, Condition::between(self.depth, lower, upper))
        };
        let whole = points(&sides);
        for set in covered {
            if sides.iter().any(Vec::is_empty) || !set.is_subset(&whole)? || !whole.is_subset(set)? {
                return Ok(None);
            }
        }
        for side in 0..2 {
            for bound in sides[side].clone() {
                let mut fewer = sides.clone();
                fewer[side].retain(|other| *other != bound);
                if !fewer[side].is_empty() && points(&fewer).is_subset(&whole)? {
                    sides = fewer;
                }
            }
        }
        Ok(Some(sides))
    }
}
