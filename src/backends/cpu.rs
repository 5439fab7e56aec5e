//! The pipeline that x86 and AArch64 share. They differ in the pass that describes the processor, and in level 3.

use std::num::NonZeroU32;

use ropt_ir::{OptionValue, Options};

use crate::pipelines::{Whole, with_options};

#[derive(Default)]
pub(super) struct CpuPipeline {
    whole: Whole,
    threads: Option<NonZeroU32>,
}

impl CpuPipeline {
    pub fn invocation(name: &str, options: &crate::Options) -> String {
        Whole::invocation(name, options, &[("threads", options.threads.print())])
    }

    pub fn declare(&mut self, options: &mut Options, cpu_help: &'static str) {
        self.whole.declare(options, cpu_help);
        self.whole.declare_schedules(options);
        options.add("threads", &mut self.threads, "The number of threads; without it, the code asks at run time.");
    }

    /// `select` is level 3, for the kernels and the host code alike.
    pub fn passes(&self, describe: &str, select: &[&str]) -> String {
        [
            &with_options(describe, &[("cpu", self.whole.cpu.print()), ("threads", self.threads.print())]),
            // Another target's instructions, as in imported code. Loops that are already shared among workers stay so.
            "ropt-expand-ops{keep=ropt}",
            &self.whole.prepare(),
            // On other targets they stay constants, since only here can a library allocate a handle for itself.
            "ropt-bind-stored-weights",
            &self.whole.optimize(),
            "ropt-generate-loops",
            "ropt-vectorize-loops",
            "ropt-vectorize-grid",
            "ropt-bufferize",
            "ropt-vectorize-copies",
            "ropt-share-loops",
            &select.join(","),
            "ropt-outline-workers",
            "ropt-split-host-code",
            "ropt-to-llvm",
            &self.whole.export("ropt-c-interface"),
        ]
        .join(",")
    }

    /// The passes for one kernel alone.
    pub fn kernel_passes(select: &[&str]) -> String {
        format!("{},ropt-to-llvm", select.join(","))
    }
}
