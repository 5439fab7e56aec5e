//! The time of each kernel by itself, and the roofs to compare it with.

use std::time::Duration;

use itertools::Itertools;
use ropt_ir::{Diagnostic, Error, Location, Result, Severity};
use ropt_passes::FlowKernel;
use ropt_runtime::{Array, Kernel, Measurement, Shape, Timing};

use super::kernels::{DistinctKernel, distinct_kernels};
use super::{Explanation, Roofline};
use crate::{Compiled, RunError};

/// A kernel is timed in several batches of calls, so that their disagreement shows how noisy the machine is.
const BATCHES: usize = 3;
const BATCH_TIME: Duration = Duration::from_millis(35);
const TIME_LIMIT: Duration = Duration::from_secs(600);
/// Timings are noisy if the batches' medians differ by more than this share of the middle one.
const MAX_SPREAD: f64 = 0.15;
/// Steady interference slows all batches alike, but still lets a few calls through. So timings are also noisy if the
/// median is this many times the fastest call.
const MAX_OVER_FASTEST: f64 = 1.5;
/// Noise in a kernel with less than this share of the time is not worth a warning.
const MIN_TIME_SHARE: f64 = 0.01;
/// A kernel that reaches this share of its roof shows that the roof was measured too low.
const MAX_ROOF_SHARE: f64 = 1.2;

pub(super) struct Timings {
    /// One for each [distinct kernel](distinct_kernels).
    pub kernels: Vec<Result<KernelTiming>>,
    /// If the kernels run on this machine's processor.
    pub roofs: Option<Roofline>,
    pub warnings: Vec<Diagnostic>,
}

pub(super) struct KernelTiming {
    pub measurement: Measurement,
    /// `None` on a GPU or in an emulator, which give their own figures.
    pub noise: Option<Noise>,
}

pub(super) struct Noise {
    /// The range of the batches' medians, as a share of the middle one.
    pub spread: f64,
    pub fastest_seconds: f64,
    pub is_high: bool,
}

impl Timings {
    pub fn measure(explanation: &Explanation) -> Result<Self> {
        let (context, file) = (explanation.compiler.context(), Location::file(&explanation.file));
        if explanation.options.simulate {
            return Err(file.error("a simulation's time says nothing of the target; leave out --simulate or --measure"));
        }
        let distinct = distinct_kernels(&explanation.dataflow);
        let (task, mut kernels) = (context.tasks().start(distinct.len() + 1), Vec::new());
        for (done, kernel) in distinct.iter().enumerate() {
            task.at(done, "measuring kernels");
            let timing = context.quietly(|| time(&load_alone(explanation, kernel.first)?).map_err(Error::new));
            kernels.push(timing);
        }
        // If the target cannot run here, say so once.
        if !kernels.is_empty() && kernels.iter().all(Result::is_err) {
            kernels.swap_remove(0).map_err(|error| error.or_at(&file))?;
        }
        task.at(distinct.len(), "measuring the roofs");
        let runs_on_host = kernels.iter().flatten().any(|timing| timing.noise.is_some());
        let roofs = runs_on_host.then(|| Roofline::measure(explanation.compiler, &explanation.options)).transpose()?;
        let mut timings = Self { kernels, roofs, warnings: Vec::new() };
        let warning = |message| Diagnostic::new(Severity::Warning, file.clone(), message);
        timings.warnings = timings.doubts(&distinct).into_iter().map(warning).collect();
        Ok(timings)
    }

    /// The reasons not to trust the figures of the kernels that matter.
    fn doubts(&self, distinct: &[DistinctKernel]) -> Vec<String> {
        let timed = distinct.iter().zip(&self.kernels).filter_map(|(kernel, timing)| {
            let timing = timing.as_ref().ok()?;
            Some((kernel, timing.noise.as_ref()?, timing.seconds()?))
        });
        let total: f64 = timed.clone().map(|(kernel, _, seconds)| seconds * kernel.calls.len() as f64).sum();
        let (mut noisy, mut above_roof) = (Vec::new(), Vec::new());
        for (kernel, noise, seconds) in timed {
            if seconds * (kernel.calls.len() as f64) < MIN_TIME_SHARE * total {
                continue;
            }
            let floor = self.roofs.as_ref().map(|roofs| roofs.floor_of(kernel.first.flops, kernel.first.bytes));
            noisy.extend(noise.is_high.then_some(kernel.number));
            above_roof.extend(floor.filter(|floor| floor.seconds > MAX_ROOF_SHARE * seconds).map(|_| kernel.number));
        }
        let problems = [(noisy, "the timings are noisy"), (above_roof, "the measured roofs are too low")];
        let sentence = |(numbers, problem): (Vec<usize>, &str)| {
            let noun = if numbers.len() == 1 { "kernel" } else { "kernels" };
            format!("{problem} for {noun} {}; measure again on an idle machine", numbers.iter().format(", "))
        };
        problems.into_iter().filter(|(numbers, _)| !numbers.is_empty()).map(sentence).collect()
    }
}

impl KernelTiming {
    pub fn seconds(&self) -> Option<f64> {
        self.measurement.figures.iter().find(|(name, _)| *name == Measurement::TIME).map(|(_, value)| value / 1e6)
    }

    /// A figure that grows with the time of a call: that time, or else the first that an emulator counts.
    pub fn cost(&self) -> Option<f64> {
        self.seconds().or(self.measurement.figures.first().map(|(_, value)| *value))
    }

    fn of_batches(batches: &[Timing]) -> Self {
        let medians = batches.iter().map(|batch| batch.median).sorted().map(|time| time.as_secs_f64()).collect_vec();
        let median = medians[medians.len() / 2];
        let fastest_seconds = batches.iter().map(|batch| batch.fastest.as_secs_f64()).fold(median, f64::min);
        let spread = (medians[medians.len() - 1] - medians[0]) / median;
        let is_high = spread > MAX_SPREAD || median > MAX_OVER_FASTEST * fastest_seconds;
        let calls: usize = batches.iter().map(|batch| batch.calls).sum();
        let meaning = format!("The time is a median from {calls} calls of this kernel alone, with warm caches.");
        let measurement = Measurement::new(vec![(Measurement::TIME, median * 1e6)], meaning);
        Self { measurement, noise: Some(Noise { spread, fastest_seconds, is_high }) }
    }
}

fn load_alone(
    Explanation { compiler, options, scheduled, passes, .. }: &Explanation,
    kernel: &FlowKernel,
) -> Result<Kernel> {
    let mut module = kernel.alone(&scheduled.module)?;
    compiler.pipeline("ropt-select-entry,symbol-dce")?.run(&mut module)?;
    passes[scheduled.passes_run..].iter().try_for_each(|pass| pass.step.run(&mut module))?;
    Compiled::new(module, compiler.backend(options)?)?.load()
}

/// An integer may be an index that another kernel kept in range, so it is 0.
fn harmless_inputs(kernel: &Kernel) -> Result<Vec<Array>, RunError> {
    let input = |(shape, seed): (&Shape, u64)| match shape.element.is_float() {
        true => Array::random(shape, seed),
        false => Array::zeros(shape),
    };
    kernel.signature().inputs.iter().zip(0..).map(input).collect()
}

fn time(kernel: &Kernel) -> Result<KernelTiming, RunError> {
    let inputs = harmless_inputs(kernel)?;
    if let Some(measurement) = kernel.measure(&inputs)? {
        return Ok(KernelTiming { measurement, noise: None });
    }
    kernel.run_guarded(&inputs, TIME_LIMIT)?;
    let batches: Vec<Timing> = (0..BATCHES).map(|_| kernel.time(&inputs, BATCH_TIME)).try_collect()?;
    Ok(KernelTiming::of_batches(&batches))
}
