//! x86. Without a processor it stands for this machine, so on an AArch64 host it hands over to that back end.

use ropt_ir::{Configurable, NamedPipeline, Registry, Result};

use super::Backend;
use super::aarch64::Aarch64;
use super::cpu::CpuPipeline;
use crate::Options;

const SELECT: [&str; 8] = [
    // While the loops are still as they were generated.
    "ropt-x86-amx",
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

fn means_aarch64(options: &Options) -> bool {
    cfg!(target_arch = "aarch64") && options.target.processor.is_none()
}

impl Backend for X86 {
    fn name(&self) -> &'static str {
        "x86"
    }

    fn register(&self, registry: &mut Registry) {
        ropt_lowering::x86::register(registry.pipeline::<Pipeline>());
    }

    fn pipeline(&self, options: &Options) -> Result<String> {
        if means_aarch64(options) {
            Aarch64.pipeline(options)
        } else {
            Ok(CpuPipeline::invocation(Pipeline::NAME, options))
        }
    }

    fn kernel_pipeline(&self, options: &Options) -> Option<String> {
        if means_aarch64(options) {
            Aarch64.kernel_pipeline(options)
        } else {
            Some(CpuPipeline::kernel_passes(&SELECT))
        }
    }
}

#[derive(Default)]
struct Pipeline(CpuPipeline);

impl Configurable for Pipeline {
    const NAME: &'static str = "ropt-x86";
    const SUMMARY: &'static str =
        "The whole pipeline for x86: from linalg on tensors to tuned, threaded code in the `llvm` dialect.";

    fn options(&mut self, options: &mut ropt_ir::Options) {
        self.0.declare(options, "A processor such as `haswell` or `znver4`; without it, this machine's.");
    }
}

impl NamedPipeline for Pipeline {
    fn passes(&self) -> String {
        self.0.passes("ropt-x86-target", &SELECT)
    }
}
