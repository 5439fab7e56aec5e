//! A summary of level 1 for people to read: the ops, the kernels that they are fused into, and what each costs.

mod calls;
mod describe;
mod work;

use std::collections::{BTreeSet, HashMap, HashSet};

use indexmap::IndexMap;
use itertools::Itertools;
use ropt_dialects::func;
use ropt_ir::{Attr, Location, Module, Op, Result};

use self::calls::Calls;
use crate::graph::{GROUP, Graph, NodeIndex, Segment, Tensor, write};
use crate::kernel::Kernel;
use crate::schedule::{Choice, Reasons};
use crate::weights::BIND;
use crate::{Target, gpu, schedule};

/// How many other schedules a kernel is compared with.
const RUNNERS_UP: usize = 5;

/// The tensor ops of a module, grouped as they will run.
#[derive(Default)]
#[non_exhaustive]
pub struct Dataflow {
    /// Each after its operands. An op that several GPU kernels compute for themselves is listed once for each.
    pub ops: Vec<FlowOp>,
    /// One for each call of a kernel, in the order of the program.
    pub kernels: Vec<FlowKernel>,
    /// The float operations of the loop nests on buffers, and the bytes of their arrays.
    #[doc(hidden)]
    pub nest_work: [f64; 2],
}

/// An op that needs code, or a tensor that comes from elsewhere.
#[non_exhaustive]
pub struct FlowOp {
    /// What it is, such as `contraction` or `argument 2`.
    pub kind: String,
    /// The names of the scalar ops in its body, each once.
    pub arithmetic: Vec<&'static str>,
    /// Its results, written like `f32[2,3]`.
    pub results: String,
    /// The sizes of its reduction loops.
    pub reduction: Vec<i64>,
    /// Where its errors are reported.
    pub location: Location,
    /// The locations of all source ops that were fused into it, sorted. Empty if it needs no code.
    pub sources: Vec<Location>,
    /// Positions in [`Dataflow::ops`].
    pub operands: Vec<usize>,
    /// Whether it is used after its run of ops.
    pub is_output: bool,
    /// Its `ropt.` attributes.
    pub decisions: Vec<(String, Attr)>,
    /// How its loops run.
    pub choices: Vec<Choice>,
}

/// A fusion group, which runs as one call of a kernel.
#[non_exhaustive]
pub struct FlowKernel {
    /// Positions in [`Dataflow::ops`].
    pub ops: Vec<usize>,
    /// The kernel's name in the IR and the assembly, which equal groups share. [`Dataflow::with_calls`] sets it.
    pub name: Option<String>,
    /// On a GPU, the grid's blocks along x, y and z, and then a block's threads. [`Dataflow::with_calls`] sets them.
    /// The first is 0 if it depends on open sizes.
    pub launch_sizes: Option<[i64; 6]>,
    /// Float operations. A math function counts as one, and compares, selects and conversions as none.
    pub flops: f64,
    /// Integer operations on data, counted likewise.
    pub integer_ops: f64,
    /// What it reads from outside itself and writes for others, each element once.
    pub bytes: f64,
    /// What the cost model expects, for a processor with caches.
    pub cycles: Option<f64>,
    /// Whether it runs when the weights are bound, and not in each call of the program.
    pub binds_weights: bool,
    /// Whether it runs at the same time as the kernel before it.
    pub joins_previous: bool,
    /// How it is fused, tiled and threaded.
    pub choices: Vec<Choice>,
    /// The next best schedules: how each differs, and its cycles. [`Dataflow::with_calls`] sets them.
    pub runners_up: Vec<(String, f64)>,
    kernel: Kernel,
}

impl Dataflow {
    /// Summarises a module on tensors. Before grouping, each op is a kernel of its own.
    pub fn of(module: &Module) -> Result<Self> {
        Self::summarize(module, Calls::default())
    }

    /// As [`Dataflow::of`], and also names the kernels. `lowered` is `module` after the pass that replaces fusion
    /// groups by calls or launches.
    pub fn with_calls(module: &Module, lowered: &mut Module) -> Result<Self> {
        Self::summarize(module, lowered.edit(|root| Ok(Calls::of(root)))?)
    }

    fn summarize(module: &Module, calls: Calls) -> Result<Self> {
        module.clone().edit(|root| {
            let target = root.context().quietly(|| Target::of(root))?;
            let order: HashMap<Op, usize> = root.walk().into_iter().zip(0..).collect();
            let (mut runs, bind) = (Vec::new(), func::lookup(root, BIND));
            Segment::for_each(root, |segment, graph| {
                let outputs = write(&graph, segment.builder(), &segment.inputs);
                let origins = segment.inputs.iter().map(|&input| describe::origin(input)).collect_vec();
                let binds_weights = segment.last_op().ancestors().any(|op| Some(op) == bind);
                let joining = joining_groups(&graph, &target, root)?;
                runs.push((order[&segment.last_op()], graph, origins, binds_weights, joining));
                Ok(outputs)
            })?;
            // The bodies of loops were visited last.
            runs.sort_by_key(|(position, ..)| *position);
            let mut summarizer = Summarizer { flow: Self::default(), target, calls, reasons: HashMap::new() };
            for (_, graph, origins, binds_weights, joining) in &runs {
                let first = summarizer.flow.kernels.len();
                summarizer.add_graph(graph, &graph.typical(), origins, joining);
                summarizer.flow.kernels[first..].iter_mut().for_each(|call| call.binds_weights = *binds_weights);
            }
            Ok(Self { nest_work: crate::nests::total_work(root), ..summarizer.flow })
        })
    }
}

struct Summarizer {
    flow: Dataflow,
    target: Target,
    calls: Calls,
    /// By the kernel's name, since ranking schedules is slow and a model's layers repeat.
    reasons: HashMap<String, Reasons>,
}

impl Summarizer {
    /// `origins` says where each of the graph's inputs comes from. All figures are those of `graph`, which is `open` at
    /// its typical sizes.
    fn add_graph(&mut self, open: &Graph, graph: &Graph, origins: &[String], joining: &HashSet<NodeIndex>) {
        let outputs: HashSet<NodeIndex> = graph.outputs().iter().map(|&output| graph.underlying(output).node).collect();
        let mut positions = HashMap::new();
        let mut add_op = |ops: &mut Vec<FlowOp>, id: NodeIndex| {
            let operands = producers(graph, id).filter_map(|producer| positions.get(&producer).copied()).collect();
            ops.push(FlowOp { operands, is_output: outputs.contains(&id), ..describe::op(open, id, origins) });
            positions.insert(id, ops.len() - 1);
            ops.len() - 1
        };
        for leaf in graph.nodes().filter(|&id| graph[id].operands.is_empty() && graph[id].body().is_none()) {
            add_op(&mut self.flow.ops, leaf);
        }
        for (members, written) in groups(graph) {
            let ops = members.iter().map(|&member| add_op(&mut self.flow.ops, member)).collect();
            self.add_kernel(graph, &members, &written, ops, members.iter().any(|member| joining.contains(member)));
        }
    }

    fn add_kernel(
        &mut self,
        graph: &Graph,
        members: &[NodeIndex],
        written: &[Tensor],
        ops: Vec<usize>,
        joins_previous: bool,
    ) {
        let root = *members.last().expect("a group is not empty");
        let (name, launch_sizes) = self.calls.take(graph.location(root)).map(|call| (call.name, call.sizes)).unzip();
        let find_reasons = |runners_up: usize| match gpu::reasons(graph, root) {
            Some(choice) => Reasons { choices: vec![choice], ..Reasons::default() },
            None => schedule::reasons(graph, members, &self.target, runners_up).unwrap_or_default(),
        };
        let Reasons { cycles, choices, nests, runners_up } = match &name {
            Some(name) => self.reasons.entry(name.clone()).or_insert_with(|| find_reasons(RUNNERS_UP)).clone(),
            None => find_reasons(0),
        };
        nests.into_iter().for_each(|(member, choices)| self.flow.ops[ops[member]].choices = choices);
        let (kernel, _) = Kernel::cut(graph, members, written);
        self.flow.kernels.push(FlowKernel {
            ops,
            name,
            launch_sizes: launch_sizes.flatten(),
            flops: work::float_operations(&kernel),
            integer_ops: work::integer_operations(&kernel),
            bytes: work::bytes_moved(&kernel),
            cycles: (cycles > 0.0).then_some(cycles),
            binds_weights: false,
            joins_previous,
            choices,
            runners_up,
            kernel,
        });
    }
}

/// The last nodes of the groups that run at the same time as the one before them.
fn joining_groups(graph: &Graph, target: &Target, root: Op) -> Result<HashSet<NodeIndex>> {
    if !graph.is_grouped() || !schedule::is_scheduled(graph, target) {
        return Ok(HashSet::new());
    }
    let groups = schedule::complete(&mut graph.clone(), target, &[], root)?;
    let steps = schedule::steps(graph, &groups, target).into_iter();
    Ok(steps.flat_map(|step| &step[1..]).map(|(group, _)| group.root()).collect())
}

/// The nodes that a node reads, through any reshapes.
fn producers(graph: &Graph, id: NodeIndex) -> impl Iterator<Item = NodeIndex> {
    graph[id].operands.iter().map(|&operand| graph.underlying(operand).node).unique()
}

/// The fusion groups in the order in which they run: the members of each, and the tensors that it writes for others.
fn groups(graph: &Graph) -> Vec<(Vec<NodeIndex>, Vec<Tensor>)> {
    // A GPU's cheapest nodes, such as padding, are in no group: each kernel that reads one computes it again.
    let has_groups = graph.nodes().any(|id| graph.decision(id, GROUP).is_some());
    let is_recomputed = |id: NodeIndex| has_groups && graph.needs_code(id) && graph.decision(id, GROUP).is_none();
    let mut groups: IndexMap<_, BTreeSet<NodeIndex>> = IndexMap::new();
    for id in graph.nodes().filter(|&id| graph.needs_code(id) && !is_recomputed(id)) {
        let (members, mut pending) = (groups.entry(graph.decision(id, GROUP).ok_or(id)).or_default(), vec![id]);
        while let Some(member) = pending.pop() {
            if members.insert(member) {
                pending.extend(producers(graph, member).filter(|&producer| is_recomputed(producer)));
            }
        }
    }
    let mut in_memory: HashSet<NodeIndex> =
        graph.outputs().iter().map(|&output| graph.underlying(output).node).collect();
    for members in groups.values() {
        let read = members.iter().flat_map(|&member| producers(graph, member));
        in_memory.extend(read.filter(|producer| !members.contains(producer)));
    }
    let with_results = |members: BTreeSet<NodeIndex>| {
        let written = members.iter().filter(|member| in_memory.contains(member)).flat_map(|&id| graph.results(id));
        (members.iter().copied().collect(), written.collect())
    };
    groups.into_values().sorted_by_key(|members| members.last().copied()).map(with_results).collect()
}

impl FlowKernel {
    /// A module for the same target as `whole`, whose `main` is only this kernel, with its schedule.
    pub fn alone(&self, whole: &Module) -> Result<Module> {
        self.kernel.to_module(whole)
    }
}
