//! Hides comparisons of floats from LLVM.
//!
//! Its Hexagon back end turns a comparison and a select into `sfmax` or `sfmin`, which treat NaN and the zeros
//! differently. It leaves a comparison alone if that is an intrinsic.

use ropt_dialects::arith::{Expr, FloatTest, ScalarOp};
use ropt_ir::{Op, Scalar, replace_each};

use crate::call_intrinsic;
use crate::selection::by_lane;

pub(super) fn hide_float_orders(root: Op) {
    use FloatTest::*;
    replace_each(root, |b, op| {
        let ScalarOp::CmpF(test) = ScalarOp::of(op)? else { return None };
        let [x, y] = [0, 1].map(|side| Expr::new(b, op.operand(side)));
        let (relation, operands) = match test {
            Ogt | Ule => ("gt", [x, y]),
            Olt | Uge => ("gt", [y, x]),
            Oge | Ult => ("ge", [x, y]),
            Ole | Ugt => ("ge", [y, x]),
            _ => return None,
        };
        let precision = match (x.element(), x.ty().shape()) {
            (Scalar::F32, [] | [_]) => "sf",
            (Scalar::F64, [] | [_]) => "df",
            _ => return None,
        };
        let name = format!("llvm.hexagon.F2.{precision}cmp{relation}");
        let holds = by_lane(&operands, |operands| call_intrinsic(b, &name, operands, Scalar::I32.into())).ne(0);
        Some(if matches!(test, Ule | Uge | Ult | Ugt) { !holds } else { holds }.value())
    });
}
