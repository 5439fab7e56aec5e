//! Gathers and scatters. An index that is outside its array fails the call, as the standard says.

use itertools::{Itertools, izip};
use ropt_dialects::arith::Expr;
use ropt_dialects::linalg::Generic;
use ropt_dialects::{status, tensor};
use ropt_ir::{Builder, Error, Result, Scalar, Size};

use super::Site;
use super::algebra::spliced;
use super::site::axis_in;
use super::table::Ops;
use super::table::Rule::One;
use crate::ops::{Array, Element, Elementwise, IndexDims, ensure, scalar, size_as};

pub const OPS: Ops = &[
    ("Gather", "axis", One(gather)),
    ("GatherElements", "axis", One(gather_elements)),
    ("GatherND", "batch_dims", One(gather_nd)),
    ("Scatter ScatterElements", "axis reduction", One(scatter_elements)),
    ("ScatterND", "reduction", One(scatter_nd)),
    ("TensorScatter", "axis mode", One(update_cache)),
    ("OneHot", "axis", One(one_hot)),
    ("ReverseSequence", "batch_axis time_axis", One(reverse_sequence)),
];

/// The index of a loop, as an `i64`.
pub fn counter<'m>(generic: &Generic<'m>, dim: usize) -> Expr<'m> {
    generic.index(dim).resize(Scalar::I64)
}

/// A size as an `i64`.
pub fn long(b: Builder, size: impl Into<Size>) -> Expr {
    size_as(b, size.into().0, Scalar::I64)
}

/// An element of an array that is not empty. Each coordinate is a loop's own index, or an `i64` that is then clamped.
pub fn element_at<'m>(b: Builder<'m>, array: Array<'m>, index: impl IntoIterator<Item = Expr<'m>>) -> Expr<'m> {
    let inside = |(at, size): (Expr<'m>, i64)| match at.element() {
        Scalar::Index => at.value(),
        _ => at.max(0).min(long(b, Size(size) - 1)).resize(Scalar::Index).value(),
    };
    Expr::new(b, tensor::extract(b, array.value, &izip!(index, array.dims()).map(inside).collect_vec()))
}

impl<'m> Site<'_, '_, 'm> {
    /// Fails the call unless all elements of an array of `pred` are true.
    pub fn assert(&self, holds: Array<'m>, problem: &str) -> Result<()> {
        let all = self.reduce("minimum", holds, &(0..holds.rank()).collect_vec(), false)?;
        if self.known_number(all) != Some(1.0) {
            let message = format!("{}: {problem}", self.node.title());
            status::assert(Expr::new(self.ops.b, tensor::extract(self.ops.b, all.value, &[])).ne(0), &message);
        }
        Ok(())
    }

    /// Indices into a dimension of this size as `s64`, checked, and with the negative ones counted from the end.
    pub fn indices(&self, indices: Array<'m>, size: i64) -> Result<Array<'m>> {
        ensure(indices.element.is_integer(), "indices must be integers")?;
        let indices = self.ops.converted(indices, Element::S64);
        let is_inside = |at: Expr<'m>| at.ge(long(at.builder(), -Size(size))) & at.lt(long(at.builder(), size));
        match self.known_sizes(indices).filter(|known| known.iter().all(|at| at.checked_add(0).is_some())) {
            Some(known) => known.into_iter().try_for_each(|at| {
                let why = || format!("the index {at} is outside a dimension of size {}", Size(size));
                self.ops.order((-at).0, size, why).and(self.ops.order((at + 1).0, size, why))
            })?,
            None => {
                let holds = self.map([indices], Element::PRED, |[at]| scalar::to_pred(is_inside(at)))?;
                self.assert(holds, &format!("an index is outside a dimension of size {}", Size(size)))?;
            }
        }
        self.map([indices], Element::S64, |[at]| at.unless(at.lt(0), at + long(at.builder(), size)))
    }

    /// An array of elements of `source`. `place` gives the [index](element_at) of each.
    pub fn look_up(
        &self,
        source: Array<'m>,
        dims: &[i64],
        operands: &[Array<'m>],
        place: impl Fn(&Generic<'m>, &[Expr<'m>]) -> Vec<Expr<'m>>,
    ) -> Result<Array<'m>> {
        self.compute(dims, source.element, operands, |generic, xs| {
            Ok(element_at(generic.body, source, place(generic, xs)))
        })
    }

    /// Requires that there is something to look up along an axis, unless there are no indices.
    pub fn require_elements(&self, source: Array<'m>, axis: usize, indices: Array<'m>) -> Result<()> {
        let why = || format!("{} has no elements to look up", source.shape());
        if indices.dims().contains(&0) { Ok(()) } else { self.ops.order(1, source.dims()[axis], why) }
    }

    /// NumPy's `take`, for `s64` indices, which are clamped.
    pub fn take(&self, source: Array<'m>, axis: usize, indices: Array<'m>) -> Result<Array<'m>> {
        self.require_elements(source, axis, indices)?;
        let (dims, after) = (spliced(&source.dims(), axis, &indices.dims()), axis + indices.rank());
        let indices = self.with_unit_axes(indices, &(indices.rank()..dims.len() - axis).collect_vec());
        self.look_up(source, &dims, &[indices], |generic, xs| {
            let loops = |range: std::ops::Range<usize>| range.map(|dim| generic.index(dim)).collect_vec();
            [loops(0..axis), vec![xs[0]], loops(after..dims.len())].concat()
        })
    }

    /// NumPy's `take_along_axis`, for `s64` indices, which are clamped.
    pub fn take_along(&self, source: Array<'m>, axis: usize, indices: Array<'m>) -> Result<Array<'m>> {
        self.require_fit(indices, source, axis)?;
        self.require_elements(source, axis, indices)?;
        self.look_up(source, &indices.dims(), &[indices], |generic, xs| {
            (0..source.rank()).map(|dim| if dim == axis { xs[0] } else { generic.index(dim) }).collect()
        })
    }

    /// Requires `part` to be no larger than `whole` in each dimension but `axis`.
    fn require_fit(&self, part: Array<'m>, whole: Array<'m>, axis: usize) -> Result<()> {
        let why = || format!("{} does not fit in {}", part.shape(), whole.shape());
        ensure(part.rank() == whole.rank(), why())?;
        let mut others = izip!(0.., part.dims(), whole.dims()).filter(|(dim, ..)| *dim != axis);
        others.try_for_each(|(_, own, size)| self.ops.order(own, size, why))
    }

    /// Combines each of `updates` with the element or the slice of `target` whose first coordinates `starts` give.
    pub fn scatter(
        &self,
        target: Array<'m>,
        starts: &[Array<'m>],
        updates: Array<'m>,
        reduction: &str,
    ) -> Result<Array<'m>> {
        ensure(target.element == updates.element, "the updates must have the type of the data")?;
        let (list, count) = (starts[0].rank(), starts.len());
        let updates = self.shaped(updates, &[&starts[0].dims(), &target.dims()[count..]].concat())?;
        let vectors =
            self.ops.concatenate(&starts.iter().map(|&it| self.with_unit_axes(it, &[list])).collect_vec(), list)?;
        let (within, first) = ((list..updates.rank()).collect(), (0..count).collect_vec());
        let (collapsed, [batching, index_batching]) = (first.clone(), Default::default());
        let numbers = IndexDims { within, collapsed, started: first, batching, index_batching, vector_dim: list };
        let results = self.ops.scatter(&[target], vectors, &[updates], &numbers, &|b, pair| {
            let name = match reduction {
                "none" => return Ok(vec![pair[1]]),
                "add" => "add",
                "mul" => "multiply",
                "max" => "maximum",
                _ => "minimum",
            };
            Ok(vec![scalar::apply(b, Elementwise::Named(name), pair)?])
        });
        Ok(results?[0])
    }

    /// [`Site::scatter`] by the node's `reduction`.
    fn scatter_as_stated(&self, starts: &[Array<'m>], updates: Array<'m>) -> Result<Array<'m>> {
        let (target, reduction) =
            (self.input(0)?, self.choice("reduction", &["none", "add", "mul", "max", "min", "mean"])?);
        if reduction != "mean" {
            return self.scatter(target, starts, updates, reduction);
        }
        let [wide, updates] = [self.widened(target)?, self.widened(updates)?];
        let ones = |like: Array<'m>| self.filled(&like.dims(), Element::S64, 1.0);
        let counts = self.scatter(ones(target)?, starts, ones(updates)?, "add")?;
        let means = self.math([self.scatter(wide, starts, updates, "add")?, counts], |[sum, count]| sum / count)?;
        Ok(self.ops.converted(means, target.element))
    }

    /// The checked components of index vectors, which are for the dimensions of the first input from `first` on.
    fn components(&self, vectors: Array<'m>, first: usize) -> Result<Vec<Array<'m>>> {
        let (dims, last) = (self.input(0)?.dims(), axis_in(-1, vectors.rank())?);
        let count = usize::try_from(vectors.dims()[last]).ok().filter(|&count| count >= 1 && first <= last);
        let sizes = count.and_then(|count| dims.get(first..first + count));
        let sizes = sizes.ok_or_else(|| Error::new(format!("{} are no indices into the data", vectors.shape())))?;
        izip!(0.., sizes).map(|(at, &size)| self.indices(self.item(vectors, last, at)?, size)).collect()
    }
}

fn gather<'m>(s: &Site<'_, '_, 'm>) -> Result<Array<'m>> {
    let [data, indices] = s.first()?;
    let axis = s.axis(0, data.rank())?;
    let indices = s.indices(indices, data.dims()[axis])?;
    match s.known_sizes(indices).as_deref() {
        Some(&[only]) if only.checked_add(0).is_some() && Size(0).is_at_most(only) => {
            s.reshape(s.item(data, axis, only.0)?, &spliced(&data.dims(), axis, &indices.dims()))
        }
        _ => s.take(data, axis, indices),
    }
}

fn gather_elements<'m>(s: &Site<'_, '_, 'm>) -> Result<Array<'m>> {
    let [data, indices] = s.first()?;
    let axis = s.axis(0, data.rank())?;
    s.take_along(data, axis, s.indices(indices, data.dims()[axis])?)
}

fn gather_nd<'m>(s: &Site<'_, '_, 'm>) -> Result<Array<'m>> {
    let ([data, vectors], batch) = (s.first()?, s.int("batch_dims", 0)?.unsigned_abs() as usize);
    let starts = s.components(vectors, batch)?;
    let (list, rest) = (starts[0].dims(), &data.dims()[batch + starts.len()..]);
    s.ops.equate(&list[..batch], &data.dims()[..batch], || "the batch dimensions must be equal".into())?;
    (batch..batch + starts.len()).try_for_each(|axis| s.require_elements(data, axis, vectors))?;
    let (dims, within) = ([&list, rest].concat(), (list.len()..list.len() + rest.len()).collect_vec());
    let starts = starts.iter().map(|&start| s.with_unit_axes(start, &within)).collect_vec();
    s.look_up(data, &dims, &starts, |generic, xs| {
        let (before, after) = ((0..batch).map(|dim| generic.index(dim)), within.iter().map(|&dim| generic.index(dim)));
        before.chain(xs.iter().copied()).chain(after).collect()
    })
}

/// For each element of `indices`, its own index with the coordinate along `axis` replaced by its value.
fn places<'m>(s: &Site<'_, '_, 'm>, indices: Array<'m>, axis: usize, count: usize) -> Vec<Array<'m>> {
    (0..count).map(|dim| if dim == axis { indices } else { s.ops.iota(&indices.dims(), dim, Element::S64) }).collect()
}

fn scatter_elements<'m>(s: &Site<'_, '_, 'm>) -> Result<Array<'m>> {
    let [data, indices, updates] = s.first()?;
    let axis = s.axis(0, data.rank())?;
    s.require_fit(indices, data, axis)?;
    s.scatter_as_stated(&places(s, s.indices(indices, data.dims()[axis])?, axis, data.rank()), updates)
}

fn scatter_nd<'m>(s: &Site<'_, '_, 'm>) -> Result<Array<'m>> {
    s.scatter_as_stated(&s.components(s.input(1)?, 0)?, s.input(2)?)
}

fn update_cache<'m>(s: &Site<'_, '_, 'm>) -> Result<Array<'m>> {
    let [cache, update] = s.first()?;
    let axis = s.axis(-2, cache.rank())?;
    s.require_fit(update, cache, axis)?;
    let (list, size) = (&update.dims()[..=axis], cache.dims()[axis]);
    let starts = s.optional(2)?.map_or_else(|| s.filled(&list[..1], Element::S64, 0.0), Ok)?;
    let starts = s.along(s.ops.converted(starts, Element::S64), s.ops.empty(list, Element::S64), 0)?;
    let wraps = s.choice("mode", &["linear", "circular"])? == "circular";
    let rows = s.compute(list, Element::S64, &[starts], |generic, xs| {
        let row = xs[0] + counter(generic, axis);
        Ok(if wraps { row % long(generic.body, Size(size).max(1)) } else { row })
    })?;
    s.scatter(cache, &places(s, s.indices(rows, size)?, axis, axis + 1), update, "none")
}

fn one_hot<'m>(s: &Site<'_, '_, 'm>) -> Result<Array<'m>> {
    let [indices, depth, values] = s.first()?;
    let depth = s.known_sizes(s.ops.converted(depth, Element::S64)).and_then(|sizes| sizes.first()?.checked_add(0));
    let (depth, axis) = (depth.ok_or_else(|| Site::depends_on_data(1))?, s.axis(-1, indices.rank() + 1)?);
    let (indices, values) =
        (s.with_unit_axes(s.ops.converted(indices, Element::S64), &[axis]), s.shaped(values, &[2])?);
    let operands = [indices, s.item(values, 0, 0)?, s.item(values, 0, 1)?];
    s.compute(&spliced(&indices.dims(), axis, &[depth.0]), values.element, &operands, |generic, xs| {
        let at = xs[0].unless(xs[0].lt(0), xs[0] + long(generic.body, depth));
        Ok(at.eq(counter(generic, axis)).select(xs[2], xs[1]))
    })
}

/// The array with the first `lengths` steps of each sequence of a batch reversed.
pub fn reversed_up_to<'m>(
    s: &Site<'_, '_, 'm>,
    array: Array<'m>,
    lengths: Array<'m>,
    [time, batch]: [usize; 2],
) -> Result<Array<'m>> {
    let lengths = s.along(s.ops.converted(lengths, Element::S64), array, batch)?;
    s.look_up(array, &array.dims(), &[lengths], |generic, xs| {
        let step = counter(generic, time);
        let source = step.unless(step.lt(xs[0]), xs[0] - 1 - step);
        (0..array.rank()).map(|dim| if dim == time { source } else { generic.index(dim) }).collect()
    })
}

fn reverse_sequence<'m>(s: &Site<'_, '_, 'm>) -> Result<Array<'m>> {
    let [input, lengths] = s.first()?;
    let axes = [axis_in(s.int("time_axis", 0)?, input.rank())?, axis_in(s.int("batch_axis", 1)?, input.rank())?];
    reversed_up_to(s, input, s.indices(lengths, (Size(input.dims()[axes[0]]) + 1).0)?, axes)
}
