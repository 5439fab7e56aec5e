//! Further schedules for a group with open sizes, of which the host code picks one at each call.
//!
//! One schedule serves most sizes, since its tiles adapt at run time. The exception is a contraction whose operand is
//! sometimes used a thousand times and sometimes once. For a thousand rows, a matmul packs its weights, and threads
//! share the rows. For one row, it must stream the weights as they lie, and threads must share the columns. So where
//! the reuse of an operand is an open size that may be small, the group is fused and scheduled again for that case.
//!
//! Each member records its part of each variant, in `ropt.variants`:
//!
//! ```text
//! [{size = "t", at_most = 16, group = 0, tiling = {...}, schedule = {...}}]
//! ```

use itertools::{Itertools, izip};
use ropt_ir::{Attr, Result, Size, SizeSymbol};

use super::search::Given;
use super::{FusionGroup, OpenScheduler, attrs};
use crate::Target;
use crate::fusion::best_groups;
use crate::graph::{GROUP, Graph, SCHEDULE, TILING, VARIANTS};
use crate::kernel::Kernel;
use crate::loops::cut;

/// For each variant for few rows: the reuse that it is scheduled for, and the greatest that it serves.
const FEW_ROWS: [(i64, i64); 2] = [(1, 2), (12, 32)];
/// The same for few columns. From one vector on, the main schedule does well.
const FEW_COLUMNS: [(i64, i64); 1] = [(1, 4)];
/// The names of the decisions within an entry of `ropt.variants`.
const KEYS: [(&str, &str); 3] = [("group", GROUP), ("tiling", TILING), ("schedule", SCHEDULE)];

/// A kernel's members with other decisions, for the calls in which `size` is at most `at_most`.
pub(crate) struct Variant {
    pub size: Size,
    pub at_most: i64,
    /// A copy of the kernel's graph.
    pub graph: Graph,
}

/// Chooses the variants of a group, and records them on its members.
pub(super) fn add(graph: &mut Graph, group: &FusionGroup, target: &Target) {
    let cases = cases(graph, group);
    if cases.is_empty() {
        return;
    }
    let (mut kernel, _) = cut(graph, group);
    kernel.graph.nodes().for_each(|node| kernel.graph.forget_decisions(node));
    let variants = cases.into_iter().filter_map(|case| choose(&kernel, case, target)).collect_vec();
    for (&member, &copy) in izip!(group.members.keys(), &kernel.members).filter(|_| !variants.is_empty()) {
        let entry = |Variant { size, at_most, graph }: &Variant| {
            let decisions = KEYS.iter().filter_map(|&(key, name)| Some((key, graph.decision(copy, name)?.clone())));
            let condition = [("size", Attr::String(format!("{size:#}"))), ("at_most", (*at_most).into())];
            Attr::dict(condition.into_iter().chain(decisions).sorted())
        };
        graph.decide(member, VARIANTS, variants.iter().map(entry).collect());
    }
}

/// The reuses that may be small, each with the value to schedule for and the greatest one to serve.
fn cases(graph: &Graph, group: &FusionGroup) -> Vec<(Size, i64, i64)> {
    let contractions = group
        .nests
        .iter()
        .map(|nest| &graph[nest.head])
        .filter(|node| !node.reduction().is_empty() && node.body().is_some_and(|body| body.reads().count() > 1));
    let contractions = contractions.collect_vec();
    let mut cases = Vec::new();
    for node in &contractions {
        let columns = node.shape.iter().rposition(|&size| size != 1);
        for (_, index) in node.body().into_iter().flat_map(|body| body.reads()) {
            let unused = (0..node.shape.len()).filter(|&dim| !index.iter().any(|at| at.uses(dim))).collect_vec();
            let reuse = Size::product(&unused.iter().map(|&dim| node.shape[dim]).collect_vec());
            let is_read_in_full = (node.shape.len()..node.loops().len()).all(|dim| index.iter().any(|at| at.uses(dim)));
            let limits = match columns.is_some_and(|columns| unused.contains(&columns)) {
                // A product of many sizes, such as the pixels of a batch of images, is seldom small.
                _ if !(1..=2).contains(&reuse.symbols().len()) || !is_read_in_full => &[][..],
                true if contractions.len() > 1 => &[],
                true => &FEW_COLUMNS,
                false => &FEW_ROWS,
            };
            let is_needed = |&&(_, at_most): &&(i64, i64)| reuse.bounds().min <= at_most && reuse.typical() > at_most;
            cases.extend(limits.iter().filter(is_needed).map(|&(value, at_most)| (reuse, value, at_most)));
        }
    }
    cases.into_iter().unique().sorted_by_key(|&(_, value, at_most)| (value, at_most)).take(3).collect()
}

fn choose(kernel: &Kernel, (size, value, at_most): (Size, i64, i64), target: &Target) -> Option<Variant> {
    // The last symbol of the size takes the value, and any other is as small as it can be.
    let symbols = size.symbols();
    let at = |last: i64| {
        let symbols = &symbols;
        move |symbol: &SizeSymbol| match symbols.iter().position(|&own| own == symbol) {
            Some(position) if position + 1 == symbols.len() => last.min(symbol.max).max(symbol.min),
            Some(_) => symbol.min.max(1),
            None => symbol.typical_value(),
        }
    };
    let last = (1..=at_most).find(|&last| size.evaluate(&at(last)).is_some_and(|reached| reached >= value))?;
    let (sample, mut graph) = (kernel.graph.at_sizes(&at(last)), kernel.graph.clone());
    let mut scheduler = OpenScheduler::new(&kernel.graph, &sample, target);
    for (members, number) in best_groups(&kernel.graph, &mut scheduler, target).iter().zip(0..) {
        let group = FusionGroup::new(&kernel.graph, &members.members, target);
        members.record(&mut graph, number);
        attrs::write(&mut graph, &group, &scheduler.complete(&group, &Given::nothing(&group))?);
    }
    Some(Variant { size, at_most, graph })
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
