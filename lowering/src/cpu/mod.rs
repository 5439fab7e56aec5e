//! What any CPU target needs around its loops: threads, and the C interface.

mod abi;
mod threads;

use std::collections::HashSet;

use ropt_dialects::func;
use ropt_ir::{Builder, Op, Result};

pub(crate) use self::abi::{AddCInterface, entry_call, export};
pub use self::abi::{DEFAULT_SYMBOL, exported_symbol};
pub(crate) use self::threads::{FORK, ForkWorkers, OutlineWorkers, THREAD_COUNT};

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
