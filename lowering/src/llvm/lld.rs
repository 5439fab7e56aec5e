//! Running LLVM's linker in this process.

use std::ffi::{CStr, CString, OsStr, OsString, c_char, c_void};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;
use std::sync::Mutex;

use itertools::Itertools;
use ropt_ir::{Error, Result};

type Sink = unsafe extern "C" fn(*mut Vec<u8>, *const u8, usize);

unsafe extern "C" {
    #[allow(improper_ctypes, reason = "the vector is only passed back to `write`")]
    fn ropt_lld_link(arguments: *const *const c_char, count: usize, write: Sink, sink: *mut Vec<u8>) -> bool;
}

/// Links object files with the given further arguments of `ld.lld`, and returns the linked file.
pub(crate) fn link(objects: &[&[u8]], arguments: Vec<OsString>) -> Result<Vec<u8>> {
    let failed = |error: std::io::Error| Error::new(format!("cannot link in a temporary folder: {error}"));
    crate::uninterrupted(|| {
        let folder = tempfile::tempdir().map_err(failed)?;
        let files = (0..objects.len()).map(|number| folder.path().join(format!("{number}.o"))).collect_vec();
        files.iter().zip(objects).try_for_each(|(file, object)| std::fs::write(file, object)).map_err(failed)?;
        let output = folder.path().join("linked");
        // Threads would take longer to start than these small links take.
        let first = ["ld.lld".into(), "--threads=1".into(), "-o".into(), output.clone().into()];
        run(first.into_iter().chain(files.into_iter().map(OsString::from)).chain(arguments))?;
        std::fs::read(output).map_err(failed)
    })
}

fn run(arguments: impl Iterator<Item = OsString>) -> Result<()> {
    /// lld keeps its state in globals.
    static RUNNING: Mutex<()> = Mutex::new(());
    unsafe extern "C" fn append(sink: *mut Vec<u8>, text: *const u8, length: usize) {
        // SAFETY: `sink` is the vector below, and the text comes with its length.
        unsafe { (*sink).extend_from_slice(std::slice::from_raw_parts(text, length)) }
    }
    let arguments: Vec<CString> =
        arguments.map(|word| CString::new(word.into_vec())).try_collect().map_err(Error::new)?;
    let (pointers, mut messages) = (arguments.iter().map(|word| word.as_ptr()).collect_vec(), Vec::new());
    super::initialize();
    let _only = RUNNING.lock().expect("no holder panics");
    // SAFETY: the strings are terminated and outlive the call, their number comes with them, and the lock is held.
    match unsafe { ropt_lld_link(pointers.as_ptr(), pointers.len(), append, &raw mut messages) } {
        true => Ok(()),
        false => Err(Error::new("linking failed").with_note(String::from_utf8_lossy(&messages).trim())),
    }
}

/// The file that the dynamic loader takes for a library such as `libm.so.6`. The library stays loaded.
pub(crate) fn system_library(name: &CStr) -> Result<PathBuf> {
    /// The start of the loader's `link_map`.
    #[repr(C)]
    struct LinkMap {
        address: usize,
        path: *const c_char,
    }
    let mut map: *const LinkMap = std::ptr::null();
    // SAFETY: the name is terminated. The map and its path belong to the library, which is never closed.
    unsafe {
        let library = libc::dlopen(name.as_ptr(), libc::RTLD_LAZY);
        if library.is_null() || libc::dlinfo(library, libc::RTLD_DI_LINKMAP, (&raw mut map).cast::<c_void>()) != 0 {
            return Err(Error::new(format!("cannot link, since this machine has no {}", name.to_string_lossy())));
        }
        Ok(OsStr::from_bytes(CStr::from_ptr((*map).path).to_bytes()).into())
    }
}
