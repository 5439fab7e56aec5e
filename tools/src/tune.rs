//! `ropt tune`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use ropt::ir::Location;
use ropt::{Compiler, Result, Tuning, TuningLimits};

use crate::Source;

const MAX_SECONDS: f64 = 7.0 * 24.0 * 3600.0;

#[derive(Args)]
pub struct Tune {
    #[command(flatten)]
    pub source: Source,
    /// How long to search
    #[arg(long, value_name = "N", default_value_t = TuningLimits::default().time.as_secs_f64(), value_parser = seconds)]
    seconds: f64,
    /// The most schedules to try for each kernel, beside the default
    #[arg(long, value_name = "N", default_value_t = TuningLimits::default().candidates as u16)]
    candidates: u16,
    /// Where to write the schedules [default: FILE's name with .schedules.toml]
    #[arg(short, long)]
    output: Option<PathBuf>,
    /// Print every measurement as one JSON object, in place of the table
    #[arg(long)]
    json: bool,
}

fn seconds(text: &str) -> Result<f64, String> {
    let seconds = text.parse().ok().filter(|&seconds| seconds > 0.0 && seconds <= MAX_SECONDS);
    seconds.ok_or(format!("expected a number above 0, and at most {MAX_SECONDS}"))
}

impl Tune {
    pub fn execute(mut self, compiler: &Compiler) -> Result<()> {
        // A mistake in the output's name should not cost the whole search.
        let output = self.output.take().unwrap_or(self.source.default_output(Some("schedules.toml")));
        ropt::check_outputs(self.source.files(), [&*output])?;
        let folder = output.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
        if output.is_dir() || !folder.is_dir() {
            return Err(
                Location::file(output.display()).error("cannot write it: it must be a file in a folder that exists")
            );
        }
        let is_printed = output == Path::new("-");
        if is_printed && self.json {
            return Err(ropt::Error::new("--json and the schedules cannot both go to standard output"));
        }

        let (module, _) = self.source.read_weights_apart(compiler)?;
        let mut limits = TuningLimits::default();
        (limits.time, limits.candidates) = (Duration::from_secs_f64(self.seconds), self.candidates.into());
        let tuning = Tuning::run(compiler, module, &self.source.options(), &limits);
        self.source.print_diagnostics(compiler);
        let tuning = tuning?;
        ropt::write_files(&[(&output, tuning.to_toml().as_bytes())])?;
        match () {
            () if is_printed || self.source.is_quiet => Ok(()),
            () if self.json => crate::print(&tuning.to_json()),
            () => crate::print(&format!("{tuning}Wrote {}; apply it with --schedules.\n", output.display())),
        }
    }
}
