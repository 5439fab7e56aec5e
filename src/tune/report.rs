//! What tuning found: as a file of schedules, as a table, and as JSON.

use std::fmt;
use std::time::Duration;

use itertools::Itertools;
use ropt_passes::tuning::{Candidate, TunableKernel};
use serde_json::{Map, Value, json};

use super::file::entry_to_toml;
use super::{Tuned, Tuning};

impl Tuning {
    /// The file that [`Options::schedules`](crate::Options::schedules) applies.
    ///
    /// A kernel for which the cost model's choice stands has its entry in a comment, as a start for editing by hand.
    pub fn to_toml(&self) -> String {
        let title = comment(&format!("Schedules for {}, from `ropt tune`. Apply them with --schedules.", self.file));
        let mut text = title + &self.machine.to_toml();
        for tuned in &self.kernels {
            let Tuned { number, kernel, seconds, trials, winner } = tuned;
            let [before, after] = [*seconds, seconds * tuned.best_ratio()].map(duration);
            text += &format!("\n{}", comment(&format!("Kernel {number}: {}", describe(kernel))));
            text += &match winner {
                Some(winner) => comment(&format!("{after} in place of {before}.")) + &entry(kernel, &trials[*winner].0),
                None => {
                    let entry = entry(kernel, &kernel.current);
                    let kept = if kernel.has_default_schedule() { entry.lines().map(comment).collect() } else { entry };
                    comment(&format!("{before}. Of {} other schedules, none was clearly faster.", trials.len())) + &kept
                }
            };
        }
        // These had their schedules from an earlier file, or from edited IR.
        for kernel in self.others.iter().filter(|kernel| !kernel.has_default_schedule()) {
            let note = comment(&format!("Not timed, and kept as it was given: {}", describe(kernel)));
            text += &format!("\n{note}{}", entry(kernel, &kernel.current));
        }
        text
    }

    /// Every measurement beside the cost model's estimate, as one JSON object. `docs/tuning.md` lists its fields.
    pub fn to_json(&self) -> String {
        let kernel = |Tuned { number, kernel, seconds, trials, winner }: &Tuned| {
            let candidate = |(candidate, ratio): (&Candidate, f64)| {
                let by_weight = kernel.cycles_by_weight(candidate).into_iter();
                json!({
                    "schedule": entry_to_toml(&candidate.entry()),
                    "seconds": seconds * ratio,
                    "cycles": candidate.cycles,
                    "cycles_by_weight": by_weight.map(|(name, cycles)| (name.into(), cycles.into())).collect::<Map<_, _>>(),
                })
            };
            let all = [(&kernel.current, 1.0)].into_iter().chain(trials.iter().map(|(trial, ratio)| (trial, *ratio)));
            json!({
                "number": number,
                "hash": kernel.fingerprint(),
                "line": kernel.location().line,
                "result": kernel.result(),
                "uses": kernel.uses,
                "candidates": all.map(candidate).collect::<Value>(),
                "chosen": winner.map_or(0, |winner| winner + 1),
            })
        };
        let weights = self.machine.weights.entries().into_iter().map(|(name, value)| (name.into(), value.into()));
        let report = json!({
            "processor": self.machine.processor,
            "threads": self.machine.threads,
            "weights": weights.collect::<Map<_, _>>(),
            "kernels": self.kernels.iter().map(kernel).collect::<Value>(),
            "kernels_not_timed": self.others.len(),
        });
        format!("{report}\n")
    }
}

impl fmt::Display for Tuning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.kernels.is_empty() {
            return writeln!(f, "The program has no kernel that can be tuned.");
        }
        writeln!(f, "kernel  uses     before      after  speedup  tried  result")?;
        for tuned @ Tuned { number, kernel, seconds, trials, .. } in &self.kernels {
            let [before, after] = [*seconds, seconds * tuned.best_ratio()].map(duration);
            let (uses, speedup, tried) = (kernel.uses, 1.0 / tuned.best_ratio(), trials.len());
            writeln!(f, "{number:6} {uses:5} {before:>10} {after:>10} {speedup:8.2} {tried:6}  {}", describe(kernel))?;
        }
        let before: f64 = self.kernels.iter().map(Tuned::total_seconds).sum();
        let after: f64 = self.kernels.iter().map(|tuned| tuned.total_seconds() * tuned.best_ratio()).sum();
        writeln!(f, "{:12} {:>10} {:>10} {:8.2}", "   all", duration(before), duration(after), before / after)?;
        match self.others.len() {
            0 => Ok(()),
            others => writeln!(f, "Not timed: {others} of {} kernels.", others + self.kernels.len()),
        }
    }
}

fn entry(kernel: &TunableKernel, candidate: &Candidate) -> String {
    format!("[kernel.{}]\n{}", kernel.fingerprint(), entry_to_toml(&candidate.entry()))
}

fn describe(kernel: &TunableKernel) -> String {
    match kernel.location() {
        location if location.line == 0 => kernel.result(),
        location => format!("{} at {}:{}", kernel.result(), location.file, location.line),
    }
}

/// One line of comment. A file's name may have a line break in it, which must not end the comment.
fn comment(text: &str) -> String {
    let escape = |letter: char| if letter.is_control() { letter.escape_default().to_string() } else { letter.into() };
    format!("# {}\n", text.chars().map(escape).format(""))
}

fn duration(seconds: f64) -> String {
    format!("{:.1?}", Duration::from_secs_f64(seconds))
}
