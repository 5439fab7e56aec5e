//! Some statements inside the loops chosen so far, with the dependences that those loops have not yet satisfied.

use std::cell::OnceCell;
use std::rc::Rc;

use itertools::{Itertools, izip};
use ropt_ir::AffineExpr;
use ropt_isl::{GaveUp, Set};

use crate::nests::condition::Condition;
use crate::nests::dependences::{Dependence, components, distance};
use crate::nests::marks::Marks;
use crate::nests::model::{Placed, Statement, Term};
use crate::nests::read::Reading;
use crate::nests::sets::{Sets, Space, greatest, of_second};

/// What a loop whose length is known only at run time is scheduled for, at most.
const TYPICAL_EXTENT: i64 = 1024;

/// One function for each member of a group.
pub(super) type Row = Vec<AffineExpr>;

/// A statement, or a part of its instances.
#[derive(Clone)]
pub(super) struct Member {
    pub statement: Rc<Statement>,
    /// The number of its counters.
    pub depth: usize,
    pub instances: Set,
    /// The counters that no loop so far runs over.
    pub free: Vec<usize>,
    /// The loops so far, from the outermost.
    pub path: Vec<(AffineExpr, Marks)>,
    /// Whether its instances have been [split](super::split) at a pivot.
    pub is_part: bool,
    extents: OnceCell<Vec<i64>>,
}

#[derive(Clone)]
pub(super) struct Group {
    pub sets: Sets,
    pub members: Vec<Member>,
    /// Between positions in `members`.
    pub dependences: Vec<Dependence>,
}

impl Member {
    /// For each counter, the most values that it takes in one iteration of the loops so far.
    pub fn extents(&self, sets: &Sets) -> Result<&[i64], GaveUp> {
        if let Some(known) = self.extents.get() {
            return Ok(known);
        }
        let space = Space(self.depth, self.depth);
        let together = Condition::zero(self.path.iter().map(|(function, _)| of_second(function) - function.clone()));
        let pairs = sets.restrict(&self.instances.product(&self.instances), space, together);
        let extent = |dim: usize| match self.free.contains(&dim) {
            true => Ok(greatest(&pairs, space, &distance(dim))?
                .filter(|&most| most < 1 << 30)
                .map_or(TYPICAL_EXTENT, |most| most + 1)),
            false => Ok(1),
        };
        let extents = (0..self.depth).map(extent).try_collect()?;
        Ok(self.extents.get_or_init(|| extents))
    }

    /// An upper estimate of its instances in one iteration of the loops so far.
    pub fn points(&self, sets: &Sets) -> Result<f64, GaveUp> {
        Ok(self.extents(sets)?.iter().map(|&extent| extent as f64).product())
    }

    /// Whether it only accumulates along a counter.
    pub fn reduces(&self, dim: usize) -> bool {
        !self.statement.target.uses(dim) && self.statement.update().is_some()
    }

    /// Whether it works like a matmul: it has three loops, and each access stays the same along one of them.
    pub fn has_reuse(&self) -> bool {
        self.free.len() >= 3 && self.statement.accesses().all(|access| self.free.iter().any(|&dim| !access.uses(dim)))
    }

    pub fn with_instances(&self, instances: Set) -> Self {
        Self { instances, extents: OnceCell::new(), ..self.clone() }
    }
}

impl Group {
    /// All statements that ever run.
    pub fn of(reading: &Reading, all: &[Placed]) -> Result<Self, GaveUp> {
        let member = |placed: &Placed| Member {
            statement: placed.statement.clone(),
            depth: placed.depth(),
            instances: reading.instances(placed),
            free: (0..placed.depth()).collect(),
            path: Vec::new(),
            is_part: false,
            extents: OnceCell::new(),
        };
        let members = all.iter().map(member).collect_vec();
        let is_empty: Vec<bool> = members.iter().map(|member| member.instances.is_empty()).try_collect()?;
        let whole = Self { sets: reading.sets.clone(), members, dependences: reading.dependences(all)? };
        Ok(whole.subset(&is_empty.iter().positions(|is_empty| !is_empty).collect_vec()))
    }

    pub fn components(&self) -> Vec<Vec<usize>> {
        components(self.members.len(), &self.dependences)
    }

    /// Some of the members, in the given order.
    pub fn subset(&self, positions: &[usize]) -> Self {
        let new = |old: usize| positions.iter().position(|&position| position == old);
        let kept =
            |it: &Dependence| Some(Dependence { source: new(it.source)?, target: new(it.target)?, ..it.clone() });
        let members = positions.iter().map(|&position| self.members[position].clone()).collect();
        Self { sets: self.sets.clone(), members, dependences: self.dependences.iter().filter_map(kept).collect() }
    }

    /// The member with the most instances, whose speed matters most.
    pub fn anchor(&self) -> Result<usize, GaveUp> {
        let points: Vec<f64> = self.members.iter().map(|member| member.points(&self.sets)).try_collect()?;
        let key = |at: usize| (!self.members[at].free.is_empty(), points[at]);
        Ok((0..points.len()).fold(0, |best, at| if key(at) > key(best) { at } else { best }))
    }

    /// An upper estimate of the scalar instructions in one iteration of the loops so far.
    pub fn work(&self) -> Result<f64, GaveUp> {
        let cost =
            |term: &Term| if let Term::Op(op, ..) = term { op.cost() } else { matches!(term, Term::Load(_)).into() };
        let of = |member: &Member| {
            Ok(member.points(&self.sets)? * f64::from(1 + member.statement.terms.iter().map(cost).sum::<u32>()))
        };
        self.members.iter().map(of).sum()
    }

    /// The first dependence between two iterations of a row's loop.
    pub fn carried_by(&self, row: &[AffineExpr]) -> Result<Option<&Dependence>, GaveUp> {
        for dependence in &self.dependences {
            let steps = steps(dependence, row);
            let differs = Condition::any([Condition::all([steps.clone() - 1]), Condition::all([steps * -1 - 1])]);
            if !self.sets.restrict(&dependence.pairs, dependence.space, differs).is_empty()? {
                return Ok(Some(dependence));
            }
        }
        Ok(None)
    }

    /// The group inside one iteration of a new loop.
    pub fn enter(&self, row: &[AffineExpr], marks: Marks) -> Result<Self, GaveUp> {
        let members = izip!(&self.members, row).map(|(member, function)| {
            let mut inner = member.with_instances(member.instances.clone());
            let open = function.used_dims().into_iter().filter(|dim| member.free.contains(dim));
            if let Some(dim) = open.exactly_one().ok().filter(|_| function.is_linear()) {
                inner.free.retain(|&other| other != dim);
            }
            inner.path.push((function.clone(), marks));
            inner
        });
        let inside = self.dependences.iter().map(|it| it.when(&self.sets, Condition::zero([steps(it, row)])));
        Ok(Self {
            sets: self.sets.clone(),
            members: members.collect(),
            dependences: inside.flatten_ok().try_collect()?,
        })
    }

    /// The group with each member replaced by parts that together have its instances. Empty parts are dropped.
    pub fn split(&self, parts: Vec<Vec<Member>>) -> Result<Self, GaveUp> {
        let (mut members, mut positions) = (Vec::new(), Vec::new());
        for own in parts {
            let first = members.len();
            for part in own {
                members.extend((!part.instances.is_empty()?).then_some(part));
            }
            positions.push(first..members.len());
        }
        let mut dependences = Vec::new();
        for old in &self.dependences {
            for (source, target) in positions[old.source].clone().cartesian_product(positions[old.target].clone()) {
                let kept = match positions[old.source].len() * positions[old.target].len() {
                    1 => Some(old.clone()),
                    _ => old.within(&members[source].instances.product(&members[target].instances))?,
                };
                dependences.extend(kept.map(|kept| Dependence { source, target, ..kept }));
            }
        }
        Ok(Self { sets: self.sets.clone(), members, dependences })
    }
}

/// How many iterations of a row's loop the target of a dependence comes after its source.
pub(super) fn steps(dependence: &Dependence, row: &[AffineExpr]) -> AffineExpr {
    of_second(&row[dependence.target]) - row[dependence.source].clone()
}
