//! Lowers `hvx` ops to LLVM's intrinsics. This is the last step that knows of HVX.

use ropt_dialects::hvx::{self, Instruction, Mode};
use ropt_dialects::{arith, size};
use ropt_ir::{Builder, Configurable, Op, Pass, Result, Value};

use super::memory::align_accesses;
use crate::{Machine, call_intrinsic};

#[derive(Default)]
pub(crate) struct ToIntrinsics;

impl Configurable for ToIntrinsics {
    const NAME: &'static str = "ropt-hvx-to-llvm";
    const SUMMARY: &'static str = "Makes vector loads and stores aligned where it can, and replaces each `hvx` op by a call of its LLVM intrinsic.";
}

impl Pass for ToIntrinsics {
    fn run(&self, root: Op) -> Result<()> {
        let mode = super::mode(root)?;
        Machine::require(root);
        super::histograms::lower(root, mode);
        super::comparisons::hide_float_orders(root);
        root.find("func.func").into_iter().for_each(|function| align_accesses(function, mode));
        if root.find("func.func").into_iter().any(size::is_in_open_kernel) {
            // Lowering repeats a tile's division in the bounds of each loop. LLVM could not merge calls of a helper.
            root.run_after("lower-affine,cse");
        }
        root.walk().into_iter().try_for_each(|op| lower(op, mode))
    }
}

/// Whether an offset is a multiple of the vector length. That of a buffer of open size is a sum of rounded sizes.
fn is_aligned(offset: Value, mode: Mode) -> bool {
    let operands = |op: Op<'_>| [1, 0].map(|position| is_aligned(op.operand(position), mode));
    match offset.producer().map(|op| (op.name(), op)) {
        Some(("arith.addi", op)) => operands(op) == [true; 2],
        Some(("arith.andi", op)) => is_aligned(op.operand(1), mode),
        _ => arith::constant_number(offset).is_some_and(|number| number.signed() % mode.bytes() == 0),
    }
}

fn lower(op: Op, mode: Mode) -> Result<()> {
    match op.name() {
        "memref.global" | "memref.alloca" => op.set_attr("alignment", mode.bytes()),
        "memref.alloc" => {
            return Err(op.error("Hexagon code has no heap, and this buffer has no place in the workspace"));
        }
        "memref.view" if !is_aligned(op.operand(1), mode) => {
            return Err(
                op.error(format!("on Hexagon, a view must start at a constant multiple of {} bytes", mode.bytes()))
            );
        }
        _ if op.dialect() == hvx::DIALECT.name => {
            let (instruction, _) = Instruction::of(op)
                .filter(|(_, own)| *own == mode)
                .ok_or_else(|| op.error(format!("'{}' is not for {}-byte vectors", op.name(), mode.bytes())))?;
            let name = instruction.intrinsic(mode);
            op.replace(&[call_intrinsic(Builder::before(op), &name, &op.operands(), op.result().ty())]);
        }
        _ => {}
    }
    Ok(())
}
