//! Tests of the library.
mod layering;
mod math;
mod neon;
