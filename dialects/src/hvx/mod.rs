//! The `hvx` dialect: the instructions of Hexagon's vector extension.
//!
//! There is one op for each instruction, under the name and with the types that LLVM gives its intrinsic. A register
//! is untyped, so it is always `vector<32xi32>` in 128-byte mode and `vector<16xi32>` in 64-byte mode; the op says
//! how it reads the lanes. A pair is twice as long, with the low register first. A predicate has one `i1` for each
//! byte. An op's mode follows from its types.
//!
//! ```
//! use ropt_dialects::hvx::{Instruction, Mode};
//!
//! let (instruction, mode) = Instruction::from_intrinsic("llvm.hexagon.V6.vaddw.dv").unwrap();
//! assert_eq!((instruction.op_name(), mode), ("hvx.vaddw_dv", Mode::Bytes64));
//! assert_eq!(instruction.intrinsic(Mode::Bytes128), "llvm.hexagon.V6.vaddw.dv.128B");
//! ```

mod load;
mod meaning;
mod table;

use itertools::Itertools;
use ropt_ir::{Builder, Op, Scalar, Type, Value};

pub use self::load::Load;
pub use self::table::{DIALECT, INSTRUCTIONS};
use crate::arith::{self, Expr};

const INTRINSIC_PREFIX: &str = "llvm.hexagon.V6.";

/// The length of a register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Mode {
    Bytes64 = 64,
    Bytes128 = 128,
}

impl Mode {
    /// Both modes.
    pub const ALL: [Self; 2] = [Self::Bytes64, Self::Bytes128];

    /// The bytes in a register.
    pub fn bytes(self) -> i64 {
        self as i64
    }
}

/// What an operand or a result is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// One vector register.
    Vector,
    /// Two vector registers.
    Pair,
    /// A bit for each byte of a register.
    Predicate,
    /// A 32-bit register of the scalar core.
    Scalar,
    /// A constant from 0 to 7.
    Immediate,
}

impl Kind {
    /// The table names operands as the instruction set's manual does.
    fn of(name: &str) -> Self {
        match name {
            "r" => Self::Scalar,
            "n" => Self::Immediate,
            "p" | "q" => Self::Predicate,
            _ if name.len() == 2 => Self::Pair,
            _ => Self::Vector,
        }
    }

    /// The type of such a value.
    pub fn ty(self, mode: Mode) -> Type {
        match self {
            Self::Vector => Type::Vector(vec![mode.bytes() / 4], Scalar::I32),
            Self::Pair => Type::Vector(vec![mode.bytes() / 2], Scalar::I32),
            Self::Predicate => Type::Vector(vec![mode.bytes()], Scalar::I1),
            Self::Scalar | Self::Immediate => Scalar::I32.into(),
        }
    }
}

/// The vector units that can execute an instruction. There are two multipliers, a shifter and a permuter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Unit {
    /// Any of them, since each can add and do logic. For two units: both multipliers, or the other two.
    Any,
    /// One multiplier, or both.
    Multiplier,
    /// The shifter.
    Shifter,
    /// The permuter. For two units, the shifter too.
    Permuter,
}

/// One instruction: a row of [`INSTRUCTIONS`].
#[derive(Debug)]
pub struct Instruction {
    op_name: &'static str,
    operands: &'static [&'static str],
    result: &'static str,
    units: u32,
    unit: Unit,
    meaning: for<'m> fn(&[Expr<'m>], Mode) -> Expr<'m>,
}

impl Instruction {
    /// The instruction with a name such as `vaddw_dv`.
    pub fn named(name: &str) -> Option<&'static Self> {
        INSTRUCTIONS.iter().find(|instruction| instruction.name() == name)
    }

    /// The instruction that `op` is, and its mode.
    pub fn of(op: Op) -> Option<(&'static Self, Mode)> {
        let instruction = Self::named(op.name().strip_prefix("hvx.")?)?;
        let mode = Mode::ALL.into_iter().find(|&mode| instruction.result().ty(mode) == op.result().ty())?;
        Some((instruction, mode))
    }

    /// The instruction that an LLVM intrinsic stands for, and its mode. The op takes the call's operands as they are.
    pub fn from_intrinsic(intrinsic: &str) -> Option<(&'static Self, Mode)> {
        let name = intrinsic.strip_prefix(INTRINSIC_PREFIX)?;
        let (name, mode) = name.strip_suffix(".128B").map_or((name, Mode::Bytes64), |name| (name, Mode::Bytes128));
        Some((Self::named(&name.replace('.', "_"))?, mode))
    }

    /// The name of its LLVM intrinsic.
    pub fn intrinsic(&self, mode: Mode) -> String {
        let suffix = if mode == Mode::Bytes128 { ".128B" } else { "" };
        format!("{INTRINSIC_PREFIX}{}{suffix}", self.name().replace('_', "."))
    }

    /// The op's name without the dialect's.
    pub fn name(&self) -> &'static str {
        &self.op_name["hvx.".len()..]
    }

    /// The op's full name.
    pub fn op_name(&self) -> &'static str {
        self.op_name
    }

    /// What it takes.
    pub fn operands(&self) -> impl Iterator<Item = Kind> + use<> {
        self.operands.iter().map(|name| Kind::of(name))
    }

    /// What it gives.
    pub fn result(&self) -> Kind {
        Kind::of(self.result)
    }

    /// How many of a packet's four vector units it occupies.
    pub fn units(&self) -> u32 {
        self.units
    }

    /// Which units those are.
    pub fn unit(&self) -> Unit {
        self.unit
    }

    /// Whether its result takes the register of its first operand.
    pub fn overwrites_first_operand(&self) -> bool {
        self.operands[0].starts_with('x')
    }

    /// Adds the op.
    pub fn build<'m>(&self, b: Builder<'m>, operands: &[Value<'m>], mode: Mode) -> Value<'m> {
        b.op(self.op_name).operands(operands).value(self.result().ty(mode))
    }
}

fn verify(op: Op) -> Result<(), String> {
    let Some((instruction, mode)) = Instruction::of(op) else {
        let kind = Instruction::named(&op.name()["hvx.".len()..]).map_or(Kind::Vector, Instruction::result);
        return Err(format!("must give {}", Mode::ALL.iter().map(|&mode| kind.ty(mode)).join(" or ")));
    };
    for ((name, kind), operand) in instruction.operands.iter().zip(instruction.operands()).zip(op.operands()) {
        if operand.ty() != kind.ty(mode) {
            return Err(format!("needs {} for '{name}' in {}-byte mode", kind.ty(mode), mode.bytes()));
        }
        if kind == Kind::Immediate && arith::constant_number(operand).is_none_or(|number| number.bits() > 7) {
            return Err(format!("needs a constant from 0 to 7 for '{name}'"));
        }
    }
    Ok(())
}

fn expand<'m>(b: Builder<'m>, op: Op<'m>) -> Value<'m> {
    let (instruction, mode) = Instruction::of(op).expect("the op is verified");
    let operands = op.operands().into_iter().map(|operand| Expr::new(b, operand)).collect_vec();
    meaning::register((instruction.meaning)(&operands, mode)).value()
}
