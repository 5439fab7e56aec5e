//! Compiling a program in parts: its kernels, its host code and its large constants.

use itertools::Itertools;
use ropt::{Array, Cache, Compiler, Options, Output};

use crate::support::{TIME_LIMIT, first_difference, load, options, run, whole_numbers};

/// Panics unless tuned code for each target gives the reference's bits.
fn assert_matches_the_reference(source: &str, targets: &[&str]) {
    let reference = load(source, &options("x86 reference")).unwrap();
    let inputs = reference.signature().inputs.iter().zip(0..).map(|(shape, seed)| whole_numbers(shape, seed));
    let inputs = inputs.collect_vec();
    let expected = reference.run_guarded(&inputs, TIME_LIMIT).unwrap();
    for target in targets {
        for (got, expected) in run(source, target, &inputs).iter().zip_eq(&expected) {
            assert_eq!(first_difference(got, expected, false), None, "{target}");
        }
    }
}

fn matmul(columns: usize) -> String {
    format!(
        "ENTRY main {{
           x = f32[4,8] parameter(0)
           w = f32[8,{columns}] parameter(1)
           y = f32[4,{columns}] dot(x, w), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}
         }}"
    )
}

/// Each step reads a row at an index that the step before has computed, so values and views cross between the parts.
#[test]
fn long_host_code_is_cut_into_functions_that_compute_the_same() {
    let step = |n: usize| {
        let next = n + 1;
        format!(
            "row{n} = s32[1,5] dynamic-slice(x{n}, i{n}, zero), dynamic_slice_sizes={{1,5}}
             new{n} = s32[1,5] add(row{n}, bias)
             first{n} = s32[1,1] slice(new{n}), slice={{[0:1], [0:1]}}
             any{n} = s32[] reshape(first{n})
             i{next} = s32[] and(any{n}, seven)
             x{next} = s32[8,5] dynamic-update-slice(x{n}, new{n}, i{next}, zero)\n"
        )
    };
    let source = format!(
        "ENTRY main {{
           x0 = s32[8,5] parameter(0)
           bias = s32[1,5] parameter(1)
           zero = s32[] constant(0)
           seven = s32[] constant(7)
           i0 = s32[] constant(3)
           {}
         }}",
        (0..40).map(step).join("")
    );
    let compiler = Compiler::new().unwrap();
    let whole = compiler.compile_as_one_module(compiler.parse("t.hlo", &source).unwrap(), &options("x86")).unwrap();
    assert!(whole.module().to_string().contains("@ropt.part1"));
    assert_matches_the_reference(&source, &["x86"]);
}

/// The reference links its constants in the same way, so the expected values are computed here.
#[test]
fn large_constants_keep_their_values() {
    let count = 70_000;
    let floats = (0..count).map(|n| if n == 9 { f32::INFINITY } else { (n as f32 - 35_000.0) / 7.0 }).collect_vec();
    let bytes = (0..count).map(|n| (n * 7 % 251) as u8).collect_vec();
    let source = format!(
        "ENTRY main {{
           x = f32[{count}] parameter(0)
           f = f32[{count}] constant({{{}}})
           b = u8[{count}] constant({{{}}})
           wide = f32[{count}] convert(b)
           y = f32[{count}] add(x, f)
           z = f32[{count}] add(x, wide)
           ROOT both = (f32[{count}], f32[{count}], u8[{count}]) tuple(y, z, b)
         }}",
        floats.iter().join(", "),
        bytes.iter().join(",")
    );
    let zeros = Array::from_slice(&[count], &vec![0.0f32; count]).unwrap();
    for target in ["x86", "x86 reference"] {
        let outputs = run(&source, target, std::slice::from_ref(&zeros));
        assert!(outputs[0].as_slice::<f32>() == Some(&floats[..]), "{target}");
        assert!(outputs[1].values().eq(bytes.iter().map(|&byte| f64::from(byte))), "{target}");
        assert!(outputs[2].bytes() == bytes, "{target}");
    }
}

/// With AVX-512 these are masked accesses, and the guard pages show that they touch nothing beyond a row.
#[test]
fn rows_of_any_length_stay_in_their_buffers() {
    [3, 7, 13, 31].into_iter().for_each(|columns| assert_matches_the_reference(&matmul(columns), &["x86"]));
}

#[test]
fn a_program_from_parts_or_from_the_cache_still_gives_its_whole_module() {
    let (compiler, folder, mut options) = (Compiler::new().unwrap(), tempfile::tempdir().unwrap(), Options::default());
    options.cache = Some(Cache::at(&folder));
    let parse = || compiler.parse("t.hlo", matmul(24)).unwrap();
    let mut whole = compiler.compile_as_one_module(parse(), &options).unwrap();
    for expected_compiles in [Some(1), None] {
        compiler.context().take_statistics();
        let mut compiled = compiler.compile(parse(), &options).unwrap();
        let statistics = compiler.context().take_statistics();
        assert_eq!(statistics.iter().find(|(name, _)| name == "kernels compiled").map(|it| it.1), expected_compiles);
        compiled.load().unwrap();
        assert_eq!(compiled.c_header(), whole.c_header());
        assert_eq!(compiled.module().to_string(), whole.module().to_string());
        assert_eq!(compiled.emit(Output::Assembly).unwrap(), whole.emit(Output::Assembly).unwrap());
    }
}

#[test]
fn the_cache_stays_within_its_limit() {
    let (compiler, folder, mut options) = (Compiler::new().unwrap(), tempfile::tempdir().unwrap(), Options::default());
    let mut cache = Cache::at(&folder);
    cache.limit = 64 * 8192;
    // Each of the 64 folders is full of what a killed process might have left.
    for shard in (0..64).map(|number| cache.folder().join(format!("{number:02}"))) {
        std::fs::create_dir_all(&shard).unwrap();
        std::fs::write(shard.join(".tmp-left"), [0; 8192]).unwrap();
    }
    options.cache = Some(cache.clone());
    for _ in 0..2 {
        compiler.compile(compiler.parse("t.hlo", matmul(16)).unwrap(), &options).unwrap();
    }
    assert!(compiler.context().take_statistics().contains(&("kernels found in the cache".into(), 1)));
    assert!(cache.usage().1 <= cache.limit, "{:?}", cache.usage());
}
