//! Compiled kernels, and the checks on what they are called with.

use std::any::Any;
use std::sync::Arc;

use itertools::Itertools;

use crate::weights::Weights;
use crate::{Array, Description, Element, Error, Result, Shape, Signature};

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

    /// Makes a handle for [`Buffers::weights`]. Only the weights among the inputs have bytes. By default, the kernel keeps
    /// copies of them, and passes those in each call.
    #[doc(hidden)]
    fn bind(&self, _inputs: &[&[u8]]) -> Option<Result<Box<dyn Any + Send + Sync>>> {
        None
    }

    /// Whether it follows [`Buffers::in_place`]. By default, the kernel passes a copy of the state as the input.
    #[doc(hidden)]
    fn updates_in_place(&self) -> bool {
        false
    }

    /// The executor itself, if it is a library in this process.
    #[doc(hidden)]
    fn as_library(&self) -> Option<&dyn Any> {
        None
    }
}

/// The arguments of one call. Only a [`Kernel`] makes these, once it has checked their sizes and alignment.
#[non_exhaustive]
pub struct Buffers<'a, 'b> {
    /// The bytes of each input.
    pub inputs: &'a [&'a [u8]],
    /// The bytes of each output.
    pub outputs: &'a mut [&'b mut [u8]],
    /// The dimensions of each input, for a kernel with open sizes.
    pub input_shapes: &'a [Vec<i64>],
    /// What [`Executor::bind`] made. The weights among the inputs then have no bytes.
    pub(crate) weights: Option<&'a (dyn Any + Send + Sync)>,
    /// Each input that has no bytes because it is in an output's, with that output.
    pub(crate) in_place: &'a [(usize, usize)],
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
    pub(crate) executor: Arc<dyn Executor>,
    pub(crate) signature: Signature,
    pub(crate) description: Description,
    pub(crate) weights: Option<Arc<Weights>>,
}

impl Kernel {
    /// A kernel that `executor` runs.
    pub fn new(executor: impl Executor + 'static, signature: Signature) -> Self {
        Self { executor: Arc::new(executor), description: (&signature).into(), signature, weights: None }
    }

    /// The same kernel with the compiler's description of it.
    #[doc(hidden)]
    pub fn described(self, description: Description) -> Self {
        Self { description, ..self }
    }

    pub(crate) fn is_in_process(&self) -> bool {
        self.executor.is_in_process()
    }

    /// The [figures](Executor::measure) for one call, if timing calls from here would say nothing.
    pub fn measure(&self, inputs: &[Array]) -> Result<Option<Measurement>> {
        let signature = self.signature_for(inputs)?;
        let (inputs, mut outputs) = (inputs.iter().map(Array::bytes).collect(), zeros(&signature.outputs)?);
        let outputs = &mut outputs.iter_mut().map(Array::bytes_mut).collect_vec();
        self.with_buffers(&signature, inputs, outputs, &[], |buffers| self.executor.measure(buffers)).transpose()
    }

    /// What the kernel takes and gives. Open sizes have [typical values](Description::typical_signature) here.
    pub fn signature(&self) -> &Signature {
        &self.signature
    }

    /// The kernel's open sizes, and the names and roles of its arguments.
    pub fn description(&self) -> &Description {
        &self.description
    }

    pub(crate) fn signature_for(&self, inputs: &[Array]) -> Result<Signature> {
        self.description.signature_for(inputs.iter().map(|input| input.shape().clone()).collect())
    }

    /// Calls the kernel, and returns its outputs. Open sizes follow from the inputs' shapes.
    pub fn run(&self, inputs: &[Array]) -> Result<Vec<Array>> {
        let mut outputs = zeros(&self.signature_for(inputs)?.outputs)?;
        self.run_into(inputs, &mut outputs)?;
        Ok(outputs)
    }

    /// Calls the kernel on existing arrays.
    pub fn run_into(&self, inputs: &[Array], outputs: &mut [Array]) -> Result<()> {
        let own;
        let signature = match self.signature.check_inputs(inputs) {
            Ok(()) if !self.description.is_open() => &self.signature,
            _ => {
                own = self.signature_for(inputs)?;
                &own
            }
        };
        check("output", &signature.outputs, outputs)?;
        let inputs: Vec<&[u8]> = inputs.iter().map(Array::bytes).collect();
        self.execute(signature, &inputs, &mut outputs.iter_mut().map(Array::bytes_mut).collect_vec())
    }

    /// Calls the kernel on slices, without a copy. For inputs or outputs of mixed types, see [`Kernel::run_on_bytes`].
    pub fn call<I: Element, O: Element>(&self, inputs: &[&[I]], outputs: &mut [&mut [O]]) -> Result<()> {
        check_slices("input", &self.static_signature()?.inputs, inputs)?;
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
        self.execute(self.static_signature()?, inputs, outputs)
    }

    /// [`Kernel::run_on_bytes`] for a kernel with open sizes. `shapes` are those of the inputs.
    pub fn run_on_sized_bytes(&self, shapes: &[Shape], inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()> {
        self.execute(&self.description.signature_for(shapes.to_vec())?, inputs, outputs)
    }

    fn static_signature(&self) -> Result<&Signature> {
        match self.description.is_open() {
            true => Err(Error::Sizes("the kernel has open sizes, so a call needs the shapes of its inputs".into())),
            false => Ok(&self.signature),
        }
    }

    /// `signature` is one that the description has given.
    pub(crate) fn execute(&self, signature: &Signature, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()> {
        check_bytes("input", &signature.inputs, inputs)?;
        check_bytes("output", &signature.outputs, outputs)?;
        self.with_buffers(signature, inputs.to_vec(), outputs, &[], |buffers| self.executor.execute(buffers))
    }

    /// Puts bound weights back among the arguments, since the executor knows only the whole list.
    pub(crate) fn with_buffers<T>(
        &self,
        signature: &Signature,
        inputs: Vec<&[u8]>,
        outputs: &mut [&mut [u8]],
        in_place: &[(usize, usize)],
        call: impl FnOnce(Buffers) -> T,
    ) -> T {
        let (weights, mut copies) = match self.weights.as_deref() {
            Some(Weights::Handle(handle)) => (Some(&**handle), [].iter()),
            Some(Weights::Copies(copies)) => (None, copies.iter()),
            None => (None, [].iter()),
        };
        let description = &self.description;
        let in_place = in_place.iter().map(|&(input, output)| (description.original_position(input), output));
        call(Buffers {
            inputs: &description.with_weights(inputs, |_| copies.next().map_or(&[][..], Array::bytes)),
            outputs,
            input_shapes: &if description.is_open() {
                description.all_dimensions(&signature.inputs)
            } else {
                Vec::new()
            },
            weights,
            in_place: &in_place.collect_vec(),
        })
    }
}

pub(crate) fn zeros(shapes: &[Shape]) -> Result<Vec<Array>> {
    shapes.iter().map(Array::zeros).collect()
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

pub(crate) fn check_count(role: &'static str, wanted: usize, got: usize) -> Result<()> {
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

pub(crate) fn check_bytes(role: &'static str, shapes: &[Shape], buffers: &[impl AsRef<[u8]>]) -> Result<()> {
    check_count(role, shapes.len(), buffers.len())?;
    for (position, (shape, bytes)) in shapes.iter().zip(buffers.iter().map(AsRef::as_ref)).enumerate() {
        let aligned = bytes.is_empty() || bytes.as_ptr().addr() % shape.element.stored().bytes() == 0;
        if shape.bytes() != Some(bytes.len()) || !aligned {
            return Err(Error::Buffer { role, position, wanted: shape.clone(), bytes: bytes.len() });
        }
    }
    Ok(())
}
