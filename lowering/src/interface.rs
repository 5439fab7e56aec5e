//! What the C interfaces of all targets share: `int ropt_main(const void *const *inputs, void *const *outputs)`.

use std::collections::HashSet;

use itertools::Itertools;
use ropt_dialects::func;
use ropt_ir::{Attr, Builder, Error, Op, Result};
use ropt_passes::{ENTRY, Interface, Workspace};

/// The name of the exported function, unless another is asked for.
pub const DEFAULT_SYMBOL: &str = "ropt_main";

const ATTRIBUTE: &str = "ropt.symbol";
/// The generated code calls these, so a kernel of such a name would call itself.
const RESERVED: [&str; 9] =
    ["aligned_alloc", "free", "malloc", "memcpy", "memmove", "memset", "fmod", "fmodf", "abort"];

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
    if !is_identifier(symbol) || RESERVED.contains(&symbol) || func::lookup(module, symbol).is_some() {
        return Err(Error::new(format!(
            "'{symbol}' cannot name the kernel: it must be a C identifier that the C library does not use"
        )));
    }
    let is_lowered = func::lookup(module, ENTRY).is_some_and(|entry| entry.name() == "llvm.func");
    let (Some(interface), Some(workspace), true) = (Interface::of(module), Workspace::of(module), is_lowered) else {
        return Err(
            module.error("ropt-c-interface comes after ropt-plan-memory and the conversion to the llvm dialect")
        );
    };
    add_symbols(module, &wrapper(&interface, workspace))?;
    for op in module.body().ops().into_iter().filter(|op| op.name() == "llvm.func" && !op.blocks().is_empty()) {
        let is_exported =
            ["", "_device", "_time", "_error"].iter().any(|suffix| func::name(op) == format!("{symbol}{suffix}"));
        op.set_attr(
            "linkage",
            Attr::text(if is_exported { "#llvm.linkage<external>" } else { "#llvm.linkage<internal>" }),
        );
    }
    module.set_attr(ATTRIBUTE, symbol);
    Ok(())
}

/// The kernel's declaration, the loads of `%inputs0` and the other pointers, and the call with those and `%workspace`.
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
    let call = format!("llvm.call @{ENTRY}({arguments}%workspace) : ({pointers}) -> ()");
    (format!("llvm.func @{ENTRY}({pointers})\n"), loads.format("\n").to_string(), call)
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
