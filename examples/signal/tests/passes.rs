fn main() -> std::process::ExitCode {
    ropt::testing::folder_main(signal::registry(), concat!(env!("CARGO_MANIFEST_DIR"), "/tests/passes"))
}
