//! Calling conventions. Each writes a driver in LLVM IR that calls the function with a global variable for each array
//! and a constant for each other argument. Once LLVM has inlined the call, all conventions look the same.

mod halide;
mod opencl;
mod xla;

use itertools::Itertools;
use ropt_ir::{Error, Number, Result, Scalar, Type};

pub(super) use self::opencl::{BLOCK_ID, Grid, THREAD_ID, demangle};
use super::arguments::{Binding, Call, Flow, Shape};
use super::program::{Outline, Parameter, Ty};
use super::read::{DRIVER, KERNEL};

/// The prefix of a driver's globals. The number after it is the array's position.
pub(super) const ARRAY: &str = "ropt.array.";

/// Memory that the function is given.
pub(super) struct Array {
    /// How errors name it.
    pub name: String,
    pub bytes: i64,
    /// If it is unknown, it is taken from the accesses.
    pub shape: Option<Shape>,
    pub role: Role,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    /// An input or an output. If the flow is unknown, it is taken from the accesses.
    Shared(Option<Flow>),
    Scratch,
    Local,
}

#[derive(Default)]
pub(super) struct Driver {
    /// Inputs and outputs are each in this order.
    pub arrays: Vec<Array>,
    pub grid: Option<Grid>,
    /// Whether memory comes from functions like `halide_malloc`, whose first argument is a context.
    pub is_halide: bool,
    globals: Vec<String>,
    loads: Vec<String>,
}

/// The driver for a call of `entry`, and its text.
pub(super) fn bind(entry: &Outline, all: &[Outline], call: &Call) -> Result<(Driver, String)> {
    let mut driver = Driver::default();
    let mut types = entry.parameters.iter().map(|parameter| &parameter.ty).chain([&entry.result]);
    if let Some(ty) = types.find(|ty| matches!(ty, Ty::Other(_))) {
        return Err(Error::new(format!("a function that takes or gives {ty} cannot be imported")));
    }
    if entry.is_kernel {
        let grid = Grid::new(entry, all, call)?;
        driver.globals.extend(grid.definitions(all));
        driver.grid = Some(grid);
    } else if !call.global_size.is_empty() || !call.local_size.is_empty() {
        return Err(Error::new(format!("@{} is not an OpenCL kernel, so it has no global or local size", entry.name)));
    }
    let arguments = if xla::is_used_by(entry) && call.arguments.is_empty() {
        xla::bind(&mut driver, entry)?
    } else if call.arguments.len() == entry.parameters.len() {
        let pairs = entry.parameters.iter().zip(&call.arguments).enumerate();
        pairs
            .map(|(position, (parameter, argument))| driver.argument(position, parameter, &argument.0))
            .try_collect()?
    } else {
        let (wanted, given) = (entry.parameters.len(), call.arguments.len());
        let error = format!("@{} takes {wanted} argument(s), not {given}; give each with --shape or --arg", entry.name);
        return Err(
            Error::new(error).with_note(format!("it takes {}", entry.parameters.iter().map(describe).join(", ")))
        );
    };
    let text = driver.finish(entry, &arguments);
    Ok((driver, text))
}

fn describe(parameter: &Parameter) -> String {
    let kind = match &parameter.ty {
        Ty::Pointer(_) if parameter.is_local => "local memory".into(),
        Ty::Pointer(_) => "array".into(),
        ty => ty.to_string(),
    };
    format!("{kind} {}", parameter.name).trim_end().into()
}

impl Driver {
    /// Adds an array, and gives its address as an operand.
    fn array(&mut self, array: Array, space: u32) -> String {
        let name = format!("@{ARRAY}{}", self.arrays.len());
        // With no size, LLVM cannot take advantage of an access outside the array, which is then found and reported.
        self.globals.push(format!("{name} = external addrspace({space}) global [0 x i8], align 1"));
        self.arrays.push(array);
        format!("{} {name}", Ty::Pointer(space))
    }

    fn shared(&mut self, name: String, shape: &Shape, flow: Option<Flow>, space: u32) -> String {
        self.array(Array { name, bytes: shape.bytes(), shape: Some(shape.clone()), role: Role::Shared(flow) }, space)
    }

    /// Adds a constant struct, and gives its address as an operand.
    fn record(&mut self, types: &[String], fields: &[String]) -> String {
        let name = format!("@ropt.record.{}", self.globals.len());
        self.globals.push(format!("{name} = private constant {{ {} }} {{ {} }}", types.join(", "), fields.join(", ")));
        format!("ptr {name}")
    }

    fn argument(&mut self, position: usize, parameter: &Parameter, binding: &Binding) -> Result<String> {
        let name = format!("argument {position}");
        let wrong = |wanted: &str| Error::new(format!("{name} ({}) must be given as {wanted}", describe(parameter)));
        match (&parameter.ty, binding) {
            (&Ty::Pointer(space), &Binding::Local(bytes)) if parameter.is_local => {
                Ok(self.array(Array { name, bytes, shape: None, role: Role::Local }, space))
            }
            (Ty::Pointer(_), _) if parameter.is_local => Err(wrong("local:BYTES")),
            (Ty::Pointer(0), Binding::Array(shape, flow)) if halide::is_descriptor(parameter) => {
                halide::bind(self, name, shape, *flow)
            }
            (&Ty::Pointer(space), Binding::Array(shape, flow)) => {
                let flow = flow.unwrap_or(Flow::of(parameter.is_read, parameter.is_written));
                Ok(self.shared(name, shape, Some(flow), space))
            }
            (Ty::Number(ty), Binding::Constant(text)) => {
                let lanes = constant(ty, text).ok_or_else(|| wrong(&format!("a value of that type, not '{text}'")))?;
                Ok(format!("{} {lanes}", parameter.ty))
            }
            (Ty::Number(ty), Binding::Array(shape, None))
                if ty.element() == Some(shape.element) && ty.shape() == shape.dims =>
            {
                let (address, ty) = (self.shared(name, shape, Some(Flow::In), 0), &parameter.ty);
                self.loads.push(format!("%a{position} = load {ty}, {address}, align {}", shape.element.bytes()));
                Ok(format!("{ty} %a{position}"))
            }
            (Ty::Number(_), _) => Err(wrong("a number, or as an input of that type such as f32[]")),
            _ => Err(wrong("a shape such as f32[2,3]")),
        }
    }

    /// A function's result is its last output. Halide's is only a status.
    fn finish(&mut self, entry: &Outline, arguments: &[String]) -> String {
        let (result, types) = (&entry.result, entry.parameters.iter().map(|parameter| &parameter.ty).join(", "));
        let mut call = format!("call {result} @{KERNEL}({})", arguments.join(", "));
        if let Some(ty) = result.number().filter(|_| !self.is_halide) {
            let element = ty.element().expect("a number has elements");
            let (name, stored, widen) = match element {
                Scalar::I1 => ("pred".into(), Ty::Number(ty.with_element(Scalar::I8)), "zext"),
                _ => (element.to_string().replace('i', "s"), result.clone(), "bitcast"),
            };
            let shape = Shape::new(&name, ty.shape().to_vec()).expect("every number has a shape");
            let address = self.shared("the result".into(), &shape, Some(Flow::Out), 0);
            call = format!("%r = {call}\n%s = {widen} {result} %r to {stored}\nstore {stored} %s, {address}");
        }
        let (globals, loads) = (self.globals.join("\n"), self.loads.join("\n"));
        format!(
            "{globals}\ndeclare {result} @{KERNEL}({types})\ndefine void @{DRIVER}() {{\n{loads}\n{call}\nret void\n}}"
        )
    }
}

/// A constant in LLVM's syntax, from its lanes with commas between them.
fn constant(ty: &Type, text: &str) -> Option<String> {
    let element = ty.element()?;
    let lane = |text: &str| {
        if element.is_float() {
            // LLVM writes every float as the bits of a double.
            return Some(format!("0x{:016X}", Number::float(element, text.trim().parse().ok()?).to_f64().to_bits()));
        }
        let value: i128 = text.trim().parse().ok()?;
        let fits = (-1 << (element.bits() - 1)..1 << element.bits()).contains(&value);
        fits.then(|| Number::from_bits(element, value as u64).signed().to_string())
    };
    let mut lanes = text.split(',').map(lane).collect::<Option<Vec<_>>>()?;
    match ty {
        _ if lanes.len() as i64 != ty.element_count() => None,
        Type::Scalar(_) => lanes.pop(),
        _ => {
            Some(format!("<{}>", lanes.iter().map(|lane| format!("{} {lane}", Ty::Number(element.into()))).join(", ")))
        }
    }
}
