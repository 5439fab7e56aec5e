//! The cycles and the code size of a loop nest with a given register tile.
//!
//! An iteration of the innermost loop takes as long as its busiest unit needs: the vector ops, the loads, the stores,
//! the chain of updates to one accumulator, or the wait for L2. LLVM's `llvm-mca` bounds a loop in the same way.
//!
//! A loop that its step does not divide gets a second copy of the body for the remainder. With a tile of 4 × 32, a nest
//! of 10 × 40 has four such variants: 4 × 32 (run twice), 4 × 8 (twice), 2 × 32 and 2 × 8. Each is priced by itself.
//!
//! The search prices thousands of tiles for a convolution, so nothing here allocates.

use super::facts::{Facts, Family, Read, Vectorization};
use crate::schedule::{LaneAccess, MAX_INTERLEAVED, PAGE_BYTES};

/// A larger body is never unrolled.
const MAX_UNROLLED_TERMS: i64 = 1200;
const FEW_STREAMS: i64 = 4;
/// L1 holds this many cache lines whose addresses are equal within a page.
const L1_WAYS: i64 = 8;
const CACHE_LINE_BYTES: f64 = 64.0;
/// The machine ops that put one gathered lane into a vector, and those for each division in its address.
const GATHER_OPS: [f64; 2] = [2.5, 4.0];
/// The generated ops of a load or store with its address, and those of a loop or a branch.
pub(super) const ACCESS_SIZE: f64 = 2.0;
const LOOP_SIZE: f64 = 6.0;

#[derive(Clone, Copy, Default)]
pub(super) struct Price {
    pub cycles: f64,
    /// About how many ops are generated.
    pub code_size: f64,
}

/// One iteration of an innermost loop.
#[derive(Default)]
struct BodyFeatures {
    ops: f64,
    loads: f64,
    stores: f64,
    /// The updates of one accumulator, which wait for each other.
    chain: f64,
    /// The cycles of the loads that cannot come from L1.
    waiting: f64,
    /// The same for the operand of a matmul that each row of register tiles reads again.
    panel_waiting: f64,
    code_size: f64,
}

/// How a register tile divides a loop.
#[derive(Clone, Copy)]
struct Division {
    step: i64,
    whole_steps: i64,
    remainder: i64,
}

impl Division {
    fn trips(self) -> f64 {
        (self.whole_steps + i64::from(self.remainder > 0)) as f64
    }
}

/// Prices the register tiles of one vectorisation of a loop nest.
pub(super) struct Pricer<'a> {
    facts: &'a Facts<'a>,
    pub vectorization: Vectorization,
    divisions: Vec<Division>,
    /// The variant that is being priced: its iterations of each loop, or its vectors along the vector loop.
    counts: Vec<i64>,
    offsets: Vec<i64>,
}

impl<'a> Pricer<'a> {
    pub fn new(facts: &'a Facts<'a>, vectorization: Vectorization) -> Self {
        Self { facts, vectorization, divisions: Vec::new(), counts: vec![1; facts.loops.len()], offsets: Vec::new() }
    }

    /// Whether a tile is small enough to generate, and fits in the registers.
    pub fn fits(&self, unroll: &[i64]) -> bool {
        let is_free = |dim: usize| self.facts.choosing.contains(&dim) && unroll[dim] == self.facts.loops[dim];
        let copies: i64 = (0..unroll.len()).filter(|&dim| !is_free(dim)).map(|dim| unroll[dim]).product();
        copies == 1
            || (copies * self.facts.body.terms().len() as i64 <= MAX_UNROLLED_TERMS
                && self.registers(unroll) < self.facts.target.registers + i64::from(self.may_use_all_registers(unroll)))
    }

    /// LLVM usually needs a spare register, but not for a contraction whose steps it cannot overlap. Of 16 registers,
    /// the last one allows a tile of 4 rows by 3 vectors, which suits the 7 or 28 pixels of an image's row.
    fn may_use_all_registers(&self, unroll: &[i64]) -> bool {
        let Facts { rank, target, reads, temporaries, .. } = self.facts;
        let is_plain_contraction = reads.len() == 2 && *temporaries == 1 && unroll[*rank..].iter().all(|&it| it == 1);
        is_plain_contraction && target.registers == 16 && self.vectorization.vector.is_some_and(|dim| dim < *rank)
    }

    /// The price of the whole nest. It gives up as soon as the score is above `limit`.
    pub fn price(&mut self, unroll: &[i64], limit: f64) -> Option<Price> {
        let (Facts { rank, loops, target, .. }, Vectorization { vector, lanes, .. }) =
            (self.facts, &self.vectorization);
        let (vector, lanes) = (*vector, *lanes);
        // A bit for each loop that has both whole steps and a remainder.
        let mut uneven = 0u64;
        self.divisions.clear();
        for (dim, (&size, &count)) in loops.iter().zip(unroll).enumerate() {
            let step = if vector == Some(dim) { count * lanes } else { count };
            let (whole_steps, remainder) = if step == 1 { (size, 0) } else { (size / step, size % step) };
            uneven |= u64::from(whole_steps > 0 && remainder > 0) << dim;
            self.divisions.push(Division { step, whole_steps, remainder });
        }
        let mut price = Price { cycles: self.cycles_around_body(unroll), code_size: 0.0 };
        // The variants are the subsets of the uneven loops that are in their remainder. The costliest is the empty one.
        let mut in_remainder = 0u64;
        loop {
            let (mut iterations, mut last_lanes) = (1.0, 0);
            for (dim, &Division { step, whole_steps, remainder }) in self.divisions.iter().enumerate() {
                let is_short = in_remainder >> dim & 1 == 1 || (whole_steps == 0 && remainder > 0);
                iterations *= if is_short { 1.0 } else { whole_steps as f64 };
                self.counts[dim] = match (vector == Some(dim), is_short) {
                    (true, true) => {
                        last_lanes = remainder % lanes;
                        (remainder + lanes - 1) / lanes
                    }
                    (true, false) => unroll[dim],
                    (false, _) => {
                        if is_short {
                            remainder
                        } else {
                            step
                        }
                    }
                };
            }
            let body = self.body_features(last_lanes);
            price.cycles += iterations * self.cycles_of(&body);
            price.code_size += body.code_size + LOOP_SIZE;
            if self.facts.is_reduction() && in_remainder >> rank == 0 {
                price.code_size += self.size_around_body();
            }
            if target.weights.score(price.cycles, price.code_size) > limit {
                return None;
            }
            if in_remainder == uneven {
                return Some(price);
            }
            in_remainder = in_remainder.wrapping_sub(uneven) & uneven;
        }
    }

    fn cycles_of(&self, &BodyFeatures { ops, loads, stores, chain, waiting, panel_waiting, .. }: &BodyFeatures) -> f64 {
        let weights = &self.facts.target.weights;
        let is_float = self.facts.node.elements.iter().any(|element| element.is_float());
        let latency = if is_float { weights.float_latency_cycles } else { weights.integer_latency_cycles };
        let units = (ops * weights.op_cycles).max(loads * weights.load_cycles).max(stores * weights.store_cycles);
        units.max(chain * latency).max(waiting + panel_waiting)
            + (ops + loads + stores) * weights.instruction_cycles
            + waiting * weights.stream_exposed_share
            + panel_waiting * weights.panel_exposed_share
            + weights.iteration_cycles
    }

    /// Results that are computed apart. Along a reduction loop, each vector has partial results of its own.
    fn accumulators(&self, counts: &[i64]) -> i64 {
        let (rank, results) = (self.facts.rank, self.facts.node.elements.len() as i64);
        let parts = self.vectorization.vector.filter(|&vector| vector >= rank).map_or(1, |vector| counts[vector]);
        counts[..rank].iter().product::<i64>() * parts * results
    }

    /// The accumulators, the vectors that every row of the tile uses, and temporaries.
    fn registers(&self, unroll: &[i64]) -> i64 {
        let Facts { rank, target, reads, .. } = self.facts;
        let Some(vector) = self.vectorization.vector.filter(|_| self.facts.is_reduction()) else { return 0 };
        let mut needed = self.accumulators(unroll);
        if !target.capabilities.partial_vectors {
            needed *= self.vectorization.lanes * self.facts.widest_bytes / target.vector_bytes;
        }
        if let Some(row) = (0..*rank).find(|&dim| dim != vector && unroll[dim] > 1) {
            for read in reads.iter().filter(|read| read.uses(vector) && !read.uses(row)) {
                let others = (0..*rank).filter(|&dim| dim != vector && read.uses(dim));
                needed += others.map(|dim| unroll[dim]).product::<i64>() * unroll[vector];
            }
        }
        // LLVM starts one step of an unrolled reduction before the last has ended, if it believes that it has room.
        let is_unrolled = (*rank..unroll.len()).any(|dim| dim != vector && unroll[dim] > 1);
        let overlap = is_unrolled && target.capabilities.out_of_order && target.registers >= 32;
        needed + self.facts.temporaries + i64::from(overlap)
    }

    /// The variant in `self.counts`. Its last vector has `last_lanes` lanes, or all of them if that is 0.
    fn body_features(&mut self, last_lanes: i64) -> BodyFeatures {
        let (facts, Vectorization { vector, lanes, .. }) = (self.facts, &self.vectorization);
        let (vector, lanes, mut body) = (*vector, *lanes, BodyFeatures::default());
        for work in &self.vectorization.work {
            let (mut copies, mut is_folded) = (1, work.folded_by != 0);
            for (dim, count) in self.counts.iter().enumerate() {
                copies *= if work.loops >> dim & 1 == 1 { *count } else { 1 };
                is_folded &= work.folded_by >> dim & 1 == 0 || *count == facts.loops[dim];
            }
            if !is_folded {
                body.ops += copies as f64 * work.ops / self.steps_served(|dim| work.loops >> dim & 1 == 1);
                body.code_size += copies as f64 * work.code_size;
            }
        }
        // A short vector is joined from a load for each power of two in it.
        let joins = match vector.filter(|_| facts.target.capabilities.partial_vectors) {
            Some(vector) => f64::from(last_lanes.count_ones().saturating_sub(1)) / self.counts[vector] as f64,
            None => 0.0,
        } * facts.target.weights.joined_load_share;
        for (number, family) in facts.families.iter().enumerate() {
            let (read, is_packed) = (&facts.reads[family.members[0]], self.vectorization.is_packed[number]);
            let counts =
                self.counts.iter().enumerate().map(|(dim, &count)| if vector == Some(dim) { 1 } else { count });
            let access = match is_packed {
                true => LaneAccess::Contiguous,
                false => LaneAccess::of(&read.position, self.vectorization.lane_strides[number], lanes, counts),
            };
            let registers = facts.registers_of(lanes, read.element_bytes);
            let (loads, ops) = match access {
                LaneAccess::Uniform => (1.0, 0.0),
                LaneAccess::Contiguous => (registers + joins, 2.0 * joins),
                LaneAccess::Strided(stride) => (stride.abs() as f64 * registers, 2.0 * stride.abs() as f64 * registers),
                LaneAccess::Transposed(_) => (registers, f64::from(lanes.ilog2()) * registers),
                LaneAccess::Gathered => {
                    (lanes as f64, lanes as f64 * (GATHER_OPS[0] + GATHER_OPS[1] * read.position.divisions() as f64))
                }
            };
            let addresses = self.addresses(&family.members);
            let steps = self.steps_served(|dim| read.uses(dim));
            body.loads += addresses * loads / steps;
            body.ops += addresses * ops / steps + 2.0 * family.divisions;
            body.code_size += addresses * (ACCESS_SIZE * loads + ops) + 2.0 * family.divisions;
            if family.is_stream && facts.target.capabilities.prefetching {
                // Of reads that are close together, only the first waits.
                let first = if family.members.len() == 1 { addresses } else { self.addresses(&family.members[..1]) };
                let first = first / steps;
                if access == LaneAccess::Contiguous && family.reuse > 1 && read.is_packable(vector, facts.rank) {
                    let (bytes, weights) = (first * (lanes * read.element_bytes) as f64, &facts.target.weights);
                    body.panel_waiting += bytes * weights.stream_cycles_per_byte * weights.panel_stream_factor;
                } else {
                    body.waiting += first * self.wait(family, read, access);
                }
            }
        }
        if facts.is_reduction() {
            let in_sequence = (facts.rank..self.counts.len()).filter(|&dim| vector != Some(dim));
            body.chain = in_sequence.map(|dim| self.counts[dim]).product::<i64>() as f64;
        } else if let Some(turns) = self.interleaved_results() {
            body.stores = self.counts.iter().product::<i64>() as f64 * facts.node.elements.len() as f64;
            body.ops += body.stores * turns.min(4) as f64;
            body.code_size += ACCESS_SIZE * body.stores;
        } else {
            body.stores = self.counts.iter().product::<i64>() as f64 * self.stores_of_a_result();
            body.code_size += ACCESS_SIZE * body.stores;
        }
        body
    }

    /// How many steps in a row share a value that depends on the given loops. LLVM hoists it out of the others.
    fn steps_served(&self, depends: impl Fn(usize) -> bool) -> f64 {
        let unused = (self.facts.rank + 1..self.counts.len()).rev().take_while(|&dim| !depends(dim));
        unused.map(|dim| self.divisions[dim].trips().max(1.0)).product()
    }

    /// The different addresses at which some reads of one family land in the variant. Equal ones share a load.
    fn addresses(&mut self, members: &[usize]) -> f64 {
        let (reads, Vectorization { vector, lanes, .. }) = (&self.facts.reads, &self.vectorization);
        let read = &reads[members[0]];
        // Through a division, the addresses are taken never to meet. A large prime stands for such a stride.
        let stride = |dim: usize| {
            read.stride(dim).unwrap_or(1_000_003 + dim as i64) * if *vector == Some(dim) { *lanes } else { 1 }
        };
        let unrolled = || self.counts.iter().copied().enumerate().filter(|&(dim, count)| count > 1 && read.uses(dim));
        // Usually each loop steps over all that the loops with shorter strides reach, and no two addresses are equal.
        let (mut points, mut are_distinct) = (1, members.len() == 1);
        for (dim, count) in unrolled() {
            let shorter = unrolled().filter(|&(other, _)| other != dim && stride(other).abs() <= stride(dim).abs());
            are_distinct &= shorter.map(|(other, n)| (n - 1) * stride(other).abs()).sum::<i64>() < stride(dim).abs();
            points *= count;
        }
        if are_distinct {
            return points as f64;
        }
        self.offsets.clear();
        self.offsets.extend(members.iter().map(|&member| reads[member].position.offset()));
        for (dim, count) in unrolled() {
            let (known, stride) = (self.offsets.len(), stride(dim));
            for step in 1..count {
                for at in 0..known {
                    self.offsets.push(self.offsets[at] + step * stride);
                }
            }
        }
        self.offsets.sort_unstable();
        self.offsets.dedup();
        self.offsets.len() as f64
    }

    /// The cycles that each load of a stream takes, given that it cannot come from L1.
    fn wait(&self, family: &Family, read: &Read, access: LaneAccess) -> f64 {
        let Some(vector) = self.vectorization.vector else { return 0.0 };
        let (facts, counts, weights) = (self.facts, &self.counts, &self.facts.target.weights);
        let pitch = |dim: usize| read.stride(dim).unwrap_or(0).abs() * read.element_bytes;
        let rows = (0..facts.rank).filter(|&dim| dim != vector && counts[dim] > 1 && pitch(dim) > 0);
        let rows = rows.map(|dim| (counts[dim], pitch(dim))).max();
        let lane_pitch = if access == LaneAccess::Contiguous { read.element_bytes } else { pitch(vector) };
        let bytes = self.vectorization.lanes * lane_pitch;
        let cycles = bytes as f64 * weights.stream_cycles_per_byte;
        match access {
            // The rows evict each other before the rest of each cache line is used.
            LaneAccess::Uniform if facts.is_reduction() => {
                let collide = |(count, pitch): (i64, i64)| {
                    count * (1 << pitch.trailing_zeros()).min(PAGE_BYTES) > L1_WAYS * PAGE_BYTES
                };
                if rows.is_some_and(collide) { weights.conflict_cycles } else { 0.0 }
            }
            LaneAccess::Contiguous | LaneAccess::Strided(_) if family.reuse == 1 => {
                let run = counts[vector] * bytes;
                let is_beyond_l3 = 3 * read.tensor_bytes > 2 * facts.target.cache_bytes[2];
                let is_reused = |(family, read): (&Family, &Read)| read.uses(vector) && family.reuse > 1;
                let streams = match rows.filter(|&(_, pitch)| pitch > run) {
                    None => 1.0,
                    Some((_, ..PAGE_BYTES)) => weights.shared_page_streams_factor,
                    Some((..=FEW_STREAMS, _)) if access == LaneAccess::Contiguous && is_beyond_l3 => {
                        weights.few_streams_factor
                    }
                    // One stream would be no faster, since it loads the other operand again for each row.
                    Some(_) if facts.is_reduction() && facts.first_reads().any(is_reused) => 1.0,
                    Some(_) => weights.many_streams_factor,
                };
                let skips = vector < facts.rank && facts.is_reduction() && pitch(counts.len() - 1) > run;
                // After each skip, about one cache line is fetched in vain.
                let skipping = if skips { weights.skipping_stream_factor + CACHE_LINE_BYTES / run as f64 } else { 1.0 };
                cycles * streams * skipping
            }
            LaneAccess::Contiguous if vector >= facts.rank => cycles * weights.reused_stream_factor,
            _ => 0.0,
        }
    }

    /// How many vectors of the variant take turns in memory, if together they leave no gaps.
    fn interleaved_results(&self) -> Option<i64> {
        let after = self.vectorization.vector.filter(|_| self.vectorization.scatters)? + 1;
        let turns = self.counts[after..].iter().product();
        (self.counts[after..] == self.facts.loops[after..] && turns <= MAX_INTERLEAVED).then_some(turns)
    }

    /// The instructions that store one vector of each result. A scattered lane is extracted first.
    fn stores_of_a_result(&self) -> f64 {
        let Vectorization { scatters, lanes, .. } = self.vectorization;
        self.facts.node.elements.len() as f64 * if scatters { 2.0 * lanes as f64 } else { 1.0 }
    }

    /// How often a vector is halved to combine its lanes into one result.
    fn halvings(&self) -> f64 {
        let Vectorization { vector, lanes, .. } = self.vectorization;
        if vector.is_some_and(|vector| vector >= self.facts.rank) { lanes.ilog2().into() } else { 0.0 }
    }

    /// The cycles for packing, for starting loops, and for starting and storing accumulators.
    fn cycles_around_body(&self, unroll: &[i64]) -> f64 {
        let (Facts { rank, node, families, .. }, weights) = (self.facts, &self.facts.target.weights);
        let is_reduction = self.facts.is_reduction();
        let (mut tiles, mut iterations) = (1.0, 1.0);
        for (dim, division) in self.divisions.iter().enumerate() {
            iterations *= division.trips();
            tiles = if dim < *rank { iterations } else { tiles };
        }
        let innermost = self.vectorization.vector.filter(|vector| vector >= rank || !is_reduction);
        let inner_trips = innermost.or(unroll.len().checked_sub(1)).map_or(1.0, |dim| self.divisions[dim].trips());
        let mut cycles = if inner_trips > 1.0 { iterations / inner_trips * weights.loop_cycles } else { 0.0 };
        if !is_reduction {
            return cycles;
        }
        let results = unroll[..*rank].iter().product::<i64>() as f64;
        let finish = self.stores_of_a_result() * weights.store_cycles + self.halvings() * weights.lane_reduction_cycles;
        let start = self.accumulators(unroll) as f64 * weights.accumulator_cycles;
        cycles += tiles * (weights.loop_cycles + start + results * finish);
        for (family, _) in families.iter().zip(&self.vectorization.is_packed).filter(|(_, is_packed)| **is_packed) {
            let elements = family.members.len() as f64 * node.points() / family.reuse as f64;
            cycles += elements * weights.forced_pack_cycles_per_element;
        }
        cycles
    }

    /// The ops that start the variant's accumulators, carry them through the loops, and finish and store the results.
    fn size_around_body(&self) -> f64 {
        let Facts { rank, loops, node, epilogue_size, .. } = self.facts;
        let results = self.counts[..*rank].iter().product::<i64>() as f64;
        let lane_reductions = 2.0 * self.halvings() * node.elements.len() as f64;
        let reduction_loops = (loops.len() - rank) as f64;
        reduction_loops * LOOP_SIZE
            + self.accumulators(&self.counts) as f64 * (1.0 + reduction_loops)
            + results * (lane_reductions + epilogue_size + ACCESS_SIZE * self.stores_of_a_result())
    }
}
