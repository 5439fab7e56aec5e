//! The source line that a diagnostic is about, with a caret under its column.

use std::fs::File;
use std::io::{BufRead, BufReader};

use ropt_ir::Location;

/// The bytes that are shown on each side of the caret. A line with a constant can have millions.
const REACH: usize = 100;

/// Two lines, each after a line break; `None` unless the place is in an ordinary text file.
pub(crate) fn excerpt(Location { file, line, column }: &Location) -> Option<String> {
    // Opening a pipe again would wait for ever.
    std::fs::metadata(&**file).ok().filter(|file| file.is_file())?;
    let mut reader = BufReader::new(File::open(&**file).ok()?);
    // The lines of a model count its nodes.
    (!ropt_import::is_onnx(file, reader.fill_buf().ok()?)).then_some(())?;
    let bytes = reader.split(b'\n').nth(line.checked_sub(1)? as usize)?.ok()?;
    let text = std::str::from_utf8(&bytes)
        .ok()
        .filter(|text| text.matches('\0').count() < 2)?
        .trim_start_matches('\u{feff}')
        .trim_end_matches('\r')
        .as_bytes();
    let at = Some(column.checked_sub(1)? as usize).filter(|&at| at <= text.len())?;
    // A control character from the file must not reach the terminal.
    let shown = |bytes: &[u8]| String::from_utf8_lossy(bytes).replace(char::is_control, " ");
    let before = [if at > REACH { "..." } else { "" }, &shown(&text[at.saturating_sub(REACH)..at])].concat();
    let after = shown(&text[at..text.len().min(at + REACH)]) + if text.len() > at + REACH { "..." } else { "" };
    Some(format!("\n{before}{after}\n{}^", " ".repeat(before.chars().count())))
}
