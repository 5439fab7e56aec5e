//! Tests of the library.
mod math;
