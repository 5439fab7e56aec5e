//! Fuzzers. Each is seeded and short here. For a long run, set `ROPT_FUZZ_SECONDS`, and `ROPT_FUZZ_SEED` for new cases.
//! With `ROPT_FUZZ_KEEP_GOING=1`, the differential ones print each case that fails, and do not stop to shrink it.

mod bounds;
mod choices;
mod differential;
mod edits;
mod fixed_point;
mod generator;
mod nests;
mod ops;
mod parsers;
mod regressions;
mod sizes;

use std::io::Write;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

/// Longer than a case takes even if it runs out of time and is then shrunk.
const CASE_LIMIT: Duration = Duration::from_secs(15 * 60);

fn variable(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|value| value.parse().expect("a number"))
}

/// The seeds to try: `count` of them, or as many as fit in the time asked for.
fn seeds(count: usize) -> impl Iterator<Item = u64> {
    let deadline = variable("ROPT_FUZZ_SECONDS").map(|seconds| Instant::now() + Duration::from_secs(seconds));
    let first = variable("ROPT_FUZZ_SEED").unwrap_or(0);
    let watchdog = watchdog(first);
    (first..).take_while(move |&seed| {
        watchdog.send(seed).expect("the watchdog outlives its sender");
        let goes_on = deadline.map_or(seed - first < count as u64, |deadline| Instant::now() < deadline);
        if !goes_on {
            eprintln!("{} cases passed", seed - first);
        }
        goes_on
    })
}

/// Ends the process and names the seed if no new one is sent within [`CASE_LIMIT`], since nothing else can stop a pass
/// or an emulator that hangs.
fn watchdog(mut seed: u64) -> Sender<u64> {
    let (sender, receiver) = mpsc::channel();
    let test = std::thread::current().name().unwrap_or("a fuzzer").to_owned();
    std::thread::spawn(move || {
        loop {
            match receiver.recv_timeout(CASE_LIMIT) {
                Ok(next) => seed = next,
                Err(RecvTimeoutError::Disconnected) => return,
                Err(RecvTimeoutError::Timeout) => {
                    // The test harness would capture `eprintln!`, and lose it at the exit.
                    writeln!(std::io::stderr(), "{test} hangs on seed {seed}").ok();
                    std::process::exit(1);
                }
            }
        }
    });
    sender
}
