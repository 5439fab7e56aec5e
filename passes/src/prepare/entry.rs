//! Which function is the kernel, and what it takes and gives.

use itertools::{Itertools, izip};
use ropt_dialects::{func, tensor};
use ropt_ir::{Attr, Builder, Configurable, Op, Options, Pass, Result, Scalar, Type};

/// The name that the kernel's function gets. No C symbol can clash with it.
pub const ENTRY: &str = "ropt.main";

const ATTRIBUTE: &str = "ropt.interface";

/// The kernel's arrays as callers see them, each written like `u8[2,3]`. It is stored on the module as
/// `ropt.interface`, since lower levels no longer show it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Interface {
    /// The name that the function had.
    pub name: String,
    /// The arrays that the kernel reads.
    pub inputs: Vec<String>,
    /// The arrays that it writes.
    pub outputs: Vec<String>,
}

impl Interface {
    /// The interface that `ropt-select-entry` recorded on the module that holds `op`.
    pub fn of(op: Op) -> Option<Self> {
        let attr = op.root().attr(ATTRIBUTE)?;
        let list = |name: &str| {
            attr.get(name)?.as_array()?.iter().map(|shape| shape.as_str().map(str::to_owned)).collect::<Option<_>>()
        };
        Some(Self { name: attr.get("name")?.as_str()?.to_owned(), inputs: list("inputs")?, outputs: list("outputs")? })
    }

    /// Removes the record, so that a kernel can be chosen anew.
    pub(crate) fn forget(op: Op) {
        op.root().remove_attr(ATTRIBUTE);
    }
}

/// The kernel's function, which is chosen now if no pass has done so.
pub(crate) fn entry_function(root: Op) -> Result<Op> {
    if root != root.root() {
        return Err(root.error("this pass works on the whole module, and cannot be nested"));
    }
    SelectEntry::default().run(root)?;
    func::lookup(root, ENTRY).ok_or_else(|| root.error(format!("the module has '{ATTRIBUTE}', but no @{ENTRY}")))
}

#[derive(Default)]
pub(crate) struct SelectEntry {
    name: Option<String>,
}

impl Configurable for SelectEntry {
    const NAME: &'static str = "ropt-select-entry";
    const SUMMARY: &'static str =
        "Renames the kernel's function to `ropt.main`, records its interface, and makes all other functions private.";

    fn options(&mut self, options: &mut Options) {
        options.add("name", &mut self.name, "The function to compile; without it, `main` or the only public one.");
    }
}

impl Pass for SelectEntry {
    fn run(&self, root: Op) -> Result<()> {
        if Interface::of(root).is_some() {
            return Ok(());
        }
        let functions =
            root.find("func.func").into_iter().filter(|function| !function.blocks().is_empty()).collect_vec();
        let entry = self.choose(root, &functions)?;
        let (arguments, results) = func::signature(entry);
        let inputs = describe(entry, "argument", &arguments, entry.attr("arg_attrs"))?;
        let outputs = describe(entry, "result", &results, entry.attr("res_attrs"))?;
        root.root().set_attr(
            ATTRIBUTE,
            Attr::dict([("name", Attr::String(func::name(entry))), ("inputs", inputs), ("outputs", outputs)]),
        );

        // The kernel is a copy, since other functions may call the original.
        let kernel = Builder::after(entry).copy(entry);
        kernel.set_attr("sym_name", ENTRY);
        ["sym_visibility", "arg_attrs", "res_attrs", "llvm.emit_c_interface"]
            .iter()
            .for_each(|name| kernel.remove_attr(name));
        Builder::at_end(root.body()).adopt(kernel);
        functions.into_iter().for_each(func::make_private);
        take_tensors(kernel);
        Ok(())
    }
}

impl SelectEntry {
    fn choose<'m>(&self, root: Op, functions: &[Op<'m>]) -> Result<Op<'m>> {
        let named = |name: &str| functions.iter().copied().find(|&function| func::name(function) == name);

        let names = functions.iter().map(|&function| format!("@{}", func::name(function))).join(", ");
        match &self.name {
            _ if functions.is_empty() => Err(root.error("there is no function to compile")),
            Some(name) => named(name).ok_or_else(|| root.error(format!("there is no function @{name}, only {names}"))),
            None => named("main")
                .or_else(|| functions.iter().copied().filter(|&function| func::is_public(function)).exactly_one().ok())
                .or_else(|| functions.iter().copied().exactly_one().ok())
                .ok_or_else(|| root.error(format!("there are several functions ({names}); choose one with --entry"))),
        }
    }
}

fn describe(function: Op, role: &str, types: &[Type], attrs: Option<Attr>) -> Result<Attr> {
    let describe = |(position, ty): (usize, &Type)| {
        let (Type::Tensor(_, element) | Type::Scalar(element)) = ty else {
            return Err(function.error(format!(
                "{role} {position} is {ty}, but a kernel takes and gives tensors of static shape or scalars, with \
                 signless integer, f16, bf16, f32 or f64 elements"
            )));
        };
        let given = attrs.as_ref().and_then(|attrs| attrs.as_array()?.get(position)?.get(func::OUTSIDE_TYPE)?.as_str());
        let names = outside_names(*element);
        match given {
            Some(name) if !names.iter().any(|known| known == name) => {
                Err(function.error(format!("{role} {position} is {ty}, so its type outside cannot be '{name}'")))
            }
            _ => Ok(Attr::String(format!("{}[{}]", given.unwrap_or(&names[0]), ty.shape().iter().format(",")))),
        }
    };
    types.iter().enumerate().map(describe).collect()
}

/// What callers may call an element type, the default first.
fn outside_names(element: Scalar) -> Vec<String> {
    let integers = ["s", "u"].map(|sign| format!("{sign}{}", element.bits())).into_iter();
    match element {
        Scalar::I1 => vec!["pred".into()],
        Scalar::I8 => integers.chain(["pred".into()]).collect(),
        float if float.is_float() => vec![float.to_string()],
        _ => integers.collect(),
    }
}

/// Makes each scalar argument and result a tensor of rank 0, since the C ABI passes everything in memory.
fn take_tensors(function: Op) {
    let as_tensor =
        |ty: &Type| if let Type::Scalar(element) = ty { Type::Tensor(Vec::new(), *element) } else { ty.clone() };
    let (arguments, results) = func::signature(function);
    let b = Builder::at_start(function.body());
    for (argument, ty) in izip!(function.body().arguments(), &arguments).filter(|(_, ty)| !ty.is_tensor()) {
        argument.set_type(as_tensor(ty));
        let scalar = tensor::extract(b, argument, &[]);
        argument.replace_uses(scalar);
        scalar.producer().expect("just built").set_operands(&[argument]);
    }
    for exit in function.find("func.return") {
        let b = Builder::before(exit);
        let boxed = exit
            .operands()
            .into_iter()
            .map(|value| if value.ty().is_tensor() { value } else { tensor::from_scalar(b, value) });
        exit.set_operands(&boxed.collect_vec());
    }
    function.set_attr(
        "function_type",
        Type::Function(arguments.iter().map(as_tensor).collect(), results.iter().map(as_tensor).collect()),
    );
}
