//! The named operands, results, regions or successors of an op, and how a flat list divides among them.

use std::fmt;
use std::ops::Range;

use itertools::Itertools;

use crate::{Attr, Op, Value};

pub(crate) const OPERAND_SEGMENTS: &str = "operandSegmentSizes";
pub(crate) const RESULT_SEGMENTS: &str = "resultSegmentSizes";

/// How many values, regions or successors one name stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Arity {
    /// Exactly one.
    One,
    /// One or none. An optional region is always there, but may have no block.
    Optional,
    /// Any number.
    Variadic,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Parts {
    pub names: &'static [&'static str],
    /// Names past the end of this list stand for one each.
    pub arities: &'static [Arity],
}

impl Parts {
    pub const fn single(names: &'static [&'static str]) -> Self {
        Self { names, arities: &[] }
    }

    pub fn arity(&self, part: usize) -> Arity {
        self.arities.get(part).copied().unwrap_or(Arity::One)
    }

    pub fn position(&self, name: &str) -> Option<usize> {
        self.names.iter().position(|own| *own == name)
    }

    /// The number of parts that may stand for other than one value. With two or more, an attribute gives the sizes.
    pub fn variable_count(&self) -> usize {
        self.arities.iter().filter(|&&arity| arity != Arity::One).count()
    }

    /// Where each part lies in a list of `total` things, which the message calls `noun`s.
    pub fn split(
        &self,
        total: usize,
        noun: &str,
        segments: impl FnOnce() -> Option<Attr>,
    ) -> Result<Vec<Range<usize>>, String> {
        let (parts, variable) = (0..self.names.len(), self.variable_count());
        let fixed = parts.len() - variable;
        let sizes = match (variable > 1).then(segments) {
            None => parts
                .map(|part| if self.arity(part) == Arity::One { 1 } else { total.saturating_sub(fixed) })
                .collect_vec(),
            Some(Some(Attr::I32Array(sizes))) if sizes.len() == parts.len() && sizes.iter().all(|&size| size >= 0) => {
                sizes.into_iter().map(|size| size as usize).collect()
            }
            Some(_) => {
                return Err(format!("requires attribute '{noun}SegmentSizes', an array<i32> of {} sizes", parts.len()));
            }
        };
        let expected: usize = sizes.iter().sum();
        if expected != total {
            let bound = if variable == 1 { "at least" } else { "exactly" };
            return Err(format!("expects {bound} {expected} {noun}s, but got {total}"));
        }
        let fits = |&(part, &size): &(usize, &usize)| match self.arity(part) {
            Arity::One => size == 1,
            Arity::Optional => size <= 1,
            Arity::Variadic => true,
        };
        if let Some((part, size)) = sizes.iter().enumerate().find(|part| !fits(part)) {
            return Err(format!("cannot have {size} {noun}s for '{}'", self.names[part]));
        }
        let ranges = sizes.into_iter().scan(0, |end, size| Some(std::mem::replace(end, *end + size)..*end));
        Ok(ranges.collect())
    }
}

impl fmt::Display for Parts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mark = |part| ["", "?", "*"][self.arity(part) as usize];
        self.names.iter().enumerate().map(|(part, name)| format!("{name}{}", mark(part))).format(", ").fmt(f)
    }
}

impl<'m> Op<'m> {
    pub(crate) fn operand_ranges(self) -> Result<Vec<Range<usize>>, String> {
        let parts = self.definition().ok_or("is not declared in Rust")?.operands;
        parts.split(self.operands().len(), "operand", || self.attr(OPERAND_SEGMENTS))
    }

    pub(crate) fn result_ranges(self) -> Result<Vec<Range<usize>>, String> {
        let parts = self.definition().ok_or("is not declared in Rust")?.results;
        parts.split(self.results().len(), "result", || self.attr(RESULT_SEGMENTS))
    }

    /// The values of a declared op's operand, which may be optional or variadic. Panics if the op is malformed.
    pub fn operand_group(self, part: usize) -> Vec<Value<'m>> {
        self.group(self.operands(), self.operand_ranges(), part)
    }

    /// As [`Op::operand_group`], for a result.
    pub fn result_group(self, part: usize) -> Vec<Value<'m>> {
        self.group(self.results(), self.result_ranges(), part)
    }

    fn group(self, all: Vec<Value<'m>>, ranges: Result<Vec<Range<usize>>, String>, part: usize) -> Vec<Value<'m>> {
        all[ranges.unwrap_or_else(|problem| panic!("'{}' op {problem}", self.name())).swap_remove(part)].to_vec()
    }
}
