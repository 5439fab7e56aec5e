//! The grammar of pass pipelines: `builtin.module(a, func.func(b{x=1 y={2,3}}))`.

use std::ops::Range;

use crate::options::Setting;

const MAX_DEPTH: usize = 64;

/// An offset into the text, and what is wrong there.
pub(crate) type SyntaxError = (usize, String);

pub(super) struct Element {
    pub name: Range<usize>,
    pub kind: Kind,
}

pub(super) enum Kind {
    /// A pass, with the text between its braces.
    Pass { options: Range<usize> },
    /// Passes to run on the child ops of that name.
    Nested(Vec<Element>),
}

pub(super) fn parse(text: &str) -> Result<Vec<Element>, SyntaxError> {
    let mut parser = Parser { text, at: 0 };
    let elements = parser.list(0)?;
    match parser.peek() {
        None => Ok(elements),
        Some(')') => Err((parser.at, "this ')' closes nothing".into())),
        Some(_) => Err((parser.at, "expected ',' between passes".into())),
    }
}

/// Splits the options of one pass at spaces, and takes the quotes or braces off each value.
pub(crate) fn settings(text: &str, options: Range<usize>) -> Result<Vec<Setting>, SyntaxError> {
    let mut parser = Parser { text: &text[..options.end], at: options.start };
    let mut settings = Vec::new();
    while parser.peek().is_some() {
        let name = parser.take_until(|c| c == '=' || c.is_whitespace())?;
        let has_value = parser.eat('=');
        let value = if has_value { &text[parser.take_until(char::is_whitespace)?] } else { "" };
        let is_blank = has_value && value.is_empty();
        let bare =
            [('{', '}'), ('"', '"'), ('\'', '\'')].iter().find_map(|(a, b)| value.strip_prefix(*a)?.strip_suffix(*b));
        let value = bare.unwrap_or(value).trim().to_owned();
        settings.push(Setting { offset: name.start, name: text[name].to_owned(), value, is_blank });
    }
    Ok(settings)
}

struct Parser<'t> {
    text: &'t str,
    at: usize,
}

impl Parser<'_> {
    fn peek(&mut self) -> Option<char> {
        let rest = self.text[self.at..].trim_start();
        self.at = self.text.len() - rest.len();
        rest.chars().next()
    }

    fn eat(&mut self, expected: char) -> bool {
        let found = self.peek() == Some(expected);
        self.at += usize::from(found);
        found
    }

    /// Takes text up to a character that `stops` accepts and that is outside all quotes and braces.
    fn take_until(&mut self, stops: impl Fn(char) -> bool) -> Result<Range<usize>, SyntaxError> {
        let start = self.at;
        let mut open: Vec<(usize, char)> = Vec::new();
        for c in self.text[start..].chars() {
            match (open.last(), c) {
                (None, _) if stops(c) => break,
                (Some((_, quote @ ('"' | '\''))), _) => open.truncate(open.len() - usize::from(c == *quote)),
                (_, '"' | '\'' | '{') => open.push((self.at, c)),
                (_, '}') => drop(open.pop()),
                _ => {}
            }
            self.at += c.len_utf8();
        }
        match open.last() {
            Some((offset, opener)) => Err((*offset, format!("this {opener} is never closed"))),
            None => Ok(start..self.at),
        }
    }

    fn list(&mut self, depth: usize) -> Result<Vec<Element>, SyntaxError> {
        if depth > MAX_DEPTH {
            return Err((self.at, format!("pipelines nest at most {MAX_DEPTH} deep")));
        }
        let mut elements = Vec::new();
        if matches!(self.peek(), None | Some(')')) {
            return Ok(elements);
        }
        loop {
            elements.push(self.element(depth)?);
            if !self.eat(',') {
                return Ok(elements);
            }
        }
    }

    fn element(&mut self, depth: usize) -> Result<Element, SyntaxError> {
        self.peek();
        let name = self.take_until(|c| !(c.is_alphanumeric() || "_-.$".contains(c)))?;
        if name.is_empty() {
            return Err((self.at, "expected the name of a pass".into()));
        }
        self.peek();
        let opener = self.at;
        let (kind, closer) = if self.eat('(') {
            (Kind::Nested(self.list(depth + 1)?), ')')
        } else if self.eat('{') {
            (Kind::Pass { options: self.take_until(|c| c == '}')? }, '}')
        } else {
            return Ok(Element { kind: Kind::Pass { options: name.end..name.end }, name });
        };
        match self.peek() {
            _ if self.eat(closer) => Ok(Element { name, kind }),
            None => Err((opener, format!("this {} is never closed", &self.text[opener..=opener]))),
            Some(_) => Err((self.at, "expected ',' between passes".into())),
        }
    }
}
