//! The `ropt` dialect: what loop-level code needs from any target.

use std::ops::Range;

use ropt_ir::{Builder, Number, Op, Scalar, Type, Value};

use crate::{arith, dialect, scf};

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

/// Deals `0..count` among at most `limit` workers, and builds `body` for one worker's run of it.
///
/// A worker gets the same run on every call, so that it finds that data in its cache.
pub fn share<'m, T>(
    b: Builder<'m>,
    count: i64,
    limit: i64,
    body: impl FnOnce(Builder<'m>, Range<Value<'m>>) -> T,
) -> T {
    if limit.min(count) <= 1 {
        return body(b, arith::index(b, 0)..arith::index(b, count));
    }
    let (workers, mut built) = (Workers::build(b, limit.min(count), Scalar::Index), None);
    scf::parallel(b, workers, |worker| {
        let [start, end] = [worker, worker + 1].map(|worker| (worker * count / worker.with(workers)).value());
        built = Some(body(worker.builder(), start..end));
    });
    built.expect("the loop builds its body")
}

/// The number of workers, if `op` is an `scf.parallel` with one iteration for each.
pub fn parallel_workers(op: Op) -> Option<Value> {
    let (&[lower, upper, step], "scf.parallel") = (&op.operands()[..], op.name()) else { return None };
    let counts_up = [lower, step].map(|bound| arith::constant_number(bound).map(Number::signed)) == [Some(0), Some(1)];
    upper.produced_by(Workers::NAME).filter(|_| counts_up).map(|_| upper)
}
