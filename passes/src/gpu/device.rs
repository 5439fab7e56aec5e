//! What the passes know of a GPU.

use ropt_dialects::gpu::FRAGMENT_SIDE;
use ropt_ir::{AffineExpr, AffineMap, Attr, Interval, Op, Result};

const ATTRIBUTE: &str = "ropt.device";

/// A description of a GPU. It is stored on the module as `ropt.device`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Device {
    /// The threads of a warp, which execute together.
    pub lanes: i64,
    /// The multiprocessors or compute units to tune for.
    pub units: i64,
    /// The shared memory that one block may use.
    pub shared_bytes: i64,
    /// The elements of a factor's fragment in one lane.
    pub factor_elements: i64,
    /// Whether a fragment loads quickly from memory in which its lines, rather than its depths, are side by side.
    pub transposes_fragments: bool,
    /// The row and column of a sum in the matrix, from the lane `d0` and the element `d1` of its fragment.
    pub sum_layout: [AffineExpr; 2],
}

impl Device {
    /// A device with 48 KiB of shared memory that does not transpose fragments.
    pub fn new(lanes: i64, units: i64, factor_elements: i64, sum_layout: [AffineExpr; 2]) -> Self {
        Self { lanes, units, shared_bytes: 48 << 10, factor_elements, transposes_fragments: false, sum_layout }
    }

    /// The device of the module that holds `op`.
    pub fn of(op: Op) -> Result<Self> {
        let missing = || op.root().error(format!("the module has no '{ATTRIBUTE}'; run ropt-gpu-target first"));
        let device = Self::from_attr(&op.root().attr(ATTRIBUTE).ok_or_else(missing)?);
        device.ok_or_else(|| op.root().error(format!("'{ATTRIBUTE}' is incomplete or impossible")))
    }

    fn from_attr(attr: &Attr) -> Option<Self> {
        let count = |name: &str| attr.get(name)?.as_int().filter(|value| (1..=1 << 20).contains(value));
        let Attr::Map(AffineMap { dims: 2, results }) = attr.get("sum_layout")? else { return None };
        let device = Self {
            lanes: count("lanes").filter(|lanes| matches!(lanes, 32 | 64))?,
            units: count("units")?,
            shared_bytes: count("shared_bytes").filter(|&bytes| bytes >= 32 << 10)?,
            factor_elements: count("factor_elements").filter(|count| matches!(count, 4 | 8 | 16))?,
            transposes_fragments: attr.get("transposes_fragments")?.as_int()? != 0,
            sum_layout: results.clone().try_into().ok()?,
        };
        let domain = Interval::of_shape(&[device.lanes, device.sum_elements()]);
        let is_inside = |at: &AffineExpr| at.bounds(&domain) == Interval::below(FRAGMENT_SIDE);
        device.sum_layout.iter().all(is_inside).then_some(device)
    }

    /// Records this device on the module that holds `op`.
    pub fn store(&self, op: Op) {
        let entries = [
            ("lanes", self.lanes.into()),
            ("units", self.units.into()),
            ("shared_bytes", self.shared_bytes.into()),
            ("factor_elements", self.factor_elements.into()),
            ("transposes_fragments", self.transposes_fragments.into()),
            ("sum_layout", Attr::Map(AffineMap { dims: 2, results: self.sum_layout.to_vec() })),
        ];
        op.root().set_attr(ATTRIBUTE, Attr::dict(entries));
    }

    /// The sums in one lane's fragment.
    pub fn sum_elements(&self) -> i64 {
        FRAGMENT_SIDE * FRAGMENT_SIDE / self.lanes
    }

    /// Enough threads to hide the latency of memory on all units.
    pub(super) fn full_threads(&self) -> i64 {
        self.units * 2048
    }
}
