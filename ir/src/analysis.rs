//! Analyses that are computed once, and kept until the IR changes.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::rc::Rc;

use crate::{Block, Op, Value};

/// Facts about an op and all that it holds. [`Op::analysis`] computes them on demand, and shares them between passes.
///
/// They outlive the edit that computed them, so they hold no handles. They name ops, blocks and values by their [`Id`].
pub trait Analysis: 'static {
    /// Computes the facts. It may ask for other analyses, and must not change the IR.
    fn compute(op: Op) -> Self;
}

/// Stands for an op, a block or a value for as long as that exists.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Id(usize);

pub(crate) type Analyses = HashMap<(Id, TypeId), Rc<dyn Any>>;

impl Op<'_> {
    /// An analysis of this op. It is computed again only after a change to the IR.
    pub fn analysis<A: Analysis>(self) -> Rc<A> {
        let cached = self.module.analyses.borrow().get(&(self.id(), TypeId::of::<A>())).cloned();
        cached.and_then(|cached| cached.downcast().ok()).unwrap_or_else(|| {
            let computed = Rc::new(A::compute(self));
            self.preserve(computed.clone());
            computed
        })
    }

    /// Declares that an analysis of this op still holds, after the changes that a pass has made so far.
    pub fn preserve<A: Analysis>(self, analysis: Rc<A>) {
        self.module.analyses.borrow_mut().insert((self.id(), TypeId::of::<A>()), analysis);
    }

    /// The op's name in analyses.
    pub fn id(self) -> Id {
        Id(self.raw.ptr as usize)
    }
}

impl Block<'_> {
    /// The block's name in analyses.
    pub fn id(self) -> Id {
        Id(self.raw.ptr as usize)
    }
}

impl Value<'_> {
    /// The value's name in analyses.
    pub fn id(self) -> Id {
        Id(self.raw.ptr as usize)
    }
}
