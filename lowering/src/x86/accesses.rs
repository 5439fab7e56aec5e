//! A kernel's affine loads and stores, as LLVM's.
//!
//! Upstream's conversions compute each address from scratch, in five ops. But the accesses of a register tile differ
//! only by constants, so here they share one pointer, and each adds its offset:
//!
//! ```text
//! affine.vector_load %x[%i * 256 + 16]        %row = getelementptr %x[%i * 256]
//! affine.vector_load %x[%i * 256 + 32]   =>   load (getelementptr %row[16]), load (getelementptr %row[32])
//! ```
//!
//! That halves the ops that MLIR converts and LLVM then cleans up. With AVX-512, a vector whose length is no power of
//! two also becomes one masked access, where LLVM would put it together from several.
//!
//! In an innermost loop, LLVM's loop strength reduction tries every way to bracket the terms of each address, which can
//! take longer than all else together. The terms that the loop does not change are best added up before it in any case.
//! So they are, and their sum passes through an empty piece of assembly, which LLVM cannot look into.

use std::collections::HashMap;

use itertools::Itertools;
use ropt_dialects::{affine, arith, llvm, vector};
use ropt_ir::{AffineExpr, Attr, Block, Builder, Dense, Number, Op, Scalar, Type, Value};

use crate::Machine;

/// `llvm.getelementptr` keeps a constant index in 29 bits.
const CONSTANT_INDICES: std::ops::Range<i64> = -(1 << 28)..1 << 28;

/// Lowers the accesses under `root` to functions' parameters that are buffers of one dimension.
pub(crate) fn lower_accesses(root: Op, machine: &Machine) {
    let mut pointers = Pointers::default();
    for access in root.walk().into_iter().filter_map(Access::of) {
        let (b, address) = (Builder::before(access.op), pointers.address(&access));
        let ty = access.stored.unwrap_or_else(|| access.op.result()).ty();
        let lanes = ty.element_count();
        let is_masked = lanes.count_ones() > 1 && machine.has("avx512bw") && machine.has("avx512vl");
        let (register, bytes) = ((lanes as u64).next_power_of_two() as i64, access.element.bytes());
        let alignment = if is_masked { Number::int(Scalar::I32, bytes) } else { Number::int(Scalar::I64, bytes) };
        let mask = || {
            let bits = Dense::new(Scalar::I1, (0..register).map(|lane| Number::int(Scalar::I1, (lane < lanes).into())));
            arith::dense(b, &Type::Vector(vec![register], Scalar::I1), bits)
        };
        let loaded = match (access.stored, is_masked) {
            (Some(value), false) => {
                b.op("llvm.store").operands(&[value, address]).attr("alignment", alignment).build();
                None
            }
            (Some(value), true) => {
                let operands = [vector::window(b, value, 0, register), address, mask()];
                b.op("llvm.intr.masked.store").operands(&operands).attr("alignment", alignment).build();
                None
            }
            (None, false) => Some(b.op("llvm.load").operands(&[address]).attr("alignment", alignment).value(ty)),
            (None, true) => {
                // Zeros in the spare lanes, since leftover bits could be subnormal, which makes arithmetic slow.
                let whole = Type::Vector(vec![register], access.element);
                let operands = [address, mask(), arith::splat(b, &whole, Number::from_bits(access.element, 0))];
                let load = b.op("llvm.intr.masked.load").operands(&operands).attr("alignment", alignment);
                Some(vector::window(b, load.value(whole), 0, lanes))
            }
        };
        access.op.replace(loaded.as_slice());
    }
}

/// How upstream's conversions pass a buffer of one dimension. The second field is the address of its elements.
fn descriptor() -> Type {
    let sizes = llvm::array(1, Scalar::I64);
    llvm::structure(&[llvm::pointer(), llvm::pointer(), Scalar::I64.into(), sizes.clone(), sizes])
}

struct Access<'m> {
    op: Op<'m>,
    stored: Option<Value<'m>>,
    buffer: Value<'m>,
    element: Scalar,
    index: AffineExpr,
    /// The values that the dimensions of `index` stand for.
    variables: Vec<Value<'m>>,
}

impl<'m> Access<'m> {
    fn of(op: Op<'m>) -> Option<Self> {
        let is_store = match op.name() {
            "affine.load" | "affine.vector_load" | "memref.load" | "vector.load" => false,
            "affine.store" | "affine.vector_store" | "memref.store" | "vector.store" => true,
            _ => return None,
        };
        let mut operands = op.operands().into_iter();
        let (stored, buffer) = (if is_store { operands.next() } else { None }, operands.next()?);
        // An index that affine ops do not accept, such as a clamped one, gets its map from an `affine.apply`.
        let (mapping, variables) = match op.dialect() {
            "affine" => (op, operands.collect()),
            _ => {
                let apply =
                    operands.exactly_one().ok()?.produced_by("affine.apply").filter(|_| op.attrs().is_empty())?;
                (apply, apply.operands())
            }
        };
        let (Type::MemRef(_, element), Attr::Map(map)) = (buffer.ty(), mapping.attr("map")?) else { return None };
        let is_flat = match stored.unwrap_or_else(|| op.result()).ty() {
            Type::Vector(shape, _) => shape.len() == 1,
            ty => matches!(ty, Type::Scalar(_)),
        };
        let is_parameter = buffer.producer().is_none() && buffer.block().parent().name() == "func.func";
        // These two element types are other types in memory.
        (is_flat && is_parameter && !matches!(element, Scalar::I1 | Scalar::Index)).then_some(())?;
        let index = map.results.into_iter().exactly_one().ok()?;
        Some(Self { op, stored, buffer, element, index, variables })
    }
}

/// The pointers built so far. Accesses come in program order, so one that was built in a block serves the rest of it.
#[derive(Default)]
struct Pointers<'m> {
    starts: HashMap<Value<'m>, Value<'m>>,
    shared: HashMap<(Option<Block<'m>>, Value<'m>, AffineExpr, Vec<Value<'m>>), Value<'m>>,
    /// What the pointers in an innermost loop start from.
    bases: HashMap<(Op<'m>, Value<'m>, AffineExpr, Vec<Value<'m>>), Value<'m>>,
}

impl<'m> Pointers<'m> {
    fn address(&mut self, Access { op, buffer, element, index, variables, .. }: &Access<'m>) -> Value<'m> {
        let b = Builder::before(*op);
        let start = *self.starts.entry(*buffer).or_insert_with(|| {
            let b = Builder::at_start(buffer.block());
            let cast = b.op("builtin.unrealized_conversion_cast").operands(&[*buffer]);
            let descriptor = cast.value(descriptor());
            b.op("llvm.extractvalue")
                .operands(&[descriptor])
                .attr("position", Attr::I64Array(vec![1]))
                .value(llvm::pointer())
        });
        let offset = Some(index.offset()).filter(|offset| CONSTANT_INDICES.contains(offset)).unwrap_or(0);
        let rest = index.clone() - offset;
        let shared = *self.shared.entry((op.block(), *buffer, rest.clone(), variables.clone())).or_insert_with(|| {
            let position = |b, expr: &AffineExpr| {
                arith::Expr::new(b, affine::apply(b, expr, variables)).resize(Scalar::I64).value()
            };
            let Some((for_loop, fixed)) = fixed_terms(*op, &rest, variables) else {
                return llvm::indexed_address(b, start, *element, position(b, &rest));
            };
            let key = (for_loop, *buffer, fixed.clone(), variables.clone());
            let base = *self.bases.entry(key).or_insert_with(|| {
                let b = Builder::before(for_loop);
                let hidden = b.op("llvm.inline_asm").operands(&[position(b, &fixed)]).attr("asm_string", "");
                llvm::indexed_address(b, start, *element, hidden.attr("constraints", "=r,0").value(Scalar::I64))
            });
            let moving = rest.clone() - fixed.clone();
            llvm::indexed_address(b, base, *element, position(b, &moving))
        });
        if offset == 0 { shared } else { llvm::offset_address(b, shared, *element, offset as i32) }
    }
}

/// If `access` is directly in an innermost loop: that loop, and the terms of `index` that it does not change. `None` if
/// there are too few of those to trouble LLVM.
fn fixed_terms<'m>(access: Op<'m>, index: &AffineExpr, variables: &[Value<'m>]) -> Option<(Op<'m>, AffineExpr)> {
    let for_loop = access.parent().filter(|parent| parent.name() == "affine.for" && index.is_linear())?;
    let is_fixed = |&dim: &usize| variables[dim].block() != for_loop.body();
    let dims = index.used_dims().into_iter().filter(is_fixed).collect_vec();
    (dims.len() > 1 && for_loop.find("affine.for").len() == 1).then_some(())?;
    Some((
        for_loop,
        index.substitute(&|dim| if dims.contains(&dim) { AffineExpr::dim(dim) } else { 0.into() }) - index.offset(),
    ))
}
