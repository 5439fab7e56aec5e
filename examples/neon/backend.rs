//! The back end: a description of the processor, and the pipeline.

use ropt::dialects::fixed::Integer;
use ropt::ir::{Configurable, NamedPipeline, Op, Pass, Registry, Scalar};
use ropt::target::{Description, Machine};
use ropt::{Ability, Backend, Compiled, Error, Kernel, Options, Output, Result, Whole};

use super::emulator::Emulator;
use super::select::Select;

pub struct Neon;

impl Backend for Neon {
    fn name(&self) -> &'static str {
        "neon"
    }

    fn register(&self, registry: &mut Registry) {
        registry.pass::<Describe>().pass::<Select>().pipeline::<Pipeline>();
    }

    fn pipeline(&self, options: &Options) -> Result<String> {
        if options.target.processor.is_some() || options.threads.is_some_and(|threads| threads.get() > 1) {
            return Err(Error::new("neon has one processor, and runs on one thread"));
        }
        Ok(Whole::invocation(Pipeline::NAME, options, &[]))
    }

    fn load(&self, compiled: &mut Compiled) -> Result<Kernel> {
        Ok(Kernel::new(Emulator::link(compiled)?, compiled.signature().clone()))
    }

    fn library(&self) -> Output {
        Output::Object
    }

    fn needs(&self, ability: Ability) -> Option<&'static str> {
        (ability == Ability::Run).then_some("a cross compiler and QEMU: apt install clang-22 lld-22 qemu-user")
    }
}

#[derive(Default)]
struct Describe;

impl Configurable for Describe {
    const NAME: &'static str = "neon-target";
    const SUMMARY: &'static str = "Describes an AArch64 core on the module.";
}

impl Pass for Describe {
    fn run(&self, root: Op) -> Result<()> {
        // From these, the shared passes choose fusion, tiles and vectors.
        let mut description = Description::default();
        (description.vector_bytes, description.registers) = (16, 32);
        description.cache_bytes = [64 << 10, 1 << 20, 8 << 20];
        (description.threads, description.threads_are_fixed) = (1, true);
        (description.fma, description.dots) = (true, vec![[Integer::signed(Scalar::I16); 2]]);
        description.store(root);
        Machine::new("aarch64-unknown-linux-gnu", "neoverse-n1", &["neon", "dotprod"]).retarget(root)
    }
}

#[derive(Default)]
struct Pipeline(Whole);

impl Configurable for Pipeline {
    const NAME: &'static str = "neon";
    const SUMMARY: &'static str = "The whole pipeline for AArch64: from linalg on tensors to the `llvm` dialect.";

    fn options(&mut self, options: &mut ropt::ir::Options) {
        self.0.declare(options, "Not used.");
    }
}

impl NamedPipeline for Pipeline {
    fn passes(&self) -> String {
        [
            Describe::NAME,
            "ropt-expand-ops{keep=ropt}",
            &self.0.prepare(),
            &self.0.optimize(),
            "ropt-generate-loops",
            "ropt-vectorize-loops",
            "ropt-bufferize",
            "ropt-expand-halves",
            "ropt-expand-math",
            // After the math library, so that its multiplies may fuse too.
            Select::NAME,
            "ropt-to-llvm",
            &self.0.export("ropt-c-interface"),
        ]
        .join(",")
    }
}
