//! Lowers the loads and stores of registers, according to their alignment.
//!
//! Every buffer starts at a multiple of the register length. So an aligned register with one byte in the buffer lies on
//! one of the buffer's pages, and may be loaded whole. Nothing is ever stored outside a buffer.

use ropt_dialects::arith::{Expr, IntTest, ScalarOp};
use ropt_dialects::hvx::{Instruction, Load, Mode};
use ropt_dialects::{size, vector};
use ropt_ir::{Builder, Interval, Op, Scalar, Type, Value};

use super::address::{Address, Addresses, is_vector_store};

pub(super) fn align_accesses(function: Op, mode: Mode) {
    let memory = Memory { addresses: Addresses::default(), mode };
    for op in function.walk() {
        match (Load::cast(op), memory.addresses.access(op)) {
            (Some(load), Some(at)) if load.lanes * at.element().bytes() == mode.bytes() => {
                op.replace(&[memory.load(Builder::before(op), load, &at)]);
            }
            (_, Some(at)) if is_vector_store(op) => memory.store(op, &at),
            _ => {}
        }
    }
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
        // No register is loaded from an empty buffer, so there is a last one.
        let clamped = |index: Expr<'m>| {
            let last = match size::open_length(b, buffer) {
                Some(length) => (length - 1) & -lanes,
                None => Expr::index(b, (buffer.ty().element_count() - 1) & -lanes),
            };
            let [index, last] = [index, last].map(|wide| wide.resize(Scalar::I32));
            read(index.binary(ScalarOp::MinUI, last).resize(Scalar::Index), self.mode.bytes())
        };
        let (index, is_aligned) = (Expr::new(b, index), self.addresses.is_multiple(&at.index, lanes));
        // Lanes past the end of a row do no harm if further rows follow.
        let fits = |range: Interval| range.min >= 0 && range.max + lanes <= buffer.ty().element_count();
        let is_inside =
            !size::is_in_open_kernel(b.block().parent()) && self.addresses.range(&at.index).is_some_and(fits);
        let inside = if is_inside { lanes } else { inside };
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
        if count > lanes || !matches!(element, Scalar::I8 | Scalar::I16 | Scalar::I32 | Scalar::F32) {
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
        let steps = vector::steps(b, element.as_integer(), lanes, 1);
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
                steps - steps.with(vector::broadcast(b, (index & (lanes - 1)).resize(steps.element()).value(), lanes));
            write(index & -lanes, position, rotated);
            // If the lanes end in the same register, this mask is empty.
            write((index + (count - 1)) & -lanes, position + lanes, rotated);
        }
        op.erase();
    }
}

/// A whole register that starts with `value`. If `value` is the start of a register, that one is reused.
fn whole_register<'m>(b: Builder<'m>, value: Value<'m>, lanes: i64) -> Value<'m> {
    let count = value.ty().element_count();
    let is_cut = |shuffle: &Op| {
        let mask = shuffle.attr("mask").and_then(|mask| mask.as_ints());
        shuffle.operand(0).ty().element_count() == lanes && mask.is_some_and(|mask| mask.into_iter().eq(0..count))
    };
    match value.produced_by("vector.shuffle").filter(is_cut) {
        Some(shuffle) => shuffle.operand(0),
        None => vector::window(b, value, 0, lanes),
    }
}
