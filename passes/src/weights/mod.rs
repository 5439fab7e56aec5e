//! Moving what depends only on the weights into a function that runs once.
//!
//! ```text
//! main(x, w, s) = x @ (w * s)        bind(w, s) = w * s
//!                                    main(x, w, s, bound) = x @ bound
//! ```
//!
//! The results of `@ropt.bind` are further arguments of `@ropt.main`, which no longer reads the weights themselves. A
//! weight that is used as it is counts as such a result too, so that the caller can free the original. The pass may run
//! again, and then moves what has come to depend only on those arguments.
//!
//! After bufferisation, [`MergeBind`] makes the two functions one, so that later passes see only one program.

mod merge;
mod narrow;
mod pack;
mod stored;

use std::collections::{HashMap, HashSet};

use indexmap::IndexSet;
use itertools::{Itertools, izip};
use ropt_dialects::func;
use ropt_dialects::linalg::Structured;
use ropt_dialects::ropt::{Scan, Scatter, Sort, Yield};
use ropt_ir::{Block, Builder, Configurable, Op, Pass, Result, Size, Type, Value};

pub(crate) use self::merge::MergeBind;
pub use self::merge::Stage;
pub(crate) use self::narrow::KeepWeightsNarrow;
pub(crate) use self::pack::{PackWeights, weight_nodes};
pub use self::stored::take_stored_weights;
pub(crate) use self::stored::{BindStoredWeights, embed};
use crate::prepare::entry_function;
use crate::{ENTRY, Interface};

/// The function that runs once.
pub(crate) const BIND: &str = "ropt.bind";
/// Marks an op whose results are worth storing whatever their size, such as a packed matrix.
pub(crate) const ONCE: &str = "ropt.once";

#[derive(Default)]
pub(crate) struct BindWeights;

impl Configurable for BindWeights {
    const NAME: &'static str = "ropt-bind-weights";
    const SUMMARY: &'static str =
        "Moves the ops that depend only on weights and constants into `@ropt.bind`, which runs once.";
}

impl Pass for BindWeights {
    fn run(&self, root: Op) -> Result<()> {
        bind(root, Moves::FixedOps)
    }
}

/// Whether a value is one of the program's arguments that `@ropt.bind` computes.
pub(crate) fn is_bound(value: Value) -> bool {
    let function = value.block().parent();
    let is_argument = value.producer().is_none() && function.name() == "func.func" && func::name(function) == ENTRY;
    is_argument
        && Interface::of(function).is_some_and(|interface| {
            value.block().arguments().iter().skip(interface.inputs.len()).take(interface.bound.len()).contains(&value)
        })
}

/// What [`bind`] moves into `@ropt.bind`, beside copies of the weights.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Moves {
    Nothing,
    StoredWeights,
    FixedOps,
}

/// Makes the program read its weights only through `@ropt.bind`.
pub(crate) fn bind(root: Op, moves: Moves) -> Result<()> {
    let Some(mut interface) = Interface::of(root).filter(|it| it.has_handle() || moves == Moves::StoredWeights) else {
        return Ok(());
    };
    let main = entry_function(root)?;
    let is_needed = match moves {
        Moves::StoredWeights => !stored::embedded(main).is_empty(),
        _ => func::signature(main).0.iter().any(Type::is_tensor),
    };
    if !is_needed {
        return Ok(());
    }
    if main.blocks().len() > 1 {
        return Err(main.error("a program with weights must have structured control flow"));
    }
    crate::control::capture_invariants(main);
    let arguments = main.body().arguments();
    let (inputs, bound) = arguments.split_at(interface.inputs.len());
    let weights = interface.weights.iter().map(|&input| inputs[input]).collect_vec();
    let once = func::lookup(root, BIND).unwrap_or_else(|| {
        let once = func::function(Builder::before(main), BIND, &types(&weights), &[]);
        func::return_values(Builder::at_end(once.body()), &[]);
        once
    });
    let exit = once.body().terminator().expect("a function ends in a return");
    // What stands for each value of the program in the other function.
    let mut copies: HashMap<Value, Value> = izip!(weights.iter().copied(), once.body().arguments())
        .chain(izip!(bound.iter().copied(), exit.operands()))
        .collect();

    let sources = weights.iter().chain(bound).copied().collect_vec();
    let fixed = match moves {
        Moves::Nothing => Vec::new(),
        Moves::StoredWeights => stored::embedded(main),
        Moves::FixedOps => fixed_ops(main, &sources),
    };
    let (mut stored, mut moved) = choose(&fixed, &sources);
    if moves == Moves::StoredWeights {
        stored.extend(fixed.iter().map(|constant| constant.result()));
        moved.clone_from(&fixed);
    }
    for &op in &moved {
        let (read, copy) = (reads(op), Builder::before(exit).copy(op));
        copy.rename(&read, &read.iter().map(|value| copies[value]).collect_vec());
        copies.extend(izip!(op.results(), copy.results()));
    }
    func::return_values(Builder::before(exit), &stored.iter().map(|value| copies[value]).collect_vec());
    exit.erase();
    once.set_attr("function_type", Type::Function(types(&weights), types(&stored)));
    interface.bound = stored.iter().map(|&value| bytes(value)).collect();
    interface.store(root);

    // Arguments cannot be removed, so the ops move to a new function.
    let passed = [inputs, &stored].concat();
    let new = func::function(Builder::before(main), ENTRY, &types(&passed), &func::signature(main).1);
    // A weight that is stored appears twice, and must take the later place.
    izip!(passed, new.body().arguments()).rev().for_each(|(old, new)| old.replace_uses(new));
    main.body().ops().into_iter().for_each(|op| Builder::at_end(new.body()).adopt(op));
    for op in fixed.into_iter().rev() {
        if !op.results().into_iter().any(Value::is_used) {
            op.erase();
        }
    }
    main.erase();
    Ok(())
}

fn types(values: &[Value]) -> Vec<Type> {
    values.iter().map(|value| value.ty()).collect()
}

fn bytes(value: Value) -> i64 {
    Size(value.ty().element_count()).typical() * value.element().bytes()
}

/// The values from outside an op that it reads.
pub(crate) fn reads(op: Op) -> IndexSet<Value> {
    op.operands().into_iter().chain(op.blocks().into_iter().flat_map(Block::captured)).collect()
}

/// The ops whose results are the same in every call, in program order. They may come from inside loops and branches.
fn fixed_ops<'m>(main: Op<'m>, sources: &[Value<'m>]) -> Vec<Op<'m>> {
    let has_checks = !main.find("cf.assert").is_empty();
    let (mut values, mut ops): (HashSet<Value>, Vec<Op>) = (sources.iter().copied().collect(), Vec::new());
    let mut pending = main.body().ops().into_iter().rev().collect_vec();
    while let Some(op) = pending.pop() {
        // An op that a branch or a check may be guarding must not run without it.
        let is_unguarded = op.parent() == Some(main) && !has_checks;
        let is_static =
            |inner: &Op| inner.operands().into_iter().chain(inner.results()).all(|value| !value.ty().is_open());
        let can_move = |inner: &Op| is_pure(*inner) && is_static(inner) && (is_unguarded || !can_fail(*inner));
        if !op.results().is_empty()
            && reads(op).iter().all(|value| values.contains(value))
            && op.walk().iter().all(can_move)
        {
            values.extend(op.results());
            ops.push(op);
        } else if op.dialect() == "scf" {
            pending.extend(op.blocks().into_iter().flat_map(Block::ops).rev());
        }
    }
    ops
}

pub(crate) fn is_pure(op: Op) -> bool {
    let is_plain = |value: Value| matches!(value.ty(), Type::Scalar(_) | Type::Tensor(..));
    let is_known = matches!(op.dialect(), "linalg" | "tensor" | "arith" | "math" | "affine" | "scf")
        || matches!(op.name(), Scan::NAME | Sort::NAME | Scatter::NAME | Yield::NAME);
    is_known && op.operands().into_iter().chain(op.results()).all(is_plain)
}

/// Whether an op has a computed index, or may not end.
pub(crate) fn can_fail(op: Op) -> bool {
    let has_index = op.dialect() == "tensor" && op.operands().len() > 1 && op.name() != "tensor.concat";
    has_index || op.dialect() == "scf"
}

/// The values to store, and the ops that compute them.
pub(crate) fn choose<'m>(fixed: &[Op<'m>], sources: &[Value<'m>]) -> (Vec<Value<'m>>, Vec<Op<'m>>) {
    let mut gone: HashSet<Op> = HashSet::new();
    let is_read = |value: &Value, gone: &HashSet<Op>| {
        value.users().iter().any(|user| !user.ancestors().any(|op| gone.contains(&op)))
    };
    let (mut stored, mut needed, mut moved) = (Vec::new(), HashSet::new(), Vec::new());
    for &op in fixed.iter().rev() {
        let wanted = op.results().into_iter().filter(|result| is_read(result, &gone)).collect_vec();
        if wanted.is_empty() || is_worth_storing(op) {
            gone.insert(op);
            needed.extend(wanted.iter().copied());
            stored.extend(wanted.into_iter().rev());
        }
        if op.results().iter().any(|result| needed.contains(result)) {
            needed.extend(reads(op));
            moved.push(op);
        }
    }
    let kept = sources.iter().copied().filter(|source| is_read(source, &gone));
    (kept.chain(stored.into_iter().rev()).collect(), moved.into_iter().rev().collect())
}

/// A broadcast or a widening cast costs nothing once it is fused, and storing its result would only add bytes to read.
fn is_worth_storing(op: Op) -> bool {
    let is_free =
        matches!(op.name(), "arith.constant" | "tensor.empty" | "tensor.collapse_shape" | "tensor.expand_shape");
    if is_free || !op.results().iter().all(|result| result.ty().is_tensor()) {
        return false;
    }
    let reduces = Structured::of(op).is_some_and(|it| it.loops.len() > op.result().ty().shape().len());
    let data =
        reads(op).into_iter().filter(|value| value.ty().is_tensor() && value.produced_by("tensor.empty").is_none());
    let (read, written): (i64, i64) = (data.map(bytes).sum(), op.results().into_iter().map(bytes).sum());
    op.attr(ONCE).is_some() || reduces || op.dialect() == "scf" || written < 2 * read
}
