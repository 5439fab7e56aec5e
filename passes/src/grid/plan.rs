//! Chooses how a work-group is cut into chunks, and finds the values that differ between lanes (divergence analysis).

use std::collections::HashSet;

use itertools::izip;
use num_integer::div_ceil;
use ropt_dialects::gpu::Launch;
use ropt_dialects::{arith, memref};
use ropt_ir::{Op, Result, Scalar, Value};

use crate::Target;

/// A mask of this many lanes is a byte, the smallest integer.
const MIN_LANES: i64 = 8;
const MAX_LANES: i64 = 64;
const MAX_GROUP: i64 = 1 << 16;

pub(super) struct Plan<'m> {
    pub kernel: Op<'m>,
    pub arguments: Vec<Value<'m>>,
    pub groups: [i64; 3],
    pub local: [i64; 3],
    /// The dimension along which a chunk lies.
    pub axis: usize,
    pub lanes: i64,
    /// The values that may differ between the lanes of a chunk.
    varying: HashSet<Value<'m>>,
    /// The values that depend only on a work-item's ids and the kernel's arguments, and so can be computed again after
    /// a barrier.
    recomputable: HashSet<Value<'m>>,
}

pub(super) fn has_barrier(op: Op) -> bool {
    !op.find("gpu.barrier").is_empty()
}

impl<'m> Plan<'m> {
    pub fn new(launch: Op<'m>, target: &Target) -> Result<Self> {
        let product = |sizes: &[i64]| sizes.iter().fold(1, |product: i64, &size| product.saturating_mul(size.max(0)));
        let fits = |Launch { sizes, .. }: &Launch| {
            (1..1 << 31).contains(&product(&sizes[..3])) && (1..=MAX_GROUP).contains(&product(&sizes[3..]))
        };
        let Some(Launch { kernel, sizes: [x, y, z, width, height, depth], arguments, .. }) =
            Launch::of(launch).filter(fits)
        else {
            return Err(launch.error(format!(
                "a launch must be synchronous, with constant sizes, under 2^31 groups of at most {MAX_GROUP} work-items"
            )));
        };
        kernel.walk().into_iter().try_for_each(check)?;
        let local = [width, height, depth];
        // Neighbours in x usually access neighbouring memory, which is worth some empty lanes.
        let axis = if 2 * width >= MIN_LANES { 0 } else { (0..3).min_by_key(|&dim| -local[dim]).unwrap_or(0) };
        let lanes =
            target.lanes(Scalar::F32).min((local[axis] as u64).next_power_of_two() as i64).clamp(MIN_LANES, MAX_LANES);
        let (varying, recomputable) = (HashSet::new(), kernel.body().arguments().into_iter().collect());
        let mut plan = Self { kernel, arguments, groups: [x, y, z], local, axis, lanes, varying, recomputable };
        plan.analyze();
        Ok(plan)
    }

    /// The number of chunks along each dimension.
    pub fn chunk_grid(&self) -> [i64; 3] {
        let mut grid = self.local;
        grid[self.axis] = div_ceil(grid[self.axis], self.lanes);
        grid
    }

    pub fn chunks(&self) -> i64 {
        self.chunk_grid().iter().product()
    }

    pub fn is_varying(&self, value: Value<'m>) -> bool {
        self.varying.contains(&value)
    }

    pub fn is_recomputable(&self, value: Value<'m>) -> bool {
        self.recomputable.contains(&value)
    }

    fn analyze(&mut self) {
        let ops = self.kernel.walk();
        for &op in &ops {
            let is_pure = matches!(op.dialect(), "arith" | "math") && !arith::is_partial(op)
                || ropt_dialects::gpu::axis(op).is_some();
            if op.name() == "memref.alloca"
                || is_pure && op.operands().iter().all(|value| self.recomputable.contains(value))
            {
                self.recomputable.extend(op.results());
            }
        }
        loop {
            let known = self.varying.len();
            ops.iter().for_each(|&op| self.spread(op));
            if self.varying.len() == known {
                return;
            }
        }
    }

    fn spread(&mut self, op: Op<'m>) {
        let mut flow = |sources: &[Value<'m>], target: Value<'m>| {
            if sources.iter().any(|source| self.varying.contains(source)) {
                self.varying.insert(target);
            }
        };
        match op.name() {
            "scf.if" => {
                let sides = op.blocks().into_iter().flat_map(|block| izip!(block.passed(), op.results()));
                sides.for_each(|(value, result)| flow(&[op.operand(0), value], result));
            }
            // A lane that has exited no longer matters inside the loop. But if lanes exit at different times, the
            // results differ between them.
            "scf.while" => {
                let passed = op.body().passed();
                izip!(op.operands(), &passed[1..], op.body().arguments())
                    .for_each(|(first, &next, to)| flow(&[first, next], to));
                izip!(&passed[1..], op.results()).for_each(|(&value, result)| flow(&[passed[0], value], result));
            }
            "memref.alloca" | "memref.atomic_rmw" => self.varying.extend(op.results()),
            "gpu.thread_id" if ropt_dialects::gpu::axis(op) == Some(self.axis) => self.varying.extend(op.results()),
            _ => op.results().into_iter().for_each(|result| flow(&op.operands(), result)),
        }
    }
}

/// Loops must test at their end, as those imported from LLVM IR do, and buffers must be flat.
fn check(op: Op) -> Result<()> {
    let forwards = |after: ropt_ir::Block| after.ops().len() == 1 && after.arguments().starts_with(&after.passed());
    let arguments = op.blocks().into_iter().flat_map(|block| block.arguments());
    let is_plain = |value: Value| match memref::static_layout(value) {
        Some((shape, _)) if value.ty().to_string().starts_with("memref") => {
            shape.len() == 1
                && !value.ty().to_string().contains("strided")
                && matches!(op.name(), "gpu.func" | "memref.alloca")
        }
        _ => value.ty().element().is_some() && value.ty().shape().len() < 2 && !value.ty().is_tensor(),
    };
    match op.name() {
        "scf.while" if !forwards(op.blocks()[1]) => Err(op.error("in a kernel for a CPU, a loop must test at its end")),
        "gpu.func" if op.blocks().len() > 1 => Err(op.error("a kernel for a CPU must have structured control flow")),
        _ if !arguments.chain(op.results()).all(is_plain) => {
            Err(op.error("a kernel for a CPU may use only flat buffers, scalars and vectors of one dimension"))
        }
        _ => Ok(()),
    }
}
