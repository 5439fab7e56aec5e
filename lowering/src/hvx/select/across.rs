//! The ops that move data across lanes in ways that no rule describes: interleaving stores, and lookups in tables.
//!
//! They become instructions before the e-graph is built, which then computes their operands as whole registers.

use itertools::Itertools;
use num_integer::div_ceil;
use ropt_dialects::fixed::Lookup;
use ropt_dialects::hvx::Mode;
use ropt_ir::{Builder, Op, Scalar, Value};

use super::families::lane_type;
use super::registers::Registers;
use crate::hvx::address::{Addresses, is_vector_store};

/// As many as the scheduler interleaves.
const MAX_INTERLEAVED: i64 = 8;
/// One `vlutvvb` serves the indices of this many neighbouring entries, and gives zeros for the others.
const ENTRIES_OF_A_STEP: i64 = 32;

pub(super) fn select(function: Op, mode: Mode) {
    for op in function.walk() {
        let registers = || Registers::new(Builder::before(op), mode);
        if let Some(lookup) = Lookup::cast(op) {
            op.replace(&[registers().look_up(lookup.table(), lookup.indices())]);
        } else if let Some(parts) = is_vector_store(op).then(|| interleaved(op.operand(0))).flatten() {
            registers().store_interleaved(op, &parts);
        }
    }
}

/// The vectors whose lanes take turns in `value`.
fn interleaved(value: Value) -> Option<Vec<Value>> {
    value.produced_by("vector.shuffle").filter(|_| lane_type(value).is_some_and(|ty| ty != Scalar::I1))?;
    let count = value.ty().element_count();
    (2..=MAX_INTERLEAVED).filter(|ways| count % ways == 0 && count > *ways).find_map(|ways| {
        let source = |lane: i64| source(value, lane, count / ways);
        let parts: Vec<_> = (0..ways).map(|lane| Some(source(lane)?.0)).collect::<Option<_>>()?;
        (0..count).all(|lane| source(lane) == Some((parts[(lane % ways) as usize], lane / ways))).then_some(parts)
    })
}

/// The vector of `length` lanes that a lane comes from through shuffles, and its position there.
fn source(value: Value, lane: i64, length: i64) -> Option<(Value, i64)> {
    if value.ty().element_count() == length {
        return Some((value, lane));
    }
    let shuffle = value.produced_by("vector.shuffle")?;
    let lane = Some(shuffle.attr("mask")?.as_ints()?[lane as usize]).filter(|&lane| lane >= 0)?;
    match shuffle.operand(0).ty().element_count() {
        first if lane < first => source(shuffle.operand(0), lane, length),
        first => source(shuffle.operand(1), lane - first, length),
    }
}

impl<'m> Registers<'m> {
    fn of(&self, vector: Value<'m>) -> Vec<Value<'m>> {
        let ty = vector.ty();
        let bytes = ty.element_count() * ty.element().map_or(1, Scalar::bytes);
        self.split(vector, div_ceil(bytes, self.mode.bytes()))
    }

    fn look_up(&self, table: Value<'m>, indices: Value<'m>) -> Value<'m> {
        // The instruction reads one half of a register's entries from its even bytes, and the other from the odd ones.
        let entries = self.of(table).into_iter().map(|part| self.one("vshuffb", &[part])).collect_vec();
        let found = self.of(indices).into_iter().map(|indices| {
            let first = self.one("vlutvvbi", &[indices, entries[0], self.constant(0)]);
            (1..div_ceil(table.ty().element_count(), ENTRIES_OF_A_STEP)).fold(first, |found, step| {
                let part = entries[(step * ENTRIES_OF_A_STEP / self.mode.bytes()) as usize];
                self.one("vlutvvb_oracci", &[found, indices, part, self.constant(step)])
            })
        });
        self.to_lanes(self.join(&found.collect_vec()), Scalar::I8, indices.ty().element_count())
    }

    fn store_interleaved(&self, store: Op<'m>, parts: &[Value<'m>]) {
        let addresses = Addresses::default();
        let Some(start) = addresses.access(store) else { return };
        let (element, ways, bytes) = (start.element(), parts.len() as i64, self.mode.bytes());
        let (width, count) = (element.bytes(), store.operand(0).ty().element_count());
        let parts = parts.iter().map(|&part| self.of(part)).collect_vec();
        let interleave = |at: usize| {
            let row = parts.iter().map(|part| part[at]).collect_vec();
            if row.len().is_power_of_two() {
                return self.shuff(&row, width);
            }
            let source = |byte: i64| byte / width % ways * bytes + byte / width / ways * width + byte % width;
            (0..ways * bytes).map(source).collect_vec().chunks(bytes as usize).map(|it| self.pick(&row, it)).collect()
        };
        let lanes = bytes / width;
        for (skipped, register) in (0..count).step_by(lanes as usize).zip((0..parts[0].len()).flat_map(interleave)) {
            addresses.store(self.b, self.to_lanes(register, element, lanes.min(count - skipped)), &start.plus(skipped));
        }
        store.erase();
    }
}
