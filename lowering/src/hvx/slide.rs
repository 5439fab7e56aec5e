//! Gets a stencil's neighbours by shuffling vectors that are already in registers: a sliding window within vectors.
//!
//! A block may compute one expression at several offsets of a few lanes. It need only compute it at the first offset,
//! and for the few lanes after that vector. Every other offset is a shuffle of those two. Value numbering modulo the
//! offset finds such expressions.
//!
//! In a 3×3 box filter, let `c(x)` be the sum of a column, so that the block needs `c(x) + c(x + 1) + c(x + 2)`. The
//! pass computes `c(x)` and two lanes of `c(x + 128)`, and shuffles the other two terms out of them. That replaces
//! unaligned loads by aligned ones, and computes the first stage of a separable filter once instead of once for each
//! tap. [`carry`](super::carry) then reuses `c(x + 128)` in the next iteration.

use std::collections::HashMap;

use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;
use ropt_dialects::arith::{self, ScalarOp};
use ropt_dialects::vector;
use ropt_ir::{Block, Builder, Configurable, Number, Op, Pass, Result, Scalar, Type, Value, erase_dead_ops};

use super::address::{Address, Addresses, versions};

/// Loads that are at most this many elements apart are neighbours. Any register has at least as many lanes.
const MAX_GAP: i64 = 8;
const MAX_REACH: i64 = 16;

#[derive(Default)]
pub(crate) struct Slide;

impl Configurable for Slide {
    const NAME: &'static str = "ropt-hvx-slide";
    const SUMMARY: &'static str =
        "Computes an expression that is needed at neighbouring offsets once, and shuffles the neighbours out of it.";
}

impl Pass for Slide {
    fn run(&self, root: Op) -> Result<()> {
        for block in root.walk().into_iter().flat_map(Op::blocks) {
            let addresses = Addresses::default();
            let stencil = Stencil::of(block, &addresses);
            stencil.chosen().into_iter().for_each(|(_, copies)| stencil.slide(&copies));
        }
        erase_dead_ops(root);
        Ok(())
    }
}

/// What a value computes, whatever its offset.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Expression<'m> {
    Constant(Number),
    Broadcast(Value<'m>),
    /// A load, identified by the address of the first of its neighbours, and by the buffer's version.
    Load(Address<'m>, usize, Type),
    Apply(ScalarOp, Type, Vec<usize>),
}

struct Stencil<'a, 'm> {
    addresses: &'a Addresses<'m>,
    expressions: IndexSet<Expression<'m>>,
    /// The expression of each value, and its offset unless all lanes are equal.
    values: IndexMap<Value<'m>, (usize, Option<i64>)>,
}

impl<'a, 'm> Stencil<'a, 'm> {
    fn of(block: Block<'m>, addresses: &'a Addresses<'m>) -> Self {
        let versions = versions(block);
        let is_integers = |op: &Op| {
            let elements = [Scalar::I1, Scalar::I8, Scalar::I16, Scalar::I32];
            matches!(op.results()[..], [x] if matches!(x.ty(), Type::Vector(lanes, ty) if lanes.len() == 1 && elements.contains(&ty)))
        };
        let uniforms = block
            .ops()
            .into_iter()
            .flat_map(Op::operands)
            .filter_map(Value::producer)
            .filter(|op| op.block() != Some(block) && matches!(op.name(), "arith.constant" | "vector.broadcast"));
        let ops = uniforms.unique().chain(block.ops()).filter(is_integers).collect_vec();
        let loads: HashMap<Op, Address> = ops.iter().filter_map(|&op| Some((op, addresses.access(op)?))).collect();
        let mut firsts: HashMap<Address, Address> = HashMap::new();
        for at in loads.values().sorted_by_key(|at| at.index.offset()) {
            let before = (1..=MAX_GAP).find_map(|gap| firsts.get(&at.plus(-gap)));
            let first = before.filter(|first| at.index.offset() - first.index.offset() <= MAX_REACH).unwrap_or(at);
            firsts.insert(at.clone(), first.clone());
        }

        let mut stencil = Self { addresses, expressions: IndexSet::new(), values: IndexMap::new() };
        for op in ops {
            let found = match (loads.get(&op), versions.get(&op)) {
                (Some(at), Some(&version)) => {
                    let offset = at.index.offset() - firsts[at].index.offset();
                    Some((Expression::Load(firsts[at].clone(), version, op.result().ty()), Some(offset)))
                }
                _ => stencil.computed(op),
            };
            if let Some((expression, offset)) = found {
                stencil.values.insert(op.result(), (stencil.expressions.insert_full(expression).0, offset));
            }
        }
        stencil
    }

    fn computed(&self, op: Op<'m>) -> Option<(Expression<'m>, Option<i64>)> {
        if let Some(number) = arith::constant_number(op.result()) {
            return Some((Expression::Constant(number), None));
        }
        if op.name() == "vector.broadcast" && op.operand(0).ty().shape().is_empty() {
            return Some((Expression::Broadcast(op.operand(0)), None));
        }
        let operands: Vec<_> = op.operands().iter().map(|operand| self.values.get(operand)).collect::<Option<_>>()?;
        let offset = operands.iter().filter_map(|(_, offset)| *offset).all_equal_value().ok()?;
        let operands = operands.iter().map(|(expression, _)| *expression).collect();
        Some((Expression::Apply(ScalarOp::of(op)?, op.result().ty(), operands), Some(offset)))
    }

    /// The largest expressions that occur at several offsets, each with its values in the block's order.
    fn chosen(&self) -> IndexMap<usize, Vec<(Value<'m>, i64)>> {
        let mut copies = IndexMap::<usize, Vec<(Value, i64)>>::new();
        for (&value, &(expression, offset)) in &self.values {
            copies.entry(expression).or_default().extend(offset.map(|offset| (value, offset)));
        }
        // Widening or scaling a vector is about as cheap as sliding it, and can often merge with its user instead.
        let is_worthwhile = |value: Value<'m>| {
            let operands = value.producer().map(Op::operands).unwrap_or_default();
            let varying = operands.iter().filter(|operand| matches!(self.values.get(*operand), Some((_, Some(_)))));
            varying.count() != 1 && value.ty().element() != Some(Scalar::I1)
        };
        copies.retain(|_, copies| !copies.iter().map(|(_, offset)| offset).all_equal() && is_worthwhile(copies[0].0));

        // This goes from users to producers. A value that only a chosen expression uses is computed as a part of that.
        let mut is_inside: HashMap<Value, bool> = HashMap::new();
        let mut chosen = IndexSet::new();
        for (&value, (expression, _)) in self.values.iter().rev() {
            let is_covered =
                |user: Op| user.results().first().is_some_and(|result| is_inside.get(result) == Some(&true));
            let is_needed = !value.users().into_iter().all(is_covered);
            if is_needed && copies.contains_key(expression) {
                chosen.insert(*expression);
            }
            is_inside.insert(value, !is_needed || copies.contains_key(expression));
        }
        copies.retain(|expression, _| chosen.contains(expression));
        // Users go first, so that each is rebuilt from operands that have not yet been changed.
        copies.reverse();
        copies
    }

    fn slide(&self, copies: &[(Value<'m>, i64)]) {
        let ((model, offset), lanes) = (copies[0], copies[0].0.ty().element_count());
        let (first, last) = copies.iter().map(|(_, offset)| *offset).minmax().into_option().expect("there are copies");
        let current = self.moved(model, first - offset, lanes, &mut HashMap::new());
        let next = self.moved(model, first - offset + lanes, last - first, &mut HashMap::new());
        for &(value, offset) in copies {
            let b = Builder::before(value.producer().expect("each value here has one"));
            value.replace_uses(vector::shuffle(
                b,
                current,
                next,
                &(offset - first..offset - first + lanes).collect_vec(),
            ));
        }
    }

    /// What `value` computes, `distance` elements further on and for another number of lanes.
    fn moved(
        &self,
        value: Value<'m>,
        distance: i64,
        lanes: i64,
        known: &mut HashMap<Value<'m>, Value<'m>>,
    ) -> Value<'m> {
        if let Some(&known) = known.get(&value) {
            return known;
        }
        let op = value.producer().expect("each value here has one");
        let (b, ty) = (Builder::before(op), Type::Vector(vec![lanes], value.ty().element().expect("it is a vector")));
        let moved = match &self.expressions[self.values[&value].0] {
            Expression::Constant(number) => arith::splat(b, &ty, *number),
            Expression::Broadcast(scalar) => vector::broadcast(b, *scalar, lanes),
            Expression::Load(..) => {
                self.addresses.load(b, &self.addresses.access(op).expect("it is a load").plus(distance), ty)
            }
            Expression::Apply(..) => {
                let operands = op.operands().into_iter().map(|x| self.moved(x, distance, lanes, known)).collect_vec();
                let copy = b.copy(op);
                copy.set_operands(&operands);
                copy.result().set_type(ty);
                copy.result()
            }
        };
        known.insert(value, moved);
        moved
    }
}
