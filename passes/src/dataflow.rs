//! A summary of level 1 for people to read: the ops, the kernels that they are fused into, and what each costs.

use std::collections::HashMap;

use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;
use ropt_dialects::arith::ScalarOp;
use ropt_dialects::fixed::PACKED_DOTS;
use ropt_dialects::func;
use ropt_ir::{Attr, Builder, Location, Module, Result, Scalar, Type, Value};

use crate::graph::{GROUP, Graph, Node, NodeIndex, Operation, Segment, Tensor, Term, TermKind, cut_out, write};
use crate::schedule::{Choice, Reasons};
use crate::{Interface, Target, gpu, schedule};

/// The tensor ops of a module, grouped as they will run.
#[derive(Default)]
#[non_exhaustive]
pub struct Dataflow {
    /// Each after its operands.
    pub ops: Vec<FlowOp>,
    /// In the order in which they run, within each run of ops.
    pub kernels: Vec<FlowKernel>,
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
    /// Where it came from.
    pub location: Location,
    /// Positions in [`Dataflow::ops`].
    pub operands: Vec<usize>,
    /// Whether it is used after its run of ops.
    pub is_output: bool,
    /// Its `ropt.` attributes.
    pub decisions: Vec<(String, Attr)>,
    /// How its loops run.
    pub choices: Vec<Choice>,
}

/// Ops that run as one.
#[non_exhaustive]
pub struct FlowKernel {
    /// Positions in [`Dataflow::ops`].
    pub ops: Vec<usize>,
    /// Float operations. A math function counts as one, and compares, selects and conversions as none.
    pub flops: f64,
    /// Integer operations on data, counted likewise.
    pub integer_ops: f64,
    /// What it reads from outside itself and writes for others, each element once.
    pub bytes: f64,
    /// What the cost model expects, for a processor with caches.
    pub cycles: Option<f64>,
    /// How it is fused, tiled and threaded.
    pub choices: Vec<Choice>,
    alone: Graph,
}

impl Dataflow {
    /// Summarises a module on tensors. An op that is in no fusion group is a kernel of its own.
    pub fn of(module: &Module) -> Result<Self> {
        let mut flow = Self::default();
        module.clone().edit(|root| {
            let target = root.context().quietly(|| Target::of(root))?;
            Segment::for_each(root, |segment, graph| {
                flow.add(&graph, &segment.inputs, &target);
                Ok(write(&graph, segment.builder(), &segment.inputs))
            })
        })?;
        Ok(flow)
    }

    fn add(&mut self, graph: &Graph, inputs: &[Value], target: &Target) {
        let is_shown = |&id: &NodeIndex| graph.needs_code(id) || graph[id].body().is_none();
        let position: HashMap<NodeIndex, usize> = graph.nodes().filter(is_shown).zip(self.ops.len()..).collect();
        let outputs: IndexSet<NodeIndex> =
            graph.outputs().iter().map(|&output| graph.underlying(output).node).collect();
        let mut groups: IndexMap<_, Vec<NodeIndex>> = IndexMap::new();
        for id in graph.nodes().filter(is_shown) {
            let node = &graph[id];
            let producers = node.operands.iter().filter_map(|&operand| position.get(&graph.underlying(operand).node));
            let arithmetic = terms(node).filter_map(|term| applied(term)?.name().split('.').next_back());
            self.ops.push(FlowOp {
                kind: kind(node, inputs),
                arithmetic: arithmetic.unique().collect(),
                results: node.elements.iter().map(|ty| format!("{ty}[{}]", node.shape.iter().format(","))).join(", "),
                reduction: node.reduction().to_vec(),
                location: graph.location(id).clone(),
                operands: producers.copied().unique().collect(),
                is_output: outputs.contains(&id),
                decisions: graph.decisions(id).map(|(name, value)| (name.to_owned(), value.clone())).collect(),
                choices: Vec::new(),
            });
            if graph.needs_code(id) {
                groups.entry(graph.decision(id, GROUP).ok_or(id)).or_default().push(id);
            }
        }
        for members in groups.into_values().sorted_by_key(|members| members.last().copied()) {
            let Reasons { cycles, choices, nests } = match members.last().and_then(|&root| gpu::reasons(graph, root)) {
                Some(choice) => Reasons { choices: vec![choice], ..Reasons::default() },
                None => schedule::reasons(graph, &members, target).unwrap_or_default(),
            };
            nests.into_iter().for_each(|(head, choices)| self.ops[position[&head]].choices = choices);
            let count = |is_float: bool| members.iter().map(|&id| operations(&graph[id], is_float)).sum();
            let alone = cut_out(graph, &members);
            self.kernels.push(FlowKernel {
                ops: members.iter().map(|id| position[id]).collect(),
                flops: count(true),
                integer_ops: count(false),
                bytes: traffic(&alone),
                cycles: (cycles > 0.0).then_some(cycles),
                choices,
                alone,
            });
        }
    }
}

impl FlowKernel {
    /// A module for the same target as `whole`, whose `main` is only this kernel, with its schedule.
    pub fn alone(&self, whole: &Module) -> Result<Module> {
        let (graph, mut module) = (&self.alone, whole.clone());
        module.edit(|root| {
            root.body().ops().into_iter().for_each(|op| op.erase());
            Interface::forget(root);
            let ty = |tensor: Tensor| Type::Tensor(graph.shape(tensor).to_vec(), graph.element(tensor));
            let arguments = inputs_of(graph).map(|id| ty(id.into())).collect_vec();
            let results = graph.outputs().iter().map(|&output| ty(output)).collect_vec();
            let body = func::function(Builder::at_end(root.body()), "main", &arguments, &results).body();
            func::return_values(Builder::at_end(body), &write(graph, Builder::at_end(body), &body.arguments()));
            Ok(())
        })?;
        Ok(module)
    }
}

fn terms(node: &Node<Tensor>) -> impl Iterator<Item = &Term> {
    node.body().into_iter().flat_map(|body| body.terms())
}

fn applied(term: &Term) -> Option<ScalarOp> {
    if let TermKind::Apply(op) = term.kind { Some(op) } else { None }
}

fn kind(node: &Node<Tensor>, inputs: &[Value]) -> String {
    let multiplies = |op| {
        matches!(op, ScalarOp::MulF | ScalarOp::StrictMulF | ScalarOp::MulI)
            || PACKED_DOTS.iter().any(|(dot, _)| *dot == op)
    };
    let name = match &node.operation {
        Operation::Input(position) => return origin(inputs[*position]),
        Operation::Constant(_) => "constant",
        Operation::Pad { .. } => "pad",
        _ if node.as_fill().is_some() => "fill",
        _ if node.as_view().is_some() => "copy",
        _ if terms(node).any(|term| matches!(term.kind, TermKind::Lookup(_))) => "gather",
        _ if node.reduction().is_empty() => "map",
        Operation::Compute { body, .. }
            if body.reads().count() == 2 && terms(node).filter_map(applied).any(multiplies) =>
        {
            "contraction"
        }
        _ => "reduction",
    };
    name.into()
}

fn origin(value: Value) -> String {
    let block = value.block();
    match (value.producer(), block.arguments().iter().position(|&argument| argument == value)) {
        (None, Some(position)) if block.parent().name() == "func.func" => format!("argument {position}"),
        (producer, _) => format!("from {}", producer.unwrap_or(block.parent()).name()),
    }
}

fn operations(node: &Node<Tensor>, is_float: bool) -> f64 {
    let each = |term: &Term| match applied(term)? {
        _ if term.ty.is_float() != is_float || matches!(term.ty, Scalar::Index | Scalar::I1) => None,
        ScalarOp::Select => None,
        ScalarOp::Fma => Some(2),
        ScalarOp::PackedHalves => Some(3),
        ScalarOp::PackedMixedBytes | ScalarOp::PackedUnsignedBytes => Some(7),
        op => (term.arguments.len() > 1 || op.name().starts_with("math.")).then_some(1),
    };
    node.points() * f64::from(terms(node).filter_map(each).sum::<u32>())
}

fn inputs_of(graph: &Graph) -> impl Iterator<Item = NodeIndex> {
    graph.nodes().filter(|&id| matches!(graph[id].operation, Operation::Input(_)))
}

fn traffic(graph: &Graph) -> f64 {
    let size = |tensor: Tensor| graph.shape(tensor).iter().map(|&size| size as f64).product::<f64>();
    // A slice or a gather touches no more elements than it has reads.
    let touched = |input: NodeIndex, reader: NodeIndex| {
        let node = &graph[reader];
        let reads = terms(node).filter(|term| match term.kind {
            TermKind::Read(operand, _) | TermKind::Lookup(operand) => node.operands[operand].node == input,
            _ => false,
        });
        node.points() * reads.count().max(1) as f64
    };
    let read = inputs_of(graph).map(|input| {
        (input.into(), size(input.into()).min(graph.consumers(input).map(|reader| touched(input, reader)).sum()))
    });
    let written = graph.outputs().iter().map(|&output| (output, size(output)));
    read.chain(written).map(|(tensor, elements)| elements * graph.element(tensor).bytes() as f64).sum()
}
