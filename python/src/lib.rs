//! `ropt._native`: what the Python package needs of the compiler and the runtime. The package has the rest.

#![allow(unsafe_code, reason = "this crate is a boundary to NumPy, DLPack, XLA and generated code")]

mod arrays;
mod dlpack;
mod kernel;
mod pool;
mod worker;
mod xla;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use ropt::Cache;

pyo3::create_exception!(ropt, Error, PyException, "A program that ropt refuses, or a call that fails.");

fn error(message: impl ToString) -> PyErr {
    Error::new_err(message.to_string())
}

/// Runs one of the commands as the whole work of this process, and returns its exit status.
#[pyfunction]
fn main(py: Python, command: &str, words: Vec<OsString>) -> u8 {
    ropt::set_arguments(words);
    let status = py.detach(|| match command {
        "ropt-opt" => ropt::opt_main(ropt::registry()),
        "ropt-lsp" => ropt::lsp_main(ropt::registry()),
        _ => ropt_tools::main(),
    });
    (0..u8::MAX).find(|&number| ExitCode::from(number) == status).unwrap_or(u8::MAX)
}

/// Runs a command that writes files.
#[pyfunction]
fn execute(words: Vec<OsString>, contents: Option<&[u8]>, progress: Bound<PyAny>) -> PyResult<()> {
    let contents = contents.map(<[u8]>::to_vec);
    worker::run(&progress, |compiler| ropt_tools::embedded::execute(compiler, words, contents))
}

/// The cache's folder, entries, bytes and limit.
#[pyfunction]
fn cache(clear: bool) -> PyResult<(PathBuf, usize, u64, u64)> {
    let cache = Cache::of_user().ok_or_else(|| error("there is no home folder; set ROPT_CACHE_DIR"))?;
    if clear {
        cache.clear().map_err(error)?;
    }
    let (entries, bytes) = cache.usage();
    Ok((cache.folder().to_owned(), entries, bytes, cache.limit))
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::dlpack::read_dlpack;
    #[pymodule_export]
    use super::kernel::{Caller, Kernel, compile};
    #[pymodule_export]
    use super::worker::wait_for_stopped_work;
    #[pymodule_export]
    use super::xla::{XlaTarget, xla_handler};
    #[pymodule_export]
    use super::{Error, cache, execute, main};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
