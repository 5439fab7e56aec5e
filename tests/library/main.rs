//! Tests of the library's public interface. They share one binary, since each binary links all of MLIR.

mod channels;
mod docs;
mod framework;
mod fuzz;
mod gpu;
mod hvx;
mod layering;
mod linalg;
mod math;
mod neon;
mod rules;
mod support;
