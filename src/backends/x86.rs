//! x86, and through LLVM's generic vectors any other host.

use std::num::NonZeroU32;

use ropt_ir::{Configurable, NamedPipeline, OptionValue, Registry, Result};

use super::Backend;
use crate::Options;
use crate::pipelines::{Whole, with_options};

/// Level 3, for the kernels and the host code alike.
const SELECT: [&str; 7] = [
    "ropt-lift-fixed-point",
    "ropt-x86-fixed",
    // Reductions become ordinary arithmetic first, so that the passes after them see it.
    "ropt-x86-shuffles",
    "ropt-expand-halves",
    "ropt-expand-math",
    "ropt-x86-select",
    "ropt-x86-to-llvm",
];

pub(super) struct X86;

impl Backend for X86 {
    fn name(&self) -> &'static str {
        "x86"
    }

    fn register(&self, registry: &mut Registry) {
        ropt_lowering::x86::register(registry.pipeline::<Pipeline>());
    }

    fn pipeline(&self, options: &Options) -> Result<String> {
        Ok(Whole::invocation(Pipeline::NAME, options, &[("threads", options.threads.print())]))
    }

    fn kernel_pipeline(&self, _options: &Options) -> Option<String> {
        Some(format!("{},ropt-to-llvm", SELECT.join(",")))
    }
}

#[derive(Default)]
struct Pipeline {
    whole: Whole,
    threads: Option<NonZeroU32>,
}

impl Configurable for Pipeline {
    const NAME: &'static str = "ropt-x86";
    const SUMMARY: &'static str =
        "The whole pipeline for x86: from linalg on tensors to tuned, threaded code in the `llvm` dialect.";

    fn options(&mut self, options: &mut ropt_ir::Options) {
        self.whole.declare(options, "A processor such as `haswell` or `znver4`; without it, this machine's.");
        self.whole.declare_schedules(options);
        options.add("threads", &mut self.threads, "The number of threads; without it, the code asks at run time.");
    }
}

impl NamedPipeline for Pipeline {
    fn passes(&self) -> String {
        [
            &with_options("ropt-x86-target", &[("cpu", self.whole.cpu.print()), ("threads", self.threads.print())]),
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
            &SELECT.join(","),
            "ropt-outline-workers",
            "ropt-split-host-code",
            "ropt-to-llvm",
            &self.whole.export("ropt-c-interface"),
        ]
        .join(",")
    }
}
