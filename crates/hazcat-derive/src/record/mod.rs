//! `#[derive(Record)]`.
//!
//! Generated code names everything in full, since ROS has types called `String` and `Result`. Its
//! variables start with `__`, so that no constant of the user's is mistaken for one.

mod settings;

use proc_macro2::TokenStream;
use quote::{format_ident, quote, quote_spanned};
use syn::{Data, DeriveInput, Error, Fields, Ident, Result, Type, spanned::Spanned};

use self::settings::{FieldSettings, RecordSettings};

struct Field<'a> {
    ident: &'a Ident,
    of: &'a Type,
    settings: FieldSettings,
}

impl Field<'_> {
    /// Spanned, so that a type that cannot be a field is the one that the error points at.
    fn as_field(&self) -> TokenStream {
        let of = self.of;
        quote_spanned!(of.span()=> <#of as ::hazcat::Field>)
    }

    fn bounds(&self) -> TokenStream {
        let FieldSettings { name, max_items, max_len, is_byte } = &self.settings;
        let [items, text] = [max_items, max_len].map(|bound| match bound {
            Some(bound) => quote!(::core::option::Option::Some(#bound)),
            None => quote!(::core::option::Option::None),
        });
        quote!(&::hazcat::__internal::Bounds { field: #name, items: #items, text: #text, is_byte: #is_byte })
    }
}

pub(crate) fn expand(input: &DeriveInput) -> Result<TokenStream> {
    let ident = &input.ident;
    let refuse =
        |cure: &str| Err(Error::new(ident.span(), format!("`{ident}` cannot be a record: {cure}")));
    let Data::Struct(data) = &input.data else {
        return refuse("only structs can; keep an enum's tag in an integer field");
    };
    if !input.generics.params.is_empty() {
        return refuse("its definition depends on its parameters; declare a struct without any");
    } else if matches!(data.fields, Fields::Unnamed(_)) {
        return refuse("its fields have no names; give them some");
    }
    let settings = RecordSettings::of(input)?;
    let mut fields = Vec::new();
    for field in &data.fields {
        let (ident, settings) = (field.ident.as_ref(), FieldSettings::of(field)?);
        fields.extend(ident.map(|ident| Field { ident, of: &field.ty, settings }));
    }

    let view = format_ident!("{ident}_View");
    let (view_type, field) =
        (view_type(input, &view, &fields), field(input, &view, &settings, &fields));
    let message = (!settings.is_native).then(|| message(ident, &settings.name, &fields));
    Ok(quote! {
        const _: () = {
            #view_type
            #field
            #message
        };
    })
}

/// A struct with the view of each field, and a method to get that.
fn view_type(input: &DeriveInput, view: &Ident, fields: &[Field<'_>]) -> TokenStream {
    let (visibility, name) = (&input.vis, input.ident.to_string());
    let idents: Vec<_> = fields.iter().map(|field| field.ident).collect();
    let types: Vec<_> = fields.iter().map(Field::as_field).collect();
    quote! {
        #[doc(hidden)]
        #[allow(non_camel_case_types, dead_code, private_interfaces)]
        #[derive(::core::clone::Clone)]
        #visibility struct #view<'a> {
            #(pub(crate) #idents: #types::View<'a>,)*
            pub(crate) __loan: ::core::marker::PhantomData<&'a ()>,
        }

        #[doc(hidden)]
        #[allow(dead_code, private_interfaces, clippy::all)]
        impl<'a> #view<'a> {#(
            #[inline]
            pub fn #idents(&self) -> #types::View<'a> {
                ::core::clone::Clone::clone(&self.#idents)
            }
        )*}

        #[automatically_derived]
        impl ::core::fmt::Debug for #view<'_> {
            fn fmt(&self, __out: &mut ::core::fmt::Formatter<'_>) -> ::core::fmt::Result {
                __out.debug_struct(#name).finish_non_exhaustive()
            }
        }
    }
}

/// Lets the record be a field of another, alone or in a list.
fn field(
    input: &DeriveInput,
    view: &Ident,
    RecordSettings { name, definition, .. }: &RecordSettings,
    fields: &[Field<'_>],
) -> TokenStream {
    let (ident, internal) = (&input.ident, quote!(::hazcat::__internal));
    let (size, ok) = (quote!(::core::primitive::usize), quote!(::core::result::Result::Ok));
    let result = |of: TokenStream| quote!(::core::result::Result<#of, #internal::Fault>);
    let [end, nothing] = [size.clone(), quote!(())].map(result);
    let [one_view, list] = [quote!(Self::View<'a>), quote!(Self::List<'a>)].map(result);

    let idents: Vec<_> = fields.iter().map(|field| field.ident).collect();
    let labels = fields.iter().map(|field| &field.settings.name);
    let types: Vec<_> = fields.iter().map(Field::as_field).collect();
    let bounds: Vec<_> = fields.iter().map(Field::bounds).collect();
    // ROS gives a record without fields one byte.
    let placeholder = Vec::from_iter(
        fields.is_empty().then(|| quote!(<::core::primitive::u8 as ::hazcat::Field>)),
    );
    let is_header = name == "std_msgs/msg/Header";
    let define = match definition {
        Some(text) => quote!(__all.define_as(#name, #text)),
        None => quote!(__all.define(#name, __fields)),
    };
    quote! {
        #[automatically_derived]
        impl ::hazcat::Field for #ident {
            type View<'a> = #view<'a>;
            const LEAST: #size = 0 #(+ #placeholder::LEAST)* #(+ #types::LEAST)*;
            const VIEW_ALIGN: #size = #internal::widest(&[#(#types::VIEW_ALIGN),*]);
            const IS_HEADER: ::core::primitive::bool = #is_header;

            fn describe(_: &#internal::Bounds, __all: &mut #internal::Definitions) -> ::std::string::String {
                __all.within(#name, |__all| {
                    let __fields: &[(::std::string::String, &::core::primitive::str)] =
                        &[#((#types::describe(#bounds, __all), #labels)),*];
                    #define
                })
            }

            #[inline]
            fn blank() -> Self {
                Self { #(#idents: #types::blank()),* }
            }

            #[inline]
            fn measure(&self, _: &#internal::Bounds, __end: #size) -> #end {
                #(let __end = __end + #placeholder::LEAST;)*
                #(let __end = #types::measure(&self.#idents, #bounds, __end)?;)*
                #ok(__end)
            }

            #[inline]
            fn write(&self, __out: &mut #internal::Writer<'_>) {
                #(#placeholder::write(&0, __out);)*
                #(#types::write(&self.#idents, __out);)*
            }

            #[inline]
            fn read(&mut self, _: &#internal::Bounds, __from: &mut #internal::Reader<'_>) -> #nothing {
                #(#placeholder::view(#internal::Bounds::NONE, __from)?;)*
                #(#types::read(&mut self.#idents, #bounds, __from)?;)*
                #ok(())
            }

            #[inline]
            fn view<'a>(_: &#internal::Bounds, __from: &mut #internal::Reader<'a>) -> #one_view {
                #(#placeholder::view(#internal::Bounds::NONE, __from)?;)*
                #ok(#view { #(#idents: #types::view(#bounds, __from)?,)* __loan: ::core::marker::PhantomData })
            }
        }

        #[automatically_derived]
        impl #internal::Item for #ident {
            type List<'a> = ::hazcat::Sequence<'a, Self>;

            #[inline]
            fn view_all<'a>(
                __len: #size,
                __bounds: &#internal::Bounds,
                __from: &mut #internal::Reader<'a>,
            ) -> #list {
                ::hazcat::Sequence::check(__len, __bounds, __from)
            }
        }

        // So that a record that contains itself, which has no definition, does not compile.
        const _: #size = <#ident as ::hazcat::Field>::VIEW_ALIGN;
    }
}

/// Lets the record be a topic's type, as CDR.
fn message(ident: &Ident, name: &str, fields: &[Field<'_>]) -> TokenStream {
    let internal = quote!(::hazcat::__internal);
    let has_header =
        fields.first().map(Field::as_field).map_or(quote!(false), |it| quote!(#it::IS_HEADER));
    quote! {
        #[automatically_derived]
        impl ::hazcat::Kind for #ident {
            type Info = #internal::NoInfo;
            type Element = ::core::primitive::u8;

            fn message_type() -> ::hazcat::MessageType {
                #internal::message_type::<Self>(#name)
            }
        }

        #[automatically_derived]
        impl ::hazcat::Sendable for #ident {
            #[inline]
            fn fill<__D: ::hazcat::domain::CpuRead>(
                &self,
                __lend: impl ::core::ops::FnOnce(
                    #internal::NoInfo,
                    ::core::primitive::usize,
                ) -> ::hazcat::Result<::hazcat::LoanMut<Self, __D>>,
            ) -> ::hazcat::Result<::hazcat::LoanMut<Self, __D>> {
                #internal::fill(self, #has_header, __lend)
            }
        }

        #[automatically_derived]
        impl ::hazcat::Record for #ident {
            #[inline]
            fn read_from<__D: ::hazcat::domain::CpuRead>(
                &mut self,
                __message: &::hazcat::Loan<Self, __D>,
            ) -> ::hazcat::Result<()> {
                #internal::read(self, __message)
            }

            #[inline]
            fn view_of<__D: ::hazcat::domain::CpuRead>(
                __message: &::hazcat::Loan<Self, __D>,
            ) -> ::hazcat::Result<::hazcat::View<'_, Self>> {
                #internal::view(__message)
            }
        }
    }
}
