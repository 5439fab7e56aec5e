//! Choosing a nest's vector loop and register tile.
//!
//! Each candidate is priced by the instructions in its innermost body, on a core that starts two vector ops and two
//! loads in a cycle. A value that does not depend on an unrolled loop is computed once for all of it, which is the
//! whole reason why a 6 × 16 tile suits a matmul and a tile of several rows suits a vertical stencil.

use itertools::{Itertools, iproduct};
use num_integer::div_ceil;
use ropt_dialects::arith::ScalarOp;
use ropt_ir::AffineExpr;

use super::{LaneAccess, NestSchedule, fixed_point, lane_stride};
use crate::Target;
use crate::graph::{Body, Graph, Node, Tensor, TermKind};

const FLOAT_LATENCY: f64 = 4.0;
/// The cycles that entering and leaving an innermost loop take.
const LOOP_ENTRY: f64 = 6.0;
/// The slowdown charged for each instruction in the innermost body. It stands for compile time and instruction cache.
const SIZE_PENALTY: f64 = 3e-4;
const MAX_UNROLLED_TERMS: i64 = 1200;
/// What L2 delivers. More accumulators than keep up with that gain nothing on data that is read once.
const STREAMED_BYTES_PER_CYCLE: f64 = 32.0;
/// Beside the time of one stream: that of a few from beyond L3, which have more lines on their way at once; that of
/// others with pages of their own; and that of streams that share pages, which the prefetcher cannot tell apart.
const TIME_OF_STREAMS: [f64; 3] = [0.9, 1.25, 2.0];
const FEW_STREAMS: i64 = 4;
/// L1 holds this many lines whose addresses are equal within a page.
const WAYS: i64 = 8;
const PAGE: i64 = 4096;
const NEAR_BYTES: i64 = 64;

/// One affine read of a nest.
#[derive(Clone)]
pub(super) struct Read {
    /// The first of the node's operands that is its tensor.
    pub operand: usize,
    pub tensor_bytes: i64,
    /// The row-major position in the tensor, as a function of the loops.
    pub position: AffineExpr,
    pub bytes: i64,
}

/// The best register tile of a nest.
#[derive(Clone)]
pub(super) struct RegisterTile {
    /// Without a block, and packing only what is too scattered to load as it lies.
    pub schedule: NestSchedule,
    pub cycles_per_point: f64,
    pub reads: Vec<Read>,
}

struct Model<'a> {
    target: &'a Target,
    node: &'a Node<Tensor>,
    body: &'a Body,
    loops: Vec<i64>,
    reads: Vec<Read>,
    /// For each term, a bit for each loop that it depends on.
    dependences: Vec<u32>,
    op_costs: Vec<f64>,
    /// For each read, the first that differs from it only by an offset.
    families: Vec<usize>,
    widest: i64,
}

pub(super) fn choose(graph: &Graph, node: &Node<Tensor>, target: &Target) -> RegisterTile {
    let Some(body) = node.body() else { return copy_tile(node, target) };
    let model = Model::new(graph, node, body, target);
    let priced = model.candidates().into_iter().filter_map(|candidate| model.price(candidate));
    let (_, cycles, mut schedule) = priced.min_by(|a, b| a.0.total_cmp(&b.0)).expect("scalar loops always fit");
    if target.fixed_point && node.reduction().is_empty() {
        fixed_point::unroll(&mut schedule, &model.loops, body, &model.reads);
    }
    RegisterTile { schedule, cycles_per_point: cycles / node.points(), reads: model.reads }
}

/// The register tiles that fit, from the fewest cycles to the most. Of those that differ only in how far they unroll a
/// reduction loop, it gives the best.
pub(super) fn ranked(graph: &Graph, node: &Node<Tensor>, target: &Target) -> Vec<RegisterTile> {
    let Some(body) = node.body() else { return Vec::new() };
    let model = Model::new(graph, node, body, target);
    let priced = model.candidates().into_iter().filter_map(|candidate| model.price(candidate));
    let tiles = priced.sorted_by(|a, b| a.1.total_cmp(&b.1)).unique_by(|(_, _, tile)| {
        (tile.vector, tile.vector.map(|vector| tile.step(vector)), tile.unroll[..node.shape.len()].to_vec())
    });
    let tile = |(_, cycles, schedule): (f64, f64, _)| RegisterTile {
        schedule,
        cycles_per_point: cycles / node.points(),
        reads: model.reads.clone(),
    };
    tiles.map(tile).collect()
}

/// A pad fills and copies whole rows.
fn copy_tile(node: &Node<Tensor>, target: &Target) -> RegisterTile {
    let (lanes, rank) = (target.lanes(node.elements[0]), node.shape.len());
    let vector = rank.checked_sub(1).filter(|_| {
        if target.fixed_point { fixed_point::is_lane_type(node.elements[0]) } else { node.elements[0].bits() > 1 }
    });
    let lanes = if vector.is_some() { lanes } else { 1 };
    let unroll = (0..rank).map(|dim| if Some(dim) == vector { 2 } else { 1 }).collect();
    let schedule = NestSchedule::plain(vector, lanes, unroll);
    RegisterTile { schedule, cycles_per_point: 1.0 / lanes as f64, reads: Vec::new() }
}

/// A product that is added costs nothing where the two are one instruction.
fn op_cost(body: &Body, term: usize, target: &Target) -> f64 {
    let is_added = || {
        (0..body.terms().len()).any(|other| body.applies(other, ScalarOp::AddF).is_some_and(|sum| sum.contains(&term)))
    };
    match body.terms()[term].kind {
        TermKind::Apply(ScalarOp::MulF) if target.fma && is_added() => 0.0,
        TermKind::Apply(op) => op.cost().into(),
        TermKind::Index(_) => 2.0,
        _ => 0.0,
    }
}

/// Whether a read may be packed: register tiles along the vector loop each take their own slice of it.
pub(super) fn is_packable(position: &AffineExpr, vector: Option<usize>, rank: usize, loops: usize) -> bool {
    vector.is_some_and(|vector| vector < rank && position.uses(vector)) && (rank..loops).any(|dim| position.uses(dim))
}

impl<'a> Model<'a> {
    fn new(graph: &Graph, node: &'a Node<Tensor>, body: &'a Body, target: &'a Target) -> Self {
        let read = |(operand, index): (usize, &[AffineExpr])| {
            let tensor = node.operands[operand];
            let (shape, bytes) = (graph.shape(tensor), graph.element(tensor).bytes());
            let operand = node.operands.iter().position(|&other| other == tensor).unwrap_or(operand);
            Read {
                operand,
                tensor_bytes: shape.iter().product::<i64>() * bytes,
                position: node.position(index, shape),
                bytes,
            }
        };
        let bits =
            |exprs: &[AffineExpr]| exprs.iter().flat_map(AffineExpr::used_dims).fold(0, |bits, dim| bits | 1 << dim);
        let mut dependences: Vec<u32> = Vec::new();
        for term in body.terms() {
            dependences.push(match &term.kind {
                TermKind::Read(_, index) => bits(index),
                TermKind::Index(expr) => bits(std::slice::from_ref(expr)),
                TermKind::Accumulator(_) => u32::MAX,
                _ => term.arguments.iter().fold(0, |bits, &argument| bits | dependences[argument]),
            });
        }
        let data = body.terms().iter().filter(|term| term.ty != ropt_ir::Scalar::Index);
        let widest = data.map(|term| term.ty.bytes()).max().unwrap_or(8);
        let reads = body.reads().map(read).collect_vec();
        let keys = reads.iter().map(|read| (read.operand, read.position.variable_part())).collect_vec();
        let families = keys.iter().map(|key| keys.iter().take_while(|other| *other != key).count()).collect();
        let op_costs = (0..body.terms().len()).map(|term| op_cost(body, term, target)).collect();
        Self { target, node, body, loops: node.loops(), reads, dependences, op_costs, families, widest }
    }

    /// How many results each element of a read serves.
    fn reuse(&self, read: &Read) -> i64 {
        (0..self.node.shape.len()).filter(|&dim| !read.position.uses(dim)).map(|dim| self.loops[dim]).product()
    }

    /// Whether the result's rows fill vectors poorly, and packing could put loop `dim` into them instead. It does for
    /// the filters of a convolution whose channels come before its pixels.
    fn pays_to_transpose(&self, dim: usize) -> bool {
        let (rank, lanes) = (self.node.shape.len(), self.target.vector_bytes / self.widest);
        let is_copied_once = |read: &Read| {
            self.reuse(read) >= 4
                && self.node.points() <= self.reuse(read) as f64 * read.tensor_bytes as f64 / read.bytes as f64
        };
        dim < rank
            && rank < self.loops.len()
            && self.node.shape.iter().rfind(|&&size| size > 1).is_some_and(|&row| row < 8 * lanes && row % lanes != 0)
            && self.reads.iter().filter(|read| read.position.uses(dim)).all(is_copied_once)
    }

    fn candidates(&self) -> Vec<NestSchedule> {
        let (rank, count) = (self.node.shape.len(), self.loops.len());
        let scalar = NestSchedule::plain(None, 1, vec![1; count]);
        let mut candidates = vec![scalar.clone()];
        // Lanes along a reduction loop are partial results, so the reduction must allow regrouping.
        let vector_loops = if self.body.combiners().is_some() { count } else { rank };
        let is_useful = |&dim: &usize| self.loops[dim] > 1;
        let is_promising = |&dim: &usize| {
            if self.target.fixed_point {
                return self.fills_registers(dim);
            }
            Some(dim) == (0..rank).rfind(is_useful)
                || self.pays_to_transpose(dim)
                || self
                    .reads
                    .iter()
                    .any(|read| read.position.stride(dim).is_none_or(|stride| (1..=4).contains(&stride.abs())))
        };
        let rows = (0..rank).filter(is_useful).rev().take(3).collect_vec();
        for vector in (0..vector_loops).filter(is_useful).filter(is_promising) {
            let (heights, widest) = (self.row_choices(&rows, vector), self.lane_choices(vector)[0]);
            // A whole row of accumulators lets a reduction of columns read its input in order.
            let whole = div_ceil(self.loops[vector], widest);
            let widths = [1, 2, 3, 4, 6, 8].into_iter().chain((rank < count && whole <= 24).then_some(whole)).unique();
            for (lanes, vectors, heights) in iproduct!(self.lane_choices(vector), widths, &heights) {
                if (vectors - 1) * lanes >= self.loops[vector] {
                    continue;
                }
                let mut candidate = NestSchedule { vector: Some(vector), lanes, ..scalar.clone() };
                heights.iter().for_each(|&(row, height)| candidate.unroll[row] = height);
                candidate.unroll[vector] = vectors;
                let last = count - 1;
                let steps = if vector < rank && last >= rank {
                    vec![1, 2, 4, self.loops[last]]
                } else {
                    vec![candidate.unroll[last]]
                };
                for step in steps.into_iter().unique().filter(|&step| step <= self.loops[last].min(16)) {
                    candidate.unroll[last] = step;
                    candidates.push(candidate.clone());
                }
            }
        }
        candidates
    }

    /// Whether a fixed-point unit can run along a loop. It has no gather, scatter or transpose.
    fn fills_registers(&self, dim: usize) -> bool {
        let lanes = self.lane_choices(dim)[0];
        let is_near = |read: &Read| {
            lane_stride(&read.position, dim, lanes, &self.loops).is_some_and(|stride| (-1..=4).contains(&stride))
        };
        fixed_point::suits_fixed_point(self.body)
            && self.loops[dim] >= fixed_point::MIN_LANES
            && self.node.shape.iter().skip(dim + 1).all(|&size| size == 1)
            && self.reads.iter().all(is_near)
    }

    fn lane_choices(&self, vector: usize) -> Vec<i64> {
        if self.target.fixed_point {
            return vec![self.target.lanes(fixed_point::narrowest(self.body))];
        }
        let full = (self.target.vector_bytes / self.widest).max(1);
        // Narrow results are packed from several registers at once.
        let narrowest = self.node.elements.iter().map(|element| element.bytes()).min().unwrap_or(self.widest);
        let wide = if self.node.reduction().is_empty() { full * (self.widest / narrowest).clamp(1, 4) } else { full };
        [full, wide]
            .map(|lanes| lanes.min((self.loops[vector] as u64).next_power_of_two() as i64))
            .into_iter()
            .unique()
            .collect()
    }

    /// Which loops to unroll beside the vector loop, and how far.
    fn row_choices(&self, rows: &[usize], vector: usize) -> Vec<Vec<(usize, i64)>> {
        let choices = |heights: &'static [i64]| {
            iproduct!(rows.iter().copied(), heights.iter().copied())
                .filter(|&(row, height)| row != vector && height <= self.loops[row])
        };
        let mut all = vec![Vec::new()];
        all.extend(choices(&[2, 3, 4, 5, 6, 7, 8, 12, 14, 16, 32]).map(|choice| vec![choice]));
        // With lanes along the reduction, each operand's loads are shared only along a loop of the other.
        if vector >= self.node.shape.len() && self.reads.len() > 1 {
            let pairs = choices(&[2, 3, 4, 5, 6]).array_combinations();
            all.extend(pairs.filter(|[a, b]| a.0 != b.0).map(Vec::from));
        }
        all
    }

    fn access(&self, read: &Read, schedule: &NestSchedule, counts: &[i64]) -> LaneAccess {
        let Some(vector) = schedule.vector else { return LaneAccess::Uniform };
        let stride = lane_stride(&read.position, vector, schedule.lanes, &self.loops);
        LaneAccess::of(
            &read.position,
            stride,
            schedule.lanes,
            counts.iter().enumerate().map(|(dim, &count)| if dim == vector { 1 } else { count }),
        )
    }

    /// The score and the cycles of the whole nest, unless the tile does not fit in the registers.
    fn price(&self, mut schedule: NestSchedule) -> Option<(f64, f64, NestSchedule)> {
        let rank = self.node.shape.len();
        let size = schedule.unroll.iter().product::<i64>();
        if size > 1
            && (size * self.body.terms().len() as i64 > MAX_UNROLLED_TERMS
                || self.registers(&schedule) >= self.target.registers)
        {
            return None;
        }
        let mut cycles = 0.0;
        for (number, read) in self.reads.iter().enumerate() {
            let reuse = self.reuse(read);
            let is_scattered = self.access(read, &schedule, &schedule.unroll) != LaneAccess::Contiguous;
            if is_scattered && reuse >= 4 && is_packable(&read.position, schedule.vector, rank, self.loops.len()) {
                schedule.pack.push(number);
                cycles += self.node.points() / reuse as f64 * 0.5;
            }
        }
        // Each loop has whole steps, and perhaps one shorter last step.
        let pieces = (0..self.loops.len()).map(|dim| {
            let (size, step) = (self.loops[dim], schedule.step(dim));
            [(step, size / step), (size % step, 1)]
                .into_iter()
                .filter(|&(length, times)| length > 0 && times > 0)
                .collect_vec()
        });
        let mut instructions = 0.0;
        for piece in pieces.multi_cartesian_product() {
            let (time, size) = self.innermost_body(&schedule, piece.iter().map(|(length, _)| *length).collect());
            cycles += time * piece.iter().map(|(_, times)| *times as f64).product::<f64>();
            // Results that are stored lane by lane make much more code than the loop that computes them.
            let results: i64 = piece[..rank].iter().map(|(length, _)| length).product();
            instructions +=
                size + if rank < piece.len() && self.is_scattered(&schedule) { results as f64 } else { 0.0 };
        }
        cycles += self.overhead(&schedule);
        Some((cycles * (1.0 + SIZE_PENALTY * instructions) + instructions, cycles, schedule))
    }

    fn accumulators(&self, schedule: &NestSchedule, counts: &[i64]) -> i64 {
        let is_apart = |&dim: &usize| dim < self.node.shape.len() || schedule.vector == Some(dim);
        (0..counts.len()).filter(is_apart).map(|dim| counts[dim]).product::<i64>() * self.node.elements.len() as i64
    }

    /// The accumulators, the vectors that every row of the tile uses, and temporaries.
    fn registers(&self, schedule: &NestSchedule) -> i64 {
        let (Some(vector), false) = (schedule.vector, self.node.reduction().is_empty()) else { return 0 };
        let row = (0..self.node.shape.len()).find(|&dim| dim != vector && schedule.unroll[dim] > 1);
        let is_shared = |read: &&Read| read.position.uses(vector) && row.is_some_and(|row| !read.position.uses(row));
        let vectors = |read: &Read| {
            let dims = (0..self.node.shape.len()).filter(|&dim| dim != vector && read.position.uses(dim));
            dims.map(|dim| schedule.unroll[dim]).product::<i64>() * schedule.unroll[vector]
        };
        let ops = self.op_costs.iter().filter(|&&cost| cost > 0.0).count() as i64;
        let parts = if self.target.fixed_point { schedule.lanes * self.widest / self.target.vector_bytes } else { 1 };
        // LLVM starts one step of an unrolled reduction before the last has ended, if it believes it has room.
        let is_unrolled =
            (self.node.shape.len()..self.loops.len()).any(|dim| dim != vector && schedule.unroll[dim] > 1);
        let overlap = i64::from(is_unrolled && !self.target.fixed_point && self.target.registers >= 32);
        parts * self.accumulators(schedule, &schedule.unroll)
            + self.reads.iter().filter(is_shared).map(vectors).sum::<i64>()
            + ops.clamp(1, 4)
            + overlap
    }

    /// The cycles and the instructions of one pass through a register tile with `counts` iterations of each loop.
    fn innermost_body(&self, schedule: &NestSchedule, mut counts: Vec<i64>) -> (f64, f64) {
        let (rank, lanes) = (self.node.shape.len(), schedule.lanes as f64);
        // From here on, vectors are counted. A short one is put together from a load for each power of two in it.
        let mut joins = 0.0;
        if let Some(vector) = schedule.vector {
            let pieces = (counts[vector] % schedule.lanes).count_ones().saturating_sub(1);
            counts[vector] = div_ceil(counts[vector], schedule.lanes);
            joins = if self.target.fixed_point { 0.0 } else { f64::from(pieces) / counts[vector] as f64 };
        }
        let counts = &counts[..];
        let copies = |bits: u32| {
            (0..counts.len()).filter(|dim| bits >> dim & 1 == 1).map(|dim| counts[dim] as f64).product::<f64>()
        };
        let registers = |bytes: i64| (lanes * bytes as f64 / self.target.vector_bytes as f64).max(1.0);
        let (mut ops, mut loads, mut stores) = (0.0, 0.0, 0.0);
        for (number, (term, &bits)) in
            self.body.terms().iter().zip(&self.dependences).enumerate().filter(|(_, (_, bits))| **bits != 0)
        {
            let is_vector = schedule.vector.is_some_and(|vector| bits >> vector & 1 == 1);
            let cost = if matches!(term.kind, TermKind::Lookup(_)) { 2.0 * lanes } else { self.op_costs[number] };
            ops += copies(bits) * cost * if is_vector { registers(term.ty.bytes()) } else { 1.0 };
        }
        let (mut loaded, mut waiting) = (vec![Vec::new(); self.reads.len()], 0.0);
        for (number, read) in self.reads.iter().enumerate() {
            let access = if schedule.pack.contains(&number) {
                LaneAccess::Contiguous
            } else {
                self.access(read, schedule, counts)
            };
            let (each_loads, each_ops) = match access {
                LaneAccess::Uniform => (1.0, 0.0),
                LaneAccess::Contiguous => (registers(read.bytes) + joins, 2.0 * joins),
                LaneAccess::Strided(stride) => {
                    (stride.abs() as f64 * registers(read.bytes), 2.0 * stride.abs() as f64 * registers(read.bytes))
                }
                LaneAccess::Transposed(_) => (registers(read.bytes), lanes.log2() * registers(read.bytes)),
                LaneAccess::Gathered => (lanes, lanes * (2.5 + 4.0 * read.position.divisions() as f64)),
            };
            let family = &mut loaded[self.families[number]];
            let before = family.len();
            family.extend(self.offsets(read, schedule, counts));
            family.sort_unstable();
            family.dedup();
            let fresh = (family.len() - before) as f64;
            if !schedule.pack.contains(&number) && !self.target.fixed_point {
                waiting += fresh * self.wait(number, access, schedule, counts);
            }
            loads += fresh * each_loads;
            ops += fresh * each_ops + 2.0 * read.position.divisions() as f64;
        }
        let mut latency = 0.0;
        if self.node.reduction().is_empty() {
            stores = copies(u32::MAX) * self.store_cost(schedule);
        } else {
            let in_sequence: i64 =
                (rank..counts.len()).filter(|&dim| schedule.vector != Some(dim)).map(|dim| counts[dim]).product();
            // A little slack, since a tile with just enough accumulators stalls at every late load.
            latency = in_sequence as f64
                * if self.node.elements.iter().any(|element| element.is_float()) { FLOAT_LATENCY + 1.0 } else { 1.0 };
        }
        let instructions = ops + loads + stores;
        let bound = (ops / 2.0).max(loads / 2.0).max(stores).max(latency).max(waiting);
        // The others never hide wholly behind the longest.
        (bound + 0.04 * instructions + 0.1 * waiting + 0.5, instructions)
    }

    /// The cycles that each load of a read takes if it cannot come from L1.
    fn wait(&self, number: usize, access: LaneAccess, schedule: &NestSchedule, counts: &[i64]) -> f64 {
        let (read, rank) = (&self.reads[number], self.node.shape.len());
        // Of reads close together, only the first waits. The rows of a stencil were read a moment ago.
        let mut family = self.reads.iter().zip(&self.families).filter(|(_, family)| **family == number);
        let is_stream = self.families[number] == number
            && family
                .all(|(other, _)| (other.position.offset() - read.position.offset()).abs() * read.bytes < NEAR_BYTES);
        let Some(vector) = schedule.vector.filter(|_| read.tensor_bytes > self.target.cache_bytes[0] && is_stream)
        else {
            return 0.0;
        };
        let pitch = |dim: usize| read.position.stride(dim).unwrap_or(0).abs() * read.bytes;
        let rows = (0..rank).filter(|&dim| dim != vector && counts[dim] > 1 && pitch(dim) > 0);
        let rows = rows.map(|dim| (counts[dim], pitch(dim))).max();
        let bytes = schedule.lanes * pitch(vector);
        let cycles = bytes as f64 / STREAMED_BYTES_PER_CYCLE;
        match access {
            // The rows evict each other before the rest of each line is used.
            LaneAccess::Uniform if rank < counts.len() => {
                let collide =
                    |(count, pitch): (i64, i64)| count * (1 << pitch.trailing_zeros()).min(PAGE) > WAYS * PAGE;
                if rows.is_some_and(collide) { 4.0 } else { 0.0 }
            }
            LaneAccess::Contiguous | LaneAccess::Strided(_) if self.reuse(read) == 1 => {
                let run = counts[vector] * bytes;
                // Loading another operand again for each row would slow a single stream down more than a few more streams.
                let is_shared =
                    |other: &Read| rank < counts.len() && other.position.uses(vector) && self.reuse(other) > 1;
                let streams = match rows.filter(|&(_, pitch)| pitch > run) {
                    None => 1.0,
                    Some((_, ..PAGE)) => TIME_OF_STREAMS[2],
                    Some((..=FEW_STREAMS, _))
                        if access == LaneAccess::Contiguous
                            && 3 * read.tensor_bytes > 2 * self.target.cache_bytes[2] =>
                    {
                        TIME_OF_STREAMS[0]
                    }
                    Some(_) if self.reads.iter().any(is_shared) => 1.0,
                    Some(_) => TIME_OF_STREAMS[1],
                };
                let skips = vector < rank && rank < counts.len() && pitch(counts.len() - 1) > run;
                cycles * streams * if skips { 1.2 + 64.0 / run as f64 } else { 1.0 }
            }
            LaneAccess::Contiguous if vector >= rank => cycles / 2.0,
            _ => 0.0,
        }
    }

    /// Where a read lands for each point of the register tile. Equal offsets share one load.
    fn offsets(&self, read: &Read, schedule: &NestSchedule, counts: &[i64]) -> impl Iterator<Item = i64> + use<> {
        let mut offsets = vec![read.position.offset()];
        for (dim, &count) in counts.iter().enumerate().filter(|&(dim, &count)| count > 1 && read.position.uses(dim)) {
            let stride =
                read.position.stride(dim).unwrap_or(1_000_003 + dim as i64) * schedule.step(dim) / schedule.unroll[dim];
            offsets = iproduct!(offsets, 0..count).map(|(offset, unit)| offset + unit * stride).collect();
        }
        offsets.into_iter()
    }

    fn is_scattered(&self, schedule: &NestSchedule) -> bool {
        schedule.vector.is_some_and(|vector| self.node.shape.iter().skip(vector + 1).any(|&size| size > 1))
    }

    fn store_cost(&self, schedule: &NestSchedule) -> f64 {
        self.node.elements.len() as f64 * if self.is_scattered(schedule) { 2.0 * schedule.lanes as f64 } else { 1.0 }
    }

    /// The cycles outside the innermost body: starting loops, and starting and storing accumulators.
    fn overhead(&self, schedule: &NestSchedule) -> f64 {
        let (rank, count) = (self.node.shape.len(), self.loops.len());
        let trips = |dim: usize| div_ceil(self.loops[dim], schedule.step(dim)) as f64;
        let innermost = schedule.vector.filter(|&vector| vector >= rank || rank == count).or(count.checked_sub(1));
        let entries = innermost
            .filter(|&dim| trips(dim) > 1.0)
            .map_or(0.0, |inner| (0..count).filter(|&dim| dim != inner).map(trips).product());
        if rank == count {
            return entries * LOOP_ENTRY;
        }
        let tiles: f64 = (0..rank).map(trips).product();
        let across_lanes = if schedule.vector.is_some_and(|vector| vector >= rank) {
            2.0 * (schedule.lanes as f64).log2()
        } else {
            0.0
        };
        let results: f64 = schedule.unroll[..rank].iter().product::<i64>() as f64;
        entries * LOOP_ENTRY
            + tiles
                * (LOOP_ENTRY
                    + 0.5 * self.accumulators(schedule, &schedule.unroll) as f64
                    + results * (self.store_cost(schedule) + across_lanes))
    }
}
