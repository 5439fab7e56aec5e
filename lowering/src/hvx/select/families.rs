//! Finds *families*: sets of vectors that are connected by lane-wise ops, and so must be padded and laid out alike.

use std::collections::HashMap;

use indexmap::IndexSet;
use petgraph::unionfind::UnionFind;
use ropt_dialects::fixed::SumFours;
use ropt_dialects::hvx::Mode;
use ropt_ir::{Op, Scalar, Type, Value};

use crate::hvx::carried::{passed_on, passes_on};

/// The layout that all vectors of a family share.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Family {
    /// A power of two, and enough to fill a register with the narrowest type.
    pub lanes: i64,
    pub narrowest: Scalar,
}

impl Family {
    pub fn registers(self, element: Scalar, mode: Mode) -> i64 {
        self.lanes * element.bytes() / mode.bytes()
    }
}

/// The element type of a vector that HVX registers can hold, which includes `i1`.
pub(super) fn lane_type(value: Value) -> Option<Scalar> {
    match value.ty() {
        Type::Vector(shape, element @ (Scalar::I1 | Scalar::I8 | Scalar::I16 | Scalar::I32)) if shape.len() == 1 => {
            Some(element)
        }
        _ => None,
    }
}

pub(super) fn families(function: Op, mode: Mode) -> HashMap<Value, Family> {
    let mut connections: Vec<Vec<Value>> = Vec::new();
    for op in function.walk() {
        for (defined, given) in passed_on(op) {
            connections.push(defined.into_iter().chain(given.into_iter().map(|(op, at)| op.operand(at))).collect());
        }
        let values = [op.operands(), op.results()].concat();
        match op.name() {
            _ if passes_on(op) || (op.name().ends_with(".yield") && op.parent().is_some_and(passes_on)) => {}
            name if name.starts_with("hvx.") || name == SumFours::NAME => {
                connections.extend(values.into_iter().map(|value| vec![value]))
            }
            _ => connections.push(values),
        }
    }
    connections.iter_mut().for_each(|values| values.retain(|&value| lane_type(value).is_some()));
    let values: IndexSet<Value> = connections.iter().flatten().copied().collect();
    let mut sets = UnionFind::new(values.len());
    for pair in connections.iter().flat_map(|connected| connected.windows(2)) {
        let [a, b] = [0, 1].map(|side| values.get_index_of(&pair[side]).expect("all are listed"));
        sets.union(a, b);
    }
    let mut families = vec![Family { lanes: mode.bytes() / 4, narrowest: Scalar::I32 }; values.len()];
    for (number, &value) in values.iter().enumerate() {
        let family = &mut families[sets.find(number)];
        family.narrowest =
            lane_type(value).filter(|&ty| ty != Scalar::I1).map_or(family.narrowest, |ty| ty.min(family.narrowest));
        // The pieces of a strided load are concatenated into a long vector. It is only shuffled, so it does not set the
        // family's length.
        let is_piece = value.is_used()
            && value.users().iter().all(|user| user.name() == "vector.shuffle")
            && value.produced_by("vector.shuffle").is_some();
        let lanes = if is_piece { 1 } else { (value.ty().element_count() as u64).next_power_of_two() as i64 };
        family.lanes = family.lanes.max(lanes).max(mode.bytes() / family.narrowest.bytes());
    }
    values.iter().enumerate().map(|(number, &value)| (value, families[sets.find(number)])).collect()
}
