//! Levels 1 and 2 for GPUs. All that these passes know of the machine is a [`Device`].
//!
//! [`tree`] splits reductions that have too few results to fill the device. [`groups`] decides which nodes share a
//! kernel, [`mapping`] how each kernel's work is spread over threads, and [`kernels`] writes that code. Once all
//! tensors are buffers, [`offload`] moves what remains to the device.

mod device;
mod groups;
mod kernels;
mod mapping;
mod matmul;
mod offload;
mod reads;
mod stencil;
mod structure;
mod tree;

use num_integer::div_ceil;
use ropt_ir::Registry;

pub use self::device::Device;
pub(crate) use self::mapping::reasons;
pub(crate) use self::reads::is_shared_by_a_team;

pub(crate) fn register(registry: &mut Registry) {
    registry
        .dialect(&ropt_dialects::gpu::DIALECT)
        .pass::<tree::TreeReductions>()
        .pass::<mapping::MapKernels>()
        .pass::<kernels::GenerateKernels>()
        .pass::<offload::Offload>();
}

/// The threads of a block, unless a kernel has a reason for another number.
const THREADS: i64 = 256;
/// The widest load or store of one thread.
const VECTOR_BYTES: i64 = 16;

/// The least power of two that is at least `number`.
fn ceil_power_of_two(number: i64) -> i64 {
    (number.max(1) as u64).next_power_of_two() as i64
}

/// The greatest power of two up to `most` that divides `number`.
fn aligned_width(number: i64, most: i64) -> i64 {
    1 << (number | most).trailing_zeros()
}
