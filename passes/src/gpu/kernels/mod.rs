//! Level 2 for GPUs: each group as a kernel on flat buffers.
//!
//! The templates in [`teams`], [`transpose`], [`stencil`] and [`matmul`] only say which thread needs which element.
//! A [`Thread`] does the rest: it evaluates the graph for that element ([`evaluate`]), merges the loads and stores of
//! neighbours into vectors ([`memory`]), and computes each index once and in 32 bits if it fits ([`thread`]).

mod evaluate;
mod matmul;
mod memory;
mod stencil;
mod teams;
mod thread;
mod transpose;

use std::collections::HashMap;

use indexmap::IndexSet;
use itertools::{Itertools, izip};
use ropt_dialects::gpu;
use ropt_ir::{Attr, Builder, Configurable, Op, Pass, Result, Type, Value};

use self::thread::Thread;
use super::groups::{KernelGroup, KernelKind};
use super::mapping::{self, Mapping};
use super::reads::element_count;
use super::{Device, THREADS};
use crate::graph::{Caller, Graph, Segment, Tensor};

#[derive(Default)]
pub(super) struct GenerateKernels;

impl Configurable for GenerateKernels {
    const NAME: &'static str = "ropt-generate-kernels";
    const SUMMARY: &'static str = "Turns each group into a `gpu.func` and its launch, as its mapping says.";
}

/// What all the code of one kernel refers to.
struct KernelContext<'a, 'm> {
    op: Op<'m>,
    graph: &'a Graph,
    group: &'a KernelGroup,
    device: &'a Device,
    inputs: HashMap<Tensor, Value<'m>>,
    outputs: Vec<Value<'m>>,
}

impl Pass for GenerateKernels {
    fn run(&self, root: Op) -> Result<()> {
        let device = Device::of(root)?;
        Segment::for_each(root, |segment, graph| {
            let mut caller = Caller::new(&graph, segment);
            for (group, mapping) in mapping::plan(&graph, &device)? {
                let inputs = inputs(&graph, &group);
                let tensors = inputs.iter().copied().chain(graph.results(group.root())).collect_vec();
                let types =
                    tensors.iter().map(|&at| Type::MemRef(vec![element_count(&graph[at.node])], graph.element(at)));
                let threads = match &mapping {
                    Mapping::Teams(teams) => teams.threads(),
                    Mapping::Matmul(tiles) => tiles.threads,
                    Mapping::Transpose { .. } | Mapping::Stencil(_) => THREADS,
                };
                let location = graph.location(group.root());
                let module = Builder::at_end(gpu::kernel_module(root).body()).located(location);
                let op = gpu::kernel(module, &types.collect_vec(), threads);
                let mut buffers = op.body().arguments();
                let outputs = buffers.split_off(inputs.len());
                let inputs = izip!(inputs, buffers).collect();
                let blocks = KernelContext { op, graph: &graph, group: &group, device: &device, inputs, outputs }
                    .generate(&mapping);

                let b = caller.locate(location);
                gpu::launch(b, op, blocks, &tensors.iter().map(|&tensor| caller.buffer(tensor)).collect_vec());
            }
            Ok(caller.outputs())
        })
    }
}

/// The tensors that a group reads from memory.
fn inputs(graph: &Graph, group: &KernelGroup) -> IndexSet<Tensor> {
    let operands = group.members.iter().flat_map(|&member| &graph[member].operands).map(|&at| graph.underlying(at));
    let is_stored = |tensor: &Tensor| graph[tensor.node].as_fill().is_none() || graph.needs_code(tensor.node);
    operands.filter(|tensor| !group.members.contains(&tensor.node) && is_stored(tensor)).collect()
}

impl KernelContext<'_, '_> {
    fn promise_no_aliasing(&self) {
        let promise = |names: &[&'static str]| Attr::dict(names.iter().map(|&name| (name, Attr::Unit)));
        let inputs = vec![promise(&["llvm.noalias", "llvm.readonly"]); self.inputs.len()];
        self.op.set_attr(
            "arg_attrs",
            Attr::Array([inputs, vec![promise(&["llvm.noalias"]); self.outputs.len()]].concat()),
        );
    }

    /// Fills the body, and returns the number of blocks.
    fn generate(&self, mapping: &Mapping) -> i64 {
        match mapping {
            // With the promise, a matmul's loads would move to their uses, and no longer overlap the multiplication.
            Mapping::Matmul(_) => self.op.set_attr(gpu::RESIDENT_BLOCKS, 2),
            _ => self.promise_no_aliasing(),
        }
        let mut thread = Thread::new(self);
        let blocks = match (mapping, self.group.kind()) {
            (Mapping::Teams(teams), _) => teams::generate(&mut thread, *teams),
            (Mapping::Transpose { dim, tiles }, _) => transpose::generate(&mut thread, *dim, *tiles),
            (Mapping::Stencil(tiling), _) => stencil::generate(&mut thread, tiling),
            (Mapping::Matmul(tiles), KernelKind::Matmul(id, matmul)) => {
                matmul::generate(&mut thread, *id, matmul, *tiles)
            }
            (Mapping::Matmul(_), _) => unreachable!("only a matmul has such candidates"),
        };
        gpu::finish(self.op);
        blocks
    }
}
