//! The entry function's arguments: their names, the symbols for their dynamic sizes, and the results that may replace them.

use itertools::{Itertools, izip};
use ropt_dialects::shapes::{self, Constraints};
use ropt_ir::{Result, Size, SizeSymbol};

use super::ast::{Argument, Function, Program, TensorType};
use super::attributes::integers;
use super::parser::find;
use super::tokens::{extent, string, word};
use crate::ops::ArrayShape;
use crate::signature::{Donation, Parameter, Signature};
use crate::source::Source;

/// `jax.export` moves the user's function here, and checks the shapes in `main`.
const WRAPPED: &str = "_wrapped_jax_export_main";

/// The parameters get their dimensions from the constraints.
pub fn of(program: &Program, entry: &Function) -> Result<(Signature, Constraints)> {
    let (mut parameters, mut types) = (Vec::new(), Vec::new());
    let result_leaves = entry.results.iter().map(|(ty, _)| ty.leaves().len()).collect_vec();
    for argument in &entry.body.arguments {
        let name = name(program, argument).or_else(|| name(program, wrapped(program, entry, argument)?));
        let donation = match find(&argument.attributes, "tf.aliasing_output") {
            Some(text) => match integers(text)?[..] {
                [result] if (result as usize) < result_leaves.len() => {
                    Donation::ToResult(result_leaves[..result as usize].iter().sum())
                }
                _ => return Err(text.error("there is no such result")),
            },
            None if find(&argument.attributes, "jax.buffer_donor").is_some_and(|it| it.sees("true")) => Donation::ToAny,
            None => Donation::None,
        };
        for leaf in program.types[argument.value].leaves() {
            parameters.push(Parameter {
                shape: ArrayShape { element: leaf.element, dims: Vec::new() },
                name: name.clone(),
                donation,
            });
            types.push(leaf);
        }
    }
    let mut dims = types.iter().map(|ty| ty.dims.clone()).collect_vec();
    name_sizes(entry, &types, &mut dims);
    let arguments =
        izip!(&parameters, dims).map(|(parameter, dims)| shapes::Argument { name: parameter.name.clone(), dims });
    let constraints = Constraints::new(&arguments.collect_vec())?;

    let result_name = |attributes| {
        let path = string(&mut find(attributes, "jax.result_info")?).ok()?;
        Some(path).filter(|path| path.trim_start_matches("result").contains(char::is_alphabetic))
    };
    let names =
        izip!(&entry.results, result_leaves).flat_map(|((_, attributes), count)| vec![result_name(attributes); count]);
    Ok((Signature { name: entry.name.clone(), parameters, result_names: names.collect() }, constraints))
}

/// The name in `jax.arg_info` or in `loc("name")`. JAX calls the arguments that have none `args[0]` and so on.
fn name(program: &Program, argument: &Argument) -> Option<String> {
    let mut text = find(&argument.attributes, "jax.arg_info").or(argument.origin)?;
    if text.eat("#") {
        text = *program.aliases.get(word(&mut text))?;
    }
    let name = text.sees("\"").then(|| string(&mut text).ok())??;
    Some(name).filter(|name| {
        text.rest().is_empty()
            && !name.trim_start_matches("args").trim_matches(|c| "[0123456789]".contains(c)).is_empty()
    })
}

/// The argument of the user's function that an argument of `main` is passed as.
fn wrapped<'p, 's>(program: &'p Program<'s>, entry: &Function, argument: &Argument) -> Option<&'p Argument<'s>> {
    let is_wrapped = |mut callee| string(&mut callee).is_ok_and(|name| name == WRAPPED);
    let call = entry.body.operations.iter().rfind(|op| op.attribute("callee").is_some_and(is_wrapped))?;
    program.functions.get(WRAPPED)?.body.arguments.get(call.operands.iter().position(|&value| value == argument.value)?)
}

/// Gives dynamic dimensions the formulas that the user gave `jax.export`, in whose symbols each is at least 1.
///
/// Only the messages of the assertions have them, as in `args[0].shape = (b, 2*t),args[2].shape = (t,)`. The assertions
/// themselves are imported in any case, so a formula that cannot be read loses only its names.
fn name_sizes(entry: &Function, types: &[&TensorType], dims: &mut [Vec<Option<i64>>]) -> Option<()> {
    let message = string(&mut entry.body.operations.iter().find_map(|op| op.attribute("error_message"))?).ok()?;
    let listed = message.split_once("shapes specifications:")?.1.split(". Obtained").next()?;
    let formulas = |shape: &str| {
        let source = Source::new("", shape).ok()?;
        source.cursor().list(")", |text| Ok(extent(text, b",")?.rest().parse::<Size>().ok())).ok()
    };
    let shapes: Vec<_> = listed.split(".shape = (").skip(1).map(formulas).collect::<Option<_>>()?;
    let dynamic = types.iter().positions(|ty| ty.dims.contains(&None)).collect_vec();
    let fits = |(shape, &position): (&Vec<Option<Size>>, &usize)| {
        shape.iter().map(|size| size.and_then(Size::constant)).eq(types[position].dims.iter().copied())
    };
    (shapes.len() == dynamic.len() && izip!(&shapes, &dynamic).all(fits)).then_some(())?;
    let positive = |symbol: &SizeSymbol| Size::from(SizeSymbol::new(&symbol.name).within(1, SizeSymbol::DEFAULT_MAX));
    for (shape, position) in izip!(shapes, dynamic) {
        dims[position] = shape.into_iter().map(|size| Some(size?.substitute(&positive)?.0)).collect();
    }
    Some(())
}
