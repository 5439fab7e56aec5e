//! AArch64 with NEON. On another architecture, its code runs under QEMU.

use ropt_ir::{Configurable, Error, NamedPipeline, Registry, Result};
use ropt_lowering::Output;
use ropt_runtime::Kernel;

use super::Backend;
use super::cpu::CpuPipeline;
use crate::{Ability, Compiled, Options};

const SELECT: [&str; 5] = [
    "ropt-lift-fixed-point",
    // Its networks are NEON's `zip` and `trn` as well.
    "ropt-x86-shuffles",
    "ropt-expand-halves",
    "ropt-expand-math",
    // After the math library, so that its multiplies may fuse too.
    "ropt-aarch64-select",
];

pub(super) struct Aarch64;

impl Backend for Aarch64 {
    fn name(&self) -> &'static str {
        "aarch64"
    }

    fn register(&self, registry: &mut Registry) {
        ropt_lowering::aarch64::register(registry.pipeline::<Pipeline>());
    }

    fn pipeline(&self, options: &Options) -> Result<String> {
        Ok(CpuPipeline::invocation(Pipeline::NAME, options))
    }

    fn kernel_pipeline(&self, _options: &Options) -> Option<String> {
        Some(CpuPipeline::kernel_passes(&SELECT))
    }

    fn load(&self, compiled: &mut Compiled) -> Result<Kernel> {
        if cfg!(target_arch = "aarch64") {
            return compiled.load_library();
        }
        let (runner, library) = (ropt_lowering::aarch64::runner()?, compiled.emit(Output::SharedLibrary)?);
        Kernel::emulate_aarch64(&runner, &library, compiled.symbol(), compiled.signature().clone()).map_err(Error::new)
    }

    fn needs(&self, ability: Ability) -> Option<&'static str> {
        (ability == Ability::Run).then_some("an AArch64 processor, or QEMU: apt install qemu-user libc6-arm64-cross")
    }
}

#[derive(Default)]
struct Pipeline(CpuPipeline);

impl Configurable for Pipeline {
    const NAME: &'static str = "ropt-aarch64";
    const SUMMARY: &'static str =
        "The whole pipeline for AArch64: from linalg on tensors to tuned, threaded code in the `llvm` dialect.";

    fn options(&mut self, options: &mut ropt_ir::Options) {
        self.0.declare(options, "A processor such as `cortex-a72`; without it, this machine's or `neoverse-n1`.");
    }
}

impl NamedPipeline for Pipeline {
    fn passes(&self) -> String {
        self.0.passes("ropt-aarch64-target", &SELECT)
    }
}
