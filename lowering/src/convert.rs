//! From loops on buffers to the `llvm` dialect, through those of upstream's conversions that the module needs.
//!
//! Two of them sweep over all ops until nothing folds, and take as long as the others together. Generated kernels have
//! no use for either.

use ropt_ir::{Builder, Configurable, Op, Pass, Result, Type};

use crate::Machine;

/// The `memref` ops that `convert-to-llvm` takes as they are.
const PLAIN_MEMREF_OPS: [&str; 12] = [
    "memref.alloc",
    "memref.alloca",
    "memref.cast",
    "memref.copy",
    "memref.dealloc",
    "memref.get_global",
    "memref.global",
    "memref.load",
    "memref.prefetch",
    "memref.reinterpret_cast",
    "memref.store",
    "memref.view",
];

#[derive(Default)]
pub(crate) struct ConvertToLlvm;

impl Configurable for ConvertToLlvm {
    const NAME: &'static str = "ropt-convert-to-llvm";
    const SUMMARY: &'static str = "Runs those of upstream's conversions to the `llvm` dialect that the module needs. On x86, it first lowers the kernels' loads and stores itself.";
}

impl Pass for ConvertToLlvm {
    fn run(&self, root: Op) -> Result<()> {
        let machine = Machine::of(root)?;
        if machine.is_x86() {
            crate::x86::lower_accesses(root, &machine);
        }
        let ops = root.walk();
        // LLVM gives a variable a fixed place in the frame only if it comes before the function's first branch.
        let is_variable = |op: &&Op| op.name() == "memref.alloca" && op.operands().is_empty();
        for (variable, function) in ops.iter().filter(is_variable).filter_map(|&op| Some((op, op.parent()?))) {
            if function.name() == "func.func" && function.body().first_op() != Some(variable) {
                Builder::at_start(function.body()).adopt(variable);
            }
        }
        let has_views = ops.iter().any(|op| op.dialect() == "memref" && !PLAIN_MEMREF_OPS.contains(&op.name()));
        let passes = [
            has_views.then_some("expand-strided-metadata"),
            Some("lower-affine"),
            // Each access brings its own index arithmetic, and every later pass is quicker without the repeats.
            Some("cse"),
            Some("convert-scf-to-cf"),
            ops.iter().any(|&op| needs_vector_lowering(op)).then_some("convert-vector-to-llvm"),
            Some("convert-func-to-llvm{use-bare-ptr-memref-call-conv}"),
            Some("convert-to-llvm"),
            Some("reconcile-unrealized-casts"),
        ];
        root.run_after(&itertools::join(passes.into_iter().flatten(), ","));
        Ok(())
    }
}

/// Whether `op` is a vector op that is more than one LLVM instruction or two.
fn needs_vector_lowering(op: Op) -> bool {
    let is_flat = || {
        op.operands().into_iter().chain(op.results()).all(|value| match value.ty() {
            Type::Vector(shape, _) => shape.len() == 1,
            ty => matches!(ty, Type::Scalar(_) | Type::MemRef(..)),
        })
    };
    match op.name() {
        "vector.broadcast" => !(matches!(op.operand(0).ty(), Type::Scalar(_)) && is_flat()),
        "vector.shuffle" | "vector.bitcast" | "vector.extract" | "vector.insert" | "vector.from_elements" => !is_flat(),
        "vector.load" | "vector.store" | "affine.vector_load" | "affine.vector_store" => !is_flat(),
        // Upstream's pass also converts the dialects of Arm's and Intel's vector and matrix units.
        _ => matches!(op.dialect(), "vector" | "x86vector" | "amx" | "arm_neon" | "arm_sve"),
    }
}
