//! One function for both stages of a program with weights.

use itertools::{Itertools, izip};
use ropt_dialects::arith::Expr;
use ropt_dialects::{func, scf};
use ropt_ir::{Builder, Configurable, Op, Pass, Result, Scalar, Type};

use super::BIND;
use crate::Interface;
use crate::prepare::entry_function;

/// The bits of the argument that says what a call of the program's function runs.
#[doc(hidden)]
#[derive(Clone, Copy)]
pub enum Stage {
    /// Computes the bound arrays from the weights.
    Bind = 1,
    /// Computes the outputs from the bound arrays and the other inputs.
    Call = 2,
}

#[derive(Default)]
pub(crate) struct MergeBind;

impl Configurable for MergeBind {
    const NAME: &'static str = "ropt-merge-bind";
    const SUMMARY: &'static str =
        "On buffers, moves `@ropt.bind` into the program's function, where a further argument chooses what runs.";
}

impl Pass for MergeBind {
    fn run(&self, root: Op) -> Result<()> {
        let main = entry_function(root)?;
        let (Some(once), Some(interface)) = (func::lookup(root, BIND), Interface::of(root)) else { return Ok(()) };
        let (body, count) = (main.body(), interface.inputs.len());
        let positions = interface.weights.iter().copied().chain(count..count + interface.bound.len());
        let shared = positions.filter_map(|position| body.arguments().get(position).copied()).collect_vec();
        if func::signature(once) != (super::types(&shared), Vec::new()) {
            return Err(once.error("ropt-merge-bind comes after bufferisation"));
        }
        izip!(once.body().arguments(), shared).for_each(|(old, new)| old.replace_uses(new));

        let stages = [(Stage::Bind, once.body().ops()), (Stage::Call, body.ops())];
        let b = Builder::before(body.terminator().expect("a function ends in a return"));
        let wanted = Expr::new(b, body.add_argument(Scalar::Index.into()));
        for (stage, ops) in stages {
            // Only in the entry block is a stack array a fixed part of the frame.
            let (arrays, ops): (Vec<Op>, Vec<Op>) = ops
                .into_iter()
                .dropping_back(1)
                .partition(|op| op.name() == "memref.alloca" && op.operands().is_empty());
            scf::when((wanted & stage as i64).ne(0), |b| ops.into_iter().for_each(|op| b.adopt(op)));
            arrays.into_iter().for_each(|op| Builder::at_start(body).adopt(op));
        }
        main.set_attr("function_type", Type::Function(super::types(&body.arguments()), Vec::new()));
        once.erase();
        Ok(())
    }
}
