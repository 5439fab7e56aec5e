//! What any CPU target needs around its loops: threads, and the C interface.

mod abi;
mod threads;

pub(crate) use self::abi::AddCInterface;
pub(crate) use self::threads::{FORK, ForkWorkers, OutlineWorkers, THREAD_COUNT};
