//! Typed options of passes, declared once for parsing, printing and documentation.

use std::fmt::Write;

use itertools::Itertools;

/// A type that a pass option can have.
pub trait OptionValue: Sized {
    /// Reads the text after `=`, or says what was expected.
    fn parse(text: &str) -> Result<Self, String>;

    /// The text that parses back to this value.
    fn print(&self) -> String;
}

impl OptionValue for bool {
    fn parse(text: &str) -> Result<Self, String> {
        match text {
            "" | "true" | "1" => Ok(true),
            "false" | "0" => Ok(false),
            _ => Err("expected true or false".into()),
        }
    }

    fn print(&self) -> String {
        self.to_string()
    }
}

impl OptionValue for String {
    fn parse(text: &str) -> Result<Self, String> {
        if text.contains('"') && text.contains('\'') {
            Err("expected at most one kind of quote".into())
        } else {
            Ok(text.to_owned())
        }
    }

    fn print(&self) -> String {
        let plain = self.chars().all(|c| c.is_alphanumeric() || "_-.:/".contains(c));
        match () {
            () if plain => self.clone(),
            () if self.contains('"') => format!("'{self}'"),
            () => format!("\"{self}\""),
        }
    }
}

macro_rules! parsed_option {
    ($($ty:ty: $expected:literal,)*) => {$(
        impl OptionValue for $ty {
            fn parse(text: &str) -> Result<Self, String> {
                text.parse().map_err(|_| concat!("expected ", $expected).to_owned())
            }

            fn print(&self) -> String {
                self.to_string()
            }
        }
    )*};
}

parsed_option! {
    i64: "an integer",
    u32: "an integer that is not negative",
    f64: "a number",
    std::num::NonZeroU32: "a positive integer",
}

impl<T: OptionValue> OptionValue for Vec<T> {
    fn parse(text: &str) -> Result<Self, String> {
        if text.is_empty() { Ok(Vec::new()) } else { text.split(',').map(|item| T::parse(item.trim())).collect() }
    }

    fn print(&self) -> String {
        self.iter().map(T::print).join(",")
    }
}

impl<T: OptionValue> OptionValue for Option<T> {
    fn parse(text: &str) -> Result<Self, String> {
        T::parse(text).map(Some)
    }

    fn print(&self) -> String {
        self.as_ref().map(T::print).unwrap_or_default()
    }
}

/// One `name=value` in a pipeline.
#[derive(Clone, Debug)]
pub(crate) struct Setting {
    pub name: String,
    pub value: String,
    /// Whether it is `name=` with nothing after, which is how MLIR prints an option that has no value.
    pub is_blank: bool,
    /// Where it starts in the pipeline's text.
    pub offset: usize,
}

pub(crate) struct Declared {
    pub name: &'static str,
    pub help: &'static str,
    pub value: String,
}

/// The list on which a pass declares its options; see [`Configurable::options`](crate::Configurable::options).
#[derive(Default)]
pub struct Options {
    settings: Vec<Setting>,
    pub(crate) declared: Vec<Declared>,
    problem: Option<(usize, String)>,
}

impl Options {
    pub(crate) fn new(settings: Vec<Setting>) -> Self {
        Self { settings, ..Self::default() }
    }

    /// Declares an option, and stores its value in `field` if the pipeline gives one.
    pub fn add<T: OptionValue>(&mut self, name: &'static str, field: &mut T, help: &'static str) {
        let is_unset = field.print().is_empty();
        for setting in self.settings.iter().filter(|setting| setting.name == name && !(setting.is_blank && is_unset)) {
            match T::parse(&setting.value) {
                Ok(value) => *field = value,
                Err(expected) => {
                    let message = format!("'{}' is no value for option '{name}': {expected}", setting.value);
                    self.problem.get_or_insert((setting.offset, message));
                }
            }
        }
        self.declared.push(Declared { name, help, value: field.print() });
    }

    /// The first bad setting: its offset in the pipeline's text, and what is wrong.
    pub(crate) fn problem(&self, pass: &str) -> Option<(usize, String)> {
        let names = || self.declared.iter().map(|option| option.name);
        let unknown = self.settings.iter().find(|setting| !names().contains(setting.name.as_str()));
        let unknown = unknown.map(|Setting { name, offset, .. }| {
            (*offset, format!("'{pass}' has no option '{name}'{}", crate::registry::suggestion(name, names())))
        });
        unknown.or(self.problem.clone())
    }

    /// All options that have a value, as `{a=1 b=2}`.
    pub(crate) fn print(&self) -> String {
        let given = self.declared.iter().filter(|option| !option.value.is_empty());
        let text = given.map(|option| format!("{}={}", option.name, option.value)).join(" ");
        if text.is_empty() { text } else { format!("{{{text}}}") }
    }

    /// The options as a Markdown table.
    pub(crate) fn reference(&self) -> String {
        if self.declared.is_empty() {
            return String::new();
        }
        let mut table = "\n| option | default | meaning |\n| --- | --- | --- |\n".to_owned();
        for Declared { name, help, value } in &self.declared {
            let _ = writeln!(table, "| `{name}` | {value} | {help} |");
        }
        table
    }
}
