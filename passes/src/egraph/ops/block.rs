//! Reading a block's ops into the e-graph, and writing the chosen terms back. An op that is still chosen stays as it is.

use std::collections::{HashMap, HashSet};

use egg::{Analysis, EGraph, Id, Language};
use indexmap::IndexMap;
use itertools::Itertools;
use ropt_dialects::arith::ScalarOp;
use ropt_ir::{Attr, Block, Builder, Context, Op, Result, Value};

use super::{CONSTANT, Rewriter, Term, Types, arguments};
use crate::egraph::extract::extract;
use crate::egraph::saturate;

/// These flags only allow more than the plain op does, so a rule about the plain op also holds for one that has them.
const PERMISSIONS: [&str; 2] = ["fastmath", "overflowFlags"];

/// The names of an op's attributes, if rules may rewrite it.
fn attribute_names(context: &Context, name: &str) -> Option<&'static [&'static str]> {
    match context.definition(name) {
        Some(definition) => {
            (definition.is_pure() && definition.plain_operand_count().is_some()).then(|| definition.attributes())
        }
        None if name == CONSTANT => Some(&["value"]),
        None => ScalarOp::named(name).map(|_| &[][..]),
    }
}

impl Rewriter {
    /// `avoided` is an op that must be replaced if any rule applies to it, whatever the cost.
    pub(super) fn rewrite<'m>(&self, block: Block<'m>, avoided: Option<Op<'m>>) -> Result<()> {
        let (parent, ops) = (block.parent(), block.ops());
        let mut reader = Reader { egraph: EGraph::new(self.types.within(parent.context())), classes: IndexMap::new() };
        let seen: HashMap<Op, Term> = ops.iter().filter_map(|&op| Some((op, reader.read(op)?))).collect();
        let Reader { egraph, classes } = reader;
        let egraph = saturate(egraph, &self.rules, parent.context());
        if egraph.analysis.has_conflict {
            return Err(parent.error("a rule makes values of different types equal"));
        }
        let own_term = |op: &Op| seen[op].clone().map_children(|child| egraph.find(child));
        let escapes = |op: &Op| op.result().users().iter().any(|user| !seen.contains_key(user));
        let roots =
            ops.iter().filter(|op| seen.contains_key(op) && escapes(op)).map(|op| classes[&op.result()]).collect_vec();
        let avoided = avoided.filter(|op| seen.contains_key(op)).map(|op| own_term(&op));
        let chosen = extract(&egraph, &roots, |term| match term {
            _ if avoided.as_ref() == Some(term) => 1e9,
            Term::Op(name, _) => (self.cost)(name.as_str(), &arguments(&egraph, term)).max(0.0),
            _ => 0.0,
        });

        // Each term is built before the first op that needs it, and so dominates all later ones.
        let mut writer = Writer { egraph: &egraph, chosen, values: HashMap::new() };
        let mut pending: HashSet<Op> = ops.iter().copied().collect();
        for op in ops {
            if seen.contains_key(&op) {
                let is_defined = |value: &Value| value.producer().is_none_or(|producer| !pending.contains(&producer));
                let opaque = |number: usize| classes.get_index(number).map(|(&value, _)| value).filter(is_defined);
                let (class, term) = (egraph.find(classes[&op.result()]), own_term(&op));
                if writer.chosen.get(&class) == Some(&term) {
                    writer.keep(op, class, &term, &opaque)?;
                } else if writer.chosen.contains_key(&class)
                    && let Some(value) = writer.build(Builder::before(op), class, &opaque)?
                {
                    op.result().replace_uses(value);
                }
            }
            pending.remove(&op);
        }
        Ok(())
    }
}

struct Reader<'m> {
    egraph: EGraph<Term, Types>,
    /// An opaque term's number is its value's position here.
    classes: IndexMap<Value<'m>, Id>,
}

impl<'m> Reader<'m> {
    fn read(&mut self, op: Op<'m>) -> Option<Term> {
        let names = attribute_names(op.context(), op.name())?;
        // An attribute that no pattern can name may still change what the op means.
        op.attrs()
            .iter()
            .all(|(name, _)| names.contains(&name.as_str()) || PERMISSIONS.contains(&name.as_str()))
            .then_some(())?;
        // A pure op may still read memory, and then it cannot move past a store.
        op.operands().into_iter().all(|operand| operand.strides().is_none()).then_some(())?;
        let mut children = op.operands().into_iter().map(|operand| self.class(operand)).collect_vec();
        children.extend(names.iter().map(|name| self.egraph.add(Term::Attr(op.attr(name).unwrap_or(Term::ABSENT)))));
        let term = Term::Op(op.name().into(), children);
        (Types::make(&mut self.egraph, &term, 0.into()).ty? == op.result().ty()).then_some(())?;
        self.classes.insert(op.result(), self.egraph.add(term.clone()));
        Some(term)
    }

    fn class(&mut self, value: Value<'m>) -> Id {
        let number = self.classes.len();
        *self.classes.entry(value).or_insert_with(|| self.egraph.add(Term::Opaque(number, value.ty())))
    }
}

pub(super) struct Writer<'e, 'm> {
    pub egraph: &'e EGraph<Term, Types>,
    pub chosen: IndexMap<Id, Term>,
    pub values: HashMap<Id, Value<'m>>,
}

impl<'m> Writer<'_, 'm> {
    /// Keeps an op whose term was chosen as the value of its class, unless an earlier op is identical. Its operands'
    /// producers were visited before it, and have been replaced if they were not chosen.
    fn keep(&mut self, op: Op<'m>, class: Id, term: &Term, opaque: &impl Fn(usize) -> Option<Value<'m>>) -> Result<()> {
        for (operand, &child) in op.operands().into_iter().zip(term.children()) {
            // An operand from outside the graph may be equal to a cheaper term, too.
            if !self.values.contains_key(&child)
                && let Some(value) = self.build(Builder::before(op), child, opaque)?
            {
                op.set_operands(
                    &op.operands().into_iter().map(|old| if old == operand { value } else { old }).collect_vec(),
                );
            }
        }
        let first = *self.values.entry(class).or_insert(op.result());
        if first.producer().is_some_and(|first| first.attrs() == op.attrs() && first.operands() == op.operands()) {
            op.result().replace_uses(first);
        }
        Ok(())
    }

    /// Builds the value of a class. `None` if it needs an opaque value that is defined only later.
    pub fn build(
        &mut self,
        b: Builder<'m>,
        class: Id,
        opaque: &impl Fn(usize) -> Option<Value<'m>>,
    ) -> Result<Option<Value<'m>>> {
        let (egraph, mut pending) = (self.egraph, vec![class]);
        while let Some(&top) = pending.last() {
            let term = &self.chosen[&top];
            let (operands, attrs): (Vec<Id>, Vec<Id>) =
                term.children().iter().partition(|&&child| egraph[child].data.attr.is_none());
            if let Some(&operand) = operands.iter().find(|operand| !self.values.contains_key(operand)) {
                pending.push(operand);
                continue;
            }
            let value = match term {
                _ if self.values.contains_key(&top) => self.values[&top],
                Term::Op(name, _) => {
                    let names = attribute_names(b.block().parent().context(), name.as_str());
                    let (Some(names), Some(ty)) = (names, egraph[top].data.ty.clone()) else {
                        return Err(b
                            .location()
                            .error(format!("a rule builds '{name}', which is no pure op with a known type")));
                    };
                    let op = b
                        .op(name.as_str())
                        .operands(&operands.iter().map(|operand| self.values[operand]).collect_vec());
                    let attrs: Vec<Attr> = attrs.iter().filter_map(|&attr| egraph[attr].data.attr.clone()).collect();
                    let present = names.iter().zip(attrs).filter(|(_, attr)| *attr != Term::ABSENT);
                    present.fold(op, |op, (name, attr)| op.attr(name, attr)).value(ty)
                }
                Term::Opaque(number, _) if opaque(*number).is_some() => opaque(*number).expect("just checked"),
                _ => return Ok(None),
            };
            self.values.insert(top, value);
            pending.pop();
        }
        Ok(Some(self.values[&class]))
    }
}
