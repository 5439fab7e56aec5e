//! Specialises dynamic dimensions to the sizes that a caller gives.

use itertools::{Itertools, izip};
use ropt_dialects::func;
use ropt_ir::{Builder, Configurable, Op, OptionValue, Options, Pass, Result, Type, Value};

use super::entry::choose_function;
use super::{DefineArithmetic, Interface};

/// The dimensions of one argument, written `2x3`, or `scalar` for none.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Dims(pub Vec<i64>);

impl OptionValue for Dims {
    fn parse(text: &str) -> Result<Self, String> {
        let sizes =
            text.split('x').filter(|_| text != "scalar").map(|size| size.parse().ok().filter(|&size: &i64| size >= 0));
        sizes.collect::<Option<_>>().map(Self).ok_or("expected sizes like 2x3, or 'scalar'".into())
    }

    fn print(&self) -> String {
        if self.0.is_empty() { "scalar".into() } else { self.0.iter().join("x") }
    }
}

#[derive(Default)]
pub(crate) struct Specialize {
    name: Option<String>,
    shapes: Vec<Dims>,
}

impl Configurable for Specialize {
    const NAME: &'static str = "ropt-specialize";
    const SUMMARY: &'static str = "Gives the program's dynamic dimensions their sizes, and lets upstream's folding carry them through the program.";

    fn options(&mut self, options: &mut Options) {
        options.add("name", &mut self.name, "The function to compile; without it, `main` or the only public one.");
        options.add("shapes", &mut self.shapes, "The dimensions of each argument, such as `2x3,scalar,3`.");
    }
}

fn is_dynamic(value: &Value) -> bool {
    value.dims().is_some_and(|dims| dims.contains(&None))
}

impl Pass for Specialize {
    fn run(&self, root: Op) -> Result<()> {
        if Interface::of(root).is_some() {
            return Ok(());
        }
        let function = choose_function(root, self.name.as_deref())?;
        let arguments = function.body().arguments();
        if let Some(position) = arguments.iter().position(is_dynamic) {
            if self.shapes.len() != arguments.len() {
                let (ty, count) = (arguments[position].ty(), arguments.len());
                return Err(function.error(format!(
                    "argument {position} is {ty}; give the shape of each of the {count} arguments with --shape, or the arrays with --input"
                )));
            }
            izip!(0.., &arguments, &self.shapes)
                .try_for_each(|(position, &argument, dims)| fix(position, argument, dims))?;
            let types = arguments.iter().map(|argument| argument.ty()).collect();
            function.set_attr("function_type", Type::Function(types, func::signature(function).1));
        }
        if root.walk().into_iter().flat_map(Op::results).any(|value| is_dynamic(&value)) {
            // Folding must not meet a division by zero that is still undefined.
            DefineArithmetic.run(root)?;
            root.run_after(
                "inline,convert-elementwise-to-linalg,canonicalize,resolve-shaped-type-result-dims,canonicalize,cse",
            );
        }
        Ok(())
    }
}

fn fix(position: usize, argument: Value, Dims(sizes): &Dims) -> Result<()> {
    let (old, function, dims) = (argument.ty(), argument.block().parent(), argument.dims().unwrap_or_default());
    if dims.len() != sizes.len() || izip!(&dims, sizes).any(|(dim, size)| dim.is_some_and(|dim| dim != *size)) {
        return Err(function.error(format!("argument {position} is {old}, so its shape cannot be {sizes:?}")));
    }
    if sizes.iter().try_fold(1i64, |count, &size| count.checked_mul(size.max(1))).is_none_or(|count| count > 1 << 40) {
        return Err(function.error("an array may have at most 2^40 elements"));
    }
    let Some(element) = argument.element_type().element().filter(|_| is_dynamic(&argument)) else { return Ok(()) };
    let (new, cast) = match old.is_tensor() {
        true => (Type::Tensor(sizes.clone(), element), "tensor.cast"),
        false => (Type::MemRef(sizes.clone(), element), "memref.cast"),
    };
    argument.retype(new, |argument| Builder::at_start(function.body()).op(cast).operands(&[argument]).value(old));
    Ok(())
}
