//! What the caller says of the sizes: whole shapes, or the ranges and typical values of symbols.

use std::fmt;
use std::str::FromStr;

use itertools::Itertools;
use ropt_dialects::shapes::Constraints;
use ropt_ir::{Error, OptionValue, Result, Size, SizeSymbol};

/// The dimensions of one argument, written `2x3`, or `scalar` for none.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Dims(pub Vec<i64>);

impl OptionValue for Dims {
    fn parse(text: &str) -> Result<Self, String> {
        let sizes =
            text.split('x').filter(|_| text != "scalar").map(|size| size.parse().ok().filter(|&size: &i64| size >= 0));
        sizes.collect::<Option<_>>().map(Self).ok_or("expected sizes like 2x3, or 'scalar'".into())
    }

    fn print(&self) -> String {
        if self.0.is_empty() { "scalar".into() } else { self.0.iter().join("x") }
    }
}

/// What is known of one open size, written `NAME=SPEC`.
///
/// | spec | meaning |
/// | --- | --- |
/// | `1..4096` | the range, with both ends included; either may be left out |
/// | `~128`, `1..4096~128` | the typical value, for which schedules are chosen |
/// | `512` | the only value |
/// | `8*k`, `t+1` | a formula in other sizes, or in a new one |
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SizeOption {
    name: String,
    /// As the user wrote it, without spaces.
    text: String,
    spec: Spec,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Spec {
    Range { min: i64, max: i64, typical: Option<i64> },
    Formula(Size),
}

impl SizeOption {
    #[doc(hidden)]
    pub const HELP: &'static str =
        "For open sizes: ranges, typical values or formulas, such as `t=1..4096~128,n=8*k,b=1`.";
}

impl FromStr for SizeOption {
    type Err = String;

    fn from_str(whole: &str) -> Result<Self, String> {
        let expected = || "expected NAME=SPEC, with a SPEC like 1..4096, 1..4096~128, ~128, 512 or 8*k".to_owned();
        let (name, text) = whole.split_once('=').ok_or_else(expected)?;
        let (name, spec, text) = (name.trim().to_owned(), text.trim(), text.split_whitespace().join(""));
        let is_made_of =
            |text: &str, others: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || others.contains(c));
        if name.is_empty() || !is_made_of(&name, "_") || !is_made_of(&text, "_.~+-*") {
            return Err(expected());
        }
        if !text.contains(['.', '~']) {
            return Ok(Self { name, spec: Spec::Formula(spec.parse().map_err(|_| expected())?), text });
        }
        let number = |word: &str, default: Option<i64>| match (word.trim(), word.trim().parse::<u64>()) {
            ("", _) => default.ok_or_else(expected),
            (_, Ok(number)) if number <= SizeSymbol::DEFAULT_MAX as u64 => Ok(number as i64),
            (_, Ok(_)) => Err(format!("an open size is at most {}", SizeSymbol::DEFAULT_MAX)),
            _ => Err(expected()),
        };
        let (range, typical) = spec.split_once('~').map_or((spec, None), |(range, typical)| (range, Some(typical)));
        let (min, max) = if range.is_empty() { ("", "") } else { range.split_once("..").ok_or_else(expected)? };
        let (min, max) = (number(min, Some(0))?, number(max, Some(SizeSymbol::DEFAULT_MAX))?);
        let typical = typical.map(|typical| number(typical, None)).transpose()?;
        if !(min..=max).contains(&typical.unwrap_or(min)) {
            return Err("the range must not be empty, and must hold the typical value".into());
        }
        Ok(Self { name, text, spec: Spec::Range { min, max, typical } })
    }
}

impl fmt::Display for SizeOption {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}", self.name, self.text)
    }
}

impl OptionValue for SizeOption {
    fn parse(text: &str) -> Result<Self, String> {
        text.parse()
    }

    fn print(&self) -> String {
        self.to_string()
    }
}

pub(super) fn apply(options: &[SizeOption], constraints: &mut Constraints) -> Result<()> {
    let names = constraints.symbols().iter().join(", ");
    // Formulas come first, since they may bring the names that ranges are given for.
    for option in options.iter().sorted_by_key(|option| matches!(option.spec, Spec::Range { .. })) {
        let size = constraints.named(&option.name).ok_or_else(|| {
            let known =
                if names.is_empty() { "the program has none".into() } else { format!("the program has {names}") };
            Error::new(format!("there is no open size '{}'; {known}", option.name))
        })?;
        let why = format!("{option} does not fit the program, in which {} is {size:#}", option.name);
        match option.spec {
            Spec::Formula(formula) => constraints.replace(size, formula, &why)?,
            Spec::Range { min, max, typical } => {
                constraints.require(size - min, &why)?;
                if max != SizeSymbol::DEFAULT_MAX {
                    constraints.require(-size + max, &why)?;
                }
                if typical.is_some_and(|typical| !constraints.set_typical(size, typical))
                    && constraints.resolve(size).is_open()
                {
                    return Err(Error::new(format!("{} is {size}; give typical values for those sizes", option.name)));
                }
            }
        }
    }
    Ok(())
}

/// Lowers the default typical values of outer dimensions, such as a batch, where an argument would else be huge.
pub(super) fn choose_typical_values(constraints: &mut Constraints) {
    const MAX_TYPICAL_ELEMENTS: f64 = (1 << 22) as f64;
    let elements = |shape: &[i64]| shape.iter().map(|&size| Size(size).typical() as f64).product::<f64>();
    for shape in constraints.shapes().into_iter().sorted_by(|a, b| elements(b).total_cmp(&elements(a))) {
        for dim in 0..shape.len() {
            let shape = constraints.resolve_all(&shape);
            let (size, excess) = (Size(shape[dim]), elements(&shape) / MAX_TYPICAL_ELEMENTS);
            // The innermost dimension decides how to vectorise, so it keeps its default.
            let is_free = |symbol: &&SizeSymbol| {
                symbol.typical.is_none() && !Size(shape[shape.len() - 1]).symbols().contains(symbol)
            };
            if excess > 1.0 && size.symbols().iter().all(is_free) {
                constraints
                    .set_typical(size, ((size.typical() as f64 / excess) as i64).max(size.known_divisor()).max(1));
            }
        }
    }
}
