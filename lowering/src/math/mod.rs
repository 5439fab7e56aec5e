//! Expands the arithmetic that a target has no instruction for into arithmetic that it has.

mod circular;
mod constants;
mod exponential;
mod float;
mod halves;
mod lanes;
mod libm;
mod library;
mod logarithm;
mod rounding;
mod storage;

pub(crate) use halves::ExpandHalves;
pub(crate) use libm::CallLibm;
pub(crate) use library::ExpandMath;
