//! How the lanes of a vector lie in memory.

use ropt_ir::{AffineExpr, Interval};

/// Up to this stride, it is cheaper to load the gaps too and shuffle them away than to load each lane by itself.
pub(crate) const MAX_SHUFFLED_STRIDE: i64 = 4;
/// Up to this many vectors whose lanes take turns in memory are shuffled together, and not stored lane by lane.
pub(crate) const MAX_INTERLEAVED: i64 = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum LaneAccess {
    /// All lanes are one element.
    Uniform,
    Contiguous,
    /// The lanes are close together, or in reverse order.
    Strided(i64),
    /// Far apart, but the register tile is contiguous along this other loop: load along it, and transpose.
    Transposed(usize),
    Gathered,
}

impl LaneAccess {
    /// `stride` is from [`lane_stride`], and `counts` gives the register tile's size along each loop.
    pub fn of(position: &AffineExpr, stride: Option<i64>, lanes: i64, counts: impl Iterator<Item = i64>) -> Self {
        match stride {
            Some(0) => Self::Uniform,
            Some(1) => Self::Contiguous,
            Some(stride) if stride.abs() <= MAX_SHUFFLED_STRIDE => Self::Strided(stride),
            _ => {
                let is_square = |count: i64| lanes > 1 && lanes.count_ones() == 1 && count % lanes == 0;
                let across =
                    counts.enumerate().find(|&(dim, count)| is_square(count) && position.stride(dim) == Some(1));
                across.map_or(Self::Gathered, |(dim, _)| Self::Transposed(dim))
            }
        }
    }
}

/// How far `position` moves from one lane to the next, when loop `dim` runs in vectors that start at multiples of
/// `lanes`. A division in the position does no harm as long as no vector straddles one of its steps.
pub(crate) fn lane_stride(position: &AffineExpr, dim: usize, lanes: i64, loops: &[i64]) -> Option<i64> {
    position.stride(dim).or_else(|| {
        let (mut at, mut ranges) = (AffineExpr::dims(loops.len()), Interval::of_shape(loops));
        at[dim] = AffineExpr::dim(dim) * lanes + AffineExpr::dim(loops.len());
        ranges.push(Interval::below(lanes));
        position.compose(&at).simplified(&ranges).stride(loops.len())
    })
}
