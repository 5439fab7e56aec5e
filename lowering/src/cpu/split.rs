//! Cutting long host code into functions of bounded size.
//!
//! Many of LLVM's algorithms take quadratic time in the size of a function or a block. The kernels are small, but the
//! host code has a call, a loop or a copy for each op of the program. So each run of 32 such statements in a long block
//! moves into a function of its own.
//!
//! Buffers cannot all be passed to a function, since a view may start at an offset that is known only at run time. So
//! the function gets the buffers that the views are of, and makes its views again.

use std::collections::{HashMap, HashSet};

use indexmap::IndexMap;
use itertools::{Itertools, izip};
use ropt_dialects::{func, status};
use ropt_ir::{Block, Builder, Configurable, Op, Pass, Result, Type, Value};

const STATEMENTS_IN_A_PART: usize = 32;

#[derive(Default)]
pub(crate) struct SplitHostCode;

impl Configurable for SplitHostCode {
    const NAME: &'static str = "ropt-split-host-code";
    const SUMMARY: &'static str =
        "Moves the calls, loops and copies of each long block into functions, so that LLVM takes linear time.";
}

impl Pass for SplitHostCode {
    fn run(&self, root: Op) -> Result<()> {
        let Some(entry) = func::lookup(root.root(), ropt_passes::ENTRY).filter(|op| op.name() == "func.func") else {
            return Ok(());
        };
        let taken: HashSet<String> = root.root().body().ops().into_iter().map(func::name).collect();
        let mut names = (0..).map(|number| format!("ropt.part{number}")).filter(|name| !taken.contains(name));
        // In an affine loop, the results of a call could no longer serve as indices.
        let is_plain =
            |op: &Op| op.ancestors().all(|outer| outer == entry || outer.dialect() == "scf" || outer == root);
        // Inner blocks first, since an outer one may move them.
        for block in
            entry.walk().into_iter().rev().filter(|op| !op.regions().is_empty()).filter(is_plain).flat_map(Op::blocks)
        {
            for part in parts(block) {
                outline(entry, &names.next().expect("there are always more names"), &part);
            }
        }
        Ok(())
    }
}

/// Whether LLVM has much work with an op. A call of a function costs little beside what such an op does.
fn is_statement(op: Op) -> bool {
    matches!(op.name(), "func.call" | "memref.copy" | "scf.for" | "scf.while" | "scf.parallel" | "affine.for")
}

/// Whether an op only names a value, and so can be repeated wherever that is needed.
fn is_repeatable(op: Op) -> bool {
    let views = ["view", "subview", "cast", "reinterpret_cast", "expand_shape", "collapse_shape", "get_global"];
    matches!(op.name(), "arith.constant" | "affine.apply")
        || op.name().strip_prefix("memref.").is_some_and(|name| views.contains(&name))
}

fn is_parameter(value: Value) -> bool {
    matches!(value.ty(), Type::Scalar(_) | Type::Vector(..) | Type::MemRef(..))
}

/// Whether a part can get a value from outside itself.
fn is_available(value: Value) -> bool {
    match value.producer().filter(|&op| is_repeatable(op)) {
        Some(op) => op.operands().into_iter().all(is_available),
        None => is_parameter(value),
    }
}

fn can_move(op: Op) -> bool {
    let inner = op.walk();
    let is_inside = |value: &Value| value.block().parent().ancestors().contains(&op);
    op.block().and_then(Block::terminator) != Some(op)
        && op.results().iter().all(|result| matches!(result.ty(), Type::Scalar(_) | Type::Vector(..)))
        && inner.iter().flat_map(|op| op.operands()).all(|value| is_inside(&value) || is_available(value))
        // A parameter cannot be freed, and a failed check must leave the entry function itself.
        && inner.iter().all(|op| op.name() != "memref.dealloc")
        && status::leaves(op).is_empty()
}

/// The runs of ops in a block that become functions.
fn parts(block: Block) -> Vec<Vec<Op>> {
    let (ops, mut parts) = (block.ops(), Vec::new());
    if ops.iter().filter(|&&op| is_statement(op)).count() <= 2 * STATEMENTS_IN_A_PART {
        return parts;
    }
    let (mut run, mut statements) = (Vec::new(), 0);
    for op in ops {
        let fits = is_repeatable(op) || can_move(op);
        if fits {
            run.push(op);
            statements += usize::from(is_statement(op));
        }
        if !fits || statements == STATEMENTS_IN_A_PART {
            parts.extend(Some(std::mem::take(&mut run)).filter(|_| statements > 1));
            statements = 0;
        }
    }
    parts
}

/// A function that is being filled.
struct Part<'m> {
    b: Builder<'m>,
    /// Each value of the host code that is passed, and its parameter.
    parameters: IndexMap<Value<'m>, Value<'m>>,
    repeated: HashMap<Value<'m>, Value<'m>>,
}

impl<'m> Part<'m> {
    /// What stands for a value in the function.
    fn inside(&mut self, value: Value<'m>) -> Value<'m> {
        let body = self.b.block();
        if value.block().parent().ancestors().contains(&body.parent()) {
            return value;
        }
        let Some(op) = value.producer().filter(|&op| is_repeatable(op)) else {
            return *self.parameters.entry(value).or_insert_with(|| body.add_argument(value.ty()));
        };
        if !self.repeated.contains_key(&value) {
            let operands = op.operands().into_iter().map(|operand| self.inside(operand)).collect_vec();
            let copy = self.b.copy(op);
            copy.set_operands(&operands);
            self.repeated.insert(value, copy.result());
        }
        self.repeated[&value]
    }
}

fn outline<'m>(entry: Op<'m>, name: &str, run: &[Op<'m>]) {
    let after = Builder::after(*run.last().expect("a part has statements"));
    let function = func::function(Builder::before(entry), name, &[], &[]);
    let mut part = Part { b: Builder::at_end(function.body()), parameters: IndexMap::new(), repeated: HashMap::new() };
    let (repeatable, moved): (Vec<Op>, Vec<Op>) = run.iter().partition(|&&op| is_repeatable(op));
    for &op in &moved {
        for inner in op.walk() {
            let is_own = |value: Value| value.block().parent().ancestors().contains(&op);
            let operand = |value| if is_own(value) { value } else { part.inside(value) };
            inner.set_operands(&inner.operands().into_iter().map(operand).collect_vec());
        }
        part.b.adopt(op);
    }

    let is_outside = |user: &Op| !user.ancestors().contains(&function);
    let results =
        moved.iter().flat_map(|op| op.results()).filter(|value| value.users().iter().any(is_outside)).collect_vec();
    let types = |values: &[Value]| values.iter().map(|value| value.ty()).collect_vec();
    let arguments = part.parameters.into_keys().collect_vec();
    function.set_attr("function_type", Type::Function(types(&arguments), types(&results)));
    func::make_private(function);
    func::return_values(part.b, &results);
    for (old, new) in izip!(&results, func::call(after, name, &arguments, &types(&results))) {
        for user in old.users().into_iter().filter(is_outside) {
            user.set_operands(
                &user.operands().into_iter().map(|value| if value == *old { new } else { value }).collect_vec(),
            );
        }
    }
    // These may use the call's results.
    repeatable.into_iter().for_each(|op| after.adopt(op));
}
