//! A group's schedule in words, with what the cost model makes of the alternatives.

use itertools::Itertools;

use super::search::Given;
use super::{FusionGroup, NestSchedule, Scheduler, Storage, attrs};
use crate::Target;
use crate::graph::{Graph, NodeIndex, TILING};

/// One decision of the scheduler.
#[non_exhaustive]
pub struct Choice {
    /// What was decided.
    pub what: String,
    /// The reason, in sentences.
    pub why: String,
}

#[derive(Default)]
pub(crate) struct Reasons {
    pub cycles: f64,
    pub choices: Vec<Choice>,
    pub nests: Vec<(NodeIndex, Vec<Choice>)>,
}

/// The reasons for the schedule that the IR gives the group of `members`, if it gives one that can be read.
pub(crate) fn reasons(graph: &Graph, members: &[NodeIndex], target: &Target) -> Option<Reasons> {
    graph.decision(*members.last()?, TILING)?;
    let (group, mut scheduler) = (FusionGroup::new(graph, members, target), Scheduler::new(graph, target));
    let given = || attrs::read(graph, &group, &[]).ok();
    let (schedule, cycles) = scheduler.schedule(&group, &given()?)?;
    let times = |other: f64| format!("{:.2} times the cycles", other / cycles);
    let (tiling, shape) = (&schedule.tiling, &graph[group.root()].shape);
    let mut choices = Vec::new();

    if members.len() > 1 {
        let apart = members.iter().map(|&member| scheduler.cycles(&FusionGroup::new(graph, &[member], target))).sum();
        let count = |storage: Storage| group.members.values().filter(|member| member.storage == storage).count();
        choices.push(Choice {
            what: format!("{} ops run together, tile by tile", members.len()),
            why: format!(
                "Results between them stay in a tile's buffer ({}) or in registers ({}). Apart, they would take {}.",
                count(Storage::Scratch),
                count(Storage::Registers),
                times(apart)
            ),
        });
    }

    let tiles: i64 = tiling.counts(shape).iter().product();
    let untiled = Given { sizes: shape.clone(), nests: vec![None; group.nests.len()], ..Given::default() };
    choices.push(match scheduler.schedule(&group, &untiled).filter(|_| tiles > 1) {
        Some((_, whole)) => Choice {
            what: format!("{tiles} tiles of {}", tiling.sizes.iter().format(" × ")),
            why: format!("As one tile, it would take {}.", times(whole)),
        },
        None => Choice { what: "One tile".into(), why: "The search found no smaller tile that is cheaper.".into() },
    });

    let flipped = Given { parallel: Some(!tiling.parallel), ..given()? };
    if let Some((_, other)) = scheduler.schedule(&group, &flipped).filter(|_| target.threads > 1) {
        let (what, why) = match tiling.parallel {
            true => ("Threads share the tiles", format!("On one thread, it would take {}.", times(other))),
            false => {
                ("One thread", format!("With the cost of waking {}, it would take {}.", target.threads, times(other)))
            }
        };
        choices.push(Choice { what: what.into(), why });
    }

    let mut nests = Vec::new();
    for (nest, schedule) in group.nests.iter().zip(&schedule.nests) {
        nests.push((nest.head, nest_choices(graph, nest.head, schedule, target)));
    }
    Some(Reasons { cycles, choices, nests })
}

fn nest_choices(graph: &Graph, head: NodeIndex, schedule: &NestSchedule, target: &Target) -> Vec<Choice> {
    let steps = (0..schedule.unroll.len()).map(|dim| schedule.step(dim)).join(" × ");
    let kind = |dim: usize| if dim < graph[head].shape.len() { "loop" } else { "reduction loop" };
    let mut choices = vec![match schedule.vector {
        Some(dim) => Choice {
            what: format!("Register tile {steps}, with {} lanes along {} {dim}", schedule.lanes, kind(dim)),
            why: format!("The cheapest in loads and arithmetic, given {} registers.", target.registers),
        },
        None => Choice { what: "Scalar code".into(), why: "No loop gains from vectors.".into() },
    }];
    choices.extend(schedule.block.map(|block| Choice {
        what: format!("The reduction runs in blocks of {block}"),
        why: "What a block reads then stays in cache, or makes few enough streams to be prefetched.".into(),
    }));
    choices.extend((!schedule.pack.is_empty()).then(|| Choice {
        what: format!("Input {} is packed", schedule.pack.iter().format(" and ")),
        why: "The register tiles would read it in thin, scattered pieces.".into(),
    }));
    choices.extend(schedule.prefetch.then(|| Choice {
        what: "What is packed next is prefetched".into(),
        why: "It comes from beyond L2, and the arithmetic hides that wait.".into(),
    }));
    choices.extend(schedule.overlap.then(|| Choice {
        what: "It prefetches for the group's other loops".into(),
        why: "It has the most arithmetic, and they would wait for memory.".into(),
    }));
    choices
}
