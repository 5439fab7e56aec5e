//! The code for a declared op: its `OpDefinition`, and its typed view with builders and accessors.
//!
//! Local names have the macro's own hygiene, so that an operand may be called `op` or `builder`.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{format_ident, quote, quote_spanned};

use crate::grammar::{Arity, Declaration, Field, Op, Part, Variant, name};

macro_rules! code {
    ($($tokens:tt)*) => { quote_spanned!(Span::mixed_site()=> $($tokens)*) };
}

impl Part {
    /// The Rust type for this many of `one`.
    fn many(&self, one: TokenStream) -> TokenStream {
        match self.arity {
            Arity::One => one,
            Arity::Optional => quote!(Option<#one>),
            Arity::Variadic => quote!(Vec<#one>),
        }
    }

    /// The same as a parameter, where a list is borrowed.
    fn parameter(&self, one: TokenStream) -> TokenStream {
        if self.arity == Arity::Variadic { quote!(&[#one]) } else { self.many(one) }
    }

    /// From a `Vec` to the type of [`Part::many`].
    fn pick(&self, list: TokenStream) -> TokenStream {
        match self.arity {
            Arity::One => quote!(#list.remove(0)),
            Arity::Optional => quote!(#list.pop()),
            Arity::Variadic => list,
        }
    }

    /// From the type of [`Part::parameter`] to a slice.
    fn slice(&self, value: TokenStream) -> TokenStream {
        match self.arity {
            Arity::One => quote!(&[#value][..]),
            Arity::Optional => quote!(#value.as_slice()),
            Arity::Variadic => value,
        }
    }
}

impl Field {
    /// From an `Option<Attr>` that has been checked to the field's type.
    fn read(&self, ir: &TokenStream, attr: TokenStream) -> TokenStream {
        let value = quote!(#attr.and_then(#ir::AttrValue::from_attr));
        match &self.default {
            _ if self.optional().is_some() => value,
            Some(default) => quote!(#value.unwrap_or_else(|| #default)),
            None => quote!(#value.expect("the verifier checks attributes")),
        }
    }
}

fn variable_count(parts: &[Part]) -> usize {
    parts.iter().filter(|part| part.arity != Arity::One).count()
}

impl Op {
    fn has_one_result(&self) -> bool {
        matches!(&self.results[..], [only] if only.arity == Arity::One)
    }
}

fn names(parts: &[Part]) -> TokenStream {
    let names = parts.iter().map(|part| name(&part.ident));
    quote!(&[#(#names),*])
}

fn arities(ir: &TokenStream, parts: &[Part]) -> TokenStream {
    let variants = parts.iter().map(|part| format_ident!("{}", ["One", "Optional", "Variadic"][part.arity as usize]));
    quote!(&[#(#ir::Arity::#variants),*])
}

fn kind(ir: &TokenStream, field: &Field) -> TokenStream {
    let ty = &field.ty;
    match (field.optional(), &field.default) {
        (Some(inner), _) => quote!(#ir::AttrKind::of::<#inner>().optional()),
        (_, Some(default)) => {
            quote!(#ir::AttrKind::of::<#ty>().or_default(|| <#ty as #ir::AttrValue>::into_attr(#default)))
        }
        _ => quote!(#ir::AttrKind::of::<#ty>()),
    }
}

/// An expression for the `OpDefinition`.
pub fn definition(Declaration { ir, .. }: &Declaration, op: &Op) -> TokenStream {
    let Op { ident, operands, attributes, results, clauses, .. } = op;
    let (doc, attribute_names) = (op.docs.text(), attributes.iter().map(|field| name(&field.ident)));
    let kinds = attributes.iter().map(|field| kind(ir, field));
    let (operand_names, operand_arities) = (names(operands), arities(ir, operands));
    let [results, regions, successors] = [results, &clauses.regions, &clauses.successors].map(|parts| {
        let (names, arities) = (names(parts), arities(ir, parts));
        quote!(#names, #arities)
    });
    let forwarded = clauses.successors.iter().map(|part| part.forwarded.as_ref().map(name).unwrap_or_default());
    let traits = clauses.traits.iter().map(|Variant(ident, argument)| {
        let argument = argument.iter();
        quote!(#ir::Trait::#ident #((#argument))*)
    });
    let effects = clauses.effects.iter().map(|effects| {
        let (effects, values): (Vec<_>, Vec<_>) = effects
            .iter()
            .map(|Variant(effect, value)| (effect, value.as_ref().map(ToString::to_string).unwrap_or_default()))
            .unzip();
        quote!(.effects(&[#((#ir::Effect::#effects, #values)),*]))
    });
    let plain = ["pure", "syntax", "canonicalize"].into_iter().filter_map(|key| {
        let (value, key) = (clauses.get(key)?, Ident::new(key, Span::call_site()));
        Some(quote!(.#key(#value)))
    });
    let interfaces = clauses.implements.iter().map(|interface| {
        code! {
            || {
                let cast: for<'m> fn(#ir::Op<'m>) -> Box<dyn #interface<'m> + 'm> = |op| Box::new(#ident(op));
                Box::new(cast)
            }
        }
    });
    let hooks = typed_hooks(ir, op);
    quote! {
        #ir::OpDefinition::new(#ident::NAME, #doc, #operand_names, &[#(#attribute_names),*])
            .operand_arities(#operand_arities)
            .attribute_kinds(&[#(#kinds),*])
            .results(#results)
            .regions(#regions)
            .successors(#successors, &[#(#forwarded),*])
            .traits(&[#(#traits),*])
            .interfaces(&[#(#interfaces),*])
            #(#effects)* #(#plain)* #hooks
    }
}

/// The hooks that users write on typed views. For an op with one result, each gives one thing and not a list.
fn typed_hooks(ir: &TokenStream, op: &Op) -> TokenStream {
    let (ident, clause) = (&op.ident, |key| op.clauses.get(key).into_iter());
    let per_result = |one: TokenStream| if op.has_one_result() { one } else { quote!(Vec<#one>) };
    let listed = op.has_one_result().then(|| code!(.map(|one| vec![one])));
    let (ty, folded, value) =
        (per_result(quote!(#ir::Type)), per_result(quote!(#ir::Folded<'m>)), per_result(quote!(#ir::Value<'m>)));
    let expand_method = if op.has_one_result() { quote!(expand) } else { quote!(expand_all) };
    let operands = op.operands.iter().enumerate().map(|(at, part)| {
        (&part.ident, (part.many(quote!(#ir::Type)), part.pick(code!(inputs.operands[#at].clone()))))
    });
    let attributes = op.attributes.iter().enumerate().map(|(at, field @ Field { ident, ty, .. })| {
        (ident, (quote!(#ty), field.read(ir, code!(inputs.attributes[#at].clone()))))
    });
    let (fields, (types, values)): (Vec<_>, (Vec<_>, Vec<_>)) = operands.chain(attributes).unzip();
    let inputs = code! {
        #[allow(dead_code, reason = "not every result type depends on every input")]
        struct Inputs { #(#fields: #types),* }
        let typed = Inputs { #(#fields: #values),* };
    };
    let (verify, infer, fold, expand) = (clause("verify"), clause("infer"), clause("fold"), clause("expand"));
    code! {
        #(.verify(|op| {
            let verify: fn(#ident) -> ::std::result::Result<(), String> = #verify;
            verify(#ident(op))
        }))*
        #(.infer(|inputs| {
            #inputs
            let infer: fn(Inputs) -> ::std::result::Result<#ty, String> = #infer;
            infer(typed)#listed
        }))*
        #(.fold(|op, constants| {
            let fold: for<'m> fn(#ident<'m>, &[Option<#ir::Attr>]) -> Option<#folded> = #fold;
            fold(#ident(op), constants)#listed
        }))*
        #(.#expand_method(|builder, op| {
            let expand: for<'m> fn(#ir::Builder<'m>, #ident<'m>) -> #value = #expand;
            expand(builder, #ident(op))
        }))*
    }
}

/// The struct that wraps an `Op`.
pub fn view(Declaration { ir, visibility, prefix, .. }: &Declaration, op: &Op) -> TokenStream {
    let Op { docs, ident, name, .. } = op;
    let (builders, accessors) = (builders(ir, op), accessors(ir, op));
    code! {
        #docs
        #[derive(Clone, Copy)]
        #visibility struct #ident<'m>(#ir::Op<'m>);

        #[allow(dead_code, clippy::too_many_arguments, reason = "it has what the op declares, whether or not that is used")]
        #[allow(clippy::self_named_constructors, reason = "an op may be called `Cast` or `Build`")]
        impl<'m> #ident<'m> {
            /// The op's full name.
            pub const NAME: &'static str = concat!(#prefix, ".", #name);

            #builders

            /// A typed view of `op`, if it is this op.
            pub fn cast(op: #ir::Op<'m>) -> Option<Self> {
                (op.name() == Self::NAME).then_some(Self(op))
            }

            /// The untyped op.
            pub fn op(self) -> #ir::Op<'m> {
                self.0
            }

            #accessors
        }
    }
}

fn accessors(ir: &TokenStream, op: &Op) -> TokenStream {
    let mut all = TokenStream::new();
    let mut add = |what: &str, ident: &Ident, ty: TokenStream, body: TokenStream| {
        let doc = format!("The {what} of this name.");
        all.extend(code!(#[doc = #doc] pub fn #ident(self) -> #ty { #body }));
    };
    for (what, parts) in [("operand", &op.operands), ("result", &op.results)] {
        let (flat, group) = (format_ident!("{what}s"), format_ident!("{what}_group"));
        for (at, part) in parts.iter().enumerate() {
            let body = if variable_count(parts) == 0 {
                code!(self.0.#flat()[#at])
            } else {
                part.pick(code!(self.0.#group(#at)))
            };
            add(what, &part.ident, part.many(quote!(#ir::Value<'m>)), body);
        }
    }
    for (what, parts, one) in [
        ("region", &op.clauses.regions, quote!(#ir::Region<'m>)),
        ("successor", &op.clauses.successors, quote!(#ir::Block<'m>)),
    ] {
        let flat = format_ident!("{what}s");
        for (at, part) in parts.iter().enumerate() {
            match part.arity {
                Arity::Variadic => add(what, &part.ident, quote!(Vec<#one>), code!(self.0.#flat().split_off(#at))),
                _ => add(what, &part.ident, one.clone(), code!(self.0.#flat()[#at])),
            }
        }
    }
    for field @ Field { ident, ty, .. } in &op.attributes {
        let name = name(ident);
        add("attribute", ident, quote!(#ty), field.read(ir, code!(self.0.attr(#name))));
    }
    all
}

/// `build`, and `inferred` if the result types can be inferred.
fn builders(ir: &TokenStream, op: &Op) -> TokenStream {
    let (mut parameters, mut steps) = (Vec::new(), Vec::new());
    for (parts, one, method) in [
        (&op.operands, quote!(#ir::Value<'m>), "operands"),
        (&op.clauses.successors, quote!(#ir::Block<'m>), "successors"),
    ] {
        parameters.extend(parts.iter().map(|part| (part.ident.clone(), part.parameter(one.clone()))));
        let (slices, method) =
            (parts.iter().map(|part @ Part { ident, .. }| part.slice(quote!(#ident))), format_ident!("{method}"));
        steps.push(match variable_count(parts) {
            0 | 1 => code!(new #(.#method(#slices))*),
            _ => code!(new.operand_groups(&[#(#slices),*])),
        });
    }
    for field @ Field { ident, ty, .. } in &op.attributes {
        let name = name(ident);
        parameters.push((ident.clone(), quote!(#ty)));
        steps.push(match field.optional() {
            Some(_) => {
                code!(#ident.into_iter().fold(new, |new, value| new.attr(#name, #ir::AttrValue::into_attr(value))))
            }
            None => code!(new.attr(#name, #ir::AttrValue::into_attr(#ident))),
        });
    }
    let (open, fixed): (Vec<_>, Vec<_>) = op.clauses.regions.iter().partition(|part| part.arity == Arity::Variadic);
    let (counts, fixed) = (open.iter().map(|part| &part.ident).collect::<Vec<_>>(), fixed.len());
    parameters.extend(counts.iter().map(|&count| (count.clone(), quote!(usize))));
    steps.push(code!(new.regions(#fixed #(+ #counts)*)));

    let type_names = op
        .results
        .iter()
        .map(|part| format_ident!("{}_type", part.ident, span = Span::mixed_site()))
        .collect::<Vec<_>>();
    let (type_types, type_slices): (Vec<_>, Vec<_>) = (op.results.iter().zip(&type_names))
        .map(|(part, ident)| match part.arity {
            Arity::One => (quote!(impl Into<#ir::Type>), part.slice(quote!(#ident.into()))),
            _ => (part.parameter(quote!(#ir::Type)), part.slice(quote!(#ident))),
        })
        .unzip();
    let segments = (variable_count(&op.results) > 1)
        .then(|| code!(.attr("resultSegmentSizes", #ir::Attr::I32Array(types.iter().map(|types| types.len() as i32).collect()))));
    let (returned, finish) = match op.has_one_result() && op.clauses.regions.is_empty() {
        true => (quote!(#ir::Value<'m>), code!(new.build().result())),
        false => (quote!(Self), code!(Self(new.build()))),
    };
    let (names, types): (Vec<_>, Vec<_>) = parameters.into_iter().unzip();
    let start = code!(let new = builder.op(Self::NAME); #(let new = #steps;)*);
    let shares_types = op
        .clauses
        .traits
        .iter()
        .any(|Variant(ident, _)| ["SameType", "Idempotent", "Involution"].iter().any(|it| ident == it));
    let inferred = (op.clauses.get("infer").is_some() || (shares_types && !op.operands.is_empty())).then(|| {
        code! {
            /// As `build`, with the result types that follow from the rest.
            pub fn inferred(builder: #ir::Builder<'m>, #(#names: #types),*) -> #ir::Result<#returned> {
                #start
                let new = new.inferred_results()?;
                Ok(#finish)
            }
        }
    });
    code! {
        /// Adds the op. Returns its result, if it has just one and no region. Regions start empty.
        pub fn build(builder: #ir::Builder<'m>, #(#names: #types,)* #(#type_names: #type_types),*) -> #returned {
            #start
            let types: Vec<Vec<#ir::Type>> = vec![#((#type_slices).to_vec()),*];
            let new = new #segments.results(types.concat());
            #finish
        }

        #inferred
    }
}
