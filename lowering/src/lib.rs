//! Levels 3 and 4: instruction selection for each target, and LLVM emission. It knows no input format.

pub mod aarch64;
mod convert;
mod cpu;
mod expand;
pub mod gpu;
pub mod hvx;
mod interface;
mod interrupt;
mod link;
mod llvm;
mod machine;
mod math;
mod reserved;
mod reshape;
mod selection;
pub mod x86;

use ropt_ir::Registry;

#[doc(hidden)]
pub use interface::bound_bytes;
pub use interface::{DEFAULT_SYMBOL, exported_symbol};
#[doc(hidden)]
pub use interrupt::uninterrupted;
#[doc(hidden)]
pub use link::{LIBRARIES, Library, Piece};
pub use llvm::{Emitter, Output, emit};
pub use machine::Machine;
pub use selection::{allow_fma, by_register, call_intrinsic};

/// Adds the passes that several targets share, in the order in which a pipeline runs them.
pub fn register(registry: &mut Registry) {
    registry
        .pass::<math::ExpandHalves>()
        .pass::<math::ExpandMath>()
        .pass::<math::CallLibm>()
        .pass::<cpu::OutlineWorkers>()
        .pass::<cpu::SplitHostCode>()
        .pass::<expand::ExpandOps>()
        .pass::<convert::ConvertToLlvm>()
        .pass::<cpu::ForkWorkers>()
        .pass::<cpu::AddCInterface>();
    gpu::register(registry);
}
