//! Binding a kernel's weights.

use std::any::Any;
use std::sync::Arc;

use crate::kernel::check_count;
use crate::{Array, Error, Kernel, Result, Shape};

/// What a kernel keeps of its weights: its executor's handle, or copies if the executor makes none.
pub(crate) enum Weights {
    Handle(Box<dyn Any + Send + Sync>),
    Copies(Vec<Array>),
}

impl Kernel {
    /// A kernel that takes only the other inputs. What depends on the [weights](crate::Description::weights) alone is computed
    /// now, and the arrays are not needed afterwards. They are in the order of the arguments.
    pub fn bind(&self, weights: &[Array]) -> Result<Self> {
        self.bind_bytes(&weights.iter().map(|weight| (weight.shape().clone(), weight.bytes())).collect::<Vec<_>>())
    }

    /// [`Kernel::bind`] on the caller's memory.
    #[doc(hidden)]
    pub fn bind_bytes(&self, weights: &[(Shape, &[u8])]) -> Result<Self> {
        let positions = self.description.weights();
        check_count("weight", positions.len(), weights.len())?;
        let (mut shapes, mut inputs) = (self.signature.inputs.clone(), vec![&[][..]; self.signature.inputs.len()]);
        for (&position, weight) in positions.iter().zip(weights) {
            // Weights may lie anywhere in a model's file. Binding only reads them, and each host allows that at any address.
            if weight.0.bytes() != Some(weight.1.len()) {
                return Err(Error::Buffer {
                    role: "weight",
                    position,
                    wanted: weight.0.clone(),
                    bytes: weight.1.len(),
                });
            }
            (shapes[position], inputs[position]) = weight.clone();
        }
        // The other shapes are only examples, so it does not matter whether their open sizes agree.
        if let Err(error @ (Error::Argument { .. } | Error::Parameter { .. })) = self.description.signature_for(shapes)
        {
            return Err(error);
        }
        let (executor, mut signature) = (Arc::clone(&self.executor), self.signature.clone());
        if positions.is_empty() {
            return Ok(Self {
                executor,
                signature,
                description: self.description.clone(),
                weights: self.weights.clone(),
            });
        }
        let copy = |(shape, bytes): &(Shape, &[u8])| Array::from_bytes(shape, bytes);
        let weights = match executor.bind(&inputs) {
            Some(handle) => Weights::Handle(handle?),
            None => Weights::Copies(weights.iter().map(copy).collect::<Result<_>>()?),
        };
        positions.iter().rev().for_each(|&position| _ = signature.inputs.remove(position));
        Ok(Self { executor, signature, description: self.description.bound(), weights: Some(Arc::new(weights)) })
    }
}
