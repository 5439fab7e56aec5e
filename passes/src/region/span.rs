//! The part of a dimension that a tile covers.

use ropt_ir::{AffineExpr, Atom, Interval, Size};

/// The indices `origin..origin + extent` that lie in `min..end`, where `origin = stride * counter + offset`.
///
/// Each number may be an [open size](Size). An open extent may be negative at run time, and the span is then empty.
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
        Self { counter: None, stride: 0, offset: min, extent: at_least_zero(Size(end) - min), min, end }
    }

    /// Consecutive pieces of `0..size`.
    pub fn pieces(counter: usize, piece: i64, size: i64) -> Self {
        if Size(size).is_at_most(piece) {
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
        let (min, end) = (Size(self.min).max(min), Size(self.end).min(end));
        match self.counter {
            None => Self::fixed(min.max(self.offset).0, end.min(Size(self.offset) + self.extent).0),
            Some(_) => Self { min: min.0, end: end.0, ..self },
        }
    }

    pub fn shifted(self, by: i64) -> Self {
        let [offset, min, end] = [self.offset, self.min, self.end].map(|number| (Size(number) + by).0);
        Self { offset, min, end, ..self }
    }

    /// Whether any of its numbers is an open size.
    pub fn is_open(self) -> bool {
        Size::any_open(&[self.stride, self.offset, self.extent, self.min, self.end])
    }

    /// Whether it is known that no tile has this many indices.
    pub fn is_shorter_than(self, length: i64) -> bool {
        Size(self.extent).is_at_most(length - 1) || (Size(self.end) - self.min).is_at_most(length - 1)
    }

    /// The first index and the one after the last, for one value of the counter. The span must not be open.
    pub fn at(self, counter: i64) -> (i64, i64) {
        let origin = self.stride * counter + self.offset;
        (origin.max(self.min), (origin + self.extent).min(self.end))
    }

    /// The most indices that any tile has; with open sizes, at their typical values.
    #[inline]
    pub fn longest(self) -> i64 {
        let [extent, min, end] = [Size(self.extent).typical(), Size(self.min).typical(), Size(self.end).typical()];
        extent.min(end - min).max(0)
    }

    /// Whether this span holds the other in every tile in which neither is clamped.
    pub fn covers(self, other: Self) -> bool {
        self.moves_with(other)
            && Size(self.offset).is_at_most(other.offset)
            && (Size(other.offset) + other.extent).is_at_most(Size(self.offset) + self.extent)
    }

    /// Whether the span starts at a multiple of `lanes` in every tile.
    pub fn is_aligned(self, lanes: i64) -> bool {
        [self.stride, self.offset, self.min].iter().all(|&value| Size(value).is_multiple_of(lanes))
    }

    /// The values of `expr + offsets` within `limits`, as the loops run over their spans. The result may be too wide,
    /// but is never too narrow.
    pub(super) fn image(expr: &AffineExpr, offsets: Interval, loops: &[Self], limits: Self) -> Self {
        let mut image = Self { offset: (expr.invariant_part() + offsets.min).0, extent: offsets.size(), ..limits };
        for (atom, coefficient) in expr.terms() {
            let Atom::Dim(dim) = atom else { return limits };
            let span = loops[*dim];
            let has_two_counters = span.counter.zip(image.counter).is_some_and(|(first, second)| first != second);
            if has_two_counters || span == Self::UNBOUNDED {
                return limits;
            }
            let reach = Size(at_least_zero(Size(span.extent) - 1)) * coefficient.abs();
            let start = Size(span.offset) * *coefficient - if *coefficient < 0 { reach } else { Size(0) };
            image.counter = image.counter.or(span.counter);
            image.stride = (Size(span.stride) * *coefficient + image.stride).0;
            image.offset = (start + image.offset).0;
            image.extent = (reach + image.extent).0;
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
        let offset = Size(self.offset).min(other.offset);
        let extent = (Size(self.offset) + self.extent).max(Size(other.offset) + other.extent) - offset;
        Self { offset: offset.0, extent: extent.0, ..self }.within(limits)
    }

    /// The span with new limits. If it is as long as they are, it need not move.
    fn within(self, limits: Self) -> Self {
        let span = Self { min: limits.min, end: limits.end, ..self };
        match self.counter {
            Some(_) if Size(limits.extent).is_at_most(self.extent) => limits,
            Some(_) if self.stride != 0 => span,
            _ => Self { counter: None, ..span }.clamped(limits.min, limits.end),
        }
    }
}

/// An open size is left as it is, so that the extent of all of `0..n` stays `n` through any number of reads.
#[inline]
fn at_least_zero(size: Size) -> i64 {
    size.constant().map_or(size.0, |number| number.max(0))
}
