//! `#[derive(Message)]`.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::{
    Data, DeriveInput, Error, LitStr, Result, Type, ext::IdentExt, parenthesized, spanned::Spanned,
};

pub(crate) fn expand(input: &DeriveInput) -> Result<TokenStream> {
    let ident = &input.ident;
    let refuse = |cure: &str| {
        Err(Error::new(ident.span(), format!("`{ident}` cannot be a message: {cure}")))
    };
    let Data::Struct(data) = &input.data else {
        return refuse("only structs can; keep an enum's tag in an integer field");
    };
    if !input.generics.params.is_empty() {
        return refuse("its layout depends on its parameters; declare a struct without any");
    }
    if data.fields.is_empty() {
        return refuse("it has no bytes; give it a field, or derive `hazcat::Record` instead");
    }
    if !is_repr_c(input)? {
        return refuse(
            "the compiler may reorder its fields; add `#[repr(C)]`, or if it has strings, vectors \
             or bools, derive `hazcat::Record` instead",
        );
    }

    let name = declared_name(input)?;
    let members: Vec<_> = data.fields.members().collect();
    let types: Vec<_> = data.fields.iter().map(|field| &field.ty).collect();
    let labels: Vec<_> = members
        .iter()
        .map(|member| match member {
            syn::Member::Named(name) => name.unraw().to_string(),
            syn::Member::Unnamed(index) => index.index.to_string(),
        })
        .collect();

    // Each field must end where the next begins, and the last where the struct ends.
    let padding_checks = members.iter().enumerate().map(|(index, member)| {
        let (label, field_type) = (&labels[index], types[index]);
        let next = match members.get(index + 1) {
            Some(next) => quote!(::core::mem::offset_of!(#ident, #next)),
            None => quote!(::core::mem::size_of::<#ident>()),
        };
        let message = format!(
            "`{ident}` has padding after `{label}`; put wider fields first, or fill the gap with \
             a field such as `_pad: [u8; N]`"
        );
        quote_spanned! {field_type.span()=>
            const _: () = ::core::assert!(
                ::core::mem::offset_of!(#ident, #member) + ::core::mem::size_of::<#field_type>() == #next,
                #message
            );
        }
    });
    // Spanned, so that a field that is not plain is the one that the error points at.
    let layouts =
        types.iter().map(|ty| quote_spanned!(ty.span()=> <#ty as ::hazcat::Message>::layout()));

    let as_field = as_field(input, &name, &labels, &types);

    Ok(quote! {
        #(#padding_checks)*
        #as_field

        // SAFETY: every field is a `Message`, and the checks above leave no byte between them.
        #[automatically_derived]
        unsafe impl ::hazcat::Message for #ident {
            fn layout() -> ::std::string::String {
                let fields = [#(::std::format!("{}: {}", #labels, #layouts)),*];
                ::std::format!("{} {{ {} }}", #name, fields.join(", "))
            }

            fn name() -> ::std::string::String {
                ::std::convert::From::from(#name)
            }
        }
    })
}

/// Lets the struct be a field of a record, if its own fields can.
fn as_field(input: &DeriveInput, name: &str, labels: &[String], types: &[&Type]) -> TokenStream {
    let (ident, internal) = (&input.ident, quote!(::hazcat::__internal));
    // ROS's names start with a letter, which `_pad` and `0` do not.
    let labels = labels.iter().map(|label| match label.starts_with(char::is_alphabetic) {
        true => label.clone(),
        false => format!("field_{}", label.trim_start_matches('_')),
    });
    quote! {
        #[automatically_derived]
        impl #internal::PlainStruct for #ident {}

        // With `for<'a>`, a bound that does not hold leaves the implementation out, and is no error.
        #[automatically_derived]
        impl #internal::Plain for #ident where #(for<'__a> #types: #internal::Plain),* {
            #[inline]
            fn each_run(
                __count: ::core::primitive::usize,
                __visit: &mut impl ::core::ops::FnMut(::core::primitive::usize, ::core::primitive::usize),
            ) {
                for _ in 0..__count {
                    #(<#types as #internal::Plain>::each_run(1, __visit);)*
                }
            }

            fn innermost(
                __all: &mut #internal::Definitions,
            ) -> (::std::string::String, ::core::option::Option<::core::primitive::usize>) {
                let __fields = [#((<#types as #internal::Plain>::field_type(__all), #labels)),*];
                (__all.define(#name, &__fields), ::core::option::Option::None)
            }
        }
    }
}

fn is_repr_c(input: &DeriveInput) -> Result<bool> {
    let mut found = false;
    for attribute in input.attrs.iter().filter(|attribute| attribute.path().is_ident("repr")) {
        attribute.parse_nested_meta(|item| {
            found |= item.path.is_ident("C");
            if item.input.peek(syn::token::Paren) {
                let argument;
                parenthesized!(argument in item.input);
                argument.parse::<TokenStream>()?;
            }
            Ok(())
        })?;
    }
    Ok(found)
}

fn declared_name(input: &DeriveInput) -> Result<String> {
    let mut name = input.ident.unraw().to_string();
    for attribute in input.attrs.iter().filter(|attribute| attribute.path().is_ident("message")) {
        attribute.parse_nested_meta(|item| {
            if !item.path.is_ident("name") {
                return Err(item.error("the only setting is `name = \"...\"`"));
            }
            let literal: LitStr = item.value()?.parse()?;
            name = literal.value();
            // Anything else could be mistaken for part of a layout.
            if name.is_empty() || !name.chars().all(|c| c.is_alphanumeric() || "_/".contains(c)) {
                return Err(Error::new(
                    literal.span(),
                    "use letters, digits, `_` and `/` in a name",
                ));
            }
            Ok(())
        })?;
    }
    Ok(name)
}
