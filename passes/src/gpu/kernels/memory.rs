//! Loads and stores of single elements, merged into aligned vectors.
//!
//! A load fetches the whole aligned vector that holds its element, and the next load from that vector reuses it. So a
//! template gets wide accesses, and a stencil gets reuse in registers, by asking for neighbouring elements. Asked for
//! the floats at `4t + 1` and `4t + 2`, a thread loads the four from `4t` once, and extracts lanes 1 and 2.

use itertools::Itertools;
use ropt_dialects::arith::{self, ScalarOp};
use ropt_dialects::{gpu, memref, scf, vector};
use ropt_ir::{AffineExpr, Builder, Number, Op, Scalar, Size, Type, Value};

use super::evaluate::Address;
use super::thread::{Guard, Thread, alignment};
use crate::gpu::{VECTOR_BYTES, aligned_width};

/// One element to store.
pub(super) struct Store<'m> {
    pub position: AffineExpr,
    pub value: Value<'m>,
    pub guard: Guard,
}

/// A vector of the lanes. If all are selects on one condition, it is one select, which keeps narrow elements packed.
fn vector_of<'m>(b: Builder<'m>, lanes: &[Value<'m>]) -> Value<'m> {
    let choices: Option<Vec<Op>> = lanes.iter().map(|lane| lane.produced_by("arith.select")).collect();
    match choices.filter(|choices| choices.iter().map(|choice| choice.operand(0)).all_equal()) {
        Some(choices) => {
            let [yes, no] =
                [1, 2].map(|side| vector_of(b, &choices.iter().map(|choice| choice.operand(side)).collect_vec()));
            ScalarOp::Select.build(b, &[choices[0].operand(0), yes, no], yes.ty())
        }
        None => vector::from_elements(b, lanes),
    }
}

impl<'m> Thread<'_, 'm> {
    pub fn shared(&self, length: i64, element: Scalar) -> Value<'m> {
        gpu::add_shared(self.context.op, length, element)
    }

    pub fn barrier(&mut self) {
        gpu::barrier(self.b);
        self.loads.retain(|(buffer, ..), _| !gpu::is_shared(*buffer));
    }

    /// The widest vectors that tile a buffer, and keep `position` in the same lane whatever the variables are.
    fn width(&self, buffer: Value<'m>, position: &AffineExpr) -> i64 {
        let length = match self.context.open_shapes.get(&buffer) {
            Some(shape) => Size::product(shape).known_divisor(),
            None => memref::static_layout(buffer).expect("the other buffers are static").0[0],
        };
        match buffer.element_type().element().expect("a buffer holds scalars") {
            // A vector of booleans would be packed into bits.
            Scalar::I1 => 1,
            element => aligned_width(length | alignment(position), VECTOR_BYTES / element.bytes()),
        }
    }

    /// The address of the first element, if all are one aligned vector under one guard.
    pub fn as_vector(&self, elements: Vec<Address<'m>>) -> Option<Address<'m>> {
        let (Address { buffer, position, guard }, count) = (&elements[0], elements.len() as i64);
        let follows = |(next, lane): (&Address<'m>, i64)| {
            (&next.buffer, &next.guard) == (buffer, guard) && next.position == position.clone() + lane
        };
        let is_aligned = self.width(*buffer, position) >= count && position.offset() % count == 0;
        (is_aligned && elements.iter().zip(0..).all(follows)).then(|| elements.into_iter().next())?
    }

    /// Builds only the loads that `evaluate` needs, so that a later evaluation finds them under way.
    pub fn start_loads<T>(&mut self, evaluate: impl FnOnce(&mut Self) -> T) {
        let before = (self.known.clone(), self.computed.clone());
        evaluate(self);
        (self.known, self.computed) = before;
    }

    /// Loads `width` elements where the guard holds. Elsewhere it loads the first, which needs no branch, if the buffer
    /// is known to have any.
    pub fn load_guarded(&mut self, buffer: Value<'m>, index: Value<'m>, width: i64, guard: &Guard) -> Value<'m> {
        let may_be_empty = self.context.open_shapes.get(&buffer).is_some_and(|shape| !self.is_never_empty(shape));
        let Some(holds) = self.test(guard).filter(|_| may_be_empty) else {
            let index = self.guarded(guard, index, Number::int(Scalar::Index, 0));
            return memref::load_aligned(self.b, buffer, index, width);
        };
        let element = buffer.element_type().element().expect("a buffer holds scalars");
        let ty = if width == 1 { element.into() } else { Type::Vector(vec![width], element) };
        let loaded = scf::if_else(holds, std::slice::from_ref(&ty), |b, holds| match holds {
            true => Ok(vec![memref::load_aligned(b, buffer, index, width)]),
            false => Ok(vec![arith::splat(b, &ty, Number::int(element, 0))]),
        });
        loaded.expect("the branches do not fail")[0]
    }

    /// The element at a position. Where the guard does not hold, the position may be anything, and so is the result.
    pub fn load(&mut self, buffer: Value<'m>, position: AffineExpr, guard: &Guard) -> Value<'m> {
        let position = self.simplified(position);
        let width = self.width(buffer, &position);
        let lane = position.offset().rem_euclid(width);
        let key = (buffer, position - lane, guard.clone());
        if !self.loads.contains_key(&key) {
            let index = self.index(&key.1).value();
            let loaded = self.load_guarded(buffer, index, width, guard);
            self.loads.insert(key.clone(), loaded);
        }
        if width == 1 { self.loads[&key] } else { vector::extract(self.b, self.loads[&key], lane) }
    }

    /// Stores elements, as vectors where consecutive ones are neighbours under the same guard.
    pub fn store(&mut self, buffer: Value<'m>, stores: Vec<Store<'m>>) {
        self.store_at(buffer, stores, |thread, position| thread.index(position).value());
    }

    /// [`Thread::store`] into a buffer whose aligned vectors are rearranged. `index` gives the place of each.
    pub fn store_at(
        &mut self,
        buffer: Value<'m>,
        mut stores: Vec<Store<'m>>,
        index: impl Fn(&mut Self, &AffineExpr) -> Value<'m>,
    ) {
        stores.iter_mut().for_each(|store| store.position = self.simplified(store.position.clone()));
        for (guard, run) in &stores.iter().filter(|store| !store.guard.never_holds()).chunk_by(|store| &store.guard) {
            let (run, mut vectors) = (run.collect_vec(), Vec::new());
            let mut rest = &run[..];
            while let Some(Store { position, .. }) = rest.first() {
                let neighbours =
                    rest.iter().zip(0..).take_while(|(next, lane)| next.position == position.clone() + *lane);
                let most = self.width(buffer, position).min(1 << neighbours.count().ilog2());
                let lanes = rest.split_off(..aligned_width(position.offset(), most) as usize).expect("they are there");
                let value = match lanes {
                    [only] => only.value,
                    _ => vector_of(self.b, &lanes.iter().map(|lane| lane.value).collect_vec()),
                };
                vectors.push((value, index(self, position)));
            }
            let store = |b| vectors.iter().for_each(|&(value, index)| memref::store_aligned(b, value, buffer, index));
            match self.test(guard) {
                Some(holds) => scf::when(holds, store),
                None => store(self.b),
            }
        }
    }
}
