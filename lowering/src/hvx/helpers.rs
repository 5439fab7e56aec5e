//! Helper functions for the ops that the scalar core has no instruction for. LLVM would call a runtime library, which
//! the object must not need.

use indexmap::IndexSet;
use itertools::Itertools;
use ropt_dialects::arith::{self, Expr, IntTest, ScalarOp};
use ropt_dialects::{func, scf};
use ropt_ir::{Builder, Configurable, Op, Pass, Result, Scalar, Type, replace_each};

use super::soft_float;

use crate::selection::by_lane;

#[derive(Default)]
pub(crate) struct AddHelpers;

impl Configurable for AddHelpers {
    const NAME: &'static str = "ropt-hvx-helpers";
    const SUMMARY: &'static str =
        "Does division, square roots and `f64` multiplication in the arithmetic that Hexagon's scalar core has.";
}

impl Pass for AddHelpers {
    fn run(&self, root: Op) -> Result<()> {
        let mut called = IndexSet::new();
        replace_each(root, |b, op| {
            let (kind, ty) = (ScalarOp::of(op)?, op.result().ty());
            let operands = op.operands().into_iter().map(|operand| Expr::new(b, operand)).collect_vec();
            (!ty.is_tensor() && ty.shape().len() < 2).then_some(())?;
            let mut call = |op: ScalarOp, arguments: &[Expr<'_>]| called.insert((op, arguments[0].element()));
            expand(kind, &operands, &mut call).map(Expr::value)
        });
        for (op, ty) in called.into_iter().filter(|&(op, ty)| func::lookup(root.root(), &name(op, ty)).is_none()) {
            define(Builder::at_end(root.root().body()), op, ty)?;
        }
        Ok(())
    }
}

fn name(op: ScalarOp, ty: Scalar) -> String {
    format!("ropt.{}.{ty}", op.name())
}

fn expand<'m>(op: ScalarOp, x: &[Expr<'m>], record: &mut impl FnMut(ScalarOp, &[Expr]) -> bool) -> Option<Expr<'m>> {
    use ScalarOp::*;
    let mut call = |op: ScalarOp, arguments: &[Expr<'m>]| {
        record(op, arguments);
        call_by_lane(op, arguments)
    };
    Some(match op {
        DivF if is_moderate_constant(x[1]) => divide_by_constant(x[0], x[1], |x| call(op, x))?,
        DivF | Sqrt => call(op, x),
        MulF | Fma if x[0].element() == Scalar::F64 => call(op, x),
        // LLVM divides by a constant with a multiply, and needs no helper for that.
        DivSI | DivUI | RemSI | RemUI if arith::constant_number(x[1].value()).is_none() => {
            let (ty, is_signed) = (x[0].element(), matches!(op, DivSI | RemSI));
            let wide = if ty.bits() > 32 { Scalar::I64 } else { Scalar::I32 };
            let size = |x: Expr<'m>| if is_signed { x.resize(wide).abs() } else { x.resize_unsigned(wide) };
            let quotient = call(DivUI, &[size(x[0]), size(x[1])]).resize(ty);
            let quotient = if is_signed { quotient.unless((x[0] ^ x[1]).lt(0), -quotient) } else { quotient };
            if matches!(op, DivSI | DivUI) { quotient } else { x[0] - quotient * x[1] }
        }

        MaximumF | MinimumF | MaxNumF | MinNumF => soft_float::extreme(op, x[0], x[1]),
        _ => return None,
    })
}

/// With both operands in this range, no step of [`divide_by_constant`] overflows or loses bits to underflow.
const MODERATE: std::ops::Range<f64> = 1e-12..1e12;

fn is_moderate_constant(x: Expr) -> bool {
    let number = arith::constant_number(x.value()).filter(|_| x.ty() == Scalar::F32.into());
    number.is_some_and(|number| MODERATE.contains(&number.to_f64().abs()))
}

/// Multiplies by the rounded reciprocal, and corrects the quotient twice by its exact remainder. The first correction
/// brings it within one place, and by Markstein's theorem the second then rounds it correctly.
fn divide_by_constant<'m>(
    x: Expr<'m>,
    divisor: Expr<'m>,
    mut slowly: impl FnMut(&[Expr<'m>]) -> Expr<'m>,
) -> Option<Expr<'m>> {
    let reciprocal = 1.0 / arith::constant_number(divisor.value())?.to_f64() as f32;
    let is_moderate = x.abs().lt(MODERATE.end) & (x.abs().gt(MODERATE.start) | x.eq(0.0));
    let results = scf::if_else(is_moderate, &[x.ty()], |b, is_moderate| {
        let [x, divisor] = [x, divisor].map(|operand| Expr::new(b, operand.value()));
        if !is_moderate {
            return Ok(vec![slowly(&[x, divisor]).value()]);
        }
        let reciprocal = x.constant(f64::from(reciprocal));
        let fma = |operands: [Expr<'m>; 3]| x.with(ScalarOp::Fma.build(b, &operands.map(Expr::value), x.ty()));
        let estimate = x.binary(ScalarOp::StrictMulF, reciprocal);
        let quotient = (0..2).fold(estimate, |quotient, _| fma([fma([-quotient, divisor, x]), reciprocal, quotient]));
        Ok(vec![quotient.binary(ScalarOp::CopySign, estimate).value()])
    });
    Some(x.with(results.ok()?[0]))
}

fn call_by_lane<'m>(op: ScalarOp, arguments: &[Expr<'m>]) -> Expr<'m> {
    let (b, ty) = (arguments[0].builder(), arguments[0].element());
    by_lane(arguments, |operands| func::call(b, &name(op, ty), operands, &[ty.into()])[0])
}

fn define(module: Builder, op: ScalarOp, ty: Scalar) -> Result<()> {
    let count = match op {
        ScalarOp::Sqrt => 1,
        ScalarOp::Fma => 3,
        _ => 2,
    };
    let arguments = vec![Type::from(ty); count];
    let function = func::function(module, &name(op, ty), &arguments, &[ty.into()]);
    func::make_private(function);
    let b = Builder::at_end(function.body());
    let x = function.body().arguments().into_iter().map(|argument| Expr::new(b, argument)).collect_vec();
    let result = match op {
        ScalarOp::DivUI => divide(x[0], x[1])?,
        ScalarOp::DivF => soft_float::divide(x[0], x[1])?,
        ScalarOp::Sqrt => soft_float::square_root(x[0])?,
        ScalarOp::Fma => soft_float::multiply_add(x[0], x[1], x[2]),
        _ => soft_float::multiply(x[0], x[1]),
    };
    func::return_values(b, &[result.value()]);
    Ok(())
}

/// Long division, from the highest bit that the quotient can have.
fn divide<'m>(dividend: Expr<'m>, divisor: Expr<'m>) -> Result<Expr<'m>> {
    let b = dividend.builder();
    let highest = ((divisor | 1).unary(ScalarOp::Ctlz) - dividend.unary(ScalarOp::Ctlz)).max(0);
    let steps = arith::index(b, 0)..(highest + 1).resize(Scalar::Index).value();
    let start = [dividend.constant(0), dividend, divisor << highest].map(Expr::value);
    let end = scf::for_loop(b, steps, &start, |step, state| {
        let [quotient, rest, divisor] = [0, 1, 2].map(|at| step.with(state[at]));
        let fits = rest.binary(ScalarOp::CmpI(IntTest::Uge), divisor);
        let next =
            [quotient << 1 | fits.resize_unsigned(rest.element()), rest.unless(fits, rest - divisor), divisor >> 1];
        Ok(next.map(Expr::value).to_vec())
    })?;
    Ok(dividend.with(end[0]))
}
