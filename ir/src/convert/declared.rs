//! Types and attributes of dialects declared in Rust.

use mlir_sys::*;

use super::{read_attr, write_attr};
use crate::bridge::Parametric;
use crate::ffi::{self, string_ref};
use crate::{Attr, Context, Error, Result, suggestion};

/// # Safety
/// `first` must point to `count` attributes of a live context.
pub(crate) unsafe fn read_attrs(first: *const MlirAttribute, count: usize) -> Vec<Attr> {
    // SAFETY: passed on from the caller.
    (0..count).map(|position| unsafe { read_attr(*first.add(position)) }).collect()
}

/// The full name and the parameters, if the type or attribute is a declared one.
///
/// # Safety
/// `raw` must describe an object of a live context.
pub(super) unsafe fn read_declared(raw: Parametric) -> Option<(String, Vec<Attr>)> {
    // SAFETY: the dialect is null or static, and the rest belongs to the context.
    unsafe {
        Some((
            format!("{}.{}", raw.dialect.as_ref()?.name, ffi::string(raw.name)),
            read_attrs(raw.parameters, raw.count),
        ))
    }
}

/// Checks the parameters, and calls `make`, which must be the bridge's function for types if `is_type` holds.
pub(super) fn write_declared<T>(
    context: &Context,
    (name, parameters, is_type): (&str, &[Attr], bool),
    make: unsafe extern "C" fn(MlirDialect, MlirStringRef, *const MlirAttribute, usize) -> T,
) -> Result<T> {
    let (prefix, own) = name.split_once('.').unwrap_or_default();
    let known = context
        .declared_dialect(prefix)
        .into_iter()
        .flat_map(|dialect| dialect.parametrics())
        .filter(|it| it.is_type == is_type);
    let definition = known.clone().find(|definition| definition.name == name).ok_or_else(|| {
        let (kind, hint) =
            (if is_type { "type" } else { "attribute" }, suggestion(name, known.map(|it| -> &str { it.name })));
        Error::new(format!("there is no declared {kind} '{name}'{hint}"))
    })?;
    let parameters = definition.check(parameters.to_vec()).map_err(Error::new)?;
    let raw = parameters.iter().map(|parameter| write_attr(context, parameter)).collect::<Result<Vec<_>>>()?;
    // SAFETY: the dialect is a declared one with a definition of this name and kind, and the pointer comes with its length.
    Ok(unsafe {
        make(mlirContextGetOrLoadDialect(context.raw(), string_ref(prefix)), string_ref(own), raw.as_ptr(), raw.len())
    })
}
