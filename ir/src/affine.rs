//! Affine index arithmetic in a normal form, so that equal expressions usually compare equal.
//!
//! Coefficients, divisors and offsets may be [open sizes](Size), as in `i * n + j + n - 1`.

use std::ops::{Add, Mul, Sub};

use crate::Size;

/// The integers from `min` to `max`, both included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Interval {
    /// The least value.
    pub min: i64,
    /// The greatest value.
    pub max: i64,
}

impl Interval {
    /// The indices of a dimension of the given size; for an open size, those at its greatest value.
    pub fn below(size: i64) -> Self {
        Self { min: 0, max: (Size(size).bounds().max - 1).max(0) }
    }

    /// The indices of each dimension of a shape.
    pub fn of_shape(shape: &[i64]) -> Vec<Self> {
        shape.iter().map(|&size| Self::below(size)).collect()
    }

    /// The number of integers in the interval.
    pub fn size(self) -> i64 {
        self.max - self.min + 1
    }

    /// The sums of a number from each. An end that has saturated stands for infinity, here and in the next two.
    pub(crate) fn plus(self, other: Self) -> Self {
        let add =
            |a: i64, b: i64, infinity: i64| if a == infinity || b == infinity { infinity } else { a.saturating_add(b) };
        Self { min: add(self.min, other.min, i64::MIN), max: add(self.max, other.max, i64::MAX) }
    }

    pub(crate) fn times(self, other: Self) -> Self {
        self.at_corners(other, |a, b| match a.saturating_mul(b) {
            product if product == -i64::MAX => i64::MIN,
            product => product,
        })
    }

    /// A divisor below 1 counts as 1.
    pub(crate) fn divided(self, divisors: Self) -> Self {
        self.at_corners(divisors, |a, b| if a == i64::MIN || a == i64::MAX { a } else { a.div_euclid(b.max(1)) })
    }

    #[inline]
    fn at_corners(self, other: Self, op: impl Fn(i64, i64) -> i64) -> Self {
        let [a, b, c, d] =
            [op(self.min, other.min), op(self.min, other.max), op(self.max, other.min), op(self.max, other.max)];
        Self { min: a.min(b).min(c).min(d), max: a.max(b).max(c).max(d) }
    }
}

/// What a term of an [`AffineExpr`] multiplies. Divisors are positive.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Atom {
    /// A loop index.
    Dim(usize),
    /// A quotient, rounded down.
    FloorDiv(Box<AffineExpr>, i64),
    /// A remainder, never negative.
    Mod(Box<AffineExpr>, i64),
}

/// A constant plus a sum of multiples of distinct, sorted atoms.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct AffineExpr {
    terms: Vec<(Atom, i64)>,
    constant: i64,
    /// The part that depends on no loop, but is known only at run time: a [`Size`] without a constant term.
    open: i64,
}

impl AffineExpr {
    /// The index of loop `dim`.
    pub fn dim(dim: usize) -> Self {
        Atom::Dim(dim).into()
    }

    /// The indices of the first `count` loops.
    pub fn dims(count: usize) -> Vec<Self> {
        (0..count).map(Self::dim).collect()
    }

    /// The row-major position of `index` in an array of the given shape.
    pub fn linearize(index: &[Self], shape: &[i64]) -> Self {
        index.iter().zip(shape).fold(Self::default(), |position, (index, &size)| position * size + index.clone())
    }

    /// The index whose row-major position in an array of the given shape is `self`.
    pub fn delinearize(&self, shape: &[i64]) -> Vec<Self> {
        let index = |dim: usize| {
            let positive = |size: Size| if size.0 == 0 { 1 } else { size.0 };
            let quotient = self.clone().floor_div(positive(Size::product(&shape[dim + 1..])));
            if dim == 0 { quotient } else { quotient.modulo(positive(Size(shape[dim]))) }
        };
        (0..shape.len()).map(index).collect()
    }

    /// The atoms and their coefficients.
    pub fn terms(&self) -> &[(Atom, i64)] {
        &self.terms
    }

    /// The constant part.
    pub fn offset(&self) -> i64 {
        self.constant
    }

    /// The expression without its constant part.
    pub fn variable_part(&self) -> Self {
        Self { terms: self.terms.clone(), constant: 0, open: self.open }
    }

    /// All that depends on no loop: the [constant part](AffineExpr::offset), and any open size that is added to it.
    pub fn invariant_part(&self) -> Size {
        Size(self.open) + self.constant
    }

    /// Whether an open size occurs anywhere in the expression.
    pub fn is_open(&self) -> bool {
        let is_open = |(atom, coefficient): &(Atom, i64)| match atom {
            _ if Size(*coefficient).is_open() => true,
            Atom::Dim(_) => false,
            Atom::FloorDiv(inner, divisor) | Atom::Mod(inner, divisor) => Size(*divisor).is_open() || inner.is_open(),
        };
        self.open != 0 || self.terms.iter().any(is_open)
    }

    /// The expression with each of its numbers that is an open size replaced.
    pub fn map_sizes(&self, replace: &impl Fn(Size) -> Size) -> Self {
        let new = |size: i64| if Size(size).is_open() { replace(Size(size)).0 } else { size };
        let term = |(atom, coefficient): &(Atom, i64)| match atom {
            Atom::Dim(dim) => Self::dim(*dim) * new(*coefficient),
            Atom::FloorDiv(inner, divisor) => inner.map_sizes(replace).floor_div(new(*divisor)) * new(*coefficient),
            Atom::Mod(inner, divisor) => inner.map_sizes(replace).modulo(new(*divisor)) * new(*coefficient),
        };
        self.terms.iter().map(term).fold(Self::from(new(self.open)) + self.constant, Add::add)
    }

    /// The value, if it depends on no loop and on no open size.
    pub fn as_constant(&self) -> Option<i64> {
        (self.terms.is_empty() && self.open == 0).then_some(self.constant)
    }

    /// The loop, if the expression is exactly its index.
    pub fn as_dim(&self) -> Option<usize> {
        match self.terms[..] {
            [(Atom::Dim(dim), 1)] if self.constant == 0 && self.open == 0 => Some(dim),
            _ => None,
        }
    }

    /// Whether there is no division and no remainder.
    pub fn is_linear(&self) -> bool {
        self.terms.iter().all(|(atom, _)| matches!(atom, Atom::Dim(_)))
    }

    /// How much the value grows with each step of loop `dim`, if that is the same for all steps. It may be
    /// an open size.
    pub fn stride(&self, dim: usize) -> Option<i64> {
        let mut stride = 0;
        for (atom, coefficient) in &self.terms {
            match atom {
                Atom::Dim(other) if *other == dim => stride = *coefficient,
                Atom::FloorDiv(inner, _) | Atom::Mod(inner, _) if inner.uses(dim) => return None,
                _ => {}
            }
        }
        Some(stride)
    }

    /// Whether the value depends on loop `dim`.
    pub fn uses(&self, dim: usize) -> bool {
        self.stride(dim) != Some(0)
    }

    /// The loops that the value depends on, in order.
    pub fn used_dims(&self) -> Vec<usize> {
        let mut dims = Vec::new();
        for (atom, _) in &self.terms {
            match atom {
                Atom::Dim(dim) => dims.push(*dim),
                Atom::FloorDiv(inner, _) | Atom::Mod(inner, _) => dims.extend(inner.used_dims()),
            }
        }
        dims.sort_unstable();
        dims.dedup();
        dims
    }

    /// The quotient by a positive divisor, rounded down.
    pub fn floor_div(self, divisor: i64) -> Self {
        let (quotient, rest) = self.split(divisor);
        quotient
            + match &rest.terms[..] {
                [] => rest.invariant_part().floor_div(divisor).into(),
                [(Atom::FloorDiv(inner, first), 1)] => {
                    ((**inner).clone() + rest.invariant_part() * *first).floor_div((Size(*first) * divisor).0)
                }
                _ => Atom::FloorDiv(Box::new(rest), divisor).into(),
            }
    }

    /// The remainder by a positive divisor.
    pub fn modulo(self, divisor: i64) -> Self {
        let (_, rest) = self.split(divisor);
        match &rest.terms[..] {
            [] => rest.invariant_part().modulo(divisor).into(),
            [(Atom::Mod(inner, first), 1)] if Size(*first).exact_div(divisor).is_some() => {
                ((**inner).clone() + rest.invariant_part()).modulo(divisor)
            }
            _ => Atom::Mod(Box::new(rest), divisor).into(),
        }
    }

    /// `(q, r)` with `self = q * divisor + r`, where `q` takes every term that the divisor divides.
    fn split(self, divisor: i64) -> (Self, Self) {
        let (mut whole, mut rest) = (Self::default(), Self::default());
        for (atom, coefficient) in self.terms {
            match Size(coefficient).exact_div(divisor) {
                Some(quotient) => whole.terms.push((atom, quotient.0)),
                None => rest.terms.push((atom, coefficient)),
            }
        }
        (whole.constant, rest.constant) = match Size(divisor).constant() {
            Some(divisor) => (self.constant.div_euclid(divisor), self.constant.rem_euclid(divisor)),
            None => (0, self.constant),
        };
        match Size(self.open).exact_div(divisor) {
            _ if self.open == 0 => (whole, rest),
            Some(quotient) => (whole + quotient, rest),
            None => (whole, rest + self.open),
        }
    }

    fn map_atoms(&self, mut replace: impl FnMut(&Atom) -> Self) -> Self {
        let invariant = Self { terms: Vec::new(), constant: self.constant, open: self.open };
        self.terms.iter().fold(invariant, |sum, (atom, c)| sum + replace(atom) * *c)
    }

    /// The expression with each loop index replaced.
    pub fn substitute(&self, replace: &impl Fn(usize) -> Self) -> Self {
        self.map_atoms(|atom| match atom {
            Atom::Dim(dim) => replace(*dim),
            Atom::FloorDiv(inner, divisor) => inner.substitute(replace).floor_div(*divisor),
            Atom::Mod(inner, divisor) => inner.substitute(replace).modulo(*divisor),
        })
    }

    /// The expression with loop index `d` replaced by `index[d]`.
    pub fn compose(&self, index: &[Self]) -> Self {
        self.substitute(&|dim| index[dim].clone())
    }

    /// The value at one point. Panics if the expression [is open](AffineExpr::is_open).
    pub fn evaluate(&self, point: &[i64]) -> i64 {
        assert!(!self.is_open(), "an open index has no value at compile time");
        let value = |atom: &Atom| match atom {
            Atom::Dim(dim) => point[*dim],
            Atom::FloorDiv(inner, divisor) => inner.evaluate(point).div_euclid(*divisor),
            Atom::Mod(inner, divisor) => inner.evaluate(point).rem_euclid(*divisor),
        };
        self.constant + self.terms.iter().map(|(atom, coefficient)| value(atom) * coefficient).sum::<i64>()
    }

    /// An interval that holds every value, given one for each loop index.
    pub fn bounds(&self, dims: &[Interval]) -> Interval {
        self.terms.iter().fold(self.invariant_part().bounds(), |sum, (atom, coefficient)| {
            let range = match atom {
                Atom::Dim(dim) => dims[*dim],
                Atom::Mod(_, divisor) => Interval::below(*divisor),
                Atom::FloorDiv(inner, divisor) => inner.bounds(dims).divided(Size(*divisor).bounds()),
            };
            sum.plus(range.times(Size(*coefficient).bounds()))
        })
    }

    /// Two sizes that every value lies between, both included, in loops of the given sizes. Unlike
    /// [`AffineExpr::bounds`], this knows that `i` is below `n`. `None` if the sign of a coefficient is not known.
    pub fn extremes(&self, loops: &[i64]) -> Option<[Size; 2]> {
        self.terms.iter().try_fold([self.invariant_part(); 2], |[least, greatest], (atom, coefficient)| {
            let [low, high] = match atom {
                Atom::Dim(dim) => [Size(0), Size(loops[*dim]) - 1],
                Atom::Mod(_, divisor) => [Size(0), Size(*divisor) - 1],
                Atom::FloorDiv(inner, divisor) => inner.extremes(loops)?.map(|end| end.floor_div(*divisor)),
            };
            let [low, high] = [low.checked_mul(*coefficient)?, high.checked_mul(*coefficient)?];
            match Size(0).is_at_most(*coefficient) {
                true => Some([least + low, greatest + high]),
                false => Size(*coefficient).is_at_most(0).then(|| [least + high, greatest + low]),
            }
        })
    }

    /// Whether it is known that every value is an index of a dimension of this size, in loops of the given sizes.
    pub fn stays_below(&self, size: i64, loops: &[i64]) -> bool {
        self.extremes(loops).is_some_and(|[low, high]| Size(0).is_at_most(low) && (high + 1).is_at_most(size))
    }

    /// An expression that is equal wherever each loop index lies in its interval, with fewer divisions if possible.
    pub fn simplified(&self, dims: &[Interval]) -> Self {
        let reduced = self.reduce(dims, false);
        if reduced.is_linear() {
            return reduced;
        }
        // Written as `x - c * (x floordiv c)`, the remainders of a reshape cancel against its quotients.
        let recombined = reduced.reduce(dims, true);
        if recombined.divisions() < reduced.divisions() { recombined } else { reduced }
    }

    /// The number of divisions and remainders.
    pub fn divisions(&self) -> usize {
        let count = |atom: &Atom| match atom {
            Atom::Dim(_) => 0,
            Atom::FloorDiv(inner, _) | Atom::Mod(inner, _) => 1 + inner.divisions(),
        };
        self.terms.iter().map(|(atom, _)| count(atom)).sum()
    }

    fn reduce(&self, dims: &[Interval], expand_remainders: bool) -> Self {
        self.map_atoms(|atom| match atom {
            Atom::Dim(dim) if dims[*dim].min == dims[*dim].max => dims[*dim].min.into(),
            Atom::Dim(dim) => Self::dim(*dim),
            Atom::FloorDiv(inner, divisor) => inner.simplified(dims).divide(*divisor, dims).0,
            Atom::Mod(inner, divisor) => {
                let inner = inner.simplified(dims);
                let (quotient, remainder) = inner.clone().divide(*divisor, dims);
                if expand_remainders { inner - quotient * *divisor } else { remainder }
            }
        })
    }

    /// Quotient and remainder, using what is known of the indices.
    fn divide(self, divisor: i64, dims: &[Interval]) -> (Self, Self) {
        let (quotient, rest) = self.split(divisor);
        // With `rest = factor * high + low` and `0 <= low < factor`, `low` cannot carry into the quotient.
        let common = |number: i64| num_integer::gcd(Size(number).known_divisor(), Size(divisor).known_divisor());
        let numbers = rest.terms.iter().map(|(_, coefficient)| *coefficient).chain([divisor]);
        let mut factors: Vec<i64> = numbers.map(common).collect();
        factors.sort_unstable();
        for &factor in factors.iter().rev().filter(|&&factor| factor > 1) {
            let (high, low) = rest.clone().split(factor);
            let range = low.bounds(dims);
            let carry = range.min.div_euclid(factor);
            if carry == range.max.div_euclid(factor) {
                let (high_quotient, high_rest) = (high + carry).divide(Size(divisor).floor_div(factor).0, dims);
                return (quotient + high_quotient, high_rest * factor + low - carry * factor);
            }
        }
        (quotient + rest.clone().floor_div(divisor), rest.modulo(divisor))
    }
}

impl From<i64> for AffineExpr {
    fn from(constant: i64) -> Self {
        Size(constant).into()
    }
}

impl From<Size> for AffineExpr {
    fn from(size: Size) -> Self {
        let constant = size.offset();
        Self { terms: Vec::new(), constant, open: if size.is_open() { (size - constant).0 } else { 0 } }
    }
}

impl From<Atom> for AffineExpr {
    fn from(atom: Atom) -> Self {
        Self { terms: vec![(atom, 1)], ..Self::default() }
    }
}

impl<T: Into<AffineExpr>> Add<T> for AffineExpr {
    type Output = Self;

    fn add(mut self, other: T) -> Self {
        let other = other.into();
        self.constant += other.constant;
        self.open = (Size(self.open) + other.open).0;
        for (atom, coefficient) in other.terms {
            match self.terms.binary_search_by(|(existing, _)| existing.cmp(&atom)) {
                Ok(at) => self.terms[at].1 = (Size(self.terms[at].1) + coefficient).0,
                Err(at) => self.terms.insert(at, (atom, coefficient)),
            }
        }
        self.terms.retain(|(_, coefficient)| *coefficient != 0);
        self
    }
}

impl<T: Into<AffineExpr>> Sub<T> for AffineExpr {
    type Output = Self;

    fn sub(self, other: T) -> Self {
        self.add(other.into().mul(-1))
    }
}

impl Mul<i64> for AffineExpr {
    type Output = Self;

    fn mul(mut self, factor: i64) -> Self {
        if factor == 0 {
            return Self::default();
        }
        self.terms.iter_mut().for_each(|(_, coefficient)| *coefficient = (Size(*coefficient) * factor).0);
        Self { terms: std::mem::take(&mut self.terms), ..Self::from(self.invariant_part() * factor) }
    }
}

/// A list of expressions over a number of loops.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct AffineMap {
    /// The number of loops.
    pub dims: usize,
    /// One expression for each dimension of the thing indexed.
    pub results: Vec<AffineExpr>,
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    #[test]
    fn a_reshape_and_its_inverse_cancel() {
        let shape = [7, 5, 64];
        let position = AffineExpr::linearize(&AffineExpr::dim(0).delinearize(&shape), &shape);
        assert_eq!(position.simplified(&[Interval::below(7 * 5 * 64)]), AffineExpr::dim(0));

        let index = AffineExpr::linearize(&AffineExpr::dims(3), &shape).delinearize(&shape);
        let index = index.iter().map(|e| e.simplified(&Interval::of_shape(&shape))).collect_vec();
        assert_eq!(index, AffineExpr::dims(3));
    }

    #[test]
    fn simplifying_keeps_every_value() {
        let ranges = [Interval { min: -3, max: 4 }, Interval::below(4)];
        let sizes = [1, 2, 3, 4, 8, 12];
        for (a, b, c, first, second) in itertools::iproduct!([-4, 1, 4, 6], [-1, 0, 1, 2], [-5, 0, 3], sizes, sizes) {
            let sum = AffineExpr::dim(0) * a + AffineExpr::dim(1) * b + c;
            let expr = (sum.clone().floor_div(first) + 1).modulo(second) * first
                + (sum.clone().modulo(first) + 1).modulo(second)
                + (sum.floor_div(first) - 1).floor_div(second);
            let (simple, bounds) = (expr.simplified(&ranges), expr.bounds(&ranges));
            for (x, y) in itertools::iproduct!(-3..=4, 0..4) {
                let sum: i64 = a * x + b * y + c;
                let expected = (sum.div_euclid(first) + 1).rem_euclid(second) * first
                    + (sum.rem_euclid(first) + 1).rem_euclid(second)
                    + (sum.div_euclid(first) - 1).div_euclid(second);
                assert_eq!(simple.evaluate(&[x, y]), expected, "{expr:?} at {x}, {y}");
                assert!((bounds.min..=bounds.max).contains(&expected));
            }
        }
    }
}
