//! Cutting the kernels' functions out of printed IR and out of assembly.

use std::collections::HashMap;
use std::sync::LazyLock;

use itertools::Itertools;
use regex::Regex;

/// The first line of a kernel's definition in MLIR: its indentation and its name.
static IR_HEAD: LazyLock<Regex> =
    LazyLock::new(|| regex(r"^( *)(?:func\.func (?:private )?@(ropt\.kernel\d+)|gpu\.func @(kernel\d+))\(.*\{$"));
static ALIAS: LazyLock<Regex> = LazyLock::new(|| regex(r"#\w+"));
/// A kernel's label in assembly, or its entry point in PTX.
static ASSEMBLY_HEAD: LazyLock<Regex> = LazyLock::new(|| regex(r"^(?:\.visible \.entry )?((?:ropt\.)?kernel\d+)[:(]"));

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is valid")
}

/// Each kernel that a printed module defines, by name, after the definitions of the aliases that it uses.
pub(super) fn kernels_in_ir(text: &str) -> HashMap<String, String> {
    let (mut aliases, mut kernels, mut lines) = (HashMap::new(), HashMap::new(), text.lines());
    while let Some(line) = lines.next() {
        if let Some((alias, _)) = line.split_once(" = ").filter(|_| line.starts_with('#')) {
            aliases.insert(alias, line);
        } else if let Some((_, [indent, name])) = IR_HEAD.captures(line).map(|head| head.extract()) {
            let unindented = [line].into_iter().chain(&mut lines).map(|line| line.strip_prefix(indent).unwrap_or(line));
            let function = unindented.take_while_inclusive(|line| !line.starts_with('}')).join("\n");
            let used = ALIAS.find_iter(&function).map(|alias| alias.as_str()).unique();
            let definitions = used.filter_map(|alias| aliases.get(alias).copied());
            kernels.insert(name.to_owned(), definitions.chain([function.as_str()]).join("\n"));
        }
    }
    kernels
}

/// Each kernel's code, by name.
pub(super) fn kernels_in_assembly(text: &str) -> HashMap<String, String> {
    let (mut kernels, mut lines) = (HashMap::new(), text.lines());
    while let Some(line) = lines.next() {
        if let Some((_, [name])) = ASSEMBLY_HEAD.captures(line).map(|head| head.extract()) {
            let is_end = |line: &str| line.starts_with(".Lfunc_end") || line == "}";
            let code = [line].into_iter().chain(&mut lines).take_while_inclusive(|line| !is_end(line)).join("\n");
            kernels.insert(name.to_owned(), code);
        }
    }
    kernels
}
