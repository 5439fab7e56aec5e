//! One instruction or constant, as MLIR values.

use ropt_dialects::arith::{self, Expr, ScalarOp};
use ropt_dialects::{tensor, vector};
use ropt_ir::{Builder, Error, NewOp, Result, Type, Value};

use super::Lowering;
use crate::llvm::memory::allocation;
use crate::llvm::program::{Definition, Id, Kind};

impl<'m> Lowering<'_, 'm> {
    /// An operand. A constant is built where it is needed.
    pub(super) fn value(&self, b: Builder<'m>, id: Id) -> Result<Value<'m>> {
        match self.values[id] {
            Some(value) => Ok(value),
            None => Ok(self.instruction(b, id)?.expect("an operand has a value")),
        }
    }

    pub(super) fn expr(&self, b: Builder<'m>, id: Id) -> Result<Expr<'m>> {
        Ok(Expr::new(b, self.value(b, id)?))
    }

    pub(super) fn instruction(&self, b: Builder<'m>, id: Id) -> Result<Option<Value<'m>>> {
        let definition @ Definition { ty, kind, operands } = &self.function.values[id];
        let operand = |position: usize| self.expr(b, operands[position]);
        let is_pointer = |id: Id| self.function.values[id].ty.is_pointer();
        let ty = match ty.number() {
            Some(ty) => ty.clone(),
            None => self.pointer_type(id),
        };
        Ok(Some(match kind {
            Kind::Constant(elements) => self.constant(&ty, elements.clone()),
            Kind::Undefined | Kind::Null | Kind::Object(_) => self.zero(&ty),
            Kind::Call { .. } if allocation(definition, self.input.driver).is_some() => self.zero(&ty),
            Kind::Phi(_) => unreachable!("a phi is bound by the jump to its block"),
            Kind::Scalar(ScalarOp::Select) => {
                let [yes, no] = [self.value_as(b, operands[1], id)?, self.value_as(b, operands[2], id)?];
                ScalarOp::Select.build(b, &[operand(0)?.value(), yes, no], ty)
            }
            Kind::Scalar(test) if is_pointer(operands[0]) => self.compare(b, *test, operands[0], operands[1])?,
            Kind::Scalar(op) => {
                op.build(b, &operands.iter().map(|&id| self.value(b, id)).collect::<Result<Vec<_>>>()?, ty)
            }
            Kind::Resize { signed } => {
                let (value, to) = (operand(0)?, ty.element().expect("it is a number"));
                if *signed { value.resize(to) } else { value.resize_unsigned(to) }.value()
            }
            Kind::Bitcast => reinterpret(operand(0)?, &ty).value(),
            Kind::Address { scales, offset } => self.address(b, id, scales, *offset)?,
            Kind::PointerToInteger => {
                self.tagged(b, operands[0])?.resize(ty.element().expect("it is a number")).value()
            }
            Kind::Load { .. } | Kind::Atomic(_) if is_pointer(id) => return Err(pointer_in_memory()),
            Kind::Store { .. } if is_pointer(operands[1]) => return Err(pointer_in_memory()),
            Kind::Load { align } => self.load(b, operands[0], &ty, *align)?,
            Kind::Store { align } => return self.store(b, operands[0], operand(1)?, *align).map(|()| None),
            Kind::Fill { .. } | Kind::Copy { .. } => return self.bytes(b, definition).map(|()| None),
            Kind::Atomic(op) => self.atomic(b, operands[0], *op, operand(1)?)?,
            Kind::Call { name, .. } => return self.call(b, name, definition),
            Kind::Extract => {
                at_lane(b.op("vector.extract").operands(&[operand(0)?.value()]), operand(0)?, operand(1)?).value(ty)
            }
            Kind::Insert => {
                let insert = b.op("vector.insert").operands(&[operand(1)?.value(), operand(0)?.value()]);
                at_lane(insert, operand(0)?, operand(2)?).value(ty)
            }
            Kind::Shuffle(mask) => vector::shuffle(b, operand(0)?.value(), operand(1)?.value(), mask),
        }))
    }
}

fn pointer_in_memory() -> Error {
    Error::new("a pointer is kept in memory, so the array that it points into is not known")
}

fn at_lane<'m, 'n>(op: NewOp<'m, 'n>, vector: Expr<'m>, lane: Expr<'m>) -> NewOp<'m, 'n> {
    let last = vector.ty().element_count() - 1;
    match arith::constant_number(lane.value()) {
        Some(lane) => op.attr("static_position", &[lane.bits().min(last as u64) as i64][..]),
        None => {
            let lane = lane.resize_unsigned(ropt_ir::Scalar::Index).binary(ScalarOp::MinUI, last);
            op.operands(&[lane.value()]).attr("static_position", &[tensor::DYNAMIC][..])
        }
    }
}

/// The same bits as another scalar or vector type.
pub(super) fn reinterpret<'m>(value: Expr<'m>, to: &Type) -> Expr<'m> {
    let (b, element) = (value.builder(), to.element().expect("it is a number"));
    if value.ty().shape() == to.shape() {
        return value.bitcast(element);
    }
    let lanes = if value.ty().shape().is_empty() { vector::broadcast(b, value.value(), 1) } else { value.value() };
    let cast = if value.element() == element { lanes } else { vector::bitcast(b, lanes, element) };
    value.with(if to.shape().is_empty() { vector::extract(b, cast, 0) } else { cast })
}

/// A scalar in each lane of a vector type, or the value itself.
pub(super) fn spread<'m>(value: Expr<'m>, like: &Type) -> Expr<'m> {
    match (value.ty().shape().is_empty(), like.shape()) {
        (true, &[lanes]) => value.with(vector::broadcast(value.builder(), value.value(), lanes)),
        _ => value,
    }
}
