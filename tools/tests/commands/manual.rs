//! The commands in the manual work.

use std::fs;

use crate::shell::Shell;
use crate::support::repository;

/// Runs each `sh` block that calls only ropt's commands. The blocks of a page share a folder with the examples.
#[test]
fn each_page_can_be_followed() {
    let pages = fs::read_dir(repository("docs")).unwrap().map(|entry| entry.unwrap().path());
    // The tests of calling follow that page, in the folder that it names.
    let pages = pages.filter(|path| path.extension().is_some_and(|it| it == "md") && !path.ends_with("calling.md"));
    let mut count = 0;
    for path in pages.chain([repository("README.md")]) {
        let (page, shell) = (fs::read_to_string(path).unwrap(), Shell::with_files(&[]));
        shell.run(r#"ln -s "$REPOSITORY"/examples ."#);
        for block in page.split("```sh\n").skip(1).map(|rest| rest.split_once("```").unwrap().0) {
            if block.lines().all(|line| line.starts_with("ropt") || line.starts_with(' ')) {
                shell.run(block);
                count += 1;
            }
        }
    }
    assert!(count >= 6, "only {count} blocks were found");
}
