//! Random choices that are recorded, so that a failing case shrinks by making its record smaller.

use std::time::{Duration, Instant};

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

pub struct Choices {
    pub record: Vec<usize>,
    used: usize,
    /// Without it, every choice past the record is the first.
    rng: Option<ChaCha8Rng>,
}

impl Choices {
    pub fn seeded(seed: u64) -> Self {
        Self { record: Vec::new(), used: 0, rng: Some(ChaCha8Rng::seed_from_u64(seed)) }
    }

    pub fn replay(record: &[usize]) -> Self {
        Self { record: record.to_vec(), used: 0, rng: None }
    }

    /// A number below `count`. Put the simplest case at 0.
    pub fn below(&mut self, count: usize) -> usize {
        if self.used == self.record.len() {
            self.record.push(self.rng.as_mut().map_or(0, |rng| rng.random_range(0..count)));
        }
        self.used += 1;
        self.record[self.used - 1].min(count - 1)
    }

    pub fn between(&mut self, min: i64, max: i64) -> i64 {
        min + self.below((max - min + 1) as usize) as i64
    }

    pub fn pick<T: Clone>(&mut self, items: &[T]) -> T {
        items[self.below(items.len())].clone()
    }

    pub fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == count - 1
    }

    pub fn permutation(&mut self, length: usize) -> Vec<usize> {
        let mut rest: Vec<usize> = (0..length).collect();
        (0..length).map(|_| rest.remove(self.below(rest.len()))).collect()
    }
}

/// A smaller record for which `fails` still holds.
pub fn shrink(mut record: Vec<usize>, mut fails: impl FnMut(&[usize]) -> bool) -> Vec<usize> {
    const MAX_TRIALS: usize = 400;
    // If the failure is a timeout, each trial that keeps it takes minutes, and all of them would take hours.
    let deadline = Instant::now() + Duration::from_secs(5 * 60);
    let mut trials = 0;
    let mut accept = |record: &mut Vec<usize>, trial: Vec<usize>| {
        trials += usize::from(trial != *record);
        let is_better = trial != *record && trials <= MAX_TRIALS && Instant::now() < deadline && fails(&trial);
        if is_better {
            *record = trial;
        }
        is_better
    };
    for length in [32, 8, 2] {
        for start in (0..record.len()).step_by(length).rev() {
            let trial = [&record[..start.min(record.len())], &record[(start + length).min(record.len())..]].concat();
            accept(&mut record, trial);
        }
    }
    for position in 0..record.len() {
        for smaller in [0, record[position] / 2, record[position].saturating_sub(1)] {
            let mut trial = record.clone();
            trial[position] = smaller;
            if accept(&mut record, trial) {
                break;
            }
        }
    }
    record
}

#[test]
fn shrinking_keeps_only_what_the_failure_needs() {
    let record = shrink((0..40).collect(), |record| record.contains(&17));
    assert_eq!(record.into_iter().filter(|&choice| choice != 0).collect::<Vec<_>>(), [17]);
}
