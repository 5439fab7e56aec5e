//! Timing calls of a kernel.

use std::time::{Duration, Instant};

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
    /// Calls the kernel at least five times, and until `budget` is spent.
    pub fn time(&self, inputs: &[Array], budget: Duration) -> Result<Timing> {
        // The first call also starts the threads and maps the memory, and is not timed.
        let mut outputs = self.run(inputs)?;
        let (mut times, start) = (Vec::new(), Instant::now());
        while times.len() < MIN_CALLS || start.elapsed() < budget {
            let call = Instant::now();
            self.run_into(inputs, &mut outputs)?;
            times.push(call.elapsed());
        }
        times.sort();
        Ok(Timing { median: times[times.len() / 2], fastest: times[0], calls: times.len(), outputs })
    }
}
