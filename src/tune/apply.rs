//! The pass behind `--schedules`.

use std::collections::HashSet;

use itertools::Itertools;
use ropt_ir::{Configurable, Diagnostic, Error, Location, Op, Options, Pass, Result, Severity};
use ropt_passes::tuning::apply_schedules;

use super::file::{Machine, ScheduleFile};

#[derive(Default)]
pub(crate) struct ApplySchedules {
    file: Option<String>,
}

impl Configurable for ApplySchedules {
    const NAME: &'static str = "ropt-apply-schedules";
    const SUMMARY: &'static str = "Gives each group the schedule that a file from `ropt tune` has for its kernel. It leaves the other groups to `ropt-tile`.";

    fn options(&mut self, options: &mut Options) {
        options.add("file", &mut self.file, "The file of schedules.");
    }
}

impl Pass for ApplySchedules {
    fn run(&self, root: Op) -> Result<()> {
        let name = self.file.as_ref().ok_or_else(|| Error::new(format!("'{}' needs a 'file'", Self::NAME)))?;
        let file = ScheduleFile::parse(name, &crate::read_file(name.as_ref())?)?;
        let mut in_program = HashSet::new();
        apply_schedules(root, |fingerprint| {
            in_program.insert(fingerprint.to_owned());
            file.entries.get(fingerprint)
        })?;

        let warn = |location: &Location, message: String| {
            root.context().report(Diagnostic::new(Severity::Warning, location.clone(), message));
        };
        let Machine { processor, threads, .. } = Machine::of(root)?;
        if let Some((tuned, location)) = file.processor.as_ref().filter(|(tuned, _)| *tuned != processor) {
            warn(location, format!("these schedules were tuned for {tuned}, and may be slow on {processor}"));
        }
        if let Some((tuned, location)) = file.threads.as_ref().filter(|(tuned, _)| *tuned != threads) {
            warn(
                location,
                format!("these schedules were tuned with --threads {tuned}, and may be slow with {threads}"),
            );
        }
        let stale = file.entries.iter().filter(|(fingerprint, _)| !in_program.contains(*fingerprint));
        for location in stale.map(|(_, entry)| &entry.tiling.1).sorted() {
            warn(location, "no kernel has this hash, so the entry is not used; tune the program again".into());
        }
        Ok(())
    }
}
