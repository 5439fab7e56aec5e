use mlir_sys::*;

use crate::{AffineExpr, AffineMap, Atom, Context, Error, Result};

/// Maps with larger numbers stay text, which keeps index arithmetic clear of overflow.
const MAX_MAGNITUDE: i64 = 1 << 44;

/// `None` for maps with symbols, or that are not affine after all.
///
/// # Safety
/// `raw` must belong to a live context.
pub(super) unsafe fn read_map(raw: MlirAffineMap) -> Option<AffineMap> {
    // SAFETY: the map is alive.
    unsafe { read_map_with_symbols(raw).filter(|_| mlirAffineMapGetNumSymbols(raw) == 0) }
}

/// The symbols become dimensions, after the map's own.
unsafe fn read_map_with_symbols(raw: MlirAffineMap) -> Option<AffineMap> {
    // SAFETY: positions are below the count.
    unsafe {
        let dims = mlirAffineMapGetNumDims(raw) as usize;
        let results = (0..mlirAffineMapGetNumResults(raw)).map(|i| read_expr(mlirAffineMapGetResult(raw, i), dims));
        Some(AffineMap { dims: mlirAffineMapGetNumInputs(raw) as usize, results: results.collect::<Option<_>>()? })
    }
}

/// An affine map or an integer set, with its symbols as further dimensions. A set holds where no result is negative.
///
/// # Safety
/// `raw` must belong to a live context.
pub(crate) unsafe fn read_map_or_set(raw: MlirAttribute) -> Option<AffineMap> {
    // SAFETY: each accessor is called only on the kind of attribute that it is for, with positions below the count.
    unsafe {
        if mlirAttributeIsAAffineMap(raw) {
            return read_map_with_symbols(mlirAffineMapAttrGetValue(raw));
        }
        let (set, mut results) =
            (mlirAttributeIsAIntegerSet(raw).then(|| mlirIntegerSetAttrGetValue(raw))?, Vec::new());
        for position in 0..mlirIntegerSetGetNumConstraints(set) {
            let expr = read_expr(mlirIntegerSetGetConstraint(set, position), mlirIntegerSetGetNumDims(set) as usize)?;
            results.extend(mlirIntegerSetIsConstraintEq(set, position).then(|| expr.clone() * -1));
            results.push(expr);
        }
        Some(AffineMap { dims: mlirIntegerSetGetNumInputs(set) as usize, results })
    }
}

fn magnitude(expr: &AffineExpr) -> i64 {
    let divisor = |atom: &Atom| if let Atom::FloorDiv(_, divisor) = atom { *divisor } else { 1 };
    expr.terms().iter().map(|(atom, c)| c.abs().max(divisor(atom))).fold(expr.offset().abs().max(1), i64::max)
}

unsafe fn read_expr(raw: MlirAffineExpr, dims: usize) -> Option<AffineExpr> {
    // SAFETY: each accessor is called only on the kind of expression that it is for.
    unsafe {
        if mlirAffineExprIsADim(raw) {
            return Some(AffineExpr::dim(mlirAffineDimExprGetPosition(raw) as usize));
        }
        if mlirAffineExprIsASymbol(raw) {
            return Some(AffineExpr::dim(dims + mlirAffineSymbolExprGetPosition(raw) as usize));
        }
        if mlirAffineExprIsAConstant(raw) {
            let value = mlirAffineConstantExprGetValue(raw);
            return (value.unsigned_abs() <= MAX_MAGNITUDE as u64).then(|| value.into());
        }
        if !mlirAffineExprIsABinary(raw) {
            return None;
        }
        let left = read_expr(mlirAffineBinaryOpExprGetLHS(raw), dims)?;
        let right = read_expr(mlirAffineBinaryOpExprGetRHS(raw), dims)?;
        if mlirAffineExprIsAAdd(raw) {
            return Some(left + right);
        }
        let constant = right.as_constant()?;
        magnitude(&left).checked_mul(constant).filter(|product| product.abs() <= MAX_MAGNITUDE)?;
        if mlirAffineExprIsAMul(raw) {
            Some(left * constant)
        } else if constant <= 0 {
            None
        } else if mlirAffineExprIsAMod(raw) {
            Some(left.modulo(constant))
        } else if mlirAffineExprIsAFloorDiv(raw) {
            Some(left.floor_div(constant))
        } else {
            Some((left + (constant - 1)).floor_div(constant))
        }
    }
}

pub(super) fn write_map(context: &Context, map: &AffineMap) -> Result<MlirAffineMap> {
    if map.results.iter().any(|expr| expr.used_dims().last() >= Some(&map.dims)) {
        return Err(Error::new(format!("an affine map over {} loops uses a later one", map.dims)));
    }
    if map.results.iter().any(AffineExpr::is_open) {
        return Err(Error::new("an affine map cannot hold an open size"));
    }
    let mut results: Vec<_> = map.results.iter().map(|expr| write_expr(context, expr)).collect();
    // SAFETY: the context is alive, and the pointer comes with its length.
    Ok(unsafe { mlirAffineMapGet(context.raw(), map.dims as isize, 0, results.len() as isize, results.as_mut_ptr()) })
}

fn write_expr(context: &Context, expr: &AffineExpr) -> MlirAffineExpr {
    // SAFETY: the context is alive and owns every expression made here.
    unsafe {
        let constant = |value: i64| mlirAffineConstantExprGet(context.raw(), value);
        let sum = expr.terms().iter().fold(constant(0), |sum, (atom, coefficient)| {
            let atom = match atom {
                Atom::Dim(dim) => mlirAffineDimExprGet(context.raw(), *dim as isize),
                Atom::FloorDiv(inner, by) => mlirAffineFloorDivExprGet(write_expr(context, inner), constant(*by)),
                Atom::Mod(inner, by) => mlirAffineModExprGet(write_expr(context, inner), constant(*by)),
            };
            mlirAffineAddExprGet(sum, mlirAffineMulExprGet(atom, constant(*coefficient)))
        });
        mlirAffineAddExprGet(sum, constant(expr.offset()))
    }
}
