//! Further schedules for a group with open sizes, of which the host code picks one at each call.
//!
//! One schedule serves most sizes, since its tiles adapt at run time. The exception is a contraction whose operand is
//! sometimes used a thousand times and sometimes once. For a thousand rows, a matmul packs its weights, and threads
//! share the rows. For one row, it must stream the weights as they lie, and threads must share the columns. So where
//! the reuse of an operand is an open size that may be small, the group is fused and scheduled again for that case,
//! and with large weights also for a few register tiles of rows.
//!
//! Each member records its part of each variant, in `ropt.variants`:
//!
//! ```text
//! [{size = "t", at_most = 4, group = 0, tiling = {...}, schedule = {...}}]
//! ```

use itertools::{Itertools, izip};
use ropt_ir::{Attr, Result, Size, SizeSymbol};

use super::search::Given;
use super::{FusionGroup, OpenScheduler, Schedule, attrs};
use crate::Target;
use crate::fusion::best_groups;
use crate::graph::{GROUP, Graph, SCHEDULE, TILING, Tensor, VARIANTS};
use crate::kernel::Kernel;
use crate::loops::cut;

/// The reuse that a variant is scheduled for. It also serves each of the reuses after the first, as long as the cost model
/// finds it faster than the schedule for more rows.
const FEW_ROWS: [i64; 6] = [1, 2, 4, 8, 16, 32];
/// The same for a further variant of a kernel with large weights. The main schedule may share out the rows, so that each
/// thread reads all the weights. This one shares out the columns, and still has a whole register tile.
const SOME_ROWS: [i64; 3] = [16, 32, 64];
/// That variant must save this share of the cycles, to be worth compiling.
const MIN_SAVING: f64 = 0.2;
/// With few rows, the time goes into streaming the other operand. So where its sizes are guesses, they are large ones.
const GROWTH_OF_GUESSES: i64 = 4;
/// Each variant is compiled, so only this many reuses get any.
const MAX_REUSES: usize = 2;
/// The names of the decisions within an entry of `ropt.variants`.
const KEYS: [(&str, &str); 3] = [("group", GROUP), ("tiling", TILING), ("schedule", SCHEDULE)];

/// A kernel's members with other decisions, for the calls in which `size` is at most `at_most`.
pub(crate) struct Variant {
    pub size: Size,
    pub at_most: i64,
    /// A copy of the kernel's graph.
    pub graph: Graph,
}

/// Chooses the variants of a group with this main schedule, and records them on its members.
pub(super) fn add(graph: &mut Graph, group: &FusionGroup, main: &Schedule, target: &Target) {
    let reuses = open_reuses(graph, group);
    if reuses.is_empty() {
        return;
    }
    let (mut kernel, _) = cut(graph, group);
    kernel.graph.nodes().for_each(|node| kernel.graph.forget_decisions(node));
    let main = vec![(FusionGroup::new(&kernel.graph, &kernel.members, target), main.clone())];
    let is_large = |tensor: Tensor| {
        let bytes = Size::product(kernel.graph.shape(tensor)) * kernel.graph.element(tensor).bytes();
        bytes.constant().is_some_and(|bytes| 2 * bytes > target.cache_bytes[1])
    };
    let mut variants = Vec::new();
    for (position, reuse) in reuses.into_iter().enumerate() {
        let has_use = position == 0 && reuse.typical() > SOME_ROWS[2] && kernel.buffers().any(is_large);
        let middle = has_use.then(|| choose(&kernel, reuse, &SOME_ROWS, &main, target)).flatten();
        let middle = middle.filter(|it| it.saving >= MIN_SAVING);
        let few = choose(&kernel, reuse, &FEW_ROWS, middle.as_ref().map_or(&main, |it| &it.parts), target);
        variants.extend(few.into_iter().chain(middle).map(|it| it.variant));
    }
    for (&member, &copy) in izip!(group.members.keys(), &kernel.members).filter(|_| !variants.is_empty()) {
        let entry = |Variant { size, at_most, graph }: &Variant| {
            let decisions = KEYS.iter().filter_map(|&(key, name)| Some((key, graph.decision(copy, name)?.clone())));
            let condition = [("size", Attr::String(format!("{size:#}"))), ("at_most", (*at_most).into())];
            Attr::dict(condition.into_iter().chain(decisions).sorted())
        };
        graph.decide(member, VARIANTS, variants.iter().map(entry).collect());
    }
}

/// How often the group's contractions use the operands that fill their vectors, where that may be seldom or often.
fn open_reuses(graph: &Graph, group: &FusionGroup) -> Vec<Size> {
    let mut reuses = Vec::new();
    for node in group.nests.iter().map(|nest| &graph[nest.head]).filter(|node| !node.reduction().is_empty()) {
        let (rank, columns) = (node.shape.len(), node.shape.iter().rposition(|&size| size != 1));
        for (_, index) in node.body().into_iter().flat_map(|body| body.reads()) {
            let uses = |dim: usize| index.iter().any(|at| at.uses(dim));
            let reuse = Size::product(&(0..rank).filter(|&dim| !uses(dim)).map(|dim| node.shape[dim]).collect_vec());
            // A product of many sizes, such as the pixels of a batch of images, is seldom small.
            let may_be_small = (1..=2).contains(&reuse.symbols().len()) && reuse.bounds().min <= FEW_ROWS[2];
            let fills_vectors = columns.is_some_and(uses) && uses(rank);
            reuses.extend((fills_vectors && may_be_small && reuse.typical() > FEW_ROWS[2]).then_some(reuse));
        }
    }
    reuses.into_iter().unique().take(MAX_REUSES).collect()
}

/// The graph where `reuse` is about `value`. Its last symbol takes that up, and any other is as small as it can be.
fn sample(graph: &Graph, reuse: Size, value: i64) -> Graph {
    let symbols = &reuse.symbols();
    let at = |last: i64| {
        move |symbol: &SizeSymbol| match symbols.iter().position(|&own| own == symbol) {
            Some(position) if position + 1 == symbols.len() => last.min(symbol.max).max(symbol.min),
            Some(_) => symbol.min.max(1),
            None if symbol.typical.is_none() => (GROWTH_OF_GUESSES * symbol.typical_value()).min(symbol.max),
            None => symbol.typical_value(),
        }
    };
    let last = (1..value).find(|&last| reuse.evaluate(&at(last)).is_some_and(|reached| reached >= value));
    graph.at_sizes(&at(last.unwrap_or(value)))
}

/// The groups that a kernel's members form, with their schedules.
type Parts = Vec<(FusionGroup, Schedule)>;

struct Candidate {
    variant: Variant,
    parts: Parts,
    /// The share of its rival's cycles that it saves, at the reuse that it is scheduled for.
    saving: f64,
}

/// A variant for the first of `rows`, which serves as many more of them as it does faster than `rival`.
fn choose(kernel: &Kernel, reuse: Size, rows: &[i64], rival: &Parts, target: &Target) -> Option<Candidate> {
    let (few, mut graph) = (sample(&kernel.graph, reuse, rows[0]), kernel.graph.clone());
    let (mut scheduler, mut parts) = (OpenScheduler::new(&kernel.graph, &few, target), Vec::new());
    for (members, number) in best_groups(&kernel.graph, &mut scheduler, target).iter().zip(0..) {
        let group = FusionGroup::new(&kernel.graph, &members.members, target);
        let schedule = scheduler.complete(&group, &Given::nothing(&group))?;
        members.record(&mut graph, number);
        attrs::write(&mut graph, &group, &schedule);
        parts.push((group, schedule));
    }
    let saving_at = |value: i64| {
        let sample = sample(&kernel.graph, reuse, value);
        let mut scheduler = OpenScheduler::new(&kernel.graph, &sample, target);
        let mut cycles = |(group, schedule): &(FusionGroup, Schedule)| {
            scheduler.schedule(group, &Given::everything(schedule)).map_or(f64::INFINITY, |(_, cycles)| cycles)
        };
        let [own, other] = [&parts, rival].map(|parts| parts.iter().map(&mut cycles).sum::<f64>());
        1.0 - own / other
    };
    let at_most = *rows[1..].iter().take_while(|&&value| saving_at(value) > 0.0).last().unwrap_or(&rows[0]);
    let (saving, variant) = (saving_at(rows[0]), Variant { size: reuse, at_most, graph });
    (reuse.bounds().min <= at_most).then_some(Candidate { variant, parts, saving })
}

/// The variants that a kernel's members record, in the order in which their conditions are tested.
pub(crate) fn read(kernel: &Kernel) -> Result<Vec<Variant>> {
    let Some(entries) = kernel.graph.decision(kernel.root(), VARIANTS) else { return Ok(Vec::new()) };
    let symbols = kernel.graph.symbols();
    let variant = |(position, entry): (usize, &Attr)| {
        let size: Size = entry.get("size")?.as_str()?.parse().ok()?;
        size.symbols().into_iter().all(|symbol| symbols.contains(symbol)).then_some(())?;
        let mut graph = kernel.graph.clone();
        for &member in &kernel.members {
            graph.forget_decisions(member);
            let own = kernel.graph.decision(member, VARIANTS)?.as_array()?.get(position)?;
            for (name, decision) in KEYS.iter().filter_map(|&(key, name)| Some((name, own.get(key)?))) {
                graph.decide(member, name, decision.clone());
            }
        }
        Some(Variant { size, at_most: entry.get("at_most")?.as_int()?, graph })
    };
    let variants = entries.as_array().and_then(|entries| entries.iter().enumerate().map(variant).collect());
    variants.ok_or_else(|| {
        let reason =
            "each op of the group needs an entry for each variant, with 'at_most' and a 'size' in the group's symbols";
        kernel.graph.location(kernel.root()).error(format!("illegal '{VARIANTS}': {reason}"))
    })
}
