//! The portable math library: replaces each math op by a formula in plain arithmetic.
//!
//! Most formulas have the classic three steps: range reduction, a polynomial on the reduced range, and reconstruction.
//! For `exp(3)`, the reduction gives `3 = 4 ln(2) + 0.2274`, the polynomial gives `exp(0.2274) = 1.2553`, and scaling
//! by `2^4` gives 20.086. `fit.py` fits the polynomials. Special values are handled by selects.
//!
//! Every formula serves `f32` and `f64`, scalars and vectors, and reads no memory. It must keep its accuracy whether or
//! not a multiply and an add fuse, so a product that has to be exact has factors with few digits.

use itertools::Itertools;
use ropt_dialects::arith::{Expr, ScalarOp, expand_composites};
use ropt_ir::{Configurable, Op, Pass, Result, Scalar, Type, replace_each};

use super::{circular, exponential, logarithm, rounding};
use crate::Machine;

#[derive(Default)]
pub(crate) struct ExpandMath;

impl Configurable for ExpandMath {
    const NAME: &'static str = "ropt-expand-math";
    const SUMMARY: &'static str =
        "Expands the math functions and the remainder, in `f32` and `f64`, into arithmetic that needs no library.";
}

impl Pass for ExpandMath {
    fn run(&self, root: Op) -> Result<()> {
        let machine = Machine::of(root)?;
        expand_composites(root);
        replace_each(root, |b, op| {
            let (kind, ty) = (ScalarOp::of(op)?, op.result().ty());
            let element = ty.element().filter(|ty| matches!(ty, Scalar::F32 | Scalar::F64))?;
            let formula = formula(kind, element, &machine)?;
            let flat = match ty {
                Type::Scalar(_) => ty.clone(),
                Type::Vector(..) => Type::Vector(vec![ty.element_count()], element),
                _ => return None,
            };
            let reshaped = |value, to: &Type| match flat == ty {
                true => value,
                false => b.op("vector.shape_cast").operands(&[value]).value(to.clone()),
            };
            let operands = op.operands().into_iter().map(|value| Expr::new(b, reshaped(value, &flat))).collect_vec();
            let result = match formula {
                Formula::Unary(function) => function(operands[0]),
                Formula::Binary(function) => function(operands[0], operands[1]),
                Formula::MultiplyAdd => rounding::odd_multiply_add([0, 1, 2].map(|at| operands[at])).resize(element),
            };
            // A formula's last multiply rounds the function's result, so it must not fuse with the program's adds.
            result.value().produced_by("arith.mulf").into_iter().for_each(ScalarOp::make_strict);
            Some(reshaped(result.value(), &ty))
        });
        Ok(())
    }
}

enum Formula {
    Unary(for<'m> fn(Expr<'m>) -> Expr<'m>),
    Binary(for<'m> fn(Expr<'m>, Expr<'m>) -> Expr<'m>),
    MultiplyAdd,
}

fn formula(op: ScalarOp, element: Scalar, machine: &Machine) -> Option<Formula> {
    use ScalarOp::*;
    let has_rounding = machine.rounds_floats();
    Some(Formula::Unary(match op {
        Pow => return Some(Formula::Binary(logarithm::pow)),
        Atan2 => return Some(Formula::Binary(circular::atan2)),
        RemF => return Some(Formula::Binary(rounding::remainder)),
        Fma if element == Scalar::F32 && machine.is_x86() && !machine.has("fma") => return Some(Formula::MultiplyAdd),
        Exp => exponential::exp,
        Exp2 => exponential::exp2,
        ExpM1 => exponential::expm1,
        Sinh => exponential::sinh,
        Cosh => exponential::cosh,
        Tanh => exponential::tanh,
        Erf => exponential::erf,
        Erfc => exponential::erfc,
        Log => logarithm::log,
        Log2 => logarithm::log2,
        Log10 => logarithm::log10,
        Log1p => logarithm::log1p,
        Cbrt => logarithm::cbrt,
        Asinh => logarithm::asinh,
        Acosh => logarithm::acosh,
        Atanh => logarithm::atanh,
        Sin => circular::sin,
        Cos => circular::cos,
        Tan => circular::tan,
        Asin => circular::asin,
        Acos => circular::acos,
        Atan => circular::atan,
        Rsqrt => |x| x.constant(1.0) / x.unary(Sqrt),
        Round => rounding::round,
        RoundEven if !has_rounding => rounding::round_even,
        Floor if !has_rounding => rounding::floor,
        Ceil if !has_rounding => rounding::ceil,
        Trunc if !has_rounding => rounding::trunc,
        _ => return None,
    }))
}
