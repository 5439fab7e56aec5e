//! Reads the ops of a block into the e-graph, as portable terms.

use std::collections::HashMap;

use egg::{Id, SymbolLang};
use indexmap::IndexSet;
use itertools::Itertools;
use ropt_dialects::AttrValue;
use ropt_dialects::arith::{self, IntTest, ScalarOp};
use ropt_dialects::fixed::{Dot, Integer, RoundingShift, SaturatingNarrow};
use ropt_ir::{Block, Op, Scalar, Value};
use ropt_passes::Ranges;

use super::Function;
use super::families::{Family, lane_type};
use super::terms::{EGraph, Shapes};
use crate::hvx::address::{Address, is_vector_load, loaded_as_bits, versions};

/// What comes into the e-graph from outside.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Leaf<'m> {
    /// A scalar, read with or without sign.
    Scalar(Value<'m>, bool),
    /// A vector that an op without a rule computes, or that comes from another block.
    Vector(Value<'m>),
    /// Whole registers from memory, in one version of the buffer.
    Load(Address<'m>, usize),
    /// The elements at these distances from the start of such a load.
    Picked(Address<'m>, usize, Vec<i64>),
}

/// The terms of one family in one block.
pub(super) struct Reader<'a, 'm> {
    pub function: &'a Function<'m>,
    pub block: Block<'m>,
    pub family: Family,
    pub egraph: EGraph,
    pub leaves: IndexSet<Leaf<'m>>,
    /// For each load, the first op that performs it, and the most elements that any such op reads.
    pub loads: HashMap<Leaf<'m>, (Op<'m>, i64)>,
    pub positions: HashMap<Op<'m>, usize>,
    pub versions: HashMap<Op<'m>, usize>,
    ranges: Ranges<'m>,
    known: HashMap<(Value<'m>, u32), Id>,
}

fn sign(is_signed: bool) -> char {
    if is_signed { 's' } else { 'u' }
}

/// The scalar or constant that is in all lanes of a vector.
fn uniform(value: Value) -> Option<Value> {
    let broadcast = value.produced_by("vector.broadcast").map(|op| op.operand(0));
    broadcast.filter(|scalar| scalar.ty().shape().is_empty()).or(arith::constant_number(value).map(|_| value))
}

impl<'a, 'm> Reader<'a, 'm> {
    pub fn new(function: &'a Function<'m>, block: Block<'m>, family: Family) -> Self {
        Self {
            function,
            block,
            family,
            egraph: EGraph::new(Shapes { lanes: family.lanes, register_bits: 8 * function.mode.bytes() }),
            leaves: IndexSet::new(),
            loads: HashMap::new(),
            positions: block.ops().into_iter().zip(0..).collect(),
            versions: versions(block),
            ranges: Ranges::default(),
            known: HashMap::new(),
        }
    }

    pub fn add(&mut self, op: &str, children: &[Id]) -> Id {
        self.egraph.add(SymbolLang::new(op, children.to_vec()))
    }

    pub fn number(&mut self, number: impl ToString) -> Id {
        self.add(&number.to_string(), &[])
    }

    pub fn splat(&mut self, number: i64, bits: u32) -> Id {
        let number = self.number(number);
        self.add(&format!("splat.{bits}"), &[number])
    }

    pub fn leaf(&mut self, leaf: Leaf<'m>, suffix: &str) -> Id {
        let number = self.leaves.insert_full(leaf).0;
        self.add(&format!("#{number}{suffix}"), &[])
    }

    fn scalar(&mut self, value: Value<'m>, is_signed: bool) -> Id {
        if let Some(number) = arith::constant_number(value) {
            return if is_signed { self.number(number.signed()) } else { self.number(number.bits()) };
        }
        let (id, range) = (self.leaf(Leaf::Scalar(value, is_signed), ""), self.ranges.of(value));
        self.egraph[id].data.bounds = if is_signed { range.signed() } else { range.unsigned() };
        id
    }

    /// A vector of integers. A condition comes as 0 and -1 in the narrowest lanes.
    pub fn term(&mut self, value: Value<'m>) -> Id {
        let ty = lane_type(value).filter(|&ty| ty != Scalar::I1).unwrap_or(self.family.narrowest);
        self.in_width(value, ty.bits())
    }

    /// `bits` is the value's own width, unless it is a condition.
    fn in_width(&mut self, value: Value<'m>, bits: u32) -> Id {
        if let Some(&known) = self.known.get(&(value, bits)) {
            return known;
        }
        let id = if let Some(&(words, is_dealt)) = self.function.carried.get(&value) {
            let registers = self.leaf(Leaf::Vector(words), &format!(".{bits}"));
            if is_dealt { self.add("shuff", &[registers]) } else { registers }
        } else if let Some(id) =
            value.producer().filter(|op| op.block() == Some(self.block)).and_then(|op| self.op(op, bits))
        {
            id
        } else {
            let own = lane_type(value).filter(|&ty| ty != Scalar::I1).unwrap_or(self.family.narrowest).bits();
            let leaf = self.leaf(Leaf::Vector(value), &format!(".{own}"));
            self.resized(leaf, own, bits, true)
        };
        self.known.insert((value, bits), id);
        id
    }

    pub fn resized(&mut self, id: Id, from: u32, to: u32, is_signed: bool) -> Id {
        let (op, next) = match from.cmp(&to) {
            std::cmp::Ordering::Equal => return id,
            std::cmp::Ordering::Less => (format!("extend.{}", sign(is_signed)), 2 * from),
            std::cmp::Ordering::Greater => ("trunc".into(), from / 2),
        };
        let id = self.add(&format!("{op}.{next}"), &[id]);
        self.resized(id, next, to, is_signed)
    }

    fn op(&mut self, op: Op<'m>, bits: u32) -> Option<Id> {
        let result = op.results().into_iter().exactly_one().ok()?;
        if let Some(scalar) = uniform(result) {
            let scalar = self.scalar(scalar, true);
            return Some(self.add(&format!("splat.{bits}"), &[scalar]));
        }
        match op.name() {
            _ if is_vector_load(op) && lane_type(result) != Some(Scalar::I1) => {
                Some(self.load(op, self.function.addresses.access(op)?, result.ty().element_count(), bits))
            }
            _ if self.function.has_floats && loaded_as_bits(op).is_some() && bits == 32 => {
                let load = loaded_as_bits(op).filter(|load| load.block() == Some(self.block))?;
                Some(self.load(load, self.function.addresses.access(load)?, result.ty().element_count(), bits))
            }
            "vector.shuffle" if lane_type(result) != Some(Scalar::I1) => self.shuffle(op, bits),
            _ if op.operands().is_empty() || op.operands().into_iter().any(|operand| lane_type(operand).is_none()) => {
                None
            }
            _ => ScalarOp::of(op).and_then(|kind| self.arithmetic(kind, op, bits)).or_else(|| self.fixed(op, bits)),
        }
    }

    pub fn lanewise(kind: ScalarOp, bits: u32) -> Option<String> {
        use ScalarOp::*;
        let name = match kind {
            AndI => "and",
            OrI => "or",
            XOrI => "xor",
            AddI => "add",
            SubI => "sub",
            MulI => "mul",
            MaxSI => "max.s",
            MaxUI => "max.u",
            MinSI => "min.s",
            MinUI => "min.u",
            ShLI => "shl",
            ShRSI => "shr.s",
            ShRUI => "shr.u",
            AbsI => "abs",
            Ctlz if bits > 8 => "ctlz",
            CtPop if bits == 16 => "ctpop",
            Select => "select",
            _ => return None,
        };
        Some(format!("{name}.{bits}"))
    }

    fn arithmetic(&mut self, kind: ScalarOp, op: Op<'m>, bits: u32) -> Option<Id> {
        use ScalarOp::*;
        let (from, is_condition) = (lane_type(op.operand(0))?.bits(), lane_type(op.result())? == Scalar::I1);
        Some(match kind {
            ExtSI if from == 1 => self.in_width(op.operand(0), bits),
            ExtUI if from == 1 => {
                let operands = [self.in_width(op.operand(0), bits), self.splat(1, bits), self.splat(0, bits)];
                self.add(&format!("select.{bits}"), &operands)
            }
            TruncI if is_condition => {
                let operands = [self.term(op.operand(0)), self.splat(1, from)];
                let operands = [self.splat(0, from), self.add(&format!("and.{from}"), &operands)];
                let mask = self.add(&format!("sub.{from}"), &operands);
                self.resized(mask, from, bits, true)
            }
            ExtSI | ExtUI | TruncI => {
                let operand = self.term(op.operand(0));
                self.resized(operand, from, bits, kind == ExtSI)
            }
            CmpI(test) => self.compare(test, op, bits),
            PackedMixedBytes | PackedUnsignedBytes => {
                let operands = [self.splat(0, 32), self.term(op.operand(0)), self.term(op.operand(1))];
                self.add(&format!("packed.{}.32", sign(kind == PackedMixedBytes)), &operands)
            }
            _ if is_condition && !matches!(kind, AndI | OrI | XOrI | Select) => return None,
            _ => {
                let (name, mut operands) = (Self::lanewise(kind, bits)?, op.operands());
                if kind == MulI && uniform(operands[0]).is_some() {
                    operands.reverse();
                }
                let operands = operands.into_iter().map(|operand| self.in_width(operand, bits)).collect_vec();
                self.add(&name, &operands)
            }
        })
    }

    fn compare(&mut self, test: IntTest, op: Op<'m>, bits: u32) -> Id {
        use IntTest::*;
        let own = lane_type(op.operand(0)).filter(|&ty| ty != Scalar::I1).map_or(bits, Scalar::bits);
        let mut operands = [0, 1].map(|side| self.in_width(op.operand(side), own));
        if matches!(test, Slt | Ult | Sge | Uge) {
            operands.reverse();
        }
        let name = if matches!(test, Eq | Ne) { "eq".into() } else { format!("gt.{}", sign(test < Ult)) };
        let holds = self.add(&format!("{name}.{own}"), &operands);
        let holds = self.resized(holds, own, bits, true);
        if matches!(test, Ne | Sle | Ule | Sge | Uge) { self.add(&format!("not.{bits}"), &[holds]) } else { holds }
    }

    fn fixed(&mut self, op: Op<'m>, bits: u32) -> Option<Id> {
        if let Some(dot) = Dot::of(op) {
            return Some(self.dot(&dot, bits));
        }
        if let Some(narrow) = SaturatingNarrow::cast(op) {
            let (mut id, from, to) = (self.term(narrow.input()), sign(narrow.from().signed), sign(narrow.to().signed));
            if narrow.from().ty.bits() > 2 * bits {
                id = self.add(&format!("narrow.{from}.{from}.16"), &[id]);
            }
            return Some(self.add(&format!("narrow.{from}.{to}.{bits}"), &[id]));
        }
        if let Some(name) = op.name().strip_prefix("fixed.").filter(|name| name.ends_with("_f32_bits")) {
            let operands = [0, 1].map(|side| self.term(op.operand(side)));
            return self.function.has_floats.then(|| self.add(&format!("{name}.{bits}"), &operands));
        }
        let (name, of) = (op.name().strip_prefix("fixed.")?, Integer::from_attr(op.attr("of")?)?);
        let mut operands = op.operands().into_iter().map(|operand| self.term(operand)).collect_vec();
        if let Some(shift) = RoundingShift::cast(op) {
            operands.extend([self.number(shift.amount()), self.number(shift.amount() - 1)]);
        }
        Some(self.add(&format!("{name}.{}.{bits}", sign(of.signed)), &operands))
    }

    fn dot(&mut self, Dot { sum, products, types }: &Dot<'m>, bits: u32) -> Id {
        let mut sum = self.term(*sum);
        if let Some(weights) = products.iter().map(|product| uniform(product[1])).collect::<Option<Vec<_>>>() {
            let factors =
                products.iter().zip(weights).flat_map(|([x, _], k)| [self.term(*x), self.scalar(k, types[1].signed)]);
            let operands = [sum].into_iter().chain(factors).collect_vec();
            return self.add(&format!("dot{}.{}.{bits}", products.len(), types[0]), &operands);
        }
        if products.len() > 2 && (types[0].ty, bits) == (Scalar::I8, 32) {
            return self.packed(sum, products, types.map(|integer| integer.signed));
        }
        for product in products {
            let own = types[0].ty.bits();
            let [x, y] = [0, 1].map(|side| {
                let factor = self.term(product[side]);
                self.resized(factor, own, bits / 2, types[side].signed)
            });
            let [a, b] = types.map(|integer| sign(integer.signed || own < bits / 2));
            sum = self.add(&format!("product.{a}.{b}.{bits}"), &[sum, x, y]);
        }
        sum
    }

    /// Three or four products of bytes as one of words, which `vrmpy` takes.
    fn packed(&mut self, sum: Id, products: &[[Value<'m>; 2]], is_signed: [bool; 2]) -> Id {
        let [x, y] = [0, 1].map(|side| {
            let mut bytes = products.iter().map(|product| self.term(product[side])).collect_vec();
            // One zero is enough to drop a fourth product, and the other factor then needs no register for it.
            bytes.resize(4, if side == 0 { bytes[2] } else { self.splat(0, 8) });
            self.add("word.32", &bytes)
        });
        match is_signed {
            [false, second] => self.add(&format!("packed.{}.32", sign(second)), &[sum, x, y]),
            [true, false] => self.add("packed.s.32", &[sum, y, x]),
            [true, true] => self.add("packed_signed.32", &[sum, x, y]),
        }
    }
}
