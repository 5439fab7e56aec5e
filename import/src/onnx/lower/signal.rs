//! Fourier transforms and window functions. A complex number is a pair along the last axis.

use std::f64::consts::TAU;

use ropt_dialects::arith::ScalarOp;
use ropt_ir::{AffineExpr, Error, Result, Size};

use super::Site;
use super::algebra::spliced;
use super::indexing::{counter, long};
use super::resize::real;
use super::site::{axis_in, dims_of};
use super::table::Ops;
use super::table::Rule::One;
use crate::ops::{Array, Element, FftKind, Padding, Window, ensure, scalar};

pub const OPS: Ops = &[
    ("DFT", "axis inverse onesided", One(dft)),
    ("STFT", "onesided", One(short_time)),
    ("BlackmanWindow HannWindow", "output_datatype periodic", One(window)),
    ("HammingWindow", "alpha beta output_datatype periodic", One(window)),
];

/// Transforms the axis before the last, which is cut or padded to fit a signal of `length`.
fn transformed<'m>(
    s: &Site<'_, '_, 'm>,
    signal: Array<'m>,
    length: i64,
    is_inverse: bool,
    is_halved: bool,
) -> Result<Array<'m>> {
    ensure(length > 0, "the length of a transform must be static and positive")?;
    let (wide, axis, half) = (s.widened(signal)?, axis_in(-2, signal.rank())?, length / 2 + 1);
    let [has, parts] = wide.dims()[axis..] else { unreachable!("it is the axis before the last") };
    ensure(matches!(parts, 1 | 2), "the last dimension must be 1 for real numbers, or 2 for complex ones")?;
    let needs = if is_inverse && is_halved { half } else { length };
    let added = [(Size(needs) - has).0, 2 - parts].map(|high| Padding { high, ..Padding::default() });
    let pairs =
        s.ops.pad(wide, s.filled(&[], wide.element, 0.0)?, &[&vec![Padding::default(); axis][..], &added].concat())?;
    let numbers = s.ops.deinterleaved(pairs, wide.element.complex());
    let result = match (is_inverse, is_halved) {
        (true, true) => s.with_unit_axes(s.ops.fft(numbers, FftKind::RealInverse, &[length])?, &[axis + 1]),
        (true, false) => s.ops.interleaved(s.ops.fft(numbers, FftKind::Inverse, &[length])?),
        (false, true) if parts == 1 => {
            s.ops.interleaved(s.ops.fft(numbers.planes()[0], FftKind::RealForward, &[length])?)
        }
        (false, _) => {
            let all = s.ops.interleaved(s.ops.fft(numbers, FftKind::Forward, &[length])?);
            s.part(all, axis, 0, if is_halved { half } else { length })?
        }
    };
    Ok(s.ops.converted(result, signal.element))
}

fn dft<'m>(s: &Site<'_, '_, 'm>) -> Result<Array<'m>> {
    let (signal, [is_inverse, is_halved]) = (s.input(0)?, [s.flag("inverse", false)?, s.flag("onesided", false)?]);
    let axis =
        if s.optional(2)?.is_some() { s.size(2)? } else { s.int("axis", if s.node.opset < 20 { 1 } else { -2 })? };
    let (axis, inner) = (axis_in(axis, signal.rank())?, axis_in(-2, signal.rank())?);
    let own = Size(signal.dims()[axis]);
    let length = s.optional(1)?.map_or(Ok(if is_inverse && is_halved { own * 2 - 2 } else { own }.0), |_| s.size(1))?;
    s.moved(transformed(s, s.moved(signal, axis, inner)?, length, is_inverse, is_halved)?, inner, axis)
}

fn short_time<'m>(s: &Site<'_, '_, 'm>) -> Result<Array<'m>> {
    let (signal, stride, weights) = (s.input(0)?, s.size(1)?, s.optional(2)?);
    // PyTorch's exporter leaves out the last dimension of a real signal.
    let signal = if signal.rank() == 2 { s.with_unit_axes(signal, &[2]) } else { signal };
    let size = weights.map_or_else(|| s.size(3), |weights| Ok(dims_of::<1>(weights)?[0]))?;
    let is_valid = [size, stride].iter().all(|number| (1..=Window::MAX_FACTOR).contains(number));
    is_valid
        .then_some(())
        .ok_or_else(|| Error::new("the step and the length of a frame must be static and positive"))?;
    let dims: [i64; 3] = dims_of(signal)?;
    s.ops.order(size, dims[1], || "the signal is shorter than a frame".into())?;
    let dims = spliced(&dims, 1, &[Window { size, stride, ..Window::default() }.positions(dims[1])?, size]);
    s.check_dims(&dims)?;
    let [batch, frame, sample, part] = std::array::from_fn(AffineExpr::dim);
    let frames = s.ops.view(signal, vec![batch, frame * stride + sample, part], &dims);
    let frames = weights.map_or(Ok(frames), |weights| s.named("multiply", [frames, s.along(weights, frames, 2)?]))?;
    transformed(s, frames, size, false, s.flag("onesided", true)?)
}

fn window<'m>(s: &Site<'_, '_, 'm>) -> Result<Array<'m>> {
    let (size, element) = (s.size(0)?, s.element("output_datatype", Element::F32)?);
    let period = Size(size) - i64::from(!s.flag("periodic", true)?);
    let [constant, first, second] = match s.op() {
        "BlackmanWindow" => [0.42, 0.5, 0.08],
        "HannWindow" => [0.5, 0.5, 0.0],
        _ if s.node.opset < 29 => [25.0 / 46.0, 21.0 / 46.0, 0.0],
        _ => [s.float("alpha", 0.54)?, s.float("beta", 0.46)?, 0.0],
    };
    s.compute(&[size], element, &[], |generic, _| {
        let angle = real(counter(generic, 0)) * TAU / real(long(generic.body, period));
        let value = (angle * 2).unary(ScalarOp::Cos) * second - angle.unary(ScalarOp::Cos) * first + constant;
        Ok(scalar::convert(value, Element::F64, element))
    })
}
