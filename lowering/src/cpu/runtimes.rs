//! The compiled C code that is linked into a program, for each architecture that the build has made it for.

use crate::Machine;

pub(crate) struct Runtime {
    /// What a C compiler would add to every shared library.
    pub start: &'static [u8],
    /// The thread pool: an object for a shared library, and assembly for the outputs that are a single file.
    pub pool_object: &'static [u8],
    pub pool_assembly: &'static str,
}

macro_rules! runtime {
    ($prefix:literal) => {
        Runtime {
            start: include_bytes!(concat!(env!("OUT_DIR"), $prefix, "start.o")),
            pool_object: include_bytes!(concat!(env!("OUT_DIR"), $prefix, "pool.o")),
            pool_assembly: include_str!(concat!(env!("OUT_DIR"), $prefix, "pool.s")),
        }
    };
}

static HOST: Runtime = runtime!("/");
static AARCH64: Runtime = runtime!("/aarch64_");

impl Runtime {
    pub fn of(machine: &Machine) -> Option<&'static Self> {
        if machine.has_host_architecture() { Some(&HOST) } else { machine.is_aarch64().then_some(&AARCH64) }
    }
}
