//! AMD's and NVIDIA's GPUs. They share all but the last steps.

use itertools::Itertools;
use ropt_ir::{Configurable, Error, Module, NamedPipeline, OptionValue, Registry, Result};
use ropt_lowering::Output;
use ropt_lowering::gpu::Vendor;

use super::Backend;
use crate::pipelines::{Whole, with_options};
use crate::{Ability, Description, Options, header};

pub(super) struct Gpu(pub Vendor);

impl Backend for Gpu {
    fn name(&self) -> &'static str {
        if self.0 == Vendor::Amd { "amdgpu" } else { "nvptx" }
    }

    fn register(&self, registry: &mut Registry) {
        match self.0 {
            Vendor::Amd => registry.pipeline::<Amdgpu>(),
            _ => registry.pipeline::<Nvptx>(),
        };
    }

    fn pipeline(&self, options: &Options) -> Result<String> {
        if options.schedules.is_some() {
            return Err(Error::new("a GPU target takes no file of schedules"));
        }
        if options.threads.is_some() {
            return Err(Error::new("a GPU target takes no number of threads"));
        }
        self.0.processor(options.target.processor.as_deref())?;
        Ok(Whole::invocation(&format!("ropt-{}", self.name()), options, &[("simulate", options.simulate.print())]))
    }

    fn emit(&self, module: &mut Module, output: Output) -> Result<Vec<u8>> {
        ropt_lowering::gpu::emit(module, output)
    }

    fn object_extension(&self) -> &'static str {
        if self.0 == Vendor::Amd { "hsaco" } else { "ptx" }
    }

    fn declarations(&self, symbol: &str) -> String {
        format!(
            "/* The same on device memory, in the order of a stream. Each array must start at a multiple of 16 bytes. */\n\
             int {symbol}_device(const void *const *inputs, void *const *outputs, void *stream);\n\n\
             /* The same on host memory, and then the time of one call on device memory, from many. */\n\
             int {symbol}_time(const void *const *inputs, void *const *outputs, double *seconds);\n\n\
             /* Why the calling thread's last call failed, or NULL if it did not. */\n\
             const char *{symbol}_error(void);\n"
        )
    }

    fn declarations_for(&self, symbol: &str, description: &Description) -> String {
        if description.is_plain() {
            return self.declarations(symbol);
        }
        let forms = |suffix: &str, last: &str| {
            let functions = header::entry_points(symbol, description).into_iter();
            functions.map(|(name, parameters)| format!("int {name}{suffix}({parameters}, {last});\n")).join("")
        };
        format!(
            "{}
/* The same on device memory, in the order of a stream. Each array must start at a multiple of 16 bytes. Shapes stay in
   host memory. */
{}
/* The same on host memory, and then the time of one call on device memory, from many. */
{}
/* Why the calling thread's last call failed, or NULL if it did not. */
const char *{symbol}_error(void);
",
            header::handle_functions(symbol, description),
            forms("_device", "void *stream"),
            forms("_time", "double *seconds")
        )
    }

    fn needs(&self, ability: Ability) -> Option<&'static str> {
        (ability == Ability::Run).then_some(match self.0 {
            Vendor::Amd => "an AMD GPU with ROCm 6 or later; or use --simulate",
            _ => "an NVIDIA GPU with a driver for CUDA 12 or later; or use --simulate",
        })
    }
}

#[derive(Default)]
struct Pipeline {
    whole: Whole,
    simulate: bool,
}

impl Pipeline {
    fn declare(&mut self, options: &mut ropt_ir::Options, cpu_help: &'static str) {
        self.whole.declare(options, cpu_help);
        options.add(
            "simulate",
            &mut self.simulate,
            "Ends in code for this machine that runs the kernels in a simulator.",
        );
    }

    /// `convert` has the vendor's conversions of a `gpu.module`.
    fn passes(&self, cpu: &str, convert: &str) -> String {
        let select = [
            &with_options("ropt-gpu-target", &[("cpu", cpu.to_owned().print()), self.whole.fast_math()]),
            "ropt-expand-ops{keep=ropt,fixed,ropt_gpu}",
            &self.whole.prepare(),
            &self.whole.simplify(),
            // After all rewriting, which could hide the form that the kernel's generator looks for.
            &with_options("ropt-fuse-attention", &[self.whole.fast_math()]),
            "ropt-schedule-loops{grid}",
            "ropt-tree-reductions",
            "ropt-block-sums",
            "ropt-map-kernels",
            "ropt-generate-kernels",
            "ropt-vectorize-loops",
            "ropt-bufferize-tensors",
            "convert-linalg-to-parallel-loops",
            // A loop that updates a buffer in place no longer carries it after this, and so can be a kernel.
            "func.func(canonicalize)",
            "ropt-offload",
            "ropt-plan-memory",
            "ropt-expand-halves",
            "ropt-expand-math",
            "ropt-gpu-select",
        ];
        let finish = match self.simulate {
            true => self.whole.export("ropt-reference"),
            false => [
                "ropt-gpu-intrinsics",
                "ropt-gpu-call-kernels",
                "ropt-expand-ops",
                "expand-strided-metadata,lower-affine,cse,convert-scf-to-cf",
                // Arithmetic goes first, or the vendor's conversion would call its library for some of it.
                &format!("gpu.module(convert-math-to-llvm,convert-arith-to-llvm,{convert})"),
                "ropt-to-llvm",
                &self.whole.export("ropt-gpu-c-interface"),
            ]
            .join(","),
        };
        format!("{},{finish}", select.join(","))
    }

    fn cpu(&self, vendor: Vendor) -> String {
        self.whole.cpu.clone().or_else(|| Some(vendor.processor(None).ok()?.name().into())).unwrap_or_default()
    }
}

#[derive(Default)]
struct Amdgpu(Pipeline);

impl Configurable for Amdgpu {
    const NAME: &'static str = "ropt-amdgpu";
    const SUMMARY: &'static str =
        "The whole pipeline for AMD's GPUs: from linalg on tensors to kernels and host code in the `llvm` dialect.";

    fn options(&mut self, options: &mut ropt_ir::Options) {
        self.0
            .declare(options, "`gfx1100`, which is the default, `gfx1030`, `gfx1200`, `gfx90a`, `gfx942` or `gfx950`.");
    }
}

impl NamedPipeline for Amdgpu {
    fn passes(&self) -> String {
        let cpu = self.0.cpu(Vendor::Amd);
        let options = [("chipset", cpu.print()), ("use-bare-ptr-memref-call-conv", true.print())];
        self.0.passes(&cpu, &with_options("convert-gpu-to-rocdl", &options))
    }
}

#[derive(Default)]
struct Nvptx(Pipeline);

impl Configurable for Nvptx {
    const NAME: &'static str = "ropt-nvptx";
    const SUMMARY: &'static str =
        "The whole pipeline for NVIDIA's GPUs: from linalg on tensors to kernels and host code in the `llvm` dialect.";

    fn options(&mut self, options: &mut ropt_ir::Options) {
        self.0.declare(options, "`sm_90`, which is the default, or `sm_80`.");
    }
}

impl NamedPipeline for Nvptx {
    fn passes(&self) -> String {
        self.0.passes(
            &self.0.cpu(Vendor::Nvidia),
            "convert-nvgpu-to-nvvm,convert-gpu-to-nvvm{use-bare-ptr-memref-call-conv}",
        )
    }
}
