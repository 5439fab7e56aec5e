//! The math functions as calls to the C library, which keeps the reference independent of ropt's own formulas.
//!
//! Upstream's lowering would make `expm1` and `log1p` from `exp` and `log`, which loses all digits near 0, and its
//! libm conversion would also turn `sqrt` and `floor` into calls.

use indexmap::IndexMap;
use itertools::Itertools;
use ropt_dialects::arith::{Expr, ScalarOp};
use ropt_dialects::func;
use ropt_ir::{Builder, Configurable, Op, Pass, Result, Scalar, Type, replace_each};

use crate::selection::by_lane;

#[derive(Default)]
pub(crate) struct CallLibm;

impl Configurable for CallLibm {
    const NAME: &'static str = "ropt-call-libm";
    const SUMMARY: &'static str = "Replaces each transcendental function by a call to libm for each lane.";
}

impl Pass for CallLibm {
    fn run(&self, root: Op) -> Result<()> {
        let mut called = IndexMap::new();
        replace_each(root, |b, op| {
            let (stem, ty) = (c_name(ScalarOp::of(op)?)?, op.result().ty());
            let element = ty.element().filter(|element| {
                matches!(element, Scalar::F32 | Scalar::F64) && !ty.is_tensor() && ty.shape().len() < 2
            })?;
            let name = format!("{stem}{}", if element == Scalar::F32 { "f" } else { "" });
            called
                .insert(name.clone(), Type::Function(vec![element.into(); op.operands().len()], vec![element.into()]));
            let operands = op.operands().into_iter().map(|operand| Expr::new(b, operand)).collect_vec();
            Some(by_lane(&operands, |arguments| func::call(b, &name, arguments, &[element.into()])[0]).value())
        });
        for (name, ty) in called {
            func::declare(Builder::at_end(root.root().body()), &name, ty);
        }
        Ok(())
    }
}

fn c_name(op: ScalarOp) -> Option<&'static str> {
    use ScalarOp::*;
    match op {
        Pow => Some("pow"),
        Exp | Exp2 | ExpM1 | Log | Log2 | Log10 | Log1p | Cbrt | Erf | Erfc | Sin | Cos | Tan | Asin | Acos | Atan
        | Atan2 | Sinh | Cosh | Tanh | Asinh | Acosh | Atanh => op.name().strip_prefix("math."),
        _ => None,
    }
}
