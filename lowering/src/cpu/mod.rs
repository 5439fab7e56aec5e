//! What any CPU target needs around its loops: threads, and the C interface.

mod abi;
mod describe;
mod runtimes;
mod split;
mod threads;
mod workspace;

pub(crate) use self::abi::AddCInterface;
pub(crate) use self::describe::{describe_host, fix_threads};
pub(crate) use self::runtimes::Runtime;
pub(crate) use self::split::SplitHostCode;
pub(crate) use self::threads::{ForkWorkers, OutlineWorkers, SHARE, uses_libgomp, uses_pool};
