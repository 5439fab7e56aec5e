//! The arguments' names and roles, from their attributes and from the user's list of weights.

use itertools::Itertools;
use regex::Regex;
use ropt_ir::{Attr, Diagnostic, Op, Result, Severity, Size};

use super::Interface;

const NAME: &str = "ropt.name";
pub(crate) const WEIGHT: &str = "ropt.weight";
const ALIASES: &str = "ropt.aliases";

impl Interface {
    /// Fills in the names, the weights and the state. `patterns` choose further weights, and have commas between them.
    pub(crate) fn read_roles(&mut self, function: Op, patterns: &str) -> Result<()> {
        let (all, count, arrays) = (function.attr("arg_attrs"), self.inputs.len(), self.arrays());
        let attr = |input: usize, name: &str| all.as_ref()?.as_array()?.get(input)?.get(name);
        self.names = (0..count).map(|input| attr(input, NAME).and_then(Attr::as_str).unwrap_or("").into()).collect();

        let marked = (0..count).filter(|&input| attr(input, WEIGHT).is_some_and(|mark| mark.as_int() != Some(0)));
        let mut weights = marked.collect_vec();
        for pattern in patterns.split(',').map(str::trim).filter(|pattern| !pattern.is_empty()) {
            weights.extend(self.chosen_by(pattern).ok_or_else(|| {
                let known = (0..count).map(|input| self.argument(input)).take(12).join(", ");
                let more = if count > 12 { format!(", and {} more", count - 12) } else { String::new() };
                function.error(format!("'{pattern}' names no argument as a weight; the program has {known}{more}"))
            })?);
        }
        self.weights = weights.into_iter().sorted().dedup().collect();
        if let Some(&input) = self.weights.iter().find(|&&input| Size::any_open(&arrays[input].shape)) {
            let (argument, array) = (self.argument(input), &arrays[input]);
            return Err(function.error(format!("{argument} is {array}, but a weight must have a static shape")));
        }

        for (input, alias) in (0..count).filter_map(|input| Some((input, attr(input, ALIASES)?))) {
            let argument = self.argument(input);
            let output = alias.as_int().and_then(|output| usize::try_from(output).ok());
            let Some(output) = output.filter(|&output| output < self.outputs.len()) else {
                return Err(function.error(format!("{argument} aliases result {alias}, which does not exist")));
            };
            if self.weights.contains(&input) {
                return Err(function.error(format!("{argument} is updated in place, so it cannot be a weight")));
            }
            if self.aliases.iter().any(|&(_, taken)| taken == output) {
                return Err(function.error(format!("{argument} is the second that aliases result {output}")));
            }
            match [&arrays[input], &arrays[count + output]] {
                [old, new] if old == new => self.aliases.push((input, output)),
                [old, new] => {
                    let message =
                        format!("{argument} is {old} and result {output} is {new}, so it is not updated in place");
                    function.context().report(Diagnostic::new(Severity::Warning, function.location(), message));
                }
            }
        }
        Ok(())
    }

    /// The inputs that a pattern stands for: a position, a range such as `2..5` or `2..` with both ends included, or a
    /// name in which `*` is any text. `None` if there are none.
    fn chosen_by(&self, pattern: &str) -> Option<Vec<usize>> {
        let count = self.inputs.len();
        let (first, last) = pattern.split_once("..").unwrap_or((pattern, pattern));
        let last = if last.is_empty() { count.checked_sub(1) } else { last.parse().ok() };
        let chosen = match first.parse::<usize>().ok().zip(last) {
            Some((first, last)) => (last < count).then(|| (first..=last).collect_vec())?,
            None => {
                let names = Regex::new(&format!("(?s)^{}$", pattern.split('*').map(regex::escape).join(".*"))).ok()?;
                self.names.iter().positions(|name| names.is_match(name)).collect()
            }
        };
        (!chosen.is_empty()).then_some(chosen)
    }
}
