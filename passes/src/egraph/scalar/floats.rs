//! Rules for floats. `x + 0`, `x * 0` and `x - x` are absent: each is wrong for -0, infinity or NaN.

use ropt_dialects::arith::ScalarOp::{AbsF, AddF, DivF, MulF, NegF, Pow, SubF};
use ropt_ir::Number;

use super::{Rule, apply, constant, find, with_constant};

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
    // pow(x, 2) = x * x, which is the correctly rounded power
    Rule {
        name: "square-for-power",
        rewrite: |egraph, e| {
            let (x, _) = with_constant(egraph, e, Pow).filter(|(_, exponent)| exponent.to_f64() == 2.0)?;
            Some(apply(egraph, MulF, &[x, x], e.ty))
        },
    },
    // -(-x) = x
    Rule { name: "double-negation", rewrite: |egraph, e| find(egraph, e.of::<1>(NegF)?[0], NegF).map(|[x]| x) },
    // x + (-y) = x - y
    Rule {
        name: "add-negation",
        rewrite: |egraph, e| {
            let [x, negated] = e.of(AddF)?;
            let [y] = find(egraph, negated, NegF)?;
            Some(apply(egraph, SubF, &[x, y], e.ty))
        },
    },
    // |-x| = ||x|| = |x|
    Rule {
        name: "absolute-of-sign-change",
        rewrite: |egraph, e| {
            let [inner] = e.of(AbsF)?;
            let [x] = find(egraph, inner, NegF).or_else(|| find(egraph, inner, AbsF))?;
            Some(apply(egraph, AbsF, &[x], e.ty))
        },
    },
];
