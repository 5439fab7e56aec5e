//! Runs parallel loops on the thread pool in `runtime/pool.c`, in two steps.
//!
//! `ropt-outline-workers` moves the body of a loop over workers into a function that computes a range of tiles, and
//! calls that for all tiles as worker 0. The result is a sequential program with the same meaning. Loops with equal
//! bodies, such as the launches of one kernel, share the function.
//!
//! Once buffers are plain pointers, `ropt-fork-workers` stores the call's arguments in a closure, and hands the function
//! to the pool: `f(0, 0, tiles, 0, workers, a, b)` becomes `ropt_pool_share(f, &{workers, a, b}, tiles, workers)`.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};

use indexmap::IndexSet;
use itertools::{Itertools, izip};
use ropt_dialects::arith::{self, Expr};
use ropt_dialects::llvm::{self, Symbols};
use ropt_dialects::ropt::{EndTile, FirstTile, RunStart, TileBound, Workers, parallel_workers};
use ropt_dialects::{func, scf};
use ropt_ir::{Attr, Block, Builder, Configurable, Error, Op, Pass, Result, Scalar, Type, Value, replace_each};
use ropt_passes::Target;

use super::Runtime;
use crate::Machine;

const THREAD_COUNT: &str = "ropt_pool_threads";
pub(super) const SET_PARALLEL_FOR: &str = "ropt_pool_set_parallel_for";
pub(crate) const SHARE: &str = "ropt_pool_share";
/// What IR of format version 1 calls in libgomp, once its loops are outlined.
const LIBGOMP: [&str; 2] = ["omp_get_max_threads", "GOMP_parallel"];

/// Marks a call whose tiles may be shared among threads.
const SHARED: &str = "ropt.shared";
/// An outlined function's first arguments: the worker, the first and the end tile, and the start of the worker's run.
/// The number of workers follows.
const RANGE_ARGUMENTS: usize = 4;

/// Whether the code in a module calls the pool.
pub(crate) fn uses_pool(module: Op) -> bool {
    [THREAD_COUNT, SHARE].iter().any(|name| func::lookup(module, name).is_some())
}

/// Whether the code in a module calls libgomp.
pub(crate) fn uses_libgomp(module: Op) -> bool {
    LIBGOMP.iter().any(|name| func::lookup(module, name).is_some())
}

/// The function that the code in a module asks for the number of threads, unless that number is fixed.
pub(super) fn thread_count(module: Op) -> Option<&'static str> {
    [THREAD_COUNT, LIBGOMP[0]].into_iter().find(|name| func::lookup(module, name).is_some())
}

#[derive(Default)]
pub(crate) struct OutlineWorkers;

impl Configurable for OutlineWorkers {
    const NAME: &'static str = "ropt-outline-workers";
    const SUMMARY: &'static str =
        "Moves each loop over workers into a function, and asks the thread pool for the number of threads.";
}

impl Pass for OutlineWorkers {
    fn run(&self, root: Op) -> Result<()> {
        let (module, target) = (Builder::at_end(root.root().body()), Target::of(root)?);
        let loops = root.walk().into_iter().filter_map(|op| Some((op, parallel_workers(op)?))).collect_vec();
        if let Some((first, _)) = loops.first()
            && let machine = Machine::of(root)?
            && Runtime::of(&machine).is_none()
            && !machine.is_hexagon()
        {
            first.remark("the thread pool is not built for this architecture, so one thread will run this");
            return Ok(());
        }
        let (mut names, mut shared_names) = ((0..).map(|number| format!("ropt.workers{number}")), HashMap::new());
        for (parallel, workers) in loops {
            sink_constants(parallel);
            let captured: IndexSet<Value> = [workers].into_iter().chain(parallel.body().captured()).collect();
            let (b, open_count) = (Builder::before(parallel), open_tile_count(parallel)?);
            let tiles = tile_count(parallel)?;
            let mut new_function = || {
                let name = names.next().expect("there are always more names");
                outline(
                    module.located(&parallel.location()),
                    &name,
                    parallel,
                    &captured,
                    tiles.is_some() || open_count.is_some(),
                )?;
                Ok::<_, Error>(name)
            };
            let name = match BodyKey::of(parallel.body(), &captured).map(|key| shared_names.entry(key)) {
                Some(Entry::Occupied(known)) => String::clone(known.get()),
                Some(Entry::Vacant(new)) => new.insert(new_function()?).clone(),
                None => new_function()?,
            };
            let zero = arith::index(b, 0);
            let tiles = tiles.map(|count| arith::index(b, count)).or(open_count).unwrap_or(workers);
            let call = b.op("func.call").operands(&[zero, zero, tiles, zero]).operands(&Vec::from_iter(captured));
            call.attr("callee", Attr::Symbol(name)).attr(SHARED, Attr::Unit).build();
            parallel.erase();
        }
        lower_worker_counts(root, &target);
        Ok(())
    }
}

/// Gives a body with loops its own copies of constants, which LLVM could not see through the closure. A mere launch takes
/// them as arguments, so that more launches can share its function.
fn sink_constants(parallel: Op) {
    let loops = parallel.body().ops().into_iter().filter(|op| !op.regions().is_empty()).collect_vec();
    if !loops.is_empty() {
        let is_constant = |value: &Value| value.produced_by("arith.constant").is_some();
        let constants: IndexSet<Value> = parallel.body().captured().into_iter().filter(is_constant).collect();
        let b = Builder::at_start(parallel.body());
        let copies = constants.iter().filter_map(|value| Some(b.copy(value.producer()?).result())).collect_vec();
        loops.into_iter().for_each(|op| op.rename(&constants, &copies));
    }
}

/// All that an outlined function depends on. Launches of one kernel on different buffers have equal keys.
#[derive(PartialEq, Eq, Hash)]
struct BodyKey {
    /// The types of the captured values, then of the worker's number, then of the ops' results.
    types: Vec<Type>,
    ops: Vec<OpKey>,
}

#[derive(PartialEq, Eq, Hash)]
struct OpKey {
    name: String,
    attrs: Vec<(String, Attr)>,
    /// Positions in [`BodyKey::types`].
    operands: Vec<usize>,
    result_count: usize,
}

impl BodyKey {
    /// `None` unless the body is straight-line code, as a launch is. Ops of the `llvm` dialect are left out too, because
    /// they have flags that are not attributes.
    fn of<'m>(body: Block<'m>, captured: &IndexSet<Value<'m>>) -> Option<Self> {
        let ops = body.ops().into_iter().dropping_back(1).collect_vec();
        let results = ops.iter().flat_map(|op| op.results());
        let values: IndexSet<Value> = captured.iter().copied().chain(body.arguments()).chain(results).collect();
        let key = |op: &Op<'m>| {
            (op.regions().is_empty() && op.dialect() != "llvm").then_some(())?;
            let operands = op.operands().iter().map(|operand| values.get_index_of(operand)).collect::<Option<_>>()?;
            Some(OpKey { name: op.name().to_owned(), attrs: op.attrs(), operands, result_count: op.results().len() })
        };
        let ops = ops.iter().map(key).collect::<Option<_>>()?;
        Some(Self { types: values.iter().map(|value| value.ty()).collect(), ops })
    }
}

/// Moves the body of a loop over workers into a new function. `has_tiles` says that the body asks for a range of tiles.
fn outline<'m>(
    module: Builder<'m>,
    name: &str,
    parallel: Op<'m>,
    captured: &IndexSet<Value<'m>>,
    has_tiles: bool,
) -> Result<()> {
    let types = vec![Scalar::Index.into(); RANGE_ARGUMENTS].into_iter().chain(captured.iter().map(|value| value.ty()));
    let function = func::function(module, name, &types.collect_vec(), &[]);
    func::make_private(function);
    let (b, arguments) = (Builder::at_end(function.body()), function.body().arguments());
    let ([worker, first, end, run_start], rest) = arguments.split_first_chunk().expect("these were just added");

    replace_each(parallel, |_, op| match op.name() {
        FirstTile::NAME => Some(*first),
        EndTile::NAME => Some(*end),
        TileBound::NAME => Some(if TileBound::cast(op)?.is_end() { *end } else { *first }),
        RunStart::NAME => Some(*run_start),
        _ => None,
    });
    let move_body = |b: Builder<'m>, worker: Value<'m>| {
        parallel.body().arguments()[0].replace_uses(worker);
        for op in parallel.body().ops().into_iter().dropping_back(1) {
            op.rename(captured, rest);
            b.adopt(op);
        }
        Ok(Vec::new())
    };
    if has_tiles {
        move_body(b, *worker)?;
    } else {
        // The body divides the work itself, so each of its iterations counts as one tile.
        scf::for_loop(b, *first..*end, &[], |tile, _| move_body(tile.builder(), tile.value()))?;
    }
    func::return_values(b, &[]);
    Ok(())
}

/// Replaces each `ropt.workers`. The pool's thread count does not change during a call, so a function asks for it once.
fn lower_worker_counts<'m>(root: Op<'m>, target: &Target) {
    let ask_pool = |b: Builder<'m>| {
        let ty = Type::Function(Vec::new(), vec![Scalar::I32.into()]);
        func::declare(Builder::at_end(root.root().body()), THREAD_COUNT, ty);
        Expr::new(b, func::call(b, THREAD_COUNT, &[], &[Scalar::I32.into()])[0]).resize(Scalar::Index).value()
    };
    let mut thread_counts = HashMap::new();
    replace_each(root, |b, op| {
        let limit = Workers::cast(op)?.limit();
        if target.threads_are_fixed {
            return Some(arith::index(b, limit.min(target.threads)));
        }
        let threads = match op.ancestors().find(|outer| outer.name() == "func.func") {
            Some(function) => {
                *thread_counts.entry(function).or_insert_with(|| ask_pool(Builder::at_start(function.body())))
            }
            None => ask_pool(b),
        };
        Some(Expr::new(b, threads).min(limit).value())
    });
}

/// The number of tiles that a loop over workers shares, if its body asks for a range of them.
fn tile_count(parallel: Op) -> Result<Option<i64>> {
    let bounds = parallel.walk().into_iter().filter(|op| matches!(op.name(), FirstTile::NAME | EndTile::NAME));
    let counts = bounds.filter_map(|op| op.attr("count")?.as_int()).dedup().at_most_one();
    let counts = counts.ok().filter(|count| count.is_none_or(|count| (0..=1 << 40).contains(&count)));
    counts.ok_or_else(|| parallel.error("a loop over workers must share one number of tiles, of at most 2^40"))
}

/// As [`tile_count`], for a number that is computed before the loop.
fn open_tile_count(parallel: Op) -> Result<Option<Value>> {
    let counts = parallel.walk().into_iter().filter_map(TileBound::cast).map(TileBound::count).dedup().at_most_one();
    let is_before = |count: Value| !count.block().parent().ancestors().contains(&parallel);
    let counts = counts.ok().filter(|count| count.is_none_or(is_before));
    counts.ok_or_else(|| parallel.error("a loop over workers must share one number of tiles, which is known before it"))
}

#[derive(Default)]
pub(crate) struct ForkWorkers;

impl Configurable for ForkWorkers {
    const NAME: &'static str = "ropt-fork-workers";
    const SUMMARY: &'static str =
        "In the `llvm` dialect, hands each call of an outlined loop over workers to the thread pool.";
}

impl Pass for ForkWorkers {
    fn run(&self, root: Op) -> Result<()> {
        let symbols = Symbols::of(root.root());
        let (mut converted, mut closures) = (HashSet::new(), HashMap::new());
        for call in root.find("llvm.call").into_iter().filter(|call| call.attr(SHARED).is_some()) {
            let (name, operands) = (llvm::callee(call), call.operands());
            let callee = symbols.get(&name).filter(|callee| !callee.blocks().is_empty());
            let caller = call.ancestors().find(|op| op.name() == "llvm.func");
            let (Some(callee), Some(caller), &[_, _, tiles, _, workers, ..]) = (callee, caller, &operands[..]) else {
                return Err(call.error(format!("'{SHARED}' is only for the calls that ropt-outline-workers makes")));
            };
            let captured = &operands[RANGE_ARGUMENTS..];
            let types = captured.iter().map(|value| value.ty()).collect_vec();
            if converted.insert(name.clone()) {
                take_closure(callee, &types);
            }
            // The pool is done with a closure when it returns, so a caller needs only one of each type.
            let (closure, fields) = closures.entry((caller, types)).or_insert_with_key(|(_, types)| {
                let b = Builder::before(caller.body().first_op().expect("a block has a terminator"));
                let closure = llvm::alloca(b, llvm::structure(types));
                (closure, llvm::field_addresses(b, closure, types))
            });
            let b = Builder::before(call);
            izip!(captured, &*fields).for_each(|(&value, &field)| llvm::store(b, value, field));
            symbols.call_external(b, SHARE, &[llvm::address_of(b, &name), *closure, tiles, workers], None);
            call.erase();
        }
        Ok(())
    }
}

/// Makes an outlined function a `tile_function` of `runtime/tiles.h`. It then loads the values that it captures from a
/// closure: a struct with fields of these types, whose address is its first argument.
fn take_closure(old: Op, types: &[Type]) {
    let parameters = [vec![llvm::pointer()], vec![Scalar::I64.into(); RANGE_ARGUMENTS]].concat();
    let (b, arguments) = llvm::function(Builder::before(old), &func::name(old), &parameters, None);
    let fields = llvm::field_addresses(b, arguments[0], types);
    let captured = izip!(types, fields).map(|(ty, field)| llvm::load(b, ty.clone(), field));
    let old_arguments = arguments[1..].iter().copied().chain(captured).collect_vec();
    llvm::move_body(b, old, &old_arguments);
    old.erase();
}
