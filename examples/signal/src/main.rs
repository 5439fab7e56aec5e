//! `signal-opt`: all of `ropt-opt`, with the `signal` dialect and its passes.

fn main() -> std::process::ExitCode {
    ropt::opt_main(signal::registry())
}
