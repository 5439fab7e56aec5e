//! Evaluating a body over one register tile.
//!
//! [`Body::emit`] builds each op once for each distinct list of operands. This module supplies the vector loads, and
//! loads each address once. Together that makes a matmul's broadcast serve a whole row of the tile, and a stencil's row
//! serve several outputs.

use std::collections::HashMap;

use itertools::Itertools;
use ropt_dialects::arith::{self, Expr, ScalarOp};
use ropt_dialects::fixed::{Lookup, MAX_TABLE_BYTES};
use ropt_dialects::{memref, size, vector};
use ropt_ir::{AffineExpr, Builder, Scalar, Size, Type, Value};

use super::access::{Access, Place, Source, type_of};
use super::emitter::{Emitter, Position};
use crate::Target;
use crate::graph::{Body, Term, TermEmitter, TermKind, ValueTable};
use crate::schedule::{LaneAccess, MAX_INTERLEAVED, byte_index, lane_stride};

/// A body with the memory that it reads.
#[derive(Clone)]
pub(super) struct Formula<'a, 'm> {
    pub body: &'a Body,
    /// One for each of the body's reads.
    pub reads: Vec<Source<'m>>,
    /// One for each operand, for lookups.
    pub operands: Vec<Option<Place<'m>>>,
}

/// How a nest uses vectors.
#[derive(Clone)]
pub(super) struct Vectors {
    pub dim: Option<usize>,
    pub lanes: i64,
    /// Whether vectors start at multiples of `lanes`.
    pub aligned: bool,
    /// The full size of each loop.
    pub loops: Vec<i64>,
}

/// One vector or scalar of a register tile.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Point {
    /// From the tile's start, along each loop.
    pub offsets: Vec<i64>,
    pub lanes: i64,
}

/// Builds code for one register tile, in one block. A scalar stands for the same value in every lane.
pub(super) struct Tile<'a, 'm> {
    emitter: &'a Emitter<'m>,
    b: Builder<'m>,
    vectors: &'a Vectors,
    at: &'a Position,
    loaded: HashMap<(Value<'m>, AffineExpr, Option<i64>, i64), Value<'m>>,
    computed: ValueTable<'m>,
    broadcasts: HashMap<(Value<'m>, i64), Value<'m>>,
}

impl<'a, 'm> Tile<'a, 'm> {
    pub fn new(emitter: &'a Emitter<'m>, b: Builder<'m>, vectors: &'a Vectors, at: &'a Position) -> Self {
        let (loaded, computed, broadcasts) = Default::default();
        Self { emitter, b, vectors, at, loaded, computed, broadcasts }
    }

    /// The points as the given loops run, the last fastest.
    pub fn points(&self, dims: &[usize]) -> Vec<Point> {
        let mut points = vec![Point { offsets: vec![0; self.at.len()], lanes: 1 }];
        for &dim in dims {
            let (count, is_vector) = (self.at[dim].count, self.vectors.dim == Some(dim));
            let offsets = (0..count).step_by(if is_vector { self.vectors.lanes as usize } else { 1 });
            let moved = |(mut point, offset): (Point, i64)| {
                point.offsets[dim] = offset;
                point.lanes = if is_vector { self.vectors.lanes.min(count - offset) } else { point.lanes };
                point
            };
            points = points.into_iter().cartesian_product(offsets).map(moved).collect();
        }
        points
    }

    /// The wanted terms at one point, each with the point's lanes. `running` are the accumulators, or in an epilogue
    /// the reduction's results.
    pub fn evaluate(
        &mut self,
        formula: &Formula<'_, 'm>,
        wanted: &[usize],
        point: &Point,
        running: &[Value<'m>],
    ) -> Vec<Value<'m>> {
        let values = formula.body.emit(wanted, running, &mut TileAtPoint { tile: self, formula, point, running });
        values.into_iter().map(|value| self.broadcast(value, point.lanes)).collect()
    }

    pub fn broadcast(&mut self, value: Value<'m>, lanes: i64) -> Value<'m> {
        if lanes == 1 || is_vector(&value) {
            return value;
        }
        *self.broadcasts.entry((value, lanes)).or_insert_with(|| match arith::constant_number(value) {
            Some(number) => arith::splat(self.b, &type_of(number.ty(), lanes), number),
            None => vector::broadcast(self.b, value, lanes),
        })
    }

    /// The offsets of one lane of a point.
    fn lane(&self, point: &Point, lane: i64) -> Vec<i64> {
        point
            .offsets
            .iter()
            .enumerate()
            .map(|(dim, offset)| offset + if self.vectors.dim == Some(dim) { lane } else { 0 })
            .collect()
    }

    fn stride(&self, expr: &AffineExpr, point: &Point) -> Option<i64> {
        match self.vectors.dim.filter(|_| point.lanes > 1) {
            None => Some(0),
            Some(dim) if self.vectors.aligned => lane_stride(expr, dim, self.vectors.lanes, &self.vectors.loops),
            Some(dim) => expr.stride(dim),
        }
    }

    fn index(&mut self, expr: &AffineExpr, point: &Point) -> Value<'m> {
        let value = |lane: i64| {
            let offsets = self.lane(point, lane);
            self.emitter.variables.value(self.b, &expr.substitute(&|dim| self.at[dim].index(offsets[dim])))
        };
        match self.stride(expr, point) {
            Some(0) => value(0),
            Some(stride) => {
                let steps = vector::steps(self.b, Scalar::Index, point.lanes, stride);
                (steps + steps.with(vector::broadcast(self.b, value(0), point.lanes))).value()
            }
            None => vector::from_elements(self.b, &(0..point.lanes).map(value).collect_vec()),
        }
    }

    fn lookup(
        &mut self,
        formula: &Formula<'_, 'm>,
        operand: usize,
        term: &Term,
        index: &[Value<'m>],
        lanes: i64,
    ) -> Value<'m> {
        let Some(Place::Memory { buffer, strides, .. }) = &formula.operands[operand] else {
            panic!("a lookup needs a whole buffer")
        };
        let b = self.b;
        let address = |lane: i64| {
            let coordinates =
                index.iter().map(|&at| Expr::new(b, if is_vector(&at) { vector::extract(b, at, lane) } else { at }));
            let scaled = |(at, &stride): (Expr<'m>, &i64)| match Size(stride).is_open() {
                true => at * at.with(self.emitter.variables.size(stride)),
                false => at * stride,
            };
            coordinates.zip(strides).map(scaled).fold(Expr::index(b, 0), |sum, term| sum + term).value()
        };
        // A row that is picked by data, but read in order, is still one load.
        let runs_along = |argument: &usize| match (&formula.body.terms()[*argument].kind, self.vectors.dim) {
            (TermKind::Index(expr), Some(dim)) => expr.stride(dim) == Some(1),
            _ => false,
        };
        let lacks_gathers = || Target::named_by(buffer.block().parent()).is_some_and(|it| !it.capabilities.gathers);
        let is_static = || buffer.ty().element_count() > 0 && size::open_length(b, *buffer).is_none();
        match index.iter().position(is_vector) {
            None => memref::load(b, *buffer, &[address(0)]),
            Some(dim) if dim + 1 == index.len() && runs_along(&term.arguments[dim]) && term.ty != Scalar::I1 => {
                b.op("vector.load").operands(&[*buffer, address(0)]).value(type_of(term.ty, lanes))
            }
            Some(_) if byte_index(formula.body, term).is_some() && lacks_gathers() && is_static() => {
                let entries = buffer.ty().element_count().min(MAX_TABLE_BYTES);
                let table = self.emitter.variables.load(b, *buffer, &0.into(), Type::Vector(vec![entries], term.ty));
                let source = |cast: Value<'m>| cast.producer().expect("it is a cast").operand(0);
                Lookup::build(b, table, source(source(index[0])), type_of(term.ty, lanes))
            }
            Some(_) => vector::from_elements(
                b,
                &(0..lanes).map(|lane| memref::load(b, *buffer, &[address(lane)])).collect_vec(),
            ),
        }
    }

    pub fn read(&mut self, source: &Source<'m>, point: &Point) -> Value<'m> {
        self.read_among(&[], source, point)
    }

    /// `reads` are the body's other reads. They are in bounds at this point, so a strided load may cover them too.
    fn read_among(&mut self, reads: &[Source<'m>], source: &Source<'m>, point: &Point) -> Value<'m> {
        if let Source::Fill(number) = source {
            return self.computed.constant(self.b, *number);
        }
        let (access, b) = (source.access(), self.b);
        let (element, stride) = (access.element(), self.stride(&access.offset, point));
        let lanes = if stride == Some(0) { 1 } else { point.lanes };
        let address = access.address(self.at, &point.offsets);
        let key = (access.buffer, address.clone(), stride, lanes);
        if let Some(&known) = self.loaded.get(&key).filter(|_| stride.is_some()) {
            return known;
        }
        // The rows of a clamped step need not be neighbours.
        let is_row = |dim: usize| self.vectors.dim != Some(dim) && self.at[dim].units.is_empty();
        let counts = self.at.iter().enumerate().map(|(dim, step)| if is_row(dim) { step.count } else { 1 });
        let value = match LaneAccess::of(&access.offset, stride, lanes, counts) {
            LaneAccess::Uniform => self.emitter.variables.load(b, access.buffer, &address, element.into()),
            // A vector of `i1` is packed into bits in memory, unlike an array of them.
            _ if element == Scalar::I1 => self.gather(access, point),
            LaneAccess::Contiguous => self.emitter.variables.load(b, access.buffer, &address, type_of(element, lanes)),
            LaneAccess::Strided(stride) => {
                self.emitter.load_strided(b, access, &address, (stride, access.channels(reads, stride)), lanes)
            }
            LaneAccess::Transposed(across) if stride.is_some() => self.transpose(access, point, across, stride),
            _ => self.gather(access, point),
        };
        self.loaded.insert(key, value);
        value
    }

    fn gather(&self, access: &Access<'m>, point: &Point) -> Value<'m> {
        let load = |lane| {
            self.emitter.variables.load(
                self.b,
                access.buffer,
                &access.address(self.at, &self.lane(point, lane)),
                access.element().into(),
            )
        };
        vector::from_elements(self.b, &(0..point.lanes).map(load).collect_vec())
    }

    /// Loads the square that holds the point along loop `across`, and keeps all its columns for the points to come.
    fn transpose(&mut self, access: &Access<'m>, point: &Point, across: usize, stride: Option<i64>) -> Value<'m> {
        let (mut corner, lanes) = (point.clone(), point.lanes);
        corner.offsets[across] -= point.offsets[across] % lanes;
        let row = |lane| {
            self.emitter.variables.load(
                self.b,
                access.buffer,
                &access.address(self.at, &self.lane(&corner, lane)),
                type_of(access.element(), lanes),
            )
        };
        let columns = vector::transpose(self.b, &(0..lanes).map(row).collect_vec());
        let first = access.address(self.at, &corner.offsets);
        self.loaded.extend(
            columns
                .iter()
                .zip(0i64..)
                .map(|(&column, at)| ((access.buffer, first.clone() + at, stride, lanes), column)),
        );
        columns[(point.offsets[across] % lanes) as usize]
    }

    /// For a vector that may have been clamped into the step before: the lanes that belong to this step.
    pub fn own_lanes(&self, point: &Point) -> Option<Expr<'m>> {
        let dim = self.vectors.dim.filter(|&dim| self.at[dim].may_overlap && point.lanes > 1)?;
        let step = &self.at[dim];
        let shift = self.emitter.variables.value(self.b, &(step.start.clone() - step.index(point.offsets[dim])));
        Some(self.lanes_from(Expr::new(self.b, shift), point.lanes))
    }

    /// For a vector of a clamped step: the lanes that no vector before it has.
    pub fn new_lanes(&self, point: &Point) -> Option<Expr<'m>> {
        let dim = self.vectors.dim.filter(|&dim| !self.at[dim].units.is_empty())?;
        let (step, offset) = (&self.at[dim], point.offsets[dim]);
        let shift = Some(step.start.clone() + offset - step.index(offset)).filter(|shift| *shift != 0.into())?;
        Some(self.lanes_from(Expr::new(self.b, self.emitter.variables.value(self.b, &shift)), point.lanes))
    }

    fn lanes_from(&self, first: Expr<'m>, lanes: i64) -> Expr<'m> {
        let numbers = vector::steps(self.b, Scalar::I32, lanes, 1);
        numbers.ge(numbers.with(vector::broadcast(self.b, first.resize(Scalar::I32).value(), lanes)))
    }

    /// The stride between the lanes of a target, if it is so short that the tile's other points may fill the gaps.
    pub fn interleaving(&self, target: &Source<'m>, point: &Point) -> Option<i64> {
        let access = Some(target.access()).filter(|access| access.element() != Scalar::I1)?;
        self.stride(&access.offset, point).filter(|stride| (2..=MAX_INTERLEAVED).contains(stride))
    }

    /// Writes several points. Those whose lanes take turns in memory are shuffled together, and stored as one vector.
    pub fn write_interleaved(&self, target: &Source<'m>, points: &[(Point, Value<'m>)]) {
        let access = target.access();
        let key = |point: &Point, shift: i64| (access.address(self.at, &point.offsets) + shift, point.lanes);
        let mut waiting: HashMap<_, _> = points.iter().map(|(point, value)| (key(point, 0), *value)).collect();
        for (point, value) in points {
            let keys = (0..self.interleaving(target, point).unwrap_or(1)).map(|shift| key(point, shift)).collect_vec();
            if keys.len() > 1 && keys.iter().all(|key| waiting.contains_key(key)) {
                let all = vector::concat(self.b, keys.iter().filter_map(|key| waiting.remove(key)));
                let order = (0..point.lanes).cartesian_product(0..keys.len() as i64);
                let order = order.map(|(lane, turn)| turn * point.lanes + lane).collect_vec();
                self.emitter.variables.store(
                    self.b,
                    vector::shuffle(self.b, all, all, &order),
                    access.buffer,
                    &keys[0].0,
                );
            } else if waiting.remove(&keys[0]).is_some() {
                self.write(target, point, *value);
            }
        }
    }

    pub fn write(&self, target: &Source<'m>, point: &Point, value: Value<'m>) {
        let access = target.access();
        let store = |value, lane| {
            self.emitter.variables.store(
                self.b,
                value,
                access.buffer,
                &access.address(self.at, &self.lane(point, lane)),
            )
        };
        if point.lanes == 1 || (self.stride(&access.offset, point) == Some(1) && access.element() != Scalar::I1) {
            return store(value, 0);
        }
        (0..point.lanes).for_each(|lane| store(vector::extract(self.b, value, lane), lane));
    }
}

/// A [`Tile`] while it evaluates a formula at one point.
struct TileAtPoint<'t, 'a, 'm> {
    tile: &'t mut Tile<'a, 'm>,
    formula: &'t Formula<'t, 'm>,
    point: &'t Point,
    running: &'t [Value<'m>],
}

impl<'m> TermEmitter<'m> for TileAtPoint<'_, '_, 'm> {
    fn place(&mut self) -> (Builder<'m>, &mut ValueTable<'m>) {
        (self.tile.b, &mut self.tile.computed)
    }

    fn read(&mut self, number: usize, _: usize, _: &[AffineExpr]) -> Value<'m> {
        match &self.formula.reads[number] {
            Source::Reduced(result) => self.running[*result],
            source => self.tile.read_among(&self.formula.reads, source, self.point),
        }
    }

    fn lookup(&mut self, term: &Term, operand: usize, index: &[Value<'m>]) -> Value<'m> {
        self.tile.lookup(self.formula, operand, term, index, self.point.lanes)
    }

    fn index(&mut self, expr: &AffineExpr) -> Value<'m> {
        self.tile.index(expr, self.point)
    }

    /// An op on scalars stays scalar. A fusible multiply does not, since it can fuse only if it is as wide as its add.
    fn apply(&mut self, op: ScalarOp, arguments: &[Value<'m>], ty: Scalar, is_fusible: bool) -> Value<'m> {
        let lanes = if is_fusible || arguments.iter().any(is_vector) { self.point.lanes } else { 1 };
        let arguments = arguments.iter().map(|&argument| self.tile.broadcast(argument, lanes)).collect_vec();
        op.build(self.tile.b, &arguments, type_of(ty, lanes))
    }
}

fn is_vector(value: &Value) -> bool {
    !value.ty().shape().is_empty()
}
