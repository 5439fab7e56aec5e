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

impl Span {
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

    /// Whether each range holds the other span's range of the same tile, away from the ends.
    pub fn covers(self, other: Self) -> bool {
        (self.counter, self.stride) == (other.counter, other.stride)
            && self.offset <= other.offset
            && self.offset + self.extent >= other.offset + other.extent
    }

    /// Whether every range starts at a multiple of `lanes`.
    pub fn is_aligned(self, lanes: i64) -> bool {
        [self.stride, self.offset, self.min].iter().all(|value| value % lanes == 0)
    }

    /// The values in `0..size` of `expr + offsets`, as the loops run over their spans. It may be too wide, never too
    /// narrow.
    pub fn image(expr: &AffineExpr, offsets: Interval, loops: &[Self], size: i64) -> Self {
        let mut image =
            Self { counter: None, stride: 0, offset: offsets.min, extent: offsets.size(), min: 0, end: size };
        for (atom, coefficient) in expr.terms() {
            let Atom::Dim(dim) = atom else { return Self::whole(size) };
            let span = loops[*dim];
            if span.counter.is_some() && image.counter.is_some_and(|counter| Some(counter) != span.counter) {
                return Self::whole(size);
            }
            let reach = coefficient * (span.extent - 1).max(0);
            image.counter = image.counter.or(span.counter);
            image.stride += coefficient * span.stride;
            image.offset += coefficient * span.offset + reach.min(0);
            image.extent += reach.abs();
        }
        image.normalized()
    }

    /// A span of the same dimension that holds both.
    pub fn union(self, other: Self, size: i64) -> Self {
        if (self.counter, self.stride) != (other.counter, other.stride) {
            return Self::whole(size);
        }
        let offset = self.offset.min(other.offset);
        let extent = (self.offset + self.extent).max(other.offset + other.extent) - offset;
        Self { offset, extent, min: 0, end: size, ..self }.normalized()
    }

    fn normalized(self) -> Self {
        match self.counter {
            Some(_) if self.extent >= self.end => Self::whole(self.end),
            Some(_) if self.stride != 0 => self,
            _ => Self { counter: None, ..self }.clamped(0, self.end),
        }
    }
}
