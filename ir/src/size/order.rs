//! Proofs that one size is at most another, for all values of the symbols. A failed proof says nothing.
//!
//! To show `x >= 0`, each quotient, minimum or maximum that is a term of `x` is replaced by a bound: `n / 2` is at most
//! half of `n`, and `max(a, b)` is one of the two. What is left is a polynomial. Written in the distances of its symbols
//! from their least values, it often has no negative coefficient: with `m = 1 + d`, `n * m - n` is `n * d`.

use super::{Factor, Size, SizeSymbol};

/// The most replacements in one proof, since each maximum doubles the cases.
const MAX_STEPS: u32 = 64;

impl Size {
    /// Whether it is known that no value exceeds that of `other`.
    #[inline]
    pub fn is_at_most(self, other: impl Into<Self>) -> bool {
        let other = other.into();
        match (self.constant(), other.constant()) {
            (Some(own), Some(other)) => own <= other,
            _ => self.bounds().max <= other.bounds().min || is_never_negative(other - self, &mut { MAX_STEPS }),
        }
    }

    /// The lesser size.
    #[inline]
    pub fn min(self, other: impl Into<Self>) -> Self {
        self.extreme(other.into(), false)
    }

    /// The greater size.
    #[inline]
    pub fn max(self, other: impl Into<Self>) -> Self {
        self.extreme(other.into(), true)
    }

    #[inline]
    fn extreme(self, other: Self, is_max: bool) -> Self {
        let ordered = |low: Self, high: Self| low.is_at_most(high).then_some(if is_max { high } else { low });
        ordered(self, other).or_else(|| ordered(other, self)).unwrap_or_else(|| {
            let (first, second) = (self.0.min(other.0), self.0.max(other.0));
            Self::of_factors(&[if is_max { Factor::Max(first, second) } else { Factor::Min(first, second) }])
        })
    }
}

fn is_never_negative(size: Size, steps: &mut u32) -> bool {
    let bounds = size.bounds();
    if bounds.min >= 0 || bounds.max < 0 || *steps == 0 {
        return bounds.min >= 0;
    }
    *steps -= 1;
    let replaceable = size.open_terms().iter().find_map(|(factors, coefficient)| match factors[..] {
        [Factor::Symbol(_)] => None,
        [Factor::Quotient(_, divisor)] if Size(divisor).is_open() => None,
        [ref factor] => Some((factor, *coefficient, size - Size::of_factors(factors) * *coefficient)),
        _ => None,
    });
    let Some((factor, coefficient, rest)) = replaceable else { return holds_from_least_values(size) };
    let mut holds_with = |rest: Option<Size>, value: Size| {
        let whole = rest.zip(value.checked_mul(coefficient)).and_then(|(rest, term)| rest.checked_add(term));
        whole.is_some_and(|whole| is_never_negative(whole, steps))
    };
    match (factor, coefficient > 0) {
        (&Factor::Quotient(dividend, divisor), is_added) => {
            // All is scaled by the divisor. An integer above -1 is not negative, which leaves `divisor - 1` to spare.
            let scaled = rest.checked_mul(divisor).map(|rest| rest + (divisor - 1));
            holds_with(scaled, Size(dividend) - if is_added { divisor - 1 } else { 0 })
        }
        (&Factor::Max(a, b), true) | (&Factor::Min(a, b), false) => {
            holds_with(Some(rest), Size(a)) || holds_with(Some(rest), Size(b))
        }
        (&Factor::Max(a, b) | &Factor::Min(a, b), _) => {
            holds_with(Some(rest), Size(a)) && holds_with(Some(rest), Size(b))
        }
        (Factor::Symbol(_), _) => unreachable!("a symbol is not replaced"),
    }
}

fn holds_from_least_values(size: Size) -> bool {
    let is_linear = size.open_terms().iter().all(|(factors, _)| factors.len() == 1);
    let distance = |symbol: &SizeSymbol| Size::from(symbol.clone().within(0, symbol.max - symbol.min)) + symbol.min;
    !is_linear && size.substitute(&distance).is_some_and(|shifted| shifted.bounds().min >= 0)
}
