//! The register tiles that are worth pricing.

use itertools::{Itertools, iproduct};
use num_integer::div_ceil;

use super::facts::{Facts, Family, MAX_CHOICES, MIN_REUSE_TO_PACK, Read};
use super::price::Pricer;
use crate::schedule::{MAX_INTERLEAVED, dsp, lane_stride};

/// The vectors in a row of a tile.
const WIDTHS: [i64; 6] = [1, 2, 3, 4, 6, 8];
/// A row of accumulators up to this long may also cover its whole loop.
const MAX_WHOLE_ROW: i64 = 24;
/// The rows of a tile, along one loop and along each of two.
const HEIGHTS: [i64; 11] = [2, 3, 4, 5, 6, 7, 8, 12, 14, 16, 32];
const HEIGHTS_OF_A_PAIR: [i64; 5] = [2, 3, 4, 5, 6];
/// How far the last reduction loop is unrolled. Up to the limit, it may also be unrolled whole.
const DEPTHS: [i64; 3] = [1, 2, 4];
const MAX_DEPTH: i64 = 16;

impl Facts<'_> {
    /// Gives `visit` the unroll counts of each register tile that fits, with what prices it. Scalar code comes first.
    pub fn for_each_candidate(&self, mut visit: impl FnMut(&mut Pricer, &[i64])) {
        let mut unroll = vec![1; self.loops.len()];
        visit(&mut Pricer::new(self, self.vectorization(None, 1)), &unroll);
        for vector in self.vector_loops() {
            let (heights, depths, all_lanes) = (self.heights(vector), self.depths(vector), self.lane_counts(vector));
            // A whole row of accumulators lets a reduction of columns read its input in order.
            let whole = div_ceil(self.loops[vector], all_lanes[0]);
            let is_extra = self.is_reduction() && whole <= MAX_WHOLE_ROW && !WIDTHS.contains(&whole);
            for lanes in all_lanes {
                let mut pricer = Pricer::new(self, self.vectorization(Some(vector), lanes));
                let widths = WIDTHS.into_iter().chain(is_extra.then_some(whole));
                for width in widths.filter(|width| (width - 1) * lanes < self.loops[vector]) {
                    for rows in &heights {
                        unroll.fill(1);
                        rows.iter().for_each(|&(dim, height)| unroll[dim] = height);
                        unroll[vector] = width;
                        let last = unroll.len() - 1;
                        for &depth in &depths {
                            unroll[last] = depth.unwrap_or(unroll[last]);
                            // The depths rise, and so does the need for registers.
                            if unroll[last] > MAX_DEPTH || !pricer.fits(&unroll) {
                                break;
                            }
                            visit(&mut pricer, &unroll);
                        }
                    }
                }
            }
        }
    }

    /// The loops whose iterations could be the lanes of vectors.
    fn vector_loops(&self) -> impl Iterator<Item = usize> {
        // Lanes along a reduction loop are partial results, so the reduction must allow regrouping.
        let count = if self.body.combiners().is_some() { self.loops.len() } else { self.rank };
        let capabilities = self.target.capabilities;
        let has_types = capabilities.all_lane_types || dsp::fits_lanes(self.body, self.target.float_lanes);
        let innermost = (0..self.rank).rfind(|&dim| self.loops[dim] > 1);
        let is_promising = move |&dim: &usize| {
            let is_near = |read: &Read| read.stride(dim).is_none_or(|stride| (1..=4).contains(&stride.abs()));
            match capabilities.gathers {
                true => Some(dim) == innermost || self.pays_to_transpose(dim) || self.reads.iter().any(is_near),
                false => self.needs_no_gather(dim),
            }
        };
        let shortest = if capabilities.partial_vectors { 2 } else { dsp::MIN_LANES };
        (0..count).filter(move |&dim| has_types && self.loops[dim] >= shortest).filter(is_promising)
    }

    /// Whether the result's rows fill vectors poorly, and packing could put loop `dim` into them instead. That is so
    /// for the filters of a convolution whose channels come before its pixels.
    fn pays_to_transpose(&self, dim: usize) -> bool {
        let lanes = (self.target.vector_bytes / self.widest_bytes).max(1);
        let is_copied_once = |(family, read): (&Family, &Read)| {
            let elements = read.tensor_bytes as f64 / read.element_bytes as f64;
            family.reuse >= MIN_REUSE_TO_PACK && self.node.points() <= family.reuse as f64 * elements
        };
        dim < self.rank
            && self.is_reduction()
            && self.node.shape.iter().rfind(|&&size| size > 1).is_some_and(|&row| row < 8 * lanes && row % lanes != 0)
            && self.first_reads().filter(|(_, read)| read.uses(dim)).all(is_copied_once)
    }

    /// Whether the lanes along a loop lie close together in the results and in all that is read.
    fn needs_no_gather(&self, dim: usize) -> bool {
        let lanes = self.lane_counts(dim)[0];
        let is_near = |(_, read): (&Family, &Read)| {
            lane_stride(&read.position, dim, lanes, &self.loops).is_some_and(|stride| (-1..=4).contains(&stride))
        };
        let turns = self.node.shape.iter().skip(dim + 1).fold(1i64, |turns, &size| turns.saturating_mul(size));
        (turns == 1 || (!self.is_reduction() && (2..=MAX_INTERLEAVED).contains(&turns)))
            && self.first_reads().all(is_near)
    }

    fn lane_counts(&self, vector: usize) -> Vec<i64> {
        if !self.target.capabilities.partial_vectors {
            return vec![self.target.lanes(dsp::narrowest(self.body))];
        }
        let full = (self.target.vector_bytes / self.widest_bytes).max(1);
        // Narrow results are packed from several registers at once.
        let narrowest = self.node.elements.iter().map(|element| element.bytes()).min().unwrap_or(self.widest_bytes);
        let wide = if self.is_reduction() { full } else { full * (self.widest_bytes / narrowest).clamp(1, 4) };
        let most = (self.loops[vector] as u64).next_power_of_two() as i64;
        [full.min(most), wide.min(most)].into_iter().dedup().collect()
    }

    /// The ways to unroll parallel loops other than the vector loop. Each is a list of loops with their counts.
    fn heights(&self, vector: usize) -> Vec<Vec<(usize, i64)>> {
        let rows = (0..self.rank).rev().filter(|&dim| self.loops[dim] > 1).take(3).filter(|&dim| dim != vector);
        let choices = |heights: &'static [i64]| {
            iproduct!(rows.clone(), heights.iter().copied()).filter(|&(row, height)| height <= self.loops[row])
        };
        let mut all = vec![Vec::new()];
        let choosing = self.choosing.iter().filter(|&&dim| dim != vector).map(|&dim| (dim, self.loops[dim]));
        all.extend(choosing.clone().map(|whole| vec![whole]));
        let pairs = choosing.array_combinations().filter(|[a, b]| a.1 * b.1 <= MAX_CHOICES);
        all.extend(pairs.map(Vec::from));
        all.extend(choices(&HEIGHTS).map(|choice| vec![choice]));
        // With lanes along the reduction, each operand's loads are shared only along a loop of the other.
        if vector >= self.rank && self.reads.len() > 1 {
            all.extend(choices(&HEIGHTS_OF_A_PAIR).array_combinations().filter(|[a, b]| a.0 != b.0).map(Vec::from));
        }
        all
    }

    /// The counts for the last loop in rising order, or `None` if it is no reduction loop that is free to choose.
    fn depths(&self, vector: usize) -> Vec<Option<i64>> {
        let Some(&length) = self.loops.last().filter(|_| vector < self.rank && self.is_reduction()) else {
            return vec![None];
        };
        DEPTHS.into_iter().filter(|&depth| depth < length).chain([length.max(1)]).map(Some).collect()
    }
}
