use ropt_ir::{Attr, Builder, Op, Type, Value};

/// A comparison of integers, in the order of `arith.cmpi`'s predicates.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[allow(missing_docs)]
pub enum IntTest {
    Eq,
    Ne,
    Slt,
    Sle,
    Sgt,
    Sge,
    Ult,
    Ule,
    Ugt,
    Uge,
}

/// A comparison of floats, in the order of `arith.cmpf`'s predicates. On NaN, `O…` is false and `U…` is true.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[allow(missing_docs)]
pub enum FloatTest {
    False,
    Oeq,
    Ogt,
    Oge,
    Olt,
    Ole,
    One,
    Ord,
    Ueq,
    Ugt,
    Uge,
    Ult,
    Ule,
    Une,
    Uno,
    True,
}

const INT_TESTS: [IntTest; 10] = {
    use IntTest::*;
    [Eq, Ne, Slt, Sle, Sgt, Sge, Ult, Ule, Ugt, Uge]
};

const FLOAT_TESTS: [FloatTest; 16] = {
    use FloatTest::*;
    [False, Oeq, Ogt, Oge, Olt, Ole, One, Ord, Ueq, Ugt, Uge, Ult, Ule, Une, Uno, True]
};

/// Marks an `arith.addf` or `arith.mulf` that must be rounded as written: it is neither reordered nor fused.
const STRICT: &str = "ropt.strict";

macro_rules! scalar_ops {
    ($($variant:ident $name:literal $cost:literal,)*) => {
        /// An elementwise op.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        #[non_exhaustive]
        pub enum ScalarOp {
            /// `arith.cmpi`
            CmpI(IntTest),
            /// `arith.cmpf`
            CmpF(FloatTest),
            $(#[doc = concat!("`", $name, "`")] $variant,)*
            /// `arith.addf {ropt.strict}`. A reduction over it keeps its order.
            StrictAddF,
            /// `arith.mulf {ropt.strict}`. It never fuses with an add.
            StrictMulF,
        }

        impl ScalarOp {
            /// The MLIR op's name.
            pub fn name(self) -> &'static str {
                match self {
                    Self::CmpI(_) => "arith.cmpi",
                    Self::CmpF(_) => "arith.cmpf",
                    $(Self::$variant => $name,)*
                    Self::StrictAddF => Self::AddF.name(),
                    Self::StrictMulF => Self::MulF.name(),
                }
            }

            /// Roughly how many simple vector instructions the op takes on any target.
            pub fn cost(self) -> u32 {
                match self {
                    Self::CmpI(_) | Self::CmpF(_) | Self::StrictAddF | Self::StrictMulF => 1,
                    $(Self::$variant => $cost,)*
                }
            }

            /// What `op` computes, if it is one of these. A strict op counts as its plain form.
            pub fn of(op: Op) -> Option<Self> {
                let predicate = || usize::try_from(op.attr("predicate")?.as_int()?).ok();
                match op.name() {
                    "arith.cmpi" => INT_TESTS.get(predicate()?).copied().map(Self::CmpI),
                    "arith.cmpf" => FLOAT_TESTS.get(predicate()?).copied().map(Self::CmpF),
                    "arith.truncf" if op.attr("roundingmode").is_some() => None,
                    name => Self::named(name),
                }
            }

            /// Every op but the strict ones, and each comparison with each predicate.
            pub fn all() -> impl Iterator<Item = Self> + Clone {
                [$(Self::$variant),*].into_iter().chain(INT_TESTS.map(Self::CmpI)).chain(FLOAT_TESTS.map(Self::CmpF))
            }

            /// The op of this name, unless it also needs a predicate.
            pub fn named(name: &str) -> Option<Self> {
                match name {
                    $($name => Some(Self::$variant),)*
                    _ => None,
                }
            }
        }
    };
}

scalar_ops! {
    AddF "arith.addf" 1,
    SubF "arith.subf" 1,
    MulF "arith.mulf" 1,
    DivF "arith.divf" 8,
    RemF "arith.remf" 80,
    NegF "arith.negf" 1,
    MaximumF "arith.maximumf" 3,
    MinimumF "arith.minimumf" 3,
    MaxNumF "arith.maxnumf" 3,
    MinNumF "arith.minnumf" 3,
    AddI "arith.addi" 1,
    SubI "arith.subi" 1,
    MulI "arith.muli" 2,
    DivSI "arith.divsi" 60,
    DivUI "arith.divui" 60,
    RemSI "arith.remsi" 60,
    RemUI "arith.remui" 60,
    AndI "arith.andi" 1,
    OrI "arith.ori" 1,
    XOrI "arith.xori" 1,
    ShLI "arith.shli" 1,
    ShRSI "arith.shrsi" 1,
    ShRUI "arith.shrui" 1,
    MaxSI "arith.maxsi" 1,
    MinSI "arith.minsi" 1,
    MaxUI "arith.maxui" 1,
    MinUI "arith.minui" 1,
    Select "arith.select" 1,
    ExtF "arith.extf" 1,
    TruncF "arith.truncf" 2,
    ExtSI "arith.extsi" 1,
    ExtUI "arith.extui" 1,
    TruncI "arith.trunci" 1,
    SIToFP "arith.sitofp" 1,
    UIToFP "arith.uitofp" 2,
    FPToSI "arith.fptosi" 1,
    FPToUI "arith.fptoui" 2,
    Bitcast "arith.bitcast" 0,
    IndexCast "arith.index_cast" 1,
    AbsF "math.absf" 1,
    AbsI "math.absi" 1,
    CopySign "math.copysign" 3,
    Fma "math.fma" 1,
    Floor "math.floor" 1,
    Ceil "math.ceil" 1,
    Trunc "math.trunc" 1,
    Round "math.round" 10,
    RoundEven "math.roundeven" 1,
    CtPop "math.ctpop" 8,
    Ctlz "math.ctlz" 12,
    Sqrt "math.sqrt" 10,
    // From here to `Erfc` are the math functions, whose results are not exactly rounded.
    Rsqrt "math.rsqrt" 18,
    Exp "math.exp" 19,
    Log "math.log" 28,
    Tanh "math.tanh" 32,
    Exp2 "math.exp2" 19,
    ExpM1 "math.expm1" 23,
    Log2 "math.log2" 26,
    Log10 "math.log10" 80,
    Log1p "math.log1p" 28,
    Pow "math.powf" 130,
    Cbrt "math.cbrt" 64,
    Sin "math.sin" 32,
    Cos "math.cos" 31,
    Tan "math.tan" 36,
    Asin "math.asin" 32,
    Acos "math.acos" 34,
    Atan "math.atan" 26,
    Atan2 "math.atan2" 36,
    Sinh "math.sinh" 36,
    Cosh "math.cosh" 27,
    Asinh "math.asinh" 56,
    Acosh "math.acosh" 48,
    Atanh "math.atanh" 42,
    Erf "math.erf" 36,
    Erfc "math.erfc" 76,
    PackedHalves "fixed.packed_s16_s16" 1,
    PackedMixedBytes "fixed.packed_u8_s8" 1,
    PackedUnsignedBytes "fixed.packed_u8_u8" 1,
    PackedBfloats "fixed.packed_bf16_bf16" 1,
    PackedSignedBytes "fixed.packed_s8_s8" 1,
}

impl ScalarOp {
    /// As [`ScalarOp::of`], but tells a strict op from its plain form.
    pub fn exactly(op: Op) -> Option<Self> {
        Self::of(op).map(|kind| kind.strict().filter(|_| op.attr(STRICT).is_some()).unwrap_or(kind))
    }

    /// The number of operands.
    pub fn arity(self) -> usize {
        use ScalarOp::*;
        match self {
            Select | Fma => 3,
            CopySign | Pow | Atan2 => 2,
            NegF | ExtF | TruncF | ExtSI | ExtUI | TruncI | SIToFP | UIToFP | FPToSI | FPToUI | Bitcast | IndexCast => {
                1
            }
            _ if self.name().starts_with("math.") => 1,
            _ => 2,
        }
    }

    /// Makes `op` strict, if it has a strict form.
    pub fn make_strict(op: Op) {
        if Self::of(op).and_then(Self::strict).is_some() {
            op.set_attr(STRICT, Attr::Unit);
        }
    }

    fn strict(self) -> Option<Self> {
        match self {
            Self::AddF => Some(Self::StrictAddF),
            Self::MulF => Some(Self::StrictMulF),
            _ => None,
        }
    }

    /// Adds the op.
    pub fn build<'m>(self, b: Builder<'m>, operands: &[Value<'m>], result: Type) -> Value<'m> {
        let op = b.op(self.name()).operands(operands);
        match self {
            Self::CmpI(test) => op.attr("predicate", Attr::from(test as i64)),
            Self::CmpF(test) => op.attr("predicate", Attr::from(test as i64)),
            Self::StrictAddF | Self::StrictMulF => op.attr(STRICT, Attr::Unit),
            _ => op,
        }
        .value(result)
    }
}
