use mlir_sys::*;

use super::affine::{read_map, write_map};
use super::declared::{read_declared, write_declared};
use super::types::{read_scalar, read_type, write_type};
use crate::bridge::{bridge_make_attr, bridge_read_attr};
use crate::ffi::{self, string_ref};
use crate::{Attr, Context, Dense, Error, Number, Result, Scalar, Type};

/// # Safety
/// `raw` must belong to a live context.
pub(crate) unsafe fn read_attr(raw: MlirAttribute) -> Attr {
    // SAFETY: passed on from the caller.
    unsafe { read_known(raw).unwrap_or_else(|| Attr::Text(print(raw))) }
}

unsafe fn print(raw: MlirAttribute) -> String {
    // SAFETY: any attribute can be printed.
    ffi::collect_text(|callback, data| unsafe { mlirAttributePrint(raw, callback, data) })
}

unsafe fn read_known(raw: MlirAttribute) -> Option<Attr> {
    // SAFETY: each accessor is called only on the kind of attribute that it is for, with a position below the count.
    unsafe {
        Some(if mlirAttributeIsAInteger(raw) {
            let ty = read_scalar(mlirAttributeGetType(raw))?;
            Attr::Number(Number::int(ty, mlirIntegerAttrGetValueInt(raw)))
        } else if mlirAttributeIsAFloat(raw) {
            let ty = read_scalar(mlirAttributeGetType(raw))?;
            let value = mlirFloatAttrGetValueDouble(raw);
            if value.is_nan() {
                // Only the printed form, `0x7FC00000 : f32`, keeps the payload.
                let text = print(raw);
                let digits = text.strip_prefix("0x")?.split(' ').next()?;
                return Some(Attr::Number(Number::from_bits(ty, u64::from_str_radix(digits, 16).ok()?)));
            }
            Attr::Number(Number::float(ty, value))
        } else if mlirAttributeIsAUnit(raw) {
            Attr::Unit
        } else if mlirAttributeIsAString(raw) {
            Attr::String(String::from_utf8(ffi::bytes(mlirStringAttrGetValue(raw)).to_vec()).ok()?)
        } else if mlirAttributeIsAFlatSymbolRef(raw) {
            Attr::Symbol(ffi::string(mlirFlatSymbolRefAttrGetValue(raw)))
        } else if mlirAttributeIsAType(raw) {
            Attr::Type(read_type(mlirTypeAttrGetValue(raw)))
        } else if mlirAttributeIsAAffineMap(raw) {
            Attr::Map(read_map(mlirAffineMapAttrGetValue(raw))?)
        } else if mlirAttributeIsAArray(raw) {
            (0..mlirArrayAttrGetNumElements(raw)).map(|i| read_attr(mlirArrayAttrGetElement(raw, i))).collect()
        } else if mlirAttributeIsADictionary(raw) {
            let entries = (0..mlirDictionaryAttrGetNumElements(raw)).map(|i| mlirDictionaryAttrGetElement(raw, i));
            Attr::Dict(entries.map(|e| (ffi::string(mlirIdentifierStr(e.name)), read_attr(e.attribute))).collect())
        } else if mlirAttributeIsADenseI32Array(raw) {
            Attr::I32Array(
                (0..mlirDenseArrayGetNumElements(raw)).map(|i| mlirDenseI32ArrayGetElement(raw, i)).collect(),
            )
        } else if mlirAttributeIsADenseI64Array(raw) {
            Attr::I64Array(
                (0..mlirDenseArrayGetNumElements(raw)).map(|i| mlirDenseI64ArrayGetElement(raw, i)).collect(),
            )
        } else if mlirAttributeIsADenseElements(raw) || mlirAttributeIsADenseResourceElements(raw) {
            let ty = read_type(mlirAttributeGetType(raw));
            let element = ty.element()?;
            let context = Context::of_this_thread(mlirAttributeGetContext(raw));
            if let Some(known) = context.as_ref().and_then(|context| context.large_constants().elements(raw)) {
                return Some(Attr::Dense(ty, known));
            }
            let is_resource = mlirAttributeIsADenseResourceElements(raw);
            let count = if !is_resource && mlirDenseElementsAttrIsSplat(raw) { 1 } else { ty.element_count() };
            let dense = if is_resource {
                let bytes = ffi::bytes(crate::bridge::bridge_resource_bytes(raw));
                (!ty.is_open() && bytes.len() as i64 == count * element.bytes())
                    .then(|| Dense::from_bytes(element, bytes))?
            } else if element == Scalar::I1 {
                let bit = |i: i64| Number::int(element, mlirDenseElementsAttrGetBoolValue(raw, i as isize).into());
                Dense::new(element, (0..count).map(bit))
            } else {
                let (data, length) = (mlirDenseElementsAttrGetRawData(raw).cast(), (count * element.bytes()) as usize);
                Dense::from_bytes(element, ffi::bytes(MlirStringRef { data, length }))
            };
            context.inspect(|context| context.large_constants().remember(&ty, &dense, raw));
            Attr::Dense(ty, dense)
        } else {
            read_declared(bridge_read_attr(raw)).map(|(name, parameters)| Attr::Declared(name, parameters))?
        })
    }
}

pub(crate) fn write_attr(context: &Context, attr: &Attr) -> Result<MlirAttribute> {
    let raw = context.raw();
    // SAFETY: the context is alive, each number has a type of its kind, and each pointer comes with its length.
    unsafe {
        Ok(match attr {
            Attr::Unit => mlirUnitAttrGet(raw),
            Attr::Number(number) if number.to_f64().is_nan() => {
                parse(context, &format!("{:#X} : {}", number.bits(), number.ty()))?
            }
            Attr::Number(number) => match write_type(context, &number.ty().into())? {
                ty if number.ty().is_float() => mlirFloatAttrDoubleGet(raw, ty, number.to_f64()),
                ty => mlirIntegerAttrGet(ty, number.signed()),
            },
            Attr::String(text) => mlirStringAttrGet(raw, string_ref(text)),
            Attr::Symbol(name) => mlirFlatSymbolRefAttrGet(raw, string_ref(name)),
            Attr::Type(ty) => mlirTypeAttrGet(write_type(context, ty)?),
            Attr::Map(map) => mlirAffineMapAttrGet(write_map(context, map)?),
            Attr::I32Array(values) => mlirDenseI32ArrayGet(raw, values.len() as isize, values.as_ptr()),
            Attr::I64Array(values) => mlirDenseI64ArrayGet(raw, values.len() as isize, values.as_ptr()),
            Attr::Array(items) => {
                let items = items.iter().map(|item| write_attr(context, item)).collect::<Result<Vec<_>>>()?;
                mlirArrayAttrGet(raw, items.len() as isize, items.as_ptr())
            }
            Attr::Dict(entries) => {
                let named = |(name, value): &(String, Attr)| {
                    Ok(mlirNamedAttributeGet(mlirIdentifierGet(raw, string_ref(name)), write_attr(context, value)?))
                };
                let entries = entries.iter().map(named).collect::<Result<Vec<_>>>()?;
                mlirDictionaryAttrGet(raw, entries.len() as isize, entries.as_ptr())
            }
            Attr::Dense(ty, dense) => write_dense(context, ty, dense)?,
            Attr::Declared(name, parameters) => write_declared(context, (name, parameters, false), bridge_make_attr)?,
            Attr::Text(text) => parse(context, text)?,
        })
    }
}

fn write_dense(context: &Context, ty: &Type, dense: &Dense) -> Result<MlirAttribute> {
    let (count, bytes) = (ty.element_count(), dense.bytes());
    let complete = dense.as_splat().is_some() || bytes.len() as i64 == count * dense.element().bytes();
    if !matches!(ty, Type::Tensor(..) | Type::Vector(..)) || ty.element() != Some(dense.element()) || !complete {
        return Err(Error::new(format!("the elements of a constant do not fit {ty}")));
    }
    if let Some(known) = context.large_constants().attribute(ty, dense) {
        return Ok(known);
    }
    let raw_type = write_type(context, ty)?;
    // SAFETY: the type is shaped, and the data holds either one of its elements or all of them.
    let raw = unsafe {
        if let Some(splat) = dense.as_splat() {
            mlirDenseElementsAttrSplatGet(raw_type, write_attr(context, &splat.into())?)
        } else if dense.element() == Scalar::I1 {
            let flags: Vec<i32> = bytes.iter().map(|&byte| byte.into()).collect();
            mlirDenseElementsAttrBoolGet(raw_type, flags.len() as isize, flags.as_ptr())
        } else if bytes.len() >= super::constants::MIN_RESOURCE_BYTES
            && ty.is_tensor()
            && dense.element() != Scalar::Index
        {
            super::constants::resource(raw_type, dense)
        } else {
            mlirDenseElementsAttrRawBufferGet(raw_type, bytes.len(), bytes.as_ptr().cast())
        }
    };
    context.large_constants().remember(ty, dense, raw);
    Ok(raw)
}

fn parse(context: &Context, text: &str) -> Result<MlirAttribute> {
    if let Some(&known) = context.parsed_attributes().borrow().get(text) {
        return Ok(known);
    }
    crate::nesting::check("", text.as_bytes())?;
    // SAFETY: the context is alive and the text is terminated.
    let parsed = ffi::with_terminated(text.as_bytes(), |text| unsafe { mlirAttributeParseGet(context.raw(), text) });
    context.check(!parsed.ptr.is_null(), "not an attribute").map_err(|e| e.with_note(format!("in '{text}'")))?;
    context.parsed_attributes().borrow_mut().insert(text.to_owned(), parsed);
    Ok(parsed)
}
