//! Strings and lists across the C API.

use std::ffi::c_void;

use mlir_sys::{MlirStringCallback, MlirStringRef};

/// Borrows `text` for one call into MLIR.
pub(crate) fn string_ref(text: &str) -> MlirStringRef {
    MlirStringRef { data: text.as_ptr().cast(), length: text.len() }
}

/// # Safety
/// The bytes of `raw` must stay valid for `'a`.
pub(crate) unsafe fn bytes<'a>(raw: MlirStringRef) -> &'a [u8] {
    if raw.length == 0 {
        return &[];
    }
    // SAFETY: the caller vouches for the bytes.
    unsafe { std::slice::from_raw_parts(raw.data.cast(), raw.length) }
}

/// # Safety
/// The bytes of `raw` must be valid.
pub(crate) unsafe fn string(raw: MlirStringRef) -> String {
    // SAFETY: the bytes are copied at once.
    String::from_utf8_lossy(unsafe { bytes(raw) }).into_owned()
}

/// Passes on what an MLIR printer writes to its callback.
pub(crate) fn for_each_piece(print: impl FnOnce(MlirStringCallback, *mut c_void), mut write: &mut dyn FnMut(&[u8])) {
    unsafe extern "C" fn forward(piece: MlirStringRef, write: *mut c_void) {
        // SAFETY: `write` points to the reference below, and MLIR keeps `piece` alive during the call.
        unsafe { (*write.cast::<&mut dyn FnMut(&[u8])>())(bytes(piece)) }
    }
    print(Some(forward), (&raw mut write).cast());
}

/// Gathers what an MLIR printer writes to its callback.
pub(crate) fn collect_bytes(print: impl FnOnce(MlirStringCallback, *mut c_void)) -> Vec<u8> {
    let mut buffer = Vec::new();
    for_each_piece(print, &mut |piece| buffer.extend_from_slice(piece));
    buffer
}

/// As [`collect_bytes`], for printers of text.
pub(crate) fn collect_text(print: impl FnOnce(MlirStringCallback, *mut c_void)) -> String {
    String::from_utf8(collect_bytes(print)).unwrap_or_else(|bad| String::from_utf8_lossy(bad.as_bytes()).into_owned())
}

/// Lends `text` followed by the NUL byte that MLIR's lexer reads past the end.
pub(crate) fn with_terminated<T>(text: &[u8], parse: impl FnOnce(MlirStringRef) -> T) -> T {
    let terminated = [text, &[0]].concat();
    parse(MlirStringRef { data: terminated.as_ptr().cast(), length: text.len() })
}
