//! Hexagon with HVX. Its code runs here under QEMU.

use std::num::NonZeroU32;

use ropt_dialects::hvx::Mode;
use ropt_ir::{Configurable, Error, Module, NamedPipeline, Op, OptionValue, Registry, Result};
use ropt_lowering::{Machine, Output};
use ropt_runtime::{Description, Kernel, Qemu};

use super::Backend;
use crate::pipelines::{Whole, with_options};
use crate::{Ability, Compiled, Options};

pub(super) struct Hvx;

impl Backend for Hvx {
    fn name(&self) -> &'static str {
        "hvx"
    }

    fn register(&self, registry: &mut Registry) {
        ropt_lowering::hvx::register(registry.pipeline::<Pipeline>());
    }

    fn pipeline(&self, options: &Options) -> Result<String> {
        let own = [("simulate", options.simulate.print()), ("threads", options.threads.print())];
        Ok(Whole::invocation(Pipeline::NAME, options, &own))
    }

    fn emit(&self, module: &mut Module, output: Output) -> Result<Vec<u8>> {
        match module.edit(|root| Ok(Machine::of(root)?.is_hexagon()))? {
            false => ropt_lowering::emit(module, output),
            true if output == Output::SharedLibrary => {
                Err(Error::new("for Hexagon, emit an object and link that into your program"))
            }
            true => ropt_lowering::hvx::emit(module, output),
        }
    }

    fn load(&self, compiled: &mut Compiled) -> Result<Kernel> {
        let describe = |root: Op| Ok((ropt_lowering::hvx::mode(root).ok(), Machine::of(root)?.processor().to_owned()));
        let (mode, processor) = compiled.module().clone().edit(describe)?;
        match mode {
            Some(_) if processor != "hexagonv66" => Err(Error::new(
                "QEMU has none of HVX's float instructions; use --simulate for their reference expansions",
            )),
            None => compiled.load_library(),
            Some(Mode::Bytes64) => {
                Err(Error::new("QEMU runs 64-byte HVX wrongly; use --simulate for its reference expansions"))
            }
            Some(Mode::Bytes128) => {
                let driver = Qemu::driver_for(compiled.symbol(), compiled.description());
                let program = ropt_lowering::hvx::executable(compiled.module(), &driver, Qemu::ENTRY)?;
                Qemu::load_for(&program, compiled.description()).map_err(Error::new)
            }
        }
    }

    fn library(&self) -> Output {
        Output::Object
    }

    fn declarations(&self, symbol: &str) -> String {
        format!(
            "/* Each array must start at a multiple of the vector length, or the call returns 2 and does nothing. */

/* The most that a call takes of its thread's stack, spills included. */
#define {}_STACK_BYTES {}
",
            symbol.to_uppercase(),
            ropt_lowering::hvx::STACK_BYTES
        )
    }

    fn declarations_for(&self, symbol: &str, description: &Description) -> String {
        let bind = format!(
            "
/* Computes all that depends on the weights alone into `memory`, which is then the handle. It needs
   {}_BOUND_BYTES. Only the weights among the inputs are read, and they are not needed afterwards. */
int {symbol}_bind_into(const void *const *inputs, void *memory);
",
            symbol.to_uppercase()
        );
        let workspace = format!(
            "
/* The library's own workspace has 1 MiB for open sizes and for weights that are not bound. A call that needs more uses
   the memory given here, and returns 1 if that is too small. Do not call this function during a call of the kernel. */
int {symbol}_set_workspace(void *memory, int64_t bytes);

/* What {symbol}_call needs with these arguments, or -1 if the shapes are refused. */
int64_t {symbol}_workspace_bytes(const void *weights, const int64_t *const *input_shapes);

"
        );
        let has_weights = !description.weights().is_empty();
        let wanted =
            [(has_weights, bind), (has_weights || description.is_open(), workspace), (true, self.declarations(symbol))];
        wanted.into_iter().filter_map(|(is_wanted, text)| is_wanted.then_some(text)).collect()
    }

    fn needs(&self, ability: Ability) -> Option<&'static str> {
        (ability == Ability::Run).then_some("QEMU: apt install qemu-user")
    }
}

#[derive(Default)]
struct Pipeline {
    whole: Whole,
    simulate: bool,
    threads: Option<NonZeroU32>,
}

impl Configurable for Pipeline {
    const NAME: &'static str = "ropt-hvx";
    const SUMMARY: &'static str =
        "The whole pipeline for Hexagon: from linalg on tensors to HVX code in the `llvm` dialect.";

    fn options(&mut self, options: &mut ropt_ir::Options) {
        self.whole
            .declare(options, "`v66`, which is the default, `v66-64b` for 64-byte vectors, `v68`, `v69` or `v73`.");
        self.whole.declare_schedules(options);
        options.add("threads", &mut self.threads, "The number of threads, which the host provides. The default is 1.");
        options.add(
            "simulate",
            &mut self.simulate,
            "Ends in code for this machine, with each `hvx` op's reference expansion.",
        );
    }
}

impl NamedPipeline for Pipeline {
    fn passes(&self) -> String {
        let select = [
            &with_options("ropt-hvx-target", &[("cpu", self.whole.cpu.print()), ("threads", self.threads.print())]),
            "ropt-expand-ops{keep=ropt,fixed,hvx}",
            "ropt-hvx-retarget",
            &self.whole.prepare(),
            &self.whole.optimize(),
            "ropt-generate-loops",
            "ropt-vectorize-loops",
            "ropt-bufferize",
            "ropt-vectorize-copies",
            // Before lifting, which would merge a stencil's stages into one long sum.
            "ropt-hvx-slide",
            "ropt-hvx-totals",
            "ropt-hvx-floats",
            "ropt-lift-fixed-point",
            "ropt-hvx-select",
            // On registers, so that a carried vector stays in whatever order its lanes were left.
            "ropt-hvx-carry",
            "ropt-expand-halves",
            "ropt-expand-math",
            // After the math library, which divides too.
            "ropt-hvx-helpers",
        ];
        let finish = match self.simulate {
            true => self.whole.export("ropt-reference"),
            false => [
                "ropt-hvx-prefetch",
                "ropt-hvx-to-llvm",
                "ropt-hvx-packets",
                "lower-affine",
                "ropt-hvx-counters",
                // Again, for the indices that are divided by an open size.
                "ropt-hvx-helpers",
                "ropt-outline-workers",
                "ropt-to-llvm",
                &self.whole.export("ropt-hvx-c-interface"),
            ]
            .join(","),
        };
        format!("{},{finish}", select.join(","))
    }
}
