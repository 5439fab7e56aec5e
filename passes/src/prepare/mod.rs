//! Passes that give a program the meaning that ropt promises. The reference runs them too.

mod arithmetic;
mod decompose;
mod entry;
mod widen;

pub(crate) use arithmetic::DefineArithmetic;
pub(crate) use decompose::Decompose;
pub use entry::{ENTRY, Interface};
pub(crate) use entry::{SelectEntry, entry_function};
pub(crate) use widen::WidenSums;
