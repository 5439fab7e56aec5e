//! From the table in `rules.txt` to egg's rewrites.

use std::sync::LazyLock;

use egg::{Applier, Id, Pattern, PatternAst, Rewrite, Subst, Symbol, SymbolLang, Var};
use itertools::Itertools;
use regex::Regex;
use ropt_dialects::fixed::Integer;
use ropt_dialects::hvx::{INSTRUCTIONS, Instruction};
use ropt_ir::Scalar::{I8, I16};

use super::terms::{EGraph, Shapes};

pub(super) type Rule = Rewrite<SymbolLang, Shapes>;

pub(super) static RULES: LazyLock<Vec<Rule>> = LazyLock::new(|| {
    let vector = Regex::new(r"\?[xyzcd]\d?\b").expect("the expression is valid");
    let mut rules = Vec::new();
    for line in include_str!("rules.txt").lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        let (name, order, text) = line.splitn(3, ' ').collect_tuple().expect("a rule has a name and an order");
        let before = rules.len();
        for (text, bits) in
            Integer::ALL.iter().filter_map(|&lane| instance(text, lane)).unique_by(|(text, _)| text.clone())
        {
            let (from, to) = text.split_once(" => ").expect("a rule has two sides");
            let dealt = format!("(shuff {})", vector.replace_all(to, "(deal $0)"));
            let replacements = [(order != "dealt:").then_some(to), (order != "plain:").then_some(&dealt)];
            rules.extend(replacements.into_iter().flatten().filter_map(|to| rule(name, from, to, bits)));
        }
        assert!(rules.len() > before, "no type has the instructions of rule '{name}'");
    }
    for instruction in INSTRUCTIONS {
        let Some(plain) = instruction.name().strip_suffix("_acc") else { continue };
        for bits in [16, 32] {
            let from = format!("({plain}_acc (splat.{bits} 0) ?x ?y)");
            rules.extend(rule("sum-of-zero", &from, &format!("({plain} ?x ?y)"), bits));
        }
    }
    // Dealing a single register changes nothing.
    rules.extend(
        ["(deal ?whole)", "(shuff ?whole)"].into_iter().filter_map(|from| rule("one-register", from, "?whole", 0)),
    );
    // egg wants distinct names; the counters drop what follows the space.
    rules.iter_mut().enumerate().for_each(|(number, rule)| rule.name = format!("{} {number}", rule.name).into());
    rules
});

/// A line of the table for one type, and the type's width. `None` if it needs a type that is too wide.
fn instance(text: &str, lane: Integer) -> Option<(String, u32)> {
    let (bits, letter) = (lane.ty.bits(), |bits: u32| ["b", "h", "w", "d"][(bits / 8).ilog2() as usize]);
    if bits == 32 && (text.contains("{W}") || text.contains("{T}") || text.contains("narrow.")) {
        return None;
    }
    let unsigned = if lane.signed { "" } else { "u" };
    let words = [
        ("{w}", bits.to_string()),
        ("{W}", (2 * bits).to_string()),
        ("{t}", letter(bits).into()),
        ("{T}", letter(2 * bits).into()),
        ("{s}", if lane.signed { "s" } else { "u" }.into()),
        ("{u}", unsigned.into()),
        ("{st}", format!("{unsigned}{}", letter(bits))),
        ("{max}", Integer::signed(lane.ty).ends().1.to_string()),
    ];
    Some((words.iter().fold(text.to_owned(), |text, (word, value)| text.replace(word, value)), bits))
}

/// `None` if the replacement has an instruction that does not exist.
fn rule(name: &str, from: &str, to: &str, bits: u32) -> Option<Rule> {
    let is_missing = |word: &str| word.starts_with('v') && Instruction::named(word).is_none();
    if to.split(['(', ')', ' ']).any(is_missing) {
        return None;
    }
    let [from, to] = [from, to].map(|text| text.parse::<Pattern<SymbolLang>>().expect("the table's patterns parse"));
    let guards = from.vars().into_iter().filter_map(|variable| Some((variable, Guard::of(variable, bits)?))).collect();
    Some(Rewrite::new(name, from, Guarded { to, guards }).expect("the pattern binds each variable"))
}

/// The condition that a variable's name puts on what it matches.
#[derive(Clone, Copy)]
enum Guard {
    Within((i128, i128)),
    /// A constant that is this much more than `?at0`.
    After(i128),
    OneRegister,
}

impl Guard {
    fn of(variable: Var, bits: u32) -> Option<Self> {
        let name = variable.to_string();
        let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
        Some(match stem {
            "?b" => Self::Within(Integer::signed(I8).ends()),
            "?ub" => Self::Within(Integer::unsigned(I8).ends()),
            "?h" => Self::Within(Integer::signed(I16).ends()),
            "?uh" => Self::Within(Integer::unsigned(I16).ends()),
            "?few" => Self::Within((0, i128::from(bits) - 1)),
            "?at" => Self::After(name[stem.len()..].parse().ok()?),
            "?whole" => Self::OneRegister,
            _ => return None,
        })
    }
}

struct Guarded {
    to: Pattern<SymbolLang>,
    guards: Vec<(Var, Guard)>,
}

impl Applier<SymbolLang, Shapes> for Guarded {
    fn apply_one(
        &self,
        egraph: &mut EGraph,
        class: Id,
        matched: &Subst,
        pattern: Option<&PatternAst<SymbolLang>>,
        name: Symbol,
    ) -> Vec<Id> {
        let facts = |variable: Var| egraph[matched[variable]].data;
        let named = |name: &str| facts(name.parse().expect("it is a variable's name"));
        let holds = |&(variable, guard): &(Var, Guard)| match guard {
            Guard::Within((min, max)) => min <= facts(variable).bounds.0 && facts(variable).bounds.1 <= max,
            Guard::After(distance) => facts(variable).bounds.0 == named("?at0").bounds.0 + distance,
            Guard::OneRegister => facts(variable).registers == 1,
        };
        if self.guards.iter().all(holds) {
            self.to.apply_one(egraph, class, matched, pattern, name)
        } else {
            Vec::new()
        }
    }

    fn vars(&self) -> Vec<Var> {
        self.to.vars()
    }
}
