//! Calls that update state in place.

use itertools::Itertools;

use crate::kernel::check_count;
use crate::{Array, Kernel, Result, Signature};

impl Kernel {
    /// Calls the kernel, which updates its [state](crate::Description::state) in place, and returns its other outputs. `inputs`
    /// and `state` each have their arrays in the order of the arguments. After a failed call, the state is undefined.
    pub fn run_in_place(&self, inputs: &[Array], state: &mut [Array]) -> Result<Vec<Array>> {
        let (pairs, signature) = (self.description.state(), self.signature_with_state(inputs, state)?);
        let others =
            signature.outputs.iter().enumerate().filter(|(at, _)| pairs.iter().all(|(_, output)| output != at));
        let mut others: Vec<Array> = others.map(|(_, shape)| Array::zeros(shape)).try_collect()?;
        self.update(&signature, inputs.iter().map(Array::bytes).collect(), state, &mut others)?;
        Ok(others)
    }

    fn signature_with_state(&self, inputs: &[Array], state: &[Array]) -> Result<Signature> {
        let pairs = self.description.state();
        check_count("state array", pairs.len(), state.len())?;
        check_count("other input", self.description.inputs.len() - pairs.len(), inputs.len())?;
        let mut shapes = inputs.iter().map(|input| input.shape().clone()).collect_vec();
        pairs.iter().zip(state).for_each(|(&(input, _), array)| shapes.insert(input, array.shape().clone()));
        self.description.signature_for(shapes)
    }

    /// [`Kernel::run_in_place`] on arrays that are known to fit `signature`.
    pub(crate) fn update(
        &self,
        signature: &Signature,
        inputs: Vec<&[u8]>,
        state: &mut [Array],
        others: &mut [Array],
    ) -> Result<()> {
        let (pairs, copies) =
            (self.description.state(), if self.executor.updates_in_place() { Vec::new() } else { state.to_vec() });
        let (mut inputs, mut outputs) = (inputs, others.iter_mut().map(Array::bytes_mut).collect_vec());
        for (number, &(input, _)) in pairs.iter().enumerate() {
            inputs.insert(input, copies.get(number).map_or(&[][..], Array::bytes));
        }
        for (&(_, output), array) in pairs.iter().zip(state).sorted_by_key(|((_, output), _)| *output) {
            outputs.insert(output, array.bytes_mut());
        }
        let in_place = if copies.is_empty() { &pairs[..] } else { &[] };
        self.with_buffers(signature, inputs, &mut outputs, in_place, |buffers| self.executor.execute(buffers))
    }
}
