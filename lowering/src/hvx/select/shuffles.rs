//! Loads and shuffles as terms: windows on two vectors, and loads at a stride.

use egg::Id;
use itertools::Itertools;
use ropt_ir::{Op, Value};

use super::families::lane_type;
use super::read::{Leaf, Reader};
use crate::hvx::address::{Address, is_vector_load, loaded_as_bits};

/// The largest stride of a load, since all the registers that a strided vector spans are loaded.
const MAX_STRIDE: i64 = 8;

impl<'m> Reader<'_, 'm> {
    /// Lanes of `bits` each, from an address that `op` reads `elements` from.
    pub fn load(&mut self, op: Op<'m>, at: Address<'m>, elements: i64, bits: u32) -> Id {
        let leaf = Leaf::Load(at, self.versions[&op]);
        let (first, most) = self.loads.entry(leaf.clone()).or_insert((op, 0));
        (*first, *most) = (std::cmp::min_by_key(*first, op, |op| self.positions[op]), elements.max(*most));
        self.leaf(leaf, &format!(".{bits}"))
    }

    pub fn slide(&mut self, vectors: [Id; 2], distance: i64, bits: u32) -> Id {
        let distance = self.number(distance);
        self.add(&format!("slide.{bits}"), &[vectors[0], vectors[1], distance])
    }

    pub fn shuffle(&mut self, op: Op<'m>, bits: u32) -> Option<Id> {
        let mask = op.attr("mask")?.as_ints()?;
        let [first, second] = [0, 1].map(|side| op.operand(side));
        let (length, lanes) = (first.ty().element_count(), self.family.lanes);
        let fits = [first, second, op.result()]
            .iter()
            .all(|value| lane_type(*value).is_some() && value.ty().element_count() <= lanes);
        if !fits || mask[0] < 0 || !mask.iter().copied().eq(mask[0]..mask[0] + mask.len() as i64) {
            return self.strided(op, bits);
        }
        let [mut first, second] = [first, second].map(|value| self.term(value));
        if length < lanes {
            // Rotated, so that its last lane meets the second vector's first.
            first = self.slide([first, first], length, bits);
        }
        Some(self.slide([first, second], mask[0] + lanes - length, bits))
    }

    /// Elements of a buffer at a stride. At a stride of 2 or 4, they can be truncated from the lanes of a wider type.
    fn strided(&mut self, op: Op<'m>, bits: u32) -> Option<Id> {
        let count = Some(op.result().ty().element_count()).filter(|count| (2..=self.family.lanes).contains(count))?;
        let sources: Vec<_> = (0..count).map(|lane| self.source(op.result(), lane)).collect::<Option<_>>()?;
        let (load, start) = sources[0].clone();
        let stride = (sources[1].1.index.clone() - start.index.clone()).as_constant()?;
        let is_next = |((op, at), lane): (&(Op, Address<'m>), i64)| {
            *at == start.plus(lane * stride) && self.versions.get(op) == self.versions.get(&load)
        };
        (stride.abs() <= MAX_STRIDE && sources.iter().zip(0..).all(is_next)).then_some(())?;
        if !matches!((stride, bits), (2 | 4, 8) | (2, 16)) {
            return Some(self.picked(load, &start, (0..count).map(|lane| lane * stride).collect(), bits));
        }
        // Reads of neighbouring elements then share one aligned load.
        let is_aligned = self.function.addresses.is_multiple(&start.index.variable_part(), stride);
        let (skipped, wide) =
            (if is_aligned { start.index.offset().rem_euclid(stride) } else { 0 }, bits * stride as u32);
        let mut id = self.load(load, start.plus(-skipped), skipped + (count - 1) * stride + 1, wide);
        if skipped > 0 {
            let amount = self.splat(skipped * i64::from(bits), wide);
            id = self.add(&format!("shr.u.{wide}"), &[id, amount]);
        }
        Some(self.resized(id, wide, bits, false))
    }

    /// The elements at `distances` from `start`, out of whole registers that are aligned if they can be.
    fn picked(&mut self, op: Op<'m>, start: &Address<'m>, distances: Vec<i64>, bits: u32) -> Id {
        let (least, greatest) = distances.iter().copied().minmax().into_option().expect("a vector has lanes");
        let lanes = 8 * self.function.mode.bytes() / i64::from(bits);
        let is_aligned = self.function.addresses.is_multiple(&start.index.variable_part(), lanes);
        let first = least - if is_aligned { (start.index.offset() + least).rem_euclid(lanes) } else { 0 };
        self.load(op, start.plus(first), greatest - first + 1, bits);
        let distances = distances.iter().map(|distance| distance - first).collect();
        self.leaf(Leaf::Picked(start.plus(first), self.versions[&op], distances), &format!(".{bits}"))
    }

    /// The load that a lane comes from through shuffles, and its address.
    fn source(&self, value: Value<'m>, lane: i64) -> Option<(Op<'m>, Address<'m>)> {
        let op = value.producer().filter(|op| op.block() == Some(self.block) && lane_type(value).is_some())?;
        let op = loaded_as_bits(op).filter(|load| self.function.has_floats && load.block() == op.block()).unwrap_or(op);
        if is_vector_load(op) {
            return Some((op, self.function.addresses.access(op)?.plus(lane)));
        }
        let lane = (op.name() == "vector.shuffle").then(|| op.attr("mask"))??.as_ints()?[lane as usize];
        match op.operand(0).ty().element_count() {
            _ if lane < 0 => None,
            length if lane < length => self.source(op.operand(0), lane),
            length => self.source(op.operand(1), lane - length),
        }
    }
}
