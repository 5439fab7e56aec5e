//! Interval arithmetic on wrapping integers.

use ropt_ir::{Number, Scalar};

use super::{IntTest, ScalarOp};

/// A set of bit patterns of one integer type: those of the whole numbers `min..=max`, wrapped to its width.
///
/// So a range is neither signed nor unsigned. `200..=300` in `i16` can be read either way, and `-1..=1` only as signed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Range {
    ty: Scalar,
    min: i128,
    max: i128,
}

impl Range {
    /// Every value of a type.
    pub fn any(ty: Scalar) -> Self {
        Self { ty, min: 0, max: (1 << ty.bits()) - 1 }
    }

    /// The numbers from `min` to `max`, wrapped.
    pub fn new(ty: Scalar, min: i128, max: i128) -> Self {
        let (size, start) = (1i128 << ty.bits(), min.rem_euclid(1 << ty.bits()));
        match max.checked_sub(min).filter(|span| (0..size - 1).contains(span)) {
            Some(span) => Self { ty, min: start, max: start + span },
            None => Self::any(ty),
        }
    }

    /// One value.
    pub fn of(number: Number) -> Self {
        Self::new(number.ty(), number.bits().into(), number.bits().into())
    }

    /// The least and the greatest value, read without sign.
    pub fn unsigned(self) -> (i128, i128) {
        self.within(0)
    }

    /// The least and the greatest value, read with sign.
    pub fn signed(self) -> (i128, i128) {
        self.within(-(1 << (self.ty.bits() - 1)))
    }

    fn within(self, lowest: i128) -> (i128, i128) {
        let size = 1 << self.ty.bits();
        let min = (self.min - lowest).rem_euclid(size) + lowest;
        let max = min + (self.max - self.min);
        if max < lowest + size { (min, max) } else { (lowest, lowest + size - 1) }
    }

    /// The value, if there is only one.
    pub fn as_constant(self) -> Option<Number> {
        (self.min == self.max).then(|| Number::from_bits(self.ty, self.min as u64))
    }

    /// Whether a bit pattern is in the range.
    pub fn contains(self, number: Number) -> bool {
        (i128::from(number.bits()) - self.min).rem_euclid(1 << self.ty.bits()) <= self.max - self.min
    }

    /// The smaller of two ranges that are both known to hold.
    pub fn tighter(self, other: Self) -> Self {
        if other.max - other.min < self.max - self.min { other } else { self }
    }

    /// A range that holds both.
    pub fn union(self, other: Self) -> Self {
        let hull = |(a, b): (i128, i128), (c, d): (i128, i128)| Self::new(self.ty, a.min(c), b.max(d));
        hull(self.unsigned(), other.unsigned()).tighter(hull(self.signed(), other.signed()))
    }
}

impl ScalarOp {
    /// A range that holds every result of type `ty`. Give a float operand as [`Range::any`].
    pub fn range(self, operands: &[Range], ty: Scalar) -> Range {
        let range = match *operands {
            [a] => self.unary_range(a, ty),
            [a, b] => self.binary_range(a, b, ty),
            [_, yes, no] if self == Self::Select => Some(yes.union(no)),
            _ => None,
        };
        range.filter(|_| !ty.is_float()).unwrap_or(Range::any(ty))
    }

    fn unary_range(self, a: Range, ty: Scalar) -> Option<Range> {
        let (min, max) = match self {
            Self::ExtUI => a.unsigned(),
            Self::ExtSI | Self::IndexCast => a.signed(),
            Self::TruncI => (a.min, a.max),
            Self::AbsI => (a.signed().0.max(-a.signed().1).max(0), a.signed().1.max(-a.signed().0)),
            Self::CtPop | Self::Ctlz => (0, ty.bits().into()),
            _ => return None,
        };
        Some(Range::new(ty, min, max))
    }

    fn binary_range(self, a: Range, b: Range, ty: Scalar) -> Option<Range> {
        type Bounds = (i128, i128);
        let (u, v, x, y) = (a.unsigned(), b.unsigned(), a.signed(), b.signed());
        // For an op that is monotonic in each operand while the other stays fixed.
        let corners = |(a, b): Bounds, (c, d): Bounds, op: fn(i128, i128) -> Option<i128>| {
            let all = [op(a, c)?, op(a, d)?, op(b, c)?, op(b, d)?];
            Some(Range::new(ty, *all.iter().min()?, *all.iter().max()?))
        };
        let either_sign = |right: [Bounds; 2], op| {
            let readings = itertools::iproduct!([u, x], right).filter_map(|(left, right)| corners(left, right, op));
            readings.reduce(Range::tighter)
        };
        let shift = Some(v).filter(|_| v.1 < a.ty.bits().into());
        let all_bits = (u.1.max(v.1) as u128 + 1).next_power_of_two() as i128 - 1;
        match self {
            Self::AddI => Some(Range::new(ty, a.min + b.min, a.max + b.max)),
            Self::SubI => Some(Range::new(ty, a.min - b.max, a.max - b.min)),
            Self::MulI => either_sign([v, y], i128::checked_mul),
            Self::ShLI => either_sign([shift?; 2], |a, b| a.checked_mul(1 << b)),
            Self::ShRUI => corners(u, shift?, |a, b| Some(a >> b)),
            Self::ShRSI => corners(x, shift?, |a, b| Some(a >> b)),
            Self::DivUI if v.0 > 0 => corners(u, v, i128::checked_div),
            Self::DivSI if y.0 > 0 => corners(x, y, i128::checked_div),
            Self::RemUI if v.0 > 0 => Some(Range::new(ty, 0, u.1.min(v.1 - 1))),
            Self::RemSI if y.0 > 0 => Some(Range::new(ty, x.0.clamp(1 - y.1, 0), x.1.clamp(0, y.1 - 1))),
            Self::AndI => Some(Range::new(ty, 0, u.1.min(v.1))),
            Self::OrI => Some(Range::new(ty, u.0.max(v.0), all_bits)),
            Self::XOrI => Some(Range::new(ty, 0, all_bits)),
            Self::MaxSI => corners(x, y, |a, b| Some(a.max(b))),
            Self::MinSI => corners(x, y, |a, b| Some(a.min(b))),
            Self::MaxUI => corners(u, v, |a, b| Some(a.max(b))),
            Self::MinUI => corners(u, v, |a, b| Some(a.min(b))),
            Self::CmpI(test @ (IntTest::Eq | IntTest::Ne)) => {
                let are_apart = u.1 < v.0 || v.1 < u.0 || x.1 < y.0 || y.1 < x.0;
                are_apart.then(|| Range::of(Number::int(ty, (test == IntTest::Ne).into())))
            }
            Self::CmpI(test) => {
                let [low, high] = [test.holds(x.0.cmp(&y.1), u.0.cmp(&v.1)), test.holds(x.1.cmp(&y.0), u.1.cmp(&v.0))];
                (low == high).then(|| Range::of(Number::int(ty, low.into())))
            }
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use itertools::iproduct;

    use super::*;

    #[test]
    fn a_range_holds_every_result() {
        use ScalarOp::*;
        let ends = [(0, 0), (0, 3), (2, 7), (-3, 2), (-9, -6), (125, 130), (-128, -126), (100, 103), (7, 9)];
        let tests = [IntTest::Eq, IntTest::Ne, IntTest::Slt, IntTest::Sge, IntTest::Ule, IntTest::Ugt].map(CmpI);
        let binary = [
            AddI, SubI, MulI, ShLI, ShRUI, ShRSI, DivUI, DivSI, RemUI, RemSI, AndI, OrI, XOrI, MaxSI, MinSI, MaxUI,
            MinUI,
        ];
        let ops = itertools::chain!(
            binary.map(|op| (op, 2, Scalar::I8)),
            tests.map(|op| (op, 2, Scalar::I1)),
            [
                (ExtUI, 1, Scalar::I16),
                (ExtSI, 1, Scalar::I16),
                (TruncI, 1, Scalar::I1),
                (AbsI, 1, Scalar::I8),
                (Ctlz, 1, Scalar::I8)
            ]
        );
        for ((op, arity, ty), a, b) in iproduct!(ops, ends, ends) {
            let range = op.range(&[a, b].map(|(min, max)| Range::new(Scalar::I8, min, max))[..arity], ty);
            for (x, y) in iproduct!(a.0..=a.1, b.0..=b.1) {
                let result = op.evaluate(&[x, y].map(|value| Number::int(Scalar::I8, value as i64))[..arity], ty);
                assert!(result.is_none_or(|result| range.contains(result)), "{op:?}({x}, {y}) is outside {range:?}");
            }
        }
    }

    #[test]
    fn a_weighted_sum_of_bytes_fits_in_sixteen_bits() {
        let byte = ScalarOp::ExtUI.range(&[Range::any(Scalar::I8)], Scalar::I32);
        let product = ScalarOp::MulI.range(&[byte, Range::of(Number::int(Scalar::I32, -100))], Scalar::I32);
        assert_eq!(ScalarOp::AddI.range(&[product, byte], Scalar::I32).signed(), (-25500, 255));
    }
}
