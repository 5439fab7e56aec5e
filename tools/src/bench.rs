//! `ropt bench`.

use std::fmt::Display;
use std::time::{Duration, Instant};

use clap::Args;
use ropt::{Compiler, Floor, Measurement, Result, Roofline, Timing};
use serde_json::{Map, Value, json};

use crate::Source;
use crate::run::Inputs;

const BUDGET: Duration = Duration::from_millis(500);

#[derive(Args)]
pub struct Bench {
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    inputs: Inputs,
    /// Print one JSON object, with times in seconds
    #[arg(long)]
    json: bool,
    /// Do not measure this machine's roofline, which takes about a second
    #[arg(long)]
    no_roofline: bool,
}

/// The same findings as lines of text and as JSON.
#[derive(Default)]
struct Report {
    text: String,
    fields: Map<String, Value>,
}

impl Report {
    fn line(&mut self, label: &str, text: impl Display) {
        self.text += &format!("{label:8} {text}\n");
    }

    fn field(&mut self, name: &str, value: impl Into<Value>) {
        self.fields.insert(name.into(), value.into());
    }

    fn measurement(&mut self, Measurement { figures, meaning, .. }: Measurement) {
        figures.iter().for_each(|&(name, value)| self.field(name, value));
        let figures: Vec<_> =
            figures.iter().map(|(name, value)| format!("{value} {}", name.replace('_', " "))).collect();
        self.line("run", format!("{}\n{meaning}", figures.join(", ")));
        self.field("note", meaning);
    }

    fn timing(&mut self, Timing { median, fastest, calls, .. }: &Timing) {
        self.line("run", format!("{median:.1?} (median of {calls} calls; fastest {fastest:.1?})"));
        self.field("median_seconds", median.as_secs_f64());
        self.field("min_seconds", fastest.as_secs_f64());
        self.field("calls", *calls);
    }

    fn roofline(&mut self, roofline: &Roofline, floor: &Floor, seconds: f64) {
        let [flops, bytes, share] = [floor.flops / 1e9, floor.bytes / 1e9, floor.seconds * 100.0].map(|x| x / seconds);
        let reach = format!("{flops:.1} GFLOP/s and {bytes:.1} GB/s: {share:.0}% of the roofline");
        self.line("machine", roofline);
        self.line("reaches", format!("{reach}, bound by {}", floor.bound));
        let figures = json!({
            "peak_flops_per_second": roofline.flops_per_second,
            "bytes_per_second": roofline.bytes_per_second,
            "flops": floor.flops,
            "bytes": floor.bytes,
            "bound": floor.bound,
            "share": floor.seconds / seconds,
        });
        self.field("roofline", figures);
    }
}

impl Bench {
    pub fn execute(mut self, compiler: &Compiler) -> Result<()> {
        if self.source.simulate {
            return Err(self.source.error("a simulation's time says nothing of the target; use `ropt run --simulate`"));
        }
        let given = self.inputs.read()?;
        let start = Instant::now();
        let module = self.source.read(compiler)?;
        let mut compiled = self.source.compile_for(compiler, &module, &given)?;
        let (source, mut options, tasks) = (&self.source, self.source.options(), compiler.context().tasks());
        let kernel = compiled.load()?;
        let (compile, description, mut report) = (start.elapsed(), compiled.description(), Report::default());
        let inputs = self.inputs.arrays(given, source, &compiled)?;
        let failed = |error| self.inputs.failure(source, &compiled, error);
        let signature = description.signature_for(inputs.iter().map(|input| input.shape().clone()).collect());
        let signature = signature.map_err(failed)?;
        report.line("kernel", description);
        if description.is_open() {
            report.line("call", &signature);
        }
        report.line("compile", format!("{compile:.0?}"));
        report.field("signature", signature.to_string());
        report.field("compile_seconds", compile.as_secs_f64());
        report.field("checked", self.inputs.check);

        if self.inputs.check {
            source.check(compiler, module.clone(), &inputs, &self.inputs.run(&kernel, &inputs).map_err(failed)?)?;
            report.line("check", "matches the reference");
        }
        let (weights, inputs): (Vec<_>, Vec<_>) =
            inputs.into_iter().zip(&description.inputs).partition(|(_, it)| it.is_weight);
        let [weights, inputs] =
            [weights, inputs].map(|arrays| arrays.into_iter().map(|(array, _)| array).collect::<Vec<_>>());
        let start = Instant::now();
        let kernel = kernel.bind(&weights).map_err(failed)?;
        if !weights.is_empty() {
            report.line("weights", format!("{} bytes, bound in {:.1?}", description.bound_bytes, start.elapsed()));
            report.field("bind_seconds", start.elapsed().as_secs_f64());
            report.field("bound_bytes", description.bound_bytes);
        }
        if let Some(measurement) = kernel.measure(&inputs).map_err(failed)? {
            report.measurement(measurement);
        } else {
            let timing = tasks.during("timing", || kernel.time(&inputs, BUDGET)).map_err(failed)?;
            report.timing(&timing);
            if !self.no_roofline {
                let roofline = tasks.during("measuring the roofline", || Roofline::measure(compiler, &options))?;
                if description.is_open() {
                    // The work is that of this call, and not of the typical one.
                    (options.shapes, options.sizes) = (signature.inputs.clone(), Vec::new());
                }
                let floor = roofline.floor(compiler, module, &options, &signature)?;
                report.roofline(&roofline, &floor, timing.median.as_secs_f64());
            }
        }
        crate::print(&if self.json { format!("{}\n", Value::Object(report.fields)) } else { report.text })
    }
}
