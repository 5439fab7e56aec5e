//! Copies between parts of buffers, such as a concatenation's, a register at a time.

use itertools::Itertools;
use ropt_dialects::arith::{self, Expr};
use ropt_dialects::scf;
use ropt_ir::{Builder, Configurable, Op, Pass, Result, Scalar, Type, Value};

use crate::Target;
use crate::prepare::entry_function;
use crate::schedule::is_integer_lane;

#[derive(Default)]
pub(crate) struct VectorizeCopies;

impl Configurable for VectorizeCopies {
    const NAME: &'static str = "ropt-vectorize-copies";
    const SUMMARY: &'static str = "Makes each plain loop that only copies a row move whole registers.";
}

impl Pass for VectorizeCopies {
    fn run(&self, root: Op) -> Result<()> {
        let (target, function) = (Target::of(root)?, entry_function(root)?);
        let is_held =
            |ty: Scalar| if target.capabilities.all_lane_types { ty.bits() >= 8 } else { is_integer_lane(ty) };
        for copy in function.find("scf.for").into_iter().filter_map(|op| RowCopy::of(op, function)) {
            match copy.length {
                _ if !is_held(copy.element) => {}
                Some(length) if length < target.lanes(copy.element) => {}
                Some(length) => copy.vectorize(length, target.lanes(copy.element)),
                None => copy.vectorize_open(target.lanes(copy.element)),
            }
        }
        Ok(())
    }
}

struct RowCopy<'m> {
    for_loop: Op<'m>,
    /// `None` if it is known only at run time.
    length: Option<i64>,
    element: Scalar,
    /// The source and the target: each a buffer, and its indices but for the last.
    rows: [Vec<Value<'m>>; 2],
}

impl<'m> RowCopy<'m> {
    fn of(for_loop: Op<'m>, function: Op<'m>) -> Option<Self> {
        let bounds = for_loop.operands().into_iter().map(|bound| Some(arith::constant_number(bound)?.signed()));
        let (Some(0), length, Some(1)) = bounds.collect_tuple()? else { return None };
        let (load, store, _) = for_loop.body().ops().into_iter().collect_tuple()?;
        ((load.name(), store.name()) == ("memref.load", "memref.store") && store.operand(0) == load.result())
            .then_some(())?;
        let Type::Scalar(element) = load.result().ty() else { return None };
        let index = for_loop.body().arguments()[0];
        let row = |place: &[Value<'m>]| {
            let (&last, row) = place.split_last()?;
            let is_fixed = row.iter().all(|value| value.block() != for_loop.body());
            (last == index && is_fixed && row[0].strides()?.last() == Some(&Some(1))).then(|| row.to_vec())
        };
        let rows = [row(&load.operands())?, row(&store.operands()[1..])?];
        let are_apart = origin(rows[0][0], function)? != origin(rows[1][0], function)?;
        are_apart.then_some(Self { for_loop, length, element, rows })
    }

    fn vectorize(&self, length: i64, lanes: i64) {
        let (for_loop, body) = (self.for_loop, self.for_loop.body());
        for_loop.set_operands(&[0, length, lanes].map(|bound| arith::index(Builder::before(for_loop), bound)));
        body.ops().into_iter().rev().skip(1).for_each(Op::erase);
        // The last register overlaps the one before it.
        self.copy_register(Expr::new(Builder::at_start(body), body.arguments()[0]).min(length - lanes), lanes);
    }

    /// Adds a loop over registers. The plain loop is left for a row that is shorter than one.
    fn vectorize_open(&self, lanes: i64) {
        let (b, bounds) = (Builder::before(self.for_loop), self.for_loop.operands());
        let length = Expr::new(b, bounds[1]);
        let is_short = length.lt(lanes);
        let registers = ((length + (lanes - 1)) / lanes).unless(is_short, 0);
        let built = scf::for_loop(b, bounds[0]..registers.value(), &[], |register, _| {
            self.copy_register((register * lanes).min(register.with(bounds[1]) - lanes), lanes);
            Ok(Vec::new())
        });
        built.expect("the body cannot fail");
        self.for_loop.set_operands(&[bounds[0], is_short.select(length, 0).value(), bounds[2]]);
    }

    fn copy_register(&self, start: Expr<'m>, lanes: i64) {
        let (b, start, [source, target]) = (start.builder(), start.value(), &self.rows);
        let register =
            b.op("vector.load").operands(source).operands(&[start]).value(Type::Vector(vec![lanes], self.element));
        b.op("vector.store").operands(&[register]).operands(target).operands(&[start]).build();
    }
}

/// The argument or the place in the workspace that `buffer` is a part of. No two that are in use overlap.
fn origin<'m>(buffer: Value<'m>, function: Op<'m>) -> Option<Value<'m>> {
    let Some(op) = buffer.producer() else { return (buffer.block() == function.body()).then_some(buffer) };
    match op.name() {
        "memref.view" if function.body().arguments().last() == Some(&op.operand(0)) => Some(buffer),
        "memref.subview" | "memref.reinterpret_cast" | "memref.expand_shape" | "memref.collapse_shape" => {
            origin(op.operand(0), function)
        }
        _ => None,
    }
}
