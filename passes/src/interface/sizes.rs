//! How a call's shapes give each symbol its value, and what the shapes must satisfy.
//!
//! For arguments `f32[2 * n + 1]` and `f32[n + m]`, the first dimension gives `n`, and then the second gives `m`. Each
//! solution is rounded down and clamped to its symbol's range, so that all that is known of a symbol holds even for bad
//! shapes. Evaluating each dimension again then shows whether it was met exactly.
//!
//! The generated code and the Rust API both follow these rules.

use itertools::Itertools;
use ropt_dialects::size;
use ropt_ir::{Op, Result, Size, SizeSymbol};

use super::Interface;

/// A dimension of an input is `coefficient * symbol + rest`, where `rest` has only symbols that are solved earlier.
#[derive(Clone, Debug)]
#[doc(hidden)]
pub struct Solution {
    pub symbol: &'static SizeSymbol,
    pub input: usize,
    pub dim: usize,
    pub coefficient: i64,
    pub rest: Size,
}

/// What must hold of the symbols' values.
#[derive(Clone, Copy, Debug)]
#[doc(hidden)]
pub enum Condition {
    /// A dimension of an input has this size.
    Dimension {
        input: usize,
        dim: usize,
        size: Size,
    },
    NotNegative(Size),
}

/// The rules for one program.
#[derive(Clone, Debug)]
#[doc(hidden)]
pub struct SizeRules {
    pub solutions: Vec<Solution>,
    /// In the order of checking, each with the message for a call that breaks it. Static dimensions are left out.
    pub conditions: Vec<(Condition, String)>,
}

impl SizeRules {
    /// Fails if a symbol does not follow from the inputs' shapes.
    pub fn of(root: Op, interface: &Interface) -> Result<Self> {
        let arrays = interface.arrays();
        let dimensions = arrays[..interface.inputs.len()].iter().enumerate().flat_map(|(input, array)| {
            array.shape.iter().enumerate().map(move |(dim, &size)| (input, dim, Size(size)))
        });
        let open = dimensions.filter(|(.., size)| size.is_open()).collect_vec();
        let mut rules = Self { solutions: Vec::new(), conditions: Vec::new() };
        // A dimension that is a symbol by itself gives the clearest messages.
        let simplest_first = open.iter().sorted_by_key(|(.., size)| size.as_symbol().is_none()).collect_vec();
        while let Some(solution) = simplest_first.iter().find_map(|&&(input, dim, size)| rules.solve(input, dim, size))
        {
            rules.solutions.push(solution);
        }

        let requirements = size::requirements(root).ok_or_else(|| root.error("'ropt.requirements' is malformed"))?;
        let sizes = arrays.iter().flat_map(|array| &array.shape).map(|&size| Size(size));
        sizes.chain(requirements.iter().map(|(size, _)| *size)).try_for_each(|size| rules.check_known(root, size))?;

        let rank = |&&(input, dim, _): &&(usize, usize, Size)| {
            rules.solutions.iter().position(|it| (it.input, it.dim) == (input, dim)).unwrap_or(usize::MAX)
        };
        let mut conditions = Vec::new();
        for &(input, dim, size) in open.iter().sorted_by_key(rank) {
            let origins = rules.origins(interface, size, Some((input, dim)));
            let message = format!("dimension {dim} of {} must be {size}{origins}", interface.argument(input));
            conditions.push((Condition::Dimension { input, dim, size }, message));
        }
        conditions.extend(requirements.into_iter().map(|(size, message)| (Condition::NotNegative(size), message)));
        Ok(Self { conditions, ..rules })
    }

    /// Fails unless the size has only symbols that the inputs give.
    pub(crate) fn check_known(&self, at: Op, size: Size) -> Result<()> {
        match size.symbols().into_iter().find(|symbol| self.solution(symbol).is_none()) {
            Some(symbol) => Err(at.error(format!("the size {symbol:#} does not follow from the arguments' shapes"))),
            None => Ok(()),
        }
    }

    fn solution(&self, symbol: &SizeSymbol) -> Option<&Solution> {
        self.solutions.iter().find(|solution| solution.symbol == symbol)
    }

    fn solve(&self, input: usize, dim: usize, size: Size) -> Option<Solution> {
        let symbol = size.symbols().into_iter().filter(|symbol| self.solution(symbol).is_none()).exactly_one().ok()?;
        let unknown = Size::from(symbol.clone());
        let &(_, coefficient) = size.open_terms().iter().find(|(factors, _)| Size::of_factors(factors) == unknown)?;
        let rest = size - unknown * coefficient;
        (!rest.symbols().contains(&symbol)).then_some(Solution { symbol, input, dim, coefficient, rest })
    }

    /// The end of a message that says where the symbols of `size` come from. `here` is the dimension that it is about.
    pub fn origins(&self, interface: &Interface, size: Size, here: Option<(usize, usize)>) -> String {
        let origin = |symbol: &SizeSymbol| {
            let Solution { input, dim, coefficient, rest, .. } = *self.solution(symbol)?;
            let verb = if (coefficient, rest) == (1, Size(0)) { "is" } else { "follows from" };
            Some(match here == Some((input, dim)) {
                true => format!("{symbol} is from {} to {}", symbol.min, symbol.max),
                false => format!("{symbol} {verb} dimension {dim} of {}", interface.argument(input)),
            })
        };
        let origins = size.symbols().into_iter().filter_map(origin).join(", and ");
        if origins.is_empty() { origins } else { format!(", where {origins}") }
    }

    /// The value of each symbol, in the order of the solutions, or the message of the first rule that the shapes break.
    /// The shapes must have the inputs' ranks.
    pub fn apply(&self, shapes: &[Vec<i64>]) -> Result<Vec<i64>, &str> {
        let mut values = Vec::new();
        for &Solution { symbol, input, dim, coefficient, rest } in &self.solutions {
            let scaled = self.evaluate(rest, &values).and_then(|rest| shapes[input][dim].checked_sub(rest));
            let value = scaled.and_then(|scaled| scaled.checked_div(coefficient)).unwrap_or(0);
            values.push(value.clamp(symbol.min, symbol.max));
        }
        let holds = |condition: &Condition| match *condition {
            Condition::Dimension { input, dim, size } => self.evaluate(size, &values) == Some(shapes[input][dim]),
            Condition::NotNegative(size) => self.evaluate(size, &values).is_some_and(|value| value >= 0),
        };
        match self.conditions.iter().find(|(condition, _)| !holds(condition)) {
            Some((_, message)) => Err(message),
            None => Ok(values),
        }
    }

    /// A size, given the values that [`SizeRules::apply`] returns. `None` if it overflows.
    pub fn evaluate(&self, size: Size, values: &[i64]) -> Option<i64> {
        let position = |symbol: &SizeSymbol| self.solutions.iter().position(|solution| solution.symbol == symbol);
        size.evaluate(&|symbol| values[position(symbol).expect("every symbol has a solution")])
    }
}
