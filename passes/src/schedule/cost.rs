//! The cost model of a fusion group with given tile sizes: its arithmetic, its data movement, and the balance between
//! threads.
//!
//! This module counts what one cache tile does, and [`super::features`] turns the counts into cycles. Data comes from
//! the nearest cache that holds all that was touched since its last use. Take a softmax over rows of 1,024 floats. With
//! tiles of 4 rows, the exponentials are 16 KiB, and are read back from L1 for free. As one tile of 4,096 rows they are
//! 16 MiB, and come from L3.

use std::ops::Range;
use std::rc::Rc;

use itertools::{Itertools, izip};

use super::blocking::{Blocking, bytes_read, trips, used_spans};
use super::features::{Level, Movement, NestFeatures, TileFeatures, Transfer};
use super::group::Regions;
use super::registers::RegisterTile;
use super::search::Given;
use super::{FusionGroup, Schedule, Span, Storage, Tiling};
use crate::Target;
use crate::graph::{Graph, NodeIndex, Operation, Tensor};

/// A loop nest prefetches for the others if that saves a share of its own time in this range. Less does not pay for
/// the instructions. With more, memory is busy as it is.
const PREFETCHED_SHARES: Range<f64> = 0.03..0.7;
/// Code for which the number of threads is open may run on a machine that is this many times as large.
const LARGER_MACHINE: i64 = 8;
/// The part of a register tile's code that a variant for a remainder needs however short it is.
const FIXED_SHARE_OF_CODE: f64 = 0.35;

/// A group with its register tiles.
#[derive(Clone)]
pub(super) struct Model<'a> {
    pub graph: &'a Graph,
    pub target: &'a Target,
    pub group: &'a FusionGroup,
    /// One for each nest.
    pub registers: Vec<Rc<RegisterTile>>,
    pub given: &'a Given,
    members: Rc<[Member]>,
    /// For each nest, the position of its head among the members.
    heads: Rc<[usize]>,
}

/// What is known of a member of the group whatever the tile sizes are.
struct Member {
    nest: usize,
    /// The bytes of all its results at one point.
    point_bytes: f64,
    /// Where its first result is found as a whole tensor.
    level: Level,
    inputs: Vec<Input>,
}

/// One of a member's footprints that is in memory.
struct Input {
    footprint: usize,
    element_bytes: f64,
    is_linear: bool,
    /// Where it is found, if it is not made by the group itself.
    outside: Option<Level>,
}

/// What the model makes of one choice of tile sizes.
pub(super) struct Estimate {
    pub cycles: f64,
    /// The cycles with the price of the code.
    pub score: f64,
    order: Vec<usize>,
    parallel: bool,
    blocking: Vec<Blocking>,
}

/// One choice of tile sizes.
struct Candidate<'a> {
    model: &'a Model<'a>,
    regions: Regions,
    counts: Vec<i64>,
    order: Vec<usize>,
    blocking: Vec<Blocking>,
    /// The bytes of the scratch buffers, which should stay in cache from their writer to their readers.
    working_set: f64,
}

impl<'a> Model<'a> {
    pub fn new(
        graph: &'a Graph,
        target: &'a Target,
        group: &'a FusionGroup,
        registers: Vec<Rc<RegisterTile>>,
        given: &'a Given,
    ) -> Self {
        let members = group.members.iter().map(|(&node, member)| {
            let inputs = member.footprints.iter().enumerate().filter_map(|(number, footprint)| {
                let (tensor, source) = (footprint.tensor, footprint.tensor.node);
                let outside = match group.members.get(&source).map(|producer| producer.storage) {
                    _ if graph[source].as_fill().is_some() => return None,
                    Some(Storage::Registers | Storage::Inside(_)) => return None,
                    Some(_) => None,
                    None => Some(level_of(graph, target, tensor)),
                };
                let element_bytes = graph.element(tensor).bytes() as f64;
                Some(Input { footprint: number, element_bytes, is_linear: footprint.is_linear(), outside })
            });
            let nest = group.nests.iter().position(|nest| nest.head == node || nest.epilogue == Some(node));
            Member {
                nest: nest.expect("each member is in a nest"),
                point_bytes: graph[node].elements.iter().map(|element| element.bytes() as f64).sum(),
                level: level_of(graph, target, node.into()),
                inputs: inputs.collect(),
            }
        });
        let heads = group.nests.iter().map(|nest| group.members.get_index_of(&nest.head).expect("a head is a member"));
        Self { graph, target, group, registers, given, members: members.collect(), heads: heads.collect() }
    }

    /// The same group and register tiles, with other decisions fixed.
    pub fn with_given(&self, given: &'a Given) -> Self {
        Self { given, ..self.clone() }
    }

    /// The schedule with these tile sizes and its cycles, unless the sizes are not allowed.
    pub fn evaluate(&self, sizes: &[i64]) -> Option<(Schedule, f64)> {
        let Estimate { cycles, order, parallel, blocking, .. } = self.estimate(sizes)?;
        let nests = izip!(blocking, &self.registers, &self.given.nests)
            .map(|(blocking, tile, given)| blocking.with_registers(given.as_ref().unwrap_or(&tile.schedule)));
        Some((Schedule { tiling: Tiling { sizes: sizes.to_vec(), order, parallel }, nests: nests.collect() }, cycles))
    }

    pub fn estimate(&self, sizes: &[i64]) -> Option<Estimate> {
        let (Self { target, given, .. }, weights) = (self, &self.target.weights);
        let mut candidate = self.candidate(sizes)?;
        let mut features = candidate.features();
        if let Some((host, wait)) = candidate.overlap(&features.arithmetic) {
            candidate.blocking[host].overlap |= given.nests[host].is_none();
            features.prefetched_wait = if candidate.blocking[host].overlap { wait } else { 0.0 };
        }
        let tiles = candidate.counts.iter().map(|&count| count as f64).product();
        let on = |threads: i64| features.cycles(weights, tiles, threads);
        let larger = if target.threads_are_fixed { 0.0 } else { weights.larger_machine_share };
        let shared = (1.0 - larger) * on(target.threads) + larger * on(LARGER_MACHINE * target.threads);
        let (serial, shared) = (on(1), shared + weights.fork_cycles);
        let parallel = given.parallel.unwrap_or(shared < serial);
        let cycles = if parallel { shared } else { serial };
        let score = weights.score(cycles, (0..self.registers.len()).map(|nest| candidate.code_size(nest)).sum());
        Some(Estimate { cycles, score, order: candidate.order, parallel, blocking: candidate.blocking })
    }

    fn candidate(&self, sizes: &[i64]) -> Option<Candidate<'_>> {
        let Self { graph, target, group, given, .. } = self;
        let regions = group.regions(graph, sizes)?;
        let counts = izip!(&graph[group.root()].shape, sizes).map(|(size, tile)| (size + tile - 1) / tile).collect();
        let (mut blocking, mut moves_pack) = (Vec::with_capacity(group.nests.len()), vec![false; sizes.len()]);
        for (nest, tile, given, &head) in izip!(&group.nests, &self.registers, &given.nests, self.heads.iter()) {
            let spans = &regions[head];
            let own =
                given.as_ref().map_or_else(|| Blocking::choose(graph, target, group, nest, tile, spans), Blocking::of);
            let packed = own.pack.iter().chain(&tile.panels).flat_map(|&read| used_spans(&tile.reads[read], spans));
            packed.filter_map(|span| span.counter).for_each(|counter| moves_pack[counter] = true);
            blocking.push(own);
        }
        // What is packed for one tile serves the next ones too, if they differ only in loops that it does not use.
        let order =
            given.order.clone().unwrap_or_else(|| (0..sizes.len()).sorted_by_key(|&dim| !moves_pack[dim]).collect());
        let mut candidate = Candidate { model: self, regions, counts, order, blocking, working_set: 0.0 };
        let scratch = group.members.values().positions(|member| member.storage == Storage::Scratch);
        candidate.working_set = scratch.map(|member| candidate.result_bytes(member)).sum();
        Some(candidate)
    }
}

/// Where a tensor is found that is not a tile's own.
fn level_of(graph: &Graph, target: &Target, tensor: Tensor) -> Level {
    let elements: f64 = graph.shape(tensor).iter().map(|&size| size as f64).product();
    // Other tensors share the caches, and another core may have written this one.
    Level::after(2.0 * elements * graph.element(tensor).bytes() as f64, target).max(Level::L2)
}

impl Candidate<'_> {
    fn features(&self) -> TileFeatures {
        let Model { members, registers, target, .. } = self.model;
        let mut features = TileFeatures {
            arithmetic: (0..registers.len()).map(|nest| self.arithmetic(nest).cycles(&target.weights)).collect(),
            transfers: Vec::with_capacity(4 * members.len()),
            ..TileFeatures::default()
        };
        (0..registers.len()).for_each(|nest| self.count_reduction(nest, &mut features));
        let mut fetched = Vec::new();
        for member in 0..members.len() {
            self.count_reads(member, &mut fetched, &mut features);
            features.transfers.extend(self.write(member));
        }
        features
    }

    /// A member's node, and the spans of its loops.
    fn member(&self, member: usize) -> (NodeIndex, &[Span]) {
        let (&node, spans) = self.regions.get_index(member).expect("each member has a region");
        (node, spans)
    }

    fn result_bytes(&self, member: usize) -> f64 {
        let (node, spans) = self.member(member);
        elements(&spans[..self.model.graph[node].shape.len()]) * self.model.members[member].point_bytes
    }

    fn arithmetic(&self, nest: usize) -> NestFeatures {
        let Model { graph, group, registers, heads, .. } = self.model;
        let ((head, spans), tile) = (self.member(heads[nest]), &registers[nest]);
        let (node, schedule) = (&graph[head], &tile.schedule);
        let is_in_place = |source: &Tensor| {
            group.members.get(&source.node).is_some_and(|source| source.storage == Storage::Inside(head))
        };
        if matches!(node.operation, Operation::Pad { .. }) && is_in_place(&node.operands[0]) {
            return NestFeatures::default();
        }
        // The register tile's price is for whole loops. Cutting one short adds a last step that is partly idle.
        let short_step_share = self.model.target.weights.short_step_share;
        let busy = |length: i64, step: i64| match length % step {
            0 => length as f64,
            rest => (length - rest) as f64 + (rest as f64).max(short_step_share * step as f64),
        };
        let (mut points, mut rows) = (1.0, 1.0);
        for (dim, (&span, &size)) in izip!(spans, node.shape.iter().chain(node.reduction())).enumerate() {
            let (length, step) = (span.longest(), schedule.step(dim));
            let is_even = step == 1 || length == size;
            points *= if is_even { length as f64 } else { size as f64 * busy(length, step) / busy(size, step) };
            rows *= if dim < node.shape.len() && schedule.vector != Some(dim) { trips(span, step) as f64 } else { 1.0 };
        }
        let epilogue = group.nests[nest].epilogue.and_then(|node| graph[node].body()).map_or(0, |body| body.cost());
        let vectors = elements(&spans[..node.shape.len()]) / schedule.lanes as f64;
        NestFeatures {
            register_tile_cycles: points * tile.cycles_per_point,
            rows,
            epilogue_ops: f64::from(epilogue) * vectors,
        }
    }

    /// Counts a reduction's packing, its passes over each operand, and the accumulators that wait between its blocks.
    fn count_reduction(&self, nest: usize, features: &mut TileFeatures) {
        let Model { graph, target, registers, heads, .. } = self.model;
        let ((head, spans), tile, blocking) = (self.member(heads[nest]), &registers[nest], &self.blocking[nest]);
        let (shape, schedule) = (&graph[head].shape, &tile.schedule);
        let Some(&reduction) = spans.get(shape.len()) else { return };
        let blocks = blocking.block.map_or(1, |block| trips(reduction, block)) as f64;
        if blocks > 1.0 {
            let results = self.result_bytes(heads[nest]);
            let is_scattered = schedule.vector.is_some_and(|dim| shape.iter().skip(dim + 1).any(|&size| size > 1));
            let moves_per_byte = if is_scattered { 1.0 } else { 2.0 / target.vector_bytes as f64 };
            let (level, bytes) = (Level::after(2.0 * results, target), (blocks - 1.0) * results);
            features.accumulator_moves += bytes * moves_per_byte;
            features.transfers.push(Transfer::new(Movement::Read, level, bytes));
        }
        for (number, read) in tile.reads.iter().enumerate() {
            let bytes = bytes_read(read, spans);
            if blocking.pack.contains(&number) {
                let is_contiguous = schedule.vector.is_some_and(|vector| read.stride(vector) == Some(1));
                let movement = if is_contiguous { Movement::Pack } else { Movement::TransposingPack };
                let tiles_served = if blocks == 1.0 { self.tiles_served(used_spans(read, spans)) } else { 1.0 };
                features.transfers.push(Transfer { tiles_served, ..Transfer::new(movement, Level::L1, bytes) });
            }
            // A loop that the read does not use repeats all that is read inside that loop.
            let (mut passes, mut bytes_in_a_pass) = (1.0, bytes / blocks);
            for dim in (0..shape.len()).filter(|&dim| Some(dim) != schedule.vector) {
                if !read.uses(dim) {
                    passes *= trips(spans[dim], schedule.step(dim)) as f64;
                } else if passes <= 1.0 {
                    bytes_in_a_pass /= spans[dim].longest() as f64;
                }
            }
            if passes > 1.0 {
                let level = Level::after(bytes_in_a_pass, target);
                features.transfers.push(Transfer::new(Movement::RepeatedRead, level, (passes - 1.0) * bytes));
            }
        }
    }

    /// Counts the first pass over each of a member's operands. `fetched` has what earlier members read from outside.
    fn count_reads(&self, member: usize, fetched: &mut Vec<(Tensor, Vec<Span>)>, features: &mut TileFeatures) {
        let Model { graph, target, group, registers, members, heads, .. } = self.model;
        let (loops, nest) = (self.member(member).1, members[member].nest);
        let scratch_level = Level::after(self.working_set, target);
        for input in members[member].inputs.iter().filter(|input| input.outside.is_some() || scratch_level > Level::L1)
        {
            let footprint = &group.members[member].footprints[input.footprint];
            let (tensor, spans) = (footprint.tensor, footprint.spans(graph, loops));
            // Through a division the spans are too wide to be of use, but no more is read than the loops that
            // the index uses have points.
            let used = loops.iter().enumerate().filter(|(dim, _)| footprint.uses(*dim));
            let used = used.map(|(_, span)| span);
            let points = || used.clone().map(|span| span.longest().max(1) as f64).product();
            let count = if input.is_linear { elements(&spans) } else { elements(&spans).min(points()) };
            let bytes = count * input.element_bytes;
            // Whether the nest prefetches, and reads this tensor with or without packing it.
            let prefetches = |is_packed: bool| {
                let (blocking, head) = (&self.blocking[nest], &graph[group.nests[nest].head]);
                let mut reads = registers[nest].reads.iter().positions(|read| head.operands[read.operand] == tensor);
                blocking.prefetch && reads.any(|read| blocking.pack.contains(&read) == is_packed)
            };
            let movement = match heads[nest] == member && prefetches(false) {
                true => Movement::BackgroundRead(features.arithmetic[nest]),
                false => Movement::Read,
            };
            let covers = |(other, wide): &(Tensor, Vec<Span>)| {
                *other == tensor && izip!(wide, &spans).all(|(wide, span)| wide.covers(*span))
            };
            features.transfers.push(match input.outside {
                None => Transfer::of_scratch(movement, scratch_level, bytes),
                Some(_) if fetched.iter().any(covers) => {
                    Transfer::new(movement, Level::after(self.working_set + bytes, target), bytes)
                }
                Some(level) => {
                    let stays_in_l2 = self.working_set + bytes <= target.cache_bytes[1] as f64;
                    let tiles_served = match (stays_in_l2, input.is_linear) {
                        (false, _) => 1.0,
                        (true, true) => self.tiles_served(spans.iter()),
                        (true, false) => self.tiles_served(used),
                    };
                    let (jumps, is_prefetched) = (count * jumps_per_element(graph, tensor, &spans), prefetches(true));
                    fetched.push((tensor, spans));
                    Transfer { jumps, is_prefetched, tiles_served, ..Transfer::new(movement, level, bytes) }
                }
            });
        }
    }

    fn write(&self, member: usize) -> Option<Transfer> {
        let Model { graph, target, group, members, .. } = self.model;
        let ((node, spans), bytes) = (self.member(member), self.result_bytes(member));
        match group.members[member].storage {
            Storage::Inside(_) | Storage::Registers => None,
            Storage::Scratch => {
                Some(Transfer::of_scratch(Movement::Write, Level::after(self.working_set, target), bytes))
            }
            Storage::Global => {
                let count = bytes / graph.element(node.into()).bytes() as f64;
                let jumps = count * jumps_per_element(graph, node.into(), &spans[..graph[node].shape.len()]);
                // A nest that prefetches has so much arithmetic that its stores drain meanwhile.
                let jumps = if self.blocking[members[member].nest].prefetch { 0.0 } else { jumps };
                Some(Transfer { jumps, ..Transfer::new(Movement::Write, members[member].level, bytes) })
            }
        }
    }

    /// How many tiles in a row have the same spans.
    fn tiles_served<'s>(&self, spans: impl Iterator<Item = &'s Span> + Clone) -> f64 {
        let inner = self.order.iter().rev().take_while(|&&dim| spans.clone().all(|span| span.counter != Some(dim)));
        inner.map(|&dim| self.counts[dim] as f64).product()
    }

    /// The nest that should prefetch for the others, and the cycles that they would wait for that data in each tile.
    fn overlap(&self, arithmetic: &[f64]) -> Option<(usize, f64)> {
        let (Model { graph, target, group, members, .. }, weights) = (self.model, &self.model.target.weights);
        let fastest = self.order.iter().copied().rfind(|&dim| self.counts[dim] > 1)?;
        let host = arithmetic.iter().position_max_by(|a, b| a.total_cmp(b))?;
        let is_beyond_l2 = |member: &Member| {
            member.nest != host
                && (member.level > Level::L2 || member.inputs.iter().any(|input| input.outside > Some(Level::L2)))
        };
        let room = target.cache_bytes[1] as f64 / 2.0 - self.working_set;
        let is_possible = target.capabilities.prefetching && room >= 0.0 && self.blocking[host].block.is_none();
        (is_possible && members.iter().any(is_beyond_l2)).then_some(())?;
        let (mut bytes, mut wait) = (0.0, 0.0);
        for stream in group.streams(graph, &self.regions, host, fastest) {
            let rate = level_of(graph, target, stream.tensor).cycles_per_byte(weights) - weights.l2_cycles_per_byte;
            bytes += stream.bytes(graph);
            wait += stream.bytes(graph) * rate;
        }
        let pays = PREFETCHED_SHARES.contains(&(wait * weights.prefetched_share / arithmetic[host]));
        (2.0 * bytes <= room && pays).then_some((host, wait))
    }

    /// A nest's generated ops. Cache tiles change the remainders of its loops, and each remainder has its own variant.
    fn code_size(&self, nest: usize) -> f64 {
        let ((head, spans), tile) = (self.member(self.model.heads[nest]), &self.model.registers[nest]);
        let mut code_size = tile.code_size;
        for (dim, (&span, &size)) in izip!(spans, &self.model.graph[head].shape).enumerate() {
            let step = tile.schedule.step(dim);
            let Some(last) = span.counter.filter(|_| step > 1).map(|counter| self.counts[counter] - 1) else {
                continue;
            };
            let lengths = [0, last / 2, last].map(|tile| (span.at(tile).1 - span.at(tile).0).max(0));
            // A cache tile that cuts the register tile short gets no credit, since it also undoes that tile's gain.
            code_size *= (variants(&lengths, step) / variants(&[size], step).max(FIXED_SHARE_OF_CODE)).max(1.0);
        }
        code_size
    }
}

/// The code for a loop that has the given lengths in turn, as a multiple of the code for one whole step.
fn variants(lengths: &[i64], step: i64) -> f64 {
    let remainders = lengths.iter().map(|length| length % step).dedup().filter(|&rest| rest > 0);
    let size = |rest: i64| FIXED_SHARE_OF_CODE + (1.0 - FIXED_SHARE_OF_CODE) * rest as f64 / step as f64;
    f64::from(lengths.iter().any(|&length| length >= step)) + remainders.map(size).sum::<f64>()
}

/// How often the addresses jump, for each element in these spans of a whole tensor.
fn jumps_per_element(graph: &Graph, tensor: Tensor, spans: &[Span]) -> f64 {
    let partial = spans.iter().zip(graph.shape(tensor)).rposition(|(span, &size)| span.longest() < size);
    partial.filter(|&dim| elements(&spans[..dim]) > 1.0).map_or(0.0, |dim| 1.0 / elements(&spans[dim..]))
}

fn elements(spans: &[Span]) -> f64 {
    spans.iter().map(|span| span.longest().max(1) as f64).product()
}
