//! The file of schedules, in TOML. Each entry names a kernel by its stable hash.
//!
//! ```toml
//! processor = "skylake-avx512"
//! threads = 2
//!
//! [kernel.5f0c1d6e0b7a4c39a1e2f3d4c5b6a798]
//! sizes = [48, 256]
//! nests = [{ vector = 1, lanes = 16, unroll = [6, 4, 1], pack = [1] }]
//! ```
//!
//! The keys of an entry are those of the attributes `ropt.tiling` and `ropt.schedule`. So this module only converts
//! between TOML and attributes, and the scheduler checks them as it checks edited IR.

use std::collections::BTreeMap;
use std::fmt::Display;

use itertools::Itertools;
use ropt_ir::{Attr, Location, Op, Result, Scalar};
use ropt_passes::tuning::ScheduleEntry;
use ropt_passes::{Target, Weights};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

const FINGERPRINT_DIGITS: usize = 32;

type Value<'t> = Spanned<DeValue<'t>>;

/// What a set of schedules was measured on.
pub(super) struct Machine {
    pub processor: String,
    pub threads: i64,
    pub weights: Weights,
}

impl Machine {
    /// The one that a module is compiled for.
    pub fn of(root: Op) -> Result<Self> {
        let Target { threads, weights, .. } = Target::of(root)?;
        Ok(Self { processor: ropt_lowering::Machine::of(root)?.processor().into(), threads, weights })
    }

    /// The first lines of a file.
    pub fn to_toml(&self) -> String {
        format!("processor = {}\nthreads = {}\n", toml::Value::from(&*self.processor), self.threads)
    }
}

#[derive(Default)]
pub(super) struct ScheduleFile {
    pub processor: Option<(String, Location)>,
    pub threads: Option<(i64, Location)>,
    /// By fingerprint.
    pub entries: BTreeMap<String, ScheduleEntry>,
}

impl ScheduleFile {
    pub fn parse(name: &str, bytes: &[u8]) -> Result<Self> {
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        let text = std::str::from_utf8(bytes)
            .map_err(|error| Location::in_text(name, bytes, error.valid_up_to()).error("this is not UTF-8 text"))?;
        let reader = Reader { name, text };
        let table = DeTable::parse(text).map_err(|error| {
            let location = reader.at(error.span().map_or(0, |span| span.start));
            location.error(format!("this is not TOML: {}", error.message()))
        })?;
        let mut file = Self::default();
        for (key, value) in table.get_ref().iter() {
            let location = reader.at(key.span().start);
            match (key.get_ref().as_ref(), value.get_ref()) {
                ("processor", DeValue::String(processor)) => file.processor = Some((processor.to_string(), location)),
                ("threads", DeValue::Integer(_)) => file.threads = reader.attr(value)?.as_int().zip(Some(location)),
                ("kernel", DeValue::Table(kernels)) => {
                    for (key, value) in kernels.iter() {
                        let entry = reader.entry(key.get_ref(), reader.at(key.span().start), value)?;
                        file.entries.insert(key.get_ref().to_string(), entry);
                    }
                }
                ("processor", _) => return Err(location.error("'processor' must be a string")),
                ("threads", _) => return Err(location.error("'threads' must be an integer")),
                ("kernel", _) => return Err(location.error("'kernel' must be a table, as in [kernel.HASH]")),
                (other, _) => return Err(location.error(format!("'{other}' is not one of processor, threads, kernel"))),
            }
        }
        Ok(file)
    }
}

struct Reader<'t> {
    name: &'t str,
    text: &'t str,
}

impl Reader<'_> {
    fn at(&self, offset: usize) -> Location {
        Location::in_text(self.name, self.text.as_bytes(), offset.min(self.text.len()))
    }

    fn error(&self, value: &Value, message: impl Display) -> ropt_ir::Error {
        self.at(value.span().start).error(message)
    }

    fn entry(&self, fingerprint: &str, location: Location, value: &Value) -> Result<ScheduleEntry> {
        let is_digit = |digit: char| matches!(digit, '0'..='9' | 'a'..='f');
        if fingerprint.len() != FINGERPRINT_DIGITS || !fingerprint.chars().all(is_digit) {
            return Err(location.error(format!("a kernel is named by {FINGERPRINT_DIGITS} digits from 0-9 and a-f")));
        }
        let DeValue::Table(table) = value.get_ref() else { return Err(location.error("an entry must be a table")) };
        let (mut tiling, mut nests) = (Vec::new(), None);
        for (key, value) in table.iter() {
            match (key.get_ref().as_ref(), value.get_ref()) {
                ("nests", DeValue::Array(items)) => {
                    let nest = |item: &Value| Ok((self.attr(item)?, self.at(item.span().start)));
                    nests = Some(items.iter().map(nest).collect::<Result<Vec<_>>>()?);
                }
                ("nests", _) => return Err(self.error(value, "'nests' must be an array of tables")),
                (name @ ("sizes" | "order" | "parallel"), _) => tiling.push((name, self.attr(value)?)),
                (other, _) => {
                    let message = format!("'{other}' is not one of sizes, order, parallel, nests");
                    return Err(self.at(key.span().start).error(message));
                }
            }
        }
        Ok(ScheduleEntry { tiling: (Attr::dict(tiling), location), nests })
    }

    fn attr(&self, value: &Value) -> Result<Attr> {
        match value.get_ref() {
            DeValue::Boolean(flag) => Ok((*flag).into()),
            DeValue::Integer(digits) => i64::from_str_radix(digits.as_str(), digits.radix())
                .map(Attr::from)
                .map_err(|_| self.error(value, "this integer is too large")),
            DeValue::Array(items) => {
                items.iter().map(|item| self.attr(item)).collect::<Result<Vec<_>>>().map(Attr::Array)
            }
            DeValue::Table(table) => {
                let entries = table.iter().map(|(key, value)| Ok((key.get_ref().to_string(), self.attr(value)?)));
                entries.collect::<Result<Vec<_>>>().map(Attr::Dict)
            }
            _ => Err(self.error(value, "a schedule has only integers, true and false")),
        }
    }
}

/// The lines of an entry after its header.
pub(super) fn entry_to_toml(entry: &ScheduleEntry) -> String {
    let tiling = pairs(&entry.tiling.0).map(|pair| pair + "\n").join("");
    let nests = entry.nests.iter().flatten().map(|(nest, _)| format!("    {{ {} }},\n", pairs(nest).join(", ")));
    format!("{tiling}nests = [\n{}]\n", nests.format(""))
}

fn pairs(table: &Attr) -> impl Iterator<Item = String> {
    let entries = if let Attr::Dict(entries) = table { &entries[..] } else { &[] };
    entries.iter().map(|(key, value)| format!("{key} = {}", value_to_toml(value)))
}

fn value_to_toml(value: &Attr) -> String {
    match value {
        Attr::Number(flag) if flag.ty() == Scalar::I1 => (flag.bits() != 0).to_string(),
        Attr::Number(number) => number.signed().to_string(),
        list => format!("[{}]", list.as_ints().unwrap_or_default().iter().format(", ")),
    }
}
