//! The one thread pool of a process. With a pool for each kernel, the helpers of one would still be spinning on the
//! cores while those of the next one work.

use std::ffi::{c_int, c_void};

type Task = unsafe extern "C" fn(*mut c_void, c_int);
type Tiles = unsafe extern "C" fn(*mut c_void, i64, i64, i64, i64);

unsafe extern "C" {
    safe fn ropt_pool_threads() -> c_int;
    fn ropt_pool_share(compute: Tiles, arguments: *mut c_void, tiles: i64, workers: i64);
}

unsafe extern "C" fn parallel_for(_: *mut c_void, count: c_int, task: Task, argument: *mut c_void) {
    unsafe extern "C" fn run(job: *mut c_void, _worker: i64, first: i64, end: i64, _run_start: i64) {
        // SAFETY: this is the pair below, which outlives the loop.
        let (task, argument) = unsafe { *job.cast::<(Task, *mut c_void)>() };
        // SAFETY: the kernel has asked for each index to be run once, and the pool gives out each once.
        (first..end).for_each(|index| unsafe { task(argument, index as c_int) });
    }
    let mut job = (task, argument);
    // SAFETY: the pool returns only when every tile is done.
    unsafe { ropt_pool_share(run, (&raw mut job).cast(), count.into(), count.into()) }
}

/// Moves a kernel that has just been loaded to the shared pool.
pub fn share(kernel: &mut ropt::Kernel) {
    // SAFETY: the kernel is not shared yet, so no call is running.
    unsafe { kernel.set_parallel_for(parallel_for, ropt_pool_threads()) }
}
