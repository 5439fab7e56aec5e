//! Vectorises a kernel's ops for one chunk of work-items.
//!
//! Each value becomes a list of *parts*: one for a scalar, and one for each element of a short vector such as a
//! `float4`. A part is a scalar if it is uniform, and otherwise a vector with a lane for each work-item. Code runs only
//! while its mask has an active lane, so a scalar access needs no mask.

use std::collections::HashMap;

use itertools::{Itertools, izip};
use ropt_dialects::arith::{self, Expr};
use ropt_dialects::{memref, scf, vector};
use ropt_ir::{Block, Builder, Number, Op, Result, Scalar, Type, Value};

use super::group::{WorkGroup, store, unflatten};

/// The active work-items. `None` means all of them.
pub(super) type Mask<'m> = Option<Expr<'m>>;

pub(super) struct Chunk<'g, 'm> {
    pub group: &'g WorkGroup<'g, 'm>,
    pub lanes: i64,
    pub number: Value<'m>,
    /// The ids of its first work-item.
    pub first: [Value<'m>; 3],
    pub parts: HashMap<Value<'m>, Vec<Value<'m>>>,
}

pub(super) fn is_vector(part: Value) -> bool {
    matches!(part.ty(), Type::Vector(..))
}

pub(super) fn from_bits(bits: Expr) -> Expr {
    bits.with(vector::bitcast(bits.builder(), vector::broadcast(bits.builder(), bits.value(), 1), Scalar::I1))
}

pub(super) fn both<'m>(b: Builder<'m>, mask: Mask<'m>, condition: Expr<'m>) -> Expr<'m> {
    let condition = Expr::new(b, condition.value());
    mask.map_or(condition, |mask| condition & mask)
}

impl<'g, 'm> Chunk<'g, 'm> {
    pub fn new(group: &'g WorkGroup<'g, 'm>, number: Expr<'m>) -> Self {
        let (plan, mut first) = (group.plan, unflatten(number, group.plan.chunk_grid()));
        first[plan.axis] = (number.with(first[plan.axis]) * plan.lanes).value();
        Self { group, lanes: plan.lanes, number: number.value(), first, parts: HashMap::new() }
    }

    /// 0, 1, 2 and so on.
    pub fn iota(&self, b: Builder<'m>, ty: Scalar) -> Expr<'m> {
        vector::steps(b, ty, self.lanes, 1)
    }

    pub fn splat(&self, b: Builder<'m>, ty: Scalar, value: i64) -> Expr<'m> {
        Expr::new(b, arith::splat(b, &Type::Vector(vec![self.lanes], ty), Number::int(ty, value)))
    }

    pub fn widen(&self, b: Builder<'m>, part: Value<'m>) -> Expr<'m> {
        Expr::new(b, if is_vector(part) { part } else { vector::broadcast(b, part, self.lanes) })
    }

    /// A scalar of the kernel, for each work-item.
    pub fn vector(&self, b: Builder<'m>, value: Value<'m>) -> Expr<'m> {
        self.widen(b, self.parts[&value][0])
    }

    fn thread_ids(&self, b: Builder<'m>) -> Expr<'m> {
        let first = Expr::new(b, self.first[self.group.plan.axis]).resize(Scalar::I32);
        self.widen(b, first.value()) + self.iota(b, Scalar::I32)
    }

    /// The lanes that hold a work-item, if the work-group does not fill its last chunk.
    pub fn real_lanes(&self, b: Builder<'m>) -> Mask<'m> {
        let size = self.group.plan.local[self.group.plan.axis];
        (size % self.lanes != 0).then(|| self.thread_ids(b).lt(size))
    }

    /// An integer with a bit for each lane that is active in both masks.
    pub fn bits(&self, b: Builder<'m>, mask: Mask<'m>, other: Mask<'m>) -> Expr<'m> {
        let mask = other.map(|other| both(b, mask, other)).or(mask).unwrap_or_else(|| self.splat(b, Scalar::I1, 1));
        let ty = Scalar::integer(self.lanes as u32).expect("a mask is as wide as an integer");
        Expr::new(b, vector::extract(b, vector::bitcast(b, mask.value(), ty), 0))
    }

    /// The types of the parts of a value that is loop-carried, the result of a branch, or kept in a slot.
    fn types(&self, value: Value<'m>) -> Vec<Type> {
        let ty = if self.group.plan.is_varying(value) {
            Type::Vector(vec![self.lanes], value.element())
        } else {
            value.element().into()
        };
        vec![ty; value.ty().element_count() as usize]
    }

    /// The parts of `values`, with the types of those of `targets`.
    fn parts_like(&self, b: Builder<'m>, values: &[Value<'m>], targets: &[Value<'m>]) -> Vec<Value<'m>> {
        let parts = izip!(values, targets)
            .flat_map(|(value, &target)| self.parts[value].iter().map(move |&part| (part, target)));
        parts
            .map(|(part, target)| if self.group.plan.is_varying(target) { self.widen(b, part).value() } else { part })
            .collect()
    }

    fn bind(&mut self, targets: &[Value<'m>], parts: &[Value<'m>]) {
        let mut parts = parts.iter().copied();
        for &target in targets {
            self.parts.insert(target, parts.by_ref().take(target.ty().element_count() as usize).collect());
        }
    }

    fn place(&self, b: Builder<'m>, value: Value<'m>) -> Value<'m> {
        if self.group.plan.is_varying(value) { (Expr::new(b, self.number) * self.lanes).value() } else { self.number }
    }

    /// Makes a value from before the last barrier available, by computing it again or loading it from its slot.
    pub fn fetch(&mut self, b: Builder<'m>, value: Value<'m>) {
        if self.parts.contains_key(&value) {
            return;
        }
        let parts = match (self.group.bindings.get(&value), value.producer()) {
            (Some(&bound), _) if is_vector(bound) => {
                (0..bound.ty().element_count()).map(|lane| vector::extract(b, bound, lane)).collect()
            }
            (Some(&bound), _) => vec![bound],
            (_, Some(op)) if self.group.plan.is_recomputable(value) => {
                op.operands().into_iter().for_each(|operand| self.fetch(b, operand));
                return self.op(b, op, None).expect("arithmetic is always possible");
            }
            _ => {
                let load = |slot: Value<'m>| match self.group.plan.is_varying(value) {
                    true => self.load_lanes(b, slot, self.place(b, value), self.lanes),
                    false => Expr::new(b, memref::load(b, slot, &[self.number])),
                };
                self.group.slot(value).into_iter().map(|slot| load(slot).resize(value.element()).value()).collect()
            }
        };
        self.parts.insert(value, parts);
    }

    /// Writes a value to the slot of `target`.
    pub fn spill(&self, b: Builder<'m>, value: Value<'m>, target: Value<'m>, mask: Mask<'m>) {
        for (part, slot) in izip!(self.parts_like(b, &[value], &[target]), self.group.slot(target)) {
            let (part, at) = (Expr::new(b, part).resize(slot.element()), self.place(b, target));
            self.overwrite(b, part, slot, at, mask.filter(|_| is_vector(part.value())));
        }
    }

    /// Stores the active lanes with a load, a select and a store. No other thread may use this memory.
    pub fn overwrite(&self, b: Builder<'m>, part: Expr<'m>, buffer: Value<'m>, at: Value<'m>, mask: Mask<'m>) {
        let kept = |mask: Expr<'m>| Expr::new(b, mask.value()).select(part, self.load_lanes(b, buffer, at, self.lanes));
        store(b, mask.map_or(part, kept).value(), buffer, at);
    }

    pub fn op(&mut self, b: Builder<'m>, op: Op<'m>, mask: Mask<'m>) -> Result<()> {
        let (b, plan, operands) = (b.located(&op.location()), self.group.plan, op.operands());
        let (of, fixed) = (|position: usize| &self.parts[&operands[position]], |name| op.attr(name)?.as_ints());
        let lane = fixed("static_position").and_then(|position| usize::try_from(*position.first()?).ok());
        let parts = match (op.name(), ropt_dialects::gpu::axis(op)) {
            ("gpu.thread_id", Some(dim)) if dim == plan.axis => {
                vec![self.thread_ids(b).cast(arith::ScalarOp::IndexCast, Scalar::Index).value()]
            }
            ("gpu.thread_id", Some(dim)) => vec![self.first[dim]],
            ("gpu.block_id", Some(dim)) => vec![self.group.ids[dim]],
            ("gpu.block_dim", Some(dim)) => vec![arith::index(b, plan.local[dim])],
            ("gpu.grid_dim", Some(dim)) => vec![arith::index(b, plan.groups[dim])],
            ("memref.alloca", _) => {
                self.fetch(b, op.result());
                return Ok(());
            }
            ("memref.load" | "vector.load", _) => {
                self.load(b, operands[0], operands[1], op.result().ty().element_count(), mask)?
            }
            ("memref.store" | "vector.store", _) => {
                self.store(b, of(0), operands[1], operands[2], mask).map(|()| Vec::new())?
            }
            ("memref.atomic_rmw", _) => self.atomic(b, op, mask)?,
            ("cf.assert", _) => {
                let failing = self.bits(b, mask, Some(!self.vector(b, operands[0])));
                let none_fails = failing.eq(0).value();
                b.copy(op).set_operands(&[none_fails]);
                Vec::new()
            }
            ("scf.if", _) => self.if_op(b, op, mask)?,
            ("scf.while", _) => self.while_op(b, op, mask)?,
            ("arith.constant", _) => {
                let elements =
                    arith::constant_elements(op.result()).ok_or_else(|| op.error("this constant cannot be read"))?;
                (0..op.result().ty().element_count() as usize)
                    .map(|lane| arith::constant(b, elements.get(lane)))
                    .collect()
            }
            ("vector.broadcast", _) => {
                of(0).iter().copied().cycle().take(op.result().ty().element_count() as usize).collect()
            }
            ("vector.from_elements", _) => (0..operands.len()).map(|position| of(position)[0]).collect(),
            ("vector.extract", _) if lane.is_some() => lane.map(|lane| of(0)[lane]).into_iter().collect(),
            ("vector.insert", _) if lane.is_some() => {
                of(1).iter().enumerate().map(|(at, &old)| if Some(at) == lane { of(0)[0] } else { old }).collect()
            }
            ("vector.shuffle", _) => {
                let all = [&of(0)[..], of(1)].concat();
                fixed("mask").unwrap_or_default().into_iter().map(|lane| all[lane.max(0) as usize]).collect()
            }
            ("vector.bitcast", _) => self.bitcast(b, of(0), op.result().element()),
            _ if matches!(op.dialect(), "arith" | "math") && op.results().len() == 1 => self.elementwise(b, op),
            (name, _) => return Err(op.error(format!("'{name}' cannot be in a kernel for a CPU"))),
        };
        self.bind(&op.results(), &parts);
        Ok(())
    }

    /// The parts as they are if all are scalars, and otherwise all as vectors.
    fn alike(&self, b: Builder<'m>, parts: &[Value<'m>]) -> Vec<Expr<'m>> {
        let any = parts.iter().copied().any(is_vector);
        parts.iter().map(|&part| if any { self.widen(b, part) } else { Expr::new(b, part) }).collect()
    }

    fn elementwise(&self, b: Builder<'m>, op: Op<'m>) -> Vec<Value<'m>> {
        let part = |lane: usize| {
            let operands =
                op.operands().iter().map(|value| self.parts[value][lane % self.parts[value].len()]).collect_vec();
            let operands = self.alike(b, &operands).into_iter().map(Expr::value).collect_vec();
            let new = op
                .attrs()
                .into_iter()
                .fold(b.op(op.name()).operands(&operands), |new, (name, attr)| new.attr(&name, attr));
            new.value(operands[0].ty().with_element(op.result().element()))
        };
        (0..op.result().ty().element_count() as usize).map(part).collect()
    }

    fn bitcast(&self, b: Builder<'m>, parts: &[Value<'m>], to: Scalar) -> Vec<Value<'m>> {
        let (from, into) = (i64::from(parts[0].element().bits()), i64::from(to.bits()));
        let parts = self.alike(b, parts).into_iter().map(Expr::to_bits).collect_vec();
        let piece = |start: i64| {
            let moved =
                |at: i64| (parts[(at / from) as usize] >> (at % from)).resize_unsigned(to.as_integer()) << (at - start);
            (start..start + into)
                .step_by(from as usize)
                .map(moved)
                .reduce(|low, high| low | high)
                .expect("it has a bit")
        };
        (0..from * parts.len() as i64).step_by(into as usize).map(|start| piece(start).bitcast(to).value()).collect()
    }

    fn block(&mut self, b: Builder<'m>, block: Block<'m>, mask: Mask<'m>) -> Result<()> {
        block.ops().into_iter().dropping_back(1).try_for_each(|op| self.op(b, op, mask))
    }

    fn zeros(&self, b: Builder<'m>, types: &[Type]) -> Vec<Value<'m>> {
        types.iter().map(|ty| arith::splat(b, ty, Number::int(ty.element().expect("it is a number"), 0))).collect()
    }

    fn if_op(&mut self, b: Builder<'m>, op: Op<'m>, mask: Mask<'m>) -> Result<Vec<Value<'m>>> {
        let (blocks, results, condition) = (op.blocks(), op.results(), Expr::new(b, self.parts[&op.operand(0)][0]));
        let types = results.iter().flat_map(|&result| self.types(result)).collect_vec();
        let side = |this: &mut Self, b: Builder<'m>, position: usize, mask: Mask<'m>| {
            let Some(&block) = blocks.get(position) else { return Ok(Vec::new()) };
            this.block(b, block, mask).map(|()| this.parts_like(b, &block.passed(), &results))
        };
        if !is_vector(condition.value()) {
            return scf::if_else(condition, &types, |b, holds| side(self, b, usize::from(!holds), mask));
        }
        let mut sides = Vec::new();
        for (position, condition) in [condition, !condition].into_iter().enumerate() {
            let mask = Some(both(b, mask, condition));
            sides.push(match blocks.get(position).is_some_and(|block| block.ops().len() > 1) {
                true => scf::if_else(self.bits(b, mask, None).ne(0), &types, |b, is_needed| match is_needed {
                    true => side(self, b, position, mask),
                    false => Ok(self.zeros(b, &types)),
                })?,
                false => side(self, b, position, mask)?,
            });
        }
        Ok(izip!(&sides[0], &sides[1])
            .map(|(&yes, &no)| condition.select(condition.with(yes), condition.with(no)).value())
            .collect())
    }

    /// Vectorises an `scf.while`. If lanes may exit at different times, the loop also carries its mask, and the results
    /// of the lanes that have exited.
    fn while_op(&mut self, b: Builder<'m>, op: Op<'m>, mask: Mask<'m>) -> Result<Vec<Value<'m>>> {
        let (parameters, results, passed) = (op.body().arguments(), op.results(), op.body().passed());
        let diverges = self.group.plan.is_varying(passed[0]);
        let mut initial = self.parts_like(b, &op.operands(), &parameters);
        let carried = initial.len();
        initial.extend(self.zeros(b, &results.iter().flat_map(|&result| self.types(result)).collect_vec()));
        let end = initial.len();
        initial.extend(diverges.then(|| mask.unwrap_or_else(|| self.splat(b, Scalar::I1, 1)).value()));

        let new = scf::do_while(b, &initial, &initial);
        let (b, arguments) = (Builder::at_end(new.body()), new.body().arguments());
        let own = arguments.get(end).map(|&mask| Expr::new(b, mask));
        self.bind(&parameters, &arguments);
        self.block(b, op.body(), own.or(mask))?;

        let mut next = self.parts_like(b, &passed[1..], &parameters);
        let latest = izip!(self.parts_like(b, &passed[1..], &results), &arguments[carried..]);
        next.extend(
            latest.map(|(value, &old)| own.map_or(value, |own| own.select(own.with(value), own.with(old)).value())),
        );
        let staying = own.map(|own| own & self.vector(b, passed[0]));
        let again = staying.map_or(self.parts[&passed[0]][0], |_| self.bits(b, staying, None).ne(0).value());
        next.extend(staying.map(Expr::value));
        b.op("scf.condition").operands(&[again]).operands(&next).build();
        Ok(new.results()[carried..end].to_vec())
    }
}
