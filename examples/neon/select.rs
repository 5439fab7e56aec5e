//! The selection table. LLVM finds most instructions by itself, and an op without a rule is expanded for it.

use ropt::Result;
use ropt::dialects::arith::ScalarOp;
use ropt::dialects::vector;
use ropt::ir::{Builder, Configurable, Op, Pass, Scalar, Value, replace_each};
use ropt::target::{allow_fma, by_register, call_intrinsic};

/// Builds the code for one register of each operand.
type Rule = for<'m> fn(Builder<'m>, &[Value<'m>]) -> Value<'m>;

const RULES: [(ScalarOp, Rule); 1] = [(ScalarOp::PackedHalves, dot_halves)];

#[derive(Default)]
pub struct Select;

impl Configurable for Select {
    const NAME: &'static str = "neon-select";
    const SUMMARY: &'static str = "Selects NEON instructions from a table, and lets multiplies fuse with adds.";
}

impl Pass for Select {
    fn run(&self, root: Op) -> Result<()> {
        allow_fma(root);
        replace_each(root, |b, op| {
            let (_, rule) = RULES.iter().find(|(kind, _)| ScalarOp::of(op) == Some(*kind))?;
            by_register(b, &op.operands(), 128..=128, |operands| rule(b, operands))
        });
        Ok(())
    }
}

/// `smull` widens four products at a time, and `addp` sums neighbours.
fn dot_halves<'m>(b: Builder<'m>, operands: &[Value<'m>]) -> Value<'m> {
    let (ty, halves) = (operands[0].ty(), [0, 1].map(|side| vector::bitcast(b, operands[side], Scalar::I16)));
    let products = [[0, 1, 2, 3], [4, 5, 6, 7]].map(|lanes| {
        let factors = halves.map(|all| vector::shuffle(b, all, all, &lanes));
        call_intrinsic(b, "llvm.aarch64.neon.smull", &factors, ty.clone())
    });
    call_intrinsic(b, "llvm.aarch64.neon.addp", &products, ty)
}
