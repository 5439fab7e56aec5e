//! Upstream's `mlir-opt` driver and language server, with a [`Registry`]'s dialects and passes.
//!
//! The driver keeps its flags and its passes in global variables, so a process can start it only once.

mod passes;

use std::ffi::{CString, OsStr, OsString, c_char, c_int};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;

use itertools::Itertools;
use melior::dialect::DialectRegistry;
use mlir_sys::MlirStringRef;

pub use self::passes::{BETWEEN_PASSES, Observer};
use crate::bridge::*;
use crate::ffi::{self, string_ref};
use crate::{Error, Registry, Result};

/// The folder with LLVM's tools, such as `FileCheck`, on the machine that built this crate.
pub const LLVM_TOOLS: &str = env!("LLVM_TOOLS");

/// A flag of a tool's own.
pub struct Flag {
    /// Its name, without dashes.
    pub name: &'static str,
    /// What `--help` calls its value; empty for a switch.
    pub value: &'static str,
    /// What it does.
    pub help: &'static str,
}

/// The flags of upstream's that a tool may read.
const READABLE: [Flag; 2] = [
    Flag { name: "pass-pipeline", value: "text", help: "" },
    Flag { name: "mlir-pass-pipeline-crash-reproducer", value: "file", help: "" },
];

/// What the command line has told upstream's driver.
#[non_exhaustive]
#[allow(missing_docs)]
pub struct Settings {
    pub input: PathBuf,
    pub split_marker: Option<String>,
    pub irdl_file: Option<PathBuf>,
    pub allows_unregistered: bool,
    pub verifies_diagnostics: bool,
    pub dumps_pipeline: bool,
    pub lists_passes: bool,
    pub shows_dialects: bool,
}

/// Upstream's driver.
pub struct Driver {
    dialects: DialectRegistry,
    flags: &'static [Flag],
}

fn dialects(registry: &Registry) -> Result<DialectRegistry> {
    let dialects = DialectRegistry::new();
    melior::utility::register_all_dialects(&dialects);
    let distinct = registry.dialects().iter().unique_by(|dialect| std::ptr::from_ref(**dialect));
    if let Some(name) = distinct.clone().map(|dialect| dialect.name).duplicates().next() {
        return Err(Error::new(format!("two dialects are called '{name}'")));
    }
    distinct.into_iter().try_for_each(|dialect| crate::dialect::register(dialect, &dialects))?;
    Ok(dialects)
}

/// The words as the arguments of a C program's `main`, which last as long as the process does.
fn arguments(words: &[OsString]) -> (c_int, *const *const c_char) {
    let pointers = words.iter().map(|word| CString::new(word.as_bytes()).unwrap_or_default().into_raw().cast_const());
    (words.len() as c_int, pointers.chain([std::ptr::null()]).collect_vec().leak().as_ptr())
}

/// Serves the Language Server Protocol on standard input and output. `words` is the command line.
pub fn serve_language(registry: &Registry, words: &[OsString]) -> Result<()> {
    let (dialects, (count, words)) = (dialects(registry)?, arguments(words));
    // SAFETY: the arguments and the registry outlive the call.
    let ended_well = unsafe { bridge_run_language_server(count, words, dialects.to_raw()) };
    if ended_well { Ok(()) } else { Err(Error::new("the client left without asking the server to shut down")) }
}

impl Driver {
    /// Registers the passes and the flags. Fails if this process has done so before.
    pub fn start(registry: Registry, flags: &'static [Flag], version: &'static str) -> Result<Self> {
        let dialects = dialects(&registry)?;
        passes::register(registry)?;
        // SAFETY: this runs once, and all strings are static.
        unsafe {
            bridge_add_upstream_flags(dialects.to_raw(), string_ref(version));
            flags
                .iter()
                .for_each(|flag| bridge_add_flag(string_ref(flag.name), string_ref(flag.value), string_ref(flag.help)));
        }
        Ok(Self { dialects, flags })
    }

    /// Parses a command line, whose flags add to those of earlier ones. After a bad one, the reason has been printed.
    pub fn parse(&self, words: &[OsString], overview: &'static str) -> bool {
        let (count, words) = arguments(words);
        // SAFETY: the arguments and the overview are static.
        unsafe { bridge_parse_flags(count, words, string_ref(overview)) }
    }

    /// Whether a flag of any kind was given.
    pub fn was_given(&self, name: &str) -> bool {
        // SAFETY: the name is alive during the call.
        unsafe { bridge_flag_occurrences(string_ref(name)) > 0 }
    }

    fn has_value(&self, name: &str) -> Option<bool> {
        self.flags.iter().chain(&READABLE).find(|flag| flag.name == name).map(|flag| !flag.value.is_empty())
    }

    /// Whether one of the tool's own switches is on.
    pub fn is_on(&self, name: &str) -> bool {
        assert_eq!(self.has_value(name), Some(false), "--{name} is no switch of this tool");
        // SAFETY: the flag holds a bool.
        unsafe { bridge_switch(string_ref(name)) }
    }

    /// The value of one of the tool's own flags, or of `pass-pipeline` or `mlir-pass-pipeline-crash-reproducer`.
    pub fn value(&self, name: &str) -> Option<OsString> {
        assert_eq!(self.has_value(name), Some(true), "the value of --{name} cannot be read");
        // SAFETY: the flag holds a string, which is copied at once.
        self.was_given(name)
            .then(|| OsStr::from_bytes(unsafe { ffi::bytes(bridge_flag_text(string_ref(name))) }).into())
    }

    /// What upstream's flags say.
    pub fn settings(&self) -> Settings {
        let (mut raw, mut irdl_file) = (None, Vec::new());
        // SAFETY: both buffers are alive during the call, and the input's name is copied at once.
        let (marker, input) = unsafe {
            let marker = ffi::collect_text(|_, marker| {
                irdl_file = ffi::collect_bytes(|take, irdl_file| raw = Some(bridge_settings(take, marker, irdl_file)));
            });
            (marker, OsStr::from_bytes(ffi::bytes(bridge_input_file())).into())
        };
        let raw = raw.expect("the bridge was called");
        Settings {
            input,
            split_marker: Some(marker).filter(|marker| !marker.is_empty()),
            irdl_file: (!irdl_file.is_empty()).then(|| OsString::from_vec(irdl_file).into()),
            allows_unregistered: raw.allows_unregistered,
            verifies_diagnostics: raw.verifies_diagnostics,
            dumps_pipeline: raw.dumps_pipeline,
            lists_passes: raw.lists_passes,
            shows_dialects: raw.shows_dialects,
        }
    }

    /// Does with MLIR text or bytecode what the flags say. Returns whether all went well, and the output.
    /// Diagnostics go to standard error.
    pub fn run(&self, name: &str, source: &[u8], observer: &mut dyn Observer) -> Result<(bool, Vec<u8>)> {
        crate::nesting::check(name, source)?;
        let (source, mut succeeded) = (MlirStringRef { data: source.as_ptr().cast(), length: source.len() }, false);
        let (has_fault, output) = passes::observed_by(observer, || {
            ffi::collect_bytes(|take, output| {
                // SAFETY: the registry, the name and the source are alive during the call.
                succeeded = unsafe { bridge_run_opt(self.dialects.to_raw(), string_ref(name), source, take, output) }
            })
        });
        Ok((succeeded && !has_fault, output))
    }
}
