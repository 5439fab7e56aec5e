//! The functions of the C++ bridge in `ir/bridge`, where each is described.

use std::ffi::{c_char, c_int, c_uint, c_void};

use mlir_sys::*;

use crate::{Dialect, OpDefinition};

/// A C++ object that Rust only hands back.
macro_rules! opaque {
    ($($name:ident)*) => {$(
        #[derive(Clone, Copy)]
        #[repr(transparent)]
        pub(crate) struct $name(pub *mut c_void);
    )*};
}

opaque!(LoadingDialect CppString List RawParser RawPrinter RawPass);

/// What came of trying to parse something.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C)]
#[allow(dead_code, reason = "C++ makes the values")]
pub(crate) enum Outcome {
    Failed = -1,
    Absent,
    Parsed,
}

/// A declared type or attribute; `dialect` is null for any other.
#[repr(C)]
pub(crate) struct Parametric {
    pub dialect: *const Dialect,
    pub name: MlirStringRef,
    pub parameters: *const MlirAttribute,
    pub count: usize,
}

#[repr(C)]
pub(crate) struct OptionInfo {
    pub name: MlirStringRef,
    pub help: MlirStringRef,
}

#[repr(C)]
pub(crate) struct RawSettings {
    pub allows_unregistered: bool,
    pub verifies_diagnostics: bool,
    pub dumps_pipeline: bool,
    pub lists_passes: bool,
    pub shows_dialects: bool,
}

type Text = MlirStringRef;

#[allow(improper_ctypes, reason = "C++ never looks behind the address of a definition")]
unsafe extern "C" {
    pub fn bridge_register_dialect(registry: MlirDialectRegistry, name: Text, dialect: *const Dialect);
    pub fn bridge_add_op(dialect: LoadingDialect, name: Text, op: *const OpDefinition, capabilities: u32);
    pub fn bridge_add_parametric(dialect: LoadingDialect, name: Text, definition: *const c_void, is_type: bool);
    pub fn bridge_has_declared_dialects(context: MlirContext) -> bool;
    pub fn bridge_dialect_definition(dialect: MlirDialect) -> *const Dialect;
    pub fn bridge_op_definition(op: MlirOperation) -> *const OpDefinition;
    pub fn bridge_read_type(ty: MlirType) -> Parametric;
    pub fn bridge_read_attr(attr: MlirAttribute) -> Parametric;
    pub fn bridge_make_type(dialect: MlirDialect, name: Text, first: *const MlirAttribute, count: usize) -> MlirType;
    pub fn bridge_make_attr(dialect: MlirDialect, name: Text, first: *const MlirAttribute, n: usize) -> MlirAttribute;
    pub fn bridge_push_text(text: CppString, more: Text);
    pub fn bridge_push_attribute(list: List, attr: MlirAttribute);
    pub fn bridge_push_folded(list: List, value: MlirValue, constant: MlirAttribute);
    pub fn bridge_push_default(list: List, name: Text, value: MlirAttribute);
    pub fn bridge_push_effect(list: List, kind: c_uint, op: MlirOperation, position: c_int);
    pub fn bridge_is_isolated(op: MlirOperation) -> bool;
    pub fn bridge_resource_bytes(attr: MlirAttribute) -> Text;
    pub fn bridge_is_callable(op: MlirOperation) -> bool;
    pub fn bridge_drop_references(op: MlirOperation);
    pub fn bridge_emit(severity: MlirDiagnosticSeverity, places: *const MlirLocation, texts: *const Text, count: usize);

    pub fn bridge_parse_error(parser: RawParser, message: Text, at_next_token: bool);
    pub fn bridge_parse_literal(parser: RawParser, text: Text) -> bool;
    pub fn bridge_parse_operand(parser: RawParser) -> Outcome;
    pub fn bridge_parse_type(parser: RawParser, ty: &mut MlirType) -> Outcome;
    pub fn bridge_parse_attribute(parser: RawParser, ty: MlirType) -> MlirAttribute;
    pub fn bridge_parse_keyword(parser: RawParser) -> MlirAttribute;
    pub fn bridge_parse_symbol_name(parser: RawParser) -> MlirAttribute;
    pub fn bridge_parse_dictionary(parser: RawParser, with_keyword: bool) -> MlirAttribute;
    pub fn bridge_parse_argument(parser: RawParser, ty: &mut MlirType) -> Outcome;
    pub fn bridge_parse_region(parser: RawParser, position: usize) -> Outcome;
    pub fn bridge_parse_successor(parser: RawParser, block: &mut MlirBlock) -> Outcome;
    pub fn bridge_add_regions(parser: RawParser, count: usize);
    pub fn bridge_add_operand(parser: RawParser, position: usize, ty: MlirType) -> bool;
    pub fn bridge_add_result(parser: RawParser, ty: MlirType);
    pub fn bridge_add_successor(parser: RawParser, block: MlirBlock);
    pub fn bridge_add_attribute(parser: RawParser, name: Text, attr: MlirAttribute);
    pub fn bridge_print_text(printer: RawPrinter, text: Text);
    pub fn bridge_print_operand(printer: RawPrinter, value: MlirValue);
    pub fn bridge_print_argument(printer: RawPrinter, value: MlirValue);
    pub fn bridge_print_type(printer: RawPrinter, ty: MlirType);
    pub fn bridge_print_attribute(printer: RawPrinter, attr: MlirAttribute);
    pub fn bridge_print_successor(printer: RawPrinter, block: MlirBlock);
    pub fn bridge_print_region(printer: RawPrinter, region: MlirRegion, with_arguments: bool);
    pub fn bridge_print_dictionary(printer: RawPrinter, op: MlirOperation, omit: *const Text, n: usize, keyword: bool);

    pub fn bridge_register_pass(name: Text, summary: Text, options: *const OptionInfo, count: usize);
    pub fn bridge_register_pipeline(name: Text, summary: Text, options: *const OptionInfo, count: usize);
    pub fn bridge_set_option(pass: RawPass, name: Text, value: Text);
    pub fn bridge_track_passes(manager: MlirPassManager);

    pub fn bridge_add_upstream_flags(registry: MlirDialectRegistry, version: Text);
    pub fn bridge_add_flag(name: Text, value: Text, help: Text);
    pub fn bridge_parse_flags(count: c_int, words: *const *const c_char, overview: Text) -> bool;
    pub fn bridge_flag_occurrences(name: Text) -> c_int;
    pub fn bridge_switch(name: Text) -> bool;
    pub fn bridge_flag_text(name: Text) -> Text;
    pub fn bridge_input_file() -> Text;
    pub fn bridge_settings(take: MlirStringCallback, split_marker: *mut c_void, irdl_file: *mut c_void) -> RawSettings;
    pub fn bridge_run_opt(
        registry: MlirDialectRegistry,
        name: Text,
        source: Text,
        take: MlirStringCallback,
        output: *mut c_void,
    ) -> bool;
    pub fn bridge_is_multithreaded(context: MlirContext) -> bool;
    pub fn bridge_run_language_server(count: c_int, words: *const *const c_char, registry: MlirDialectRegistry)
    -> bool;
}
