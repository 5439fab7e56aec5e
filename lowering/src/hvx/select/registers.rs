//! Vectors as lists of registers, and the moves between the orders of their lanes.

use std::cell::RefCell;
use std::collections::HashMap;

use itertools::Itertools;
use ropt_dialects::hvx::{Instruction, Kind, Mode};
use ropt_dialects::{arith, vector};
use ropt_ir::{Builder, Number, Scalar, Value};

/// Adds instructions to one block, and reuses equal ones. So the insertion point may move forwards, but never back.
pub(super) struct Registers<'m> {
    pub b: Builder<'m>,
    pub mode: Mode,
    built: RefCell<HashMap<(&'static str, Vec<Value<'m>>), Value<'m>>>,
    constants: RefCell<HashMap<i64, Value<'m>>>,
}

impl<'m> Registers<'m> {
    pub fn new(b: Builder<'m>, mode: Mode) -> Self {
        Self { b, mode, built: RefCell::default(), constants: RefCell::default() }
    }

    pub fn constant(&self, number: i64) -> Value<'m> {
        *self
            .constants
            .borrow_mut()
            .entry(number)
            .or_insert_with(|| arith::constant(self.b, Number::int(Scalar::I32, number)))
    }

    pub fn one(&self, name: &str, operands: &[Value<'m>]) -> Value<'m> {
        let instruction = Instruction::named(name).expect("the table has it");
        let key = (instruction.name(), operands.to_vec());
        *self.built.borrow_mut().entry(key).or_insert_with(|| instruction.build(self.b, operands, self.mode))
    }

    fn halves(&self, pair: Value<'m>) -> [Value<'m>; 2] {
        match pair.produced_by("hvx.vcombine") {
            Some(combine) => [combine.operand(1), combine.operand(0)],
            None => ["lo", "hi"].map(|half| self.one(half, &[pair])),
        }
    }

    fn pair(&self, low: Value<'m>, high: Value<'m>) -> Value<'m> {
        match (low.produced_by("hvx.lo"), high.produced_by("hvx.hi")) {
            (Some(low), Some(high)) if low.operand(0) == high.operand(0) => low.operand(0),
            _ => self.one("vcombine", &[high, low]),
        }
    }

    /// Applies an instruction to each register of its operands. A register pair takes one from each half of an operand.
    pub fn each(&self, instruction: &Instruction, operands: &[Vec<Value<'m>>]) -> Vec<Value<'m>> {
        if instruction.name() == "vcombine" {
            return [&operands[1][..], &operands[0]].concat();
        }
        let repeats = operands[0].len() / if instruction.operands().next() == Some(Kind::Pair) { 2 } else { 1 };
        let results = (0..repeats).map(|at| {
            let operands = instruction.operands().zip(operands).map(|(kind, values)| match kind {
                Kind::Pair => self.pair(values[at], values[at + repeats]),
                Kind::Scalar | Kind::Immediate => values[0],
                Kind::Vector | Kind::Predicate => values[at],
            });
            self.one(instruction.name(), &operands.collect_vec())
        });
        match instruction.result() {
            Kind::Pair => {
                let (low, high): (Vec<_>, Vec<_>) = results.map(|pair| self.halves(pair).into()).unzip();
                [low, high].concat()
            }
            _ => results.collect(),
        }
    }

    /// Deals the lanes: of `k` registers, number `p` gets lanes `p`, `p + k`, and so on. Each step splits two registers
    /// into their even and odd lanes.
    pub fn deal(&self, registers: &[Value<'m>], lane_bytes: i64) -> Vec<Value<'m>> {
        if registers.len() == 1 {
            return registers.to_vec();
        }
        let part = |(&low, &high)| self.halves(self.one("vdealvdd", &[high, low, self.constant(-lane_bytes)])).into();
        let (even, odd): (Vec<_>, Vec<_>) = registers.iter().tuples().map(part).unzip();
        self.deal(&even, lane_bytes).into_iter().interleave(self.deal(&odd, lane_bytes)).collect()
    }

    /// The inverse of [`Registers::deal`].
    pub fn shuff(&self, registers: &[Value<'m>], lane_bytes: i64) -> Vec<Value<'m>> {
        if registers.len() == 1 {
            return registers.to_vec();
        }
        let [even, odd] =
            [0, 1].map(|start| self.shuff(&registers[start..].iter().copied().step_by(2).collect_vec(), lane_bytes));
        let merge = |(even, odd)| self.halves(self.one("vshuffvdd", &[odd, even, self.constant(-lane_bytes)]));
        even.into_iter().zip(odd).flat_map(merge).collect()
    }

    /// The register that starts `bytes` into the concatenation of `row`. Lanes beyond its end have no particular value.
    pub fn window(&self, row: &[Value<'m>], bytes: i64) -> Value<'m> {
        let at = |ahead: i64| row[((bytes / self.mode.bytes() + ahead) as usize).min(row.len() - 1)];
        match bytes % self.mode.bytes() {
            0 => at(0),
            rest => self.one(if rest < 8 { "valignbi" } else { "valignb" }, &[at(1), at(0), self.constant(rest)]),
        }
    }

    /// The registers end to end, as a vector of words.
    pub fn join(&self, registers: &[Value<'m>]) -> Value<'m> {
        vector::concat(self.b, registers.iter().copied())
    }

    /// The first `lanes` lanes of some words, as a vector of any length.
    pub fn to_lanes(&self, words: Value<'m>, element: Scalar, lanes: i64) -> Value<'m> {
        let all = if element == Scalar::I32 { words } else { vector::bitcast(self.b, words, element) };
        vector::window(self.b, all, 0, lanes)
    }

    /// `count` registers that start with a vector of any length.
    pub fn split(&self, value: Value<'m>, count: i64) -> Vec<Value<'m>> {
        let (element, words) = (value.ty().element().expect("it is a vector"), self.mode.bytes() / 4);
        let padded = vector::window(self.b, value, 0, count * self.mode.bytes() / element.bytes());
        let all = if element == Scalar::I32 { padded } else { vector::bitcast(self.b, padded, Scalar::I32) };
        (0..count).map(|register| vector::window(self.b, all, register * words, words)).collect()
    }
}
