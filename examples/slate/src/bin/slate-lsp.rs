//! `slate-lsp`: a language server for `.mlir` files that hold the `slate` dialect.

fn main() -> std::process::ExitCode {
    ropt::lsp_main(slate::registry())
}
