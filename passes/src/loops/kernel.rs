//! A group's function: `kernel(first_tile, end_tile, run_start, buffers...)`.

use indexmap::IndexMap;
use itertools::{Itertools, izip};
use num_integer::div_ceil;
use ropt_dialects::arith::Expr;
use ropt_dialects::func;
use ropt_ir::{AffineExpr, Attr, Block, Builder, Scalar, Type, Value};

use super::access::{Place, Source};
use super::emitter::{Counter, Emitter};
use super::nest::{LoopNest, Reduction};
use super::pack::{Layout, Packed};
use super::pad::Pad;
use super::prefetch::Region;
use super::tile::Formula;
use crate::Target;
use crate::graph::{Graph, NodeIndex, Operation, Tensor};
use crate::schedule::{FusionGroup, Nest, NestSchedule, Schedule, Span, Storage, Stream};

/// What the caller of a generated function must pass.
pub(super) struct Kernel {
    pub name: String,
    pub tiles: i64,
    /// The sizes and types of the buffers after those of the [`global_tensors`], which each caller needs for itself.
    pub scratch: Vec<(i64, Scalar)>,
}

struct Generator<'a, 'm> {
    graph: &'a Graph,
    group: &'a FusionGroup,
    emitter: &'a Emitter<'m>,
    regions: IndexMap<NodeIndex, Vec<Span>>,
    entry: Block<'m>,
    globals: IndexMap<Tensor, Value<'m>>,
    scratch: Vec<(i64, Scalar)>,
    places: IndexMap<Tensor, Place<'m>>,
    /// The tile's number, and that of the first tile in the worker's unbroken run up to it.
    tile: [Value<'m>; 2],
    /// Each dimension and its number of tiles, outermost first.
    order: Vec<(usize, i64)>,
}

pub(super) fn generate(b: Builder, name: String, graph: &Graph, group: &FusionGroup, schedule: &Schedule) -> Kernel {
    let function = func::function(b, &name, &vec![Scalar::Index.into(); 3], &[]);
    let (entry, emitter) = (function.body(), Emitter::default());
    let tensors = global_tensors(graph, group);
    let buffer = |&tensor: &Tensor| {
        entry.add_argument(Type::MemRef(vec![graph.shape(tensor).iter().product()], graph.element(tensor)))
    };
    let globals = izip!(tensors.clone(), tensors.iter().map(buffer)).collect();

    let counts = schedule.tiling.counts(&graph[group.root()].shape);
    let order = schedule.tiling.order.iter().map(|&dim| (dim, counts[dim])).collect_vec();
    let [first, end] = [0, 1].map(|argument| emitter.variable(entry.arguments()[argument]));
    let (b, mut scratch) = (Builder::at_end(entry), Vec::new());
    emitter.for_loop(b, [&[first], &[end]], 1, &[], |b, tile, _| {
        let indices = tile.delinearize(&order.iter().map(|(_, count)| *count).collect_vec());
        for (&(_, count), index) in izip!(&order, indices).sorted_by_key(|((dim, _), _)| *dim) {
            let index = if count == 1 { 0.into() } else { emitter.variable(emitter.value(b, &index)) };
            emitter.add_counter(Counter { index, count });
        }
        let regions = group.regions(graph, &schedule.tiling.sizes).expect("the schedule is checked");
        let tile = [emitter.value(b, &tile), entry.arguments()[2]];
        let mut generator = Generator {
            graph,
            group,
            emitter: &emitter,
            regions,
            entry,
            globals,
            scratch: Vec::new(),
            places: IndexMap::new(),
            tile,
            order,
        };
        for (nest, schedule) in izip!(&group.nests, &schedule.nests) {
            generator.nest(b.located(graph.location(nest.head)), nest, schedule);
        }
        scratch = generator.scratch;
        Vec::new()
    });
    func::return_values(b, &[]);

    let types = entry.arguments().iter().map(|argument| argument.ty()).collect_vec();
    let attrs =
        types.iter().map(|ty| Attr::dict(matches!(ty, Type::MemRef(..)).then_some(("llvm.noalias", Attr::Unit))));
    function.set_attr("arg_attrs", Attr::from_iter(attrs));
    function.set_attr("function_type", Type::Function(types, Vec::new()));
    func::make_private(function);
    Kernel { name, tiles: counts.iter().product(), scratch }
}

/// The tensors that the group reads from outside, and those that it writes for others. Their flat buffers follow the
/// range of tiles.
pub(super) fn global_tensors(graph: &Graph, group: &FusionGroup) -> Vec<Tensor> {
    let operands = group.members.keys().flat_map(|&member| graph[member].operands.iter().copied());
    let is_in_memory = |tensor: &Tensor| graph[tensor.node].as_fill().is_none() || graph.needs_code(tensor.node);
    let read = operands.filter(|operand| !group.members.contains_key(&operand.node)).filter(is_in_memory);
    let written = group
        .members
        .iter()
        .filter(|(_, member)| member.storage == Storage::Global)
        .flat_map(|(&node, _)| graph.results(node));
    read.map(|tensor| graph.underlying(tensor)).chain(written).unique().collect()
}

fn row_major_strides(shape: &[i64]) -> Vec<i64> {
    (1..=shape.len()).map(|inner| shape[inner..].iter().product()).collect()
}

impl<'a, 'm> Generator<'a, 'm> {
    fn add_scratch(&mut self, size: i64, element: Scalar) -> Value<'m> {
        self.scratch.push((size, element));
        self.entry.add_argument(Type::MemRef(vec![size], element))
    }

    fn place(&mut self, tensor: Tensor) -> Place<'m> {
        if let Some(known) = self.places.get(&tensor) {
            return known.clone();
        }
        let graph = self.graph;
        let place = match self.group.members.get(&tensor.node).map_or(Storage::Global, |member| member.storage) {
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
        };
        self.places.insert(tensor, place.clone());
        place
    }

    fn tile_buffer(&mut self, tensor: Tensor) -> Place<'m> {
        let element = self.graph.element(tensor);
        let spans = self.regions[&tensor.node][..self.graph.shape(tensor).len()].to_vec();
        let mut shape = spans.iter().map(|span| span.extent.max(1)).collect_vec();
        // A long row takes an odd number of cache lines: vectors stay aligned, and a column is spread over all sets.
        // Reads through a division rely on dense rows to be vectors at all.
        let line = Target::alignment(self.entry.parent()) / element.bytes();
        let mut footprints = self.group.members.values().flat_map(|member| &member.footprints);
        if let [.., _, row] = &mut shape[..]
            && *row > 8 * line
            && footprints.all(|footprint| footprint.tensor != tensor || footprint.is_linear())
        {
            *row = (div_ceil(*row, line) | 1) * line;
        }
        let strides = row_major_strides(&shape);
        let base = izip!(spans, &strides)
            .fold(AffineExpr::default(), |base, (span, &stride)| base - self.emitter.origin(span) * stride);
        Place::Memory { buffer: self.add_scratch(shape.iter().product(), element), base, strides }
    }

    /// `reduction` is the node whose results are still in registers, if this is its epilogue.
    fn formula(&mut self, id: NodeIndex, sizes: &[i64], reduction: Option<NodeIndex>) -> Formula<'a, 'm> {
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

    fn whole(&mut self, tensors: &[Tensor], sizes: &[i64]) -> Vec<Source<'m>> {
        tensors
            .iter()
            .map(|&tensor| self.place(tensor).at(&AffineExpr::dims(self.graph.shape(tensor).len()), sizes))
            .collect()
    }

    fn nest(&mut self, b: Builder<'m>, nest: &Nest, schedule: &NestSchedule) {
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
        let reduction = (!node.reduction().is_empty()).then(|| {
            let fits_in_target = nest.epilogue.is_none_or(|epilogue| graph[epilogue].elements == node.elements);
            Reduction {
                rank: node.shape.len(),
                inits: self.whole(node.inits(), &sizes),
                partials: if fits_in_target || schedule.block.is_none() {
                    targets.clone()
                } else {
                    self.whole(&graph.results(id), &sizes)
                },
                epilogue: nest.epilogue.map(|epilogue| self.formula(epilogue, &sizes, Some(id))),
                packed: schedule.pack.iter().map(|&read| self.packed(b, id, read, schedule)).collect(),
                prefetches: Vec::new(),
            }
        });
        let (formula, upcoming) =
            (self.formula(id, &sizes, None), if schedule.overlap { self.upcoming(id) } else { Vec::new() });
        LoopNest { emitter, schedule, formula, sizes, spans, targets, reduction, upcoming }.generate(b);
    }

    /// The dimension whose tile changes most often.
    fn fastest(&self) -> Option<usize> {
        self.order.iter().rfind(|(_, count)| *count > 1).map(|(dim, _)| *dim)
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
                levels: izip!(spans.iter().map(|span| span.longest()), strides).collect(),
            })
        };
        streams.into_iter().flatten().filter_map(region).collect()
    }

    fn packed(&mut self, b: Builder<'m>, id: NodeIndex, read: usize, schedule: &NestSchedule) -> Packed<'m> {
        let (node, spans) = (&self.graph[id], &self.regions[&id]);
        let (operand, index) = node.body().and_then(|body| body.reads().nth(read)).expect("the schedule is checked");
        let tensor = node.operands[operand];
        let position = node.position(index, self.graph.shape(tensor));
        let layout = Layout::new(&position, spans, node.shape.len(), schedule);
        let fastest = self.fastest();
        let moving = spans.iter().enumerate().filter(|(_, span)| fastest.is_some() && span.counter == fastest);
        let tile_stride = moving.map(|(dim, span)| span.stride * position.stride(dim).unwrap_or(0)).sum();

        let moves = |counter: usize| {
            izip!(spans, &layout.strides).any(|(span, &stride)| stride != 0 && span.counter == Some(counter))
        };
        let sharing: i64 =
            self.order.iter().rev().take_while(|(dim, _)| !moves(*dim)).map(|(_, count)| count).product();
        let is_stale = (sharing > 1 && schedule.block.is_none()).then(|| {
            let [tile, first] = self.tile.map(|value| Expr::new(b, value));
            ((tile % sharing).eq(0) | tile.eq(first)).value()
        });
        Packed {
            read,
            buffer: self.add_scratch(layout.size, self.graph.element(tensor)),
            layout,
            is_stale,
            tile_stride,
        }
    }
}
