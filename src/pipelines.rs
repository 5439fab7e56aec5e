//! The named pipelines. Each reads from top to bottom, with the reasons for its order.

use ropt_ir::{Configurable, NamedPipeline, OptionValue, Options, Registry};

use ropt_passes::{Dims, SizeOption};

use crate::tune::ApplySchedules;

const SCHEDULES_HELP: &str = "A file of schedules from `ropt tune`.";

/// ropt's passes, pipelines and dialects. Add your own to it for a compiler of your own.
pub fn registry() -> Registry {
    let mut registry = Registry::default();
    registry
        .pipeline::<Reference>()
        .pipeline::<Prepare>()
        .pipeline::<RaiseLoops>()
        .pipeline::<Simplify>()
        .pipeline::<Optimize>()
        .pipeline::<BufferizeTensors>()
        .pipeline::<Bufferize>()
        .pipeline::<ToLlvm>()
        .pass::<ApplySchedules>();
    ropt_passes::register(&mut registry);
    ropt_lowering::register(&mut registry);
    crate::backends::BUILT_IN.iter().for_each(|backend| backend.register(&mut registry));
    registry
}

/// `name{a=1 b=2}`, without the options that have no value.
pub fn with_options(name: &str, options: &[(&str, String)]) -> String {
    let given = options.iter().filter(|(_, value)| !value.is_empty()).map(|(name, value)| format!("{name}={value}"));
    format!("{name}{{{}}}", itertools::join(given, " "))
}

/// The options that every target's whole pipeline has, and the passes that take them.
#[derive(Default)]
#[non_exhaustive]
pub struct Whole {
    /// The processor, if one was named.
    pub cpu: Option<String>,
    entry: Option<String>,
    symbol: Option<String>,
    shapes: Vec<Dims>,
    sizes: Vec<SizeOption>,
    fast_math: bool,
    strict_math: bool,
    schedules: Option<String>,
    weights: String,
}

impl Whole {
    /// The named pipeline with the options that a compiler was given, and `more` of its own.
    pub fn invocation(name: &str, options: &crate::Options, more: &[(&str, String)]) -> String {
        let schedules = options.schedules.as_ref().filter(|_| !options.reference);
        let common = [
            ("schedules", schedules.map(|path| path.display().to_string()).print()),
            ("cpu", options.target.processor.print()),
            ("entry", options.entry.print()),
            ("symbol", options.symbol.print()),
            (
                "shapes",
                options
                    .shapes
                    .iter()
                    .map(|shape| Dims(shape.dims.iter().map(|&size| size as i64).collect()))
                    .collect::<Vec<_>>()
                    .print(),
            ),
            ("sizes", options.sizes.print()),
            ("fast-math", options.fast_math.print()),
            ("strict-math", options.strict_math.then_some(true).print()),
            ("weights", options.weights.join(",").print()),
        ];
        with_options(name, &[&common, more].concat())
    }

    /// Declares `cpu`, `entry`, `symbol`, `shapes`, `sizes`, `fast-math` and `strict-math`.
    pub fn declare(&mut self, options: &mut Options, cpu_help: &'static str) {
        options.add("cpu", &mut self.cpu, cpu_help);
        options.add("entry", &mut self.entry, "The function to compile; without it, `main` or the only public one.");
        options.add("symbol", &mut self.symbol, "The name of the C function; without it, `ropt_main`.");
        options.add(
            "shapes",
            &mut self.shapes,
            "For dynamic dimensions: those of each argument, such as `2x3,scalar,3`.",
        );
        options.add("sizes", &mut self.sizes, SizeOption::HELP);
        options.add("fast-math", &mut self.fast_math, "Allows rewrites that can change a float result.");
        options.add("strict-math", &mut self.strict_math, "Reorders no float sum, and fuses no multiply with an add.");
        options.add("weights", &mut self.weights, "The arguments that are weights, such as `0,3..5,layer*`.");
    }

    /// Declares `schedules`, for a pipeline that uses [`Whole::optimize`].
    pub fn declare_schedules(&mut self, options: &mut Options) {
        options.add("schedules", &mut self.schedules, SCHEDULES_HELP);
    }

    /// The passes that choose the kernel and give it the meaning that ropt promises.
    pub fn prepare(&self) -> String {
        self.prepare_unmarked() + if self.strict_math { ",ropt-strict-math" } else { "" }
    }

    /// [`Whole::prepare`] for the reference, which takes no freedoms and so needs no op marked as strict.
    fn prepare_unmarked(&self) -> String {
        let options = [("name", self.entry.print()), ("shapes", self.shapes.print()), ("sizes", self.sizes.print())];
        let specialize = with_options("ropt-specialize", &options);
        let select = with_options("ropt-select-entry", &[options[0].clone(), ("weights", self.weights.print())]);
        format!("ropt-drop-transforms,ropt-convert-tosa,{specialize},ropt-check-bounds,{select},ropt-prepare")
    }

    /// The passes that rewrite and fuse, for any target.
    pub fn simplify(&self) -> String {
        with_options(Simplify::NAME, &[("fast-math", self.fast_math.print())])
    }

    /// [`Whole::simplify`], and then the passes that choose schedules for a processor with caches and vectors.
    pub fn optimize(&self) -> String {
        with_options(Optimize::NAME, &[("fast-math", self.fast_math.print()), ("schedules", self.schedules.print())])
    }

    /// The option `fast-math` for another pass, which is left out unless it is set.
    pub(crate) fn fast_math(&self) -> (&'static str, String) {
        ("fast-math", self.fast_math.then_some(true).print())
    }

    /// A pass such as `ropt-c-interface`, with the kernel's `symbol`.
    pub fn export(&self, pass: &str) -> String {
        with_options(pass, &[("symbol", self.symbol.print())])
    }
}

#[derive(Default)]
struct Reference {
    whole: Whole,
    block_sums: bool,
}

impl Configurable for Reference {
    const NAME: &'static str = "ropt-reference";
    const SUMMARY: &'static str = "From IR at any level to the `llvm` dialect with no optimisation: upstream's plain loops, reference expansions and libm.";

    fn options(&mut self, options: &mut Options) {
        self.whole.declare(options, "An x86 processor; without it, this machine's.");
        options.add("block-sums", &mut self.block_sums, "Adds long sums in blocks, to be as accurate as tuned code.");
    }
}

impl NamedPipeline for Reference {
    fn passes(&self) -> String {
        [
            // First, since matrix ops mean something only for the GPU that they were made for.
            "ropt-simulate-kernels",
            &with_options("ropt-x86-target", &[("cpu", self.whole.cpu.print())]),
            "ropt-expand-ops",
            &(self.whole.prepare_unmarked() + if self.block_sums { ",ropt-block-sums{scalar}" } else { "" }),
            "ropt-bufferize",
            "ropt-expand-halves",
            "ropt-to-llvm",
            &self.whole.export("ropt-c-interface"),
        ]
        .join(",")
    }
}

macro_rules! fixed_pipeline {
    ($ty:ident, $name:literal, $summary:literal, [$($pass:literal,)*]) => {
        #[derive(Default)]
        struct $ty;

        impl Configurable for $ty {
            const NAME: &'static str = $name;
            const SUMMARY: &'static str = $summary;
        }

        impl NamedPipeline for $ty {
            fn passes(&self) -> String {
                [$($pass),*].join(",")
            }
        }
    };
}

fixed_pipeline!(
    Prepare,
    "ropt-prepare",
    "Makes the kernel one function of structured ops, with the meaning that ropt promises.",
    [
        "ropt-select-entry",
        "symbol-dce",
        "inline{default-pipeline= }",
        "symbol-dce",
        "convert-elementwise-to-linalg",
        "ropt-raise-buffers",
        "ropt-decompose",
        "ropt-define-arithmetic",
        // After inlining and raising, so that it sees where each index comes from.
        "ropt-guard-indices",
        // Before any fusion, after which a product in a sum would look like a contraction's.
        "ropt-widen-sums",
    ]
);

fixed_pipeline!(
    RaiseLoops,
    "ropt-raise-loops",
    "From loops on buffers to linalg on tensors where they are tensor ops, and to `affine` loops where they are not.",
    ["ropt-raise-affine", "ropt-expand-arrays", "ropt-extract-tensor-ops", "ropt-raise-buffers",]
);

#[derive(Default)]
struct Simplify {
    fast_math: bool,
}

impl Configurable for Simplify {
    const NAME: &'static str = "ropt-simplify";
    const SUMMARY: &'static str =
        "The rewriting and fusion that pay on every target. The result is still linalg on tensors.";

    fn options(&mut self, options: &mut Options) {
        options.add("fast-math", &mut self.fast_math, "Allows rewrites that can change a float result.");
    }
}

impl NamedPipeline for Simplify {
    fn passes(&self) -> String {
        let [tensors, scalars] = ["ropt-rewrite-tensors", "ropt-rewrite-scalars"]
            .map(|pass| with_options(pass, &[("fast-math", self.fast_math.print())]));
        [
            // First, so that the tensor ops in loop nests go through all that follows.
            RaiseLoops::NAME,
            "ropt-simplify-loops",
            // These see each op as it was imported, and add ops that are worth rewriting.
            "ropt-split-merges,ropt-split-windows,ropt-lower-scans,ropt-lower-sorts",
            &tensors,
            // Once the views between a softmax and its sums are folded.
            "ropt-block-softmax",
            "ropt-hoist-invariants",
            // Once scales have moved to the weights, and before fusion moves that work into every call.
            "ropt-keep-weights-narrow,ropt-bind-weights",
            "ropt-fuse-elementwise",
            // Bodies are worth simplifying once fusion has made them long, and that may leave views to fold.
            &scalars,
            "ropt-rewrite-tensors",
            // Once each of its operands is one op, which it can then compute itself.
            "ropt-lower-scatters",
            "ropt-fuse-siblings",
        ]
        .join(",")
    }
}

#[derive(Default)]
struct Optimize {
    simplify: Simplify,
    schedules: Option<String>,
}

impl Configurable for Optimize {
    const NAME: &'static str = "ropt-optimize";
    const SUMMARY: &'static str = "All of level 1 for a processor with caches and vectors: `ropt-simplify`, fusion by tiles, and the choice of schedules.";

    fn options(&mut self, options: &mut Options) {
        self.simplify.options(options);
        options.add("schedules", &mut self.schedules, SCHEDULES_HELP);
    }
}

impl NamedPipeline for Optimize {
    fn passes(&self) -> String {
        let apply = with_options(ApplySchedules::NAME, &[("file", self.schedules.print())]);
        [
            self.simplify.passes().as_str(),
            "ropt-lower-stencil-loops",
            // A division would keep its stencil on the scalar core.
            "ropt-reduce-divisions",
            "ropt-plan-interleaves",
            "ropt-inline-stencils",
            "ropt-prefer-pads",
            // After the last e-graph, which would fold the transposes at a region's border back in.
            "ropt-choose-layouts",
            if self.simplify.fast_math { "ropt-winograd,ropt-narrow-tensors" } else { "ropt-narrow-tensors" },
            "ropt-expand-transposes",
            &with_options("ropt-pack-products", &[("fast-math", self.simplify.fast_math.then_some(true).print())]),
            // After the e-graph, which would fold these reshapes away again.
            "ropt-collapse-loops",
            "ropt-split-reductions",
            "ropt-block-sums",
            // Last, since a read of panels has a division, which would get in the way of the passes before.
            "ropt-pack-weights",
            "ropt-hoist-invariants",
            "ropt-bind-weights",
            "ropt-schedule-loops",
            "ropt-fuse-tiles",
            &if self.schedules.is_some() { apply + ",ropt-tile" } else { "ropt-tile".into() },
        ]
        .join(",")
    }
}

fixed_pipeline!(
    BufferizeTensors,
    "ropt-bufferize-tensors",
    "From tensors to buffers that each die in the block that allocates them.",
    [
        "ropt-bufferize-entry",
        "ropt-cut-chains",
        "one-shot-bufferize{allow-return-allocs-from-loops unknown-type-conversion=identity-layout-map}",
        "ropt-bound-lifetimes",
        "ropt-remove-copies",
        "ropt-merge-bind",
    ]
);

fixed_pipeline!(
    Bufferize,
    "ropt-bufferize",
    "From tensors to buffers in one workspace. The linalg ops that remain become plain loops.",
    ["ropt-bufferize-tensors", "ropt-linalg-to-loops", "ropt-lower-asserts", "ropt-plan-memory",]
);

fixed_pipeline!(
    ToLlvm,
    "ropt-to-llvm",
    "The mechanical conversions from loops on buffers to the `llvm` dialect.",
    ["ropt-expand-ops", "ropt-call-libm", "ropt-convert-to-llvm", "ropt-fork-workers", "ropt-pack-launches",]
);
