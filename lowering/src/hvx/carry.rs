//! Keeps in a register what the next iteration of a loop would compute again. This is predictive commoning, which
//! Halide calls loop carry.
//!
//! After [`slide`](super::slide), a stencil computes each stage `f` for the current vector and for the one after it:
//!
//! ```text
//! for x step 128 { a = f(x); b = f(x + 128); use(a, b) }
//! ```
//!
//! Value numbering runs over the body twice, at `x` and at `x + 128`. It finds that the next iteration's `a` is this
//! iteration's `b`, so the loop becomes:
//!
//! ```text
//! a = f(0); for x step 128 { b = f(x + 128); use(a, b); a = b }
//! ```

use std::collections::HashMap;

use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;
use ropt_dialects::arith::{self, Expr};
use ropt_dialects::hvx::{Instruction, Load};
use ropt_dialects::{scf, size};
use ropt_ir::{AffineExpr, Attr, Builder, Configurable, Number, Op, Pass, Result, Scalar, Value, erase_dead_ops};

use super::address::{Address, Addresses, carry_more, is_vector_load, may_write, step};

#[derive(Default)]
pub(crate) struct Carry;

impl Configurable for Carry {
    const NAME: &'static str = "ropt-hvx-carry";
    const SUMMARY: &'static str =
        "Carries registers from one iteration of a loop to the next, which would recompute them.";
}

impl Pass for Carry {
    fn run(&self, root: Op) -> Result<()> {
        for for_loop in root.find("affine.for").into_iter().filter(|op| op.find("affine.for").len() == 1) {
            carry(for_loop);
        }
        erase_dead_ops(root);
        Ok(())
    }
}

/// The key for value numbering. Two values with equal keys are equal.
#[derive(PartialEq, Eq, Hash)]
enum Key<'m> {
    Outside(Value<'m>),
    Load(&'m str, Address<'m>),
    Apply(&'m str, Vec<(String, Attr)>, ropt_ir::Type, Vec<usize>),
}

struct Loop<'m> {
    op: Op<'m>,
    addresses: Addresses<'m>,
    index: usize,
}

fn carry<'m>(op: Op<'m>) -> Option<()> {
    let addresses = Addresses::default();
    let index = addresses.of(op.body().arguments()[0]).as_dim()?;
    let [start] = &addresses.results(op, "lowerBoundMap", 0)?[..] else { return None };
    let for_loop = Loop { op, addresses, index };
    let mut keys = IndexSet::new();
    let [now, next] = [0, step(op)].map(|ahead| for_loop.keys(ahead, &mut keys));
    let computing: HashMap<usize, Value> = now.iter().rev().map(|(&value, &key)| (key, value)).collect();

    // The value of this iteration that `value` will equal in the next. Only results of instructions are carried, since
    // an aligned load is as cheap as the register copy that carrying needs.
    let source = |value: &Value<'m>| Some(*computing.get(next.get(value)?)?).filter(|_| now[value] != next[value]);
    let is_wanted = |value: &&Value<'m>| {
        let is_outermost = value.users().iter().any(|user| user.results().first().and_then(source).is_none());
        is_outermost && value.producer().and_then(Instruction::of).is_some()
    };
    let whole = |&value: &Value<'m>| {
        value.produced_by("hvx.lo").or(value.produced_by("hvx.hi")).map_or(value, |half| half.operand(0))
    };
    let wanted = now.keys().filter(is_wanted).map(whole).unique();
    let carried = wanted.filter_map(|value| Some((value, source(&value)?))).collect_vec();
    (!carried.is_empty()).then(|| for_loop.extend(start, &carried))
}

impl<'m> Loop<'m> {
    fn at(&self, address: Address<'m>, index: &AffineExpr) -> Address<'m> {
        let replace = |dim: usize| if dim == self.index { index.clone() } else { AffineExpr::dim(dim) };
        Address { index: address.index.substitute(&replace), ..address }
    }

    /// The value numbers of all that depends only on memory that the loop does not write, with the loop's index moved
    /// `ahead`.
    fn keys(&self, ahead: i64, keys: &mut IndexSet<Key<'m>>) -> IndexMap<Value<'m>, usize> {
        let (mut known, mut is_written) = (IndexMap::new(), HashMap::new());
        for op in self.op.body().ops().into_iter().filter(|op| op.results().len() == 1) {
            let key = if let Some(address) = self.addresses.access(op) {
                let is_written =
                    *is_written.entry(address.buffer).or_insert_with(|| may_write(self.op, address.buffer));
                let is_plain = op.operands().iter().all(|&operand| self.is_affine(operand));
                (is_plain && !is_written && !is_vector_load(op))
                    .then(|| Key::Load(op.name(), self.at(address, &(AffineExpr::dim(self.index) + ahead))))
            } else {
                let operands = op.operands().into_iter().map(|operand| match operand.block() == self.op.body() {
                    true => known.get(&operand).copied(),
                    false => Some(keys.insert_full(Key::Outside(operand)).0),
                });
                let operands = operands.collect::<Option<_>>().filter(|_| matches!(op.dialect(), "hvx" | "arith"));
                operands.map(|operands| Key::Apply(op.name(), op.attrs(), op.result().ty(), operands))
            };
            known.extend(key.map(|key| (op.result(), keys.insert_full(key).0)));
        }
        known
    }

    /// Whether a value is an affine function of the loop's index and of values from outside.
    fn is_affine(&self, value: Value<'m>) -> bool {
        let is_built_so = |op: Op<'m>| {
            (op.name() == "arith.constant"
                || matches!(op.attr("map"), Some(Attr::Map(_)) if op.name() == "affine.apply"))
                && op.operands().into_iter().all(|operand| self.is_affine(operand))
        };
        value.block() != self.op.body()
            || value == self.op.body().arguments()[0]
            || value.producer().is_some_and(is_built_so)
    }

    /// The first iteration's values, computed before the loop.
    fn initial(&self, values: &[Value<'m>], start: &AffineExpr) -> Vec<Value<'m>> {
        let build = |b: Builder<'m>, may_be_outside: bool| {
            let mut known = HashMap::new();
            let values = values.iter().map(|&value| self.first(b, value, start, &mut known)).collect_vec();
            let loads = known.into_values().filter_map(|copy| copy.produced_by(Load::NAME));
            loads.filter(|_| may_be_outside).for_each(|load| load.set_attr("inside", 0i64));
            values
        };
        let first = self.op.attr("operandSegmentSizes").and_then(|sizes| sizes.as_ints()).map_or(0, |sizes| sizes[0]);
        let (b, ends) = (Builder::before(self.op), self.addresses.results(self.op, "upperBoundMap", first as usize));
        let lengths = ends.map(|ends| ends.into_iter().map(|end| end - start.clone()).collect_vec());
        match lengths {
            Some(lengths) if lengths.iter().all(|length| length.as_constant() > Some(0)) => build(b, false),
            // A buffer of open size may be empty if the loop is, and then has no register to load instead.
            Some(lengths) if size::is_in_open_kernel(self.op) => {
                let tests = lengths.iter().map(|length| Expr::new(b, self.addresses.value(b, length)).gt(0));
                let is_entered = tests.reduce(|all, one| all & one).expect("a loop has an end");
                let types = values.iter().map(|value| value.ty()).collect_vec();
                let initial = scf::if_else(is_entered, &types, |b, is_entered| match is_entered {
                    true => Ok(build(b, false)),
                    false => Ok(types.iter().map(|ty| arith::splat(b, ty, Number::int(Scalar::I32, 0))).collect()),
                });
                initial.expect("the branches do not fail")
            }
            _ => build(b, true),
        }
    }

    /// A copy of the ops that compute a value in the first iteration.
    fn first(
        &self,
        b: Builder<'m>,
        value: Value<'m>,
        start: &AffineExpr,
        known: &mut HashMap<Value<'m>, Value<'m>>,
    ) -> Value<'m> {
        let Some(op) = value.producer().filter(|_| value.block() == self.op.body()) else {
            return if value.block() == self.op.body() { self.addresses.value(b, start) } else { value };
        };
        if let Some(&known) = known.get(&value) {
            return known;
        }
        let operands = op.operands().into_iter().map(|operand| self.first(b, operand, start, known)).collect_vec();
        let copy = b.copy(op);
        copy.set_operands(&operands);
        known.insert(value, copy.result());
        copy.result()
    }

    /// Replaces the loop by one that carries each pair of `carried`: the first value becomes the previous iteration's
    /// second.
    fn extend(&self, start: &AffineExpr, carried: &[(Value<'m>, Value<'m>)]) {
        let body = carry_more(self.op, &self.initial(&carried.iter().map(|pair| pair.0).collect_vec(), start)).body();
        let (end, mut arguments) = (body.terminator().expect("a loop has one"), body.arguments());
        let added = arguments.split_off(arguments.len() - carried.len());
        let own = end.operands().into_iter().dropping_back(carried.len());
        end.set_operands(&own.chain(carried.iter().map(|pair| pair.1)).collect_vec());
        carried.iter().zip(added).for_each(|(pair, argument)| pair.0.replace_uses(argument));
    }
}
