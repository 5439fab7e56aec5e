//! Checking a declared op against its definition. MLIR's verifier calls the structure's check before it looks at the
//! op's regions, and the rest after.

use itertools::Itertools;

use crate::bridge::bridge_is_callable;
use crate::{Arity, Attr, Op, OpDefinition, Trait, Type, Value};

type Verdict = Result<(), String>;

fn require(holds: bool, problem: impl FnOnce() -> String) -> Verdict {
    if holds { Ok(()) } else { Err(problem()) }
}

fn types(values: Vec<Value>) -> Vec<Type> {
    values.into_iter().map(Value::ty).collect()
}

fn same_types(found: &[Type], what: &str, expected: &[Type]) -> Verdict {
    require(found == expected, || {
        format!("{what} ({}), but must have ({})", found.iter().join(", "), expected.iter().join(", "))
    })
}

/// The argument and result types of a function.
pub(super) fn signature(function: Op) -> Option<(Vec<Type>, Vec<Type>)> {
    let Attr::Type(Type::Function(arguments, results)) = function.attr("function_type")? else { return None };
    Some((arguments, results))
}

/// Whether a value of type `ty` may be this constant. Upstream's folders take a typed constant to be of its value's type.
pub(super) fn constant_fits(constant: &Attr, ty: &Type) -> bool {
    match constant {
        _ if matches!(ty, Type::Declared(..) | Type::TensorOf(..)) => true,
        Attr::Number(number) => *ty == number.ty().into(),
        Attr::Dense(own, _) => own == ty,
        _ => true,
    }
}

/// MLIR's verifier leaves this to the op if its region has one block.
fn verify_successors(op: Op) -> Verdict {
    let is_beside = |target: &_| op.block().is_some_and(|own| own.shares_region(*target));
    require(op.successors().iter().all(is_beside), || "branches to a block of another region".into())
}

impl OpDefinition {
    pub(super) fn verify_structure(&self, op: Op) -> Verdict {
        op.operand_ranges().and(op.result_ranges())?;
        self.successors.split(op.successors().len(), "successor", || None)?;
        verify_successors(op)?;
        self.verify_regions(op)?;
        self.checked_attributes(|name| op.attr(name))?;
        self.traits.iter().try_for_each(|&wanted| self.verify_trait(op, wanted))
    }

    fn verify_regions(&self, op: Op) -> Verdict {
        let (regions, names) = (op.regions(), self.regions.names);
        let is_open = self.regions.arities.contains(&Arity::Variadic);
        let least = names.len() - usize::from(is_open);
        require(regions.len() == least || (is_open && regions.len() > least), || {
            format!(
                "expects {} {least} regions, but got {}",
                if is_open { "at least" } else { "exactly" },
                regions.len()
            )
        })?;
        regions.into_iter().enumerate().try_for_each(|(position, region)| {
            let (part, blocks) = (position.min(names.len() - 1), region.blocks().len());
            require(blocks > 0 || self.regions.arity(part) == Arity::Optional, || {
                format!("needs a block in '{}'", names[part])
            })?;
            require(blocks <= 1 || !self.has(Trait::SingleBlock), || {
                format!("may have only one block in '{}'", names[part])
            })
        })
    }

    fn verify_trait(&self, op: Op, wanted: Trait) -> Verdict {
        match wanted {
            Trait::SameType | Trait::Idempotent | Trait::Involution => {
                let all = types([op.operands(), op.results()].concat());
                require(all.iter().all_equal(), || "requires the same type for all operands and results".into())
            }
            Trait::Constant => {
                let fits = op.attr(self.attributes[0]).is_some_and(|value| constant_fits(&value, &op.result().ty()));
                require(fits, || format!("needs '{}' to be of its result's type", self.attributes[0]))
            }
            Trait::HasParent(name) => require(op.parent().is_some_and(|parent| parent.name() == name), || {
                format!("expects parent op '{name}'")
            }),
            Trait::Function => {
                let (arguments, _) = signature(op).ok_or("needs a function's type in 'function_type'")?;
                let entry = op.regions()[0].entry();
                entry.map_or(Ok(()), |entry| same_types(&types(entry.arguments()), "has the arguments", &arguments))
            }
            Trait::Call => {
                require(matches!(op.attr("callee"), Some(Attr::Symbol(_))), || "needs a symbol in 'callee'".into())
            }
            Trait::Return => {
                let (_, results) = op.parent().and_then(signature).ok_or("must stand directly in a function")?;
                same_types(&types(op.operands()), "returns", &results)
            }
            _ => Ok(()),
        }
    }

    pub(super) fn verify_meaning(&self, op: Op) -> Verdict {
        if let Some(inferred) = self.infer.and_then(|_| self.result_types(&types(op.operands()), |name| op.attr(name)))
        {
            same_types(&types(op.results()), "has the result types", &inferred?)?;
        }
        (self.verify)(op)
    }
}

/// Checks a call against the symbol that it names. With `may_cast`, the types need not be the function's.
pub(super) fn verify_call(call: Op, callee: Option<Op>, may_cast: bool) -> Verdict {
    let name = call.attr("callee").unwrap_or(Attr::Unit);
    // SAFETY: the op is alive.
    let callee = callee.filter(|callee| unsafe { bridge_is_callable(callee.raw) });
    let (arguments, results) =
        callee.and_then(signature).ok_or_else(|| format!("calls {name}, which is no function"))?;
    [(call.operands(), "operands", arguments), (call.results(), "results", results)].into_iter().try_for_each(
        |(values, what, expected)| match may_cast && values.len() == expected.len() {
            true => Ok(()),
            false => same_types(&types(values), &format!("to {name} has the {what}"), &expected),
        },
    )
}
