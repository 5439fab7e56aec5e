//! Builds `hvx` ops for the extracted terms.

use std::collections::HashMap;

use egg::{Extractor, Id, SymbolLang};
use itertools::Itertools;
use ropt_dialects::arith::Expr;
use ropt_dialects::hvx::{Instruction, Load};
use ropt_ir::{Builder, Scalar, Value};

use super::read::{Leaf, Reader};
use super::registers::Registers;
use super::terms::{Shapes, Units, stem, width};
use crate::hvx::address::Address;

pub(super) struct Writer<'a, 'm> {
    reader: &'a Reader<'a, 'm>,
    best: Extractor<'a, Units<'a>, SymbolLang, Shapes>,
    pub registers: Registers<'m>,
    written: HashMap<Id, Vec<Value<'m>>>,
    loaded: HashMap<(Address<'m>, Leaf<'m>), Value<'m>>,
}

impl<'a, 'm> Writer<'a, 'm> {
    pub fn new(reader: &'a Reader<'a, 'm>) -> Self {
        Self {
            reader,
            best: Extractor::new(&reader.egraph, Units(&reader.egraph)),
            registers: Registers::new(Builder::at_start(reader.block), reader.function.mode),
            written: HashMap::new(),
            loaded: HashMap::new(),
        }
    }

    /// Whether instructions were found for all of a term.
    pub fn can_write(&self, class: Id) -> bool {
        self.best.find_best_cost(class).is_finite()
    }

    /// The registers of a vector, or one `i32` for a scalar.
    pub fn write(&mut self, class: Id) -> Vec<Value<'m>> {
        let class = self.reader.egraph.find(class);
        if let Some(known) = self.written.get(&class) {
            return known.clone();
        }
        let node = self.best.find_best_node(class).clone();
        let operands = node.children.iter().map(|&child| self.write(child)).collect_vec();
        let count = self.reader.egraph[class].data.registers;
        let values = match (stem(&node).strip_prefix('#'), Instruction::named(stem(&node))) {
            (Some(number), _) => {
                self.leaf(&self.reader.leaves[number.parse::<usize>().expect("leaves are numbered")], count)
            }
            (_, Some(instruction)) => self.registers.each(instruction, &operands),
            _ => self.arranged(&node, &operands, count),
        };
        self.written.insert(class, values.clone());
        values
    }

    fn leaf(&mut self, leaf: &Leaf<'m>, count: i64) -> Vec<Value<'m>> {
        let (b, mode, reader) = (self.registers.b, self.registers.mode, self.reader);
        match *leaf {
            Leaf::Scalar(value, true) => vec![Expr::new(b, value).resize(Scalar::I32).value()],
            Leaf::Scalar(value, false) => vec![Expr::new(b, value).resize_unsigned(Scalar::I32).value()],
            Leaf::Vector(value) if value.ty().element() == Some(Scalar::I1) => {
                self.registers.split(Expr::new(b, value).resize(reader.family.narrowest).value(), count)
            }
            Leaf::Vector(value) => self.registers.split(value, count),
            Leaf::Picked(ref start, version, ref distances) => {
                let (load, width) = (Leaf::Load(start.clone(), version), start.element().bytes());
                let sources = distances.iter().flat_map(|at| at * width..(at + 1) * width).collect_vec();
                let row = self.leaf(&load, sources.iter().max().map_or(0, |last| last / mode.bytes()) + 1);
                let mut parts = sources.chunks(mode.bytes() as usize);
                (0..count).map(|_| self.registers.pick(&row, parts.next().unwrap_or_default())).collect()
            }
            Leaf::Load(ref start, _) => {
                let ((op, elements), lanes) = (reader.loads[leaf], mode.bytes() / start.element().bytes());
                let mut load = |skipped: i64| {
                    let (b, at) = (Builder::before(op), start.plus(skipped));
                    *self.loaded.entry((at.clone(), leaf.clone())).or_insert_with(|| {
                        let index = reader.function.addresses.value(b, &at.index);
                        Load::build(b, at.buffer, index, (elements - skipped).clamp(0, lanes), mode)
                    })
                };
                (0..count).map(|register| load(register * lanes)).collect()
            }
        }
    }

    /// Builds the terms that are not one instruction for each register.
    fn arranged(&self, node: &SymbolLang, operands: &[Vec<Value<'m>>], count: i64) -> Vec<Value<'m>> {
        let (registers, reader) = (&self.registers, self.reader);
        let (x, bytes) = (operands.first().map_or(&[][..], Vec::as_slice), registers.mode.bytes());
        let lane_bytes = count * bytes / reader.family.lanes;
        let distance = || reader.egraph[node.children[2]].data.bounds.0 as i64;
        match stem(node) {
            "splat" => {
                let name = ["lvsplatb", "lvsplath", "lvsplatw"][(width(node).unwrap_or(32) / 8).ilog2() as usize];
                vec![registers.one(name, x); count as usize]
            }
            "bytes" | "halves" => {
                let bits = 32 / operands.len() as i64;
                let fields = operands
                    .iter()
                    .zip(0i64..)
                    .map(|(part, at)| (Expr::new(registers.b, part[0]) & ((1i64 << bits) - 1)) << (at * bits));
                let constant = node.children.iter().rev().try_fold(0, |word, &part| {
                    let (min, max) = reader.egraph[part].data.bounds;
                    (min == max).then_some(word << bits | min as i64 & ((1 << bits) - 1))
                });
                let built = || fields.reduce(|word, field| word | field).expect("there are parts").value();
                vec![constant.map_or_else(built, |word| registers.constant(word))]
            }
            "deal" => registers.deal(x, lane_bytes),
            "shuff" => registers.shuff(x, lane_bytes),
            "first" => x[..x.len() / 2].to_vec(),
            "second" => x[x.len() / 2..].to_vec(),
            "lower" => x.iter().copied().step_by(2).collect(),
            "upper" => x[1..].iter().copied().step_by(2).collect(),
            "in_order" => x[..x.len() / 2].iter().interleave(&x[x.len() / 2..]).copied().collect(),
            "align" => (0..count)
                .map(|at| registers.window(&operands[..2].concat(), at * bytes + distance() * lane_bytes))
                .collect(),
            // Lane `i` is in register `i % count`, so most of a small distance is a renaming of registers.
            "align_dealt" => (distance()..distance() + count)
                .map(|lane| {
                    registers
                        .window(&[0, 1].map(|side| operands[side][(lane % count) as usize]), lane / count * lane_bytes)
                })
                .collect(),
            "windows2" | "windows4" => {
                (0..count).map(|at| registers.window(&operands[..2].concat(), distance() + at)).collect()
            }
            number => vec![registers.constant(number.parse().expect("only numbers are left"))],
        }
    }
}
