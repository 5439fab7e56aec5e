//! Both sides of a [`Rewriter`]'s rule as programs, so that they can be executed.

use std::collections::HashMap;

use egg::{EGraph, Subst};
use ropt_dialects::func;
use ropt_ir::{Attr, Builder, Context, Error, Location, Module, Result, Type, erase_dead_ops};

use super::block::Writer;
use super::rules::{literal, literal_in};
use super::{Rewriter, Term};
use crate::egraph::extract::extract;

impl Rewriter {
    /// A function that computes the first pattern of a rule, and that function after the rule. Each variable is given
    /// as the type of an argument, or as an attribute.
    #[doc(hidden)]
    pub fn example(&self, context: &Context, name: &str, variables: &[(&str, Attr)]) -> Result<[Module; 2]> {
        self.check(context)?;
        let failed = |problem: &str| Error::new(format!("in rule '{name}': {problem}"));
        let rule =
            self.rules.iter().find(|rule| rule.name.as_str() == name).ok_or_else(|| failed("there is no such rule"))?;
        let types: Vec<Type> =
            variables.iter().filter_map(|(_, given)| ropt_dialects::AttrValue::from_attr(given.clone())).collect();
        let (mut egraph, mut classes) = (EGraph::new(self.types.within(context)), Subst::default());
        for variable in rule.searcher.vars() {
            let position = variables.iter().position(|(own, _)| *own == variable.to_string());
            let term = match (position.map(|at| (&variables[..at], &variables[at].1)), literal(variable)) {
                (Some((earlier, Attr::Type(ty))), _) => {
                    Term::Opaque(earlier.iter().filter(|(_, given)| matches!(given, Attr::Type(_))).count(), ty.clone())
                }
                (Some((_, attr)), _) => Term::Attr(attr.clone()),
                (_, Some(digits)) => {
                    let scalar =
                        types.iter().find_map(|ty| if let Type::Scalar(scalar) = ty { Some(*scalar) } else { None });
                    Term::Attr(literal_in(&digits, scalar).expect("it was read as a number").into())
                }
                _ => return Err(failed(&format!("give a type or an attribute for {variable}"))),
            };
            classes.insert(variable, egraph.add(term));
        }
        let root = egraph
            .add_instantiation(rule.searcher.get_pattern_ast().ok_or_else(|| failed("it has no pattern"))?, &classes);
        egraph.rebuild();
        let result =
            egraph[root].data.ty.clone().ok_or_else(|| failed("its pattern has no type with these variables"))?;

        let mut before = Module::new(context, &Location::default());
        before.edit(|module| {
            let body = func::function(Builder::at_end(module.body()), "main", &types, &[result]).body();
            let mut writer =
                Writer { egraph: &egraph, chosen: extract(&egraph, &[root], |_| 1.0), values: HashMap::new() };
            let value = writer.build(Builder::at_end(body), root, &|number| body.arguments().get(number).copied())?;
            func::return_values(Builder::at_end(body), value.as_slice());
            Ok(())
        })?;
        before.verify()?;
        let (mut after, alone) =
            (before.clone(), Self { rules: vec![rule.clone()], types: self.types.clone(), cost: self.cost.clone() });
        after.edit(|module| {
            let body = module.body().ops()[0].body();
            let original = body.passed()[0];
            alone.rewrite(body, original.producer())?;
            let has_fired = body.passed()[0] != original;
            erase_dead_ops(module);
            if has_fired { Ok(()) } else { Err(failed("it does not apply with these variables")) }
        })?;
        after.verify().map(|()| [before, after])
    }
}
