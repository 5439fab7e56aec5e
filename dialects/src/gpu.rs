//! Kernels and launches in the `gpu` dialect, and the `ropt_gpu` dialect for matrix units.

use std::collections::HashMap;

use itertools::Itertools;
use ropt_ir::{Attr, Builder, Op, Scalar, Type, Value};

use crate::arith::{self, Expr};
use crate::{dialect, func};

/// The side of the square matrices that [`MultiplyFragments`] works on.
pub const FRAGMENT_SIDE: i64 = 16;

/// The attribute of a kernel that limits its registers so that this many blocks fit on a compute unit at once.
pub const RESIDENT_BLOCKS: &str = "ropt.resident_blocks";

const MODULE: &str = "ropt.kernels";
const SHARED: &str = "#gpu.address_space<workgroup>";

dialect! {
    /// A GPU's matrix unit. A *fragment* is one lane's share of a 16 × 16 matrix, in a layout that only the target knows.
    /// All lanes of a warp must execute these ops together.
    pub static DIALECT = "ropt_gpu";

    /// A fragment of factor 0 or 1 from shared memory. A *line* is a row of factor 0 or a column of factor 1, and
    /// *depth* is the contracted index. Element (line, depth) of the matrix is at
    /// `offset + line * line_stride + depth * depth_stride`. One stride is 1; the other and `offset` are multiples of 8.
    op LoadFragment = "load_fragment"(buffer, offset) { factor: i64, line_stride: i64, depth_stride: i64 }
    pure: false,
    verify: |op| {
        let strides = [op.line_stride(), op.depth_stride()];
        let is_laid_out = matches!(strides, [1, other] | [other, 1] if other >= FRAGMENT_SIDE && other % 8 == 0);
        let is_typed = is_factor(op.result()) && op.buffer().element_type() == op.result().element_type();
        match is_shared(op.buffer()) && op.offset().ty() == Scalar::Index.into() && matches!(op.factor(), 0 | 1) {
            true if is_laid_out && is_typed => Ok(()),
            _ => Err("needs shared memory of 16-bit floats, an index, factor 0 or 1, and aligned strides".into()),
        }
    };

    /// Adds to `sums[i, j]` the dot product of line `i` of `left` with line `j` of `right`. `i16` factors hold `bf16`.
    op MultiplyFragments = "multiply_fragments"(left, right, sums)
    pure: false,
    verify: |op| {
        let sums_in_f32 = matches!(op.sums().ty(), Type::Vector(_, Scalar::F32)) && op.sums().ty() == op.result().ty();
        let valid = sums_in_f32 && is_factor(op.left()) && op.left().ty() == op.right().ty();
        if valid { Ok(()) } else { Err("needs two vectors of one 16-bit type, and sums in f32".into()) }
    };
}

fn is_factor(fragment: Value) -> bool {
    matches!(fragment.ty(), Type::Vector(shape, Scalar::F16 | Scalar::BF16 | Scalar::I16) if shape.len() == 1)
}

/// The module for kernels in the module that holds `op`. It is added if there is none.
pub fn kernel_module(op: Op) -> Op {
    func::lookup(op.root(), MODULE).unwrap_or_else(|| {
        op.root().set_attr("gpu.container_module", Attr::Unit);
        let module = Builder::at_start(op.root().body()).op("gpu.module").attr("sym_name", MODULE).regions(1).build();
        module.add_block(0, &[]);
        module
    })
}

/// Adds a kernel with an empty body and a new name to a `gpu.module`. End the body with [`finish`].
pub fn kernel<'m>(module: Builder<'m>, arguments: &[Type], threads: i64) -> Op<'m> {
    let known = module.block().ops();
    let name = format!("kernel{}", known.len());
    let is_taken = known.last().is_some_and(|&last| func::name(last) == name);
    let kernel = module
        .op("gpu.func")
        .attr("sym_name", if is_taken { format!("{name}_") } else { name }.as_str())
        .attr("function_type", Type::Function(arguments.to_vec(), Vec::new()))
        .attr("gpu.kernel", Attr::Unit)
        .attr("workgroup_attributions", 0i64)
        .attr("known_block_size", Attr::I32Array(vec![threads as i32, 1, 1]))
        .regions(1)
        .build();
    kernel.add_block(0, arguments);
    kernel
}

/// Ends a kernel's body.
pub fn finish(kernel: Op) {
    Builder::at_end(kernel.body()).op("gpu.return").build();
}

/// Gives a kernel a buffer that the threads of each block share.
pub fn add_shared(kernel: Op, length: i64, element: Scalar) -> Value {
    let count = kernel.attr("workgroup_attributions").and_then(|count| count.as_int()).unwrap_or(0) + 1;
    let aligned = (0..count).map(|_| Attr::dict([("llvm.align", Attr::from(16i64))]));
    kernel.set_attr("workgroup_attributions", count);
    kernel.set_attr("workgroup_attrib_attrs", Attr::Array(aligned.collect()));
    kernel.body().add_argument(Type::Text(format!("memref<{length}x{element}, {SHARED}>")))
}

/// Whether a buffer is in shared memory.
pub fn is_shared(buffer: Value) -> bool {
    matches!(buffer.ty(), Type::Text(text) if text.contains(SHARED))
}

fn dimension(axis: usize) -> Attr {
    Attr::text(format!("#gpu<dim {}>", ["x", "y", "z"][axis]))
}

/// What an op such as `gpu.thread_id` gives along axis 0, 1 or 2.
pub fn id<'m>(b: Builder<'m>, name: &str, axis: usize) -> Expr<'m> {
    Expr::new(b, b.op(name).attr("dimension", dimension(axis)).value(Scalar::Index))
}

/// The axis that an op such as `gpu.thread_id` asks about.
pub fn axis(op: Op) -> Option<usize> {
    let attr = op.attr("dimension").filter(|_| op.dialect() == "gpu")?;
    (0..3).find(|&axis| dimension(axis) == attr)
}

/// The number of the running thread in a block of one dimension.
pub fn thread_id(b: Builder) -> Expr {
    id(b, "gpu.thread_id", 0)
}

/// The number of the running block in a grid of one dimension.
pub fn block_id(b: Builder) -> Expr {
    id(b, "gpu.block_id", 0)
}

/// Waits for all threads of the block, and for their writes to shared memory.
pub fn barrier(b: Builder) {
    b.op("gpu.barrier").build();
}

/// A butterfly shuffle: the scalar `value` of the lane whose number is this one's xor `mask`.
pub fn exchange(value: Expr, mask: i64, lanes: i64) -> Expr {
    match value.element() {
        Scalar::Index => exchange(value.resize(Scalar::I64), mask, lanes).resize(Scalar::Index),
        ty if ty.is_float() => exchange(value.to_bits(), mask, lanes).bitcast(ty),
        Scalar::I64 => {
            let [low, high] = [value, value >> 32].map(|half| exchange(half.resize(Scalar::I32), mask, lanes));
            low.resize_unsigned(Scalar::I64) | high.resize_unsigned(Scalar::I64) << 32
        }
        ty => exchange_word(value.resize_unsigned(Scalar::I32), mask, lanes).resize(ty),
    }
}

fn exchange_word(word: Expr, mask: i64, lanes: i64) -> Expr {
    let operands = [word, word.constant(mask), word.constant(lanes)].map(Expr::value);
    let op = word.builder().op("gpu.shuffle").operands(&operands).attr("mode", Attr::text("#gpu<shuffle_mode xor>"));
    word.with(op.results([Scalar::I32.into(), Scalar::I1.into()]).build().result())
}

/// Starts a kernel that [`kernel`] made, on a grid of one dimension.
pub fn launch<'m>(b: Builder<'m>, kernel: Op<'m>, blocks: i64, arguments: &[Value<'m>]) {
    launch_grid(b, kernel, [blocks, 1, 1, block_size(kernel), 1, 1], arguments);
}

/// [`launch`] with a number of blocks that is known only at run time. It must be positive, and one of the `arguments`.
#[doc(hidden)]
pub fn launch_open<'m>(b: Builder<'m>, kernel: Op<'m>, blocks: Value<'m>, arguments: &[Value<'m>]) {
    let [one, threads] = [1, block_size(kernel)].map(|size| arith::index(b, size));
    build_launch(b, kernel, [blocks, one, one, threads, one, one], arguments);
}

/// The threads in each block of a kernel that [`kernel`] made.
#[doc(hidden)]
pub fn block_size(kernel: Op) -> i64 {
    kernel.attr("known_block_size").and_then(|size| size.as_ints()).map_or(1, |size| size[0])
}

/// Starts a kernel on a grid of these [sizes](Launch::sizes).
pub fn launch_grid<'m>(b: Builder<'m>, kernel: Op<'m>, sizes: [i64; 6], arguments: &[Value<'m>]) {
    let constants: HashMap<i64, Value> = sizes.into_iter().unique().map(|size| (size, arith::index(b, size))).collect();
    build_launch(b, kernel, sizes.map(|size| constants[&size]), arguments);
}

fn build_launch<'m>(b: Builder<'m>, kernel: Op<'m>, sizes: [Value<'m>; 6], arguments: &[Value<'m>]) {
    let [x, y, z, width, height, depth] = sizes.map(|size| [size]);
    b.op("gpu.launch_func")
        .operand_groups(&[&[], &x, &y, &z, &width, &height, &depth, &[], &[], &[], &[], arguments, &[]])
        .attr("kernel", Attr::text(format!("@{MODULE}::@{}", func::name(kernel))))
        .build();
}

/// A `gpu.launch_func` of constant size.
#[non_exhaustive]
pub struct Launch<'m> {
    /// The `gpu.func` that it starts.
    pub kernel: Op<'m>,
    /// The number of blocks in each dimension, and then the number of threads in each of a block's.
    pub sizes: [i64; 6],
    /// What the kernel is given.
    pub arguments: Vec<Value<'m>>,
    /// For a [`launch_open`], which of the arguments is the number of blocks. `sizes` then starts with 0.
    #[doc(hidden)]
    pub blocks_argument: Option<usize>,
}

impl<'m> Launch<'m> {
    /// `None` unless the sizes are constants, and there are no tokens, clusters or shared memory of dynamic size.
    pub fn of(op: Op<'m>) -> Option<Self> {
        Self::of_any_grid(op).filter(|launch| launch.blocks_argument.is_none())
    }

    /// [`Launch::of`] that also accepts a [`launch_open`].
    #[doc(hidden)]
    pub fn of_any_grid(op: Op<'m>) -> Option<Self> {
        Self::read(op, |module, kernel| func::lookup(func::lookup(op.root(), module)?, kernel))
    }

    /// Each `gpu.launch_func` under `root` with its [`Launch::of_any_grid`], in time linear in the module's size.
    #[doc(hidden)]
    pub fn all(root: Op<'m>) -> Vec<(Op<'m>, Option<Self>)> {
        let modules = root.root().body().ops().into_iter().filter(|op| op.name() == "gpu.module");
        let tables: HashMap<_, _> = modules.map(|module| (func::name(module), func::symbol_table(module))).collect();
        let find_kernel = |module: &str, kernel: &str| tables.get(module)?.get(kernel).copied();
        root.find("gpu.launch_func").into_iter().map(|op| (op, Self::read(op, find_kernel))).collect()
    }

    fn read(op: Op<'m>, find_kernel: impl Fn(&str, &str) -> Option<Op<'m>>) -> Option<Self> {
        let Attr::Text(path) = op.attr("kernel")? else { return None };
        let (module, kernel) = path.split("::").map(|name| name.trim_matches(['@', '"'])).collect_tuple()?;
        let kernel = find_kernel(module, kernel).filter(|op| op.name() == "gpu.func")?;
        let groups = op.attr("operandSegmentSizes")?.as_ints()?;
        matches!(groups[..], [0, 1, 1, 1, 1, 1, 1, 0, 0, 0, 0, _, 0] if op.results().is_empty()).then_some(())?;
        let mut sizes = op.operands();
        let arguments = sizes.split_off(6);
        let constant = |size: Value| arith::constant_number(size).map(|size| size.signed());
        let blocks_argument = arguments.iter().position(|&it| it == sizes[0] && constant(it).is_none());
        let given = sizes.into_iter().skip(blocks_argument.iter().len()).filter_map(constant);
        let sizes = blocks_argument.map(|_| 0).into_iter().chain(given).collect_array()?;
        Some(Self { kernel, sizes, arguments, blocks_argument })
    }
}
