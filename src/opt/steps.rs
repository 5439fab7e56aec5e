//! Running a pipeline, with whatever the user asked to see between its passes.

use std::time::{Duration, Instant};

use itertools::Itertools;
use ropt_ir::{Module, Pipeline, Result, Step};

use super::check_each::CheckEach;
use super::{Args, Log, Tool, reproducer};

pub(super) struct Runner<'a> {
    tool: &'a Tool<'a>,
    args: &'a Args,
    log: Log<'a>,
    times: Vec<(String, Duration)>,
    statistics: Vec<String>,
}

impl<'a> Runner<'a> {
    pub fn new(tool: &'a Tool<'a>, log: Log<'a>) -> Self {
        Self { tool, args: tool.args, log, times: Vec::new(), statistics: Vec::new() }
    }

    /// From source text to the bytes to write.
    pub fn run(mut self, pipeline: &Pipeline, name: &str, source: &[u8]) -> Result<Vec<u8>> {
        let (args, compiler) = (self.args, &self.tool.compiler);
        // With threads on, the parser would take a lock for each location and type.
        compiler.context().enable_threads(false);
        let mut module = self.timed("(parse)", || compiler.parse(name, source))?;
        compiler.context().enable_threads(!args.mlir_disable_threading);
        if self.watches_passes() {
            let mut check = args.check_each.then(|| CheckEach::new(self.tool, &module, self.log)).transpose()?;
            for step in pipeline.steps() {
                let before = args.check_each.then(|| module.clone());
                self.step(step, &mut module)?;
                check
                    .iter_mut()
                    .zip(&before)
                    .try_for_each(|(check, before)| check.after(step, before, &module, self.log))?;
            }
            check.map_or(Ok(()), |check| check.finish(self.log))?;
        } else {
            pipeline.run(&mut module)?;
        }
        let output = self.timed("(print)", || match args.emit_bytecode {
            true => module.to_bytecode(),
            false => (module.print(args.print_options()) + "\n").into_bytes(),
        });
        self.report();
        Ok(output)
    }

    /// If nothing looks between them, upstream passes can share one pass manager and its analyses.
    fn watches_passes(&self) -> bool {
        let args = self.args;
        let prints_all =
            args.mlir_print_ir_before_all || args.mlir_print_ir_after_all || args.mlir_print_ir_after_change;
        let prints_some = !args.mlir_print_ir_before.is_empty() || !args.mlir_print_ir_after.is_empty();
        prints_all
            || prints_some
            || args.check_each
            || args.reproducer.is_some()
            || args.mlir_timing
            || args.mlir_pass_statistics
    }

    fn step(&mut self, step: &Step, module: &mut Module) -> Result<()> {
        let (args, name) = (self.args, step.name().to_owned());
        if args.mlir_print_ir_before_all || args.mlir_print_ir_before.contains(&name) {
            self.dump("Before", &name, module);
        }
        let unchanged = args.mlir_print_ir_after_change.then(|| module.to_string());
        let ops_before = args.mlir_pass_statistics.then(|| count_ops(module));

        let pending =
            args.reproducer.as_ref().map(|path| reproducer::Pending::write(path, args, step, module)).transpose()?;
        let outcome = self.timed(&name, || step.run(module));
        pending.map_or(outcome.clone(), |pending| pending.settle(outcome))?;

        if let Some(before) = ops_before {
            let counters = module.context().take_statistics().into_iter().sorted();
            let counters = counters.map(|(counter, count)| format!("\n  (S) {count:>6} {counter}")).join("");
            self.statistics.push(format!("{name}: {before} ops before, {} after{counters}", count_ops(module)));
        }
        let is_chosen = match &args.mlir_print_ir_after[..] {
            [] => args.mlir_print_ir_after_all || args.mlir_print_ir_after_change,
            names => args.mlir_print_ir_after_all || names.contains(&name),
        };
        if is_chosen && unchanged.is_none_or(|before| before != module.to_string()) {
            self.dump("After", &name, module);
        }
        Ok(())
    }

    fn dump(&mut self, when: &str, pass: &str, module: &Module) {
        (self.log)(&format!(
            "// -----// IR Dump {when} {pass} //----- //\n{}",
            module.print(self.args.print_options())
        ));
    }

    fn timed<T>(&mut self, name: &str, work: impl FnOnce() -> T) -> T {
        let (start, result) = (Instant::now(), work());
        self.times.push((name.to_owned(), start.elapsed()));
        result
    }

    fn report(&mut self) {
        if self.args.mlir_pass_statistics {
            (self.log)(&format!("Pass statistics report\n{}", self.statistics.join("\n")));
        }
        if self.args.mlir_timing {
            let total: Duration = self.times.iter().map(|(_, time)| *time).sum();
            let rows = self.times.iter().map(|(name, time)| (name.as_str(), *time)).chain([("Total", total)]);
            let row = |(name, time): (&str, Duration)| {
                format!("{:10.4} s ({:5.1}%)  {name}", time.as_secs_f64(), 100.0 * time.div_duration_f64(total))
            };
            (self.log)(&format!("Execution time report\n{}", rows.map(row).join("\n")));
        }
    }
}

fn count_ops(module: &mut Module) -> usize {
    module.edit(|root| Ok(root.walk().len())).unwrap_or_default()
}
