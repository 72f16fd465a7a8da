//! A subscriber's side of its links.

mod hold;
mod link;
mod link_reader;
mod links;

pub(crate) use hold::{Held, Share};
pub(crate) use link::{Link, Views};
pub(crate) use link_reader::{LinkReader, Take};
pub(crate) use links::{Links, NodeThread};
