//! Tests of `ropt` and `ropt-opt`, as users run them.

mod like_mlir_opt;
mod opt;
mod run;
mod support;
