//! The search for tile sizes.

use std::collections::HashMap;
use std::rc::Rc;

use itertools::Itertools;
use num_integer::div_ceil;

use super::cost::Model;
use super::registers::{self, RegisterTile};
use super::{FusionGroup, NestSchedule, Pattern, Schedule};
use crate::Target;
use crate::graph::Graph;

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

/// Schedules the groups of one graph.
pub(crate) struct Scheduler<'a> {
    graph: &'a Graph,
    target: &'a Target,
    registers: HashMap<Pattern, Rc<RegisterTile>>,
    schedules: HashMap<(Pattern, Given), Option<(Schedule, f64)>>,
}

impl<'a> Scheduler<'a> {
    pub fn new(graph: &'a Graph, target: &'a Target) -> Self {
        Self { graph, target, registers: HashMap::new(), schedules: HashMap::new() }
    }

    /// The cycles of the group under its best schedule.
    pub fn cycles(&mut self, group: &FusionGroup) -> f64 {
        let free = Given { nests: vec![None; group.nests.len()], ..Given::default() };
        self.schedule(group, &free).map_or(f64::INFINITY, |(_, cycles)| cycles)
    }

    /// The best schedule that agrees with `given`, and its cycles.
    pub fn schedule(&mut self, group: &FusionGroup, given: &Given) -> Option<(Schedule, f64)> {
        let key = (Pattern::of(self.graph, group), given.clone());
        if let Some(known) = self.schedules.get(&key) {
            return known.clone();
        }
        let found = best_tiles(&self.model(group, given));
        self.schedules.insert(key, found.clone());
        found
    }

    /// The cost model of a group, with the best register tile for each of its nests.
    pub(super) fn model<'b>(&mut self, group: &'b FusionGroup, given: &'b Given) -> Model<'b>
    where
        'a: 'b,
    {
        let (graph, target) = (self.graph, self.target);
        let registers = group.nests.iter().map(|nest| {
            let known = self.registers.entry(Pattern::of_node(graph, nest.head));
            Rc::clone(known.or_insert_with(|| registers::choose(graph, &graph[nest.head], target).into()))
        });
        Model { graph, target, group, registers: registers.collect(), given }
    }
}

/// The schedule with the best tile sizes, and its cycles.
pub(super) fn best_tiles(model: &Model) -> Option<(Schedule, f64)> {
    let Model { graph, group, given, .. } = model;
    let shape = &graph[group.root()].shape;
    let choices = (0..shape.len())
        .map(|dim| given.sizes.get(dim).map_or_else(|| size_choices(model, dim), |&size| vec![size]))
        .collect_vec();

    // Changing one size at a time gets stuck in valleys, so start from several corners: all whole, the outer
    // dimensions cut fine, and the inner ones cut fine.
    let whole = choices.iter().map(|sizes| sizes[0]).collect_vec();
    let cut = |dims: std::ops::Range<usize>, fraction: f64| {
        let mut sizes = whole.clone();
        dims.for_each(|dim| sizes[dim] = choices[dim][((choices[dim].len() - 1) as f64 * fraction) as usize]);
        sizes
    };
    let (rank, last) = (shape.len(), shape.len().saturating_sub(1));
    let starts = [whole.clone(), cut(0..last, 1.0), cut(last..rank, 0.6), cut(0..rank, 0.6)];
    let mut known = HashMap::new();
    let mut cycles = |sizes: &[i64]| {
        *known
            .entry(sizes.to_vec())
            .or_insert_with(|| model.evaluate(sizes).map_or(f64::INFINITY, |(_, cycles)| cycles))
    };
    let ends = starts.into_iter().unique().map(|start| descend(start, &choices, &mut cycles));
    model.evaluate(&ends.min_by(|a, b| a.1.total_cmp(&b.1))?.0)
}

fn descend(mut sizes: Vec<i64>, choices: &[Vec<i64>], cycles: &mut impl FnMut(&[i64]) -> f64) -> (Vec<i64>, f64) {
    let mut best = cycles(&sizes);
    loop {
        let before = best;
        for (dim, choices) in choices.iter().enumerate() {
            let mut trial = sizes.clone();
            for &size in choices {
                trial[dim] = size;
                if cycles(&trial) < best {
                    (best, sizes[dim]) = (cycles(&trial), size);
                }
            }
        }
        if best >= before * 0.999 {
            return (sizes, best);
        }
    }
}

/// Sizes that cut a dimension into nearly equal tiles of whole register tiles, largest first.
pub(super) fn size_choices(model: &Model, dim: usize) -> Vec<i64> {
    let shape = &model.graph[model.group.root()].shape;
    let size = shape[dim];
    let mut granules = vec![1];
    let mut probe = shape.clone();
    probe[dim] = 1;
    // Find the loops that move with this dimension. The dearest nest's step matters most, and then the last nest's.
    if let Some(regions) = model.group.regions(model.graph, &probe) {
        let nests = model.group.nests.iter().zip(&model.registers).filter_map(|(nest, tile)| {
            let moved = regions[&nest.head].iter().position(|span| span.counter == Some(dim) && span.stride == 1)?;
            Some((tile.cycles_per_point * model.graph[nest.head].points(), tile.schedule.step(moved)))
        });
        let nests = nests.collect_vec();
        let dearest = nests.iter().max_by(|a, b| a.0.total_cmp(&b.0));
        granules =
            dearest.into_iter().chain(nests.last()).map(|(_, step)| *step).chain((size < 32).then_some(1)).collect();
    }
    let counts = (0..40).flat_map(|power| [2 << power, 3 << power]).take_while(|&count| count < 2 * size);
    let sizes =
        counts.cartesian_product(granules).map(|(count, granule)| div_ceil(div_ceil(size, count), granule) * granule);
    sizes.filter(|&tile| tile < size).chain([size]).sorted().rev().dedup().collect()
}
