//! The Hexagon back end. Its code runs under QEMU.

mod floats;
mod instructions;
mod kernels;
mod open_sizes;
mod scalar_core;
mod shuffles;
