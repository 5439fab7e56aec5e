//! What the C interfaces of all targets share: `int ropt_main(const void *const *inputs, void *const *outputs)`, and
//! the further functions of a program with open sizes, weights or state.

mod call;
mod handle;
mod shapes;

use itertools::Itertools;
use ropt_dialects::llvm::{Linkage, Predicate, Symbols};
use ropt_dialects::{func, llvm, status};
use ropt_ir::{Attr, Builder, Error, Op, Result, Scalar, Value};
use ropt_passes::{ENTRY, Interface, SIZE_FUNCTION, SizeRules, SizeTable, Workspace};

pub(crate) use self::call::{Call, RUN};
pub use self::handle::bound_bytes;
use crate::reserved::is_reserved;

/// The name of the exported function, unless another is asked for.
pub const DEFAULT_SYMBOL: &str = "ropt_main";

const ATTRIBUTE: &str = "ropt.symbol";
/// What follows the symbol in the names of the other exported functions.
const SUFFIXES: &str = " _device _time _error _set_parallel_for _sized _sized_device _sized_time _shapes _shapes_error \
    _call _call_device _call_time _bind _bind_into _free _set_workspace _workspace_bytes";

/// A program in the `llvm` dialect that is getting its C interface.
pub(crate) struct Program<'m> {
    pub symbols: Symbols<'m>,
    pub symbol: String,
    pub interface: Interface,
    pub workspace: Workspace,
    /// If any size is open.
    table: Option<SizeTable>,
}

/// The function that `ropt-c-interface` exported from the module that holds `op`.
pub fn exported_symbol(op: Op) -> Option<String> {
    op.root().attr(ATTRIBUTE)?.as_str().map(str::to_owned)
}

pub(crate) fn is_identifier(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit()) && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// Has `add_entry_points` define `symbol` and its companions, and hides all other functions. `max_bytes` limits each
/// array of open size, on a target with short addresses.
pub(crate) fn export<'m>(
    root: Op<'m>,
    symbol: &str,
    max_bytes: Option<i64>,
    add_entry_points: impl FnOnce(&Program<'m>),
) -> Result<()> {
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
    let rules = interface.is_open().then(|| SizeRules::of(module, &interface)).transpose()?;
    let table = rules.map(|rules| SizeTable::new(&interface, &rules));
    let program = Program { symbols: Symbols::of(module), symbol: symbol.to_owned(), interface, workspace, table };
    if let Some(table) = &program.table {
        // It joins the other functions of the interface, at the end.
        let sizes = program.symbols.get(SIZE_FUNCTION);
        Builder::at_end(module.body())
            .adopt(sizes.ok_or_else(|| module.error(format!("there is no @{SIZE_FUNCTION}")))?);
        shapes::add_functions(&program, table, max_bytes)?;
    }
    return_status(module);
    add_entry_points(&program);
    for op in module.body().ops().into_iter().filter(|op| op.name() == "llvm.func" && !op.blocks().is_empty()) {
        let is_exported =
            func::name(op).strip_prefix(symbol).is_some_and(|suffix| SUFFIXES.split(' ').contains(suffix));
        op.set_attr("linkage", if is_exported { Linkage::External } else { Linkage::Internal });
    }
    module.set_attr(ATTRIBUTE, symbol);
    Ok(())
}

/// Makes the program's function return a status, and makes every function return early where a check has failed.
fn return_status(module: Op) {
    let entry = func::lookup(module, ENTRY).expect("the caller has found it");
    for exit in entry.find("llvm.return") {
        let b = Builder::before(exit);
        llvm::return_values(b, &[llvm::i32(b, 0)]);
        exit.erase();
    }
    let arguments = entry.body().arguments().into_iter().map(Value::ty).collect_vec();
    entry.set_attr("function_type", llvm::function_type(&arguments, Some(Scalar::I32.into())));
    // The entry point is compiled for fewer instruction sets, which MLIR's inliner would overlook if this IR is continued.
    entry.set_attr("no_inline", Attr::Unit);

    for function in module.find("llvm.func") {
        let leaves = status::leaves(function);
        let exit = leaves.first().and_then(|_| function.find("llvm.return").pop());
        for leave in leaves {
            let b = Builder::before(leave);
            // The caller tests the flag that was set, and does not use a result.
            let poison = |result: Value| b.op("llvm.mlir.poison").value(result.ty());
            let results: Vec<Value> = match function == entry {
                true => vec![llvm::i32(b, status::FAILED_CHECK)],
                false => exit.into_iter().flat_map(Op::operands).map(poison).collect(),
            };
            llvm::return_values(b, &results);
            std::iter::successors(Some(leave), |op| op.next()).collect_vec().into_iter().for_each(Op::erase);
        }
    }
}

fn is_null<'m>(b: Builder<'m>, pointer: Value<'m>) -> Value<'m> {
    llvm::compare(b, Predicate::Equal, pointer, llvm::null(b))
}
