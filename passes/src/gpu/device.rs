//! What the passes know of a GPU.

use itertools::Itertools;
use ropt_dialects::gpu::FRAGMENT_SIDE;
use ropt_ir::{AffineExpr, AffineMap, Attr, Interval, Op, Result, Scalar};

const ATTRIBUTE: &str = "ropt.device";
/// The usual [`Device::unit_shared_bytes`].
const UNIT_SHARED_BYTES: i64 = 128 << 10;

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
    /// The shared memory of all blocks that run on a unit at once.
    pub unit_shared_bytes: i64,
    /// The elements of a factor's fragment in one lane, for a depth of 16.
    pub factor_elements: i64,
    /// The depth of a fragment of 16-bit floats, and of one of signed bytes. It is 0 if the matrix unit lacks the type.
    pub fragment_depths: [i64; 2],
    /// Whether it copies from global to shared memory while the threads go on.
    pub copies_asynchronously: bool,
    /// Whether a fragment loads quickly from memory in which its lines, rather than its depths, are side by side.
    pub transposes_fragments: bool,
    /// The row and column of a sum in the matrix, from the lane `d0` and the element `d1` of its fragment.
    pub sum_layout: [AffineExpr; 2],
    /// How sums of 16-bit floats become a factor of the next multiply. Without it, attention is not fused on the matrix unit.
    pub sums_as_factor: Option<SumsAsFactor>,
}

/// How a lane makes a factor's fragment of its own sums, by lining up as many fragments of them as the depth needs.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SumsAsFactor {
    /// The factor that they make. The rows of the sums are its lines if this is 0, and their columns if it is 1.
    pub factor: usize,
    /// The depth at which a sum lands, from its other coordinate `d0`.
    pub depth: AffineExpr,
}

impl SumsAsFactor {
    /// From its fields.
    pub fn new(factor: usize, depth: AffineExpr) -> Self {
        Self { factor, depth }
    }

    fn from_attr(attr: &Attr, depth: i64) -> Option<Self> {
        let Attr::Map(AffineMap { dims: 1, results }) = attr.get("depth")? else { return None };
        let (factor @ (0 | 1), [order]) = (attr.get("factor")?.as_int()?, &results[..]) else { return None };
        let is_permutation = !order.is_open() && (0..depth).map(|at| order.evaluate(&[at])).sorted().eq(0..depth);
        is_permutation.then(|| Self::new(factor as usize, order.clone()))
    }

    fn to_attr(&self) -> Attr {
        let depth = Attr::Map(AffineMap { dims: 1, results: vec![self.depth.clone()] });
        Attr::dict([("depth", depth), ("factor", (self.factor as i64).into())])
    }
}

impl Device {
    /// A device with 48 KiB of shared memory, whose matrix unit takes 16-bit floats and does not transpose fragments.
    pub fn new(lanes: i64, units: i64, factor_elements: i64, sum_layout: [AffineExpr; 2]) -> Self {
        Self {
            lanes,
            units,
            shared_bytes: 48 << 10,
            unit_shared_bytes: UNIT_SHARED_BYTES,
            factor_elements,
            fragment_depths: [FRAGMENT_SIDE, 0],
            copies_asynchronously: false,
            transposes_fragments: false,
            sum_layout,
            sums_as_factor: None,
        }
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
        let depths = attr.get("fragment_depths").map_or(Some(vec![FRAGMENT_SIDE, 0]), Attr::as_ints);
        let mut device = Self {
            fragment_depths: depths?
                .try_into()
                .ok()
                .filter(|depths: &[i64; 2]| matches!(depths, [0 | 16 | 32, 0 | 16 | 32 | 64]))?,
            copies_asynchronously: attr.get("copies_asynchronously").map_or(Some(0), Attr::as_int)? != 0,
            lanes: count("lanes").filter(|lanes| matches!(lanes, 32 | 64))?,
            units: count("units")?,
            shared_bytes: count("shared_bytes").filter(|&bytes| bytes >= 32 << 10)?,
            unit_shared_bytes: attr.get("unit_shared_bytes").map_or(Some(UNIT_SHARED_BYTES), Attr::as_int)?,
            factor_elements: count("factor_elements").filter(|count| matches!(count, 4 | 8 | 16))?,
            transposes_fragments: attr.get("transposes_fragments")?.as_int()? != 0,
            sum_layout: results.clone().try_into().ok()?,
            sums_as_factor: None,
        };
        if let Some(attr) = attr.get("sums_as_factor") {
            device.sums_as_factor = Some(SumsAsFactor::from_attr(attr, device.fragment_depths[0])?);
        }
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
            ("unit_shared_bytes", self.unit_shared_bytes.into()),
            ("factor_elements", self.factor_elements.into()),
            ("fragment_depths", Attr::from_iter(self.fragment_depths)),
            ("copies_asynchronously", self.copies_asynchronously.into()),
            ("transposes_fragments", self.transposes_fragments.into()),
            ("sum_layout", Attr::Map(AffineMap { dims: 2, results: self.sum_layout.to_vec() })),
        ];
        let optional = self.sums_as_factor.as_ref().map(|it| ("sums_as_factor", it.to_attr()));
        op.root().set_attr(ATTRIBUTE, Attr::dict(entries.into_iter().chain(optional)));
    }

    /// The depth of a factor's fragment and its elements in one lane, if the matrix unit takes this type. `i16` holds `bf16`.
    pub fn fragment(&self, element: Scalar) -> Option<(i64, i64)> {
        let depth = match element {
            Scalar::F16 | Scalar::BF16 | Scalar::I16 => self.fragment_depths[0],
            Scalar::I8 => self.fragment_depths[1],
            _ => 0,
        };
        (depth > 0).then_some((depth, self.factor_elements * depth / FRAGMENT_SIDE))
    }

    /// The sums in one lane's fragment.
    pub fn sum_elements(&self) -> i64 {
        FRAGMENT_SIDE * FRAGMENT_SIDE / self.lanes
    }

    /// Whether a factor's fragment takes as many registers as one of sums, or more.
    pub(super) fn has_large_fragments(&self) -> bool {
        self.factor_elements >= 2 * self.sum_elements()
    }

    /// Enough threads to hide the latency of memory on all units.
    pub(super) fn full_threads(&self) -> i64 {
        self.units * 2048
    }
}
