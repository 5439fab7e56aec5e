//! Delinearisation: from row-major positions back to indices.

use itertools::{Itertools, izip};
use ropt_ir::{AffineExpr, Interval};

/// An index whose row-major position is `position`, and which stays as near to the middle of each dimension as it can.
pub(super) fn split(position: &AffineExpr, dims: &[i64], ranges: &[Interval]) -> Vec<AffineExpr> {
    let mut rest = position.clone();
    let mut index = vec![AffineExpr::default(); dims.len()];
    let outermost = dims.iter().position(|&size| size > 1).unwrap_or(0);
    for (dim, &size) in dims.iter().enumerate().skip(outermost + 1).rev() {
        let own = rest.terms().iter().filter(|(_, coefficient)| coefficient % size != 0);
        let own = own.fold(AffineExpr::default(), |sum, (atom, coefficient)| {
            sum + AffineExpr::from(atom.clone()) * *coefficient
        });
        let Interval { min, max } = own.bounds(ranges);
        let centred = (size - 1 - min - max).div_euclid(2);
        let offset = rest.offset() - (rest.offset() - centred + (size - 1) / 2).div_euclid(size) * size;
        index[dim] = own + offset;
        rest = (rest - index[dim].clone()).floor_div(size);
    }
    if let Some(first) = index.get_mut(outermost) {
        *first = rest;
    }
    index
}

pub(super) fn is_inside(index: &[AffineExpr], dims: &[i64], ranges: &[Interval]) -> bool {
    izip!(index, dims).all(|(expr, &size)| expr.bounds(ranges).min >= 0 && expr.bounds(ranges).max < size)
}

/// The elements that a statement writes, as a strided box in some shape of the array.
pub(super) struct Region {
    pub shape: Vec<i64>,
    pub offsets: Vec<i64>,
    pub sizes: Vec<i64>,
    pub strides: Vec<i64>,
    /// For each dimension, the loop that runs along it, and whether it runs backwards.
    pub loops: Vec<Option<(usize, bool)>>,
}

impl Region {
    pub fn of(position: &AffineExpr, dims: &[i64], loop_sizes: &[i64]) -> Option<Self> {
        Self::within(position, dims.to_vec(), loop_sizes).or_else(|| {
            // A shape with a dimension for each loop.
            let strides = position.terms().iter().map(|(_, stride)| stride.abs()).sorted().rev();
            let strides = [dims.iter().product()].into_iter().chain(strides).chain([1]).dedup().tuple_windows();
            let shape = strides.map(|(outer, inner): (i64, i64)| (outer % inner == 0).then_some(outer / inner));
            Self::within(position, shape.collect::<Option<_>>()?, loop_sizes)
        })
    }

    fn within(position: &AffineExpr, shape: Vec<i64>, loop_sizes: &[i64]) -> Option<Self> {
        let ranges = Interval::of_shape(loop_sizes);
        let index = Some(split(position, &shape, &ranges)).filter(|index| is_inside(index, &shape, &ranges))?;
        let mut region = Self { shape, offsets: vec![], sizes: vec![], strides: vec![], loops: vec![] };
        for expr in index {
            let of = expr.used_dims().into_iter().at_most_one().ok()?;
            let stride = of.map_or(Some(1), |of| expr.stride(of))?;
            region.offsets.push(expr.bounds(&ranges).min);
            region.sizes.push(of.map_or(1, |of| loop_sizes[of]));
            region.strides.push(stride.abs());
            region.loops.push(of.map(|of| (of, stride < 0)));
        }
        Some(region)
    }
}

/// Recovers the loop nest that enumerates a list of points. Returns each loop's size and how far one step moves a
/// point, outermost first.
pub(super) fn lattice(points: &[Vec<i64>]) -> Option<Vec<(i64, Vec<i64>)>> {
    let (mut points, mut loops) = (points.iter().collect_vec(), Vec::new());
    while points.len() > 1 {
        let mut steps =
            points.iter().tuple_windows().map(|(from, to)| izip!(*from, *to).map(|(from, to)| to - from).collect_vec());
        let step = steps.next()?;
        let size = 2 + steps.take_while(|other| *other == step).count();
        (points.len() % size == 0).then(|| loops.insert(0, (size as i64, step)))?;
        points = points.into_iter().step_by(size).collect();
    }
    Some(loops)
}
