//! Compiled kernels, and the checks on what they are called with.

use crate::{Array, Element, Error, Result, Shape, Signature};

/// A way to run a kernel: in this process, under an emulator, or on a device.
pub trait Executor: Send + Sync {
    /// Runs the kernel on buffers that have been checked against its signature.
    fn execute(&self, buffers: Buffers) -> Result<()>;

    /// Figures for one call, for a kernel whose time as seen from here would say nothing.
    fn measure(&self, _buffers: Buffers) -> Option<Result<Measurement>> {
        None
    }

    /// Whether the kernel works directly on the caller's memory, and so can harm this process.
    fn is_in_process(&self) -> bool {
        false
    }
}

/// The arguments of one call. Only a [`Kernel`] makes these, once it has checked their sizes and alignment.
#[non_exhaustive]
pub struct Buffers<'a, 'b> {
    /// The bytes of each input.
    pub inputs: &'a [&'a [u8]],
    /// The bytes of each output.
    pub outputs: &'a mut [&'b mut [u8]],
}

/// What an [`Executor`] found of one call.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Measurement {
    /// Each figure's name, such as `packets`, and its value.
    pub figures: Vec<(&'static str, f64)>,
    /// What the figures are and are not, in a sentence.
    pub meaning: String,
}

impl Measurement {
    /// The name of the figure that is a time, if there is one.
    pub const TIME: &'static str = "microseconds";

    /// Figures, and what they mean.
    pub fn new(figures: Vec<(&'static str, f64)>, meaning: String) -> Self {
        Self { figures, meaning }
    }
}

/// A kernel that is ready to be called, from any number of threads at once.
pub struct Kernel {
    executor: Box<dyn Executor>,
    signature: Signature,
}

impl Kernel {
    /// A kernel that `executor` runs.
    pub fn new(executor: impl Executor + 'static, signature: Signature) -> Self {
        Self { executor: Box::new(executor), signature }
    }

    pub(crate) fn is_in_process(&self) -> bool {
        self.executor.is_in_process()
    }

    /// The [figures](Executor::measure) for one call, if timing calls from here would say nothing.
    pub fn measure(&self, inputs: &[Array]) -> Result<Option<Measurement>> {
        self.signature.check_inputs(inputs)?;
        let mut outputs = self.signature.outputs.iter().map(Array::zeros).collect::<Result<Vec<_>>>()?;
        let inputs: Vec<&[u8]> = inputs.iter().map(Array::bytes).collect();
        let outputs = &mut outputs.iter_mut().map(Array::bytes_mut).collect::<Vec<_>>();
        self.executor.measure(Buffers { inputs: &inputs, outputs }).transpose()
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

    /// Calls the kernel on slices, without a copy. For inputs or outputs of mixed types, see [`Kernel::run_on_bytes`].
    pub fn call<I: Element, O: Element>(&self, inputs: &[&[I]], outputs: &mut [&mut [O]]) -> Result<()> {
        check_slices("input", &self.signature.inputs, inputs)?;
        check_slices("output", &self.signature.outputs, outputs)?;
        let inputs: Vec<&[u8]> = inputs.iter().map(|slice| bytemuck::cast_slice(slice)).collect();
        self.run_on_bytes(
            &inputs,
            &mut outputs.iter_mut().map(|slice| bytemuck::cast_slice_mut(slice)).collect::<Vec<_>>(),
        )
    }

    /// Calls the kernel on the caller's memory, without a copy. Each slice must have exactly its argument's size,
    /// and be aligned for its element type.
    pub fn run_on_bytes(&self, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()> {
        check_bytes("input", &self.signature.inputs, inputs)?;
        check_bytes("output", &self.signature.outputs, outputs)?;
        self.executor.execute(Buffers { inputs, outputs })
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

fn check_slices<T: Element>(role: &'static str, shapes: &[Shape], slices: &[impl AsRef<[T]>]) -> Result<()> {
    for (position, (shape, slice)) in shapes.iter().zip(slices.iter().map(AsRef::as_ref)).enumerate() {
        if shape.element.stored() != T::TYPE || shape.bytes() != Some(size_of_val(slice)) {
            return Err(Error::Slice { role, position, wanted: shape.clone(), length: slice.len(), element: T::TYPE });
        }
    }
    Ok(())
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
