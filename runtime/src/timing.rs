//! Timing calls of a kernel.

use std::time::{Duration, Instant};

use itertools::Itertools;

use crate::{Array, Kernel, Result};

const MIN_CALLS: usize = 5;

/// The times of repeated calls.
#[derive(Debug)]
#[non_exhaustive]
pub struct Timing {
    /// The time that half of the calls beat.
    pub median: Duration,
    /// The least time.
    pub fastest: Duration,
    /// How many calls were timed.
    pub calls: usize,
    /// What the last call gave.
    pub outputs: Vec<Array>,
}

impl Kernel {
    /// Calls the kernel at least five times, and until `budget` is spent. Any [state](crate::Description::state) is
    /// updated in place, and so goes on from call to call.
    pub fn time(&self, inputs: &[Array], budget: Duration) -> Result<Timing> {
        // The first call also starts the threads and maps the memory, and is not timed.
        let (mut outputs, pairs) = (self.run(inputs)?, self.description().state());
        if pairs.is_empty() {
            let times = repeat(budget, || self.run_into(inputs, &mut outputs))?;
            return Ok(Timing::new(times, outputs));
        }
        let signature = self.signature_for(inputs)?;
        let others = inputs.iter().enumerate().filter(|(at, _)| pairs.iter().all(|(input, _)| input != at));
        let others = others.map(|(_, input)| input.bytes()).collect_vec();
        let mut state = pairs.iter().map(|&(input, _)| inputs[input].clone()).collect_vec();
        pairs.iter().map(|&(_, output)| output).sorted().rev().for_each(|output| _ = outputs.remove(output));
        let times = repeat(budget, || self.update(&signature, others.clone(), &mut state, &mut outputs))?;
        for (&(_, output), array) in pairs.iter().zip(state).sorted_by_key(|((_, output), _)| *output) {
            outputs.insert(output, array);
        }
        Ok(Timing::new(times, outputs))
    }
}

impl Timing {
    fn new(mut times: Vec<Duration>, outputs: Vec<Array>) -> Self {
        times.sort();
        Self { median: times[times.len() / 2], fastest: times[0], calls: times.len(), outputs }
    }
}

fn repeat(budget: Duration, mut call: impl FnMut() -> Result<()>) -> Result<Vec<Duration>> {
    let (mut times, start) = (Vec::new(), Instant::now());
    while times.len() < MIN_CALLS || start.elapsed() < budget {
        let before = Instant::now();
        call()?;
        times.push(before.elapsed());
    }
    Ok(times)
}
