//! Fuzzers. Each is seeded and short here. For a long run, set `ROPT_FUZZ_SECONDS`, and `ROPT_FUZZ_SEED` for new cases.

mod bounds;
mod choices;
mod differential;
mod edits;
mod fixed_point;
mod generator;
mod ops;
mod parsers;

use std::time::{Duration, Instant};

fn variable(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|value| value.parse().expect("a number"))
}

/// The seeds to try: `count` of them, or as many as fit in the time asked for.
fn seeds(count: usize) -> impl Iterator<Item = u64> {
    let deadline = variable("ROPT_FUZZ_SECONDS").map(|seconds| Instant::now() + Duration::from_secs(seconds));
    let first = variable("ROPT_FUZZ_SEED").unwrap_or(0);
    (first..).take_while(move |&seed| {
        let goes_on = deadline.map_or(seed - first < count as u64, |deadline| Instant::now() < deadline);
        if !goes_on {
            eprintln!("{} cases passed", seed - first);
        }
        goes_on
    })
}
