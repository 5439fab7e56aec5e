//! From Slate's text to tokens.

use ropt::ir::Location;

/// A name, a number, or any other single character. The last token of a file is empty.
#[derive(Clone)]
pub struct Token<'s> {
    pub text: &'s str,
    pub location: Location,
}

impl Token<'_> {
    pub fn is_name(&self) -> bool {
        self.text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
    }

    pub fn is_number(&self) -> bool {
        self.text.starts_with(|c: char| c.is_ascii_digit())
    }
}

pub fn tokens<'s>(file: &str, source: &'s str) -> Vec<Token<'s>> {
    let (mut tokens, mut location) = (Vec::new(), Location::file(file));
    for line in source.trim_start_matches('\u{feff}').lines() {
        let code = line.split('#').next().unwrap_or_default();
        let mut rest = code.trim_start();
        location.line += 1;
        while let Some(first) = rest.chars().next() {
            let until = |ends: fn(char) -> bool| rest.find(ends).unwrap_or(rest.len());
            let length = match first {
                '0'..='9' => until(|c| !c.is_ascii_digit() && c != '.'),
                'a'..='z' | 'A'..='Z' | '_' => until(|c| !c.is_ascii_alphanumeric() && c != '_'),
                _ => first.len_utf8(),
            };
            location.column = (code.len() - rest.len() + 1) as u32;
            tokens.push(Token { text: &rest[..length], location: location.clone() });
            rest = rest[length..].trim_start();
        }
        location.column = code.len() as u32 + 1;
    }
    tokens.push(Token { text: "", location });
    tokens
}
