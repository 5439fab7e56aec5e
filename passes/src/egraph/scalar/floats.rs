//! Rules for floats. `x + 0`, `x * 0` and `x - x` are absent: each is wrong for -0, infinity or NaN.

use ropt_dialects::arith::ScalarOp::{DivF, MulF};
use ropt_ir::Number;

use super::{Rule, apply, constant, with_constant};

pub(super) const PATTERNS: &[(&str, &str, &str)] = &[
    // `x * x` is the correctly rounded power.
    ("square-for-power", "(math.powf ?x 2.0)", "(arith.mulf ?x ?x)"),
    ("double-negation", "(arith.negf (arith.negf ?x))", "?x"),
    ("add-negation", "(arith.addf ?x (arith.negf ?y))", "(arith.subf ?x ?y)"),
    ("absolute-of-sign-change", "(math.absf (arith.negf ?x))", "(math.absf ?x)"),
    ("absolute-of-sign-change", "(math.absf (math.absf ?x))", "(math.absf ?x)"),
];

pub(super) const RULES: &[Rule] = &[
    // x + -0 = x * 1 = max(x, -inf) = x, and likewise for the integer ops that have an identity
    Rule {
        name: "drop-identity",
        rewrite: |egraph, e| {
            let (x, number) = with_constant(egraph, e, e.op()?)?;
            (Some(number) == e.op()?.identity(e.ty)).then_some(x)
        },
    },
    // x / 2^k = x * 2^-k, if 2^-k is exact
    Rule {
        name: "divide-by-power-of-two",
        rewrite: |egraph, e| {
            let (x, divisor) = with_constant(egraph, e, DivF)?;
            let is_power = |value: f64| value.is_normal() && value.to_bits() << 12 == 0;
            let inverse = Number::float(e.ty, divisor.to_f64().recip());
            (is_power(divisor.to_f64()) && inverse.to_f64() * divisor.to_f64() == 1.0).then_some(())?;
            let inverse = constant(egraph, inverse);
            Some(apply(egraph, MulF, &[x, inverse], e.ty))
        },
    },
];
