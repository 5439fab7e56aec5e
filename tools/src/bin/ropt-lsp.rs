//! `ropt-lsp`: MLIR's language server, with ropt's dialects.

fn main() -> std::process::ExitCode {
    ropt::lsp_main(ropt::registry())
}
