//! A simplified function, as plain data.
//!
//! An integer of an odd width, such as the `i33` of a summed series, is held zero-extended in an `i64`.

use std::collections::HashMap;

use itertools::Itertools;
use llvm_sys::LLVMOpcode::*;
use llvm_sys::LLVMValueKind::*;
use llvm_sys::core::*;
use llvm_sys::{LLVMAtomicRMWBinOp, LLVMFastMathNoInfs, LLVMFastMathNoNaNs, LLVMFastMathNoSignedZeros, LLVMOpcode};
use ropt_dialects::arith::{FloatTest, IntTest, ScalarOp};
use ropt_ir::{Dense, Error, Number, Result, Scalar};

use super::constants::{numbers, object, steps};
use super::handles::{Layout, Value, attribute_kind};
use crate::llvm::program::{Block, Definition, Exit, Function, Id, Kind, Ty};

struct Reader<'u> {
    layout: Layout<'u>,
    function: Function,
    ids: HashMap<Value<'u>, Id>,
    blocks: HashMap<Value<'u>, usize>,
    /// The instructions of the current block so far.
    body: Vec<Id>,
}

pub(super) fn read(function: Value) -> Result<Function> {
    let blocks = function.blocks();
    let mut reader = Reader {
        layout: function.layout(),
        function: Function { is_finite_math: function.instructions().all(is_finite_math), ..Function::default() },
        ids: HashMap::new(),
        blocks: blocks.iter().map(|(block, _)| *block).zip(0..).collect(),
        body: Vec::new(),
    };
    // A value may be used above its definition.
    for instruction in function.instructions() {
        let id = reader.add(Ty::Void, Kind::Undefined, Vec::new());
        reader.ids.insert(instruction, id);
    }
    for (_, instructions) in &blocks {
        let (&last, rest) = instructions.split_last().expect("a valid block has a terminator");
        let mut phis = Vec::new();
        for &instruction in rest {
            let (id, definition) = (reader.ids[&instruction], reader.definition(instruction)?);
            if instruction.opcode() == Some(LLVMPHI) { &mut phis } else { &mut reader.body }.push(id);
            reader.function.values[id] = definition;
        }
        let exit = reader.exit(last)?;
        reader.function.blocks.push(Block { phis, body: std::mem::take(&mut reader.body), exit });
    }
    Ok(reader.function)
}

fn is_finite_math(instruction: Value) -> bool {
    let wanted = LLVMFastMathNoNaNs | LLVMFastMathNoInfs | LLVMFastMathNoSignedZeros;
    // SAFETY: only an instruction that can have the flags is asked for them.
    let has_flags = || unsafe { LLVMGetFastMathFlags(instruction.raw) } & wanted == wanted;
    let is_fused = instruction.callee().is_some_and(|callee| callee.name().starts_with("llvm.fmuladd."));
    !(is_fused || matches!(instruction.opcode(), Some(LLVMFAdd | LLVMFMul))) || has_flags()
}

fn unsupported(value: Value) -> Error {
    Error::new(format!("this cannot be imported: {}", value.text()))
}

fn odd_width(value: Value) -> Option<u32> {
    value.ty().integer_bits().filter(|&bits| bits < 64 && Scalar::integer(bits).is_none())
}

const WIDE: Ty = Ty::Number(ropt_ir::Type::Scalar(Scalar::I64));

impl<'u> Reader<'u> {
    fn add(&mut self, ty: Ty, kind: Kind, operands: Vec<Id>) -> Id {
        self.function.values.push(Definition { ty, kind, operands });
        self.function.values.len() - 1
    }

    /// Adds an instruction that combines a wide integer with a constant.
    fn compute(&mut self, op: ScalarOp, value: Id, constant: u64) -> Id {
        let constant = self.add(WIDE, Kind::Constant(Dense::splat(Number::from_bits(Scalar::I64, constant))), vec![]);
        let id = self.add(WIDE, Kind::Scalar(op), vec![value, constant]);
        self.body.push(id);
        id
    }

    fn id(&mut self, value: Value<'u>) -> Result<Id> {
        if let Some(&id) = self.ids.get(&value) {
            return Ok(id);
        }
        let Definition { ty, kind, operands } = self.definition(value)?;
        let id = self.add(ty, kind, operands);
        self.ids.insert(value, id);
        Ok(id)
    }

    fn operand(&mut self, value: Value<'u>, signed: bool) -> Result<Id> {
        let id = self.id(value)?;
        let Some(spare) = odd_width(value).filter(|_| signed).map(|bits| u64::from(64 - bits)) else { return Ok(id) };
        let shifted = self.compute(ScalarOp::ShLI, id, spare);
        Ok(self.compute(ScalarOp::ShRSI, shifted, spare))
    }

    fn exit(&mut self, terminator: Value<'u>) -> Result<Exit> {
        match (terminator.opcode(), &terminator.operands()[..]) {
            (Some(LLVMRet | LLVMUnreachable), _) => Ok(Exit::Return),
            (Some(LLVMBr), [target]) => Ok(Exit::Jump(self.blocks[target])),
            // LLVM keeps a branch's operands in this order.
            (Some(LLVMBr), [condition, no, yes]) => {
                Ok(Exit::Branch(self.id(*condition)?, [yes, no].map(|b| self.blocks[b])))
            }
            _ => Err(unsupported(terminator)),
        }
    }

    /// A multiply by a constant that also says whether it overflowed, as the vectoriser's run-time checks have it. The call
    /// gives a pair, so each part is computed where it is taken out.
    fn checked_product(&mut self, value: Value<'u>) -> Result<Option<Definition>> {
        let factor = |call: Value<'u>| {
            call.callee().filter(|callee| callee.name() == "llvm.umul.with.overflow.i64")?;
            Some((call.operands()[0], call.operands()[1].integer().filter(|&factor| factor != 0)? as u64))
        };
        if factor(value).is_some() {
            return Ok(Some(Definition { ty: WIDE, kind: Kind::Undefined, operands: Vec::new() }));
        }
        let pair = (value.opcode() == Some(LLVMExtractValue)).then(|| value.operands()[0]);
        let Some((operand, factor)) = pair.and_then(factor) else { return Ok(None) };
        let (op, constant) = match value.ty().plain() == WIDE {
            true => (ScalarOp::MulI, factor),
            false => (ScalarOp::CmpI(IntTest::Ugt), u64::MAX / factor),
        };
        let constant = self.add(WIDE, Kind::Constant(Dense::splat(Number::from_bits(Scalar::I64, constant))), vec![]);
        Ok(Some(Definition {
            ty: value.ty().plain(),
            kind: Kind::Scalar(op),
            operands: vec![self.id(operand)?, constant],
        }))
    }

    fn definition(&mut self, value: Value<'u>) -> Result<Definition> {
        if let Some(definition) = self.checked_product(value)? {
            return Ok(definition);
        }
        let (kind, operands) = self.kind(value).ok_or_else(|| unsupported(value))?;
        let ty = if odd_width(value).is_some() { WIDE } else { value.ty().plain() };
        let has_odd_width = odd_width(value).is_some() || operands.iter().any(|&operand| odd_width(operand).is_some());
        let needs_exact_width =
            matches!(kind, Kind::Load { .. } | Kind::Store { .. } | Kind::Call { .. } | Kind::Bitcast);
        if matches!(ty, Ty::Other(_)) || has_odd_width && needs_exact_width {
            return Err(unsupported(value));
        }
        let signed = match kind {
            Kind::Scalar(ScalarOp::CmpI(test)) => (IntTest::Slt..=IntTest::Sge).contains(&test),
            Kind::Scalar(op) => matches!(op, ScalarOp::DivSI | ScalarOp::RemSI | ScalarOp::ShRSI | ScalarOp::SIToFP),
            Kind::Resize { signed } => signed,
            _ => matches!(kind, Kind::Address { .. }),
        };
        let operands = operands.into_iter().map(|operand| self.operand(operand, signed)).try_collect()?;
        let Some(bits) = odd_width(value).filter(|_| matches!(kind, Kind::Scalar(_) | Kind::Resize { .. })) else {
            return Ok(Definition { ty, kind, operands });
        };
        let unmasked = self.add(WIDE, kind, operands);
        self.body.push(unmasked);
        let masked = self.compute(ScalarOp::AndI, unmasked, (1 << bits) - 1);
        Ok(Definition { ty, kind: Kind::Resize { signed: false }, operands: vec![masked] })
    }

    fn kind(&self, value: Value<'u>) -> Option<(Kind, Vec<Value<'u>>)> {
        let (raw, mut operands) = (value.raw, value.operands());
        let Some(opcode) = value.opcode() else {
            let kind = match (value.kind(), odd_width(value)) {
                (LLVMUndefValueValueKind | LLVMPoisonValueKind, _) => Kind::Undefined,
                (LLVMConstantPointerNullValueKind, _) => Kind::Null,
                (LLVMGlobalVariableValueKind, _) => Kind::Object(object(self.layout, value)?),
                (_, Some(bits)) => {
                    Kind::Constant(Dense::splat(Number::int(Scalar::I64, value.integer()? & !(-1 << bits))))
                }
                _ => Kind::Constant(numbers(value)?),
            };
            return Some((kind, Vec::new()));
        };
        // SAFETY: each call is made only for the opcode that it needs, with positions below the count.
        let kind = unsafe {
            match opcode {
                LLVMAlloca => return Some((Kind::Object(object(self.layout, value)?), Vec::new())),
                LLVMPHI => {
                    let block = |position| value.related(LLVMBasicBlockAsValue(LLVMGetIncomingBlock(raw, position)));
                    Kind::Phi(
                        (0..LLVMCountIncoming(raw)).map(|at| Some(self.blocks[&block(at)?])).collect::<Option<_>>()?,
                    )
                }
                LLVMGetElementPtr => {
                    let (terms, offset) = steps(self.layout, value)?;
                    operands.splice(1.., terms.iter().map(|(index, _)| *index));
                    Kind::Address { scales: terms.iter().map(|(_, scale)| *scale).collect(), offset }
                }
                LLVMBitCast | LLVMAddrSpaceCast | LLVMFreeze if value.ty().plain().is_pointer() => {
                    Kind::Address { scales: Vec::new(), offset: 0 }
                }
                LLVMLoad | LLVMStore if LLVMIsAtomic(raw) != 0 => return None,
                LLVMLoad => Kind::Load { align: LLVMGetAlignment(raw).into() },
                LLVMStore => {
                    operands.reverse();
                    Kind::Store { align: LLVMGetAlignment(raw).into() }
                }
                LLVMAtomicRMW => Kind::Atomic(atomic_op(LLVMGetAtomicRMWBinOp(raw))?),
                LLVMCall => {
                    let callee = operands.pop().filter(|callee| callee.is_function())?;
                    operands.retain(|operand| operand.kind() != LLVMMetadataAsValueValueKind);
                    let align = |position| {
                        let attribute = LLVMGetCallSiteEnumAttribute(raw, position, attribute_kind("align"));
                        if attribute.is_null() { 1 } else { LLVMGetEnumAttributeValue(attribute) as i64 }
                    };
                    let name = callee.name();
                    match name.strip_prefix("llvm.").and_then(|name| name.split('.').next()) {
                        Some("memset") => Kind::Fill { align: align(1) },
                        Some("memcpy" | "memmove") => Kind::Copy { align: align(1).min(align(2)) },
                        _ => Kind::Call { name, returns_new_memory: callee.attribute(0, "noalias").is_some() },
                    }
                }
                LLVMShuffleVector => {
                    let lanes = (0..LLVMGetNumMaskElements(raw)).map(|lane| LLVMGetMaskValue(raw, lane).max(0).into());
                    Kind::Shuffle(lanes.collect())
                }
                LLVMICmp => Kind::Scalar(ScalarOp::CmpI(INT_TESTS[LLVMGetICmpPredicate(raw) as usize - 32])),
                LLVMFCmp => Kind::Scalar(ScalarOp::CmpF(FLOAT_TESTS[LLVMGetFCmpPredicate(raw) as usize])),
                LLVMOr if LLVMGetIsDisjoint(raw) != 0 => Kind::Scalar(ScalarOp::AddI),
                LLVMTrunc | LLVMZExt | LLVMFreeze => Kind::Resize { signed: false },
                LLVMSExt => Kind::Resize { signed: true },
                LLVMBitCast => Kind::Bitcast,
                LLVMPtrToInt => Kind::PointerToInteger,
                LLVMExtractElement => Kind::Extract,
                LLVMInsertElement => Kind::Insert,
                _ => Kind::Scalar(scalar_op(opcode)?),
            }
        };
        Some((kind, operands))
    }
}

/// In the order of LLVM's predicates.
const INT_TESTS: [IntTest; 10] = {
    use IntTest::*;
    [Eq, Ne, Ugt, Uge, Ult, Ule, Sgt, Sge, Slt, Sle]
};

const FLOAT_TESTS: [FloatTest; 16] = {
    use FloatTest::*;
    [False, Oeq, Ogt, Oge, Olt, Ole, One, Ord, Uno, Ueq, Ugt, Uge, Ult, Ule, Une, True]
};

fn scalar_op(opcode: LLVMOpcode) -> Option<ScalarOp> {
    use ScalarOp::*;
    Some(match opcode {
        LLVMAdd => AddI,
        LLVMSub => SubI,
        LLVMMul => MulI,
        LLVMSDiv => DivSI,
        LLVMUDiv => DivUI,
        LLVMSRem => RemSI,
        LLVMURem => RemUI,
        LLVMShl => ShLI,
        LLVMLShr => ShRUI,
        LLVMAShr => ShRSI,
        LLVMAnd => AndI,
        LLVMOr => OrI,
        LLVMXor => XOrI,
        LLVMFAdd => AddF,
        LLVMFSub => SubF,
        LLVMFMul => MulF,
        LLVMFDiv => DivF,
        LLVMFRem => RemF,
        LLVMFNeg => NegF,
        LLVMFPExt => ExtF,
        LLVMFPTrunc => TruncF,
        LLVMFPToSI => FPToSI,
        LLVMFPToUI => FPToUI,
        LLVMSIToFP => SIToFP,
        LLVMUIToFP => UIToFP,
        LLVMSelect => Select,
        _ => return None,
    })
}

fn atomic_op(op: LLVMAtomicRMWBinOp) -> Option<Option<ScalarOp>> {
    use LLVMAtomicRMWBinOp::*;
    Some(Some(match op {
        LLVMAtomicRMWBinOpXchg => return Some(None),
        LLVMAtomicRMWBinOpAdd => ScalarOp::AddI,
        LLVMAtomicRMWBinOpSub => ScalarOp::SubI,
        LLVMAtomicRMWBinOpAnd => ScalarOp::AndI,
        LLVMAtomicRMWBinOpOr => ScalarOp::OrI,
        LLVMAtomicRMWBinOpXor => ScalarOp::XOrI,
        LLVMAtomicRMWBinOpMax => ScalarOp::MaxSI,
        LLVMAtomicRMWBinOpMin => ScalarOp::MinSI,
        LLVMAtomicRMWBinOpUMax => ScalarOp::MaxUI,
        LLVMAtomicRMWBinOpUMin => ScalarOp::MinUI,
        LLVMAtomicRMWBinOpFAdd => ScalarOp::AddF,
        _ => return None,
    }))
}
