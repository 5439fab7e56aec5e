//! The procedural macro behind `ropt_dialects::dialect!`, which documents it.

mod grammar;
mod ops;
mod values;

use proc_macro2::TokenStream;
use quote::quote;

use self::grammar::{Declaration, Item};

/// Expands a dialect's declaration. It starts with the path of `ropt_ir` in brackets.
#[proc_macro]
pub fn declare_dialect(input: proc_macro::TokenStream) -> proc_macro::TokenStream {
    expand(&syn::parse_macro_input!(input as Declaration)).into()
}

fn expand(dialect: &Declaration) -> TokenStream {
    let Declaration { ir, docs, visibility, ident, prefix, items } = dialect;
    let (mut definitions, mut parametrics, mut types) = (Vec::new(), Vec::new(), Vec::new());
    for item in items {
        match item {
            Item::Op(op) => {
                definitions.push(ops::definition(dialect, op));
                types.push(ops::view(dialect, op));
            }
            Item::Parametric(parametric) => {
                parametrics.push(values::definition(dialect, parametric));
                types.push(values::structure(dialect, parametric));
            }
            Item::Enum(cases) => types.push(values::enumeration(dialect, cases)),
        }
    }
    if !parametrics.is_empty() {
        definitions.push(quote!(#ir::OpDefinition::listing(&[#(#parametrics),*])));
    }
    let text = docs.text();
    quote! {
        #docs
        #visibility static #ident: #ir::Dialect = #ir::Dialect { name: #prefix, doc: #text, ops: &[#(#definitions),*] };

        #(#types)*
    }
}
