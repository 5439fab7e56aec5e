//! Rules for integers, which wrap.

use ropt_dialects::arith::ScalarOp::{self, *};
use ropt_ir::Number;

use super::{EGraph, Expression, Rule, apply, constant, find, gather_constants, take_common_factor, with_constant};

pub(super) const RULES: &[Rule] = &[
    // x - 0 = x << 0 = x >> 0 = x / 1 = x
    Rule {
        name: "drop-right-identity",
        rewrite: |egraph, e| match (e.op()?, with_constant(egraph, e, e.op()?)?) {
            (SubI | ShLI | ShRSI | ShRUI, (x, number)) if number.bits() == 0 => Some(x),
            (DivSI | DivUI, (x, number)) if number.signed() == 1 => Some(x),
            _ => None,
        },
    },
    // x - x = x ^ x = 0, and x & x = x | x = max(x, x) = min(x, x) = x
    Rule {
        name: "same-operands",
        rewrite: |egraph, e| {
            let [x, y] = e.of(e.op()?)?;
            match e.op().filter(|_| egraph.find(x) == egraph.find(y))? {
                SubI | XOrI => Some(constant(egraph, Number::int(e.ty, 0))),
                AndI | OrI | MaxSI | MinSI | MaxUI | MinUI => Some(x),
                _ => None,
            }
        },
    },
    // (x op a) op b = x op (a op b), for constants a and b
    Rule { name: "gather-constants", rewrite: |egraph, e| (!e.ty.is_float()).then(|| gather_constants(egraph, e))? },
    // x * y + x * z = x * (y + z)
    Rule { name: "factor-integers", rewrite: |egraph, e| take_common_factor(egraph, e, [AddI, SubI], MulI) },
    // (x + y) - y = (x ^ y) ^ y = x
    Rule {
        name: "cancel-inverse",
        rewrite: |egraph, e| {
            let (inner, [both, y]) =
                [(SubI, AddI), (XOrI, XOrI)].into_iter().find_map(|(outer, inner)| Some((inner, e.of(outer)?)))?;
            let [a, b] = find(egraph, both, inner)?;
            [(a, b), (b, a)].into_iter().find_map(|(x, other)| (egraph.find(other) == egraph.find(y)).then_some(x))
        },
    },
    // x * 2^k = x << k, and without sign, x / 2^k = x >> k
    Rule {
        name: "shift-for-power-of-two",
        rewrite: |egraph, e| {
            let exponent = |power: u64| power.trailing_zeros().into();
            by_power_of_two(egraph, e, MulI, ShLI, exponent)
                .or_else(|| by_power_of_two(egraph, e, DivUI, ShRUI, exponent))
        },
    },
    // Without sign, x % 2^k = x & (2^k - 1)
    Rule {
        name: "mask-for-power-of-two",
        rewrite: |egraph, e| by_power_of_two(egraph, e, RemUI, AndI, |power| power - 1),
    },
];

fn by_power_of_two(
    egraph: &mut EGraph,
    e: &Expression,
    from: ScalarOp,
    to: ScalarOp,
    operand: fn(u64) -> u64,
) -> Option<egg::Id> {
    let (x, power) = with_constant(egraph, e, from).filter(|(_, number)| number.bits().is_power_of_two())?;
    let operand = constant(egraph, Number::from_bits(e.ty, operand(power.bits())));
    Some(apply(egraph, to, &[x, operand], e.ty))
}
