//! The recursion that builds a schedule from the outside in.

use itertools::Itertools;
use ropt_isl::GaveUp;

use super::group::{Group, Member, Row};
use super::registers::PerfectNest;
use super::remark::{Remark, Step};
use super::rows::{find_parallel_row, find_row};
use super::{ScheduleLoops, split};
use crate::Target;
use crate::nests::Refusal;
use crate::nests::marks::Marks;
use crate::nests::model::{MAX_DEPTH, Nest};

/// A schedule. Each member has its functions for the loops around it in its path.
pub(super) enum Tree {
    Sequence(Vec<Tree>),
    Loop(Box<Tree>),
    Leaf(Member),
}

/// What the loops so far have left to do.
#[derive(Clone, Copy)]
pub(super) struct Stage {
    pub may_tile: bool,
    pub may_thread: bool,
}

impl Stage {
    pub fn outermost(target: &Target, options: &ScheduleLoops) -> Self {
        Self { may_tile: options.tile && !options.grid, may_thread: options.grid || target.max_workers() > 1 }
    }
}

pub(super) struct Planner<'a, 'm> {
    pub nest: &'a Nest<'m>,
    pub target: &'a Target,
    pub options: &'a ScheduleLoops,
    pub remark: Remark,
}

impl<'a, 'm> Planner<'a, 'm> {
    pub fn new(nest: &'a Nest<'m>, target: &'a Target, options: &'a ScheduleLoops) -> Self {
        Self { nest, target, options, remark: Remark::default() }
    }

    /// Distributes the group, fuses again what gains from that, and plans each part.
    pub fn plan(&mut self, group: &Group, stage: Stage) -> Result<Tree, Refusal> {
        let mut clusters: Vec<Vec<usize>> = Vec::new();
        for component in group.components() {
            match clusters.last_mut() {
                Some(last) if self.options.fuse && self.gains_from_fusion(group, last, &component, stage)? => {
                    last.extend(component)
                }
                _ => clusters.push(component),
            }
        }
        let trees = clusters.iter().map(|cluster| self.plan_cluster(&group.subset(cluster), stage));
        Ok(Tree::Sequence(trees.try_collect()?))
    }

    fn gains_from_fusion(
        &self,
        group: &Group,
        first: &[usize],
        second: &[usize],
        stage: Stage,
    ) -> Result<bool, GaveUp> {
        let parts = [first, second].map(|part| group.subset(part));
        let both = group.subset(&[first, second].concat());
        if stage.may_tile || stage.may_thread {
            // The statements then share a strip of a parallel loop. A matmul needs tiles of its own.
            let arrays = |part: &Group| {
                part.members.iter().flat_map(|it| it.statement.accesses()).map(|it| it.array).collect_vec()
            };
            let is_small = |part: &Group| part.members.iter().all(|member| member.free.len() == 1);
            let shares_data =
                arrays(&parts[0]).iter().any(|array| arrays(&parts[1]).contains(array)) || parts.iter().any(is_small);
            let is_plain = !self.options.grid && !both.members.iter().any(Member::has_reuse);
            return Ok(shares_data && is_plain && find_parallel_row(&both, both.anchor()?)?.is_some());
        }
        let cost = |part: &Group| Ok(PerfectNest::of(self, part)?.map(|nest| nest.cycles));
        Ok(match cost(&both)? {
            Some(fused) => cost(&parts[0])?.zip(cost(&parts[1])?).is_some_and(|(first, second)| fused < first + second),
            None => false,
        })
    }

    fn plan_cluster(&mut self, group: &Group, mut stage: Stage) -> Result<Tree, Refusal> {
        if group.members.iter().any(|member| member.path.len() + member.free.len() >= MAX_DEPTH) {
            return Err(Refusal::new("its schedule would have too many loops"));
        }
        let anchor = group.anchor()?;
        if stage.may_tile || stage.may_thread {
            if let Some(split) = split::split_at_pivots(group)? {
                self.remark.done.insert(Step::Split);
                return self.plan(&split, stage);
            }
            if let Some(tree) = self.tile(group, anchor, stage)? {
                return Ok(tree);
            }
            // A sequential loop may have large parallel ones inside it.
            let is_deep = group.members[anchor].free.len() > 1 && self.is_large(group)?;
            if is_deep
                && group.components().len() == 1
                && let Some(row) = Self::sequential_row(group, anchor)?
                && let Some(dependence) = group.carried_by(&row)?.filter(|it| it.is_ordered())
                && let inner = group.enter(&row, Marks::NONE)?
                && (inner.components().len() > 1 || self.is_large(&inner)? || split::split_at_pivots(&inner)?.is_some())
            {
                self.remark.add_obstacle(self.nest, group, dependence, "an outer loop sequential");
                return Ok(Tree::Loop(Box::new(self.plan(&inner, stage)?)));
            }
            stage = Stage { may_tile: false, may_thread: false };
            if group.components().len() > 1 {
                return self.plan(group, stage);
            }
        }
        if let Some(nest) = PerfectNest::of(self, group)? {
            return Ok(nest.into_tree(self, group));
        }
        let row = self.untangling_row(group, anchor)?.ok_or_else(|| Refusal::new("no schedule was found"))?;
        Ok(Tree::Loop(Box::new(self.plan(&group.enter(&row, Marks::NONE)?, stage)?)))
    }

    /// The anchor's outermost row inside which it has a parallel loop, or else its outermost. Cholesky's factorisation
    /// has such a loop only if it goes column by column.
    fn sequential_row(group: &Group, anchor: usize) -> Result<Option<Row>, GaveUp> {
        let mut outermost = None;
        for &counter in &group.members[anchor].free {
            let Some(row) = find_row(group, anchor, counter)? else { continue };
            let inner = group.enter(&row, Marks::NONE)?;
            let cycle = inner.components().into_iter().find(|cycle| cycle.contains(&anchor)).expect("it is in one");
            let position = cycle.iter().position(|&member| member == anchor).expect("it is in this one");
            if find_parallel_row(&inner.subset(&cycle), position)?.is_some() {
                return Ok(Some(row));
            }
            outermost.get_or_insert(row);
        }
        Ok(outermost)
    }

    /// For statements that depend on each other in a cycle, the row that leaves the smallest cycles inside it, and then
    /// the fastest loops.
    fn untangling_row(&self, group: &Group, anchor: usize) -> Result<Option<Row>, GaveUp> {
        for member in [anchor].into_iter().chain(0..group.members.len()) {
            let mut best: Option<((usize, f64), Row)> = None;
            for &counter in &group.members[member].free {
                let Some(row) = find_row(group, member, counter)? else { continue };
                let inner = group.enter(&row, Marks::NONE)?;
                let tangled = inner.components().iter().map(|cycle| cycle.len() - 1).sum();
                let cycles = PerfectNest::of(self, &inner.subset(&[member]))?.map_or(f64::INFINITY, |nest| nest.cycles);
                if best.as_ref().is_none_or(|(least, _)| (tangled, cycles) < *least) {
                    best = Some(((tangled, cycles), row));
                }
            }
            if let Some((_, row)) = best {
                return Ok(Some(row));
            }
        }
        Ok(None)
    }
}
