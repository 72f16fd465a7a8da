//! `#[derive(Message)]` for Hazcat. Use it through the `hazcat` crate.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::{
    Data, DeriveInput, Error, LitStr, Result, ext::IdentExt, parenthesized, spanned::Spanned,
};

/// Lets a struct be a message, or part of one.
///
/// The struct must be `#[repr(C)]`, have no padding, and have only fields that are numbers, arrays
/// or other messages. Programs match if they declare the same name and the same fields.
/// `#[message(name = "acme/Pose")]` declares a name other than the struct's.
#[proc_macro_derive(Message, attributes(message))]
pub fn derive_message(input: proc_macro::TokenStream) -> proc_macro::TokenStream {
    let input = syn::parse_macro_input!(input as DeriveInput);
    expand(&input).unwrap_or_else(Error::into_compile_error).into()
}

fn expand(input: &DeriveInput) -> Result<TokenStream> {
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
        return refuse("it has no bytes; give it a field");
    }
    if !is_repr_c(input)? {
        return refuse("the compiler may reorder its fields; add `#[repr(C)]`");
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

    Ok(quote! {
        #(#padding_checks)*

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
