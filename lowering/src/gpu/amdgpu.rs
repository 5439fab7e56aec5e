//! AMD's matrix units: WMMA on RDNA 3, and MFMA on CDNA 3.

use itertools::Itertools;
use ropt_dialects::arith::Expr;
use ropt_dialects::gpu::{FRAGMENT_SIDE, LoadFragment};
use ropt_dialects::{memref, vector};
use ropt_ir::{Builder, Number, Scalar, Value};

use super::target::MatrixUnit;

/// A lane loads from line `lane % 16`. For WMMA it holds all 16 depths. For MFMA, each of the four groups of 16 lanes
/// holds four depths.
pub(super) fn load<'m>(lane: Expr<'m>, op: LoadFragment<'m>, unit: MatrixUnit) -> Value<'m> {
    let (b, count) = (lane.builder(), op.result().ty().element_count());
    let mut first = (lane % FRAGMENT_SIDE) * op.line_stride() + lane.with(op.offset());
    if unit == MatrixUnit::Mfma {
        first = first + lane / FRAGMENT_SIDE * (count * op.depth_stride());
    }
    let load = |depth: i64, width: i64| {
        memref::load_aligned(b, op.buffer(), (first + depth * op.depth_stride()).value(), width)
    };
    match (op.depth_stride(), count) {
        (1, ..=8) => load(0, count),
        (1, _) => vector::shuffle(b, load(0, 8), load(8, 8), &(0..count).collect_vec()),
        _ => vector::from_elements(b, &(0..count).map(|depth| load(depth, 1)).collect_vec()),
    }
}

pub(super) fn multiply<'m>(b: Builder<'m>, factors: [Value<'m>; 2], sums: Value<'m>, unit: MatrixUnit) -> Value<'m> {
    let op =
        b.op(if unit == MatrixUnit::Wmma { "amdgpu.wmma" } else { "amdgpu.mfma" }).operands(&factors).operands(&[sums]);
    ["m", "n", "k"]
        .into_iter()
        .fold(op, |op, size| op.attr(size, Number::int(Scalar::I32, FRAGMENT_SIDE)))
        .value(sums.ty())
}
