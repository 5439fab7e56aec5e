//! The named pipelines. Each reads from top to bottom, with the reasons for its order.

use std::num::NonZeroU32;

use ropt_ir::{Configurable, NamedPipeline, OptionValue, Options, Registry};

/// ropt's passes, pipelines and dialects. Add your own to it for a compiler of your own.
pub fn registry() -> Registry {
    let mut registry = Registry::default();
    registry
        .pipeline::<X86>()
        .pipeline::<Reference>()
        .pipeline::<Prepare>()
        .pipeline::<Optimize>()
        .pipeline::<Bufferize>()
        .pipeline::<ToLlvm>();
    ropt_passes::register(&mut registry);
    ropt_lowering::register(&mut registry);
    registry
}

/// `name{a=1 b=2}`, without the options that have no value.
pub(crate) fn with_options(name: &str, options: &[(&str, String)]) -> String {
    let given = options.iter().filter(|(_, value)| !value.is_empty()).map(|(name, value)| format!("{name}={value}"));
    format!("{name}{{{}}}", itertools::join(given, " "))
}

/// The options of the pipelines that go all the way.
#[derive(Default)]
struct Whole {
    cpu: Option<String>,
    entry: Option<String>,
    symbol: Option<String>,
}

impl Whole {
    fn declare(&mut self, options: &mut Options) {
        options.add("cpu", &mut self.cpu, "A processor such as `haswell` or `znver4`; without it, this machine's.");
        options.add("entry", &mut self.entry, "The function to compile; without it, `main` or the only public one.");
        options.add("symbol", &mut self.symbol, "The name of the C function; without it, `ropt_main`.");
    }

    fn around(&self, threads: Option<NonZeroU32>, middle: &[&str]) -> String {
        [
            with_options("ropt-x86-target", &[("cpu", self.cpu.print()), ("threads", threads.print())]),
            with_options("ropt-select-entry", &[("name", self.entry.print())]),
            middle.join(","),
            with_options("ropt-c-interface", &[("symbol", self.symbol.print())]),
        ]
        .join(",")
    }
}

#[derive(Default)]
struct X86 {
    whole: Whole,
    threads: Option<NonZeroU32>,
    fast_math: bool,
}

impl Configurable for X86 {
    const NAME: &'static str = "ropt-x86";
    const SUMMARY: &'static str =
        "The whole pipeline for x86: from linalg on tensors to tuned, threaded code in the `llvm` dialect.";

    fn options(&mut self, options: &mut Options) {
        self.whole.declare(options);
        options.add("threads", &mut self.threads, "The number of threads; without it, the code asks at run time.");
        options.add("fast-math", &mut self.fast_math, "Allows rewrites that can change a float result.");
    }
}

impl NamedPipeline for X86 {
    fn passes(&self) -> String {
        let passes = [
            "ropt-prepare",
            &with_options("ropt-optimize", &[("fast-math", self.fast_math.print())]),
            "ropt-generate-loops",
            "ropt-bufferize",
            // Reductions become ordinary arithmetic first, so that the passes after them see it.
            "ropt-x86-shuffles",
            "ropt-expand-halves",
            "ropt-expand-math",
            "ropt-x86-select",
            "ropt-x86-to-llvm",
            "ropt-outline-workers",
            "ropt-to-llvm",
        ];
        self.whole.around(self.threads, &passes)
    }
}

#[derive(Default)]
struct Reference(Whole);

impl Configurable for Reference {
    const NAME: &'static str = "ropt-reference";
    const SUMMARY: &'static str = "From IR at any level to the `llvm` dialect with no optimisation: upstream's plain loops, reference expansions and libm.";

    fn options(&mut self, options: &mut Options) {
        self.0.declare(options);
    }
}

impl NamedPipeline for Reference {
    fn passes(&self) -> String {
        self.0
            .around(None, &["ropt-expand-ops", "ropt-prepare", "ropt-bufferize", "ropt-expand-halves", "ropt-to-llvm"])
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
        "ropt-decompose",
        "ropt-define-arithmetic",
        // Before any fusion, after which a product in a sum would look like a contraction's.
        "ropt-widen-sums",
    ]
);

#[derive(Default)]
struct Optimize {
    fast_math: bool,
}

impl Configurable for Optimize {
    const NAME: &'static str = "ropt-optimize";
    const SUMMARY: &'static str =
        "All of level 1: rewriting, fusion and the choice of schedules. The result is still linalg on tensors.";

    fn options(&mut self, options: &mut Options) {
        options.add("fast-math", &mut self.fast_math, "Allows rewrites that can change a float result.");
    }
}

impl NamedPipeline for Optimize {
    fn passes(&self) -> String {
        [
            "ropt-rewrite-tensors",
            "ropt-fuse-elementwise",
            // Bodies are worth simplifying once fusion has made them long, and that may leave views to fold.
            "ropt-rewrite-scalars",
            "ropt-rewrite-tensors",
            "ropt-fuse-siblings",
            "ropt-pair-products",
            // After the e-graph, which would fold these reshapes away again.
            "ropt-collapse-loops",
            "ropt-split-reductions",
            "ropt-fuse-tiles",
            "ropt-tile",
        ]
        .join(",")
    }
}

fixed_pipeline!(
    Bufferize,
    "ropt-bufferize",
    "From tensors to buffers in one workspace. The linalg ops that remain become plain loops.",
    [
        "ropt-bufferize-entry",
        "one-shot-bufferize{allow-return-allocs-from-loops unknown-type-conversion=identity-layout-map}",
        "ropt-bound-lifetimes",
        "ropt-remove-copies",
        "convert-linalg-to-loops",
        "ropt-plan-memory",
    ]
);

fixed_pipeline!(
    ToLlvm,
    "ropt-to-llvm",
    "The mechanical conversions from loops on buffers to the `llvm` dialect.",
    [
        "ropt-expand-ops",
        "ropt-call-libm",
        "expand-strided-metadata",
        "lower-affine",
        // Each access brings its own index arithmetic, and every later pass is quicker without the repeats.
        "cse",
        "convert-scf-to-cf",
        "convert-vector-to-llvm",
        "convert-func-to-llvm{use-bare-ptr-memref-call-conv}",
        "convert-to-llvm",
        "reconcile-unrealized-casts",
        "ropt-fork-workers",
    ]
);
