//! Lowers pointers, and the accesses through them.
//!
//! A pointer that can point into only one buffer is an `i32` offset, in that buffer's unit. Any other is *tagged*: an
//! `i64` whose upper bits are the buffer's number, and whose lower bits are an offset in bytes.

use itertools::Itertools;
use ropt_dialects::arith::{self, Expr, IntTest, ScalarOp};
use ropt_dialects::scf;
use ropt_ir::{Builder, Error, NewOp, Number, Result, Scalar, Type, Value};

use super::Lowering;
use super::instruction::reinterpret;
use crate::llvm::memory::NULL;
use crate::llvm::program::{Definition, Id, Kind};

/// In a tagged pointer, the position of the buffer's number, which counts from 1.
const TAG_SHIFT: i64 = 40;

/// What a GPU's arrays are aligned to.
pub(super) const MAX_ALIGNMENT: i64 = 16;

/// An element of a buffer.
#[derive(Clone, Copy)]
struct Place<'m> {
    memref: Value<'m>,
    element: Scalar,
    index: Expr<'m>,
    /// The alignment in bytes to declare for a vector access.
    alignment: Option<i64>,
}

fn start(buffer: usize) -> i64 {
    if buffer == NULL { 0 } else { (buffer as i64 + 1) << TAG_SHIFT }
}

fn scaled(value: Expr, factor: i64) -> Expr {
    if factor == 1 { value } else { value * factor }
}

fn sum<'m>(left: Expr<'m>, right: Expr<'m>) -> Expr<'m> {
    let is_zero = |value: Expr| arith::constant_number(value.value()).is_some_and(|number| number.bits() == 0);
    if is_zero(left) {
        right
    } else if is_zero(right) {
        left
    } else {
        left + right
    }
}

/// The quotient by a power of two that is known to divide the value.
fn divided(value: Expr, divisor: i64) -> Expr {
    if divisor == 1 { value } else { value.binary(ScalarOp::ShRSI, i64::from(divisor.ilog2())) }
}

impl<'m> Lowering<'_, 'm> {
    fn only_target(&self, pointer: Id) -> Option<usize> {
        let targets = &self.input.memory.targets[pointer];
        (targets.len() < 2).then(|| targets.first().copied().unwrap_or(NULL))
    }

    fn unit(&self, pointer: Id) -> i64 {
        self.only_target(pointer)
            .and_then(|buffer| self.input.memory.buffers.get(buffer))
            .map_or(1, |buffer| buffer.unit)
    }

    pub(super) fn pointer_type(&self, pointer: Id) -> Type {
        if self.only_target(pointer).is_some() { Scalar::I32 } else { Scalar::I64 }.into()
    }

    /// Any pointer in its tagged form.
    pub(super) fn tagged(&self, b: Builder<'m>, pointer: Id) -> Result<Expr<'m>> {
        let value = self.expr(b, pointer)?;
        Ok(self
            .only_target(pointer)
            .map_or(value, |buffer| scaled(value.resize(Scalar::I64), self.unit(pointer)) + start(buffer)))
    }

    /// An operand of `user`, which is a phi or a select, in the form that `user` has: an offset or a tagged pointer.
    pub(super) fn value_as(&self, b: Builder<'m>, id: Id, user: Id) -> Result<Value<'m>> {
        if self.only_target(user).is_some() { self.value(b, id) } else { Ok(self.tagged(b, id)?.value()) }
    }

    pub(super) fn address(&self, b: Builder<'m>, id: Id, scales: &[i64], offset: i64) -> Result<Value<'m>> {
        let (operands, unit) = (&self.function.values[id].operands, self.unit(id));
        let mut address = self.expr(b, operands[0])?;
        for (&index, scale) in operands[1..].iter().zip(scales) {
            address = sum(address, scaled(self.expr(b, index)?.resize(address.element()), scale / unit));
        }
        Ok(sum(address, address.with(self.number(Number::int(address.element(), offset / unit)))).value())
    }

    pub(super) fn compare(&self, b: Builder<'m>, test: ScalarOp, left: Id, right: Id) -> Result<Value<'m>> {
        if self.only_target(left).is_none() || self.only_target(left) != self.only_target(right) {
            return Ok(self.tagged(b, left)?.binary(test, self.tagged(b, right)?).value());
        }
        // Offsets compare as signed, since one that points just before its buffer is negative.
        let signed = match test {
            ScalarOp::CmpI(IntTest::Ult) => ScalarOp::CmpI(IntTest::Slt),
            ScalarOp::CmpI(IntTest::Ule) => ScalarOp::CmpI(IntTest::Sle),
            ScalarOp::CmpI(IntTest::Ugt) => ScalarOp::CmpI(IntTest::Sgt),
            ScalarOp::CmpI(IntTest::Uge) => ScalarOp::CmpI(IntTest::Sge),
            other => other,
        };
        Ok(self.expr(b, left)?.binary(signed, self.expr(b, right)?).value())
    }

    /// Builds `access` for each buffer that the pointer may point into, under a run-time test of its tag.
    fn access(
        &self,
        b: Builder<'m>,
        pointer: Id,
        results: &[Type],
        access: &dyn Fn(Builder<'m>, Place<'m>) -> Result<Vec<Value<'m>>>,
    ) -> Result<Vec<Value<'m>>> {
        let targets = self.input.memory.targets[pointer].iter().copied().filter(|&buffer| buffer != NULL).collect_vec();
        if targets.is_empty() {
            return Err(Error::new("with these arguments, a null or undefined pointer is accessed"));
        }
        let place = |b: Builder<'m>, buffer: usize| {
            let (element, offset) =
                (self.input.memory.buffers[buffer].element, self.expr(b, pointer)?.resize(Scalar::I32));
            access(
                b,
                Place {
                    memref: self.buffers[buffer],
                    element,
                    index: divided(offset, element.bytes() / self.unit(pointer)),
                    alignment: None,
                },
            )
        };
        dispatch(self.expr(b, pointer)?, &targets, results, &place)
    }

    /// Declares an access's alignment. Only an OpenCL kernel's arrays are aligned to more than their elements.
    fn aligned(&self, place: Place<'m>, bytes: i64) -> Place<'m> {
        Place { alignment: self.input.driver.grid.map(|_| bytes.min(MAX_ALIGNMENT)), ..place }
    }

    pub(super) fn load(&self, b: Builder<'m>, pointer: Id, ty: &Type, align: i64) -> Result<Value<'m>> {
        let load = |b, place| Ok(vec![self.aligned(place, align).load(b, ty)?.value()]);
        Ok(self.access(b, pointer, std::slice::from_ref(ty), &load)?[0])
    }

    pub(super) fn store(&self, b: Builder<'m>, pointer: Id, value: Expr<'m>, align: i64) -> Result<()> {
        let store = |b, place| self.aligned(place, align).store(b, value.value()).map(|()| Vec::new());
        self.access(b, pointer, &[], &store).map(drop)
    }

    pub(super) fn atomic(
        &self,
        b: Builder<'m>,
        pointer: Id,
        op: Option<ScalarOp>,
        value: Expr<'m>,
    ) -> Result<Value<'m>> {
        let (kind, value) = match op {
            None => ("assign", value),
            Some(ScalarOp::SubI) => ("addi", -value),
            Some(op) => (op.name().trim_start_matches("arith."), value),
        };
        let kinds = [
            "addf", "addi", "andi", "assign", "", "", "maxsi", "maxui", "", "", "minsi", "minui", "", "", "ori", "xori",
        ];
        let kind = kinds.iter().position(|name| *name == kind).expect("these are all that are read") as i64;
        let update = |b: Builder<'m>, place: Place<'m>| {
            if Type::from(place.element) != value.ty() {
                return Err(Error::new(format!(
                    "an array of {} is updated atomically as {}",
                    place.element,
                    value.ty()
                )));
            }
            let op = b.op("memref.atomic_rmw").operands(&[value.value(), place.memref, place.position(b)]);
            Ok(vec![op.attr("kind", kind).value(value.ty())])
        };
        Ok(self.access(b, pointer, &[value.ty()], &update)?[0])
    }

    /// Lowers a `memset`, `memcpy` or `memmove` to a loop over elements.
    pub(super) fn bytes(&self, b: Builder<'m>, Definition { kind, operands, .. }: &Definition) -> Result<()> {
        let length = self.expr(b, operands[2])?;
        let fill = |b: Builder<'m>, target: Place<'m>| {
            let byte = self.expr(b, operands[1])?.resize_unsigned(target.element.as_integer());
            let value = (byte * 0x0101_0101_0101_0101).bitcast(target.element).value();
            each_element(b, length, target.element, |step, _| {
                target.stepped(step, target.element).store(step.builder(), value)
            })
        };
        let copy = |b: Builder<'m>, target: Place<'m>| {
            self.access(b, operands[1], &[], &|b, source| {
                let element =
                    if source.element.bytes() > target.element.bytes() { source.element } else { target.element };
                each_element(b, length, element, |step, count| {
                    let (b, at) = (step.builder(), |place: Place<'m>| step.with(place.index.value()));
                    let may_overlap = source.memref == target.memref;
                    let step =
                        if may_overlap { at(source).lt(at(target)).select(count - step - 1, step) } else { step };
                    target
                        .stepped(step, element)
                        .store(b, source.stepped(step, element).load(b, &element.into())?.value())
                })
            })
        };
        self.access(b, operands[0], &[], if matches!(kind, Kind::Fill { .. }) { &fill } else { &copy }).map(drop)
    }
}

fn dispatch<'m>(
    pointer: Expr<'m>,
    buffers: &[usize],
    results: &[Type],
    access: &dyn Fn(Builder<'m>, usize) -> Result<Vec<Value<'m>>>,
) -> Result<Vec<Value<'m>>> {
    match *buffers {
        [first, second, ..] => scf::if_else(pointer.lt(start(second)), results, |b, is_first| match is_first {
            true => access(b, first),
            false => dispatch(Expr::new(b, pointer.value()), &buffers[1..], results, access),
        }),
        _ => access(pointer.builder(), buffers[0]),
    }
}

/// Builds a loop over the elements in `bytes` bytes. `body` gets the element's index, and the number of elements.
fn each_element<'m>(
    b: Builder<'m>,
    bytes: Expr<'m>,
    element: Scalar,
    body: impl Fn(Expr<'m>, Expr<'m>) -> Result<()>,
) -> Result<Vec<Value<'m>>> {
    let count = divided(Expr::new(b, bytes.value()).resize_unsigned(Scalar::I32), element.bytes());
    scf::if_else(count.gt(0), &[], |b, is_any| {
        if is_any {
            let zero = [arith::constant(b, Number::int(Scalar::I32, 0))];
            let block = scf::do_while(b, &zero, &zero).body();
            let step = Expr::new(Builder::at_end(block), block.arguments()[0]);
            body(step, step.with(count.value()))?;
            let next = step + 1;
            step.builder().op("scf.condition").operands(&[next.lt(count).value(), next.value()]).build();
        }
        Ok(Vec::new())
    })
}

impl<'m> Place<'m> {
    fn position(self, b: Builder<'m>) -> Value<'m> {
        Expr::new(b, self.index.value()).cast(ScalarOp::IndexCast, Scalar::Index).value()
    }

    fn stepped(self, steps: Expr<'m>, of: Scalar) -> Self {
        Self { index: scaled(steps, of.bytes() / self.element.bytes()) + self.index, ..self }
    }

    /// The elements that hold a value of a type.
    fn stored(self, ty: &Type) -> Result<Type> {
        let element = ty.element().filter(|&element| element != Scalar::I1);
        let element = element.ok_or_else(|| Error::new(format!("{ty} cannot be loaded or stored")))?;
        Ok(match ty.element_count() * element.bytes() / self.element.bytes() {
            1 => self.element.into(),
            lanes => Type::Vector(vec![lanes], self.element),
        })
    }

    fn op(self, b: Builder<'m>, [scalar, vector]: [&'static str; 2], stored: &Type) -> NewOp<'m, 'static> {
        match self.alignment {
            _ if stored.shape().is_empty() => b.op(scalar),
            Some(bytes) => b.op(vector).attr("alignment", bytes),
            None => b.op(vector),
        }
    }

    fn load(self, b: Builder<'m>, ty: &Type) -> Result<Expr<'m>> {
        let (stored, position) = (self.stored(ty)?, self.position(b));
        let op = self.op(b, ["memref.load", "vector.load"], &stored);
        Ok(reinterpret(Expr::new(b, op.operands(&[self.memref, position]).value(stored)), ty))
    }

    fn store(self, b: Builder<'m>, value: Value<'m>) -> Result<()> {
        let (value, position) = (reinterpret(Expr::new(b, value), &self.stored(&value.ty())?), self.position(b));
        let op = self.op(b, ["memref.store", "vector.store"], &value.ty());
        op.operands(&[value.value(), self.memref, position]).build();
        Ok(())
    }
}
