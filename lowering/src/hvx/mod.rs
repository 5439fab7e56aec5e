//! Hexagon with HVX: from the shared loops to instructions, and an object that needs no library.
//!
//! The loops arrive with vectors of as many lanes as a register has of their narrowest type. `slide` makes a
//! stencil's neighbours from whole vectors, `select` splits vectors into registers and chooses instructions, and
//! `carry` keeps what the next iteration would compute again. All of that can still be executed on the host.
//! Once the instructions are intrinsics, `packets` schedules the hot loops.

mod abi;
mod address;
mod carried;
mod carry;
mod comparisons;
mod counters;
mod floats;
mod helpers;
mod histograms;
mod intrinsics;
mod memory;
mod packets;
mod prefetch;
mod retarget;
mod select;
mod slide;
mod soft_float;
mod stack;
mod target;
mod threads;
mod totals;

pub use abi::executable;
pub use stack::{STACK_BYTES, emit};
pub use target::mode;

/// Adds the `hvx` dialect and the Hexagon passes.
pub fn register(registry: &mut ropt_ir::Registry) {
    registry
        .dialect(&ropt_dialects::hvx::DIALECT)
        .pass::<target::SetTarget>()
        .pass::<retarget::Retarget>()
        .pass::<slide::Slide>()
        .pass::<totals::FoldTotals>()
        .pass::<floats::FloatsToBits>()
        .pass::<select::Select>()
        .pass::<carry::Carry>()
        .pass::<prefetch::Prefetch>()
        .pass::<packets::FillPackets>()
        .pass::<helpers::AddHelpers>()
        .pass::<intrinsics::ToIntrinsics>()
        .pass::<counters::NarrowCounters>()
        .pass::<abi::AddCInterface>();
}
