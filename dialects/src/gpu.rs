//! Kernels and launches in the `gpu` dialect, and the `ropt_gpu` dialect for tiles: copies, waits and matrix ops.

use std::collections::HashMap;

use itertools::Itertools;
use ropt_ir::{Attr, Builder, Op, Scalar, Type, Value};

use crate::arith::{self, Expr};
use crate::{dialect, func, memref};

/// The side of the square of sums that [`MultiplyFragments`] works on.
pub const FRAGMENT_SIDE: i64 = 16;

/// The attribute of a kernel that limits its registers so that this many blocks fit on a compute unit at once.
pub const RESIDENT_BLOCKS: &str = "ropt.resident_blocks";

/// On a [`LoadFragment`]: its buffer is [`swizzled`], with rows as long as its greater stride.
#[doc(hidden)]
pub const SWIZZLED: &str = "swizzled";

/// Shared memory has this many bytes side by side in its banks, and a lane reads one vector of them at a time.
const BANK_BYTES: i64 = 128;
const VECTOR_BYTES: i64 = 16;

const MODULE: &str = "ropt.kernels";
const SHARED: &str = "#gpu.address_space<workgroup>";

dialect! {
    /// Tiles on a GPU: copies into shared memory, and the matrix unit. A *fragment* is one lane's share of a matrix of 16
    /// lines, in a layout that only the target knows. All lanes of a warp must execute the ops on fragments together.
    pub static DIALECT = "ropt_gpu";

    /// Starts to copy `count` elements, of 4, 8 or 16 bytes in all, from global to shared memory. Where `is_inside` does not
    /// hold, it reads nothing and writes zeros. No thread may touch the target until this one has waited for the copy.
    op StartCopy = "start_copy"(source, from, target, to, is_inside) { count: i64 } -> ()
    effects: [Read, Write],
    verify: |op| {
        let bytes = op.source().element_type().element().map(|element| element.bytes().saturating_mul(op.count()));
        let is_typed = op.source().element_type() == op.target().element_type() && matches!(bytes, Some(4 | 8 | 16));
        let is_placed = is_element(op.source(), op.from()) && is_element(op.target(), op.to()) && is_shared(op.target());
        match is_typed && is_placed && op.is_inside().ty() == Scalar::I1.into() {
            true => Ok(()),
            false => Err("needs a flat buffer and a shared one of one type, an index for each, an i1, and 4, 8 or 16 bytes".into()),
        }
    };

    /// Makes a group of the copies that this thread has started since its last group. A group may be empty.
    op CommitCopies = "commit_copies"() -> ()
    effects: [Read, Write];

    /// Waits until at most `pending` of this thread's groups, the latest ones, are unfinished. Other threads see the data
    /// after the next barrier.
    op WaitForCopies = "wait_for_copies"() { pending: i64 } -> ()
    effects: [Read, Write],
    verify: |op| if (0..64).contains(&op.pending()) { Ok(()) } else { Err("needs a count from 0 to 63".into()) };

    /// Asks the target's compiler to move no instruction across it. It changes no result.
    op KeepOrder = "keep_order"() -> ()
    effects: [Read, Write];

    /// An aligned vector of up to 16 bytes from a buffer that is not empty, or zeros where `is_inside` does not hold.
    op LoadOrZeros = "load_or_zeros"(buffer, index, is_inside)
    effects: [Read],
    verify: |op| {
        let is_vector = matches!(op.result().ty(), Type::Vector(shape, element)
            if shape.len() == 1 && matches!(shape[0] * element.bytes(), 4 | 8 | 16) && op.buffer().element_type() == element.into());
        match is_vector && is_element(op.buffer(), op.index()) && op.is_inside().ty() == Scalar::I1.into() {
            true => Ok(()),
            false => Err("must take a flat buffer, an index and an i1 to a vector of 4, 8 or 16 bytes".into()),
        }
    },
    expand: |b, op| {
        let (is_inside, ty) = (Expr::new(b, op.is_inside()), op.result().ty());
        let index = is_inside.select(Expr::new(b, op.index()), 0).value();
        let loaded = Expr::new(b, memref::load_aligned(b, op.buffer(), index, ty.element_count()));
        is_inside.select(loaded, 0).value()
    };

    /// A fragment of factor 0 or 1 from shared memory. A *line* is a row of factor 0 or a column of factor 1, and
    /// *depth* is the contracted index. Element (line, depth) of the matrix is at
    /// `offset + line * line_stride + depth * depth_stride`. One stride is 1; the other and `offset` are multiples of 8.
    /// With the attribute `swizzled`, the vectors of each row are permuted, so that eight rows lie in different banks. The
    /// other stride is then a power of two, and the matrix starts in a row whose number is a multiple of 8.
    op LoadFragment = "load_fragment"(buffer, offset) { factor: i64, line_stride: i64, depth_stride: i64 }
    pure: false,
    verify: |op| {
        let strides = [op.line_stride(), op.depth_stride()];
        let is_row = |length: i64| length >= FRAGMENT_SIDE && length % 8 == 0 && (op.op().attr(SWIZZLED).is_none() || length.count_ones() == 1);
        let is_laid_out = matches!(strides, [1, other] | [other, 1] if is_row(other));
        let is_typed = is_factor(op.result()) && op.buffer().element_type() == op.result().element_type();
        match is_shared(op.buffer()) && op.offset().ty() == Scalar::Index.into() && matches!(op.factor(), 0 | 1) {
            true if is_laid_out && is_typed && (op.result().element() != Scalar::I8 || op.depth_stride() == 1) => Ok(()),
            _ => Err("needs shared memory of 16-bit floats or bytes, an index, factor 0 or 1, and aligned strides".into()),
        }
    };

    /// 2 to the power of an `f32`, by the device's own instruction. It is within 2 ulp, but a subnormal result may be 0.
    op Exp2 = "exp2"(exponent)
    verify: |op| match [op.exponent(), op.result()].map(Value::ty) == [Scalar::F32; 2].map(Type::from) {
        true => Ok(()),
        false => Err("must take an f32 to an f32".into()),
    },
    expand: |b, op| Expr::new(b, op.exponent()).unary(arith::ScalarOp::Exp2).value();

    /// Adds to `sums[i, j]` the dot product of line `i` of `left` with line `j` of `right`. `i16` factors hold `bf16`, and
    /// bytes are signed.
    op MultiplyFragments = "multiply_fragments"(left, right, sums)
    pure: false,
    verify: |op| {
        let sum = if op.left().element_type() == Scalar::I8.into() { Scalar::I32 } else { Scalar::F32 };
        let has_sums = matches!(op.sums().ty(), Type::Vector(_, own) if own == sum) && op.sums().ty() == op.result().ty();
        let valid = has_sums && is_factor(op.left()) && op.left().ty() == op.right().ty();
        if valid { Ok(()) } else { Err("needs two vectors of one 16-bit type and sums in f32, or of bytes and sums in i32".into()) }
    };
}

fn is_factor(fragment: Value) -> bool {
    matches!(fragment.ty(), Type::Vector(shape, Scalar::F16 | Scalar::BF16 | Scalar::I16 | Scalar::I8) if shape.len() == 1)
}

fn is_element(buffer: Value, index: Value) -> bool {
    buffer.is_buffer() && buffer.dims().is_some_and(|dims| dims.len() == 1) && index.ty() == Scalar::Index.into()
}

/// Where an element is in a swizzled buffer, from its row and its column. Rows have `length` elements.
///
/// Each vector moves within its row, by an exclusive or of its number with that of the row. So the same columns of eight
/// rows, which a warp reads at once for a fragment, lie in different banks, and no row needs padding.
#[doc(hidden)]
pub fn swizzled<'m>(row: Expr<'m>, column: Expr<'m>, length: i64, element: Scalar) -> Expr<'m> {
    let bytes = length * element.bytes();
    let turn = (row >> i64::from((BANK_BYTES / bytes).max(1).ilog2())) & (bytes.min(BANK_BYTES) / VECTOR_BYTES - 1);
    row * length + (column ^ (turn * (VECTOR_BYTES / element.bytes())))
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
