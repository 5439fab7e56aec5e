//! Dialect conversion: rewriting ops until all are legal, while types change too.
//!
//! Patterns need not run in any order. Where a converted value meets an op that is not yet converted, or the other way
//! round, a `builtin.unrealized_conversion_cast` stands between them. At the end those casts cancel in pairs, and a
//! materialisation replaces each that is left.

use std::collections::{HashMap, HashSet};

use itertools::{Itertools, izip};

use crate::rewrite::{rewrite_until_stable, unconverted};
use crate::{Attr, Block, Builder, Context, Op, Pattern, Result, Trait, Type, Value};

const CAST: &str = "builtin.unrealized_conversion_cast";

/// The upstream ops that only hand values on, and so work on any types.
const PASSING_ON: [&str; 13] = [
    "func.func",
    "func.call",
    "func.return",
    "cf.br",
    "cf.cond_br",
    "scf.for",
    "scf.if",
    "scf.while",
    "scf.yield",
    "scf.condition",
    "scf.execute_region",
    "scf.index_switch",
    "func.call_indirect",
];

type TypeRule<'a> = dyn Fn(&Type, &TypeConverter) -> Option<Vec<Type>> + 'a;
type Materialization<'a> = dyn for<'m> Fn(Builder<'m>, &[Value<'m>], &[Type]) -> Option<Vec<Value<'m>>> + 'a;

/// Says what each type becomes: one type, several or none. A type that no rule knows stays as it is.
#[derive(Default)]
pub struct TypeConverter<'a> {
    rules: Vec<Box<TypeRule<'a>>>,
    materializations: Vec<Box<Materialization<'a>>>,
}

fn types(values: &[Value]) -> Vec<Type> {
    values.iter().map(|value| value.ty()).collect()
}

fn cast<'m>(b: Builder<'m>, values: &[Value<'m>], to: Vec<Type>) -> Vec<Value<'m>> {
    match values.first().and_then(|first| first.produced_by(CAST)) {
        _ if types(values) == to => values.to_vec(),
        _ if to.is_empty() => Vec::new(),
        Some(earlier) if earlier.results() == values && types(&earlier.operands()) == to => earlier.operands(),
        _ => b.op(CAST).operands(values).results(to).build().results(),
    }
}

impl<'a> TypeConverter<'a> {
    /// The converter that replaces each declared type by its `expand`.
    pub fn expansions(context: &Context) -> Self {
        let definitions = context.dialects().into_iter().flat_map(|dialect| dialect.parametrics());
        definitions.filter_map(|it| Some((it.name, it.expand?))).fold(Self::default(), |converter, (name, expand)| {
            converter.rule(move |ty, converter| match ty {
                Type::Declared(own, parameters) if own == name => Some(converter.convert_all(&expand(parameters))),
                _ => None,
            })
        })
    }

    /// Adds a rule, which is tried before the earlier ones. It gets the converter, for types inside the type.
    pub fn rule(mut self, rule: impl Fn(&Type, &TypeConverter) -> Option<Vec<Type>> + 'a) -> Self {
        self.rules.push(Box::new(rule));
        self
    }

    /// Adds a way to build values of the given types from values of others, for where old and new types still meet
    /// after the conversion. It is asked in both directions, and may decline.
    pub fn materialization(
        mut self,
        build: impl for<'m> Fn(Builder<'m>, &[Value<'m>], &[Type]) -> Option<Vec<Value<'m>>> + 'a,
    ) -> Self {
        self.materializations.push(Box::new(build));
        self
    }

    /// What a type becomes. Without a rule of their own, the types in a function's type or a tensor are converted.
    pub fn convert(&self, ty: &Type) -> Vec<Type> {
        self.rules.iter().rev().find_map(|rule| rule(ty, self)).unwrap_or_else(|| match ty {
            Type::Function(from, to) => vec![Type::Function(self.convert_all(from), self.convert_all(to))],
            Type::TensorOf(shape, element) => {
                self.convert(element).into_iter().map(|it| Type::tensor(shape, it)).collect()
            }
            _ => vec![ty.clone()],
        })
    }

    /// What a list of types becomes.
    pub fn convert_all(&self, types: &[Type]) -> Vec<Type> {
        types.iter().flat_map(|ty| self.convert(ty)).collect()
    }

    /// The values of the new types that stand for `value`. A pattern calls this for its op's operands.
    pub fn values<'m>(&self, b: Builder<'m>, value: Value<'m>) -> Vec<Value<'m>> {
        cast(b, &[value], self.convert(&value.ty()))
    }

    /// Whether no type of the op's operands, results, blocks' arguments or signature would change.
    pub fn is_legal(&self, op: Op) -> bool {
        self.rules.is_empty() || {
            let arguments = op.blocks().into_iter().flat_map(Block::arguments).collect();
            let mut all = types(&[op.operands(), op.results(), arguments].concat());
            all.extend(op.attr("function_type").and_then(crate::AttrValue::from_attr));
            all.into_iter().all(|ty| self.convert(&ty) == [ty])
        }
    }

    /// Builds an op called `name` with `op`'s attributes and successors, and with its operands, results, regions and
    /// signature converted. The ops in its regions move over.
    pub fn rebuild<'m>(&self, b: Builder<'m>, op: Op<'m>, name: &str) -> Op<'m> {
        let (old_operands, old_results) = (types(&op.operands()), types(&op.results()));
        let signature = op.attr("function_type").and_then(crate::AttrValue::from_attr);
        let (arguments, results) = if let Some(Type::Function(from, to)) = signature {
            (from, to)
        } else {
            (old_operands.clone(), old_results.clone())
        };
        let operands = op.operands().into_iter().flat_map(|operand| self.values(b, operand)).collect_vec();
        let mut new =
            b.op(name).operands(&operands).results(self.convert_all(&old_results)).successors(&op.successors());
        for (name, value) in op.attrs() {
            let converted = match (name.as_str(), value) {
                ("function_type", Attr::Type(ty)) => Attr::Type(self.convert(&ty).pop().unwrap_or(ty)),
                ("operandSegmentSizes", Attr::I32Array(sizes)) => self.segments(&sizes, &old_operands),
                ("resultSegmentSizes", Attr::I32Array(sizes)) => self.segments(&sizes, &old_results),
                ("arg_attrs", Attr::Array(each)) => self.repeated(each, &arguments),
                ("res_attrs", Attr::Array(each)) => self.repeated(each, &results),
                (_, value) => value,
            };
            new = new.attr(&name, converted);
        }
        let new = new.regions(op.regions().len()).build();
        for (from, to) in izip!(op.regions(), new.regions()) {
            let moved =
                from.blocks().into_iter().map(|old| (old, to.add_block(&self.convert_all(&types(&old.arguments())))));
            let moved = moved.collect_vec();
            let renamed: HashMap<Block, Block> = moved.iter().copied().collect();
            for (old, block) in moved {
                let b = Builder::at_end(block);
                self.hand_over(b, &old.arguments(), &block.arguments());
                old.ops().into_iter().for_each(|op| b.adopt(op));
                if let Some(branch) = block.ops().pop() {
                    branch.set_successors(
                        &branch.successors().iter().map(|old| *renamed.get(old).unwrap_or(old)).collect_vec(),
                    );
                }
            }
        }
        new
    }

    fn segments(&self, sizes: &[i32], types: &[Type]) -> Attr {
        let mut counts = types.iter().map(|ty| self.convert(ty).len() as i32);
        Attr::I32Array(sizes.iter().map(|&size| counts.by_ref().take(size as usize).sum()).collect())
    }

    fn repeated(&self, each: Vec<Attr>, types: &[Type]) -> Attr {
        Attr::Array(izip!(each, types).flat_map(|(attr, ty)| vec![attr; self.convert(ty).len()]).collect())
    }

    /// Makes the users of `old` read `new`, through casts where the types differ. Returns whether the counts agree.
    fn hand_over<'m>(&self, b: Builder<'m>, old: &[Value<'m>], mut new: &[Value<'m>]) -> bool {
        let mut counts = old.iter().map(|value| self.convert(&value.ty()).len()).collect_vec();
        if counts.iter().sum::<usize>() != new.len() {
            counts.fill(1);
        }
        counts.iter().sum::<usize>() == new.len()
            && izip!(old, counts).all(|(old, count)| {
                let own;
                (own, new) = new.split_at(count);
                old.replace_uses(cast(b, own, vec![old.ty()])[0]);
                true
            })
    }

    /// The pattern that converts the signatures of functions, calls, branches, and the regions of `scf` ops.
    pub fn signatures(&self) -> Pattern<'_> {
        let is_declared = |op: Op| {
            op.definition().is_some_and(|it| {
                [Trait::Function, Trait::Call, Trait::Return].into_iter().any(|wanted| it.has(wanted))
            })
        };
        Pattern::with_results("convert-signature", move |b, op| {
            ((PASSING_ON.contains(&op.name()) || is_declared(op)) && !self.is_legal(op))
                .then(|| self.rebuild(b, op, op.name()).results())
        })
    }

    fn materialize(&self, cast: Op) -> Result<()> {
        let (inputs, wanted) = (cast.operands(), types(&cast.results()));
        let built = self.materializations.iter().rev().find_map(|build| build(Builder::before(cast), &inputs, &wanted));
        let values = built.filter(|values| types(values) == wanted).ok_or_else(|| {
            let user = cast.results().into_iter().flat_map(Value::users).next().unwrap_or(cast);
            let (has, needs) = (types(&inputs).iter().join(", "), wanted.iter().join(", "));
            user.error(format!(
                "'{}' needs ({needs}) where the conversion leaves ({has}), and no materialization applies",
                user.name()
            ))
        })?;
        cast.replace(&values);
        Ok(())
    }
}

impl<'m> Value<'m> {
    /// In an op's `expand`: the values that hold this one, as the `expand` of its declared type says.
    pub fn expanded(self, b: Builder<'m>) -> Vec<Self> {
        TypeConverter::expansions(self.module.context()).values(b, self)
    }

    /// During a conversion: the value of an old type that `parts` of the new types stand for.
    pub fn from_parts(b: Builder<'m>, parts: &[Self], ty: Type) -> Self {
        cast(b, parts, vec![ty])[0]
    }
}

type LegalityRule<'a> = dyn Fn(Op) -> Option<bool> + 'a;

/// Says which ops may remain after a conversion. A later rule overrides an earlier one.
///
/// Patterns are tried on every op that is not legal. An op that no rule knows may remain if none of them applies.
#[derive(Default)]
pub struct ConversionTarget<'a> {
    rules: Vec<Box<LegalityRule<'a>>>,
}

impl<'a> ConversionTarget<'a> {
    /// The target of a full conversion: every op is illegal until a later rule says otherwise.
    pub fn full() -> Self {
        Self::default().rule(|_| Some(false))
    }

    /// Adds a rule that says whether an op is legal, or leaves that to the earlier rules.
    pub fn rule(mut self, is_legal: impl Fn(Op) -> Option<bool> + 'a) -> Self {
        self.rules.push(Box::new(is_legal));
        self
    }

    /// Makes the op or the whole dialect of this name legal.
    pub fn legal(self, name: &'a str) -> Self {
        self.rule(move |op| [op.name(), op.dialect()].contains(&name).then_some(true))
    }

    /// Makes the op or the whole dialect of this name illegal.
    pub fn illegal(self, name: &'a str) -> Self {
        self.rule(move |op| [op.name(), op.dialect()].contains(&name).then_some(false))
    }

    fn is_legal(&self, op: Op) -> Option<bool> {
        if op.name() == CAST { Some(true) } else { self.rules.iter().rev().find_map(|rule| rule(op)) }
    }

    /// Applies the patterns to the ops under `root` that are not legal, and fails at the first illegal one that is left.
    ///
    /// A pattern gives the values that stand for its op's results, in their old types or in the converted ones.
    pub fn apply(&self, root: Op, types: &TypeConverter, patterns: &[Pattern]) -> Result<()> {
        let earlier: HashSet<Op> = root.find(CAST).into_iter().collect();
        let is_candidate = |op: Op| self.is_legal(op) != Some(true);
        rewrite_until_stable(
            root,
            patterns,
            || (),
            is_candidate,
            |op, values| types.hand_over(Builder::before(op), &op.results(), values),
        )?;
        unconverted(root.walk().into_iter().skip(1).find(|&op| self.is_legal(op) == Some(false)))?;

        let casts = root.find(CAST).into_iter().filter(|op| !earlier.contains(op)).collect_vec();
        for &op in &casts {
            let inner = op
                .operands()
                .first()
                .and_then(|first| first.produced_by(CAST))
                .filter(|inner| inner.results() == op.operands());
            let wanted = self::types(&op.results());
            let same =
                [Some(op), inner].into_iter().flatten().map(Op::operands).find(|values| self::types(values) == wanted);
            same.into_iter()
                .for_each(|values| izip!(op.results(), values).for_each(|(old, new)| old.replace_uses(new)));
        }
        let is_used = |op: &Op| op.results().into_iter().any(Value::is_used);
        casts.iter().rev().for_each(|op| {
            if !is_used(op) {
                op.erase()
            }
        });
        casts.into_iter().filter(is_used).try_for_each(|op| types.materialize(op))
    }
}
