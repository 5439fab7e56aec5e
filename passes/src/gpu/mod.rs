//! Levels 1 and 2 for GPUs. All that these passes know of the machine is a [`Device`].
//!
//! [`tree`] splits reductions that have too few results to fill the device. [`groups`] decides which nodes share a
//! kernel, [`mapping`] how each kernel's work is spread over threads, and [`kernels`] writes that code. Once all
//! tensors are buffers, [`offload`] moves what remains to the device.
//!
//! Sizes may be [open](Size). Whatever affects only speed is then chosen for their [`typical`] values, and whatever
//! affects the result needs a proof. The host computes each [`grid`] at the call.

pub(crate) mod attention;
mod device;
mod grid;
mod groups;
mod kernels;
mod mapping;
mod matmul;
mod offload;
mod reads;
mod sink;
mod stencil;
mod structure;
mod tree;

use num_integer::div_ceil;
use ropt_ir::{Registry, Size, SizeSymbol};

pub(crate) use self::attention::is_worth_fusing;
pub use self::device::{Device, SumsAsFactor};
pub(crate) use self::mapping::reasons;
pub(crate) use self::reads::is_shared_by_a_team;

pub(crate) fn register(registry: &mut Registry) {
    registry
        .dialect(&ropt_dialects::gpu::DIALECT)
        .pass::<crate::softmax::FuseAttention>()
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

/// The greatest power of two up to `most` that is known to divide `size`.
fn aligned_width(size: impl Into<Size>, most: i64) -> i64 {
    1 << (size.into().known_divisor() | most).trailing_zeros()
}

/// The number to tune for. For an open size it is positive, and has the powers of two that divide every value.
fn typical(size: impl Into<Size>) -> i64 {
    let size = size.into();
    size.constant().unwrap_or_else(|| size.typical().min(SizeSymbol::LIMIT).max(size.known_divisor()))
}

fn typical_shape(shape: &[i64]) -> Vec<i64> {
    shape.iter().map(|&size| typical(size)).collect()
}
