//! The one `hvx` op that is not an intrinsic.

use ropt_ir::{AttrKind, Builder, Number, Op, OpDefinition, Scalar, Type, Value};

use super::{Kind, Mode, meaning};
use crate::arith::{self, Expr};
use crate::{size, vector};

pub(super) const DEFINITION: OpDefinition = OpDefinition::new(
    Load::NAME,
    "Loads a register from a flat buffer of integers, starting at element `index`. The first `inside` elements are in\n\
     the buffer. Any others may lie beyond its end, and then have no particular value.\n",
    &["buffer", "index"],
    &["inside"],
)
.attribute_kinds(&[AttrKind::of::<i64>()])
.pure(true)
.syntax("$buffer `[` $index `]` `inside` $inside attr-dict `:` functional-type(operands, results)")
.verify(verify)
.expand(expand);

/// A view of `hvx.load`.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Load<'m> {
    /// A one-dimensional buffer.
    pub buffer: Value<'m>,
    /// The first element.
    pub index: Value<'m>,
    /// How many elements are known to be in the buffer.
    pub inside: i64,
    /// How many elements fill the register.
    pub lanes: i64,
}

impl<'m> Load<'m> {
    /// The op's full name.
    pub const NAME: &'static str = "hvx.load";

    /// Adds the op, and returns its result.
    pub fn build(b: Builder<'m>, buffer: Value<'m>, index: Value<'m>, inside: i64, mode: Mode) -> Value<'m> {
        b.op(Self::NAME).operands(&[buffer, index]).attr("inside", inside).value(Kind::Vector.ty(mode))
    }

    /// The view, if `op` is this op.
    pub fn cast(op: Op<'m>) -> Option<Self> {
        let inside = (op.name() == Self::NAME).then(|| op.attr("inside"))??.as_int()?;
        let lanes = op.result().ty().element_count() * 4 / op.operand(0).ty().element()?.bytes();
        Some(Self { buffer: op.operand(0), index: op.operand(1), inside, lanes })
    }
}

fn verify(op: Op) -> Result<(), String> {
    let is_flat = matches!(op.operand(0).ty(), Type::MemRef(shape, Scalar::I8 | Scalar::I16 | Scalar::I32 | Scalar::F32) if shape.len() == 1);
    if !is_flat || op.operand(1).ty() != Scalar::Index.into() {
        return Err("needs a one-dimensional buffer of i8, i16, i32 or f32, and an index".into());
    }
    if Mode::ALL.iter().all(|&mode| op.result().ty() != Kind::Vector.ty(mode)) {
        return Err("must give one register".into());
    }
    match Load::cast(op) {
        Some(load) if (0..=load.lanes).contains(&load.inside) => Ok(()),
        _ => Err("needs 'inside' to be a number of the register's lanes".into()),
    }
}

fn expand<'m>(b: Builder<'m>, op: Op<'m>) -> Value<'m> {
    let Load { buffer, index, inside, lanes } = Load::cast(op).expect("the op is verified");
    let element = buffer.ty().element().expect("the op is verified");
    let ty = Type::Vector(vec![lanes], element);
    let loaded = if inside == lanes {
        b.op("vector.load").operands(&[buffer, index]).value(ty)
    } else {
        let length = size::open_length(b, buffer).unwrap_or_else(|| Expr::index(b, buffer.ty().element_count()));
        let left = (length - Expr::new(b, index)).min(lanes).resize(Scalar::I32);
        let steps = vector::steps(b, Scalar::I32, lanes, 1);
        let mask = steps.lt(left.with(vector::broadcast(b, left.value(), lanes))).value();
        // The filler is not zero, which could hide a use of these lanes.
        let outside =
            arith::splat(b, &ty.with_element(element.as_integer()), Number::int(element.as_integer(), 0x5B5B_5B5B));
        let outside = Expr::new(b, outside).bitcast(element).value();
        b.op("vector.maskedload").operands(&[buffer, index, mask, outside]).value(ty)
    };
    meaning::register(Expr::new(b, loaded)).value()
}
