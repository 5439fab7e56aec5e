//! The cycles that a perfect nest takes for each point, with a given order of its loops and a given register tile.
//!
//! One iteration of the innermost loop takes as long as the slowest of three things: its loads and stores, its arithmetic,
//! and the chain of results that the next iteration waits for. A register tile shares loads and fills those waits, but
//! it needs registers, and leaves longer remainders.

use std::collections::BTreeSet;

use indexmap::IndexMap;
use itertools::Itertools;
use ropt_dialects::arith::ScalarOp;
use ropt_ir::{AffineExpr, Scalar};

use super::group::Group;
use super::plan::Planner;
use crate::nests::marks::{Carries, Marks};
use crate::nests::model::Term;

const LOAD: f64 = 0.5;
const STORE: f64 = 0.8;
/// For each lane that is loaded or stored alone.
const GATHERED_LANE: f64 = 0.7;
/// For a cache line that a walk down a column fetches, if other iterations use it again and if they do not.
const COLUMN_LINE: [f64; 2] = [0.5, 3.0];
const LINE_BYTES: i64 = 64;
const OP: f64 = 0.45;
const FLOAT_LATENCY: f64 = 4.0;
const LOOP_ITERATION: f64 = 0.5;
const LOOP_START: f64 = 10.0;
/// For adding up the lanes of a vector.
const HORIZONTAL_SUM: f64 = 3.0;
const SPILL: f64 = 2.0;
/// Each copy of the body counts as this much slower, for its share of the instruction cache and of the prefetcher.
const COPY_SHARE: f64 = 0.005;

/// The accesses of one array whose addresses differ only by constants.
struct Stream {
    /// By counter. `None` if the address is not linear in it.
    strides: Vec<Option<i64>>,
    bytes: i64,
    loads: BTreeSet<i64>,
    stores: BTreeSet<i64>,
}

pub(super) struct Costs {
    streams: Vec<Stream>,
    /// Each op's cycles, and which counters its value depends on.
    ops: Vec<(f64, Vec<bool>)>,
    /// The latency of an update, and of the longest chain of ops that starts from a result of the nest.
    latencies: [f64; 2],
    invariants: usize,
    extents: Vec<i64>,
    /// 1 if the statements cannot run on vectors.
    pub lanes: i64,
    has_gathers: bool,
    registers: i64,
    l1_bytes: i64,
}

/// What one iteration of the innermost loop does.
#[derive(Default)]
struct Iteration {
    memory: f64,
    /// What is done once, before and after the loop.
    setup: f64,
    registers: i64,
    /// The number of values of each stream that is loaded.
    operands: Vec<i64>,
    /// What it brings into the L1 cache.
    bytes: i64,
}

fn latency(op: ScalarOp, ty: Scalar) -> f64 {
    if ty.is_float() { FLOAT_LATENCY.max(1.6 * f64::from(op.cost())) } else { op.cost().into() }
}

impl Costs {
    pub fn of(planner: &Planner, group: &Group, extents: &[i64]) -> Self {
        let (nest, target, depth) = (planner.nest, planner.target, extents.len());
        let statements = || group.members.iter().map(|member| &*member.statement);
        let mut streams: IndexMap<(usize, AffineExpr), Stream> = IndexMap::new();
        for statement in statements() {
            for (access, is_store) in statement.loads().map(|load| (load, false)).chain([(&statement.target, true)]) {
                let address = nest.address(access);
                let stream = streams.entry((access.array, address.variable_part())).or_insert_with(|| Stream {
                    strides: (0..depth).map(|dim| address.stride(dim)).collect(),
                    bytes: nest.arrays[access.array].element.bytes(),
                    loads: BTreeSet::new(),
                    stores: BTreeSet::new(),
                });
                if is_store { &mut stream.stores } else { &mut stream.loads }.insert(address.offset());
            }
        }
        let (mut ops, mut latencies) = (Vec::new(), [1.0, 0.0]);
        for statement in statements() {
            let (mut uses, mut waits): (Vec<Vec<bool>>, Vec<Option<f64>>) = (Vec::new(), Vec::new());
            for (position, term) in statement.terms.iter().enumerate() {
                let depends = |dim: usize| match term {
                    Term::Load(access) => access.uses(dim),
                    Term::Index(expr) => expr.uses(dim),
                    Term::Op(_, _, operands) => operands.iter().any(|&operand| uses[operand][dim]),
                    _ => false,
                };
                uses.push((0..depth).map(depends).collect());
                waits.push(match term {
                    Term::Load(access) => statements().any(|other| other.target.array == access.array).then_some(0.0),
                    Term::Op(op, ty, operands) => {
                        let is_free = (target.fma && statement.may_fuse(position)) || *op == ScalarOp::NegF;
                        ops.extend((!is_free).then(|| (OP * f64::from(op.cost()), uses[position].clone())));
                        let own = if is_free { 0.0 } else { latency(*op, *ty) };
                        operands.iter().filter_map(|&operand| waits[operand]).reduce(f64::max).map(|wait| wait + own)
                    }
                    _ => None,
                });
            }
            let element = nest.arrays[statement.target.array].element;
            latencies[0] = statement.update().map_or(0.0, |op| latency(op, element)).max(latencies[0]);
            latencies[1] = waits.pop().flatten().unwrap_or(0.0).max(latencies[1]);
        }
        let terms = || statements().flat_map(|statement| &statement.terms);
        let invariants = terms().filter(|term| matches!(term, Term::Number(_) | Term::Invariant(_))).unique().count();
        Self {
            streams: streams.into_values().collect(),
            ops,
            latencies,
            invariants,
            extents: extents.to_vec(),
            lanes: lanes(planner, group),
            has_gathers: target.capabilities.gathers,
            registers: target.registers,
            l1_bytes: target.cache_bytes[0],
        }
    }

    /// `None` if the loops cannot run so. With a `skew`, each row lags that many columns behind the one before.
    pub fn cycles(&self, loops: &[(usize, Marks)], skew: i64) -> Option<f64> {
        let Some(&(inner, inner_marks)) = loops.last() else {
            return Some(self.ops.iter().map(|(cycles, _)| cycles).sum());
        };
        loops.iter().all(|(dim, marks)| marks.width() <= self.extents[*dim]).then_some(())?;
        let iteration = self.iteration(loops, skew)?;
        let copies =
            |uses: &[bool]| loops.iter().filter(|(dim, _)| uses[*dim]).map(|(_, marks)| marks.copies).product::<i64>();
        let arithmetic: f64 =
            self.ops.iter().filter(|(_, uses)| uses[inner]).map(|(cycles, uses)| cycles * copies(uses) as f64).sum();
        let outer_reductions = loops.iter().rev().skip(1).filter(|(_, marks)| marks.carries == Carries::Reductions);
        let chain = match inner_marks.carries {
            Carries::Nothing => 0.0,
            Carries::Reductions => {
                self.latencies[0] * outer_reductions.map(|(_, marks)| marks.copies).product::<i64>() as f64
            }
            Carries::Anything => self.latencies[1] + 1.0,
        };
        // The operands that the copies share stay in registers, but the largest set of them passes through one.
        let shared = iteration.operands.iter().sorted().rev().skip(1).sum::<i64>();
        let is_accumulating = inner_marks.carries == Carries::Reductions;
        let needed = iteration.registers + if is_accumulating { shared } else { 2 } + 1 + self.invariants.min(1) as i64;
        let spills = (needed - self.registers).max(0) as f64 * SPILL;
        let (busy, idle) = (iteration.memory.max(arithmetic), iteration.memory.min(arithmetic));
        let each = (busy + 0.25 * idle + spills).max(chain) + LOOP_ITERATION;
        let trips = self.extents[inner] as f64 / inner_marks.width() as f64;
        let points = loops.iter().map(|(_, marks)| marks.width()).product::<i64>() as f64;
        // The iterations that do not fill a register tile take a few times as long. So do those at the ends of skewed rows.
        let left_over = |(dim, marks): &(usize, Marks)| {
            ((self.extents[*dim] % marks.width()) as f64 + 0.1 * (marks.width() - 1) as f64) / self.extents[*dim] as f64
        };
        let all_copies = loops.iter().map(|(_, marks)| marks.copies).product::<i64>() as f64;
        let overhead = 0.5 * loops.iter().map(left_over).sum::<f64>() + COPY_SHARE * all_copies;
        let ragged = loops.iter().rev().nth(1).map_or(0, |(_, rows)| skew * (rows.width() - 1)) as f64 * chain
            / self.extents[inner] as f64;
        Some((each + (iteration.setup + LOOP_START) / trips) / points * (1.0 + overhead) + ragged)
    }

    fn iteration(&self, loops: &[(usize, Marks)], skew: i64) -> Option<Iteration> {
        let (&(inner, inner_marks), mut all) = (loops.last()?, Iteration::default());
        let along = loops.iter().find(|(_, marks)| marks.lanes > 1);
        for stream in &self.streams {
            // An address that is not linear counts as one that jumps far.
            let own = |dim: usize| stream.strides[dim].unwrap_or(1 << 20);
            let is_skewed = |dim: usize| loops.len() > 1 && dim == loops[loops.len() - 2].0;
            let stride = |dim: usize| own(dim) - if is_skewed(dim) { skew * own(inner) } else { 0 };
            let lane_stride = along.map_or(Some(0), |(dim, _)| stream.strides[*dim].map(|_| stride(*dim)))?;
            let is_gathered = lane_stride.abs() > 1;
            (self.has_gathers || matches!(lane_stride, 0 | 1)).then_some(())?;
            let spread = |offsets: &BTreeSet<i64>| {
                loops.iter().fold(offsets.clone(), |offsets, (dim, marks)| {
                    let step = stride(*dim) * marks.lanes;
                    offsets.iter().flat_map(|offset| (0..marks.copies).map(move |copy| offset + copy * step)).collect()
                })
            };
            let (mut loads, stores) = (spread(&stream.loads), spread(&stream.stores));
            let unit = |contiguous: f64| match lane_stride {
                _ if is_gathered => self.lanes as f64 * GATHERED_LANE,
                -1 => contiguous + OP,
                _ => contiguous,
            };
            let (load, store) = (unit(LOAD), unit(STORE) * if is_gathered { 1.5 } else { 1.0 });
            if stride(inner) == 0 {
                let accumulators = stores.len() as i64 * inner_marks.copies;
                all.registers += accumulators;
                all.memory += if stores.is_empty() && loads.len() > 8 { LOAD * (loads.len() - 8) as f64 } else { 0.0 };
                all.setup += loads.len() as f64 * load + stores.len() as f64 * store;
                all.setup += if inner_marks.lanes > 1 { HORIZONTAL_SUM * accumulators as f64 } else { 0.0 };
                continue;
            }
            if inner_marks.width() == 1 {
                let earlier = |offset: &i64| {
                    stores.contains(&(offset + stride(inner)))
                        || (is_gathered && loads.contains(&(offset + stride(inner))))
                };
                let carried = loads.iter().copied().filter(earlier).collect_vec();
                all.registers += carried.len() as i64;
                loads.retain(|offset| !carried.contains(offset));
            }
            all.memory += loads.len() as f64 * load + stores.len() as f64 * store;
            all.operands.push(loads.len() as i64);
            let touched = loads.union(&stores).collect_vec();
            if stride(inner).abs() * stream.bytes >= LINE_BYTES {
                let lines =
                    touched.iter().map(|&offset| (offset * stream.bytes).div_euclid(LINE_BYTES)).dedup().count() as i64;
                let lines = lines * if is_gathered { self.lanes } else { 1 };
                let is_reused =
                    loops.iter().any(|(dim, marks)| stride(*dim) == 0 && self.extents[*dim] > marks.width());
                all.memory += lines as f64 * COLUMN_LINE[usize::from(!is_reused)];
                all.bytes += (lines * LINE_BYTES + LINE_BYTES / 2) * inner_marks.lanes;
            } else {
                all.bytes +=
                    touched.len() as i64 * stream.bytes * along.filter(|_| lane_stride != 0).map_or(1, |_| self.lanes);
            }
        }
        Some(all)
    }

    /// For how many iterations of the innermost loop the operands of one register tile fit in the L1 cache.
    pub fn iterations_in_l1(&self, loops: &[(usize, Marks)]) -> i64 {
        let bytes = self.iteration(loops, 0).map_or(1, |iteration| iteration.bytes.max(1));
        (self.l1_bytes * loops.last().map_or(1, |(_, marks)| marks.width()) / bytes).max(32)
    }
}

/// The lanes of a vector for the group's statements, or 1 if the target has none for them.
fn lanes(planner: &Planner, group: &Group) -> i64 {
    let (nest, capabilities) = (planner.nest, planner.target.capabilities);
    let statements = || group.members.iter().map(|member| &member.statement);
    let terms = || statements().flat_map(|statement| &statement.terms);
    // A vector of `i1` is packed in bits, unlike an array of them.
    if statements()
        .flat_map(|statement| statement.accesses())
        .any(|access| nest.arrays[access.array].element == Scalar::I1)
    {
        return 1;
    }
    let is_small_integer = |term: &Term| {
        let ty = nest.type_of(term);
        !ty.is_float() && ty.bits() <= 32 && !matches!(term, Term::Op(op, ..) if op.divides())
    };
    if !capabilities.all_lane_types && !terms().all(is_small_integer) {
        return 1;
    }
    let types = terms().map(|term| nest.type_of(term)).filter(|ty| !matches!(ty, Scalar::Index | Scalar::I1));
    let lanes = types.map(|ty| planner.target.lanes(if ty.is_half() { Scalar::F32 } else { ty }));
    if capabilities.partial_vectors { lanes.min() } else { lanes.max() }.unwrap_or(1).max(1)
}
