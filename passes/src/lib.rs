//! Levels 1 and 2: from linalg on tensors to tiled, vectorised loops on buffers.
//!
//! These passes know no instruction set. All that they see of the machine is a [`Target`].

mod arrays;
mod checks;
mod control;
mod dataflow;
pub mod egraph;
mod fixed;
mod fusion;
mod gpu;
pub mod graph;
mod grid;
mod interface;
mod kernel;
mod loops;
mod memory;
mod nests;
mod prepare;
mod region;
mod schedule;
mod softmax;
mod target;
mod weights;

use ropt_ir::Registry;

#[doc(hidden)]
pub use checks::checks;
pub use dataflow::{Dataflow, FlowKernel, FlowOp};
pub use fixed::Ranges;
pub use gpu::{Device, SumsAsFactor};
#[doc(hidden)]
pub use loops::{ScheduledKernel, outline_kernels};
pub use memory::Workspace;
pub use prepare::{Dims, ENTRY, Interface, SizeOption};
pub use schedule::Choice;
#[doc(hidden)]
pub use schedule::tuning;
pub use target::{Capabilities, Target, Weights};
#[doc(hidden)]
pub use {
    interface::{ArrayType, Condition, SizeRules, Solution},
    memory::{SIZE_FUNCTION, SizeTable},
    prepare::choose_function,
    weights::{Stage, take_stored_weights},
};

/// Runs egg with a mock clock. Its real one takes longer to calibrate than a small program takes to optimise.
pub fn without_clock<T>(work: impl FnOnce() -> T) -> T {
    quanta::with_clock(&quanta::Clock::mock().0, work)
}

/// Adds this crate's passes, in the order in which a pipeline runs them.
pub fn register(registry: &mut Registry) {
    registry
        .dialect(&ropt_dialects::ropt::DIALECT)
        .dialect(&ropt_dialects::fixed::DIALECT)
        .pass::<prepare::DropTransforms>()
        .pass::<prepare::ConvertTosa>()
        .pass::<prepare::Specialize>()
        .pass::<prepare::SelectEntry>()
        .pass::<prepare::CheckBounds>()
        .pass::<prepare::Decompose>()
        .pass::<prepare::DefineArithmetic>()
        .pass::<prepare::WidenSums>()
        .pass::<prepare::RaiseBuffers>()
        .pass::<checks::GuardIndices>()
        .pass::<prepare::StrictMath>()
        .pass::<weights::BindStoredWeights>()
        .pass::<egraph::RewriteTensors>()
        .pass::<softmax::BlockSoftmax>()
        .pass::<weights::KeepWeightsNarrow>()
        .pass::<weights::BindWeights>()
        .pass::<fusion::FuseElementwise>()
        .pass::<egraph::RewriteScalars>()
        .pass::<fusion::FuseSiblings>()
        .pass::<fixed::ReduceDivisions>()
        .pass::<fusion::InlineStencils>()
        .pass::<fusion::PreferPads>()
        .pass::<fusion::ChooseLayouts>()
        .pass::<fusion::Winograd>()
        .pass::<fixed::NarrowTensors>()
        .pass::<fusion::CollapseLoops>()
        .pass::<fusion::SplitReductions>()
        .pass::<fusion::BlockSums>()
        .pass::<fusion::PlanInterleaves>()
        .pass::<fusion::PackProducts>()
        .pass::<fusion::ExpandTransposes>()
        .pass::<weights::PackWeights>()
        .pass::<fusion::FuseTiles>()
        .pass::<schedule::Tile>()
        .pass::<loops::GenerateLoops>()
        .pass::<grid::VectorizeGrid>()
        .pass::<fixed::LiftFixedPoint>()
        .pass::<memory::BufferizeEntry>()
        .pass::<memory::CutChains>()
        .pass::<memory::BoundLifetimes>()
        .pass::<memory::LinalgToLoops>()
        .pass::<memory::RemoveCopies>()
        .pass::<weights::MergeBind>()
        .pass::<checks::LowerAsserts>()
        .pass::<memory::PlanMemory>()
        .pass::<memory::VectorizeCopies>()
        .pass::<memory::ShareLoops>();
    nests::register(registry);
    control::register(registry);
    arrays::register(registry);
    gpu::register(registry);
}
