//! The code for a declared type, attribute or enum.

use proc_macro2::{Span, TokenStream};
use quote::{quote, quote_spanned};

use crate::grammar::{Declaration, Enum, Parametric, name};

/// An expression for the `ParametricDefinition`.
pub fn definition(Declaration { ir, .. }: &Declaration, item: &Parametric) -> TokenStream {
    let (ident, doc) = (&item.ident, item.docs.text());
    let constructor = if item.is_type { quote!(ty) } else { quote!(attribute) };
    let parameters = item.parameters.iter().map(|field| {
        let (name, ty) = (name(&field.ident), &field.ty);
        quote!((#name, #ir::AttrKind::of::<#ty>()))
    });
    let hooks = [("verify", quote!(::std::result::Result<(), String>)), ("expand", quote!(Vec<#ir::Type>))];
    let hooks = hooks.into_iter().filter_map(|(key, result)| {
        let (hook, key) = (item.clauses.get(key)?, syn::Ident::new(key, Span::call_site()));
        Some(quote_spanned! {Span::mixed_site()=>
            .#key(|parameters| {
                let hook: fn(&#ident) -> #result = #hook;
                hook(&#ident::from_parameters(parameters).expect("the parameters are of their kinds"))
            })
        })
    });
    quote!(#ir::ParametricDefinition::#constructor(#ident::NAME, #doc, &[#(#parameters),*]) #(#hooks)*)
}

/// The struct, with its conversions from and to `Type` or `Attr`.
pub fn structure(Declaration { ir, visibility, prefix, .. }: &Declaration, item: &Parametric) -> TokenStream {
    let Parametric { docs, ident, name, parameters, .. } = item;
    let fields = parameters.iter().map(|field| &field.ident).collect::<Vec<_>>();
    let declarations = parameters.iter().map(|field| {
        let (docs, ident, ty) = (&field.docs, &field.ident, &field.ty);
        quote!(#docs pub #ident: #ty)
    });
    let (kind, description) = match item.is_type {
        true => (quote!(#ir::Type), quote!(concat!("a type !", #prefix, ".", #name))),
        false => (quote!(#ir::Attr), quote!(concat!("an attribute #", #prefix, ".", #name))),
    };
    let (syntax, from_attr) = match item.is_type {
        true => (quote!(Full), quote!(|attr| Self::cast(&#ir::AttrValue::from_attr(attr)?))),
        false => (quote!(Parameters(Self::NAME)), quote!(|attr| Self::cast(&attr))),
    };
    quote_spanned! {Span::mixed_site()=>
        #docs
        #[derive(Clone, Debug, PartialEq)]
        #[allow(missing_docs, reason = "the type's own comment may describe its parameters")]
        #visibility struct #ident { #(#declarations),* }

        #[allow(dead_code, unused_mut, unused_variables, reason = "not every declaration needs all of this")]
        impl #ident {
            /// The full name.
            pub const NAME: &'static str = concat!(#prefix, ".", #name);

            /// The parameters, if `value` is one of these.
            pub fn cast(value: &#kind) -> Option<Self> {
                match value {
                    #kind::Declared(name, parameters) if name == Self::NAME => Self::from_parameters(parameters),
                    _ => None,
                }
            }

            fn from_parameters(parameters: &[#ir::Attr]) -> Option<Self> {
                let mut parameters = parameters.iter().cloned();
                Some(Self { #(#fields: #ir::AttrValue::from_attr(parameters.next()?)?),* })
            }
        }

        impl From<#ident> for #kind {
            fn from(#ident { #(#fields),* }: #ident) -> Self {
                let parameters = vec![#(#ir::ParametricDefinition::parameter(#ir::AttrValue::into_attr(#fields))),*];
                Self::Declared(#ident::NAME.into(), parameters)
            }
        }

        impl #ir::AttrValue for #ident {
            const DESCRIPTION: &'static str = #description;
            const SYNTAX: #ir::AttrSyntax = #ir::AttrSyntax::#syntax;

            fn from_attr(attr: #ir::Attr) -> Option<Self> {
                Some(attr).and_then(#from_attr)
            }

            fn into_attr(self) -> #ir::Attr {
                #ir::AttrValue::into_attr(<#kind>::from(self))
            }
        }
    }
}

/// An enum whose value is stored as a string, and written as a keyword.
pub fn enumeration(
    Declaration { ir, visibility, .. }: &Declaration,
    Enum { docs, ident, cases }: &Enum,
) -> TokenStream {
    let (idents, words): (Vec<_>, Vec<_>) = cases.iter().map(|case| (&case.ident, &case.word)).unzip();
    let case_docs = cases.iter().map(|case| &case.docs);
    let description = format!("one of {}", words.iter().map(|word| word.value()).collect::<Vec<_>>().join(", "));
    quote! {
        #docs
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[allow(missing_docs, reason = "the enum's own comment may describe its cases")]
        #visibility enum #ident { #(#case_docs #idents),* }

        impl #ir::AttrValue for #ident {
            const DESCRIPTION: &'static str = #description;
            const SYNTAX: #ir::AttrSyntax = #ir::AttrSyntax::Keyword;

            fn from_attr(attr: #ir::Attr) -> Option<Self> {
                match attr.as_str()? {
                    #(#words => Some(Self::#idents),)*
                    _ => None,
                }
            }

            fn into_attr(self) -> #ir::Attr {
                #ir::Attr::from(match self { #(Self::#idents => #words),* })
            }
        }
    }
}
