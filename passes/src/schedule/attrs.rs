//! Groups and schedules as attributes. Users may edit them, so reading checks all that the generated code relies on.

use itertools::Itertools;
use ropt_ir::{Attr, Result, Size, SizeSymbol};

use super::registers::Read;
use super::search::Given;
use super::{FusionGroup, NestSchedule, Schedule, Tiling};
use crate::graph::{Graph, NodeIndex, SCHEDULE, TILING};

const MAX_LANES: i64 = 256;
const MAX_REGISTER_TILE: i64 = 1024;

pub(super) fn write(graph: &mut Graph, group: &FusionGroup, Schedule { tiling, nests }: &Schedule) {
    graph.decide(group.root(), TILING, of_tiling(tiling));
    group.nests.iter().zip(nests).for_each(|(nest, schedule)| graph.decide(nest.head, SCHEDULE, of_nest(schedule)));
}

fn list(values: &[usize]) -> Attr {
    values.iter().map(|&value| value as i64).collect()
}

/// The greatest value of a size. A tile or block that covers an open dimension is written as this number.
fn greatest(size: i64) -> i64 {
    Size(size).bounds().max.min(SizeSymbol::LIMIT)
}

pub(super) fn of_tiling(Tiling { sizes, order, parallel }: &Tiling) -> Attr {
    let sizes = sizes.iter().copied().map(greatest);
    Attr::dict([("sizes", Attr::from_iter(sizes)), ("order", list(order)), ("parallel", (*parallel).into())])
}

pub(super) fn of_nest(schedule: &NestSchedule) -> Attr {
    let entries = [
        schedule.vector.map(|vector| ("vector", (vector as i64).into())),
        schedule.vector.map(|_| ("lanes", schedule.lanes.into())),
        Some(("unroll", Attr::from_iter(schedule.unroll.clone()))),
        schedule.block.map(|block| ("block", block.into())),
        (!schedule.pack.is_empty()).then(|| ("pack", list(&schedule.pack))),
        schedule.prefetch.then(|| ("prefetch", true.into())),
        schedule.overlap.then(|| ("overlap", true.into())),
    ];
    Attr::dict(entries.into_iter().flatten())
}

/// What the IR says of the group's schedule. `sizes`, from a pass option, go before those in the IR.
pub(super) fn read(graph: &Graph, group: &FusionGroup, sizes: &[i64]) -> Result<Given> {
    let refuse =
        |node: NodeIndex, name: &str, reason: String| graph.location(node).error(format!("illegal '{name}': {reason}"));
    let shape = &graph[group.root()].shape;
    let mut given = match graph.decision(group.root(), TILING) {
        Some(attr) => tiling(attr, shape).map_err(|reason| refuse(group.root(), TILING, reason))?,
        None => Given::default(),
    };
    given.sizes.splice(..sizes.len().min(given.sizes.len()), at_most(sizes, shape));
    for nest in &group.nests {
        let schedule = graph.decision(nest.head, SCHEDULE).map(|attr| nest_schedule(attr, graph, nest.head));
        given.nests.push(schedule.transpose().map_err(|reason| refuse(nest.head, SCHEDULE, reason))?);
    }
    Ok(given)
}

fn at_most(sizes: &[i64], shape: &[i64]) -> Vec<i64> {
    sizes.iter().zip(shape).map(|(&tile, &size)| if tile >= greatest(size) { size } else { tile }).collect()
}

fn require(condition: bool, reason: impl Into<String>) -> Result<(), String> {
    if condition { Ok(()) } else { Err(reason.into()) }
}

fn check_keys(attr: &Attr, known: &[&str]) -> Result<(), String> {
    let Attr::Dict(entries) = attr else { return Err("it must be a dictionary".into()) };
    entries.iter().try_for_each(|(key, _)| {
        require(known.contains(&key.as_str()), format!("'{key}' is not one of {}", known.join(", ")))
    })
}

fn integer(attr: &Attr, key: &str) -> Result<Option<i64>, String> {
    attr.get(key).map(|value| value.as_int().ok_or(format!("'{key}' must be an integer"))).transpose()
}

fn integers(attr: &Attr, key: &str) -> Result<Option<Vec<i64>>, String> {
    attr.get(key).map(|value| value.as_ints().ok_or(format!("'{key}' must be an array of integers"))).transpose()
}

/// The decisions in a `ropt.tiling` for a result of this shape, or why they are illegal.
pub(super) fn tiling(attr: &Attr, shape: &[i64]) -> Result<Given, String> {
    let rank = shape.len();
    check_keys(attr, &["sizes", "order", "parallel"])?;
    let (sizes, order) = (integers(attr, "sizes")?, integers(attr, "order")?);
    let are_sizes = |sizes: &Vec<i64>| sizes.len() == rank && sizes.iter().all(|&size| size > 0);
    require(sizes.iter().all(are_sizes), format!("'sizes' must be {rank} positive integers"))?;
    let is_order = |order: &Vec<i64>| order.iter().copied().sorted().eq(0..rank as i64);
    require(order.iter().all(is_order), format!("'order' must list each of the {rank} dimensions once"))?;
    Ok(Given {
        sizes: at_most(&sizes.unwrap_or_default(), shape),
        order: order.map(|order| order.into_iter().map(|dim| dim as usize).collect()),
        parallel: integer(attr, "parallel")?.map(|flag| flag != 0),
        nests: Vec::new(),
    })
}

/// The decisions in a `ropt.schedule` for a node, or why they are illegal.
pub(super) fn nest_schedule(attr: &Attr, graph: &Graph, id: NodeIndex) -> Result<NestSchedule, String> {
    check_keys(attr, &["vector", "lanes", "unroll", "block", "pack", "prefetch", "overlap"])?;
    let node = &graph[id];
    let (rank, loops) = (node.shape.len(), node.loops().len());
    let (vector, lanes, block) = (integer(attr, "vector")?, integer(attr, "lanes")?, integer(attr, "block")?);
    require(vector.is_some() == lanes.is_some(), "'vector' and 'lanes' go together")?;
    require(
        vector.is_none_or(|vector| (0..loops as i64).contains(&vector)),
        format!("'vector' must be one of the {loops} loops"),
    )?;
    let (vector, lanes) = (vector.map(|vector| vector as usize), lanes.unwrap_or(1));
    require(
        lanes.count_ones() == 1 && (1..=MAX_LANES).contains(&lanes),
        format!("'lanes' must be a power of two up to {MAX_LANES}"),
    )?;
    let may_regroup = node.body().is_some_and(|body| body.combiners().is_some());
    require(
        may_regroup || vector.is_none_or(|vector| vector < rank),
        "this reduction cannot be regrouped, so 'vector' must be a parallel loop",
    )?;

    let unroll = integers(attr, "unroll")?.unwrap_or(vec![1; loops]);
    require(
        unroll.len() == loops && unroll.iter().all(|&count| count > 0),
        format!("'unroll' must be {loops} positive integers"),
    )?;
    let points = unroll.iter().fold(1i64, |points, &count| points.saturating_mul(count));
    require(points <= MAX_REGISTER_TILE, format!("'unroll' may make at most {MAX_REGISTER_TILE} copies of the body"))?;
    let keeps_order = (rank..loops.max(1) - 1).all(|dim| unroll[dim] == 1);
    require(may_regroup || keeps_order, "this reduction cannot be reordered, so only its last loop may be unrolled")?;
    require(
        block.is_none_or(|block| block > 0 && rank < loops),
        "'block' must be positive, and needs a reduction loop",
    )?;

    let pack = integers(attr, "pack")?
        .unwrap_or_default()
        .into_iter()
        .map(|read| read as usize)
        .sorted()
        .dedup()
        .collect_vec();
    let reads = if pack.is_empty() { Vec::new() } else { Read::all(graph, node) };
    let can_pack = |&read: &usize| reads.get(read).is_some_and(|read| read.is_packable(vector, rank));
    require(
        pack.iter().all(can_pack),
        "'pack' may name only inputs that vary along a parallel 'vector' loop and a reduction loop",
    )?;
    let prefetch = integer(attr, "prefetch")?.is_some_and(|flag| flag != 0);
    let overlap = integer(attr, "overlap")?.is_some_and(|flag| flag != 0);
    let block = block.map(|block| block.min(greatest(node.loops()[rank])));
    let schedule = NestSchedule { vector, lanes, unroll, block, pack, prefetch, overlap };
    let has_panels = || vector.is_some_and(|dim| Read::all(graph, node).iter().any(|read| read.has_panels(dim)));
    require(
        !prefetch || !schedule.pack.is_empty() || block.is_some() || has_panels(),
        "'prefetch' needs a 'block', an input to 'pack', or weights in panels",
    )?;
    Ok(schedule)
}
