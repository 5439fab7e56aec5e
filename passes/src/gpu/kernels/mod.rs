//! Level 2 for GPUs: a launch for each group, and a `gpu.func` on flat buffers for each distinct kernel.
//!
//! The templates in [`teams`], [`transpose`], [`stencil`] and [`matmul`] only say which thread needs which element.
//! A [`Thread`] does the rest: it evaluates the graph for that element ([`evaluate`]), merges the loads and stores of
//! neighbours into vectors ([`memory`]), and computes each index once and in 32 bits if it fits ([`thread`]).
//! A kernel with open sizes takes their symbols after its buffers, and then its part of the [`grid`].

mod evaluate;
mod matmul;
mod memory;
mod stencil;
mod teams;
mod thread;
mod transpose;

use std::cell::RefCell;
use std::collections::HashMap;

use itertools::{Itertools, izip};
use ropt_dialects::arith::Expr;
use ropt_dialects::tensor::DYNAMIC;
use ropt_dialects::{gpu, memref, size};
use ropt_ir::{Attr, Builder, Configurable, Op, Pass, Result, Scalar, Size, Type, Value};

use self::thread::Thread;
use super::groups::{self, KernelKind};
use super::mapping::{MappedKernel, Mapping};
use super::reads::element_count;
use super::{Device, grid};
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
                let mut arguments = arguments.into_iter().map(|tensor| caller.buffer(tensor)).collect_vec();
                let symbols = mapped.kernel.graph.symbols();
                if symbols.is_empty() {
                    gpu::launch(b, function, blocks.0, &arguments);
                } else {
                    arguments.extend(symbols.into_iter().map(|symbol| size::value(b, Size::from(symbol).0)));
                    grid::launch_in_parts(Expr::new(b, size::value(b, blocks.0)), function, &arguments);
                }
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
    /// A shape for each buffer whose size is open.
    open_shapes: HashMap<Value<'m>, &'a [i64]>,
    /// It builds at the start of the kernel.
    sizes: RefCell<size::Evaluator<'m>>,
    /// The block of the whole grid that this launch starts with, if there may be several launches.
    first_block: Option<Value<'m>>,
}

/// Adds a kernel's `gpu.func` to a `gpu.module`. Returns it, and the number of blocks to launch.
fn generate<'m>(module: Builder<'m>, mapped: &MappedKernel, device: &Device) -> (Op<'m>, Size) {
    let MappedKernel { kernel, kind, mapping } = mapped;
    let (graph, symbols) = (&kernel.graph, kernel.graph.symbols());
    let types = kernel.buffers().map(|at| memref::flat_type(element_count(&graph[at.node]).0, graph.element(at)));
    let indices = symbols.iter().map(|_| Scalar::Index).chain(grid::PART.into_iter().filter(|_| !symbols.is_empty()));
    let op = gpu::kernel(module, &types.chain(indices.map(Type::from)).collect_vec(), mapping.threads());
    match mapping {
        // With the promise, a matmul's loads would move to their uses, and no longer overlap the multiplication.
        Mapping::Matmul(_) | Mapping::Attention(_) => op.set_attr(gpu::RESIDENT_BLOCKS, 2),
        _ => promise_no_aliasing(op, kernel),
    }
    let mut buffers = op.body().arguments();
    let indices = buffers.split_off(kernel.buffers().count());
    let first_block = indices.get(symbols.len()).copied();
    // The sizes are built before this op, and all else after it.
    let divider = Builder::at_end(op.body()).op("gpu.return").build();
    let mut sizes = size::Evaluator::new(Builder::before(divider), izip!(symbols, indices));

    let underlying: HashMap<Tensor, Tensor> =
        graph.nodes().flat_map(|id| graph.results(id)).map(|at| (at, graph.underlying(at))).collect();
    let mut open_shapes = HashMap::new();
    for (tensor, buffer) in izip!(kernel.buffers(), &mut buffers).filter(|(at, _)| Size::any_open(graph.shape(*at))) {
        *buffer = with_length(Builder::at_end(op.body()), *buffer, sizes.value(element_count(&graph[tensor.node])));
        let aliases = graph.nodes().filter(|&id| underlying[&id.into()].node == tensor.node);
        open_shapes.extend(aliases.map(|id| (*buffer, &graph[id].shape[..])).max_by_key(|(_, shape)| shape.len()));
    }
    let outputs = buffers.split_off(kernel.inputs.len());
    let (inputs, sizes) = (izip!(kernel.inputs.iter().copied(), buffers).collect(), sizes.into());
    let context =
        KernelContext { op, kernel, graph, kind, device, underlying, inputs, outputs, open_shapes, sizes, first_block };

    let thread = &mut Thread::new(&context);
    let blocks = match (mapping, kind) {
        (Mapping::Teams(layout), _) => teams::generate(thread, *layout),
        (Mapping::Transpose { dim, tiles }, _) => transpose::generate(thread, *dim, *tiles),
        (Mapping::Stencil(tiling), _) => stencil::generate(thread, tiling),
        (Mapping::Matmul(tile), KernelKind::Matmul(id, matmul)) => matmul::generate(thread, *id, matmul, *tile),
        (Mapping::Attention(tile), KernelKind::Attention(id, attention)) => {
            matmul::attention::generate(thread, *id, attention, *tile)
        }
        (Mapping::Matmul(_) | Mapping::Attention(_), _) => unreachable!("only those kinds have such candidates"),
    };
    divider.erase();
    gpu::finish(op);
    (op, blocks)
}

/// A parameter's type has only an upper bound of an open length. This gives it the true one, which the simulator checks.
fn with_length<'m>(b: Builder<'m>, buffer: Value<'m>, length: Value<'m>) -> Value<'m> {
    b.op("memref.reinterpret_cast")
        .operand_groups(&[&[buffer], &[], &[length], &[]])
        .attr("static_offsets", &[0][..])
        .attr("static_sizes", &[DYNAMIC][..])
        .attr("static_strides", &[1][..])
        .value(Type::Text(format!("memref<?x{}>", buffer.element())))
}

fn promise_no_aliasing(function: Op, kernel: &Kernel) {
    let promise = |names: &[&'static str]| Attr::dict(names.iter().map(|&name| (name, Attr::Unit)));
    let inputs = vec![promise(&["llvm.noalias", "llvm.readonly"]); kernel.inputs.len()];
    let outputs = vec![promise(&["llvm.noalias"]); kernel.graph.outputs().len()];
    let indices = vec![promise(&[]); function.body().arguments().len() - inputs.len() - outputs.len()];
    function.set_attr("arg_attrs", Attr::Array([inputs, outputs, indices].concat()));
}
