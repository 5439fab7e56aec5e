//! What LLVM IR does not say about a function, so that the caller must: its arguments' shapes, and its launch sizes.

use std::str::FromStr;

use ropt_ir::Scalar;

/// Offsets into an array have 32 bits.
pub(super) const MAX_BYTES: i64 = i32::MAX as i64;

/// How to call a function that is given as LLVM IR.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Call {
    /// The function. Without it, the only kernel, or else the only public function.
    pub function: Option<String>,
    /// One for each parameter, unless the IR describes them itself, as XLA's does.
    pub arguments: Vec<Argument>,
    /// The number of an OpenCL kernel's work-items in each of one to three dimensions.
    pub global_size: Vec<u32>,
    /// The number in each work-group. Without it, the kernel's required size, or else one that divides the global size.
    pub local_size: Vec<u32>,
    /// The names and contents of other files of LLVM IR, which define what the function calls.
    pub libraries: Vec<(String, Vec<u8>)>,
}

/// An argument of a function, parsed from one of these forms:
///
/// | text | meaning |
/// | --- | --- |
/// | `f32[2,3]` | an array, which is an input unless it is only written, and an output if it is written |
/// | `inout:f32[2,3]` | an array that is both |
/// | `out:f32[2,3]` | an output whose first contents are unspecified |
/// | `f32[]` | for a parameter that is no pointer, an input that holds its value |
/// | `1.5`, `1,-1` | a constant scalar or vector |
/// | `local:1024` | this many bytes of OpenCL local memory |
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Argument(pub(super) Binding);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Binding {
    Array(Shape, Option<Flow>),
    Constant(String),
    Local(i64),
}

/// How an array passes between the caller and the function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Flow {
    In,
    InOut,
    /// An output that starts as zeros.
    Zeroed,
    /// An output that starts unspecified.
    Out,
}

impl Flow {
    pub fn of(is_read: bool, is_written: bool) -> Self {
        match (is_read, is_written) {
            (_, false) => Self::In,
            (true, true) => Self::InOut,
            (false, true) => Self::Zeroed,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Shape {
    /// The element type as callers write it, such as `u8`.
    pub name: String,
    pub element: Scalar,
    pub dims: Vec<i64>,
}

impl Shape {
    pub fn new(name: &str, dims: Vec<i64>) -> Result<Self, String> {
        let element = match name.strip_prefix(['s', 'u']) {
            Some(bits) => bits.parse().ok().filter(|&bits| bits > 1).and_then(Scalar::integer),
            None if name == "pred" => Some(Scalar::I8),
            None => Scalar::from_name(name).filter(|element| element.is_float()),
        };
        let element = element.ok_or(format!("'{name}' is not an element type such as f32, s32 or u8"))?;
        match dims.iter().try_fold(element.bytes(), |bytes, &size| bytes.checked_mul(size.max(0))) {
            Some(1..=MAX_BYTES) => Ok(Self { name: name.into(), element, dims }),
            _ => Err("an array must have at least one element, and less than 2 GiB".into()),
        }
    }

    pub fn bytes(&self) -> i64 {
        self.dims.iter().product::<i64>() * self.element.bytes()
    }
}

impl FromStr for Argument {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let malformed =
            || format!("'{text}' is none of f32[2,3], out:f32[2,3], inout:f32[2,3], local:BYTES or a number");
        let (flow, rest) = match text.trim().split_once(':') {
            Some(("local", bytes)) => {
                let bytes = bytes.parse().ok().filter(|bytes| (1..=MAX_BYTES).contains(bytes));
                return bytes.map(|bytes| Self(Binding::Local(bytes))).ok_or_else(malformed);
            }
            Some(("out", rest)) => (Some(Flow::Out), rest),
            Some(("inout", rest)) => (Some(Flow::InOut), rest),
            _ if text.split(',').all(|lane| lane.trim().parse::<f64>().is_ok()) => {
                return Ok(Self(Binding::Constant(text.into())));
            }
            _ => (None, text.trim()),
        };
        let (name, dims) = rest.strip_suffix(']').and_then(|rest| rest.split_once('[')).ok_or_else(malformed)?;
        let dims = dims.split_terminator(',').map(|size| size.trim().parse().map_err(|_| malformed()));
        Ok(Self(Binding::Array(Shape::new(name, dims.collect::<Result<_, _>>()?)?, flow)))
    }
}
