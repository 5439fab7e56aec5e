//! Patterns in the e-graph of a body.

use egg::Id;
use ropt_ir::{Number, Scalar};

use super::{EGraph, apply, constant};
use crate::egraph::patterns::{Binding, Kind, Matchable, Pattern, numeral};

impl Matchable for EGraph {
    type Value = Id;

    const HAS_TENSORS: bool = false;

    fn class(id: Id) -> Id {
        id
    }

    fn element(&self, &class: &Id) -> Scalar {
        self[class].data.ty
    }

    fn shape(&self, _: &Id) -> Vec<i64> {
        Vec::new()
    }

    fn number(&self, &class: &Id) -> Option<Number> {
        self[class].data.constant
    }

    fn are_equal(&self, &first: &Id, &second: &Id) -> bool {
        self.find(first) == self.find(second)
    }

    fn forms(&self, &class: &Id, pattern: &Pattern) -> Vec<Vec<Id>> {
        let (class, op) = (&self[class], pattern.op(self[class].data.ty));
        class.iter().filter(|form| form.op() == op).map(|form| form.arguments.clone()).collect()
    }

    fn build(&mut self, pattern: &Pattern, binding: &Binding<Id>, _: Option<&[i64]>) -> Option<Id> {
        let ty = binding.ty(pattern);
        Some(match &pattern.kind {
            Kind::Variable(variable) => *binding.value(*variable),
            Kind::Number(text) => constant(self, numeral(text, ty)?),
            _ => {
                let arguments: Option<Vec<Id>> =
                    pattern.arguments.iter().map(|it| self.build(it, binding, None)).collect();
                apply(self, pattern.op(ty)?, &arguments?, ty)
            }
        })
    }
}
