//! Asks for the next rows of an input with `l2fetch`, while the present ones are computed.
//!
//! Vector loads go to L2, which has no prefetcher of its own. So a loop that streams through an input would wait for
//! memory at every load.

use indexmap::IndexMap;
use itertools::Itertools;
use ropt_dialects::arith::{self, Expr, ScalarOp};
use ropt_dialects::hvx::Load;
use ropt_dialects::{llvm, memref, size};
use ropt_ir::{AffineExpr, Attr, Builder, Configurable, Interval, Number, Op, Pass, Result, Scalar, Value};

use super::address::{Addresses, may_write, step};

pub(super) const INTRINSIC: &str = "llvm.hexagon.Y5.l2fetch";
/// What one iteration should fetch. Less is not worth the packets, and the instruction has 16 bits for a width.
const BYTES: std::ops::Range<i64> = 8 << 10..1 << 16;
/// A smaller buffer is likely to be in L2 already.
const MIN_BUFFER_BYTES: i64 = 128 << 10;
/// The core stalls at a further request until one of these is done.
const MAX_REQUESTS: usize = 3;

#[derive(Default)]
pub(crate) struct Prefetch;

impl Configurable for Prefetch {
    const NAME: &'static str = "ropt-hvx-prefetch";
    const SUMMARY: &'static str = "Starts each step of a loop over rows with an `l2fetch` of what the next one reads.";
}

impl Pass for Prefetch {
    fn run(&self, root: Op) -> Result<()> {
        root.find("affine.for").into_iter().for_each(prefetch);
        Ok(())
    }
}

fn prefetch(for_loop: Op) {
    let (addresses, counter) = (Addresses::default(), for_loop.body().arguments()[0]);
    let own = addresses.of(counter).as_dim().expect("a counter is a variable");
    // For each buffer and each part of an address that is fixed during an iteration, the offsets that are read.
    let mut streams = IndexMap::<(Value, AffineExpr), Interval>::new();
    for load in for_loop.find(Load::NAME) {
        let (Some(at), Some(Load { lanes, .. })) = (addresses.access(load), Load::cast(load)) else { continue };
        let Some((fixed, offsets)) = during_an_iteration(&addresses, for_loop, load, at.index) else { continue };
        let all = streams.entry((at.buffer, fixed)).or_insert(offsets);
        *all = Interval { min: all.min.min(offsets.min), max: all.max.max(offsets.max + lanes) };
    }
    let b = Builder::at_start(for_loop.body());
    let requests = streams.into_iter().filter_map(|((buffer, fixed), offsets)| {
        let (advance, width) = (fixed.stride(own)? * step(for_loop), buffer.ty().element()?.bytes());
        let is_stream = BYTES.contains(&(advance * width)) && 2 * (offsets.max - offsets.min) >= advance;
        let is_far = always_moves(&addresses, for_loop, &fixed)
            && size::open_length(b, buffer).is_none()
            && buffer.ty().element_count() * width >= MIN_BUFFER_BYTES
            && !buffer.block().parent().ancestors().contains(&for_loop)
            && !may_write_in(for_loop, buffer);
        (is_stream && is_far).then(|| (buffer, fixed + offsets.max, advance))
    });
    for (buffer, first, count) in requests.take(MAX_REQUESTS).collect_vec() {
        let first = Expr::new(b, addresses.value(b, &first)).resize(Scalar::I32);
        let first = first.binary(ScalarOp::MinUI, buffer.ty().element_count() - count);
        l2fetch(buffer, first, count);
    }
}

/// Whether an address moves with a loop and with all the loops around it. If not, its rows are read again, from L2.
fn always_moves<'m>(addresses: &Addresses<'m>, for_loop: Op<'m>, index: &AffineExpr) -> bool {
    let mut depends_on = vec![index.clone()];
    for_loop.ancestors().filter(|outer| outer.name() == "affine.for").all(|outer| {
        let counter = outer.body().arguments()[0];
        let moves = addresses.of(counter).as_dim().is_some_and(|dim| depends_on.iter().any(|at| at.uses(dim)));
        depends_on.extend(addresses.results(outer, "lowerBoundMap", 0).unwrap_or_default());
        // The loop over a single tile has no use for its counter.
        moves || !counter.is_used()
    })
}

fn may_write_in(for_loop: Op, buffer: Value) -> bool {
    buffer.users().into_iter().any(|user| user.ancestors().contains(&for_loop) && may_write(user, buffer))
}

/// Splits an address into a part that is fixed during an iteration of a loop, and what the loops inside it add.
fn during_an_iteration<'m>(
    addresses: &Addresses<'m>,
    outer: Op<'m>,
    load: Op<'m>,
    mut index: AffineExpr,
) -> Option<(AffineExpr, Interval)> {
    let mut offsets = Interval { min: 0, max: 0 };
    for inner in load.ancestors().filter(|&op| op != load).take_while(|&op| op != outer) {
        (inner.name() == "affine.for").then_some(())?;
        let counter = addresses.of(inner.body().arguments()[0]).as_dim()?;
        let first = addresses.results(inner, "lowerBoundMap", 0)?.into_iter().exactly_one().ok()?;
        let ends = addresses.results(inner, "upperBoundMap", inner.affine_attr("lowerBoundMap")?.dims)?;
        let length = ends.into_iter().filter_map(|end| (end - first.clone()).as_constant()).min()?;
        let stride = index.stride(counter).filter(|&stride| stride >= 0)?;
        offsets.max += stride * ((length - 1).max(0) / step(inner) * step(inner));
        index = index.substitute(&|dim| if dim == counter { first.clone() } else { AffineExpr::dim(dim) });
    }
    let is_known = |dim: &usize| addresses.is_defined_outside(*dim, outer);
    let moved = Interval { min: index.offset(), max: offsets.max + index.offset() };
    index.used_dims().iter().all(is_known).then(|| (index.variable_part(), moved))
}

fn l2fetch<'m>(buffer: Value<'m>, first: Expr<'m>, count: i64) {
    let (b, width) = (first.builder(), buffer.ty().element().map_or(1, Scalar::bytes));
    let address = (first * width + memref::address(b, buffer).resize(Scalar::I32)).value();
    let pointer = llvm::to_pointer(b, address);
    // The box to fetch is a stride, a width and a height of one row.
    let shape = arith::constant(b, Number::int(Scalar::I64, (count * width) << 32 | (count * width) << 16 | 1));
    let call = b.op("llvm.call_intrinsic").operand_groups(&[&[pointer, shape], &[]]);
    call.attr("op_bundle_sizes", Attr::I32Array(Vec::new())).attr("intrin", INTRINSIC).build();
}
