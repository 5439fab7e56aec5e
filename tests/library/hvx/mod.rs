//! The Hexagon back end. Its code runs under QEMU.

mod instructions;
mod kernels;
mod open_sizes;
mod scalar_core;
