//! `Resize`, one axis at a time. Each output is a weighted sum of a few neighbours, its *taps*.
//!
//! The places and weights of the taps are small arrays, computed in `f64`. For static sizes they fold into constants.

use itertools::{Itertools, izip};
use ropt_dialects::arith::{Expr, ScalarOp};
use ropt_dialects::linalg::Generic;
use ropt_ir::{Error, Result, Scalar, Size};

use super::Site;
use super::algebra::spliced;
use super::indexing::{counter, long};
use super::site::axes_in;
use super::table::Ops;
use super::table::Rule::One;
use crate::ops::{Array, Element, Kind, ensure, scalar};

pub const OPS: Ops = &[(
    "Resize Upsample",
    "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside extrapolation_value \
     keep_aspect_ratio_policy mode nearest_mode scales",
    One(resize),
)];

const TRANSFORMS: [&str; 7] = [
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
];

/// What happens to one axis.
#[derive(Clone, Copy)]
struct Axis {
    axis: usize,
    from: i64,
    to: i64,
    /// The factor, if it is not simply `to / from`.
    scale: Option<f64>,
}

pub fn real(x: Expr) -> Expr {
    x.cast(ScalarOp::SIToFP, Scalar::F64)
}

/// Keys' cubic kernel with the parameter `a`, at a distance.
pub fn cubic(x: Expr, a: f64) -> Expr {
    let (near, far) = ((x * (a + 2.0) - (a + 3.0)) * x * x + 1, (((x - 5) * x + 8) * x - 4) * a);
    x.le(1).select(near, x.lt(2).select(far, 0))
}

/// The size after scaling, rounded down.
fn scaled(size: i64, scale: f64) -> Result<i64> {
    ensure(scale > 0.0 && scale <= 65536.0, "a scale must be positive, and at most 65536")?;
    if let Some(size) = Size(size).constant() {
        // The product is rounded to `f32` first, so that 10 * 0.7 is 7.
        return Ok(if size < 1 << 24 { (size as f32 * scale as f32) as i64 } else { (size as f64 * scale) as i64 });
    }
    let units = Some(scale * 1024.0)
        .filter(|units| units.fract() == 0.0)
        .and_then(|units| Size(size).checked_mul(units as i64));
    Ok(units.ok_or_else(|| Error::new("the scale of an open size must be a multiple of 1/1024"))?.floor_div(1024).0)
}

fn axes(s: &Site) -> Result<Vec<Axis>> {
    let (dims, named) = (s.input(0)?.dims(), s.ints("axes")?);
    let axes = if named.is_empty() { (0..dims.len()).collect() } else { axes_in(&named, dims.len())? };
    let (position, sizes) = (if s.node.opset < 11 { 1 } else { 2 }, s.sizes(3, "")?);
    if sizes.is_empty() {
        let scales = match s.optional(position)? {
            Some(scales) => s.known(scales).and_then(|all| all.iter().map(|it| Some(it.number()?.to_f64())).collect()),
            None => Some(s.floats("scales")?.iter().map(|&scale| f64::from(scale)).collect_vec()),
        };
        let scales = scales.ok_or_else(|| Site::depends_on_data(position))?;
        ensure(scales.len() == axes.len(), "there must be a scale or a size for each axis")?;
        let axis = |(axis, scale): (usize, f64)| {
            Ok(Axis { axis, from: dims[axis], to: scaled(dims[axis], scale)?, scale: Some(scale) })
        };
        return izip!(axes, scales).map(axis).collect();
    }
    ensure(sizes.len() == axes.len(), "there must be a size for each axis")?;
    let mut all = izip!(axes, sizes).map(|(axis, to)| Axis { axis, from: dims[axis], to, scale: None }).collect_vec();
    let policy = s.choice("keep_aspect_ratio_policy", &["stretch", "not_larger", "not_smaller"])?;
    if policy != "stretch" {
        ensure(all.iter().all(|it| it.from > 0 && it.to > 0), "keeping the aspect ratio needs static sizes")?;
        let ratios = all.iter().map(|it| it.to as f64 / it.from as f64);
        let scale = ratios.reduce(if policy == "not_larger" { f64::min } else { f64::max }).unwrap_or(1.0);
        all.iter_mut().for_each(|it| (it.to, it.scale) = ((it.from as f64 * scale + 0.5) as i64, Some(scale)));
    }
    Ok(all)
}

/// For each output along an axis, its coordinate in the input. `region` has the bounds for `tf_crop_and_resize`.
fn coordinates<'m>(s: &Site<'_, '_, 'm>, axis: Axis, transform: &str, region: &[Array<'m>]) -> Result<Array<'m>> {
    s.compute(&[axis.to], Element::F64, region, |generic, region| {
        let [at, from, to] =
            [counter(generic, 0), long(generic.body, axis.from), long(generic.body, axis.to)].map(real);
        let shrunk = |x: Expr<'m>| axis.scale.map_or_else(|| x * from / to, |scale| x / scale);
        let centered = shrunk(at + 0.5) - 0.5;
        Ok(match transform {
            "half_pixel" => centered,
            "half_pixel_symmetric" => centered + (from - shrunk(to)) * 0.5,
            "pytorch_half_pixel" => to.gt(1).select(centered, 0),
            "align_corners" => to.gt(1).select(at * (from - 1) / (to - 1), 0),
            "asymmetric" => shrunk(at),
            "tf_half_pixel_for_nn" => shrunk(at + 0.5),
            _ => {
                let span = (region[1] - region[0]) * (from - 1);
                region[0] * (from - 1) + to.gt(1).select(at * span / (to - 1), span * 0.5)
            }
        })
    })
}

fn nearest<'m>(
    s: &Site<'_, '_, 'm>,
    image: Array<'m>,
    axis: Axis,
    transform: &str,
    places: Array<'m>,
) -> Result<Array<'m>> {
    let modes = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"];
    let mode = if s.node.opset < 11 { "floor" } else { s.choice("nearest_mode", &modes)? };
    let times = Size(axis.to).exact_div(axis.from).and_then(Size::constant);
    let repeats = matches!(
        (transform, mode),
        ("asymmetric", "floor") | ("half_pixel", "round_prefer_floor" | "round_prefer_ceil")
    );
    if let Some(times) = times.filter(|&times| repeats && axis.scale.is_none_or(|scale| scale == times as f64)) {
        return s.repeated(image, axis.axis, times);
    }
    let rounded = s.math([places], |[x]| match mode {
        "round_prefer_floor" => (x - 0.5).unary(ScalarOp::Ceil),
        "round_prefer_ceil" => (x + 0.5).unary(ScalarOp::Floor),
        "floor" => x.unary(ScalarOp::Floor),
        _ => x.unary(ScalarOp::Ceil),
    })?;
    s.take(image, axis.axis, s.ops.converted(rounded, Element::S64))
}

fn interpolated<'m>(
    s: &Site<'_, '_, 'm>,
    image: Array<'m>,
    axis: Axis,
    is_cubic: bool,
    places: Array<'m>,
) -> Result<Array<'m>> {
    // Against aliasing, the kernel is stretched by the factor by which the axis shrinks.
    let antialiases = s.flag("antialias", false)?;
    ensure(!antialiases || axis.from > 0 && axis.to > 0, "antialiasing needs static sizes")?;
    let stretch = if antialiases { axis.scale.unwrap_or(axis.to as f64 / axis.from as f64).min(1.0) } else { 1.0 };
    let radius = ((if is_cubic { 2.0 } else { 1.0 }) / stretch).ceil().min(2f64.powi(40)) as i64;
    let (dims, places) = ([axis.to, 2 * radius], s.with_unit_axes(places, &[1]));
    let tap = |generic: &Generic<'m>, place: Expr<'m>| {
        place.unary(ScalarOp::Floor) + real(counter(generic, 1) + (1 - radius))
    };
    let (a, drops_outside) = (s.float("cubic_coeff_a", -0.75)?, s.flag("exclude_outside", false)?);
    let mut weights = s.compute(&dims, Element::F64, &[places], |generic, xs| {
        let tap = tap(generic, xs[0]);
        let distance = ((tap - xs[0]) * stretch).abs();
        let weight = if is_cubic { cubic(distance, a) } else { (-distance + 1).max(0) };
        Ok(if drops_outside {
            (tap.ge(0) & tap.lt(real(long(generic.body, axis.from)))).select(weight, 0)
        } else {
            weight
        })
    })?;
    if antialiases || drops_outside {
        weights = s.named("divide", [weights, s.reduce("add", weights, &[1], true)?])?;
    }
    let taps = s.compute(&dims, Element::S64, &[places], |generic, xs| {
        Ok(scalar::convert(tap(generic, xs[0]), Element::F64, Element::S64))
    })?;
    let weights =
        s.with_unit_axes(s.ops.converted(weights, image.element), &(2..image.rank() - axis.axis + 1).collect_vec());
    s.reduce("add", s.named("multiply", [s.take(image, axis.axis, taps)?, weights])?, &[axis.axis + 1], false)
}

fn resize<'m>(s: &Site<'_, '_, 'm>) -> Result<Array<'m>> {
    let (input, axes, mode) = (s.input(0)?, axes(s)?, s.choice("mode", &["nearest", "linear", "cubic"])?);
    let transform =
        if s.node.opset < 11 { "asymmetric" } else { s.choice("coordinate_transformation_mode", &TRANSFORMS)? };
    let (crops, count) = (transform == "tf_crop_and_resize", axes.len() as i64);
    let mut image = match input.element.kind {
        _ if mode == "nearest" => input,
        Kind::Float => s.widened(input)?,
        _ => s.ops.converted(input, Element::F64),
    };
    let mut beyond = Vec::new();
    for (number, axis) in
        izip!(0.., axes).filter(|(_, it)| crops || it.from != it.to || it.scale.is_some_and(|it| it != 1.0))
    {
        let bound = |at: i64| s.item(s.ops.converted(s.shaped(s.input(1)?, &[2 * count])?, Element::F64), 0, at);
        let region = if crops { vec![bound(number)?, bound(count + number)?] } else { Vec::new() };
        let places = coordinates(s, axis, transform, &region)?;
        image = match mode {
            "nearest" => nearest(s, image, axis, transform, places)?,
            _ => interpolated(s, image, axis, mode == "cubic", places)?,
        };
        if crops {
            let is_outside = |x: Expr<'m>| x.lt(0) | x.gt(real(long(x.builder(), Size(axis.from) - 1)));
            let outside = s.map([places], Element::PRED, |[x]| scalar::to_pred(is_outside(x)))?;
            beyond.push(s.reshape(outside, &spliced(&vec![1; input.rank()], axis.axis, &[axis.to]))?);
        }
    }
    let fill = s.filled(&[], image.element, s.float("extrapolation_value", 0.0)?)?;
    image = beyond.into_iter().try_fold(image, |image, outside| s.named("select", [outside, fill, image]))?;
    if image.element != input.element && input.element.is_integer() {
        image = s.named("round-nearest-even", [image])?;
    }
    Ok(s.ops.converted(image, input.element))
}
