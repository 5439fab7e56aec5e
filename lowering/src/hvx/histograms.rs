//! Counting bytes with `vhist`, which takes a whole register of them in one packet.
//!
//! The instruction keeps its counters in all 32 vector registers, so LLVM has no intrinsic for it, and its loop is assembly.
//! Each 16 bytes of the input have 256 counters of their own, of 16 bits. Those for a byte `x` are in register `x / 8`.

use itertools::Itertools;
use ropt_dialects::arith::Expr;
use ropt_dialects::fixed::{BYTE_VALUES, CountBytes};
use ropt_dialects::hvx::Mode;
use ropt_dialects::{memref, scf};
use ropt_ir::{Attr, Builder, Op, Scalar, Type};

const REGISTERS: i64 = 32;
/// The bytes that share counters.
const GROUP_BYTES: i64 = 16;
/// With more vectors at a time, a counter could overflow.
const MAX_VECTORS: i64 = u16::MAX as i64 / GROUP_BYTES;

pub(super) fn lower(root: Op, mode: Mode) {
    for op in root.find(CountBytes::NAME).into_iter().filter_map(CountBytes::cast) {
        let (b, vectors) = (Builder::before(op.op()), op.bytes().ty().element_count() / mode.bytes());
        op.count_in_scalars(b, vectors * mode.bytes());
        let function = op.op().ancestors().find(|outer| outer.name() == "func.func").expect("it is in a function");
        let alloca = Builder::at_start(function.body()).op("memref.alloca").operand_groups(&[&[], &[]]);
        let counters = alloca.value(Type::MemRef(vec![REGISTERS * mode.bytes() / 2], Scalar::I16));
        let word = |number: i64| Expr::index(b, number).resize(Scalar::I32);
        scf::repeat(word(0)..word((vectors + MAX_VECTORS - 1) / MAX_VECTORS), &[], |part, _| {
            let (b, first) = (part.builder(), part * MAX_VECTORS);
            let [bytes, into] = [op.bytes(), counters].map(|buffer| memref::address(b, buffer).resize(Scalar::I32));
            count(bytes + first * mode.bytes(), (part.constant(vectors) - first).min(MAX_VECTORS), into);
            scf::nest(b, &[REGISTERS], &[], &|b, register, _| {
                let (each, groups) = (BYTE_VALUES / REGISTERS, mode.bytes() / GROUP_BYTES);
                let (first, values) = (register[0] * (each * groups), register[0] * each);
                for value in 0..each {
                    let load = |group: i64| {
                        Expr::new(b, memref::load(b, counters, &[(first + (group * each + value)).value()]))
                    };
                    let at = [(values + value).value()];
                    let sum = (0..groups).fold(Expr::new(b, memref::load(b, op.counts(), &at)), |sum, group| {
                        sum + load(group).resize_unsigned(Scalar::I32)
                    });
                    memref::store(b, sum.value(), op.counts(), &at);
                }
                Vec::new()
            });
            Vec::new()
        });
        op.op().erase();
    }
}

/// Counts some vectors, at least one, and stores all registers at the address `into`.
fn count<'m>(bytes: Expr<'m>, vectors: Expr<'m>, into: Expr<'m>) {
    let clear = (0..REGISTERS).map(|it| format!("v{it} = #0"));
    let run = ["r0 = $0", "r1 = $2", "loop0(1f, $1)", "1: { v0.tmp = vmem(r0++#1); vhist }:endloop0"].map(String::from);
    let store = (0..REGISTERS).map(|it| format!("vmem(r1++#1) = v{it}"));
    let changed =
        (0..REGISTERS).map(|it| format!("v{it}")).chain(["r0", "r1", "lc0", "sa0", "memory"].map(String::from));
    let constraints = ["r"; 3].map(String::from).into_iter().chain(changed.map(|it| format!("~{{{it}}}"))).join(",");
    let statement = bytes.builder().op("llvm.inline_asm").operands(&[bytes, vectors, into].map(Expr::value));
    let text = clear.chain(run).chain(store).join("\n");
    statement
        .attr("asm_string", text.as_str())
        .attr("constraints", constraints.as_str())
        .attr("has_side_effects", Attr::Unit)
        .build();
}
