//! Kernels that are loaded into this process.

#![allow(unsafe_code, reason = "calling generated code is this module's job")]

use std::any::Any;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::io::Write;
use std::ptr::{null, null_mut};
use std::sync::Arc;

use libloading::Library;

use crate::{Buffers, Error, Executor, Kernel, Measurement, ParallelFor, Result, Signature};

type Inputs = *const *const c_void;
type Outputs = *const *mut c_void;
type Shapes = *const *const i64;
type LastError = unsafe extern "C" fn() -> *const c_char;
type Bind = unsafe extern "C" fn(Inputs, *mut *mut c_void) -> c_int;
type Free = unsafe extern "C" fn(*mut c_void);

/// The function that runs a call, and the one that times it, which only a GPU's library has.
#[derive(Clone, Copy)]
enum Entry {
    Plain(
        unsafe extern "C" fn(Inputs, Outputs) -> c_int,
        Option<unsafe extern "C" fn(Inputs, Outputs, *mut f64) -> c_int>,
    ),
    /// For a program with open sizes, weights or state.
    Full(
        unsafe extern "C" fn(*const c_void, Inputs, Outputs, Shapes) -> c_int,
        Option<unsafe extern "C" fn(*const c_void, Inputs, Outputs, Shapes, *mut f64) -> c_int>,
    ),
}

pub(crate) struct Native {
    symbol: String,
    entry: Entry,
    weights: Option<(Bind, Free)>,
    last_error: Option<LastError>,
    library: Arc<Library>,
}

/// Bound weights.
struct Handle {
    address: *mut c_void,
    free: Free,
    _library: Arc<Library>,
}

// SAFETY: calls only read through the address, and the library lets any thread free it.
unsafe impl Send for Handle {}
// SAFETY: as for `Send`.
unsafe impl Sync for Handle {}

impl Drop for Handle {
    fn drop(&mut self) {
        // SAFETY: the same library made the handle and is still loaded, and no call borrows the handle any more.
        unsafe { (self.free)(self.address) }
    }
}

/// # Safety
/// If the library has the function, its type must be `T`.
unsafe fn find<T: Copy>(library: &Library, symbol: &str, suffix: &str) -> Option<T> {
    // SAFETY: the caller vouches for the type.
    unsafe { library.get::<T>(format!("{symbol}{suffix}").as_str()).ok().map(|function| *function) }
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
            let entry = match find(&library, symbol, "_call") {
                Some(call) => Entry::Full(call, find(&library, symbol, "_call_time")),
                None => Entry::Plain(*library.get(symbol).map_err(explain)?, find(&library, symbol, "_time")),
            };
            let weights = find(&library, symbol, "_bind").zip(find(&library, symbol, "_free"));
            let last_error = find(&library, symbol, "_error");
            Ok(Self::new(
                Native { symbol: symbol.to_owned(), entry, weights, last_error, library: library.into() },
                signature,
            ))
        }
    }
}

fn handle_and_shapes(buffers: &Buffers) -> (*mut c_void, Vec<*const i64>) {
    let handle = buffers.weights.and_then(|weights| weights.downcast_ref::<Handle>());
    (handle.map_or(null_mut(), |it| it.address), buffers.input_shapes.iter().map(Vec::as_ptr).collect())
}

impl Native {
    /// # Safety
    /// As for [`Kernel::set_parallel_for`].
    pub unsafe fn set_parallel_for(&self, run: ParallelFor, threads: c_int) {
        type Setter = unsafe extern "C" fn(ParallelFor, *mut c_void, c_int);
        // SAFETY: the C interface gives the function this type, and the caller vouches for the rest.
        unsafe {
            if let Some(set) = find::<Setter>(&self.library, &self.symbol, "_set_parallel_for") {
                set(run, null_mut(), threads);
            }
        }
    }

    /// Calls the kernel on the default stream. `buffers` gives only the handle and the shapes.
    ///
    /// # Safety
    /// The addresses must be those of device arrays that fit the shapes.
    pub unsafe fn call_on_device(&self, buffers: Buffers, inputs: Inputs, outputs: Outputs) -> Option<Result<()>> {
        type Plain = unsafe extern "C" fn(Inputs, Outputs, *mut c_void) -> c_int;
        type Full = unsafe extern "C" fn(*const c_void, Inputs, Outputs, Shapes, *mut c_void) -> c_int;
        let (Self { library, symbol, .. }, (handle, shapes)) = (self, handle_and_shapes(&buffers));
        // SAFETY: the C interface gives the functions these types, and the caller vouches for the arrays.
        let status = unsafe {
            match self.entry {
                Entry::Plain(..) => find::<Plain>(library, symbol, "_device")?(inputs, outputs, null_mut()),
                Entry::Full(..) => {
                    find::<Full>(library, symbol, "_call_device")?(handle, inputs, outputs, shapes.as_ptr(), null_mut())
                }
            }
        };
        Some(self.outcome(status))
    }

    /// With `seconds`, it times the call. `None` if the library cannot.
    fn call(&self, buffers: Buffers, seconds: Option<&mut f64>) -> Option<Result<()>> {
        let mut inputs: Vec<*const c_void> = buffers.inputs.iter().map(|bytes| bytes.as_ptr().cast()).collect();
        let outputs: Vec<*mut c_void> = buffers.outputs.iter_mut().map(|bytes| bytes.as_mut_ptr().cast()).collect();
        buffers.in_place.iter().for_each(|&(input, output)| inputs[input] = outputs[output]);
        let (handle, all_shapes) = handle_and_shapes(&buffers);
        let shapes = if all_shapes.is_empty() { null() } else { all_shapes.as_ptr() };
        let (inputs, outputs) = (inputs.as_ptr(), outputs.as_ptr());
        // SAFETY: the buffers match the signature and the shapes, and the handle is this library's. The borrows show that
        // no output overlaps another buffer, but for the state, which the library takes in place.
        let status = unsafe {
            match (self.entry, seconds) {
                (Entry::Plain(call, _), None) => call(inputs, outputs),
                (Entry::Plain(_, time), Some(seconds)) => time?(inputs, outputs, seconds),
                (Entry::Full(call, _), None) => call(handle, inputs, outputs, shapes),
                (Entry::Full(_, time), Some(seconds)) => time?(handle, inputs, outputs, shapes, seconds),
            }
        };
        Some(self.outcome(status))
    }

    fn outcome(&self, status: c_int) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: the function gives null or this thread's message, which is copied at once.
        let message = |last_error: LastError| unsafe {
            last_error().as_ref().map(|text| CStr::from_ptr(text).to_string_lossy().into_owned())
        };
        match Error::from_status(status) {
            own @ (Error::FailedCheck | Error::Sizes(_)) => Err(own),
            general => Err(self.last_error.and_then(message).map_or(general, Error::Device)),
        }
    }
}

impl Executor for Native {
    fn execute(&self, buffers: Buffers) -> Result<()> {
        self.call(buffers, None).expect("every library has an entry point")
    }

    fn measure(&self, buffers: Buffers) -> Option<Result<Measurement>> {
        let mut seconds = 0.0;
        let outcome = self.call(buffers, Some(&mut seconds))?;
        let meaning = "This is the mean of many calls in a row, on arrays that are already on the device.".into();
        Some(
            outcome
                .map(|()| Measurement { figures: vec![(Measurement::TIME, (seconds * 1e7).round() / 10.0)], meaning }),
        )
    }

    fn is_in_process(&self) -> bool {
        true
    }

    fn bind(&self, inputs: &[&[u8]]) -> Option<Result<Box<dyn Any + Send + Sync>>> {
        let ((bind, free), mut address) = (self.weights?, null_mut());
        let inputs: Vec<*const c_void> = inputs.iter().map(|bytes| bytes.as_ptr().cast()).collect();
        // SAFETY: the function reads only the weights, which match the signature, and writes one pointer.
        let status = unsafe { bind(inputs.as_ptr(), &mut address) };
        Some(
            self.outcome(status).map(|()| Box::new(Handle { address, free, _library: Arc::clone(&self.library) }) as _),
        )
    }

    fn updates_in_place(&self) -> bool {
        true
    }

    fn as_library(&self) -> Option<&dyn Any> {
        Some(self)
    }
}
