//! Schedule trees, built from the leaves up, and the loops that run them.

use crate::ast::{take_expr, take_node};
use crate::ffi::*;
use crate::{Ast, Context, Expr, Owned, Result, Set, c_string};

/// An order for the instances of some statements.
pub struct Schedule {
    // Fields are dropped in order, and the schedule must go before its context.
    object: Owned,
    context: Context,
}

impl Schedule {
    fn own(context: &Context, raw: Raw) -> Self {
        Self { object: Owned(raw, isl_schedule_free), context: context.clone() }
    }

    fn copy(&self) -> Raw {
        // SAFETY: the schedule is alive or null.
        unsafe { isl_schedule_copy(self.object.0) }
    }

    /// A statement with these instances.
    pub fn statement(name: &str, instances: &Set) -> Self {
        // SAFETY: each function consumes the result of the one before, and isl copies the name.
        let raw = unsafe {
            let named = isl_set_set_tuple_name(instances.copy(), c_string(name).as_ptr());
            isl_schedule_from_domain(isl_union_set_from_set(named))
        };
        Self::own(&instances.context, raw)
    }

    /// This schedule and then another, which has other statements.
    pub fn then(&self, next: &Self) -> Self {
        self.context.assert_same(&next.context);
        // SAFETY: the function consumes two schedules of one context.
        Self::own(&self.context, unsafe { isl_schedule_sequence(self.copy(), next.copy()) })
    }

    /// This schedule inside one loop, in whose iterations a function such as `{ S[i, j] -> [(j)]; T[k] -> [(k)] }` puts
    /// the instances. The loop's counter is `c0` if no other loop is added, `c1` if one is, and so on.
    pub fn in_loop(&self, function: &str) -> Self {
        // SAFETY: each function consumes its arguments, except for the two getters, whose arguments stay owned here.
        unsafe {
            let function = isl_union_pw_aff_read_from_str(self.context.raw(), c_string(function).as_ptr());
            let function = isl_multi_union_pw_aff_from_union_pw_aff(function);
            let whole = Owned(isl_schedule_insert_partial_schedule(self.copy(), function), isl_schedule_free);
            let band = isl_schedule_node_child(isl_schedule_get_root(whole.0), 0);
            // An atomic loop is never split in parts, so each statement is generated once.
            let band = isl_schedule_node_band_member_set_ast_loop_type(band, 0, AST_LOOP_ATOMIC);
            let band = Owned(band, isl_schedule_node_free);
            Self::own(&self.context, isl_schedule_node_get_schedule(band.0))
        }
    }

    /// Code that runs the schedule, for the values of the parameters that are in `known`.
    pub fn generate(&self, known: &Set) -> Result<Vec<Ast>> {
        self.context.assert_same(&known.context);
        // SAFETY: the build consumes the set, and the node consumes the schedule.
        unsafe {
            let build = Owned(isl_ast_build_from_context(known.copy()), isl_ast_build_free);
            take_node(isl_ast_build_node_from_schedule(build.0, self.copy()))
        }
    }
}

impl Set {
    /// For a set of values of parameters, an expression that tests whether they are in it.
    pub fn as_condition(&self) -> Result<Expr> {
        // SAFETY: the space is the caller's, and each function after it consumes its last argument.
        unsafe {
            let set = Owned(self.copy(), isl_set_free);
            let build =
                Owned(isl_ast_build_from_context(isl_set_universe(isl_set_get_space(set.0))), isl_ast_build_free);
            take_expr(isl_ast_build_expr_from_set(build.0, self.copy()))
        }
    }
}
