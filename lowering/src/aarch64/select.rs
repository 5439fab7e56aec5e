//! Instruction selection.

use ropt_dialects::arith::ScalarOp;
use ropt_dialects::vector;
use ropt_ir::{Configurable, Op, Pass, Result, Scalar, erase_dead_ops, replace_each};

use crate::selection::added;
use crate::{Machine, allow_fma, by_register, call_intrinsic};

/// Each op whose sum with an accumulator is one instruction, that instruction, and the extension that has it.
const DOTS: [(ScalarOp, &str, &str); 3] = [
    (ScalarOp::PackedSignedBytes, "sdot", "dotprod"),
    (ScalarOp::PackedUnsignedBytes, "udot", "dotprod"),
    (ScalarOp::PackedMixedBytes, "usdot", "i8mm"),
];

#[derive(Default)]
pub(super) struct Select;

impl Configurable for Select {
    const NAME: &'static str = "ropt-aarch64-select";
    const SUMMARY: &'static str = "Selects NEON's dot products of bytes, and fuses float multiplies with adds.";
}

impl Pass for Select {
    fn run(&self, root: Op) -> Result<()> {
        let machine = Machine::of(root)?;
        allow_fma(root);
        replace_each(root, |b, op| {
            let mut dots = DOTS.iter().filter(|(.., extension)| machine.has(extension));
            let (name, operands) = dots.find_map(|(packed, name, _)| Some((name, added(op, *packed)?)))?;
            by_register(b, &operands, 64..=128, |x| {
                let [left, right] = [x[1], x[2]].map(|words| vector::bitcast(b, words, Scalar::I8));
                call_intrinsic(b, &format!("llvm.aarch64.neon.{name}"), &[x[0], left, right], x[0].ty())
            })
        });
        erase_dead_ops(root);
        Ok(())
    }
}
