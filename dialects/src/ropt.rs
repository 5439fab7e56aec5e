//! The `ropt` dialect: what loop-level code needs from any target.

use ropt_ir::{Number, Op, Scalar, Type, Value};

use crate::arith;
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
}

/// The number of workers, if `op` is an `scf.parallel` with one iteration for each.
pub fn parallel_workers(op: Op) -> Option<Value> {
    let (&[lower, upper, step], "scf.parallel") = (&op.operands()[..], op.name()) else { return None };
    let counts_up = [lower, step].map(|bound| arith::constant_number(bound).map(Number::signed)) == [Some(0), Some(1)];
    upper.produced_by(Workers::NAME).filter(|_| counts_up).map(|_| upper)
}
