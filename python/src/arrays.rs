//! NumPy's arrays, as a kernel reads and writes them.

use std::ptr::null_mut;

use numpy::npyffi::{self, NPY_ARRAY_WRITEABLE, PY_ARRAY_API};
use numpy::{PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::prelude::*;
use ropt::Shape;

const CACHE_LINE: usize = 64;
/// A smaller array is not worth aligning.
const MIN_ALIGNED_BYTES: usize = 4096;

pub type Array<'py> = Bound<'py, PyUntypedArray>;

pub fn address(array: &Array) -> *mut u8 {
    // SAFETY: the object is an array, and is alive.
    unsafe { (*array.as_array_ptr()).fields.data.cast() }
}

/// The object as an array that a kernel can read in place. A subclass, such as a masked array, means more than its bytes.
pub fn ready<'py>(object: &Bound<'py, PyAny>, dtype: &Py<PyArrayDescr>) -> Option<Array<'py>> {
    let array = object.cast_exact::<PyUntypedArray>().ok()?;
    let is_dense = array.is_c_contiguous() && array.is_aligned();
    (is_dense && array.dtype().is_equiv_to(dtype.bind(object.py()))).then(|| array.clone())
}

/// An array that is not initialised. A large one starts on a cache line, so that no vector store straddles two.
pub fn empty<'py>(dtype: &Bound<'py, PyArrayDescr>, shape: &Shape) -> PyResult<Array<'py>> {
    let (py, bytes) = (dtype.py(), shape.bytes().filter(|&bytes| bytes < 1 << 62));
    let bytes = bytes.ok_or_else(|| crate::error(ropt::RunError::TooLarge(shape.clone())))?;
    if bytes < MIN_ALIGNED_BYTES {
        // SAFETY: NumPy allocates the elements.
        return unsafe { new(dtype, &shape.dims, null_mut()) };
    }
    // SAFETY: the view lies inside the block, and takes over the one reference to it.
    unsafe {
        let block = new(&numpy::dtype::<u8>(py), &[bytes + CACHE_LINE], null_mut())?;
        let array = new(dtype, &shape.dims, address(&block).add(address(&block).align_offset(CACHE_LINE)))?;
        PY_ARRAY_API.PyArray_SetBaseObject(py, array.as_array_ptr(), block.into_ptr());
        Ok(array)
    }
}

/// # Safety
/// `data` must be null, or have room for the array for as long as that lives.
unsafe fn new<'py>(dtype: &Bound<'py, PyArrayDescr>, dims: &[usize], data: *mut u8) -> PyResult<Array<'py>> {
    let (py, flags) = (dtype.py(), if data.is_null() { 0 } else { NPY_ARRAY_WRITEABLE });
    // SAFETY: NumPy only reads the sizes, which have its layout. It takes over the reference to the type.
    unsafe {
        let (class, dtype) =
            (npyffi::get_type_object(py, npyffi::NpyTypes::PyArray_Type), dtype.clone().into_dtype_ptr());
        let (rank, dims) = (dims.len() as i32, dims.as_ptr().cast_mut().cast());
        let array =
            PY_ARRAY_API.PyArray_NewFromDescr(py, class, dtype, rank, dims, null_mut(), data.cast(), flags, null_mut());
        Ok(Bound::from_owned_ptr_or_err(py, array)?.cast_into_unchecked())
    }
}
