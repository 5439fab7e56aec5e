//! Large constants, such as a model's weights, as an object file of their own.
//!
//! LLVM would write them number by number, and keep several copies meanwhile.

use std::collections::HashMap;

use object::write::{Object, StandardSection, Symbol, SymbolSection};
use object::{Architecture, BinaryFormat, Endianness, SectionKind, SymbolFlags, SymbolKind, SymbolScope};
use ropt_dialects::func;
use ropt_ir::{Attr, Dense, Error, Op, Result};

const MIN_BYTES: usize = 64 << 10;
const ARCHITECTURE: Architecture =
    if cfg!(target_arch = "aarch64") { Architecture::Aarch64 } else { Architecture::X86_64 };

/// The large constants of a module that only the module itself can see.
pub(crate) fn large_constants(module: Op) -> Vec<(Op, Dense)> {
    let is_private = |op: &Op| op.attr("linkage") == Some(Attr::text("#llvm.linkage<private>"));
    let is_constant = |op: &Op| op.name() == "llvm.mlir.global" && op.attr("constant").is_some();
    let globals = module.body().ops().into_iter().filter(is_constant).filter(is_private);
    let with_elements = |op: Op<'_>| match op.attr("value")? {
        Attr::Dense(_, elements) if elements.bytes().len() >= MIN_BYTES => Some(elements),
        _ => None,
    };
    globals.filter_map(|op| Some((op, with_elements(op)?))).collect()
}

/// Leaves only declarations of the module's large constants, and returns an object for this machine that defines them.
pub(crate) fn take_large_constants(module: Op) -> Result<Vec<u8>> {
    let mut object = Object::new(BinaryFormat::Elf, ARCHITECTURE, Endianness::Little);
    let (constants, mut renamed) = (large_constants(module), HashMap::new());
    for (number, (global, elements)) in constants.iter().enumerate() {
        // A section for each, since the object then borrows the bytes.
        let name = format!("ropt.constant{number}");
        let section = object.add_subsection(StandardSection::ReadOnlyData, name.as_bytes());
        let alignment = global.attr("alignment").and_then(|alignment| alignment.as_int()).unwrap_or(1).max(64);
        object.set_section_data(section, elements.bytes(), (alignment as u64).next_power_of_two());
        object.add_symbol(Symbol {
            name: name.clone().into_bytes(),
            value: 0,
            size: elements.bytes().len() as u64,
            kind: SymbolKind::Data,
            scope: SymbolScope::Linkage,
            weak: false,
            section: SymbolSection::Section(section),
            flags: SymbolFlags::None,
        });
        renamed.insert(Attr::Symbol(func::name(*global)), Attr::Symbol(name.clone()));
        global.set_attr("sym_name", &*name);
        global.set_attr("linkage", Attr::text("#llvm.linkage<external>"));
        global.remove_attr("value");
    }
    for address in module.find("llvm.mlir.addressof") {
        if let Some(name) = address.attr("global_name").and_then(|name| renamed.get(&name)) {
            address.set_attr("global_name", name.clone());
        }
    }
    object.add_section(Vec::new(), b".note.GNU-stack".into(), SectionKind::Other);
    object.write().map_err(Error::new)
}
