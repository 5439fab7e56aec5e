//! A small safe wrapper of [isl](https://libisl.sourceforge.io), the integer set library.
//!
//! Sets and functions are written in isl's own notation. Integer programming can take exponential time, so a
//! [`Context`] has a budget of operations. Once that is spent, or after any other error, isl returns null objects and
//! passes them on. So operations that build sets never fail, and the next question about the result gives [`GaveUp`].
//!
//! ```
//! let isl = ropt_isl::Context::new(100_000);
//! let triangle = isl.set("{ [i, j] : 0 <= j < i < 10 }");
//! assert_eq!(triangle.min("{ [i, j] -> [i + j] }"), Ok(Some(1)));
//! assert_eq!(triangle.intersect(&isl.set("{ [i, i] }")).is_empty(), Ok(true));
//!
//! let spent = ropt_isl::Context::new(10);
//! assert_eq!(spent.set("{ [i, j] : 0 <= j < i < 10 }").is_empty(), Err(ropt_isl::GaveUp));
//! ```

#![allow(unsafe_code, reason = "this crate is the boundary to isl's C API")]

mod ast;
mod ffi;
mod schedule;
mod set;

use std::ffi::{CString, c_int};
use std::rc::Rc;

pub use self::ast::{Ast, Expr, Operator};
use self::ffi::*;
pub use self::schedule::Schedule;
pub use self::set::Set;

/// isl has no answer: its budget is spent, or it was given something malformed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("it is too complex for isl's budget of operations")]
pub struct GaveUp;

/// The answer to a question.
pub type Result<T> = std::result::Result<T, GaveUp>;

/// Numbers of a greater magnitude are not handed out, so that callers can compute with them.
const MAX_MAGNITUDE: i64 = 1 << 44;

/// One of isl's objects, or null, with the function that frees it.
struct Owned(Raw, unsafe extern "C" fn(Raw) -> Raw);

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: the object is owned, and isl's functions that free accept null.
        unsafe { self.1(self.0) };
    }
}

struct OwnedContext(Raw);

impl Drop for OwnedContext {
    fn drop(&mut self) {
        // SAFETY: each object holds a reference to its context, so none is left.
        unsafe { isl_ctx_free(self.0) }
    }
}

/// What owns isl's objects, and counts their operations. Clones share the budget.
#[derive(Clone)]
pub struct Context(Rc<OwnedContext>);

impl Context {
    /// A context that gives up after this many allocations and pivots. The count does not depend on the machine.
    pub fn new(max_operations: u32) -> Self {
        // SAFETY: the options are set on a context that is checked to exist.
        unsafe {
            let raw = isl_ctx_alloc();
            assert!(!raw.is_null(), "there is no memory for isl");
            isl_options_set_on_error(raw, ON_ERROR_CONTINUE);
            isl_options_set_ast_build_atomic_upper_bound(raw, 1);
            isl_options_set_ast_build_allow_else(raw, 0);
            isl_ctx_set_max_operations(raw, max_operations.max(1).into());
            Self(Rc::new(OwnedContext(raw)))
        }
    }

    /// Gives the context its whole budget again. Objects that were made after it ran out stay null.
    pub fn renew(&self) {
        // SAFETY: the context is alive.
        unsafe { isl_ctx_reset_operations(self.raw()) }
    }

    /// Parses a set, such as `[n] -> { [i] : 0 <= i < n }`.
    pub fn set(&self, text: &str) -> Set {
        // SAFETY: the context is alive, and the text ends with a NUL.
        Set::own(self, unsafe { isl_set_read_from_str(self.raw(), c_string(text).as_ptr()) })
    }

    fn raw(&self) -> Raw {
        self.0.0
    }

    fn assert_same(&self, other: &Self) {
        assert!(Rc::ptr_eq(&self.0, &other.0), "isl cannot combine the objects of two contexts");
    }
}

/// Text with a NUL in it becomes empty, which does not parse.
fn c_string(text: &str) -> CString {
    CString::new(text).unwrap_or_default()
}

fn truth(answer: c_int) -> Result<bool> {
    if answer < 0 { Err(GaveUp) } else { Ok(answer != 0) }
}

/// `None` for an infinity, or beyond [`MAX_MAGNITUDE`].
///
/// # Safety
/// `raw` must be an `isl_val` that the caller owns, or null.
unsafe fn take_integer(raw: Raw) -> Result<Option<i64>> {
    let value = Owned(raw, isl_val_free);
    // SAFETY: the first call fails on null, and only an integer is read.
    unsafe {
        let is_small = || isl_val_cmp_si(value.0, MAX_MAGNITUDE) <= 0 && isl_val_cmp_si(value.0, -MAX_MAGNITUDE) >= 0;
        Ok((truth(isl_val_is_int(value.0))? && is_small()).then(|| isl_val_get_num_si(value.0)))
    }
}
