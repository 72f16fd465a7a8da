//! The rules for the names of nodes and topics.

mod resolve;

pub(crate) use self::resolve::{NameOf, Names, Rule};
use crate::{Error, Result, limits};

/// The full name of a topic: `a/b` means `/a/b`.
pub(crate) fn topic_name(name: &str) -> Result<String> {
    check_name(name)?;
    let full = format!("/{}", name.strip_prefix('/').unwrap_or(name));
    check_name(&full).map(|()| full)
}

/// ROS 2's rules for a name once it is expanded. A node's may include its namespace.
pub(crate) fn check_name(name: &str) -> Result<()> {
    let mut parts = name.strip_prefix('/').unwrap_or(name).split('/');
    let rule = if name.len() > limits::NAME {
        "the limit is 255 bytes, with a topic's leading slash"
    } else if !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_/".contains(&byte)) {
        "use only ASCII letters, digits, `_` and `/`"
    } else if parts.clone().any(str::is_empty) {
        "it must not be empty, end with `/` or have `//`"
    } else if parts.any(|part| part.starts_with(|first: char| first.is_ascii_digit())) {
        "no part of it may start with a digit"
    } else {
        return Ok(());
    };
    Err(Error::Name { name: name.into(), rule })
}
