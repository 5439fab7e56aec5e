//! Control flow that depends on the lanes of a vector. A scalar counts as one lane.

use ropt_dialects::arith::{self, Expr, ScalarOp};
use ropt_dialects::{scf, vector};
use ropt_ir::{Builder, Value};

const INFALLIBLE: &str = "these bodies do not fail";

fn any(mask: Expr) -> Expr {
    match mask.ty().shape() {
        [] => mask,
        _ => mask.with(vector::reduction(mask.builder(), ScalarOp::OrI, mask.value())),
    }
}

fn placed<'m, const N: usize>(b: Builder<'m>, values: &[Value<'m>]) -> [Expr<'m>; N] {
    std::array::from_fn(|position| Expr::new(b, values[position]))
}

fn values<'m>(exprs: &[Expr<'m>]) -> Vec<Value<'m>> {
    exprs.iter().map(|expr| expr.value()).collect()
}

/// Applies `step` to all lanes while `condition` holds in any.
pub(super) fn while_any<'m, const N: usize>(
    initial: [Expr<'m>; N],
    condition: impl FnOnce([Expr<'m>; N]) -> Expr<'m>,
    step: impl FnOnce([Expr<'m>; N]) -> [Expr<'m>; N],
) -> [Expr<'m>; N] {
    let b = initial[0].builder();
    let results = scf::while_loop(
        b,
        &values(&initial),
        |b, carried| Ok(any(condition(placed(b, carried))).value()),
        |b, carried| Ok(values(&step(placed(b, carried)))),
    );
    placed(b, &results.expect(INFALLIBLE))
}

/// `usual`, except in the lanes where `is_rare` holds, which get `rare` of that lane of `x`.
///
/// `rare` is built once, for a scalar, behind a branch. So it costs little to compile, and nothing to run when no lane
/// needs it.
pub(super) fn with_rare_lanes<'m, const N: usize>(
    usual: [Expr<'m>; N],
    is_rare: Expr<'m>,
    x: Expr<'m>,
    rare: fn(Expr<'m>) -> [Expr<'m>; N],
) -> [Expr<'m>; N] {
    let each_lane = |b: Builder<'m>| {
        let &[lanes] = x.ty().shape() else { return Ok(values(&rare(Expr::new(b, x.value())))) };
        let all = scf::for_loop(b, arith::index(b, 0)..arith::index(b, lanes), &values(&usual), |lane, vectors| {
            let results = rare(lane.with(vector::extract_at(lane, x.value())));
            Ok(results.iter().zip(vectors).map(|(result, &to)| vector::insert_at(lane, result.value(), to)).collect())
        })?;
        Ok(all
            .iter()
            .zip(usual)
            .map(|(&new, old)| Expr::new(b, is_rare.value()).select(x.with(new), old).value())
            .collect())
    };
    let results = scf::if_else(any(is_rare), &usual.map(Expr::ty), |b, is_taken| match is_taken {
        true => each_lane(b),
        false => Ok(values(&usual)),
    });
    placed(x.builder(), &results.expect(INFALLIBLE))
}
