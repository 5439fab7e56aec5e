//! Loss functions.

use itertools::Itertools;
use ropt_ir::Result;

use super::Site;
use super::algebra::spliced;
use super::site::axis_in;
use super::table::Ops;
use super::table::Rule::{Many, One};
use crate::ops::{Array, Element, scalar};

pub const OPS: Ops = &[
    ("NegativeLogLikelihoodLoss", "ignore_index reduction", One(|s| likelihood_loss(s, s.widened(s.input(0)?)?))),
    ("SoftmaxCrossEntropyLoss", "ignore_index reduction", Many(cross_entropy)),
];

fn cross_entropy<'m>(s: &Site<'_, '_, 'm>) -> Result<Vec<Array<'m>>> {
    let scores = s.input(0)?;
    let logarithms = s.log_softmax(s.widened(scores)?, axis_in(1, scores.rank())?)?;
    Ok(vec![likelihood_loss(s, logarithms)?, s.ops.converted(logarithms, scores.element)])
}

fn likelihood_loss<'m>(s: &Site<'_, '_, 'm>, logarithms: Array<'m>) -> Result<Array<'m>> {
    let (classes, dims) = (logarithms.dims()[axis_in(1, logarithms.rank())?], spliced(&logarithms.dims(), 1, &[]));
    let labels = s.ops.converted(s.shaped(s.input(1)?, &dims)?, Element::S64);
    let ignored = s.attribute("ignore_index").map(|_| s.int("ignore_index", None)).transpose()?;
    let counts = match ignored {
        Some(ignored) => s.map([labels], Element::PRED, |[label]| scalar::to_pred(label.ne(ignored)))?,
        None => s.filled(&dims, Element::PRED, 1.0)?,
    };
    let if_counted = |array: Array<'m>| s.map([array, counts], array.element, |[x, counts]| counts.ne(0).select(x, 0));
    let labels = s.indices(if_counted(labels)?, classes)?;
    let weights = match s.optional(2)? {
        Some(weights) => s.take(s.ops.converted(s.shaped(weights, &[classes])?, logarithms.element), 0, labels)?,
        None => s.filled(&dims, logarithms.element, 1.0)?,
    };
    let chosen = s.reshape(s.take_along(logarithms, 1, s.with_unit_axes(labels, &[1]))?, &dims)?;
    let losses = if_counted(s.math([chosen, weights], |[x, weight]| -x * weight)?)?;
    let total = |array: Array<'m>| s.reduce("add", array, &(0..dims.len()).collect_vec(), false);
    let loss = match s.choice("reduction", &["mean", "sum", "none"])? {
        "mean" => s.named("divide", [total(losses)?, total(if_counted(weights)?)?])?,
        "sum" => total(losses)?,
        _ => losses,
    };
    Ok(s.ops.converted(loss, s.input(0)?.element))
}
