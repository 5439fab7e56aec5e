//! What a [`Signature`] does not say of a kernel: its open sizes, and the names and roles of its arguments.

use std::fmt;
use std::sync::Arc;

use itertools::{Itertools, izip};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::{ElementType, Error, Result, Shape, Signature};

/// A typical size that no one gave is halved until the arrays of open size take no more than this.
const MAX_TYPICAL_BYTES: usize = 128 << 20;

/// One input or output.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Parameter {
    /// Its name in the source.
    pub name: Option<String>,
    /// The type of each element.
    pub element: ElementType,
    /// Each dimension: a number, or a formula in the [open sizes](OpenSize) such as `2 * n + 1`.
    pub dims: Vec<String>,
    /// Whether [`Kernel::bind`](crate::Kernel::bind) takes it.
    pub is_weight: bool,
    /// For state, the output that updates this input.
    pub updated_by: Option<usize>,
}

impl Parameter {
    /// A parameter without a name or a role.
    pub fn new(element: ElementType, dims: Vec<String>) -> Self {
        Self { name: None, element, dims, is_weight: false, updated_by: None }
    }

    /// The shape, unless a size is open.
    pub fn shape(&self) -> Option<Shape> {
        Some(Shape {
            element: self.element,
            dims: self.dims.iter().map(|size| size.parse().ok()).collect::<Option<_>>()?,
        })
    }

    /// Whether the shape has this type and rank, and each of the static sizes.
    pub fn admits(&self, shape: &Shape) -> bool {
        let fits = |(own, &size): (&String, &usize)| own.parse().ok().is_none_or(|own: usize| own == size);
        (self.element, self.dims.len()) == (shape.element, shape.dims.len()) && izip!(&self.dims, &shape.dims).all(fits)
    }
}

impl fmt::Display for Parameter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}[{}]", self.element, self.dims.iter().format(","))
    }
}

/// A size that each call chooses, through the shapes of its inputs.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct OpenSize {
    /// Its name in formulas.
    pub name: String,
    /// The least value.
    pub min: usize,
    /// The greatest value.
    pub max: usize,
    /// The value that the code was tuned for.
    pub typical: usize,
    /// Whether that value is a default.
    pub is_guess: bool,
}

impl OpenSize {
    #[doc(hidden)]
    pub fn new(name: &str, [min, max, typical]: [usize; 3], is_guess: bool) -> Self {
        Self { name: name.to_owned(), min, max, typical, is_guess }
    }
}

/// The arithmetic of a program's open sizes, which the compiler provides.
#[doc(hidden)]
pub trait ShapeRules: Send + Sync {
    /// The inputs' dimensions where the open sizes have these values. `None` if one is negative or overflows.
    fn inputs(&self, values: &[usize]) -> Option<Vec<Vec<usize>>>;

    /// The outputs' dimensions, or why the inputs' are refused. Those have the right ranks.
    fn outputs(&self, inputs: &[Vec<i64>]) -> std::result::Result<Vec<Vec<usize>>, String>;
}

/// A kernel's inputs and outputs as its source describes them.
#[derive(Clone)]
#[non_exhaustive]
pub struct Description {
    /// The arrays that it reads.
    pub inputs: Vec<Parameter>,
    /// The arrays that it writes.
    pub outputs: Vec<Parameter>,
    /// Its open sizes.
    pub sizes: Vec<OpenSize>,
    /// The memory that its weights take once they are bound.
    pub bound_bytes: usize,
    rules: Option<Arc<dyn ShapeRules>>,
    /// Once the weights are bound: where each was among the inputs, and its shape.
    bound: Vec<(usize, Shape)>,
}

impl From<&Signature> for Description {
    fn from(signature: &Signature) -> Self {
        let plain = |shape: &Shape| Parameter::new(shape.element, shape.dims.iter().map(usize::to_string).collect());
        Self::new(signature.inputs.iter().map(plain).collect(), signature.outputs.iter().map(plain).collect())
    }
}

impl Description {
    #[doc(hidden)]
    pub fn new(inputs: Vec<Parameter>, outputs: Vec<Parameter>) -> Self {
        Self { inputs, outputs, sizes: Vec::new(), bound_bytes: 0, rules: None, bound: Vec::new() }
    }

    #[doc(hidden)]
    pub fn with_sizes(self, sizes: Vec<OpenSize>, rules: impl ShapeRules + 'static) -> Self {
        Self { sizes, rules: Some(Arc::new(rules)), ..self }
    }

    /// Whether any size is open.
    pub fn is_open(&self) -> bool {
        self.rules.is_some()
    }

    /// The positions of the inputs that are weights.
    pub fn weights(&self) -> Vec<usize> {
        self.inputs.iter().positions(|input| input.is_weight).collect()
    }

    /// The position of each input that is state, with that of its output.
    pub fn state(&self) -> Vec<(usize, usize)> {
        self.inputs.iter().enumerate().filter_map(|(position, input)| Some((position, input.updated_by?))).collect()
    }

    /// Whether the kernel has no open sizes, weights or state.
    pub fn is_plain(&self) -> bool {
        !self.is_open() && self.weights().is_empty() && self.state().is_empty()
    }

    /// The same without the weights.
    pub(crate) fn bound(&self) -> Self {
        let bound = self.weights().into_iter().filter_map(|position| Some((position, self.inputs[position].shape()?)));
        let inputs = self.inputs.iter().filter(|input| !input.is_weight).cloned().collect();
        Self { inputs, bound: bound.collect(), ..self.clone() }
    }

    /// A list with an item for each input, and with those of bound weights put back in.
    pub(crate) fn with_weights<T>(&self, mut items: Vec<T>, mut weight: impl FnMut(&Shape) -> T) -> Vec<T> {
        self.bound.iter().for_each(|(position, shape)| items.insert(*position, weight(shape)));
        items
    }

    /// Where an input was before the weights were bound.
    pub(crate) fn original_position(&self, position: usize) -> usize {
        self.bound.iter().fold(position, |position, (weight, _)| position + usize::from(*weight <= position))
    }

    /// The dimensions of every input, bound or not, as the C functions take them.
    pub(crate) fn all_dimensions(&self, inputs: &[Shape]) -> Vec<Vec<i64>> {
        let dims = |shape: &Shape| shape.dims.iter().map(|&size| i64::try_from(size).unwrap_or(-1)).collect();
        self.with_weights(inputs.iter().map(dims).collect(), dims)
    }

    /// The signature of a call with inputs of these shapes, or why the kernel does not take them.
    pub fn signature_for(&self, inputs: Vec<Shape>) -> Result<Signature> {
        if inputs.len() != self.inputs.len() {
            return Err(Error::ArgumentCount { role: "input", wanted: self.inputs.len(), got: inputs.len() });
        }
        if let Some(position) = izip!(&self.inputs, &inputs).position(|(own, shape)| !own.admits(shape)) {
            let (own, got) = (&self.inputs[position], inputs[position].clone());
            return Err(match (&own.name, own.shape()) {
                (None, Some(wanted)) => Error::Argument { role: "input", position, wanted, got },
                _ => Error::Parameter { position, wanted: Box::new(own.clone()), got },
            });
        }
        let Some(rules) = &self.rules else {
            return Ok(Signature { inputs, outputs: self.outputs.iter().filter_map(Parameter::shape).collect() });
        };
        let outputs = rules.outputs(&self.all_dimensions(&inputs)).map_err(|reason| {
            let open = izip!(&self.inputs, &inputs).filter(|(own, _)| own.shape().is_none());
            Error::Sizes(format!("{reason}; the open shapes are {}", open.map(|(_, shape)| shape).take(8).format(", ")))
        })?;
        Ok(Signature { inputs, outputs: shapes(&self.outputs, outputs) })
    }

    /// The signature where the named sizes have these values, and all others their typical ones.
    pub fn signature_at(&self, values: &[(&str, usize)]) -> Result<Signature> {
        if let Some((name, _)) = values.iter().find(|(name, _)| self.sizes.iter().all(|size| size.name != *name)) {
            return Err(Error::Sizes(format!("the kernel has no open size '{name}'")));
        }
        let value =
            |size: &OpenSize| values.iter().find(|(name, _)| *name == size.name).map_or(size.typical, |it| it.1);
        self.signature_with(&self.sizes.iter().map(value).collect_vec())
    }

    fn signature_with(&self, values: &[usize]) -> Result<Signature> {
        self.signature_for(self.inputs_with(values).ok_or(Error::Sizes("a size is negative or too large".into()))?)
    }

    fn inputs_with(&self, values: &[usize]) -> Option<Vec<Shape>> {
        let Some(rules) = &self.rules else { return self.inputs.iter().map(Parameter::shape).collect() };
        let mut dims = rules.inputs(values)?;
        self.bound.iter().rev().for_each(|(position, _)| _ = dims.remove(*position));
        Some(shapes(&self.inputs, dims))
    }

    /// A valid signature in which each open size is at most `spread` above its least value, if chance finds one.
    pub fn random_signature(&self, seed: u64, spread: usize) -> Option<Signature> {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let mut draw = |size: &OpenSize| rng.random_range(size.min..=size.max.min(size.min.saturating_add(spread)));
        (0..1000).find_map(|_| self.signature_with(&self.sizes.iter().map(&mut draw).collect_vec()).ok())
    }

    /// The signature at the typical sizes. Those that are only defaults are lowered, if that is needed to make it valid
    /// or of a moderate size.
    pub fn typical_signature(&self) -> Signature {
        let is_moderate = |signature: &Signature| {
            let arrays =
                izip!(self.inputs.iter().chain(&self.outputs), signature.inputs.iter().chain(&signature.outputs));
            let bytes =
                arrays.filter(|(own, _)| own.shape().is_none()).map(|(_, shape)| shape.bytes().unwrap_or(usize::MAX));
            bytes.fold(0, usize::saturating_add) <= MAX_TYPICAL_BYTES
        };
        let halved = |times: u32| {
            let value =
                |size: &OpenSize| if size.is_guess { (size.typical >> times).max(size.min) } else { size.typical };
            self.signature_with(&self.sizes.iter().map(value).collect_vec()).ok()
        };
        let valid = || (0..10).filter_map(halved);
        let found = valid().find(is_moderate).or_else(|| valid().next_back());
        found.or_else(|| [16, 4096].into_iter().find_map(|spread| self.random_signature(0, spread))).unwrap_or_else(
            || {
                // No call with these shapes will succeed, but its error will say why.
                let guess = |own: &Parameter| Shape {
                    element: own.element,
                    dims: own.dims.iter().map(|size| size.parse().unwrap_or(0)).collect(),
                };
                Signature {
                    inputs: self.inputs.iter().map(guess).collect(),
                    outputs: self.outputs.iter().map(guess).collect(),
                }
            },
        )
    }
}

fn shapes(parameters: &[Parameter], dims: Vec<Vec<usize>>) -> Vec<Shape> {
    izip!(parameters, dims).map(|(parameter, dims)| Shape { element: parameter.element, dims }).collect()
}

impl fmt::Display for Description {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "({}) -> ({})", self.inputs.iter().format(", "), self.outputs.iter().format(", "))
    }
}

impl fmt::Debug for Description {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
