//! `slate-opt`: all of `ropt-opt`, with the `slate` dialect and its passes.

fn main() -> std::process::ExitCode {
    ropt::opt_main(slate::registry())
}
