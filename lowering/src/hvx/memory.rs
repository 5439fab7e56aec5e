//! The last step that knows HVX: loads and stores by their alignment, and instructions as LLVM's intrinsics.
//!
//! Every buffer starts at a multiple of the register length. So an aligned register with one byte in the buffer lies
//! on one of the buffer's pages, and may be loaded whole. Nothing is ever stored outside a buffer.

use ropt_dialects::arith::{self, Expr, IntTest, ScalarOp};
use ropt_dialects::hvx::{self, Instruction, Load, Mode};
use ropt_dialects::vector;
use ropt_ir::{Builder, Configurable, Dense, Number, Op, Pass, Result, Scalar, Type, Value};

use super::address::{Address, Addresses};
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
        super::comparisons::hide_float_orders(root);
        for function in root.find("func.func") {
            let memory = Memory { addresses: Addresses::default(), mode };
            for op in function.walk() {
                match (Load::cast(op), memory.addresses.access(op)) {
                    (Some(load), Some(at)) if load.lanes * at.element().bytes() == mode.bytes() => {
                        op.replace(&[memory.load(Builder::before(op), load, &at)]);
                    }
                    (_, Some(at)) if op.name() == "affine.vector_store" => memory.store(op, &at),
                    _ => {}
                }
            }
        }
        root.walk().into_iter().try_for_each(|op| lower(op, mode))
    }
}

fn lower(op: Op, mode: Mode) -> Result<()> {
    let is_aligned = |offset: Value| arith::constant_number(offset).is_some_and(|n| n.signed() % mode.bytes() == 0);
    match op.name() {
        "memref.global" | "memref.alloca" => op.set_attr("alignment", mode.bytes()),
        "memref.alloc" => {
            return Err(op.error("Hexagon code has no heap, and this buffer has no place in the workspace"));
        }
        "memref.view" if !is_aligned(op.operand(1)) => {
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

struct Memory<'m> {
    addresses: Addresses<'m>,
    mode: Mode,
}

impl<'m> Memory<'m> {
    fn load(&self, b: Builder<'m>, load: Load<'m>, at: &Address<'m>) -> Value<'m> {
        let Load { buffer, index, inside, lanes, .. } = load;
        let read = |index: Expr<'m>, alignment: i64| {
            let op = b.op("vector.load").operands(&[buffer, index.value()]).attr("alignment", alignment);
            vector::bitcast(b, op.value(Type::Vector(vec![lanes], at.element())), Scalar::I32)
        };
        let last = (buffer.ty().element_count() - 1) & -lanes;
        let clamped = |index: Expr<'m>| read(index.binary(ScalarOp::MinUI, last), self.mode.bytes());
        let (index, is_aligned) = (Expr::new(b, index), self.addresses.is_multiple(&at.index, lanes));
        match (is_aligned, inside) {
            (true, 0) => clamped(index),
            (true, _) => read(index, self.mode.bytes()),
            (false, _) if inside == lanes => read(index, at.element().bytes()),
            (false, _) => {
                let low = if inside == 0 { clamped(index & -lanes) } else { read(index & -lanes, self.mode.bytes()) };
                self.align("valignb", [clamped((index & -lanes) + lanes), low], index, at)
            }
        }
    }

    fn align(&self, instruction: &str, [high, low]: [Value<'m>; 2], index: Expr<'m>, at: &Address<'m>) -> Value<'m> {
        let bytes = (index.resize(Scalar::I32) * at.element().bytes()).value();
        Instruction::named(instruction).expect("the table has it").build(
            index.builder(),
            &[high, low, bytes],
            self.mode,
        )
    }

    /// Stores all of a register, or its first lanes under a mask. Any other vector is left to LLVM.
    fn store(&self, op: Op<'m>, at: &Address<'m>) {
        let (b, value, element) = (Builder::before(op), op.operand(0), at.element());
        let lanes = self.mode.bytes() / element.bytes();
        let count = if let [count] = *value.ty().shape() { count } else { return };
        if count > lanes || !matches!(element, Scalar::I8 | Scalar::I16 | Scalar::I32) {
            return;
        }
        let (index, is_aligned) =
            (Expr::new(b, self.addresses.value(b, &at.index)), self.addresses.is_multiple(&at.index, lanes));
        if count == lanes {
            let alignment = if is_aligned { self.mode.bytes() } else { element.bytes() };
            b.op("vector.store").operands(&[value, at.buffer, index.value()]).attr("alignment", alignment).build();
            return op.erase();
        }
        let whole = whole_register(b, value, lanes);
        let steps = Dense::new(element, (0..lanes).map(|lane| Number::int(element, lane)));
        let steps = Expr::new(b, arith::dense(b, &whole.ty(), steps));
        // `position` says which of the value's lanes each lane of the register holds.
        let write = |index: Expr<'m>, position: Expr<'m>, value: Value<'m>| {
            let mask = position.binary(ScalarOp::CmpI(IntTest::Ult), count).value();
            let op = b.op("vector.maskedstore").operands(&[at.buffer, index.value(), mask, value]);
            op.attr("alignment", self.mode.bytes()).build();
        };
        if is_aligned {
            write(index, steps, whole);
        } else {
            let rotated = self.align("vlalignb", [vector::bitcast(b, whole, Scalar::I32); 2], index, at);
            let rotated = vector::bitcast(b, rotated, element);
            let position =
                steps - steps.with(vector::broadcast(b, (index & (lanes - 1)).resize(element).value(), lanes));
            write(index & -lanes, position, rotated);
            // If the lanes end in the same register, this mask is empty.
            write((index + (count - 1)) & -lanes, position + lanes, rotated);
        }
        op.erase();
    }
}

/// A register that starts with `value`: the one that it was cut from, if it was.
fn whole_register<'m>(b: Builder<'m>, value: Value<'m>, lanes: i64) -> Value<'m> {
    let count = value.ty().element_count();
    let is_cut = |shuffle: &Op| {
        let mask = shuffle.attr("mask").and_then(|mask| mask.as_ints());
        shuffle.operand(0).ty().element_count() == lanes && mask.is_some_and(|mask| mask.into_iter().eq(0..count))
    };
    match value.produced_by("vector.shuffle").filter(is_cut) {
        Some(shuffle) => shuffle.operand(0),
        None => vector::shuffle(b, value, value, &(0..lanes).map(|lane| lane.min(count - 1)).collect::<Vec<_>>()),
    }
}
