//! Conversion between ropt's plain values and MLIR's uniqued ones.
//!
//! Everything converted here is owned by the context and lives as long as it does. Each `read_` function requires
//! such an object, not null.

mod affine;
mod attr;
mod constants;
mod declared;
mod types;

use mlir_sys::*;

pub(crate) use self::affine::read_map_or_set;
pub(crate) use self::attr::{read_attr, write_attr};
pub(crate) use self::constants::LargeConstants;
pub(crate) use self::declared::read_attrs;
pub(crate) use self::types::{read_type, write_type};
use crate::{Context, Location, ffi};

/// # Safety
/// `raw` must belong to a live context.
pub(crate) unsafe fn read_location(raw: MlirLocation) -> Location {
    // SAFETY: each accessor is called only on the kind of location that it is for.
    unsafe {
        if mlirLocationIsAFileLineColRange(raw) {
            Location {
                file: ffi::string(mlirIdentifierStr(mlirLocationFileLineColRangeGetFilename(raw))).into(),
                line: mlirLocationFileLineColRangeGetStartLine(raw) as u32,
                column: mlirLocationFileLineColRangeGetStartColumn(raw) as u32,
            }
        } else if mlirLocationIsAName(raw) {
            read_location(mlirLocationNameGetChildLoc(raw))
        } else if mlirLocationIsACallSite(raw) {
            read_location(mlirLocationCallSiteGetCallee(raw))
        } else if mlirLocationIsAFused(raw) {
            fused_parts(raw).first().map_or_else(Location::default, |&first| read_location(first))
        } else {
            Location::default()
        }
    }
}

/// The parts of a fused location. Any other kind of location has none.
///
/// # Safety
/// `raw` must belong to a live context.
pub(crate) unsafe fn fused_parts(raw: MlirLocation) -> Vec<MlirLocation> {
    // SAFETY: the accessors are called only on a fused location, and the list has room for all its parts.
    unsafe {
        if !mlirLocationIsAFused(raw) {
            return Vec::new();
        }
        let mut parts = vec![raw; mlirLocationFusedGetNumLocations(raw) as usize];
        mlirLocationFusedGetLocations(raw, parts.as_mut_ptr());
        parts
    }
}

pub(crate) fn write_location(context: &Context, location: &Location) -> MlirLocation {
    let Location { file, line, column } = location;
    if file.is_empty() {
        return melior::ir::Location::unknown(context.melior()).to_raw();
    }
    melior::ir::Location::new(context.melior(), file, *line as usize, *column as usize).to_raw()
}
