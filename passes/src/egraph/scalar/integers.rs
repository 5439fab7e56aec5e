//! Rules for integers, which wrap.

use ropt_dialects::arith::ScalarOp::{self, *};
use ropt_ir::Number;

use super::{EGraph, Expression, Rule, apply, constant, gather_constants, with_constant};

pub(super) const PATTERNS: &[(&str, &str, &str)] = &[
    ("drop-right-identity", "(arith.subi ?x 0)", "?x"),
    ("drop-right-identity", "(arith.shli ?x 0)", "?x"),
    ("drop-right-identity", "(arith.shrsi ?x 0)", "?x"),
    ("drop-right-identity", "(arith.shrui ?x 0)", "?x"),
    ("drop-right-identity", "(arith.divsi ?x 1)", "?x"),
    ("drop-right-identity", "(arith.divui ?x 1)", "?x"),
    ("same-operands", "(arith.subi ?x ?x)", "0"),
    ("same-operands", "(arith.xori ?x ?x)", "0"),
    ("same-operands", "(arith.andi ?x ?x)", "?x"),
    ("same-operands", "(arith.ori ?x ?x)", "?x"),
    ("same-operands", "(arith.maxsi ?x ?x)", "?x"),
    ("same-operands", "(arith.minsi ?x ?x)", "?x"),
    ("same-operands", "(arith.maxui ?x ?x)", "?x"),
    ("same-operands", "(arith.minui ?x ?x)", "?x"),
    ("factor-integers", "(arith.addi (arith.muli ?x ?y) (arith.muli ?x ?z))", "(arith.muli ?x (arith.addi ?y ?z))"),
    ("factor-integers", "(arith.subi (arith.muli ?x ?y) (arith.muli ?x ?z))", "(arith.muli ?x (arith.subi ?y ?z))"),
    ("cancel-inverse", "(arith.subi (arith.addi ?x ?y) ?y)", "?x"),
    ("cancel-inverse", "(arith.xori (arith.xori ?x ?y) ?y)", "?x"),
];

pub(super) const RULES: &[Rule] = &[
    // (x op a) op b = x op (a op b), for constants a and b
    Rule { name: "gather-constants", rewrite: |egraph, e| (!e.ty.is_float()).then(|| gather_constants(egraph, e))? },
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
