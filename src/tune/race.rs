//! Timing a candidate against the default on a noisy machine.
//!
//! A machine's speed drifts, so two times that were taken apart cannot be compared. In a race the two kernels take
//! turns, and each round gives one ratio. A sign test then decides: the candidate wins only if it is clearly faster in
//! at least nine rounds of ten. By luck alone, an equally fast kernel does that in at most one race of ninety.

use std::time::{Duration, Instant};

use ropt_runtime::{Array, Kernel, Shape};

use crate::RunError;

/// A turn repeats the call for this long, and at least this often.
const TURN: Duration = Duration::from_millis(3);
const MIN_CALLS: usize = 3;
/// A call of this length is a turn by itself, since what ran before it hardly matters.
const LONG_CALL: Duration = Duration::from_millis(10);
/// A kernel counts as hung after this long.
const HUNG: Duration = Duration::from_secs(600);

const SCREENING_ROUNDS: usize = 3;
/// One round is enough for a candidate that takes this many times as long.
const HOPELESS: f64 = 2.0;
const CONFIRMING_ROUNDS: usize = 10;
const MAX_LOST_ROUNDS: usize = 1;
/// A candidate is clearly faster if it takes at most this share of the other's time.
const CLEARLY_FASTER: f64 = 0.98;

/// A kernel under its default schedule, with the inputs on which candidates race against it.
pub(super) struct Baseline {
    kernel: Kernel,
    inputs: Vec<Array>,
    expected: Vec<Array>,
    outputs: Vec<Array>,
    pub seconds: f64,
}

pub(super) struct Outcome {
    /// The candidate's time over the default's.
    pub ratio: f64,
    pub wins: bool,
}

impl Baseline {
    /// If `has_indices`, an integer input may be an index that another kernel kept in range, so it is 0.
    pub fn new(kernel: Kernel, has_indices: bool) -> Result<Self, RunError> {
        let input = |(shape, seed): (&Shape, u64)| match has_indices && !shape.element.is_float() {
            true => Array::zeros(shape),
            false => Array::random(shape, seed),
        };
        let inputs = kernel.signature().inputs.iter().zip(0..).map(input).collect::<Result<Vec<_>, _>>()?;
        let expected = kernel.run_guarded(&inputs, HUNG)?;
        let mut outputs = kernel.run(&inputs)?;
        let mut seconds = f64::INFINITY;
        for _ in 0..SCREENING_ROUNDS {
            seconds = seconds.min(turn(&kernel, &inputs, &mut outputs)?);
        }
        Ok(Self { kernel, inputs, expected, outputs, seconds })
    }

    /// Runs a candidate in a guarded process, and fails with the reason unless it gives the default's results. If
    /// `is_exact`, floats must have the same values, and not only close ones.
    pub fn check(&self, candidate: &Kernel, is_exact: bool) -> Result<(), String> {
        let outputs = candidate.run_guarded(&self.inputs, HUNG).map_err(|error| error.to_string())?;
        for (position, (got, expected)) in outputs.iter().zip(&self.expected).enumerate() {
            if let Some(mismatch) = got.mismatch(expected) {
                return Err(format!("in output {position}, {mismatch}"));
            }
            // The bits of a NaN are not defined.
            if is_exact && got.values().zip(expected.values()).any(|(a, b)| a != b && !a.is_nan()) {
                return Err(format!("output {position} is rounded differently"));
            }
        }
        Ok(())
    }

    /// A few rounds show whether the candidate could beat `best_ratio`, that of the winner so far. Only then do new
    /// rounds decide. A race that the deadline cuts short is lost.
    pub fn race(&mut self, candidate: &Kernel, best_ratio: f64, deadline: Instant) -> Result<Outcome, RunError> {
        turn(candidate, &self.inputs, &mut self.outputs)?;
        let mut ratios = vec![self.round(candidate, 0)?];
        while ratios.len() < SCREENING_ROUNDS && ratios[0] < HOPELESS && Instant::now() < deadline {
            ratios.push(self.round(candidate, ratios.len())?);
        }
        let (is_promising, mut rounds, mut lost) = (median(&ratios) <= CLEARLY_FASTER * best_ratio, 0, 0);
        while is_promising && rounds < CONFIRMING_ROUNDS && lost <= MAX_LOST_ROUNDS && Instant::now() < deadline {
            let ratio = self.round(candidate, rounds)?;
            (rounds, lost) = (rounds + 1, lost + usize::from(ratio > CLEARLY_FASTER));
            ratios.push(ratio);
        }
        let ratio = median(&ratios);
        Ok(Outcome { ratio, wins: rounds == CONFIRMING_ROUNDS && lost <= MAX_LOST_ROUNDS && ratio < best_ratio })
    }

    /// The ratio of one turn each. The two go first in alternate rounds.
    fn round(&mut self, candidate: &Kernel, number: usize) -> Result<f64, RunError> {
        let (kernels, mut seconds) = ([candidate, &self.kernel], [0.0; 2]);
        for which in [number % 2, 1 - number % 2] {
            seconds[which] = turn(kernels[which], &self.inputs, &mut self.outputs)?;
        }
        Ok(seconds[0] / seconds[1])
    }
}

/// The typical seconds of a call.
fn turn(kernel: &Kernel, inputs: &[Array], outputs: &mut [Array]) -> Result<f64, RunError> {
    let mut call = || {
        let start = Instant::now();
        kernel.run_into(inputs, outputs).map(|()| start.elapsed().max(Duration::from_nanos(1)))
    };
    // The first call wakes the threads and fills the caches.
    let (first, start, mut seconds) = (call()?, Instant::now(), Vec::new());
    if first > LONG_CALL {
        return Ok(first.as_secs_f64());
    }
    while seconds.len() < MIN_CALLS || start.elapsed() < TURN {
        seconds.push(call()?.as_secs_f64());
    }
    Ok(median(&seconds))
}

fn median(values: &[f64]) -> f64 {
    *values.to_vec().select_nth_unstable_by(values.len() / 2, f64::total_cmp).1
}
