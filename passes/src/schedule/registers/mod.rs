//! Choosing a loop nest's vector loop and register tile.
//!
//! A register tile is the block of results that one iteration of the innermost loop works on; unrolling outer loops into
//! it is known as unroll-and-jam. A value that does not depend on an unrolled loop is computed once for the whole tile.
//! So a matmul tile of 6 rows by 2 vectors does 12 multiply-adds for 8 loads, where a single vector does 1 for 2. For
//! the same reason, a vertical stencil gains from a tile of several rows.
//!
//! [`candidates`] lists the tiles, and [`price`] gives each its cycles and its code size. The least score wins.

mod candidates;
mod facts;
mod price;

use std::rc::Rc;

use itertools::Itertools;
use ropt_ir::Scalar;

pub(super) use self::facts::Read;
use self::facts::{Facts, Vectorization, term_size};
use self::price::{ACCESS_SIZE, Price, Pricer};
use super::{Nest, NestSchedule, dsp};
use crate::Target;
use crate::graph::{Graph, Node, Tensor};

/// The generated ops of a pad's loops.
const PAD_SIZE: f64 = 50.0;

/// A register tile of a loop nest, with its price.
pub(super) struct RegisterTile {
    /// It has no block, and packs only what is too scattered to load as it lies.
    pub schedule: NestSchedule,
    pub cycles_per_point: f64,
    /// About how many ops the nest generates, if no cache tile cuts its loops.
    pub code_size: f64,
    pub reads: Rc<[Read]>,
    /// The reads of weights that were packed ahead for this tile.
    pub panels: Vec<usize>,
}

/// The ops that a nest's epilogue generates for each vector of results.
pub(super) fn epilogue_size(graph: &Graph, nest: &Nest) -> u32 {
    let Some(body) = nest.epilogue.and_then(|node| graph[node].body()) else { return 0 };
    let loads = body.reads().count().saturating_sub(1);
    body.terms().iter().map(term_size).sum::<u32>() + (loads as f64 * ACCESS_SIZE) as u32
}

fn facts<'a>(graph: &'a Graph, nest: &Nest, target: &'a Target) -> Option<Facts<'a>> {
    let node = &graph[nest.head];
    Some(Facts::new(graph, node, node.body()?, epilogue_size(graph, nest), target))
}

/// The register tile with the least score.
pub(super) fn choose(graph: &Graph, nest: &Nest, target: &Target) -> RegisterTile {
    let Some(facts) = facts(graph, nest, target) else { return pad_tile(&graph[nest.head], target) };
    let (mut best, mut limit) = (None, f64::INFINITY);
    facts.for_each_candidate(|pricer, unroll| {
        let Some(price) = pricer.price(unroll, limit) else { return };
        let score = target.weights.score(price.cycles, price.code_size);
        if best.is_none() || score < limit {
            (best, limit) = (Some(facts.tile(&pricer.vectorization, unroll, price)), score);
        }
    });
    let mut best = best.expect("scalar loops always fit");
    if let Some(side) = target.matrix_side(facts.body) {
        return facts.matrix_tile(&best.schedule, side).unwrap_or(best);
    }
    if !target.capabilities.out_of_order && !facts.is_reduction() {
        dsp::fill_packets(&mut best.schedule, &facts.loops, facts.body, &facts.reads, &facts.choosing);
    }
    best
}

/// The register tile of a schedule that is already decided, with its price.
pub(super) fn of_schedule(graph: &Graph, nest: &Nest, target: &Target, schedule: &NestSchedule) -> RegisterTile {
    let Some(facts) = facts(graph, nest, target) else { return pad_tile(&graph[nest.head], target) };
    let mut vectorization = facts.vectorization(schedule.vector, schedule.lanes);
    for (is_packed, family) in vectorization.is_packed.iter_mut().zip(&facts.families) {
        *is_packed &= schedule.pack.contains(&family.members[0]);
    }
    let mut pricer = Pricer::new(&facts, vectorization);
    let price = pricer.price(&schedule.unroll, f64::INFINITY).expect("there is no limit");
    facts.tile(&pricer.vectorization, &schedule.unroll, price)
}

/// The register tiles that fit, from the fewest cycles to the most. Of those that differ only in how far they unroll a
/// reduction loop, it gives the best.
pub(super) fn ranked(graph: &Graph, nest: &Nest, target: &Target) -> Vec<RegisterTile> {
    let Some(facts) = facts(graph, nest, target) else { return Vec::new() };
    let mut tiles = Vec::new();
    facts.for_each_candidate(|pricer, unroll| {
        tiles.extend(pricer.price(unroll, f64::INFINITY).map(|price| facts.tile(&pricer.vectorization, unroll, price)));
    });
    tiles.sort_by(|a, b| a.cycles_per_point.total_cmp(&b.cycles_per_point));
    let shape = |RegisterTile { schedule, .. }: &RegisterTile| {
        (schedule.vector.map(|vector| (vector, schedule.step(vector))), schedule.unroll[..facts.rank].to_vec())
    };
    tiles.into_iter().unique_by(shape).collect()
}

impl Facts<'_> {
    /// A schedule's tile, grown to two tiles of the matrix unit side by side. Those have registers of their own.
    fn matrix_tile(&self, schedule: &NestSchedule, side: i64) -> Option<RegisterTile> {
        let vector = schedule.vector.filter(|&vector| vector < self.rank && schedule.lanes == side)?;
        let row = (0..self.rank).rfind(|&dim| dim != vector && self.loops[dim] > 1)?;
        (*self.loops[self.rank..].last()? >= side).then_some(())?;
        let mut unroll = vec![1; self.loops.len()];
        (unroll[row], unroll[vector]) = (side.min(self.loops[row]), (self.loops[vector] / side).clamp(1, 2));
        let mut pricer = Pricer::new(self, self.vectorization(Some(vector), side));
        let price = pricer.price(&unroll, f64::INFINITY)?;
        Some(self.tile(&pricer.vectorization, &unroll, price))
    }

    fn tile(&self, vectorization: &Vectorization, unroll: &[i64], price: Price) -> RegisterTile {
        let mut schedule = NestSchedule::plain(vectorization.vector, vectorization.lanes, unroll.to_vec());
        let packed = self.families.iter().zip(&vectorization.is_packed).filter(|(_, is_packed)| **is_packed);
        schedule.pack.extend(packed.flat_map(|(family, _)| &family.members));
        schedule.pack.sort_unstable();
        let cycles_per_point = price.cycles / self.node.points().max(1.0);
        let panels = Read::in_panels(&self.reads, &schedule, &self.loops);
        RegisterTile { schedule, cycles_per_point, code_size: price.code_size, reads: Rc::clone(&self.reads), panels }
    }
}

/// A pad fills and copies whole rows, two vectors at a time.
fn pad_tile(node: &Node<Tensor>, target: &Target) -> RegisterTile {
    let (element, rank) = (node.elements[0], node.shape.len());
    let has_lanes = if target.capabilities.all_lane_types {
        element.bits() > 1
    } else {
        dsp::is_integer_lane(element) || (target.float_lanes && element == Scalar::F32)
    };
    let vector = rank.checked_sub(1).filter(|_| has_lanes);
    let lanes = if vector.is_some() { target.lanes(element) } else { 1 };
    let unroll = (0..rank).map(|dim| if Some(dim) == vector { 2 } else { 1 }).collect();
    let schedule = NestSchedule::plain(vector, lanes, unroll);
    RegisterTile {
        schedule,
        cycles_per_point: 1.0 / lanes as f64,
        code_size: PAD_SIZE,
        reads: Rc::new([]),
        panels: Vec::new(),
    }
}
