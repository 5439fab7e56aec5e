//! The syntax tree of a dialect's declaration, and its parser.

use proc_macro2::{Ident, TokenStream};
use quote::{ToTokens, quote};
use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream, Result};
use syn::punctuated::Punctuated;
use syn::{Expr, LitStr, Path, Token, Type, Visibility, braced, bracketed, parenthesized, token};

pub struct Declaration {
    /// The path of `ropt_ir`.
    pub ir: TokenStream,
    pub docs: Docs,
    pub visibility: Visibility,
    pub ident: Ident,
    pub prefix: LitStr,
    pub items: Vec<Item>,
}

pub enum Item {
    Op(Box<Op>),
    Parametric(Box<Parametric>),
    Enum(Enum),
}

/// Doc comments.
pub struct Docs(Vec<Expr>);

#[derive(Clone, Copy, PartialEq)]
pub enum Arity {
    One,
    Optional,
    Variadic,
}

/// An operand, result, region or successor.
pub struct Part {
    pub ident: Ident,
    pub arity: Arity,
    /// The operand that a successor is handed.
    pub forwarded: Option<Ident>,
}

/// An attribute of an op, or a parameter of a type or an attribute.
pub struct Field {
    pub docs: Docs,
    pub ident: Ident,
    pub ty: Type,
    pub default: Option<Expr>,
}

/// A variant of an enum with its argument, such as `HasParent("my.loop")`.
pub struct Variant(pub Ident, pub Option<TokenStream>);

/// What follows an item's name and parts: `key: value`, between commas.
#[derive(Default)]
pub struct Clauses {
    pub regions: Vec<Part>,
    pub successors: Vec<Part>,
    pub traits: Vec<Variant>,
    pub effects: Option<Vec<Variant>>,
    pub implements: Vec<Path>,
    expressions: Vec<(Ident, Expr)>,
}

pub struct Op {
    pub docs: Docs,
    pub ident: Ident,
    pub name: LitStr,
    pub operands: Vec<Part>,
    pub attributes: Vec<Field>,
    pub results: Vec<Part>,
    pub clauses: Clauses,
}

pub struct Parametric {
    pub docs: Docs,
    pub is_type: bool,
    pub ident: Ident,
    pub name: LitStr,
    pub parameters: Vec<Field>,
    pub clauses: Clauses,
}

pub struct Enum {
    pub docs: Docs,
    pub ident: Ident,
    pub cases: Vec<Case>,
}

pub struct Case {
    pub docs: Docs,
    pub ident: Ident,
    pub word: LitStr,
}

const OP_KEYS: [&str; 12] = [
    "regions",
    "successors",
    "pure",
    "traits",
    "effects",
    "syntax",
    "infer",
    "verify",
    "fold",
    "canonicalize",
    "implements",
    "expand",
];

/// The name in the IR of a part or an attribute, which in Rust may be a raw identifier such as `r#type`.
pub fn name(ident: &Ident) -> String {
    ident.unraw().to_string()
}

fn list<T: Parse>(input: ParseStream) -> Result<Vec<T>> {
    Ok(Punctuated::<T, Token![,]>::parse_terminated(input)?.into_iter().collect())
}

fn in_parentheses<T: Parse>(input: ParseStream) -> Result<Vec<T>> {
    let inner;
    parenthesized!(inner in input);
    list(&inner)
}

fn in_brackets<T: Parse>(input: ParseStream) -> Result<Vec<T>> {
    let inner;
    bracketed!(inner in input);
    list(&inner)
}

/// A list in braces, which may be left out.
fn in_braces<T: Parse>(input: ParseStream) -> Result<Vec<T>> {
    if !input.peek(token::Brace) {
        return Ok(Vec::new());
    }
    let inner;
    braced!(inner in input);
    list(&inner)
}

fn after_equals<T: Parse>(input: ParseStream) -> Result<T> {
    input.parse::<Token![=]>().and_then(|_| input.parse())
}

impl Docs {
    /// The comments as one string.
    pub fn text(&self) -> TokenStream {
        let lines = &self.0;
        quote!(concat!(#(#lines, "\n"),*))
    }
}

impl ToTokens for Docs {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        tokens.extend(self.0.iter().map(|line| quote!(#[doc = #line])));
    }
}

impl Parse for Docs {
    fn parse(input: ParseStream) -> Result<Self> {
        let line = |attribute: syn::Attribute| match attribute.meta {
            syn::Meta::NameValue(pair) if pair.path.is_ident("doc") => Ok(pair.value),
            other => Err(syn::Error::new_spanned(other, "only doc comments may stand here")),
        };
        input.call(syn::Attribute::parse_outer)?.into_iter().map(line).collect::<Result<_>>().map(Self)
    }
}

impl Parse for Part {
    fn parse(input: ParseStream) -> Result<Self> {
        let ident = input.parse()?;
        let forwarded = if input.peek(token::Paren) { in_parentheses(input)?.pop() } else { None };
        let arity = match (input.parse::<Option<Token![?]>>()?, input.parse::<Option<Token![*]>>()?) {
            (_, Some(_)) => Arity::Variadic,
            (Some(_), _) => Arity::Optional,
            _ => Arity::One,
        };
        Ok(Self { ident, arity, forwarded })
    }
}

impl Field {
    /// `T`, if the field is an `Option<T>`.
    pub fn optional(&self) -> Option<&Type> {
        let Type::Path(path) = &self.ty else { return None };
        let last = path.path.segments.last().filter(|last| last.ident == "Option")?;
        let syn::PathArguments::AngleBracketed(arguments) = &last.arguments else { return None };
        if let syn::GenericArgument::Type(inner) = arguments.args.first()? { Some(inner) } else { None }
    }
}

impl Parse for Field {
    fn parse(input: ParseStream) -> Result<Self> {
        let (docs, ident) = (input.parse()?, input.parse()?);
        let ty = input.parse::<Token![:]>().and_then(|_| input.parse())?;
        Ok(Self { docs, ident, ty, default: input.peek(Token![=]).then(|| after_equals(input)).transpose()? })
    }
}

impl Parse for Variant {
    fn parse(input: ParseStream) -> Result<Self> {
        let ident = input.parse()?;
        let argument = if input.peek(token::Paren) { in_parentheses::<Expr>(input)?.pop() } else { None };
        Ok(Self(ident, argument.map(ToTokens::into_token_stream)))
    }
}

impl Parse for Case {
    fn parse(input: ParseStream) -> Result<Self> {
        Ok(Self { docs: input.parse()?, ident: input.parse()?, word: after_equals(input)? })
    }
}

impl Clauses {
    /// The clause of this key whose value is an expression.
    pub fn get(&self, key: &str) -> Option<&Expr> {
        self.expressions.iter().find(|(own, _)| own == key).map(|(_, value)| value)
    }

    fn parse(input: ParseStream, keys: &[&str]) -> Result<Self> {
        let (mut clauses, mut seen) = (Self::default(), Vec::new());
        while input.parse::<Option<Token![;]>>()?.is_none() {
            let key: Ident = input.parse()?;
            if !keys.iter().any(|known| key == known) || seen.contains(&key) {
                return Err(syn::Error::new(key.span(), format!("expected `;`, or once each of: {}", keys.join(", "))));
            }
            input.parse::<Token![:]>()?;
            match key.to_string().as_str() {
                "regions" => clauses.regions = in_brackets(input)?,
                "successors" => clauses.successors = in_brackets(input)?,
                "traits" => clauses.traits = in_brackets(input)?,
                "effects" => clauses.effects = Some(in_brackets(input)?),
                "implements" => clauses.implements = in_brackets(input)?,
                _ => clauses.expressions.push((key.clone(), input.parse()?)),
            }
            seen.push(key);
            if !input.peek(Token![;]) {
                input.parse::<Token![,]>()?;
            }
        }
        Ok(clauses)
    }
}

impl Parse for Item {
    fn parse(input: ParseStream) -> Result<Self> {
        let (docs, keyword, ident) = (input.parse()?, input.call(Ident::parse_any)?, input.parse()?);
        Ok(match keyword.to_string().as_str() {
            "op" => {
                let (name, operands, attributes) = (after_equals(input)?, in_parentheses(input)?, in_braces(input)?);
                let results = match input.parse::<Option<Token![->]>>()? {
                    Some(_) => in_parentheses(input)?,
                    None => vec![syn::parse_quote!(result)],
                };
                Self::Op(Box::new(Op {
                    docs,
                    ident,
                    name,
                    operands,
                    attributes,
                    results,
                    clauses: Clauses::parse(input, &OP_KEYS)?,
                }))
            }
            "type" | "attr" => {
                let (is_type, name, parameters) = (keyword == "type", after_equals(input)?, in_braces::<Field>(input)?);
                if let Some(field) =
                    parameters.iter().find(|field| field.default.is_some() || field.optional().is_some())
                {
                    return Err(syn::Error::new(
                        field.ident.span(),
                        "a parameter cannot be optional or have a default",
                    ));
                }
                let clauses = Clauses::parse(input, if is_type { &["verify", "expand"] } else { &["verify"] })?;
                Self::Parametric(Box::new(Parametric { docs, is_type, ident, name, parameters, clauses }))
            }
            "enum" => Self::Enum(Enum { docs, ident, cases: in_braces(input)? }),
            _ => return Err(syn::Error::new(keyword.span(), "expected `op`, `type`, `attr` or `enum`")),
        })
    }
}

impl Parse for Declaration {
    fn parse(input: ParseStream) -> Result<Self> {
        let ir;
        bracketed!(ir in input);
        let (ir, docs, visibility) = (ir.parse()?, input.parse()?, input.parse()?);
        let ident = input.parse::<Token![static]>().and_then(|_| input.parse())?;
        let prefix = after_equals(input)?;
        input.parse::<Token![;]>()?;
        let items = std::iter::from_fn(|| (!input.is_empty()).then(|| input.parse())).collect::<Result<_>>()?;
        Ok(Self { ir, docs, visibility, ident, prefix, items })
    }
}
