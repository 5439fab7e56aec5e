//! Imports LLVM IR into MLIR, and raises it to the highest level that can be proven equivalent.
//!
//! 1. `read` parses the file, and `convention` writes a *driver*: a wrapper that calls the function with its arguments.
//! 2. LLVM inlines and simplifies the driver, which is read into the plain data of `program`.
//! 3. `memory` finds the array behind each pointer, and `lower` builds loops on buffers or a `gpu` kernel.
//! 4. `raise` replaces the loops by linalg ops, if it can.

mod arguments;
mod convention;
mod lower;
mod memory;
mod program;
mod raise;
mod read;
mod source;

use std::collections::HashMap;

use itertools::Itertools;
use ropt_ir::{Builder, Context, Error, Location, Module, Result};

pub use self::arguments::{Argument, Call};
use self::lower::Input;
use self::memory::{Home, Memory};
use self::program::{Function, Kind, Outline};
use self::read::{Style, Unit};
use self::source::Source;
pub use self::source::is_llvm;

/// The most instructions that a function may have with all its calls inlined.
const MAX_INSTRUCTIONS: usize = 200_000;
/// These limits bound the recursion that builds the blocks, and the one that measures the calls.
const MAX_BLOCKS: usize = 4096;
const MAX_CALL_DEPTH: usize = 256;

/// Reads LLVM IR, as text or bitcode. `name` is the file name in locations.
///
/// The result has one function on tensors, with the name of the one that was called. A remark says how far it was
/// raised, and what prevented raising it further.
pub fn import_llvm(context: &Context, name: &str, bytes: &[u8], call: &Call) -> Result<Module> {
    let (source, file) = (Source::new(name, bytes)?, Location::file(name));
    let libraries: Vec<Source> = call.libraries.iter().map(|(name, bytes)| Source::new(name, bytes)).try_collect()?;
    let (unit, outlines) = Unit::new(&source, &libraries).map_err(|error| error.or_at(&file))?;
    let entry = choose(&outlines, call.function.as_deref()).map_err(|error| error.or_at(&file))?;
    let location = source.definition(&entry.name);
    let import = || {
        inlined_size(
            entry,
            &outlines.iter().map(|outline| (&*outline.name, outline)).collect(),
            &mut HashMap::new(),
            0,
        )?;
        let (driver, text) = convention::bind(entry, &outlines, call)?;
        let style = match outlines.iter().any(|outline| outline.name.starts_with("llvm.hexagon.")) {
            true => Style::Vectors,
            false if entry.is_kernel => Style::WorkItem,
            false => Style::Loops,
        };
        let function = unit.specialize(&entry.name, &text, style)?;
        check(&function, &outlines)?;
        let (memory, call_site) = (Memory::of(&function, &driver)?, |callee: &str| source.call(&entry.name, callee));
        let input =
            Input { name: &entry.name, function: &function, driver: &driver, memory: &memory, call_site: &call_site };
        let mut module = Module::new(context, &location);
        module.edit(|root| build(Builder::at_end(root.body()), input))?;
        module.verify()?;
        Ok(module)
    };
    import().map_err(|error: Error| error.or_at(&location))
}

fn build(module: Builder, input: Input) -> Result<()> {
    let ((low, buffers), root, name) = (lower::lower(module, input)?, module.block().parent(), input.name);
    for buffer in
        input.memory.buffers.iter().filter(|buffer| matches!(buffer.home, Home::Global(_)) && buffer.is_written)
    {
        root.remark(format!("{} starts from its initial value on every call", buffer.name));
    }
    root.remark(match input.driver.grid {
        Some(_) => {
            format!("@{name} is imported into the gpu dialect; the work-items of a kernel are not raised further")
        }
        None => match raise::raise(low, &buffers, input)? {
            Ok(method) => format!("@{name} is raised to linalg {method}"),
            Err(reason) => format!("@{name} is imported as loops on buffers: {reason}"),
        },
    });
    Ok(())
}

fn choose<'o>(outlines: &'o [Outline], name: Option<&str>) -> Result<&'o Outline> {
    let defined = || outlines.iter().filter(|outline| outline.size > 0);
    let tiers = [|outline: &&Outline| outline.is_kernel, |outline: &&Outline| outline.is_public, |_: &&Outline| true];
    let candidates = tiers.iter().map(|tier| defined().filter(tier).collect_vec()).find(|tier| !tier.is_empty());
    let candidates = candidates.ok_or_else(|| Error::new("there is no function to import"))?;
    let names = candidates.iter().map(|outline| format!("@{}", outline.name)).join(", ");
    match (name, &candidates[..]) {
        (Some(name), _) => defined()
            .find(|outline| outline.name == name)
            .ok_or_else(|| Error::new(format!("there is no function @{name}, only {names}"))),
        (None, [only]) => Ok(only),
        (None, _) => Err(Error::new(format!("there are several functions ({names}); choose one with --entry"))),
    }
}

/// `sizes` has `None` for the functions that are being measured.
fn inlined_size<'o>(
    function: &'o Outline,
    all: &HashMap<&str, &'o Outline>,
    sizes: &mut HashMap<&'o str, Option<usize>>,
    depth: usize,
) -> Result<usize> {
    if let Some(&size) = sizes.get(&*function.name) {
        return size.ok_or_else(|| Error::new(format!("@{} is recursive, and cannot be imported", function.name)));
    }
    sizes.insert(&function.name, None);
    let mut size = function.size;
    for callee in function.callees.iter().filter_map(|callee| all.get(&**callee)) {
        size += if depth < MAX_CALL_DEPTH { inlined_size(callee, all, sizes, depth + 1)? } else { MAX_INSTRUCTIONS };
    }
    if size > MAX_INSTRUCTIONS {
        return Err(Error::new(format!(
            "with its calls inlined, a function may have at most {MAX_INSTRUCTIONS} instructions, from calls \
             {MAX_CALL_DEPTH} deep"
        )));
    }
    sizes.insert(&function.name, Some(size));
    Ok(size)
}

fn check(function: &Function, outlines: &[Outline]) -> Result<()> {
    if function.blocks.len() > MAX_BLOCKS {
        return Err(Error::new(format!("with its calls inlined, a function may have at most {MAX_BLOCKS} blocks")));
    }
    let is_defined =
        |name: &str| name == read::KERNEL || outlines.iter().any(|other| other.name == name && other.size > 0);
    match function.values.iter().find_map(|value| match &value.kind {
        Kind::Call { name, .. } if is_defined(name) => Some(name),
        _ => None,
    }) {
        Some(name) => {
            Err(Error::new(format!("@{name} cannot be inlined; is it defined with the type that it is called with?")))
        }
        None => Ok(()),
    }
}
