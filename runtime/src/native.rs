//! Kernels that are loaded into this process.

#![allow(unsafe_code, reason = "calling generated code is this module's job")]

use std::ffi::{CStr, c_char, c_int, c_void};
use std::io::Write;

use libloading::Library;

use crate::{Buffers, Error, Executor, Kernel, Measurement, Result, Signature};

type Entry = unsafe extern "C" fn(*const *const c_void, *const *mut c_void) -> c_int;

type Time = unsafe extern "C" fn(*const *const c_void, *const *mut c_void, *mut f64) -> c_int;
type LastError = unsafe extern "C" fn() -> *const c_char;

struct Native {
    entry: Entry,
    /// Only a GPU's library has these.
    time: Option<Time>,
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
            let time = library.get::<Time>(format!("{symbol}_time").as_str()).ok().map(|function| *function);
            Ok(Self::new(Native { entry, time, last_error, _library: library }, signature))
        }
    }
}

impl Native {
    fn call(
        &self,
        buffers: Buffers,
        function: impl FnOnce(*const *const c_void, *const *mut c_void) -> c_int,
    ) -> Result<()> {
        let inputs: Vec<*const c_void> = buffers.inputs.iter().map(|bytes| bytes.as_ptr().cast()).collect();
        let outputs: Vec<*mut c_void> = buffers.outputs.iter_mut().map(|bytes| bytes.as_mut_ptr().cast()).collect();
        let status = function(inputs.as_ptr(), outputs.as_ptr());
        if status == 0 {
            return Ok(());
        }
        // SAFETY: the function gives null or this thread's message, which is copied at once.
        let message = |last_error: LastError| unsafe {
            last_error().as_ref().map(|text| CStr::from_ptr(text).to_string_lossy().into_owned())
        };
        match Error::from_status(status) {
            Error::FailedCheck => Err(Error::FailedCheck),
            general => Err(self.last_error.and_then(message).map_or(general, Error::Device)),
        }
    }
}

impl Executor for Native {
    fn execute(&self, buffers: Buffers) -> Result<()> {
        // SAFETY: the buffers match the signature, and the borrows show that no output overlaps another buffer.
        self.call(buffers, |inputs, outputs| unsafe { (self.entry)(inputs, outputs) })
    }

    fn measure(&self, buffers: Buffers) -> Option<Result<Measurement>> {
        let (time, mut seconds) = (self.time?, 0.0);
        // SAFETY: as in `execute`, and the last argument points to a number that may be written.
        let outcome = self.call(buffers, |inputs, outputs| unsafe { time(inputs, outputs, &mut seconds) });
        let meaning = "This is the mean of many calls in a row, on arrays that are already on the device.".into();
        Some(
            outcome
                .map(|()| Measurement { figures: vec![(Measurement::TIME, (seconds * 1e7).round() / 10.0)], meaning }),
        )
    }

    fn is_in_process(&self) -> bool {
        true
    }
}
