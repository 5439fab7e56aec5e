//! Each large constant is copied between MLIR and Rust only once, although every pass reads and writes it.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::c_void;

use mlir_sys::MlirAttribute;

use crate::{Dense, Type};

const MIN_BYTES: usize = 64 << 10;

/// The large constants of one context, whose attributes live as long as it does.
#[derive(Default)]
pub(crate) struct LargeConstants {
    elements: RefCell<HashMap<*const c_void, Dense>>,
    attributes: RefCell<HashMap<(Type, Dense), MlirAttribute>>,
}

impl LargeConstants {
    pub fn remember(&self, ty: &Type, elements: &Dense, attribute: MlirAttribute) {
        if elements.bytes().len() >= MIN_BYTES {
            self.elements.borrow_mut().insert(attribute.ptr, elements.clone());
            self.attributes.borrow_mut().insert((ty.clone(), elements.clone()), attribute);
        }
    }

    pub fn elements(&self, attribute: MlirAttribute) -> Option<Dense> {
        self.elements.borrow().get(&attribute.ptr).cloned()
    }

    pub fn attribute(&self, ty: &Type, elements: &Dense) -> Option<MlirAttribute> {
        (elements.bytes().len() >= MIN_BYTES).then_some(())?;
        self.attributes.borrow().get(&(ty.clone(), elements.clone())).copied()
    }
}
