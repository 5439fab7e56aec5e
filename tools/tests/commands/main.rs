//! Tests of `ropt` and `ropt-opt`, as users run them.

mod arguments;
mod calling;
mod drivers;
mod explain;
mod files;
mod hexagon;
mod kernels;
mod language_server;
mod like_mlir_opt;
mod llvm;
mod manual;
mod opt;
mod run;
mod schedules;
mod shell;
mod support;
mod terminal;
mod threads;
mod tune;
