//! What callers see of a program: its arrays, their roles, and the rules for their open sizes.

mod roles;
mod sizes;

use itertools::Itertools;
use ropt_ir::{Attr, Op, Size, SizeSymbol};

pub(crate) use self::roles::WEIGHT;
pub use self::sizes::{Condition, SizeRules, Solution};

const ATTRIBUTE: &str = "ropt.interface";

/// The program's arrays as callers see them, each written like `u8[2,3]`, or with an open size like `f32[n + 1,3]`. It
/// is stored on the module as `ropt.interface`, since lower levels no longer show it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Interface {
    /// The name that the function had.
    pub name: String,
    /// The arrays that the program reads.
    pub inputs: Vec<String>,
    /// The arrays that it writes.
    pub outputs: Vec<String>,
    /// The name of each input. It is empty if the source has none.
    pub names: Vec<String>,
    /// The positions of the inputs that are weights.
    pub weights: Vec<usize>,
    /// The state: each input that may be updated in place, with the output that then has its memory.
    pub aliases: Vec<(usize, usize)>,
    /// The bytes of each array that is computed once from the weights. The program's function takes these after its
    /// inputs.
    #[doc(hidden)]
    pub bound: Vec<i64>,
}

/// An entry of [`Interface::inputs`] or [`Interface::outputs`], taken apart.
#[doc(hidden)]
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ArrayType {
    /// As in HLO.
    pub element: String,
    pub shape: Vec<i64>,
}

impl ArrayType {
    fn parse(text: &str) -> Option<Self> {
        let (element, sizes) = text.strip_suffix(']')?.split_once('[')?;
        let array = Self { element: element.to_owned(), shape: Size::parse_list(sizes).ok()? };
        let count = array.shape.iter().try_fold(Size(1), |count, &size| count.checked_mul(size));
        count.map(|_| array)
    }

    pub fn bytes(&self) -> Size {
        let bits: u8 = self.element.trim_start_matches(char::is_alphabetic).parse().unwrap_or(8);
        Size::product(&self.shape) * i64::from(bits.div_ceil(8))
    }
}

impl std::fmt::Display for ArrayType {
    /// `{:#}` also prints what is known of each symbol.
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}[", self.element)?;
        self.shape.iter().map(|&size| Size(size)).format(",").fmt(f)?;
        f.write_str("]")
    }
}

impl Interface {
    /// The interface that `ropt-select-entry` recorded on the module that holds `op`.
    pub fn of(op: Op) -> Option<Self> {
        let attr = op.root().attr(ATTRIBUTE)?;
        let texts = |name: &str| {
            attr.get(name)?.as_array()?.iter().map(|text| text.as_str().map(str::to_owned)).collect::<Option<Vec<_>>>()
        };
        let numbers = |name: &str| attr.get(name).map_or(Some(Vec::new()), Attr::as_ints);
        let positions = |name: &str| Some(numbers(name)?.into_iter().map(|number| number as usize).collect_vec());
        let (inputs, outputs) = (texts("inputs")?, texts("outputs")?);
        let interface = Self {
            name: attr.get("name")?.as_str()?.to_owned(),
            names: texts("names").unwrap_or_else(|| vec![String::new(); inputs.len()]),
            weights: positions("weights")?,
            aliases: positions("aliases")?.into_iter().tuples().collect(),
            bound: numbers("bound")?,
            inputs,
            outputs,
        };
        interface.is_consistent().then_some(interface)
    }

    fn is_consistent(&self) -> bool {
        self.names.len() == self.inputs.len()
            && self.inputs.iter().chain(&self.outputs).all(|text| ArrayType::parse(text).is_some())
            && self.weights.iter().all(|&input| input < self.inputs.len())
            && self.aliases.iter().all(|&(input, output)| input < self.inputs.len() && output < self.outputs.len())
            && self.bound.iter().all(|bytes| (0..=8 * SizeSymbol::LIMIT).contains(bytes))
    }

    /// Records the interface on the module that holds `op`.
    pub(crate) fn store(&self, op: Op) {
        let texts = |list: &[String]| Attr::from_iter(list.iter().map(String::as_str));
        let mut entries = vec![
            ("name", self.name.as_str().into()),
            ("inputs", texts(&self.inputs)),
            ("outputs", texts(&self.outputs)),
        ];
        entries.extend(self.names.iter().any(|name| !name.is_empty()).then(|| ("names", texts(&self.names))));
        let weights = self.weights.iter().map(|&input| input as i64).collect();
        let aliases = self.aliases.iter().flat_map(|&(input, output)| [input as i64, output as i64]).collect();
        for (name, numbers) in [("weights", weights), ("aliases", aliases), ("bound", self.bound.clone())] {
            entries.extend((!numbers.is_empty()).then_some((name, Attr::I64Array(numbers))));
        }
        op.root().set_attr(ATTRIBUTE, Attr::dict(entries));
    }

    /// The size of each input, and then of each output. It may be an [open size](Size).
    pub fn bytes(&self) -> impl Iterator<Item = i64> {
        self.arrays().into_iter().map(|array| array.bytes().0)
    }

    /// The inputs, and then the outputs.
    #[doc(hidden)]
    pub fn arrays(&self) -> Vec<ArrayType> {
        self.inputs.iter().chain(&self.outputs).filter_map(|text| ArrayType::parse(text)).collect()
    }

    /// The symbols in the inputs' shapes, in order.
    #[doc(hidden)]
    pub fn symbols(&self) -> Vec<&'static SizeSymbol> {
        let sizes = self.arrays().into_iter().take(self.inputs.len()).flat_map(|array| array.shape);
        sizes.flat_map(|size| Size(size).symbols()).sorted().dedup().collect()
    }

    /// Whether any size is open.
    pub fn is_open(&self) -> bool {
        self.arrays().iter().any(|array| Size::any_open(&array.shape))
    }

    /// Whether calls read arrays that are computed once: from the caller's weights, or from those that the program stores.
    #[doc(hidden)]
    pub fn has_handle(&self) -> bool {
        !self.weights.is_empty() || !self.bound.is_empty()
    }

    /// How messages refer to an input.
    #[doc(hidden)]
    pub fn argument(&self, position: usize) -> String {
        match self.names[position].as_str() {
            "" => format!("argument {position}"),
            name => format!("argument {position} ({})", name.replace(char::is_control, " ")),
        }
    }

    /// Removes the record, so that the program can be selected again.
    pub(crate) fn forget(op: Op) {
        op.root().remove_attr(ATTRIBUTE);
    }
}
