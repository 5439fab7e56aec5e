//! Sets of integer points.

use std::ffi::{CStr, c_uint};
use std::fmt;
use std::ops::Range;

use crate::ffi::*;
use crate::{Context, Owned, Result, c_string, take_integer, truth};

/// A union of integer polyhedra, which may depend on named parameters.
pub struct Set {
    // Fields are dropped in order, and the set must go before its context.
    object: Owned,
    pub(crate) context: Context,
}

impl Set {
    pub(crate) fn own(context: &Context, raw: Raw) -> Self {
        Self { object: Owned(raw, isl_set_free), context: context.clone() }
    }

    /// A new reference, for a function that consumes its argument.
    pub(crate) fn copy(&self) -> Raw {
        // SAFETY: the set is alive or null.
        unsafe { isl_set_copy(self.object.0) }
    }

    fn combine(&self, other: &Self, operation: unsafe extern "C" fn(Raw, Raw) -> Raw) -> Self {
        self.context.assert_same(&other.context);
        // SAFETY: each operation consumes two sets of one context, checks that their spaces match, and gives a set.
        Self::own(&self.context, unsafe { operation(self.copy(), other.copy()) })
    }

    /// The points in both sets.
    pub fn intersect(&self, other: &Self) -> Self {
        self.combine(other, isl_set_intersect)
    }

    /// The points for those values of the parameters that are in `parameters`.
    pub fn intersect_parameters(&self, parameters: &Self) -> Self {
        self.combine(parameters, isl_set_intersect_params)
    }

    /// The points in either set.
    pub fn union(&self, other: &Self) -> Self {
        self.combine(other, isl_set_union)
    }

    /// The points that are not in `other`.
    pub fn subtract(&self, other: &Self) -> Self {
        self.combine(other, isl_set_subtract)
    }

    /// Each point followed by each of `other`'s.
    pub fn product(&self, other: &Self) -> Self {
        self.combine(other, isl_set_flat_product)
    }

    /// The values of the parameters for which there is a point.
    pub fn parameters(&self) -> Self {
        // SAFETY: the function consumes a set and gives one.
        Self::own(&self.context, unsafe { isl_set_params(self.copy()) })
    }

    /// The same points, in as few polyhedra as isl can find.
    pub fn coalesce(&self) -> Self {
        // SAFETY: the function consumes a set and gives one.
        Self::own(&self.context, unsafe { isl_set_coalesce(self.copy()) })
    }

    /// The set with unconstrained dimensions before and after its own.
    pub fn pad(&self, before: usize, after: usize) -> Self {
        // SAFETY: each function consumes a set and gives one.
        let raw = unsafe {
            isl_set_add_dims(isl_set_insert_dims(self.copy(), DIM_SET, 0, before as c_uint), DIM_SET, after as c_uint)
        };
        Self::own(&self.context, raw)
    }

    /// The points without some of their dimensions.
    pub fn project_out(&self, dims: Range<usize>) -> Self {
        // SAFETY: the function consumes a set, checks the range, and gives a set.
        let raw = unsafe { isl_set_project_out(self.copy(), DIM_SET, dims.start as c_uint, dims.len() as c_uint) };
        Self::own(&self.context, raw)
    }

    /// Whether there is no point, whatever the parameters are.
    pub fn is_empty(&self) -> Result<bool> {
        // SAFETY: the set is alive or null, and is only read.
        truth(unsafe { isl_set_is_empty(self.object.0) })
    }

    /// Whether each point is in `other`.
    pub fn is_subset(&self, other: &Self) -> Result<bool> {
        self.context.assert_same(&other.context);
        // SAFETY: the sets are alive or null, and are only read.
        truth(unsafe { isl_set_is_subset(self.object.0, other.object.0) })
    }

    /// The least value of a function such as `{ [i, j] -> [i - j] }`, over all points and parameters. `None` if the set
    /// is empty, or if that value is infinite or beyond 2^44.
    pub fn min(&self, function: &str) -> Result<Option<i64>> {
        // SAFETY: both objects are of one context, and are only read. The value is the caller's.
        unsafe {
            let function = Owned(isl_aff_read_from_str(self.context.raw(), c_string(function).as_ptr()), isl_aff_free);
            take_integer(isl_set_min_val(self.object.0, function.0))
        }
    }
}

impl Clone for Set {
    fn clone(&self) -> Self {
        Self::own(&self.context, self.copy())
    }
}

/// isl's notation.
impl fmt::Display for Set {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // SAFETY: isl returns null, or a string that the caller frees.
        unsafe {
            let text = isl_set_to_str(self.object.0);
            let written =
                f.write_str(&if text.is_null() { "null".into() } else { CStr::from_ptr(text).to_string_lossy() });
            free(text);
            written
        }
    }
}
