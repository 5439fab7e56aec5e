//! The normal form of an open size: a sum of products, with sorted terms and sorted factors.

use itertools::Itertools;

use super::{Size, SizeSymbol};
use crate::Interval;

/// What a term of an open [`Size`] multiplies. The operands are the numbers inside other sizes.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Factor {
    /// A size that the caller chooses.
    Symbol(SizeSymbol),
    /// A quotient, rounded down.
    Quotient(i64, i64),
    /// The lesser of two sizes.
    Min(i64, i64),
    /// The greater of two sizes.
    Max(i64, i64),
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Polynomial {
    /// From the highest degree to the lowest. No coefficient is 0, and no list of factors is empty.
    pub terms: Vec<(Vec<Factor>, i64)>,
    pub constant: i64,
}

impl Factor {
    pub(super) fn operands(&self) -> Vec<Size> {
        match *self {
            Self::Symbol(_) => Vec::new(),
            Self::Quotient(a, b) | Self::Min(a, b) | Self::Max(a, b) => vec![Size(a), Size(b)],
        }
    }

    pub(super) fn bounds(&self) -> Interval {
        let operands = self.operands().into_iter().map(Size::bounds).collect_vec();
        match (self, &operands[..]) {
            (Self::Symbol(symbol), _) => Interval { min: symbol.min, max: symbol.max },
            (Self::Min(..), [a, b]) => Interval { min: a.min.min(b.min), max: a.max.min(b.max) },
            (Self::Max(..), [a, b]) => Interval { min: a.min.max(b.min), max: a.max.max(b.max) },
            (_, operands) => operands[0].divided(operands[1]),
        }
    }
}

impl Polynomial {
    pub fn term(factors: Vec<Factor>, coefficient: i64) -> Self {
        Self::from_terms([(factors, coefficient)])
    }

    /// The sum of any terms, whose factors are sorted.
    fn from_terms(terms: impl IntoIterator<Item = (Vec<Factor>, i64)>) -> Self {
        let sorted = terms.into_iter().sorted_by(|(a, _), (b, _)| b.len().cmp(&a.len()).then_with(|| a.cmp(b)));
        let merged = sorted.coalesce(|a, b| if a.0 == b.0 { Ok((a.0, a.1 + b.1)) } else { Err((a, b)) });
        let mut terms = merged.filter(|(_, coefficient)| *coefficient != 0).collect_vec();
        let constant = terms.pop_if(|(factors, _)| factors.is_empty()).map_or(0, |(_, constant)| constant);
        Self { terms, constant }
    }

    fn all_terms(&self) -> impl Iterator<Item = (Vec<Factor>, i64)> + Clone {
        self.terms.iter().cloned().chain((self.constant != 0).then(|| (Vec::new(), self.constant)))
    }

    fn times(&self, other: &Self) -> Self {
        let pairs = self.all_terms().cartesian_product(other.all_terms());
        Self::from_terms(pairs.map(|((a, first), (b, second))| (a.into_iter().merge(b).collect(), first * second)))
    }

    /// Long division, which takes away a multiple of the divisor's leading term at each step.
    pub fn exact_div(&self, divisor: &Self) -> Option<Self> {
        let (leading, scale) = divisor.all_terms().next()?;
        let (mut rest, mut quotient) = (self.clone(), Vec::new());
        for _ in 0..=super::MAX_TERMS {
            let Some((mut factors, coefficient)) = rest.all_terms().next() else {
                return Some(Self::from_terms(quotient));
            };
            for factor in &leading {
                factors.remove(factors.iter().position(|own| own == factor)?);
            }
            let coefficient = (coefficient % scale == 0).then_some(coefficient / scale)?;
            let is_small = |(_, other): (Vec<Factor>, i64)| coefficient.checked_mul(other).and_then(Size::checked);
            divisor.all_terms().try_for_each(|term| is_small(term).map(drop))?;
            let taken = Self::term(factors.clone(), -coefficient).times(divisor);
            rest = Self::from_terms(rest.all_terms().chain(taken.all_terms()));
            quotient.push((factors, coefficient));
        }
        None
    }

    pub fn bounds(&self) -> Interval {
        let of_term = |(factors, coefficient): &(Vec<Factor>, i64)| {
            factors.iter().fold(Size(*coefficient).bounds(), |all, factor| all.times(factor.bounds()))
        };
        self.terms.iter().map(of_term).fold(Size(self.constant).bounds(), Interval::plus)
    }
}

pub(super) fn sum(a: Size, b: Size) -> Size {
    match (a.0, b.0) {
        (0, other) | (other, 0) => Size(other),
        _ => Polynomial::from_terms(a.polynomial().all_terms().chain(b.polynomial().all_terms())).into(),
    }
}

pub(super) fn product(a: Size, b: Size) -> Size {
    match (a.0, b.0) {
        (0, _) | (_, 0) => Size(0),
        (1, other) | (other, 1) => Size(other),
        _ => a.polynomial().times(&b.polynomial()).into(),
    }
}

pub(super) fn quotient(dividend: Size, divisor: Size) -> Size {
    let opaque = |dividend: Size, divisor: Size| {
        let factor = Factor::Quotient(dividend.0, divisor.0);
        let Interval { min, max } = factor.bounds();
        if min == max { Size(min) } else { Size::of_factors(&[factor]) }
    };
    let Some(number) = divisor.constant().map(|number| number.max(1)) else {
        return dividend.exact_div(divisor).unwrap_or_else(|| opaque(dividend, divisor));
    };
    // The multiples of the divisor move out of the quotient, and what is left is reduced by any common factor.
    let (whole, rest): (Vec<_>, Vec<_>) = dividend.open_terms().iter().partition(|(_, it)| it % number == 0);
    let scaled = |terms: &[&(Vec<Factor>, i64)], constant: i64, by: i64| {
        let terms = terms.iter().map(|(factors, coefficient)| (factors.clone(), coefficient / by)).collect();
        Size::from(Polynomial { terms, constant: constant.div_euclid(by) })
    };
    let common = rest.iter().fold(number, |all, (_, coefficient)| num_integer::gcd(all, *coefficient));
    let whole = scaled(&whole, dividend.offset(), number);
    let (rest, number) = (scaled(&rest, dividend.offset().rem_euclid(number), common), number / common);
    if let [(factors, 1)] = rest.open_terms()
        && let [Factor::Quotient(inner, first)] = factors[..]
        && let Some(both) = Size(first).constant().and_then(|first| Size(first).checked_mul(number))
    {
        return whole + (Size(inner) + rest.offset() * first).floor_div(both);
    }
    whole + opaque(rest, Size(number))
}
