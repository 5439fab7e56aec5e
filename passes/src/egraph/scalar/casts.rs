//! Rules for conversions and conditions. Most undo the trip of a `pred` from `i1` to `i8` and back.

use ropt_dialects::arith::IntTest;
use ropt_dialects::arith::ScalarOp::*;
use ropt_ir::{Number, Scalar};

use super::{Rule, apply, constant, find, with_constant};

pub(super) const PATTERNS: &[(&str, &str, &str)] = &[
    ("select-on-constant", "(arith.select 1 ?x ?y)", "?x"),
    ("select-on-constant", "(arith.select 0 ?x ?y)", "?y"),
    ("select-same", "(arith.select ?p ?x ?x)", "?x"),
];

pub(super) const RULES: &[Rule] = &[
    // narrow(widen(x)) = x, and bitcast(bitcast(x)) = x, if the types match
    Rule {
        name: "cancel-casts",
        rewrite: |egraph, e| {
            let inverses: &[_] = match e.op()? {
                TruncI => &[ExtSI, ExtUI],
                TruncF => &[ExtF],
                Bitcast => &[Bitcast],
                _ => return None,
            };
            let mut sources = inverses.iter().filter_map(|&inverse| find(egraph, e.arguments[0], inverse));
            sources.find_map(|[x]| (egraph[x].data.ty == e.ty).then_some(x))
        },
    },
    // widen(widen(x)) = widen(x); after a zero extension, the sign bit is 0
    Rule {
        name: "merge-extensions",
        rewrite: |egraph, e| {
            let inner: &[_] = match e.op()? {
                ExtSI => &[ExtSI, ExtUI],
                ExtUI => &[ExtUI],
                ExtF => &[ExtF],
                _ => return None,
            };
            let (op, x) = inner.iter().find_map(|&op| Some((op, find::<1>(egraph, e.arguments[0], op)?)))?;
            Some(apply(egraph, op, &x, e.ty))
        },
    },
    // (widen(p) != 0) = p, and (widen(p) == 0) = !p
    Rule {
        name: "test-widened-condition",
        rewrite: |egraph, e| {
            let op = e.op().filter(|op| matches!(op, CmpI(IntTest::Ne | IntTest::Eq)))?;
            let (wide, _) = with_constant(egraph, e, op).filter(|(_, number)| number.bits() == 0)?;
            let [p] = find(egraph, wide, ExtUI).filter(|[p]| egraph[*p].data.ty == Scalar::I1)?;
            let flip = constant(egraph, Number::int(Scalar::I1, (op == CmpI(IntTest::Eq)).into()));
            Some(apply(egraph, XOrI, &[p, flip], Scalar::I1))
        },
    },
    // widen(p) op widen(q) = widen(p op q), for bitwise ops on conditions; q may be the constant 0 or 1
    Rule {
        name: "narrow-logic",
        rewrite: |egraph, e| {
            let op = e.op().filter(|op| matches!(op, AndI | OrI | XOrI) && e.ty != Scalar::I1)?;
            let condition = |wide| find(egraph, wide, ExtUI).map(|[p]| p).filter(|&p| egraph[p].data.ty == Scalar::I1);
            let p = condition(e.arguments[0])?;
            let q = match (condition(e.arguments[1]), egraph[e.arguments[1]].data.constant) {
                (Some(q), _) => q,
                (None, bit) => {
                    constant(egraph, Number::from_bits(Scalar::I1, bit.filter(|bit| bit.bits() <= 1)?.bits()))
                }
            };
            let narrow = apply(egraph, op, &[p, q], Scalar::I1);
            Some(apply(egraph, ExtUI, &[narrow], e.ty))
        },
    },
];
