//! Scalar replacement: which loads and stores of an innermost loop registers can take the place of.
//!
//! There are four cases. An element that the loop does not move on from, such as a sum, stays in a register for the whole
//! loop. What one iteration stores or gathers, the next may take over. Within an iteration, an element is loaded only
//! once, and only its last store is needed.

use indexmap::IndexSet;
use itertools::{Itertools, iproduct};
use ropt_ir::AffineExpr;

use crate::nests::model::replace_dim;

/// The elements that one load or store touches.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Place {
    pub array: usize,
    /// The position of the first lane.
    pub address: AffineExpr,
    /// The distance between lanes.
    pub stride: i64,
    pub lanes: i64,
}

impl Place {
    /// The same place some iterations of a loop later.
    pub fn after(&self, dim: usize, iterations: i64) -> Self {
        Self { address: replace_dim(&self.address, dim, &(AffineExpr::dim(dim) + iterations)), ..self.clone() }
    }

    /// Whether two places have an element in common. `None` if that depends on the counters.
    fn overlaps(&self, other: &Self) -> Option<bool> {
        if self.array != other.array {
            return Some(false);
        }
        let apart = (other.address.clone() - self.address.clone()).as_constant()?;
        Some(
            iproduct!(0..self.lanes, 0..other.lanes)
                .any(|(own, others)| own * self.stride == apart + others * other.stride),
        )
    }
}

/// A load or a store, in the order of the unrolled body.
pub(super) struct Event {
    pub place: Place,
    pub is_store: bool,
}

pub(super) struct Memory {
    pub events: Vec<Event>,
    /// Whether the marks show that different places never overlap, unless both are only loaded.
    pub are_apart: bool,
}

impl Memory {
    pub fn may_overlap(&self, first: &Place, second: &Place) -> bool {
        first == second || first.overlaps(second).unwrap_or(!self.are_apart)
    }

    pub fn is_stored(&self, place: &Place) -> bool {
        self.events.iter().any(|event| event.is_store && event.place == *place)
    }

    /// The places that can stay in registers while a loop runs.
    pub fn promoted(&self, dim: usize) -> IndexSet<Place> {
        let is_alone = |place: &&Place| {
            let is_stored = self.is_stored(place);
            let others = self.events.iter().filter(|event| event.place != **place && (event.is_store || is_stored));
            others.into_iter().all(|other| !self.may_overlap(place, &other.place))
        };
        let places = self.events.iter().map(|event| &event.place).filter(|place| !place.address.uses(dim));
        places.unique().filter(is_alone).cloned().collect()
    }

    /// The places that an iteration loads, and that the iteration before has stored or gathered.
    pub fn carried(&self, dim: usize, step: i64) -> IndexSet<Place> {
        let (mut held, mut exposed, mut stored) = (IndexSet::new(), IndexSet::new(), Vec::new());
        for Event { place, is_store } in &self.events {
            if *is_store {
                held.retain(|other| !self.may_overlap(place, other));
                stored.push(place);
            } else if !stored.iter().any(|other| self.may_overlap(place, other)) {
                exposed.insert(place.clone());
            }
            held.insert(place.clone());
        }
        exposed.retain(|place| {
            let next = place.after(dim, step);
            next != *place && held.contains(&next) && (place.stride.abs() > 1 || stored.contains(&&next))
        });
        exposed
    }

    /// Whether the store at this position is overwritten before anything could read it from memory.
    pub fn is_overwritten(&self, position: usize) -> bool {
        let place = &self.events[position].place;
        let mut later = self.events[position + 1..].iter().filter(|event| self.may_overlap(place, &event.place));
        later
            .find(|event| event.is_store || event.place != *place)
            .is_some_and(|event| event.is_store && event.place == *place)
    }
}
