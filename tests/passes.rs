//! One test for each file under `tests/passes`: a snapshot of what the passes do, and a check by execution.

fn main() -> std::process::ExitCode {
    ropt::testing::folder_main(ropt::registry(), concat!(env!("CARGO_MANIFEST_DIR"), "/tests/passes"))
}
