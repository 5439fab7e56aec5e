//! The parts of a processor's description that do not depend on its architecture.

use std::num::NonZeroU32;

use ropt_ir::{Error, Result};
use ropt_passes::Target;

use crate::llvm::host;

/// A guest sees the L3 of all sockets or dies, but one core can count on no more than this.
const MAX_L3: i64 = 32 << 20;
const MAX_THREADS: u32 = 1024;

/// Gives a target the caches and the cores of this machine.
pub(crate) fn describe_host(target: &mut Target) {
    for (size, reported) in target.cache_bytes.iter_mut().zip(host::cache_bytes()) {
        *size = reported.unwrap_or(*size).min(MAX_L3);
    }
    target.threads = std::thread::available_parallelism().map_or(1, |count| count.get() as i64);
}

/// Gives a target the number of threads that the user has asked for, if any.
pub(crate) fn fix_threads(target: &mut Target, threads: Option<NonZeroU32>) -> Result<()> {
    if let Some(threads) = threads {
        if threads.get() > MAX_THREADS {
            return Err(Error::new(format!("at most {MAX_THREADS} threads are supported")));
        }
        (target.threads, target.threads_are_fixed) = (threads.get().into(), true);
    }
    Ok(())
}
