//! Kernels that are loaded into this process.

#![allow(unsafe_code, reason = "calling generated code is this module's job")]

use std::ffi::{CStr, c_char, c_int, c_void};
use std::io::Write;

use libloading::Library;

use crate::{Buffers, Error, Executor, Kernel, Result, Signature};

type Entry = unsafe extern "C" fn(*const *const c_void, *const *mut c_void) -> c_int;

type LastError = unsafe extern "C" fn() -> *const c_char;

struct Native {
    entry: Entry,
    last_error: Option<LastError>,
    _library: Library,
}

impl Kernel {
    /// Loads a shared library from its bytes.
    ///
    /// # Safety
    /// `symbol` must be a function with ropt's C ABI and the given signature, built for this machine.
    pub unsafe fn load(library: &[u8], symbol: &str, signature: Signature) -> Result<Self> {
        let mut file = tempfile::Builder::new().prefix("ropt-").suffix(".so").tempfile()?;
        file.write_all(library)?;
        let explain = |error: libloading::Error| {
            Error::Load(std::error::Error::source(&error).map_or_else(|| error.to_string(), ToString::to_string))
        };
        // SAFETY: the caller vouches for the library and for the symbol's type. The struct keeps the library loaded.
        unsafe {
            let library = Library::new(file.path()).map_err(explain)?;
            let entry = *library.get::<Entry>(symbol).map_err(explain)?;
            let last_error =
                library.get::<LastError>(format!("{symbol}_error").as_str()).ok().map(|function| *function);
            Ok(Self::new(Native { entry, last_error, _library: library }, signature))
        }
    }
}

impl Executor for Native {
    fn execute(&self, buffers: Buffers) -> Result<()> {
        let inputs: Vec<*const c_void> = buffers.inputs.iter().map(|bytes| bytes.as_ptr().cast()).collect();
        let outputs: Vec<*mut c_void> = buffers.outputs.iter_mut().map(|bytes| bytes.as_mut_ptr().cast()).collect();
        // SAFETY: the buffers match the signature, and the borrows show that no output overlaps another buffer.
        let status = unsafe { (self.entry)(inputs.as_ptr(), outputs.as_ptr()) };
        match self.last_error {
            _ if status == 0 => Ok(()),
            // SAFETY: the function gives null or this thread's message, which is copied at once.
            Some(last_error) => Err(unsafe {
                let message = last_error().as_ref().map(|text| CStr::from_ptr(text).to_string_lossy().into_owned());
                message.map_or(Error::Workspace, Error::Device)
            }),
            None => Err(Error::Workspace),
        }
    }

    fn is_in_process(&self) -> bool {
        true
    }
}
