//! Checking a dialect's declaration, and handing it to MLIR.

use itertools::Itertools;
use melior::dialect::DialectRegistry;

use super::syntax::Format;
use crate::bridge::*;
use crate::ffi::string_ref;
use crate::{Arity, Dialect, Error, OpDefinition, Registry, Result, Trait};

/// Lets the contexts that get `registry` load the dialect when they first meet its name.
///
/// The caller makes sure that none of them has another dialect of that name.
pub(crate) fn register(dialect: &'static Dialect, registry: &DialectRegistry) -> Result<()> {
    check_dialect(dialect).map_err(|problem| Error::new(format!("in the dialect '{}': {problem}", dialect.name)))?;
    // SAFETY: the registry is alive, and the dialect and its name are static.
    unsafe { bridge_register_dialect(registry.to_raw(), string_ref(dialect.name), dialect) };
    Ok(())
}

fn is_identifier(word: &str) -> bool {
    word.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && word.chars().all(|c| c.is_ascii_alphanumeric() || "_$".contains(c))
}

fn check_dialect(dialect: &Dialect) -> Result<(), String> {
    if Registry::upstream_dialects().contains(&dialect.name) {
        return Err("MLIR has a dialect of that name; choose another".into());
    }
    if !is_identifier(dialect.name) {
        return Err("its name must be an identifier".into());
    }
    let ops = dialect.operations().map(|op| (op.name, "op"));
    let names = ops.chain(dialect.parametrics().map(|it| (it.name, if it.is_type { "type" } else { "attribute" })));
    let is_own = |name: &str| {
        name.split_once('.')
            .is_some_and(|(prefix, rest)| prefix == dialect.name && is_identifier(&rest.replace('.', "_")))
    };
    if let Some((name, kind)) = names.clone().find(|(name, _)| !is_own(name)) {
        return Err(format!("'{name}' is no name for one of its {kind}s"));
    }
    if let Some((name, kind)) = names.duplicates().next() {
        return Err(format!("the {kind} '{name}' is declared twice"));
    }
    dialect.operations().try_for_each(|op| check_op(op).map_err(|problem| format!("'{}' {problem}", op.name)))
}

fn check_op(op: &'static OpDefinition) -> Result<(), String> {
    let is_value = |name: &str| name.is_empty() || op.operands.position(name).or(op.results.position(name)).is_some();
    let only_last_varies = |arities: &[Arity]| !arities.iter().rev().skip(1).contains(&Arity::Variadic);
    let needs = |wanted: Trait, holds: bool| holds || !op.has(wanted);
    let declares = |name: &str| op.attributes.contains(&name);
    let operands = op.plain_operand_count();
    let all_parts = [op.operands, op.results, op.regions, op.successors];
    let rules = [
        (all_parts.iter().all(|parts| parts.arities.len() <= parts.names.len()), "has more arities than parts"),
        (only_last_varies(op.regions.arities), "may have a variadic region only as its last"),
        (only_last_varies(op.successors.arities), "may have a variadic successor only as its last"),
        (!op.successors.arities.contains(&Arity::Optional), "cannot have an optional successor"),
        (
            op.forwarded.iter().enumerate().all(|(successor, name)| {
                let is_variadic =
                    op.operands.position(name).is_some_and(|part| op.operands.arity(part) == Arity::Variadic);
                name.is_empty() || (is_variadic && op.successors.arity(successor) == Arity::One)
            }),
            "may hand only a variadic operand to a successor, and only to a single one",
        ),
        (
            op.effects.into_iter().flatten().all(|(_, name)| is_value(name)),
            "has an effect on no operand or result of its own",
        ),
        (op.effects.is_none() || !op.is_pure(), "cannot both be pure and have effects"),
        (op.infer.is_none() || op.results.variable_count() <= 1, "cannot infer the types of several variable results"),
        (
            needs(Trait::Constant, operands == Some(0) && op.attributes.len() == 1),
            "is a constant, and so needs one attribute, one result and no operand",
        ),
        (
            needs(Trait::Cast, operands == Some(1) && op.attributes.is_empty()),
            "is a cast, and so needs one operand, one result and no attribute",
        ),
        (
            needs(Trait::Idempotent, operands == Some(1)) && needs(Trait::Involution, operands == Some(1)),
            "needs one operand and one result for its traits",
        ),
        (needs(Trait::Symbol, declares("sym_name")), "is a symbol, and so needs the attribute 'sym_name'"),
        (
            needs(
                Trait::Function,
                declares("function_type") && op.regions.names.len() == 1 && op.regions.arity(0) != Arity::Variadic,
            ),
            "is a function, and so needs the attribute 'function_type' and one region",
        ),
        (needs(Trait::Call, declares("callee")), "is a call, and so needs the attribute 'callee'"),
    ];
    match rules.into_iter().find(|(holds, _)| !holds) {
        Some((_, problem)) => Err(problem.into()),
        None => Format::of(op)
            .map_or(Ok(()), |format| format?.check())
            .map_err(|problem| format!("has a faulty syntax: {problem}")),
    }
}

/// What the bridge must know of an op, as bits in the order of its enum `Capability`.
fn capabilities(op: &OpDefinition) -> u32 {
    use Trait::*;
    let traits = [
        Commutative,
        Terminator,
        Constant,
        IsolatedFromAbove,
        NoTerminator,
        RecursiveEffects,
        SymbolTable,
        Symbol,
        Function,
        Call,
    ];
    let others = [
        !op.successors.names.is_empty(),
        op.is_pure() || op.effects.is_some() || op.has(RecursiveEffects),
        op.syntax.is_some(),
        op.kinds.iter().any(|kind| kind.default.is_some()),
        op.fold.is_some() || [Constant, Cast, Idempotent, Involution].into_iter().any(|wanted| op.has(wanted)),
    ];
    traits.map(|wanted| op.has(wanted)).into_iter().chain(others).positions(|can| can).map(|bit| 1 << bit).sum()
}

#[unsafe(no_mangle)]
extern "C" fn hook_populate_dialect(dialect: &'static Dialect, loading: LoadingDialect) {
    // SAFETY: the dialect is being loaded, `check_dialect` has found its names distinct, and all definitions are static.
    unsafe {
        for op in dialect.operations() {
            bridge_add_op(loading, string_ref(op.name), op, capabilities(op));
        }
        for parametric in dialect.parametrics() {
            let name = string_ref(&parametric.name[dialect.name.len() + 1..]);
            bridge_add_parametric(loading, name, std::ptr::from_ref(parametric).cast(), parametric.is_type);
        }
    }
}
