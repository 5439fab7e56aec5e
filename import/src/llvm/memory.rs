//! Points-to analysis: which buffers each pointer may point into. It also infers each buffer's element type from the
//! accesses.
//!
//! The analysis is flow-insensitive and inclusion-based (Andersen's), without pointers in memory. So `c ? a + 1 : b`
//! may point into `a` or `b`. Arrays are assumed not to overlap, as ropt's C interface requires.

use std::collections::BTreeSet;

use indexmap::IndexMap;
use itertools::Itertools;
use ropt_dialects::arith::ScalarOp;
use ropt_ir::{Dense, Error, Result, Scalar};

use super::arguments::{Flow, MAX_BYTES};
use super::convention::{ARRAY, Driver, Role};
use super::program::{Definition, Function, Id, Kind, Object};

/// Stands for the null pointer among the buffers that a pointer may point into.
pub(super) const NULL: usize = usize::MAX;

/// An array of one element type.
#[derive(Clone)]
pub(super) struct Buffer {
    /// How errors name it.
    pub name: String,
    pub home: Home,
    pub element: Scalar,
    /// The element type as callers write it.
    pub outside: Option<String>,
    pub dims: Vec<i64>,
    /// Whether the dimensions were declared. If not, there is one.
    pub has_shape: bool,
    /// The unit of an offset into it, in bytes: one element if all offsets are whole elements, and otherwise one byte.
    pub unit: i64,
    pub is_written: bool,
}

#[derive(Clone, PartialEq)]
pub(super) enum Home {
    /// An input or an output.
    Shared(Flow),
    /// Memory of the function or of one work-item, which starts undefined.
    Private,
    /// Memory of a work-group.
    Local,
    /// A global variable, with its initial contents.
    Global(Dense),
}

impl Buffer {
    pub fn length(&self) -> i64 {
        self.dims.iter().product()
    }

    pub fn is_input(&self) -> bool {
        matches!(self.home, Home::Shared(Flow::In | Flow::InOut))
    }

    pub fn is_output(&self) -> bool {
        matches!(self.home, Home::Shared(flow) if flow != Flow::In)
    }
}

pub(super) struct Memory {
    /// First the driver's arrays, and then the function's own.
    pub buffers: Vec<Buffer>,
    /// For each value, the buffers that it may point into.
    pub targets: Vec<BTreeSet<usize>>,
}

/// A load, a store, or one side of a copy.
struct Access {
    pointer: Id,
    /// The type that is accessed; none for bytes that are only copied.
    element: Option<Scalar>,
    /// Each access starts at a multiple of this many bytes.
    align: i64,
    reads: bool,
    writes: bool,
}

/// The size of the memory that a call allocates, as a value.
pub(super) fn allocation(value: &Definition, driver: &Driver) -> Option<Id> {
    match (&value.kind, &value.operands[..]) {
        (Kind::Call { name, .. }, &[size]) if name == "malloc" => Some(size),
        (Kind::Call { name, .. }, &[_, size]) if name == "aligned_alloc" || name == "halide_malloc" => Some(size),
        (Kind::Call { returns_new_memory: true, .. }, &[_, size]) if driver.is_halide => Some(size),
        _ => None,
    }
}

fn integer(function: &Function, id: Id) -> Option<i64> {
    if let Kind::Constant(value) = &function.values[id].kind { Some(value.get(0).signed()) } else { None }
}

impl Memory {
    pub fn of(function: &Function, driver: &Driver) -> Result<Self> {
        let (mut own, mut targets) = (IndexMap::new(), vec![BTreeSet::new(); function.values.len()]);
        for (id, value) in function.values.iter().enumerate() {
            let given = |object: &Object| object.name.as_ref()?.strip_prefix(ARRAY)?.parse().ok();
            targets[id].extend(match &value.kind {
                Kind::Null => Some(NULL),
                Kind::Object(object) if given(object).is_some_and(|array| array < driver.arrays.len()) => given(object),
                Kind::Object(_) => Some(driver.arrays.len() + own.insert_full(id, None).0),
                _ => allocation(value, driver).map(|size| driver.arrays.len() + own.insert_full(id, Some(size)).0),
            });
        }
        propagate(function, &mut targets);
        let (accesses, mut buffers) = (accesses(function), Vec::new());
        let of =
            |buffer: usize| accesses.iter().filter(|access| targets[access.pointer].contains(&buffer)).collect_vec();
        for array in &driver.arrays {
            let accesses = of(buffers.len());
            let (reads, writes) =
                (accesses.iter().any(|access| access.reads), accesses.iter().any(|access| access.writes));
            let home = match array.role {
                Role::Shared(flow) => Home::Shared(flow.unwrap_or(Flow::of(reads, writes))),
                Role::Scratch => Home::Private,
                Role::Local => Home::Local,
            };
            let mut buffer = untyped(array.name.clone(), home, array.bytes, &[], &accesses)?;
            if let Some(shape) = &array.shape {
                (buffer.element, buffer.outside) = (shape.element, Some(shape.name.clone()));
                (buffer.dims, buffer.has_shape) = (shape.dims.clone(), true);
            }
            buffers.push(buffer);
        }
        for (&id, size) in &own {
            let accesses = of(buffers.len());
            buffers.push(match (&function.values[id].kind, size) {
                (Kind::Object(object), _) => variable(object, driver, &accesses)?,
                (_, size) => {
                    let bytes = size.and_then(|size| integer(function, size));
                    let bytes = bytes.ok_or_else(|| Error::new("the size of an allocation depends on the inputs"))?;
                    untyped("an allocation".into(), Home::Private, bytes, &[], &accesses)?
                }
            });
        }
        for (position, buffer) in buffers.iter_mut().enumerate() {
            check(buffer, &of(position))?;
            let size = buffer.element.bytes();
            let mut pointers = function.values.iter().zip(&targets).filter(|(_, targets)| targets.contains(&position));
            let is_whole = pointers.all(|(value, targets)| match &value.kind {
                _ if targets.len() > 1 => false,
                Kind::Address { scales, offset } => scales.iter().chain([offset]).all(|bytes| bytes % size == 0),
                _ => true,
            });
            buffer.unit = if is_whole { size } else { 1 };
        }
        Ok(Self { buffers, targets })
    }
}

fn propagate(function: &Function, targets: &mut [BTreeSet<usize>]) {
    let derived = function.values.iter().enumerate().filter(|(_, value)| {
        value.ty.is_pointer()
            && matches!(value.kind, Kind::Address { .. } | Kind::Phi(_) | Kind::Scalar(ScalarOp::Select))
    });
    let (derived, mut changed) = (derived.collect_vec(), true);
    while std::mem::take(&mut changed) {
        for &(id, value) in &derived {
            let all: BTreeSet<usize> = value.operands.iter().flat_map(|&operand| &targets[operand]).copied().collect();
            changed |= all != targets[id];
            targets[id] = all;
        }
    }
}

/// For each integer, and each pointer's offset, how many of its lowest bits are known to be zero.
fn trailing_zeros(function: &Function) -> Vec<u32> {
    const ENOUGH: u32 = 3;
    let (mut zeros, mut changed) = (vec![ENOUGH; function.values.len()], true);
    while std::mem::take(&mut changed) {
        for (id, Definition { ty, kind, operands }) in function.values.iter().enumerate() {
            let each = || operands.iter().map(|&operand| zeros[operand]);
            let found = match kind {
                Kind::Constant(value) => value.get(0).bits().trailing_zeros(),
                Kind::Address { scales, offset } => {
                    let terms =
                        each().zip([1].iter().chain(scales)).map(|(zeros, scale)| zeros + scale.trailing_zeros());
                    terms.fold(offset.trailing_zeros(), u32::min)
                }
                Kind::Phi(_) | Kind::Resize { .. } | Kind::Scalar(ScalarOp::AddI | ScalarOp::SubI) => {
                    each().min().unwrap_or(0)
                }
                Kind::Scalar(ScalarOp::Select) => each().skip(1).min().unwrap_or(0),
                Kind::Scalar(ScalarOp::AndI) => each().max().unwrap_or(0),
                Kind::Scalar(ScalarOp::MulI) => each().sum(),
                Kind::Scalar(ScalarOp::ShLI) => {
                    zeros[operands[0]] + integer(function, operands[1]).unwrap_or(0).clamp(0, 64) as u32
                }
                _ if ty.is_pointer() => ENOUGH,
                _ => 0,
            };
            changed |= found < zeros[id];
            zeros[id] = zeros[id].min(found);
        }
    }
    zeros
}

fn accesses(function: &Function) -> Vec<Access> {
    let (zeros, mut accesses) = (trailing_zeros(function), Vec::new());
    let element = |value: &Definition| value.ty.number().and_then(|ty| ty.element());
    for value @ Definition { kind, operands, .. } in &function.values {
        let mut add = |pointer: Id, element: Option<Scalar>, declared: i64, (reads, writes)| {
            let start = declared.max(1 << zeros[pointer]);
            let align = if element.is_some() { start } else { start.min(1 << zeros[operands[2]]) };
            accesses.push(Access { pointer, element, align, reads, writes });
        };
        match *kind {
            Kind::Load { align } if !value.ty.is_pointer() => add(operands[0], element(value), align, (true, false)),
            Kind::Store { align } if !function.values[operands[1]].ty.is_pointer() => {
                add(operands[0], element(&function.values[operands[1]]), align, (false, true));
            }
            Kind::Atomic(_) => add(operands[0], element(value).or(Some(Scalar::I64)), 8, (true, true)),
            Kind::Fill { align } => add(operands[0], None, align, (false, true)),
            Kind::Copy { align } => {
                add(operands[0], None, align, (false, true));
                add(operands[1], None, align, (true, false));
            }
            _ => {}
        }
    }
    accesses
}

/// A buffer without a declared type. Its elements are as wide as every access allows, and are floats if any access is.
fn untyped(name: String, home: Home, bytes: i64, dims: &[i64], accesses: &[&Access]) -> Result<Buffer> {
    if !(0..=MAX_BYTES).contains(&bytes) {
        return Err(Error::new(format!("{name} must have less than 2 GiB")));
    }
    let types = || accesses.iter().filter_map(|access| access.element);
    let size = accesses.iter().map(|access| access.align).fold(types().map(Scalar::bytes).min().unwrap_or(1), i64::min);
    let float = types().find(|ty| ty.is_float() && ty.bytes() == size);
    let element = float.or(Scalar::integer(8 * size as u32)).expect("the size is a power of two up to 8");
    let length = (bytes / size).max(1);
    let has_shape = !dims.is_empty() && dims.iter().copied().try_fold(1, i64::checked_mul) == Some(length);
    let dims = if has_shape { dims.to_vec() } else { vec![length] };
    let is_written = accesses.iter().any(|access| access.writes);
    Ok(Buffer { name, home, element, outside: None, dims, has_shape, unit: 1, is_written })
}

fn variable(object: &Object, driver: &Driver, accesses: &[&Access]) -> Result<Buffer> {
    let name = object.name.as_ref().map_or("a local variable".into(), |name| format!("@{name}"));
    if !object.is_own {
        return Err(Error::new(format!("the global variable {name} may be changed elsewhere; make it an argument")));
    }
    let is_local = driver.grid.is_some() && object.name.is_some() && object.contents.is_none();
    let mut buffer =
        untyped(name, if is_local { Home::Local } else { Home::Private }, object.bytes, &object.dims, accesses)?;
    if let Some(mut contents) = object.contents.clone() {
        contents.resize((buffer.length() * buffer.element.bytes()) as usize, 0);
        buffer.home = Home::Global(Dense::from_bytes(buffer.element, &contents));
    }
    Ok(buffer)
}

fn check(buffer: &Buffer, accesses: &[&Access]) -> Result<()> {
    let (Buffer { name, element, .. }, size) = (buffer, buffer.element.bytes());
    if accesses.iter().any(|access| access.align < size || access.element.is_some_and(|ty| ty.bytes() < size)) {
        return Err(Error::new(format!("{name} has elements of {size} bytes, but is accessed in smaller pieces")));
    }
    // Compilers copy floats as integers, so only a float of another type shows a mistake.
    let floats = accesses.iter().filter_map(|access| access.element).filter(|ty| ty.is_float()).collect_vec();
    if buffer.outside.is_some() && element.is_float() && !floats.is_empty() && !floats.contains(element) {
        return Err(Error::new(format!("{name} is given as {element}, but is accessed as {}", floats[0])));
    }
    if buffer.is_written && buffer.home == Home::Shared(Flow::In) {
        return Err(Error::new(format!("{name} is written, but is declared to be only read")));
    }
    Ok(())
}
