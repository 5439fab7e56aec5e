//! Threads, through the pool in `runtime/pool.c`.
//!
//! A parallel loop first becomes a function that computes a range of tiles as one worker, and a call for all tiles as
//! worker 0. That is still the same program. Once buffers are plain pointers, the call hands the function to the pool.

use indexmap::IndexSet;
use itertools::{Itertools, izip};
use ropt_dialects::arith::{self, Expr};
use ropt_dialects::ropt::{EndTile, FirstTile, RunStart, Workers, parallel_workers};
use ropt_dialects::{func, scf};
use ropt_ir::{Attr, Builder, Configurable, Op, Pass, Result, Scalar, Type, Value, replace_each};
use ropt_passes::Target;

use crate::Machine;
use crate::interface::add_symbols;

const THREAD_COUNT: &str = "ropt_pool_threads";
pub(super) const SET_PARALLEL_FOR: &str = "ropt_pool_set_parallel_for";
const SHARE: &str = "ropt_pool_share";
/// The pool for a shared library, and for outputs that are a single file.
pub(crate) const POOL_OBJECT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/pool.o"));
pub(crate) const POOL_ASSEMBLY: &str = include_str!(concat!(env!("OUT_DIR"), "/pool.s"));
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
            && !Machine::of(root)?.has_host_architecture()
        {
            first.remark("the thread pool is built only for this machine's architecture, so one thread will run this");
            return Ok(());
        }
        for ((parallel, workers), number) in loops.into_iter().zip(0..) {
            outline(module.located(&parallel.location()), &format!("ropt.workers{number}"), parallel, workers)?;
        }
        replace_each(root, |b, op| {
            let limit = Workers::cast(op)?.limit();
            if target.threads_are_fixed {
                return Some(arith::index(b, limit.min(target.threads)));
            }
            func::declare(module, THREAD_COUNT, Type::Function(Vec::new(), vec![Scalar::I32.into()]));
            let threads = Expr::new(b, func::call(b, THREAD_COUNT, &[], &[Scalar::I32.into()])[0]);
            Some(threads.resize(Scalar::Index).min(limit).value())
        });
        Ok(())
    }
}

fn outline<'m>(module: Builder<'m>, name: &str, parallel: Op<'m>, workers: Value<'m>) -> Result<()> {
    let captured: IndexSet<Value> = [workers].into_iter().chain(parallel.body().captured()).collect();
    let types = vec![Scalar::Index.into(); RANGE_ARGUMENTS].into_iter().chain(captured.iter().map(|value| value.ty()));
    let function = func::function(module, name, &types.collect_vec(), &[]);
    func::make_private(function);
    let (b, arguments) = (Builder::at_end(function.body()), function.body().arguments());
    let ([worker, first, end, run_start], rest) = arguments.split_first_chunk().expect("these were just added");

    let tiles = tile_count(parallel)?;
    replace_each(parallel, |_, op| match op.name() {
        FirstTile::NAME => Some(*first),
        EndTile::NAME => Some(*end),
        RunStart::NAME => Some(*run_start),
        _ => None,
    });
    let move_body = |b: Builder<'m>, worker: Value<'m>| {
        parallel.body().arguments()[0].replace_uses(worker);
        for op in parallel.body().ops().into_iter().dropping_back(1) {
            op.rename(&captured, rest);
            b.adopt(op);
        }
        Ok(Vec::new())
    };
    match tiles {
        Some(_) => move_body(b, *worker)?,
        // The body deals out the work itself, so each of its iterations is one tile.
        None => scf::for_loop(b, *first..*end, &[], |tile, _| move_body(tile.builder(), tile.value()))?,
    };
    func::return_values(b, &[]);

    let b = Builder::before(parallel);
    let (zero, tiles) = (arith::index(b, 0), tiles.map_or(workers, |count| arith::index(b, count)));
    let call = b.op("func.call").operands(&[zero, zero, tiles, zero]).operands(&captured.into_iter().collect_vec());
    call.attr("callee", Attr::Symbol(name.to_owned())).attr(SHARED, Attr::Unit).build();
    parallel.erase();
    Ok(())
}

/// The number of tiles that a loop over workers shares, if its body asks for a range of them.
fn tile_count(parallel: Op) -> Result<Option<i64>> {
    let bounds = parallel.walk().into_iter().filter(|op| matches!(op.name(), FirstTile::NAME | EndTile::NAME));
    let counts = bounds.filter_map(|op| op.attr("count")?.as_int()).dedup().at_most_one();
    let counts = counts.ok().filter(|count| count.is_none_or(|count| (0..=1 << 40).contains(&count)));
    counts.ok_or_else(|| parallel.error("a loop over workers must share one number of tiles, of at most 2^40"))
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
        let calls = root.find("llvm.call").into_iter().filter(|call| call.attr(SHARED).is_some()).collect_vec();
        if calls.is_empty() {
            return Ok(());
        }
        let mut text = format!("llvm.func @{SHARE}(!llvm.ptr, !llvm.ptr, i64, i64)\n");
        for call in calls {
            let (callee, operands) = (ropt_dialects::llvm::callee(call), call.operands());
            if !callee.chars().all(|c| c.is_ascii_alphanumeric() || c == '.') || operands.len() <= RANGE_ARGUMENTS {
                return Err(call.error(format!("'{SHARED}' is only for the calls that ropt-outline-workers makes")));
            }
            text += &fork(&callee, &operands[RANGE_ARGUMENTS..].iter().map(|value| value.ty()).collect_vec());
            call.set_attr("callee", Attr::Symbol(format!("{callee}.fork")));
            call.remove_attr(SHARED);
        }
        add_symbols(root.root(), &text)
    }
}

/// `NAME.fork` puts its arguments in a struct, and the pool calls `NAME.tiles` with that for each range of tiles. The
/// first of `types` is that of the number of workers.
fn fork(name: &str, types: &[Type]) -> String {
    let (list, numbers) = (types.iter().join(", "), 0..types.len());
    let record = format!("!llvm.struct<({list})>");
    let parameters = izip!(numbers.clone(), types).map(|(n, ty)| format!("%a{n}: {ty}")).join(", ");
    let arguments = numbers.clone().map(|n| format!("%a{n}")).join(", ");
    let pack =
        numbers.clone().map(|n| format!("%r{} = llvm.insertvalue %a{n}, %r{n}[{n}] : {record}", n + 1)).join("\n");
    let unpack = numbers.map(|n| format!("%a{n} = llvm.extractvalue %record[{n}] : {record}")).join("\n");
    let (packed, range) = (types.len(), "%worker: i64, %first: i64, %end: i64, %run_start: i64");
    format!(
        "llvm.func @{name}(i64, i64, i64, i64, {list})
         llvm.func @{name}.tiles(%shared: !llvm.ptr, {range}) {{
           %record = llvm.load %shared : !llvm.ptr -> {record}
           {unpack}
           llvm.call @{name}(%worker, %first, %end, %run_start, {arguments}) : (i64, i64, i64, i64, {list}) -> ()
           llvm.return
         }}
         llvm.func @{name}.fork({range}, {parameters}) {{
           %one = llvm.mlir.constant(1 : i32) : i32
           %shared = llvm.alloca %one x {record} : (i32) -> !llvm.ptr
           %r0 = llvm.mlir.poison : {record}
           {pack}
           llvm.store %r{packed}, %shared : {record}, !llvm.ptr
           %compute = llvm.mlir.addressof @{name}.tiles : !llvm.ptr
           llvm.call @{SHARE}(%compute, %shared, %end, %a0) : (!llvm.ptr, !llvm.ptr, i64, i64) -> ()
           llvm.return
         }}\n"
    )
}
