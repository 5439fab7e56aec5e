//! The innermost loops: their order, which of them gives the lanes of a vector, and the register tile.
//!
//! In a perfect nest, all statements have the same instances. Its dependences then have few *directions*: for each loop,
//! whether the second instance comes earlier, in the same iteration, or later. These tell which orders are valid and which
//! loops are parallel without asking isl again, so every order is tried with every register tile.

use itertools::Itertools;
use num_integer::div_ceil;
use ropt_ir::AffineExpr;
use ropt_isl::GaveUp;

use super::cost::Costs;
use super::group::Group;
use super::plan::{Planner, Tree};
use super::remark::Step;
use crate::nests::condition::Condition;
use crate::nests::dependences::{Dependence, distance};
use crate::nests::marks::{Carries, Marks};
use crate::nests::sets::least;

/// The number of innermost loops that may be reordered, and of those that may be in a register tile.
const REORDERED: usize = 4;
const TILED: usize = 3;
const COPIES: [i64; 6] = [1, 2, 3, 4, 6, 8];
const MAX_COPIES: i64 = 24;
const MAX_SKEW: i64 = 4;

struct Direction {
    /// By counter: -1, 0 or 1.
    signs: Vec<i64>,
    /// Whether it joins two updates of one statement, which may change places.
    is_reduction: bool,
    /// A position in the group's dependences.
    dependence: usize,
}

/// The best loops for a perfect nest.
pub(super) struct PerfectNest {
    /// Counters, from the outermost.
    loops: Vec<(usize, Marks)>,
    /// The innermost loop runs over its counter plus this multiple of the next one's.
    skew: i64,
    /// The size of the blocks in which the innermost loop runs, so that its operands stay in the L1 cache.
    block: Option<i64>,
    /// The dependence that keeps it from running on vectors.
    obstacle: Option<usize>,
    /// For one instance of each statement.
    pub cycles: f64,
}

impl PerfectNest {
    /// `None` unless the group is a perfect nest.
    pub fn of(planner: &Planner, group: &Group) -> Result<Option<Self>, GaveUp> {
        let first = &group.members[0];
        for other in &group.members[1..] {
            let is_like = (other.depth, &other.free, &other.path) == (first.depth, &first.free, &first.path);
            if !is_like
                || !other.instances.is_subset(&first.instances)?
                || !first.instances.is_subset(&other.instances)?
            {
                return Ok(None);
            }
        }
        let mut directions = Vec::new();
        for (number, dependence) in group.dependences.iter().enumerate() {
            add_directions(group, number, dependence, &first.free, vec![0; first.depth], &mut directions)?;
        }
        let is_backward = |it: &Direction| {
            let Dependence { source, target, .. } = &group.dependences[it.dependence];
            source >= target && it.signs.iter().all(|&sign| sign == 0)
        };
        if directions.iter().any(is_backward) {
            return Ok(None);
        }
        let extents = first.extents(&group.sets)?;
        let mut chooser =
            Chooser { group, costs: Costs::of(planner, group, extents), is_scalar: planner.options.grid, best: None };
        let (kept, reordered) = first.free.split_at(first.free.len().saturating_sub(REORDERED));
        for order in reordered.iter().copied().permutations(reordered.len()) {
            if let Some(loops) = classify(group, &directions, &[kept, &order].concat()) {
                chooser.try_register_tiles(&loops, 0);
            }
        }
        if chooser.best.as_ref().is_some_and(|best| best.loops.iter().all(|(_, marks)| marks.width() == 1))
            && let Some(loops) = classify(group, &directions, &first.free)
        {
            chooser.try_skewing(&loops)?;
        }
        let Some(mut best) = chooser.best else { return Ok(None) };
        if let Some(&(inner, _)) = best.loops.last().filter(|_| best.loops.iter().all(|(_, marks)| marks.lanes == 1)) {
            best.obstacle =
                directions.iter().find(|it| !it.is_reduction && it.signs[inner] != 0).map(|it| it.dependence);
        }
        if first.has_reuse()
            && planner.options.tile
            && !planner.options.grid
            && directions.iter().all(|it| it.is_reduction)
        {
            let (&(inner, marks), most) =
                (best.loops.last().expect("there are loops"), chooser.costs.iterations_in_l1(&best.loops));
            let size = div_ceil(div_ceil(extents[inner], div_ceil(extents[inner], most)), 16) * 16;
            best.block = (marks.carries == Carries::Reductions && 2 * extents[inner] > 3 * most).then_some(size);
        }
        Ok(Some(best))
    }

    pub fn into_tree(self, planner: &mut Planner, group: &Group) -> Tree {
        let mut path = self.loops.iter().map(|&(dim, marks)| (AffineExpr::dim(dim), marks)).collect_vec();
        if let [.., (outer, _), (inner, _)] = &mut path[..] {
            *inner = inner.clone() + outer.clone() * self.skew;
        }
        if let Some((size, (inner, _))) = self.block.zip(path.last()) {
            path.insert(0, (inner.clone().floor_div(size), Marks::NONE));
        }
        self.report(planner, group);
        let leaves = group.members.iter().cloned().update(|member| member.path.extend(path.clone())).map(Tree::Leaf);
        path.iter().fold(Tree::Sequence(leaves.collect()), |tree, _| Tree::Loop(Box::new(tree)))
    }

    fn report(&self, planner: &mut Planner, group: &Group) {
        let all = || self.loops.iter().map(|(_, marks)| marks);
        let notes = [
            (!self.loops.is_sorted_by_key(|(dim, _)| dim), Step::Interchanged),
            (self.skew > 0, Step::SkewedRows),
            (all().any(|marks| marks.lanes > 1), Step::Vectorized),
            (all().rev().skip(1).any(|marks| marks.copies > 1), Step::RegisterTiled),
        ];
        planner.remark.done.extend(notes.into_iter().filter(|(holds, _)| *holds).map(|(_, note)| note));
        if let Some(obstacle) = self.obstacle {
            planner.remark.add_obstacle(
                planner.nest,
                group,
                &group.dependences[obstacle],
                "an inner loop from running on vectors",
            );
        }
    }
}

/// Adds the directions that start with `signs`, over the counters that are left.
fn add_directions(
    group: &Group,
    number: usize,
    dependence: &Dependence,
    counters: &[usize],
    signs: Vec<i64>,
    found: &mut Vec<Direction>,
) -> Result<(), GaveUp> {
    let Some((&dim, rest)) = counters.split_first() else {
        let is_reduction = !dependence.is_ordered() && dependence.source == dependence.target;
        found.push(Direction { signs, is_reduction, dependence: number });
        return Ok(());
    };
    for sign in [0, 1, -1] {
        let condition =
            if sign == 0 { Condition::zero([distance(dim)]) } else { Condition::all([distance(dim) * sign - 1]) };
        let pairs = group.sets.restrict(&dependence.pairs, dependence.space, condition);
        if !pairs.is_empty()? {
            let mut signs = signs.clone();
            signs[dim] = sign;
            add_directions(group, number, &Dependence { pairs, ..dependence.clone() }, rest, signs, found)?;
        }
    }
    Ok(())
}

/// What each loop carries in this order. `None` if the order reverses a dependence.
fn classify(group: &Group, directions: &[Direction], order: &[usize]) -> Option<Vec<(usize, Marks)>> {
    let mut left = directions.iter().collect_vec();
    let classified = order.iter().map(|&dim| {
        let crossing = || left.iter().filter(|it| it.signs[dim] != 0);
        let accumulates =
            |it: &&Direction| it.is_reduction && group.members[group.dependences[it.dependence].source].reduces(dim);
        let carries = match () {
            () if crossing().any(|it| !it.is_reduction && it.signs[dim] < 0) => return None,
            () if crossing().next().is_none() => Carries::Nothing,
            () if crossing().all(accumulates) => Carries::Reductions,
            () => Carries::Anything,
        };
        // Several iterations of a reduction may run side by side, so it separates nothing.
        left.retain(|it| carries != Carries::Anything || it.signs[dim] == 0);
        Some((dim, Marks { carries, ..Marks::NONE }))
    });
    classified.collect()
}

struct Chooser<'g> {
    group: &'g Group,
    costs: Costs,
    is_scalar: bool,
    best: Option<PerfectNest>,
}

impl Chooser<'_> {
    /// Tries all register tiles on the loops that allow one. With a skew, the last loop but one does.
    fn try_register_tiles(&mut self, loops: &[(usize, Marks)], skew: i64) {
        let allows = |position: usize| match skew {
            _ if self.is_scalar => false,
            0 => position + TILED >= loops.len() && loops[position].1.carries != Carries::Anything,
            _ => position + 2 == loops.len(),
        };
        let positions = (0..loops.len()).filter(|&position| allows(position)).collect_vec();
        let has_lanes =
            |&position: &usize| loops[position].1.carries != Carries::Reductions || position + 1 == loops.len();
        let along = [None].into_iter().chain(positions.iter().copied().rev().filter(has_lanes).map(Some));
        let copies = positions.iter().map(|_| COPIES).multi_cartesian_product();
        for (along, copies) in
            along.cartesian_product(copies.filter(|copies| copies.iter().product::<i64>() <= MAX_COPIES))
        {
            let mut loops = loops.to_vec();
            positions.iter().zip(copies).for_each(|(&position, copies)| loops[position].1.copies = copies);
            along.into_iter().for_each(|position| loops[position].1.lanes = self.costs.lanes);
            // The first of nearly equal choices is the simplest.
            if let Some(cycles) = self.costs.cycles(&loops, skew)
                && self.best.as_ref().is_none_or(|best| cycles < 0.98 * best.cycles)
            {
                self.best = Some(PerfectNest { loops, skew, block: None, obstacle: None, cycles });
            }
        }
    }

    /// Where each point waits for its left and upper neighbours, several rows can still run side by side, if each lags a
    /// few columns behind the one above it.
    fn try_skewing(&mut self, loops: &[(usize, Marks)]) -> Result<(), GaveUp> {
        let [outer @ .., (rows, row_marks), (columns, _)] = loops else { return Ok(()) };
        if row_marks.carries != Carries::Anything {
            return Ok(());
        }
        let ordered = outer.iter().filter(|(_, marks)| marks.carries == Carries::Anything);
        let together = Condition::zero(ordered.map(|(dim, _)| distance(*dim)));
        let mut skew = 1;
        for dependence in &self.group.dependences {
            let sets = &self.group.sets;
            let Some(inside) = dependence.when(sets, together.clone())? else { continue };
            if inside.when(sets, Condition::all([distance(*rows) * -1 - 1]))?.is_some() {
                return Ok(());
            }
            let Some(across) = inside.when(sets, Condition::all([distance(*rows) - 1]))? else { continue };
            while least(&across.pairs, across.space, &(distance(*rows) * skew + distance(*columns)))?
                .is_none_or(|lag| lag < 1)
            {
                skew += 1;
                if skew > MAX_SKEW {
                    return Ok(());
                }
            }
        }
        let sequential = loops.iter().map(|&(dim, _)| (dim, Marks::NONE)).collect_vec();
        // One more column gives each result the time to pass through memory to the row below.
        self.try_register_tiles(&sequential, skew + 1);
        Ok(())
    }
}
