//! Where tensors are in memory, and vector loads and stores at any stride.

use itertools::Itertools;
use ropt_dialects::vector;
use ropt_ir::{AffineExpr, Builder, Interval, Number, Scalar, Size, Type, Value};

use super::emitter::{Emitter, Position};

/// Where the elements of a tensor are.
#[derive(Clone)]
pub(super) enum Place<'m> {
    /// Nowhere: all are this number.
    Fill(Number),
    /// Element `i` is at `base + strides · i`.
    Memory { buffer: Value<'m>, base: AffineExpr, strides: Vec<i64> },
}

impl<'m> Place<'m> {
    /// The element at `index`, which is a function of loops of the given sizes.
    pub fn at(&self, index: &[AffineExpr], loops: &[i64]) -> Source<'m> {
        match self {
            Self::Fill(number) => Source::Fill(*number),
            Self::Memory { buffer, base, strides } => {
                let offset = index
                    .iter()
                    .zip(strides)
                    .fold(AffineExpr::default(), |sum, (at, &stride)| sum + at.clone() * stride);
                Source::Memory(Access {
                    buffer: *buffer,
                    base: base.clone(),
                    offset: offset.simplified(&Interval::of_shape(loops)),
                    panel: None,
                })
            }
        }
    }

    /// The place whose element `i` is this one's `i + shift`.
    pub fn shifted(&self, shift: &[i64]) -> Self {
        let Self::Memory { buffer, base, strides } = self.clone() else { return self.clone() };
        let base = shift.iter().zip(&strides).fold(base, |base, (&shift, &stride)| base + Size(shift) * stride);
        Self::Memory { buffer, base, strides }
    }
}

/// What a nest reads or writes at each point.
#[derive(Clone)]
pub(super) enum Source<'m> {
    Fill(Number),
    Memory(Access<'m>),
    /// This result of the reduction whose epilogue is being evaluated.
    Reduced(usize),
}

impl<'m> Source<'m> {
    /// Panics unless this is in memory, as all that is written must be.
    pub fn access(&self) -> &Access<'m> {
        let Self::Memory(access) = self else { panic!("a result has no buffer") };
        access
    }
}

/// An address that is a function of a nest's loops.
#[derive(Clone)]
pub(super) struct Access<'m> {
    pub buffer: Value<'m>,
    /// In terms of the function's variables.
    pub base: AffineExpr,
    /// In terms of the nest's loops.
    pub offset: AffineExpr,
    /// For a packed operand: a loop, and what the start of its panel is multiplied by and added.
    pub panel: Option<(usize, i64)>,
}

impl<'m> Access<'m> {
    pub fn element(&self) -> Scalar {
        self.buffer.ty().element().expect("a buffer has elements")
    }

    /// The distances to those of `reads` that are other channels of the same pixels, so that all can use the same loads.
    pub fn channels(&self, reads: &[Source<'m>], stride: i64) -> Interval {
        let distance = |other: &Source<'m>| {
            let Source::Memory(other) = other else { return None };
            let apart = other.offset.clone() - self.offset.clone();
            let is_alike = other.buffer == self.buffer && other.base == self.base && other.panel == self.panel;
            (is_alike && apart == apart.offset().into()).then(|| apart.offset())
        };
        let distances = reads.iter().filter_map(distance).chain([0]).collect_vec();
        let first = distances.iter().fold(0, |first, &distance| distance.min(first));
        let pixel = |distance: i64| (distance - first) / stride.abs();
        let same = distances.into_iter().filter(|&distance| pixel(distance) == pixel(0));
        same.fold(Interval { min: 0, max: 0 }, |all, at| Interval { min: all.min.min(at), max: all.max.max(at) })
    }

    /// The address at a point of a register tile.
    pub fn address(&self, at: &Position, point: &[i64]) -> AffineExpr {
        let panel = self.panel.map_or(0.into(), |(dim, factor)| at[dim].panel_start.clone() * factor);
        // In a panel, a clamped vector has the place that it would have had without the clamp.
        let is_packed = |dim: usize| self.panel.is_some_and(|(packed, _)| packed == dim);
        let index =
            |dim: usize| if is_packed(dim) { at[dim].start.clone() + point[dim] } else { at[dim].index(point[dim]) };
        self.base.clone() + panel + self.offset.substitute(&index)
    }
}

/// A scalar for one lane, and a vector for more.
pub(super) fn type_of(element: Scalar, lanes: i64) -> Type {
    if lanes == 1 { element.into() } else { Type::Vector(vec![lanes], element) }
}

impl<'m> Emitter<'m> {
    /// Loads `lanes` elements that are `stride` apart. It may touch what the `shared` distances from them do, and nothing
    /// before or after that.
    pub fn load_strided(
        &self,
        b: Builder<'m>,
        access: &Access<'m>,
        first: &AffineExpr,
        (stride, shared): (i64, Interval),
        lanes: i64,
    ) -> Value<'m> {
        let lowest = (stride * (lanes - 1)).min(0) + shared.min;
        let length = stride.abs() * (lanes - 1) + 1 + shared.max - shared.min;
        let starts = (0..length).step_by(lanes as usize).map(|start| start.min(length - lanes)).collect_vec();
        let load = |&start: &i64| {
            self.variables.load(b, access.buffer, &(first.clone() + lowest + start), type_of(access.element(), lanes))
        };
        let mut pieces = starts.iter().map(load).collect_vec();
        while pieces.len() > 2 {
            let join = |pair: &[Value<'m>]| {
                vector::shuffle(b, pair[0], pair[pair.len() - 1], &(0..2 * pair[0].ty().element_count()).collect_vec())
            };
            pieces = pieces.chunks(2).map(join).collect();
        }
        let mask = (0..lanes).map(|lane| {
            let wanted = lane * stride - lowest;
            let piece = wanted / lanes;
            piece * lanes + wanted - starts[piece as usize]
        });
        vector::shuffle(b, pieces[0], pieces[pieces.len() - 1], &mask.collect_vec())
    }
}
