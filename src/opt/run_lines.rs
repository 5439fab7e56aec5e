//! Files that say in a `// RUN:` line how to run them: reproducers and test cases alike.

use ropt_ir::{Location, Result};

pub(super) const RUN: &str = "// RUN:";

/// One command of a pipeline.
pub(crate) struct Stage {
    pub program: String,
    pub arguments: Vec<String>,
    /// Whether it starts with `not`.
    pub must_fail: bool,
    /// Whether it has `2>&1`.
    pub joins_streams: bool,
}

fn stage(words: &[String]) -> Option<Stage> {
    let must_fail = words.first()? == "not";
    let (program, rest) = words[must_fail.into()..].split_first()?;
    let arguments: Vec<String> = rest.iter().filter(|word| *word != "2>&1").cloned().collect();
    Some(Stage { program: program.clone(), must_fail, joins_streams: arguments.len() < rest.len(), arguments })
}

/// The pipelines in a file. A backslash continues one on the next line.
pub(crate) fn run_lines(name: &str, source: &[u8]) -> Result<Vec<Vec<Stage>>> {
    let (text, mut pipelines, mut command) = (encoding_rs::UTF_8.decode(source).0, Vec::new(), String::new());
    for (line, content) in (1..).zip(text.lines()) {
        let Some(content) = content.trim().strip_prefix(RUN) else { continue };
        command += content.trim_end_matches('\\');
        if !content.ends_with('\\') {
            let here = Location { file: name.into(), line, column: 1 };
            let words =
                shlex::split(&std::mem::take(&mut command)).ok_or_else(|| here.error("a quote is never closed"))?;
            let stages: Option<Vec<Stage>> = words.split(|word| word == "|").map(stage).collect();
            pipelines.push(stages.ok_or_else(|| here.error("a command is missing"))?);
        }
    }
    if pipelines.is_empty() {
        Err(Location::file(name).error(format!("there is no '{RUN}' line")))
    } else {
        Ok(pipelines)
    }
}
