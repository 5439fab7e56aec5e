//! A group's schedule in words, with the cost model's estimates for the alternatives.

use itertools::{Itertools, izip};

use super::search::Given;
use super::{FusionGroup, NestSchedule, Schedule, Scheduler, Storage, attrs};
use crate::Target;
use crate::graph::{Graph, NodeIndex, TILING};

/// One decision of the scheduler.
#[derive(Clone)]
#[non_exhaustive]
pub struct Choice {
    /// What was decided.
    pub what: String,
    /// The reason, in sentences.
    pub why: String,
}

#[derive(Clone, Default)]
pub(crate) struct Reasons {
    pub cycles: f64,
    /// The decisions about the group as a whole.
    pub choices: Vec<Choice>,
    /// The decisions about each loop nest, with the position of its head among the group's members.
    pub nests: Vec<(usize, Vec<Choice>)>,
    /// How each of the next best schedules differs from this one, and its cycles.
    pub runners_up: Vec<(String, f64)>,
}

/// The reasons for the schedule that the IR gives the group of `members`, if it gives one that can be read.
pub(crate) fn reasons(graph: &Graph, members: &[NodeIndex], target: &Target, runners_up: usize) -> Option<Reasons> {
    graph.decision(*members.last()?, TILING)?;
    let (group, mut scheduler) = (FusionGroup::new(graph, members, target), Scheduler::new(graph, target));
    let given = attrs::read(graph, &group, &[]).ok()?;
    let free = Given::nothing(&group);
    let (schedule, cycles) = scheduler.schedule(&group, &given)?;
    let times = |other: f64| format!("{:.2} times the cycles", other / cycles);
    let (tiling, shape) = (&schedule.tiling, &graph[group.root()].shape);
    let mut choices = Vec::new();

    if members.len() > 1 {
        let apart = members.iter().map(|&member| scheduler.cycles(&FusionGroup::new(graph, &[member], target))).sum();
        let kept = group.members.values().filter(|member| member.storage != Storage::Global).count();
        choices.push(Choice {
            what: format!("{} ops run together, tile by tile", members.len()),
            why: format!("As separate kernels, they would take {}. Tensors kept out of memory: {kept}.", times(apart)),
        });
    }

    let tiles: i64 = tiling.counts(shape).iter().product();
    let untiled = Given { sizes: shape.clone(), ..free.clone() };
    choices.push(match scheduler.schedule(&group, &untiled).filter(|_| tiles > 1) {
        Some((_, whole)) => Choice {
            what: format!("{tiles} tiles of {}", tiling.sizes.iter().format(" × ")),
            why: format!("As one tile, it would take {}.", times(whole)),
        },
        None => Choice { what: "One tile".into(), why: "The search found no smaller tile that is cheaper.".into() },
    });

    let flipped = Given { parallel: Some(!tiling.parallel), ..given };
    if let Some((_, other)) = scheduler.schedule(&group, &flipped).filter(|_| target.threads > 1) {
        let (what, why) = match tiling.parallel {
            true => ("Threads share the tiles", format!("On one thread, it would take {}.", times(other))),
            false => ("One thread", format!("Waking {} threads would take {}.", target.threads, times(other))),
        };
        choices.push(Choice { what: what.into(), why });
    }

    let heads = group.nests.iter().filter_map(|nest| members.iter().position(|&member| member == nest.head));
    let heads = heads.map(|position| (position, graph[members[position]].shape.len())).collect_vec();
    let nests = izip!(&heads, &schedule.nests).map(|(&(head, rank), nest)| (head, nest_choices(nest, rank, target)));
    // A schedule that the user gave need not be the model's best, which then shows up among the others.
    let ranked = if runners_up > 0 { scheduler.ranked(&group, &free, runners_up + 1) } else { Vec::new() };
    let others = ranked.iter().filter(|(other, _)| *other != schedule).take(runners_up);
    let runners_up = others.map(|(other, cycles)| (differences(&schedule, other, &heads), *cycles));
    let runners_up = runners_up.sorted_by(|a, b| a.1.total_cmp(&b.1)).collect();
    Some(Reasons { cycles, choices, nests: nests.collect(), runners_up })
}

/// What `other` does differently. `heads` has each nest's position among the members, and the rank of its result.
fn differences(chosen: &Schedule, other: &Schedule, heads: &[(usize, usize)]) -> String {
    let changed = |old: Vec<String>, new: Vec<String>| new.into_iter().filter(|part| !old.contains(part)).join(", ");
    let of_tiling = changed(tiling_phrases(chosen), tiling_phrases(other));
    let of_nests = izip!(heads, &chosen.nests, &other.nests).map(|(&(head, rank), old, new)| {
        let text = changed(nest_phrases(old, rank), nest_phrases(new, rank));
        if text.is_empty() || heads.len() == 1 { text } else { format!("op {}: {text}", head + 1) }
    });
    std::iter::once(of_tiling).chain(of_nests).filter(|text| !text.is_empty()).join("; ")
}

/// A phrase for each decision about the tiles.
fn tiling_phrases(Schedule { tiling, .. }: &Schedule) -> Vec<String> {
    vec![
        format!("tiles of {}", tiling.sizes.iter().format(" × ")),
        format!("tile loops in the order [{}]", tiling.order.iter().format(", ")),
        if tiling.parallel { "all threads" } else { "one thread" }.into(),
    ]
}

/// A phrase for each decision about a loop nest.
fn nest_phrases(nest: &NestSchedule, rank: usize) -> Vec<String> {
    vec![
        format!("register tile {}", register_tile(nest)),
        vectorization(nest, rank).unwrap_or("no vectors".into()),
        nest.block.map_or("no blocking".into(), |block| format!("blocks of {block}")),
        if nest.pack.is_empty() { "no packing".into() } else { format!("input {} packed", packed_inputs(nest)) },
        if nest.prefetch { "prefetch of the next block" } else { "no prefetch of the next block" }.into(),
        if nest.overlap { "prefetch for other ops" } else { "no prefetch for other ops" }.into(),
    ]
}

fn register_tile(nest: &NestSchedule) -> String {
    (0..nest.unroll.len()).map(|dim| nest.step(dim)).join(" × ")
}

fn vectorization(nest: &NestSchedule, rank: usize) -> Option<String> {
    let dim = nest.vector?;
    Some(format!("{} lanes along {} {dim}", nest.lanes, if dim < rank { "loop" } else { "reduction loop" }))
}

fn packed_inputs(nest: &NestSchedule) -> String {
    nest.pack.iter().join(" and ")
}

fn nest_choices(nest: &NestSchedule, rank: usize, target: &Target) -> Vec<Choice> {
    let mut choices = vec![match vectorization(nest, rank) {
        Some(lanes) => Choice {
            what: format!("Register tile {}, with {lanes}", register_tile(nest)),
            why: format!("It is chosen for few loads and little arithmetic, within {} registers.", target.registers),
        },
        None => Choice { what: "Scalar code".into(), why: "No loop gains from vectors.".into() },
    }];
    choices.extend(nest.block.map(|block| Choice {
        what: format!("The reduction runs in blocks of {block}"),
        why: "A block's data then stays in cache, or has few enough streams for the hardware to prefetch.".into(),
    }));
    choices.extend((!nest.pack.is_empty()).then(|| Choice {
        what: format!("Input {} is packed", packed_inputs(nest)),
        why: "Without a contiguous copy, the register tiles would read it in short, scattered pieces.".into(),
    }));
    choices.extend(nest.prefetch.then(|| {
        Choice {
            what: if nest.pack.is_empty() {
                "The next block is prefetched"
            } else {
                "The next block to pack is prefetched"
            }
            .into(),
            why: "It comes from beyond L2, and the arithmetic hides that latency.".into(),
        }
    }));
    choices.extend(nest.overlap.then(|| Choice {
        what: "It prefetches the inputs of the kernel's other ops".into(),
        why: "It has the most arithmetic, and they would wait for memory.".into(),
    }));
    choices
}
