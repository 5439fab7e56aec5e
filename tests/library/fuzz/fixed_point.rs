//! The steps of image and int8 kernels, written in wide arithmetic as their authors do.

use itertools::Itertools;
use ropt::ir::Size;

use super::generator::{Generator, Op, Value};
use super::ops::{binary, dot, reduce, select, slice, sliced, stencil, unary, window};

pub const IDIOMS: &[Op] = &[
    filter, filter, filter, stencil, window, blend, blend, blend, scale_down, scale_down, store, store, divide, binary,
    select, unary, slice, dot, total,
];

const NARROW: [(&str, i64, i64); 4] = [("u8", 0, 255), ("s8", -128, 127), ("s16", -32768, 32767), ("u16", 0, 65535)];

fn converted(g: &mut Generator, x: &Value, ty: &'static str) -> Value {
    g.typed(ty, &x.dims, 0.0, format!("convert({})", x.name))
}

fn widened(g: &mut Generator, x: &Value) -> Value {
    let ty = g.choices.pick(&["s32", "s32", "s32", "u32", "s16", "u16"]);
    if x.ty.ends_with("32") { x.clone() } else { converted(g, x, ty) }
}

fn apply(g: &mut Generator, opcode: &str, x: &Value, y: &Value) -> Value {
    g.add(x, &x.dims, format!("{opcode}({}, {})", x.name, y.name))
}

fn with_constant(g: &mut Generator, opcode: &str, x: &Value, number: i64) -> Value {
    let constant = g.splat(x.ty, &x.dims, number);
    apply(g, opcode, x, &constant)
}

/// A weighted sum of neighbours in a row or a column. The weights are constants or inputs.
fn filter(g: &mut Generator, x: Value) -> Option<Value> {
    let dim = x.dims.len().checked_sub(1 + usize::from(g.choices.one_in(3)))?;
    let most = Size(x.dims[dim]).constant().unwrap_or_else(|| Size(x.dims[dim]).bounds().min.max(0) + 1);
    let (taps, wide, is_constant) = (g.choices.between(2, 7).min(most), widened(g, &x), !g.choices.one_in(4));
    let mut sum = None;
    for tap in 0..taps {
        let range =
            |(other, &size)| if other == dim { (tap, (Size(size) - (taps - 1 - tap)).0, 1) } else { (0, size, 1) };
        let shifted = sliced(g, &wide, &x.dims.iter().enumerate().map(range).collect_vec());
        let term = if is_constant {
            let weight = g.choices.pick(&[1, 1, 2, 4, 6, -1, -2, 15, 127, 128, -128, 255, 300, 32767]);
            with_constant(g, "multiply", &shifted, weight)
        } else {
            let ty = g.choices.pick(&["s8", "s8", "s8", "u8", "s16"]);
            let weight = g.leaf(ty, &[]);
            let weight = converted(g, &weight, wide.ty);
            let weight = g.add(&weight, &shifted.dims, format!("broadcast({}), dimensions={{}}", weight.name));
            apply(g, "multiply", &shifted, &weight)
        };
        sum = Some(sum.into_iter().fold(term, |term, sum| apply(g, "add", &sum, &term)));
    }
    sum
}

/// The sum, the difference, the distance or the product of two narrow values.
fn blend(g: &mut Generator, x: Value) -> Option<Value> {
    let ty = if g.choices.one_in(3) { g.choices.pick(&NARROW).0 } else { x.ty };
    let (y, x) = (g.operand(ty, &x.dims), widened(g, &x));
    let (y, opcode) = (converted(g, &y, x.ty), g.choices.pick(&["add", "subtract", "add", "subtract", "multiply"]));
    let result = apply(g, opcode, &x, &y);
    Some(match g.choices.below(5) {
        0 => result,
        1 => g.add(&x, &x.dims, format!("abs({})", result.name)),
        2 => shifted(g, result, 1),
        _ => store(g, result)?,
    })
}

fn shifted(g: &mut Generator, x: Value, amount: i64) -> Value {
    let x = if g.choices.one_in(2) { with_constant(g, "add", &x, 1 << (amount - 1)) } else { x };
    let is_logical = x.ty.starts_with('u') != g.choices.one_in(6);
    with_constant(g, if is_logical { "shift-right-logical" } else { "shift-right-arithmetic" }, &x, amount)
}

fn scale_down(g: &mut Generator, x: Value) -> Option<Value> {
    let (x, amount) = (widened(g, &x), g.choices.pick(&[1, 2, 4, 7, 8, 9, 12, 15]));
    let amount = if x.ty.ends_with("32") && g.choices.one_in(5) { amount + 8 } else { amount };
    let result = shifted(g, x, amount);
    if g.choices.one_in(2) { store(g, result) } else { Some(result) }
}

/// Back to a narrow type, wrapping or saturating at either end.
fn store(g: &mut Generator, x: Value) -> Option<Value> {
    let mut x = widened(g, &x);
    let (ty, min, max) = g.choices.pick(&NARROW[..if x.ty.ends_with("32") { 4 } else { 2 }]);
    for (opcode, bound) in [("maximum", min), ("minimum", max)] {
        if !g.choices.one_in(4) {
            x = with_constant(g, opcode, &x, bound);
        }
    }
    Some(converted(g, &x, ty))
}

fn total(g: &mut Generator, x: Value) -> Option<Value> {
    let wide = widened(g, &x);
    reduce(g, wide)
}

fn divide(g: &mut Generator, x: Value) -> Option<Value> {
    let (x, divisor) = (widened(g, &x), g.choices.pick(&[3, 9, 16, 25, 255, -7, 1000]));
    let opcode = g.choices.pick(&["divide", "remainder"]);
    Some(with_constant(g, opcode, &x, divisor))
}
