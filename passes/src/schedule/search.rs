//! The search for a group's cache tile sizes.
//!
//! It is a coordinate descent. Each dimension has a short list of sizes, such as 1024, 512, 344, 256 and so on. The search
//! moves one dimension at a time along its list, while the others stay, until no move lowers the score. That can get
//! stuck in a valley, so it starts from several corners.

use std::rc::Rc;

use itertools::{Itertools, izip};
use num_integer::div_ceil;
use rustc_hash::FxHashMap;

use super::cost::Model;
use super::registers::{self, RegisterTile};
use super::{FusionGroup, Nest, NestSchedule, Pattern, Schedule, Tiling};
use crate::Target;
use crate::graph::{Graph, NodeIndex};

/// A walk along a dimension turns back after this many sizes in a row whose scores are far above the best.
const MAX_MISSES: usize = 2;
const FAR_ABOVE: f64 = 1.4;

/// The parts of a schedule that the user has fixed.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Given {
    /// The tile sizes of the first dimensions.
    pub sizes: Vec<i64>,
    pub order: Option<Vec<usize>>,
    pub parallel: Option<bool>,
    /// One for each nest.
    pub nests: Vec<Option<NestSchedule>>,
}

impl Given {
    /// Leaves every decision for a group open.
    pub fn nothing(group: &FusionGroup) -> Self {
        Self { nests: vec![None; group.nests.len()], ..Self::default() }
    }

    /// Leaves no decision open.
    pub fn everything(Schedule { tiling, nests }: &Schedule) -> Self {
        let Tiling { sizes, order, parallel } = tiling.clone();
        Self { sizes, order: Some(order), parallel: Some(parallel), nests: nests.iter().cloned().map(Some).collect() }
    }

    /// The schedule, if no decision is open.
    pub(super) fn as_schedule(&self, rank: usize) -> Option<Schedule> {
        let sizes = (self.sizes.len() == rank).then(|| self.sizes.clone())?;
        let tiling = Tiling { sizes, order: self.order.clone()?, parallel: self.parallel? };
        Some(Schedule { tiling, nests: self.nests.iter().cloned().collect::<Option<_>>()? })
    }
}

/// Schedules the groups of one graph. Equal loop nests and equal groups are searched once.
pub(crate) struct Scheduler<'a> {
    /// It has no open sizes.
    pub(super) graph: &'a Graph,
    pub(super) target: &'a Target,
    /// By a nest's head and the size of its epilogue. Fusion asks for the same nest again each time that a group grows.
    tiles_by_node: FxHashMap<(NodeIndex, u32), Rc<RegisterTile>>,
    tiles_by_pattern: FxHashMap<(Pattern, u32), Rc<RegisterTile>>,
    schedules: FxHashMap<(Pattern, Given), Option<(Schedule, f64)>>,
}

impl<'a> Scheduler<'a> {
    pub fn new(graph: &'a Graph, target: &'a Target) -> Self {
        let (tiles_by_node, tiles_by_pattern, schedules) = Default::default();
        Self { graph, target, tiles_by_node, tiles_by_pattern, schedules }
    }

    /// The cycles of the group under its best schedule.
    pub fn cycles(&mut self, group: &FusionGroup) -> f64 {
        self.schedule(group, &Given::nothing(group)).map_or(f64::INFINITY, |(_, cycles)| cycles)
    }

    /// The best schedule that agrees with `given`, and its cycles. `None` if the given tile sizes are not allowed.
    pub fn schedule(&mut self, group: &FusionGroup, given: &Given) -> Option<(Schedule, f64)> {
        let key = (Pattern::of(self.graph, group), given.clone());
        if let Some(known) = self.schedules.get(&key) {
            return known.clone();
        }
        let found = best_tiles(&self.model(group, given));
        self.schedules.insert(key, found.clone());
        found
    }

    /// The cost model of a group, with the given or the best register tile for each of its nests.
    pub(super) fn model<'b>(&mut self, group: &'b FusionGroup, given: &'b Given) -> Model<'b>
    where
        'a: 'b,
    {
        let (graph, target) = (self.graph, self.target);
        let registers = izip!(&group.nests, &given.nests).map(|(nest, given)| match given {
            Some(schedule) => registers::of_schedule(graph, nest, target, schedule).into(),
            None => self.best_register_tile(nest),
        });
        Model::new(graph, target, group, registers.collect(), given)
    }

    fn best_register_tile(&mut self, nest: &Nest) -> Rc<RegisterTile> {
        let (graph, target, epilogue) = (self.graph, self.target, registers::epilogue_size(self.graph, nest));
        let known = self.tiles_by_node.entry((nest.head, epilogue)).or_insert_with(|| {
            let known = self.tiles_by_pattern.entry((Pattern::of_node(graph, nest.head), epilogue));
            Rc::clone(known.or_insert_with(|| registers::choose(graph, nest, target).into()))
        });
        Rc::clone(known)
    }
}

/// The schedule with the best tile sizes, and its cycles.
pub(super) fn best_tiles(model: &Model) -> Option<(Schedule, f64)> {
    let (shape, given) = (&model.graph[model.group.root()].shape, &model.given.sizes);
    let whole = given.iter().chain(&shape[given.len()..]).copied().collect_vec();
    let as_one_tile = model.estimate(&whole);
    // So little work gains nothing from threads, and touches too little data to gain from tiles.
    let is_tiny = as_one_tile.as_ref().is_some_and(|whole| whole.cycles < model.target.weights.fork_cycles);
    if is_tiny && model.given.parallel != Some(true) {
        return model.evaluate(&whole);
    }
    let choices = |dim: usize| if dim < given.len() { vec![given[dim]] } else { size_choices(model, dim) };
    let (rank, last) = (shape.len(), shape.len().saturating_sub(1));
    let scores = vec![(vec![0; rank], as_one_tile.map_or(f64::INFINITY, |whole| whole.score))];
    let mut search = Search { model, choices: (0..rank).map(choices).collect(), scores };
    // The corners: one tile, the outer dimensions cut finely, the innermost cut, and all cut.
    let corner = |dims: std::ops::Range<usize>, fraction: f64| {
        let position = |dim: usize| ((search.choices[dim].len() - 1) as f64 * fraction) as usize;
        (0..rank).map(|dim| if dims.contains(&dim) { position(dim) } else { 0 }).collect_vec()
    };
    let corners = [corner(0..0, 0.0), corner(0..last, 1.0), corner(last..rank, 0.6), corner(0..rank, 0.6)];
    let (best, _) = corners.into_iter().map(|corner| search.descend(corner)).min_by(|a, b| a.1.total_cmp(&b.1))?;
    model.evaluate(&search.sizes(&best))
}

/// A point of the search has a position in each dimension's list of sizes.
struct Search<'a> {
    model: &'a Model<'a>,
    choices: Vec<Vec<i64>>,
    /// The points that were scored, in sorted order.
    scores: Vec<(Vec<usize>, f64)>,
}

impl Search<'_> {
    fn sizes(&self, point: &[usize]) -> Vec<i64> {
        izip!(&self.choices, point).map(|(sizes, &position)| sizes[position]).collect()
    }

    fn score(&mut self, point: &[usize]) -> f64 {
        let at = self.scores.binary_search_by(|(known, _)| known[..].cmp(point)).unwrap_or_else(|at| {
            let score = self.model.estimate(&self.sizes(point)).map_or(f64::INFINITY, |estimate| estimate.score);
            self.scores.insert(at, (point.to_vec(), score));
            at
        });
        self.scores[at].1
    }

    /// The point where the descent ends, and its score.
    fn descend(&mut self, mut point: Vec<usize>) -> (Vec<usize>, f64) {
        let mut best = self.score(&point);
        loop {
            let before = best;
            (0..point.len()).for_each(|dim| best = self.improve(&mut point, dim, best));
            if best >= before * 0.999 {
                return (point, best);
            }
        }
    }

    /// Moves a point along one dimension to the least score that it finds, and returns that score.
    fn improve(&mut self, point: &mut [usize], dim: usize, mut best: f64) -> f64 {
        let (start, mut chosen) = (point[dim], point[dim]);
        let (mut whole, mut larger, mut smaller) = (0..1_usize, (1..start).rev(), start + 1..self.choices[dim].len());
        // The whole size comes first and is always tried, since cutting a dimension at all may repeat work.
        for walk in [&mut whole as &mut dyn Iterator<Item = usize>, &mut larger, &mut smaller] {
            let mut misses = 0;
            while let Some(position) = walk.next().filter(|_| misses < MAX_MISSES) {
                point[dim] = position;
                let score = self.score(point);
                misses = if score > FAR_ABOVE * best || score.is_infinite() { misses + 1 } else { 0 };
                // Of equal scores, the larger tile wins.
                if score < best || (score == best && position < chosen) {
                    (best, chosen) = (score, position);
                }
            }
        }
        point[dim] = chosen;
        best
    }
}

/// Sizes that cut a dimension into nearly equal tiles of whole register tiles, largest first.
pub(super) fn size_choices(model: &Model, dim: usize) -> Vec<i64> {
    let shape = &model.graph[model.group.root()].shape;
    let (size, mut probe, mut granules) = (shape[dim], shape.clone(), vec![1]);
    probe[dim] = 1;
    // Find the loops that move with this dimension. The step of the costliest nest matters most, and then the last nest's.
    if let Some(regions) = (size > 1).then(|| model.group.regions(model.graph, &probe)).flatten() {
        let nests = model.group.nests.iter().zip(&model.registers).filter_map(|(nest, tile)| {
            let moved = regions[&nest.head].iter().position(|span| span.counter == Some(dim) && span.stride == 1)?;
            Some((tile.cycles_per_point * model.graph[nest.head].points(), tile.schedule.step(moved)))
        });
        let nests = nests.collect_vec();
        let costliest = nests.iter().max_by(|a, b| a.0.total_cmp(&b.0));
        granules =
            costliest.into_iter().chain(nests.last()).map(|(_, step)| *step).chain((size < 32).then_some(1)).collect();
    }
    let counts = (0..40).flat_map(|power| [2 << power, 3 << power]).take_while(|&count| count < 2 * size);
    let sizes =
        counts.cartesian_product(granules).map(|(count, granule)| div_ceil(div_ceil(size, count), granule) * granule);
    sizes.filter(|&tile| tile < size).chain([size]).sorted().rev().dedup().collect()
}
