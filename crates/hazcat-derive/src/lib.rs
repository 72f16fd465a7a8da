//! `#[derive(Message)]` and `#[derive(Record)]` for Hazcat. Use them through the `hazcat` crate.

mod message;
mod record;

use syn::{DeriveInput, Error};

/// Lets a struct be a message, or part of one.
///
/// The struct must be `#[repr(C)]`, have no padding, and have only fields that are numbers, arrays
/// or other messages. Programs match if they declare the same name and the same fields.
/// `#[message(name = "acme/Pose")]` declares a name other than the struct's.
#[proc_macro_derive(Message, attributes(message))]
pub fn derive_message(input: proc_macro::TokenStream) -> proc_macro::TokenStream {
    let input = syn::parse_macro_input!(input as DeriveInput);
    message::expand(&input).unwrap_or_else(Error::into_compile_error).into()
}

/// Lets a struct be a record: a message with strings, bools, vectors and nested records.
///
/// `#[record(name = "acme_msgs/msg/Track")]` gives its name, by which programs and ROS know it.
/// The trait `Field` lists what its fields may be. Each may have a `#[record(..)]` of its own:
///
/// | Setting | In a `.msg` file | Means |
/// |---|---|---|
/// | `max_items = 10` | `int32[<=10]` | The most items of a vector |
/// | `max_len = 10` | `string<=10` | The most bytes of its string, or of each of them |
/// | `byte` | `byte` | Its `u8` is ROS's `byte`, and not `uint8` |
/// | `name = "self"` | | The field's name, if Rust cannot spell it |
#[proc_macro_derive(Record, attributes(record))]
pub fn derive_record(input: proc_macro::TokenStream) -> proc_macro::TokenStream {
    let input = syn::parse_macro_input!(input as DeriveInput);
    record::expand(&input).unwrap_or_else(Error::into_compile_error).into()
}
