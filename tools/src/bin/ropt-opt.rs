//! `ropt-opt`: run passes on IR.

fn main() -> std::process::ExitCode {
    ropt::opt_main(ropt::registry())
}
