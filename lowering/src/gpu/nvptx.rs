//! NVIDIA's instructions: `ldmatrix` and `mma.sync` for the matrix unit, and `cp.async`.

use ropt_dialects::arith::{self, Expr};
use ropt_dialects::gpu::{CommitCopies, LoadFragment, StartCopy, WaitForCopies};
use ropt_dialects::vector;
use ropt_ir::{Attr, Builder, Number, Op, Scalar, Type, Value};

use super::select::position_in_fragment;
use crate::call_intrinsic;

/// `ldmatrix` loads four quarters of 8 rows of 16 bytes. Each lane gives the address of one row of one quarter.
pub(super) fn load<'m>(lane: Expr<'m>, op: LoadFragment<'m>) -> Value<'m> {
    let (b, row, is_transposed, element) = (lane.builder(), lane & 7, op.depth_stride() != 1, op.result().element());
    // `mma.sync` wants the left factor's quarters by lines first, and the right one's by depths first.
    let (first, second) = (lane & 8, (lane & 16) >> 1);
    let (line, depth) = if op.factor() == 0 { (first, second) } else { (second, first) };
    let (line, depth) = if is_transposed { (line, depth + row) } else { (line + row, depth * (2 / element.bytes())) };
    let load = b.op("nvgpu.ldmatrix").operands(&[op.buffer(), position_in_fragment(op, line, depth)]);
    let load = load.attr("transpose", is_transposed).attr("numTiles", Number::int(Scalar::I32, 4));
    vector::reshape(b, load.value(Type::Vector(vec![4, 4 / element.bytes()], element)), op.result().ty().shape())
}

/// One instruction gives 16 × 8 sums, so a fragment takes two.
pub(super) fn multiply<'m>(b: Builder<'m>, [left, right]: [Value<'m>; 2], sums: Value<'m>, depth: i64) -> Value<'m> {
    let half = |whole: Value<'m>, which: i64| {
        let count = whole.ty().element_count() / 2;
        vector::reshape(b, vector::window(b, whole, which * count, count), &[2, count / 2])
    };
    let left = vector::reshape(b, left, &[4, left.ty().element_count() / 4]);
    let halves = [0, 1].map(|which| {
        let sums = half(sums, which);
        let op = b.op("nvgpu.mma.sync").operands(&[left, half(right, which), sums]);
        vector::reshape(b, op.attr("mmaShape", Attr::from_iter([16i64, 8, depth])).value(sums.ty()), &[4])
    });
    vector::concat(b, halves)
}

/// Replaces an op that starts or waits for asynchronous copies. Returns whether it was one.
pub(super) fn select_copy(op: Op) -> bool {
    let b = Builder::before(op);
    if let Some(copy) = StartCopy::cast(op) {
        let is_whole = arith::constant_number(copy.is_inside()).is_some_and(|holds| holds.bits() == 1);
        let is_inside = Expr::new(b, copy.is_inside());
        // No byte is read outside the buffer, but the address should be a valid one all the same.
        let [from, count] = [Expr::new(b, copy.from()), Expr::index(b, copy.count())]
            .map(|number| if is_whole { number } else { is_inside.select(number, 0) }.value());
        let counts = if is_whole { &[][..] } else { &[count] };
        let new = b.op("nvgpu.device_async_copy").operand_groups(&[
            &[copy.target()],
            &[copy.to()],
            &[copy.source()],
            &[from],
            counts,
        ]);
        let mut new = new.attr("dstElements", Number::int(Scalar::Index, copy.count()));
        if copy.count() * copy.source().element().bytes() == 16 {
            new = new.attr("bypassL1", Attr::Unit);
        }
        new.value(Type::Text("!nvgpu.device.async.token".into()));
    } else if let Some(wait) = WaitForCopies::cast(op) {
        b.op("nvvm.cp.async.wait.group").attr("n", Number::int(Scalar::I32, wait.pending())).build();
    } else if CommitCopies::cast(op).is_some() {
        b.op("nvvm.cp.async.commit.group").build();
    } else {
        return false;
    }
    op.erase();
    true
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
