//! A scatter that only counts, into at most 256 bins, for a target that has an instruction to count bytes.

use itertools::Itertools;
use ropt_dialects::arith::{IntTest, ScalarOp};
use ropt_dialects::fixed::{BYTE_VALUES, CountBytes};
use ropt_dialects::linalg::{self, Access, Generic};
use ropt_dialects::ropt::{ScalarFunction, Scatter};
use ropt_dialects::{arith, memref};
use ropt_ir::{AffineExpr, Builder, Number, Scalar, Size, Value};

use super::lanes::Source;
use crate::fixed::ranges_in;
use crate::graph::{BodyBuilder, Node, Segment, write_node};

/// A shorter list is counted before the instruction's counters would have been added up.
const MIN_LENGTH: i64 = 1024;

/// The result, if the scatter is such a histogram.
pub(super) fn generate<'m>(op: Scatter<'m>) -> Option<Value<'m>> {
    let (b, [list, window]) = (Builder::before(op.op()), op.shapes());
    let (target, start) = (op.targets().into_iter().exactly_one().ok()?, op.starts().into_iter().exactly_one().ok()?);
    let (&[bins @ 1..=BYTE_VALUES], length) = (target.ty().shape(), Size::product(&list).constant()?) else {
        return None;
    };
    let weight = Segment::node_of(op.updates()[0].producer()?)?.as_fill()?;
    let is_sum = ScalarFunction(op.op().body()).combiner() == Some(ScalarOp::AddI);
    (is_sum && window == [1] && length >= MIN_LENGTH && Size(bins).constant().is_some()).then_some(())?;

    let (bytes, outside) = bins_as_bytes(b, Source::new(start, u32::MAX).node(), bins);
    let counts = memref::alloc(b, &[BYTE_VALUES], Scalar::I32);
    CountBytes::build(b, memref::reshape(b, memref::of_tensor(b, bytes), &[length]), counts);
    let counts = Access::new(memref::to_tensor(b, counts, false), AffineExpr::dims(1));
    let reads = [Access::identity(target), counts].into_iter().chain(outside.map(|it| Access::new(it, Vec::new())));
    let generic = Generic::map(b, &reads.collect_vec(), &[bins], target.element());
    let mut count = generic.inputs[1];
    if let Some(&outside) = generic.inputs.get(2) {
        count = count - generic.index(0).resize(Scalar::I32).eq(0).select(outside, 0);
    }
    Some(generic.finish(&[generic.inputs[0] + count.resize_unsigned(target.element()) * weight.signed()])[0])
}

/// The bin of each start. Those that may be outside the target go to bin 0, and the second tensor has their number.
fn bins_as_bytes<'m>(b: Builder<'m>, starts: &Node<Value<'m>>, bins: i64) -> (Value<'m>, Option<Value<'m>>) {
    let (body, ty) = (starts.body().expect("it is elementwise"), starts.elements[0]);
    let (least, greatest) = ranges_in(starts, body, |_| None)[body.results()[0]].signed();
    let mut builder = BodyBuilder::new(&starts.shape);
    let start = builder.inline(body, &starts.operands, &AffineExpr::dims(starts.shape.len()), |_, _| None)[0];
    let extended = builder.term(start).arguments.first().copied().filter(|&narrow| {
        body.applies(body.results()[0], ScalarOp::ExtUI).is_some() && builder.term(narrow).ty == Scalar::I8
    });
    let byte = extended.unwrap_or_else(|| builder.apply(ScalarOp::TruncI, &[start], Scalar::I8));
    if least >= 0 && greatest < bins.into() {
        let node = Node::map(&starts.shape, &builder, &[byte]);
        let is_stored = matches!(node.operands[..], [bytes] if node.is_reshape_of(bytes.ty().shape()));
        return (if is_stored { node.operands[0] } else { write_node(b, &node)[0] }, None);
    }
    let [end, zero] = [Number::int(ty, bins), Number::int(Scalar::I8, 0)].map(|number| builder.constant(number));
    let is_outside = builder.apply(ScalarOp::CmpI(IntTest::Uge), &[start, end], Scalar::I1);
    let byte = builder.apply(ScalarOp::Select, &[is_outside, zero, byte], Scalar::I8);
    let summands = [builder.accumulator(0, Scalar::I32), builder.apply(ScalarOp::ExtUI, &[is_outside], Scalar::I32)];
    let sum = builder.apply(ScalarOp::AddI, &summands, Scalar::I32);
    let init = linalg::fill(b, arith::constant(b, Number::int(Scalar::I32, 0)), &[]);
    let nodes =
        [Node::map(&starts.shape, &builder, &[byte]), Node::reduce(&[], &starts.shape, &builder, &[sum], &[init])];
    let [bytes, outside] = nodes.map(|node| write_node(b, &node)[0]);
    (bytes, Some(outside))
}
