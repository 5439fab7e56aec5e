//! Arithmetic that a target has no instruction for, in terms of arithmetic that it has.

mod functions;
mod halves;
mod libm;
mod storage;

pub(crate) use functions::ExpandMath;
pub(crate) use halves::ExpandHalves;
pub(crate) use libm::CallLibm;
