//! Sizes that may be open: known only at run time, as a polynomial in the program's size symbols.
//!
//! A shape is a list of `i64` everywhere in ropt. Like MLIR, which writes a dynamic dimension as a negative number, ropt
//! uses a band of very negative numbers for open sizes. Each is a key into a table of expressions in a normal form. So
//! code that only copies, compares for equality or hashes sizes is the same for static and open ones, and `b * (t + 2)`
//! equals `b * t + 2 * b`.
//!
//! Arithmetic and ordering must go through [`Size`]. Plain arithmetic on a key overflows or gives a key that is not in
//! the table, and both panic.

mod order;
mod polynomial;
mod syntax;

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::{Add, Mul, Neg, RangeInclusive, Sub};
use std::sync::{LazyLock, RwLock};

pub use self::polynomial::Factor;
use self::polynomial::Polynomial;
use crate::Interval;

/// The numbers that stand for open sizes. The sum of any two overflows.
const KEYS: RangeInclusive<i64> = -(3 << 61)..=-(1 << 62) - 1;
/// Limits for [`Size::checked_add`] and [`Size::checked_mul`], which keep later arithmetic quick and clear of overflow.
const MAX_MAGNITUDE: i64 = 1 << 41;
const MAX_TERMS: usize = 256;
const MAX_FACTORS: usize = 2048;

/// A size that the caller of a program chooses, with what is known of it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub struct SizeSymbol {
    /// A C identifier.
    pub name: String,
    /// The least value, which is not negative.
    pub min: i64,
    /// The greatest value.
    pub max: i64,
    /// The value that schedules are chosen for, if one was given.
    pub typical: Option<i64>,
}

impl SizeSymbol {
    /// The greatest value of a symbol whose range is not given.
    pub const DEFAULT_MAX: i64 = i32::MAX as i64;
    /// No range reaches further.
    pub const LIMIT: i64 = 1 << 40;
    const DEFAULT_TYPICAL: i64 = 512;

    /// A symbol from 0 to [`SizeSymbol::DEFAULT_MAX`].
    pub fn new(name: &str) -> Self {
        Self { name: name.to_owned(), min: 0, max: Self::DEFAULT_MAX, typical: None }
    }

    /// The same symbol with another range.
    pub fn within(self, min: i64, max: i64) -> Self {
        Self { min, max, ..self }
    }

    /// The given typical value, or else a default, within the range.
    pub fn typical_value(&self) -> i64 {
        self.typical.unwrap_or(Self::DEFAULT_TYPICAL).min(self.max).max(self.min)
    }
}

/// An integer that is either a constant or open. It wraps one entry of a shape.
///
/// ```
/// use ropt_ir::{Size, SizeSymbol};
///
/// let n = Size::from(SizeSymbol::new("n").within(1, 100));
/// assert_eq!(((n + 2) * 4 - 8).floor_div(2), n * 2);
/// assert!(n.floor_div(2).is_at_most(n) && !n.is_at_most(50));
/// assert_eq!((n * n - 1).to_string(), "n * n - 1");
/// ```
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Size(pub i64);

struct Entry {
    polynomial: Polynomial,
    bounds: Interval,
    /// The number of factors, those inside other factors included.
    factors: usize,
}

/// Entries are never removed. A key is a hash of its entry, so it does not depend on the order of insertion.
static TABLE: LazyLock<RwLock<HashMap<i64, &'static Entry>>> = LazyLock::new(RwLock::default);

impl Size {
    /// Whether the value is known only at run time.
    #[inline]
    pub fn is_open(self) -> bool {
        self.0 <= *KEYS.end() && self.0 >= *KEYS.start()
    }

    /// Whether any size of a shape is open.
    pub fn any_open(shape: &[i64]) -> bool {
        shape.iter().any(|&size| Self(size).is_open())
    }

    /// The value, unless it is open.
    #[inline]
    pub fn constant(self) -> Option<i64> {
        (!self.is_open()).then_some(self.0)
    }

    /// The symbol, if the size is exactly one.
    pub fn as_symbol(self) -> Option<&'static SizeSymbol> {
        match self.open_terms() {
            [(factors, 1)] if self.offset() == 0 => match &factors[..] {
                [Factor::Symbol(symbol)] => Some(symbol),
                _ => None,
            },
            _ => None,
        }
    }

    /// The number of elements of a shape.
    pub fn product(shape: &[i64]) -> Self {
        shape.iter().fold(Self(1), |product, &size| product * size)
    }

    /// The constant term.
    pub fn offset(self) -> i64 {
        self.entry().map_or(self.0, |entry| entry.polynomial.constant)
    }

    /// The other terms: each a product of factors, with its coefficient.
    #[doc(hidden)]
    pub fn open_terms(self) -> &'static [(Vec<Factor>, i64)] {
        self.entry().map_or(&[], |entry| &entry.polynomial.terms)
    }

    /// The product of some factors of a term.
    #[doc(hidden)]
    pub fn of_factors(factors: &[Factor]) -> Self {
        Polynomial::term(factors.to_vec(), 1).into()
    }

    /// The symbols that the value depends on, in order.
    pub fn symbols(self) -> Vec<&'static SizeSymbol> {
        let mut symbols = Vec::new();
        for factor in self.open_terms().iter().flat_map(|(factors, _)| factors) {
            match factor {
                Factor::Symbol(symbol) => symbols.push(symbol),
                other => symbols.extend(other.operands().into_iter().flat_map(Self::symbols)),
            }
        }
        symbols.sort_unstable();
        symbols.dedup();
        symbols
    }

    /// An interval that holds every value. Its ends saturate.
    #[inline]
    pub fn bounds(self) -> Interval {
        self.entry().map_or(Interval { min: self.0, max: self.0 }, |entry| entry.bounds)
    }

    /// The value where each symbol has its typical one. Cost models read this.
    #[inline]
    pub fn typical(self) -> i64 {
        self.constant().or_else(|| self.evaluate(&SizeSymbol::typical_value)).unwrap_or(SizeSymbol::LIMIT)
    }

    /// The value, given that of each symbol. `None` if it overflows. A divisor below 1 counts as 1.
    pub fn evaluate(self, value: &impl Fn(&SizeSymbol) -> i64) -> Option<i64> {
        let of_factor = |factor: &Factor| match *factor {
            Factor::Symbol(ref symbol) => Some(value(symbol)),
            Factor::Quotient(a, b) => Some(Self(a).evaluate(value)?.div_euclid(Self(b).evaluate(value)?.max(1))),
            Factor::Min(a, b) => Some(Self(a).evaluate(value)?.min(Self(b).evaluate(value)?)),
            Factor::Max(a, b) => Some(Self(a).evaluate(value)?.max(Self(b).evaluate(value)?)),
        };
        self.open_terms().iter().try_fold(self.offset(), |sum, (factors, coefficient)| {
            sum.checked_add(factors.iter().try_fold(*coefficient, |all, factor| all.checked_mul(of_factor(factor)?))?)
        })
    }

    /// The size with each symbol replaced. `None` if it grows past the limits of [`Size::checked_mul`].
    pub fn substitute(self, replace: &impl Fn(&SizeSymbol) -> Self) -> Option<Self> {
        let of_factor = |factor: &Factor| match *factor {
            Factor::Symbol(ref symbol) => Some(replace(symbol)),
            Factor::Quotient(a, b) => Some(Self(a).substitute(replace)?.floor_div(Self(b).substitute(replace)?)),
            Factor::Min(a, b) => Some(Self(a).substitute(replace)?.min(Self(b).substitute(replace)?)),
            Factor::Max(a, b) => Some(Self(a).substitute(replace)?.max(Self(b).substitute(replace)?)),
        };
        self.open_terms().iter().try_fold(Self(self.offset()), |sum, (factors, coefficient)| {
            let term = factors.iter().try_fold(Self(*coefficient), |all, factor| all.checked_mul(of_factor(factor)?));
            sum.checked_add(term?)
        })
    }

    /// A number from a user's program as a size, unless it is too large for [`Size::checked_add`].
    pub fn checked(number: i64) -> Option<Self> {
        (-MAX_MAGNITUDE..=MAX_MAGNITUDE).contains(&number).then_some(Self(number))
    }

    /// The sum, unless a number in it exceeds 2^41 or it is very long. Arithmetic on users' sizes goes through this.
    pub fn checked_add(self, other: impl Into<Self>) -> Option<Self> {
        Some(self.within_limits()? + other.into().within_limits()?).and_then(Self::within_limits)
    }

    /// The product, under the same limits as [`Size::checked_add`].
    pub fn checked_mul(self, other: impl Into<Self>) -> Option<Self> {
        let (first, second) = (self.within_limits()?, other.into().within_limits()?);
        let terms = (first.open_terms().len() + 1) * (second.open_terms().len() + 1);
        first
            .magnitude()
            .checked_mul(second.magnitude())
            .filter(|&it| it <= MAX_MAGNITUDE && terms <= 4 * MAX_TERMS)?;
        (first * second).within_limits()
    }

    fn within_limits(self) -> Option<Self> {
        let is_short = self.entry().is_none_or(|entry| entry.factors <= MAX_FACTORS);
        (is_short && self.open_terms().len() <= MAX_TERMS && self.magnitude() <= MAX_MAGNITUDE).then_some(self)
    }

    fn magnitude(self) -> i64 {
        let coefficients = self.open_terms().iter().map(|(_, coefficient)| coefficient.saturating_abs());
        coefficients.fold(self.offset().saturating_abs(), i64::saturating_add)
    }

    /// The quotient by a positive divisor, rounded down.
    #[inline]
    pub fn floor_div(self, divisor: impl Into<Self>) -> Self {
        let divisor = divisor.into();
        match (self.constant(), divisor.constant()) {
            (Some(dividend), Some(divisor)) => Self(dividend.div_euclid(divisor.max(1))),
            _ => polynomial::quotient(self, divisor),
        }
    }

    /// The quotient by a positive divisor, rounded up.
    pub fn ceil_div(self, divisor: impl Into<Self>) -> Self {
        let divisor = divisor.into();
        self.exact_div(divisor).unwrap_or_else(|| (self + divisor - 1).floor_div(divisor))
    }

    /// The remainder of [`Size::floor_div`].
    pub fn modulo(self, divisor: impl Into<Self>) -> Self {
        let divisor = divisor.into();
        self - self.floor_div(divisor) * divisor
    }

    /// The quotient, if it is known that there is no remainder.
    #[inline]
    pub fn exact_div(self, divisor: impl Into<Self>) -> Option<Self> {
        let divisor = divisor.into();
        match (self.constant(), divisor.constant()) {
            (Some(dividend), Some(divisor)) => (dividend.checked_rem(divisor)? == 0).then(|| Self(dividend / divisor)),
            _ => self.polynomial().exact_div(&divisor.polynomial()).map(Self::from),
        }
    }

    /// The greatest number that is known to divide every value; 0 for the size 0.
    pub fn known_divisor(self) -> i64 {
        self.open_terms().iter().fold(self.offset().abs(), |all, (_, coefficient)| num_integer::gcd(all, *coefficient))
    }

    /// Whether every value is known to be a multiple of `factor`.
    #[inline]
    pub fn is_multiple_of(self, factor: i64) -> bool {
        self.constant().unwrap_or_else(|| self.known_divisor()) % factor == 0
    }

    #[inline]
    fn entry(self) -> Option<&'static Entry> {
        self.is_open().then(|| self.look_up())
    }

    fn look_up(self) -> &'static Entry {
        let found = TABLE.read().expect("no writer panics").get(&self.0).copied();
        found.expect("an open size has met plain integer arithmetic")
    }

    fn polynomial(self) -> Polynomial {
        self.entry().map_or(Polynomial { terms: Vec::new(), constant: self.0 }, |entry| entry.polynomial.clone())
    }
}

impl From<Polynomial> for Size {
    fn from(polynomial: Polynomial) -> Self {
        if polynomial.terms.is_empty() {
            return Self(polynomial.constant);
        }
        let mut hasher = DefaultHasher::new();
        polynomial.hash(&mut hasher);
        let key = KEYS.start() + (hasher.finish() >> 3) as i64;
        let known = TABLE.read().expect("no writer panics").get(&key).copied();
        if let Some(known) = known {
            assert!(known.polynomial == polynomial, "two sizes have one 61-bit hash");
            return Self(key);
        }
        let nested = |size: Size| size.entry().map_or(0, |entry| entry.factors);
        let factors = polynomial.terms.iter().flat_map(|(factors, _)| factors);
        let factors = factors.map(|factor| 1 + factor.operands().into_iter().map(nested).sum::<usize>()).sum();
        let entry = Entry { bounds: polynomial.bounds(), factors, polynomial };
        TABLE.write().expect("no writer panics").entry(key).or_insert_with(|| Box::leak(Box::new(entry)));
        Self(key)
    }
}

impl From<i64> for Size {
    #[inline]
    fn from(size: i64) -> Self {
        Self(size)
    }
}

impl From<SizeSymbol> for Size {
    /// A symbol whose range has one value is that constant.
    fn from(symbol: SizeSymbol) -> Self {
        if symbol.min == symbol.max { Self(symbol.min) } else { Self::of_factors(&[Factor::Symbol(symbol)]) }
    }
}

impl<T: Into<Size>> Add<T> for Size {
    type Output = Self;

    #[inline]
    fn add(self, other: T) -> Self {
        let other = other.into();
        if self.is_open() || other.is_open() { polynomial::sum(self, other) } else { Self(self.0 + other.0) }
    }
}

impl<T: Into<Size>> Mul<T> for Size {
    type Output = Self;

    #[inline]
    fn mul(self, other: T) -> Self {
        let other = other.into();
        if self.is_open() || other.is_open() { polynomial::product(self, other) } else { Self(self.0 * other.0) }
    }
}

impl<T: Into<Size>> Sub<T> for Size {
    type Output = Self;

    #[inline]
    fn sub(self, other: T) -> Self {
        self.add(other.into().neg())
    }
}

impl Neg for Size {
    type Output = Self;

    #[inline]
    fn neg(self) -> Self {
        self.mul(-1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A size in `a` and `b` from a sequence of choices, with its value at one point.
    fn arbitrary(choices: &mut impl Iterator<Item = u64>, depth: u32, at: [i64; 2]) -> (Size, i64) {
        let choice = choices.next().unwrap();
        if depth == 0 {
            let number = (choice / 3 % 9) as i64 - 3;
            let symbol = |name, min| Size::from(SizeSymbol::new(name).within(min, 9));
            return [(symbol("a", 0), at[0]), (symbol("b", 1), at[1]), (Size(number), number)][choice as usize % 3];
        }
        let ((x, x_value), (y, y_value)) = (arbitrary(choices, depth - 1, at), arbitrary(choices, depth - 1, at));
        let divisor = (choice / 8 % 4 + 1) as i64;
        match choice % 8 {
            0 => (x + y, x_value + y_value),
            1 => (x - y, x_value - y_value),
            2 => (x * y, x_value * y_value),
            3 => (x.min(y), x_value.min(y_value)),
            4 => (x.max(y), x_value.max(y_value)),
            5 => (x.floor_div(divisor), x_value.div_euclid(divisor)),
            6 => (x.modulo(divisor), x_value.rem_euclid(divisor)),
            _ => (x.floor_div(y.max(1)), x_value.div_euclid(y_value.max(1))),
        }
    }

    #[test]
    fn the_normal_form_keeps_every_value_and_proves_nothing_false() {
        for (seed, a, b) in itertools::iproduct!(0..400u64, [0, 1, 4, 9], [1, 2, 9]) {
            let next = |state: &u64| Some(state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407));
            let mut choices = std::iter::successors(Some(seed), next).skip(1).map(|state| state >> 33);
            let ((size, value), (other, other_value)) =
                (arbitrary(&mut choices, 3, [a, b]), arbitrary(&mut choices, 1, [a, b]));
            assert_eq!(size.evaluate(&|symbol| if symbol.name == "a" { a } else { b }), Some(value), "{size}");
            assert!((size.bounds().min..=size.bounds().max).contains(&value), "{size}");
            assert!(!size.is_at_most(other) || value <= other_value, "{size} <= {other}");
            assert!(!other.is_at_most(size) || other_value <= value, "{other} <= {size}");
            assert_eq!(format!("{size:#}").parse(), Ok(size));
        }
    }

    #[test]
    fn the_sizes_of_windows_are_ordered() {
        let [n, m] = ["n", "m"].map(|name| Size::from(SizeSymbol::new(name).within(1, 1 << 20)));
        assert!((n.ceil_div(2) * 2 - 1).is_at_most(n));
        assert!(n.is_at_most(n * m) && n.min(5).is_at_most(n) && (n - 2).is_at_most((n - 2).max(0)));
        assert_eq!(((n - 2) * (m + 1) * 6).exact_div((m + 1) * 2), Some((n - 2) * 3));
    }
}
