//! Refuses MLIR text that would overflow the stack of MLIR's recursive parser.

use crate::{Location, Result};

const MAX_DEPTH: usize = 256;

pub(crate) fn check(name: &str, text: &[u8]) -> Result<()> {
    if text.starts_with(b"ML\xEFR") {
        return Ok(());
    }
    let (mut depth, mut at) = (0usize, 0);
    while at < text.len() {
        match (text[at], text.get(at + 1)) {
            (b'"', _) => {
                at += 1;
                while at < text.len() && !matches!(text[at], b'"' | b'\n') {
                    at += 1 + usize::from(text[at] == b'\\');
                }
            }
            (b'/', Some(b'/')) => at += text[at..].iter().take_while(|&&byte| byte != b'\n').count(),
            (b'-', Some(b'>')) | (b'<' | b'>', Some(b'=')) => at += 1,
            (b'(' | b'[' | b'{' | b'<', _) => depth += 1,
            (b')' | b']' | b'}' | b'>', _) => depth = depth.saturating_sub(1),
            _ => {}
        }
        if depth > MAX_DEPTH {
            return Err(Location::in_text(name, text, at).error(format!("brackets nest more than {MAX_DEPTH} deep")));
        }
        at += 1;
    }
    Ok(())
}
