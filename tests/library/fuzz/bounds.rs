//! Bounds checks for generated loops. Guard pages do not see an access that strays within the workspace.

use ropt::dialects::affine;
use ropt::ir::{AffineExpr, Builder, Op, Scalar, Type};

/// Makes each affine load and store crash if it leaves its buffer.
pub fn add_checks(root: Op) {
    for op in root.walk() {
        let (value, position) = match op.name() {
            "affine.load" | "affine.vector_load" => (op.result(), 0),
            "affine.store" | "affine.vector_store" => (op.operand(0), 1),
            _ => continue,
        };
        let lanes = if let Type::Vector(shape, _) = value.ty() { shape[0] } else { 1 };
        let (b, last) = (Builder::before(op), op.operand(position).ty().element_count() - lanes);
        let apply = b.op("affine.apply").operands(&op.operands()[position + 1..]).attr("map", op.attr("map").unwrap());
        let at = AffineExpr::dim(0);
        let (_, [inside, outside]) =
            affine::if_else(b, &[at.clone(), at * -1 + last], &[], &[apply.value(Scalar::Index)]);
        Builder::at_end(outside).op("llvm.intr.trap").build();
        for block in [inside, outside] {
            affine::yield_values(Builder::at_end(block), &[]);
        }
    }
}
