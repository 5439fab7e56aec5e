//! Shares loops among hardware threads through the host's parallel-for. The object starts no threads of its own, since
//! each needs a vector unit that only the host's system can reserve.

use itertools::Itertools;
use ropt_dialects::llvm::{self, Global, Predicate, Symbols};
use ropt_ir::{Attr, Builder, Op, Scalar, Type, Value};

use crate::cpu::SHARE;

/// Marks the call of the host's function, which is the only indirect one.
pub(super) const HOST_CALL: &str = "ropt.host_call";

/// Defines `SYMBOL_set_parallel_for`, and makes each loop over workers use what that was given.
pub(super) fn use_hosts_threads(module: Op, symbol: &str) {
    let symbols = Symbols::of(module);
    let Some(declaration) = symbols.get(SHARE) else { return };
    let host = ["ropt.parallel_for", "ropt.pool"].map(|name| symbols.variable(name, llvm::pointer(), 4));
    let parameters = [llvm::pointer(), llvm::pointer(), Scalar::I32.into()];
    let (b, given) = symbols.function(&format!("{symbol}_set_parallel_for"), &parameters, None);
    host.iter().zip(given).for_each(|(variable, value)| llvm::store(b, value, variable.address(b)));
    llvm::return_values(b, &[]);

    for call in module.find("llvm.call").into_iter().filter(|&call| llvm::callee(call) == SHARE) {
        let function = call.operand(0).producer().and_then(|address| address.attr("global_name"));
        let function = function.as_ref().and_then(Attr::as_str).expect("ropt-fork-workers passes an address");
        let name = format!("{function}.share");
        if !symbols.contains(&name) {
            add_share(&symbols, &name, function, host);
        }
        llvm::call(Builder::before(call), &name, &call.operands()[1..], None);
        call.erase();
    }
    declaration.erase();
}

/// A loop's closure, and its numbers of tiles and of workers.
fn job() -> [Type; 3] {
    [llvm::pointer(), Scalar::I64.into(), Scalar::I64.into()]
}

fn add_share<'m>(symbols: &Symbols<'m>, name: &str, function: &str, host: [Global<'m>; 2]) {
    let (b, arguments) = symbols.function(name, &job(), None);
    let (stored, zero) = (llvm::alloca(b, llvm::structure(&job())), llvm::i64(b, 0));
    let [parallel_for, pool] = host.map(|variable| llvm::load(b, llvm::pointer(), variable.address(b)));
    let [shared, alone] = [(); 2].map(|()| llvm::new_block(b, &[]));
    llvm::branch_if(b, llvm::compare(b, Predicate::NotEqual, parallel_for, llvm::null(b)), shared, alone);
    llvm::call(alone, function, &[arguments[0], zero, zero, arguments[1], zero], None);
    llvm::return_values(alone, &[]);

    let b = shared;
    arguments.iter().zip(llvm::field_addresses(b, stored, &job())).for_each(|(&value, at)| llvm::store(b, value, at));
    let task = llvm::address_of(b, &add_task(symbols, function));
    let operands = [parallel_for, pool, llvm::truncate(b, arguments[2], Scalar::I32), task, stored];
    let call = b.op("llvm.call").operand_groups(&[&operands, &[]]).attr("op_bundle_sizes", Attr::I32Array(Vec::new()));
    call.attr(HOST_CALL, true).build();
    llvm::return_values(b, &[]);
}

/// Adds the function that computes one worker's equal part of the tiles, and returns its name.
fn add_task<'m>(symbols: &Symbols<'m>, function: &str) -> String {
    let name = format!("{function}.task");
    let (b, arguments) = symbols.function(&name, &[llvm::pointer(), Scalar::I32.into()], None);
    let fields = job().into_iter().zip(llvm::field_addresses(b, arguments[0], &job()));
    let [closure, tiles, workers] =
        fields.map(|(ty, at)| llvm::load(b, ty, at)).collect_array().expect("a job has three");
    let binary = |op: &str, x: Value<'m>, y: Value<'m>| b.op(op).operands(&[x, y]).value(x.ty());
    let worker = b.op("llvm.zext").operands(&[arguments[1]]).value(Scalar::I64);
    // The scalar core cannot divide. So this finds, bit by bit, the greatest part that leaves tiles over.
    let too_few = (0..31).rev().fold(llvm::i64(b, 0), |part, bit| {
        let larger = llvm::or(b, part, llvm::i64(b, 1 << bit));
        llvm::select(
            b,
            llvm::compare(b, Predicate::UnsignedLess, binary("llvm.mul", larger, workers), tiles),
            larger,
            part,
        )
    });
    let each = llvm::add(b, too_few, llvm::i64(b, 1));
    let within = |tile| llvm::select(b, llvm::compare(b, Predicate::UnsignedLess, tile, tiles), tile, tiles);
    let first = within(binary("llvm.mul", worker, each));
    llvm::call(b, function, &[closure, worker, first, within(llvm::add(b, first, each)), first], None);
    llvm::return_values(b, &[]);
    name
}
