//! Threads, through libgomp.
//!
//! A parallel loop first becomes a function that runs every `step`-th worker from `first`, and a call with 0 and 1.
//! That is still the same program. Once buffers are plain pointers, the call becomes a fork in which each thread passes
//! its own number and the team's size. So the result is right for whatever team libgomp grants.

use indexmap::IndexSet;
use itertools::{Itertools, izip};
use ropt_dialects::arith::{self, Expr};
use ropt_dialects::func;
use ropt_dialects::ropt::{Workers, parallel_workers};
use ropt_ir::{Attr, Builder, Configurable, Op, Pass, Result, Scalar, Type, Value, replace_each};
use ropt_passes::Target;

use crate::interface::add_symbols;

pub(crate) const THREAD_COUNT: &str = "omp_get_max_threads";
pub(crate) const FORK: &str = "GOMP_parallel";
/// Marks a call whose workers may run at the same time.
const PARALLEL: &str = "ropt.parallel";

#[derive(Default)]
pub(crate) struct OutlineWorkers;

impl Configurable for OutlineWorkers {
    const NAME: &'static str = "ropt-outline-workers";
    const SUMMARY: &'static str =
        "Moves each loop over workers into a function, and asks libgomp for the number of threads.";
}

impl Pass for OutlineWorkers {
    fn run(&self, root: Op) -> Result<()> {
        let (module, is_fixed) = (Builder::at_end(root.root().body()), Target::of(root)?.threads_are_fixed);
        let loops = root.walk().into_iter().filter_map(|op| Some((op, parallel_workers(op)?)));
        for ((parallel, workers), number) in loops.zip(0..) {
            outline(module.located(&parallel.location()), &format!("ropt.workers{number}"), parallel, workers);
        }
        replace_each(root, |b, op| {
            let limit = Workers::cast(op)?.limit();
            if is_fixed {
                return Some(arith::index(b, limit));
            }
            func::declare(module, THREAD_COUNT, Type::Function(Vec::new(), vec![Scalar::I32.into()]));
            let threads = Expr::new(b, func::call(b, THREAD_COUNT, &[], &[Scalar::I32.into()])[0]);
            Some(threads.resize(Scalar::Index).min(limit).value())
        });
        Ok(())
    }
}

fn outline<'m>(module: Builder<'m>, name: &str, parallel: Op<'m>, workers: Value<'m>) {
    let captured: IndexSet<Value> = [workers].into_iter().chain(parallel.body().captured()).collect();
    let types = [Scalar::Index.into(), Scalar::Index.into()].into_iter().chain(captured.iter().map(|value| value.ty()));
    let function = func::function(module, name, &types.collect_vec(), &[]);
    func::make_private(function);

    let (b, arguments) = (Builder::at_end(function.body()), function.body().arguments());
    let for_loop = b.op("scf.for").operands(&[arguments[0], arguments[2], arguments[1]]).regions(1).build();
    let body = for_loop.add_block(0, &[Scalar::Index.into()]);
    parallel.body().arguments()[0].replace_uses(body.arguments()[0]);
    parallel.body().ops().into_iter().for_each(|op| op.rename(&captured, &arguments[2..]));
    parallel.body().ops().into_iter().dropping_back(1).for_each(|op| Builder::at_end(body).adopt(op));
    Builder::at_end(body).op("scf.yield").build();
    func::return_values(b, &[]);

    let b = Builder::before(parallel);
    let operands = [0, 1].map(|value| arith::index(b, value)).into_iter().chain(captured).collect_vec();
    b.op("func.call")
        .operands(&operands)
        .attr("callee", Attr::Symbol(name.to_owned()))
        .attr(PARALLEL, Attr::Unit)
        .build();
    parallel.erase();
}

#[derive(Default)]
pub(crate) struct ForkWorkers;

impl Configurable for ForkWorkers {
    const NAME: &'static str = "ropt-fork-workers";
    const SUMMARY: &'static str =
        "In the `llvm` dialect, runs each call of an outlined loop over workers on a team of threads.";
}

impl Pass for ForkWorkers {
    fn run(&self, root: Op) -> Result<()> {
        let calls = root.find("llvm.call").into_iter().filter(|call| call.attr(PARALLEL).is_some()).collect_vec();
        if calls.is_empty() {
            return Ok(());
        }
        let mut text = format!(
            "llvm.func @{FORK}(!llvm.ptr, !llvm.ptr, i32, i32)
             llvm.func @omp_get_thread_num() -> i32
             llvm.func @omp_get_num_threads() -> i32\n"
        );
        for call in calls {
            let callee = ropt_dialects::llvm::callee(call);
            if !callee.chars().all(|c| c.is_ascii_alphanumeric() || c == '.') || call.operands().len() < 3 {
                return Err(call.error(format!("'{PARALLEL}' is only for the calls that ropt-outline-workers makes")));
            }
            text += &fork(&callee, &call.operands()[2..].iter().map(|value| value.ty()).collect_vec());
            call.set_attr("callee", Attr::Symbol(format!("{callee}.fork")));
            call.remove_attr(PARALLEL);
        }
        add_symbols(root.root(), &text)
    }
}

/// `NAME.fork` hands its arguments to the threads in a struct, and each runs `NAME.thread`. The first of `types` is
/// that of the number of workers.
fn fork(name: &str, types: &[Type]) -> String {
    let (list, numbers) = (types.iter().join(", "), 0..types.len());
    let record = format!("!llvm.struct<({list})>");
    let parameters = izip!(numbers.clone(), types).map(|(n, ty)| format!("%a{n}: {ty}")).join(", ");
    let arguments = numbers.clone().map(|n| format!("%a{n}")).join(", ");
    let pack =
        numbers.clone().map(|n| format!("%r{} = llvm.insertvalue %a{n}, %r{n}[{n}] : {record}", n + 1)).join("\n");
    let unpack = numbers.map(|n| format!("%a{n} = llvm.extractvalue %record[{n}] : {record}")).join("\n");
    let packed = types.len();
    format!(
        "llvm.func @{name}(i64, i64, {list})
         llvm.func @{name}.thread(%shared: !llvm.ptr) {{
           %record = llvm.load %shared : !llvm.ptr -> {record}
           {unpack}
           %number = llvm.call @omp_get_thread_num() : () -> i32
           %team = llvm.call @omp_get_num_threads() : () -> i32
           %first = llvm.sext %number : i32 to i64
           %step = llvm.sext %team : i32 to i64
           llvm.call @{name}(%first, %step, {arguments}) : (i64, i64, {list}) -> ()
           llvm.return
         }}
         llvm.func @{name}.fork(%first: i64, %step: i64, {parameters}) {{
           %one = llvm.mlir.constant(1 : i32) : i32
           %shared = llvm.alloca %one x {record} : (i32) -> !llvm.ptr
           %r0 = llvm.mlir.poison : {record}
           {pack}
           llvm.store %r{packed}, %shared : {record}, !llvm.ptr
           %body = llvm.mlir.addressof @{name}.thread : !llvm.ptr
           %threads = llvm.trunc %a0 : i64 to i32
           %flags = llvm.mlir.constant(0 : i32) : i32
           llvm.call @{FORK}(%body, %shared, %threads, %flags) : (!llvm.ptr, !llvm.ptr, i32, i32) -> ()
           llvm.return
         }}\n"
    )
}
