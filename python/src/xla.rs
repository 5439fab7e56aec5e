//! The handler by which XLA calls kernels, through JAX's foreign function interface.
//!
//! There is one handler for all kernels. A call's only attribute is the number of its kernel. The structures are the
//! leading fields of those in `xla/ffi/api/c_api.h`, which later versions only add to.

use std::collections::BTreeMap;
use std::ffi::{CString, c_char, c_int, c_void};
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, RwLock};

use itertools::{Itertools, izip};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::kernel::{Kernel, Loaded};

const METADATA_EXTENSION: c_int = 1;
const EXECUTE_STAGE: c_int = 3;
const INVALID_ARGUMENT: c_int = 3;

/// How each structure starts.
#[repr(C)]
struct Header {
    size: usize,
    extension: *mut Extension,
}

#[repr(C)]
struct Extension {
    size: usize,
    kind: c_int,
    next: *mut Extension,
    /// Only in the extension that asks a handler about itself.
    metadata: *mut Metadata,
}

#[repr(C)]
struct Metadata {
    size: usize,
    version: Version,
    traits: u32,
}

#[repr(C)]
struct Version {
    header: Header,
    numbers: [c_int; 2],
}

#[repr(C)]
struct Api {
    header: Header,
    version: Version,
    internal: *const c_void,
    create_error: unsafe extern "C" fn(*mut NewError) -> *mut c_void,
}

#[repr(C)]
struct NewError {
    header: Header,
    message: *const c_char,
    code: c_int,
}

#[repr(C)]
struct Buffer {
    header: Header,
    dtype: c_int,
    data: *mut u8,
    rank: usize,
    dims: *const usize,
}

#[repr(C)]
struct Buffers {
    header: Header,
    count: usize,
    kinds: *const c_int,
    buffers: *const *const Buffer,
}

#[repr(C)]
struct Scalar {
    dtype: c_int,
    value: *const i64,
}

#[repr(C)]
struct Attributes {
    header: Header,
    count: usize,
    kinds_and_names: [*const c_void; 2],
    values: *const *const Scalar,
}

#[repr(C)]
struct CallFrame {
    header: Header,
    api: *const Api,
    context: *mut c_void,
    stage: c_int,
    inputs: Buffers,
    outputs: Buffers,
    attributes: Attributes,
}

static KERNELS: RwLock<BTreeMap<i64, Arc<Loaded>>> = RwLock::new(BTreeMap::new());

/// Makes a kernel callable from XLA by a number, for as long as this object lives.
#[pyclass(frozen, module = "ropt._native")]
pub struct XlaTarget {
    #[pyo3(get)]
    number: i64,
}

#[pymethods]
impl XlaTarget {
    #[new]
    fn new(kernel: &Kernel) -> Self {
        static NEXT: AtomicI64 = AtomicI64::new(0);
        let number = NEXT.fetch_add(1, Ordering::Relaxed);
        KERNELS.write().expect("no holder panics").insert(number, Arc::clone(&kernel.0));
        Self { number }
    }
}

impl Drop for XlaTarget {
    fn drop(&mut self) {
        KERNELS.write().expect("no holder panics").remove(&self.number);
    }
}

/// The capsule for `jax.ffi.register_ffi_target`.
#[pyfunction]
pub fn xla_handler(py: Python<'_>) -> PyResult<Bound<'_, PyCapsule>> {
    let pointer = NonNull::new(handle as *mut c_void).expect("a function has an address");
    // SAFETY: the function lives as long as the process, and has the type that XLA expects of a handler.
    unsafe { PyCapsule::new_with_pointer(py, pointer, c"xla._CUSTOM_CALL_TARGET") }
}

unsafe extern "C" fn handle(frame: *const CallFrame) -> *mut c_void {
    // SAFETY: XLA passes a valid frame. Each part of it is read only in the kind of call that has that part.
    unsafe {
        let extension = (*frame).header.extension;
        if !extension.is_null() && (*extension).kind == METADATA_EXTENSION {
            let header = Header { size: size_of::<Version>(), extension: null_mut() };
            ((*(*extension).metadata).version, (*(*extension).metadata).traits) =
                (Version { header, numbers: [0, 3] }, 0);
            return null_mut();
        }
        let outcome = if (*frame).stage == EXECUTE_STAGE { execute(&*frame) } else { Ok(()) };
        let Err(message) = outcome else { return null_mut() };
        let message = CString::new(message.replace('\0', " ")).expect("it has no zero");
        let header = Header { size: size_of::<NewError>(), extension: null_mut() };
        ((*(*frame).api).create_error)(&mut NewError { header, message: message.as_ptr(), code: INVALID_ARGUMENT })
    }
}

/// # Safety
/// The frame must be that of a call which the package has lowered, so that its buffers have the kernel's types.
unsafe fn execute(frame: &CallFrame) -> Result<(), String> {
    // SAFETY: such a call has one attribute, which is an `i64`, and each list has its stated length.
    let (number, [inputs, outputs]) = unsafe {
        let array = |buffer: &Buffer| ((0..buffer.rank).map(|at| *buffer.dims.add(at)).collect_vec(), buffer.data);
        let arrays = |list: &Buffers| (0..list.count).map(|at| array(&**list.buffers.add(at))).collect_vec();
        (*(**frame.attributes.values).value, [&frame.inputs, &frame.outputs].map(arrays))
    };
    let loaded = KERNELS.read().expect("no holder panics").get(&number).cloned();
    let loaded = loaded.ok_or("a function from ropt.jit runs only in the process that compiled it")?;
    let signature = loaded.signature(inputs.iter().map(|(dims, _)| &dims[..])).map_err(|error| error.to_string())?;
    let fits = outputs.len() == signature.outputs.len()
        && izip!(&outputs, &signature.outputs).all(|((dims, _), shape)| *dims == shape.dims);
    if !fits {
        return Err(format!("the kernel is {signature}, but JAX expects other results"));
    }
    let inputs = inputs.iter().map(|(_, data)| data.cast_const()).collect_vec();
    // SAFETY: the buffers have the signature's shapes, and XLA lets only state overlap.
    unsafe { loaded.kernel.call_raw(&signature, &inputs, &outputs.iter().map(|(_, data)| *data).collect_vec()) }
        .map_err(|failure| loaded.explain(failure))
}
