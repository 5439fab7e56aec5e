//! What fits in a packet, and when a result can be used.

use ropt_dialects::arith::ScalarOp;
use ropt_dialects::hvx::{Instruction, Mode, Unit};
use ropt_ir::{Op, Scalar, Type};

/// What an op takes of a packet.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Class {
    /// It needs no instruction: a cast, or a half of a pair.
    Free,
    Scalar,
    ScalarLoad,
    /// With the number of units.
    Vector(Unit, u32),
    Load {
        is_aligned: bool,
    },
    Store {
        is_aligned: bool,
    },
    Prefetch,
}

/// The instruction that an op calls.
pub(super) fn instruction(op: Op) -> Option<&'static Instruction> {
    Some(Instruction::from_intrinsic(op.attr("intrin")?.as_str()?)?.0)
}

impl Class {
    /// `None` for an op that may take any number of packets.
    pub fn of(op: Op, mode: Mode) -> Option<Self> {
        use ScalarOp::*;
        let is_register =
            |ty: Type| matches!(ty, Type::Vector(_, element) if ty.element_count() * element.bytes() == mode.bytes());
        let is_aligned = op.attr("alignment").and_then(|it| it.as_int()) == Some(mode.bytes());
        let is_word = |ty: Type| matches!(ty, Type::Scalar(Scalar::I8 | Scalar::I16 | Scalar::I32 | Scalar::Index));
        Some(match op.name() {
            "vector.load" if is_register(op.result().ty()) => Self::Load { is_aligned },
            "vector.store" if is_register(op.operand(0).ty()) => Self::Store { is_aligned },
            "affine.load" if is_word(op.result().ty()) => Self::ScalarLoad,
            "affine.apply" => Self::Scalar,
            "arith.constant" | "arith.bitcast" | "vector.bitcast" | "llvm.inttoptr" | "llvm.getelementptr" => {
                Self::Free
            }
            "memref.extract_aligned_pointer_as_index" => Self::Free,
            "llvm.call_intrinsic" => match instruction(op) {
                Some(instruction) if instruction.units() == 0 => Self::Free,
                Some(instruction) => Self::Vector(instruction.unit(), instruction.units()),
                None if op.attr("intrin")?.as_str()? == crate::hvx::prefetch::INTRINSIC => Self::Prefetch,
                None => return None,
            },
            _ => match ScalarOp::of(op)? {
                IndexCast | TruncI | ExtSI | ExtUI if op.result().ty().shape().is_empty() => Self::Free,
                _ if !is_word(op.result().ty()) => return None,
                AddI | SubI | MulI | AndI | OrI | XOrI | ShLI | ShRUI | ShRSI | MinUI | MinSI | MaxSI => Self::Scalar,
                _ => return None,
            },
        })
    }

    /// How many packets after this op another can use its result without a stall.
    pub fn latency(self, user: Self) -> u32 {
        match (self, user) {
            // A vector can be used in the packet that loads it, and stored in the one that computes it.
            (Self::Load { is_aligned: true }, Self::Vector(Unit::Any, _)) => 0,
            (Self::Vector(_, 1), Self::Store { is_aligned: true }) => 0,
            // All units but the adders read their operands a cycle early.
            (Self::Vector(..), Self::Vector(unit, _)) if unit != Unit::Any => 2,
            (Self::ScalarLoad, _) => 2,
            _ => 1,
        }
    }

    /// How much it takes of each of [`CAPACITIES`].
    pub fn demand(self) -> Demand {
        match self {
            Self::Free => [0; RESOURCES],
            Self::Scalar => [1, 0, 0, 0, 0, 0, 0, 0, 0],
            Self::ScalarLoad => [1, 1, 0, 0, 0, 0, 0, 0, 0],
            Self::Load { is_aligned: true } => [1, 1, 1, 0, 1, 0, 0, 0, 0],
            Self::Store { is_aligned: true } => [1, 1, 0, 1, 1, 0, 0, 0, 0],
            Self::Load { .. } | Self::Store { .. } => [2, 2, 1, 1, 1, 0, 0, 1, 0],
            Self::Vector(Unit::Multiplier, units) => [1, 0, 0, 0, units, units, 0, 0, 0],
            Self::Vector(Unit::Shifter, _) => [1, 0, 0, 0, 1, 0, 1, 0, 0],
            Self::Vector(Unit::Permuter, units) => [1, 0, 0, 0, units, 0, units - 1, 1, 0],
            Self::Vector(_, units) => [1, 0, 0, 0, units, 0, 0, 0, units - 1],
            Self::Prefetch => [2, 2, 1, 1, 4, 0, 0, 0, 0],
        }
    }
}

const RESOURCES: usize = 9;
pub(super) type Demand = [u32; RESOURCES];
/// Slots, those of them that reach memory, vector loads, vector stores, vector units, and among those the multipliers, the
/// shifter and the permuter. Last are the pairs of units, for an add or the like of two registers.
const CAPACITIES: Demand = [4, 2, 1, 1, 4, 2, 1, 1, 2];

pub(super) fn sum(first: Demand, second: Demand) -> Demand {
    std::array::from_fn(|resource| first[resource] + second[resource])
}

pub(super) fn fits_in_a_packet(demand: Demand) -> bool {
    let [.., multipliers, shifter, permuter, pairs] = demand;
    let free_pairs = u32::from(multipliers == 0) + u32::from(shifter + permuter == 0);
    demand.iter().zip(CAPACITIES).all(|(&taken, capacity)| taken <= capacity) && pairs <= free_pairs
}

/// The packets that the scarcest resource needs.
pub(super) fn least_packets(demand: Demand) -> f64 {
    demand.iter().zip(CAPACITIES).map(|(&taken, capacity)| f64::from(taken) / f64::from(capacity)).fold(0.0, f64::max)
}
