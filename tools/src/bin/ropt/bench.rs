//! `ropt bench`.

use std::time::{Duration, Instant};

use clap::Args;
use ropt::{Compiler, Kernel, Measurement, Result, Roofline, Timing};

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

impl Bench {
    fn print_measurement(
        &self,
        kernel: &Kernel,
        compile: Duration,
        Measurement { figures, meaning }: &Measurement,
    ) -> Result<()> {
        let signature = kernel.signature();
        if self.json {
            let mut report = serde_json::json!({
                "signature": signature.to_string(),
                "compile_seconds": compile.as_secs_f64(),
                "checked": self.inputs.check,
                "note": meaning,
            });
            figures.iter().for_each(|&(name, value)| report[name] = value.into());
            return crate::print(&format!("{report}\n"));
        }
        let checked = if self.inputs.check { "check    matches the reference\n" } else { "" };
        let figures: Vec<_> =
            figures.iter().map(|(name, value)| format!("{value} {}", name.replace('_', " "))).collect();
        crate::print(&format!(
            "kernel   {signature}\ncompile  {compile:.0?}\n{checked}run      {}\n{meaning}\n",
            figures.join(", ")
        ))
    }
    pub fn execute(mut self, compiler: &Compiler) -> Result<()> {
        if self.source.simulate {
            return Err(self.source.error("a simulation's time says nothing of the target; use `ropt run --simulate`"));
        }
        let given = self.inputs.read()?;
        let start = Instant::now();
        let module = self.source.read(compiler)?;
        self.source.take_shapes(&given);
        let source = &self.source;
        let original = self.inputs.check.then(|| module.clone());
        let for_roofline = (!self.no_roofline).then(|| module.clone());
        let kernel = source.compile(compiler, module, &source.options())?.load()?;
        let compile = start.elapsed();

        let inputs = self.inputs.arrays(given, source, kernel.signature())?;
        if let Some(measurement) = kernel.measure(&inputs).map_err(|error| source.error(error))? {
            if let Some(module) = original {
                source.check(compiler, module, &inputs, &kernel.run(&inputs).map_err(|error| source.error(error))?)?;
            }
            return self.print_measurement(&kernel, compile, &measurement);
        }
        let timing = compiler.context().tasks().during("timing", || kernel.time(&inputs, BUDGET));
        let Timing { median, fastest, calls, outputs, .. } = timing.map_err(|error| source.error(error))?;
        original.map_or(Ok(()), |module| source.check(compiler, module, &inputs, &outputs))?;

        let (signature, options) = (kernel.signature(), source.options());
        let roofline = for_roofline.map(|module| {
            let roofline = compiler
                .context()
                .tasks()
                .during("measuring the roofline", || Roofline::measure(compiler, &options))?;
            roofline.floor(compiler, module, &options, signature).map(|floor| (roofline, floor))
        });
        let roofline = roofline.transpose()?;
        if self.json {
            let mut report = serde_json::json!({
                "signature": signature.to_string(),
                "compile_seconds": compile.as_secs_f64(),
                "median_seconds": median.as_secs_f64(),
                "min_seconds": fastest.as_secs_f64(),
                "calls": calls,
                "checked": self.inputs.check,
            });
            if let Some((roofline, floor)) = &roofline {
                report["roofline"] = serde_json::json!({
                    "peak_flops_per_second": roofline.flops_per_second,
                    "bytes_per_second": roofline.bytes_per_second,
                    "flops": floor.flops,
                    "bytes": floor.bytes,
                    "bound": floor.bound,
                    "share": floor.seconds / median.as_secs_f64(),
                });
            }
            return crate::print(&format!("{report}\n"));
        }
        let checked = if self.inputs.check { "check    matches the reference\n" } else { "" };
        let share = roofline.map_or(String::new(), |(roofline, floor)| {
            let [flops, bytes, share] = [floor.flops / 1e9, floor.bytes / 1e9, floor.seconds * 100.0].map(|x| x / median.as_secs_f64());
            format!(
                "machine  {roofline}\nreaches  {flops:.1} GFLOP/s and {bytes:.1} GB/s: {share:.0}% of the roofline, bound by {}\n",
                floor.bound
            )
        });
        crate::print(&format!(
            "kernel   {signature}\ncompile  {compile:.0?}\n{checked}run      {median:.1?} (median of {calls} calls; fastest {fastest:.1?})\n{share}"
        ))
    }
}
