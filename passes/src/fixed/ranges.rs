//! The range of each integer value in the IR.

use std::cell::RefCell;
use std::collections::HashMap;

use itertools::Itertools;
use ropt_dialects::arith::{self, Range, ScalarOp};
use ropt_dialects::fixed::Integer;
use ropt_dialects::linalg::Structured;
use ropt_ir::{Scalar, Value};

/// Interval analysis of scalars, and of all lanes of a vector together. Each range is computed when it is first needed.
#[derive(Default)]
pub struct Ranges<'m>(RefCell<HashMap<Value<'m>, Range>>);

impl<'m> Ranges<'m> {
    /// A range that holds the value.
    pub fn of(&self, value: Value<'m>) -> Range {
        if let Some(&known) = self.0.borrow().get(&value) {
            return known;
        }
        let ty = value.ty().element().unwrap_or(Scalar::I64);
        let range = self.derived(value, ty).unwrap_or(Range::any(ty));
        self.0.borrow_mut().insert(value, range);
        range
    }

    fn derived(&self, value: Value<'m>, ty: Scalar) -> Option<Range> {
        let op = value.producer().filter(|_| !ty.is_float())?;
        if let Some(elements) = arith::constant_elements(value) {
            let count = elements.bytes().len() / ty.bytes() as usize;
            return (0..count).map(|position| Range::of(elements.get(position))).reduce(Range::union);
        }
        let operands = || op.operands().into_iter().map(|operand| self.of(operand));
        match op.name() {
            "linalg.index" => {
                let size =
                    *Structured::of(op.parent()?)?.loops.get(usize::try_from(op.attr("dim")?.as_int()?).ok()?)?;
                Some(Range::new(ty, 0, ropt_ir::Interval::below(size).max.into()))
            }
            "vector.broadcast" | "vector.shuffle" => operands().reduce(Range::union),
            _ => Some(ScalarOp::of(op)?.range(&operands().collect_vec(), ty)),
        }
    }
}

/// The narrowest type that holds every value of a range, and the range's bounds in that type.
pub(super) fn narrowest(range: Range) -> Option<(Integer, (i128, i128))> {
    Integer::ALL.into_iter().map(|integer| (integer, integer.read(range))).find(|(integer, ends)| integer.holds(*ends))
}
