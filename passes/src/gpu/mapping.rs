//! How a kernel's work is spread over blocks and threads.
//!
//! Each kernel has a list of legal mappings, best first. The IR records one as `ropt.mapping`, and may be edited to
//! name another. For the sums of 1,000 rows of 4,096 floats, the list is `rows` with teams of 256, 128, 512 and so on
//! down to one thread, each of which loads 4 floats at a time.

use itertools::Itertools;
use ropt_ir::{AffineExpr, Attr, Configurable, Op, Pass, Result, Size};

use super::attention::AttentionTile;
use super::groups::{self, KernelGroup, KernelKind};
use super::matmul::Matmul;
use super::reads::{element_count, narrow_columns, read_positions, reduces_rows, reduction_length, vector_width};
use super::stencil::StencilTiling;
use super::{Device, THREADS, VECTOR_BYTES, aligned_width, ceil_power_of_two, div_ceil, typical};
use crate::Choice;
use crate::graph::{GROUP, Graph, MAPPING, Node, NodeIndex, Tensor, rewrite_graphs};
use crate::kernel::Kernel;
use crate::kernel::fingerprint::Fingerprint;

const MAX_THREADS: i64 = 1024;
/// The elements of a row that one thread of the largest team can keep in registers.
const MAX_IN_REGISTERS: i64 = 32;
/// A transpose through shared memory pays only if both of its dimensions are at least this long.
const MIN_TRANSPOSED_LENGTH: i64 = 16;
/// What a matmul on the matrix unit takes of each line of its factors in one step.
const STEP_BYTES: i64 = 64;
/// Shared memory has room for the tiles of this many operands.
const MAX_TRANSPOSED_OPERANDS: usize = 2;

#[derive(Clone)]
pub(super) enum Mapping {
    Teams(TeamLayout),
    /// Square tiles of the root's last dimension and `dim`, along which some operands lie in memory.
    Transpose {
        dim: usize,
        tiles: i64,
    },
    Stencil(StencilTiling),
    Matmul(MatmulTile),
    Attention(AttentionTile),
}

/// Each `width` neighbouring rows go to a team of threads. Without a reduction, a row is an element and a team is one.
#[derive(Clone, Copy)]
pub(super) struct TeamLayout {
    /// The threads of a team.
    pub size: i64,
    pub width: i64,
    /// The neighbours within a row that a thread takes together.
    pub vector: i64,
    /// Whether neighbouring threads are of one team, rather than of neighbouring teams.
    pub along_rows: bool,
}

/// A block computes `mn[0]` × `mn[1]` results, and goes through K in steps of `k`.
#[derive(Clone, Copy)]
pub(super) struct MatmulTile {
    pub mn: [i64; 2],
    pub k: i64,
    pub threads: i64,
}

impl TeamLayout {
    pub fn threads(self) -> i64 {
        self.size.max(THREADS)
    }

    /// The elements that a thread has registers for.
    pub fn max_in_registers(self) -> i64 {
        if self.size == MAX_THREADS { MAX_IN_REGISTERS } else { 2 * MAX_IN_REGISTERS }
    }
}

#[derive(Default)]
pub(super) struct MapKernels;

impl Configurable for MapKernels {
    const NAME: &'static str = "ropt-map-kernels";
    const SUMMARY: &'static str =
        "Groups ops into GPU kernels, and records on each kernel's last op how its work is spread over threads.";
}

impl Pass for MapKernels {
    fn run(&self, root: Op) -> Result<()> {
        let device = Device::of(root)?;
        rewrite_graphs(root, |mut graph| {
            for (group, number) in groups::form(&graph, &device)?.into_iter().zip(0..) {
                let (mapped, _) = MappedKernel::cut(&graph, &group, &device)?;
                group.record(&mut graph, number);
                graph.decide(group.root(), MAPPING, mapped.mapping.to_attr());
            }
            Ok(graph)
        })
    }
}

/// A kernel with its mapping: all that is needed to generate its code.
pub(super) struct MappedKernel {
    pub kernel: Kernel,
    pub kind: KernelKind,
    pub mapping: Mapping,
}

impl MappedKernel {
    /// Cuts a group out of its program, with the mapping that its root records, or else the best one. Also returns the
    /// program's tensors whose buffers a launch passes.
    pub fn cut(program: &Graph, group: &KernelGroup, device: &Device) -> Result<(Self, Vec<Tensor>)> {
        if matches!(&group.summary, KernelKind::Attention(_, it) if !group.members.contains(&it.scores)) {
            let message = format!("an attention and the matmul of its scores must have the same '{GROUP}'");
            return Err(program.location(group.root()).error(message));
        }
        let (kernel, arguments) = Kernel::cut(program, &group.members, &program.results(group.root()));
        let position = |id: NodeIndex| group.members.binary_search(&id).expect("a kind names only members");
        let kind = group.summary.renamed(|id| kernel.members[position(id)]);

        let (mut legal, recorded) = (candidates(&kernel, &kind, device), program.decision(group.root(), MAPPING));
        let Some(chosen) = legal.iter().position(|mapping| recorded.is_none_or(|attr| *attr == mapping.to_attr()))
        else {
            let choices = legal.iter().map(Mapping::describe).join("; ");
            return Err(program
                .location(group.root())
                .error(format!("this '{MAPPING}' is not possible; choose from {choices}")));
        };
        Ok((Self { kernel, kind, mapping: legal.swap_remove(chosen) }, arguments))
    }

    /// A value that is equal for two kernels only if they get the same code on one device.
    pub fn identity(&self) -> (Fingerprint, Attr) {
        (self.kernel.fingerprint(), self.mapping.to_attr())
    }
}

/// The legal mappings, best first.
fn candidates(kernel: &Kernel, kind: &KernelKind, device: &Device) -> Vec<Mapping> {
    match kind {
        KernelKind::Map => transposes(kernel).into_iter().chain(maps(kernel, device).map(Mapping::Teams)).collect(),
        KernelKind::Rows(reductions) => teams(kernel, reductions, device).into_iter().map(Mapping::Teams).collect(),
        KernelKind::Stencil => StencilTiling::candidates(&kernel.graph, &kernel.members, device)
            .into_iter()
            .map(Mapping::Stencil)
            .collect(),
        KernelKind::Matmul(id, matmul) => {
            matmul_tiles(&kernel.graph[*id], matmul, device).into_iter().map(Mapping::Matmul).collect()
        }
        KernelKind::Attention(id, attention) => {
            attention.tiles(&kernel.graph, *id, device).into_iter().map(Mapping::Attention).collect()
        }
    }
}

/// The most elements that a thread should take together: one vector of the largest tensors that the kernel loads or
/// stores, but no more than 4 if the code for each is long.
fn widest(kernel: &Kernel) -> i64 {
    let (graph, root) = (&kernel.graph, &kernel.graph[kernel.root()]);
    let operands = kernel.members.iter().flat_map(|&member| &graph[member].operands).map(|&at| graph.underlying(at));
    let size = |tensor: &Tensor| typical(element_count(&graph[tensor.node]));
    let loaded = operands.filter(|tensor| !kernel.members.contains(&tensor.node)).max_set_by_key(size);
    let is_large = loaded.first().is_none_or(|tensor| typical(element_count(root)) * 4 >= size(tensor));
    let stored = graph.outputs().iter().copied().filter(|_| is_large);
    let cost: u32 = kernel.members.iter().filter_map(|&member| graph[member].body()).map(|body| body.cost()).sum();
    vector_width(graph, loaded.into_iter().chain(stored)).min(if cost > 64 { 4 } else { VECTOR_BYTES })
}

fn maps(kernel: &Kernel, device: &Device) -> impl Iterator<Item = TeamLayout> {
    let root = &kernel.graph[kernel.root()];
    let mut widths = [aligned_width(element_count(root), widest(kernel)), 1];
    // With few results that are each a reduction, more threads gain more than wider loads.
    if !root.reduction().is_empty() && typical(element_count(root)) < device.units * THREADS {
        widths.reverse();
    }
    widths.into_iter().dedup().map(|width| TeamLayout { size: 1, width, vector: 1, along_rows: false })
}

fn teams(kernel: &Kernel, reductions: &[NodeIndex], device: &Device) -> Vec<TeamLayout> {
    let (graph, node) = (&kernel.graph, &kernel.graph[reductions[0]]);
    let (rows, length, widest) = (element_count(node), reduction_length(node), widest(kernel));
    let (along_rows, width) = match narrow_columns(graph, node) {
        Some(columns) => (true, columns),
        None if reduces_rows(graph, node) => (true, 1),
        None => (false, aligned_width(rows, widest.min(4))),
    };
    let vector = if along_rows { aligned_width(length, if width == 1 { widest } else { widest.min(4) }) } else { 1 };
    let is_reused = reductions.len() > 1 || element_count(&graph[kernel.root()]) != rows;
    let (length, teams) = (typical(length), typical(rows.floor_div(width)));
    let steps = length / vector;
    let most = match node.body().and_then(|body| body.combiners()) {
        None => 1,
        Some(_) if along_rows => ceil_power_of_two(steps).min(MAX_THREADS),
        // The threads of a warp should still read neighbouring columns.
        Some(_) => (THREADS / ceil_power_of_two(teams).min(device.lanes)).min(ceil_power_of_two(steps)),
    };
    let to_fill = ceil_power_of_two(device.full_threads() / teams).min(THREADS);
    let best = match along_rows {
        // Each thread should have some four loads in flight. But a team must be large enough to fill the device, to
        // keep a row in registers if it is used again, and to read whole sectors of memory.
        true => {
            let to_keep = Some(ceil_power_of_two(div_ceil(length, MAX_IN_REGISTERS))).filter(|_| is_reused);
            (ceil_power_of_two(steps / 4 + 1) / 2)
                .min(THREADS)
                .max(to_fill)
                .max(to_keep.unwrap_or(1))
                .max(32 / vector / 2)
        }
        false => to_fill.min(ceil_power_of_two(steps / 4)),
    };
    let sizes = (0..=most.ilog2()).map(|bits| 1i64 << bits).sorted_by_key(|size| size.ilog2().abs_diff(best.ilog2()));
    sizes.map(|size| TeamLayout { size, width, vector, along_rows }).collect()
}

/// The reads of the root that lie in memory along `dim`, and not along the last dimension.
pub(super) fn transposed_reads(kernel: &Kernel, dim: usize) -> Vec<(Tensor, AffineExpr)> {
    let root = &kernel.graph[kernel.root()];
    let is_across = |(tensor, position): &(Tensor, AffineExpr)| {
        !kernel.members.contains(&tensor.node)
            && position.stride(dim) == Some(1)
            && position
                .stride(root.shape.len() - 1)
                .is_some_and(|stride| Size(stride).typical().abs() >= MIN_TRANSPOSED_LENGTH)
    };
    read_positions(&kernel.graph, root).into_iter().filter(is_across).take(MAX_TRANSPOSED_OPERANDS).collect()
}

fn transposes(kernel: &Kernel) -> Vec<Mapping> {
    let root = &kernel.graph[kernel.root()];
    let is_long = |dim: usize| typical(root.shape[dim]) >= MIN_TRANSPOSED_LENGTH;
    let pays =
        |&dim: &usize| is_long(dim) && is_long(root.shape.len() - 1) && !transposed_reads(kernel, dim).is_empty();
    let dim = (0..root.shape.len().saturating_sub(1)).find(pays).filter(|_| root.reduction().is_empty());
    let counts = |dim: usize| if typical(root.shape[dim]) >= 256 { [2, 1] } else { [1, 2] };
    dim.into_iter().flat_map(|dim| counts(dim).map(|tiles| Mapping::Transpose { dim, tiles })).collect()
}

fn matmul_tiles(node: &Node<Tensor>, matmul: &Matmul, device: &Device) -> Vec<MatmulTile> {
    let sides = [128, 64, 32].into_iter().filter(|&side| side < 128 || node.elements[0].bytes() <= 4);
    let tiles = sides.clone().cartesian_product(sides).map(|(height, width)| {
        let area = height * width;
        match matmul.uses_matrix_unit(node) {
            // A warp with more accumulators loads fewer fragments for each, if its registers hold them.
            true => MatmulTile {
                mn: [height, width],
                k: STEP_BYTES / matmul.element.bytes(),
                threads: if device.transposes_fragments || area < 128 * 64 { 4 * device.lanes } else { THREADS },
            },
            false => {
                MatmulTile { mn: [height, width], k: if height.min(width) >= 64 { 8 } else { 16 }, threads: THREADS }
            }
        }
    });
    // In each step, the loads grow with a tile's sides and the multiplies with its area. A unit runs two blocks at a
    // time.
    let time = |tiles: &MatmulTile| {
        let [height, width] = tiles.mn;
        let [left, right] = matmul.factors.each_ref().map(|factor| typical(factor.mn));
        let blocks = matmul.typical_batch(node) * div_ceil(left, height) * div_ceil(right, width);
        div_ceil(blocks, device.units).max(2) * (height * width + 32 * (height + width))
    };
    tiles.sorted_by_key(time).collect()
}

impl Mapping {
    /// The threads of each block.
    pub fn threads(&self) -> i64 {
        match self {
            Self::Teams(teams) => teams.threads(),
            Self::Matmul(tile) => tile.threads,
            Self::Attention(tile) => tile.threads,
            Self::Transpose { .. } | Self::Stencil(_) => THREADS,
        }
    }

    /// The name of the kind, and the numbers that tell its candidates apart.
    fn fields(&self) -> (&'static str, Vec<(&'static str, i64)>) {
        match self {
            Self::Teams(teams) if teams.size == 1 && !teams.along_rows => ("map", vec![("width", teams.width)]),
            Self::Teams(teams) if teams.along_rows => ("rows", vec![("team", teams.size), ("vector", teams.vector)]),
            Self::Teams(teams) => ("columns", vec![("team", teams.size), ("width", teams.width)]),
            Self::Transpose { tiles, .. } => ("transpose", vec![("tiles", *tiles)]),
            Self::Stencil(tiling) => ("stencil", vec![("run", tiling.run.1)]),
            Self::Matmul(tiles) => ("product", vec![("height", tiles.mn[0]), ("width", tiles.mn[1])]),
            Self::Attention(tile) => ("attention", vec![("queries", tile.queries), ("keys", tile.keys)]),
        }
    }

    fn to_attr(&self) -> Attr {
        let (kind, numbers) = self.fields();
        let entries = numbers.into_iter().map(|(name, number)| (name, number.into())).chain([("kind", kind.into())]);
        Attr::dict(entries.sorted())
    }

    fn describe(&self) -> String {
        let (kind, numbers) = self.fields();
        format!("{kind} with {}", numbers.iter().map(|(name, number)| format!("{name} = {number}")).join(", "))
    }
}

/// The mapping that a node records, for people to read.
pub(crate) fn reasons(graph: &Graph, id: NodeIndex) -> Option<Choice> {
    let mapping = graph.decision(id, MAPPING)?;
    let number = |name: &str| mapping.get(name)?.as_int();
    let (what, why) = match mapping.get("kind")?.as_str()? {
        "map" => (
            format!("each thread computes {} neighbouring elements", number("width")?),
            "Neighbouring threads then touch neighbouring memory, with accesses as wide as the sizes allow.",
        ),
        "rows" => (
            format!("{} threads share each row, {} elements at a time", number("team")?, number("vector")?),
            "The row lies along memory. That many threads keep several loads in flight each, and combine their results by shuffles.",
        ),
        "columns" => (
            format!("{} threads share each {} columns", number("team")?, number("width")?),
            "The results lie along memory, so a warp reads across columns. There are too few for one thread each.",
        ),
        "transpose" => (
            format!("{} tiles of 32 × 32 go through shared memory", number("tiles")?),
            "An operand lies across the result, so it is read along one side of a tile and written along the other.",
        ),
        "stencil" => (
            format!("the stages stay in shared memory, and each thread computes {} rows", number("run")?),
            "This is the tallest tile whose stages fit with their halos.",
        ),
        "attention" => (
            format!("each block takes {} queries through the keys, {} at a time", number("queries")?, number("keys")?),
            "The scores then stay in registers. Larger tiles load less for each multiply, and smaller ones keep more units busy.",
        ),
        _ => (
            format!("each block computes {} × {} results", number("height")?, number("width")?),
            "Larger tiles load less for each multiply, and smaller ones keep more units busy.",
        ),
    };
    Some(Choice { what, why: why.into() })
}
