//! What the passes know of a machine.

mod capabilities;
mod weights;

use ropt_dialects::AttrValue;
use ropt_dialects::arith::ScalarOp::{PackedBfloats, PackedMixedBytes};
use ropt_dialects::fixed::{Integer, packed_dots};
use ropt_ir::{Attr, Op, Result, Scalar};

pub use self::capabilities::Capabilities;
pub use self::weights::Weights;
use crate::graph::{Body, Term, TermKind};

const ATTRIBUTE: &str = "ropt.target";

/// A description of a machine. It is stored on the module as `ropt.target`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Target {
    /// The width of a vector register.
    pub vector_bytes: i64,
    /// The number of vector registers.
    pub registers: i64,
    /// Whether a float multiply and add are one instruction.
    pub fma: bool,
    /// The `fixed.packed` ops that are one instruction: the parts of a vector, and those of a broadcast scalar.
    pub dots: Vec<[Integer; 2]>,
    /// Whether `fixed.packed_bf16_bf16` and an add are one instruction, and faster than two multiply-adds.
    pub bf16_dots: bool,
    /// Whether a matrix unit takes the packed products of bytes and of `bf16`, in square tiles of one register a row.
    pub matrix_unit: bool,
    /// Whether a unit that lacks [`Capabilities::all_lane_types`] has lanes of `f32` all the same.
    pub float_lanes: bool,
    /// Whether its back end has fast code for `fixed.count_bytes`, which histograms then use.
    pub counts_bytes: bool,
    /// What the vector unit can do.
    pub capabilities: Capabilities,
    /// A short way to say that it has [none](Capabilities::NONE) of the capabilities, whatever they list.
    pub fixed_point: bool,
    /// The sizes of the data caches that one core can use, nearest first.
    pub cache_bytes: [i64; 3],
    /// The number of threads to tune for.
    pub threads: i64,
    /// Whether the code always runs on that many. If not, it asks at run time.
    pub threads_are_fixed: bool,
    /// What the cost model charges for each feature of a schedule.
    pub weights: Weights,
}

impl Default for Target {
    /// A modest machine with 16-byte vectors.
    fn default() -> Self {
        let cache_bytes = [32 << 10, 256 << 10, 8 << 20];
        Self {
            vector_bytes: 16,
            registers: 16,
            fma: false,
            dots: Vec::new(),
            bf16_dots: false,
            matrix_unit: false,
            float_lanes: false,
            counts_bytes: false,
            capabilities: Capabilities::default(),
            fixed_point: false,
            cache_bytes,
            threads: 4,
            threads_are_fixed: false,
            weights: Weights::default(),
        }
    }
}

impl Target {
    /// The target of the module that holds `op`; the default, with a remark, if it names none.
    pub fn of(op: Op) -> Result<Self> {
        let Some(attr) = op.root().attr(ATTRIBUTE) else {
            op.remark(format!("the module has no '{ATTRIBUTE}'; assuming a machine with 16-byte vectors"));
            return Ok(Self::default());
        };
        let mut target = Self::from_attr(&attr)
            .ok_or_else(|| op.root().error(format!("'{ATTRIBUTE}' is incomplete or impossible")))?;
        target.read_optional(&attr).map_err(|reason| op.root().error(format!("illegal '{ATTRIBUTE}': {reason}")))?;
        Ok(target)
    }

    /// The target that the module names, if it does.
    pub(crate) fn named_by(op: Op) -> Option<Self> {
        op.root().attr(ATTRIBUTE).and_then(|_| Self::of(op).ok())
    }

    fn read_optional(&mut self, attr: &Attr) -> Result<(), String> {
        if self.fixed_point {
            self.capabilities = Capabilities::NONE;
        }
        if let Some(lacks) = attr.get("lacks") {
            self.capabilities = self.capabilities.without(lacks)?;
        }
        if let Some(weights) = attr.get("weights") {
            self.weights = Weights::from_attr(weights)?;
        }
        Ok(())
    }

    /// The entries that every description has.
    fn from_attr(attr: &Attr) -> Option<Self> {
        let flag = |name: &str| attr.get(name)?.as_int().map(|value| value != 0);
        let count = |name: &str| attr.get(name)?.as_int().filter(|value| (1..=1 << 16).contains(value));
        let caches =
            attr.get("cache_bytes")?.as_ints().filter(|sizes| sizes.iter().all(|size| (1..1 << 40).contains(size)));
        let dot = |parts: &Attr| {
            let [lanes, broadcast] = parts.as_array()? else { return None };
            let parts = [Integer::from_attr(lanes.clone())?, Integer::from_attr(broadcast.clone())?];
            packed_dots().any(|(_, [a, b])| parts == [a, b] || parts == [b, a]).then_some(parts)
        };
        Some(Self {
            vector_bytes: count("vector_bytes")
                .filter(|&bytes| bytes.count_ones() == 1 && (8..=256).contains(&bytes))?,
            registers: count("registers")?,
            fma: flag("fma")?,
            dots: attr.get("dots")?.as_array()?.iter().map(dot).collect::<Option<_>>()?,
            bf16_dots: flag("bf16_dots").unwrap_or(false),
            matrix_unit: flag("matrix_unit").unwrap_or(false),
            float_lanes: flag("float_lanes").unwrap_or(false),
            counts_bytes: flag("counts_bytes").unwrap_or(false),
            fixed_point: flag("fixed_point")?,
            cache_bytes: caches?.try_into().ok()?,
            threads: count("threads")?,
            threads_are_fixed: flag("threads_are_fixed")?,
            ..Self::default()
        })
    }

    /// Records this target on the module that holds `op`.
    pub fn store(&self, op: Op) {
        let capabilities = if self.fixed_point { Capabilities::NONE } else { self.capabilities };
        let entries = [
            ("vector_bytes", self.vector_bytes.into()),
            ("registers", self.registers.into()),
            ("fma", self.fma.into()),
            ("dots", self.dots.iter().map(|parts| Attr::from_iter(parts.map(Integer::into_attr))).collect()),
            ("fixed_point", (capabilities == Capabilities::NONE).into()),
            ("cache_bytes", Attr::from_iter(self.cache_bytes)),
            ("threads", self.threads.into()),
            ("threads_are_fixed", self.threads_are_fixed.into()),
        ];
        let optional = [
            ("lacks", capabilities.lacks()),
            ("weights", self.weights.to_attr()),
            ("bf16_dots", self.bf16_dots.then(|| true.into())),
            ("matrix_unit", self.matrix_unit.then(|| true.into())),
            ("counts_bytes", self.counts_bytes.then(|| true.into())),
            ("float_lanes", self.float_lanes.then(|| true.into())),
        ];
        let present = optional.into_iter().filter_map(|(name, value)| Some((name, value?)));
        op.root().set_attr(ATTRIBUTE, Attr::dict(entries.into_iter().chain(present)));
    }

    /// What each buffer of the module that holds `op` starts at a multiple of: a cache line, or a longer register.
    pub fn alignment(op: Op) -> i64 {
        let target = op.root().attr(ATTRIBUTE).and_then(|attr| Self::from_attr(&attr));
        target.map_or(0, |target| target.vector_bytes).max(ropt_dialects::memref::ALIGNMENT)
    }

    /// The target as it prices the kernels of a graph. In the body of a loop, a few cycles are worth much more code.
    pub(crate) fn for_graph(&self, graph: &crate::graph::Graph) -> Self {
        const ASSUMED_ITERATIONS: f64 = 100.0;
        let mut target = self.clone();
        target.weights.code_size_cycles_per_op /= if graph.is_in_loop { ASSUMED_ITERATIONS } else { 1.0 };
        target
    }

    /// The most workers that a loop may be shared among.
    pub(crate) fn max_workers(&self) -> i64 {
        if self.threads_are_fixed { self.threads } else { 1024 }
    }

    /// The side of the matrix unit's tiles, if it takes the products of this body.
    pub(crate) fn matrix_side(&self, body: &Body) -> Option<i64> {
        let is_product = |term: &Term| matches!(term.kind, TermKind::Apply(PackedMixedBytes | PackedBfloats));
        (self.matrix_unit && body.terms().iter().any(is_product)).then(|| self.lanes(Scalar::I32))
    }

    /// How many elements of a type fill a register.
    pub fn lanes(&self, element: Scalar) -> i64 {
        self.vector_bytes / element.bytes()
    }
}
