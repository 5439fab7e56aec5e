//! The runners-up to a group's schedule, for the report and for tuning.
//!
//! The cheapest schedules after the best one are near-copies of it, such as tiles of 120 rows in place of 126. They
//! explain nothing, and measure the same. So alternatives are made by changing one kind of decision at a time, and are
//! picked by maximal marginal relevance: each that is taken makes the next of its kind look more expensive.

use std::collections::BTreeMap;
use std::rc::Rc;

use itertools::{Itertools, iproduct};

use super::cost::Model;
use super::registers::{self, RegisterTile};
use super::search::{Given, best_tiles, size_choices};
use super::{FusionGroup, NestSchedule, Schedule, Scheduler};

/// Each alternative that is taken makes the next of its kind look this much more expensive.
const REPEAT_PENALTY: f64 = 1.08;
/// A loop nest with less than this share of the group's arithmetic is not worth varying.
const MIN_SHARE: f64 = 0.1;
/// Two tilings are different if their sizes in some dimension differ by this factor.
const MIN_SIZE_RATIO: f64 = 1.9;

/// A schedule and its cycles.
type Priced = (Schedule, f64);

impl Scheduler<'_> {
    /// Up to `count` clearly different schedules that agree with `given`, with their cycles. The first is the one that
    /// [`Scheduler::schedule`] chooses, and the others follow from the fewest cycles to the most. One of them may have
    /// fewer cycles than the first, since the choice also weighs the size of the code.
    pub fn ranked(&mut self, group: &FusionGroup, given: &Given, count: usize) -> Vec<Priced> {
        let Some(chosen) = self.schedule(group, given).filter(|_| count > 0) else { return Vec::new() };
        let model = self.model(group, given);
        let mut kinds = vec![other_tiles(&model, &chosen.0, count), other_threading(&model, &chosen.0)];
        for nest in costly_nests(&model) {
            kinds.extend(other_register_tiles(&model, nest, count));
            kinds.push(other_blocking(&model, &chosen.0, nest));
        }
        let penalized = kinds.into_iter().flat_map(|kind| {
            let sorted = kind.into_iter().sorted_by(|a, b| a.1.total_cmp(&b.1)).zip(0..);
            sorted.map(|(priced, taken)| (priced.1 * REPEAT_PENALTY.powi(taken), priced))
        });
        let others = penalized.sorted_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, priced)| priced);
        let mut ranked =
            [chosen].into_iter().chain(others).unique_by(|priced| priced.0.clone()).take(count).collect_vec();
        ranked[1..].sort_by(|a, b| a.1.total_cmp(&b.1));
        ranked
    }
}

/// The loop nests that are free to change, and that matter.
fn costly_nests(model: &Model) -> Vec<usize> {
    let nests = model.group.nests.iter().zip(&model.registers);
    let cycles = nests.map(|(nest, tile)| tile.cycles_per_point * model.graph[nest.head].points()).collect_vec();
    let least = MIN_SHARE * cycles.iter().sum::<f64>();
    (0..cycles.len()).filter(|&nest| model.given.nests[nest].is_none() && cycles[nest] >= least).collect()
}

/// The cheapest tilings that change up to two sizes, and that each differ clearly from all before them.
fn other_tiles(model: &Model, chosen: &Schedule, count: usize) -> Vec<Priced> {
    let free = model.given.sizes.len()..chosen.tiling.sizes.len();
    let changes = free.flat_map(|dim| size_choices(model, dim).into_iter().map(move |size| (dim, size))).collect_vec();
    let changed = iproduct!(&changes, &changes).filter(|(a, b)| a.0 < b.0 || a == b).filter_map(|(a, b)| {
        let mut sizes = chosen.tiling.sizes.clone();
        (sizes[a.0], sizes[b.0]) = (a.1, b.1);
        model.evaluate(&sizes)
    });
    let differs = |a: &Schedule, b: &Schedule| {
        let mut pairs = a.tiling.sizes.iter().zip(&b.tiling.sizes);
        pairs.any(|(&a, &b)| a.max(b) as f64 >= MIN_SIZE_RATIO * a.min(b) as f64)
    };
    let mut found: Vec<Priced> = Vec::new();
    for priced in changed.sorted_by(|a, b| a.1.total_cmp(&b.1)) {
        if found.len() < count && differs(chosen, &priced.0) && found.iter().all(|(other, _)| differs(other, &priced.0))
        {
            found.push(priced);
        }
    }
    found
}

/// The best schedule on one thread if the chosen one has several, and the other way round.
fn other_threading(model: &Model, chosen: &Schedule) -> Vec<Priced> {
    if model.given.parallel.is_some() || model.target.threads == 1 {
        return Vec::new();
    }
    let given = Given { parallel: Some(!chosen.tiling.parallel), ..model.given.clone() };
    let found = best_tiles(&model.with_given(&given));
    let shape = &model.graph[model.group.root()].shape;
    let has_work_to_share = |schedule: &Schedule| schedule.tiling.counts(shape).iter().any(|&count| count > 1);
    found.into_iter().filter(|(schedule, _)| !schedule.tiling.parallel || has_work_to_share(schedule)).collect()
}

/// The best schedule for each of the next best register tiles of one loop nest. Each vector loop is a kind of its own.
fn other_register_tiles(model: &Model, nest: usize, count: usize) -> Vec<Vec<Priced>> {
    let mut by_vector_loop: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for tile in registers::ranked(model.graph, &model.group.nests[nest], model.target) {
        let kind = by_vector_loop.entry(tile.schedule.vector).or_default();
        if kind.len() < count && tile.schedule != model.registers[nest].schedule {
            kind.push(tile);
        }
    }
    let search = |tile: RegisterTile| {
        let mut changed = model.clone();
        changed.registers[nest] = Rc::new(tile);
        best_tiles(&changed)
    };
    by_vector_loop.into_values().map(|tiles| tiles.into_iter().filter_map(search).collect()).collect()
}

/// The chosen schedule, with one change to how a loop nest is blocked, packed or prefetched.
fn other_blocking(model: &Model, chosen: &Schedule, nest: usize) -> Vec<Priced> {
    let (node, own) = (&model.graph[model.group.nests[nest].head], &chosen.nests[nest]);
    let rank = node.shape.len();
    let Some(&length) = node.reduction().first().filter(|_| own.vector.is_some_and(|vector| vector < rank)) else {
        return Vec::new();
    };
    let (block, step) = (own.block.unwrap_or(length), own.step(rank));
    let blocks = [length, block * 4, block / 4].map(|block| block / step * step).into_iter().filter(|&block| block > 0);
    let mut variants = blocks
        .map(|block| NestSchedule { block: Some(block).filter(|&block| block + step <= length), ..own.clone() })
        .collect_vec();

    let tile = &model.registers[nest];
    let pack = match own.pack == tile.schedule.pack {
        true => tile.reads.iter().positions(|read| read.is_packable(own.vector, rank)).collect(),
        false => tile.schedule.pack.clone(),
    };
    variants.push(NestSchedule { prefetch: own.prefetch && !pack.is_empty(), pack, ..own.clone() });
    variants.extend(
        (!own.pack.is_empty() || !tile.panels.is_empty() || own.block.is_some())
            .then(|| NestSchedule { prefetch: !own.prefetch, ..own.clone() }),
    );

    let priced = variants.into_iter().unique().filter(|variant| variant != own).filter_map(|variant| {
        let mut given = model.given.clone();
        given.nests[nest] = Some(variant);
        model.with_given(&given).evaluate(&chosen.tiling.sizes)
    });
    priced.collect()
}
