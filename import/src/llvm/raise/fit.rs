//! Fits one affine formula to all the elements of a traced array.
//!
//! The elements' formulas are compared top-down, side by side (anti-unification). A chain of one op whose terms have
//! the same form is a reduction. Each indexing map is guessed from a few elements, and then checked at all of them.
//!
//! Suppose that the trace has `y[0] = x[0] + x[1] + x[2]`, `y[1] = x[2] + x[3] + x[4]`, and so on. The position moves
//! by 2 from one element to the next, and by 1 along a chain. So the guess is `y[i] = Σk x[2i + k]`, for `k` below 3.

use itertools::{Itertools, izip};
use ropt_dialects::arith::{IntTest, ScalarOp};
use ropt_ir::{AffineExpr, Number, Scalar};

use super::Refusal;
use super::index::{is_inside, lattice, split};
use super::statements::{Program, Read, Statement, Term, TermId};
use super::trace::{Cell, Form, Trace};
use crate::llvm::memory::Buffer;

/// Formulas share subterms, so walking them as trees could take exponential time.
const MAX_VISITS: usize = 1 << 25;
const MAX_DEPTH: usize = 128;
/// A shorter chain stays plain arithmetic, and does not become a reduction.
const MIN_REDUCTION: usize = 3;

struct Fitter<'t> {
    trace: &'t Trace,
    program: Program,
    is_finite_math: bool,
    visits: usize,
    /// The shape of the current array, and a loop for each dimension.
    dims: Vec<i64>,
    loops: Vec<usize>,
}

pub(super) fn fit(trace: &Trace, buffers: &[Buffer], is_finite_math: bool) -> Result<Program, Refusal> {
    let mut fitter =
        Fitter { trace, program: Program::new(buffers), is_finite_math, visits: 0, dims: vec![], loops: vec![] };
    for (array, buffer) in buffers.iter().enumerate().filter(|(_, buffer)| buffer.is_output()) {
        let cells = trace.memory[array].iter().flatten().copied().collect_vec();
        let inferred = if buffer.has_shape { None } else { fitter.shape(&cells) };
        fitter.dims = inferred.unwrap_or(buffer.dims.clone());
        fitter.program.arrays[array].dims = fitter.dims.clone();
        fitter.loops = fitter.dims.iter().map(|&size| fitter.program.add_loop(size)).collect();
        let value =
            fitter.term(&cells, 0).ok_or(format!("the elements of {} follow no one affine formula", buffer.name))?;
        let index = fitter.loops.iter().map(|&of| AffineExpr::dim(of)).collect_vec();
        let position = AffineExpr::linearize(&index, &fitter.dims).simplified(&fitter.program.ranges());
        fitter.program.statements.push(Statement { array, loops: fitter.loops.clone(), position, value });
    }
    Ok(fitter.program)
}

/// Each point of a shape, in row-major order.
fn points(dims: &[i64]) -> impl Iterator<Item = Vec<i64>> {
    dims.iter().map(|&size| 0..size).multi_cartesian_product()
}

impl<'t> Fitter<'t> {
    fn operands(&self, cell: Cell) -> &'t [Cell] {
        let Cell::Node(node) = cell else { return &[] };
        let node = &self.trace.nodes[node as usize];
        let Form::Op(_, _, forms) = &self.trace.forms[node.form as usize] else { return &[] };
        &self.trace.operands[node.at as usize..][..forms.len()]
    }

    fn form(&self, cell: Cell) -> Option<u32> {
        if let Cell::Node(node) = cell { Some(self.trace.nodes[node as usize].form) } else { None }
    }

    /// The positions that a formula reads, from left to right.
    fn positions(&mut self, cell: Cell) -> Option<Vec<i64>> {
        let (mut positions, mut pending) = (Vec::new(), vec![cell]);
        while let Some(cell) = pending.pop() {
            self.visits = Some(self.visits + 1).filter(|&visits| visits < MAX_VISITS)?;
            match (cell, self.operands(cell)) {
                (Cell::Node(node), []) => positions.push(self.trace.nodes[node as usize].at.into()),
                (_, operands) => pending.extend(operands.iter().rev()),
            }
        }
        Some(positions)
    }

    /// Infers a shape for an array, in which the positions that its elements read are affine.
    fn shape(&mut self, cells: &[Cell]) -> Option<Vec<i64>> {
        let positions: Vec<_> = cells.iter().map(|&cell| self.positions(cell)).collect::<Option<_>>()?;
        Some(lattice(&positions)?.into_iter().map(|(size, _)| size).collect())
    }

    /// The term that is `cells[n]` at the `n`-th point of the current loops.
    fn term(&mut self, cells: &[Cell], depth: usize) -> Option<TermId> {
        self.visits = Some(self.visits + cells.len()).filter(|&visits| visits < MAX_VISITS && depth < MAX_DEPTH)?;
        let Form::Op(op, ty, operands) = self.trace.form(cells[0]) else {
            let runs = cells.iter().map(|&cell| vec![cell]).collect_vec();
            return match cells[0] {
                Cell::Known(number) => cells.iter().all_equal().then(|| self.program.add(Term::Number(number))),
                Cell::Node(_) => Some(self.repeated(&runs, None)?.0),
            };
        };
        if let Some(sum) = op.identity(ty).and_then(|identity| self.reduction(cells, op, identity, depth)) {
            return Some(sum);
        }
        let is_same = |cell: &Cell| matches!(self.trace.form(*cell), Form::Op(o, t, _) if (o, t) == (op, ty));
        cells.iter().all(is_same).then_some(())?;
        let column = |position: usize| {
            self.term(&cells.iter().map(|&cell| self.operands(cell)[position]).collect_vec(), depth + 1)
        };
        let operands: Vec<TermId> = (0..operands.len()).map(column).collect::<Option<_>>()?;
        Some(self.program.add(Term::Op(op, ty, operands)))
    }

    /// Splits a chain of `op` into its initial value, and the terms of one form that are combined with it.
    fn chain(&self, mut cell: Cell, op: ScalarOp, identity: Number) -> (Cell, Vec<Cell>) {
        let continues = |cell| {
            self.form(cell).is_some_and(|form| matches!(self.trace.forms[form as usize], Form::Op(o, ..) if o == op))
        };
        let mut terms: Vec<Cell> = Vec::new();
        loop {
            let fits = |term: Cell| {
                self.form(term).is_some() && terms.first().is_none_or(|&last| self.form(last) == self.form(term))
            };
            let sides = if continues(cell) { self.operands(cell) } else { &[] };
            let pairs = sides.iter().copied().zip(sides.iter().copied().rev());
            let (rest, term) = match pairs.filter(|&(_, term)| fits(term)).min_by_key(|&(rest, _)| !continues(rest)) {
                Some(pair) => pair,
                None if fits(cell) => (Cell::Known(identity), cell),
                None => return (cell, terms.into_iter().rev().collect()),
            };
            terms.push(term);
            cell = rest;
        }
    }

    fn reduction(&mut self, cells: &[Cell], op: ScalarOp, identity: Number, depth: usize) -> Option<TermId> {
        let (mut starts, mut runs) = (Vec::new(), Vec::new());
        for &cell in cells {
            let (start, run) = self.chain(cell, op, identity);
            self.visits = Some(self.visits + run.len()).filter(|&visits| visits < MAX_VISITS)?;
            starts.push(start);
            runs.push(run);
        }
        runs.iter().any(|run| run.len() >= MIN_REDUCTION).then_some(())?;
        let (term, reduced) = self.repeated(&runs, Some((op, identity)))?;
        let start = self.term(&starts, depth + 1)?;

        let (program, loops) = (&mut self.program, [self.loops.clone(), reduced].concat());
        let (array, position) = program.add_temporary(&self.loops, identity.ty());
        program.statements.push(Statement {
            array,
            loops: self.loops.clone(),
            position: position.clone(),
            value: start,
        });
        let accumulator = program.read(array, &position, &loops);
        let value = program.add(Term::Op(op, identity.ty(), vec![accumulator, term]));
        program.statements.push(Statement { array, loops, position: position.clone(), value });
        Some(program.read(array, &position, &self.loops))
    }

    /// Finds new loops, and a term whose values over them are `runs[n]` at the `n`-th point of the current loops. A run
    /// may lack the terms that would read outside an array; those then add nothing to the reduction `sum`.
    fn repeated(&mut self, runs: &[Vec<Cell>], sum: Option<(ScalarOp, Number)>) -> Option<(TermId, Vec<usize>)> {
        let longest = runs.iter().map(Vec::len).max()?;
        let (base, origin) = points(&self.dims).enumerate().find(|(at, _)| runs[*at].len() == longest)?;
        let (model, form) = (runs[base][0], self.form(runs[base][0]));
        let first: Vec<Vec<i64>> = runs[base].iter().map(|&cell| self.positions(cell)).collect::<Option<_>>()?;
        let mut maps = first[0].iter().map(|&position| AffineExpr::from(position)).collect_vec();
        let mut add_loop = |of: usize, from: i64, steps: &[i64]| {
            izip!(&mut maps, steps).for_each(|(map, &step)| *map = map.clone() + (AffineExpr::dim(of) - from) * step);
        };
        for dim in (0..origin.len()).filter(|&dim| self.dims[dim] > 1).collect_vec() {
            let next = runs
                .get(base + self.dims[dim + 1..].iter().product::<i64>() as usize)
                .filter(|run| run.len() == longest)?;
            let steps = izip!(self.positions(next[0])?, &first[0]).map(|(to, from)| to - from).collect_vec();
            add_loop(self.loops[dim], origin[dim], &steps);
        }
        let (mut sizes, mut reduced) = (Vec::new(), Vec::new());
        for (size, steps) in lattice(&first)? {
            sizes.push(size);
            reduced.push(self.program.add_loop(size));
            add_loop(reduced[reduced.len() - 1], 0, &steps);
        }

        let (ranges, is_ragged) = (self.program.ranges(), runs.iter().any(|run| run.len() < longest));
        let (mut edges, mut remaining) = (Vec::new(), maps.iter());
        let mut term = self.build(model, 0, &mut |program: &mut Program, array| {
            let (mut index, dims) =
                (vec![remaining.next().expect("there is a map for each read").clone()], &program.arrays[array].dims);
            if is_ragged {
                index = split(&index[0], dims, &ranges);
                let leaves =
                    |(expr, size): &(AffineExpr, i64)| !is_inside(std::slice::from_ref(expr), &[*size], &ranges);
                edges.extend(izip!(index.clone(), dims.clone()).filter(leaves));
            }
            program.add(Term::Read(Read { array, index, time: 0, loops: Vec::new() }))
        })?;

        let (mut point, taps) = (vec![0; ranges.len()], points(&sizes).collect_vec());
        for (run, outer) in izip!(runs, points(&self.dims.clone())) {
            izip!(&self.loops, outer).for_each(|(&of, index)| point[of] = index);
            let mut run = run.iter();
            for inner in &taps {
                izip!(&reduced, inner).for_each(|(&of, &index)| point[of] = index);
                self.visits = Some(self.visits + 1).filter(|&visits| visits < MAX_VISITS)?;
                if edges.iter().all(|(expr, size)| (0..*size).contains(&expr.evaluate(&point))) {
                    let cell = *run.next().filter(|&&cell| self.form(cell) == form)?;
                    maps.iter().map(|map| map.evaluate(&point)).eq(self.positions(cell)?).then_some(())?;
                }
            }
            run.next().is_none().then_some(())?;
        }
        if let Some((op, identity)) = sum.filter(|_| !edges.is_empty()) {
            term = self.masked(term, op, identity, edges);
        }
        Some((term, reduced))
    }

    /// A formula as a term, with `read` giving each read from left to right.
    fn build(
        &mut self,
        cell: Cell,
        depth: usize,
        read: &mut dyn FnMut(&mut Program, usize) -> TermId,
    ) -> Option<TermId> {
        let term = match self.trace.form(cell) {
            Form::Number(number) => Term::Number(number),
            Form::Read(array) => return Some(read(&mut self.program, array)),
            Form::Op(..) if depth == MAX_DEPTH => return None,
            Form::Op(op, ty, _) => Term::Op(
                op,
                ty,
                self.operands(cell).iter().map(|&part| self.build(part, depth + 1, read)).collect::<Option<_>>()?,
            ),
        };
        Some(self.program.add(term))
    }

    /// Makes a term the reduction's identity wherever an index is outside its dimension.
    fn masked(&mut self, term: TermId, op: ScalarOp, identity: Number, edges: Vec<(AffineExpr, i64)>) -> TermId {
        let program = &mut self.program;
        let is_read = |id: &TermId| matches!(program.terms[*id], Term::Read(_));
        let is_product = match &program.terms[term] {
            Term::Op(ScalarOp::MulF | ScalarOp::MulI, _, factors) => factors.iter().all(is_read),
            _ => is_read(&term),
        };
        // A read outside its array gives zero. So does a product with it, unless the other factor is infinite.
        if is_product && (op == ScalarOp::AddI || op == ScalarOp::AddF && self.is_finite_math) {
            return term;
        }
        let identity = program.add(Term::Number(identity));
        edges.into_iter().fold(term, |term, (expr, size)| {
            let sides = [program.index(expr, Scalar::I32), program.index(size.into(), Scalar::I32)];
            let is_inside = program.op(ScalarOp::CmpI(IntTest::Ult), Scalar::I1, &sides);
            let ty = program.number(identity).expect("it is a number").ty();
            program.add(Term::Op(ScalarOp::Select, ty, vec![is_inside, term, identity]))
        })
    }
}
