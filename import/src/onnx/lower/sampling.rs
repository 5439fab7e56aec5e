//! Sampling an image at given points, whose coordinates run from -1 to 1 and have the last axis first.

use itertools::{Itertools, izip};
use ropt_dialects::arith::{Expr, ScalarOp};
use ropt_ir::{Result, Size};

use super::Site;
use super::convolutions::spatial_dims;
use super::indexing::{counter, element_at, long};
use super::resize::cubic;
use super::table::Ops;
use super::table::Rule::One;
use crate::ops::{Array, Element, ensure, scalar};

pub const OPS: Ops = &[
    ("AffineGrid", "align_corners", One(affine_grid)),
    ("GridSample", "align_corners mode padding_mode", One(sample)),
];

fn affine_grid<'m>(s: &Site<'_, '_, 'm>) -> Result<Array<'m>> {
    let (shape, aligns) = (s.shape(1)?, s.flag("align_corners", false)?);
    ensure(matches!(shape.len(), 4 | 5), "the size must have 4 or 5 dimensions")?;
    let (dims, rank) = (&shape[2..], shape.len() - 2);
    let matrices = s.shaped(s.widened(s.input(0)?)?, &[shape[0], rank as i64, rank as i64 + 1])?;
    // Each point has its coordinates, and then a 1.
    let points = s.compute(&[dims, &[rank as i64 + 1]].concat(), matrices.element, &[], |generic, _| {
        let float = |x: Expr<'m>| scalar::convert(x, Element::S64, matrices.element);
        Ok((0..rank).fold(float(long(generic.body, 1)), |other, axis| {
            let (at, size) = (float(counter(generic, axis)), float(long(generic.body, dims[axis])));
            let own = if aligns { at * 2 / (size - 1).max(1) - 1 } else { (at * 2 + 1) / size - 1 };
            other.unless(counter(generic, rank).eq((rank - 1 - axis) as i64), own)
        }))
    })?;
    let grid = s.einsum(if rank == 2 { "nij,hwj->nhwi" } else { "nij,dhwj->ndhwi" }, matrices, points)?;
    Ok(s.ops.converted(grid, s.input(0)?.element))
}

/// Mirrors a coordinate at `low` and `high` until it lies between them.
fn reflected<'m>(x: Expr<'m>, low: Expr<'m>, high: Expr<'m>) -> Expr<'m> {
    let span = high - low;
    let inside = high - ((x - low).abs() % (span * 2) - span).abs();
    span.gt(0).select(inside, low)
}

fn sample<'m>(s: &Site<'_, '_, 'm>) -> Result<Array<'m>> {
    let (image, grid, aligns) = (s.input(0)?, s.widened(s.input(1)?)?, s.flag("align_corners", false)?);
    let (sizes, wide) = (spatial_dims(image)?, grid.element);
    ensure(grid.rank() == image.rank() && sizes.len() <= 3, "the grid must have the image's rank, which is at most 5")?;
    let (last, points) = (grid.rank() - 1, &grid.dims()[1..grid.rank() - 1]);
    let grid = s.shaped(grid, &[&image.dims()[..1], points, &[sizes.len() as i64]].concat())?;
    (2..image.rank()).try_for_each(|axis| s.require_elements(image, axis, grid))?;
    let coordinate = |at: usize| Ok(s.with_unit_axes(s.item(grid, last, at as i64)?, &[1]));
    let coordinates = (0..sizes.len()).rev().map(coordinate).collect::<Result<Vec<_>>>()?;
    let mode = s.choice("mode", &["linear", "bilinear", "nearest", "cubic", "bicubic"])?.trim_start_matches("bi");
    let padding = s.choice("padding_mode", &["zeros", "border", "reflection"])?;

    s.compute(&[&image.dims()[..2], points].concat(), image.element, &coordinates, |generic, coordinates| {
        let b = generic.body;
        // For one axis, the place and the weight of each neighbour.
        let taps = |(&x, &size): (&Expr<'m>, &i64)| {
            let last = scalar::convert(long(b, Size(size) - 1), Element::S64, wide);
            let x = if aligns { (x + 1) * 0.5 * last } else { ((x + 1) * (last + 1) - 1) * 0.5 };
            let margin = if aligns { 0.0 } else { 0.5 };
            let inside = |x: Expr<'m>| match padding {
                "border" => x.max(0).min(last),
                "reflection" => reflected(x, x.constant(-margin), last + margin),
                _ => x,
            };
            let x = if mode == "cubic" { x } else { inside(x) };
            let offsets = [("nearest", 0..1), ("linear", 0..2), ("cubic", -1..3)].into_iter().find(|it| it.0 == mode);
            let tap = |offset: i64| {
                let place = x.unary(if mode == "nearest" { ScalarOp::RoundEven } else { ScalarOp::Floor }) + offset;
                let weight = match mode {
                    "nearest" => x.constant(1),
                    "linear" => -(place - x).abs() + 1,
                    _ => cubic((place - x).abs(), -0.75),
                };
                let counts = (padding == "zeros").then(|| place.ge(0) & place.le(last));
                (scalar::convert(inside(place), wide, Element::S64), weight, counts)
            };
            offsets.into_iter().flat_map(|(_, offsets)| offsets).map(tap).collect_vec()
        };
        let term = |taps: Vec<(Expr<'m>, Expr<'m>, Option<Expr<'m>>)>| {
            let index = [generic.index(0), generic.index(1)].into_iter().chain(taps.iter().map(|tap| tap.0));
            let value = scalar::convert(element_at(b, image, index), image.element, wide);
            let product = taps.iter().fold(value, |product, tap| product * tap.1);
            taps.iter().filter_map(|tap| tap.2).fold(product, |product, counts| counts.select(product, 0))
        };
        let terms = izip!(coordinates, &sizes).map(taps).multi_cartesian_product().map(term);
        Ok(scalar::convert(terms.reduce(|sum, term| sum + term).expect("there is a tap"), wide, image.element))
    })
}
