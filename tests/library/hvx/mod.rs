//! The Hexagon back end. Its code runs under QEMU.

mod instructions;
mod kernels;
mod scalar_core;
