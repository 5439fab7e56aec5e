//! Reductions, running sums and the largest elements.

use itertools::Itertools;
use ropt_dialects::arith::ScalarOp;
use ropt_ir::{Result, Size};

use super::Site;
use super::algebra::{extreme, spliced};
use super::site::{axes_in, axis_in};
use super::table::Ops;
use super::table::Rule::{Many, One};
use crate::ops::{Array, Comparison, Element, Elementwise, Kind, Order, Padding, Region, Window, scalar};

pub const OPS: Ops = &[
    (
        "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare",
        "axes keepdims noop_with_empty_axes",
        One(reduce),
    ),
    ("ArgMax ArgMin", "axis keepdims select_last_index", One(position_of_extreme)),
    ("Hardmax", "axis", One(hardmax)),
    ("CumProd CumSum", "exclusive reverse", One(cumulative)),
    ("LogCumSumExp", "axis", One(cumulative_log_sum_exp)),
    ("TopK", "axis k largest sorted", Many(top_k)),
];

fn reduce<'m>(s: &Site<'_, '_, 'm>) -> Result<Array<'m>> {
    let (input, keeps) = (s.input(0)?, s.flag("keepdims", true)?);
    let mut axes = axes_in(&s.sizes(1, "axes")?, input.rank())?;
    if axes.is_empty() && !s.flag("noop_with_empty_axes", false)? {
        axes = (0..input.rank()).collect();
    }
    let kind = s.op().trim_start_matches("Reduce");
    let x = match input.element.kind {
        Kind::Float => s.widened(input)?,
        _ if matches!(kind, "L2" | "LogSum" | "LogSumExp") => s.ops.converted(input, Element::F64),
        _ => input,
    };
    let sum = |terms: Array<'m>| s.reduce("add", terms, &axes, keeps);
    let result = match kind {
        "L1" => sum(s.named("abs", [x])?)?,
        "L2" => s.named("sqrt", [sum(s.named("square", [x])?)?])?,
        "LogSum" => s.named("log", [sum(x)?])?,
        "LogSumExp" => {
            let shift =
                s.math([s.reduce("maximum", x, &axes, true)?], |[top]| top.abs().lt(f64::INFINITY).select(top, 0))?;
            let sums = sum(s.math([x, shift], |[x, shift]| (x - shift).unary(ScalarOp::Exp))?)?;
            s.math([sums, s.reshape(shift, &sums.dims())?], |[sum, shift]| sum.unary(ScalarOp::Log) + shift)?
        }
        "Max" => s.reduce("maximum", x, &axes, keeps)?,
        "Mean" => s.mean(x, &axes, keeps)?,
        "Min" => s.reduce("minimum", x, &axes, keeps)?,
        "Prod" => s.reduce("multiply", x, &axes, keeps)?,
        "Sum" => sum(x)?,
        _ => sum(s.named("square", [x])?)?,
    };
    Ok(s.ops.converted(result, input.element))
}

/// Of two values with their positions, keeps the more extreme. A NaN wins, and a tie goes to the first or the last.
pub fn keep_extreme<'m>(
    is_max: bool,
    is_last: bool,
) -> impl Fn(ropt_ir::Builder<'m>, &[Array<'m>]) -> Result<Vec<Array<'m>>> {
    move |b, scalars| {
        let &[old, old_at, new, new_at] = scalars else { unreachable!("there are two pairs") };
        let test = |comparison, x, y| {
            Ok::<_, ropt_ir::Error>(
                scalar::apply(b, Elementwise::Compare(comparison, Order::Partial), &[x, y])?.expr(b).ne(0),
            )
        };
        let (old_is_nan, new_is_nan) = (test(Comparison::Ne, old, old)?, test(Comparison::Ne, new, new)?);
        let wins = test(if is_max { Comparison::Gt } else { Comparison::Lt }, old, new)? | old_is_nan & !new_is_nan;
        let ties = test(Comparison::Eq, old, new)? | old_is_nan & new_is_nan;
        let stays = wins | ties & test(if is_last { Comparison::Gt } else { Comparison::Lt }, old_at, new_at)?;
        Ok([(old, new), (old_at, new_at)]
            .map(|(old, new)| old.with(stays.select(old.expr(b), new.expr(b)).value()))
            .into())
    }
}

fn first_extreme<'m>(
    s: &Site<'_, '_, 'm>,
    input: Array<'m>,
    axis: usize,
    is_max: bool,
    is_last: bool,
) -> Result<Array<'m>> {
    let counter = if Size(input.dims()[axis]).is_at_most(i64::from(i32::MAX)) { Element::S32 } else { Element::S64 };
    let input = s.ops.converted(input, input.element.widened());
    let inits = [s.scalar(input.element, extreme(input.element, !is_max)), s.filled(&[], counter, 0.0)?];
    let arrays = [input, s.ops.iota(&input.dims(), axis, counter)];
    Ok(s.ops.converted(s.ops.reduce(&arrays, &inits, &[axis], &keep_extreme(is_max, is_last))?[1], Element::S64))
}

fn position_of_extreme<'m>(s: &Site<'_, '_, 'm>) -> Result<Array<'m>> {
    let axis = s.axis(0, s.input(0)?.rank())?;
    let positions = first_extreme(s, s.input(0)?, axis, s.op() == "ArgMax", s.flag("select_last_index", false)?)?;
    Ok(if s.flag("keepdims", true)? { s.with_unit_axes(positions, &[axis]) } else { positions })
}

fn hardmax<'m>(s: &Site<'_, '_, 'm>) -> Result<Array<'m>> {
    super::normalization::by_rows(s, |rows, axis| {
        let positions = s.with_unit_axes(first_extreme(s, rows, axis, true, false)?, &[axis]);
        let counters = s.ops.iota(&rows.dims(), axis, Element::S64);
        s.map([positions, counters], Element::PRED, |[position, at]| scalar::to_pred(position.eq(at)))
    })
}

/// The running results of `combine` along an axis, each with the element at its own position.
fn scan<'m>(
    s: &Site<'_, '_, 'm>,
    input: Array<'m>,
    axis: usize,
    init: Array<'m>,
    combine: Region<'_, 'm>,
) -> Result<Array<'m>> {
    let size = Size(input.dims()[axis]).max(1);
    let prefix =
        Window { size: size.0, padding: Padding { low: (size - 1).0, ..Padding::default() }, ..Window::default() };
    let window = spliced(&vec![Window::default(); input.rank()], axis, &[prefix]);
    s.shaped(s.ops.reduce_window(&[input], &[init], &window, combine)?[0], &input.dims())
}

fn cumulative<'m>(s: &Site<'_, '_, 'm>) -> Result<Array<'m>> {
    let (input, name) = (s.input(0)?, if s.op() == "CumSum" { "add" } else { "multiply" });
    // A program may choose the axis as it runs, since the shape of the result does not depend on it.
    if s.known(s.input(1)?).is_none() {
        let axis = s.indices(s.reshape(s.input(1)?, &[])?, input.rank() as i64)?;
        let branch = |b, axis| Ok(vec![cumulative_along(&s.at(b), name, axis)?]);
        return Ok(s.ops.conditional(s.ops.converted(axis, Element::S32), input.rank(), &[input.element], &branch)?[0]);
    }
    cumulative_along(s, name, axis_in(s.size(1)?, input.rank())?)
}

fn cumulative_along<'m>(s: &Site<'_, '_, 'm>, name: &str, axis: usize) -> Result<Array<'m>> {
    let (is_reversed, init) = (s.flag("reverse", false)?, s.identity(name, s.input(0)?.element)?);
    let turned = |array: Array<'m>| if is_reversed { s.ops.reverse(array, &[axis]) } else { array };
    let mut input = turned(s.input(0)?);
    if s.flag("exclusive", false)? {
        let shift = Padding { low: 1, high: -1, interior: 0 };
        input = s.ops.pad(input, init, &spliced(&vec![Padding::default(); input.rank()], axis, &[shift]))?;
    }
    Ok(turned(scan(s, input, axis, init, &|b, pair| Ok(vec![scalar::apply(b, Elementwise::Named(name), pair)?]))?))
}

fn cumulative_log_sum_exp<'m>(s: &Site<'_, '_, 'm>) -> Result<Array<'m>> {
    let wide = s.widened(s.input(0)?)?;
    let sums = scan(s, wide, s.axis(0, wide.rank())?, s.identity("maximum", wide.element)?, &|b, pair| {
        let (high, low) = (pair[0].expr(b).max(pair[1].expr(b)), pair[0].expr(b).min(pair[1].expr(b)));
        let sum = high + (low - high).unary(ScalarOp::Exp).unary(ScalarOp::Log1p);
        Ok(vec![pair[0].with(sum.unless(high.abs().eq(f64::INFINITY), high).value())])
    })?;
    Ok(s.ops.converted(sums, s.input(0)?.element))
}

fn top_k<'m>(s: &Site<'_, '_, 'm>) -> Result<Vec<Array<'m>>> {
    let (input, count) = (s.input(0)?, if s.node.opset < 10 { s.int("k", None)? } else { s.size(1)? });
    let axis = s.axis(-1, input.rank())?;
    let comparison =
        Elementwise::Compare(if s.flag("largest", true)? { Comparison::Gt } else { Comparison::Lt }, Order::Weak);
    let arrays = [input, s.ops.iota(&input.dims(), axis, Element::S32)];
    let sorted =
        s.ops.first_sorted(&arrays, axis, count, &|b, pairs| Ok(vec![scalar::apply(b, comparison, &pairs[..2])?]))?;
    Ok(sorted
        .into_iter()
        .zip([input.element, Element::S64])
        .map(|(array, to)| s.ops.converted(array, to))
        .collect_vec())
}
