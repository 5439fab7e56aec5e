//! AMD's instructions: the matrix units WMMA and MFMA, buffer loads, and exchanges between lanes by DPP.

use itertools::Itertools;
use ropt_dialects::arith::{self, Expr};
use ropt_dialects::gpu::{FRAGMENT_SIDE, LoadFragment, LoadOrZeros};
use ropt_dialects::{memref, vector};
use ropt_ir::{Attr, Builder, Number, Op, Scalar, Type, Value};

use super::select::position_in_fragment;
use super::target::Family;
use crate::call_intrinsic;

/// A buffer load from this offset is outside every buffer that it is used for, and so gives zeros.
pub(super) const OUTSIDE_BYTES: i64 = 1 << 31;

/// A lane loads from line `lane % 16`. On RDNA 3 it holds all depths. Elsewhere, each group of 16 lanes holds its part.
pub(super) fn load<'m>(lane: Expr<'m>, op: LoadFragment<'m>, family: Family) -> Value<'m> {
    let (b, count) = (lane.builder(), op.result().ty().element_count());
    let first = if family == Family::Rdna3 { lane.constant(0) } else { lane / FRAGMENT_SIDE * count };
    let width = if op.depth_stride() == 1 { count.min(16 / op.result().element().bytes()) } else { 1 };
    let load = |depth: i64| {
        memref::load_aligned(b, op.buffer(), position_in_fragment(op, lane % FRAGMENT_SIDE, first + depth), width)
    };
    let parts = (0..count).step_by(width as usize).map(load).collect_vec();
    if width == 1 { vector::from_elements(b, &parts) } else { vector::concat(b, parts) }
}

pub(super) fn multiply<'m>(
    b: Builder<'m>,
    factors: [Value<'m>; 2],
    sums: Value<'m>,
    family: Family,
    depth: i64,
) -> Value<'m> {
    let op =
        b.op(if family == Family::Cdna { "amdgpu.mfma" } else { "amdgpu.wmma" }).operands(&factors).operands(&[sums]);
    let sizes = [("m", FRAGMENT_SIDE), ("n", FRAGMENT_SIDE), ("k", depth)];
    sizes.into_iter().fold(op, |op, (name, size)| op.attr(name, Number::int(Scalar::I32, size))).value(sums.ty())
}

/// The hardware checks a buffer load's bounds, so only its index needs a select, and not each register of the result.
pub(super) fn load_or_zeros<'m>(b: Builder<'m>, op: LoadOrZeros<'m>) -> Option<Value<'m>> {
    let (shape, element) = memref::static_layout(op.buffer()).filter(|_| op.buffer().producer().is_none())?;
    (shape[0] * element.bytes() <= OUTSIDE_BYTES).then_some(())?;
    let index = Expr::new(b, op.index()).resize(Scalar::I32);
    let index = Expr::new(b, op.is_inside()).select(index, OUTSIDE_BYTES / element.bytes()).value();
    let load = b.op("amdgpu.raw_buffer_load").operand_groups(&[&[op.buffer()], &[index], &[]]);
    Some(load.attr("boundsCheck", true).value(op.result().ty()))
}

/// A butterfly shuffle as moves between registers. Upstream would send it through the crossbar of shared memory.
pub(super) fn shuffle<'m>(b: Builder<'m>, op: Op<'m>, family: Family, lanes: i64) -> Option<Value<'m>> {
    const SWAP_NEIGHBOURS: i64 = 0xB1;
    const SWAP_PAIRS: i64 = 0x4E;
    const REVERSE_FOURS: i64 = 0x1B;
    const REVERSE_EIGHTS: i64 = 0x141;
    const ROTATE_SIXTEENS_BY_EIGHT: i64 = 0x128;
    let is_butterfly = op.attr("mode") == Some(Attr::text("#gpu<shuffle_mode xor>")) && !op.results()[1].is_used();
    let [mask, width] = [1, 2].map(|at| arith::constant_number(op.operand(at)).map(Number::signed));
    let word =
        Some(op.operand(0)).filter(|word| is_butterfly && width == Some(lanes) && word.ty() == Scalar::I32.into())?;
    let number = |ty: Scalar, number: i64| arith::constant(b, Number::int(ty, number));
    let (all, [no, yes], ty) =
        (number(Scalar::I32, 0xF), [0, 1].map(|it| number(Scalar::I1, it)), Type::from(Scalar::I32));
    let controls: &[i64] = match mask? {
        1 => &[SWAP_NEIGHBOURS],
        2 => &[SWAP_PAIRS],
        4 => &[REVERSE_EIGHTS, REVERSE_FOURS],
        8 => &[ROTATE_SIXTEENS_BY_EIGHT],
        16 if family != Family::Cdna => {
            let [low, high] = [0x7654_3210, 0xFEDC_BA98].map(|lanes| number(Scalar::I32, lanes));
            return Some(call_intrinsic(b, "llvm.amdgcn.permlanex16", &[word, word, low, high, no, no], ty));
        }
        _ => return None,
    };
    Some(controls.iter().fold(word, |word, &control| {
        let operands = [number(Scalar::I32, 0), word, number(Scalar::I32, control), all, all, yes];
        call_intrinsic(b, "llvm.amdgcn.update.dpp", &operands, ty.clone())
    }))
}
