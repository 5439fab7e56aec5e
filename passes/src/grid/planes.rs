//! Splits a local array of short vectors, such as pixels, into one array for each component: a structure of arrays.
//!
//! A chunk keeps each component of a value in a vector of its own, which it can then load without shuffling.

use itertools::{Itertools, izip};
use ropt_dialects::arith::{Expr, ScalarOp};
use ropt_dialects::{func, gpu, memref, vector};
use ropt_ir::{Builder, Op, Scalar, Value};

use super::access::as_index;

pub(super) fn split_local_arrays(kernel: Op) {
    let locals = kernel.body().arguments().split_off(func::signature(kernel).0.len());
    if !locals.iter().copied().all(gpu::is_shared) {
        return;
    }
    for array in locals {
        let Some((&[length], element)) = memref::static_layout(array).as_ref().map(|(shape, ty)| (&shape[..], *ty))
        else {
            continue;
        };
        if let Ok(Some(lanes)) = array.users().into_iter().map(|user| aligned_lanes(user, element)).all_equal_value() {
            let planes = (0..lanes).map(|_| gpu::add_shared(kernel, (length / lanes).max(1), element)).collect_vec();
            array.users().into_iter().for_each(|user| redirect(user, &planes));
        }
    }
}

/// The length of the vector that an op loads or stores, if it starts at a multiple of that.
fn aligned_lanes(op: Op, element: Scalar) -> Option<i64> {
    let lanes = match op.name() {
        "vector.load" => op.result().ty().element_count(),
        "vector.store" => op.operand(0).ty().element_count(),
        _ => return None,
    };
    (op.attr("alignment")?.as_int()? % (lanes * element.bytes()) == 0).then_some(lanes)
}

fn redirect<'m>(access: Op<'m>, planes: &[Value<'m>]) {
    let (b, index) = (Builder::before(access), access.operands().pop().expect("the array has one dimension"));
    let narrow = Expr::new(b, index.produced_by("arith.index_cast").map_or(index, |cast| cast.operand(0)));
    let at = [as_index(narrow.binary(ScalarOp::ShRSI, i64::from(planes.len().ilog2()))).value()];
    if access.name() == "vector.load" {
        let lanes = planes.iter().map(|&plane| memref::load(b, plane, &at)).collect_vec();
        access.replace(&[vector::from_elements(b, &lanes)]);
    } else {
        izip!(planes, 0..)
            .for_each(|(&plane, lane)| memref::store(b, vector::extract(b, access.operand(0), lane), plane, &at));
        access.erase();
    }
}
