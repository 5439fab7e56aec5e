//! Winograd's convolution F(2×2, 3×3), as Lavin and Gray use it: 16 multiplies for a block of 2×2 pixels, in place of 36.
//!
//! In one dimension, two outputs of the taps `g` on the pixels `d` take four multiplies:
//!
//! ```text
//! m0 = (d0 − d2) g0                   m2 = (d2 − d1) (g0 − g1 + g2) / 2          y0 = m0 + m1 + m2
//! m1 = (d1 + d2) (g0 + g1 + g2) / 2   m3 = (d1 − d3) g2                          y1 = m1 − m2 − m3
//! ```
//!
//! Two dimensions apply each of the three transforms twice. The sum over the channels comes before the last transform, so
//! the work is in 16 matmuls. All four steps are ordinary nodes, which fusion and binding treat like any others.
//! The result rounds differently, and an infinite pixel may give NaN.

use itertools::{Itertools, iproduct};
use ropt_dialects::arith::IntTest;
use ropt_dialects::arith::ScalarOp::{self, AddF, MulF, SubF};
use ropt_ir::Scalar::F32;
use ropt_ir::{AffineExpr, Configurable, Location, Number, Op, Pass, Result, Scalar, Size};

use crate::graph::{BodyBuilder, Graph, Node, Tensor, TermKind, compose, rewrite_ungrouped, typical_count};

/// With fewer channels or filters, the transforms of the images cost more than they save.
const MIN_CHANNELS: i64 = 48;
/// With fewer pixels, the time goes into reading the filters, which the transform makes larger.
const MIN_PIXELS: f64 = 128.0;

#[derive(Default)]
pub(crate) struct Winograd;

impl Configurable for Winograd {
    const NAME: &'static str = "ropt-winograd";
    const SUMMARY: &'static str = "Computes channels-last convolutions of 3 × 3 taps by Winograd's method. It changes how results round, so pipelines run it only with `fast-math`.";
}

impl Pass for Winograd {
    fn run(&self, root: Op) -> Result<()> {
        rewrite_ungrouped(root, |old| {
            Ok(old.rebuilt(|new, id, node| Some(vec![Convolution::of(new, node)?.transformed(new, old.location(id))])))
        })
    }
}

/// A node whose last three dimensions are the rows, the columns and the filters.
struct Convolution<'a> {
    node: &'a Node<Tensor>,
    image: (Tensor, &'a [AffineExpr]),
    filters: (Tensor, &'a [AffineExpr]),
    /// The reduction loops over a filter's rows, its columns and its channels.
    taps: [usize; 2],
    channel: usize,
    start: Number,
}

type Builder = BodyBuilder<Tensor>;
type Transform = fn(&mut Builder, &[usize]) -> Vec<usize>;

impl<'a> Convolution<'a> {
    fn of(graph: &Graph, node: &'a Node<Tensor>) -> Option<Self> {
        let (&[.., height, width, count], [_, _, _], [F32]) = (&node.shape[..], node.reduction(), &node.elements[..])
        else {
            return None;
        };
        let (body, rank, loops) = (node.body()?, node.shape.len(), node.loops());
        let [(AddF, product)] = body.combiners()?[..] else { return None };
        let read = |&term: &usize| match &body.terms()[term].kind {
            TermKind::Read(operand, index) => Some((node.operands[*operand], &index[..])),
            _ => None,
        };
        let uses = |index: &[AffineExpr], dim: usize| index.iter().any(|at| at.uses(dim));
        let reads: Vec<_> = body.applies(product, MulF)?.iter().map(read).collect::<Option<_>>()?;
        let [image, filters] = reads.into_iter().sorted_by_key(|read| uses(read.1, rank - 1)).collect_array()?;

        let tap_along = |pixel: usize| {
            let at = image.1.iter().filter(|at| at.uses(pixel)).exactly_one().ok()?;
            let slides = |&tap: &usize| at.variable_part() == AffineExpr::dim(pixel) + AffineExpr::dim(tap);
            let is_only_there = |tap: usize| image.1.iter().filter(|at| at.uses(tap)).count() == 1;
            (rank..loops.len()).find(slides).filter(|&tap| loops[tap] == 3 && is_only_there(tap))
        };
        let taps = [tap_along(rank - 3)?, tap_along(rank - 2)?];
        let channel = (rank..loops.len()).filter(|dim| !taps.contains(dim)).exactly_one().ok()?;
        let is_dense = !uses(image.1, rank - 1) && !(0..rank - 1).any(|dim| uses(filters.1, dim));
        let has_blocks = [height, width].iter().all(|&size| Size(size).constant().is_some_and(|size| size % 2 == 0));
        let pays = [count, loops[channel]].iter().all(|&size| Size(size).typical() >= MIN_CHANNELS)
            && typical_count(&node.shape[..rank - 1]) >= MIN_PIXELS
            && image.1.last()?.as_dim() == Some(channel);
        let start = graph[node.inits()[0].node].as_fill()?;
        (is_dense && has_blocks && pays).then_some(Self { node, image, filters, taps, channel, start })
    }

    fn transformed(&self, graph: &mut Graph, location: &Location) -> Tensor {
        let (loops, outer, dim) = (self.node.loops(), self.node.shape.len() - 3, AffineExpr::dim);
        let ([height, width, count], channels) = ([0, 1, 2].map(|at| loops[outer + at]), loops[self.channel]);
        let (batch, blocks) = (&loops[..outer], [height / 2, width / 2]);
        // The convolution's loops, at one offset within a window.
        let place = |parallel: &[AffineExpr], offsets: [i64; 2], channel: AffineExpr| {
            let mut at = [parallel, &vec![channel; 3]].concat();
            [at[self.taps[0]], at[self.taps[1]]] = offsets.map(AffineExpr::from);
            at
        };

        let shape = [16, channels, count];
        let (mut builder, parallel) = (Builder::new(&shape), [vec![0.into(); outer + 2], vec![dim(2)]].concat());
        let values = in_two_dimensions(&mut builder, 3, of_taps, |builder, offsets| {
            builder.read(self.filters.0, &compose(self.filters.1, &place(&parallel, offsets, dim(1))), F32)
        });
        let result = chosen(&mut builder, &values, dim(0));
        let filters = graph.add(Node::map(&shape, &builder, &[result]), location).into();

        let shape = [batch, &[16], &blocks, &[channels]].concat();
        let corner = [AffineExpr::dims(outer), vec![dim(outer + 1) * 2, dim(outer + 2) * 2, 0.into()]].concat();
        let mut builder = Builder::new(&shape);
        let values = in_two_dimensions(&mut builder, 4, of_pixels, |builder, offsets| {
            builder.read(self.image.0, &compose(self.image.1, &place(&corner, offsets, dim(outer + 3))), F32)
        });
        let result = chosen(&mut builder, &values, dim(outer));
        let image = graph.add(Node::map(&shape, &builder, &[result]), location).into();

        let shape = [batch, &[16], &blocks, &[count]].concat();
        let mut builder = Builder::new(&[&shape[..], &[channels]].concat());
        let factors = [
            builder.read(image, &[AffineExpr::dims(outer + 3), vec![dim(outer + 4)]].concat(), F32),
            builder.read(filters, &[dim(outer), dim(outer + 4), dim(outer + 3)], F32),
        ];
        let summands = [builder.accumulator(0, F32), builder.apply(MulF, &factors, F32)];
        let (sum, zeros) = (builder.apply(AddF, &summands, F32), Node::fill(&shape, Number::int(F32, 0)));
        let zeros = graph.add(zeros, location).into();
        let products = graph.add(Node::reduce(&shape, &[channels], &builder, &[sum], &[zeros]), location).into();

        let shape = [batch, &[blocks[0], 2, blocks[1], 2, count]].concat();
        let mut builder = Builder::new(&shape);
        let values = in_two_dimensions(&mut builder, 4, of_products, |builder, [row, column]| {
            let own = vec![(4 * row + column).into(), dim(outer), dim(outer + 2), dim(outer + 4)];
            builder.read(products, &[AffineExpr::dims(outer), own].concat(), F32)
        });
        let summands =
            [chosen(&mut builder, &values, dim(outer + 1) * 2 + dim(outer + 3)), builder.constant(self.start)];
        let result = builder.apply(AddF, &summands, F32);
        let pixels = graph.add(Node::map(&shape, &builder, &[result]), location).into();
        graph.add_reshape(pixels, &self.node.shape)
    }
}

fn of_taps(builder: &mut Builder, g: &[usize]) -> Vec<usize> {
    let (ends, half) = (builder.apply(AddF, &[g[0], g[2]], F32), builder.constant(Number::float(F32, 0.5)));
    let [more, less] = [AddF, SubF].map(|op| {
        let whole = builder.apply(op, &[ends, g[1]], F32);
        builder.apply(MulF, &[whole, half], F32)
    });
    vec![g[0], more, less, g[2]]
}

fn of_pixels(builder: &mut Builder, d: &[usize]) -> Vec<usize> {
    let steps = [(SubF, 0, 2), (AddF, 1, 2), (SubF, 2, 1), (SubF, 1, 3)];
    steps.map(|(op, left, right)| builder.apply(op, &[d[left], d[right]], F32)).into()
}

fn of_products(builder: &mut Builder, m: &[usize]) -> Vec<usize> {
    let mut fold = |op: ScalarOp, terms: &[usize]| terms.iter().copied().reduce(|a, b| builder.apply(op, &[a, b], F32));
    [fold(AddF, &m[..3]), fold(SubF, &m[1..])].into_iter().flatten().collect()
}

/// Transforms the rows of a square of terms, and then its columns. The result is row-major.
fn in_two_dimensions(
    builder: &mut Builder,
    size: i64,
    transform: Transform,
    read: impl Fn(&mut Builder, [i64; 2]) -> usize,
) -> Vec<usize> {
    let square = iproduct!(0..size, 0..size).map(|(row, column)| read(builder, [row, column])).collect_vec();
    let rows = square.chunks(size as usize).map(|row| transform(builder, row)).collect_vec();
    let column = |at: usize| rows.iter().map(|row| row[at]).collect_vec();
    let columns = (0..rows[0].len()).map(|at| transform(builder, &column(at))).collect_vec();
    iproduct!(0..columns.len(), &columns).map(|(row, column)| column[row]).collect()
}

/// The term at a position. The scheduler unrolls such a loop, so the terms are shared and the choice costs nothing.
fn chosen(builder: &mut Builder, terms: &[usize], position: AffineExpr) -> usize {
    let position = builder.index(&position);
    (1..terms.len()).fold(terms[0], |others, at| {
        let compared = [position, builder.constant(Number::int(Scalar::Index, at as i64))];
        let choices = [builder.apply(ScalarOp::CmpI(IntTest::Eq), &compared, Scalar::I1), terms[at], others];
        builder.apply(ScalarOp::Select, &choices, F32)
    })
}
