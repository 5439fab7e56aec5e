//! The remark on a scheduled nest: what was done, and which dependences were in the way.

use std::collections::BTreeSet;
use std::fmt;

use indexmap::IndexSet;
use itertools::Itertools;

use super::group::Group;
use crate::nests::dependences::Dependence;
use crate::nests::model::Nest;

/// More would bury the first, which concerns the outermost loop.
const MAX_OBSTACLES: usize = 2;

/// Something that was done to a nest, in the order in which a remark lists them.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) enum Step {
    Split,
    Fused,
    Interchanged,
    Tiled { sizes: Vec<i64>, is_skewed: bool, has_time: bool },
    Wavefronts,
    Threads,
    Grid,
    SkewedRows,
    Vectorized,
    RegisterTiled,
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Split => "split at a pivot",
            Self::Fused => "fused",
            Self::Interchanged => "interchanged",
            Self::Tiled { sizes, is_skewed, has_time } => {
                let (skewed, time) =
                    (if *is_skewed { "skewed and " } else { "" }, if *has_time { " in time and space" } else { "" });
                return write!(f, "{skewed}tiled {}{time}", sizes.iter().format("x"));
            }
            Self::Wavefronts => "run in wavefronts",
            Self::Threads => "shared among threads",
            Self::Grid => "mapped to a grid of threads",
            Self::SkewedRows => "skewed to run several rows at once",
            Self::Vectorized => "vectorised",
            Self::RegisterTiled => "tiled for registers",
        })
    }
}

#[derive(Default)]
pub(super) struct Remark {
    pub done: BTreeSet<Step>,
    obstacles: IndexSet<String>,
}

impl Remark {
    /// Records that a dependence keeps `what`, as in "keeps an outer loop sequential".
    pub fn add_obstacle(&mut self, nest: &Nest, group: &Group, dependence: &Dependence, what: &str) {
        let [from, to] = [dependence.source, dependence.target].map(|end| group.members[end].statement.location.line);
        let (kind, array) = (format!("{:?}", dependence.kind).to_lowercase(), &nest.arrays[dependence.array].name);
        let lines = if from == to { String::new() } else { format!(" from line {from} to line {to}") };
        self.obstacles.insert(format!("the {kind} dependence on {array}{lines} keeps {what}"));
    }
}

impl fmt::Display for Remark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let done = if self.done.is_empty() { "kept in its order".into() } else { self.done.iter().join(", ") };
        write!(
            f,
            "this loop nest is {}",
            [&done].into_iter().chain(self.obstacles.iter().take(MAX_OBSTACLES)).format("; ")
        )
    }
}
