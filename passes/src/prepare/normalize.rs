//! Rewrites linalg ops, as exporters such as torch-mlir write them, into the form that the graph can read.

use indexmap::IndexSet;
use itertools::{Itertools, izip};
use ropt_dialects::arith::{self, Expr, ScalarOp};
use ropt_dialects::linalg::{Access, Structured};
use ropt_dialects::{shapes, tensor};
use ropt_ir::{AffineExpr, AffineMap, Attr, Builder, Number, Op, Scalar, Type, Value};

use crate::graph::is_readable_scalar;

const MAX_FOLDING_DEPTH: usize = 8;

pub(super) fn normalize(op: Op) {
    let structured = Structured::of(op);
    if let Some(structured) = structured.as_ref().filter(|_| op.name() == "linalg.generic") {
        drop_kept_dimensions(op, structured);
    }
    // Inside a loop, a scalar often belongs to code that was written as loops, and is better left to that.
    if (structured.is_some() || op.name() == "tensor.pad") && op.parent().is_some_and(|it| it.name() == "func.func") {
        pass_scalars_as_tensors(op);
    }
}

/// A reduction that keeps its dimension writes `sum[i, 0]`. It becomes one that writes `sum[i]`, between two reshapes.
fn drop_kept_dimensions<'m>(op: Op<'m>, Structured { loops, inputs, inits, .. }: &Structured<'m>) {
    let is_kept = |(index, size): &(&AffineExpr, &i64)| index.as_constant() == Some(0) && **size == 1;
    let (mut operands, mut accesses) =
        (op.operands(), inputs.iter().chain(inits).map(|it| it.index.clone()).collect_vec());
    for (position, Access { tensor: init, index }, result) in izip!(inputs.len().., inits, op.results()) {
        let ty = init.ty();
        let (rest, shape): (Vec<_>, Vec<_>) =
            izip!(index, ty.shape()).filter(|it| !is_kept(it)).map(|(at, &size)| (at.clone(), size)).unzip();
        if rest.len() < index.len() {
            (operands[position], accesses[position]) = (shapes::reshape(Builder::before(op), *init, &shape), rest);
            result.retype(operands[position].ty(), |result| shapes::reshape(Builder::after(op), result, ty.shape()));
        }
    }
    if operands != op.operands() {
        op.set_operands(&operands);
        op.set_attr(
            "indexing_maps",
            Attr::from_iter(accesses.into_iter().map(|results| AffineMap { dims: loops.len(), results })),
        );
    }
}

/// Makes each scalar that an op takes from outside a constant, or else the element of a tensor of rank 0.
fn pass_scalars_as_tensors(op: Op) {
    let operands = op.operands().into_iter().filter(|_| op.dialect() == "linalg");
    let is_unreadable = |value: &Value| matches!(value.ty(), Type::Scalar(_)) && !is_readable_scalar(*value);
    let old: IndexSet<Value> = op.body().captured().into_iter().chain(operands).filter(is_unreadable).collect();
    let b = Builder::before(op);
    let new = old.iter().map(|&scalar| match evaluate(scalar, MAX_FOLDING_DEPTH) {
        Some(number) => arith::constant(b, number),
        // No buffer holds an `index`, whose width depends on the target.
        None if scalar.element() == Scalar::Index && !op.operands().contains(&scalar) && op.dialect() == "linalg" => {
            let wide = tensor::from_scalar(b, Expr::new(b, scalar).resize(Scalar::I64).value());
            Expr::new(Builder::at_start(op.body()), tensor::extract(b, wide, &[])).resize(Scalar::Index).value()
        }
        None if scalar.element() == Scalar::Index => scalar,
        None => tensor::extract(b, tensor::from_scalar(b, scalar), &[]),
    });
    if !old.is_empty() {
        op.rename(&old, &new.collect_vec());
    }
}

fn evaluate(value: Value, depth: usize) -> Option<Number> {
    arith::constant_number(value).or_else(|| {
        let op = value.producer()?;
        let (kind, depth) = (ScalarOp::of(op)?, depth.checked_sub(1)?);
        let operands: Vec<_> =
            op.operands().into_iter().map(|operand| evaluate(operand, depth)).collect::<Option<_>>()?;
        kind.evaluate(&operands, value.element())
    })
}
