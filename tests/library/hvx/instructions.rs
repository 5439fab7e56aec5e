//! Each `hvx` op's reference expansion against the instruction itself.

use itertools::{Itertools, izip};
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use ropt::Array;
use ropt::dialects::hvx::{INSTRUCTIONS, Instruction, Kind, Mode};

use crate::support::run;

const CASES: usize = 256;
/// Each operand and each result has the room of a pair.
const WORDS: usize = 64;
const OPERANDS: usize = 3;

/// Lanes of each width that are random, at the ends of a range, or small enough not to saturate a narrower type.
fn vectors(rng: &mut ChaCha8Rng) -> Vec<i32> {
    let mut bytes = Vec::new();
    for case in 0..CASES {
        let width = [1, 2, 4][case % 3];
        for _ in 0..OPERANDS * WORDS * 4 / width {
            let bits = *[4 * width, 8 * width].choose(rng).unwrap();
            let lane: i64 = match case / 3 % 4 {
                0 => rng.random(),
                1 => rng.random::<i64>() >> rng.random_range(64 - 8 * width..64),
                _ => [0, 1 << (bits - 1), -1 << (bits - 1), 1 << bits].choose(rng).unwrap() + rng.random_range(-1..=1),
            };
            bytes.extend(&lane.to_le_bytes()[..width]);
        }
    }
    bytes.into_iter().tuples().map(|(a, b, c, d)| i32::from_le_bytes([a, b, c, d])).collect()
}

/// Every amount that a shift or an alignment can have, and then weights.
fn scalars(rng: &mut ChaCha8Rng) -> Vec<i32> {
    let byte = |rng: &mut ChaCha8Rng| *[0, 1, 127, 128, 255, rng.random(), rng.random()].choose(rng).unwrap();
    (-8..=128).chain(std::iter::repeat_with(|| i32::from_le_bytes([(); 4].map(|()| byte(rng))))).take(CASES).collect()
}

/// Ops that apply an instruction to the operands of `%case`, and store its result in row `row`.
fn application(instruction: &Instruction, immediate: i64, row: usize, results: &str, mode: Mode) -> String {
    let (register, predicate) = (Kind::Vector.ty(mode), Kind::Predicate.ty(mode));
    let vectors = format!("memref<{CASES}x{OPERANDS}x{WORDS}xi32>");
    let operand = |(n, kind): (usize, Kind)| match kind {
        Kind::Scalar => format!("%x{n} = memref.load %scalars[%case] : memref<{CASES}xi32>"),
        Kind::Immediate => format!("%x{n} = arith.constant {immediate} : i32"),
        Kind::Predicate => format!(
            "%y{n} = vector.load %vectors[%case, %c{n}, %c0] : {vectors}, {register}
             %x{n} = \"hvx.vgtb\"(%y{n}, %zeros) : ({register}, {register}) -> {predicate}"
        ),
        _ => format!("%x{n} = vector.load %vectors[%case, %c{n}, %c0] : {vectors}, {}", kind.ty(mode)),
    };
    let (mut result, mut ty) = ("%result", instruction.result().ty(mode));
    let mut text = format!(
        "{}\n%result = \"{}\"({}) : ({}) -> {ty}\n",
        instruction.operands().enumerate().map(operand).join("\n"),
        instruction.op_name(),
        (0..instruction.operands().count()).map(|n| format!("%x{n}")).join(", "),
        instruction.operands().map(|kind| kind.ty(mode)).join(", "),
    );
    if instruction.result() == Kind::Predicate {
        text +=
            &format!("%bytes = \"hvx.vmux\"(%result, %ones, %zeros) : ({ty}, {register}, {register}) -> {register}\n");
        (result, ty) = ("%bytes", register);
    }
    text + &format!(
        "%row = arith.constant {row} : index\nvector.store {result}, %results[%row, %case, %c0] : {results}, {ty}"
    )
}

fn program(rows: &[(&Instruction, i64)], mode: Mode) -> String {
    let (results, register) = (format!("memref<{}x{CASES}x{WORDS}xi32>", rows.len()), Kind::Vector.ty(mode));
    let loops = rows.iter().enumerate().map(|(row, &(instruction, immediate))| {
        format!(
            "scf.for %case = %c0 to %cases step %c1 {{\n{}\n}}",
            application(instruction, immediate, row, &results, mode)
        )
    });
    format!(
        "func.func @main(%vectors: memref<{CASES}x{OPERANDS}x{WORDS}xi32>, %scalars: memref<{CASES}xi32>, %results: {results}) {{
           %c0 = arith.constant 0 : index
           %c1 = arith.constant 1 : index
           %c2 = arith.constant 2 : index
           %cases = arith.constant {CASES} : index
           %zeros = arith.constant dense<0> : {register}
           %ones = arith.constant dense<-1> : {register}
           {}
           return
         }}",
        loops.format("\n")
    )
}

/// Each instruction, with each value of its immediate. QEMU lacks the three on floats, which `floats.rs` assembles.
fn rows() -> Vec<(&'static Instruction, i64)> {
    let immediates = |one: &Instruction| 0..if one.operands().contains(&Kind::Immediate) { 8 } else { 1 };
    INSTRUCTIONS
        .iter()
        .filter(|one| !one.name().ends_with("_sf_sf"))
        .flat_map(|one| immediates(one).map(move |immediate| (one, immediate)))
        .collect()
}

#[test]
fn each_reference_expansion_agrees_with_its_instruction() {
    let (mut rng, mut wrong) = (ChaCha8Rng::seed_from_u64(0), Vec::new());
    let vectors = Array::from_slice(&[CASES, OPERANDS, WORDS], &vectors(&mut rng)).unwrap();
    let scalars = Array::from_slice(&[CASES], &scalars(&mut rng)).unwrap();
    for rows in rows().chunks(32) {
        let results = Array::from_slice(&[rows.len(), CASES, WORDS], &vec![0i32; rows.len() * CASES * WORDS]).unwrap();
        let (source, inputs) = (program(rows, Mode::Bytes128), [vectors.clone(), scalars.clone(), results]);
        let outputs = ["hvx", "x86 reference"].map(|flags| run(&source, flags, &inputs).pop().unwrap());
        let [real, expanded] = [0, 1].map(|side| outputs[side].as_slice::<i32>().unwrap().chunks(CASES * WORDS));
        for ((instruction, _), real, expanded) in izip!(rows, real, expanded) {
            assert!(real.iter().any(|&word| word != 0), "{} was not run", instruction.name());
            if let Some((at, (real, expanded))) = izip!(real, expanded).find_position(|(a, b)| a != b) {
                let (name, case, word) = (instruction.name(), at / WORDS, at % WORDS);
                wrong.push(format!(
                    "{name}, case {case}, word {word}: {real:#x}, but its expansion gives {expanded:#x}"
                ));
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn each_instruction_compiles_for_64_bytes() {
    let (compiler, options) = (ropt::Compiler::new().unwrap(), crate::support::options("hvx:v66-64b"));
    for rows in rows().chunks(32) {
        let module = compiler.parse("test", program(rows, Mode::Bytes64)).unwrap();
        let object = compiler.compile(module, &options).unwrap().emit(ropt::Output::Object).unwrap();
        assert!(object.starts_with(b"\x7fELF"));
    }
}
