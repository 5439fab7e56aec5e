//! Damaged text must be accepted, or refused with a place. It must never crash the compiler.

use std::sync::LazyLock;

use regex::Regex;
use ropt::{Compiler, Options, Output};

use super::choices::Choices;
use super::differential::PROGRAMS;
use super::generator::program;
use super::seeds;

static TOKEN: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?s)\d+|[a-zA-Z][a-zA-Z\d-]*|.").unwrap());

const STRAY: &[&str] = &[
    "0",
    "1",
    "-1",
    "2",
    "7",
    "4294967296",
    "1099511627776",
    "99999999999999999999",
    "{",
    "}",
    "(",
    ")",
    "[",
    "]",
    ",",
    "=",
    "\"",
    "'",
    "/*",
    "//",
    "%",
    "é",
    "\u{0}",
    "\n",
    " ",
    "ROOT ",
    "ENTRY ",
    "pred",
    "token",
    "c64",
    "nan",
    "...",
    "x",
    "_",
    "any",
];

fn damage(text: &str, choices: &mut Choices) -> String {
    let mut tokens: Vec<&str> = TOKEN.find_iter(text).map(|token| token.as_str()).collect();
    for _ in 0..=choices.below(3) {
        let at = choices.below(tokens.len());
        let class = |token: &str| token.chars().next().map(|c| (c.is_ascii_digit(), c.is_alphabetic()));
        let alike: Vec<&str> =
            tokens.iter().chain(STRAY).copied().filter(|token| class(token) == class(tokens[at])).collect();
        match choices.below(8) {
            0 => tokens[at] = "",
            1 => tokens.insert(at, choices.pick(STRAY)),
            2 if choices.one_in(4) => tokens.truncate(at + 1),
            _ => tokens[at] = choices.pick(&alike),
        }
    }
    tokens.concat()
}

#[test]
fn damaged_hlo_is_compiled_or_refused_with_its_place() {
    check_damaged("fuzz.hlo", 1500, 8, |choices| program(choices, PROGRAMS).source);
}

#[test]
fn damaged_stablehlo_is_compiled_or_refused_with_its_place() {
    let samples =
        [include_str!("../../passes/import/stablehlo.mlir"), include_str!("../../passes/import/jax_export.mlir")];
    let pieces = samples.iter().flat_map(|sample| sample.split("// -----")).collect::<Vec<_>>();
    let code = |piece: &str| piece.lines().filter(|line| !line.starts_with("//")).collect::<Vec<_>>().join("\n");
    check_damaged("fuzz.mlir", 3000, 16, |choices| code(choices.pick(&pieces)));
}

/// One in `compiled` of the programs that are accepted is also compiled.
fn check_damaged(name: &str, count: usize, compiled: u64, program: impl Fn(&mut Choices) -> String) {
    let (mut compiler, mut counts) = (Compiler::new().unwrap(), [0, 0]);
    for seed in seeds(count) {
        // A context keeps every type and constant that it has seen.
        if seed % 1000 == 999 {
            compiler = Compiler::new().unwrap();
        }
        let mut choices = Choices::seeded(seed);
        let text = damage(&program(&mut choices), &mut choices);
        // What an importer accepts must pass the verifier. Without any of its ops, StableHLO is plain MLIR.
        let is_imported = name.ends_with(".hlo") || ropt_import::is_stablehlo(text.as_bytes());
        let check = std::panic::AssertUnwindSafe(|| match compiler.parse(name, &text) {
            Ok(module) if seed % compiled == 0 => {
                compiler.compile(module, &Options::default()).and_then(|mut code| code.emit(Output::LlvmIr)).map(|_| 0)
            }
            Ok(_) => Ok(0),
            Err(error)
                if error.diagnostics()[0].location.line == 0 || is_imported && error.to_string().contains("' op ") =>
            {
                Err(error)
            }
            Err(_) => Ok(1),
        });
        match std::panic::catch_unwind(check) {
            Ok(Ok(outcome)) => counts[outcome] += 1,
            failure => panic!("seed {seed}\n{text}\n{failure:?}"),
        }
    }
    assert!(counts.iter().all(|&count| count > 0), "accepted and refused: {counts:?}");
}

#[test]
fn a_damaged_pipeline_prints_back_or_is_refused_with_a_caret() {
    let compiler = Compiler::new().unwrap();
    let samples = [
        "builtin.module(ropt-x86{cpu=haswell threads=2 fast-math symbol=\"f\"})",
        "builtin.module( func.func(cse , ropt-tile{sizes={4, 8}}), any(canonicalize{ top-down=false }), symbol-dce )",
        "ropt-select-entry{name='a b'},builtin.module(func.func(ropt-tile{sizes=1,2,3}))",
    ];
    for seed in seeds(3000) {
        let mut choices = Choices::seeded(seed);
        let text = damage(choices.pick(&samples), &mut choices);
        match compiler.pipeline(&text).map(|pipeline| pipeline.to_string()) {
            Ok(printed) => {
                assert_eq!(compiler.pipeline(&printed).map(|again| again.to_string()), Ok(printed), "from {text:?}")
            }
            Err(error) => assert!(error.to_string().ends_with('^'), "{text:?} gave {error}"),
        }
    }
}
