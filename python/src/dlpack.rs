//! Reads a DLPack capsule. NumPy's own reader knows neither device memory nor `bfloat16`.

use std::ffi::c_void;

use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::error;

/// `DLTensor`. An unversioned `DLManagedTensor` starts with one.
#[repr(C)]
struct Tensor {
    data: *mut c_void,
    device: [i32; 2],
    rank: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

/// `DLManagedTensorVersioned`.
#[repr(C)]
struct Versioned {
    version: [u32; 2],
    manager_and_deleter: [*mut c_void; 2],
    flags: u64,
    tensor: Tensor,
}

const READ_ONLY_OR_COPIED: u64 = 0b11;

/// The address, the type's code and bits, the shape, the strides in elements, and whether it may be written.
type Fields = (usize, u8, u32, Vec<i64>, Option<Vec<i64>>, bool);

/// The capsule is not consumed, so the array lives for as long as the caller keeps the capsule.
#[pyfunction]
pub fn read_dlpack(capsule: &Bound<PyCapsule>) -> PyResult<Fields> {
    // SAFETY: a capsule's name says which structure it holds, and that has `rank` sizes, and no strides or as many.
    unsafe {
        let (tensor, is_writable) = match capsule.pointer_checked(Some(c"dltensor_versioned")) {
            Ok(pointer) => match pointer.cast::<Versioned>().as_ref() {
                Versioned { version: [1, _], flags, tensor, .. } => (tensor, flags & READ_ONLY_OR_COPIED == 0),
                _ => return Err(error("only version 1 of DLPack is supported")),
            },
            Err(_) => (capsule.pointer_checked(Some(c"dltensor"))?.cast::<Tensor>().as_ref(), false),
        };
        let list = |start: *const i64| (0..tensor.rank as usize).map(|at| *start.add(at)).collect::<Vec<_>>();
        let (address, bits) =
            (tensor.data.addr() + tensor.byte_offset as usize, u32::from(tensor.bits) * u32::from(tensor.lanes));
        let strides = (!tensor.strides.is_null()).then(|| list(tensor.strides));
        Ok((address, tensor.code, bits, list(tensor.shape), strides, is_writable))
    }
}
