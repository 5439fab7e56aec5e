//! Compiled kernels, loaded into this process.

#![allow(unsafe_code, reason = "calling generated code is this module's job")]

use std::ffi::{c_int, c_void};
use std::io::Write;

use libloading::Library;

use crate::{Array, Error, Result, Shape, Signature};

type Entry = unsafe extern "C" fn(*const *const c_void, *const *mut c_void) -> c_int;

/// A kernel that is ready to be called, from any number of threads at once.
pub struct Kernel {
    entry: Entry,
    signature: Signature,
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
            Ok(Self { entry, signature, _library: library })
        }
    }

    /// What the kernel takes and gives.
    pub fn signature(&self) -> &Signature {
        &self.signature
    }

    /// Calls the kernel, and returns its outputs.
    pub fn run(&self, inputs: &[Array]) -> Result<Vec<Array>> {
        let mut outputs = self.signature.outputs.iter().map(Array::zeros).collect::<Result<Vec<_>>>()?;
        self.run_into(inputs, &mut outputs)?;
        Ok(outputs)
    }

    /// Calls the kernel on existing arrays.
    pub fn run_into(&self, inputs: &[Array], outputs: &mut [Array]) -> Result<()> {
        self.signature.check_inputs(inputs)?;
        check("output", &self.signature.outputs, outputs)?;
        let inputs: Vec<&[u8]> = inputs.iter().map(Array::bytes).collect();
        self.run_on_bytes(&inputs, &mut outputs.iter_mut().map(Array::bytes_mut).collect::<Vec<_>>())
    }

    /// Calls the kernel on the caller's memory, without a copy. Each slice must have exactly its argument's size,
    /// and be aligned for its element type.
    pub fn run_on_bytes(&self, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()> {
        check_bytes("input", &self.signature.inputs, inputs)?;
        check_bytes("output", &self.signature.outputs, outputs)?;
        let inputs: Vec<*const c_void> = inputs.iter().map(|bytes| bytes.as_ptr().cast()).collect();
        let outputs: Vec<*mut c_void> = outputs.iter_mut().map(|bytes| bytes.as_mut_ptr().cast()).collect();
        // SAFETY: the buffers match the signature, and the borrows show that no output overlaps another buffer.
        let status = unsafe { (self.entry)(inputs.as_ptr(), outputs.as_ptr()) };
        if status == 0 { Ok(()) } else { Err(Error::Workspace) }
    }
}

impl Signature {
    /// Whether the arrays are what the kernel takes.
    pub fn check_inputs(&self, inputs: &[Array]) -> Result<()> {
        check("input", &self.inputs, inputs)
    }

    /// [Random](Array::random) inputs, each from a seed of its own.
    pub fn random_inputs(&self, seed: u64) -> Result<Vec<Array>> {
        self.inputs.iter().zip(0..).map(|(shape, position)| Array::random(shape, seed ^ (position << 32))).collect()
    }
}

fn check_count(role: &'static str, wanted: usize, got: usize) -> Result<()> {
    if wanted == got { Ok(()) } else { Err(Error::ArgumentCount { role, wanted, got }) }
}

fn check(role: &'static str, shapes: &[Shape], arrays: &[Array]) -> Result<()> {
    check_count(role, shapes.len(), arrays.len())?;
    match shapes.iter().zip(arrays).position(|(shape, array)| shape != array.shape()) {
        None => Ok(()),
        Some(at) => {
            Err(Error::Argument { role, position: at, wanted: shapes[at].clone(), got: arrays[at].shape().clone() })
        }
    }
}

fn check_bytes(role: &'static str, shapes: &[Shape], buffers: &[impl AsRef<[u8]>]) -> Result<()> {
    check_count(role, shapes.len(), buffers.len())?;
    for (position, (shape, bytes)) in shapes.iter().zip(buffers.iter().map(AsRef::as_ref)).enumerate() {
        let aligned = bytes.is_empty() || bytes.as_ptr().addr() % shape.element.bytes() == 0;
        if shape.bytes() != Some(bytes.len()) || !aligned {
            return Err(Error::Buffer { role, position, wanted: shape.clone(), bytes: bytes.len() });
        }
    }
    Ok(())
}
