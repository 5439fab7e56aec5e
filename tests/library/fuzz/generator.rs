//! Random HLO programs whose results are exact.
//!
//! Floats hold small whole numbers, and each value carries a bound that keeps all sums and products free of rounding.
//! So no freedom of the optimiser can change a bit, and results are compared with no tolerance.

use itertools::Itertools;
use ropt::ir::{Size, SizeSymbol};

use super::choices::Choices;
use super::sizes::{self, greatest, joined, nominal};

/// Sizes of 1, primes, and those just under and over a vector or a tile.
const SIZES: [i64; 24] = [1, 2, 3, 4, 5, 7, 8, 9, 13, 15, 16, 17, 23, 31, 32, 33, 47, 63, 64, 65, 97, 127, 129, 257];
/// The magnitude of the finite floats in an input.
pub const INPUT_BOUND: f64 = 3.0;

#[derive(Clone)]
pub struct Value {
    pub name: String,
    pub ty: &'static str,
    /// Each may be an open size.
    pub dims: Vec<i64>,
    /// For a float, no finite element is larger.
    pub bound: f64,
}

impl Value {
    pub fn shape(&self) -> String {
        format!("{}[{}]", self.ty, joined(&self.dims))
    }

    pub fn is_float(&self) -> bool {
        self.ty.contains('f')
    }

    /// The [`nominal`] number of elements.
    pub fn count(&self) -> i64 {
        nominal(Size::product(&self.dims))
    }
}

/// Adds some instructions that use a value, and gives their result; or declines.
pub type Op = fn(&mut Generator, Value) -> Option<Value>;

/// What programs to make.
#[derive(Clone, Copy)]
pub struct Profile {
    pub ops: &'static [Op],
    pub types: &'static [&'static str],
    pub max_steps: usize,
    pub max_elements: i64,
    /// The most symbols for open sizes.
    pub max_symbols: usize,
}

impl Profile {
    /// The most elements that an array of open size may have.
    pub fn max_in_a_run(self) -> i64 {
        8 * self.max_elements
    }
}

pub struct Program {
    pub source: String,
    pub symbols: Vec<SizeSymbol>,
    /// The open numbers of elements, or amounts of work, that a run must keep small.
    pub counts: Vec<Size>,
}

pub struct Generator<'c> {
    pub choices: &'c mut Choices,
    pub profile: Profile,
    pub values: Vec<Value>,
    pub lines: Vec<String>,
    /// The finished computations.
    pub text: String,
    /// `None` in a nested computation, which takes constants instead.
    pub parameters: Option<usize>,
    pub counts: Vec<Size>,
    symbols: Vec<SizeSymbol>,
    names: usize,
}

pub fn program(choices: &mut Choices, profile: Profile) -> Program {
    let mut generator = Generator {
        choices,
        profile,
        values: Vec::new(),
        lines: Vec::new(),
        text: String::new(),
        parameters: Some(0),
        counts: Vec::new(),
        symbols: Vec::new(),
        names: 0,
    };
    let symbols = if profile.max_symbols == 0 { 0 } else { 1 + generator.choices.below(profile.max_symbols) };
    for name in &["a", "b", "c"][..symbols] {
        let symbol = sizes::symbol(generator.choices, name);
        // A call gives each symbol its value through the shape of an input.
        generator.leaf("s8", &[Size::from(symbol.clone()).0]);
        generator.symbols.push(symbol);
    }
    let (ty, rank) = (generator.choices.pick(profile.types), generator.choices.pick(&[2, 1, 3, 2, 4, 0]));
    let dims = generator.dims(rank, profile.max_elements);
    let first = generator.leaf(ty, &dims);
    generator.values.push(first);
    let steps = 1 + generator.choices.below(profile.max_steps);
    generator.steps(steps);

    let mut outputs = generator.values.split_off(generator.values.len() - 1);
    outputs.extend(generator.values.iter().filter(|_| generator.choices.one_in(5)).cloned());
    let (shapes, names) =
        (outputs.iter().map(Value::shape).join(", "), outputs.iter().map(|value| &value.name).join(", "));
    let Generator { text, lines, symbols, counts, .. } = generator;
    let source = format!("{text}ENTRY main {{\n{}\n  ROOT result = ({shapes}) tuple({names})\n}}\n", lines.join("\n"));
    Program { source, symbols, counts: counts.into_iter().filter(|count| count.is_open()).unique().collect() }
}

impl Generator<'_> {
    pub fn steps(&mut self, count: usize) {
        for _ in 0..count {
            let back = if self.choices.one_in(3) { self.choices.below(self.values.len()) } else { 0 };
            let (operand, op) =
                (self.values[self.values.len() - 1 - back].clone(), self.choices.pick(self.profile.ops));
            let result = op(self, operand)
                .filter(|result| result.count() <= 4 * self.profile.max_elements && result.dims.len() <= 5);
            self.values.extend(result.filter(|result| !result.dims.contains(&0)));
        }
    }

    pub fn name(&mut self, stem: &str) -> String {
        self.names += 1;
        format!("{stem}{}", self.names)
    }

    /// A size that may be open, and is [nominally](nominal) not far above `most`.
    pub fn size(&mut self, most: i64) -> i64 {
        if self.symbols.is_empty() || most < 4 || self.choices.one_in(3) {
            return self.static_size(most);
        }
        let symbol = Size::from(self.choices.pick(&self.symbols));
        self.choices.pick(&[symbol, symbol, symbol, symbol, symbol + 2, symbol + 9, symbol * 4, symbol * 8]).0
    }

    fn static_size(&mut self, most: i64) -> i64 {
        self.choices.pick(&SIZES[..SIZES.partition_point(|&size| size <= most).max(1)])
    }

    pub fn dims(&mut self, rank: usize, mut room: i64) -> Vec<i64> {
        let mut dims = vec![1; rank];
        for dim in self.choices.permutation(rank) {
            dims[dim] = self.size(room);
            room /= nominal(dims[dim]);
        }
        dims
    }

    /// Adds an instruction with the type of `like`.
    pub fn add(&mut self, like: &Value, dims: &[i64], instruction: String) -> Value {
        let value = Value { name: self.name("v"), dims: dims.to_vec(), ..like.clone() };
        self.counts.push(Size::product(dims));
        self.lines.push(format!("  {} = {} {instruction}", value.name, value.shape()));
        value
    }

    pub fn typed(&mut self, ty: &'static str, dims: &[i64], bound: f64, instruction: String) -> Value {
        self.add(&Value { name: String::new(), ty, dims: Vec::new(), bound }, dims, instruction)
    }

    pub fn splat(&mut self, ty: &'static str, dims: &[i64], number: i64) -> Value {
        let number = match ty {
            "pred" => number & 1,
            _ if ty.starts_with('u') => number.abs(),
            _ => number,
        };
        let scalar = self.typed(ty, &[], number.abs() as f64, format!("constant({number})"));
        if dims.is_empty() {
            scalar
        } else {
            self.add(&scalar, dims, format!("broadcast({}), dimensions={{}}", scalar.name))
        }
    }

    /// A new input.
    pub fn leaf(&mut self, ty: &'static str, dims: &[i64]) -> Value {
        let Some(number) = self.parameters else {
            let number = self.choices.between(-3, 3);
            return self.splat(ty, dims, number);
        };
        self.parameters = Some(number + 1);
        self.typed(ty, dims, INPUT_BOUND, format!("parameter({number})"))
    }

    /// Any value of this type and shape: an input, an earlier result, a constant, a counter or a broadcast.
    pub fn operand(&mut self, ty: &'static str, dims: &[i64]) -> Value {
        let earlier = self.values.iter().filter(|value| value.ty == ty && value.dims == dims).cloned().collect_vec();
        match self.choices.below(7) {
            1 | 2 if !earlier.is_empty() => self.choices.pick(&earlier),
            3 => {
                let number = self.choices.pick(&[0, 1, 2, -1, 3, 4, 7, 8, -5, 16, 100]);
                self.splat(ty, dims, number)
            }
            4 | 5 if !dims.is_empty() => {
                let kept = (0..dims.len()).filter(|_| self.choices.one_in(2)).collect_vec();
                let small = self.leaf(ty, &kept.iter().map(|&dim| dims[dim]).collect_vec());
                self.add(&small, dims, format!("broadcast({}), dimensions={{{}}}", small.name, kept.iter().join(",")))
            }
            6 if !dims.is_empty() && ty != "pred" => {
                let dim = self.choices.below(dims.len());
                self.typed(ty, dims, 1.01 * greatest(Size(dims[dim])) as f64, format!("iota(), iota_dimension={dim}"))
            }
            _ => self.leaf(ty, dims),
        }
    }

    /// The value, clamped if it might be larger than `limit`.
    pub fn bounded(&mut self, value: Value, limit: f64) -> Value {
        if !value.is_float() || value.bound <= limit {
            return value;
        }
        let limit = limit.clamp(1.0, 64.0) as i64;
        let (low, high) = (self.splat(value.ty, &[], -limit), self.splat(value.ty, &[], limit));
        self.add(&high, &value.dims, format!("clamp({}, {}, {})", low.name, value.name, high.name))
    }

    /// The name of a new computation that applies a binary op to two scalars.
    pub fn combiner(&mut self, ty: &str, opcode: &str) -> String {
        let name = self.name(opcode);
        self.text += &format!(
            "{name} {{\n  a = {ty}[] parameter(0)\n  b = {ty}[] parameter(1)\n  ROOT c = {ty}[] {opcode}(a, b)\n}}\n"
        );
        name
    }

    /// The name of a new computation. `build` adds its instructions, the last of which is its result.
    pub fn computation(&mut self, build: impl FnOnce(&mut Self)) -> String {
        let outer = (std::mem::take(&mut self.lines), std::mem::take(&mut self.values), self.parameters.take());
        build(self);
        let name = self.name("computation");
        self.text += &format!("{name} {{\n{}\n}}\n", self.lines.join("\n"));
        (self.lines, self.values, self.parameters) = outer;
        name
    }
}
