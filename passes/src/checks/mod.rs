//! Run-time checks. An index that depends on the inputs never leaves its array, and `cf.assert` never ends the process.
//!
//! [`guard`] puts a `cf.assert` before each access whose index depends on [`data`]. [`hoist`] moves asserts out of
//! linalg ops, so that those are still scheduled. Once all tensors are buffers, [`lower`] makes each assert end the
//! call with a status.

mod accesses;
mod data;
mod guard;
mod hoist;
mod lower;
mod sized;

pub(crate) use self::data::defined_values;
pub(crate) use self::guard::GuardIndices;
pub use self::lower::checks;
pub(crate) use self::lower::{LowerAsserts, lower_asserts};
