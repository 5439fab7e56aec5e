//! `while` and `conditional`.

use itertools::Itertools;
use ropt_dialects::arith::Expr;
use ropt_dialects::{scf, tensor};
use ropt_ir::{Builder, Result, Value};

use super::{Array, Level, Site, ensure, ensure_shapes, retyped, values};
use crate::hlo::ast::{ArrayShape, Computation, Element};

fn only_element<'m>(b: Builder<'m>, array: Array<'m>) -> Expr<'m> {
    Expr::new(b, tensor::extract(b, array.value, &[]))
}

impl<'p, 'm> Site<'p, 'm> {
    /// Inlines a computation whose result must have this instruction's shape.
    fn region(&self, b: Builder<'m>, callee: &'p Computation<'p>, arguments: &[Array<'m>]) -> Result<Vec<Value<'m>>> {
        let results = self.importer.inline(b, callee, arguments, Level::Tensors)?;
        ensure_shapes("the result of the computation", &results, &self.instruction.shape.leaves())?;
        Ok(values(&results))
    }

    pub(super) fn while_loop(&self) -> Result<Vec<Array<'m>>> {
        let (state, condition, body) = (self.operands.concat(), self.callee("condition")?, self.callee("body")?);
        let typed = |values: &[Value<'m>]| retyped(&state, values.iter().copied());
        let holds = |b: Builder<'m>, values: &[Value<'m>]| {
            let results = self.importer.inline(b, condition, &typed(values), Level::Tensors)?;
            ensure_shapes("the condition", &results, &[&ArrayShape { element: Element::PRED, dims: Vec::new() }])?;
            Ok(only_element(b, results[0]).ne(0).value())
        };
        Ok(typed(&scf::while_loop(self.b, &values(&state), holds, |b, values| self.region(b, body, &typed(values)))?))
    }

    pub(super) fn conditional(&self) -> Result<Vec<Array<'m>>> {
        let branches = match self.instruction.attribute("branch_computations") {
            Some(mut names) => names.expect("{").and_then(|()| names.list("}", |name| self.importer.callee(name)))?,
            None => vec![self.callee("true_computation")?, self.callee("false_computation")?],
        };
        ensure(
            !branches.is_empty() && self.operands.len() == branches.len() + 1,
            "expected a selector, and an operand for each branch",
        )?;
        let choice = match self.operands[0][..] {
            [pred] if pred.rank() == 0 && pred.element == Element::PRED => {
                super::scalar::to_pred(only_element(self.b, pred).eq(0)).resize_unsigned(Element::S32.scalar)
            }
            [index] if index.rank() == 0 && index.element == Element::S32 => only_element(self.b, index),
            _ => return Err(ropt_ir::Error::new("the selector must be pred[] or s32[]")),
        };
        // An index out of range takes the last branch.
        let choice = choice.binary(ropt_dialects::arith::ScalarOp::MinUI, branches.len() as i64 - 1);
        let results = self.choose(choice, &branches, 0)?.into_iter().zip(self.instruction.shape.leaves());
        Ok(results.map(|(value, shape)| Array { value, element: shape.element }).collect())
    }

    /// A binary search among `branches`, the first of which has number `first`.
    fn choose(&self, choice: Expr<'m>, branches: &[&'p Computation<'p>], first: usize) -> Result<Vec<Value<'m>>> {
        if let [only] = branches {
            return self.region(choice.builder(), only, &self.operands[first + 1]);
        }
        let (low, high) = branches.split_at(branches.len() / 2);
        let types = self.instruction.shape.leaves().iter().map(|shape| shape.tensor_type()).collect_vec();
        scf::if_else(choice.lt((first + low.len()) as i64), &types, |b, is_low| {
            let choice = Expr::new(b, choice.value());
            if is_low { self.choose(choice, low, first) } else { self.choose(choice, high, first + low.len()) }
        })
    }
}
