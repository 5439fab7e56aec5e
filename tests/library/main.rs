//! Tests of the library's public interface. They share one binary, since each binary links all of MLIR.

mod calls;
mod channels;
mod checks;
mod declared;
mod dense_layers;
mod docs;
mod drivers;
mod framework;
mod fuzz;
mod gpu;
mod hlo;
mod hvx;
mod inference;
mod layering;
mod layouts;
mod linalg;
mod math;
mod neon;
mod nests;
mod processors;
mod rounding;
mod rules;
mod separate;
mod stablehlo;
mod support;
mod user_rules;
