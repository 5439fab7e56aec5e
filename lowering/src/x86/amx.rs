//! AMX: the innermost loop of a matmul of packed words, 16 steps at a time.
//!
//! The loop generator makes a register tile of rows and vectors, whose loop adds one packed dot product to each accumulator
//! in each step. With rows of 16 lanes, the accumulators of one column of vectors are an AMX tile, and 16 steps of all of
//! them are one instruction. A new loop over tiles takes the first steps, and the old one keeps the remainder.

use std::slice;

use indexmap::IndexSet;
use itertools::{Itertools, izip};
use ropt_dialects::arith::{self, Expr, ScalarOp};
use ropt_dialects::x86::{DotBfloatTiles, DotByteTiles, LoadTile, TILE_COLUMNS, TILE_ROWS};
use ropt_dialects::{affine, llvm, memref, vector};
use ropt_ir::{AffineExpr, AffineMap, Builder, Configurable, Number, Op, Pass, Result, Scalar, Type, Value};

use crate::{Machine, call_intrinsic};

pub(super) const FEATURES: [&str; 3] = ["amx-tile", "amx-int8", "amx-bf16"];
/// Of the eight tile registers, two hold factors.
const MAX_SUM_TILES: usize = 6;

#[derive(Default)]
pub(crate) struct SelectTiles;

impl Configurable for SelectTiles {
    const NAME: &'static str = "ropt-x86-amx";
    const SUMMARY: &'static str =
        "On a processor with `+amx`, moves the loops of matmuls of bytes and `bf16` to AMX's tiles.";
}

impl Pass for SelectTiles {
    fn run(&self, root: Op) -> Result<()> {
        if Machine::of(root)?.has(FEATURES[0]) {
            root.find("affine.for").into_iter().filter_map(MatmulLoop::of).for_each(MatmulLoop::rewrite);
        }
        Ok(())
    }
}

/// A buffer, and a position in it. Dimension 0 is the loop's counter.
type Address<'m> = (Value<'m>, AffineExpr);

/// The product that one step adds to one accumulator.
#[derive(PartialEq)]
struct Product<'m> {
    op: ScalarOp,
    /// Whether the broadcast word is the op's second operand.
    is_swapped: bool,
    word: Address<'m>,
    vector: Address<'m>,
}

struct MatmulLoop<'m> {
    op: Op<'m>,
    /// The counter, and then the values from outside the loop that addresses depend on.
    variables: IndexSet<Value<'m>>,
    /// The loop's first step and its ends, of which the least counts.
    first: AffineExpr,
    ends: Vec<AffineExpr>,
    /// For each accumulator, in the first step of an iteration.
    products: Vec<Product<'m>>,
    row_stride: i64,
}

impl<'m> MatmulLoop<'m> {
    fn of(op: Op<'m>) -> Option<Self> {
        let (step, arguments) = (op.attr("step")?.as_int()?, op.body().arguments());
        let only_reads = op.walk()[1..].iter().all(|it| it.regions().is_empty() && !it.name().contains("store"));
        (only_reads && arguments.len() > 1 && TILE_COLUMNS % step == 0).then_some(())?;
        let (variables, (first, ends, products)) = ([arguments[0]].into(), Default::default());
        let mut found = Self { op, variables, first, ends, products, row_stride: 0 };
        let [lower, upper] = [op.affine_attr("lowerBoundMap")?, op.affine_attr("upperBoundMap")?];
        found.ends = found.in_own_variables(&upper, &op.operands()[lower.dims..][..upper.dims]);
        found.first = found.in_own_variables(&lower, &op.operands()[..lower.dims]).into_iter().exactly_one().ok()?;
        let is_short = |end: &AffineExpr| found.steps_to(end).as_constant().is_some_and(|steps| steps < TILE_COLUMNS);
        // The remainder after the least of several ends would start at no affine expression.
        (!found.ends.iter().any(is_short) && (found.ends.len() == 1 || found.has_no_remainder())).then_some(())?;
        for (&start, end) in izip!(&arguments[1..], op.body().passed()) {
            let product = found.first_product(start, end, step)?;
            found.products.push(product);
        }
        let (first, rows) = (found.products.first()?, found.distinct(|it| &it.word));
        let row_stride =
            rows.get(1).map_or(Some(0), |second| (second.1.clone() - first.word.1.clone()).as_constant())?;
        let is_row =
            |(row, number): (&&Address, i64)| **row == (first.word.0, first.word.1.clone() + number * row_stride);
        let is_tile = row_stride >= 0 && rows.len() as i64 <= TILE_ROWS && izip!(&rows, 0..).all(is_row);
        let columns = found.distinct(|it| &it.vector).len();
        let is_full = found.products.iter().map(|it| (&it.word, &it.vector)).all_unique()
            && found.products.len() == rows.len() * columns;
        let is_uniform = found.products.iter().map(|it| (it.op, it.is_swapped)).all_equal();
        (is_tile && is_full && is_uniform && columns <= MAX_SUM_TILES).then_some(Self { row_stride, ..found })
    }

    fn in_own_variables(&mut self, map: &AffineMap, operands: &[Value<'m>]) -> Vec<AffineExpr> {
        let dims = operands.iter().map(|&operand| AffineExpr::dim(self.variables.insert_full(operand).0)).collect_vec();
        map.results.iter().map(|result| result.compose(&dims)).collect()
    }

    fn steps_to(&self, end: &AffineExpr) -> AffineExpr {
        end.clone() - self.first.clone()
    }

    fn has_no_remainder(&self) -> bool {
        self.ends.iter().all(|end| self.steps_to(end).modulo(TILE_COLUMNS).as_constant() == Some(0))
    }

    fn distinct<'s>(&'s self, address: impl Fn(&'s Product<'m>) -> &'s Address<'m>) -> Vec<&'s Address<'m>> {
        self.products.iter().map(address).unique().collect()
    }

    /// Follows an accumulator back through one iteration, which must add the products of `steps` consecutive steps.
    fn first_product(&mut self, start: Value<'m>, mut sum: Value<'m>, steps: i64) -> Option<Product<'m>> {
        let mut products = Vec::new();
        for step in (0..steps).rev() {
            let add = sum
                .producer()
                .filter(|&add| matches!(ScalarOp::exactly(add), Some(ScalarOp::AddI | ScalarOp::AddF)))?;
            let (side, mut product) = (0..2).find_map(|side| Some((side, self.product(add.operand(side))?)))?;
            let depth_stride = product.vector.1.stride(0).filter(|&stride| stride > 0)?;
            (product.word.1, product.vector.1) = (product.word.1 - step, product.vector.1 - step * depth_stride);
            products.push(product);
            sum = add.operand(1 - side);
        }
        (sum == start && products.iter().all_equal()).then(|| products.pop())?
    }

    fn product(&mut self, value: Value<'m>) -> Option<Product<'m>> {
        let dot = value.producer().filter(|_| value.ty().shape() == [TILE_COLUMNS])?;
        let op = ScalarOp::of(dot).filter(|op| matches!(op, ScalarOp::PackedMixedBytes | ScalarOp::PackedBfloats))?;
        let (side, broadcast) =
            (0..2).find_map(|side| Some((side, dot.operand(side).produced_by("vector.broadcast")?)))?;
        let word =
            self.address(broadcast.operand(0).produced_by("affine.load")?).filter(|it| it.1.stride(0) == Some(1))?;
        let vector = self.address(dot.operand(1 - side).produced_by("affine.vector_load")?)?;
        Some(Product { op, is_swapped: side == 1, word, vector })
    }

    fn address(&mut self, load: Op<'m>) -> Option<Address<'m>> {
        let operands = load.operands();
        let is_known_before = |value: &Value<'m>| value.block() != self.op.body() || *value == self.variables[0];
        operands.iter().all(is_known_before).then_some(())?;
        let position = self.in_own_variables(&load.affine_attr("map")?, &operands[1..]).into_iter().exactly_one();
        Some((operands[0], position.ok()?))
    }

    fn rewrite(self) {
        let (b, mut variables) = (Builder::before(self.op), Vec::from_iter(self.variables.clone()));
        let mut starts = self.op.operands().split_off(self.op.operands().len() - self.products.len());
        let (rows, columns) = (self.distinct(|it| &it.word), self.distinct(|it| &it.vector));
        let accumulator = |row: &Address, column: &Address| {
            self.products.iter().position(|it| (&it.word, &it.vector) == (row, column)).expect("the tile is full")
        };
        let tile = |column: &&Address| vector::concat(b, rows.iter().map(|row| starts[accumulator(row, column)]));
        let ends = self.ends.iter().map(|end| end.clone() - (TILE_COLUMNS - 1)).collect_vec();
        let tiles = columns.iter().map(tile).collect_vec();
        let new = affine::for_loop(b, slice::from_ref(&self.first)..&ends, TILE_COLUMNS, &tiles, &variables);

        let (inside, arguments) = (Builder::at_end(new.body()), new.body().arguments());
        variables[0] = arguments[0];
        let load = |(buffer, position): &Address<'m>, stride: i64, rows: i64| {
            let ty = Type::Vector(vec![rows * TILE_COLUMNS], Scalar::I32);
            LoadTile::build(inside, *buffer, affine::apply(inside, position, &variables), stride, ty)
        };
        let (left, Product { op, is_swapped, .. }) =
            (load(rows[0], self.row_stride, rows.len() as i64), &self.products[0]);
        let update = |(column, &sum): (&&Address<'m>, &Value<'m>)| {
            let right = load(column, column.1.stride(0).expect("it was checked"), TILE_COLUMNS);
            match op {
                ScalarOp::PackedBfloats => DotBfloatTiles::build(inside, sum, left, right, sum.ty()),
                _ => DotByteTiles::build(inside, sum, left, right, *is_swapped, sum.ty()),
            }
        };
        affine::yield_values(inside, &izip!(&columns, &arguments[1..]).map(update).collect_vec());

        for ((column, tile), (row, number)) in izip!(&columns, new.results()).cartesian_product(izip!(&rows, 0..)) {
            starts[accumulator(row, column)] = vector::window(b, tile, number * TILE_COLUMNS, TILE_COLUMNS);
        }
        if self.has_no_remainder() {
            return self.op.replace(&starts);
        }
        let done = self.steps_to(&self.ends[0]).floor_div(TILE_COLUMNS) * TILE_COLUMNS;
        // An empty loop stays empty: it starts at the greater of these.
        let (firsts, step) =
            ([self.first.clone(), self.first.clone() + done], self.op.attr("step").and_then(|it| it.as_int()));
        let rest = affine::for_loop(b, &firsts[..]..&self.ends, step.expect("it was checked"), &starts, &variables);
        izip!(self.op.body().arguments(), rest.body().arguments()).for_each(|(old, new)| old.replace_uses(new));
        self.op.body().ops().into_iter().for_each(|op| Builder::at_end(rest.body()).adopt(op));
        self.op.replace(&rest.results());
    }
}

/// The intrinsics for an op on tiles. LLVM removes the casts between two of them, around loops too.
pub(super) fn to_intrinsics<'m>(b: Builder<'m>, op: Op<'m>) -> Option<Value<'m>> {
    let call = |name: &str, operands: &[Value<'m>]| {
        call_intrinsic(b, &format!("llvm.x86.{name}"), operands, Type::Text("!llvm.x86_amx".into()))
    };
    let (ty, row_bytes) = (op.result().ty(), 4 * TILE_COLUMNS);
    let shape = |depths: usize| {
        let sizes = [ty.element_count() / TILE_COLUMNS, row_bytes, row_bytes].into_iter().take(2 + depths);
        sizes.map(|size| arith::constant(b, Number::int(Scalar::I16, size))).collect_vec()
    };
    let dot = |name: &str| {
        let tiles = op.operands().into_iter().map(|operand| call("cast.vector.to.tile", &[operand]));
        call(&format!("{name}.internal"), &shape(1).into_iter().chain(tiles).collect_vec())
    };
    let tile = match (LoadTile::cast(op), DotByteTiles::cast(op)) {
        (Some(load), _) => {
            let address =
                (Expr::new(b, load.offset()) * 4 + memref::address(b, load.buffer())).resize(Scalar::I64).value();
            let pointer = llvm::to_pointer(b, address);
            call("tileloadd64.internal", &[&shape(0)[..], &[pointer, llvm::i64(b, 4 * load.stride())]].concat())
        }
        (_, Some(bytes)) => dot(if bytes.signed_lhs() { "tdpbsud" } else { "tdpbusd" }),
        _ => DotBfloatTiles::cast(op).map(|_| dot("tdpbf16ps"))?,
    };
    Some(call_intrinsic(b, "llvm.x86.cast.tile.to.vector", &[tile], ty.clone()))
}
