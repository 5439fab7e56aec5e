//! What many tests need.

use std::time::Duration;

use half::{bf16, f16};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use ropt::ir::{Module, Size, SizeSymbol};
use ropt::{Array, Compiler, ElementType, Kernel, Options, Shape};

pub const TIME_LIMIT: Duration = Duration::from_secs(120);

/// One of each kind of target, as [`options`] takes them.
pub const TARGETS: [&str; 5] = ["x86", "x86:x86-64", "hvx", "amdgpu simulate", "nvptx simulate"];

/// Options from flags as `ropt` takes them: a target, then any of `simulate`, `fast-math`, `strict-math` and `threads=N`.
pub fn options(flags: &str) -> Options {
    let (mut options, mut words) = (Options::default(), flags.split(' '));
    options.target = words.next().unwrap().parse().unwrap();
    for word in words {
        match word {
            "simulate" => options.simulate = true,
            "fast-math" => options.fast_math = true,
            "strict-math" => options.strict_math = true,
            "reference" => options.reference = true,
            _ => options.threads = Some(word.strip_prefix("threads=").unwrap().parse().unwrap()),
        }
    }
    options
}

pub fn load(source: &str, options: &Options) -> ropt::Result<Kernel> {
    let compiler = Compiler::new()?;
    compiler.compile(compiler.parse("test", source)?, options)?.load()
}

pub fn assembly(source: &str, flags: &str) -> String {
    let compiler = Compiler::new().unwrap();
    let mut compiled = compiler.compile(compiler.parse("test.hlo", source).unwrap(), &options(flags)).unwrap();
    String::from_utf8(compiled.emit(ropt::Output::Assembly).unwrap()).unwrap()
}

/// Compiles and calls a kernel, with guards around all its buffers.
pub fn run(source: &str, flags: &str, inputs: &[Array]) -> Vec<Array> {
    load(source, &options(flags)).unwrap().run_guarded(inputs, TIME_LIMIT).unwrap()
}

/// HLO whose open sizes, which are formulas in quotes, are replaced by their values.
pub fn fix_sizes(source: &str, value: impl Fn(Size) -> i64) -> String {
    let part = |(position, part): (usize, &str)| match position % 2 {
        0 => part.to_owned(),
        _ => value(part.parse().unwrap()).to_string(),
    };
    source.split('"').enumerate().map(part).collect()
}

/// Reads HLO with open sizes. `symbols` has the ranges and typical values of some, as in `n[1..~64]`.
pub fn parse_open(compiler: &Compiler, source: &str, symbols: &str) -> Module {
    let given = Size::parse_list(symbols).unwrap();
    let described = |plain: &SizeSymbol| {
        let mut symbols = given.iter().filter_map(|&size| Size(size).as_symbol());
        Size::from(symbols.find(|symbol| symbol.name == plain.name).unwrap_or(plain).clone())
    };
    let part = |(position, part): (usize, &str)| match position % 2 {
        0 => part.to_owned(),
        _ => format!("\"{:#}\"", part.parse::<Size>().unwrap().substitute(&described).unwrap()),
    };
    let source: String = source.split('"').enumerate().map(part).collect();
    ropt_import::import_hlo_with_sizes(compiler.context(), "test.hlo", &source).unwrap()
}

/// Compares a kernel of open sizes with the reference at fixed ones. Each case has the values of `a`, `b` and so on.
#[track_caller]
pub fn check_at_sizes(kernel: &Kernel, source: &str, cases: &[&[i64]]) {
    for values in cases {
        let value = |symbol: &SizeSymbol| values[usize::from(symbol.name.as_bytes()[0] - b'a')];
        let fixed = format!("HloModule fixed\n{}", fix_sizes(source, |size| size.evaluate(&value).unwrap()));
        let reference = load(&fixed, &options("x86 reference")).unwrap();
        let shapes = reference.signature().inputs.iter().zip(0..);
        let inputs: Vec<Array> = shapes.map(|(shape, seed)| whole_numbers(shape, seed)).collect();
        let got = kernel.run_guarded(&inputs, TIME_LIMIT).unwrap_or_else(|error| panic!("at {values:?}: {error}"));
        for (got, expected) in got.iter().zip(reference.run(&inputs).unwrap()) {
            assert_eq!(
                (got.shape(), first_difference(got, &expected, true)),
                (expected.shape(), None),
                "at {values:?}"
            );
        }
    }
}

/// The first element whose bits differ. All NaNs are equal, and with `signed_zeros` off so are both zeros.
pub fn first_difference(got: &Array, expected: &Array, signed_zeros: bool) -> Option<String> {
    let width = got.shape().element.bytes();
    let bytes = got.bytes().chunks(width).zip(expected.bytes().chunks(width));
    let is_float = got.shape().element.is_float();
    let mut elements = bytes.zip(got.values().zip(expected.values())).enumerate();
    let (position, (_, (got, expected))) = elements.find(|(_, ((a, b), (x, y)))| {
        a != b && !(is_float && ((x.is_nan() && y.is_nan()) || (!signed_zeros && x == y)))
    })?;
    Some(format!("element {position} is {got:?}, but should be {expected:?}"))
}

/// Small whole numbers, whose sums and products are exact in any order.
pub fn whole_numbers(shape: &Shape, seed: u64) -> Array {
    let (mut array, mut rng) = (Array::random(shape, seed).unwrap(), ChaCha8Rng::seed_from_u64(seed));
    for bytes in array.bytes_mut().chunks_mut(shape.element.bytes()) {
        set_float(bytes, shape.element, rng.random_range(-3..=3).into());
    }
    array
}

/// Stores `value` in one element, if that is a float.
pub fn set_float(bytes: &mut [u8], element: ElementType, value: f64) {
    match element {
        ElementType::F16 => bytes.copy_from_slice(&f16::from_f64(value).to_le_bytes()),
        ElementType::BF16 => bytes.copy_from_slice(&bf16::from_f64(value).to_le_bytes()),
        ElementType::F32 => bytes.copy_from_slice(&(value as f32).to_le_bytes()),
        ElementType::F64 => bytes.copy_from_slice(&value.to_le_bytes()),
        _ => {}
    }
}

/// Declares a pass without options, from its name and a closure.
macro_rules! pass {
    ($ty:ident, $name:literal, $run:expr) => {
        #[derive(Default)]
        struct $ty;

        impl ropt::ir::Configurable for $ty {
            const NAME: &'static str = $name;
            const SUMMARY: &'static str = "For tests.";
        }

        impl ropt::ir::Pass for $ty {
            fn run(&self, root: ropt::ir::Op) -> ropt::Result<()> {
                let run: fn(ropt::ir::Op) -> ropt::Result<()> = $run;
                run(root)
            }
        }
    };
}
pub(crate) use pass;

/// The IR after a pipeline, or the error.
pub fn transform(compiler: &Compiler, source: &str, pipeline: &str) -> Result<String, String> {
    let run = || {
        let mut module = compiler.parse("t.mlir", source)?;
        compiler.pipeline(pipeline)?.run(&mut module).map(|()| module.to_string())
    };
    run().map_err(|error| error.to_string())
}

#[track_caller]
pub fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "there is no {part:?} in:\n{text}");
}
