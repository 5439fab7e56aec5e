//! The time of each kernel by itself, and the roofs to compare it with.

use std::time::Duration;

use ropt_ir::{Error, Location, Result};
use ropt_passes::FlowKernel;
use ropt_runtime::{Array, Kernel, Measurement, Shape};

use super::{Explanation, Roofline};
use crate::{Compiled, RunError};

const BUDGET: Duration = Duration::from_millis(100);
const TIME_LIMIT: Duration = Duration::from_secs(600);
pub(super) struct Timings {
    pub kernels: Vec<Result<Measurement>>,
    /// If the kernels run on this machine's processor.
    pub roofs: Option<Roofline>,
}

impl Timings {
    pub fn measure(explanation: &mut Explanation) -> Result<Self> {
        // If nothing can run here, say so once.
        let whole = explanation.compiled.load().map_err(|error| error.or_at(&Location::file(&explanation.file)))?;
        let (context, kernels) = (explanation.compiler.context(), &explanation.dataflow.kernels);
        let task = context.tasks().start(kernels.len() + 1);
        let measured = kernels.iter().enumerate().map(|(done, kernel)| {
            task.at(done, "measuring kernels");
            context.quietly(|| measure(&load_alone(explanation, kernel)?))
        });
        let kernels: Vec<_> = measured.collect();
        task.at(kernels.len(), "measuring the roofs");
        let is_elsewhere = whole.measure(&harmless_inputs(&whole).map_err(Error::new)?).is_ok_and(|own| own.is_some());
        let roofs = (!is_elsewhere).then(|| Roofline::measure(explanation.compiler, &explanation.options));
        Ok(Self { roofs: roofs.transpose()?, kernels })
    }
}

pub(super) fn seconds(measurement: &Measurement) -> Option<f64> {
    measurement.figures.iter().find(|(name, _)| *name == Measurement::TIME).map(|(_, value)| value / 1e6)
}

fn load_alone(Explanation { compiler, options, scheduled, .. }: &Explanation, kernel: &FlowKernel) -> Result<Kernel> {
    let mut module = kernel.alone(&scheduled.0)?;
    compiler.pipeline("ropt-select-entry,symbol-dce")?.run(&mut module)?;
    scheduled.1.iter().try_for_each(|step| step.run(&mut module))?;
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

fn measure(kernel: &Kernel) -> Result<Measurement> {
    let measured = || {
        let inputs = harmless_inputs(kernel)?;
        if let Some(measurement) = kernel.measure(&inputs)? {
            return Ok(measurement);
        }
        kernel.run_guarded(&inputs, TIME_LIMIT)?;
        let timing = kernel.time(&inputs, BUDGET)?;
        let meaning = format!("The median of {} calls of this kernel alone, with warm caches.", timing.calls);
        Ok(Measurement::new(vec![(Measurement::TIME, timing.median.as_secs_f64() * 1e6)], meaning))
    };
    measured().map_err(|error: RunError| Error::new(error))
}
