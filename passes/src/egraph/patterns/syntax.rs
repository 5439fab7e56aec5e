//! Parses a rule's text into patterns, and checks their ops, arities, types and ranks.

use egg::{Id, RecExpr, SymbolLang};
use indexmap::IndexMap;
use itertools::Itertools;
use ropt_dialects::arith::ScalarOp::{self, *};
use ropt_ir::{Number, Scalar, suggestion};

use super::Case;
use super::types::{TypeBound, Unknowns, signature};

/// A sum of products of two tensors. The loops are the result's dimensions, and then the one that is summed.
pub(in crate::egraph) struct Contraction {
    pub name: &'static str,
    pub rank: usize,
    /// For each operand, the loop of each of its dimensions.
    pub loops: [&'static [usize]; 2],
}

const CONTRACTIONS: [Contraction; 5] = [
    Contraction { name: "linalg.dot", rank: 0, loops: [&[0], &[0]] },
    Contraction { name: "linalg.matvec", rank: 1, loops: [&[0, 1], &[1]] },
    Contraction { name: "linalg.vecmat", rank: 1, loops: [&[1], &[1, 0]] },
    Contraction { name: "linalg.matmul", rank: 2, loops: [&[0, 2], &[2, 1]] },
    Contraction { name: "linalg.batch_matmul", rank: 3, loops: [&[0, 1, 3], &[0, 3, 2]] },
];

const TRANSPOSE: &str = "linalg.transpose";

/// linalg's elementwise ops, with what they are on floats and on integers.
const ELEMENTWISE: [(&str, ScalarOp, Option<ScalarOp>); 18] = [
    ("linalg.add", AddF, Some(AddI)),
    ("linalg.sub", SubF, Some(SubI)),
    ("linalg.mul", MulF, Some(MulI)),
    ("linalg.div", DivF, Some(DivSI)),
    ("linalg.max", MaximumF, Some(MaxSI)),
    ("linalg.min", MinimumF, Some(MinSI)),
    ("linalg.select", Select, Some(Select)),
    ("linalg.powf", Pow, None),
    ("linalg.negf", NegF, None),
    ("linalg.abs", AbsF, None),
    ("linalg.ceil", Ceil, None),
    ("linalg.floor", Floor, None),
    ("linalg.exp", Exp, None),
    ("linalg.log", Log, None),
    ("linalg.sqrt", Sqrt, None),
    ("linalg.rsqrt", Rsqrt, None),
    ("linalg.tanh", Tanh, None),
    ("linalg.erf", Erf, None),
];

#[derive(Clone)]
pub(in crate::egraph) enum Kind {
    Variable(usize),
    /// The number as it was written, since its type is known only in a match.
    Number(String),
    /// The op on floats, and the op on integers.
    Elementwise([ScalarOp; 2]),
    /// It starts from zero, or from a third argument.
    Contraction(&'static Contraction),
    /// Swaps the last two dimensions.
    Transpose,
}

#[derive(Clone)]
pub(in crate::egraph) struct Pattern {
    pub kind: Kind,
    pub arguments: Vec<Pattern>,
    /// The numbers of its element type and of its rank, within its rule.
    pub ty: usize,
    pub(super) rank: usize,
    /// Whether it or an argument names a `linalg` op.
    pub(super) is_on_tensors: bool,
}

impl Pattern {
    /// The pattern and all its subpatterns.
    pub(super) fn walk(&self) -> Vec<&Self> {
        std::iter::once(self).chain(self.arguments.iter().flat_map(Self::walk)).collect()
    }

    /// Whether its shape follows from a variable's.
    pub fn has_variable(&self) -> bool {
        self.walk().iter().any(|part| matches!(part.kind, Kind::Variable(_)))
    }
}

/// A written number in a type, if it is one of that type's: a float is rounded, and an integer may be signed or not.
pub(in crate::egraph) fn numeral(text: &str, ty: Scalar) -> Option<Number> {
    if ty.is_float() {
        return text.parse().ok().map(|value| Number::float(ty, value));
    }
    let value: i128 = text.parse().ok()?;
    (-(1 << (ty.bits() - 1))..1 << ty.bits()).contains(&value).then(|| Number::from_bits(ty, value as u64))
}

/// Comparisons have their predicate in their name, as in `arith.cmpf.olt`.
fn scalar_name(op: ScalarOp) -> String {
    match op {
        CmpI(test) => format!("arith.cmpi.{test:?}").to_lowercase(),
        CmpF(test) => format!("arith.cmpf.{test:?}").to_lowercase(),
        _ => op.name().into(),
    }
}

fn op_named(name: &str) -> Result<Kind, String> {
    let scalar = ScalarOp::all().map(|op| (scalar_name(op), Kind::Elementwise([op; 2])));
    let elementwise = ELEMENTWISE
        .iter()
        .map(|&(name, float, integer)| (name.into(), Kind::Elementwise([float, integer.unwrap_or(float)])));
    let contractions = CONTRACTIONS.iter().map(|contraction| (contraction.name.into(), Kind::Contraction(contraction)));
    let all = || {
        scalar
            .clone()
            .chain(elementwise.clone())
            .chain(contractions.clone())
            .chain([(TRANSPOSE.into(), Kind::Transpose)])
    };
    ScalarOp::named(name)
        .map(|op| Kind::Elementwise([op; 2]))
        .or_else(|| all().find(|(own, _)| own == name).map(|(_, kind)| kind))
        .ok_or_else(|| {
            let names = all().map(|(name, _)| name).collect_vec();
            format!("there is no op '{name}'{}", suggestion(name, names.iter().map(String::as_str)))
        })
}

struct Reader {
    types: Unknowns<TypeBound>,
    ranks: Unknowns<Option<usize>>,
    variables: IndexMap<String, Pattern>,
    may_add_variables: bool,
}

pub(super) fn parse(from: &str, to: &str) -> Result<Case, String> {
    let mut reader =
        Reader { types: Unknowns::new(), ranks: Unknowns::new(), variables: IndexMap::new(), may_add_variables: true };
    let mut from = reader.text(from)?;
    reader.may_add_variables = false;
    let mut to = reader.text(to)?;
    if from.arguments.is_empty() || !from.has_variable() {
        return Err("the first pattern needs an op and a variable".into());
    }
    reader.types.unify(from.ty, to.ty, "the result")?;
    reader.ranks.unify(from.rank, to.rank, "the result")?;
    from.is_on_tensors |= to.is_on_tensors;

    let mut variables = std::mem::take(&mut reader.variables).into_iter().collect_vec();
    [&mut from, &mut to]
        .into_iter()
        .chain(variables.iter_mut().map(|(_, variable)| variable))
        .for_each(|it| reader.resolve(it));
    let (types, ranks) = (reader.types.bounds, reader.ranks.bounds);
    let is_known = |part: &&Pattern| {
        matches!(types[part.ty], TypeBound::Exactly(_)) || from.walk().iter().any(|own| own.ty == part.ty)
    };
    if !to.walk().iter().all(is_known) {
        return Err("a type in the second pattern does not follow from the first; write it as in arith.extf:f64".into());
    }
    for part in [from.walk(), to.walk()].concat() {
        match (&part.kind, types[part.ty]) {
            (Kind::Number(text), TypeBound::Exactly(ty)) if numeral(text, ty).is_none() => {
                return Err(format!("{text} is no {ty}"));
            }
            (Kind::Transpose, _) if ranks[part.rank].is_some_and(|rank| rank < 2) => {
                return Err(format!("'{TRANSPOSE}' needs two dimensions"));
            }
            _ => {}
        }
    }
    Ok(Case { from, to, variables, types, ranks })
}

impl Reader {
    fn text(&mut self, text: &str) -> Result<Pattern, String> {
        let tree: RecExpr<SymbolLang> = text.parse().map_err(|error| format!("cannot read '{text}': {error}"))?;
        self.pattern(&tree, tree.root())
    }

    fn resolve(&self, pattern: &mut Pattern) {
        (pattern.ty, pattern.rank) = (self.types.root(pattern.ty), self.ranks.root(pattern.rank));
        pattern.arguments.iter_mut().for_each(|argument| self.resolve(argument));
    }

    /// A word may end in its type, as in `?x:f32`, `2:i8` or `arith.extf:f64`.
    fn pattern(&mut self, tree: &RecExpr<SymbolLang>, id: Id) -> Result<Pattern, String> {
        let whole = tree[id].op.as_str();
        let (word, written) = whole.split_once(':').map_or((whole, None), |(word, ty)| (word, Some(ty)));
        let written = written.map(|ty| Scalar::from_name(ty).ok_or(format!("there is no type '{ty}'"))).transpose()?;
        let arguments: Vec<Pattern> = tree[id].children.iter().map(|&child| self.pattern(tree, child)).try_collect()?;
        let pattern = match &arguments[..] {
            [] => self.leaf(word)?,
            [only @ Pattern { kind: Kind::Number(_), .. }] if word == "arith.constant" => only.clone(),
            _ => self.op(word, arguments)?,
        };
        self.types.require(pattern.ty, written.map_or(TypeBound::Any, TypeBound::Exactly), &format!("'{word}'"))?;
        Ok(pattern)
    }

    fn fresh(&mut self, kind: Kind, bound: TypeBound) -> Pattern {
        Pattern {
            kind,
            arguments: Vec::new(),
            ty: self.types.add(bound),
            rank: self.ranks.add(None),
            is_on_tensors: false,
        }
    }

    fn leaf(&mut self, word: &str) -> Result<Pattern, String> {
        match self.variables.get(word) {
            Some(variable) => Ok(variable.clone()),
            None if word.starts_with('?') && !self.may_add_variables => {
                Err(format!("{word} is not in the first pattern"))
            }
            None if word.starts_with('?') => {
                let variable = self.fresh(Kind::Variable(self.variables.len()), TypeBound::Any);
                Ok(self.variables.entry(word.into()).or_insert(variable).clone())
            }
            None if word.parse::<i128>().is_ok() => Ok(self.fresh(Kind::Number(word.into()), TypeBound::Any)),
            None if word.parse::<f64>().is_ok() => Ok(self.fresh(Kind::Number(word.into()), TypeBound::Float)),
            None => self.op(word, Vec::new()),
        }
    }

    fn op(&mut self, name: &str, arguments: Vec<Pattern>) -> Result<Pattern, String> {
        let (kind, what) = (op_named(name)?, format!("an argument of '{name}'"));
        let counts = match kind {
            Kind::Elementwise([op, _]) => op.arity()..=op.arity(),
            Kind::Contraction(_) => 2..=3,
            _ => 1..=1,
        };
        if !counts.contains(&arguments.len()) {
            return Err(format!("'{name}' takes {} arguments, but has {}", counts.format(" or "), arguments.len()));
        }
        let (bound, result) = match kind {
            Kind::Elementwise([float, integer]) if float == integer => signature(float),
            _ => (TypeBound::Any, None),
        };
        let (pattern, shared) = (self.fresh(kind, result.unwrap_or(bound)), self.types.add(bound));
        if result.is_none() {
            self.types.unify(pattern.ty, shared, &what)?;
        }
        for (position, argument) in arguments.iter().enumerate() {
            match (&pattern.kind, position) {
                (Kind::Elementwise([Select, _]), 0) => {
                    self.types.require(argument.ty, TypeBound::Exactly(Scalar::I1), &what)?
                }
                _ => self.types.unify(shared, argument.ty, &what)?,
            }
            match (&pattern.kind, position) {
                (Kind::Contraction(_), 0 | 1) | (Kind::Transpose, _) if !argument.has_variable() => {
                    return Err(format!("{what} needs a variable, or it has no shape"));
                }
                (Kind::Contraction(contraction), 0 | 1) => {
                    self.ranks.require(argument.rank, Some(contraction.loops[position].len()), &what)?;
                    self.ranks.require(pattern.rank, Some(contraction.rank), &what)?;
                }
                _ => self.ranks.unify(pattern.rank, argument.rank, &what)?,
            }
        }
        let is_on_tensors = name.starts_with("linalg.") || arguments.iter().any(|argument| argument.is_on_tensors);
        Ok(Pattern { arguments, is_on_tensors, ..pattern })
    }
}
