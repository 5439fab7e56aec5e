//! Rules of real numbers. For floats they can change rounding, the sign of zero, or a NaN, so they need permission.

use ropt_dialects::arith::ScalarOp::*;
use ropt_ir::Number;

use super::{Rule, apply, constant, find, gather_constants, take_common_factor, with_constant};

pub(super) const RULES: &[Rule] = &[
    // x + 0 = x - 0 = x
    Rule {
        name: "drop-added-zero",
        rewrite: |egraph, e| {
            let (x, number) = with_constant(egraph, e, AddF).or_else(|| with_constant(egraph, e, SubF))?;
            (number.to_f64() == 0.0).then_some(x)
        },
    },
    // x * 0 = x - x = 0
    Rule {
        name: "vanish",
        rewrite: |egraph, e| {
            let is_zero = with_constant(egraph, e, MulF).is_some_and(|(_, number)| number.to_f64() == 0.0)
                || e.of(SubF).is_some_and(|[x, y]| egraph.find(x) == egraph.find(y));
            is_zero.then(|| constant(egraph, Number::int(e.ty, 0)))
        },
    },
    // x / c = x * (1 / c), if 1 / c is an ordinary number
    Rule {
        name: "multiply-by-reciprocal",
        rewrite: |egraph, e| {
            let (x, divisor) = with_constant(egraph, e, DivF)?;
            let inverse = constant(egraph, reciprocal(divisor)?);
            Some(apply(egraph, MulF, &[x, inverse], e.ty))
        },
    },
    // (x op a) op b = x op (a op b), for constants a and b
    Rule { name: "gather-float-constants", rewrite: |egraph, e| e.ty.is_float().then(|| gather_constants(egraph, e))? },
    // x * y + x * z = x * (y + z)
    Rule { name: "factor-floats", rewrite: |egraph, e| take_common_factor(egraph, e, [AddF, SubF], MulF) },
    // exp(x) * exp(y) = exp(x + y), and exp(x) / exp(y) = exp(x - y)
    Rule {
        name: "merge-exponentials",
        rewrite: |egraph, e| {
            let (op, [a, b]) =
                [(MulF, AddF), (DivF, SubF)].into_iter().find_map(|(outer, inner)| Some((inner, e.of(outer)?)))?;
            let ([x], [y]) = (find(egraph, a, Exp)?, find(egraph, b, Exp)?);
            let exponent = apply(egraph, op, &[x, y], e.ty);
            Some(apply(egraph, Exp, &[exponent], e.ty))
        },
    },
    // log(exp(x)) = x
    Rule { name: "log-of-exponential", rewrite: |egraph, e| find(egraph, e.of::<1>(Log)?[0], Exp).map(|[x]| x) },
];

/// `1 / number`, unless that would overflow or lose its digits.
pub(in crate::egraph) fn reciprocal(number: Number) -> Option<Number> {
    let inverse = Number::float(number.ty(), number.to_f64().recip());
    ((inverse.to_f64() * number.to_f64() - 1.0).abs() < if number.ty().is_half() { 1e-2 } else { 1e-6 })
        .then_some(inverse)
}
