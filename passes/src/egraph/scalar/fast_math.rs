//! Identities of real numbers. On floats they can change rounding, the sign of zero, or a NaN, so they need
//! `fast-math`.

use ropt_dialects::arith::ScalarOp::*;
use ropt_ir::Number;

use super::{Rule, apply, constant, gather_constants, with_constant};

pub(super) const PATTERNS: &[(&str, &str, &str)] = &[
    ("drop-added-zero", "(arith.addf ?x 0.0)", "?x"),
    ("drop-added-zero", "(arith.subf ?x 0.0)", "?x"),
    ("drop-added-zero", "(arith.subf ?x -0.0)", "?x"),
    ("vanish", "(arith.mulf ?x 0.0)", "0.0"),
    ("vanish", "(arith.mulf ?x -0.0)", "0.0"),
    ("vanish", "(arith.subf ?x ?x)", "0.0"),
    ("factor-floats", "(arith.addf (arith.mulf ?x ?y) (arith.mulf ?x ?z))", "(arith.mulf ?x (arith.addf ?y ?z))"),
    ("factor-floats", "(arith.subf (arith.mulf ?x ?y) (arith.mulf ?x ?z))", "(arith.mulf ?x (arith.subf ?y ?z))"),
    ("merge-exponentials", "(arith.mulf (math.exp ?x) (math.exp ?y))", "(math.exp (arith.addf ?x ?y))"),
    ("merge-exponentials", "(arith.divf (math.exp ?x) (math.exp ?y))", "(math.exp (arith.subf ?x ?y))"),
    ("log-of-exponential", "(math.log (math.exp ?x))", "?x"),
];

pub(super) const RULES: &[Rule] = &[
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
];

/// `1 / number`, unless that would overflow or lose its digits.
pub(in crate::egraph) fn reciprocal(number: Number) -> Option<Number> {
    let inverse = Number::float(number.ty(), number.to_f64().recip());
    ((inverse.to_f64() * number.to_f64() - 1.0).abs() < if number.ty().is_half() { 1e-2 } else { 1e-6 })
        .then_some(inverse)
}
