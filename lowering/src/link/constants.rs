//! Large constants, such as a model's weights, which go into a library without passing through LLVM or the linker.
//!
//! LLVM would write them number by number, and both would keep several copies meanwhile. So the linker gets a section of
//! their size without contents, as for `.bss`, and puts it last. Their bytes are then appended to the linked file, and the
//! headers of that section and its segment are made to point there.

use std::collections::HashMap;

use object::elf::{FileHeader64, PT_LOAD, ProgramHeader64, SHF_ALLOC, SHT_PROGBITS, SectionHeader64};
use object::read::elf::FileHeader;
use object::write::{Object, Symbol, SymbolSection};
use object::{Architecture, BinaryFormat, Endianness, LittleEndian as LE, SectionFlags, SectionKind};
use object::{SymbolFlags, SymbolKind, SymbolScope, pod};
use ropt_dialects::func;
use ropt_ir::{Attr, Dense, Error, Op, Result};

use crate::Machine;

const SECTION: &[u8] = b".ropt.constants";
/// After the writable sections, the linker has to start a segment for it.
pub(super) const SCRIPT: &[u8] = b"SECTIONS { .ropt.constants : { *(.ropt.constants) } } INSERT AFTER .bss;";
const MIN_BYTES: usize = 64 << 10;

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

/// A part of a file.
#[derive(Clone)]
#[allow(missing_docs)]
pub enum Piece {
    Bytes(Vec<u8>),
    Constant(Dense),
}

impl Piece {
    /// The contents.
    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Bytes(bytes) => bytes,
            Self::Constant(elements) => elements.bytes(),
        }
    }

    /// The whole file.
    pub fn join(mut pieces: Vec<Self>) -> Vec<u8> {
        match &mut pieces[..] {
            [Self::Bytes(only)] => std::mem::take(only),
            all => all.iter().map(|piece| piece.bytes()).collect::<Vec<_>>().concat(),
        }
    }
}

/// Leaves only declarations of the module's large constants. Returns an object for its machine that defines them, and
/// the contents of its section.
pub(crate) fn take_large_constants(module: Op) -> Result<(Vec<u8>, Vec<Piece>)> {
    let architecture = if Machine::of(module)?.is_aarch64() { Architecture::Aarch64 } else { Architecture::X86_64 };
    let mut object = Object::new(BinaryFormat::Elf, architecture, Endianness::Little);
    let section = object.add_section(Vec::new(), SECTION.into(), SectionKind::UninitializedData);
    object.section_mut(section).flags = SectionFlags::Elf { sh_flags: SHF_ALLOC.into() };
    let (constants, mut renamed, mut contents, mut end) = (large_constants(module), HashMap::new(), Vec::new(), 0);
    for (number, (global, elements)) in constants.iter().enumerate() {
        let (name, size) = (format!("ropt.constant{number}"), elements.bytes().len() as u64);
        let alignment = global.attr("alignment").and_then(|alignment| alignment.as_int()).unwrap_or(1).max(64);
        let offset = object.append_section_bss(section, size, (alignment as u64).next_power_of_two());
        contents.extend([Piece::Bytes(vec![0; (offset - end) as usize]), Piece::Constant(elements.clone())]);
        end = offset + size;
        object.add_symbol(Symbol {
            name: name.clone().into_bytes(),
            value: offset,
            size,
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
    Ok((object.write().map_err(Error::new)?, contents))
}

/// Makes a linked file take the contents of the constants' section from its end. `None` if it is not laid out as expected.
pub(super) fn point_to_end(file: &mut Vec<u8>) -> Option<()> {
    let header = *FileHeader64::<LE>::parse(&**file).ok()?;
    let (section, &SectionHeader64 { sh_addr, sh_size, .. }) =
        header.sections(LE, &**file).ok()?.section_by_name(LE, SECTION)?;
    let is_own =
        |it: &ProgramHeader64<LE>| it.p_type.get(LE) == PT_LOAD && (it.p_vaddr, it.p_memsz) == (sh_addr, sh_size);
    let segments = header.program_headers(LE, &**file).ok()?;
    let segment = segments.iter().position(is_own)?;
    // A segment lies at the same place within a page in the file as in memory.
    let page = segments[segment].p_align.get(LE);
    let offset = (file.len() as u64).next_multiple_of(page) + sh_addr.get(LE) % page;
    file.resize(offset as usize, 0);

    let at = header.e_phoff.get(LE) as usize + segment * size_of::<ProgramHeader64<LE>>();
    let (segment, _) = pod::from_bytes_mut::<ProgramHeader64<LE>>(&mut file[at..]).ok()?;
    segment.p_offset.set(LE, offset);
    segment.p_filesz = sh_size;
    let at = header.e_shoff.get(LE) as usize + section.0 * size_of::<SectionHeader64<LE>>();
    let (section, _) = pod::from_bytes_mut::<SectionHeader64<LE>>(&mut file[at..]).ok()?;
    section.sh_type.set(LE, SHT_PROGBITS);
    section.sh_offset.set(LE, offset);
    Some(())
}
