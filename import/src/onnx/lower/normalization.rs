//! Softmax and the normalisation layers. All compute in `f32` or wider.

use itertools::Itertools;
use ropt_dialects::arith::ScalarOp;
use ropt_ir::{Result, Size};

use super::Site;
use super::algebra::spliced;
use super::pooling::{norm, pool};
use super::site::{axes_in, axis_in};
use super::table::Ops;
use super::table::Rule::{Many, One};
use crate::ops::{Array, Padding, Window, ensure};

pub const OPS: Ops = &[
    ("Softmax", "axis", One(|s| by_rows(s, |rows, axis| s.softmax(rows, axis)))),
    ("LogSoftmax", "axis", One(|s| by_rows(s, |rows, axis| s.log_softmax(rows, axis)))),
    ("BatchNormalization", "epsilon momentum spatial training_mode", Many(batch_norm)),
    ("LayerNormalization", "axis epsilon stash_type", Many(layer_norm)),
    ("RMSNormalization SimplifiedLayerNormalization", "axis epsilon stash_type", One(rms_norm)),
    ("InstanceNormalization", "epsilon", One(|s| group_norm(s, s.input(0)?.dims()[axis_in(1, s.input(0)?.rank())?]))),
    ("GroupNormalization", "epsilon num_groups stash_type", One(|s| group_norm(s, s.int("num_groups", None)?))),
    ("MeanVarianceNormalization", "axes epsilon", One(mean_variance_norm)),
    ("LpNormalization", "axis p", One(unit_norm)),
    ("LRN", "alpha beta bias size", One(local_response)),
];

/// Applies a function along the node's axis. Before opset 13, that axis and all later ones count as one.
pub fn by_rows<'m>(
    s: &Site<'_, '_, 'm>,
    function: impl Fn(Array<'m>, usize) -> Result<Array<'m>>,
) -> Result<Array<'m>> {
    let input = s.widened(s.input(0)?)?;
    let (dims, axis) = (input.dims(), s.axis(if s.node.opset < 13 { 1 } else { -1 }, input.rank())?);
    let merged = [&dims[..axis], &[super::algebra::product(&dims[axis..])?]].concat();
    let rows = if s.node.opset < 13 { s.reshape(input, &merged)? } else { input };
    Ok(s.ops.converted(s.reshape(function(rows, axis)?, &dims)?, s.input(0)?.element))
}

impl<'m> Site<'_, '_, 'm> {
    fn below_maximum(&self, x: Array<'m>, axis: usize) -> Result<Array<'m>> {
        self.named("subtract", [x, self.reduce("maximum", x, &[axis], true)?])
    }

    pub fn softmax(&self, x: Array<'m>, axis: usize) -> Result<Array<'m>> {
        let powers = self.named("exponential", [self.below_maximum(x, axis)?])?;
        self.named("divide", [powers, self.reduce("add", powers, &[axis], true)?])
    }

    pub fn log_softmax(&self, x: Array<'m>, axis: usize) -> Result<Array<'m>> {
        let shifted = self.below_maximum(x, axis)?;
        // The greatest element adds 1 to the sum. It is kept apart, since a confident model's others would be lost beside it.
        let others = self.math([shifted], |[x]| x.unary(ScalarOp::Exp).unless(x.eq(0.0), 0.0))?;
        let greatest = self.math([shifted], |[x]| x.constant(0.0).unless(x.eq(0.0), 1.0))?;
        let [others, greatest] =
            [self.reduce("add", others, &[axis], true)?, self.reduce("add", greatest, &[axis], true)?];
        let logarithm =
            self.named("log-plus-one", [self.math([others, greatest], |[others, count]| others + (count - 1.0))?])?;
        self.named("subtract", [shifted, logarithm])
    }

    /// The mean, the differences from it, and the variance. The axes stay with a size of 1.
    fn moments(&self, x: Array<'m>, axes: &[usize]) -> Result<[Array<'m>; 3]> {
        let mean = self.mean(x, axes, true)?;
        let centered = self.named("subtract", [x, mean])?;
        Ok([mean, centered, self.mean(self.named("square", [centered])?, axes, true)?])
    }

    fn inverse_deviation(&self, variance: Array<'m>) -> Result<Array<'m>> {
        let epsilon = self.float("epsilon", 1e-5)?;
        self.math([variance], |[variance]| (variance + epsilon).unary(ScalarOp::Rsqrt))
    }

    /// `x * factor * scale + bias` in the type of the first input. The other arrays broadcast to the shape of `x`.
    fn rescaled(&self, [x, factor, scale]: [Array<'m>; 3], bias: Option<Array<'m>>) -> Result<Array<'m>> {
        let scaled = self.math([x, factor, scale], |[x, factor, scale]| x * factor * scale)?;
        let shifted = bias.map_or(Ok(scaled), |bias| self.math([scaled, bias], |[x, bias]| x + bias))?;
        Ok(self.ops.converted(self.shaped(shifted, &x.dims())?, self.input(0)?.element))
    }
}

fn batch_norm<'m>(s: &Site<'_, '_, 'm>) -> Result<Vec<Array<'m>>> {
    ensure(s.flag("spatial", true)?, "spatial = 0 is not supported")?;
    let x = s.widened(s.input(0)?)?;
    let per_channel =
        |position: usize| s.along(s.ops.converted(s.input(position)?, x.element), x, 1.min(x.rank().saturating_sub(1)));
    let ([scale, bias], stored) = ([per_channel(1)?, per_channel(2)?], [per_channel(3)?, per_channel(4)?]);
    let (mut statistics, mut results) = (stored, Vec::new());
    if s.flag("training_mode", false)? {
        let [mean, _, variance] = s.moments(x, &(0..x.rank()).filter(|&dim| dim != 1).collect_vec())?;
        let momentum = s.float("momentum", 0.9)?;
        statistics = [mean, variance];
        for (at, like) in [s.input(3)?, s.input(4)?].into_iter().enumerate() {
            let running = s.math([stored[at], statistics[at]], |[old, new]| old * momentum + new * (1.0 - momentum))?;
            results.push(s.ops.converted(s.reshape(running, &like.dims())?, like.element));
        }
    }
    let factor = s.named("multiply", [scale, s.inverse_deviation(statistics[1])?])?;
    let normalized = s.math([x, statistics[0], factor, bias], |[x, mean, factor, bias]| (x - mean) * factor + bias)?;
    results.insert(0, s.ops.converted(normalized, s.input(0)?.element));
    Ok(results)
}

fn last_axes(s: &Site) -> Result<Vec<usize>> {
    let rank = s.input(0)?.rank();
    Ok((s.axis(-1, rank)?..rank).collect())
}

fn layer_norm<'m>(s: &Site<'_, '_, 'm>) -> Result<Vec<Array<'m>>> {
    let [mean, centered, variance] = s.moments(s.widened(s.input(0)?)?, &last_axes(s)?)?;
    let (factor, stashed) = (s.inverse_deviation(variance)?, s.element("stash_type", crate::ops::Element::F32)?);
    let normalized = s.rescaled([centered, factor, s.input(1)?], s.optional(2)?)?;
    Ok(vec![normalized, s.ops.converted(mean, stashed), s.ops.converted(factor, stashed)])
}

fn rms_norm<'m>(s: &Site<'_, '_, 'm>) -> Result<Array<'m>> {
    let (x, scale) = (s.widened(s.input(0)?)?, s.input(1)?);
    let factor = s.inverse_deviation(s.mean(s.named("square", [x])?, &last_axes(s)?, true)?)?;
    Ok(s.ops.converted(s.rescaled([x, factor, scale], None)?, scale.element))
}

fn group_norm<'m>(s: &Site<'_, '_, 'm>, groups: i64) -> Result<Array<'m>> {
    let x = s.widened(s.input(0)?)?;
    let (dims, per_group) = (x.dims(), s.share(x.dims()[axis_in(1, x.rank())?], groups)?);
    let grouped = s.reshape(x, &spliced(&dims, 1, &[groups, per_group]))?;
    let [_, centered, variance] = s.moments(grouped, &(2..grouped.rank()).collect_vec())?;
    // Before opset 21, GroupNormalization has a scale and a bias for each group, and not for each channel.
    let own = if s.op() == "GroupNormalization" && s.node.opset < 21 { 1 } else { per_group };
    let parameter = |position: usize| s.reshape(s.input(position)?, &spliced(&vec![1; dims.len()], 1, &[groups, own]));
    s.reshape(s.rescaled([centered, s.inverse_deviation(variance)?, parameter(1)?], Some(parameter(2)?))?, &dims)
}

fn mean_variance_norm<'m>(s: &Site<'_, '_, 'm>) -> Result<Array<'m>> {
    let (x, epsilon) = (s.widened(s.input(0)?)?, s.float("epsilon", 1e-9)?);
    let axes = axes_in(&if s.attribute("axes").is_some() { s.ints("axes")? } else { vec![0, 2, 3] }, x.rank())?;
    let [_, centered, variance] = s.moments(x, &if axes.is_empty() { (0..x.rank()).collect() } else { axes })?;
    let normalized = s.math([centered, variance], |[x, variance]| x / (variance.unary(ScalarOp::Sqrt) + epsilon))?;
    Ok(s.ops.converted(normalized, s.input(0)?.element))
}

fn unit_norm<'m>(s: &Site<'_, '_, 'm>) -> Result<Array<'m>> {
    let norms = norm(s, |powers| s.reduce("add", powers, &[s.axis(-1, powers.rank())?], true))?;
    s.math([s.input(0)?, norms], |[x, norm]| (x / norm).unless(norm.eq(0), 0))
}

fn local_response<'m>(s: &Site<'_, '_, 'm>) -> Result<Array<'m>> {
    let (x, size) = (s.widened(s.input(0)?)?, s.int("size", None)?);
    ensure((1..=Window::MAX_FACTOR).contains(&size), "the size must be positive, and at most 2^30")?;
    let padding = Padding { low: (size - 1) / 2, high: Size(size - 1).ceil_div(2).0, interior: 0 };
    let window = spliced(
        &vec![Window::default(); x.rank()],
        axis_in(1, x.rank())?,
        &[Window { size, padding, ..Window::default() }],
    );
    let sums = pool(s, "add", s.named("square", [x])?, &window)?;
    let (scale, power, bias) = (s.float("alpha", 1e-4)? / size as f64, s.float("beta", 0.75)?, s.float("bias", 1.0)?);
    s.math([s.input(0)?, sums], |[x, sum]| x / (sum * scale + bias).binary(ScalarOp::Pow, power))
}
