use std::cell::RefCell;
use std::collections::HashMap;

use mlir_sys::*;

use super::declared::{read_declared, write_declared};
use crate::bridge::{bridge_make_type, bridge_read_type};
use crate::{Context, Error, Result, Scalar, Size, Type, ffi};

/// No array may have more elements, so that sizes in bytes and products of two sizes stay far from overflow.
const MAX_ELEMENTS: i64 = 1 << 40;
/// How MLIR writes the size of a dynamic dimension.
const DYNAMIC: i64 = i64::MIN;

thread_local! {
    /// The sizes in each encoding that has been read, since passes ask for the same types again and again.
    static OPEN_SIZES: RefCell<HashMap<String, Vec<i64>>> = RefCell::default();
}

/// # Safety
/// `raw` must belong to a live context.
pub(super) unsafe fn read_scalar(raw: MlirType) -> Option<Scalar> {
    // SAFETY: the integer accessors are called only on integer types.
    unsafe {
        if mlirTypeIsAInteger(raw) {
            return Scalar::integer(mlirIntegerTypeGetWidth(raw)).filter(|_| mlirIntegerTypeIsSignless(raw));
        }
        let kinds: [(unsafe extern "C" fn(MlirType) -> bool, Scalar); 5] = [
            (mlirTypeIsAF32, Scalar::F32),
            (mlirTypeIsAIndex, Scalar::Index),
            (mlirTypeIsAF64, Scalar::F64),
            (mlirTypeIsAF16, Scalar::F16),
            (mlirTypeIsABF16, Scalar::BF16),
        ];
        kinds.into_iter().find(|(is_kind, _)| is_kind(raw)).map(|(_, scalar)| scalar)
    }
}

/// # Safety
/// `raw` must belong to a live context.
pub(crate) unsafe fn read_type(raw: MlirType) -> Type {
    // SAFETY: each accessor is called only on the kind of type that it is for, with a position below the count.
    unsafe {
        if let Some(scalar) = read_scalar(raw) {
            return Type::Scalar(scalar);
        }
        if mlirTypeIsAFunction(raw) {
            let inputs = (0..mlirFunctionTypeGetNumInputs(raw)).map(|i| read_type(mlirFunctionTypeGetInput(raw, i)));
            let results = (0..mlirFunctionTypeGetNumResults(raw)).map(|i| read_type(mlirFunctionTypeGetResult(raw, i)));
            return Type::Function(inputs.collect(), results.collect());
        }
        if mlirTypeIsAShaped(raw) && mlirShapedTypeHasStaticShape(raw) {
            let rank = mlirShapedTypeGetRank(raw) as isize;
            let shape: Vec<i64> = (0..rank).map(|dim| mlirShapedTypeGetDimSize(raw, dim)).collect();
            let is_plain_tensor = mlirTypeIsARankedTensor(raw) && mlirRankedTensorTypeGetEncoding(raw).ptr.is_null();
            match read_type(mlirShapedTypeGetElementType(raw)) {
                _ if !is_valid_shape(&shape, 0) => {}
                element @ (Type::Scalar(_) | Type::Declared(..)) if is_plain_tensor => {
                    return Type::tensor(&shape, element);
                }
                Type::Scalar(element) if mlirTypeIsAVector(raw) && !mlirVectorTypeIsScalable(raw) => {
                    return Type::Vector(shape, element);
                }
                Type::Scalar(element)
                    if mlirTypeIsAMemRef(raw)
                        && mlirMemRefTypeGetMemorySpace(raw).ptr.is_null()
                        && mlirAttributeIsAAffineMap(mlirMemRefTypeGetLayout(raw))
                        && mlirAffineMapIsIdentity(mlirMemRefTypeGetAffineMap(raw)) =>
                {
                    return Type::MemRef(shape, element);
                }
                _ => {}
            }
        }
        if let Some(open) = read_open_tensor(raw) {
            return open;
        }
        if let Some((name, parameters)) = read_declared(bridge_read_type(raw)) {
            return Type::Declared(name, parameters);
        }
        Type::Text(ffi::collect_text(|callback, data| mlirTypePrint(raw, callback, data)))
    }
}

/// A tensor whose encoding is a string with a size for each dynamic dimension.
///
/// # Safety
/// `raw` must belong to a live context.
unsafe fn read_open_tensor(raw: MlirType) -> Option<Type> {
    // SAFETY: each accessor is called only on the kind of type or attribute that it is for, and within the rank.
    unsafe {
        let encoding = mlirTypeIsARankedTensor(raw).then(|| mlirRankedTensorTypeGetEncoding(raw))?;
        (!encoding.ptr.is_null() && mlirAttributeIsAString(encoding)).then_some(())?;
        let text = ffi::string(mlirStringAttrGetValue(encoding));
        let known = OPEN_SIZES.with_borrow(|known| known.get(&text).cloned());
        let sizes = known.or_else(|| {
            let sizes = Size::parse_list(&text).ok()?;
            OPEN_SIZES.with_borrow_mut(|known| known.insert(text, sizes.clone()));
            Some(sizes)
        })?;
        let mut open = sizes.into_iter();
        let size = |dim: i64| match mlirShapedTypeGetDimSize(raw, dim as isize) {
            fixed @ 0.. => Some(fixed),
            _ => open.next().filter(|&size| Size(size).is_open()),
        };
        let shape: Vec<i64> = (0..mlirShapedTypeGetRank(raw)).map(size).collect::<Option<_>>()?;
        (open.next().is_none() && Size::any_open(&shape) && is_valid_shape(&shape, 0)).then_some(())?;
        Some(Type::Tensor(shape, read_scalar(mlirShapedTypeGetElementType(raw))?))
    }
}

impl Context {
    /// `ty` with elements of type `to`, if it is a tensor or memref of `from`. Unlike [`Type::with_element`], this keeps
    /// dynamic sizes, layouts and memory spaces.
    #[doc(hidden)]
    pub fn replace_element(&self, ty: &Type, from: Scalar, to: Scalar) -> Option<Type> {
        let (raw, element) = (write_type(self, ty).ok()?, write_type(self, &to.into()).ok()?);
        // SAFETY: both types are of this context, and each accessor is called only on the kind of type that it is for.
        // The new type differs from a valid one only in its scalar element, so it is valid too.
        unsafe {
            if !mlirTypeIsAShaped(raw) || read_scalar(mlirShapedTypeGetElementType(raw)) != Some(from) {
                return None;
            }
            let rank = if mlirShapedTypeHasRank(raw) { mlirShapedTypeGetRank(raw) as isize } else { 0 };
            let shape: Vec<i64> = (0..rank).map(|dim| mlirShapedTypeGetDimSize(raw, dim)).collect();
            Some(read_type(if mlirTypeIsAMemRef(raw) {
                let (layout, space) = (mlirMemRefTypeGetLayout(raw), mlirMemRefTypeGetMemorySpace(raw));
                mlirMemRefTypeGet(element, rank, shape.as_ptr(), layout, space)
            } else if mlirTypeIsAUnrankedMemRef(raw) {
                mlirUnrankedMemRefTypeGet(element, mlirUnrankedMemrefGetMemorySpace(raw))
            } else if mlirTypeIsARankedTensor(raw) {
                mlirRankedTensorTypeGet(rank, shape.as_ptr(), element, mlirRankedTensorTypeGetEncoding(raw))
            } else if mlirTypeIsAUnrankedTensor(raw) {
                mlirUnrankedTensorTypeGet(element)
            } else {
                return None;
            }))
        }
    }
}

fn is_valid_shape(shape: &[i64], least: i64) -> bool {
    let count = shape.iter().try_fold(Size(1), |count, &size| match Size(size).constant() {
        Some(size) => count.checked_mul(size.max(1)).filter(|_| size >= least),
        None => count.checked_mul(size),
    });
    count.is_some_and(|count| count.is_open() || count.0 <= MAX_ELEMENTS)
}

pub(crate) fn write_type(context: &Context, ty: &Type) -> Result<MlirType> {
    let may_be_open = matches!(ty, Type::Tensor(..) | Type::MemRef(..));
    if !is_valid_shape(ty.shape(), matches!(ty, Type::Vector(..)).into()) || (ty.is_open() && !may_be_open) {
        return Err(Error::new(format!("{ty} has an impossible shape or more than 2^40 elements")));
    }
    let raw = context.raw();
    let dims: Vec<i64> = ty.shape().iter().map(|&size| Size(size).constant().unwrap_or(DYNAMIC)).collect();
    let (rank, shape) = (dims.len() as isize, dims.as_ptr());
    let element = |scalar: &Scalar| write_type(context, &Type::Scalar(*scalar));
    let list = |types: &[Type]| types.iter().map(|ty| write_type(context, ty)).collect::<Result<Vec<_>>>();
    // SAFETY: the context is alive, shapes are valid, and each pointer comes with its slice's length.
    unsafe {
        Ok(match ty {
            Type::Scalar(Scalar::Index) => mlirIndexTypeGet(raw),
            Type::Scalar(Scalar::F16) => mlirF16TypeGet(raw),
            Type::Scalar(Scalar::BF16) => mlirBF16TypeGet(raw),
            Type::Scalar(Scalar::F32) => mlirF32TypeGet(raw),
            Type::Scalar(Scalar::F64) => mlirF64TypeGet(raw),
            Type::Scalar(integer) => mlirIntegerTypeGet(raw, integer.bits()),
            Type::Vector(_, scalar) => mlirVectorTypeGet(rank, shape, element(scalar)?),
            Type::Tensor(_, scalar) => {
                let encoding = ty.encoding().map(|sizes| mlirStringAttrGet(raw, ffi::string_ref(&sizes)));
                mlirRankedTensorTypeGet(rank, shape, element(scalar)?, encoding.unwrap_or(mlirAttributeGetNull()))
            }
            Type::MemRef(_, scalar) => {
                mlirMemRefTypeContiguousGet(element(scalar)?, rank, shape, mlirAttributeGetNull())
            }
            Type::Function(inputs, results) => {
                let (inputs, results) = (list(inputs)?, list(results)?);
                mlirFunctionTypeGet(
                    raw,
                    inputs.len() as isize,
                    inputs.as_ptr(),
                    results.len() as isize,
                    results.as_ptr(),
                )
            }
            Type::Declared(name, parameters) => write_declared(context, (name, parameters, true), bridge_make_type)?,
            Type::TensorOf(_, element) if matches!(**element, Type::Declared(..)) => {
                mlirRankedTensorTypeGet(rank, shape, write_type(context, element)?, mlirAttributeGetNull())
            }
            Type::TensorOf(..) => write_type(context, &Type::Text(ty.to_string()))?,
            Type::Text(text) => {
                if let Some(&known) = context.parsed_types().borrow().get(text) {
                    return Ok(known);
                }
                crate::nesting::check("", text.as_bytes())?;
                let parsed = ffi::with_terminated(text.as_bytes(), |text| mlirTypeParseGet(raw, text));
                context.check(!parsed.ptr.is_null(), "not a type").map_err(|e| e.with_note(format!("in '{text}'")))?;
                context.parsed_types().borrow_mut().insert(text.clone(), parsed);
                parsed
            }
        })
    }
}
