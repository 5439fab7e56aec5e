//! Passes that give a program the meaning that ropt promises. The reference runs them too.

mod arithmetic;
mod bounds;
mod decompose;
mod entry;
mod joins;
mod normalize;
mod raise;
mod signature;
mod specialize;
mod strict;
mod tosa;
mod transforms;
mod widen;

pub(crate) use arithmetic::DefineArithmetic;
pub(crate) use bounds::CheckBounds;
pub(crate) use decompose::Decompose;
pub use entry::{ENTRY, Interface, choose_function};
pub(crate) use entry::{SelectEntry, entry_function};
pub(crate) use raise::RaiseBuffers;
pub(crate) use specialize::Specialize;
pub use specialize::{Dims, SizeOption};
pub(crate) use strict::{STRICT_MATH, StrictMath};
pub(crate) use tosa::ConvertTosa;
pub(crate) use transforms::DropTransforms;
pub(crate) use widen::WidenSums;
