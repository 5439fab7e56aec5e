//! The machine that this process runs on. The answers are kept, since `cpuid` is slow in a virtual machine.

use std::sync::LazyLock;

use llvm_sys::target_machine::{LLVMGetDefaultTargetTriple, LLVMGetHostCPUFeatures, LLVMGetHostCPUName};

use super::take_message;

pub(crate) fn triple() -> String {
    // SAFETY: LLVM hands the string over.
    unsafe { take_message(LLVMGetDefaultTargetTriple()) }
}

pub(crate) fn cpu() -> String {
    // SAFETY: LLVM hands the string over.
    static NAME: LazyLock<String> = LazyLock::new(|| unsafe { take_message(LLVMGetHostCPUName()) });
    NAME.clone()
}

/// The instruction sets that both the processor and the operating system support.
pub(crate) fn features() -> Vec<String> {
    // SAFETY: LLVM hands the string over.
    static ALL: LazyLock<String> = LazyLock::new(|| unsafe { take_message(LLVMGetHostCPUFeatures()) });
    let mut features: Vec<String> =
        ALL.split(',').filter_map(|feature| feature.strip_prefix('+')).map(str::to_owned).collect();
    features.sort();
    features
}

/// The size of each level of data cache, where the system tells it.
pub(crate) fn cache_bytes() -> [Option<i64>; 3] {
    let names = [libc::_SC_LEVEL1_DCACHE_SIZE, libc::_SC_LEVEL2_CACHE_SIZE, libc::_SC_LEVEL3_CACHE_SIZE];
    // SAFETY: `sysconf` takes any name, and touches no memory of ours.
    names.map(|name| Some(unsafe { libc::sysconf(name) }).filter(|&bytes| bytes > 0))
}
