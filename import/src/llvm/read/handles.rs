//! Safe handles to LLVM's values and types.
//!
//! Every `unsafe` block here rests on one invariant: a handle borrows its unit, and none is kept while a pass runs. So
//! its pointer is alive. LLVM does not check what kind of value it is given, so each method that cares does.

use std::ffi::c_char;
use std::marker::PhantomData;

use llvm_sys::core::*;
use llvm_sys::prelude::*;
use llvm_sys::target::*;
use llvm_sys::{LLVMAttributeFunctionIndex, LLVMOpcode, LLVMTypeKind, LLVMValueKind};
use ropt_ir::{Scalar, Type};
use ropt_llvm::{list, take_message};

use crate::llvm::program::Ty;

/// The attributes that keep a call from being inlined or simplified.
const INLINING_BLOCKERS: [&str; 4] = ["noinline", "optnone", "optsize", "minsize"];

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Value<'u> {
    pub raw: LLVMValueRef,
    unit: PhantomData<&'u ()>,
}

#[derive(Clone, Copy)]
pub(super) struct RawType<'u> {
    raw: LLVMTypeRef,
    unit: PhantomData<&'u ()>,
}

/// The sizes of types in a module.
#[derive(Clone, Copy)]
pub(super) struct Layout<'u> {
    raw: LLVMTargetDataRef,
    unit: PhantomData<&'u ()>,
}

/// # Safety
/// The module must be alive for `'u`.
pub(super) unsafe fn functions<'u>(module: LLVMModuleRef) -> Vec<Value<'u>> {
    // SAFETY: by the caller.
    let functions = unsafe { list(LLVMGetFirstFunction(module), LLVMGetNextFunction) };
    functions.into_iter().map(|raw| Value { raw, unit: PhantomData }).collect()
}

pub(super) fn attribute_kind(name: &str) -> u32 {
    // SAFETY: the pointer comes with its length.
    unsafe { LLVMGetEnumAttributeKindForName(name.as_ptr().cast(), name.len()) }
}

/// # Safety
/// `start` must be null or point to `length` bytes.
unsafe fn text(start: *const c_char, length: usize) -> String {
    // SAFETY: by the caller.
    let bytes = if start.is_null() { &[] } else { unsafe { std::slice::from_raw_parts(start.cast(), length) } };
    String::from_utf8_lossy(bytes).into_owned()
}

impl<'u> Value<'u> {
    /// A value that LLVM reached from this one.
    pub fn related(self, raw: LLVMValueRef) -> Option<Self> {
        (!raw.is_null()).then_some(Self { raw, ..self })
    }

    /// A type that LLVM reached from this value.
    pub fn related_type(self, raw: LLVMTypeRef) -> RawType<'u> {
        RawType { raw, unit: self.unit }
    }

    pub fn kind(self) -> LLVMValueKind {
        // SAFETY: the value is alive.
        unsafe { LLVMGetValueKind(self.raw) }
    }

    pub fn name(self) -> String {
        let mut length = 0;
        // SAFETY: the value is alive.
        unsafe { text(LLVMGetValueName2(self.raw, &mut length), length) }
    }

    /// The value as LLVM prints it, cut short if it is long.
    pub fn text(self) -> String {
        // SAFETY: the value is alive, and the text is ours to free.
        unsafe { take_message(LLVMPrintValueToString(self.raw)) }.trim().chars().take(160).collect()
    }

    pub fn ty(self) -> RawType<'u> {
        // SAFETY: the value is alive.
        self.related_type(unsafe { LLVMTypeOf(self.raw) })
    }

    /// What an instruction or a constant expression does.
    pub fn opcode(self) -> Option<LLVMOpcode> {
        // SAFETY: the value is alive, and of the kind that each call needs.
        unsafe {
            match self.kind() {
                LLVMValueKind::LLVMInstructionValueKind => Some(LLVMGetInstructionOpcode(self.raw)),
                LLVMValueKind::LLVMConstantExprValueKind => Some(LLVMGetConstOpcode(self.raw)),
                _ => None,
            }
        }
    }

    /// The operands of an instruction, a constant expression or a metadata node.
    pub fn operands(self) -> Vec<Self> {
        // SAFETY: the value has operands, and positions are below the count.
        unsafe {
            let has_operands = self.opcode().is_some() || !LLVMIsAMDNode(self.raw).is_null();
            let count = if has_operands { LLVMGetNumOperands(self.raw) as u32 } else { 0 };
            (0..count).filter_map(|position| self.related(LLVMGetOperand(self.raw, position))).collect()
        }
    }

    /// What has this value as an operand.
    pub fn users(self) -> Vec<Self> {
        // SAFETY: the value and its uses are alive.
        unsafe {
            let uses = list(LLVMGetFirstUse(self.raw), LLVMGetNextUse).into_iter();
            uses.filter_map(|used| self.related(LLVMGetUser(used))).collect()
        }
    }

    /// The value of a constant integer of at most 64 bits.
    pub fn integer(self) -> Option<i64> {
        let is_integer = self.kind() == LLVMValueKind::LLVMConstantIntValueKind && self.ty().integer_bits()? <= 64;
        // SAFETY: the value is such a constant.
        is_integer.then(|| unsafe { LLVMConstIntGetSExtValue(self.raw) })
    }

    /// The text of a metadata string.
    pub fn string(self) -> String {
        let mut length = 0;
        // SAFETY: the value is alive, and any other kind gives null.
        unsafe { text(LLVMGetMDString(self.raw, &mut length), length as usize) }
    }

    /// The named metadata of an instruction or a function.
    pub fn metadata(self, name: &str) -> Option<Self> {
        // SAFETY: the value is alive, and its context knows the node.
        unsafe {
            let context = LLVMGetTypeContext(self.ty().raw);
            let kind = LLVMGetMDKindIDInContext(context, name.as_ptr().cast(), name.len() as u32);
            let (_, node) = self.all_metadata().into_iter().find(|(other, _)| *other == kind)?;
            self.related(LLVMMetadataAsValue(context, node))
        }
    }

    fn all_metadata(self) -> Vec<(u32, LLVMMetadataRef)> {
        let mut count = 0;
        // SAFETY: the value is of the kind that each call needs, and the entries are freed after their last use.
        unsafe {
            let all = match self.kind() {
                LLVMValueKind::LLVMFunctionValueKind => LLVMGlobalCopyAllMetadata(self.raw, &mut count),
                LLVMValueKind::LLVMInstructionValueKind => {
                    LLVMInstructionGetAllMetadataOtherThanDebugLoc(self.raw, &mut count)
                }
                _ => return Vec::new(),
            };
            let entry = |at| (LLVMValueMetadataEntriesGetKind(all, at), LLVMValueMetadataEntriesGetMetadata(all, at));
            let entries = (0..count as u32).map(entry).collect();
            LLVMDisposeValueMetadataEntries(all);
            entries
        }
    }

    pub fn is_function(self) -> bool {
        self.kind() == LLVMValueKind::LLVMFunctionValueKind
    }

    pub fn is_defined(self) -> bool {
        // SAFETY: the value is a function.
        self.is_function() && unsafe { LLVMIsDeclaration(self.raw) } == 0
    }

    /// Each block of a function, with its instructions.
    pub fn blocks(self) -> Vec<(Self, Vec<Self>)> {
        assert!(self.is_function());
        // SAFETY: the value is a function, and its blocks are alive.
        unsafe {
            let block = |block| {
                let instructions = list(LLVMGetFirstInstruction(block), LLVMGetNextInstruction).into_iter();
                (
                    Self { raw: LLVMBasicBlockAsValue(block), ..self },
                    instructions.map(|raw| Self { raw, ..self }).collect(),
                )
            };
            list(LLVMGetFirstBasicBlock(self.raw), LLVMGetNextBasicBlock).into_iter().map(block).collect()
        }
    }

    pub fn instructions(self) -> impl Iterator<Item = Self> {
        self.blocks().into_iter().flat_map(|(_, instructions)| instructions)
    }

    pub fn parameters(self) -> Vec<Self> {
        assert!(self.is_function());
        // SAFETY: the value is a function.
        let parameters = unsafe { list(LLVMGetFirstParam(self.raw), LLVMGetNextParam) };
        parameters.into_iter().map(|raw| Self { raw, ..self }).collect()
    }

    /// The number in an attribute of a function's result (0) or parameter (from 1), if it has that attribute.
    pub fn attribute(self, position: u32, name: &str) -> Option<u64> {
        assert!(self.is_function());
        // SAFETY: the value is a function, and the attribute is read only if it exists.
        unsafe {
            let attribute = LLVMGetEnumAttributeAtIndex(self.raw, position, attribute_kind(name));
            (!attribute.is_null()).then(|| LLVMGetEnumAttributeValue(attribute))
        }
    }

    /// Gives a function an attribute.
    pub fn add_attribute(self, name: &str) {
        assert!(self.is_function());
        // SAFETY: the value is a function, and its context owns the attribute.
        unsafe {
            let attribute = LLVMCreateEnumAttribute(LLVMGetTypeContext(self.ty().raw), attribute_kind(name), 0);
            LLVMAddAttributeAtIndex(self.raw, LLVMAttributeFunctionIndex, attribute);
        }
    }

    /// What a call calls.
    pub fn callee(self) -> Option<Self> {
        self.operands().pop().filter(|_| self.opcode() == Some(LLVMOpcode::LLVMCall))
    }

    pub fn layout(self) -> Layout<'u> {
        assert!(self.is_function());
        // SAFETY: a function is in a module, which owns its layout.
        Layout { raw: unsafe { LLVMGetModuleDataLayout(LLVMGetGlobalParent(self.raw)) }, unit: self.unit }
    }

    /// Leaves a function and its calls with no metadata, no attribute that blocks inlining, and C's calling convention.
    pub fn strip(self) {
        let blockers = INLINING_BLOCKERS.map(attribute_kind);
        // SAFETY: `instructions` checks that this is a function, and only calls are changed as calls.
        unsafe {
            for instruction in self.instructions() {
                for (kind, _) in instruction.all_metadata() {
                    LLVMSetMetadata(instruction.raw, kind, std::ptr::null_mut());
                }
                if instruction.callee().is_some() {
                    LLVMSetInstructionCallConv(instruction.raw, 0);
                    for kind in blockers {
                        LLVMRemoveCallSiteEnumAttribute(instruction.raw, LLVMAttributeFunctionIndex, kind);
                    }
                }
            }
            LLVMGlobalClearMetadata(self.raw);
            LLVMSetFunctionCallConv(self.raw, 0);
            for kind in blockers {
                LLVMRemoveEnumAttributeAtIndex(self.raw, LLVMAttributeFunctionIndex, kind);
            }
        }
    }
}

impl RawType<'_> {
    pub fn kind(self) -> LLVMTypeKind {
        // SAFETY: the type is alive.
        unsafe { LLVMGetTypeKind(self.raw) }
    }

    pub fn integer_bits(self) -> Option<u32> {
        // SAFETY: the type is an integer.
        (self.kind() == LLVMTypeKind::LLVMIntegerTypeKind).then(|| unsafe { LLVMGetIntTypeWidth(self.raw) })
    }

    /// The length and element type of an array or a vector.
    pub fn sequence(self) -> Option<(u64, Self)> {
        // SAFETY: the type is of the kind that each call needs.
        unsafe {
            let length = match self.kind() {
                LLVMTypeKind::LLVMArrayTypeKind => LLVMGetArrayLength2(self.raw),
                LLVMTypeKind::LLVMVectorTypeKind => LLVMGetVectorSize(self.raw).into(),
                _ => return None,
            };
            Some((length, Self { raw: LLVMGetElementType(self.raw), ..self }))
        }
    }

    /// The fields of a struct, or the result and parameters of a function.
    pub fn parts(self) -> Vec<Self> {
        // SAFETY: the type is alive, and the list has room for all its parts.
        unsafe {
            let mut parts = vec![std::ptr::null_mut(); LLVMGetNumContainedTypes(self.raw) as usize];
            LLVMGetSubtypes(self.raw, parts.as_mut_ptr());
            parts.into_iter().map(|raw| Self { raw, ..self }).collect()
        }
    }

    pub fn plain(self) -> Ty {
        let scalar = |ty: Self| match ty.kind() {
            LLVMTypeKind::LLVMHalfTypeKind => Some(Scalar::F16),
            LLVMTypeKind::LLVMBFloatTypeKind => Some(Scalar::BF16),
            LLVMTypeKind::LLVMFloatTypeKind => Some(Scalar::F32),
            LLVMTypeKind::LLVMDoubleTypeKind => Some(Scalar::F64),
            _ => Scalar::integer(ty.integer_bits()?),
        };
        let number = match self.kind() {
            LLVMTypeKind::LLVMVoidTypeKind => return Ty::Void,
            // SAFETY: the type is a pointer.
            LLVMTypeKind::LLVMPointerTypeKind => return Ty::Pointer(unsafe { LLVMGetPointerAddressSpace(self.raw) }),
            LLVMTypeKind::LLVMVectorTypeKind => {
                let short = self.sequence().filter(|(lanes, _)| *lanes <= 1024);
                short.and_then(|(lanes, element)| Some(Type::Vector(vec![lanes as i64], scalar(element)?)))
            }
            _ => scalar(self).map(Type::from),
        };
        // SAFETY: the type is alive, and the text is ours to free.
        number.map_or_else(|| Ty::Other(unsafe { take_message(LLVMPrintTypeToString(self.raw)) }), Ty::Number)
    }
}

impl Layout<'_> {
    /// The distance between elements of this type in an array, if it has a fixed size below 2 GiB.
    pub fn size(self, ty: RawType) -> Option<i64> {
        // SAFETY: only a type of a fixed size is asked for it.
        unsafe {
            let is_sized = LLVMTypeIsSized(ty.raw) != 0 && !is_scalable(ty);
            is_sized
                .then(|| LLVMABISizeOfType(self.raw, ty.raw))
                .and_then(|size| i32::try_from(size).ok())
                .map(i64::from)
        }
    }

    /// The type and offset of a struct's field.
    pub fn field<'u>(self, ty: RawType<'u>, position: usize) -> Option<(RawType<'u>, i64)> {
        self.size(ty).filter(|_| ty.kind() == LLVMTypeKind::LLVMStructTypeKind)?;
        let field = *ty.parts().get(position)?;
        // SAFETY: the type is a sized struct that has this field.
        Some((field, unsafe { LLVMOffsetOfElement(self.raw, ty.raw, position as u32) } as i64))
    }
}

fn is_scalable(ty: RawType) -> bool {
    let is_open = matches!(ty.kind(), LLVMTypeKind::LLVMScalableVectorTypeKind | LLVMTypeKind::LLVMTargetExtTypeKind);
    is_open || ty.parts().into_iter().any(is_scalable)
}
