//! Tuning: timing the cost model's best few schedules for a program's slowest kernels.
//!
//! Each kernel is cut out of the program and timed alone. The next candidate always goes to the kernel with the most
//! time per candidate tried so far, so the search can stop at any moment. With a kernel of 9 ms and one of 2 ms, the
//! first gets four candidates before the second gets one.

mod apply;
mod file;
mod race;
mod report;

use std::time::{Duration, Instant};

use itertools::Itertools;
use ropt_ir::{Diagnostic, Error, Location, Module, Pipeline, Result, Severity};
use ropt_passes::tuning::{Candidate, TunableKernel};
use ropt_runtime::Kernel;

pub(crate) use self::apply::ApplySchedules;
use self::file::Machine;
use self::race::Baseline;
use crate::{Compiler, Options};

/// The pass that chooses the schedules. No later one decides anything.
const SCHEDULING_PASS: &str = "ropt-tile";
/// At most this share of the time goes to finding the slowest kernels.
const SURVEY_SHARE: f64 = 0.3;
/// A kernel with less than this share of the program's estimated cycles is not tuned.
const MIN_SHARE_OF_CYCLES: f64 = 0.002;
/// The steps of the progress bar.
const PROGRESS_STEPS: usize = 100;

/// How much tuning may try.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TuningLimits {
    /// Nothing new starts after this long. The slowest kernel's default schedule is timed in any case.
    pub time: Duration,
    /// The most alternatives to try for each kernel.
    pub candidates: usize,
}

impl Default for TuningLimits {
    /// 30 seconds, and 24 candidates.
    fn default() -> Self {
        Self { time: Duration::from_secs(30), candidates: 24 }
    }
}

/// What tuning a program on this machine found. It displays as a table.
pub struct Tuning {
    file: String,
    machine: Machine,
    /// The slowest first.
    kernels: Vec<Tuned>,
    /// The kernels that were not timed.
    others: Vec<TunableKernel>,
}

/// A kernel that was timed.
struct Tuned {
    /// Its number in the assembly and in the report of `ropt explain`.
    number: usize,
    kernel: TunableKernel,
    seconds: f64,
    /// Each candidate that gave the right results, with its time over the default's.
    trials: Vec<(Candidate, f64)>,
    /// A position in `trials`.
    winner: Option<usize>,
}

impl Tuned {
    /// The time of the best schedule over the default's.
    fn best_ratio(&self) -> f64 {
        self.winner.map_or(1.0, |winner| self.trials[winner].1)
    }

    fn total_seconds(&self) -> f64 {
        self.seconds * self.kernel.uses as f64
    }
}

/// A kernel that is being tuned.
struct Contest {
    tuned: Tuned,
    baseline: Baseline,
    /// The kernel alone. It is quicker to copy than the whole program.
    module: Module,
    untried: std::vec::IntoIter<Candidate>,
}

struct Tuner<'a> {
    compiler: &'a Compiler,
    options: &'a Options,
    limits: &'a TuningLimits,
    /// The passes that follow scheduling.
    lowering: Pipeline,
    start: Instant,
}

impl Tuning {
    /// Tunes the kernels of `module`, as `options` compile it. A candidate that fails gets a warning, and is left out.
    pub fn run(compiler: &Compiler, mut module: Module, options: &Options, limits: &TuningLimits) -> Result<Self> {
        let (start, pipeline) = (Instant::now(), compiler.pipeline_for(options)?);
        let file = module.edit(|root| Ok(root.location().file.to_string()))?;
        let refuse = |reason: &str| Location::file(&file).error(format!("cannot tune {reason}"));
        if options.reference || options.simulate {
            return Err(refuse("the reference or a simulation"));
        }
        let takes_no_schedules = || refuse(&format!("for {}, which takes no schedules", options.target));
        let (level_1, lowering) = pipeline.split_at(SCHEDULING_PASS).ok_or_else(takes_no_schedules)?;

        let task = compiler.context().tasks().start(PROGRESS_STEPS);
        let show = |activity: String| {
            let share = start.elapsed().div_duration_f64(limits.time).min(1.0);
            task.at((share * PROGRESS_STEPS as f64) as usize, &activity);
        };
        show("optimising".into());
        level_1.run(&mut module)?;
        let machine = module.edit(|root| {
            let runs_here = ropt_lowering::Machine::of(root)?.check_runs_here();
            runs_here.map_err(|error| refuse("code that does not run on this machine's processor").and(error))?;
            Machine::of(root)
        })?;
        let tuner = Tuner { compiler, options, limits, lowering, start };
        let (mut contests, others) = tuner.survey(&module, &show)?;
        while let Some(contest) = next_contest(&mut contests).filter(|_| start.elapsed() < limits.time) {
            compiler.context().tasks().go_on()?;
            let Tuned { number, trials, .. } = &contest.tuned;
            let gain = 1.0 / contest.tuned.best_ratio();
            show(format!("kernel {number}: candidate {}, best speedup {gain:.2}", trials.len() + 1));
            tuner.try_next(contest);
        }
        let mut kernels = contests.into_iter().map(|contest| contest.tuned).collect_vec();
        kernels.sort_by(|a, b| b.total_seconds().total_cmp(&a.total_seconds()));
        Ok(Self { file, machine, kernels, others })
    }
}

fn next_contest(contests: &mut [Contest]) -> Option<&mut Contest> {
    let claim = |Contest { tuned, .. }: &Contest| tuned.total_seconds() / (tuned.trials.len() + 1) as f64;
    contests.iter_mut().filter(|contest| contest.untried.len() > 0).max_by(|a, b| claim(a).total_cmp(&claim(b)))
}

impl Tuner<'_> {
    /// Times the kernels that the cost model expects to be slowest. Also returns the others.
    fn survey(&self, program: &Module, show: &dyn Fn(String)) -> Result<(Vec<Contest>, Vec<TunableKernel>)> {
        let (kernels, mut contests, mut others) = (TunableKernel::all(program)?, Vec::<Contest>::new(), Vec::new());
        let cycles = |kernel: &TunableKernel| kernel.current.cycles * kernel.uses as f64;
        let least = MIN_SHARE_OF_CYCLES * kernels.iter().map(cycles).sum::<f64>();
        for (number, kernel) in kernels.into_iter().enumerate().sorted_by(|a, b| cycles(&b.1).total_cmp(&cycles(&a.1)))
        {
            let is_late = self.start.elapsed() > self.limits.time.mul_f64(SURVEY_SHARE);
            if !contests.is_empty() && (is_late || cycles(&kernel) < least) {
                others.push(kernel);
                continue;
            }
            show(format!("kernel {number}: the default schedule"));
            let module = kernel.alone(contests.first().map_or(program, |first| &first.module), &kernel.current)?;
            match Baseline::new(self.load(module.clone())?, kernel.has_lookups()) {
                Ok(baseline) => {
                    let untried = kernel.alternatives(self.limits.candidates).into_iter();
                    let tuned = Tuned { number, kernel, seconds: baseline.seconds, trials: Vec::new(), winner: None };
                    contests.push(Contest { tuned, baseline, module, untried });
                }
                Err(error) => {
                    self.warn(
                        &kernel,
                        format!("kernel {number} is not tuned, since it fails on random inputs: {error}"),
                    );
                    others.push(kernel);
                }
            }
        }
        Ok((contests, others))
    }

    fn try_next(&self, Contest { tuned, baseline, module, untried }: &mut Contest) {
        let Some(candidate) = untried.next() else { return };
        let raced = tuned.kernel.alone(module, &candidate).and_then(|module| {
            let kernel = self.load(module)?;
            baseline.check(&kernel, self.options.strict_math).map_err(Error::new)?;
            let deadline = self.start + self.limits.time;
            baseline.race(&kernel, tuned.best_ratio(), deadline).map_err(Error::new)
        });
        match raced {
            Ok(outcome) => {
                tuned.winner = if outcome.wins { Some(tuned.trials.len()) } else { tuned.winner };
                tuned.trials.push((candidate, outcome.ratio));
            }
            Err(error) => {
                let reason = error.diagnostics().iter().map(|diagnostic| &diagnostic.message).join("; ");
                self.warn(&tuned.kernel, format!("a candidate for kernel {} is left out: {reason}", tuned.number));
            }
        }
    }

    fn load(&self, mut module: Module) -> Result<Kernel> {
        self.compiler.context().quietly(|| {
            self.compiler.pipeline("ropt-select-entry,symbol-dce")?.run(&mut module)?;
            self.compiler.compile_by(&self.lowering, module, self.options)?.load()
        })
    }

    fn warn(&self, kernel: &TunableKernel, message: String) {
        self.compiler.context().report(Diagnostic::new(Severity::Warning, kernel.location().clone(), message));
    }
}
