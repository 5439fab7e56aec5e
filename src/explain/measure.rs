//! The time of each kernel by itself, and the roofs to compare it with.

use std::time::Duration;

use itertools::Itertools;
use ropt_ir::{Error, Location, Result};
use ropt_passes::FlowKernel;
use ropt_runtime::{Array, Kernel, Measurement};

use super::Explanation;
use crate::Compiled;

const BUDGET: Duration = Duration::from_millis(100);
const TIME_LIMIT: Duration = Duration::from_secs(600);
/// The figure that is a time, of a kernel that measures itself.
const SECONDS: &str = "median_seconds";
const MATRIX_SIZE: f64 = 1024.0;
const MEMORY_STREAM: f64 = (1 << 25) as f64;
const CACHE_STREAM: f64 = (1 << 17) as f64;

pub(super) struct Timings {
    pub kernels: Vec<Result<Measurement>>,
    /// FLOPs, bytes from memory and bytes from cache in a second, if the target has a clock.
    pub roofs: Option<[f64; 3]>,
}

impl Timings {
    pub fn measure(explanation: &mut Explanation) -> Result<Self> {
        // If nothing can run here, say so once.
        explanation.compiled.load().map_err(|error| error.or_at(&Location::file(&explanation.file)))?;
        let (context, kernels) = (explanation.compiler.context(), &explanation.dataflow.kernels);
        let task = context.tasks().start(kernels.len() + 1);
        let measured = kernels.iter().enumerate().map(|(done, kernel)| {
            task.at(done, "measuring kernels");
            context.quietly(|| measure(&load_alone(explanation, kernel)?))
        });
        let kernels: Vec<_> = measured.collect();
        task.at(kernels.len(), "measuring the roofs");
        let has_clock = kernels.iter().flatten().any(|kernel| seconds(kernel).is_some());
        Ok(Self { roofs: if has_clock { context.quietly(|| roofs(explanation))? } else { None }, kernels })
    }
}

pub(super) fn seconds(measurement: &Measurement) -> Option<f64> {
    measurement.figures.iter().find(|(name, _)| *name == SECONDS).map(|(_, value)| *value)
}

fn load_alone(Explanation { compiler, options, scheduled, .. }: &Explanation, kernel: &FlowKernel) -> Result<Kernel> {
    let mut module = kernel.alone(&scheduled.0)?;
    compiler.pipeline("ropt-select-entry,symbol-dce")?.run(&mut module)?;
    scheduled.1.iter().try_for_each(|step| step.run(&mut module))?;
    Compiled::new(module, compiler.backend(options)?)?.load()
}

fn measure(kernel: &Kernel) -> Result<Measurement> {
    let measured = || {
        // An integer may be an index that another kernel kept in range, so it is 0, and the first call is guarded.
        let inputs = kernel.signature().inputs.iter().zip(0..).map(|(shape, seed)| match shape.element.is_float() {
            true => Array::random(shape, seed),
            false => Array::zeros(shape),
        });
        let inputs = inputs.collect::<Result<Vec<_>, _>>()?;
        if let Some(measurement) = kernel.measure(&inputs)? {
            return Ok(measurement);
        }
        kernel.run_guarded(&inputs, TIME_LIMIT)?;
        let timing = kernel.time(&inputs, BUDGET)?;
        let meaning = format!("The median of {} calls of this kernel alone, with warm caches.", timing.calls);
        Ok(Measurement { figures: vec![(SECONDS, timing.median.as_secs_f64())], meaning })
    };
    measured().map_err(|error: crate::RunError| Error::new(error))
}

/// What ropt's own code reaches here on a large product of matrices, and on a long and a short stream.
fn roofs(Explanation { compiler, options, .. }: &Explanation) -> Result<Option<[f64; 3]>> {
    let time = |ty: String, op: &str| {
        let text = format!("ENTRY main {{\n x = {ty} parameter(0)\n ROOT y = {ty} {op}\n}}");
        let options = crate::Options { entry: None, reference: false, ..options.clone() };
        measure(&compiler.compile(compiler.parse("roof.hlo", text)?, &options)?.load()?).map(|found| seconds(&found))
    };
    let dot = "dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}";
    let product = time(format!("f32[{MATRIX_SIZE},{MATRIX_SIZE}]"), dot)?;
    let stream =
        |length: f64| Ok::<_, Error>(time(format!("f32[{length}]"), "negate(x)")?.map(|time| 8.0 * length / time));
    let rates = [product.map(|time| 2.0 * MATRIX_SIZE.powi(3) / time), stream(MEMORY_STREAM)?, stream(CACHE_STREAM)?];
    Ok(rates.into_iter().flatten().collect_array())
}
