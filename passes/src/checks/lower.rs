//! Lowers `cf.assert` to an early return with a status.
//!
//! A failed assert returns from its function at once. If that is not the program's own function, or the assert is in a
//! parallel loop, it first sets a flag in the workspace. A further assert tests the flag after the call, launch or
//! loop.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;
use ropt_dialects::arith::{self, Expr};
use ropt_dialects::gpu::Launch;
use ropt_dialects::{func, memref, scf, status};
use ropt_ir::{Attr, Builder, Configurable, Location, Number, Op, Pass, Result, Scalar, Type, Value};

use crate::prepare::entry_function;

const CHECKS: &str = "ropt.checks";

#[derive(Default)]
pub(crate) struct LowerAsserts;

impl Configurable for LowerAsserts {
    const NAME: &'static str = "ropt-lower-asserts";
    const SUMMARY: &'static str =
        "Makes each `cf.assert` that fails end the call with a status, and lists them in `ropt.checks`.";
}

impl Pass for LowerAsserts {
    fn run(&self, root: Op) -> Result<()> {
        lower_asserts(root).map(drop)
    }
}

/// The location and the message of each check that can make a call of the program fail.
#[doc(hidden)]
pub fn checks(root: Op) -> Vec<(Location, String)> {
    let check = |entry: &Attr| {
        let [file, line, column, message] = entry.as_array()? else { return None };
        let [line, column] = [line, column].map(|number| u32::try_from(number.as_int()?).ok());
        Some((Location { file: file.as_str()?.into(), line: line?, column: column? }, message.as_str()?.to_owned()))
    };
    root.attr(CHECKS).as_ref().and_then(Attr::as_array).unwrap_or_default().iter().filter_map(check).collect()
}

/// Returns whether there was any assert.
pub(crate) fn lower_asserts(root: Op) -> Result<bool> {
    if root.find("cf.assert").is_empty() {
        return Ok(false);
    }
    // In this order, since making the entry function may inline further asserts.
    let (entry, pending) = (entry_function(root)?, root.find("cf.assert"));
    let message = |assert: &Op| assert.attr("msg").as_ref().and_then(Attr::as_str).unwrap_or_default().to_owned();
    let listed = checks(root).into_iter().chain(pending.iter().map(|assert| (assert.location(), message(assert))));
    let attr = |(Location { file, line, column }, message): (Location, String)| {
        Attr::Array(vec![(*file).into(), i64::from(line).into(), i64::from(column).into(), Attr::String(message)])
    };
    root.set_attr(CHECKS, Attr::from_iter(listed.unique().map(attr)));

    let frees_memory = !root.find("memref.dealloc").is_empty();
    let mut lowering = Lowering { entry, pending, flags: HashMap::new(), tested: HashSet::new() };
    while let Some(assert) = lowering.pending.pop() {
        lowering.lower(assert, frees_memory);
    }
    Ok(true)
}

struct Lowering<'m> {
    entry: Op<'m>,
    pending: Vec<Op<'m>>,
    /// The value that holds the flag in each function.
    flags: HashMap<Op<'m>, Value<'m>>,
    /// The parallel loops after which the flag is tested.
    tested: HashSet<Op<'m>>,
}

fn is_function(op: &Op) -> bool {
    matches!(op.name(), "func.func" | "gpu.func")
}

impl<'m> Lowering<'m> {
    fn lower(&mut self, assert: Op<'m>, frees_memory: bool) {
        let Some(function) = assert.ancestors().find(is_function) else { return };
        let parallel = assert.ancestors().filter(|op| op.name() == "scf.parallel").last();
        let flag = (function != self.entry || parallel.is_some()).then(|| self.flag(function));
        if let Some((parallel, flag)) = parallel.zip(flag).filter(|(parallel, _)| self.tested.insert(*parallel)) {
            self.test_after(parallel, flag);
        }
        scf::when(!Expr::new(Builder::before(assert), assert.operand(0)), |b| {
            flag.into_iter().for_each(|flag| set(b, flag, 1));
            if frees_memory {
                skipped_deallocations(assert, parallel.unwrap_or(function)).for_each(|dealloc| _ = b.copy(dealloc));
            }
            status::leave(b);
        });
        assert.erase();
    }

    fn test_after(&mut self, op: Op<'m>, flag: Value<'m>) {
        let b = Builder::after(op);
        self.pending.push(status::assert(Expr::new(b, memref::load(b, flag, &[])).eq(0), ""));
    }

    fn flag(&mut self, function: Op<'m>) -> Value<'m> {
        if let Some(&known) = self.flags.get(&function) {
            return known;
        }
        if function == self.entry {
            let b = Builder::at_start(function.body());
            let flag = memref::alloc(b, &[], Scalar::I32);
            set(b, flag, 0);
            self.flags.insert(function, flag);
            return flag;
        }
        let flag = add_parameter(function, Type::MemRef(Vec::new(), Scalar::I32));
        self.flags.insert(function, flag);
        for call in function.root().walk().into_iter().filter(|&op| calls(op, function)) {
            let Some(caller) = call.ancestors().find(is_function) else { continue };
            let passed = self.flag(caller);
            let call = with_argument(call, passed);
            self.test_after(call, passed);
        }
        flag
    }
}

fn set<'m>(b: Builder<'m>, flag: Value<'m>, number: i64) {
    memref::store(b, arith::constant(b, Number::int(Scalar::I32, number)), flag, &[]);
}

/// The deallocations that a return at `assert` would skip, for buffers that are allocated before it within `scope`.
fn skipped_deallocations<'m>(assert: Op<'m>, scope: Op<'m>) -> impl Iterator<Item = Op<'m>> {
    assert.ancestors().take_while(move |&op| op != scope).flat_map(|op| {
        let later = std::iter::successors(op.next(), |op| op.next()).collect_vec();
        let is_live = |buffer: Value<'m>| buffer.producer().is_none_or(|alloc| alloc != op && !later.contains(&alloc));
        later.iter().copied().filter(|op| op.name() == "memref.dealloc" && is_live(op.operand(0))).collect_vec()
    })
}

fn calls<'m>(op: Op<'m>, function: Op<'m>) -> bool {
    match op.name() {
        "func.call" => op.attr("callee") == Some(Attr::Symbol(func::name(function))),
        "gpu.launch_func" => Launch::of_any_grid(op).is_some_and(|launch| launch.kernel == function),
        _ => false,
    }
}

/// Adds a last parameter. In a GPU kernel, the block arguments for shared memory come after it.
fn add_parameter(function: Op, ty: Type) -> Value {
    let (mut parameters, results) = func::signature(function);
    let parameter = function.body().insert_argument(parameters.len(), ty.clone());
    parameters.push(ty);
    function.set_attr("function_type", Type::Function(parameters, results));
    if let Some(Attr::Array(attrs)) = function.attr("arg_attrs") {
        function.set_attr("arg_attrs", Attr::Array([attrs, vec![Attr::dict([])]].concat()));
    }
    parameter
}

/// Replaces a call or a launch by one with a further argument.
fn with_argument<'m>(call: Op<'m>, argument: Value<'m>) -> Op<'m> {
    let new = Builder::before(call).op(call.name()).operands(&call.operands()).operands(&[argument]);
    let extended = |new: ropt_ir::NewOp<'m, 'm>, (name, attr): (String, Attr)| match attr {
        // The kernel's arguments are the last list but one, and the last is empty.
        Attr::I32Array(mut sizes) if name == "operandSegmentSizes" => {
            *sizes.iter_mut().nth_back(1).expect("a launch has that list") += 1;
            new.attr(&name, Attr::I32Array(sizes))
        }
        _ => new.attr(&name, attr),
    };
    let new = call.attrs().into_iter().fold(new, extended).results(call.results().into_iter().map(Value::ty)).build();
    call.replace(&new.results());
    new
}
