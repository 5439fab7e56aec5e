//! Ops that make constants and shapes, or only move elements.

use itertools::{Itertools, izip};
use ropt_dialects::shapes::{self, at_least};
use ropt_ir::{AffineExpr, Dense, Error, Number, Result, Size};

use super::Site;
use super::algebra::{product, spliced};
use super::site::{axes_in, dims_of};
use super::table::Ops;
use super::table::Rule::{Many, One};
use crate::onnx::model::Attribute;
use crate::ops::{Array, ArrayShape, Element, Level, Padding, distinct_dims, ensure, scalar, size_as};

pub const OPS: Ops = &[
    ("Constant", "value value_float value_floats value_int value_ints", One(constant)),
    ("ConstantOfShape", "value", One(constant_of_shape)),
    ("Shape", "start end", One(shape)),
    ("Size", "", One(|s| s.list(&[product(&s.input(0)?.dims())?], &[], Element::S64))),
    ("Range", "stash_type", One(range)),
    ("EyeLike", "dtype k", One(eye)),
    ("Reshape", "allowzero", One(reshape)),
    ("Flatten", "axis", One(|s| flatten(s, s.input(0)?, s.int("axis", 1)?))),
    ("Squeeze", "axes", One(squeeze)),
    ("Unsqueeze", "axes", One(unsqueeze)),
    ("Transpose", "perm", One(transpose)),
    ("Expand", "", One(|s| s.broadcast(s.input(0)?, &s.broadcast_shape([s.input(0)?.dims(), s.shape(1)?])))),
    ("Tile", "", One(tile)),
    ("Concat", "axis", One(|s| s.ops.concatenate(&s.all()?, s.axis(None, s.input(0)?.rank())?))),
    ("Split", "axis split num_outputs", Many(split)),
    ("Slice", "starts ends axes", One(slice)),
    ("Pad", "mode pads value", One(pad)),
    ("CenterCropPad", "axes", One(center)),
    ("DepthToSpace SpaceToDepth", "blocksize mode", One(move_blocks)),
    ("Trilu", "upper", One(triangle)),
];

fn constant<'m>(s: &Site<'_, '_, 'm>) -> Result<Array<'m>> {
    let float = |&number: &f32| Number::float(Element::F32.scalar, number.into());
    let int = |&number: &i64| Number::int(Element::S64.scalar, number);
    let (element, numbers, is_list): (_, Vec<Number>, _) = match s.attributes[..] {
        [(_, Attribute::Tensor(tensor))] => return Ok(s.importer.constant(s.ops.b, tensor)),
        [(_, Attribute::Float(number))] => (Element::F32, vec![float(number)], false),
        [(_, Attribute::Int(number))] => (Element::S64, vec![int(number)], false),
        [(_, Attribute::Floats(numbers))] => (Element::F32, numbers.iter().map(float).collect(), true),
        [(_, Attribute::Ints(numbers))] => (Element::S64, numbers.iter().map(int).collect(), true),
        _ => return Err(Error::new("it must have one value")),
    };
    let shape = ArrayShape { element, dims: Vec::from_iter(is_list.then_some(numbers.len() as i64)) };
    Ok(match numbers.is_empty() {
        true => s.ops.empty(&shape.dims, element),
        false => s.ops.constant(&shape, &Dense::new(element.scalar, numbers), Level::Tensors),
    })
}

fn constant_of_shape<'m>(s: &Site<'_, '_, 'm>) -> Result<Array<'m>> {
    match s.attribute("value") {
        Some(_) => s.broadcast(s.reshape(constant(s)?, &[])?, &s.shape(0)?),
        None => s.filled(&s.shape(0)?, Element::F32, 0.0),
    }
}

fn shape<'m>(s: &Site<'_, '_, 'm>) -> Result<Array<'m>> {
    let dims = s.input(0)?.dims();
    let rank = dims.len() as i64;
    let place = |name: &str, default: i64| {
        let at = if let Some(&Attribute::Int(at)) = s.attribute(name) { at } else { default };
        (if at < 0 { at + rank } else { at }).clamp(0, rank) as usize
    };
    let sizes = dims.get(place("start", 0)..place("end", rank)).unwrap_or_default();
    s.list(sizes, &[sizes.len() as i64], Element::S64)
}

fn range<'m>(s: &Site<'_, '_, 'm>) -> Result<Array<'m>> {
    let [start, limit, step] = s.first()?;
    let (element, first, step) = (start.element, s.reshape(start, &[])?, s.reshape(step, &[])?);
    ensure(limit.element == element && step.element == element, "the inputs must be of one type")?;
    let stride = s.known_number(step).ok_or_else(|| Site::depends_on_data(2))?;
    ensure(stride != 0.0, "the step cannot be 0")?;
    let distance = s.named("subtract", [limit, start])?;
    let count = match element.is_integer() {
        true => distance,
        false => s.ops.converted(s.named("ceil", [s.named("divide", [distance, step])?])?, Element::S64),
    };
    let count = s.known_sizes(count).and_then(|sizes| sizes.first()?.checked_add(0));
    let count = count.ok_or_else(|| Site::depends_on_data(1))?;
    let count =
        if element.is_integer() { (count * stride.signum() as i64).ceil_div(Size(s.size(2)?.abs())) } else { count };
    let wide = if element.scalar.is_half() { Element::F32 } else { element };
    s.compute(&[count.max(0).0], element, &[first, step], |generic, xs| {
        let [first, step] = [xs[0], xs[1]].map(|x| scalar::convert(x, element, wide));
        let position = scalar::convert(generic.index(0).resize(Element::S64.scalar), Element::S64, wide);
        Ok(scalar::convert(first + position * step, wide, element))
    })
}

fn eye<'m>(s: &Site<'_, '_, 'm>) -> Result<Array<'m>> {
    let (like, shift) = (s.input(0)?, s.int("k", 0)?);
    let element = s.element("dtype", like.element)?;
    s.compute(&dims_of::<2>(like)?, element, &[], |generic, _| {
        Ok(scalar::convert(scalar::to_pred((generic.index(0) + shift).eq(generic.index(1))), Element::PRED, element))
    })
}

fn reshape<'m>(s: &Site<'_, '_, 'm>) -> Result<Array<'m>> {
    let (input, mut dims) = (s.input(0)?, s.shape(1)?);
    if !s.flag("allowzero", false)? {
        izip!(&mut dims, input.dims()).filter(|(size, _)| **size == 0).for_each(|(size, own)| *size = own);
    }
    if let Some(rest) = dims.iter().position(|&size| size == -1) {
        let others = spliced(&dims, rest, &[]);
        s.check_dims(&others)?;
        let (count, others) = (product(&input.dims())?, product(&others)?);
        // The sizes that are given may be 0 in some calls, and still be a factor of the input's.
        let exact = Size(count).exact_div(others).filter(|_| others != 0);
        dims[rest] = exact.map_or_else(|| s.share(count, others), |size| Ok(size.0))?;
    }
    s.reshape(input, &dims)
}

/// A matrix whose rows run over the dimensions before `axis`.
pub fn flatten<'m>(s: &Site<'_, '_, 'm>, array: Array<'m>, axis: i64) -> Result<Array<'m>> {
    let dims = array.dims();
    let axis = if axis == dims.len() as i64 { dims.len() } else { super::site::axis_in(axis, dims.len())? };
    s.reshape(array, &[product(&dims[..axis])?, product(&dims[axis..])?])
}

fn squeeze<'m>(s: &Site<'_, '_, 'm>) -> Result<Array<'m>> {
    let (input, mut dims) = (s.input(0)?, s.input(0)?.dims());
    let mut axes = axes_in(&s.sizes(1, "axes")?, dims.len())?;
    if axes.is_empty() {
        // The rank must not depend on the sizes.
        let why = || "Squeeze without axes would remove an open dimension of size 1".to_owned();
        dims.iter().filter(|&&size| Size(size).is_open()).try_for_each(|&size| s.ops.order(2, size, why))?;
        axes = dims.iter().positions(|&size| size == 1).collect();
    }
    axes.iter().for_each(|&axis| dims[axis] = 1);
    let kept = izip!(0.., &dims).filter(|(dim, _)| !axes.contains(dim)).map(|(_, &size)| size).collect_vec();
    s.reshape(s.shaped(input, &dims)?, &kept)
}

fn unsqueeze<'m>(s: &Site<'_, '_, 'm>) -> Result<Array<'m>> {
    let (input, axes) = (s.input(0)?, s.sizes(1, "axes")?);
    s.check_dims(&vec![1; input.rank() + axes.len()])?;
    Ok(s.with_unit_axes(input, &axes_in(&axes, input.rank() + axes.len())?))
}

fn transpose<'m>(s: &Site<'_, '_, 'm>) -> Result<Array<'m>> {
    let (input, order) = (s.input(0)?, s.ints("perm")?);
    let order = if order.is_empty() { (0..input.rank() as i64).rev().collect() } else { order };
    s.ops.transpose(input, &distinct_dims("perm", &order, input.rank())?)
}

fn tile<'m>(s: &Site<'_, '_, 'm>) -> Result<Array<'m>> {
    let (input, counts) = (s.input(0)?, s.shape(1)?);
    ensure(counts.len() == input.rank(), "there must be a count for each dimension")?;
    let copies = counts.iter().copied().interleave(input.dims()).collect_vec();
    s.check_dims(&copies)?;
    let index = (0..input.rank()).map(|dim| AffineExpr::dim(2 * dim + 1)).collect();
    s.reshape(s.ops.view(input, index, &copies), &copies.chunks(2).map(product).collect::<Result<Vec<_>>>()?)
}

/// The parts of these sizes along an axis.
pub fn cut<'m>(s: &Site<'_, '_, 'm>, array: Array<'m>, axis: usize, sizes: &[i64]) -> Result<Vec<Array<'m>>> {
    let mut end = Size(0);
    let part = |&size: &i64| {
        let start = end;
        end = end.checked_add(size).ok_or_else(|| Error::new("a size is too large"))?;
        s.part(array, axis, start.0, end.0)
    };
    let parts = sizes.iter().map(part).try_collect()?;
    s.ops.equate(&[end.0], &[array.dims()[axis]], || {
        format!("parts of {} do not make up {}", shapes::show(sizes), array.shape())
    })?;
    Ok(parts)
}

fn split<'m>(s: &Site<'_, '_, 'm>) -> Result<Vec<Array<'m>>> {
    let (input, mut sizes, count) = (s.input(0)?, s.sizes(1, "split")?, s.node.outputs.len().max(1));
    let axis = s.axis(0, input.rank())?;
    if sizes.is_empty() {
        ensure(s.int("num_outputs", count as i64)? == count as i64, "num_outputs must be the number of outputs")?;
        let whole = Size(input.dims()[axis]);
        let end = |part: usize| (whole.ceil_div(count as i64) * part as i64).min(whole);
        sizes = (0..count).map(|part| (end(part + 1) - end(part)).0).collect();
    }
    cut(s, input, axis, &sizes)
}

/// A position that counts from the end if it is negative, within `least..=size + beyond`.
fn clamped(position: Size, size: i64, least: i64, beyond: i64) -> Result<Size> {
    let (least, greatest) = (Size(least), Size(size) + beyond);
    // Exporters write "to the end" as a huge number, which no size reaches.
    let limit = i64::from(i32::MAX).max(Size(size).constant().unwrap_or(0));
    let from_start = match position.constant() {
        Some(number) if number >= limit => Some(Size(size)),
        Some(number) if number <= -limit => Some(least),
        _ => at_least(position, Size(0)).and_then(|it| shapes::select(it, Some(position), position.checked_add(size))),
    };
    Ok(from_start.ok_or_else(|| Error::new("a size is too large"))?.max(least).min(greatest))
}

fn slice<'m>(s: &Site<'_, '_, 'm>) -> Result<Array<'m>> {
    let (mut array, dims) = (s.input(0)?, s.input(0)?.dims());
    let (starts, ends) = (s.unbounded_sizes(1, "starts")?, s.unbounded_sizes(2, "ends")?);
    let axes = Some(s.sizes(3, "axes")?).filter(|axes| !axes.is_empty()).unwrap_or((0..starts.len() as i64).collect());
    let steps = Some(s.unbounded_sizes(4, "")?).filter(|it| !it.is_empty()).unwrap_or(vec![Size(1); starts.len()]);
    let fits = [ends.len(), axes.len(), steps.len()] == [starts.len(); 3];
    ensure(fits, "there must be a start, an end and a step for each axis")?;
    let mut ranges = dims.iter().map(|&size| [0, size, 1]).collect_vec();
    for (axis, start, end, step) in izip!(axes_in(&axes, dims.len())?, starts, ends, steps) {
        let step = step
            .constant()
            .filter(|&step| step != 0)
            .ok_or_else(|| Error::new("a step must be a constant other than 0"))?;
        let (size, stride) = (dims[axis], step.abs().min(1 << 40));
        let (first, limit) = if step > 0 {
            (clamped(start, size, 0, 0)?, clamped(end, size, 0, 0)?)
        } else {
            array = s.ops.reverse(array, &[axis]);
            (Size(size) - 1 - clamped(start, size, 0, -1)?, Size(size) - 1 - clamped(end, size, -1, -1)?)
        };
        ranges[axis] = [first.0, limit.max(first).0, stride];
    }
    s.ops.slice(array, &ranges)
}

fn pad<'m>(s: &Site<'_, '_, 'm>) -> Result<Array<'m>> {
    let (input, widths, axes) = (s.input(0)?, s.sizes(1, "pads")?, s.sizes(3, "")?);
    let axes = if s.optional(3)?.is_some() { axes_in(&axes, input.rank())? } else { (0..input.rank()).collect() };
    ensure(widths.len() == 2 * axes.len(), "there must be two widths for each axis")?;
    let mut padding = vec![Padding::default(); input.rank()];
    izip!(&axes, &widths, &widths[axes.len()..])
        .for_each(|(&axis, &low, &high)| padding[axis] = Padding { low, high, interior: 0 });
    let mode = s.choice("mode", &["constant", "edge", "reflect", "wrap"])?;
    if mode == "constant" {
        let given = s.optional(2)?.filter(|fill| !fill.dims().contains(&0));
        let fill =
            given.map_or_else(|| s.filled(&[], input.element, s.float("value", 0.0)?), |it| s.reshape(it, &[]))?;
        return s.ops.pad(input, fill, &padding);
    }
    let mut padded = izip!(0.., padding).filter(|(_, it)| (it.low, it.high) != (0, 0));
    padded.try_fold(input, |array, (axis, Padding { low, high, .. })| {
        // Negative widths cut the array first.
        let array = s.part(array, axis, (-Size(low)).max(0).0, (Size(array.dims()[axis]) + Size(high).min(0)).0)?;
        let (size, low, high) = (array.dims()[axis], Size(low).max(0), Size(high).max(0));
        let sources = s.compute(&[(low + size + high).0], Element::S64, &[], |generic, _| {
            let number = |size: Size| size_as(generic.body, size.0, Element::S64.scalar);
            let at = generic.index(0).resize(Element::S64.scalar) - number(low);
            let wrapped = |period: Size| (at % number(period.max(1)) + number(period.max(1))) % number(period.max(1));
            Ok(match mode {
                "edge" => at,
                "wrap" => wrapped(Size(size)),
                _ => number(Size(size) - 1) - (wrapped(Size(size) * 2 - 2) - number(Size(size) - 1)).abs(),
            })
        })?;
        s.take(array, axis, sources)
    })
}

fn center<'m>(s: &Site<'_, '_, 'm>) -> Result<Array<'m>> {
    let (input, sizes, axes) = (s.input(0)?, s.shape(1)?, s.ints("axes")?);
    let axes = if axes.is_empty() { (0..input.rank()).collect() } else { axes_in(&axes, input.rank())? };
    ensure(axes.len() == sizes.len(), "there must be a size for each axis")?;
    let mut padding = vec![Padding::default(); input.rank()];
    for (axis, size) in izip!(axes, sizes) {
        let growth = Size(size) - input.dims()[axis];
        let low = shapes::divide(growth, Size(2)).ok_or_else(|| Error::new("a size is too large"))?;
        padding[axis] = Padding { low: low.0, high: (growth - low).0, interior: 0 };
    }
    s.ops.pad(input, s.filled(&[], input.element, 0.0)?, &padding)
}

fn move_blocks<'m>(s: &Site<'_, '_, 'm>) -> Result<Array<'m>> {
    let (input, block) = (s.input(0)?, s.int("blocksize", None)?);
    let ([batch, channels, height, width], area) = (dims_of(input)?, product(&[block, block])?);
    // For each dimension of [batch, channel, row, block row, column, block column], its place in the deep form.
    let order = if s.choice("mode", &["DCR", "CRD"])? == "DCR" { [0, 3, 4, 1, 5, 2] } else { [0, 1, 4, 2, 5, 3] };
    if s.op() == "SpaceToDepth" {
        let (rows, columns) = (s.share(height, block)?, s.share(width, block)?);
        let blocks = s.reshape(input, &[batch, channels, rows, block, columns, block])?;
        let deep = s.ops.transpose(blocks, &crate::ops::inverse(&order))?;
        return s.reshape(deep, &[batch, product(&[channels, area])?, rows, columns]);
    }
    let flat = [batch, s.share(channels, area)?, height, block, width, block];
    let deep = s.reshape(input, &crate::ops::inverse(&order).into_iter().map(|dim| flat[dim]).collect_vec())?;
    s.reshape(s.ops.transpose(deep, &order)?, &[batch, flat[1], product(&flat[2..4])?, product(&flat[4..])?])
}

fn triangle<'m>(s: &Site<'_, '_, 'm>) -> Result<Array<'m>> {
    let (input, is_upper) = (s.input(0)?, s.flag("upper", true)?);
    let row = input.rank().checked_sub(2).ok_or_else(|| Error::new("the input must have rank 2 or more"))?;
    let shift = s.optional(1)?.map_or_else(|| s.filled(&[], Element::S64, 0.0), |shift| s.reshape(shift, &[]))?;
    s.compute(&input.dims(), input.element, &[input, s.ops.converted(shift, Element::S64)], |generic, xs| {
        let diagonal = (generic.index(row + 1) - generic.index(row)).resize(Element::S64.scalar);
        Ok((if is_upper { diagonal.ge(xs[1]) } else { diagonal.le(xs[1]) }).select(xs[0], 0))
    })
}
