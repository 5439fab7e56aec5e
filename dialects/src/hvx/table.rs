//! The instructions, in families that share a signature.
//!
//! `u`, `v`, `x` and `d` are registers, and doubled they are pairs. `p` and `q` are predicates, `r` is a scalar and `n`
//! a constant. After `in` come the number of units that the instruction occupies, and their kind.

use ropt_ir::{Dialect, OpDefinition};

use super::meaning::Keep::{High, Low, Saturated};
use super::meaning::{B, H, Operands, UB, UH, UW, W};
use super::{Instruction, Unit, expand, load, verify};
use crate::arith::IntTest::{Eq, Sgt, Ugt};
use crate::arith::ScalarOp::*;

macro_rules! instructions {
    (@names ($($operand:ident),*)) => { &[$(stringify!($operand)),*] };
    ($($(#[doc = $doc:literal])* ($($operand:ident),*) -> $result:ident in $units:literal $unit:ident { $($rows:tt)* })*) => {
        instructions!(@families $((concat!($($doc, "\n"),*)) ($($operand),*) $result $units $unit { $($rows)* })*);
    };
    (@families $(
        $doc:tt $operands:tt $result:ident $units:literal $unit:ident { $($name:ident = $meaning:ident $arguments:tt,)* }
    )*) => {
        /// Every instruction.
        pub static INSTRUCTIONS: &[Instruction] = &[$($(Instruction {
            op_name: concat!("hvx.", stringify!($name)),
            operands: instructions!(@names $operands),
            result: stringify!($result),
            units: $units,
            unit: Unit::$unit,
            meaning: |operands, mode| Operands(operands, mode).$meaning $arguments,
        },)*)*];

        /// The dialect.
        pub static DIALECT: Dialect = Dialect {
            name: "hvx",
            doc: "Hexagon's vector instructions, named and typed as LLVM's intrinsics are. Lanes are floats (`sf`), bytes (`b`),\n\
                  halves (`h`) or words (`w`), and signed unless a `u` comes first.\n",
            ops: &[load::DEFINITION, $($(
                OpDefinition::new(concat!("hvx.", stringify!($name)), $doc, instructions!(@names $operands), &[])
                    .pure(true)
                    .syntax("operands attr-dict `:` functional-type(operands, results)")
                    .verify(verify)
                    .expand(expand),
            )*)*],
        };
    };
}

instructions! {
    /// The low or the high register of a pair.
    (uu) -> d in 0 Any {
        lo = half(0), hi = half(1),
    }
    /// The pair whose high register is `u`, and whose low one is `v`.
    (u, v) -> dd in 2 Any {
        vcombine = combine(),
    }
    /// The low bits of `r` in every lane.
    (r) -> d in 1 Multiplier {
        lvsplatb = splat(B), lvsplath = splat(H), lvsplatw = splat(W),
    }
    /// Bitwise logic.
    (u, v) -> d in 1 Any {
        vand = logic(AndI), vor = logic(OrI), vxor = logic(XOrI),
    }
    /// Inverts each bit, or gives each lane's absolute value.
    (u) -> d in 1 Any {
        vnot = not(), vabsb = unary(B, AbsI), vabsh = unary(H, AbsI), vabsw = unary(W, AbsI),
    }
    /// Counts each lane's set bits or leading zeros.
    (u) -> d in 1 Shifter {
        vpopcounth = unary(H, CtPop), vcl0h = unary(H, Ctlz), vcl0w = unary(W, Ctlz),
    }
    /// Adds or subtracts lanes, wrapping or saturating.
    (u, v) -> d in 1 Any {
        vaddb = binary(B, AddI), vaddh = binary(H, AddI), vaddw = binary(W, AddI), vsubb = binary(B, SubI),
        vsubh = binary(H, SubI), vsubw = binary(W, SubI), vaddbsat = saturating(B, AddI),
        vaddubsat = saturating(UB, AddI), vaddhsat = saturating(H, AddI), vadduhsat = saturating(UH, AddI),
        vaddwsat = saturating(W, AddI), vadduwsat = saturating(UW, AddI), vsubbsat = saturating(B, SubI),
        vsububsat = saturating(UB, SubI), vsubhsat = saturating(H, SubI), vsubuhsat = saturating(UH, SubI),
        vsubwsat = saturating(W, SubI), vsubuwsat = saturating(UW, SubI),
    }
    /// Adds or subtracts `f32`, from v68 on.
    (u, v) -> d in 2 Multiplier {
        vadd_sf_sf = floats(StrictAddF), vsub_sf_sf = floats(SubF),
    }
    /// Multiplies `f32`, from v68 on.
    (u, v) -> d in 2 Multiplier {
        vmpy_sf_sf = floats(StrictMulF),
    }
    /// Adds or subtracts the lanes of pairs, wrapping or saturating.
    (uu, vv) -> dd in 2 Any {
        vaddb_dv = binary(B, AddI), vaddh_dv = binary(H, AddI), vaddw_dv = binary(W, AddI), vsubb_dv = binary(B, SubI),
        vsubh_dv = binary(H, SubI), vsubw_dv = binary(W, SubI), vaddbsat_dv = saturating(B, AddI),
        vaddubsat_dv = saturating(UB, AddI), vaddhsat_dv = saturating(H, AddI), vadduhsat_dv = saturating(UH, AddI),
        vaddwsat_dv = saturating(W, AddI), vadduwsat_dv = saturating(UW, AddI), vsubbsat_dv = saturating(B, SubI),
        vsububsat_dv = saturating(UB, SubI), vsubhsat_dv = saturating(H, SubI), vsubuhsat_dv = saturating(UH, SubI),
        vsubwsat_dv = saturating(W, SubI), vsubuwsat_dv = saturating(UW, SubI),
    }
    /// The greater or the lesser of each two lanes.
    (u, v) -> d in 1 Any {
        vmaxb = binary(B, MaxSI), vmaxh = binary(H, MaxSI), vmaxw = binary(W, MaxSI), vmaxub = binary(UB, MaxUI),
        vmaxuh = binary(UH, MaxUI), vminb = binary(B, MinSI), vminh = binary(H, MinSI), vminw = binary(W, MinSI),
        vminub = binary(UB, MinUI), vminuh = binary(UH, MinUI),
    }
    /// The absolute difference of each two lanes, which is unsigned.
    (u, v) -> d in 1 Multiplier {
        vabsdiffub = exact(UB, |u, v| (u - v).abs()), vabsdiffh = exact(H, |u, v| (u - v).abs()),
        vabsdiffuh = exact(UH, |u, v| (u - v).abs()), vabsdiffw = exact(W, |u, v| (u - v).abs()),
    }
    /// The mean of each two lanes, rounded down or, with `rnd`, up.
    (u, v) -> d in 1 Any {
        vavgb = exact(B, |u, v| (u + v) >> 1), vavgub = exact(UB, |u, v| (u + v) >> 1),
        vavgh = exact(H, |u, v| (u + v) >> 1), vavguh = exact(UH, |u, v| (u + v) >> 1),
        vavgw = exact(W, |u, v| (u + v) >> 1), vavguw = exact(UW, |u, v| (u + v) >> 1),
        vavgbrnd = exact(B, |u, v| (u + v + 1) >> 1), vavgubrnd = exact(UB, |u, v| (u + v + 1) >> 1),
        vavghrnd = exact(H, |u, v| (u + v + 1) >> 1), vavguhrnd = exact(UH, |u, v| (u + v + 1) >> 1),
        vavgwrnd = exact(W, |u, v| (u + v + 1) >> 1), vavguwrnd = exact(UW, |u, v| (u + v + 1) >> 1),
    }
    /// Extends each lane with its sign or with zeros: the even lanes into the low register, the odd into the high.
    (u) -> dd in 2 Any {
        vsb = extend(B), vzb = extend(UB), vsh = extend(H), vzh = extend(UH),
    }
    /// Extends each lane, and keeps their order.
    (u) -> dd in 2 Permuter {
        vunpackb = unpack(B), vunpackub = unpack(UB), vunpackh = unpack(H), vunpackuh = unpack(UH),
    }
    /// Adds or subtracts into lanes of twice the width, the even ones first.
    (u, v) -> dd in 2 Multiplier {
        vaddubh = widening(UB, AddI), vaddhw = widening(H, AddI), vadduhw = widening(UH, AddI),
        vsububh = widening(UB, SubI), vsubhw = widening(H, SubI), vsubuhw = widening(UH, SubI),
    }
    /// Multiplies into lanes of twice the width, the even ones first.
    (u, v) -> dd in 2 Multiplier {
        vmpybv = multiply(B, B), vmpyubv = multiply(UB, UB), vmpybusv = multiply(UB, B), vmpyhv = multiply(H, H),
        vmpyuhv = multiply(UH, UH), vmpyhus = multiply(H, UH),
    }
    /// Multiplies by the bytes or halves of `r` in turn, into lanes of twice the width, the even ones first.
    (u, r) -> dd in 2 Multiplier {
        vmpybus = multiply(UB, B), vmpyub = multiply(UB, UB), vmpyh = multiply(H, H), vmpyuh = multiply(UH, UH),
    }
    /// Multiplies by the bytes of `r` in turn, and keeps the low bits.
    (u, r) -> d in 1 Multiplier {
        vmpyihb = multiply_low(H, B), vmpyiwb = multiply_low(W, B), vmpyiwub = multiply_low(W, UB),
    }
    /// Multiplies by the halves of `r` in turn, and keeps the low bits.
    (u, r) -> d in 2 Multiplier {
        vmpyiwh = multiply_low(W, H),
    }
    /// The low bits of a product of halves, or of a word and the unsigned low half of another.
    (u, v) -> d in 2 Multiplier {
        vmpyih = multiply_low(H, H), vmpyiewuh = word_by_low_half(),
    }
    /// The product of the low half of each word of `u` and the high half in `v`, shifted left by 16.
    (u, v) -> d in 1 Multiplier {
        vmpyieoh = low_by_high_half(),
    }
    /// Weights each lane of the low register and of the high one by a byte of `r`, and adds the two in twice the
    /// width. The even lanes come first, and use the first two bytes.
    (uu, r) -> dd in 2 Multiplier {
        vmpabus = multiply_add(UB, B), vmpabuu = multiply_add(UB, UB), vmpahb = multiply_add(H, B),
        vmpauhb = multiply_add(UH, B),
    }
    /// A filter of three neighbours, with two bytes of `r` and 1 as weights, in twice the width. The high register
    /// continues the low one after two lanes.
    (uu, r) -> dd in 2 Multiplier {
        vtmpyb = three_taps(B), vtmpybus = three_taps(UB), vtmpyhb = three_taps(H),
    }
    /// Multiplies by the bytes of `r` in turn, and adds each two (`vdmpy`) or four (`vrmpy`) neighbours.
    (u, r) -> d in 1 Multiplier {
        vdmpybus = reduce(UB, B, 2), vdmpyhb = reduce(H, B, 2), vrmpybus = reduce(UB, B, 4),
        vrmpyub = reduce(UB, UB, 4),
    }
    /// Multiplies bytes, and adds each four neighbours.
    (u, v) -> d in 1 Multiplier {
        vrmpybv = reduce(B, B, 4), vrmpyubv = reduce(UB, UB, 4), vrmpybusv = reduce(UB, B, 4),
    }
    /// Shifts each lane by the low bits of `r`.
    (u, r) -> d in 1 Shifter {
        vaslh = shift(H, ShLI), vaslw = shift(W, ShLI), vasrh = shift(H, ShRSI), vasrw = shift(W, ShRSI),
        vlsrb = shift(B, ShRUI), vlsrh = shift(H, ShRUI), vlsrw = shift(W, ShRUI),
    }
    /// Shifts each lane by the low bits of the same lane of `v`, and the other way if they are negative.
    (u, v) -> d in 1 Shifter {
        vaslhv = shift_by_lanes(H, ShLI, ShRSI), vaslwv = shift_by_lanes(W, ShLI, ShRSI),
        vasrhv = shift_by_lanes(H, ShRSI, ShLI), vasrwv = shift_by_lanes(W, ShRSI, ShLI),
        vlsrhv = shift_by_lanes(UH, ShRUI, ShLI), vlsrwv = shift_by_lanes(UW, ShRUI, ShLI),
    }
    /// Adds the result of the instruction without `_acc` to the first operand.
    (x, u, r) -> d in 1 Multiplier {
        vmpyihb_acc = accumulate(H, "vmpyihb"), vdmpybus_acc = accumulate(H, "vdmpybus"),
        vmpyiwb_acc = accumulate(W, "vmpyiwb"),
        vmpyiwub_acc = accumulate(W, "vmpyiwub"), vdmpyhb_acc = accumulate(W, "vdmpyhb"),
        vrmpybus_acc = accumulate(W, "vrmpybus"), vrmpyub_acc = accumulate(W, "vrmpyub"),
    }
    /// Adds the result of the instruction without `_acc` to the first operand.
    (x, u, r) -> d in 1 Shifter {
        vaslh_acc = accumulate(H, "vaslh"), vasrh_acc = accumulate(H, "vasrh"),
        vaslw_acc = accumulate(W, "vaslw"), vasrw_acc = accumulate(W, "vasrw"),
    }
    /// Adds the result of the instruction without `_acc` to the first operand.
    (x, u, r) -> d in 2 Multiplier {
        vmpyiwh_acc = accumulate(W, "vmpyiwh"),
    }
    /// Adds the result of the instruction without `_acc` to the first operand.
    (x, u, v) -> d in 2 Multiplier {
        vmpyih_acc = accumulate(H, "vmpyih"), vmpyiewuh_acc = accumulate(W, "vmpyiewuh"),
        vrmpybv_acc = accumulate(W, "vrmpybv"), vrmpyubv_acc = accumulate(W, "vrmpyubv"),
        vrmpybusv_acc = accumulate(W, "vrmpybusv"),
    }
    /// Adds the result of the instruction without `_acc` to the first operand.
    (xx, u, r) -> dd in 2 Multiplier {
        vmpybus_acc = accumulate(H, "vmpybus"), vmpyub_acc = accumulate(H, "vmpyub"),
        vmpyh_acc = accumulate(W, "vmpyh"), vmpyuh_acc = accumulate(W, "vmpyuh"),
    }
    /// Adds the result of the instruction without `_acc` to the first operand.
    (xx, u, v) -> dd in 2 Multiplier {
        vaddubh_acc = accumulate(H, "vaddubh"), vmpybv_acc = accumulate(H, "vmpybv"),
        vmpyubv_acc = accumulate(H, "vmpyubv"), vmpybusv_acc = accumulate(H, "vmpybusv"),
        vaddhw_acc = accumulate(W, "vaddhw"), vadduhw_acc = accumulate(W, "vadduhw"),
        vmpyhv_acc = accumulate(W, "vmpyhv"), vmpyuhv_acc = accumulate(W, "vmpyuhv"),
        vmpyhus_acc = accumulate(W, "vmpyhus"),
    }
    /// Adds the result of the instruction without `_acc` to the first operand.
    (xx, uu, r) -> dd in 2 Multiplier {
        vmpabus_acc = accumulate(H, "vmpabus"), vmpabuu_acc = accumulate(H, "vmpabuu"),
        vtmpyb_acc = accumulate(H, "vtmpyb"), vtmpybus_acc = accumulate(H, "vtmpybus"),
        vmpahb_acc = accumulate(W, "vmpahb"), vmpauhb_acc = accumulate(W, "vmpauhb"),
        vtmpyhb_acc = accumulate(W, "vtmpyhb"),
    }
    /// Narrows `v` into the even lanes and `u` into the odd ones: by their low or high halves, or by saturating.
    (u, v) -> d in 1 Any {
        vshuffeb = narrow(H, Low), vshuffob = narrow(H, High), vshufeh = narrow(W, Low), vshufoh = narrow(W, High),
        vsathub = narrow(H, Saturated(UB)), vsatwh = narrow(W, Saturated(H)), vsatuwuh = narrow(UW, Saturated(UH)),
    }
    /// `vshuffe` into the low register, and `vshuffo` into the high one.
    (u, v) -> dd in 2 Any {
        vshufoeb = shuffle_both(H), vshufoeh = shuffle_both(W),
    }
    /// Shifts right by the low bits of `r`, and narrows `v` into the even lanes and `u` into the odd ones.
    (u, v, r) -> d in 1 Shifter {
        vasrwh = shift_and_narrow(W, false, Low), vasrhbsat = shift_and_narrow(H, false, Saturated(B)),
        vasrhbrndsat = shift_and_narrow(H, true, Saturated(B)), vasrhubsat = shift_and_narrow(H, false, Saturated(UB)),
        vasrhubrndsat = shift_and_narrow(H, true, Saturated(UB)),
        vasruhubsat = shift_and_narrow(UH, false, Saturated(UB)),
        vasruhubrndsat = shift_and_narrow(UH, true, Saturated(UB)),
        vasrwhsat = shift_and_narrow(W, false, Saturated(H)), vasrwhrndsat = shift_and_narrow(W, true, Saturated(H)),
        vasrwuhsat = shift_and_narrow(W, false, Saturated(UH)),
        vasrwuhrndsat = shift_and_narrow(W, true, Saturated(UH)),
        vasruwuhsat = shift_and_narrow(UW, false, Saturated(UH)),
        vasruwuhrndsat = shift_and_narrow(UW, true, Saturated(UH)),
    }
    /// Rounds to the high half and saturates: `v` into the even lanes, and `u` into the odd ones.
    (u, v) -> d in 1 Shifter {
        vroundhb = round(H, B), vroundhub = round(H, UB), vrounduhub = round(UH, UB), vroundwh = round(W, H),
        vroundwuh = round(W, UH), vrounduwuh = round(UW, UH),
    }
    /// Narrows `v` into the first half of the register, and `u` into the second.
    (u, v) -> d in 1 Permuter {
        vpackeb = pack(H, Low), vpackob = pack(H, High), vpackeh = pack(W, Low), vpackoh = pack(W, High),
        vpackhb_sat = pack(H, Saturated(B)), vpackhub_sat = pack(H, Saturated(UB)),
        vpackwh_sat = pack(W, Saturated(H)), vpackwuh_sat = pack(W, Saturated(UH)),
    }
    /// The bytes of `v` and then `u`, from `r` after the start of `v`, or (`vlalign`) before the start of `u`.
    (u, v, r) -> d in 1 Permuter {
        valignb = align(true), vlalignb = align(false),
    }
    /// `valignb` and `vlalignb` by a constant.
    (u, v, n) -> d in 1 Permuter {
        valignbi = align(true), vlalignbi = align(false),
    }
    /// For each bit of a position, from the highest (`vdelta`) or the lowest, each byte comes from the position with
    /// that bit flipped if its byte of `v` has the bit.
    (u, v) -> d in 1 Permuter {
        vdelta = network(true), vrdelta = network(false),
    }
    /// Rotates the register by `r` bytes towards its start.
    (u, r) -> d in 1 Permuter {
        vror = rotate(),
    }
    /// Interleaves the two halves of the register (`vshuff`), or parts its even lanes from its odd ones (`vdeal`).
    (u) -> d in 1 Permuter {
        vshuffb = shuffle(B), vshuffh = shuffle(H), vdealb = deal(B), vdealh = deal(H),
    }
    /// Exchanges bytes between `v` and `u`, once for each bit of `r`. With `r = -n`, `vshuff` interleaves their lanes
    /// of `n` bytes, and `vdeal` undoes that.
    (u, v, r) -> dd in 2 Permuter {
        vshuffvdd = transpose(false), vdealvdd = transpose(true),
    }
    /// Looks each byte of `u` up in the halves of `v`, if its top three bits are `n`, and gives 0 if not. The low byte
    /// of a half is an entry of the first half of a register's worth of table, and the high byte one of the second.
    (u, v, n) -> d in 1 Permuter {
        vlutvvbi = look_up(0),
    }
    /// `vlutvvbi`, with the bits of `x` added.
    (x, u, v, n) -> d in 2 Permuter {
        vlutvvb_oracci = look_up_more(),
    }
    /// Compares lanes, and sets the bit of each byte of those that pass.
    (u, v) -> q in 1 Any {
        veqb = compare(B, Eq), veqh = compare(H, Eq), veqw = compare(W, Eq), vgtb = compare(B, Sgt),
        vgth = compare(H, Sgt), vgtw = compare(W, Sgt), vgtub = compare(UB, Ugt), vgtuh = compare(UH, Ugt),
        vgtuw = compare(UW, Ugt),
    }
    /// Each byte of `u` whose bit is set, and of `v` elsewhere.
    (q, u, v) -> d in 1 Any {
        vmux = choose(),
    }
    /// Logic on predicates.
    (p, q) -> q in 2 Any {
        pred_and = logic(AndI), pred_or = logic(OrI), pred_xor = logic(XOrI),
    }
    /// Inverts a predicate.
    (q) -> q in 1 Any {
        pred_not = not(),
    }
}
