//! Selects the function that is the program, and records its inputs and outputs.

use itertools::Itertools;
use ropt_dialects::func;
use ropt_ir::{Attr, Builder, Configurable, Op, Options, Pass, Result, Scalar, Type};

use super::signature::take_tensors;

/// The name that the program's function gets. No C symbol can clash with it.
pub const ENTRY: &str = "ropt.main";

const ATTRIBUTE: &str = "ropt.interface";

/// The program's arrays as callers see them, each written like `u8[2,3]`. It is stored on the module as
/// `ropt.interface`, since lower levels no longer show it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Interface {
    /// The name that the function had.
    pub name: String,
    /// The arrays that the program reads.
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

    /// The size of each input, and then of each output.
    pub fn bytes(&self) -> impl Iterator<Item = i64> {
        self.inputs.iter().chain(&self.outputs).map(|shape| {
            let (element, dims) = shape.split_once('[').unwrap_or_default();
            let bits: i64 = element.trim_start_matches(char::is_alphabetic).parse().unwrap_or(8);
            dims.split([',', ']']).filter_map(|size| size.parse::<i64>().ok()).product::<i64>() * bits / 8
        })
    }

    /// Removes the record, so that the program can be selected again.
    pub(crate) fn forget(op: Op) {
        op.root().remove_attr(ATTRIBUTE);
    }
}

/// The program's function, which is selected now if no pass has done so.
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
        "Renames the program's function to `ropt.main`, records its interface, and makes all other functions private.";

    fn options(&mut self, options: &mut Options) {
        options.add("name", &mut self.name, "The function to compile; without it, `main` or the only public one.");
    }
}

impl Pass for SelectEntry {
    fn run(&self, root: Op) -> Result<()> {
        if Interface::of(root).is_some() {
            return Ok(());
        }
        let entry = choose_function(root, self.name.as_deref())?;
        // The program is a copy of the function, since other functions may call the original.
        let program = Builder::after(entry).copy(entry);
        functions(root).into_iter().for_each(func::make_private);
        program.set_attr("sym_name", ENTRY);
        ["sym_visibility", "arg_attrs", "res_attrs", "llvm.emit_c_interface"]
            .iter()
            .for_each(|name| program.remove_attr(name));
        Builder::at_end(root.body()).adopt(program);

        let (declared, written) = (func::signature(entry), take_tensors(program));
        let outside = |list: &str, position: usize| {
            entry.attr(list)?.as_array()?.get(position)?.get(func::OUTSIDE_TYPE)?.as_str().map(str::to_owned)
        };
        let (arguments, results) = func::signature(program);
        let inputs = describe(entry, "argument", &arguments, |position| outside("arg_attrs", position))?;
        let outputs = describe(entry, "result", &results, |position| match position.checked_sub(declared.1.len()) {
            Some(extra) => outside("arg_attrs", written[extra]),
            None => outside("res_attrs", position),
        })?;
        let name = Attr::String(func::name(entry));
        root.root().set_attr(ATTRIBUTE, Attr::dict([("name", name), ("inputs", inputs), ("outputs", outputs)]));
        Ok(())
    }
}

fn functions(root: Op) -> Vec<Op> {
    let ops = root.blocks().into_iter().flat_map(|block| block.ops());
    ops.filter(|op| op.name() == "func.func" && !op.blocks().is_empty()).collect()
}

/// The function of the given name; without one, `main` or the only public one.
pub(super) fn choose_function<'m>(root: Op<'m>, name: Option<&str>) -> Result<Op<'m>> {
    let functions = functions(root);
    let named = |name: &str| functions.iter().copied().find(|&function| func::name(function) == name);
    let names = functions.iter().map(|&function| format!("@{}", func::name(function))).join(", ");
    match name {
        _ if functions.is_empty() => Err(root.error("there is no function to compile")),
        Some(name) => named(name).ok_or_else(|| root.error(format!("there is no function @{name}, only {names}"))),
        None => named("main")
            .or_else(|| functions.iter().copied().filter(|&function| func::is_public(function)).exactly_one().ok())
            .or_else(|| functions.iter().copied().exactly_one().ok())
            .ok_or_else(|| root.error(format!("there are several functions ({names}); choose one with --entry"))),
    }
}

fn describe(function: Op, role: &str, types: &[Type], outside: impl Fn(usize) -> Option<String>) -> Result<Attr> {
    let describe = |(position, ty): (usize, &Type)| {
        let Type::Tensor(_, element) = ty else {
            return Err(function.error(format!(
                "{role} {position} is {ty}, but a program takes and returns scalars, and tensors and buffers of static shape, with \
                 signless integer, f16, bf16, f32 or f64 elements"
            )));
        };
        let (given, names) = (outside(position), outside_names(*element));
        match given.as_deref() {
            Some(name) if !names.iter().any(|known| known == name) => {
                Err(function.error(format!("{role} {position} is {ty}, so its type outside cannot be '{name}'")))
            }
            _ => {
                Ok(Attr::String(format!("{}[{}]", given.as_ref().unwrap_or(&names[0]), ty.shape().iter().format(","))))
            }
        }
    };
    types.iter().enumerate().map(describe).collect()
}

/// The names that callers may use for an element type, the default first.
fn outside_names(element: Scalar) -> Vec<String> {
    let integers = ["s", "u"].map(|sign| format!("{sign}{}", element.bits())).into_iter();
    match element {
        Scalar::I1 => vec!["pred".into()],
        Scalar::I8 => integers.chain(["pred".into()]).collect(),
        float if float.is_float() => vec![float.to_string()],
        _ => integers.collect(),
    }
}
