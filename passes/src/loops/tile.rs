//! Evaluating a body over one register tile.
//!
//! Each term is built once for each distinct point of the loops that it depends on, and each address is loaded once.
//! That alone makes a matmul's broadcast serve a whole row of the tile, and a stencil's row serve several outputs.

use std::collections::HashMap;

use itertools::{Itertools, izip};
use ropt_dialects::arith::{self, Expr, ScalarOp};
use ropt_dialects::{memref, vector};
use ropt_ir::{AffineExpr, Builder, Scalar, Value};

use super::access::{Access, Place, Source, type_of};
use super::emitter::{Emitter, Position};
use crate::graph::{Body, Term, TermKind, emitted_op};
use crate::schedule::{LaneAccess, lane_stride};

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
    computed: HashMap<(TermKind, Scalar, Vec<Value<'m>>), Value<'m>>,
    broadcasts: HashMap<(Value<'m>, i64), Value<'m>>,
}

impl<'a, 'm> Tile<'a, 'm> {
    pub fn new(emitter: &'a Emitter<'m>, b: Builder<'m>, vectors: &'a Vectors, at: &'a Position) -> Self {
        Self { emitter, b, vectors, at, loaded: HashMap::new(), computed: HashMap::new(), broadcasts: HashMap::new() }
    }

    /// The points as the given loops run, the last fastest.
    pub fn points(&self, dims: &[usize]) -> Vec<Point> {
        let mut points = vec![Point { offsets: vec![0; self.at.counts.len()], lanes: 1 }];
        for &dim in dims {
            let (count, is_vector) = (self.at.counts[dim], self.vectors.dim == Some(dim));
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
        let terms = formula.body.terms();
        let mut is_needed = vec![false; terms.len()];
        wanted.iter().for_each(|&term| is_needed[term] = true);
        for (number, term) in terms.iter().enumerate().rev() {
            term.arguments.iter().for_each(|&argument| is_needed[argument] |= is_needed[number]);
        }
        let (mut values, mut reads): (Vec<Option<Value<'m>>>, _) = (Vec::new(), formula.reads.iter());
        for (term, is_needed, is_fusible) in izip!(terms, is_needed, formula.body.fusible_multiplies()) {
            let source = matches!(term.kind, TermKind::Read(..)).then(|| reads.next().expect("each read has a source"));
            let arguments = term.arguments.iter().filter_map(|&argument| values[argument]).collect_vec();
            values.push(is_needed.then(|| match (&term.kind, source) {
                (_, Some(&Source::Reduced(result))) | (&TermKind::Accumulator(result), _) => running[result],
                (_, Some(source)) => self.read_among(&formula.reads, source, point),
                (TermKind::Index(expr), _) => self.index(expr, point),
                (TermKind::Lookup(operand), _) => self.lookup(formula, *operand, term, &arguments, point.lanes),
                (TermKind::Apply(op), _) if is_fusible => self.multiply_for_add(*op, &arguments, term.ty, point.lanes),
                (TermKind::Apply(op), _) => {
                    self.compute(TermKind::Apply(emitted_op(*op, false)), term.ty, arguments, point.lanes)
                }
                (kind, _) => self.compute(kind.clone(), term.ty, arguments, point.lanes),
            }));
        }
        wanted.iter().map(|&term| self.broadcast(values[term].expect("wanted terms are needed"), point.lanes)).collect()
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

    /// Each add gets a multiply of its own and of its own width, so that it fuses at every point of every tile.
    fn multiply_for_add(&mut self, op: ScalarOp, factors: &[Value<'m>], ty: Scalar, lanes: i64) -> Value<'m> {
        let factors = factors.iter().map(|&factor| self.broadcast(factor, lanes)).collect_vec();
        op.build(self.b, &factors, type_of(ty, lanes))
    }

    fn compute(&mut self, kind: TermKind, ty: Scalar, arguments: Vec<Value<'m>>, lanes: i64) -> Value<'m> {
        let key = (kind, ty, arguments);
        if let Some(&known) = self.computed.get(&key) {
            return known;
        }
        let lanes = if key.2.iter().any(is_vector) { lanes } else { 1 };
        let arguments = key.2.iter().map(|&argument| self.broadcast(argument, lanes)).collect_vec();
        let value = match key.0 {
            TermKind::Apply(op) => op.build(self.b, &arguments, type_of(ty, lanes)),
            TermKind::Constant(number) => arith::constant(self.b, number),
            _ => unreachable!("other terms depend on the point"),
        };
        self.computed.insert(key, value);
        value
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
            self.emitter.value(self.b, &expr.substitute(&|dim| self.at.starts[dim].clone() + offsets[dim]))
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
            coordinates.zip(strides).fold(Expr::index(b, 0), |sum, (at, &stride)| sum + at * stride).value()
        };
        // A row that is picked by data, but read in order, is still one load.
        let runs_along = |argument: &usize| match (&formula.body.terms()[*argument].kind, self.vectors.dim) {
            (TermKind::Index(expr), Some(dim)) => expr.stride(dim) == Some(1),
            _ => false,
        };
        match index.iter().position(is_vector) {
            None => memref::load(b, *buffer, &[address(0)]),
            Some(dim) if dim + 1 == index.len() && runs_along(&term.arguments[dim]) && term.ty != Scalar::I1 => {
                b.op("vector.load").operands(&[*buffer, address(0)]).value(type_of(term.ty, lanes))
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

    /// `reads` are all in bounds at this point.
    fn read_among(&mut self, reads: &[Source<'m>], source: &Source<'m>, point: &Point) -> Value<'m> {
        if let Source::Fill(number) = source {
            return self.compute(TermKind::Constant(*number), number.ty(), Vec::new(), 1);
        }
        let (access, b) = (source.access(), self.b);
        let (element, stride) = (access.element(), self.stride(&access.offset, point));
        let lanes = if stride == Some(0) { 1 } else { point.lanes };
        let address = access.address(self.at, &point.offsets);
        let key = (access.buffer, address.clone(), stride, lanes);
        if let Some(&known) = self.loaded.get(&key).filter(|_| stride.is_some()) {
            return known;
        }
        let counts = self
            .at
            .counts
            .iter()
            .enumerate()
            .map(|(dim, &count)| if self.vectors.dim == Some(dim) { 1 } else { count });
        let value = match LaneAccess::of(&access.offset, stride, lanes, counts) {
            LaneAccess::Uniform => self.emitter.load(b, access.buffer, &address, element.into()),
            // A vector of `i1` is packed into bits in memory, unlike an array of them.
            _ if element == Scalar::I1 => self.gather(access, point),
            LaneAccess::Contiguous => self.emitter.load(b, access.buffer, &address, type_of(element, lanes)),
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
            self.emitter.load(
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
            self.emitter.load(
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

    pub fn write(&self, target: &Source<'m>, point: &Point, value: Value<'m>) {
        let access = target.access();
        let store = |value, lane| {
            self.emitter.store(self.b, value, access.buffer, &access.address(self.at, &self.lane(point, lane)))
        };
        if point.lanes == 1 || (self.stride(&access.offset, point) == Some(1) && access.element() != Scalar::I1) {
            return store(value, 0);
        }
        (0..point.lanes).for_each(|lane| store(vector::extract(self.b, value, lane), lane));
    }
}

fn is_vector(value: &Value) -> bool {
    !value.ty().shape().is_empty()
}
