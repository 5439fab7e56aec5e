//! Selects the function that is the program, and records its inputs and outputs.

use itertools::Itertools;
use ropt_dialects::{func, size};
use ropt_ir::{Builder, Configurable, Op, Options, Pass, Result, Scalar, Size, SizeSymbol, Type};

use super::signature::take_tensors;
pub use crate::interface::Interface;
use crate::interface::{ArrayType, SizeRules};

/// The name that the program's function gets. No C symbol can clash with it.
pub const ENTRY: &str = "ropt.main";

/// The program's function, which is selected now if no pass has done so.
pub(crate) fn entry_function(root: Op) -> Result<Op> {
    if root != root.root() {
        return Err(root.error("this pass works on the whole module, and cannot be nested"));
    }
    SelectEntry::default().run(root)?;
    func::lookup(root, ENTRY).ok_or_else(|| root.error(format!("the module has 'ropt.interface', but no @{ENTRY}")))
}

#[derive(Default)]
pub(crate) struct SelectEntry {
    name: Option<String>,
    weights: String,
}

impl Configurable for SelectEntry {
    const NAME: &'static str = "ropt-select-entry";
    const SUMMARY: &'static str =
        "Renames the program's function to `ropt.main`, records its interface, and makes all other functions private.";

    fn options(&mut self, options: &mut Options) {
        options.add("name", &mut self.name, "The function to compile; without it, `main` or the only public one.");
        options.add("weights", &mut self.weights, "The arguments that are weights, such as `0,3..5,layer*`.");
    }
}

impl Pass for SelectEntry {
    fn run(&self, root: Op) -> Result<()> {
        if Interface::of(root).is_some() {
            return Ok(());
        }
        let entry = crate::weights::embed(choose_function(root, self.name.as_deref())?)?;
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
        let (names, weights, aliases, bound) = Default::default();
        let mut interface = Interface { name: func::name(entry), inputs, outputs, names, weights, aliases, bound };
        interface.read_roles(entry, &self.weights)?;
        // A buffer that the function writes may be updated in place.
        let updated = written.iter().zip(declared.1.len()..).map(|(&input, output)| (input, output));
        let is_free = |&(input, output): &(usize, usize)| {
            !interface.weights.contains(&input)
                && interface.aliases.iter().all(|&(from, to)| from != input && to != output)
        };
        let updated = updated.filter(is_free).collect_vec();
        interface.aliases.extend(updated);
        interface.store(root);
        if interface.is_open() {
            let rules = SizeRules::of(entry, &interface)?;
            require_valid_tensors(root, |size| rules.origins(&interface, size, None))?;
        }
        Ok(())
    }
}

/// Has the entry point check the open sizes of all tensors. Fusion removes many of them, but still computes indices
/// into them. `origins` ends a message with the arguments that a size comes from.
fn require_valid_tensors(root: Op, origins: impl Fn(Size) -> String) -> Result<()> {
    let values = root.walk().into_iter().flat_map(|op| {
        op.blocks()
            .into_iter()
            .flat_map(|block| block.arguments())
            .chain(op.results())
            .map(move |value| (op, value.ty()))
    });
    let open = values.filter(|(_, ty)| ty.is_open()).unique_by(|(_, ty)| ty.shape().to_vec()).collect_vec();
    for size in open.iter().flat_map(|(_, ty)| ty.shape()).unique().filter(|&&size| !Size(0).is_at_most(size)) {
        size::require(
            root.root(),
            Size(*size),
            &format!("the size {} is negative{}", Size(*size), origins(Size(*size))),
        );
    }
    // Of the counts that differ only by a factor, the largest is enough.
    let counts = open.iter().map(|(op, ty)| (*op, Size(ty.element_count()), ty.shape()));
    let counts = counts.filter(|(_, count, _)| !count.is_at_most(SizeSymbol::LIMIT));
    let largest_first = counts.sorted_by_key(|(_, count, _)| std::cmp::Reverse(count.known_divisor()));
    for (op, count, shape) in largest_first.unique_by(|(_, count, _)| count.exact_div(count.known_divisor())) {
        let shape = shape.iter().map(|&size| Size(size)).format(", ");
        let message = format!("a tensor of shape [{shape}] has more than 2^40 elements{}", origins(count));
        size::require(
            root.root(),
            (-count).checked_add(SizeSymbol::LIMIT).ok_or_else(|| op.error(&message))?,
            &message,
        );
    }
    Ok(())
}

fn functions(root: Op) -> Vec<Op> {
    let ops = root.blocks().into_iter().flat_map(|block| block.ops());
    ops.filter(|op| op.name() == "func.func" && !op.blocks().is_empty()).collect()
}

/// The function of the given name; without one, `main` or the only public one.
#[doc(hidden)]
pub fn choose_function<'m>(root: Op<'m>, name: Option<&str>) -> Result<Op<'m>> {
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

fn describe(
    function: Op,
    role: &str,
    types: &[Type],
    outside: impl Fn(usize) -> Option<String>,
) -> Result<Vec<String>> {
    let describe = |(position, ty): (usize, &Type)| {
        let Type::Tensor(_, element) = ty else {
            return Err(function.error(format!(
                "{role} {position} is {ty}, but a program takes and returns scalars, and tensors and buffers of static shape, with \
                 signless integer, f16, bf16, f32 or f64 elements"
            )));
        };
        let (given, names) = (outside(position), outside_names(*element));
        match given.as_deref() {
            // The two parts of a complex number are the last dimension.
            Some(name)
                if ty.shape().last() == Some(&2)
                    && [("c64", Scalar::F32), ("c128", Scalar::F64)].contains(&(name, *element)) =>
            {
                Ok(format!(
                    "{:#}",
                    ArrayType { element: name.into(), shape: ty.shape()[..ty.shape().len() - 1].to_vec() }
                ))
            }
            Some(name) if !names.iter().any(|known| known == name) => {
                Err(function.error(format!("{role} {position} is {ty}, so its type outside cannot be '{name}'")))
            }
            given => {
                let element = given.unwrap_or(&names[0]).to_owned();
                Ok(format!("{:#}", ArrayType { element, shape: ty.shape().to_vec() }))
            }
        }
    };
    types.iter().enumerate().map(describe).collect()
}

/// The other types whose elements take one byte.
const BYTE_TYPES: &str = "pred s4 u4 f8e5m2 f8e4m3 f8e3m4 f8e4m3fn f8e5m2fnuz f8e4m3fnuz f8e4m3b11fnuz f4e2m1fn";

/// The names that callers may use for an element type, the default first.
fn outside_names(element: Scalar) -> Vec<String> {
    let integers = ["s", "u"].map(|sign| format!("{sign}{}", element.bits())).into_iter();
    match element {
        Scalar::I1 => vec!["pred".into()],
        Scalar::I8 => integers.chain(BYTE_TYPES.split(' ').map(String::from)).collect(),
        float if float.is_float() => vec![float.to_string()],
        _ => integers.collect(),
    }
}
