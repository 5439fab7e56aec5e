//! Both sides of a rule as MLIR's own ops, so that the reference can execute them. Matching plays no part in that.

use std::collections::HashMap;
use std::fmt::Write;

use itertools::Itertools;
use ropt_dialects::arith::ScalarOp;
use ropt_ir::{Attr, Dense, Scalar, Type};

use super::types::TypeBound;
use super::{Case, Kind, Match, Pattern, Rule, numeral};

/// Each free element type is tried as each of these, up to [`MAX_TYPINGS`] combinations.
const TYPES: [Scalar; 6] = [Scalar::F32, Scalar::I32, Scalar::F64, Scalar::I8, Scalar::F16, Scalar::I1];
const MAX_TYPINGS: usize = 6;
/// All dimensions get the same size, so that any shapes fit together. These sizes are tried until the rule's condition
/// accepts one.
const SIZES: [i64; 5] = [3, 4, 8, 32, 128];
/// A rule about scalars is tested on this many values at once.
const LANES: i64 = 256;

/// Two functions `@main` with the same signature.
#[non_exhaustive]
pub struct Example {
    /// The text of each.
    pub sides: [String; 2],
    /// The name of the variable for each argument.
    pub variables: Vec<String>,
}

impl Rule {
    /// Programs for each of the rule's cases, in several types. A case that no tried type and size suits has `None`.
    #[doc(hidden)]
    pub fn examples(&self) -> Vec<Option<Example>> {
        let of_case = |case: &Case| {
            let used =
                [case.from.walk(), case.to.walk()].concat().into_iter().map(|part| part.ty).unique().collect_vec();
            let choices = used.iter().map(|&ty| match case.types[ty] {
                TypeBound::Exactly(own) => vec![(ty, own)],
                // In a 16-bit float, rounding errors would hide a wrong rule.
                bound => TYPES
                    .iter()
                    .filter(|&&it| bound.admits(it) && !(self.needs_fast_math && it.is_half()))
                    .map(|&it| (ty, it))
                    .collect(),
            });
            let typings = choices.multi_cartesian_product().take(10_000).map(HashMap::from_iter);
            let examples = typings.filter_map(|types| {
                SIZES.iter().find_map(|&size| Instance { case, types: &types, size }.example(self))
            });
            examples.take(MAX_TYPINGS).map(Some).pad_using(1, |_| None).collect_vec()
        };
        self.cases.iter().flat_map(of_case).collect()
    }
}

struct Instance<'a> {
    case: &'a Case,
    types: &'a HashMap<usize, Scalar>,
    size: i64,
}

impl Instance<'_> {
    fn shape(&self, pattern: &Pattern) -> Vec<i64> {
        if self.case.from.is_on_tensors {
            vec![self.size; self.case.ranks[pattern.rank].unwrap_or(2)]
        } else {
            Vec::new()
        }
    }

    fn ty(&self, pattern: &Pattern) -> Type {
        Type::Tensor(
            if self.case.from.is_on_tensors { self.shape(pattern) } else { vec![LANES] },
            self.types[&pattern.ty],
        )
    }

    fn example(&self, rule: &Rule) -> Option<Example> {
        let Case { from, to, variables, .. } = self.case;
        let facts = variables.iter().map(|(name, it)| (name.as_str(), self.types[&it.ty], self.shape(it))).collect();
        let is_wanted = rule.condition.as_ref().is_none_or(|condition| condition(&Match::new(facts)));
        let is_valid = [from, to].iter().all(|side| side.is_valid(&|part| self.types[&part.ty]));
        (is_wanted && is_valid).then(|| Example {
            sides: [from, to].map(|side| {
                let (mut body, ty) = (String::new(), self.ty(side));
                let arguments =
                    variables.iter().enumerate().map(|(at, (_, it))| format!("%x{at}: {}", self.ty(it))).join(", ");
                let result = self.write(side, &mut body);
                format!("func.func @main({arguments}) -> {ty} {{\n{body}return {result} : {ty}\n}}")
            }),
            variables: variables.iter().map(|(name, _)| name.clone()).collect(),
        })
    }

    /// Adds the pattern's ops to `body`, and returns the name of its value.
    fn write(&self, pattern: &Pattern, body: &mut String) -> String {
        let names = pattern.arguments.iter().map(|argument| self.write(argument, body)).collect_vec();
        let types = pattern.arguments.iter().map(|argument| self.ty(argument)).collect_vec();
        let (ty, element) = (self.ty(pattern), self.types[&pattern.ty]);
        let mut define = |op: String| {
            let name = format!("%v{}", body.len());
            let _ = writeln!(body, "{name} = {op}");
            name
        };
        let splat = |text: &str| {
            let number = numeral(text, element).expect("the numbers suit the types");
            format!("arith.constant {}", Attr::Dense(ty.clone(), Dense::splat(number)))
        };
        let op = match &pattern.kind {
            Kind::Variable(at) => return format!("%x{at}"),
            Kind::Number(text) => splat(text),
            Kind::Contraction(contraction) => {
                let start = names.get(2).cloned().unwrap_or_else(|| define(splat("0")));
                format!(
                    "{} ins({} : {}) outs({start} : {ty}) -> {ty}",
                    contraction.name,
                    names[..2].join(", "),
                    types[..2].iter().join(", ")
                )
            }
            Kind::Transpose => {
                let rank = ty.shape().len();
                let order = (0..rank - 2).chain([rank - 1, rank - 2]).join(", ");
                format!(
                    "linalg.transpose ins({} : {ty}) outs({} : {ty}) permutation = [{order}]",
                    names[0],
                    define(splat("0"))
                )
            }
            Kind::Elementwise(_) => {
                let op = pattern.op(element).expect("it is elementwise");
                let predicate = match op {
                    ScalarOp::CmpI(test) => format!("{{predicate = {}}}", test as i64),
                    ScalarOp::CmpF(test) => format!("{{predicate = {}}}", test as i64),
                    _ => String::new(),
                };
                format!("\"{}\"({}) {predicate} : ({}) -> {ty}", op.name(), names.join(", "), types.iter().join(", "))
            }
        };
        define(op)
    }
}
