//! The part of isl's C API that is used. All of isl's objects are opaque, so one pointer type stands for them all.

use std::ffi::{c_char, c_int, c_long, c_uint, c_ulong, c_void};

pub type Raw = *mut c_void;

pub const ON_ERROR_CONTINUE: c_int = 1;
pub const DIM_SET: c_int = 3;
pub const AST_LOOP_ATOMIC: c_int = 1;

unsafe extern "C" {
    pub fn free(memory: *mut c_char);

    pub fn isl_ctx_alloc() -> Raw;
    pub fn isl_ctx_free(context: Raw);
    pub fn isl_ctx_set_max_operations(context: Raw, most: c_ulong);
    pub fn isl_ctx_reset_operations(context: Raw);
    pub fn isl_options_set_on_error(context: Raw, action: c_int) -> c_int;
    pub fn isl_options_set_ast_build_atomic_upper_bound(context: Raw, on: c_int) -> c_int;
    pub fn isl_options_set_ast_build_allow_else(context: Raw, on: c_int) -> c_int;

    pub fn isl_val_free(value: Raw) -> Raw;
    pub fn isl_val_is_int(value: Raw) -> c_int;
    pub fn isl_val_cmp_si(value: Raw, other: c_long) -> c_int;
    pub fn isl_val_get_num_si(value: Raw) -> c_long;
    pub fn isl_id_free(id: Raw) -> Raw;
    pub fn isl_id_get_name(id: Raw) -> *const c_char;
    pub fn isl_aff_read_from_str(context: Raw, text: *const c_char) -> Raw;
    pub fn isl_aff_free(expr: Raw) -> Raw;

    pub fn isl_set_read_from_str(context: Raw, text: *const c_char) -> Raw;
    pub fn isl_set_to_str(set: Raw) -> *mut c_char;
    pub fn isl_set_copy(set: Raw) -> Raw;
    pub fn isl_set_free(set: Raw) -> Raw;
    pub fn isl_set_intersect(set: Raw, other: Raw) -> Raw;
    pub fn isl_set_intersect_params(set: Raw, other: Raw) -> Raw;
    pub fn isl_set_union(set: Raw, other: Raw) -> Raw;
    pub fn isl_set_subtract(set: Raw, other: Raw) -> Raw;
    pub fn isl_set_flat_product(set: Raw, other: Raw) -> Raw;
    pub fn isl_set_params(set: Raw) -> Raw;
    pub fn isl_set_coalesce(set: Raw) -> Raw;
    pub fn isl_set_add_dims(set: Raw, kind: c_int, count: c_uint) -> Raw;
    pub fn isl_set_insert_dims(set: Raw, kind: c_int, first: c_uint, count: c_uint) -> Raw;
    pub fn isl_set_project_out(set: Raw, kind: c_int, first: c_uint, count: c_uint) -> Raw;
    pub fn isl_set_set_tuple_name(set: Raw, name: *const c_char) -> Raw;
    pub fn isl_set_is_empty(set: Raw) -> c_int;
    pub fn isl_set_is_subset(set: Raw, other: Raw) -> c_int;
    pub fn isl_set_min_val(set: Raw, expr: Raw) -> Raw;
    pub fn isl_set_get_space(set: Raw) -> Raw;
    pub fn isl_set_universe(space: Raw) -> Raw;
    pub fn isl_union_set_from_set(set: Raw) -> Raw;

    pub fn isl_union_pw_aff_read_from_str(context: Raw, text: *const c_char) -> Raw;
    pub fn isl_multi_union_pw_aff_from_union_pw_aff(function: Raw) -> Raw;
    pub fn isl_schedule_from_domain(domain: Raw) -> Raw;
    pub fn isl_schedule_sequence(first: Raw, second: Raw) -> Raw;
    pub fn isl_schedule_insert_partial_schedule(schedule: Raw, function: Raw) -> Raw;
    pub fn isl_schedule_copy(schedule: Raw) -> Raw;
    pub fn isl_schedule_free(schedule: Raw) -> Raw;
    pub fn isl_schedule_get_root(schedule: Raw) -> Raw;
    pub fn isl_schedule_node_child(node: Raw, position: c_int) -> Raw;
    pub fn isl_schedule_node_band_member_set_ast_loop_type(node: Raw, member: c_int, kind: c_int) -> Raw;
    pub fn isl_schedule_node_get_schedule(node: Raw) -> Raw;
    pub fn isl_schedule_node_free(node: Raw) -> Raw;

    pub fn isl_ast_build_from_context(context: Raw) -> Raw;
    pub fn isl_ast_build_free(build: Raw) -> Raw;
    pub fn isl_ast_build_node_from_schedule(build: Raw, schedule: Raw) -> Raw;
    pub fn isl_ast_build_expr_from_set(build: Raw, set: Raw) -> Raw;
    pub fn isl_ast_node_free(node: Raw) -> Raw;
    pub fn isl_ast_node_get_type(node: Raw) -> c_int;
    pub fn isl_ast_node_for_get_iterator(node: Raw) -> Raw;
    pub fn isl_ast_node_for_get_init(node: Raw) -> Raw;
    pub fn isl_ast_node_for_get_cond(node: Raw) -> Raw;
    pub fn isl_ast_node_for_get_inc(node: Raw) -> Raw;
    pub fn isl_ast_node_for_get_body(node: Raw) -> Raw;
    pub fn isl_ast_node_if_get_cond(node: Raw) -> Raw;
    pub fn isl_ast_node_if_get_then_node(node: Raw) -> Raw;
    pub fn isl_ast_node_if_has_else_node(node: Raw) -> c_int;
    pub fn isl_ast_node_block_get_children(node: Raw) -> Raw;
    pub fn isl_ast_node_user_get_expr(node: Raw) -> Raw;
    pub fn isl_ast_node_list_free(list: Raw) -> Raw;
    pub fn isl_ast_node_list_size(list: Raw) -> c_int;
    pub fn isl_ast_node_list_get_at(list: Raw, position: c_int) -> Raw;
    pub fn isl_ast_expr_free(expr: Raw) -> Raw;
    pub fn isl_ast_expr_get_type(expr: Raw) -> c_int;
    pub fn isl_ast_expr_int_get_val(expr: Raw) -> Raw;
    pub fn isl_ast_expr_id_get_id(expr: Raw) -> Raw;
    pub fn isl_ast_expr_op_get_type(expr: Raw) -> c_int;
    pub fn isl_ast_expr_op_get_n_arg(expr: Raw) -> c_int;
    pub fn isl_ast_expr_op_get_arg(expr: Raw, position: c_int) -> Raw;
}
