//! Integer arithmetic in the least width that provably holds it.
//!
//! On tensors, [`divisions`] become multiplies, and [`narrow`] shrinks the tensors that are stored between nodes. On
//! the vectors of the generated loops, [`lift`] shrinks each op and finds the idioms of the `fixed` dialect: dot
//! products in [`sums`], and the rest in [`idioms`].

mod divisions;
mod idioms;
mod lift;
mod narrow;
mod ranges;
mod sums;
mod tensor_ranges;

pub(crate) use self::tensor_ranges::ranges_in;
pub(crate) use divisions::ReduceDivisions;
pub(crate) use lift::LiftFixedPoint;
pub(crate) use narrow::NarrowTensors;
pub use ranges::Ranges;
