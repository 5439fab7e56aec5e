//! Random loop nests on buffers against their plain execution: triangular bounds, steps, guards, carried values, scratch
//! arrays and sizes given at run time. The elements are integers, or floats under `--strict-math`, so all bits must match.

use std::panic::{AssertUnwindSafe, catch_unwind};

use itertools::Itertools;
use ropt::{Array, Compiler, Error, Result};

use super::choices::{Choices, shrink};
use super::seeds;
use crate::support::{TIME_LIMIT, first_difference, load, options, whole_numbers};

/// No counter is below this, and each index starts this far inside its array.
const MARGIN: i64 = 6;

struct Generator<'c> {
    choices: &'c mut Choices,
    element: &'static str,
    /// No counter is above it.
    size: i64,
    has_parameter: bool,
    /// Whether indices follow the innermost counters, as a stencil's do.
    is_stencil: bool,
    text: String,
    names: usize,
    counters: Vec<String>,
    /// Elements that were computed in an enclosing block.
    values: Vec<String>,
    statements: usize,
}

impl Generator<'_> {
    fn name(&mut self) -> String {
        self.names += 1;
        format!("%v{}", self.names)
    }

    fn define(&mut self, op: String) -> String {
        let name = self.name();
        self.text += &format!("{name} = {op}\n");
        name
    }

    fn array_type(&self, rank: usize) -> String {
        format!("memref<{}{}>", format!("{}x", 2 * self.size + 4 * MARGIN).repeat(rank), self.element)
    }

    fn counter(&mut self) -> String {
        self.choices.pick(
            &self.counters.iter().rev().cloned().chain(self.counters.is_empty().then(|| "0".into())).collect_vec(),
        )
    }

    fn index(&mut self, from_the_end: usize) -> String {
        let own = self.counters.iter().rev().nth(from_the_end).cloned().filter(|_| self.is_stencil);
        let counter = own.unwrap_or_else(|| self.counter());
        let shifts = if self.is_stencil { &[0, 0, 1, -1, 0, 2, -2][..] } else { &[0, 0, 0, 0, 0, 0, 0, 0, 1, -1] };
        let start = 2 * MARGIN + self.choices.pick(shifts);
        match self.choices.below(40) {
            39 => format!("{start} + {} - {counter}", self.size),
            38 => format!("{start} + {counter} + {}", self.counter()),
            37 => format!("{start} + 2 * {counter}"),
            36 => format!("{start} + {counter} mod 2"),
            35 => format!("{start} + {counter} floordiv 3"),
            34 => start.to_string(),
            _ => format!("{start} + {counter}"),
        }
    }

    /// An element, with its array's type.
    fn access(&mut self) -> String {
        let arrays =
            [("%a", 2), ("%b", 2), ("%a", 2), ("%c", 2), ("%b", 2), ("%x", 1), ("%a", 2), ("%row", 1), ("%scalar", 0)];
        let (array, rank) = self.choices.pick(&arrays);
        let index = (0..rank).rev().map(|from_the_end| self.index(from_the_end)).join(", ");
        format!("{array}[{index}] : {}", self.array_type(rank))
    }

    fn combine(&mut self, left: &str, right: &str) -> String {
        let ops = if self.element.starts_with('f') {
            &["addf", "subf", "maximumf", "addf"][..]
        } else {
            &["addi", "muli", "subi", "maxsi", "xori", "addi"]
        };
        let op = self.choices.pick(ops);
        self.define(format!("arith.{op} {left}, {right} : {}", self.element))
    }

    fn value(&mut self, depth: usize) -> String {
        match self.choices.below(12) {
            1..=5 if depth > 0 => {
                let [left, right] = [(); 2].map(|()| self.value(depth - 1));
                self.combine(&left, &right)
            }
            9 | 10 => self.choices.pick(&self.values.iter().rev().cloned().collect_vec()),
            11 if !self.counters.is_empty() && self.element.starts_with('i') => {
                let counter = self.counter();
                self.define(format!("arith.index_cast {counter} : index to {}", self.element))
            }
            _ => {
                let access = self.access();
                let value = self.define(format!("affine.load {access}"));
                self.values.push(value.clone());
                value
            }
        }
    }

    fn statement(&mut self) {
        let (target, mut value) = (self.access(), self.value(2));
        if self.choices.below(3) != usize::from(self.is_stencil) {
            let old = self.define(format!("affine.load {target}"));
            value = self.combine(&old, &value);
        }
        self.text += &format!("affine.store {value}, {target}\n");
        self.values.push(value);
        self.statements += 1;
    }

    fn bound(&mut self, constants: &[i64], is_upper: bool) -> String {
        let constant = self.choices.pick(constants);
        match self.choices.below(if self.is_stencil { 24 } else { 8 }) {
            6 | 7 if !self.counters.is_empty() => {
                let (counter, shift) = (self.counter(), self.choices.between(0, 1));
                let (kind, limit) = if is_upper { ("min", self.size) } else { ("max", -MARGIN) };
                format!("{kind} affine_map<(d0) -> (d0 + {shift}, {limit})>({counter})")
            }
            3..=5 if is_upper && self.has_parameter => "%n".into(),
            _ => constant.to_string(),
        }
    }

    fn for_loop(&mut self) {
        let (size, element) = (self.size, self.element);
        let (lower, upper) = (self.bound(&[0, 0, 1, 0, -5], false), self.bound(&[size, size, size - 1, size, 3], true));
        let (counter, step) = (self.name(), self.choices.pick(&[1, 1, 1, 1, 1, 1, 1, 1, 3, 2]));
        let initial = (0..self.choices.pick(&[0, 0, 0, 0, 0, 1, 2])).map(|_| self.value(0)).collect_vec();
        let [arguments, results] = [(); 2].map(|()| initial.iter().map(|_| self.name()).collect_vec());
        let types = vec![element; initial.len()].join(", ");
        self.text += &match initial.len() {
            0 => format!("affine.for {counter} = {lower} to {upper} step {step} {{\n"),
            _ => {
                let carried = arguments
                    .iter()
                    .zip(&initial)
                    .map(|(argument, initial)| format!("{argument} = {initial}"))
                    .join(", ");
                format!(
                    "{} = affine.for {counter} = {lower} to {upper} step {step} iter_args({carried}) -> ({types}) {{\n",
                    results.join(", ")
                )
            }
        };
        let outer = self.values.len();
        self.counters.push(counter);
        self.values.extend(arguments.clone());
        self.block(initial.is_empty());
        let next = |argument: &String| {
            let value = self.value(1);
            if self.choices.one_in(3) { value } else { self.combine(argument, &value) }
        };
        let next = arguments.iter().map(next).join(", ");
        self.text += &if initial.is_empty() { "}\n".into() } else { format!("affine.yield {next} : {types}\n}}\n") };
        self.counters.pop();
        self.values.truncate(outer);
        self.values.extend(results);
        if !initial.is_empty() {
            self.statement();
        }
    }

    fn branch(&mut self) {
        let (outer, [first, second]) = (self.values.len(), [(); 2].map(|()| self.counter()));
        let tests = ["d0 - d1 - 1 >= 0", "d0 - 4 >= 0", "d0 - d1 == 0", "d0 mod 3 == 0", "d0 - 2 >= 0, 9 - d1 >= 0"];
        let opening = if self.choices.one_in(3) {
            let ([left, right], test) =
                ([(); 2].map(|()| self.value(0)), if self.element.starts_with('f') { "cmpf olt" } else { "cmpi slt" });
            format!("scf.if {} {{\n", self.define(format!("arith.{test}, {left}, {right} : {}", self.element)))
        } else {
            format!("affine.if affine_set<(d0, d1) : ({})>({first}, {second}) {{\n", self.choices.pick(&tests))
        };
        self.text += &opening;
        for side in 0..self.choices.between(1, 2) {
            self.text += if side > 0 { "} else {\n" } else { "" };
            self.values.truncate(outer);
            if self.counters.len() < 3 && self.choices.one_in(4) { self.for_loop() } else { self.statement() }
        }
        self.values.truncate(outer);
        self.text += "}\n";
    }

    fn block(&mut self, needs_item: bool) {
        for _ in 0..self.choices.pick(&[1, 1, 1, 2, 2, 3]) - usize::from(!needs_item) {
            let loops = [12, 9, 6, 1, 0][self.counters.len()];
            match self.choices.below(12) {
                _ if self.statements > 5 => return,
                choice if choice < loops => self.for_loop(),
                11 => self.branch(),
                _ => self.statement(),
            }
        }
    }
}

/// A program, and the value of its size argument.
fn program(choices: &mut Choices, elements: &[&'static str], sizes: &[i64]) -> (String, i64) {
    let (element, size, has_parameter, is_stencil) =
        (choices.pick(elements), choices.pick(sizes), choices.one_in(5), choices.one_in(2));
    let (text, values) = (String::new(), vec!["%seed".into()]);
    let mut generator = Generator {
        choices,
        element,
        size,
        has_parameter,
        is_stencil,
        text,
        names: 0,
        counters: Vec::new(),
        values,
        statements: 0,
    };
    generator.block(true);
    let ([scalar, row, matrix], body) = ([0, 1, 2].map(|rank| generator.array_type(rank)), &generator.text);
    let source = format!(
        "func.func @main(%size: i32, %seed: {element}, %a: {matrix}, %b: {matrix}, %c: {matrix}, %x: {row}) {{
%n = arith.index_cast %size : i32 to index
%row = memref.alloc() : {row}
memref.copy %x, %row : {row} to {row}
%scalar = memref.alloca() : {scalar}
affine.store %seed, %scalar[] : {scalar}
{body}affine.store %seed, %c[0, 0] : {matrix}
return
}}
"
    );
    (source, size - choices.pick(&[0, 1, size - 2, size + 1]))
}

fn check(source: &str, size: i64, flags: &str, passes: &str) -> Result<()> {
    let reference = load(source, &options("x86 reference"))?;
    let shapes = reference.signature().inputs.iter().zip(0..);
    let mut inputs: Vec<Array> = shapes.map(|(shape, seed)| whole_numbers(shape, seed)).collect();
    inputs[0].bytes_mut().copy_from_slice(&(size as i32).to_le_bytes());
    let compiler = Compiler::new()?;
    let mut module = compiler.parse("nest.mlir", source)?;
    if !passes.is_empty() {
        compiler.pipeline(passes)?.run(&mut module)?;
    }
    let got =
        compiler.compile(module, &options(flags))?.load()?.run_guarded(&inputs, TIME_LIMIT).map_err(Error::new)?;
    let expected = reference.run(&inputs).map_err(Error::new)?;
    let mut differences = got.iter().zip(&expected).filter_map(|(got, expected)| first_difference(got, expected, true));
    differences.next().map_or(Ok(()), |difference| Err(Error::new(difference)))
}

/// `passes` gives the passes to run before the target's own pipeline.
fn fuzz(targets: &[&str], elements: &[&'static str], sizes: &[i64], passes: fn(&mut Choices) -> String, count: usize) {
    let mut failures = 0;
    for seed in seeds(count) {
        let flags = targets[seed as usize % targets.len()];
        let failure = |choices: &mut Choices| {
            let (passes, (source, size)) = (passes(choices), program(choices, elements, sizes));
            let outcome = catch_unwind(AssertUnwindSafe(|| check(&source, size, flags, &passes)));
            let error = outcome.unwrap_or(Err(Error::new("a panic"))).err()?;
            Some(format!("seed {seed}, {flags}, n = {size}, after '{passes}':\n{source}{error}"))
        };
        let mut choices = Choices::seeded(seed);
        let Some(first) = failure(&mut choices) else { continue };
        eprintln!("{first}");
        failures += 1;
        if super::variable("ROPT_FUZZ_KEEP_GOING").is_none() {
            let record = shrink(choices.record, |record| failure(&mut Choices::replay(record)).is_some());
            panic!("{}", failure(&mut Choices::replay(&record)).unwrap_or(first));
        }
    }
    assert_eq!(failures, 0);
}

fn no_passes(_: &mut Choices) -> String {
    String::new()
}

#[test]
fn random_nests_match_plain_execution() {
    fuzz(
        &["x86", "x86:haswell threads=3", "x86:x86-64 threads=1"],
        &["i32", "i64", "i16"],
        &[9, 21, 50],
        no_passes,
        40,
    );
}

/// The cost model tiles only large nests, which would take the reference long.
#[test]
fn random_nests_match_in_small_tiles() {
    let passes = |choices: &mut Choices| {
        let form = choices.pick(&["", "lower-affine,", "canonicalize,cse,loop-invariant-code-motion,"]);
        let size = choices.pick(&[4, 8, 3, 16]);
        format!(
            "ropt-select-entry,symbol-dce,{form}ropt-x86-target{{cpu=haswell}},ropt-expand-arrays,ropt-schedule-loops{{tile-size={size}}}"
        )
    };
    fuzz(&["x86:haswell threads=3"], &["i32", "i64"], &[9, 21, 34], passes, 60);
}

#[test]
fn random_nests_of_floats_keep_every_bit_under_strict_math() {
    fuzz(&["x86 strict-math", "x86:haswell threads=3 strict-math"], &["f32", "f64", "f16"], &[21, 50], no_passes, 20);
}

#[test]
fn random_nests_match_on_gpus() {
    fuzz(&["amdgpu:gfx1100 simulate", "nvptx:sm_90 simulate"], &["i32"], &[9, 21], no_passes, 20);
}

#[test]
fn random_nests_match_on_hexagon() {
    fuzz(&["hvx"], &["i32", "i16"], &[21, 70], no_passes, 15);
}
