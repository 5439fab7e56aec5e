//! Types and attributes with parameters, such as `!quant.fixed<8, 0.5>`.

use std::fmt;

use itertools::Itertools;

use crate::{Attr, AttrKind, Type};

type OfParameters<T> = fn(&[Attr]) -> T;

/// All that is known of one declared type or attribute. Write it with `ropt_dialects::dialect!`.
#[derive(Debug)]
pub struct ParametricDefinition {
    pub(crate) name: &'static str,
    pub(crate) doc: &'static str,
    pub(crate) is_type: bool,
    parameters: &'static [(&'static str, AttrKind)],
    verify: OfParameters<Result<(), String>>,
    pub(crate) expand: Option<OfParameters<Vec<Type>>>,
}

impl ParametricDefinition {
    /// An attribute with its full name and its parameters.
    pub const fn attribute(
        name: &'static str,
        doc: &'static str,
        parameters: &'static [(&'static str, AttrKind)],
    ) -> Self {
        Self { name, doc, is_type: false, parameters, verify: |_| Ok(()), expand: None }
    }

    /// A type with its full name and its parameters.
    pub const fn ty(name: &'static str, doc: &'static str, parameters: &'static [(&'static str, AttrKind)]) -> Self {
        Self { is_type: true, ..Self::attribute(name, doc, parameters) }
    }

    /// Sets the check of the parameters. It runs once each is known to be of its kind.
    pub const fn verify(self, verify: fn(&[Attr]) -> Result<(), String>) -> Self {
        Self { verify, ..self }
    }

    /// Sets the types that hold a value of this type once reference expansions have replaced its ops.
    pub const fn expand(self, expand: fn(&[Attr]) -> Vec<Type>) -> Self {
        Self { expand: Some(expand), ..self }
    }

    /// The one form of a parameter that is stored, so that equal values make equal types.
    pub fn parameter(value: Attr) -> Attr {
        if let Attr::I64Array(values) = value { values.into_iter().collect() } else { value }
    }

    /// The parameters in their stored form, if they are valid.
    pub(crate) fn check(&self, given: Vec<Attr>) -> Result<Vec<Attr>, String> {
        let checked = || {
            if given.len() != self.parameters.len() {
                return Err(format!("expected {} parameters, but got {}", self.parameters.len(), given.len()));
            }
            let each = self
                .parameters
                .iter()
                .zip(given)
                .map(|((name, kind), attr)| kind.check(name, attr).map(Self::parameter));
            let parameters: Vec<Attr> = each.try_collect()?;
            (self.verify)(&parameters).map(|()| parameters)
        };
        checked().map_err(|problem| format!("in {self}: {problem}"))
    }
}

impl fmt::Display for ParametricDefinition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", if self.is_type { '!' } else { '#' }, self.name)?;
        match self.parameters {
            [] => Ok(()),
            parameters => write!(f, "<{}>", parameters.iter().map(|(name, _)| name).format(", ")),
        }
    }
}
