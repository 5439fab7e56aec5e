//! Structured control flow: the `scf` dialect.

use std::ops::Range;

use itertools::Itertools;
use ropt_ir::{Block, Builder, Op, Result, Scalar, Type, Value};

use crate::arith::{self, Expr};

fn types(values: &[Value]) -> Vec<Type> {
    values.iter().map(|value| value.ty()).collect()
}

fn fill<'m>(block: Block<'m>, body: impl FnOnce(Builder<'m>) -> Result<Vec<Value<'m>>>) -> Result<()> {
    let b = Builder::at_end(block);
    let values = body(b)?;
    b.op("scf.yield").operands(&values).build();
    Ok(())
}

/// A loop with step 1. `body` gets the index and the carried values, and gives the next ones.
pub fn for_loop<'m>(
    b: Builder<'m>,
    range: Range<Value<'m>>,
    initial: &[Value<'m>],
    body: impl FnOnce(Expr<'m>, &[Value<'m>]) -> Result<Vec<Value<'m>>>,
) -> Result<Vec<Value<'m>>> {
    let op = start_for(Expr::new(b, range.start)..Expr::new(b, range.end), 1, initial);
    let arguments = op.body().arguments();
    fill(op.body(), |b| body(Expr::new(b, arguments[0]), &arguments[1..]))?;
    Ok(op.results())
}

/// An `scf.for` with an empty body, where the start of the range builds. End the body with `scf.yield`.
#[doc(hidden)]
pub fn start_for<'m>(range: Range<Expr<'m>>, step: i64, initial: &[Value<'m>]) -> Op<'m> {
    let (b, bounds) = (range.start.builder(), [range.start, range.end, range.start.constant(step)].map(Expr::value));
    let op = b.op("scf.for").operands(&bounds).operands(initial).results(types(initial)).regions(1).build();
    op.add_block(0, &[vec![range.start.ty()], types(initial)].concat());
    op
}

/// [`for_loop`] for a body that cannot fail. The loop goes where the start of the range builds.
#[doc(hidden)]
pub fn repeat<'m>(
    range: Range<Expr<'m>>,
    initial: &[Value<'m>],
    body: impl FnOnce(Expr<'m>, &[Value<'m>]) -> Vec<Value<'m>>,
) -> Vec<Value<'m>> {
    let (b, range) = (range.start.builder(), range.start.value()..range.end.value());
    for_loop(b, range, initial, |counter, carried| Ok(body(counter, carried))).expect("the body cannot fail")
}

/// From a place to build, the counters and the carried values, to the next carried values.
type NestBody<'a, 'm> = &'a dyn Fn(Builder<'m>, &[Expr<'m>], &[Value<'m>]) -> Vec<Value<'m>>;

/// Nested loops over each index of a shape, which may have open sizes. A dimension of size 1 needs no loop.
#[doc(hidden)]
pub fn nest<'m>(b: Builder<'m>, shape: &[i64], initial: &[Value<'m>], body: NestBody<'_, 'm>) -> Vec<Value<'m>> {
    let Some((&size, inner)) = shape.split_first() else { return body(b, &[], initial) };
    let rest = |counter: Expr<'m>, carried: &[Value<'m>]| {
        nest(counter.builder(), inner, carried, &|b, counters, carried| {
            body(b, &[&[Expr::new(b, counter.value())], counters].concat(), carried)
        })
    };
    let first = Expr::index(b, 0);
    if size == 1 { rest(first, initial) } else { repeat(first..crate::size::expr(b, size), initial, rest) }
}

/// [`if_else`] for branches that cannot fail.
#[doc(hidden)]
pub fn choose<'m>(
    condition: Expr<'m>,
    results: &[Type],
    mut branch: impl FnMut(Builder<'m>, bool) -> Vec<Value<'m>>,
) -> Vec<Value<'m>> {
    if_else(condition, results, |b, holds| Ok(branch(b, holds))).expect("the branches cannot fail")
}

/// A loop that runs `body` on the carried values while `condition` holds for them.
pub fn while_loop<'m>(
    b: Builder<'m>,
    initial: &[Value<'m>],
    condition: impl FnOnce(Builder<'m>, &[Value<'m>]) -> Result<Value<'m>>,
    body: impl FnOnce(Builder<'m>, &[Value<'m>]) -> Result<Vec<Value<'m>>>,
) -> Result<Vec<Value<'m>>> {
    let op = b.op("scf.while").operands(initial).results(types(initial)).regions(2).build();
    let [before, after] = [0, 1].map(|region| op.add_block(region, &types(initial)));
    let test = Builder::at_end(before);
    let holds = condition(test, &before.arguments())?;
    test.op("scf.condition").operands(&[holds]).operands(&before.arguments()).build();
    fill(after, |b| body(b, &after.arguments()))?;
    Ok(op.results())
}

/// An `scf.while` whose first region is to hold the whole body, and to pass on values of the types of `passed`. The
/// first of those are carried into the next iteration.
pub fn do_while<'m>(b: Builder<'m>, initial: &[Value<'m>], passed: &[Value<'m>]) -> Op<'m> {
    let types = passed.iter().map(|value| value.ty()).collect_vec();
    let op = b.op("scf.while").operands(initial).results(types.clone()).regions(2).build();
    op.add_block(0, &types[..initial.len()]);
    let after = op.add_block(1, &types);
    Builder::at_end(after).op("scf.yield").operands(&after.arguments()[..initial.len()]).build();
    op
}

/// An `scf.if`. `branch` is called with `true` and then with `false`, and returns that side's values.
pub fn if_else<'m>(
    condition: Expr<'m>,
    results: &[Type],
    mut branch: impl FnMut(Builder<'m>, bool) -> Result<Vec<Value<'m>>>,
) -> Result<Vec<Value<'m>>> {
    let op =
        condition.builder().op("scf.if").operands(&[condition.value()]).results(results.to_vec()).regions(2).build();
    (0..2).map(|region| fill(op.add_block(region, &[]), |b| branch(b, region == 0))).try_collect::<_, (), _>()?;
    Ok(op.results())
}

/// Runs `body` if the condition holds.
pub fn when<'m>(condition: Expr<'m>, body: impl FnOnce(Builder<'m>)) {
    let op = condition.builder().op("scf.if").operands(&[condition.value()]).regions(2).build();
    let b = Builder::at_end(op.add_block(0, &[]));
    body(b);
    b.op("scf.yield").build();
}

/// A loop over `0..count` whose iterations may run at the same time.
pub fn parallel<'m>(b: Builder<'m>, count: Value<'m>, body: impl FnOnce(Expr<'m>)) -> Op<'m> {
    let (zero, one) = (arith::index(b, 0), arith::index(b, 1));
    let op = b.op("scf.parallel").operand_groups(&[&[zero], &[count], &[one], &[]]).regions(1).build();
    let block = op.add_block(0, &[Scalar::Index.into()]);
    let b = Builder::at_end(block);
    body(Expr::new(b, block.arguments()[0]));
    b.op("scf.reduce").build();
    op
}
