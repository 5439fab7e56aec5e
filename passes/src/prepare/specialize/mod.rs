//! Size inference: replaces each dynamic dimension that follows from the arguments' shapes by a constant or an open size.
//!
//! Each `?` of an argument gets a symbol, or the constant that the caller gives. [`infer`] then walks the ops in order. It
//! works out the shape of each tensor and the value of each integer that depends only on shapes, and hands what the ops
//! need of their operands to the [solver](Constraints). [`rewrite`] writes the result into the types.
//!
//! In `matmul(a: ?x?, b: ?x2) outs(empty(dim(a, 0)))`, the empty tensor gets the size `arg0_dim0`, and the contracted loop
//! makes `arg1_dim0` another name of `arg0_dim1`.

mod control;
mod infer;
mod inline;
mod integers;
mod options;
mod rewrite;
mod tensors;

use itertools::{Itertools, izip};
use ropt_dialects::shapes::{self, Argument, Constraints};
use ropt_dialects::{func, size};
use ropt_ir::{Builder, Configurable, Op, Options, Pass, Result, Size, Type, Value};

pub use self::options::{Dims, SizeOption};
use super::entry::choose_function;
use super::{DefineArithmetic, Interface};
use crate::checks::defined_values;

#[derive(Default)]
pub(crate) struct Specialize {
    name: Option<String>,
    shapes: Vec<Dims>,
    sizes: Vec<SizeOption>,
}

impl Configurable for Specialize {
    const NAME: &'static str = "ropt-specialize";
    const SUMMARY: &'static str = "Works out each dynamic dimension as a constant or an open size, folds shape arithmetic, and records what the program requires of its sizes.";

    fn options(&mut self, options: &mut Options) {
        options.add("name", &mut self.name, "The function to compile; without it, `main` or the only public one.");
        options.add("shapes", &mut self.shapes, "The dimensions of each argument, such as `2x3,scalar,3`.");
        options.add("sizes", &mut self.sizes, SizeOption::HELP);
    }
}

/// Whether a value has a `?`, with or without an open size for it.
fn is_dynamic(value: &Value) -> bool {
    value.dims().is_some_and(|dims| dims.contains(&None))
}

/// Whether a value is a tensor of numbers whose type a [`Type::Tensor`] can replace.
fn is_plain_tensor(value: Value) -> bool {
    match value.ty() {
        Type::Text(text) => {
            text.starts_with("tensor<") && !text.contains(',') && matches!(value.element_type(), Type::Scalar(_))
        }
        ty => matches!(ty, Type::Tensor(..)),
    }
}

/// The sizes that a value's type states. `None` if it has no rank.
fn declared(value: Value) -> Option<Vec<Option<i64>>> {
    match value.ty() {
        Type::Tensor(shape, _) => Some(shape.into_iter().map(Some).collect()),
        _ => value.dims(),
    }
}

impl Pass for Specialize {
    fn run(&self, root: Op) -> Result<()> {
        if Interface::of(root).is_some() {
            return Ok(());
        }
        let function = crate::weights::embed(choose_function(root, self.name.as_deref())?)?;
        let needs_inference = |op: Op| {
            matches!(op.name(), "tensor.cast" | "tensor.dim" | "tensor.reshape" | "ropt.size")
                || defined_values(op).iter().any(is_dynamic)
        };
        if self.sizes.is_empty() && !root.walk().into_iter().any(needs_inference) {
            return Ok(());
        }
        let is_open = self.specialize(root, function).map_err(|error| error.or_at(&function.location()))?;

        let is_left = |op: &Op| op.results().iter().any(|value| is_dynamic(value) && !value.ty().is_open());
        let left = function.walk().into_iter().find(is_left);
        if let Some(op) = left.filter(|_| is_open) {
            op.remark("a size here does not follow from the arguments' shapes, so ops on it will run as plain loops");
        } else if left.is_some() {
            // Upstream's folding knows buffers and more ops. It must not meet a division by zero that is still undefined.
            DefineArithmetic.run(root)?;
            root.run_after(
                "inline,convert-elementwise-to-linalg,canonicalize,resolve-shaped-type-result-dims,canonicalize,cse",
            );
        }
        Ok(())
    }
}

impl Specialize {
    /// Returns whether any size is still open.
    fn specialize(&self, root: Op, function: Op) -> Result<bool> {
        let mut constraints = self.arguments(function)?;
        let malformed = || root.error("'ropt.requirements' must be a list of sizes, each with a message");
        for (size, why) in size::requirements(root).ok_or_else(malformed)? {
            infer::check_symbols(&constraints, size)?;
            constraints.require(size, &why)?;
        }
        inline::inline_calls(function)?;
        let mut inferred = infer::infer(function, &mut constraints)?;
        let changes = constraints.changes();
        options::apply(&self.sizes, &mut constraints)?;
        options::choose_typical_values(&mut constraints);
        if constraints.changes() != changes {
            inferred = infer::infer(function, &mut constraints)?;
        }
        constraints.record(root)?;
        rewrite::rewrite(function, &inferred, &constraints);
        Ok(!constraints.symbols().is_empty())
    }

    /// The constraints that the signature and the given shapes make.
    fn arguments(&self, function: Op) -> Result<Constraints> {
        let values = function.body().arguments();
        let is_fixed = !self.shapes.is_empty() && values.iter().any(is_dynamic);
        if let Some(position) =
            values.iter().position(|value| is_dynamic(value) && (is_fixed || !is_plain_tensor(*value)))
            && self.shapes.len() != values.len()
        {
            let (ty, count) = (values[position].ty(), values.len());
            return Err(function.error(format!(
                "argument {position} is {ty}; give the shape of each of the {count} arguments with --shape, or the arrays with --input"
            )));
        }
        let attrs = function.attr("arg_attrs");
        let attr = |position: usize, name: &str| attrs.as_ref()?.as_array()?.get(position)?.get(name)?.as_str();
        // Callers do not count the dimension that holds the two parts of a complex number.
        let stored = |(position, Dims(sizes)): (usize, &Dims)| {
            let is_complex = matches!(attr(position, func::OUTSIDE_TYPE), Some("c64" | "c128"));
            Dims(sizes.iter().copied().chain(is_complex.then_some(2)).collect())
        };
        let given = &self.shapes.iter().enumerate().filter(|_| is_fixed).map(stored).collect_vec();
        izip!(0.., &values, given).try_for_each(|(position, &value, dims)| fix(position, value, dims))?;

        let argument = |(position, &value): (usize, &Value)| {
            let name = || attr(position, "ropt.name").map(str::to_owned);
            let mut dims = declared(value).filter(|_| is_plain_tensor(value)).unwrap_or_default();
            izip!(&mut dims, given.get(position).map_or(&[][..], |dims| &dims.0))
                .for_each(|(dim, &size)| *dim = dim.or(Some(size)));
            Argument { name: name(), dims }
        };
        let mut constraints = Constraints::new(&values.iter().enumerate().map(argument).collect_vec())?;
        for (position, own, Dims(sizes)) in izip!(0.., constraints.shapes(), given) {
            let known = constraints.resolve_all(&own).iter().map(|&size| format!("{:#}", Size(size))).join(", ");
            let why = format!("argument {position} has the shape [{known}], which cannot be {}", shapes::show(sizes));
            izip!(own, sizes).try_for_each(|(own, &size)| constraints.equate(Size(own), Size(size), &why))?;
        }
        Ok(constraints)
    }
}

/// Checks the shape that is given for an argument. A buffer gets it here, since inference follows only tensors.
fn fix(position: usize, argument: Value, Dims(sizes): &Dims) -> Result<()> {
    let (old, function, dims) = (argument.ty(), argument.block().parent(), argument.dims().unwrap_or_default());
    if dims.len() != sizes.len() || izip!(&dims, sizes).any(|(dim, size)| dim.is_some_and(|dim| dim != *size)) {
        return Err(function.error(format!("argument {position} is {old}, so its shape cannot be {sizes:?}")));
    }
    if sizes.iter().try_fold(1i64, |count, &size| count.checked_mul(size.max(1))).is_none_or(|count| count > 1 << 40) {
        return Err(function.error("an array may have at most 2^40 elements"));
    }
    if let Some(element) = argument.element_type().element().filter(|_| is_dynamic(&argument) && !old.is_tensor()) {
        let b = Builder::at_start(function.body());
        argument.retype(Type::MemRef(sizes.clone(), element), |argument| {
            b.op("memref.cast").operands(&[argument]).value(old)
        });
        let types = function.body().arguments().iter().map(|argument| argument.ty()).collect();
        function.set_attr("function_type", Type::Function(types, func::signature(function).1));
    }
    Ok(())
}
