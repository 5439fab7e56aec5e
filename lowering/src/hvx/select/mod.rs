//! Instruction selection for HVX, by equality saturation.
//!
//! One portable op may need several registers, and one instruction may cover several ops. Also, a widening instruction
//! puts even lanes in one register and odd lanes in another, an order called *dealt*. Restoring the order after each
//! instruction would cost more than the arithmetic. As in Halide's `HexagonOptimize`, the rules write these shuffles
//! out, as `deal` and `shuff`, and then cancel them in pairs.
//!
//! 1. The vector ops of a block are [`read`] into an e-graph, working back from the ops that consume vectors: stores,
//!    reductions, the ends of loops, and ops that have no rule.
//! 2. The [`rules`] add instructions, and the cheapest [`terms`] are extracted.
//! 3. [`write`] splits them into [`registers`].
//!
//! Take `trunc.8(extend.u.16(x) << 1)` on one register of bytes. The extension can be `shuff(vzb(x))`. The shift and
//! the truncation each have a form that starts with `deal`. Since `deal(shuff(y)) = y`, what remains is `vzb`, a
//! `vaslh` for each half, and `vshuffeb`, with no other shuffle.

mod across;
mod families;
mod permute;
mod read;
mod registers;
mod rules;
mod shuffles;
mod terms;
mod write;

use std::collections::HashMap;

use egg::Id;
use indexmap::IndexMap;
use itertools::Itertools;
use ropt_dialects::arith::Expr;
use ropt_dialects::fixed::SumFours;
use ropt_dialects::hvx::Mode;
use ropt_dialects::vector;
use ropt_ir::{Block, Builder, Configurable, Op, Pass, Result, Scalar, Type, Value, erase_dead_ops};

use self::families::{Family, families, lane_type};
use self::read::{Leaf, Reader};
use self::registers::Registers;
use self::write::Writer;
use super::address::{Addresses, is_vector_store};
use super::carried::passed_on;
use crate::Machine;

#[derive(Default)]
pub(crate) struct Select;

impl Configurable for Select {
    const NAME: &'static str = "ropt-hvx-select";
    const SUMMARY: &'static str =
        "Splits integer vectors into registers, and selects `hvx` ops from a rule table in an e-graph.";
}

impl Pass for Select {
    fn run(&self, root: Op) -> Result<()> {
        let mode = super::mode(root)?;
        let has_floats = Machine::of(root)?.has(super::floats::FEATURE);
        for op in root.find("func.func") {
            across::select(op, mode);
            copy_uniforms(op);
            erase_dead_ops(op);
            let blocks = op.walk().into_iter().flat_map(Op::blocks).map(|block| (block, block.ops())).collect_vec();
            let function = Function::new(op, mode, has_floats);
            // Inner blocks go first, so that the outer block sees them as consumers of the values that they read from
            // it.
            blocks.into_iter().rev().try_for_each(|(block, ops)| function.select(block, &ops))?;
            erase_dead_ops(op);
        }
        Ok(())
    }
}

/// Copies a constant or a broadcast for each use, so that it does not tie two vectors to one family or block.
fn copy_uniforms(function: Op) {
    let is_uniform = |op: &Op| match op.name() {
        "vector.broadcast" => op.operand(0).ty().shape().is_empty(),
        name => name == "arith.constant",
    };
    for op in function.walk().into_iter().filter(|op| !op.operands().is_empty()) {
        let own = |value| match Value::producer(value)
            .filter(|producer| is_uniform(producer) && lane_type(value).is_some())
        {
            Some(producer) => Builder::before(op).copy(producer).result(),
            None => value,
        };
        op.set_operands(&op.operands().into_iter().map(own).collect_vec());
    }
}

struct Function<'m> {
    mode: Mode,
    has_floats: bool,
    addresses: Addresses<'m>,
    families: HashMap<Value<'m>, Family>,
    /// For each vector that a loop or a branch passes on as whole registers: those registers, and whether the lanes are
    /// dealt.
    carried: HashMap<Value<'m>, (Value<'m>, bool)>,
    /// The operands that set such vectors, and whether their lanes must be dealt.
    given: HashMap<(Op<'m>, usize), bool>,
}

/// The form in which a consuming op needs one of its operands.
#[derive(Clone, Copy)]
enum Sink {
    Store,
    Registers,
    FirstLane,
    /// The term is the op's result, which is of another family.
    Result,
    Vector,
}

impl<'m> Function<'m> {
    fn new(op: Op<'m>, mode: Mode, has_floats: bool) -> Self {
        let (carried, given) = Default::default();
        let mut function =
            Self { mode, has_floats, addresses: Addresses::default(), families: families(op, mode), carried, given };
        for (defined, given) in op.walk().into_iter().flat_map(passed_on) {
            let Some(element) = lane_type(defined[0]).filter(|&element| element != Scalar::I1) else { continue };
            let family = function.families[&defined[0]];
            // A vector that is wider than its family's narrowest type stays dealt, as the widening instructions leave
            // it.
            let is_dealt = element != family.narrowest;
            function.given.extend(given.into_iter().map(|operand| (operand, is_dealt)));
            defined.into_iter().for_each(|words| function.carry(words, element, family, is_dealt));
        }
        function
    }

    /// Changes the type of `words` to whole registers, and rebuilds the original vector from them for its users.
    fn carry(&mut self, words: Value<'m>, element: Scalar, family: Family, is_dealt: bool) {
        let (lanes, users, count) = (words.ty().element_count(), words.users(), family.registers(element, self.mode));
        words.set_type(Type::Vector(vec![count * self.mode.bytes() / 4], Scalar::I32));
        let registers = Registers::new(
            words.producer().map_or_else(|| Builder::at_start(words.block()), Builder::after),
            self.mode,
        );
        let parts = registers.split(words, count);
        let parts = if is_dealt { registers.shuff(&parts, element.bytes()) } else { parts };
        let vector = registers.to_lanes(registers.join(&parts), element, lanes);
        for user in users {
            user.set_operands(&user.operands().into_iter().map(|x| if x == words { vector } else { x }).collect_vec());
        }
        self.families.insert(vector, family);
        self.carried.insert(vector, (words, is_dealt));
    }

    fn select(&self, block: Block<'m>, ops: &[Op<'m>]) -> Result<()> {
        let mut readers = IndexMap::<Family, (Reader, Vec<(Op, usize, Sink, Id)>)>::new();
        // This goes from the last op back, since an op is known to have no rule only once a user has made it a leaf.
        for &op in ops.iter().rev().filter(|op| op.dialect() != "hvx") {
            let is_leaf = |result: Value<'m>| {
                let is_outside =
                    result.users().iter().any(|user| user.block() != Some(block) || user.dialect() == "hvx");
                is_outside || readers.values().any(|(reader, _)| reader.leaves.contains(&Leaf::Vector(result)))
            };
            let is_term = matches!(op.results()[..], [result] if lane_type(result).is_some() && !is_leaf(result));
            if is_term && op.blocks().is_empty() {
                continue;
            }
            if self.is_only_stored(op) {
                continue;
            }
            for (position, operand) in op.operands().into_iter().enumerate() {
                let operand = self.stored_bits(op, operand).unwrap_or(operand);
                let Some(&family) = self.families.get(&operand) else { continue };
                if operand.ty().element_count() <= family.lanes {
                    let (reader, sinks) =
                        readers.entry(family).or_insert_with(|| (Reader::new(self, block, family), Vec::new()));
                    sinks.extend(self.sink(reader, op, position).map(|(sink, id)| (op, position, sink, id)));
                }
            }
        }
        let mut results = Vec::new();
        for (mut reader, sinks) in readers.into_values() {
            let empty = terms::EGraph::new(terms::Shapes { ..reader.egraph.analysis });
            reader.egraph = terms::saturate(std::mem::replace(&mut reader.egraph, empty), block.parent().context());
            let mut writer = Writer::new(&reader);
            let mut fed = Vec::new();
            for &(op, position, sink, id) in sinks.iter().rev() {
                if !writer.can_write(id) {
                    return Err(op.error("no HVX instructions were found for the operand of this op"));
                }
                writer.registers.b = Builder::before(op);
                let registers = writer.write(id);
                match sink {
                    Sink::Result => results.push((op, registers[0])),
                    _ => fed.extend(self.feed(&writer.registers, &registers, op, position, sink, reader.family)),
                }
            }
            fed.into_iter().for_each(Op::erase);
        }
        // These are replaced last, since any family may have read them.
        results.into_iter().for_each(|(op, register)| op.result().replace_uses(register));
        Ok(())
    }

    /// The integer vector whose bits `op` stores as floats.
    fn stored_bits(&self, op: Op<'m>, operand: Value<'m>) -> Option<Value<'m>> {
        let is_store = self.has_floats && is_vector_store(op) && self.addresses.access(op).is_some();
        let bits = operand.produced_by("arith.bitcast").filter(|_| is_store)?.operand(0);
        (lane_type(bits) == Some(Scalar::I32) && bits.ty().element_count() <= self.families[&bits].lanes)
            .then_some(bits)
    }

    /// Whether `op` is a cast to floats that all its users look through.
    fn is_only_stored(&self, op: Op<'m>) -> bool {
        let looks_through =
            |user: &Op<'m>| user.block() == op.block() && self.stored_bits(*user, op.result()).is_some();
        op.name() == "arith.bitcast" && op.result().users().iter().all(looks_through)
    }

    fn sink(&self, reader: &mut Reader<'_, 'm>, op: Op<'m>, position: usize) -> Option<(Sink, Id)> {
        let (operand, lanes) = (op.operand(position), reader.family.lanes);
        let operand = self.stored_bits(op, operand).unwrap_or(operand);
        let (mut id, element) = (reader.term(operand), lane_type(operand)?);
        if let Some(&is_dealt) = self.given.get(&(op, position)) {
            return Some((Sink::Registers, if is_dealt { reader.add("deal", &[id]) } else { id }));
        }
        if op.name() == SumFours::NAME && [lanes, operand.ty().element_count()] == [self.mode.bytes(); 2] {
            return Some((Sink::Result, reader.add("fours", &[id])));
        }
        if reader.leaves.contains(&Leaf::Vector(operand))
            && !self.carried.contains_key(&operand)
            && !is_vector_store(op)
        {
            return None;
        }
        if element != Scalar::I1 && self.addresses.access(op).is_some() {
            return Some((Sink::Store, id));
        }
        let (count, bits) = (operand.ty().element_count(), element.bits());
        let combiner = vector::reduction_combiner(op).filter(|_| bits > 1 && count.count_ones() == 1 && count <= lanes);
        let Some(combiner) = combiner.and_then(|combiner| Reader::lanewise(combiner, bits)) else {
            return Some((Sink::Vector, id));
        };
        for distance in (0..count.ilog2()).rev().map(|power| 1 << power) {
            let moved = reader.slide([id, id], distance, bits);
            id = reader.add(&combiner, &[id, moved]);
        }
        Some((Sink::FirstLane, id))
    }

    /// Passes `values` to `op`. Returns the op if it is no longer needed.
    fn feed(
        &self,
        registers: &Registers<'m>,
        values: &[Value<'m>],
        op: Op<'m>,
        position: usize,
        sink: Sink,
        family: Family,
    ) -> Option<Op<'m>> {
        let (b, ty) = (registers.b, op.operand(position).ty());
        let (element, count) = (ty.element()?, ty.element_count());
        let new = match sink {
            Sink::Store => {
                let (start, lanes) = (self.addresses.access(op)?, self.mode.bytes() / element.bytes());
                for (skipped, &value) in (0..count).step_by(lanes as usize).zip(values) {
                    self.addresses.store(
                        b,
                        registers.to_lanes(value, element, lanes.min(count - skipped)),
                        &start.plus(skipped),
                    );
                }
                return Some(op);
            }
            Sink::FirstLane => {
                op.result().replace_uses(Expr::new(b, vector::extract(b, values[0], 0)).resize(element).value());
                return None;
            }
            Sink::Registers => registers.join(values),
            Sink::Vector if element == Scalar::I1 => {
                Expr::new(b, registers.to_lanes(registers.join(values), family.narrowest, count)).ne(0).value()
            }
            Sink::Vector | Sink::Result => registers.to_lanes(registers.join(values), element, count),
        };
        let mut operands = op.operands();
        operands[position] = new;
        op.set_operands(&operands);
        None
    }
}
