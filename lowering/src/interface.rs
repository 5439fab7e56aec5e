//! What the C interfaces of all targets share: `int ropt_main(const void *const *inputs, void *const *outputs)`.

use std::collections::HashSet;

use itertools::Itertools;
use ropt_dialects::{func, llvm, status};
use ropt_ir::{Attr, Builder, Error, Number, Op, Result, Scalar, Type, Value};
use ropt_passes::{ENTRY, Interface, Workspace};

use crate::reserved::is_reserved;

/// The name of the exported function, unless another is asked for.
pub const DEFAULT_SYMBOL: &str = "ropt_main";

const ATTRIBUTE: &str = "ropt.symbol";
/// What follows the symbol in the names of the other exported functions.
const SUFFIXES: [&str; 5] = ["", "_device", "_time", "_error", "_set_parallel_for"];

/// The function that `ropt-c-interface` exported from the module that holds `op`.
pub fn exported_symbol(op: Op) -> Option<String> {
    op.root().attr(ATTRIBUTE)?.as_str().map(str::to_owned)
}

pub(crate) fn is_identifier(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit()) && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// Adds the text that `wrapper` gives, which defines `symbol`, and hides all other functions.
pub(crate) fn export(root: Op, symbol: &str, wrapper: impl FnOnce(&Interface, Workspace) -> String) -> Result<()> {
    let module = root.root();
    if exported_symbol(module).is_some() {
        return Ok(());
    }
    if !is_identifier(symbol) || is_reserved(symbol) || func::lookup(module, symbol).is_some() {
        return Err(Error::new(format!(
            "'{symbol}' cannot name the kernel: it must be a C identifier that neither C nor its library uses"
        )));
    }
    let is_lowered = func::lookup(module, ENTRY).is_some_and(|entry| entry.name() == "llvm.func");
    let (Some(interface), Some(workspace), true) = (Interface::of(module), Workspace::of(module), is_lowered) else {
        return Err(
            module.error("ropt-c-interface comes after ropt-plan-memory and the conversion to the llvm dialect")
        );
    };
    return_status(module);
    add_symbols(module, &wrapper(&interface, workspace))?;
    for op in module.body().ops().into_iter().filter(|op| op.name() == "llvm.func" && !op.blocks().is_empty()) {
        let is_exported = SUFFIXES.iter().any(|suffix| func::name(op) == format!("{symbol}{suffix}"));
        op.set_attr(
            "linkage",
            Attr::text(if is_exported { "#llvm.linkage<external>" } else { "#llvm.linkage<internal>" }),
        );
    }
    module.set_attr(ATTRIBUTE, symbol);
    Ok(())
}

/// Makes the kernel's function return a status, and each function return where a check has failed.
fn return_status(module: Op) {
    let entry = func::lookup(module, ENTRY).expect("the caller has found it");
    let status = |b, status: i32| llvm::constant(b, Number::int(Scalar::I32, status.into()));
    for exit in entry.find("llvm.return") {
        Builder::before(exit).op("llvm.return").operands(&[status(Builder::before(exit), 0)]).build();
        exit.erase();
    }
    let arguments = entry.body().arguments().into_iter().map(Value::ty).join(", ");
    entry.set_attr("function_type", Type::Text(format!("!llvm.func<i32 ({arguments})>")));

    for function in module.find("llvm.func") {
        let leaves = status::leaves(function);
        let exit = leaves.first().and_then(|_| function.find("llvm.return").pop());
        for leave in leaves {
            let b = Builder::before(leave);
            // The caller tests the flag that was set, and does not use a result.
            let poison = |result: Value| b.op("llvm.mlir.poison").value(result.ty());
            let results = match function == entry {
                true => vec![status(b, status::FAILED_CHECK)],
                false => exit.into_iter().flat_map(Op::operands).map(poison).collect(),
            };
            b.op("llvm.return").operands(&results).build();
            std::iter::successors(Some(leave), |op| op.next()).collect_vec().into_iter().for_each(Op::erase);
        }
    }
}

/// The kernel's declaration, the loads of `%inputs0` and the other pointers, and the call with those and `%workspace`,
/// which gives `%status`.
pub(crate) fn entry_call(interface: &Interface) -> (String, String, String) {
    let buffers = [("inputs", interface.inputs.len()), ("outputs", interface.outputs.len())];
    let buffers =
        buffers.into_iter().flat_map(|(list, count)| (0..count).map(move |position| (list, position))).collect_vec();
    let loads = buffers.iter().map(|(list, n)| {
        format!(
            "%at_{list}{n} = llvm.getelementptr %{list}[{n}] : (!llvm.ptr) -> !llvm.ptr, !llvm.ptr
             %{list}{n} = llvm.load %at_{list}{n} : !llvm.ptr -> !llvm.ptr"
        )
    });
    let arguments = buffers.iter().map(|(list, n)| format!("%{list}{n}, ")).join("");
    let pointers = vec!["!llvm.ptr"; buffers.len() + 1].join(", ");
    let call = format!("%status = llvm.call @{ENTRY}({arguments}%workspace) : ({pointers}) -> i32");
    (format!("llvm.func @{ENTRY}({pointers}) -> i32\n"), loads.format("\n").to_string(), call)
}

/// Adds symbols from text to a module. The text declares all that it calls; declarations of what the module already
/// has are dropped.
pub(crate) fn add_symbols(module: Op, text: &str) -> Result<()> {
    let known: HashSet<String> = module.body().ops().into_iter().map(func::name).collect();
    let added = Builder::at_end(module.body()).parse(text)?;
    added
        .into_iter()
        .filter(|&op| op.name() == "llvm.func" && op.blocks().is_empty() && known.contains(&func::name(op)))
        .for_each(Op::erase);
    Ok(())
}
