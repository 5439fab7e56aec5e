//! The `ropt` dialect: what loop-level code needs from any target.

use ropt_ir::{Number, Op, Scalar, Type, Value};

use crate::arith::{self, Expr, ScalarOp};
use crate::dialect;

dialect! {
    /// What loop-level code needs from any target, and upstream has no op for.
    pub static DIALECT = "ropt";

    /// The number of workers that a parallel loop is shared among: at least 1 and at most `limit`.
    /// A program's results never depend on it.
    op Workers = "workers"() { limit: i64 }
    pure: true,
    verify: |op| match op.result().ty() {
        Type::Scalar(Scalar::Index) if op.limit() >= 1 => Ok(()),
        _ => Err("needs a positive limit and an index result".into()),
    },
    expand: |b, op| arith::index(b, op.limit().min(3));

    /// Reads each `i32` of both operands as two signed 16-bit halves, and adds the product of the low halves to the
    /// product of the high halves.
    op PairDot = "pair_dot"(lhs, rhs)
    pure: true,
    verify: |op| {
        let ty = op.result().ty();
        let valid = matches!(ty, Type::Scalar(Scalar::I32) | Type::Vector(_, Scalar::I32)) && ty.shape().len() < 2;
        if valid && op.lhs().ty() == ty && op.rhs().ty() == ty { Ok(()) } else { Err("works on i32 of one shape".into()) }
    },
    expand: |b, op| pair_dot(Expr::new(b, op.lhs()), Expr::new(b, op.rhs())).value();
}

/// The number of workers, if `op` is an `scf.parallel` with one iteration for each.
pub fn parallel_workers(op: Op) -> Option<Value> {
    let (&[lower, upper, step], "scf.parallel") = (&op.operands()[..], op.name()) else { return None };
    let counts_up = [lower, step].map(|bound| arith::constant_number(bound).map(Number::signed)) == [Some(0), Some(1)];
    upper.produced_by(Workers::NAME).filter(|_| counts_up).map(|_| upper)
}

pub(crate) fn pair_dot<'m>(lhs: Expr<'m>, rhs: Expr<'m>) -> Expr<'m> {
    let high = |pair: Expr<'m>| pair.binary(ScalarOp::ShRSI, 16);
    high(lhs << 16) * high(rhs << 16) + high(lhs) * high(rhs)
}
