//! Linking. lld is part of ropt, so no other program is needed.

pub(crate) mod constants;
pub(crate) mod cross;

use std::ffi::{CStr, OsString};
use std::path::{Path, PathBuf};

use itertools::Itertools;
use ropt_dialects::func;
use ropt_ir::{Attr, Error, Op, Result};

pub use self::constants::Piece;
use crate::llvm::lld;
use crate::{Machine, cpu, gpu};

/// The parts of the C library. Since glibc 2.34, the middle two are empty. The dynamic loader is one too, since it
/// provides thread-local storage.
const C_LIBRARIES: [&CStr; 5] = [c"libm.so.6", c"libdl.so.2", c"libpthread.so.0", c"libc.so.6", LOADER];
const LOADER: &CStr = if cfg!(target_arch = "aarch64") { c"ld-linux-aarch64.so.1" } else { c"ld-linux-x86-64.so.2" };

/// The pieces of a shared library.
pub struct Library {
    objects: Vec<Vec<u8>>,
    /// The contents of the section of [large constants](constants).
    constants: Vec<Piece>,
    /// The names by which the host code calls the kernels, and the kernels' own symbols.
    aliases: Vec<(String, String)>,
    /// Whether it is for AArch64, and this machine has no C library for that.
    is_foreign: bool,
    /// Only IR of format version 1 does.
    uses_libgomp: bool,
    /// The user's libraries and objects.
    supplied: Vec<PathBuf>,
    /// The error for the first custom call, if there is one and the user has supplied nothing.
    unbound: Option<Error>,
}

/// On a module: the absolute paths of the files that define its custom calls.
#[doc(hidden)]
pub const LIBRARIES: &str = "ropt.libraries";

/// The error for a custom call in `module` that has no function, with `hint` as a note.
pub(crate) fn unbound_call(module: Op, hint: &str) -> Option<Error> {
    let (declaration, target) =
        module.body().ops().into_iter().find_map(|op| Some((op, op.attr(func::CUSTOM_CALL)?)))?;
    let message = format!("the custom call {target} needs the C function {}", func::name(declaration));
    Some(declaration.error(message).with_note(hint))
}

impl Library {
    /// Starts from the object code of `module`, and adds the runtimes that it calls.
    pub(crate) fn new(module: Op, object: Vec<u8>) -> Result<Self> {
        let machine = Machine::of(module)?;
        let no_runtime = || Error::new(format!("for {}, emit an object and link that yourself", machine.triple));
        let runtime = cpu::Runtime::of(&machine).ok_or_else(no_runtime)?;
        let pool = cpu::uses_pool(module).then_some(runtime.pool_object);
        let simulator = func::lookup(module, gpu::SIMULATOR).map(|_| gpu::SIMULATOR_OBJECT);
        // Destructors run in the reverse order of the objects, and that of the first must come last.
        let objects =
            [runtime.start.to_vec(), object].into_iter().chain(pool.into_iter().chain(simulator).map(Vec::from));
        let supplied = module.attr(LIBRARIES).as_ref().and_then(Attr::as_array).unwrap_or_default().to_vec();
        Ok(Self {
            unbound: unbound_call(module, "give the library or the object file that has it with --library")
                .filter(|_| supplied.is_empty()),
            supplied: supplied.iter().filter_map(Attr::as_str).map(|path| Path::new("/").join(path)).collect(),
            objects: objects.collect(),
            constants: Vec::new(),
            aliases: Vec::new(),
            uses_libgomp: cpu::uses_libgomp(module),
            is_foreign: !machine.has_host_architecture(),
        })
    }

    pub(crate) fn add_object(&mut self, object: Vec<u8>) {
        self.objects.push(object);
    }

    pub(crate) fn add_constants(&mut self, (object, contents): (Vec<u8>, Vec<Piece>)) {
        // The linker takes a file that is no object for a script.
        self.objects.extend([object, constants::SCRIPT.to_vec()]);
        self.constants = contents;
    }

    /// Adds the object that defines `symbol`, which the host code calls as `name`.
    pub fn add_kernel(&mut self, name: &str, symbol: &str, object: Vec<u8>) {
        self.aliases.push((name.into(), symbol.into()));
        self.add_object(object);
    }

    /// The library's bytes.
    pub fn link(&self) -> Result<Vec<u8>> {
        self.link_in_pieces().map(Piece::join)
    }

    /// [`Library::link`] without a copy of the large constants.
    #[doc(hidden)]
    pub fn link_in_pieces(&self) -> Result<Vec<Piece>> {
        self.unbound.clone().map_or(Ok(()), Err)?;
        let checks: &[&str] = if self.is_foreign { &[] } else { &["-z", "defs", "--as-needed"] };
        let mut arguments = words(&[&["-shared", "--eh-frame-hdr", "--hash-style=gnu"], checks].concat());
        arguments.extend(self.aliases.iter().map(|(name, symbol)| format!("--defsym={name}={symbol}").into()));
        for file in &self.supplied {
            arguments.extend([file.into(), "-rpath".into(), file.parent().unwrap_or(file).into()]);
        }
        if self.uses_libgomp {
            // libgomp's threads outlive a call, and would crash if closing the library unloaded their code.
            arguments.extend(words(&["-z", "nodelete"]));
        }
        let mut stand_ins = Vec::new();
        if self.is_foreign {
            stand_ins = cross::c_libraries()?;
        } else {
            for name in self.uses_libgomp.then_some(c"libgomp.so.1").into_iter().chain(C_LIBRARIES) {
                arguments.push(lld::system_library(name)?.into());
            }
        }
        let mut file = lld::link(&self.objects.iter().chain(&stand_ins).map(Vec::as_slice).collect_vec(), arguments)?;
        if !self.constants.is_empty() {
            constants::point_to_end(&mut file)
                .ok_or_else(|| Error::new("the linker has given the constants no segment"))?;
        }
        Ok([Piece::Bytes(file)].into_iter().chain(self.constants.iter().cloned()).collect())
    }
}

/// What AMD's loader takes.
pub(crate) fn code_object(object: &[u8]) -> Result<Vec<u8>> {
    lld::link(&[object], words(&["-shared", "--no-undefined"]))
}

/// A program that needs no library, and starts at the symbol `entry`.
pub(crate) fn executable(object: &[u8], entry: &str) -> Result<Vec<u8>> {
    lld::link(&[object], words(&["-static", "-e", entry]))
}

fn words(arguments: &[&str]) -> Vec<OsString> {
    arguments.iter().map(OsString::from).collect()
}
