//! A solver for the equations and inequalities that a program's ops put on its open sizes.
//!
//! It turns as many as it can into facts that the sizes themselves carry, since later passes see only those:
//!
//! | constraint | becomes |
//! | --- | --- |
//! | `m == n`, `m == 2 * n + 1`, `m == 5` | a replacement for `m` |
//! | `n % 4 == 0` | `n = 4 * n_over_4`, with a new symbol |
//! | `n - 3 >= 0`, `n / 2 <= 8` | a narrower range of `n` |
//! | `a * b == c * d`, `m <= n` | a [requirement](size::require), which the entry point checks |
//!
//! A symbol is identified by its name. What is learnt late can simplify what was computed early, so a caller repeats its
//! walk over the program until [`Constraints::changes`] stays the same.

use std::cell::{Cell, RefCell};
use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use itertools::Itertools;
use ropt_ir::{Error, Factor, Op, Result, Size, SizeSymbol};

use crate::size;

const TOO_LARGE: &str = "a size is too large, or too long a formula";

/// An argument of the program.
pub struct Argument {
    /// Its name in the source.
    pub name: Option<String>,
    /// Its sizes. Each `None` gets a new symbol.
    pub dims: Vec<Option<i64>>,
}

/// What is known and required of a program's symbols.
#[derive(Default)]
pub struct Constraints {
    /// Each name with its position in the order of declaration, and with its symbol or what has replaced that.
    bindings: HashMap<String, (usize, Size)>,
    /// How messages refer to each argument, and its shape as declared.
    arguments: Vec<(String, Vec<i64>)>,
    /// Sizes that must not be negative, and why.
    requirements: Vec<(Size, String)>,
    required: HashSet<Size>,
    resolved: RefCell<HashMap<Size, Size>>,
    changes: usize,
    has_overflowed: Cell<bool>,
}

impl Constraints {
    /// Declares the symbols of the arguments.
    pub fn new(arguments: &[Argument]) -> Result<Self> {
        let mut this = Self::default();
        for size in arguments.iter().flat_map(|argument| &argument.dims).flatten() {
            this.declare(Size(*size))?;
        }
        for (position, Argument { name, dims }) in arguments.iter().enumerate() {
            let words = name.iter().flat_map(|name| name.split(|c: char| !c.is_ascii_alphanumeric()));
            let stem = Some(words.filter(|word| !word.is_empty()).join("_"));
            let stem = stem.filter(|stem| stem.starts_with(char::is_alphabetic)).unwrap_or(format!("arg{position}"));
            let size =
                |(dim, size): (usize, &Option<i64>)| size.unwrap_or_else(|| this.fresh(format!("{stem}_dim{dim}")).0);
            let shape = dims.iter().enumerate().map(size).collect();
            let name = name.as_ref().map(|name| format!(" ({name})")).unwrap_or_default();
            this.arguments.push((format!("argument {position}{name}"), shape));
        }
        Ok(this)
    }

    /// Makes the symbols of a size known. One that is known already gets the range that both declarations allow.
    pub fn declare(&mut self, size: Size) -> Result<()> {
        for symbol in size.symbols() {
            let entry = (self.bindings.len(), Size::from(symbol.clone()));
            let (_, known) = *self.bindings.entry(symbol.name.clone()).or_insert(entry);
            if known != entry.1 {
                self.inherit(
                    known,
                    symbol,
                    &format!("'{}' is given ranges that have no value in common", symbol.name),
                )?;
            }
        }
        Ok(())
    }

    fn fresh(&mut self, mut name: String) -> Size {
        while self.bindings.contains_key(&name) {
            name.push('_');
        }
        let size = Size::from(SizeSymbol::new(&name));
        self.bindings.insert(name, (self.bindings.len(), size));
        size
    }

    /// What a name stands for now.
    pub fn named(&self, name: &str) -> Option<Size> {
        self.bindings.get(name).map(|&(_, size)| self.resolve(size))
    }

    /// The shape of each argument.
    pub fn shapes(&self) -> Vec<Vec<i64>> {
        self.arguments.iter().map(|(_, shape)| self.resolve_all(shape)).collect()
    }

    /// The symbols that are still open, in the order in which the arguments have them.
    pub fn symbols(&self) -> Vec<&'static SizeSymbol> {
        self.shapes().concat().into_iter().flat_map(|size| Size(size).symbols()).unique().collect()
    }

    /// How often a symbol has been replaced or narrowed.
    pub fn changes(&self) -> usize {
        self.changes
    }

    /// The size in terms of the symbols as they are now. If that overflows, [`Constraints::settle`] fails.
    pub fn resolve(&self, size: Size) -> Size {
        if !size.is_open() {
            return size;
        }
        if let Some(&known) = self.resolved.borrow().get(&size) {
            return known;
        }
        let current = |symbol: &SizeSymbol| match self.bindings.get(&symbol.name) {
            Some(&(_, bound)) if bound.as_symbol().is_some_and(|own| own.name == symbol.name) => bound,
            Some(&(_, bound)) => self.resolve(bound),
            None => symbol.clone().into(),
        };
        let resolved = size.substitute(&current).unwrap_or_else(|| {
            self.has_overflowed.set(true);
            size
        });
        self.resolved.borrow_mut().insert(size, resolved);
        resolved
    }

    /// [`Constraints::resolve`] for a shape.
    pub fn resolve_all(&self, shape: &[i64]) -> Vec<i64> {
        shape.iter().map(|&size| self.resolve(Size(size)).0).collect()
    }

    /// Requires `a == b`. If that cannot hold, the error is `why`.
    pub fn equate(&mut self, a: Size, b: Size, why: &str) -> Result<()> {
        let (a, b) = (self.resolve(a), self.resolve(b));
        if a == b {
            return Ok(());
        }
        let difference = b.checked_mul(-1).and_then(|b| a.checked_add(b)).ok_or_else(|| Error::new(why))?;
        self.solve(difference, why)?;
        self.require(difference, why)?;
        self.require(-difference, why)
    }

    /// [`Constraints::equate`] for a formula that may have new symbols. Those stay, and a symbol of `size` goes.
    pub fn replace(&mut self, size: Size, formula: Size, why: &str) -> Result<()> {
        self.declare(formula)?;
        let (size, formula) = (self.resolve(size), self.resolve(formula));
        if let Some(symbol) = size.as_symbol().filter(|symbol| !formula.symbols().contains(symbol)) {
            self.bind(&symbol.name, formula);
            return self.inherit(formula, symbol, why);
        }
        self.equate(size, formula, why)
    }

    /// Requires `size >= 0`. If that cannot hold, the error is `why`.
    pub fn require(&mut self, size: Size, why: &str) -> Result<()> {
        let size = self.resolve(size);
        if Size(0).is_at_most(size) || self.required.contains(&size) {
            return Ok(());
        }
        if size.is_at_most(-1) {
            return Err(Error::new(why));
        }
        size.checked_add(0).ok_or_else(|| Error::new(TOO_LARGE))?;
        if let Some(parts) = simpler_requirements(size) {
            return parts.into_iter().try_for_each(|part| self.require(part, why));
        }
        if let Some((symbol, coefficient)) = linear(size) {
            // The size can be negative and can be not, so the new range is not empty.
            let bound = size.offset().div_euclid(coefficient.abs());
            let (min, max) = if coefficient > 0 { (-bound, symbol.max) } else { (symbol.min, bound) };
            self.bind(&symbol.name, symbol.clone().within(min, max).into());
            return Ok(());
        }
        if (size.is_at_most(0) || self.required.contains(&-size)) && self.solve(size, why)? {
            return self.require(size, why);
        }
        self.required.insert(size);
        self.requirements.push((size, why.to_owned()));
        Ok(())
    }

    /// Tries to replace a symbol so that `size` becomes 0, and returns whether it has.
    fn solve(&mut self, size: Size, why: &str) -> Result<bool> {
        let size = size.exact_div(size.known_divisor()).unwrap_or(size);
        let isolated = size.symbols().into_iter().filter_map(|symbol| {
            let coefficient = linear_coefficient(size, symbol).filter(|coefficient| coefficient.abs() == 1)?;
            Some((symbol, Size::from(symbol.clone()) - size * coefficient))
        });
        // The symbol that was declared first has the better name.
        let mut isolated =
            isolated.sorted_by_key(|(symbol, _)| Reverse(self.bindings.get(&symbol.name).map(|it| it.0)));
        let keeps_solvable = |(symbol, value): &(&SizeSymbol, Size)| {
            let replace = |other: &SizeSymbol| if other == *symbol { *value } else { other.clone().into() };
            let dims = || self.shapes().concat().into_iter().map(|size| Size(size).substitute(&replace)).collect();
            !value.is_open()
                || value.as_symbol().is_some()
                || Option::is_some_and(dims(), |it| unsolvable(it).is_none())
        };
        let (symbol, value) = match (isolated.find(keeps_solvable), congruence(size)) {
            (Some(found), _) => found,
            (None, Some((symbol, modulus, residue))) => {
                (symbol, self.fresh(format!("{}_over_{modulus}", symbol.name)) * modulus + residue)
            }
            (None, None) => return Ok(false),
        };
        self.bind(&symbol.name, value);
        self.inherit(value, symbol, why).map(|()| true)
    }

    /// Gives a size the range and the typical value of a symbol.
    fn inherit(&mut self, size: Size, symbol: &SizeSymbol, why: &str) -> Result<()> {
        self.require(size - symbol.min, why)?;
        // The default limit on a sum or a product would only clutter the types.
        if symbol.max != SizeSymbol::DEFAULT_MAX || !size.is_open() {
            self.require(-size + symbol.max, why)?;
        }
        if let Some(typical) =
            symbol.typical.filter(|_| self.resolve(size).symbols().iter().all(|it| it.typical.is_none()))
        {
            self.set_typical(size, typical);
        }
        Ok(())
    }

    /// Makes `typical` the typical value of a size that is linear in one symbol. Returns whether it is such a size.
    pub fn set_typical(&mut self, size: Size, typical: i64) -> bool {
        let size = self.resolve(size);
        let Some((symbol, coefficient)) = linear(size) else { return false };
        let mut symbol = symbol.clone();
        symbol.typical = Some(((typical - size.offset()) / coefficient).clamp(symbol.min, symbol.max));
        self.bind(&symbol.name.clone(), symbol.into());
        true
    }

    fn bind(&mut self, name: &str, value: Size) {
        let position = self.bindings.len();
        self.bindings.entry(name.to_owned()).or_insert((position, value)).1 = value;
        self.resolved.get_mut().clear();
        self.changes += 1;
    }

    /// Simplifies the requirements by what has been learnt since they were made.
    pub fn settle(&mut self) -> Result<()> {
        self.required.clear();
        std::mem::take(&mut self.requirements).iter().try_for_each(|(size, why)| self.require(*size, why))?;
        if self.has_overflowed.get() { Err(Error::new(TOO_LARGE)) } else { Ok(()) }
    }

    /// Writes the requirements into the module, in place of those that it has.
    pub fn record(&self, module: Op) -> Result<()> {
        let shapes = self.shapes();
        if let Some(symbol) = unsolvable(shapes.concat().into_iter().map(Size).collect()) {
            return Err(Error::new(format!(
                "the size '{symbol}' cannot be worked out from the shapes of the arguments"
            )));
        }
        let origin = |symbol: &SizeSymbol| {
            let dims = shapes.iter().zip(&self.arguments).flat_map(|(shape, (name, _))| {
                shape.iter().enumerate().map(move |(dim, &size)| (Size(size), dim, name))
            });
            let with_symbol = dims.filter(|(size, ..)| size.symbols().contains(&symbol));
            let (size, dim, name) = with_symbol.min_by_key(|(size, ..)| size.symbols().len())?;
            Some(format!("{size} is dimension {dim} of {name}"))
        };
        size::forget_requirements(module);
        for (size, why) in &self.requirements {
            let origins = size.symbols().into_iter().filter_map(origin).unique().join(" and ");
            // A requirement that was read back from the module has its explanation already.
            let why = why.split(EXPLANATION).next().unwrap_or_default();
            size::require(module, *size, &format!("{why}{EXPLANATION}{size} >= 0, where {origins}"));
        }
        Ok(())
    }
}

const EXPLANATION: &str = "; the sizes must satisfy ";

/// The symbol and the coefficient of `c * symbol + constant`.
fn linear(size: Size) -> Option<(&'static SizeSymbol, i64)> {
    let [(factors, coefficient)] = size.open_terms() else { return None };
    let [Factor::Symbol(symbol)] = &factors[..] else { return None };
    Some((symbol, *coefficient))
}

/// `c`, if the size is `c * symbol` plus something without that symbol.
fn linear_coefficient(size: Size, symbol: &SizeSymbol) -> Option<i64> {
    let is_own = |factors: &[Factor]| matches!(factors, [Factor::Symbol(own)] if own == symbol);
    let (factors, coefficient) = size.open_terms().iter().find(|(factors, _)| is_own(factors))?;
    (!(size - Size::of_factors(factors) * *coefficient).symbols().contains(&symbol)).then_some(*coefficient)
}

/// Sizes with one minimum, maximum or quotient less, none of which is negative exactly where `size` is not.
fn simpler_requirements(size: Size) -> Option<Vec<Size>> {
    if let [(factors, coefficient)] = size.open_terms()
        && let [Factor::Quotient(dividend, divisor @ 1..)] = factors[..]
    {
        let scaled = Size(size.offset().div_euclid(coefficient.abs())).checked_mul(divisor)?;
        return Some(vec![if *coefficient > 0 { scaled + dividend } else { scaled + (divisor - 1) - dividend }]);
    }
    // With several such terms, the number of cases would be exponential.
    let is_extreme = |(factors, _): &&(Vec<Factor>, i64)| matches!(factors[..], [Factor::Min(..) | Factor::Max(..)]);
    let (factors, coefficient) = size.open_terms().iter().filter(is_extreme).exactly_one().ok()?;
    let (Factor::Min(a, b) | Factor::Max(a, b)) = factors[0] else { return None };
    let rest = size - Size::of_factors(factors) * *coefficient;
    let case = |value: i64| rest.checked_add(Size(value).checked_mul(*coefficient)?);
    let mut cases = vec![case(a)?, case(b)?];
    if matches!(factors[0], Factor::Min(..)) != (*coefficient > 0) {
        cases.remove(cases.iter().position(|case| case.is_at_most(-1))?);
    }
    Some(cases)
}

/// The symbol, modulus and residue, if `size == 0` has the form `(symbol + c) % modulus == r`.
fn congruence(size: Size) -> Option<(&'static SizeSymbol, i64, i64)> {
    size.open_terms().iter().find_map(|(factors, _)| {
        let [Factor::Quotient(dividend, modulus @ 2..)] = factors[..] else { return None };
        let (symbol, sign) = linear(Size(dividend)).filter(|(_, sign)| sign.abs() == 1)?;
        let remainder = Size(dividend).modulo(modulus);
        let wanted = (remainder - size).constant().or((remainder + size).constant())?;
        Some((symbol, modulus, (sign * (wanted - Size(dividend).offset())).rem_euclid(modulus)))
    })
}

/// A symbol that the entry point could not compute from these dimensions. It needs one of the form `c * symbol` plus
/// sizes that it knows already.
fn unsolvable(mut dims: Vec<Size>) -> Option<&'static SizeSymbol> {
    let mut known = HashSet::new();
    loop {
        let count = known.len();
        dims.retain(|&size| match size.symbols().into_iter().filter(|symbol| !known.contains(symbol)).at_most_one() {
            Ok(Some(symbol)) if linear_coefficient(size, symbol).is_some() => !known.insert(symbol),
            Ok(None) => false,
            _ => true,
        });
        if known.len() == count {
            return dims.into_iter().flat_map(Size::symbols).find(|symbol| !known.contains(symbol));
        }
    }
}
