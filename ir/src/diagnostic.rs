//! Errors and remarks, each with its place in the user's source.

use std::fmt;
use std::sync::Arc;

use itertools::Itertools;

/// A place in a source file. The default is an unknown place.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Location {
    /// The file's name; empty if unknown.
    pub file: Arc<str>,
    /// Counted from 1; 0 means the file as a whole.
    pub line: u32,
    /// Counted from 1, in bytes.
    pub column: u32,
}

impl Location {
    /// A file as a whole.
    pub fn file(name: impl fmt::Display) -> Self {
        Self { file: name.to_string().into(), line: 0, column: 0 }
    }

    /// The place of a byte offset in `text`.
    pub fn in_text(name: &str, text: &[u8], offset: usize) -> Self {
        let before = &text[..offset];
        let line_start = before.iter().rposition(|&byte| byte == b'\n').map_or(0, |newline| newline + 1);
        let line = before.iter().filter(|&&byte| byte == b'\n').count() + 1;
        Self { file: name.into(), line: line as u32, column: (offset - line_start + 1) as u32 }
    }

    /// An error at this place.
    pub fn error(&self, message: impl fmt::Display) -> Error {
        Error::from_diagnostics(vec![Diagnostic::new(Severity::Error, self.clone(), message)])
    }
}

/// How serious a [`Diagnostic`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    /// The job failed.
    Error,
    /// The job went on, but something looks wrong.
    Warning,
    /// A decision that the user may want to know of.
    Remark,
    /// Detail on the diagnostic before it.
    Note,
}

impl fmt::Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// One message, displayed as `FILE:LINE:COLUMN: error: ...`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Diagnostic {
    /// How serious it is.
    pub severity: Severity,
    /// What it is about.
    pub location: Location,
    /// The text, without place or severity.
    pub message: String,
}

impl Diagnostic {
    /// A message about a place.
    pub fn new(severity: Severity, location: Location, message: impl fmt::Display) -> Self {
        Self { severity, location, message: message.to_string() }
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.location {
            Location { file, .. } if file.is_empty() => {}
            Location { file, line: 0, .. } => write!(f, "{file}: ")?,
            Location { file, line, column } => write!(f, "{file}:{line}:{column}: ")?,
        }
        write!(f, "{}: {}", self.severity, self.message)
    }
}

/// Why a job failed: at least one error, with any notes.
#[derive(Clone, PartialEq, Eq)]
pub struct Error {
    diagnostics: Vec<Diagnostic>,
}

/// The result of anything in ropt that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// An error about no place in particular.
    pub fn new(message: impl fmt::Display) -> Self {
        Location::default().error(message)
    }

    pub(crate) fn from_diagnostics(diagnostics: Vec<Diagnostic>) -> Self {
        Self { diagnostics }
    }

    /// The errors and notes, in order.
    pub fn diagnostics(&self) -> &[Diagnostic] {
        &self.diagnostics
    }

    /// The same error with a note after it.
    pub fn with_note(mut self, message: impl fmt::Display) -> Self {
        self.diagnostics.push(Diagnostic::new(Severity::Note, Location::default(), message));
        self
    }

    /// This error, and then another.
    pub fn and(mut self, other: Self) -> Self {
        self.diagnostics.extend(other.diagnostics);
        self
    }

    /// The same error, at `location` wherever it had no place.
    pub fn or_at(mut self, location: &Location) -> Self {
        for diagnostic in &mut self.diagnostics {
            if diagnostic.location.file.is_empty() && diagnostic.severity == Severity::Error {
                diagnostic.location = location.clone();
            }
        }
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.diagnostics.iter().format("\n").fmt(f)
    }
}

// `unwrap` and `main` print `Debug`, and should read like the compiler's own output.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}
