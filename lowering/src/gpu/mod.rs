//! Levels 3 and 4 for GPUs.
//!
//! The vendors differ in a description (`target`) and in how they reach their matrix units (`nvptx`, `amdgpu`).
//! A launch becomes a call (`launch`), either of the driver (`host`) or of the simulator (`simulate`). Both are C
//! files in `runtime/`, which [`emit`] links in.

mod amdgpu;
mod emit;
mod host;
mod intrinsics;
mod launch;
mod nvptx;
mod select;
mod simulate;
mod target;

use ropt_ir::Registry;

pub(crate) use self::emit::SIMULATOR_OBJECT;
pub use self::emit::emit;
pub(crate) use self::host::add_error_function;
pub(crate) use self::simulate::{SIMULATOR, STATUS};
pub use self::target::{Processor, Vendor};

pub(crate) fn register(registry: &mut Registry) {
    registry
        .pass::<target::SetTarget>()
        .pass::<select::Select>()
        .pass::<simulate::Simulate>()
        .pass::<intrinsics::CallIntrinsics>()
        .pass::<launch::CallKernels>()
        .pass::<launch::PackLaunches>()
        .pass::<host::AddCInterface>();
}
