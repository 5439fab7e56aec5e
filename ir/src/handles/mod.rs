//! Copyable handles into a module that is being edited.
//!
//! Every `unsafe` block here rests on one invariant: a handle borrows its [`Module`], and the module frees IR only
//! through `&mut self`. So the raw pointer in a handle is always alive.

mod block;
mod op;
mod region;
mod value;

use mlir_sys::{MlirBlock, MlirOperation, MlirValue};

pub use self::region::Region;
use crate::Module;

macro_rules! handle {
    ($(#[$doc:meta])* $name:ident($raw:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Copy)]
        pub struct $name<'m> {
            pub(crate) module: &'m Module,
            pub(crate) raw: $raw,
        }

        impl<'m> $name<'m> {
            pub(crate) fn new(module: &'m Module, raw: $raw) -> Self {
                Self { module, raw }
            }
        }

        impl PartialEq for $name<'_> {
            fn eq(&self, other: &Self) -> bool {
                self.raw.ptr == other.raw.ptr
            }
        }

        impl Eq for $name<'_> {}

        impl std::hash::Hash for $name<'_> {
            fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
                self.raw.ptr.hash(state);
            }
        }
    };
}

handle! {
    /// An operation.
    Op(MlirOperation)
}

handle! {
    /// A list of ops with arguments.
    Block(MlirBlock)
}

handle! {
    /// An op's result or a block's argument.
    Value(MlirValue)
}
