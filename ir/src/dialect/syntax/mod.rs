//! An op's own syntax, described in a subset of the language of MLIR's `assemblyFormat`.
//!
//! `` $lhs `,` $rhs attr-dict `:` type($result) `` gives `my.add %a, %b : i32`. The one description drives both the
//! parser and the printer, so they agree.

mod parse;
mod print;

use std::iter::Peekable;
use std::ops::Range;

use itertools::Itertools;

use super::parts::Parts;
use crate::{Arity, OpDefinition, Trait, suggestion};

const PUNCTUATION: [&str; 16] = ["(", ")", "[", "]", "{", "}", "<", ">", ",", ":", "=", "->", "+", "*", "?", "|"];

/// One declared operand or result, or all operands, or all results.
#[derive(Clone, PartialEq)]
struct Values {
    are_results: bool,
    parts: Range<usize>,
}

#[derive(Clone, PartialEq)]
enum Element {
    /// A keyword or punctuation. An empty one only leaves out the space before the next element.
    Literal(&'static str),
    Operands(Values),
    Types(Values),
    FunctionalType(Values, Values),
    Attribute(usize),
    /// All attributes that no other element shows.
    Dictionary {
        with_keyword: bool,
    },
    /// A function's arguments and result types.
    Signature,
    Region(usize),
    Successor(usize),
    /// Elements that are written only if the one at `anchor` has something to show.
    Optional {
        elements: Vec<Element>,
        anchor: usize,
    },
}

pub(super) struct Format {
    op: &'static OpDefinition,
    elements: Vec<Element>,
}

impl Format {
    /// The op's format, if it has one.
    pub fn of(op: &'static OpDefinition) -> Option<Result<Self, String>> {
        let mut reader = Reader { op, tokens: tokens(op.syntax?).peekable() };
        let elements = std::iter::from_fn(|| reader.tokens.next().map(|token| reader.element(token))).try_collect();
        Some(elements.map(|elements| Self { op, elements }))
    }

    /// The format of an op whose dialect has been checked.
    fn known(op: &'static OpDefinition) -> Option<Self> {
        Self::of(op).map(|format| format.expect("a dialect's formats are checked before it is loaded"))
    }

    fn parts(&self, values: &Values) -> Parts {
        if values.are_results { self.op.results } else { self.op.operands }
    }

    /// All elements, with those of optional groups in the groups' place.
    fn flattened(&self) -> impl Iterator<Item = &Element> + Clone {
        self.elements.iter().flat_map(|element| match element {
            Element::Optional { elements, .. } => &elements[..],
            _ => std::slice::from_ref(element),
        })
    }

    fn typed(&self) -> impl Iterator<Item = &Values> + Clone {
        self.flattened().flat_map(|element| match element {
            Element::Types(values) => vec![values],
            Element::FunctionalType(from, to) => vec![from, to],
            _ => Vec::new(),
        })
    }

    /// Fails unless an op can be put together again from all that the format shows of it.
    pub fn check(&self) -> Result<(), String> {
        let op = self.op;
        let count = |wanted: &dyn Fn(&Element) -> bool| self.flattened().filter(|element| wanted(element)).count();
        let once =
            |name: &str, count: usize| if count == 1 { Ok(()) } else { Err(format!("it must have {name} once")) };
        once("attr-dict", count(&|element| matches!(element, Element::Dictionary { .. })))?;
        for (part, name) in op.operands.names.iter().enumerate() {
            once(
                &format!("${name}"),
                count(&|it| matches!(it, Element::Operands(values) if values.parts.contains(&part))),
            )?;
        }
        for (parts, element) in [(op.regions, Element::Region as fn(_) -> _), (op.successors, Element::Successor)] {
            let mut names = parts.names.iter().enumerate();
            names.try_for_each(|(part, name)| once(&format!("${name}"), count(&|it| *it == element(part))))?;
        }
        let is_shared = op.has(Trait::SameType) && self.typed().next().is_some();
        for (are_results, parts) in [(false, op.operands), (true, op.results)] {
            for (part, name) in parts.names.iter().enumerate() {
                let shown = self.typed().filter(|it| it.are_results == are_results && it.parts.contains(&part)).count();
                let follows = match are_results {
                    true => op.infer.is_some() || (is_shared && parts.arity(part) == Arity::One),
                    false => is_shared,
                };
                once(&format!("type(${name})"), shown.max(follows.into()))?;
            }
        }
        match self.elements.iter().find(|element| matches!(element, Element::Attribute(at) if op.kind(*at).is_optional))
        {
            Some(Element::Attribute(at)) => {
                Err(format!("${} is optional, so it belongs in (...)?", op.attributes[*at]))
            }
            _ => Ok(()),
        }
    }
}

/// Literals with their backquotes, words, and single other characters.
fn tokens(mut text: &'static str) -> impl Iterator<Item = &'static str> {
    let is_word = |c: char| c.is_alphanumeric() || "$_-".contains(c);
    std::iter::from_fn(move || {
        text = text.trim_start();
        let length = match text.chars().next()? {
            '`' => text[1..].find('`').map_or(text.len(), |inner| inner + 2),
            first if is_word(first) => text.find(|c| !is_word(c)).unwrap_or(text.len()),
            other => other.len_utf8(),
        };
        let token;
        (token, text) = text.split_at(length);
        Some(token)
    })
}

struct Reader<I: Iterator> {
    op: &'static OpDefinition,
    tokens: Peekable<I>,
}

impl<I: Iterator<Item = &'static str>> Reader<I> {
    fn expect(&mut self, wanted: &str) -> Result<(), String> {
        self.tokens.next_if_eq(&wanted).map(drop).ok_or_else(|| format!("expected '{wanted}'"))
    }

    fn element(&mut self, token: &'static str) -> Result<Element, String> {
        let (op, name) = (self.op, token.strip_prefix('$').unwrap_or_default());
        let named = (op.attributes.iter().position(|own| *own == name).map(Element::Attribute))
            .or(op.regions.position(name).map(Element::Region))
            .or(op.successors.position(name).map(Element::Successor));
        Ok(match (token, named) {
            (_, Some(element)) => element,
            ("attr-dict" | "attr-dict-with-keyword", _) => Element::Dictionary { with_keyword: token != "attr-dict" },
            ("function-signature", _) if op.has(Trait::Function) => Element::Signature,
            ("type", _) => Element::Types(self.arguments::<1>()?[0].clone()),
            ("functional-type", _) => self.arguments().map(|[from, to]| Element::FunctionalType(from, to))?,
            ("(", _) => self.optional_group()?,
            _ if token.starts_with('`') => literal(token)?,
            _ => match self.values(token)? {
                values if values.are_results => return Err(format!("only the type of {token} can be written")),
                values => Element::Operands(values),
            },
        })
    }

    fn arguments<const N: usize>(&mut self) -> Result<[Values; N], String> {
        let mut all = Vec::new();
        for position in 0..N {
            self.expect(if position == 0 { "(" } else { "," })?;
            let token = self.tokens.next().unwrap_or_default();
            all.push(self.values(token)?);
        }
        self.expect(")").map(|()| std::array::from_fn(|position| all[position].clone()))
    }

    fn values(&self, token: &str) -> Result<Values, String> {
        let lists = [(false, "operands", self.op.operands), (true, "results", self.op.results)];
        for (are_results, word, parts) in lists {
            if token == word && parts.variable_count() > 1 {
                return Err(format!("'{word}' would not show where each of them ends"));
            }
            let one = token.strip_prefix('$').and_then(|name| parts.position(name)).map(|part| part..part + 1);
            if let Some(parts) = one.or((token == word).then_some(0..parts.names.len())) {
                return Ok(Values { are_results, parts });
            }
        }
        let known = [self.op.operands.names, self.op.results.names, self.op.attributes].concat();
        Err(format!("'{token}' is not known{}", suggestion(token.trim_start_matches('$'), known.into_iter())))
    }

    fn optional_group(&mut self) -> Result<Element, String> {
        let (mut elements, mut anchor) = (Vec::new(), None);
        while let Some(token) = self.tokens.next_if(|&token| token != ")" && token != "(") {
            match token {
                "^" => anchor = elements.len().checked_sub(1),
                _ => elements.push(self.element(token)?),
            }
        }
        self.expect(")").and(self.expect("?"))?;
        let can_anchor = |element: &Element| {
            matches!(
                element,
                Element::Operands(_)
                    | Element::Types(_)
                    | Element::Attribute(_)
                    | Element::Region(_)
                    | Element::Successor(_)
            )
        };
        let anchor = anchor
            .filter(|&at| can_anchor(&elements[at]))
            .ok_or("an optional group needs ^ after one of the op's parts")?;
        match elements[0] {
            Element::Literal("") | Element::Attribute(_) => {
                Err("an optional group cannot start with an attribute or ``".into())
            }
            _ if elements.iter().any(|it| !can_anchor(it) && !matches!(it, Element::Literal(_))) => {
                Err("an optional group may hold only literals, parts and their types".into())
            }
            _ => Ok(Element::Optional { elements, anchor }),
        }
    }
}

fn is_keyword(word: &str) -> bool {
    word.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && word.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

fn literal(token: &'static str) -> Result<Element, String> {
    let text =
        token[1..].strip_suffix('`').filter(|text| text.is_empty() || is_keyword(text) || PUNCTUATION.contains(text));
    text.map(Element::Literal).ok_or_else(|| format!("{token} is neither a keyword nor punctuation"))
}
