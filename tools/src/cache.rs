//! `ropt cache`.

use clap::Args;
use ropt::{Cache, Error, Result};

#[derive(Args)]
pub struct Command {
    /// Remove all entries
    #[arg(long)]
    clear: bool,
}

impl Command {
    pub fn execute(self) -> Result<()> {
        let cache = Cache::of_user().ok_or_else(|| Error::new("there is no home folder; set ROPT_CACHE_DIR"))?;
        if self.clear {
            cache.clear()?;
        }
        let ((entries, bytes), folder) = (cache.usage(), cache.folder().display());
        let [used, limit] = [bytes, cache.limit].map(|bytes| bytes as f64 / f64::from(1 << 20));
        crate::print(&format!("{folder}: {entries} entries, {used:.1} of at most {limit:.0} MiB\n"))
    }
}
