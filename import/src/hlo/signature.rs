//! The names of the entry computation's parameters, and the results that may replace them.

use ropt_ir::Result;

use super::ast::{Instruction, Program, Shape};
use crate::signature::{Donation, Parameter, Signature};
use crate::source::{Cursor, string_length};

pub fn of(program: &Program) -> Result<Signature> {
    let entry = &program.computations[program.entry];
    let (mut parameters, mut firsts) = (Vec::new(), Vec::new());
    for instruction in entry.parameters.iter().map(|&position| &entry.instructions[position]) {
        firsts.push((parameters.len(), &instruction.shape));
        let name = name(instruction).filter(|_| matches!(instruction.shape, Shape::Array(..)));
        let leaves = instruction.shape.leaves().into_iter();
        parameters.extend(leaves.map(|shape| Parameter {
            shape: shape.clone(),
            name: name.clone(),
            donation: Donation::None,
        }));
    }
    // `{ {0}: (1, {}, may-alias) }` and `{ (1, {}) }`
    for &(attribute, mut text) in &program.attributes {
        if matches!(attribute, "input_output_alias" | "buffer_donor") {
            text.expect("{")?;
            text.list("}", |text| {
                let mut donation = Some(Donation::ToAny);
                if attribute == "input_output_alias" {
                    donation = leaf(text, &entry.instructions[entry.root].shape)?.map(Donation::ToResult);
                    text.expect(":")?;
                }
                text.expect("(")?;
                let start = *text;
                let found = firsts.get(text.integer()? as usize);
                let &(first, shape) = found.ok_or_else(|| start.error("there is no such parameter"))?;
                text.expect(",")?;
                if let Some((leaf, donation)) = leaf(text, shape)?.zip(donation) {
                    parameters[first + leaf].donation = donation;
                }
                text.balanced(|_| false)?;
                text.expect(")")
            })?;
        }
    }
    Ok(Signature { name: "main".into(), parameters, result_names: Vec::new() })
}

/// Reads a path into a tuple, such as `{1, 0}`, and returns the position of that array among the leaves.
fn leaf(text: &mut Cursor, mut shape: &Shape) -> Result<Option<usize>> {
    let (start, mut position) = (*text, 0);
    text.expect("{")?;
    for step in text.list("}", Cursor::integer)? {
        let members = if let Shape::Tuple(members) = shape { &members[..] } else { &[] };
        shape = members.get(step as usize).ok_or_else(|| start.error("the shape has no such element"))?;
        position += members[..step as usize].iter().map(|member| member.leaves().len()).sum::<usize>();
    }
    Ok(matches!(shape, Shape::Array(..)).then_some(position))
}

/// The `op_name` of a parameter, or else its own name; but not one that a tool has made up, such as `Arg_0.1`.
fn name(parameter: &Instruction) -> Option<String> {
    let op_name = parameter.word("metadata").and_then(|metadata| {
        let quoted = metadata.split_once("op_name=")?.1;
        Some(quoted.get(1..string_length(quoted).filter(|_| quoted.starts_with('"'))? - 1)?.replace('\\', ""))
    });
    let own = parameter.name.rsplit_once('.').filter(|(_, number)| number.parse::<u64>().is_ok());
    let name =
        op_name.filter(|name| !name.contains('/')).unwrap_or(own.map_or(parameter.name, |(stem, _)| stem).into());
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit() || "_.[]".contains(c)).to_lowercase();
    let is_made_up =
        ["", "arg", "args", "param", "parameter", "xla_args"].contains(&&*stem) || stem == "p" && name != "p";
    (!is_made_up).then_some(name)
}
