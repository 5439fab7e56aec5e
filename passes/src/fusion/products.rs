//! Packs contractions of 8- and 16-bit numbers for dot-product instructions, which do two or four multiplies per lane.
//!
//! Each operand is rewritten with its neighbours along the last reduction loop in one `i32`. What remains is an
//! ordinary contraction of a half or a quarter of the length, which is tiled and packed like any other.
//!
//! The instructions take only some mixes of signed and unsigned bytes. Flipping the top bit of each byte of one operand
//! changes its signedness and moves it by 128, and a sum over the other operand corrects for that. For example, with
//! `u8 × s8` only, a contraction of two `s8` operands becomes `Σ (a + 128) b − Σ 128 b`.

use itertools::Itertools;
use ropt_dialects::arith::ScalarOp::{
    self, AddF, AddI, AndI, Bitcast, ExtF, ExtSI, ExtUI, MulF, MulI, OrI, ShLI, SubI, XOrI,
};
use ropt_dialects::fixed::{Integer, packed_dots};
use ropt_ir::Scalar::{BF16, F32, I8, I16, I32};
use ropt_ir::{AffineExpr, Configurable, Location, Number, Op, Options, Pass, Result, Size};

use crate::Target;
use crate::graph::{Body, BodyBuilder, Graph, Node, Tensor, TermKind, rewrite_ungrouped};

/// Packing an operand pays only if each of its elements is then used about this often.
const MIN_REUSE: f64 = 8.0;
const TOP_BITS: i64 = 0x8080_8080;
const BF16_PAIRS: &[[Integer; 2]] = &[[Integer::unsigned(I16); 2]];

#[derive(Default)]
pub(crate) struct PackProducts {
    fast_math: bool,
}

impl Configurable for PackProducts {
    const NAME: &'static str = "ropt-pack-products";
    const SUMMARY: &'static str =
        "Rewrites contractions of 8- and 16-bit numbers to use the `fixed.packed` ops that the target has.";

    fn options(&mut self, options: &mut Options) {
        options.add("fast-math", &mut self.fast_math, "Also packs `bf16`, whose subnormals may then count as zeros.");
    }
}

impl Pass for PackProducts {
    fn run(&self, root: Op) -> Result<()> {
        let mut target = Target::of(root)?;
        target.bf16_dots &= self.fast_math;
        rewrite_ungrouped(root, |old| {
            let mut has_corrections = false;
            let new = old.rebuilt(|new, id, node| {
                let contraction = Contraction::of(new, node, &target)?;
                has_corrections |= contraction.flips();
                Some(contraction.pack(new, old.location(id)))
            });
            // A reduction can have only one epilogue, so the correction must be fused with the ops that follow it.
            Ok(if has_corrections { super::fuse_elementwise(&new) } else { new })
        })
    }
}

/// A read, widened to 32 bits. A `bf16` is packed as the `u16` that has its bits.
struct Factor {
    tensor: Tensor,
    index: Vec<AffineExpr>,
    integer: Integer,
    /// The one dimension of the tensor that the last loop indexes. No other loop is in that index.
    dim: usize,
}

impl Factor {
    fn of(graph: &Graph, node: &Node<Tensor>, body: &Body, term: usize) -> Option<Self> {
        let (extension, narrow) =
            [ExtSI, ExtUI, ExtF].into_iter().find_map(|op| Some((op, &body.terms()[body.applies(term, op)?[0]])))?;
        let TermKind::Read(operand, index) = &narrow.kind else { return None };
        let (tensor, last) = (node.operands[*operand], node.loops().len() - 1);
        let dim = (0..index.len()).filter(|&dim| index[dim].uses(last)).exactly_one().ok()?;
        let is_reused = node.points() >= MIN_REUSE * graph.typical_count(tensor);
        let ty = if narrow.ty == BF16 { I16 } else { narrow.ty };
        let integer = Integer { ty, signed: extension == ExtSI };
        let factor = Self { tensor, index: index.clone(), integer, dim };
        (is_reused && matches!(ty, I8 | I16) && index[dim].as_dim() == Some(last)).then_some(factor)
    }

    fn uses(&self, dim: usize) -> bool {
        self.index.iter().any(|expr| expr.uses(dim))
    }

    fn fits(&self, part: Integer) -> bool {
        part.holds(self.integer.ends())
    }

    /// Adds the packed tensor, with `count` words along [`Factor::dim`].
    fn packed(&self, graph: &mut Graph, part: Integer, count: i64, location: &Location) -> Tensor {
        let (mut shape, bits) = (graph.shape(self.tensor).to_vec(), i64::from(part.ty.bits()));
        shape[self.dim] = count;
        let mut builder = BodyBuilder::new(&shape);
        let mut word = None;
        for way in 0..32 / bits {
            let mut index = AffineExpr::dims(shape.len());
            index[self.dim] = AffineExpr::dim(self.dim) * (32 / bits) + way;
            let mut field = builder.read(self.tensor, &index, graph.element(self.tensor));
            if graph.element(self.tensor) == BF16 {
                field = builder.apply(Bitcast, &[field], I16);
            }
            if self.integer.signed && self.integer.ty != part.ty {
                field = builder.apply(ExtSI, &[field], I32);
                field = with_constant(&mut builder, AndI, field, (1 << bits) - 1);
            } else {
                field = builder.apply(ExtUI, &[field], I32);
            }
            word = Some(word.map_or(field, |word| {
                let field = with_constant(&mut builder, ShLI, field, way * bits);
                builder.apply(OrI, &[word, field], I32)
            }));
        }
        let word = word.expect("a word has parts");
        let word = if self.fits(part) { word } else { with_constant(&mut builder, XOrI, word, TOP_BITS) };
        graph.add(Node::map(&shape, &builder, &[word]), location).into()
    }
}

fn with_constant(builder: &mut BodyBuilder<Tensor>, op: ScalarOp, term: usize, constant: i64) -> usize {
    let constant = builder.constant(Number::int(I32, constant));
    builder.apply(op, &[term, constant], I32)
}

struct Contraction<'a> {
    node: &'a Node<Tensor>,
    /// The factor that will fill vectors, and the one that will be broadcast.
    factors: [Factor; 2],
    /// The type that each factor is packed as.
    parts: [Integer; 2],
}

impl<'a> Contraction<'a> {
    fn of(graph: &Graph, node: &'a Node<Tensor>, target: &Target) -> Option<Self> {
        let body = node.body().filter(|_| node.reduction().last().is_some_and(|&last| Size(last).typical() >= 4))?;
        let (product, multiply, dots) = match (&node.elements[..], &body.combiners()?[..]) {
            ([I32], &[(AddI, product)]) => (product, MulI, &target.dots[..]),
            ([F32], &[(AddF, product)]) if target.bf16_dots => (product, MulF, BF16_PAIRS),
            _ => return None,
        };
        let &[left, right] = body.applies(product, multiply)? else { return None };
        let mut factors = [Factor::of(graph, node, body, right)?, Factor::of(graph, node, body, left)?];
        if node.shape.iter().rposition(|&size| size != 1).is_some_and(|columns| !factors[0].uses(columns)) {
            factors.reverse();
        }
        let is_usable = |parts: &&[Integer; 2]| {
            factors[1].fits(parts[1]) && (factors[0].fits(parts[0]) || [factors[0].integer.ty, parts[0].ty] == [I8; 2])
        };
        let parts = *dots.iter().filter(is_usable).min_by_key(|parts| (parts[0].ty, !factors[0].fits(parts[0])))?;
        Some(Self { node, factors, parts })
    }

    fn flips(&self) -> bool {
        !self.factors[0].fits(self.parts[0])
    }

    fn pack(&self, graph: &mut Graph, location: &Location) -> Vec<Tensor> {
        let (node, mut loops, rank) = (self.node, self.node.loops(), self.node.shape.len());
        let (last, ways) = (loops.len() - 1, 4 / self.parts[0].ty.bytes());
        let (count, rest) = (Size(loops[last]).floor_div(ways).0, Size(loops[last]).modulo(ways).0);
        let mut init = node.inits()[0];
        if rest != 0 {
            loops[last] = rest;
            let mut at = AffineExpr::dims(loops.len());
            at[last] = AffineExpr::dim(last) + Size(count) * ways;
            let mut builder = BodyBuilder::new(&loops);
            let results = builder.inline(node.body().expect("it is a reduction"), &node.operands, &at, |_, _| None);
            init = graph.add(Node::reduce(&node.shape, &loops[rank..], &builder, &results, &[init]), location).into();
        }
        loops[last] = count;
        let [lanes, broadcast] = [0, 1].map(|side| self.factors[side].packed(graph, self.parts[side], count, location));
        let sum = graph.add(self.sum(&loops, Some(lanes), broadcast, init), location).into();
        if !self.flips() {
            return vec![sum];
        }

        let mut at = AffineExpr::dims(rank);
        for dim in (0..rank).filter(|&dim| !self.factors[1].uses(dim)) {
            (loops[dim], at[dim]) = (1, 0.into());
        }
        let zero = graph.add(Node::fill(&loops[..rank], Number::int(I32, 0)), location).into();
        let excess = graph.add(self.sum(&loops, None, broadcast, zero), location).into();
        let mut builder = BodyBuilder::new(&node.shape);
        let operands = [builder.read(sum, &AffineExpr::dims(rank), I32), builder.read(excess, &at, I32)];
        let corrected = builder.apply(SubI, &operands, I32);
        graph.add_results(Node::map(&node.shape, &builder, &[corrected]), location)
    }

    /// The contraction of packed operands. Without `lanes`, that operand is all zeros with their top bits flipped,
    /// which gives the correction.
    fn sum(&self, loops: &[i64], lanes: Option<Tensor>, broadcast: Tensor, init: Tensor) -> Node<Tensor> {
        let mut builder = BodyBuilder::new(loops);
        let lanes = match lanes {
            Some(lanes) => builder.read(lanes, &self.factors[0].index, I32),
            None => builder.constant(Number::int(I32, TOP_BITS)),
        };
        let broadcast = builder.read(broadcast, &self.factors[1].index, I32);
        let ty = self.node.elements[0];
        let (op, operands) = match packed_dots().find(|(_, parts)| *parts == self.parts) {
            _ if ty == F32 => (ScalarOp::PackedBfloats, [lanes, broadcast]),
            Some((op, _)) => (op, [lanes, broadcast]),
            None => (ScalarOp::PackedMixedBytes, [broadcast, lanes]),
        };
        let operands = [builder.accumulator(0, ty), builder.apply(op, &operands, ty)];
        let sum = builder.apply(if ty == F32 { AddF } else { AddI }, &operands, ty);
        let (shape, reduction) = loops.split_at(self.node.shape.len());
        Node::reduce(shape, reduction, &builder, &[sum], &[init])
    }
}
