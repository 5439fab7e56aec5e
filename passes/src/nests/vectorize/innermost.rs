//! The statements of an innermost loop, for all the iterations that run side by side.

use std::collections::HashMap;
use std::ops::Range;

use indexmap::IndexSet;
use itertools::{Itertools, izip};
use ropt_dialects::arith::{self, Expr, ScalarOp};
use ropt_dialects::{affine, memref, scf, vector};
use ropt_ir::{AffineExpr, Builder, Scalar, Type, Value};

use super::lockstep::Lock;
use super::memory::{Event, Memory, Place};
use crate::nests::marks::Carries;
use crate::nests::model::{Access, Nest, Statement, Term, replace_dim};
use crate::nests::write::Writer;

/// One copy of a statement.
struct Instance {
    statement: Statement,
    /// Which of the innermost loop's copies it belongs to. Each of those has its own partial sums.
    partial: usize,
}

pub(super) struct Body<'a, 'm> {
    nest: &'a Nest<'m>,
    copies: Vec<Instance>,
    /// The counter whose iterations are the lanes, and their number.
    lanes: Option<(usize, i64)>,
    inner: Option<Lock>,
    memory: Memory,
    /// Whether every loop that runs in lockstep is free of dependences.
    is_independent: bool,
}

/// The values at hand while one iteration is built.
#[derive(Default)]
struct Registers<'m> {
    /// What is in a register for the whole loop, by place and partial sum.
    promoted: HashMap<(Place, usize), Value<'m>>,
    /// What memory is known to hold.
    loaded: HashMap<Place, Value<'m>>,
    /// The variables that hold the parts of addresses which the loop does not change.
    bases: HashMap<AffineExpr, usize>,
}

impl<'a, 'm> Body<'a, 'm> {
    /// `inner` is the loop that the statements are the body of, unless they stand between loops.
    pub fn new(nest: &'a Nest<'m>, statements: &[&Statement], outer: &[Lock], inner: Option<Lock>) -> Self {
        // The operands of the copies that vary fastest stay in registers, so those should be the fewest.
        let locks = outer.iter().copied().sorted_by_key(|lock| -lock.marks.copies).chain(inner).collect_vec();
        let mut copies = Vec::new();
        for statement in statements {
            for numbers in locks.iter().map(|lock| 0..lock.marks.copies).multi_cartesian_product() {
                let offset = |dim: usize| {
                    izip!(&locks, &numbers)
                        .find(|(lock, _)| lock.dim == dim)
                        .map_or(0, |(lock, copy)| copy * lock.marks.lanes)
                };
                let partial = inner.and(numbers.last()).map_or(0, |&copy| copy as usize);
                copies.push(Instance {
                    statement: statement.substitute(&|dim| AffineExpr::dim(dim) + offset(dim)),
                    partial,
                });
            }
        }
        let lanes = locks.iter().find(|lock| lock.marks.lanes > 1).map(|lock| (lock.dim, lock.marks.lanes));
        // The marks say nothing of two statements in one iteration, nor of a reduction whose target moves.
        let separates = |lock: &Lock| match lock.marks.carries {
            Carries::Nothing => true,
            Carries::Reductions => statements.iter().all(|statement| !statement.target.uses(lock.dim)),
            Carries::Anything => false,
        };
        let memory = Memory { events: Vec::new(), are_apart: statements.len() == 1 && locks.iter().all(separates) };
        let is_independent = locks.iter().all(|lock| lock.marks.carries == Carries::Nothing);
        let mut body = Self { nest, copies, lanes, inner, memory, is_independent };
        let events = body.copies.iter().flat_map(|Instance { statement, .. }| {
            let loads = statement.loads().map(|load| Event { place: body.place(load), is_store: false });
            loads.chain([Event { place: body.place(&statement.target), is_store: true }])
        });
        body.memory.events = events.collect();
        body
    }

    fn place(&self, access: &Access) -> Place {
        let (address, (dim, lanes)) = (self.nest.address(access), self.lanes.unwrap_or((0, 1)));
        let stride = if lanes > 1 { address.stride(dim).expect("a vector's address is linear") } else { 0 };
        Place { array: access.array, address, stride, lanes: if stride == 0 { 1 } else { lanes } }
    }

    /// The sums that several lanes or copies of the loop add to, each with the op that combines their parts. `None` if one
    /// of them cannot be split in parts.
    fn partial_sums(&self) -> Option<HashMap<Place, ScalarOp>> {
        let Some(Lock { dim, .. }) = self.inner.filter(|lock| lock.marks.width() > 1) else {
            return Some(HashMap::new());
        };
        let (promoted, mut sums) = (self.memory.promoted(dim), HashMap::new());
        let statements = || self.copies.iter().map(|copy| &copy.statement);
        for statement in statements().filter(|statement| !self.nest.address(&statement.target).uses(dim)) {
            let (place, op) = (self.place(&statement.target), statement.update()?);
            let is_read = statements().flat_map(Statement::operands).any(|read| self.place(read) == place);
            (promoted.contains(&place) && !is_read && sums.insert(place, op).is_none_or(|other| other == op))
                .then_some(())?;
        }
        Some(sums)
    }

    pub fn is_possible(&self) -> bool {
        self.partial_sums().is_some()
    }

    /// Whether running an iteration twice changes nothing.
    pub fn is_idempotent(&self) -> bool {
        let (stores, loads): (Vec<_>, Vec<_>) = self.memory.events.iter().partition(|event| event.is_store);
        self.is_independent && loads.iter().all(|load| stores.iter().all(|store| store.place.array != load.place.array))
    }

    pub fn run_once(&self, writer: &mut Writer<'_, 'm>, b: Builder<'m>) {
        self.iteration(writer, b, &mut Registers::default(), &HashMap::new());
    }

    pub fn run_loop(&self, writer: &mut Writer<'_, 'm>, range: Range<Expr<'m>>) {
        let Lock { dim, marks } = self.inner.expect("the body is that of a loop");
        let (promoted, carried) = (self.memory.promoted(dim), self.memory.carried(dim, marks.width()));
        let variables = writer.variables.len();
        if promoted.is_empty() && carried.is_empty() {
            self.run_nonempty(writer, range, &promoted, &carried);
        } else {
            // The loads before the loop may be out of range if it is empty.
            scf::when(range.start.lt(range.end), |b| {
                self.run_nonempty(writer, Expr::new(b, range.start.value())..range.end, &promoted, &carried);
            });
        }
        writer.variables.truncate(variables);
    }

    fn run_nonempty(
        &self,
        writer: &mut Writer<'_, 'm>,
        range: Range<Expr<'m>>,
        promoted: &IndexSet<Place>,
        carried: &IndexSet<Place>,
    ) {
        let (Lock { dim, marks }, b) = (self.inner.expect("the body is that of a loop"), range.start.builder());
        let (sums, mut registers) = (self.partial_sums().expect("the body is possible"), Registers::default());
        writer.variables[dim] = range.start.value();
        for Event { place, .. } in &self.memory.events {
            let base = replace_dim(&place.address, dim, &0.into()).variable_part();
            if place.address.stride(dim).is_some() && !base.terms().is_empty() && !registers.bases.contains_key(&base) {
                writer.variables.push(writer.value(b, &base).value());
                registers.bases.insert(base, writer.variables.len() - 1);
            }
        }
        let (mut changing, mut initial) = (Vec::new(), Vec::new());
        for place in promoted {
            let element = self.nest.arrays[place.array].element;
            let parts = match sums.get(place).and_then(|op| op.identity(element)) {
                Some(identity) => vec![arith::splat(b, &self.type_of(element), identity); marks.copies as usize],
                None => vec![self.load(writer, b, place, &registers)],
            };
            for (partial, value) in parts.into_iter().enumerate() {
                registers.promoted.insert((place.clone(), partial), value);
                if self.memory.is_stored(place) {
                    changing.push((place.clone(), partial));
                    initial.push(value);
                }
            }
        }
        initial.extend(carried.iter().map(|place| self.load(writer, b, place, &registers)));

        let op = scf::start_for(range, marks.width(), &initial);
        let (inside, arguments) = (Builder::at_end(op.body()), op.body().arguments());
        writer.variables[dim] = arguments[0];
        registers.promoted.extend(izip!(changing.clone(), arguments[1..].iter().copied()));
        registers.loaded.extend(izip!(carried.clone(), arguments[1 + changing.len()..].iter().copied()));
        self.iteration(writer, inside, &mut registers, &sums);
        let next = carried.iter().map(|place| registers.loaded[&place.after(dim, marks.width())]);
        let next = changing.iter().map(|key| registers.promoted[key]).chain(next).collect_vec();
        inside.op("scf.yield").operands(&next).build();

        for (place, parts) in &izip!(&changing, op.results()).chunk_by(|((place, _), _)| place) {
            let mut parts = parts.map(|(_, part)| Expr::new(b, part));
            let value = match sums.get(place) {
                Some(&op) => {
                    let sum = parts.tree_reduce(|left, right| left.binary(op, right)).expect("there is a part").value();
                    let sum = if marks.lanes > 1 { vector::reduction(b, op, sum) } else { sum };
                    let old = self.load_lanes(writer, b, place, &registers);
                    Expr::new(b, old).binary(op, Expr::new(b, sum)).value()
                }
                None => parts.next().expect("there is a part").value(),
            };
            self.store(writer, b, place, value, &registers);
        }
    }

    fn type_of(&self, element: Scalar) -> Type {
        self.lanes.map_or(element.into(), |(_, lanes)| Type::Vector(vec![lanes], element))
    }

    fn spread(&self, b: Builder<'m>, scalar: Value<'m>) -> Value<'m> {
        self.lanes.map_or(scalar, |(_, lanes)| vector::broadcast(b, scalar, lanes))
    }

    fn iteration(
        &self,
        writer: &Writer<'_, 'm>,
        b: Builder<'m>,
        registers: &mut Registers<'m>,
        sums: &HashMap<Place, ScalarOp>,
    ) {
        let (mut event, mut leaves) = (0, HashMap::new());
        for Instance { statement, partial } in &self.copies {
            let key = |place: &Place| (place.clone(), if sums.contains_key(place) { *partial } else { 0 });
            let leaf = |term: &Term| {
                let Term::Load(access) = term else {
                    return *leaves.entry(term.clone()).or_insert_with(|| self.leaf(writer, b, term));
                };
                let place = self.place(access);
                let known = registers.promoted.get(&key(&place)).or(registers.loaded.get(&place)).copied();
                let value = known.unwrap_or_else(|| self.load(writer, b, &place, registers));
                registers.loaded.insert(place, value);
                value
            };
            // LLVM merges the ops that several copies have in common, once the multiplies have fused.
            let value = statement.evaluate(leaf, |op, ty, operands| op.build(b, &operands, self.type_of(ty)));
            let place = self.place(&statement.target);
            event += statement.loads().count();
            match registers.promoted.get_mut(&key(&place)) {
                Some(register) => *register = value,
                None if self.memory.is_overwritten(event) => {}
                None => self.store(writer, b, &place, value, registers),
            }
            registers.loaded.retain(|other, _| !self.memory.may_overlap(&place, other));
            registers.loaded.insert(place, value);
            event += 1;
        }
    }

    fn leaf(&self, writer: &Writer<'_, 'm>, b: Builder<'m>, term: &Term) -> Value<'m> {
        match term {
            Term::Number(number) => arith::splat(b, &self.type_of(number.ty()), *number),
            Term::Invariant(position) => self.spread(b, self.nest.invariants[*position]),
            Term::Index(expr) => {
                let first = Expr::new(b, self.spread(b, writer.value(b, expr).value()));
                let steps =
                    |(dim, lanes)| vector::steps(b, Scalar::Index, lanes, expr.stride(dim).expect("it is linear"));
                self.lanes.map_or(first, |lanes| first + steps(lanes)).value()
            }
            Term::Load(_) | Term::Op(..) => unreachable!("these are no leaves"),
        }
    }

    /// The position of one lane of a place.
    fn position(
        &self,
        writer: &Writer<'_, 'm>,
        b: Builder<'m>,
        place: &Place,
        lane: i64,
        registers: &Registers<'m>,
    ) -> Value<'m> {
        let mut address = place.address.clone() + lane * place.stride;
        if let Some(Lock { dim, .. }) = self.inner.filter(|lock| address.stride(lock.dim).is_some()) {
            let base = replace_dim(&address, dim, &0.into()).variable_part();
            if let Some(&variable) = registers.bases.get(&base) {
                address = address - base + AffineExpr::dim(variable);
            }
        }
        affine::apply(b, &address, &writer.variables)
    }

    /// A place's value in all lanes.
    fn load(&self, writer: &Writer<'_, 'm>, b: Builder<'m>, place: &Place, registers: &Registers<'m>) -> Value<'m> {
        let own = self.load_lanes(writer, b, place, registers);
        if place.lanes == 1 { self.spread(b, own) } else { own }
    }

    /// A scalar, if all lanes have the same place.
    fn load_lanes(
        &self,
        writer: &Writer<'_, 'm>,
        b: Builder<'m>,
        place: &Place,
        registers: &Registers<'m>,
    ) -> Value<'m> {
        let (buffer, position) =
            (writer.buffer(place.array), |lane: i64| self.position(writer, b, place, lane, registers));
        let whole =
            |first: i64| b.op("vector.load").operands(&[buffer, position(first)]).value(self.type_of(buffer.element()));
        match place.stride {
            0 => memref::load(b, buffer, &[position(0)]),
            1 => whole(0),
            -1 => reversed(b, whole(place.lanes - 1)),
            _ => vector::from_elements(
                b,
                &(0..place.lanes).map(|lane| memref::load(b, buffer, &[position(lane)])).collect_vec(),
            ),
        }
    }

    fn store(
        &self,
        writer: &Writer<'_, 'm>,
        b: Builder<'m>,
        place: &Place,
        value: Value<'m>,
        registers: &Registers<'m>,
    ) {
        let (buffer, position) =
            (writer.buffer(place.array), |lane: i64| self.position(writer, b, place, lane, registers));
        let whole =
            |value: Value<'m>, first: i64| _ = b.op("vector.store").operands(&[value, buffer, position(first)]).build();
        match (place.stride, value.ty()) {
            (_, Type::Scalar(_)) => memref::store(b, value, buffer, &[position(0)]),
            (1, _) => whole(value, 0),
            (-1, _) => whole(reversed(b, value), place.lanes - 1),
            (_, ty) => {
                let lanes = 0..ty.element_count();
                lanes.for_each(|lane| memref::store(b, vector::extract(b, value, lane), buffer, &[position(lane)]));
            }
        }
    }
}

fn reversed<'m>(b: Builder<'m>, lanes: Value<'m>) -> Value<'m> {
    vector::shuffle(b, lanes, lanes, &(0..lanes.ty().element_count()).rev().collect_vec())
}
