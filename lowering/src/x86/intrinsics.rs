//! `ropt_x86` ops as LLVM's intrinsics.

use ropt_dialects::x86::{self, Average, DotBfloats, DotBytes, Max, Min, MultiplyAddPairs, Pack, register_bits};
use ropt_dialects::{arith, vector};
use ropt_ir::{Configurable, Number, Op, Pass, Result, Scalar, replace_each};

use super::amx;
use super::target::has_byte_dots;

/// For each op and element type, the intrinsics for 128, 256 and 512 bits, without `llvm.x86.`.
const INTRINSICS: [(&str, Scalar, [&str; 3]); 11] = [
    (Average::NAME, Scalar::I8, ["sse2.pavg.b", "avx2.pavg.b", "avx512.pavg.b.512"]),
    (Average::NAME, Scalar::I16, ["sse2.pavg.w", "avx2.pavg.w", "avx512.pavg.w.512"]),
    (Pack::NAME, Scalar::I8, ["sse2.packuswb.128", "avx2.packuswb", "avx512.packuswb.512"]),
    (Pack::NAME, Scalar::I16, ["sse41.packusdw", "avx2.packusdw", "avx512.packusdw.512"]),
    (DotBytes::NAME, Scalar::I32, ["avx512.vpdpbusd.128", "avx512.vpdpbusd.256", "avx512.vpdpbusd.512"]),
    (DotBfloats::NAME, Scalar::F32, ["avx512bf16.dpbf16ps.128", "avx512bf16.dpbf16ps.256", "avx512bf16.dpbf16ps.512"]),
    (Max::NAME, Scalar::F32, ["sse.max.ps", "avx.max.ps.256", "avx512.max.ps.512"]),
    (Max::NAME, Scalar::F64, ["sse2.max.pd", "avx.max.pd.256", "avx512.max.pd.512"]),
    (Min::NAME, Scalar::F32, ["sse.min.ps", "avx.min.ps.256", "avx512.min.ps.512"]),
    (Min::NAME, Scalar::F64, ["sse2.min.pd", "avx.min.pd.256", "avx512.min.pd.512"]),
    (MultiplyAddPairs::NAME, Scalar::I32, ["sse2.pmadd.wd", "avx2.pmadd.wd", "avx512.pmaddw.d.512"]),
];

/// As the rows of `ropt_x86.pack` above, for results with a sign.
const SIGNED_PACKS: [[&str; 3]; 2] = [
    ["sse2.packsswb.128", "avx2.packsswb", "avx512.packsswb.512"],
    ["sse2.packssdw.128", "avx2.packssdw", "avx512.packssdw.512"],
];

/// `_MM_FROUND_CUR_DIRECTION`, which AVX-512's float intrinsics take.
const CURRENT_ROUNDING: i64 = 4;

#[derive(Default)]
pub(crate) struct ToIntrinsics;

impl Configurable for ToIntrinsics {
    const NAME: &'static str = "ropt-x86-to-llvm";
    const SUMMARY: &'static str = "Replaces each `ropt_x86` op by a call of its LLVM intrinsic.";
}

impl Pass for ToIntrinsics {
    fn run(&self, root: Op) -> Result<()> {
        let machine = crate::Machine::of(root)?;
        let has_register = [machine.is_x86(), machine.has("avx2"), machine.has("avx512bw")];
        replace_each(root, |b, op| {
            let ty = (op.dialect() == x86::DIALECT.name).then(|| op.result().ty())?;
            if let Some(tile) = machine.has(amx::FEATURES[0]).then(|| amx::to_intrinsics(b, op)).flatten() {
                return Some(tile);
            }
            let (_, element, names) =
                INTRINSICS.iter().find(|(name, element, _)| *name == op.name() && ty.element() == Some(*element))?;
            let width = Some((register_bits(&ty)? / 128).ilog2() as usize).filter(|&width| has_register[width])?;
            let (mut operands, mut names) = (op.operands(), names);
            if op.name() == DotBytes::NAME {
                has_byte_dots(&machine).then_some(())?;
                operands[1..].iter_mut().for_each(|bytes| *bytes = vector::bitcast(b, *bytes, Scalar::I8));
            } else if op.name() == DotBfloats::NAME {
                machine.has("avx512bf16").then_some(())?;
                operands[1..].iter_mut().for_each(|pairs| *pairs = vector::bitcast(b, *pairs, Scalar::BF16));
            } else if let Some(pack) = Pack::cast(op) {
                match (pack.to().signed, *element) {
                    (true, _) => names = &SIGNED_PACKS[usize::from(*element == Scalar::I16)],
                    (false, Scalar::I16) => machine.has("sse4.2").then_some(())?,
                    _ => {}
                }
            } else if op.name() == MultiplyAddPairs::NAME {
                operands.iter_mut().for_each(|pairs| *pairs = vector::bitcast(b, *pairs, Scalar::I16));
            } else if element.is_float() && width == 2 {
                operands.push(arith::constant(b, Number::int(Scalar::I32, CURRENT_ROUNDING)));
            }
            Some(crate::call_intrinsic(b, &format!("llvm.x86.{}", names[width]), &operands, ty))
        });
        match root.walk().into_iter().find(|op| op.dialect() == x86::DIALECT.name) {
            Some(op) => {
                Err(op.error(format!("{} has no register for '{}' on {}", machine.tune, op.name(), op.result().ty())))
            }
            None => Ok(()),
        }
    }
}
