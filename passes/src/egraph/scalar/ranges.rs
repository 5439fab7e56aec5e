//! Rules for integers that hold because of the values that an operand can have.
//!
//! Most remove the guards around divisions, shifts and indices. A comparison that always has one outcome needs no
//! rule: its range is one value, so it is a constant.

use egg::Id;
use ropt_dialects::arith::ScalarOp::*;
use ropt_ir::{AffineExpr, Interval, Scalar, Size};

use super::{EGraph, Expression, Rule, apply, find, with_constant};
use crate::graph::TermKind;

pub(super) const RULES: &[Rule] = &[
    // min(x, y) = max(y, x) = x, if x ≤ y always
    Rule {
        name: "drop-idle-clamp",
        rewrite: |egraph, e| {
            let op = e.op().filter(|op| matches!(op, MinSI | MaxSI | MinUI | MaxUI))?;
            let ends =
                |class: Id| if matches!(op, MinSI | MaxSI) { signed(egraph, class) } else { unsigned(egraph, class) };
            let [a, b] = e.of(op)?;
            let (low, high) = [(a, b), (b, a)].into_iter().find(|&(low, high)| ends(low).1 <= ends(high).0)?;
            Some(if matches!(op, MinSI | MinUI) { low } else { high })
        },
    },
    // x & m = x, if m has all the bits that x can have
    Rule {
        name: "drop-idle-mask",
        rewrite: |egraph, e| {
            let (x, mask) = with_constant(egraph, e, AndI)?;
            (unsigned(egraph, x).1 < 1 << mask.bits().trailing_ones()).then_some(x)
        },
    },
    // Without sign, x % y = x, if x < y always
    Rule {
        name: "drop-idle-remainder",
        rewrite: |egraph, e| {
            e.of(RemUI).and_then(|[x, y]| (unsigned(egraph, x).1 < unsigned(egraph, y).0).then_some(x))
        },
    },
    // |x| = x, if x ≥ 0 always
    Rule {
        name: "drop-idle-absolute",
        rewrite: |egraph, e| e.of(AbsI).and_then(|[x]| (signed(egraph, x).0 >= 0).then_some(x)),
    },
    // x / y and x % y need no sign, if x ≥ 0 and y > 0 always
    Rule {
        name: "divide-without-sign",
        rewrite: |egraph, e| {
            let (op, [x, y]) =
                [(DivSI, DivUI), (RemSI, RemUI)].into_iter().find_map(|(from, to)| Some((to, e.of(from)?)))?;
            (signed(egraph, x).0 >= 0 && signed(egraph, y).0 > 0).then(|| apply(egraph, op, &[x, y], e.ty))
        },
    },
    // widen(narrow(x)) = x, if x fits in the narrow type
    Rule {
        name: "drop-idle-narrowing",
        rewrite: |egraph, e| {
            let op = e.op().filter(|op| matches!(op, ExtUI | ExtSI | IndexCast))?;
            let (narrow, ends) = (e.arguments[0], if op == ExtUI { unsigned } else { signed });
            let [x] = find(egraph, narrow, if op == IndexCast { IndexCast } else { TruncI })?;
            let (bits, (min, max)) = (egraph[narrow].data.ty.bits() - u32::from(op != ExtUI), ends(egraph, x));
            (egraph[x].data.ty == e.ty && min >= -(1 << bits) && max < 1 << bits).then_some(x)
        },
    },
    // An index made of sums and multiples of loop counters is an affine function of the loops, if nothing wraps
    Rule {
        name: "make-index-affine",
        rewrite: |egraph, e| {
            e.op().filter(|_| e.ty == Scalar::Index)?;
            let kind = TermKind::Index(affine(egraph, e, 6)?.simplified(&Interval::of_shape(&egraph.analysis.loops)));
            Some(egraph.add(Expression { kind, ty: e.ty, arguments: Vec::new() }))
        },
    },
    // A lookup at affine indices is an ordinary read
    Rule {
        name: "read-for-lookup",
        rewrite: |egraph, e| {
            let TermKind::Lookup(operand) = e.kind else { return None };
            let index: Vec<AffineExpr> =
                e.arguments.iter().map(|&at| affine_class(egraph, at, 0)).collect::<Option<_>>()?;
            let is_inside = |(at, &size): (&AffineExpr, &i64)| at.stays_below(size, &egraph.analysis.loops);
            let is_inside = index.iter().zip(&egraph.analysis.shapes[operand]).all(is_inside);
            is_inside.then(|| {
                egraph.add(Expression { kind: TermKind::Read(operand, index), ty: e.ty, arguments: Vec::new() })
            })
        },
    },
];

fn signed(egraph: &EGraph, class: Id) -> (i128, i128) {
    egraph[class].data.range.signed()
}

fn unsigned(egraph: &EGraph, class: Id) -> (i128, i128) {
    egraph[class].data.range.unsigned()
}

fn affine_class(egraph: &EGraph, class: Id, depth: usize) -> Option<AffineExpr> {
    egraph[class].iter().find_map(|expression| affine(egraph, expression, depth))
}

/// The signed value of an expression as a function of the loops.
fn affine(egraph: &EGraph, e: &Expression, depth: usize) -> Option<AffineExpr> {
    let argument = |position: usize| affine_class(egraph, e.arguments[position], depth.checked_sub(1)?);
    let value = match &e.kind {
        TermKind::Index(expr) => expr.clone(),
        TermKind::Constant(number) if !e.ty.is_float() => i64::from(i32::try_from(number.signed()).ok()?).into(),
        TermKind::Apply(IndexCast | ExtSI | TruncI) => argument(0)?,
        TermKind::Apply(AddI) => argument(0)? + argument(1)?,
        TermKind::Apply(SubI) => argument(0)? - argument(1)?,
        TermKind::Apply(MulI) => match (argument(0)?, argument(1)?) {
            (x, factor) | (factor, x) if factor.as_constant().is_some() => x * factor.offset(),
            _ => return None,
        },
        _ => return None,
    };
    // The numbers are kept within 31 bits, so that no product of two can overflow here. Open sizes may be larger.
    let fits = |bits: u32, number: i64| {
        (-1 << (e.ty.bits().min(bits) - 1)..1 << (e.ty.bits().min(bits) - 1)).contains(&number)
    };
    let bits = if value.is_open() || Size::any_open(&egraph.analysis.loops) { 42 } else { 31 };
    let Interval { min, max } = egraph.analysis.bounds(&value);
    let of_sizes = value.invariant_part().open_terms().iter().map(|(_, factor)| *factor);
    let mut numbers = value.terms().iter().map(|(_, factor)| *factor).chain(of_sizes);
    let is_small = numbers.all(|number| fits(31, number)) && (bits == 31 || fits(31, value.offset()));
    (is_small && fits(bits, min) && fits(bits, max)).then_some(value)
}
