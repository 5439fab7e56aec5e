//! The `ropt_x86` dialect: x86 vector instructions that LLVM does not find by itself.

mod tiles;

use itertools::Itertools;
use ropt_ir::{Op, Scalar, Type};

pub use self::tiles::{TILE_COLUMNS, TILE_ROWS};
use crate::arith::{Expr, ScalarOp};
use crate::fixed::{Integer, bfloats, packed_dot};
use crate::{dialect, vector};

dialect! {
    /// x86 vector instructions. Each op works on one register of 128, 256 or 512 bits, or on AMX's tiles. A tile is a
    /// vector of up to 16 rows of 16 lanes, one row after the other.
    pub static DIALECT = "ropt_x86";

    /// `maxps`, `maxpd`: `lhs > rhs ? lhs : rhs`. So `rhs` wins if either is NaN or both are zeros.
    op Max = "max"(lhs, rhs)
    pure: true,
    traits: [SameType],
    syntax: "operands attr-dict `:` type($result)",
    verify: |op| one_register(op.op(), &[Scalar::F32, Scalar::F64]),
    expand: |b, op| {
        let (lhs, rhs) = (Expr::new(b, op.lhs()), Expr::new(b, op.rhs()));
        lhs.gt(rhs).select(lhs, rhs).value()
    };

    /// `minps`, `minpd`: `lhs < rhs ? lhs : rhs`. So `rhs` wins if either is NaN or both are zeros.
    op Min = "min"(lhs, rhs)
    pure: true,
    traits: [SameType],
    syntax: "operands attr-dict `:` type($result)",
    verify: |op| one_register(op.op(), &[Scalar::F32, Scalar::F64]),
    expand: |b, op| {
        let (lhs, rhs) = (Expr::new(b, op.lhs()), Expr::new(b, op.rhs()));
        lhs.lt(rhs).select(lhs, rhs).value()
    };

    /// `pmaddwd`: `fixed.packed_s16_s16` on one register.
    op MultiplyAddPairs = "pmaddwd"(lhs, rhs)
    pure: true,
    traits: [SameType],
    syntax: "operands attr-dict `:` type($result)",
    verify: |op| one_register(op.op(), &[Scalar::I32]),
    expand: |b, op| packed_dot(ScalarOp::PackedHalves, [op.lhs(), op.rhs()].map(|x| Expr::new(b, x))).value();

    /// `vpdpbusd`: `sum` plus `fixed.packed_u8_s8`, on one register.
    op DotBytes = "vpdpbusd"(sum, lhs, rhs)
    pure: true,
    traits: [SameType],
    syntax: "operands attr-dict `:` type($result)",
    verify: |op| one_register(op.op(), &[Scalar::I32]),
    expand: |b, op| {
        let products = packed_dot(ScalarOp::PackedMixedBytes, [op.lhs(), op.rhs()].map(|x| Expr::new(b, x)));
        (Expr::new(b, op.sum()) + products).value()
    };

    /// `vdpbf16ps`: `sum` plus the product of the high `bf16` in each `i32`, and then that of the low ones. Every subnormal
    /// operand or result counts as zero.
    op DotBfloats = "vdpbf16ps"(sum, lhs, rhs)
    pure: true,
    syntax: "operands attr-dict `:` functional-type(operands, results)",
    verify: |op| {
        let ty = op.result().ty();
        let are_pairs = [op.lhs(), op.rhs()].iter().all(|it| it.ty() == ty.with_element(Scalar::I32));
        match register_bits(&ty).is_some() && ty.element() == Some(Scalar::F32) && op.sum().ty() == ty && are_pairs {
            true => Ok(()),
            false => Err("must take a register of f32 and two of i32 to one of f32".into()),
        }
    },
    expand: |b, op| {
        let [lhs, rhs] = [op.lhs(), op.rhs()].map(|pairs| bfloats(Expr::new(b, pairs)).map(flushed));
        let add = |sum, half: usize| {
            let operands = [lhs[half], rhs[half], sum].map(Expr::value);
            flushed(Expr::new(b, ScalarOp::Fma.build(b, &operands, op.result().ty())))
        };
        [1, 0].into_iter().fold(flushed(Expr::new(b, op.sum())), add).value()
    };

    /// `pavgb`, `pavgw`: the mean of unsigned lanes, rounded up.
    op Average = "pavg"(lhs, rhs)
    pure: true,
    traits: [SameType],
    syntax: "operands attr-dict `:` type($result)",
    verify: |op| one_register(op.op(), &[Scalar::I8, Scalar::I16]),
    expand: |b, op| {
        let (lhs, rhs) = (Expr::new(b, op.lhs()), Expr::new(b, op.rhs()));
        ((lhs | rhs) - ((lhs ^ rhs) >> 1)).value()
    };

    /// `packus`, `packss`: saturates signed lanes to `to`, of half their width, taking 128 bits of each operand in turn.
    op Pack = "pack"(lhs, rhs) { to: Integer }
    pure: true,
    syntax: "operands `to` $to attr-dict `:` functional-type(operands, results)",
    verify: |op| {
        let (ty, to) = (op.result().ty(), op.to());
        let wide = Type::Vector(vec![ty.element_count() / 2], to.doubled());
        let is_register = register_bits(&ty).is_some() && ty.element() == Some(to.ty) && to.ty != Scalar::I32;
        match is_register && [op.lhs().ty(), op.rhs().ty()] == [wide.clone(), wide] {
            true => Ok(()),
            false => Err("must take two registers to one whose lanes are 'to', of 8 or 16 bits".into()),
        }
    },
    expand: |b, op| {
        let (lanes, block) = (op.lhs().ty().element_count(), 8 / op.to().ty.bytes());
        let starts = (0..lanes).step_by(block as usize).flat_map(|start| [start, lanes + start]);
        let both = vector::shuffle(b, op.lhs(), op.rhs(), &starts.flat_map(|start| start..start + block).collect_vec());
        op.to().saturate(Expr::new(b, both), true).value()
    };

    /// `tileloadd`: a tile of `i32` whose rows lie `stride` elements apart.
    op LoadTile = "tileloadd"(buffer, offset) { stride: i64 }
    effects: [Read],
    syntax: "$buffer `[` $offset `]` `stride` $stride attr-dict `:` functional-type(operands, results)",
    verify: tiles::verify_load,
    expand: tiles::expand_load;

    /// `tdpbusd`, or with `signed_lhs` `tdpbsud`: lane `(i, j)` of `sum`, plus the dot products of the four bytes in each
    /// `lhs(i, k)` and `rhs(k, j)`. One operand's bytes are signed, and the other's are not.
    op DotByteTiles = "tdpbusd"(sum, lhs, rhs) { signed_lhs: bool }
    pure: true,
    syntax: "operands attr-dict `:` functional-type(operands, results)",
    verify: |op| tiles::verify_dot(op.op(), Scalar::I32),
    expand: tiles::expand_bytes;

    /// `tdpbf16ps`: the same for two `bf16` in each `i32`. The products of the low ones and of the high ones are summed
    /// apart, and every subnormal operand or result counts as zero.
    op DotBfloatTiles = "tdpbf16ps"(sum, lhs, rhs)
    pure: true,
    syntax: "operands attr-dict `:` functional-type(operands, results)",
    verify: |op| tiles::verify_dot(op.op(), Scalar::F32),
    expand: tiles::expand_bfloats;
}

/// The width of the register that a value of this type fills exactly, if there is one.
pub fn register_bits(ty: &Type) -> Option<i64> {
    let Type::Vector(shape, element) = ty else { return None };
    let bits = ty.element_count() * i64::from(element.bits());
    (shape.len() == 1 && matches!(bits, 128 | 256 | 512)).then_some(bits)
}

/// An `f32`, or the zero of its sign if it is subnormal.
fn flushed(x: Expr) -> Expr {
    x.unless((x.to_bits() & 0x7F80_0000).eq(0), (x.to_bits() & (-1 << 31)).bitcast(Scalar::F32))
}

fn one_register(op: Op, elements: &[Scalar]) -> Result<(), String> {
    let ty = op.result().ty();
    if op.operands().iter().any(|operand| operand.ty() != ty) {
        return Err("needs operands of its result's type".into());
    }
    if register_bits(&ty).is_none() || !ty.element().is_some_and(|element| elements.contains(&element)) {
        let elements = itertools::join(elements, " or ");
        return Err(format!("needs a vector of {elements} with 128, 256 or 512 bits, not {ty}"));
    }
    Ok(())
}
