fn main() -> std::process::ExitCode {
    ropt::testing::folder_main(slate::registry(), concat!(env!("CARGO_MANIFEST_DIR"), "/tests/passes"))
}
