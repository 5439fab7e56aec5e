//! Telling whether two kernels that are already IR have the same code.

use std::collections::HashMap;

use ropt_ir::{Attr, Op, Type, Value};

/// All of a function but its name, its locations and the identity of its values.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct Structure(Vec<OpStructure>);

#[derive(PartialEq, Eq, Hash)]
struct OpStructure {
    name: String,
    attributes: Vec<(String, Attr)>,
    /// Values are numbered in the order of their definitions.
    operands: Vec<usize>,
    results: Vec<Type>,
    /// The argument types and the number of ops of each block.
    blocks: Vec<(Vec<Type>, usize)>,
}

impl Structure {
    /// `None` for a function that may have branches, whose targets this does not compare, or asserts, whose lowering
    /// will change the function's signature.
    pub fn of(function: Op) -> Option<Self> {
        let mut numbers = HashMap::new();
        let mut ops = Vec::new();
        for op in function.walk() {
            if matches!(op.dialect(), "cf" | "llvm") {
                return None;
            }
            let mut attributes = op.attrs();
            attributes.retain(|(name, _)| op != function || name != "sym_name");
            let operands = op.operands().iter().map(|value| numbers.get(value).copied()).collect::<Option<_>>()?;
            let mut define = |value| {
                numbers.insert(value, numbers.len());
                Value::ty(value)
            };
            let results = op.results().into_iter().map(&mut define).collect();
            let blocks = op.blocks().into_iter();
            let blocks =
                blocks.map(|block| (block.arguments().into_iter().map(&mut define).collect(), block.ops().len()));
            ops.push(OpStructure {
                name: op.name().to_owned(),
                attributes,
                operands,
                results,
                blocks: blocks.collect(),
            });
        }
        Some(Self(ops))
    }
}
