//! Bounds checks for generated loops. Guard pages do not see an access that strays within the workspace.

use ropt::dialects::arith::Expr;
use ropt::dialects::{scf, size};
use ropt::ir::{Builder, Op, Scalar, Type};

/// Makes each load and store of a kernel crash if it leaves its flat buffer.
pub fn add_checks(root: Op) {
    for op in root.walk() {
        let is_checked = op.dialect() == "affine" || size::is_in_open_kernel(op);
        let (value, position) = match op.name() {
            "affine.load" | "affine.vector_load" | "memref.load" | "vector.load" if is_checked => (op.result(), 0),
            "affine.store" | "affine.vector_store" | "memref.store" | "vector.store" if is_checked => {
                (op.operand(0), 1)
            }
            _ => continue,
        };
        let lanes = if let Type::Vector(shape, _) = value.ty() { shape[0] } else { 1 };
        let (b, buffer, index) = (Builder::before(op), op.operand(position), &op.operands()[position + 1..]);
        // A raised loop nest keeps the dimensions of its buffers.
        if op.affine_attr("map").is_some_and(|map| map.results.len() != 1) {
            continue;
        }
        let length = size::open_length(b, buffer).unwrap_or_else(|| Expr::index(b, buffer.ty().element_count()));
        let applied = |map| b.op("affine.apply").operands(index).attr("map", map).value(Scalar::Index);
        let at = Expr::new(b, op.attr("map").map_or_else(|| index[0], applied));
        scf::when(at.lt(0) | (at + lanes).gt(length), |b| _ = b.op("llvm.intr.trap").build());
    }
}
