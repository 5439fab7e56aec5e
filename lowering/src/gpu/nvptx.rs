//! NVIDIA's matrix unit: `ldmatrix` and `mma.sync`.

use ropt_dialects::arith::Expr;
use ropt_dialects::gpu::LoadFragment;
use ropt_dialects::vector;
use ropt_ir::{Attr, Builder, Number, Op, Scalar, Type, Value};

use crate::call_intrinsic;

/// `ldmatrix` loads four 8 × 8 quarters. Each lane gives the address of one row of one quarter.
pub(super) fn load<'m>(lane: Expr<'m>, op: LoadFragment<'m>) -> Value<'m> {
    let (b, row, is_transposed) = (lane.builder(), lane & 7, op.depth_stride() != 1);
    // `mma.sync` wants the left factor's quarters by lines first, and the right one's by depths first.
    let (first, second) = (lane & 8, (lane & 16) >> 1);
    let (line, depth) = if op.factor() == 0 { (first, second) } else { (second, first) };
    let (line, depth) = if is_transposed { (line, depth + row) } else { (line + row, depth) };
    let position = line * op.line_stride() + depth * op.depth_stride() + lane.with(op.offset());
    let load = b.op("nvgpu.ldmatrix").operands(&[op.buffer(), position.value()]).attr("transpose", is_transposed);
    let quarters =
        load.attr("numTiles", Number::int(Scalar::I32, 4)).value(Type::Vector(vec![4, 2], op.result().element()));
    vector::reshape(b, quarters, &[8])
}

/// One instruction gives 16 × 8 sums, so a fragment takes two.
pub(super) fn multiply<'m>(b: Builder<'m>, [left, right]: [Value<'m>; 2], sums: Value<'m>) -> Value<'m> {
    let [low, high] = [[0, 1, 2, 3], [4, 5, 6, 7]].map(|half| {
        let [right, sums] =
            [right, sums].map(|whole| vector::reshape(b, vector::shuffle(b, whole, whole, &half), &[2, 2]));
        let op = b.op("nvgpu.mma.sync").operands(&[vector::reshape(b, left, &[4, 2]), right, sums]);
        vector::reshape(b, op.attr("mmaShape", Attr::from_iter([16i64, 8, 16])).value(sums.ty()), &[4])
    });
    vector::shuffle(b, low, high, &[0, 1, 2, 3, 4, 5, 6, 7])
}

/// Upstream converts `nvgpu.mma.sync` for every type but this.
pub(super) fn multiply_bf16<'m>(b: Builder<'m>, op: Op<'m>) -> Option<Value<'m>> {
    let sizes = op.operands().into_iter().map(|operand| operand.ty().element_count());
    (op.operand(0).element() == Scalar::BF16 && sizes.eq([8, 4, 4])).then_some(())?;
    let registers = |(operand, ty): (Value<'m>, Scalar)| {
        let words = vector::bitcast(b, vector::reshape(b, operand, &[operand.ty().element_count()]), ty);
        (0..words.ty().element_count()).map(move |word| vector::extract(b, words, word))
    };
    let operands = op.operands().into_iter().zip([Scalar::I32, Scalar::I32, Scalar::F32]).flat_map(registers);
    let record = Type::Text("!llvm.struct<(f32, f32, f32, f32)>".into());
    let sums = call_intrinsic(b, "llvm.nvvm.mma.m16n8k16.row.col.bf16", &operands.collect::<Vec<_>>(), record);
    let sums = [0, 1, 2, 3]
        .map(|at: i64| b.op("llvm.extractvalue").operands(&[sums]).attr("position", &[at][..]).value(Scalar::F32));
    Some(vector::reshape(b, vector::from_elements(b, &sums), &[2, 2]))
}
