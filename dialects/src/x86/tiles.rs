//! The checks and the reference expansions of AMX's ops.

use itertools::Itertools;
use ropt_ir::{Builder, Op, Scalar, Type, Value};

use super::{DotBfloatTiles, DotByteTiles, LoadTile, flushed};
use crate::arith::{Expr, ScalarOp};
use crate::fixed::{bfloats, packed_dot};
use crate::vector;

/// The most rows in one of AMX's tiles.
pub const TILE_ROWS: i64 = 16;
/// The lanes of 32 bits in each row of a tile.
pub const TILE_COLUMNS: i64 = 16;

/// The number of rows, if this is a tile of such elements.
fn rows(tile: Value, element: Scalar) -> Option<i64> {
    let rows = tile.ty().element_count() / TILE_COLUMNS;
    ((1..=TILE_ROWS).contains(&rows) && tile.ty() == Type::Vector(vec![rows * TILE_COLUMNS], element)).then_some(rows)
}

pub(super) fn verify_load(op: LoadTile) -> Result<(), String> {
    let is_flat = matches!(op.buffer().ty(), Type::MemRef(shape, Scalar::I32) if shape.len() == 1);
    let is_placed = op.offset().ty() == Scalar::Index.into() && (0..1 << 40).contains(&op.stride());
    match is_flat && is_placed && rows(op.result(), Scalar::I32).is_some() {
        true => Ok(()),
        false => {
            Err("must take a flat buffer of i32, an index and a stride that is not negative to a tile of i32".into())
        }
    }
}

pub(super) fn verify_dot(op: Op, element: Scalar) -> Result<(), String> {
    let (own, [left, right]) = (rows(op.result(), element), [1, 2].map(|at| rows(op.operand(at), Scalar::I32)));
    match own.is_some() && op.operand(0).ty() == op.result().ty() && left == own && right == Some(TILE_COLUMNS) {
        true => Ok(()),
        false => Err(format!("needs a tile of {element}, one of i32 with as many rows, and one of i32 with 16 rows")),
    }
}

pub(super) fn expand_load<'m>(b: Builder<'m>, op: LoadTile<'m>) -> Value<'m> {
    let row = |row: i64| {
        let start = Expr::new(b, op.offset()) + row * op.stride();
        b.op("vector.load").operands(&[op.buffer(), start.value()]).value(Type::Vector(vec![TILE_COLUMNS], Scalar::I32))
    };
    vector::concat(b, (0..op.result().ty().element_count() / TILE_COLUMNS).map(row))
}

/// For each `k`, the two factors of every lane of the result.
fn factors<'m>(b: Builder<'m>, lhs: Value<'m>, rhs: Value<'m>) -> impl Iterator<Item = [Expr<'m>; 2]> {
    (0..TILE_COLUMNS).map(move |k| {
        let lanes = 0..lhs.ty().element_count();
        let left = lanes.clone().map(|lane| lane / TILE_COLUMNS * TILE_COLUMNS + k).collect_vec();
        let right = lanes.map(|lane| k * TILE_COLUMNS + lane % TILE_COLUMNS).collect_vec();
        [(lhs, left), (rhs, right)].map(|(tile, mask)| Expr::new(b, vector::shuffle(b, tile, tile, &mask)))
    })
}

pub(super) fn expand_bytes<'m>(b: Builder<'m>, op: DotByteTiles<'m>) -> Value<'m> {
    let add = |sum: Expr<'m>, [left, right]: [Expr<'m>; 2]| {
        sum + packed_dot(ScalarOp::PackedMixedBytes, if op.signed_lhs() { [right, left] } else { [left, right] })
    };
    factors(b, op.lhs(), op.rhs()).fold(Expr::new(b, op.sum()), add).value()
}

pub(super) fn expand_bfloats<'m>(b: Builder<'m>, op: DotBfloatTiles<'m>) -> Value<'m> {
    let sum = Expr::new(b, op.sum());
    let add = |sums: [Expr<'m>; 2], pairs: [Expr<'m>; 2]| {
        let [left, right] = pairs.map(|pairs| bfloats(pairs).map(flushed));
        [0, 1].map(|half| {
            let operands = [left[half], right[half], sums[half]].map(Expr::value);
            flushed(sum.with(ScalarOp::Fma.build(b, &operands, sum.ty())))
        })
    };
    let [low, high] = factors(b, op.lhs(), op.rhs()).fold([sum.constant(0.0); 2], add);
    flushed(flushed(sum) + flushed(low + high)).value()
}
