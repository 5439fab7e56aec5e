//! A file of LLVM IR, and source locations in it. LLVM keeps no line numbers, so they are found by searching the text.

use std::borrow::Cow;

use ropt_ir::{Error, Location, Result};

/// LLVM's parser recurses once for each level of brackets.
const MAX_NESTING: usize = 256;

/// Whether a file is LLVM bitcode, or LLVM IR by its name or by how it starts.
pub fn is_llvm(name: &str, source: &[u8]) -> bool {
    const STARTS: [&str; 6] = [";", "source_filename", "target ", "define ", "declare ", "@"];
    let text = decoded(source);
    // A binary file may start with any byte.
    let is_other = name.ends_with(".hlo") || name.ends_with(".mlir") || text.iter().take(8).any(|&byte| byte == 0);
    is_bitcode(source)
        || name.ends_with(".ll")
        || name.ends_with(".bc")
        || !is_other && STARTS.iter().any(|start| text.trim_ascii_start().starts_with(start.as_bytes()))
}

fn is_bitcode(source: &[u8]) -> bool {
    source.starts_with(b"BC\xC0\xDE") || source.starts_with(b"\xDE\xC0\x17\x0B")
}

/// Decodes a file that has a byte-order mark. Any other stays as it is, since bitcode and string constants are not
/// text.
fn decoded(source: &[u8]) -> Cow<'_, [u8]> {
    match encoding_rs::Encoding::for_bom(source) {
        Some((encoding, _)) => encoding.decode(source).0.into_owned().into_bytes().into(),
        None => source.into(),
    }
}

pub(super) struct Source<'s> {
    name: &'s str,
    bytes: Cow<'s, [u8]>,
}

impl<'s> Source<'s> {
    pub fn new(name: &'s str, bytes: &'s [u8]) -> Result<Self> {
        let source = Self { name, bytes: decoded(bytes) };
        let (mut depth, mut until) = (0usize, None);
        for (offset, &byte) in source.text().iter().enumerate() {
            match (until, byte) {
                (Some(end), _) => until = until.filter(|_| byte != end),
                (None, b';') => until = Some(b'\n'),
                (None, b'"') => until = Some(b'"'),
                (None, b')' | b']' | b'}' | b'>') => depth = depth.saturating_sub(1),
                (None, b'(' | b'[' | b'{' | b'<') if depth == MAX_NESTING => {
                    return Err(source.at(offset).error(format!("brackets may nest at most {MAX_NESTING} deep")));
                }
                (None, b'(' | b'[' | b'{' | b'<') => depth += 1,
                _ => {}
            }
        }
        Ok(source)
    }

    pub fn name(&self) -> &str {
        self.name
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    fn text(&self) -> &[u8] {
        if is_bitcode(&self.bytes) { &[] } else { &self.bytes }
    }

    fn at(&self, offset: usize) -> Location {
        Location::in_text(self.name, &self.bytes, offset)
    }

    /// The first line from an offset that passes a test.
    fn find(&self, from: usize, test: impl Fn(&str) -> bool) -> Option<usize> {
        let mut offset = from;
        for line in self.text()[from..].split(|&byte| byte == b'\n') {
            if test(String::from_utf8_lossy(line).trim()) {
                return Some(offset + line.len() - line.trim_ascii_start().len());
            }
            offset += line.len() + 1;
        }
        None
    }

    /// Without an offset, the start of the text. Bitcode has no lines.
    fn place(&self, offset: Option<usize>) -> Location {
        if is_bitcode(&self.bytes) { Location::file(self.name) } else { self.at(offset.unwrap_or(0)) }
    }

    fn find_definition(&self, function: &str) -> Option<usize> {
        self.find(0, |line| line.starts_with("define") && names(line, function))
    }

    /// Where a function is defined.
    pub fn definition(&self, function: &str) -> Location {
        self.place(self.find_definition(function))
    }

    /// A call of `callee`, in `caller` if it has one.
    pub fn call(&self, caller: &str, callee: &str) -> Location {
        let from = |start| self.find(start, |line| line.contains("call ") && names(line, callee));
        let start = self.find_definition(caller);
        self.place(start.and_then(from).or_else(|| from(0)).or(start))
    }

    /// The parser's message, which starts with `FILE:LINE:COLUMN: error: ` if it has a place.
    pub fn syntax_error(&self, message: &str) -> Error {
        let first_line = message.lines().next().unwrap_or_default();
        let (place, problem) = first_line.split_once("error: ").unwrap_or(("", first_line));
        let mut numbers = place.split(':').skip(1).map(|number| number.parse().unwrap_or(0));
        let (line, column) = (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0));
        Location { line, column, ..Location::file(self.name) }.error(problem)
    }

    /// The verifier's message: a problem, and then the instructions, globals or metadata that have it.
    pub fn invalid(&self, message: &str) -> Error {
        let mut lines = message.lines().map(str::trim);
        let (problem, culprit) = (lines.next().unwrap_or_default(), lines.next().unwrap_or_default());
        let start = culprit.split_inclusive('=').next().filter(|start| start.starts_with('%')).unwrap_or(culprit);
        let starting = |text: &str| self.find(0, |line| !text.is_empty() && line.starts_with(text));
        let global = || {
            let name = &culprit[culprit.rfind('@')?..];
            self.find_definition(&name[1..]).or_else(|| starting(&format!("{name} ")))
        };
        let flags = || starting("!llvm.module.flags").filter(|_| problem.contains("module flag"));
        let mention = || self.find(0, |line| !culprit.is_empty() && line.contains(culprit));
        let found = starting(culprit).or_else(|| starting(start)).or_else(global).or_else(flags).or_else(mention);
        self.place(found).error(format!("invalid LLVM IR: {problem} {culprit}"))
    }
}

fn names(line: &str, function: &str) -> bool {
    line.contains(&format!("@{function}(")) || line.contains(&format!("@\"{function}\"("))
}
