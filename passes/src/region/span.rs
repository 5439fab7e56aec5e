//! The part of a dimension that a tile covers.

use ropt_ir::{AffineExpr, Atom, Interval};

/// The indices `origin..origin + extent` that lie in `min..end`, where `origin = stride * counter + offset`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Span {
    /// The loop over tiles or blocks that moves the span, if one does.
    pub counter: Option<usize>,
    pub stride: i64,
    pub offset: i64,
    pub extent: i64,
    pub min: i64,
    pub end: i64,
}

/// Further from 0 than any index, and far from overflow.
const FAR: i64 = 1 << 60;

impl Span {
    /// Any index at all, inside a tensor or not.
    pub const UNBOUNDED: Self = Self { counter: None, stride: 0, offset: -FAR, extent: 2 * FAR, min: -FAR, end: FAR };

    /// All of a dimension, in every tile.
    pub fn whole(size: i64) -> Self {
        Self::fixed(0, size)
    }

    fn fixed(min: i64, end: i64) -> Self {
        Self { counter: None, stride: 0, offset: min, extent: (end - min).max(0), min, end }
    }

    /// Consecutive pieces of `0..size`.
    pub fn pieces(counter: usize, piece: i64, size: i64) -> Self {
        if piece >= size {
            return Self::whole(size);
        }
        Self { counter: Some(counter), stride: piece, offset: 0, extent: piece, min: 0, end: size }
    }

    /// Consecutive pieces from 0 on, of which none is cut short.
    pub fn unclamped_pieces(counter: usize, piece: i64) -> Self {
        Self { counter: Some(counter), stride: piece, offset: 0, extent: piece, ..Self::UNBOUNDED }
    }

    /// The indices that are also in `min..end`.
    pub fn clamped(self, min: i64, end: i64) -> Self {
        let (min, end) = (self.min.max(min), self.end.min(end));
        match self.counter {
            None => Self::fixed(min.max(self.offset), end.min(self.offset + self.extent)),
            Some(_) => Self { min, end, ..self },
        }
    }

    pub fn shifted(self, by: i64) -> Self {
        Self { offset: self.offset + by, min: self.min + by, end: self.end + by, ..self }
    }

    /// The first index and the one after the last, for one value of the counter.
    pub fn at(self, counter: i64) -> (i64, i64) {
        let origin = self.stride * counter + self.offset;
        (origin.max(self.min), (origin + self.extent).min(self.end))
    }

    /// The most indices that any tile has.
    pub fn longest(self) -> i64 {
        self.extent.min(self.end - self.min).max(0)
    }

    /// Whether this span holds the other in every tile in which neither is clamped.
    pub fn covers(self, other: Self) -> bool {
        self.moves_with(other)
            && self.offset <= other.offset
            && self.offset + self.extent >= other.offset + other.extent
    }

    /// Whether the span starts at a multiple of `lanes` in every tile.
    pub fn is_aligned(self, lanes: i64) -> bool {
        [self.stride, self.offset, self.min].iter().all(|value| value % lanes == 0)
    }

    /// The values of `expr + offsets` within `limits`, as the loops run over their spans. The result may be too wide,
    /// but is never too narrow.
    pub(super) fn image(expr: &AffineExpr, offsets: Interval, loops: &[Self], limits: Self) -> Self {
        let mut image = Self { offset: offsets.min, extent: offsets.size(), ..limits };
        for (atom, coefficient) in expr.terms() {
            let Atom::Dim(dim) = atom else { return limits };
            let span = loops[*dim];
            let has_two_counters = span.counter.zip(image.counter).is_some_and(|(first, second)| first != second);
            if has_two_counters || span == Self::UNBOUNDED {
                return limits;
            }
            let reach = coefficient * (span.extent - 1).max(0);
            image.counter = image.counter.or(span.counter);
            image.stride += coefficient * span.stride;
            image.offset += coefficient * span.offset + reach.min(0);
            image.extent += reach.abs();
        }
        image.within(limits)
    }

    /// Whether the same counter moves both spans, by the same distance.
    pub fn moves_with(self, other: Self) -> bool {
        (self.counter, self.stride) == (other.counter, other.stride)
    }

    /// A span within `limits` that holds both.
    pub(super) fn union(self, other: Self, limits: Self) -> Self {
        if !self.moves_with(other) {
            return limits;
        }
        let offset = self.offset.min(other.offset);
        let extent = (self.offset + self.extent).max(other.offset + other.extent) - offset;
        Self { offset, extent, ..self }.within(limits)
    }

    /// The span with new limits. If it is as long as they are, it need not move.
    fn within(self, limits: Self) -> Self {
        let span = Self { min: limits.min, end: limits.end, ..self };
        match self.counter {
            Some(_) if self.extent >= limits.extent => limits,
            Some(_) if self.stride != 0 => span,
            _ => Self { counter: None, ..span }.clamped(limits.min, limits.end),
        }
    }
}
