//! A kernel's function: `kernel(first_tile, end_tile, run_start, inputs..., outputs..., scratch..., sizes...)`.

use indexmap::IndexMap;
use itertools::{Itertools, izip};
use ropt_dialects::arith::{self, Expr};
use ropt_dialects::{func, size};
use ropt_ir::{AffineExpr, Attr, Builder, Op, Size, Type, Value, erase_dead_ops};

use super::access::{Place, Source};
use super::emitter::{Counter, Emitter};
use super::nest::{LoopNest, Reduction};
use super::outline::{RANGE_PARAMETERS, ScheduledKernel};
use super::pack::{Layout, Packed, packed_read};
use super::pad::Pad;
use super::prefetch::{Region, reach};
use super::scratch::{Contents, Scratch, needs_own_partials};
use super::tile::Formula;
use super::variables::Variables;
use crate::graph::{Graph, NodeIndex, Operation, Tensor};
use crate::region::Regions;
use crate::schedule::{FusionGroup, Nest, NestSchedule, Storage, Stream};

/// Generates the loop nests of one cache tile.
struct Generator<'a, 'm> {
    graph: &'a Graph,
    group: &'a FusionGroup,
    emitter: &'a Emitter<'m>,
    regions: Regions,
    globals: IndexMap<Tensor, Value<'m>>,
    scratch: IndexMap<Contents, (&'a Scratch, Value<'m>)>,
    /// The tile's number, and that of the first tile in the worker's unbroken run up to it.
    tile: [Value<'m>; 2],
    /// Each dimension and its number of tiles, outermost first.
    order: Vec<(usize, i64)>,
}

/// Gives the declaration of a kernel its body.
pub(super) fn generate(function: Op, scheduled: &ScheduledKernel) {
    let ScheduledKernel { kernel, group, schedule, .. } = scheduled;
    let (graph, (types, _)) = (&kernel.graph, func::signature(function));
    let entry = function.add_block(0, &types);
    let no_alias = |ty: &Type| Attr::dict(matches!(ty, Type::MemRef(..)).then_some(("llvm.noalias", Attr::Unit)));
    function.set_attr("arg_attrs", Attr::from_iter(types.iter().map(no_alias)));

    if !scheduled.symbols.is_empty() {
        let tensors = kernel.buffers().map(|tensor| graph.shape(tensor));
        let lengths = tensors.chain(scheduled.scratch.values().map(|buffer| &buffer.shape[..])).map(Size::product);
        let sizes = lengths.chain(graph.symbols().into_iter().map(Size::from)).map(Some);
        let all = [None; RANGE_PARAMETERS].into_iter().chain(sizes).pad_using(types.len(), |_| None);
        size::describe_parameters(function, &all.collect_vec());
    }

    let arguments = entry.arguments();
    let ([first, end, run_start], buffers) = arguments.split_first_chunk::<RANGE_PARAMETERS>().expect("it is declared");
    let (buffers, sizes) = buffers.split_at(buffers.len() - scheduled.symbols.len());
    let (globals, scratch) = buffers.split_at(kernel.buffers().count());
    // Sizes are computed before this op, where affine ops accept them as symbols.
    let start = arith::index(Builder::at_end(entry), 0).producer().expect("a constant is an op");
    let sizes = size::Evaluator::new(Builder::before(start), izip!(scheduled.symbols.clone(), sizes.to_vec()));
    let emitter = Emitter::new(Variables::new(sizes));
    let globals = izip!(kernel.buffers(), globals.iter().copied()).collect();
    let scratch = izip!(&scheduled.scratch, scratch).map(|((&key, plan), &buffer)| (key, (plan, buffer))).collect();

    let counts = schedule.tiling.counts(&graph[group.root()].shape);
    let order = schedule.tiling.order.iter().map(|&dim| (dim, counts[dim])).collect_vec();
    let [first, end] = [first, end].map(|&bound| emitter.variables.add(bound));
    let b = Builder::at_end(entry);
    emitter.for_loop(b, [&[first], &[end]], 1, &[], |b, tile, _| {
        let indices = tile.delinearize(&order.iter().map(|(_, count)| *count).collect_vec());
        for (&(_, count), index) in izip!(&order, indices).sorted_by_key(|((dim, _), _)| *dim) {
            let index = if count == 1 { 0.into() } else { emitter.variables.add(emitter.variables.value(b, &index)) };
            emitter.add_counter(Counter { index, count });
        }
        let regions = group.regions(graph, &schedule.tiling.sizes).expect("the schedule is checked");
        let tile = [emitter.variables.value(b, &tile), *run_start];
        let generator = Generator { graph, group, emitter: &emitter, regions, globals, scratch, tile, order };
        for (nest, schedule) in izip!(&group.nests, &schedule.nests) {
            generator.nest(b.located(graph.location(nest.head)), nest, schedule);
        }
        Vec::new()
    });
    func::return_values(b, &[]);
    erase_dead_ops(function);
}

fn row_major_strides(shape: &[i64]) -> Vec<i64> {
    (1..=shape.len()).map(|inner| Size::product(&shape[inner..]).0).collect()
}

impl<'a, 'm> Generator<'a, 'm> {
    fn place(&self, tensor: Tensor) -> Place<'m> {
        let graph = self.graph;
        match self.group.members.get(&tensor.node).map_or(Storage::Global, |member| member.storage) {
            Storage::Global => match self.globals.get(&graph.underlying(tensor)) {
                Some(&buffer) => {
                    Place::Memory { buffer, base: 0.into(), strides: row_major_strides(graph.shape(tensor)) }
                }
                None => Place::Fill(graph[tensor.node].as_fill().expect("all else has a buffer")),
            },
            Storage::Inside(pad) => {
                let Operation::Pad { low } = &graph[pad].operation else { unreachable!("only a pad has an inside") };
                self.place(pad.into()).shifted(low)
            }
            Storage::Scratch | Storage::Registers => self.tile_buffer(tensor),
        }
    }

    fn tile_buffer(&self, tensor: Tensor) -> Place<'m> {
        let (Scratch { shape, .. }, buffer) = self.scratch[&Contents::Tile(tensor)];
        let strides = row_major_strides(shape);
        let base = izip!(&self.regions[&tensor.node], &strides)
            .fold(AffineExpr::default(), |base, (&span, &stride)| base - self.emitter.origin(span) * stride);
        Place::Memory { buffer, base, strides }
    }

    /// `reduction` is the node whose results are still in registers, if this is its epilogue.
    fn formula(&self, id: NodeIndex, sizes: &[i64], reduction: Option<NodeIndex>) -> Formula<'a, 'm> {
        let node = &self.graph[id];
        let body = node.body().expect("a nest other than a pad has a body");
        let operands = node
            .operands
            .iter()
            .map(|&operand| (Some(operand.node) != reduction).then(|| self.place(operand)))
            .collect_vec();
        let source = |(operand, index): (usize, &[AffineExpr])| match &operands[operand] {
            Some(place) => place.at(index, sizes),
            None => Source::Reduced(node.operands[operand].result),
        };
        Formula { body, reads: body.reads().map(source).collect(), operands }
    }

    fn whole(&self, tensors: &[Tensor], sizes: &[i64]) -> Vec<Source<'m>> {
        tensors
            .iter()
            .map(|&tensor| self.place(tensor).at(&AffineExpr::dims(self.graph.shape(tensor).len()), sizes))
            .collect()
    }

    fn nest(&self, b: Builder<'m>, nest: &Nest, schedule: &NestSchedule) {
        let (graph, emitter, id) = (self.graph, self.emitter, nest.head);
        let (node, spans) = (&graph[id], self.regions[&id].clone());
        if let Operation::Pad { low } = &node.operation {
            let is_in_place = self
                .group
                .members
                .get(&node.operands[0].node)
                .is_some_and(|source| source.storage == Storage::Inside(id));
            let source = (!is_in_place).then(|| self.place(node.operands[0]));
            let (target, fill) = (self.place(id.into()), self.place(node.operands[1]));
            return Pad { emitter, schedule, spans: &spans, low, target, fill, source }.generate(b, graph, id);
        }
        let sizes = node.loops();
        let targets = self.whole(&graph.results(nest.epilogue.unwrap_or(id)), &sizes);
        let reduction = (!node.reduction().is_empty()).then(|| Reduction {
            rank: node.shape.len(),
            inits: self.whole(node.inits(), &sizes),
            partials: match needs_own_partials(graph, nest, schedule) {
                true => self.whole(&graph.results(id), &sizes),
                false => targets.clone(),
            },
            epilogue: nest.epilogue.map(|epilogue| self.formula(epilogue, &sizes, Some(id))),
            packed: schedule.pack.iter().map(|&read| self.packed(b, id, read, schedule)).collect(),
            prefetches: Vec::new(),
        });
        let (formula, upcoming) =
            (self.formula(id, &sizes, None), if schedule.overlap { self.upcoming(id) } else { Vec::new() });
        LoopNest { emitter, schedule, formula, sizes, spans, targets, reduction, upcoming }.generate(b);
    }

    /// The dimension whose tile changes most often.
    fn fastest(&self) -> Option<usize> {
        self.order.iter().rfind(|(_, count)| *count != 1).map(|(dim, _)| *dim)
    }

    /// The memory that the other nests will wait for after the one of `head`.
    fn upcoming(&self, head: NodeIndex) -> Vec<Region<'m>> {
        let (graph, host) = (self.graph, self.group.nests.iter().take_while(|nest| nest.head != head).count());
        let streams = self.fastest().map(|fastest| self.group.streams(graph, &self.regions, host, fastest));
        let region = |Stream { tensor, spans }| {
            let strides = row_major_strides(graph.shape(tensor));
            let offsets = izip!(&spans, &strides).map(|(&span, &stride)| self.emitter.origin(span) * stride);
            Some(Region {
                buffer: *self.globals.get(&graph.underlying(tensor))?,
                start: offsets.fold(AffineExpr::default(), |sum, offset| sum + offset),
                levels: izip!(spans.iter().map(|&span| reach(span)), strides).collect(),
            })
        };
        streams.into_iter().flatten().filter_map(region).collect()
    }

    fn packed(&self, b: Builder<'m>, id: NodeIndex, read: usize, schedule: &NestSchedule) -> Packed<'m> {
        let (node, spans) = (&self.graph[id], &self.regions[&id]);
        let (_, position) = packed_read(self.graph, id, read);
        let layout = Layout::new(&position, spans, node.shape.len(), schedule);
        let fastest = self.fastest();
        let moving = spans.iter().enumerate().filter(|(_, span)| fastest.is_some() && span.counter == fastest);
        let tile_stride =
            moving.fold(Size(0), |sum, (dim, span)| sum + Size(span.stride) * position.stride(dim).unwrap_or(0));

        let moves = |counter: usize| {
            izip!(spans, &layout.strides).any(|(span, &stride)| stride != 0 && span.counter == Some(counter))
        };
        let sharing = self.order.iter().rev().take_while(|(dim, _)| !moves(*dim));
        let sharing = sharing.fold(Size(1), |product, (_, count)| product * *count);
        // The buffer holds one block. Whether an open reduction has more is known only now.
        let blocks = schedule.block.map(|block| Size(node.reduction()[0]).ceil_div(block));
        let is_stale = (sharing.0 != 1 && blocks.is_none_or(Size::is_open)).then(|| {
            let [tile, first] = self.tile.map(|value| Expr::new(b, value));
            let size = |size: Size| {
                size.constant().map_or_else(|| tile.with(self.emitter.variables.size(size)), |it| tile.constant(it))
            };
            let is_first = (tile % size(sharing)).eq(0) | tile.eq(first);
            blocks.map_or(is_first, |blocks| is_first | size(blocks).gt(1)).value()
        });
        Packed { read, buffer: self.scratch[&Contents::Packed(id, read)].1, layout, is_stale, tile_stride }
    }
}
