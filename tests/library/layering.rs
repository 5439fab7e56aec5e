//! What each crate may know.

use std::fs;
use std::path::Path;

use regex::Regex;
use walkdir::WalkDir;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// Each crate's folder, and those of [`GUARDED`] that it may depend on.
const LAYERS: [(&str, &[&str]); 14] = [
    ("ir", &["melior", "mlir-sys"]),
    ("llvm", &["llvm-sys"]),
    ("isl", &[]),
    ("macros", &[]),
    ("dialects", &["ropt-ir", "ropt-macros"]),
    ("import", &["ropt-ir", "ropt-dialects", "ropt-llvm", "llvm-sys"]),
    ("passes", &["ropt-ir", "ropt-dialects", "ropt-isl"]),
    ("lowering", &["ropt-ir", "ropt-dialects", "ropt-passes", "ropt-llvm", "llvm-sys", "mlir-sys"]),
    ("runtime", &[]),
    (".", &["ropt-ir", "ropt-dialects", "ropt-import", "ropt-passes", "ropt-lowering", "ropt-runtime"]),
    ("tools", &["ropt"]),
    ("python", &["ropt", "ropt-tools"]),
    ("examples/signal", &["ropt"]),
    ("examples/slate", &["ropt"]),
];
const GUARDED: [&str; 4] = ["ropt", "melior", "mlir-sys", "llvm-sys"];

/// The lines under `folder` that match `pattern`, apart from comments and tests.
fn mentions(folder: &str, pattern: &str) -> Vec<String> {
    let (pattern, mut found) = (Regex::new(pattern).unwrap(), Vec::new());
    for entry in WalkDir::new(Path::new(ROOT).join(folder)).sort_by_file_name() {
        let path = entry.unwrap().into_path();
        if path.extension().is_some_and(|extension| extension == "rs") {
            let text = fs::read_to_string(&path).unwrap();
            let code = text.lines().take_while(|line| *line != "#[cfg(test)]").map(str::trim);
            let name = path.strip_prefix(ROOT).unwrap().display();
            let matching = code.filter(|line| !line.starts_with("//") && pattern.is_match(line));
            found.extend(matching.map(|line| format!("{name}: {line}")));
        }
    }
    found
}

#[test]
fn crates_depend_only_on_the_layers_before_them() {
    let manifest = |folder: &str| {
        fs::read_to_string(Path::new(ROOT).join(folder).join("Cargo.toml")).unwrap().parse::<toml::Table>().unwrap()
    };
    for member in manifest(".")["workspace"]["members"].as_array().unwrap() {
        assert!(LAYERS.iter().any(|(folder, _)| Some(*folder) == member.as_str()), "{member} has no layer");
    }
    for (folder, allowed) in LAYERS {
        for name in manifest(folder)["dependencies"].as_table().unwrap().keys() {
            let is_guarded = GUARDED.iter().any(|prefix| name.starts_with(prefix));
            assert!(!is_guarded || allowed.contains(&name.as_str()), "{folder} must not depend on {name}");
        }
    }
}

#[test]
fn no_layer_names_what_it_must_not_know() {
    let instruction_sets = "(?i)x86|avx|hvx|hexagon|amdg|rocdl|nvptx|nvvm|nvgpu";
    for (folder, pattern) in [
        ("ir/src", instruction_sets),
        ("ir/src", r#""(ropt|fixed)\."#),
        ("dialects/src", r"\bPass\b"),
        ("import/src/hlo", instruction_sets),
        ("import/src/onnx", instruction_sets),
        ("import/src/ops", instruction_sets),
        ("import/src/stablehlo", instruction_sets),
        ("passes/src", instruction_sets),
        ("lowering/src", r"(?i)\bhlo\b"),
        ("lowering/src/llvm", "(?i)hvx|hexagon|amdg|nvptx"),
        ("runtime/src", "(?i)mlir"),
    ] {
        assert_eq!(mentions(folder, pattern), [""; 0], "{folder} must not know /{pattern}/");
    }
}

#[test]
fn unsafe_code_stays_at_the_boundaries() {
    let boundaries =
        ["ir/", "llvm/", "isl/", "runtime/", "python/", "import/src/llvm/", "lowering/src/llvm/", "src/compiled.rs"];
    let mut found = LAYERS.map(|(folder, _)| mentions(&format!("{folder}/src"), r"\bunsafe")).concat();
    assert!(!found.is_empty(), "the search finds nothing at all");
    found.retain(|line| !boundaries.iter().any(|path| line.starts_with(path)));
    found.retain(|line| !line.ends_with(": #![forbid(unsafe_code)]"));
    assert_eq!(found, [""; 0]);
}
