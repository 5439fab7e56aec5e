//! A chunk's loads and stores.
//!
//! Gathers are slow, so an index is analysed as a start plus a constant stride between lanes. A part of it that cannot
//! be analysed, such as a coordinate clamped to an image, is assumed to count up by one from lane to lane. That is
//! tested at run time, with a gather as the fallback.

use itertools::Itertools;
use ropt_dialects::arith::{self, Expr, ScalarOp};
use ropt_dialects::{memref, scf, vector};
use ropt_ir::{Builder, Dense, Number, Op, Result, Scalar, Type, Value};

use super::chunk::{Chunk, Mask, is_vector};
use super::group::store;

/// The largest stride at which loading all elements and shuffling them is faster than a gather.
const MAX_STRIDE: i64 = 16;
/// The number of ops through which an index is analysed.
const MAX_DEPTH: u32 = 8;

/// An index that is `first + lane * stride`, if each of `assumed` counts up by one.
struct Linear<'m> {
    first: Expr<'m>,
    stride: i64,
    assumed: Vec<Value<'m>>,
}

pub(super) fn as_index(value: Expr) -> Expr {
    if value.element() == Scalar::Index { value } else { value.cast(ScalarOp::IndexCast, Scalar::Index) }
}

/// Vectors of one length, end to end and then repeated up to a power of two.
fn concat<'m>(b: Builder<'m>, vectors: &[Value<'m>]) -> Value<'m> {
    vector::concat(b, vectors.iter().copied().cycle().take(vectors.len().next_power_of_two()))
}

impl<'m> Chunk<'_, 'm> {
    pub fn load_lanes(&self, b: Builder<'m>, buffer: Value<'m>, at: Value<'m>, lanes: i64) -> Expr<'m> {
        Expr::new(b, b.op("vector.load").operands(&[buffer, at]).value(Type::Vector(vec![lanes], buffer.element())))
    }

    /// The 32-bit integer that an index is made from, which takes half the registers.
    fn narrow(&self, index: Value<'m>) -> Value<'m> {
        let source = index.produced_by("arith.index_cast").map(|cast| cast.operand(0));
        source.filter(|source| source.element() == Scalar::I32 && self.parts.contains_key(source)).unwrap_or(index)
    }

    fn linear(&self, b: Builder<'m>, value: Value<'m>, depth: u32) -> Linear<'m> {
        let part = self.parts[&value][0];
        if !is_vector(part) {
            return Linear { first: Expr::new(b, part), stride: 0, assumed: Vec::new() };
        }
        let known =
            value.producer().filter(|op| depth < MAX_DEPTH && op.operands().iter().all(|v| self.parts.contains_key(v)));
        known.and_then(|op| self.combine(b, op, depth)).unwrap_or_else(|| Linear {
            first: Expr::new(b, vector::extract(b, part, 0)),
            stride: 1,
            assumed: vec![part],
        })
    }

    fn combine(&self, b: Builder<'m>, op: Op<'m>, depth: u32) -> Option<Linear<'m>> {
        if op.name() == "gpu.thread_id" {
            return Some(Linear {
                first: Expr::new(b, self.first[self.group.plan.axis]),
                stride: 1,
                assumed: Vec::new(),
            });
        }
        let (kind, to) = (ScalarOp::of(op)?, op.result().element());
        let (operand, constant) =
            (|at| self.linear(b, op.operand(at), depth + 1), || arith::constant_number(op.operand(1)));
        let power = || Some(constant()?.bits()).filter(|&shift| shift < 16).map(|shift| 1 << shift);
        let scale = |x: Linear<'m>, stride| Some(Linear { first: x.first.binary(kind, constant()?), stride, ..x });
        // Narrower integers may wrap between two lanes.
        (to.bits() >= 32 && op.operand(0).element().bits() >= to.bits()).then_some(())?;
        match kind {
            ScalarOp::AddI | ScalarOp::SubI => {
                let (x, y) = (operand(0), operand(1));
                let stride =
                    x.stride.checked_add(if kind == ScalarOp::AddI { y.stride } else { y.stride.checked_neg()? })?;
                Some(Linear { first: x.first.binary(kind, y.first), stride, assumed: [x.assumed, y.assumed].concat() })
            }
            ScalarOp::MulI | ScalarOp::ShLI => {
                let (factor, x) = (if kind == ScalarOp::MulI { constant()?.signed() } else { power()? }, operand(0));
                x.stride.checked_mul(factor).and_then(|stride| scale(x, stride))
            }
            // This is the last op of the index, and an index that is in bounds has not wrapped.
            ScalarOp::ShRSI if depth == 0 => {
                let (divisor, x) = (power()?, operand(0));
                Some(x.stride / divisor).filter(|_| x.stride % divisor == 0).and_then(|stride| scale(x, stride))
            }
            ScalarOp::IndexCast | ScalarOp::TruncI => {
                Some(operand(0)).map(|x| Linear { first: x.first.cast(kind, to), ..x })
            }
            _ => None,
        }
    }

    /// Builds `dense` for the case that all lanes are active and a short stride apart, and `scattered` for any other.
    /// With a stride of 1, `dense` must apply the mask itself.
    fn by_stride(
        &self,
        b: Builder<'m>,
        (linear, count, mask): (Linear<'m>, i64, Mask<'m>),
        results: &[Type],
        dense: impl Fn(Expr<'m>, i64) -> Vec<Value<'m>>,
        scattered: impl Fn(Builder<'m>) -> Vec<Value<'m>>,
    ) -> Result<Vec<Value<'m>>> {
        if !(count..=MAX_STRIDE).contains(&linear.stride) {
            return Ok(scattered(b));
        }
        let counts_up =
            |part| (self.widen(b, vector::extract(b, part, 0)) + self.iota(b, part.element())).eq(Expr::new(b, part));
        let first = as_index(linear.first);
        match linear
            .assumed
            .into_iter()
            .map(counts_up)
            .chain(mask.filter(|_| linear.stride > 1))
            .reduce(|all, one| all & one)
        {
            None => Ok(dense(first, linear.stride)),
            all => scf::if_else(self.bits(b, all, None).eq(-1), results, |b, is_dense| {
                Ok(if is_dense { dense(Expr::new(b, first.value()), linear.stride) } else { scattered(b) })
            }),
        }
    }

    /// The address of each part of an element of a private array. The work-items' copies of one element are adjacent.
    fn private(&self, b: Builder<'m>, array: Value<'m>, index: Value<'m>, count: i64) -> Option<Vec<Expr<'m>>> {
        array.produced_by("memref.alloca")?;
        let (start, index) = (Expr::new(b, self.number) * array.ty().element_count(), self.parts[&index][0]);
        let place = |part: i64| match is_vector(index) {
            true => {
                (self.widen(b, start.value()) + start.with(index) + part) * self.lanes
                    + as_index(self.iota(b, Scalar::I32))
            }
            false => (start + start.with(index) + part) * self.lanes,
        };
        Some((0..count).map(place).collect())
    }

    fn all_or(&self, b: Builder<'m>, mask: Mask<'m>) -> Value<'m> {
        mask.unwrap_or_else(|| self.splat(b, Scalar::I1, 1)).value()
    }

    fn gather(&self, b: Builder<'m>, buffer: Value<'m>, indices: Expr<'m>, mask: Mask<'m>) -> Value<'m> {
        let zeros = self.splat(b, buffer.element(), 0).value();
        b.op("vector.gather")
            .operands(&[buffer, arith::index(b, 0), indices.value(), self.all_or(b, mask), zeros])
            .value(zeros.ty())
    }

    fn scatter(&self, b: Builder<'m>, part: Value<'m>, buffer: Value<'m>, indices: Expr<'m>, mask: Mask<'m>) {
        let (mask, values) = (self.all_or(b, mask), self.widen(b, part).value());
        b.op("vector.scatter").operands(&[buffer, arith::index(b, 0), indices.value(), mask, values]).build();
    }

    /// The parts of `count` neighbouring elements.
    pub fn load(
        &self,
        b: Builder<'m>,
        array: Value<'m>,
        index: Value<'m>,
        count: i64,
        mask: Mask<'m>,
    ) -> Result<Vec<Value<'m>>> {
        let (buffer, lanes) = (self.parts[&array][0], self.lanes);
        if let Some(places) = self.private(b, array, index, count) {
            let load = |at: Expr<'m>| match is_vector(at.value()) {
                true => self.gather(b, buffer, at, mask),
                false => self.load_lanes(b, buffer, at.value(), lanes).value(),
            };
            return Ok(places.into_iter().map(load).collect());
        }
        let (index, ty) = (self.narrow(index), Type::Vector(vec![lanes], buffer.element()));
        let (indices, linear) = (self.parts[&index][0], self.linear(b, index, 0));
        if !is_vector(indices) {
            return Ok((0..count)
                .map(|part| memref::load(b, buffer, &[(as_index(linear.first) + part).value()]))
                .collect());
        }
        let pick = |b: Builder<'m>, pieces: &[Value<'m>], position: &dyn Fn(i64, i64) -> i64| {
            let all = concat(b, pieces);
            (0..count)
                .map(|part| vector::shuffle(b, all, all, &(0..lanes).map(|lane| position(lane, part)).collect_vec()))
                .collect()
        };
        let dense = |first: Expr<'m>, stride: i64| {
            if let Some(mask) = mask.filter(|_| stride == 1) {
                let zeros = self.splat(first.builder(), buffer.element(), 0).value();
                let load =
                    first.builder().op("vector.maskedload").operands(&[buffer, first.value(), mask.value(), zeros]);
                return vec![load.value(zeros.ty())];
            }
            // The last vector ends at the last element that is needed, which may be the last of the buffer.
            let (b, start) = (first.builder(), |piece: i64| (piece * lanes).min((lanes - 1) * stride + count - lanes));
            let pieces =
                (0..stride).map(|piece| self.load_lanes(b, buffer, (first + start(piece)).value(), lanes).value());
            pick(b, &pieces.collect_vec(), &|lane, part| {
                let piece = (lane * stride + part) / lanes;
                piece * lanes + lane * stride + part - start(piece)
            })
        };
        let scattered = |b: Builder<'m>| {
            let indices = Expr::new(b, indices);
            if count == 1 {
                return vec![self.gather(b, buffer, indices, mask)];
            }
            // Some lane is active, so the buffer has at least `count` elements.
            let safe = mask.map_or(indices, |mask| indices.with(mask.value()).select(indices, 0));
            let load = |lane| {
                self.load_lanes(b, buffer, as_index(safe.with(vector::extract(b, safe.value(), lane))).value(), count)
            };
            pick(b, &(0..lanes).map(|lane| load(lane).value()).collect_vec(), &|lane, part| lane * count + part)
        };
        self.by_stride(b, (linear, count, mask), &vec![ty; count as usize], dense, scattered)
    }

    pub fn store(
        &self,
        b: Builder<'m>,
        parts: &[Value<'m>],
        array: Value<'m>,
        index: Value<'m>,
        mask: Mask<'m>,
    ) -> Result<()> {
        let (buffer, count) = (self.parts[&array][0], parts.len() as i64);
        if let Some(places) = self.private(b, array, index, count) {
            for (&part, at) in parts.iter().zip(places) {
                match is_vector(at.value()) {
                    true => self.scatter(b, part, buffer, at, mask),
                    false => self.overwrite(b, self.widen(b, part), buffer, at.value(), mask),
                }
            }
            return Ok(());
        }
        let index = self.narrow(index);
        let (indices, linear) = (self.parts[&index][0], self.linear(b, index, 0));
        if !parts.iter().chain([&indices]).copied().any(is_vector) {
            parts
                .iter()
                .zip(0..)
                .for_each(|(&part, at): (_, i64)| store(b, part, buffer, (as_index(linear.first) + at).value()));
            return Ok(());
        }
        let dense = |first: Expr<'m>, stride: i64| {
            let (b, positions) = (first.builder(), 0..self.lanes * stride);
            let all = concat(b, &parts.iter().map(|&part| self.widen(b, part).value()).collect_vec());
            let order =
                positions.clone().map(|at| (at % stride).min(count - 1) * self.lanes + at / stride).collect_vec();
            let interleaved = vector::shuffle(b, all, all, &order);
            if let Some(mask) = mask.filter(|_| stride == 1) {
                b.op("vector.maskedstore").operands(&[buffer, first.value(), mask.value(), interleaved]).build();
            } else if stride == count {
                store(b, interleaved, buffer, first.value());
            } else {
                let used =
                    Dense::new(Scalar::I1, positions.map(|at| Number::int(Scalar::I1, (at % stride < count).into())));
                let used = arith::dense(b, &interleaved.ty().with_element(Scalar::I1), used);
                b.op("vector.maskedstore").operands(&[buffer, first.value(), used, interleaved]).build();
            }
            Vec::new()
        };
        let scattered = |b: Builder<'m>| {
            parts
                .iter()
                .zip(0..)
                .for_each(|(&part, at): (_, i64)| self.scatter(b, part, buffer, self.widen(b, indices) + at, mask));
            Vec::new()
        };
        self.by_stride(b, (linear, count, mask), &[], dense, scattered).map(drop)
    }

    /// Does an atomic update for one active lane after another.
    pub fn atomic(&self, b: Builder<'m>, op: Op<'m>, mask: Mask<'m>) -> Result<Vec<Value<'m>>> {
        let (values, buffer, ty) =
            (self.vector(b, op.operand(0)), self.parts[&op.operand(1)][0], op.result().element());
        let indices =
            self.private(b, op.operand(1), op.operand(2), 1).map_or(self.vector(b, op.operand(2)), |places| {
                if is_vector(places[0].value()) {
                    places[0]
                } else {
                    self.widen(b, places[0].value()) + as_index(self.iota(b, Scalar::I32))
                }
            });
        let bits = self.bits(b, mask, None);
        scf::for_loop(b, arith::index(b, 0)..arith::index(b, self.lanes), &[values.value()], |lane, old| {
            let is_active = ((lane.with(bits.value()) >> lane.resize(bits.element())) & 1).ne(0);
            scf::if_else(is_active, &[values.ty()], |b, is_active| {
                if !is_active {
                    return Ok(old.to_vec());
                }
                let lane = Expr::new(b, lane.value());
                let [value, index] = [values, indices].map(|vector| vector::extract_at(lane, vector.value()));
                let update = b
                    .op(op.name())
                    .operands(&[value, buffer, index])
                    .attr("kind", op.attr("kind").expect("it is required"));
                Ok(vec![vector::insert_at(lane, update.value(ty), old[0])])
            })
        })
    }
}
