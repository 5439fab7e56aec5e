//! Each large constant is copied between MLIR and Rust only once, although every pass reads and writes it.
//! A very large one is not copied at all: MLIR gets a `dense_resource` that shares its bytes.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::c_void;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use mlir_sys::{MlirAttribute, MlirType, mlirUnmanagedDenseResourceElementsAttrGet};

use crate::{Dense, Type};

const MIN_BYTES: usize = 64 << 10;
pub(super) const MIN_RESOURCE_BYTES: usize = 1 << 20;

/// A `dense_resource` that holds on to the elements for as long as its context lives.
///
/// # Safety
/// `ty` must be a shaped type of a live context, with as many elements as there are.
pub(super) unsafe fn resource(ty: MlirType, elements: &Dense) -> MlirAttribute {
    unsafe extern "C" fn release(owner: *mut c_void, _: *const c_void, _: usize, _: usize) {
        // SAFETY: this is the box below, which MLIR hands back once.
        drop(unsafe { Box::from_raw(owner.cast::<Dense>()) });
    }
    let name = format!("constant_{:08x}", BuildHasherDefault::<DefaultHasher>::default().hash_one(elements) as u32);
    let (bytes, owner) = (elements.bytes(), Box::into_raw(Box::new(elements.clone())));
    let alignment = (elements.element().bytes() as usize).min(1 << bytes.as_ptr().addr().trailing_zeros());
    let (name, data) = (crate::ffi::string_ref(&name), bytes.as_ptr().cast_mut().cast());
    // SAFETY: the box keeps the bytes alive, they have the stated alignment, and MLIR is told not to write them.
    unsafe {
        mlirUnmanagedDenseResourceElementsAttrGet(
            ty,
            name,
            data,
            bytes.len(),
            alignment,
            false,
            Some(release),
            owner.cast(),
        )
    }
}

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
