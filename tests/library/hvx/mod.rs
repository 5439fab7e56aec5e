//! The Hexagon back end. Its code runs under QEMU.

mod floats;
mod histograms;
mod instructions;
mod kernels;
mod open_sizes;
mod packets;
mod scalar_core;
mod shuffles;
