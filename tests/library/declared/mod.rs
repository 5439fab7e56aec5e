//! Dialects that users declare.

mod conversion;
mod execution;
mod faults;
pub mod lab;
mod syntax;
mod upstream_passes;
