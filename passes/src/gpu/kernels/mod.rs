//! Level 2 for GPUs: a launch for each group, and a `gpu.func` on flat buffers for each distinct kernel.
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

use itertools::{Itertools, izip};
use ropt_dialects::gpu;
use ropt_ir::{Attr, Builder, Configurable, Op, Pass, Result, Type, Value};

use self::thread::Thread;
use super::Device;
use super::groups::{self, KernelKind};
use super::mapping::{MappedKernel, Mapping};
use super::reads::element_count;
use crate::graph::{Caller, Graph, Segment, Tensor};
use crate::kernel::Kernel;

#[derive(Default)]
pub(super) struct GenerateKernels;

impl Configurable for GenerateKernels {
    const NAME: &'static str = "ropt-generate-kernels";
    const SUMMARY: &'static str =
        "Turns each group into a `gpu.func` and its launch, as its mapping says. Equal groups share one `gpu.func`.";
}

impl Pass for GenerateKernels {
    fn run(&self, root: Op) -> Result<()> {
        let (device, mut generated) = (Device::of(root)?, HashMap::new());
        Segment::for_each(root, |segment, graph| {
            let mut caller = Caller::new(&graph, segment);
            for group in groups::form(&graph, &device)? {
                let (mapped, arguments) = MappedKernel::cut(&graph, &group, &device)?;
                let location = graph.location(group.root());
                let (function, blocks) = *generated.entry(mapped.identity()).or_insert_with(|| {
                    generate(Builder::at_end(gpu::kernel_module(root).body()).located(location), &mapped, &device)
                });
                let b = caller.locate(location);
                gpu::launch(
                    b,
                    function,
                    blocks,
                    &arguments.into_iter().map(|tensor| caller.buffer(tensor)).collect_vec(),
                );
            }
            Ok(caller.outputs())
        })
    }
}

/// What all the code of one kernel refers to.
struct KernelContext<'a, 'm> {
    /// The `gpu.func`.
    op: Op<'m>,
    kernel: &'a Kernel,
    /// The kernel's own graph.
    graph: &'a Graph,
    kind: &'a KernelKind,
    device: &'a Device,
    /// [`Graph::underlying`] of each tensor, which is too slow to ask for each element.
    underlying: HashMap<Tensor, Tensor>,
    inputs: HashMap<Tensor, Value<'m>>,
    outputs: Vec<Value<'m>>,
}

/// Adds a kernel's `gpu.func` to a `gpu.module`. Returns it, and the number of blocks to launch.
fn generate<'m>(module: Builder<'m>, mapped: &MappedKernel, device: &Device) -> (Op<'m>, i64) {
    let MappedKernel { kernel, kind, mapping } = mapped;
    let graph = &kernel.graph;
    let types = kernel.buffers().map(|at| Type::MemRef(vec![element_count(&graph[at.node])], graph.element(at)));
    let op = gpu::kernel(module, &types.collect_vec(), mapping.threads());
    match mapping {
        // With the promise, a matmul's loads would move to their uses, and no longer overlap the multiplication.
        Mapping::Matmul(_) => op.set_attr(gpu::RESIDENT_BLOCKS, 2),
        _ => promise_no_aliasing(op, kernel),
    }
    let mut buffers = op.body().arguments();
    let outputs = buffers.split_off(kernel.inputs.len());
    let inputs = izip!(kernel.inputs.iter().copied(), buffers).collect();
    let underlying = graph.nodes().flat_map(|id| graph.results(id)).map(|at| (at, graph.underlying(at))).collect();
    let context = KernelContext { op, kernel, graph, kind, device, underlying, inputs, outputs };

    let thread = &mut Thread::new(&context);
    let blocks = match (mapping, kind) {
        (Mapping::Teams(layout), _) => teams::generate(thread, *layout),
        (Mapping::Transpose { dim, tiles }, _) => transpose::generate(thread, *dim, *tiles),
        (Mapping::Stencil(tiling), _) => stencil::generate(thread, tiling),
        (Mapping::Matmul(tile), KernelKind::Matmul(id, matmul)) => matmul::generate(thread, *id, matmul, *tile),
        (Mapping::Matmul(_), _) => unreachable!("only a matmul has such candidates"),
    };
    gpu::finish(op);
    (op, blocks)
}

fn promise_no_aliasing(function: Op, kernel: &Kernel) {
    let promise = |names: &[&'static str]| Attr::dict(names.iter().map(|&name| (name, Attr::Unit)));
    let inputs = vec![promise(&["llvm.noalias", "llvm.readonly"]); kernel.inputs.len()];
    let outputs = vec![promise(&["llvm.noalias"]); kernel.graph.outputs().len()];
    function.set_attr("arg_attrs", Attr::Array([inputs, outputs].concat()));
}
