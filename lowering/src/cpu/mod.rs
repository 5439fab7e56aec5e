//! What any CPU target needs around its loops: threads, and the C interface.

mod abi;
mod split;
mod threads;
mod workspace;

pub(crate) use self::abi::AddCInterface;
pub(crate) use self::split::SplitHostCode;
pub(crate) use self::threads::{ForkWorkers, OutlineWorkers, POOL_ASSEMBLY, POOL_OBJECT, uses_libgomp, uses_pool};
