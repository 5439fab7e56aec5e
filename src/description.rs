//! The runtime's description of a compiled program, from the interface that the passes recorded.

use itertools::Itertools;
use ropt_ir::{Op, Result, Size, SizeSymbol};
use ropt_passes::{ArrayType, Interface, SizeRules};
use ropt_runtime::{Description, OpenSize, Parameter, Shape, ShapeRules};

pub(crate) fn describe(root: Op, interface: &Interface) -> Result<Description> {
    let parameter = |array: &ArrayType| {
        let scalar: Shape = format!("{}[]", array.element).parse().map_err(|error| root.error(error))?;
        Ok(Parameter::new(scalar.element, array.shape.iter().map(|&size| Size(size).to_string()).collect()))
    };
    let mut inputs = interface.arrays();
    let outputs = inputs.split_off(interface.inputs.len());
    let parameters = |arrays: &[ArrayType]| arrays.iter().map(parameter).collect::<Result<_>>();
    let mut description = Description::new(parameters(&inputs)?, parameters(&outputs)?);
    for (position, input) in description.inputs.iter_mut().enumerate() {
        input.name = Some(interface.names[position].clone()).filter(|name| !name.is_empty());
        input.is_weight = interface.weights.contains(&position);
        input.updated_by = interface.aliases.iter().find(|(input, _)| *input == position).map(|(_, output)| *output);
    }
    if !interface.weights.is_empty() {
        description.bound_bytes = ropt_lowering::bound_bytes(interface) as usize;
    }
    if !interface.is_open() {
        return Ok(description);
    }
    let (symbols, rules) = (interface.symbols(), SizeRules::of(root, interface)?);
    let sizes = symbols.iter().map(|symbol| {
        let numbers = [symbol.min, symbol.max, symbol.typical_value()].map(|number| number as usize);
        OpenSize::new(&symbol.name, numbers, symbol.typical.is_none())
    });
    Ok(description.with_sizes(sizes.collect(), OpenShapes { symbols, rules, inputs, outputs }))
}

struct OpenShapes {
    symbols: Vec<&'static SizeSymbol>,
    rules: SizeRules,
    inputs: Vec<ArrayType>,
    outputs: Vec<ArrayType>,
}

fn dimensions(arrays: &[ArrayType], value: impl Fn(Size) -> Option<i64>) -> Option<Vec<Vec<usize>>> {
    arrays.iter().map(|array| array.shape.iter().map(|&size| value(Size(size))?.try_into().ok()).collect()).collect()
}

impl ShapeRules for OpenShapes {
    fn inputs(&self, values: &[usize]) -> Option<Vec<Vec<usize>>> {
        let values: Vec<i64> = values.iter().map(|&value| value.try_into()).try_collect().ok()?;
        let position = |symbol: &SizeSymbol| self.symbols.iter().position(|&known| known == symbol);
        dimensions(&self.inputs, |size| size.evaluate(&|symbol| values[position(symbol).expect("it is an input's")]))
    }

    fn outputs(&self, inputs: &[Vec<i64>]) -> Result<Vec<Vec<usize>>, String> {
        let values = self.rules.apply(inputs)?;
        dimensions(&self.outputs, |size| self.rules.evaluate(size, &values)).ok_or("a result's size overflows".into())
    }
}
