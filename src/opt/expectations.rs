//! `--verify-diagnostics`: comments such as `// expected-error @below {{no such op}}`.

use std::sync::LazyLock;

use itertools::Itertools;
use regex::Regex;
use ropt_ir::{Diagnostic, Error, Location, Result, Severity};

static COMMENT: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"expected-(error|warning|remark|note)(-re)? *(?:@([+-]\d+|above|below|unknown))? *\{\{(.*)\}\}\s*$")
        .expect("the expression is valid")
});

struct Expectation<'t> {
    written_at: Location,
    /// 0 for a diagnostic without a line.
    line: i64,
    severity: &'t str,
    text: &'t str,
    pattern: Regex,
}

impl Expectation<'_> {
    fn matches(&self, diagnostic: &Diagnostic) -> bool {
        i64::from(diagnostic.location.line) == self.line
            && diagnostic.severity.to_string() == self.severity
            && self.pattern.is_match(&diagnostic.message)
    }
}

/// Succeeds if each diagnostic is announced, and each announced one occurs.
pub(super) fn verify(name: &str, source: &str, diagnostics: &[Diagnostic]) -> Result<()> {
    let expectations = parse(name, source)?;
    // A note without a place only explains the error before it.
    let counts = |diagnostic: &&Diagnostic| diagnostic.severity != Severity::Note || diagnostic.location.line > 0;
    let unexpected =
        diagnostics.iter().filter(counts).filter(|found| !expectations.iter().any(|wanted| wanted.matches(found)));
    let unexpected =
        unexpected.map(|found| found.location.error(format!("unexpected {}: {}", found.severity, found.message)));
    let missing = expectations.iter().filter(|wanted| !diagnostics.iter().any(|found| wanted.matches(found)));
    let missing = missing.map(|wanted| {
        wanted.written_at.error(format!("expected {} \"{}\" was not produced", wanted.severity, wanted.text))
    });
    unexpected.chain(missing).reduce(Error::and).map_or(Ok(()), Err)
}

fn parse<'t>(name: &str, source: &'t str) -> Result<Vec<Expectation<'t>>> {
    let lines = source.lines().map(|line| COMMENT.captures(line)).collect_vec();
    let mut expectations = Vec::new();
    for (at, parts) in lines.iter().enumerate().filter_map(|(at, parts)| Some((at, parts.as_ref()?))) {
        let part = |number: usize| parts.get(number).map_or("", |part| part.as_str());
        let written_at =
            Location { file: name.into(), line: at as u32 + 1, column: parts.get_match().start() as u32 + 1 };
        let is_code = |&other: &usize| lines[other].is_none();
        let target = match part(3) {
            "" => Some(at as i64),
            "unknown" => Some(-1),
            "above" => (0..at).rfind(is_code).map(|other| other as i64),
            "below" => (at..lines.len()).find(is_code).map(|other| other as i64),
            offset => offset.parse::<i32>().ok().map(|offset| at as i64 + i64::from(offset)),
        };
        let line = target.ok_or_else(|| written_at.error(format!("there is no line @{}", part(3))))? + 1;
        let pattern = Regex::new(&pattern(part(4), !part(2).is_empty())).map_err(|error| written_at.error(error))?;
        expectations.push(Expectation { written_at, line, severity: part(1), text: part(4), pattern });
    }
    Ok(expectations)
}

/// With `-re`, what stands between inner double braces is a regular expression.
fn pattern(mut text: &str, has_expressions: bool) -> String {
    let mut pattern = String::new();
    while has_expressions
        && let Some((plain, rest)) = text.split_once("{{")
        && let Some((expression, rest)) = rest.split_once("}}")
    {
        pattern += &format!("{}(?:{expression})", regex::escape(plain));
        text = rest;
    }
    pattern + &regex::escape(text)
}
