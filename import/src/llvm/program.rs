//! LLVM IR as plain data.

use std::fmt;

use ropt_dialects::arith::ScalarOp;
use ropt_ir::{Dense, Scalar, Type};

/// The type of an LLVM value.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Ty {
    Void,
    /// A scalar or a vector.
    Number(Type),
    /// A pointer into the given address space.
    Pointer(u32),
    /// Anything else, as LLVM writes it.
    Other(String),
}

impl Ty {
    pub fn number(&self) -> Option<&Type> {
        if let Self::Number(ty) = self { Some(ty) } else { None }
    }

    pub fn is_pointer(&self) -> bool {
        matches!(self, Self::Pointer(_))
    }
}

/// LLVM's syntax.
impl fmt::Display for Ty {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Void => f.write_str("void"),
            Self::Pointer(space) => write!(f, "ptr addrspace({space})"),
            Self::Other(text) => f.write_str(text),
            Self::Number(Type::Vector(lanes, element)) => {
                write!(f, "<{} x {}>", lanes[0], Self::Number((*element).into()))
            }
            Self::Number(Type::Scalar(Scalar::F16)) => f.write_str("half"),
            Self::Number(Type::Scalar(Scalar::BF16)) => f.write_str("bfloat"),
            Self::Number(Type::Scalar(Scalar::F32)) => f.write_str("float"),
            Self::Number(Type::Scalar(Scalar::F64)) => f.write_str("double"),
            Self::Number(integer) => integer.fmt(f),
        }
    }
}

/// What is known of a function before any argument is bound.
pub(super) struct Outline {
    pub name: String,
    pub parameters: Vec<Parameter>,
    pub result: Ty,
    pub is_public: bool,
    pub is_kernel: bool,
    /// The number of instructions; 0 for a declaration.
    pub size: usize,
    /// The name of the function that each call in it calls.
    pub callees: Vec<String>,
    /// The only work-group size that a kernel accepts, if it names one.
    pub required_size: Vec<i64>,
}

pub(super) struct Parameter {
    pub name: String,
    pub ty: Ty,
    /// Whether the function may read through this pointer.
    pub is_read: bool,
    /// Whether it may write through it.
    pub is_written: bool,
    /// Whether this is an OpenCL `local` pointer.
    pub is_local: bool,
    /// The number of bytes that it is declared to point to, or 0.
    pub dereferenceable: i64,
    /// The fields of a struct that it is indexed as.
    pub fields: Vec<Ty>,
    /// The TBAA type of each access through it, with the offset in bytes if that is constant.
    pub tags: Vec<(Option<i64>, String)>,
}

/// A position in [`Function::values`].
pub(super) type Id = usize;

/// A function with no parameters and no result, whose calls are inlined and whose loops are in LCSSA form.
#[derive(Default)]
pub(super) struct Function {
    pub values: Vec<Definition>,
    /// The first is the entry.
    pub blocks: Vec<Block>,
    /// Whether every float sum and product promises finite operands, and that the sign of a zero does not matter.
    pub is_finite_math: bool,
}

pub(super) struct Block {
    pub phis: Vec<Id>,
    pub body: Vec<Id>,
    pub exit: Exit,
}

#[derive(Clone, Copy)]
pub(super) enum Exit {
    Return,
    Jump(usize),
    Branch(Id, [usize; 2]),
}

impl Exit {
    pub fn targets(&self) -> &[usize] {
        match self {
            Self::Return => &[],
            Self::Jump(target) => std::slice::from_ref(target),
            Self::Branch(_, targets) => targets,
        }
    }
}

/// A constant or an instruction.
pub(super) struct Definition {
    pub ty: Ty,
    pub kind: Kind,
    pub operands: Vec<Id>,
}

pub(super) enum Kind {
    Constant(Dense),
    Undefined,
    Null,
    Object(Object),
    /// The block that each operand comes from.
    Phi(Vec<usize>),
    Scalar(ScalarOp),
    /// An integer as one of any width, or the value itself.
    Resize {
        signed: bool,
    },
    Bitcast,
    /// The first operand, plus each other one times its scale, plus the offset, in bytes.
    Address {
        scales: Vec<i64>,
        offset: i64,
    },
    PointerToInteger,
    Load {
        align: i64,
    },
    /// The operands are the pointer and the value.
    Store {
        align: i64,
    },
    /// The operands are the pointer, the byte and the number of bytes.
    Fill {
        align: i64,
    },
    /// The operands are the target, the source and the number of bytes. The two may overlap.
    Copy {
        align: i64,
    },
    /// Combines the value with memory by this op, or else exchanges it.
    Atomic(Option<ScalarOp>),
    /// A call of a function that has no body.
    Call {
        name: String,
        returns_new_memory: bool,
    },
    Extract,
    Insert,
    Shuffle(Vec<i64>),
}

/// A global variable or a stack slot.
pub(super) struct Object {
    /// The name of a global.
    pub name: Option<String>,
    pub bytes: i64,
    /// The dimensions, if it is an array.
    pub dims: Vec<i64>,
    /// The initial contents, unless they are undefined.
    pub contents: Option<Vec<u8>>,
    /// Whether only the function can change it.
    pub is_own: bool,
}
