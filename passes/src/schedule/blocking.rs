//! Blocking a reduction and packing its operands, as the matmul of GotoBLAS and BLIS does. Both follow from the size of
//! the cache tile.
//!
//! Take a matmul whose register tile is 64 floats wide. It reads a thin column of the right operand, 256 bytes from each
//! row, and the next rows of results read the same column again. As it lies in memory, that column wastes TLB entries
//! and cache sets, so it is first copied into a dense buffer: it is packed. If the copies of a cache tile would not fit
//! in L2, the reduction runs in blocks of as many rows as do fit.

use num_integer::div_ceil;

use super::registers::{Read, RegisterTile};
use super::{FusionGroup, Nest, NestSchedule, PAGE_BYTES, Span};
use crate::Target;
use crate::graph::Graph;

/// The most streams that the hardware prefetcher follows well at once.
const MAX_STREAMS: i64 = 8;
/// A product whose few rows are all in one tile takes more streams, since it loads and stores its accumulators for each block.
/// The second number is for an operand from beyond L3, which the code then prefetches.
const ROWS_OF_A_PRODUCT: [i64; 2] = [32, 16];
/// The share of L2 that a copy may fill, if it is to stay there from one tile to the next.
const MAX_KEPT_SHARE: f64 = 0.4;
/// An operand that fewer register tiles read is not worth a copy.
const MIN_PASSES_TO_PACK: i64 = 3;
/// For an operand that is used more often than this, the wait for memory does not matter.
const MAX_USES_TO_PREFETCH: i64 = 1024;

/// The part of a [`NestSchedule`] that depends on the cache tile.
pub(super) struct Blocking {
    pub block: Option<i64>,
    pub pack: Vec<usize>,
    pub prefetch: bool,
    pub overlap: bool,
}

impl Blocking {
    pub fn of(schedule: &NestSchedule) -> Self {
        let &NestSchedule { block, prefetch, overlap, .. } = schedule;
        Self { block, pack: schedule.pack.clone(), prefetch, overlap }
    }

    pub fn with_registers(self, registers: &NestSchedule) -> NestSchedule {
        let Self { block, pack, prefetch, overlap } = self;
        NestSchedule { block, pack, prefetch, overlap, ..registers.clone() }
    }

    /// For a nest whose loops cover `spans` in each cache tile.
    pub fn choose(
        graph: &Graph,
        target: &Target,
        group: &FusionGroup,
        nest: &Nest,
        tile: &RegisterTile,
        spans: &[Span],
    ) -> Self {
        let (node, schedule, mut chosen) = (&graph[nest.head], &tile.schedule, Self::of(&tile.schedule));
        let (rank, last) = (node.shape.len(), spans.len().saturating_sub(1));
        let Some(vector) = schedule.vector.filter(|&vector| vector < rank && rank < spans.len()) else { return chosen };
        let (length, mut block, mut prefetches_rows) = (spans[rank].longest(), i64::MAX, false);
        for (number, read) in tile.reads.iter().enumerate().filter(|(_, read)| read.is_packable(Some(vector), rank)) {
            let unused = || (0..rank).filter(|&dim| !read.uses(dim));
            let passes: i64 = unused().map(|dim| trips(spans[dim], schedule.step(dim))).product();
            let row_bytes = read.stride(last).unwrap_or(PAGE_BYTES).abs() * read.element_bytes;
            let is_thin_column = row_bytes > schedule.step(vector) * read.element_bytes
                && bytes_spanned(read, spans) > target.cache_bytes[0] as f64 / 2.0;
            if is_thin_column && passes >= MIN_PASSES_TO_PACK && read.uses(last) && !chosen.pack.contains(&number) {
                chosen.pack.push(number);
            }
            let is_packed = chosen.pack.contains(&number);
            if is_packed || passes >= MIN_PASSES_TO_PACK {
                // Even smaller weights come from afar, since the other layers have run since their last use.
                let is_far = match is_packed {
                    true => read.tensor_bytes > target.cache_bytes[1],
                    false => tile.panels.contains(&number) && 2 * read.tensor_bytes > target.cache_bytes[1],
                };
                chosen.prefetch |= is_far
                    && target.capabilities.prefetching
                    && unused().map(|dim| spans[dim].longest()).product::<i64>() <= MAX_USES_TO_PREFETCH
                    && !group.members.contains_key(&node.operands[read.operand].node);
                // What is prefetched needs as much room as the copy, unless the next tiles use the same copy.
                // That counts only for a single matrix, since a smaller tile would be the better cure for several.
                let is_kept = unused().any(|dim| spans[dim].counter.is_some())
                    && (0..rank).all(|dim| dim == vector || !read.uses(dim) || spans[dim].longest() == 1)
                    && bytes_read(read, spans) <= MAX_KEPT_SHARE * target.cache_bytes[1] as f64;
                let room = target.cache_bytes[1] / if chosen.prefetch && is_packed && !is_kept { 4 } else { 2 };
                block = block.min((length as f64 * room as f64 / bytes_read(read, spans)) as i64);
            } else if read.has_panels(vector) && schedule.has_one_row(rank) {
                // The panels of narrow weights are so short that the hardware prefetcher is always starting anew.
                let of_a_tile = read.tensor_bytes / node.shape[vector].max(1) * schedule.step(vector);
                chosen.prefetch |= target.capabilities.prefetching && 8 * of_a_tile <= target.cache_bytes[1];
            } else if is_thin_column && spans[vector].longest() > schedule.step(vector) {
                // It is read about once, so it is streamed, a few rows at a time. The prefetcher cannot tell rows
                // within a page apart, so a plain reduction takes those one by one.
                let has_few_rows = unused().all(|dim| spans[dim].longest() == node.shape[dim])
                    && unused().any(|dim| node.shape[dim] > 1)
                    && target.capabilities.prefetching;
                let is_beyond_l3 = 2 * read.tensor_bytes > target.cache_bytes[2];
                let rows = match () {
                    () if tile.reads.len() == 1 && row_bytes < PAGE_BYTES => 1,
                    () if has_few_rows => ROWS_OF_A_PRODUCT[usize::from(is_beyond_l3)],
                    () => MAX_STREAMS,
                };
                block = block.min(rows / spans[rank + 1..].iter().map(|span| span.longest().max(1)).product::<i64>());
                prefetches_rows |=
                    has_few_rows && is_beyond_l3 && !group.members.contains_key(&node.operands[read.operand].node);
            }
        }
        chosen.pack.sort_unstable();
        // The matrix unit's sums go through memory at each end of a block.
        let side = node.body().and_then(|body| target.matrix_side(body)).filter(|_| rank == last);
        block = block.max(side.map_or(0, |side| side * side));
        if block < length {
            let (step, blocks) = (side.unwrap_or(schedule.step(rank)), div_ceil(length, block.max(1)));
            chosen.block = Some(div_ceil(div_ceil(length, blocks), step) * step).filter(|&block| block < length);
        }
        chosen.prefetch |= prefetches_rows && chosen.block.is_some();
        chosen
    }
}

/// The iterations of a loop over a span.
pub(super) fn trips(span: Span, step: i64) -> i64 {
    if step == 1 { span.longest() } else { (span.longest() + step - 1) / step }
}

/// The spans of the loops that a read depends on.
pub(super) fn used_spans<'a>(read: &'a Read, spans: &'a [Span]) -> impl Iterator<Item = &'a Span> + Clone {
    spans.iter().enumerate().filter(|(dim, _)| read.uses(*dim)).map(|(_, span)| span)
}

/// The size of a read's packed copy.
pub(super) fn bytes_read(read: &Read, spans: &[Span]) -> f64 {
    used_spans(read, spans).map(|span| span.longest().max(1) as f64).product::<f64>() * read.element_bytes as f64
}

/// The distance from the first byte of a read to its last.
fn bytes_spanned(read: &Read, spans: &[Span]) -> f64 {
    let reach =
        |dim: usize| read.stride(dim).unwrap_or(PAGE_BYTES).abs() as f64 * (spans[dim].longest() - 1).max(0) as f64;
    ((0..spans.len()).map(reach).sum::<f64>() + 1.0) * read.element_bytes as f64
}
