//! x86: the processors, and the instructions that LLVM does not choose well by itself.

mod intrinsics;
mod select;
mod shuffles;
mod target;

pub(crate) use intrinsics::ToIntrinsics;
pub(crate) use select::Select;
pub(crate) use shuffles::LowerShuffles;
pub(crate) use target::{SetTarget, usable_features};
