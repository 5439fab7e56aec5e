//! Calls on memory that another language owns, where arrays are addresses and may overlap.

#![allow(unsafe_code, reason = "the callers have no slices to give")]

use std::ffi::{c_int, c_void};
use std::ptr::null;
use std::slice;

use itertools::{Itertools, izip};

use crate::native::Native;
use crate::{Array, Error, Kernel, Result, Shape, Signature};

/// Calls a task once for each index below a count, on any threads: `(pool, count, task, argument)`.
pub type ParallelFor = unsafe extern "C" fn(*mut c_void, c_int, unsafe extern "C" fn(*mut c_void, c_int), *mut c_void);

/// The addresses that an array covers.
fn span(start: *const u8, shape: &Shape) -> (usize, usize) {
    (start.addr(), start.addr() + shape.bytes().expect("the array exists"))
}

fn overlap(a: (usize, usize), b: (usize, usize)) -> bool {
    a.0.max(b.0) < a.1.min(b.1)
}

impl Kernel {
    fn library(&self) -> Option<&Native> {
        self.executor.as_library()?.downcast_ref()
    }

    /// Makes a threaded kernel use the caller's pool of this many threads.
    ///
    /// # Safety
    /// No call of the kernel may be running, and `run` must do what [`ParallelFor`] says.
    #[doc(hidden)]
    pub unsafe fn set_parallel_for(&self, run: ParallelFor, threads: c_int) {
        // SAFETY: the caller vouches for it.
        self.library().into_iter().for_each(|library| unsafe { library.set_parallel_for(run, threads) });
    }

    /// Calls the kernel on host memory. State is updated in place if its input and its output have the same address.
    ///
    /// # Safety
    /// `signature` must be from this kernel's [`signature_for`](crate::Description::signature_for). Each address must be
    /// that of a dense, aligned array of its shape, which lives through the call. Only state may overlap another array.
    #[doc(hidden)]
    pub unsafe fn call_raw(&self, signature: &Signature, inputs: &[*const u8], outputs: &[*mut u8]) -> Result<()> {
        let mut in_place = self.description.state();
        in_place.retain(|&(input, output)| inputs[input] == outputs[output]);
        let written = in_place.iter().map(|&(_, at)| span(outputs[at], &signature.outputs[at])).collect_vec();
        if written.iter().array_combinations().any(|[a, b]| overlap(*a, *b)) {
            return Err(Error::Sizes("two arrays of state share memory".into()));
        }
        if !self.executor.updates_in_place() {
            in_place.clear();
        }
        let mut copies = Vec::with_capacity(if written.is_empty() { 0 } else { inputs.len() });
        let mut read = Vec::with_capacity(inputs.len());
        for (position, &start, shape) in izip!(0.., inputs, &signature.inputs) {
            let (first, end) = span(start, shape);
            // SAFETY: the caller vouches for the array. If the call writes any of it, only a copy is read.
            let mut bytes = if first == end { &[] } else { unsafe { slice::from_raw_parts(start, end - first) } };
            if in_place.iter().any(|&(input, _)| input == position) {
                bytes = &[];
            } else if written.iter().any(|&state| overlap(state, (first, end))) {
                copies.push((position, Array::from_bytes(shape, std::mem::take(&mut bytes))?));
            }
            read.push(bytes);
        }
        copies.iter().for_each(|(position, copy)| read[*position] = copy.bytes());
        let writable = |(&start, shape): (&*mut u8, &Shape)| match span(start, shape) {
            (first, end) if first == end => &mut [][..],
            // SAFETY: the caller vouches for the array, and no other slice overlaps it.
            (first, end) => unsafe { slice::from_raw_parts_mut(start, end - first) },
        };
        let outputs = &mut izip!(outputs, &signature.outputs).map(writable).collect_vec();
        self.with_buffers(signature, read, outputs, &in_place, |buffers| self.executor.execute(buffers))
    }

    /// Starts the kernel on device memory, in the order of the default stream.
    ///
    /// # Safety
    /// As for [`Kernel::call_raw`], but an output may overlap nothing except its own state.
    #[doc(hidden)]
    pub unsafe fn call_on_device(
        &self,
        signature: &Signature,
        inputs: &[*const u8],
        outputs: &[*mut u8],
    ) -> Result<()> {
        let all = self.description.with_weights(inputs.to_vec(), |_| null());
        let outcome = self.with_buffers(signature, vec![&[]; inputs.len()], &mut [], &[], |buffers| {
            // SAFETY: the caller vouches for the arrays, and bound weights are not read.
            unsafe { self.library()?.call_on_device(buffers, all.as_ptr().cast(), outputs.as_ptr().cast()) }
        });
        outcome.unwrap_or_else(|| Err(Error::Device("the kernel was not compiled for a GPU".into())))
    }
}
