//! Plain loops for the linalg ops that no kernel took.
//!
//! Upstream's conversion also folds all affine ops of the module. In a kernel with open sizes, that copies each division
//! and each multiplication by a size into all addresses that use it, where no later pass can follow them. So beside such
//! kernels, this pass builds the loops itself.

use itertools::{Itertools, izip};
use ropt_dialects::{affine, arith, memref, scf, size};
use ropt_ir::{AffineMap, Builder, Configurable, Op, Pass, Result, Scalar, Value};

#[derive(Default)]
pub(crate) struct LinalgToLoops;

impl Configurable for LinalgToLoops {
    const NAME: &'static str = "ropt-linalg-to-loops";
    const SUMMARY: &'static str =
        "Makes plain loops of the linalg ops on buffers, and leaves the kernels of open sizes as they are.";
}

impl Pass for LinalgToLoops {
    fn run(&self, root: Op) -> Result<()> {
        let has_open_kernels = root.find("func.func").into_iter().any(size::is_in_open_kernel);
        let ops = root.walk().into_iter().filter(|op| op.dialect() == "linalg" && !op.blocks().is_empty());
        let nests = has_open_kernels.then(|| ops.map(LoopNest::of).collect::<Option<Vec<_>>>()).flatten();
        match nests {
            Some(nests) => nests.into_iter().rev().try_for_each(LoopNest::replace_op)?,
            None => root.run_after("convert-linalg-to-loops"),
        }
        Ok(())
    }
}

struct LoopNest<'m> {
    op: Op<'m>,
    maps: Vec<AffineMap>,
    /// For each loop, a buffer and its dimension of the same size.
    ends: Vec<(Value<'m>, usize)>,
}

impl<'m> LoopNest<'m> {
    fn of(op: Op<'m>) -> Option<Self> {
        let maps = op.indexing_maps().filter(|_| op.results().is_empty())?;
        let end = |dim: usize| {
            let position = |map: &AffineMap| map.results.iter().position(|at| at.as_dim() == Some(dim));
            izip!(op.operands(), &maps).find_map(|(buffer, map)| Some((buffer, position(map)?)))
        };
        Some(Self { op, ends: (0..maps.first()?.dims).map(end).collect::<Option<_>>()?, maps })
    }

    fn replace_op(self) -> Result<()> {
        let b = Builder::before(self.op);
        let end = |&(buffer, dim): &(Value<'m>, usize)| match buffer.dims().and_then(|dims| dims[dim]) {
            Some(size) => arith::index(b, size),
            None => b.op("memref.dim").operands(&[buffer, arith::index(b, dim as i64)]).value(Scalar::Index),
        };
        self.loops(b, &self.ends.iter().map(end).collect_vec(), &[])?;
        self.op.erase();
        Ok(())
    }

    fn loops(&self, b: Builder<'m>, ends: &[Value<'m>], counters: &[Value<'m>]) -> Result<()> {
        let Some((&end, inner)) = ends.split_first() else {
            self.point(b, counters);
            return Ok(());
        };
        scf::for_loop(b, arith::index(b, 0)..end, &[], |counter, _| {
            self.loops(counter.builder(), inner, &[counters, &[counter.value()]].concat()).map(|()| Vec::new())
        })?;
        Ok(())
    }

    /// Moves the op's body here.
    fn point(&self, b: Builder<'m>, counters: &[Value<'m>]) {
        let (body, operands) = (self.op.body(), izip!(self.op.operands(), &self.maps).collect_vec());
        let index = |map: &AffineMap| map.results.iter().map(|at| affine::apply(b, at, counters)).collect_vec();
        for (element, &(operand, map)) in izip!(body.arguments(), &operands).filter(|(element, _)| element.is_used()) {
            element.replace_uses(if operand.is_buffer() { memref::load(b, operand, &index(map)) } else { operand });
        }
        for op in self.op.find("linalg.index") {
            op.replace(&[counters[op.attr("dim").and_then(|dim| dim.as_int()).expect("it is verified") as usize]]);
        }
        let results = body.terminator().expect("it is verified").operands();
        body.ops().into_iter().dropping_back(1).for_each(|op| b.adopt(op));
        for (&result, &(buffer, map)) in izip!(&results, &operands[operands.len() - results.len()..]) {
            memref::store(b, result, buffer, &index(map));
        }
    }
}
