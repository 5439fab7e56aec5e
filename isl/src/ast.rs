//! isl's generated code, as plain data.

use std::ffi::CStr;

use crate::ffi::*;
use crate::{GaveUp, Owned, Result, take_integer};

/// A statement of generated code.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Ast {
    /// `for (counter = start; condition; counter += step) body`
    For { counter: String, start: Expr, condition: Expr, step: Expr, body: Vec<Ast> },
    /// `if (condition) body`
    If { condition: Expr, body: Vec<Ast> },
    /// One instance of a statement.
    Instance { statement: String, point: Vec<Expr> },
}

/// An expression of generated code.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Expr {
    /// A constant.
    Integer(i64),
    /// A counter or a parameter.
    Name(String),
    /// An operator with its operands.
    Apply(Operator, Vec<Expr>),
}

/// What an expression computes. Divisors are positive constants.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Operator {
    And,
    Or,
    Max,
    Min,
    Negate,
    Add,
    Subtract,
    Multiply,
    FloorDivide,
    Modulo,
    Select,
    Equal,
    AtMost,
    Less,
    AtLeast,
    Greater,
    Call,
}

/// In the order of `isl_ast_expr_op_type`. isl tells apart divisions whose sign or remainder it knows; rounding down is
/// right for them all.
const OPERATORS: [Operator; 23] = {
    use Operator::*;
    [
        And,
        And,
        Or,
        Or,
        Max,
        Min,
        Negate,
        Add,
        Subtract,
        Multiply,
        FloorDivide,
        FloorDivide,
        FloorDivide,
        Modulo,
        Modulo,
        Select,
        Select,
        Equal,
        AtMost,
        Less,
        AtLeast,
        Greater,
        Call,
    ]
};

/// # Safety
/// `raw` must be an `isl_ast_expr` that the caller owns, or null.
pub(crate) unsafe fn take_expr(raw: Raw) -> Result<Expr> {
    let expr = Owned(raw, isl_ast_expr_free);
    // SAFETY: the type of null is -1, and each getter is called only on the type that it is for.
    unsafe {
        match isl_ast_expr_get_type(expr.0) {
            0 => {
                let operator = usize::try_from(isl_ast_expr_op_get_type(expr.0)).ok().and_then(|at| OPERATORS.get(at));
                let operands =
                    (0..isl_ast_expr_op_get_n_arg(expr.0)).map(|at| take_expr(isl_ast_expr_op_get_arg(expr.0, at)));
                Ok(Expr::Apply(*operator.ok_or(GaveUp)?, operands.collect::<Result<_>>()?))
            }
            1 => {
                let id = Owned(isl_ast_expr_id_get_id(expr.0), isl_id_free);
                let name = Some(isl_id_get_name(id.0)).filter(|name| !name.is_null()).ok_or(GaveUp)?;
                Ok(Expr::Name(CStr::from_ptr(name).to_string_lossy().into_owned()))
            }
            2 => take_integer(isl_ast_expr_int_get_val(expr.0))?.map(Expr::Integer).ok_or(GaveUp),
            _ => Err(GaveUp),
        }
    }
}

fn name(expr: Expr) -> Result<String> {
    if let Expr::Name(name) = expr { Ok(name) } else { Err(GaveUp) }
}

/// # Safety
/// `raw` must be an `isl_ast_node` that the caller owns, or null.
pub(crate) unsafe fn take_node(raw: Raw) -> Result<Vec<Ast>> {
    let node = Owned(raw, isl_ast_node_free);
    // SAFETY: the type of null is -1, and each getter is called only on the type that it is for.
    unsafe {
        Ok(vec![match isl_ast_node_get_type(node.0) {
            1 => Ast::For {
                counter: name(take_expr(isl_ast_node_for_get_iterator(node.0))?)?,
                start: take_expr(isl_ast_node_for_get_init(node.0))?,
                condition: take_expr(isl_ast_node_for_get_cond(node.0))?,
                step: take_expr(isl_ast_node_for_get_inc(node.0))?,
                body: take_node(isl_ast_node_for_get_body(node.0))?,
            },
            2 if isl_ast_node_if_has_else_node(node.0) == 0 => Ast::If {
                condition: take_expr(isl_ast_node_if_get_cond(node.0))?,
                body: take_node(isl_ast_node_if_get_then_node(node.0))?,
            },
            3 => {
                let list = Owned(isl_ast_node_block_get_children(node.0), isl_ast_node_list_free);
                let count = Some(isl_ast_node_list_size(list.0)).filter(|&count| count >= 0).ok_or(GaveUp)?;
                let children = (0..count).map(|at| take_node(isl_ast_node_list_get_at(list.0, at)));
                return Ok(children.collect::<Result<Vec<_>>>()?.concat());
            }
            5 => match take_expr(isl_ast_node_user_get_expr(node.0))? {
                Expr::Apply(Operator::Call, mut point) if !point.is_empty() => {
                    Ast::Instance { statement: name(point.remove(0))?, point }
                }
                _ => return Err(GaveUp),
            },
            _ => return Err(GaveUp),
        }])
    }
}
