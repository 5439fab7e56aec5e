//! Optimised code against the reference, on random programs, with guards around every buffer.

use std::panic::{AssertUnwindSafe, catch_unwind};

use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use ropt::ir::{Attr, Module};
use ropt::{Array, Compiled, Compiler, ElementType, Error, Kernel, Options, Result, Shape};

use super::choices::{Choices, shrink};
use super::generator::{INPUT_BOUND, Profile, Program, program};
use super::sizes::Values;
use super::{bounds, fixed_point, ops, seeds};
use crate::support::{TIME_LIMIT, first_difference, fix_sizes, options, set_float};

const EVERY_TYPE: &[&str] =
    &["f32", "f32", "f32", "s32", "s32", "u8", "s8", "f64", "f16", "bf16", "s16", "u16", "u32", "s64", "u64", "pred"];

pub const PROGRAMS: Profile =
    Profile { ops: ops::ALL, types: EVERY_TYPE, max_steps: 12, max_elements: 6000, max_symbols: 0 };
pub const KERNELS: Profile = Profile {
    ops: ops::HEAVY,
    types: &["f32", "f32", "f32", "s8", "u8", "s32", "f16", "bf16", "f64"],
    max_steps: 3,
    max_elements: 70_000,
    max_symbols: 0,
};
const ALGEBRA: Profile =
    Profile { ops: ops::ALGEBRA, types: &["f32", "f64", "s32"], max_steps: 8, max_elements: 4000, max_symbols: 0 };

const INTEGERS: Profile = Profile { types: &["u8", "s8", "s32", "s16", "u16", "u32", "pred"], ..PROGRAMS };
const IMAGES: Profile = Profile {
    ops: fixed_point::IDIOMS,
    types: &["u8", "u8", "s8", "s16", "u16"],
    max_steps: 5,
    max_elements: 6000,
    max_symbols: 0,
};

#[test]
fn random_programs_match_the_reference() {
    fuzz(PROGRAMS, &["x86", "x86:x86-64-v3", "x86:x86-64", "x86 threads=3"], 120);
}

#[test]
fn random_shapes_match_the_reference_on_the_host() {
    fuzz(KERNELS, &["x86", "x86 threads=3"], 60);
}

#[test]
fn random_shapes_match_the_reference_with_avx2() {
    fuzz(KERNELS, &["x86:haswell"], 60);
}

#[test]
fn fast_math_keeps_exact_results() {
    fuzz(ALGEBRA, &["x86 fast-math"], 60);
}

#[test]
fn integer_programs_match_the_reference_on_hexagon() {
    fuzz(INTEGERS, &["hvx", "hvx", "hvx", "hvx:v66-64b simulate"], 40);
}

#[test]
fn fixed_point_idioms_match_the_reference() {
    fuzz(IMAGES, &["hvx", "hvx", "hvx", "hvx:v66-64b simulate", "x86", "x86:haswell"], 90);
}

#[test]
fn programs_of_any_type_match_the_reference_on_hexagon() {
    fuzz(PROGRAMS, &["hvx"], 20);
}

#[test]
fn floats_match_the_reference_in_hexagons_vectors() {
    fuzz(Profile { types: &["f32", "f32", "s32", "u8"], max_elements: 9000, ..KERNELS }, &["hvx:v68 simulate"], 12);
}

#[test]
fn random_shapes_match_the_reference_on_aarch64() {
    fuzz(Profile { max_elements: 9000, ..KERNELS }, &["aarch64", "aarch64:neoverse-v1 threads=3"], 12);
}

const GPUS: [&str; 3] = ["amdgpu:gfx1100 simulate", "amdgpu:gfx942 simulate", "nvptx:sm_90 simulate"];

#[test]
fn random_programs_match_the_reference_on_gpus() {
    fuzz(PROGRAMS, &GPUS, 60);
}

#[test]
fn random_shapes_match_the_reference_on_gpus() {
    fuzz(KERNELS, &GPUS, 45);
}

#[test]
fn strict_math_keeps_every_bit_of_any_floats() {
    let targets =
        ["x86", "x86:haswell threads=3", "hvx", GPUS[0], GPUS[2]].map(|target| format!("{target} strict-math"));
    let targets = targets.each_ref().map(String::as_str);
    fuzz(Profile { types: &["f32", "f32", "f64", "f16", "bf16"], max_elements: 9000, ..KERNELS }, &targets, 40);
    fuzz(Profile { types: &["f32", "f32", "f64", "bf16"], ..ALGEBRA }, &targets, 30);
}

const OPEN_PROGRAMS: Profile = Profile { max_steps: 7, max_elements: 3000, max_symbols: 3, ..PROGRAMS };
const OPEN_KERNELS: Profile = Profile { max_steps: 2, max_elements: 9000, max_symbols: 3, ..KERNELS };
/// The sizes at which each program with open sizes runs.
const RUNS: usize = 5;

#[test]
fn open_programs_match_the_reference_at_many_sizes() {
    fuzz(OPEN_PROGRAMS, &["x86", "x86:haswell threads=3", "x86:x86-64 threads=1"], 9);
}

#[test]
fn open_kernels_match_the_reference_at_many_sizes() {
    fuzz(OPEN_KERNELS, &["x86 threads=3", "x86:haswell threads=1", "x86 threads=2 fast-math"], 6);
}

#[test]
fn open_programs_match_the_reference_on_hexagon() {
    fuzz(Profile { types: INTEGERS.types, ..OPEN_PROGRAMS }, &["hvx", "hvx", "hvx:v66-64b simulate"], 3);
}

#[test]
fn open_images_match_the_reference_on_hexagon() {
    fuzz(Profile { max_steps: 3, max_symbols: 2, ..IMAGES }, &["hvx", "hvx", "hvx:v66-64b simulate"], 3);
}

#[test]
fn open_programs_match_the_reference_on_gpus() {
    fuzz(OPEN_PROGRAMS, &GPUS, 6);
}

#[test]
fn open_kernels_match_the_reference_on_gpus() {
    fuzz(OPEN_KERNELS, &GPUS, 6);
}

/// Tries `count` programs, each for one of the [`options`] in `targets`. Panics with a shrunk one that fails.
pub fn fuzz(profile: Profile, targets: &[&str], count: usize) {
    let mut failures = 0;
    for seed in seeds(count) {
        let mut choices = Choices::seeded(seed);
        let flags = targets[seed as usize % targets.len()];
        let failure = |choices: &mut Choices| {
            let case = Case::new(choices, profile, flags, seed);
            let outcome = catch_unwind(AssertUnwindSafe(|| case.check())).unwrap_or(Err(Error::new("a panic")));
            outcome.err().map(|error| {
                format!("seed {seed}, {flags}, small caches: {}\n{}{error}", case.small_caches, case.program.source)
            })
        };
        if let Some(first) = failure(&mut choices) {
            eprintln!("{first}");
            if super::variable("ROPT_FUZZ_KEEP_GOING").is_some() {
                failures += 1;
                continue;
            }
            eprintln!("Shrinking it.");
            let smaller = shrink(choices.record, |record| failure(&mut Choices::replay(record)).is_some());
            panic!("{}", failure(&mut Choices::replay(&smaller)).unwrap_or(first));
        }
    }
    assert_eq!(failures, 0);
}

struct Case {
    program: Program,
    profile: Profile,
    options: Options,
    /// Makes small shapes take the tiles, blocks and packing of large ones.
    small_caches: bool,
    checks_bounds: bool,
    special_floats: bool,
    seed: u64,
}

impl Case {
    fn new(choices: &mut Choices, profile: Profile, flags: &str, seed: u64) -> Self {
        let (options, small_caches) = (options(flags), choices.one_in(2));
        let special_floats = choices.one_in(4) && !options.fast_math;
        let checks_bounds = (flags.starts_with("x86") || flags.starts_with("hvx")) && seed % 5 < 2;
        Self { program: program(choices, profile), profile, options, small_caches, checks_bounds, special_floats, seed }
    }

    /// Compiles the program once. With open sizes it runs several times, and each run has a reference of its own.
    fn check(&self) -> Result<()> {
        let (compiler, mut rng) = (Compiler::new()?, ChaCha8Rng::seed_from_u64(self.seed));
        let Program { source, symbols, counts } = &self.program;
        if symbols.is_empty() {
            let module = compiler.parse("fuzz.hlo", source)?;
            return self.compare(&self.compile(&compiler, module.clone())?.load()?, &compiler, module, &mut rng);
        }
        let module = ropt_import::import_hlo_with_sizes(compiler.context(), "fuzz.hlo", source)?;
        let (kernel, limit) = (self.compile(&compiler, module)?.load()?, self.profile.max_in_a_run());
        for _ in 0..RUNS {
            let values = Values::draw(symbols, counts, limit, &mut rng);
            // The bounds that keep the floats exact hold only within the limit.
            if counts.iter().all(|&count| values.of(count) <= limit) {
                let fixed = compiler.parse("fixed.hlo", fix_sizes(source, |size| values.of(size)))?;
                let outcome = self.compare(&kernel, &compiler, fixed, &mut rng);
                outcome.map_err(|error| Error::new(format!("with {values:?}, {error}")))?;
            }
        }
        Ok(())
    }

    fn compare(&self, kernel: &Kernel, compiler: &Compiler, fixed: Module, rng: &mut ChaCha8Rng) -> Result<()> {
        let reference = compiler.compile(fixed, &self.options.for_reference())?.load()?;
        let inputs: Vec<Array> = reference.signature().inputs.iter().map(|shape| self.input(shape, rng)).collect();
        let expected =
            reference.run_guarded(&inputs, TIME_LIMIT).map_err(|error| Error::new(format!("reference: {error}")))?;
        let got = kernel.run_guarded(&inputs, TIME_LIMIT).map_err(Error::new)?;
        for (position, (got, expected)) in got.iter().zip(&expected).enumerate() {
            let other_shape = (got.shape() != expected.shape()).then(|| format!("the shape is {}", got.shape()));
            if let Some(difference) = other_shape.or_else(|| first_difference(got, expected, !self.options.fast_math)) {
                return Err(Error::new(format!("in output {position}, {difference}")));
            }
        }
        Ok(())
    }

    fn compile(&self, compiler: &Compiler, mut module: Module) -> Result<Compiled> {
        for step in compiler.pipeline_for(&self.options)?.steps() {
            step.run(&mut module)?;
            // Only some cases, since the checks keep later passes from their usual work.
            if step.name() == "ropt-generate-loops" && self.checks_bounds {
                module.edit(|root| {
                    bounds::add_checks(root);
                    Ok(())
                })?;
            }
            if self.small_caches && step.name().ends_with("-target") {
                module.edit(|root| {
                    if let Some(Attr::Dict(mut entries)) = root.attr("ropt.target") {
                        let caches = entries.iter_mut().filter(|(name, _)| name == "cache_bytes");
                        caches.for_each(|(_, sizes)| *sizes = Attr::from_iter([1i64 << 10, 8 << 10, 32 << 10]));
                        root.set_attr("ropt.target", Attr::Dict(entries));
                    }
                    Ok(())
                })?;
            }
        }
        Compiled::new(module, compiler.backend(&self.options)?)
    }

    fn input(&self, shape: &Shape, rng: &mut ChaCha8Rng) -> Array {
        let (mut array, width) = (Array::random(shape, rng.random()).unwrap(), shape.element.bytes());
        // Sparse enough that some sums stay finite.
        let special_share = if self.special_floats { 3.0 / (array.bytes().len() / width + 3) as f64 } else { 0.0 };
        let small_share = if shape.dims.len() == 2 && shape.dims[1] == 1 || shape.dims.is_empty() { 0.9 } else { 0.3 };
        for bytes in array.bytes_mut().chunks_mut(width) {
            let any = rng.random_range(-INPUT_BOUND..=INPUT_BOUND);
            let mut float = if self.options.strict_math { any } else { any.round() };
            if rng.random_bool(special_share) {
                float = *[f64::NAN, f64::INFINITY, f64::NEG_INFINITY].choose(rng).unwrap();
            }
            match shape.element {
                element if element.is_float() => set_float(bytes, element, float),
                ElementType::Pred => {}
                _ if rng.random_bool(small_share) => {
                    bytes.copy_from_slice(&rng.random_range(-2i64..12).to_le_bytes()[..width])
                }
                _ if rng.random_bool(0.05) => {
                    bytes.copy_from_slice(&[i64::MIN, i64::MAX].choose(rng).unwrap().to_le_bytes()[8 - width..])
                }
                _ => {}
            }
        }
        array
    }
}
