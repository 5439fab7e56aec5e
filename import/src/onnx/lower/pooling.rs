//! Pooling, and the ops that put windows back into an image.

use itertools::{Itertools, izip};
use ropt_dialects::arith::ScalarOp;
use ropt_ir::{Result, Size};

use super::Site;
use super::algebra::product;
use super::convolutions::{reach, spatial_dims};
use super::indexing::{counter, long};
use super::reductions::keep_extreme;
use super::site::dims_of;
use super::table::Ops;
use super::table::Rule::{Many, One};
use crate::ops::{Array, Element, Elementwise, Padding, Window, ensure, scalar};

pub const OPS: Ops = &[
    ("MaxPool", "auto_pad ceil_mode dilations kernel_shape pads storage_order strides", Many(max_pool)),
    ("AveragePool", "auto_pad ceil_mode count_include_pad dilations kernel_shape pads strides", One(average_pool)),
    (
        "LpPool",
        "auto_pad ceil_mode dilations kernel_shape p pads strides",
        One(|s| norm(s, |x| pool(s, "add", x, &window(s)?))),
    ),
    ("GlobalMaxPool", "", One(|s| s.reduce("maximum", s.input(0)?, &spatial_axes(s)?, true))),
    (
        "GlobalAveragePool",
        "",
        One(|s| Ok(s.ops.converted(global_mean(s, s.widened(s.input(0)?)?)?, s.input(0)?.element))),
    ),
    ("GlobalLpPool", "p", One(|s| norm(s, |x| s.reduce("add", x, &spatial_axes(s)?, true)))),
    ("MaxUnpool", "kernel_shape pads strides", One(unpool)),
    ("Col2Im", "dilations pads strides", One(sum_blocks)),
];

fn spatial_axes(s: &Site) -> Result<Vec<usize>> {
    Ok((2..2 + spatial_dims(s.input(0)?)?.len()).collect())
}

pub fn global_mean<'m>(s: &Site<'_, '_, 'm>, image: Array<'m>) -> Result<Array<'m>> {
    s.mean(image, &spatial_axes(s)?, true)
}

/// The window over all dimensions, with only the padding that the node states.
fn exact_window(s: &Site) -> Result<Vec<Window>> {
    Ok([vec![Window::default(); 2], s.window(s.input(0)?, &s.ints("kernel_shape")?)?].concat())
}

/// With `ceil_mode`, a last window may reach beyond the padding, as long as it starts before the padding at the end.
fn window(s: &Site) -> Result<Vec<Window>> {
    let (mut window, image, rounds_up) = (exact_window(s)?, s.input(0)?, s.flag("ceil_mode", false)?);
    for (window, size) in izip!(&mut window, image.dims()).skip(2) {
        let (Padding { low, high, .. }, stride) = (window.padding, window.stride);
        if rounds_up {
            let steps = (Size(size) + low + high - reach(window))
                .ceil_div(stride)
                .min((Size(size) + low - 1).floor_div(stride));
            window.padding.high = (steps * stride + reach(window) - size - low).0;
        }
        let why = || format!("{} is smaller than the window", image.shape());
        s.ops.order(reach(window).0, window.padding.applied_to(size)?, why)?;
    }
    Ok(window)
}

pub fn pool<'m>(s: &Site<'_, '_, 'm>, name: &str, image: Array<'m>, window: &[Window]) -> Result<Array<'m>> {
    let combine = |b, pair: &[Array<'m>]| Ok(vec![scalar::apply(b, Elementwise::Named(name), pair)?]);
    Ok(s.ops.reduce_window(&[image], &[s.identity(name, image.element)?], window, &combine)?[0])
}

fn max_pool<'m>(s: &Site<'_, '_, 'm>) -> Result<Vec<Array<'m>>> {
    let (image, window) = (s.input(0)?, window(s)?);
    let mut results = vec![pool(s, "maximum", image, &window)?];
    if s.wants(1) {
        let (dims, mut order) = (image.dims(), (0..image.rank()).collect_vec());
        if s.flag("storage_order", false)? {
            order[2..].reverse();
        }
        let positions = s.compute(&dims, Element::S64, &[], |generic, _| {
            let b = generic.body;
            Ok(order.iter().fold(long(b, 0), |position, &dim| position * long(b, dims[dim]) + counter(generic, dim)))
        })?;
        // The padding has the last position of all, so that it loses every tie.
        let inits = [s.identity("maximum", image.element)?, s.identity("minimum", Element::S64)?];
        results.push(s.ops.reduce_window(&[image, positions], &inits, &window, &keep_extreme(true, false))?[1]);
    }
    Ok(results)
}

fn average_pool<'m>(s: &Site<'_, '_, 'm>) -> Result<Array<'m>> {
    let (image, mut window) = (s.widened(s.input(0)?)?, window(s)?);
    let (sums, mut counted) = (pool(s, "add", image, &window)?, spatial_dims(image)?);
    if s.flag("count_include_pad", false)? {
        for (size, window, stated) in izip!(&mut counted, &mut window[2..], &exact_window(s)?[2..]) {
            // ONNX's own reference counts such a window's taps beyond the padding, and ONNX Runtime does not.
            let is_disputed = window.dilation > 1 && !Size(window.padding.high).is_at_most(stated.padding.high);
            ensure(!is_disputed, "with dilations and ceil_mode, count_include_pad has no agreed meaning")?;
            *size = stated.padding.applied_to(*size)?;
            window.padding =
                Padding { high: (Size(window.padding.high) - stated.padding.high).0, ..Padding::default() };
        }
    }
    let counts = match window.iter().all(|it| it.padding.low == 0 && Size(it.padding.high).is_at_most(0)) {
        true => s.list(&[product(&window.iter().map(|it| it.size).collect_vec())?], &[], Element::S64)?,
        false => pool(s, "add", s.filled(&counted, image.element, 1.0)?, &window[2..])?,
    };
    Ok(s.ops.converted(s.math([sums, counts], |[sum, count]| sum / count)?, s.input(0)?.element))
}

/// The node's `p`-norm of its input. `sum` adds up the powers.
pub fn norm<'m>(s: &Site<'_, '_, 'm>, sum: impl Fn(Array<'m>) -> Result<Array<'m>>) -> Result<Array<'m>> {
    let (wide, p) = (s.widened(s.input(0)?)?, s.int("p", 2)? as f64);
    let norms = match p {
        1.0 => sum(s.named("abs", [wide])?)?,
        2.0 => s.named("sqrt", [sum(s.named("square", [wide])?)?])?,
        _ => s.math([sum(s.math([wide], |[x]| x.abs().binary(ScalarOp::Pow, p))?)?], |[x]| {
            x.binary(ScalarOp::Pow, 1.0 / p)
        })?,
    };
    Ok(s.ops.converted(norms, s.input(0)?.element))
}

fn unpool<'m>(s: &Site<'_, '_, 'm>) -> Result<Array<'m>> {
    let ([values, positions], window) = (s.first()?, exact_window(s)?);
    let size = |(window, size): (&Window, i64)| {
        Ok((Size(product(&[size, window.stride])?) - window.stride + reach(window)
            - window.padding.low
            - window.padding.high)
            .0)
    };
    let dims = match s.optional(2)? {
        Some(_) => s.shape(2)?,
        None => izip!(&window, values.dims()).map(size).collect::<Result<Vec<_>>>()?,
    };
    let flat = s.filled(&[product(&dims)?], values.element, 0.0)?;
    s.reshape(s.scatter(flat, &[s.indices(positions, flat.dims()[0])?], values, "none")?, &dims)
}

/// Adds each block to the place in the image that a sliding window would have taken it from.
fn sum_blocks<'m>(s: &Site<'_, '_, 'm>) -> Result<Array<'m>> {
    let (blocks, dims, sizes) = (s.input(0)?, s.shape(1)?, s.shape(2)?);
    ensure(dims.len() == sizes.len() && !dims.is_empty(), "the image and the block must have one rank")?;
    let ([batch, rows, _], window) = (dims_of(blocks)?, s.stated_window(&sizes)?);
    let padded = izip!(&window, &dims).map(|(it, &size)| it.padding.applied_to(size)).collect::<Result<Vec<_>>>()?;
    let steps = izip!(&window, &padded).map(|(it, &size)| it.positions(size)).collect::<Result<Vec<_>>>()?;
    let (planes, list) = ([batch, s.share(rows, product(&sizes)?)?], [sizes, steps].concat());
    let coordinate = |(axis, window): (usize, &Window)| {
        s.compute(&list, Element::S64, &[], |generic, _| {
            Ok(counter(generic, axis) * window.dilation + counter(generic, dims.len() + axis) * window.stride)
        })
    };
    let starts: Vec<_> = window.iter().enumerate().map(coordinate).try_collect()?;
    // The scatter moves whole vectors, which run over the batch and the channels.
    let updates = s.reshape(blocks, &[&planes[..], &list].concat())?;
    let updates = s.ops.transpose(updates, &(2..updates.rank()).chain(0..2).collect_vec())?;
    let sums = s.scatter(s.filled(&[&padded[..], &planes].concat(), blocks.element, 0.0)?, &starts, updates, "add")?;
    let image = s.ops.transpose(sums, &(dims.len()..sums.rank()).chain(0..dims.len()).collect_vec())?;
    izip!(2.., &window, dims)
        .try_fold(image, |image, (axis, it, size)| s.part(image, axis, it.padding.low, (Size(size) + it.padding.low).0))
}
