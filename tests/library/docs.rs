//! The manual agrees with the code.

use std::path::{Path, PathBuf};

fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// `INSTA_UPDATE=always` writes the page, as it does snapshots.
fn assert_generated(path: &str, page: &str) {
    if std::env::var("INSTA_UPDATE").is_ok_and(|value| value == "always") {
        std::fs::write(repository(path), page).unwrap();
    }
    assert!(
        std::fs::read_to_string(repository(path)).unwrap() == page,
        "{path} is stale; run the tests with INSTA_UPDATE=always"
    );
}

#[test]
fn the_references_are_generated_from_the_code() {
    let (registry, note) = (ropt::registry(), "This page is generated from the code.");
    assert_generated(
        "docs/passes.md",
        &format!("# Passes and named pipelines\n\n{note}\n{}", registry.pass_reference()),
    );
    assert_generated("docs/dialects.md", &format!("# Dialects\n\n{note}\n{}", registry.dialect_reference()));
}

/// Asserts that a page has at least `least` Rust or MLIR blocks, each taken from the example in `folder`.
fn assert_quoted(page: &str, folder: &str, least: usize) {
    let squeeze = |text: &str| text.split_whitespace().collect::<String>();
    let files = walkdir::WalkDir::new(repository(folder)).into_iter().map(|entry| entry.unwrap().into_path());
    let example: String =
        files.filter_map(|path| std::fs::read_to_string(path).ok()).map(|text| squeeze(&text)).collect();
    let page = std::fs::read_to_string(repository(page)).unwrap();
    let blocks = page.split("```").skip(1).step_by(2);
    let code: Vec<&str> =
        blocks.filter_map(|block| block.strip_prefix("rust").or(block.strip_prefix("mlir"))).collect();
    assert!(code.len() >= least);
    code.iter().for_each(|block| assert!(example.contains(&squeeze(block)), "{folder} does not have:{block}"));
}

#[test]
fn the_tutorials_code_is_the_examples() {
    assert_quoted("docs/tutorial.md", "examples/slate", 12);
    assert_quoted("docs/declaring.md", "tests/library/declared", 4);
    assert_quoted("docs/targets.md", "examples/neon", 4);
}
