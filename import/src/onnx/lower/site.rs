//! One node that is being built: its inputs, its attributes, and what is known of its inputs' elements.

use itertools::Itertools;
use ropt_dialects::linalg;
use ropt_ir::{Builder, Dense, Error, Result, Size};

use super::{Attributes, Datum, Importer, Scope};
use crate::onnx::fold::Known;
use crate::onnx::model::{Attribute, Graph, Node};
use crate::onnx::tensors::element_type;
use crate::ops::{Array, ArrayBuilder, Element, Kind, Level, MAX_RANK, distinct_dims, ensure, size_as};

#[derive(Clone, Copy)]
pub struct Site<'s, 'p, 'm> {
    pub(super) importer: &'s Importer<'p, 'm>,
    pub(super) scope: &'s Scope<'s, 'p, 'm>,
    pub node: &'p Node,
    pub ops: ArrayBuilder<'p, 'm>,
    pub(super) inputs: &'s [Datum<'m>],
    pub attributes: &'s Attributes<'p>,
}

/// A number from the model that is safe to do arithmetic on.
fn moderate(number: i64) -> Result<i64> {
    Size::checked(number).map(|size| size.0).ok_or_else(|| Error::new(format!("the number {number} is too large")))
}

/// An axis of an array of the given rank, which counts from the end if it is negative.
pub fn axis_in(axis: i64, rank: usize) -> Result<usize> {
    let is_inside = (-(rank as i64)..rank as i64).contains(&axis);
    ensure(is_inside, format!("an array of rank {rank} has no axis {}", Size(axis)))?;
    Ok(axis.rem_euclid(rank as i64) as usize)
}

pub fn axes_in(axes: &[i64], rank: usize) -> Result<Vec<usize>> {
    let axes: Vec<i64> = axes.iter().map(|&axis| axis_in(axis, rank).map(|axis| axis as i64)).try_collect()?;
    distinct_dims("the axes", &axes, rank)
}

/// The dimensions of an array that must have this rank.
pub fn dims_of<const RANK: usize>(array: Array) -> Result<[i64; RANK]> {
    array.dims().try_into().map_err(|_| Error::new(format!("an array of rank {RANK} is needed, not {}", array.shape())))
}

impl<'p, 'm> Site<'_, 'p, 'm> {
    pub fn op(&self) -> &'p str {
        &self.node.op
    }

    /// The same node, for building inside a loop or a branch.
    pub fn at(&self, b: Builder<'m>) -> Self {
        Self { ops: ArrayBuilder::new(b, self.importer.constraints), ..*self }
    }

    /// Whether the model names this output.
    pub fn wants(&self, output: usize) -> bool {
        self.node.outputs.get(output).is_some_and(|name| !name.is_empty())
    }

    pub fn input(&self, position: usize) -> Result<Array<'m>> {
        let tensor = self.inputs.get(position).unwrap_or(&Datum::Absent).tensor();
        tensor.map_err(|error| crate::onnx::within(&format!("input {position}"), error))
    }

    pub fn optional(&self, position: usize) -> Result<Option<Array<'m>>> {
        match self.inputs.get(position) {
            None | Some(Datum::Absent) => Ok(None),
            _ => self.input(position).map(Some),
        }
    }

    /// The first inputs.
    pub fn first<const N: usize>(&self) -> Result<[Array<'m>; N]> {
        Ok((0..N).map(|position| self.input(position)).collect::<Result<Vec<_>>>()?[..]
            .try_into()
            .expect("there are N"))
    }

    /// All inputs, of which there is at least one.
    pub fn all(&self) -> Result<Vec<Array<'m>>> {
        (0..self.inputs.len().max(1)).map(|position| self.input(position)).collect()
    }

    pub fn attribute(&self, name: &str) -> Option<&'p Attribute> {
        self.attributes.iter().find(|(own, _)| *own == name).map(|(_, value)| *value)
    }

    /// An attribute that `read` accepts, or else the default if there is one.
    fn typed<T>(&self, name: &str, default: Option<T>, read: impl Fn(&'p Attribute) -> Option<T>) -> Result<T> {
        match self.attribute(name) {
            Some(value) => read(value).ok_or_else(|| Error::new(format!("the attribute '{name}' has the wrong type"))),
            None => default.ok_or_else(|| Error::new(format!("the attribute '{name}' is missing"))),
        }
    }

    pub fn int(&self, name: &str, default: impl Into<Option<i64>>) -> Result<i64> {
        moderate(self.typed(name, default.into(), |it| if let Attribute::Int(it) = it { Some(*it) } else { None })?)
    }

    pub fn flag(&self, name: &str, default: bool) -> Result<bool> {
        Ok(self.int(name, i64::from(default))? != 0)
    }

    pub fn float(&self, name: &str, default: f32) -> Result<f64> {
        self.typed(name, Some(default), |it| if let Attribute::Float(it) = it { Some(*it) } else { None })
            .map(f64::from)
    }

    pub fn text(&self, name: &str, default: Option<&'p str>) -> Result<&'p str> {
        self.typed(name, default, |it| if let Attribute::Text(it) = it { Some(it.as_str()) } else { None })
    }

    /// A text that is one of `choices`. The first of those is the default.
    pub fn choice(&self, name: &str, choices: &[&'static str]) -> Result<&'static str> {
        let text = self.text(name, Some(choices[0]))?;
        let unknown = || Error::new(format!("{name} = {text:?} is not supported"));
        choices.iter().copied().find(|&choice| choice == text).ok_or_else(unknown)
    }

    /// A list of integers, which is empty if it is left out.
    pub fn ints(&self, name: &str) -> Result<Vec<i64>> {
        self.raw_ints(name)?.iter().copied().map(moderate).collect()
    }

    fn raw_ints(&self, name: &str) -> Result<&'p [i64]> {
        self.typed(name, Some(&[]), |it| if let Attribute::Ints(it) = it { Some(&it[..]) } else { None })
    }

    pub fn floats(&self, name: &str) -> Result<&'p [f32]> {
        self.typed(name, Some(&[]), |it| if let Attribute::Floats(it) = it { Some(&it[..]) } else { None })
    }

    pub fn texts(&self, name: &str) -> Result<&'p [String]> {
        self.typed(name, Some(&[]), |it| if let Attribute::Texts(it) = it { Some(&it[..]) } else { None })
    }

    pub fn graph(&self, name: &str) -> Result<&'p Graph> {
        self.typed(name, None, |it| if let Attribute::Graph(it) = it { Some(it) } else { None })
    }

    /// Builds a graph that may use this node's names.
    pub(super) fn run(&self, graph: &'p Graph, inputs: &[Datum<'m>]) -> Result<Vec<Datum<'m>>> {
        self.importer.graph(self.ops.b, graph, inputs, Some(self.scope), self.scope.attributes)
    }

    /// The `axis` attribute.
    pub fn axis(&self, default: impl Into<Option<i64>>, rank: usize) -> Result<usize> {
        axis_in(self.int("axis", default)?, rank)
    }

    /// An element type, which is `default` if the attribute is left out or 0.
    pub fn element(&self, name: &str, default: Element) -> Result<Element> {
        Some(self.int(name, 0)?).filter(|&number| number != 0).map_or(Ok(default), element_type)
    }

    /// The elements of a small array, if they follow from constants and sizes.
    pub fn known(&self, array: Array<'m>) -> Option<Vec<Known>> {
        self.importer.folder.borrow_mut().elements(array.value)
    }

    /// The elements of an array of integers, if they are known. They may be open, and of any magnitude.
    pub fn known_sizes(&self, array: Array<'m>) -> Option<Vec<Size>> {
        let size = |known: Known| match (array.element.kind, known) {
            (Kind::Unsigned, Known::Number(number)) => i64::try_from(number.bits()).ok().map(Size),
            (Kind::Signed | Kind::Unsigned | Kind::Pred, _) => {
                Some(self.importer.constraints.borrow().resolve(known.size()?))
            }
            _ => None,
        };
        self.known(array)?.into_iter().map(size).collect()
    }

    /// The value of an array of one element, if that is a constant.
    pub fn known_number(&self, array: Array<'m>) -> Option<f64> {
        let number = self.known(array)?.into_iter().exactly_one().ok()?.number()?;
        match array.element.kind {
            Kind::Float => Some(number.to_f64()),
            _ => Some(self.known_sizes(array)?[0].0 as f64),
        }
    }

    pub fn depends_on_data(position: usize) -> Error {
        Error::new(format!("input {position} gives a size or an axis, so it must follow from constants and shapes"))
    }

    /// An input that holds sizes of any magnitude. In old opsets it is the attribute `name`. Left out, it is empty.
    pub fn unbounded_sizes(&self, position: usize, name: &str) -> Result<Vec<Size>> {
        match self.optional(position)? {
            Some(array) => self.known_sizes(array).ok_or_else(|| Self::depends_on_data(position)),
            None => Ok(self.raw_ints(name)?.iter().map(|&number| Size(number.max(-(1 << 62)))).collect()),
        }
    }

    /// [`Site::unbounded_sizes`] for sizes that arithmetic is done on.
    pub fn sizes(&self, position: usize, name: &str) -> Result<Vec<i64>> {
        let checked = |size: Size| if size.is_open() { Ok(size.0) } else { moderate(size.0) };
        self.unbounded_sizes(position, name)?.into_iter().map(checked).collect()
    }

    /// An input that holds one size.
    pub fn size(&self, position: usize) -> Result<i64> {
        self.input(position)?;
        let sizes = self.sizes(position, "")?;
        sizes.into_iter().exactly_one().map_err(|_| Error::new(format!("input {position} must be one number")))
    }

    /// An input that holds a shape.
    pub fn shape(&self, position: usize) -> Result<Vec<i64>> {
        self.input(position)?;
        let dims = self.sizes(position, "")?;
        ensure(dims.len() <= MAX_RANK, format!("an array may have at most {MAX_RANK} dimensions")).map(|()| dims)
    }

    /// An array of sizes, one after the other in the shape `dims`.
    pub fn list(&self, sizes: &[i64], dims: &[i64], element: Element) -> Result<Array<'m>> {
        let one = |&size: &i64| {
            Array::new(linalg::fill(self.ops.b, size_as(self.ops.b, size, element.scalar).value(), &[1]), element)
        };
        match sizes {
            [] => Ok(self.ops.empty(dims, element)),
            _ => self.ops.reshape(self.ops.concatenate(&sizes.iter().map(one).collect_vec(), 0)?, dims),
        }
    }

    /// An output in its simplest form: a constant, or a list of sizes, if its elements are known.
    pub(super) fn folded(&self, output: Datum<'m>) -> Datum<'m> {
        let Datum::Tensor(array) = output else { return output };
        let simplest = || {
            // linalg does not define loops of zero iterations, and an empty result needs no computation.
            if array.dims().contains(&0) {
                return Some(self.ops.empty(&array.dims(), array.element));
            }
            let known = self.known(array)?;
            array.value.producer().filter(|op| op.name() != "arith.constant")?;
            if let Some(numbers) = known.iter().map(|it| it.number()).collect::<Option<Vec<_>>>() {
                return Some(self.ops.constant(
                    &array.shape(),
                    &Dense::new(array.element.scalar, numbers),
                    Level::Tensors,
                ));
            }
            let sizes = known.iter().map(|it| Some(it.size()?.checked_add(0)?.0)).collect::<Option<Vec<_>>>()?;
            self.list(Some(&sizes).filter(|sizes| sizes.len() <= MAX_RANK)?, &array.dims(), array.element).ok()
        };
        let array = simplest().unwrap_or(array);
        self.known(array);
        Datum::Tensor(array)
    }
}
