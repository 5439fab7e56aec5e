//! Compiling a kernel, and calling it.

use std::ffi::OsString;
use std::sync::{Arc, Mutex};

use itertools::{Itertools, izip};
use numpy::{PyArrayDescr, PyUntypedArrayMethods};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString, PyTuple};
use ropt::{Parameter, RunError, Shape, Signature};
use ropt_tools::embedded::{self, Program};
use rustc_hash::FxHashMap;

use crate::arrays::{self, Array};
use crate::{error, pool, worker};

const MAX_REMEMBERED_SIGNATURES: usize = 1024;

/// A loaded kernel, with what its compiler knew of it.
pub struct Loaded {
    pub kernel: ropt::Kernel,
    output_names: Vec<Option<String>>,
    /// The message for a failed check, with the places of the checks in the source.
    failed_check: String,
}

impl Loaded {
    pub fn explain(&self, failure: RunError) -> String {
        if matches!(failure, RunError::FailedCheck) { self.failed_check.clone() } else { failure.to_string() }
    }

    /// The signature of a call on arrays of these dimensions.
    pub fn signature<'d>(&self, dims: impl Iterator<Item = &'d [usize]>) -> Result<Signature, RunError> {
        let description = self.kernel.description();
        let shapes =
            izip!(&description.inputs, dims).map(|(own, dims)| Shape { element: own.element, dims: dims.into() });
        description.signature_for(shapes.collect())
    }
}

/// Compiles what these flags of `ropt run` describe. Also returns the warnings and remarks.
#[pyfunction]
pub fn compile(
    flags: Vec<OsString>,
    contents: Option<&[u8]>,
    progress: Bound<PyAny>,
) -> PyResult<(Kernel, Vec<String>)> {
    let contents = contents.map(<[u8]>::to_vec);
    worker::run(&progress, |compiler| {
        let Program { mut compiled, stored, output_names, diagnostics } = embedded::compile(compiler, flags, contents)?;
        let mut kernel = compiled.load()?;
        pool::share(&mut kernel);
        if !stored.is_empty() {
            let shapes = kernel.description().inputs.iter().filter(|it| it.is_weight).filter_map(Parameter::shape);
            // A value whose elements are all equal has only one of them.
            let weights = izip!(shapes, &stored).map(|(shape, value)| {
                let copies = shape.bytes().unwrap_or(0).checked_div(value.bytes().len()).unwrap_or(1);
                (shape, value, (copies != 1).then(|| value.bytes().repeat(copies)))
            });
            let weights = weights.collect_vec();
            let bytes =
                weights.iter().map(|(shape, value, all)| (shape.clone(), all.as_deref().unwrap_or(value.bytes())));
            let bound =
                compiler.context().tasks().during("binding weights", || kernel.bind_bytes(&bytes.collect_vec()));
            kernel = bound.map_err(|failure| compiled.diagnose(failure))?;
        }
        let failed_check = compiled.diagnose(RunError::FailedCheck).to_string();
        let loaded = Loaded { kernel, output_names, failed_check };
        Ok((Kernel(loaded.into()), diagnostics.iter().map(ToString::to_string).collect()))
    })
}

/// The name, the element type, the formula of each dimension, whether it is a weight, and the output that updates it.
type ParameterFields = (Option<String>, &'static str, Vec<String>, bool, Option<usize>);

#[pyclass(frozen, module = "ropt._native")]
pub struct Kernel(pub Arc<Loaded>);

#[pymethods]
impl Kernel {
    /// The inputs and the outputs.
    fn parameters(&self) -> [Vec<ParameterFields>; 2] {
        let fields =
            |it: &Parameter| (it.name.clone(), it.element.name(), it.dims.clone(), it.is_weight, it.updated_by);
        let description = self.0.kernel.description();
        let [inputs, mut outputs] =
            [&description.inputs, &description.outputs].map(|it| it.iter().map(fields).collect_vec());
        izip!(&mut outputs, &self.0.output_names).for_each(|(output, name)| output.0.clone_from(name));
        [inputs, outputs]
    }

    /// The name, the least and the greatest value of each open size.
    fn sizes(&self) -> Vec<(String, usize, usize)> {
        self.0.kernel.description().sizes.iter().map(|size| (size.name.clone(), size.min, size.max)).collect()
    }

    /// The position of the one input that a name stands for.
    fn find(&self, name: &str) -> Option<usize> {
        ropt_tools::find_argument(self.0.kernel.description(), name)
    }

    fn output_shapes(&self, shapes: Vec<Vec<usize>>) -> PyResult<Vec<Vec<usize>>> {
        let signature = self.0.signature(shapes.iter().map(Vec::as_slice)).map_err(error)?;
        Ok(signature.outputs.into_iter().map(|shape| shape.dims).collect())
    }

    /// Calls the kernel on device arrays of these shapes, at addresses that the package has taken from such arrays.
    fn call_on_device(
        &self,
        py: Python,
        shapes: Vec<Vec<usize>>,
        inputs: Vec<usize>,
        outputs: Vec<usize>,
    ) -> PyResult<()> {
        let signature = self.0.signature(shapes.iter().map(Vec::as_slice)).map_err(error)?;
        let outcome = py.detach(|| {
            let inputs = inputs.into_iter().map(std::ptr::without_provenance).collect_vec();
            let outputs = outputs.into_iter().map(std::ptr::without_provenance_mut).collect_vec();
            // SAFETY: the method is private to the package, whose one caller has checked the arrays and keeps them alive.
            unsafe { self.0.kernel.call_on_device(&signature, &inputs, &outputs) }
        });
        outcome.map_err(|failure| error(self.0.explain(failure)))
    }
}

/// The base of `ropt.Model`. It has the part of a call that must be quick, and leaves all else to the subclass.
#[pyclass(frozen, subclass, module = "ropt._native")]
pub struct Caller {
    loaded: Arc<Loaded>,
    names: Vec<Option<Py<PyString>>>,
    input_types: Vec<Py<PyArrayDescr>>,
    output_types: Vec<Py<PyArrayDescr>>,
    /// By the rank and sizes of each input. It is locked only under the GIL, and so never across a `fork`.
    signatures: Mutex<FxHashMap<Vec<usize>, Arc<Signature>>>,
}

/// Lets addresses pass to the part of a call that runs without the GIL.
struct Addresses(Vec<*const u8>, Vec<*mut u8>);

// SAFETY: they do not leave the thread, which keeps the arrays alive.
unsafe impl Sync for Addresses {}

#[pymethods]
impl Caller {
    #[new]
    fn new(kernel: Bound<Kernel>, input_types: Vec<Py<PyArrayDescr>>, output_types: Vec<Py<PyArrayDescr>>) -> Self {
        let (py, loaded) = (kernel.py(), Arc::clone(&kernel.get().0));
        let name = |input: &Parameter| Some(PyString::intern(py, input.name.as_ref()?).unbind());
        let names = loaded.kernel.description().inputs.iter().map(name).collect();
        Self { loaded, names, input_types, output_types, signatures: Mutex::default() }
    }

    #[pyo3(signature = (*arrays, **named))]
    fn __call__<'py>(
        this: &Bound<'py, Self>,
        arrays: &Bound<'py, PyTuple>,
        named: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        match this.get().arranged(arrays, named) {
            Some(inputs) => this.get().run(this.py(), &inputs, false).map(Bound::into_any),
            None => this.call_method("_convert_and_call", arrays, named),
        }
    }

    /// Calls the kernel on arrays that the subclass has converted. With `in_place`, the outputs include the state.
    fn _run<'py>(&self, arrays: &Bound<'py, PyTuple>, in_place: bool) -> PyResult<Bound<'py, PyTuple>> {
        let inputs =
            self.arranged(arrays, None).ok_or_else(|| error("internal fault: the arrays were not converted"))?;
        self.run(arrays.py(), &inputs, in_place)
    }

    /// Binds arrays that the subclass has converted, one for each weight.
    fn _bind(&self, py: Python, arrays: Vec<Bound<PyAny>>) -> PyResult<Kernel> {
        let description = self.loaded.kernel.description();
        let weight = |(position, array): (usize, &Bound<PyAny>)| {
            let array = arrays::ready(array, &self.input_types[position])?;
            let shape = Shape { element: description.inputs[position].element, dims: array.shape().into() };
            // SAFETY: the array is dense and has this shape, and `arrays` keeps it alive. NumPy gives even an empty one
            // an address.
            Some((shape.clone(), unsafe { std::slice::from_raw_parts(arrays::address(&array), shape.bytes()?) }))
        };
        let weights: Option<Vec<_>> = izip!(description.weights(), &arrays).map(weight).collect();
        let weights = weights.ok_or_else(|| error("internal fault: the arrays were not converted"))?;
        let Loaded { kernel, output_names, failed_check } = &*self.loaded;
        let kernel =
            py.detach(|| kernel.bind_bytes(&weights)).map_err(|failure| error(self.loaded.explain(failure)))?;
        Ok(Kernel(Loaded { kernel, output_names: output_names.clone(), failed_check: failed_check.clone() }.into()))
    }
}

impl Caller {
    /// The inputs in order, if each is there once, under its exact name, and needs no conversion.
    fn arranged<'py>(
        &self,
        arrays: &Bound<'py, PyTuple>,
        named: Option<&Bound<'py, PyDict>>,
    ) -> Option<Vec<Array<'py>>> {
        (arrays.len() + named.map_or(0, |named| named.len()) == self.names.len()).then_some(())?;
        let input = |(position, dtype)| match position < arrays.len() {
            true => arrays::ready(&*arrays.get_borrowed_item(position).ok()?, dtype),
            false => arrays::ready(&named?.get_item(Option::as_ref(&self.names[position])?).ok()??, dtype),
        };
        self.input_types.iter().enumerate().map(input).collect()
    }

    fn signature(&self, inputs: &[Array]) -> PyResult<Arc<Signature>> {
        let mut key = Vec::with_capacity(4 * inputs.len());
        for array in inputs {
            key.push(array.ndim());
            key.extend_from_slice(array.shape());
        }
        let mut known = self.signatures.lock().expect("no holder panics");
        if let Some(signature) = known.get(&key) {
            return Ok(Arc::clone(signature));
        }
        let signature = Arc::new(self.loaded.signature(inputs.iter().map(|array| array.shape())).map_err(error)?);
        if known.len() >= MAX_REMEMBERED_SIGNATURES {
            known.clear();
        }
        known.insert(key, Arc::clone(&signature));
        Ok(signature)
    }

    fn run<'py>(&self, py: Python<'py>, inputs: &[Array<'py>], in_place: bool) -> PyResult<Bound<'py, PyTuple>> {
        let (kernel, signature) = (&self.loaded.kernel, self.signature(inputs)?);
        let state = if in_place { kernel.description().state() } else { Vec::new() };
        let output = |(position, dtype, shape): (usize, &Py<PyArrayDescr>, &Shape)| match state
            .iter()
            .find(|(_, output)| *output == position)
        {
            Some(&(input, _)) => Ok(inputs[input].clone()),
            None => arrays::empty(dtype.bind(py), shape),
        };
        let outputs: Vec<Array> = izip!(0.., &self.output_types, &signature.outputs).map(output).try_collect()?;
        let read = inputs.iter().map(|array| arrays::address(array).cast_const()).collect();
        let addresses = &Addresses(read, outputs.iter().map(arrays::address).collect());
        let outcome = py.detach(|| {
            let Addresses(inputs, outputs) = addresses;
            // SAFETY: the signature is that of these arrays, which are dense and aligned. All outputs but state are new.
            unsafe { kernel.call_raw(&signature, inputs, outputs) }
        });
        outcome.map_err(|failure| error(self.loaded.explain(failure)))?;
        PyTuple::new(py, outputs)
    }
}
