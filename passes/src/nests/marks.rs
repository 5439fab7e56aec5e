//! What the scheduler records on a loop, for `ropt-vectorize-loops` to carry out.

use ropt_dialects::ropt::INDEPENDENT;
use ropt_ir::{Attr, Op};

use super::Refusal;

const REDUCES: &str = "ropt.reduces";
const THREADS: &str = "ropt.threads";
const LANES: &str = "ropt.lanes";
const COPIES: &str = "ropt.copies";
const MAX_LANES: i64 = 256;
const MAX_COPIES: i64 = 16;

/// How the iterations of a loop depend on each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Carries {
    Nothing,
    /// Only updates such as `x += ...`, each of an element that is the same in all iterations.
    Reductions,
    Anything,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Marks {
    pub carries: Carries,
    /// Whether threads share the iterations.
    pub threads: bool,
    /// This many consecutive iterations are the lanes of a vector.
    pub lanes: i64,
    /// This many vectors, or scalars, run side by side: the loop is unrolled, and the copies of its inner loops are fused.
    pub copies: i64,
}

impl Marks {
    pub const NONE: Self = Self { carries: Carries::Anything, threads: false, lanes: 1, copies: 1 };

    /// The number of iterations that run in lockstep.
    pub fn width(self) -> i64 {
        self.lanes * self.copies
    }

    /// Whether an op asks for threads, vectors or unrolling.
    pub fn are_on(op: Op) -> bool {
        [THREADS, LANES, COPIES].iter().any(|name| op.attr(name).is_some())
    }

    pub fn of(op: Op) -> Result<Self, Refusal> {
        let count = |name: &str, most: i64| {
            let given = op.attr(name).map_or(Some(1), |attr| attr.as_int().filter(|count| (1..=most).contains(count)));
            given.ok_or_else(|| Refusal::new(format!("'{name}' must be a number from 1 to {most}")))
        };
        let carries = match [INDEPENDENT, REDUCES].map(|name| op.attr(name).is_some()) {
            [true, _] => Carries::Nothing,
            [false, true] => Carries::Reductions,
            [false, false] => Carries::Anything,
        };
        let threads = op.attr(THREADS).is_some() && carries == Carries::Nothing;
        Ok(Self { carries, threads, lanes: count(LANES, MAX_LANES)?, copies: count(COPIES, MAX_COPIES)? })
    }

    pub fn store(self, op: Op) {
        let flags = [
            (INDEPENDENT, self.carries == Carries::Nothing),
            (REDUCES, self.carries == Carries::Reductions),
            (THREADS, self.threads),
        ];
        flags.iter().filter(|(_, holds)| *holds).for_each(|(name, _)| op.set_attr(name, Attr::Unit));
        let counts = [(LANES, self.lanes), (COPIES, self.copies)];
        counts.iter().filter(|(_, count)| *count > 1).for_each(|(name, count)| op.set_attr(name, *count));
    }
}
