//! The cycles that a group takes with given tile sizes: arithmetic, data movement, and the balance between threads.
//!
//! Blocking and packing follow from the tile sizes, so they are decided here too. The rates are those of recent
//! server cores to within a factor of two, which is enough to rank schedules.

use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;

use itertools::Itertools;
use num_integer::div_ceil;

use super::group::Regions;
use super::registers::{Read, RegisterTile, is_packable};
use super::search::Given;
use super::{FusionGroup, Nest, NestSchedule, Schedule, Span, Storage, Stream, Tiling};
use crate::Target;
use crate::graph::{Graph, NodeIndex, Operation, Tensor};

/// Cycles for each byte that comes from L1, L2, L3 and memory.
const CYCLES_PER_BYTE: [f64; 4] = [0.0, 1.0 / 40.0, 1.0 / 14.0, 1.0 / 5.0];
/// Each jump in a stream from L3 or memory costs as much as this many more bytes, until the prefetcher catches up.
const BYTES_PER_JUMP: f64 = 384.0;
const CYCLES_PER_NEST: f64 = 30.0;
const CYCLES_TO_FORK: f64 = 8000.0;
/// The most streams that the prefetcher follows well at once.
const STREAMS: i64 = 8;
const PAGE: i64 = 4096;
/// For an operand that is used more often than this, the wait for memory does not matter.
const MAX_USES_TO_PREFETCH: i64 = 1024;
/// The rows of a product's other operand arrive in the background, in up to this share of its arithmetic's time.
const STREAMING_SHARE: f64 = 0.2;

/// The share of a wait that prefetching hides.
const HIDDEN_SHARE: f64 = 0.5;
/// Less than this share of the arithmetic does not pay for the instructions. With more, memory is busy as it is.
const HIDDEN_BY_ARITHMETIC: Range<f64> = 0.03..0.7;

pub(super) struct Model<'a> {
    pub graph: &'a Graph,
    pub target: &'a Target,
    pub group: &'a FusionGroup,
    /// One for each nest.
    pub registers: Vec<Rc<RegisterTile>>,
    pub given: &'a Given,
}

/// One choice of tile sizes.
struct Candidate<'a> {
    model: &'a Model<'a>,
    regions: Regions,
    counts: Vec<i64>,
    order: Vec<usize>,
    nests: Vec<NestSchedule>,
    /// The cycles of each tile's waits for memory that arithmetic hides.
    hidden: f64,
}

impl Model<'_> {
    /// The schedule with these tile sizes and its cycles, unless the sizes are not allowed.
    pub fn evaluate(&self, sizes: &[i64]) -> Option<(Schedule, f64)> {
        let regions = self.group.regions(self.graph, sizes)?;
        let mut tiling = Tiling { sizes: sizes.to_vec(), order: Vec::new(), parallel: false };
        let counts = tiling.counts(&self.graph[self.group.root()].shape);
        let nests = itertools::izip!(&self.group.nests, &self.registers, &self.given.nests)
            .map(|(nest, tile, given)| {
                given.clone().unwrap_or_else(|| self.block_and_pack(nest, tile, &regions[&nest.head]))
            })
            .collect_vec();

        // What is packed for one tile serves the next ones too, if they differ only in loops that it does not use.
        let mut moves_pack = vec![false; sizes.len()];
        for (nest, tile, schedule) in itertools::izip!(&self.group.nests, &self.registers, &nests) {
            let spans = schedule.pack.iter().flat_map(|&read| used_spans(&tile.reads[read], &regions[&nest.head]));
            spans.filter_map(|span| span.counter).for_each(|counter| moves_pack[counter] = true);
        }
        let order = self
            .given
            .order
            .clone()
            .unwrap_or_else(|| (0..sizes.len()).sorted_by_key(|&dim| !moves_pack[dim]).collect());
        let mut candidate = Candidate { model: self, regions, counts, order, nests, hidden: 0.0 };
        if let Some((host, hidden)) = candidate.overlap() {
            candidate.nests[host].overlap |= self.given.nests[host].is_none();
            candidate.hidden = if candidate.nests[host].overlap { hidden } else { 0.0 };
        }

        let serial = candidate.cycles(1);
        let shared = match self.target.threads {
            threads if self.target.threads_are_fixed => candidate.cycles(threads),
            // The code may run on a larger machine than this one.
            threads => 0.93 * candidate.cycles(threads) + 0.07 * candidate.cycles(8 * threads),
        };
        tiling.parallel = self.given.parallel.unwrap_or(shared + CYCLES_TO_FORK < serial);
        let cycles = if tiling.parallel { shared + CYCLES_TO_FORK } else { serial };
        Some((Schedule { tiling: Tiling { order: candidate.order, ..tiling }, nests: candidate.nests }, cycles))
    }

    fn block_and_pack(&self, nest: &Nest, tile: &RegisterTile, spans: &[Span]) -> NestSchedule {
        let (mut schedule, rank) = (tile.schedule.clone(), self.graph[nest.head].shape.len());
        let Some(vector) = schedule.vector.filter(|&vector| vector < rank && rank < spans.len()) else {
            return schedule;
        };
        let (length, mut block) = (spans[rank].longest(), i64::MAX);
        for (number, read) in tile
            .reads
            .iter()
            .enumerate()
            .filter(|(_, read)| is_packable(&read.position, Some(vector), rank, spans.len()))
        {
            let bytes = bytes_read(read, spans);
            let passes: i64 = (0..rank)
                .filter(|&dim| !read.position.uses(dim))
                .map(|dim| trips(spans[dim], schedule.step(dim)))
                .product();
            let row = read.position.stride(spans.len() - 1).unwrap_or(PAGE).abs() * read.bytes;
            // A register tile takes a thin column of the operand. Unpacked, that wastes lines, TLB entries and cache sets.
            let is_thin = row > schedule.step(vector) * read.bytes;
            let is_small = bytes_spanned(read, spans) <= self.target.cache_bytes[0] as f64 / 2.0;
            if is_thin
                && !is_small
                && passes >= 3
                && !schedule.pack.contains(&number)
                && read.position.uses(spans.len() - 1)
            {
                schedule.pack.push(number);
            }
            if schedule.pack.contains(&number) || passes >= 3 {
                let uses: i64 =
                    (0..rank).filter(|&dim| !read.position.uses(dim)).map(|dim| spans[dim].longest()).product();
                schedule.prefetch |= schedule.pack.contains(&number)
                    && !self.target.fixed_point
                    && uses <= MAX_USES_TO_PREFETCH
                    && read.tensor_bytes > self.target.cache_bytes[1]
                    && !self.group.members.contains_key(&self.graph[nest.head].operands[read.operand].node);
                // What is prefetched needs as much room as the copy.
                let room = self.target.cache_bytes[1] / if schedule.prefetch { 4 } else { 2 };
                block = block.min((length as f64 * room as f64 / bytes) as i64);
            } else if is_thin && !is_small && spans[vector].longest() > schedule.step(vector) {
                // Used about once, so not worth a copy: stream a few rows at a time instead.
                let inner: i64 = spans[rank + 1..].iter().map(|span| span.longest()).product();
                // The prefetcher cannot tell rows within a page apart, so a plain reduction takes those one by one.
                let is_plain = tile.reads.len() == 1 && row < PAGE;
                block = block.min(if is_plain { 1 } else { STREAMS } / inner);
            }
        }
        schedule.pack.sort_unstable();
        if block < length {
            let (step, blocks) = (schedule.step(rank), div_ceil(length, block.max(1)));
            schedule.block = Some(div_ceil(div_ceil(length, blocks), step) * step).filter(|&block| block < length);
        }
        schedule
    }

    /// Cycles for each byte of a tensor that is not a tile's own.
    fn whole_rate(&self, tensor: Tensor) -> f64 {
        let elements: f64 = self.graph.shape(tensor).iter().map(|&size| size as f64).product();
        // Other tensors share the caches, and another core may have written this one.
        self.rate(2.0 * elements * self.graph.element(tensor).bytes() as f64).max(CYCLES_PER_BYTE[1])
    }

    /// Cycles for each byte of data that is reused after `bytes` of other data.
    fn rate(&self, bytes: f64) -> f64 {
        let level = self.target.cache_bytes.iter().position(|&size| bytes <= 0.7 * size as f64);
        CYCLES_PER_BYTE[level.unwrap_or(3)]
    }
}

impl Candidate<'_> {
    fn cycles(&self, threads: i64) -> f64 {
        let Model { group, registers, .. } = self.model;
        let tiles = (self.counts.iter().map(|&count| count as f64).product::<f64>() / threads as f64).ceil();
        let working_set = self.working_set();
        let (mut cycles, mut background) = (0.0, HashMap::new());
        for (nest, tile, schedule) in itertools::izip!(&group.nests, registers, &self.nests) {
            let arithmetic = self.arithmetic(nest, tile, schedule);
            cycles += arithmetic + self.reuse(nest, tile, schedule, tiles);
            for (_, read) in
                tile.reads.iter().enumerate().filter(|(read, _)| schedule.prefetch && !schedule.pack.contains(read))
            {
                background.insert(
                    (nest.head, self.model.graph[nest.head].operands[read.operand]),
                    STREAMING_SHARE * arithmetic,
                );
            }
        }

        let (graph, mut seen) = (self.model.graph, Vec::new());
        for (&node, member) in &group.members {
            let spans = &self.regions[&node];
            for footprint in
                member.footprints.iter().filter(|footprint| graph[footprint.tensor.node].as_fill().is_none())
            {
                let read = footprint.spans(graph, spans);
                // Through a division the spans are too wide to be of use, but no more is read than there are points.
                let most = if footprint.is_linear() { f64::INFINITY } else { elements(spans) / elements(&read) };
                let bytes = elements(&read) * most.min(1.0) * graph.element(footprint.tensor).bytes() as f64;
                let wait = bytes
                    * match group.members.get(&footprint.tensor.node) {
                        Some(producer) if matches!(producer.storage, Storage::Registers | Storage::Inside(_)) => 0.0,
                        Some(_) => self.model.rate(working_set),
                        None if seen.iter().any(|(tensor, spans): &(Tensor, Vec<Span>)| {
                            *tensor == footprint.tensor
                                && spans.iter().zip(&read).all(|(wide, span)| wide.covers(*span))
                        }) =>
                        {
                            self.model.rate(working_set + bytes)
                        }
                        None => {
                            let sharing = if working_set + bytes <= self.model.target.cache_bytes[1] as f64 {
                                self.sharing(&read, tiles)
                            } else {
                                1.0
                            };
                            seen.push((footprint.tensor, read.clone()));
                            self.global_rate(node, footprint.tensor, &read) / sharing
                        }
                    };
                cycles += wait - 0.9 * background.get(&(node, footprint.tensor)).map_or(0.0, |&time| wait.min(time));
            }
            // A line is read before it is written.
            cycles += 1.5
                * self.result_bytes(node)
                * match member.storage {
                    Storage::Global => self.global_rate(node, node.into(), &spans[..graph[node].shape.len()]),
                    Storage::Scratch => self.model.rate(working_set),
                    Storage::Inside(_) | Storage::Registers => 0.0,
                };
        }
        tiles * (cycles - self.hidden)
    }

    /// The nest that should fetch for the others, and the cycles that this saves in each tile.
    fn overlap(&self) -> Option<(usize, f64)> {
        let Model { graph, target, group, registers, .. } = self.model;
        let fastest = self.order.iter().copied().rfind(|&dim| self.counts[dim] > 1)?;
        (group.nests.len() > 1 && !target.fixed_point).then_some(())?;
        let cycles = itertools::izip!(&group.nests, registers, &self.nests)
            .map(|(nest, tile, schedule)| self.arithmetic(nest, tile, schedule));
        let (host, arithmetic) = cycles.enumerate().max_by(|a, b| a.1.total_cmp(&b.1))?;
        let streams = group.streams(graph, &self.regions, host, fastest);
        let bytes: f64 = streams.iter().map(|stream| stream.bytes(graph)).sum();
        let wait = |stream: &Stream| stream.bytes(graph) * (self.model.whole_rate(stream.tensor) - CYCLES_PER_BYTE[1]);
        let hidden = HIDDEN_SHARE * streams.iter().map(wait).sum::<f64>();
        let fits = 2.0 * bytes + self.working_set() <= target.cache_bytes[1] as f64 / 2.0;
        (fits && self.nests[host].block.is_none() && HIDDEN_BY_ARITHMETIC.contains(&(hidden / arithmetic)))
            .then_some((host, hidden))
    }

    fn result_bytes(&self, node: NodeIndex) -> f64 {
        let results = &self.model.graph[node];
        elements(&self.regions[&node][..results.shape.len()])
            * results.elements.iter().map(|element| element.bytes() as f64).sum::<f64>()
    }

    /// The scratch buffers, which should stay in cache from their writer to their readers.
    fn working_set(&self) -> f64 {
        let scratch = self.model.group.members.iter().filter(|(_, member)| member.storage == Storage::Scratch);
        scratch.map(|(&node, _)| self.result_bytes(node)).sum()
    }

    /// How many tiles in a row on one thread have the same spans.
    fn sharing(&self, spans: &[Span], tiles: f64) -> f64 {
        let inner = self.order.iter().rev().take_while(|&&dim| spans.iter().all(|span| span.counter != Some(dim)));
        inner.map(|&dim| self.counts[dim] as f64).product::<f64>().min(tiles)
    }

    /// Whether `node` is in a nest that prefetches `tensor`, or whose stores to it drain behind that much arithmetic.
    fn hides_jumps(&self, node: NodeIndex, tensor: Tensor) -> bool {
        let Model { graph, group, registers, .. } = self.model;
        itertools::izip!(&group.nests, registers, &self.nests).any(|(nest, tile, schedule)| {
            let is_packed = |&read: &usize| graph[nest.head].operands[tile.reads[read].operand] == tensor;
            let is_own = nest.head == node || nest.epilogue == Some(node);
            is_own && schedule.prefetch && (tensor.node == node || schedule.pack.iter().any(is_packed))
        })
    }

    /// Cycles for each byte that `node` reads or writes in these spans of a whole tensor.
    fn global_rate(&self, node: NodeIndex, tensor: Tensor, spans: &[Span]) -> f64 {
        let (shape, bytes) = (self.model.graph.shape(tensor), self.model.graph.element(tensor).bytes() as f64);
        let partial = spans.iter().zip(shape).rposition(|(span, &size)| span.longest() < size);
        let jumps = partial
            .filter(|&dim| elements(&spans[..dim]) > 1.0 && !self.hides_jumps(node, tensor))
            .map_or(0.0, |dim| BYTES_PER_JUMP / (elements(&spans[dim..]) * bytes));
        self.model.whole_rate(tensor) * (1.0 + jumps)
    }

    fn arithmetic(&self, nest: &Nest, tile: &RegisterTile, schedule: &NestSchedule) -> f64 {
        let (graph, spans) = (self.model.graph, &self.regions[&nest.head]);
        let node = &graph[nest.head];
        if matches!(node.operation, Operation::Pad { .. })
            && self
                .model
                .group
                .members
                .get(&node.operands[0].node)
                .is_some_and(|source| source.storage == Storage::Inside(nest.head))
        {
            return CYCLES_PER_NEST;
        }
        // The register tile's price is for whole loops. Cutting one short adds a last step that is partly idle.
        let sizes = node.loops();
        let busy = |dim: usize, length: i64| {
            let (step, rest) = (schedule.step(dim), length % schedule.step(dim));
            (length - rest) as f64 + if rest == 0 { 0.0 } else { (rest as f64).max(0.75 * step as f64) }
        };
        let points: f64 = (0..spans.len())
            .map(|dim| busy(dim, spans[dim].longest()) * sizes[dim] as f64 / busy(dim, sizes[dim]))
            .product();
        let rows: f64 = (0..node.shape.len())
            .filter(|&dim| schedule.vector != Some(dim))
            .map(|dim| trips(spans[dim], schedule.step(dim)) as f64)
            .product();
        let epilogue =
            nest.epilogue.and_then(|node| graph[node].body()).map_or(0.0, |body| f64::from(body.cost()) / 2.0);
        CYCLES_PER_NEST
            + points * tile.cycles_per_point
            + 4.0 * rows
            + epilogue * elements(&spans[..node.shape.len()]) / schedule.lanes as f64
    }

    /// The cost of packing, of going over an operand once for each register tile, and of accumulators between blocks.
    fn reuse(&self, nest: &Nest, tile: &RegisterTile, schedule: &NestSchedule, tiles: f64) -> f64 {
        let (spans, rank) = (&self.regions[&nest.head], self.model.graph[nest.head].shape.len());
        let Some(reduction) = spans.get(rank) else { return 0.0 };
        let blocks = schedule.block.map_or(1, |block| trips(*reduction, block)) as f64;
        let results = self.result_bytes(nest.head);
        let shape = &self.model.graph[nest.head].shape;
        let is_scattered = schedule.vector.is_some_and(|vector| shape.iter().skip(vector + 1).any(|&size| size > 1));
        let moves = if is_scattered { 1.0 } else { 2.0 / self.model.target.vector_bytes as f64 };
        let mut cycles = (blocks - 1.0) * results * (self.model.rate(2.0 * results) + moves);
        for (number, read) in tile.reads.iter().enumerate() {
            let bytes = bytes_read(read, spans);
            if schedule.pack.contains(&number) {
                let sharing =
                    if blocks == 1.0 { self.sharing(&used_spans(read, spans).collect_vec(), tiles) } else { 1.0 };
                let is_contiguous = schedule.vector.is_some_and(|vector| read.position.stride(vector) == Some(1));
                cycles += bytes * if is_contiguous { 0.06 } else { 0.15 } / sharing;
            }
            // A loop that the read does not use repeats all that is read inside that loop.
            let outermost = (0..rank).find(|&dim| {
                Some(dim) != schedule.vector && !read.position.uses(dim) && trips(spans[dim], schedule.step(dim)) > 1
            });
            if let Some(outermost) = outermost {
                let passes: f64 = (0..rank)
                    .filter(|&dim| Some(dim) != schedule.vector && !read.position.uses(dim))
                    .map(|dim| trips(spans[dim], schedule.step(dim)) as f64)
                    .product();
                let outside: f64 = (0..outermost)
                    .filter(|&dim| Some(dim) != schedule.vector && read.position.uses(dim))
                    .map(|dim| spans[dim].longest() as f64)
                    .product();
                // Arithmetic hides loads from L2, but not from further away.
                cycles += (passes - 1.0)
                    * bytes
                    * (self.model.rate(bytes / blocks / outside) - 0.9 * CYCLES_PER_BYTE[1]).max(0.0);
            }
        }
        cycles
    }
}

fn trips(span: Span, step: i64) -> i64 {
    div_ceil(span.longest(), step)
}

fn elements(spans: &[Span]) -> f64 {
    spans.iter().map(|span| span.longest().max(1) as f64).product()
}

fn used_spans<'a>(read: &'a Read, spans: &'a [Span]) -> impl Iterator<Item = Span> + 'a {
    spans.iter().enumerate().filter(|(dim, _)| read.position.uses(*dim)).map(|(_, span)| *span)
}

/// The size of a read's packed copy.
fn bytes_read(read: &Read, spans: &[Span]) -> f64 {
    used_spans(read, spans).map(|span| span.longest().max(1) as f64).product::<f64>() * read.bytes as f64
}

/// The distance from the first byte of a read to its last.
fn bytes_spanned(read: &Read, spans: &[Span]) -> f64 {
    let reach =
        |dim: usize| read.position.stride(dim).unwrap_or(PAGE).abs() as f64 * (spans[dim].longest() - 1).max(0) as f64;
    ((0..spans.len()).map(reach).sum::<f64>() + 1.0) * read.bytes as f64
}
