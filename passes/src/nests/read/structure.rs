//! The walk over the ops: branches, loads and stores.

use itertools::{Itertools, izip};
use ropt_dialects::arith::{self, ScalarOp};
use ropt_ir::{Op, Type, Value};

use super::arrays::reshaped;
use super::{Holder, Reader, Store};
use crate::nests::condition::Condition;
use crate::nests::{Refusal, is_loop, is_parallel_loop};

/// The conditions around an op that are data, each with the value that it has.
type Guards<'a, 'm> = &'a [(Value<'m>, bool)];

/// Whether an op only computes a number from numbers.
pub(in crate::nests) fn is_arithmetic(op: Op) -> bool {
    let is_known = ScalarOp::of(op).is_some()
        || matches!(op.name(), "arith.constant" | "affine.apply" | "affine.min" | "affine.max");
    is_known && op.operands().into_iter().chain(op.results()).all(|value| matches!(value.ty(), Type::Scalar(_)))
}

impl<'m> Reader<'m> {
    pub(super) fn read_ops(&mut self, ops: &[Op<'m>], scope: usize, guards: Guards<'_, 'm>) -> Result<(), Refusal> {
        for &op in ops {
            match op.name() {
                "scf.yield" | "scf.condition" | "scf.reduce" | "affine.yield" | "memref.alloc" | "memref.alloca" => {}
                "memref.dealloc" if self.is_inside(op.operand(0)) => {}
                "memref.load" | "affine.load" => {
                    let holder = Holder {
                        access: self.access(op, false, guards.is_empty(), scope)?,
                        since: self.tick(scope),
                        unless: None,
                    };
                    self.holders.insert(op.result(), vec![holder]);
                }
                "memref.store" | "affine.store" => {
                    let (target, value, at) =
                        (self.access(op, true, guards.is_empty(), scope)?, op.operand(0), self.tick(scope));
                    if guards.is_empty() {
                        self.holders.entry(value).or_default().push(Holder {
                            access: target.clone(),
                            since: at,
                            unless: None,
                        });
                    }
                    self.stores.push(Store { at, target, value, guards: guards.to_vec(), location: op.location() });
                }
                "cf.assert" => {
                    let holds =
                        self.condition(op.operand(0), scope).and_then(|test| test.cases.into_iter().exactly_one().ok());
                    if !holds.is_some_and(|exprs| exprs.into_iter().all(|expr| self.prove(scope, expr))) {
                        return Err(Refusal::new("an index is data, and must be checked"));
                    }
                }
                "scf.if" | "affine.if" => self.read_if(op, scope, guards)?,
                _ if is_loop(op) && !guards.is_empty() => {
                    return Err(Refusal::new("a condition that is not affine decides whether a loop runs"));
                }
                "scf.while" => self.read_do_while(op, scope)?,
                _ if is_parallel_loop(op) => self.read_parallel(op, 0, scope)?,
                _ if is_loop(op) => self.read_for(op, scope)?,
                _ if !guards.is_empty() && arith::is_partial(op) => {
                    return Err(Refusal::new(format!("the data decide whether '{}' may run", op.name())));
                }
                _ if is_arithmetic(op) || reshaped(op).is_some() => {}
                _ if op.operands().iter().chain(&op.results()).any(|value| matches!(value.ty(), Type::Vector(..))) => {
                    return Err(Refusal::new("it computes on vectors"));
                }
                name => return Err(Refusal::new(format!("'{name}' is neither arithmetic nor a load or a store"))),
            }
        }
        Ok(())
    }

    fn read_if(&mut self, op: Op<'m>, scope: usize, guards: Guards<'_, 'm>) -> Result<(), Refusal> {
        let condition = match op.name() {
            "scf.if" => self.condition(op.operand(0), scope),
            _ => {
                op.affine_attr("condition").and_then(|set| self.apply(&set, &op.operands(), scope)).map(Condition::all)
            }
        };
        let has_else = op.blocks().get(1).is_some_and(|block| block.ops().len() > 1) || !op.results().is_empty();
        let conditions = condition.and_then(|condition| {
            let condition = self.simplified(&condition, scope).ok()?;
            let negation =
                if has_else { self.simplified(&condition.not()?, scope).ok()? } else { Condition::constant(false) };
            Some([condition, negation])
        });
        let Some(conditions) = conditions else {
            if op.name() == "affine.if" {
                return Err(Refusal::new("the condition of an 'affine.if' is too complex"));
            }
            // If-conversion: both sides run, and each store keeps the old value unless its side is the one taken.
            for (block, side) in izip!(op.blocks(), [true, false]) {
                self.read_ops(&block.ops(), scope, &[guards, &[(op.operand(0), side)]].concat())?;
            }
            return Ok(());
        };
        let mut ends = Vec::new();
        for (block, condition) in izip!(op.blocks(), conditions) {
            let inner = self.open_if(scope, condition).scope;
            self.read_ops(&block.ops(), inner, guards)?;
            ends.push(block.passed().into_iter().map(|value| (value, self.tick(inner))).collect_vec());
            self.close(inner);
        }
        let after = self.tick(scope);
        self.add_branch_results(op, &ends, after);
        Ok(())
    }
}
