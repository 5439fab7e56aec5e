//! How a group's work is spread over blocks and threads.
//!
//! Each group has a list of legal mappings, best first. The IR records one, and may be edited to name another.

use itertools::Itertools;
use ropt_ir::{Attr, Configurable, Op, Pass, Result};

use super::groups::{self, Group, Kind, is_repeatable};
use super::product::Product;
use super::reads::{count, length, narrow_columns, positions, reduces_rows, vector_width};
use super::stencil::Tiling;
use super::{Device, THREADS, VECTOR_BYTES, aligned_width, ceil_power_of_two, div_ceil};
use crate::Choice;
use crate::graph::{GROUP, Graph, MAPPING, Node, NodeIndex, Tensor, rewrite_graphs};

const MAX_THREADS: i64 = 1024;
/// The elements of a row that one thread of the largest team can keep in registers.
const MAX_KEPT: i64 = 32;
/// A transposed tile is not worth it for fewer lines, and has room for no more operands.
const MIN_TRANSPOSED: i64 = 16;
const MAX_TRANSPOSED: usize = 2;

#[derive(Clone)]
pub(super) enum Mapping {
    Teams(Teams),
    /// Square tiles of the root's last dimension and `dim`, along which some operands lie in memory.
    Transpose {
        dim: usize,
        tiles: i64,
    },
    Stencil(Tiling),
    Product(Tiles),
}

/// Each `width` neighbouring rows go to a team of threads. Without a reduction, a row is an element and a team is one.
#[derive(Clone, Copy)]
pub(super) struct Teams {
    pub size: i64,
    pub width: i64,
    /// The neighbours within a row that a thread takes together.
    pub vector: i64,
    /// Whether neighbouring threads are of one team, rather than of neighbouring teams.
    pub along_rows: bool,
}

/// A block computes `lines[0]` × `lines[1]` sums, `depth` steps at a time.
#[derive(Clone, Copy)]
pub(super) struct Tiles {
    pub lines: [i64; 2],
    pub depth: i64,
    pub threads: i64,
}

impl Teams {
    pub fn threads(self) -> i64 {
        self.size.max(THREADS)
    }

    /// The elements that a thread has registers for.
    pub fn most_kept(self) -> i64 {
        if self.size == MAX_THREADS { MAX_KEPT } else { 2 * MAX_KEPT }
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
            for ((group, mapping), number) in plan(&graph, &device)?.into_iter().zip(0..) {
                for &member in &group.members {
                    if member == group.root() || !is_repeatable(&graph, member) {
                        graph.decide(member, GROUP, Attr::from(number as i64));
                    }
                }
                graph.decide(group.root(), MAPPING, mapping.to_attr());
            }
            Ok(graph)
        })
    }
}

/// The kernels of a graph, with the decisions that it records and the best for the others.
pub(super) fn plan(graph: &Graph, device: &Device) -> Result<Vec<(Group, Mapping)>> {
    let choose = |group: Group| {
        let (legal, recorded) = (candidates(graph, &group, device), graph.decision(group.root(), MAPPING));
        let found = legal.iter().find(|mapping| recorded.is_none_or(|recorded| *recorded == mapping.to_attr()));
        let message = || {
            format!("this '{MAPPING}' is not possible; choose from {}", legal.iter().map(Mapping::describe).join("; "))
        };
        let mapping = found.cloned().ok_or_else(|| graph.location(group.root()).error(message()))?;
        Ok((group, mapping))
    };
    groups::form(graph, device)?.into_iter().map(choose).collect()
}

fn candidates(graph: &Graph, group: &Group, device: &Device) -> Vec<Mapping> {
    match &group.kind {
        Kind::Map => {
            transposes(graph, group).into_iter().chain(maps(graph, group, device).map(Mapping::Teams)).collect()
        }
        Kind::Rows(reductions) => teams(graph, group, reductions, device).into_iter().map(Mapping::Teams).collect(),
        Kind::Stencil => Tiling::candidates(graph, &group.members, device).into_iter().map(Mapping::Stencil).collect(),
        Kind::Product(id, product) => tiles(&graph[*id], product, device).into_iter().map(Mapping::Product).collect(),
    }
}

/// The widest vector for all large tensors that a group loads or stores, and for the length of its code.
fn widest(graph: &Graph, group: &Group) -> i64 {
    let root = &graph[group.root()];
    let operands = group.members.iter().flat_map(|&member| &graph[member].operands).map(|&at| graph.underlying(at));
    let loaded = operands
        .filter(|tensor| !group.members.contains(&tensor.node))
        .max_set_by_key(|tensor| count(&graph[tensor.node]));
    let is_large = loaded.first().is_none_or(|tensor| count(root) * 4 >= count(&graph[tensor.node]));
    let stored = graph.results(group.root()).into_iter().filter(|_| is_large);
    let cost: u32 = group.members.iter().filter_map(|&member| graph[member].body()).map(|body| body.cost()).sum();
    vector_width(graph, loaded.into_iter().chain(stored)).min(if cost > 64 { 4 } else { VECTOR_BYTES })
}

fn maps(graph: &Graph, group: &Group, device: &Device) -> impl Iterator<Item = Teams> {
    let root = &graph[group.root()];
    let mut widths = [aligned_width(count(root), widest(graph, group)), 1];
    // Threads that each reduce are better many than wide.
    if !root.reduction().is_empty() && count(root) < device.units * THREADS {
        widths.reverse();
    }
    widths.into_iter().dedup().map(|width| Teams { size: 1, width, vector: 1, along_rows: false })
}

fn teams(graph: &Graph, group: &Group, reductions: &[NodeIndex], device: &Device) -> Vec<Teams> {
    let node = &graph[reductions[0]];
    let (rows, widest) = (count(node), widest(graph, group));
    let (along_rows, width) = match narrow_columns(graph, node) {
        Some(columns) => (true, columns),
        None if reduces_rows(graph, node) => (true, 1),
        None => (false, aligned_width(rows, widest.min(4))),
    };
    let vector =
        if along_rows { aligned_width(length(node), if width == 1 { widest } else { widest.min(4) }) } else { 1 };
    let (steps, teams) = (length(node) / vector, rows / width);
    let most = match node.body().and_then(|body| body.combiners()) {
        None => 1,
        Some(_) if along_rows => ceil_power_of_two(steps).min(MAX_THREADS),
        // The threads of a warp should still read neighbouring columns.
        Some(_) => (THREADS / ceil_power_of_two(teams).min(device.lanes)).min(ceil_power_of_two(steps)),
    };
    let to_fill = ceil_power_of_two(device.full_threads() / teams).min(THREADS);
    let best = match along_rows {
        // Several loads in flight in each thread, whole sectors for each team, and a row that is used again in registers.
        true => {
            let is_reused = reductions.len() > 1 || count(&graph[group.root()]) > rows;
            let to_keep = Some(ceil_power_of_two(div_ceil(length(node), MAX_KEPT))).filter(|_| is_reused);
            (ceil_power_of_two(steps / 4 + 1) / 2)
                .min(THREADS)
                .max(to_fill)
                .max(to_keep.unwrap_or(1))
                .max(32 / vector / 2)
        }
        false => to_fill.min(ceil_power_of_two(steps / 4)),
    };
    let sizes = (0..=most.ilog2()).map(|bits| 1i64 << bits).sorted_by_key(|size| size.ilog2().abs_diff(best.ilog2()));
    sizes.map(|size| Teams { size, width, vector, along_rows }).collect()
}

/// The reads of the root that lie in memory along `dim`, and not along the last dimension.
pub(super) fn transposed_reads(graph: &Graph, group: &Group, dim: usize) -> Vec<(Tensor, ropt_ir::AffineExpr)> {
    let root = &graph[group.root()];
    let is_across = |(tensor, position): &(Tensor, ropt_ir::AffineExpr)| {
        !group.members.contains(&tensor.node)
            && position.stride(dim) == Some(1)
            && position.stride(root.shape.len() - 1).is_some_and(|stride| stride.abs() >= MIN_TRANSPOSED)
    };
    positions(graph, root).into_iter().filter(is_across).take(MAX_TRANSPOSED).collect()
}

fn transposes(graph: &Graph, group: &Group) -> Vec<Mapping> {
    let root = &graph[group.root()];
    let is_long = |dim: usize| root.shape[dim] >= MIN_TRANSPOSED;
    let pays =
        |&dim: &usize| is_long(dim) && is_long(root.shape.len() - 1) && !transposed_reads(graph, group, dim).is_empty();
    let dim = (0..root.shape.len().saturating_sub(1)).find(pays).filter(|_| root.reduction().is_empty());
    let counts = |dim: usize| if root.shape[dim] >= 256 { [2, 1] } else { [1, 2] };
    dim.into_iter().flat_map(|dim| counts(dim).map(|tiles| Mapping::Transpose { dim, tiles })).collect()
}

fn tiles(node: &Node<Tensor>, product: &Product, device: &Device) -> Vec<Tiles> {
    let sides = [128, 64, 32].into_iter().filter(|&side| side < 128 || node.elements[0].bytes() <= 4);
    let tiles = sides.clone().cartesian_product(sides).map(|(height, width)| {
        let area = height * width;
        match product.uses_matrix_unit(node) {
            // A warp with more sums loads fewer fragments for each, if its registers hold them.
            true => Tiles {
                lines: [height, width],
                depth: 32,
                threads: if device.transposes_fragments || area < 128 * 64 { 4 * device.lanes } else { THREADS },
            },
            false => {
                Tiles { lines: [height, width], depth: if height.min(width) >= 64 { 8 } else { 16 }, threads: THREADS }
            }
        }
    });
    // Each step loads the sides of a tile and multiplies its area, and a unit works on two blocks at a time.
    let time = |tiles: &Tiles| {
        let [height, width] = tiles.lines;
        let [left, right] = product.factors.each_ref().map(|factor| factor.lines);
        let blocks = count(node) / (left * right) * div_ceil(left, height) * div_ceil(right, width);
        div_ceil(blocks, device.units).max(2) * (height * width + 32 * (height + width))
    };
    tiles.sorted_by_key(time).collect()
}

impl Mapping {
    /// The name of the kind, and the numbers that tell its candidates apart.
    fn fields(&self) -> (&'static str, Vec<(&'static str, i64)>) {
        match self {
            Self::Teams(teams) if teams.size == 1 && !teams.along_rows => ("map", vec![("width", teams.width)]),
            Self::Teams(teams) if teams.along_rows => ("rows", vec![("team", teams.size), ("vector", teams.vector)]),
            Self::Teams(teams) => ("columns", vec![("team", teams.size), ("width", teams.width)]),
            Self::Transpose { tiles, .. } => ("transpose", vec![("tiles", *tiles)]),
            Self::Stencil(tiling) => ("stencil", vec![("run", tiling.run.1)]),
            Self::Product(tiles) => ("product", vec![("height", tiles.lines[0]), ("width", tiles.lines[1])]),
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
            "The row lies along memory. That many threads keep several loads in flight each, and meet through shuffles.",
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
        _ => (
            format!("each block computes {} × {} sums", number("height")?, number("width")?),
            "Larger tiles load less for each product, and smaller ones keep more units busy.",
        ),
    };
    Some(Choice { what, why: why.into() })
}
