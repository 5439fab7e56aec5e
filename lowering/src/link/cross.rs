//! Linking for Linux on AArch64, on a machine that has none of its files.

use object::write::Object;
use object::{Architecture, BinaryFormat, Endianness};
use ropt_ir::{Error, Result};

use super::words;
use crate::llvm::lld;

const C_LIBRARIES: [&str; 2] = ["libm.so.6", "libc.so.6"];
const LOADER: &str = "/lib/ld-linux-aarch64.so.1";

/// Empty libraries under the names of the C library's parts. What is linked with them asks the loader for the real ones,
/// and its symbols are looked up then.
pub(super) fn c_libraries() -> Result<Vec<Vec<u8>>> {
    let empty =
        Object::new(BinaryFormat::Elf, Architecture::Aarch64, Endianness::Little).write().map_err(Error::new)?;
    C_LIBRARIES.iter().map(|name| lld::link(&[&empty], words(&["-shared", "-soname", name]))).collect()
}

/// A program that uses the C library.
pub(crate) fn executable(object: &[u8]) -> Result<Vec<u8>> {
    let libraries = c_libraries()?;
    let files: Vec<&[u8]> = [object].into_iter().chain(libraries.iter().map(Vec::as_slice)).collect();
    lld::link(&files, words(&["-pie", "--dynamic-linker", LOADER, "--unresolved-symbols=ignore-all", "-z", "undefs"]))
}
