//! Addresses as constant offsets from a few registers.
//!
//! A load or store reaches from 8 elements of its own size before its register to 7 after it, or about a thousand for a
//! scalar. Accesses whose addresses differ by constants form a *stream*. The loop carries a register for the first access of
//! each stream, and adds a constant to it for each further *window* that the stream needs.

use std::collections::{HashMap, HashSet};

use indexmap::IndexMap;
use itertools::Itertools;
use ropt_dialects::arith::Expr;
use ropt_dialects::hvx::Mode;
use ropt_dialects::{llvm, memref};
use ropt_ir::{AffineExpr, Builder, Op, Scalar, Value, erase_dead_ops};

use super::emit::opaque;
use super::machine::Class;
use super::unroll::Counted;
use crate::hvx::address::{Address, Addresses, carry_more, may_alias, step};

/// More would leave too few scalar registers.
const MAX_STREAMS: usize = 12;

/// What a load or a store touches.
#[derive(Clone)]
pub(super) struct Access<'m> {
    pub at: Address<'m>,
    count: i64,
    is_store: bool,
}

impl<'m> Access<'m> {
    pub fn of(op: Op<'m>, addresses: &Addresses<'m>) -> Option<Self> {
        let is_store = op.name() == "vector.store";
        let (at, value) = match (op.name(), &op.operands()[..]) {
            ("vector.load", &[buffer, index]) => (Address { buffer, index: addresses.of(index) }, op.result()),
            ("vector.store", &[value, buffer, index]) => (Address { buffer, index: addresses.of(index) }, value),
            ("affine.load", _) => (addresses.access(op)?, op.result()),
            _ => return None,
        };
        Some(Self { at, count: value.ty().element_count(), is_store })
    }

    /// Whether two accesses must keep their order.
    pub fn conflicts(&self, other: &Self) -> bool {
        let distance = (other.at.index.clone() - self.at.index.clone()).as_constant();
        let is_apart =
            self.at.buffer == other.at.buffer && distance.is_some_and(|it| it >= self.count || -it >= other.count);
        (self.is_store || other.is_store) && may_alias(self.at.buffer, other.at.buffer) && !is_apart
    }
}

/// The memory ops of a loop, and the adds that compute its pointers.
#[derive(Default)]
pub(super) struct Pointers<'m> {
    /// An access that is not affine has no entry here.
    pub accesses: HashMap<Op<'m>, Access<'m>>,
    pub classes: HashMap<Op<'m>, Class>,
    pub adds: HashSet<Op<'m>>,
}

/// Replaces the loop by one whose loads and stores go through pointers, where their addresses move by constant steps.
pub(super) fn introduce<'m>(old: Op<'m>, mode: Mode) -> (Op<'m>, Pointers<'m>) {
    let Counted { addresses, start, .. } = Counted::of(old).expect("only such loops are scheduled");
    let counter = addresses.of(old.body().arguments()[0]).as_dim().expect("a counter is a variable");
    let (mut pointers, mut streams) = (Pointers::default(), IndexMap::<_, Vec<Op>>::new());
    for (op, access) in old.body().ops().into_iter().filter_map(|op| Some((op, Access::of(op, &addresses)?))) {
        let Address { buffer, index } = &access.at;
        let moves_evenly = index.stride(counter).is_some()
            && index.used_dims().into_iter().all(|dim| addresses.is_defined_outside(dim, old));
        // An offset counts in the size of the access, so all of a stream's must be multiples of that apart.
        let stream = (*buffer, index.variable_part(), access.count, index.offset().rem_euclid(access.count));
        if moves_evenly && (streams.len() < MAX_STREAMS || streams.contains_key(&stream)) {
            streams.entry(stream).or_default().push(op);
        }
        pointers.accesses.insert(op, access);
    }

    let windows = streams.values().map(|ops| windows(ops, &pointers.accesses)).collect_vec();
    let b = Builder::before(old);
    let first_pointer = |((buffer, variable, ..), windows): (&(Value<'m>, AffineExpr, i64, i64), &Vec<i64>)| {
        let index = variable.substitute(&|dim| if dim == counter { start.clone() } else { AffineExpr::dim(dim) });
        let index = Expr::new(b, addresses.value(b, &(index + windows[0]))).resize(Scalar::I32);
        let address = index * buffer.element().bytes() + memref::address(b, *buffer).resize(Scalar::I32);
        opaque(b, &[address.value()], &[])[0]
    };
    let initial = streams.keys().zip(&windows).map(first_pointer).collect_vec();
    let new = carry_more(old, &initial);

    let (end, carried) = (new.body().terminator().expect("a loop has one"), new.body().arguments());
    let mut next = end.operands();
    let first = next.len() - initial.len();
    for (number, (((buffer, variable, ..), ops), windows)) in streams.into_iter().zip(windows).enumerate() {
        let (own, bytes) = (carried[1 + first + number], buffer.element().bytes());
        let mut bases = HashMap::from([(windows[0], own)]);
        let mut add = |b: Builder<'m>, elements: i64| {
            let sum = (Expr::new(b, own) + elements * bytes).value();
            pointers.adds.extend(sum.producer());
            sum
        };
        for (op, &window) in ops.into_iter().zip(&windows) {
            let (b, access) = (Builder::before(op), pointers.accesses.remove(&op).expect("it has an entry"));
            let base = *bases.entry(window).or_insert_with(|| add(b, window - windows[0]));
            let class = Class::of(op, mode).expect("the loop has only known ops");
            let through_pointer = access_at(op, base, (access.at.index.offset() - window) * bytes);
            pointers.classes.insert(through_pointer, class);
            pointers.accesses.insert(through_pointer, access);
        }
        next[first + number] = add(Builder::before(end), variable.stride(counter).unwrap_or(0) * step(new));
    }
    end.set_operands(&next);
    erase_dead_ops(new);
    (new, pointers)
}

/// For each access of a stream, the offset of the register that it uses.
fn windows<'m>(ops: &[Op<'m>], accesses: &HashMap<Op<'m>, Access<'m>>) -> Vec<i64> {
    let (count, offsets) = (accesses[&ops[0]].count, ops.iter().map(|op| accesses[op].at.index.offset()));
    let reach = if count == 1 { 1000 } else { 8 * count };
    let mut middles: Vec<i64> = Vec::new();
    for offset in offsets.clone().sorted() {
        if middles.last().is_none_or(|middle| offset >= middle + reach) {
            middles.push(offset + reach);
        }
    }
    offsets.map(|offset| middles[middles.partition_point(|middle| middle + reach <= offset)]).collect()
}

/// Replaces a load or a store by one at some bytes from an address.
fn access_at<'m>(op: Op<'m>, address: Value<'m>, bytes: i64) -> Op<'m> {
    let b = Builder::before(op);
    let pointer = llvm::offset_address(b, llvm::to_pointer(b, address), Scalar::I8, bytes as i32);
    let new = match op.name() {
        "vector.store" => b.op("llvm.store").operands(&[op.operand(0), pointer]).build(),
        _ => b.op("llvm.load").operands(&[pointer]).results([op.result().ty()]).build(),
    };
    op.attr("alignment").into_iter().for_each(|alignment| new.set_attr("alignment", alignment));
    op.replace(&new.results());
    new
}
