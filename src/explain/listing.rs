//! Long texts for the page. They are compressed, and the page unpacks one only when it is looked at.

use std::io::Write;
use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::write::GzEncoder;
use imara_diff::{Algorithm, Diff, InternedInput};
use itertools::Itertools;
use regex::Regex;

/// One new op renumbers all values after it, which is no change worth showing.
static NUMBERING: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"%[\w-]+|\^bb\d+|#map\d*").expect("the pattern is valid"));

/// A longer text would take a large part of the page even when compressed, so no time is spent on it.
const MAX_TEXT_BYTES: usize = 12 << 20;

/// Lines that each start with `+`, `-` or a space.
pub(super) struct Listing {
    /// Gzip in Base64.
    pub packed: String,
    pub added: u32,
    pub removed: u32,
}

impl Listing {
    /// `None` if the text is too long.
    pub fn plain(text: &str) -> Option<Self> {
        let lines = text.lines().map(|line| (' ', line));
        (text.len() <= MAX_TEXT_BYTES).then(|| Self { packed: pack(lines), added: 0, removed: 0 })
    }

    /// All of `after`, and among it the lines of `before` that are gone. `None` if either is too long.
    pub fn difference(before: &str, after: &str) -> Option<Self> {
        if before.len().max(after.len()) > MAX_TEXT_BYTES {
            return None;
        }
        let [old_keys, new_keys] = [before, after].map(|text| NUMBERING.replace_all(text, "%"));
        let keys = InternedInput::new(&*old_keys, &*new_keys);
        let mut diff = Diff::compute(Algorithm::Myers, &keys);
        diff.postprocess_lines(&keys);
        let [old, new] = [before, after].map(|text| text.lines().collect_vec());
        let (mut lines, mut shown) = (Vec::new(), 0);
        for hunk in diff.hunks() {
            let [removed, added] = [hunk.before, hunk.after].map(|range| range.start as usize..range.end as usize);
            lines.extend([(' ', &new[shown..added.start]), ('-', &old[removed]), ('+', &new[added.clone()])]);
            shown = added.end;
        }
        lines.push((' ', &new[shown..]));
        let marked = lines.into_iter().flat_map(|(mark, lines)| lines.iter().map(move |&line| (mark, line)));
        Some(Self { packed: pack(marked), added: diff.count_additions(), removed: diff.count_removals() })
    }
}

fn pack<'a>(lines: impl Iterator<Item = (char, &'a str)>) -> String {
    let text = lines.map(|(mark, line)| format!("{mark}{line}")).join("\n");
    let mut encoder = GzEncoder::new(Vec::new(), Compression::new(4));
    let bytes = encoder.write_all(text.as_bytes()).and_then(|()| encoder.finish());
    BASE64_STANDARD.encode(bytes.expect("writing to memory does not fail"))
}
