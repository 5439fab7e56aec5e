//! Arrays and `.npy` files, and loading and calling compiled kernels. It knows nothing of MLIR.

mod aarch64;
mod array;
mod compare;
mod description;
mod element;
mod emulator;
mod guarded;
mod kernel;
mod mapped;
mod native;
mod npy;
mod qemu;
mod raw;
mod safetensors;
mod script;
mod shape;
mod state;
mod timing;
mod weights;

pub use array::Array;
pub use compare::Mismatch;
pub use description::{Description, OpenSize, Parameter, ShapeRules};
pub use element::{Element, ElementType};
pub use kernel::{Buffers, Executor, Kernel, Measurement};
#[doc(hidden)]
pub use mapped::mapped;
pub use qemu::Qemu;
#[doc(hidden)]
pub use raw::ParallelFor;
pub use shape::{Shape, Signature};
pub use timing::Timing;

/// Why an array could not be made or a kernel could not be called.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Error {
    #[error("{0}")]
    Io(#[from] std::io::Error),
    #[error("not a readable .npy file: {0}")]
    Npy(String),
    #[error("not a readable .npz file: {0}")]
    Npz(String),
    #[error("'{0}' is not a shape; write it like f32[2,3]")]
    ShapeSyntax(String),
    #[error("{0} does not fit in memory")]
    TooLarge(Shape),
    #[error("{shape} does not hold {count} elements of {element}")]
    Elements { shape: Shape, count: usize, element: ElementType },
    #[error("the kernel has {wanted} {role}{}, but {got} {} given", if *.wanted == 1 { "" } else { "s" }, if *.got == 1 { "was" } else { "were" })]
    ArgumentCount { role: &'static str, wanted: usize, got: usize },
    #[error("{role} {position} must be {wanted}, but is {got}")]
    Argument { role: &'static str, position: usize, wanted: Shape, got: Shape },
    #[error(
        "{role} {position} must be an aligned buffer for {wanted}, but is misaligned or has the wrong size ({bytes} bytes)"
    )]
    Buffer { role: &'static str, position: usize, wanted: Shape, bytes: usize },
    #[error("cannot load the compiled kernel: {0}")]
    Load(String),
    #[error("{role} {position} must be {wanted}, but is a slice of {length} {element}")]
    Slice { role: &'static str, position: usize, wanted: Shape, length: usize, element: ElementType },
    #[error("the kernel {0}")]
    Fault(String),
    #[error("{0}")]
    Device(String),
    #[error("the kernel could not allocate its workspace")]
    Workspace,
    #[error("an index is outside its array, or an assertion does not hold")]
    FailedCheck,
    #[error("this processor lacks an instruction set that the kernel was compiled for")]
    Processor,
    #[error("input {position}{} must be {wanted}, but is {got}", wanted.name.as_ref().map(|name| format!(" ({name})")).unwrap_or_default())]
    Parameter { position: usize, wanted: Box<Parameter>, got: Shape },
    #[error("{0}")]
    Sizes(String),
    #[error("not a readable .safetensors file: {0}")]
    Safetensors(String),
}

impl Error {
    /// What a status other than 0 from a kernel's C function means.
    fn from_status(status: i32) -> Self {
        match status {
            1 => Self::Workspace,
            3 => Self::FailedCheck,
            4 => Self::Processor,
            5 => Self::Sizes("the kernel does not take arrays of these sizes".into()),
            _ => Self::Fault(format!("returned {status}")),
        }
    }
}

/// The result of anything in this crate that can fail.
pub type Result<T> = std::result::Result<T, Error>;
