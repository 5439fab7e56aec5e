//! The GPU back ends, in the simulator and against a mock of each driver.

mod chips;
mod mappings;
mod open_sizes;
mod sharing;
mod simulator;

const GPUS: [&str; 3] = ["amdgpu:gfx1100", "amdgpu:gfx942", "nvptx:sm_90"];
