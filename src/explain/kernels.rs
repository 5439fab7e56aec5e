//! The distinct kernels of a program. Equal fusion groups are calls of one kernel.

use itertools::Itertools;
use ropt_passes::{Dataflow, FlowKernel};

pub(super) struct DistinctKernel<'a> {
    /// The number in its name. Groups that became no function, as under `--reference`, get the numbers after those.
    pub number: usize,
    /// Its first call, which is like all the others.
    pub first: &'a FlowKernel,
    /// Positions in [`Dataflow::kernels`].
    pub calls: Vec<usize>,
}

/// Sorted by number.
pub(super) fn distinct_kernels(flow: &Dataflow) -> Vec<DistinctKernel<'_>> {
    let named = flow.kernels.iter().map(|call| number_in(call.name.as_ref()?)).collect_vec();
    let mut unused = named.iter().flatten().max().map_or(0, |last| last + 1)..;
    let numbers = named.into_iter().filter_map(|number| number.or_else(|| unused.next()));
    let calls = numbers.zip(0..).into_group_map().into_iter().sorted();
    calls
        .map(|(number, calls): (_, Vec<usize>)| DistinctKernel { number, first: &flow.kernels[calls[0]], calls })
        .collect()
}

fn number_in(name: &str) -> Option<usize> {
    name.rsplit_once("kernel")?.1.parse().ok()
}
