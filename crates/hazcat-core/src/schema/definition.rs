//! One record's fields and constants.

use std::fmt;

use super::{Literal, short_name};
use crate::DataType::{self, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64};

/// The numbers that ROS has, by their names there.
pub(super) const NUMBERS: [(&str, DataType); 10] = [
    ("uint8", U8),
    ("int8", I8),
    ("uint16", U16),
    ("int16", I16),
    ("uint32", U32),
    ("int32", I32),
    ("uint64", U64),
    ("int64", I64),
    ("float32", F32),
    ("float64", F64),
];

/// What one `.msg` file says. Its text, from `Display`, is such a file without comments.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Definition {
    /// Its full name, such as `geometry_msgs/msg/Twist`.
    pub name: String,
    /// In the order of their bytes.
    pub fields: Vec<Field>,
    /// They take no bytes.
    pub constants: Vec<Constant>,
}

/// One field of a record.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Field {
    /// Its name.
    pub name: String,
    /// What it has.
    pub element: Element,
    /// How many of those.
    pub count: Count,
    /// Its default, if it declares one: a value for each element.
    pub default: Option<Vec<Literal>>,
}

/// A named value that a record declares.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Constant {
    /// Its name.
    pub name: String,
    /// Its type, which is no record.
    pub element: Element,
    /// Its value.
    pub value: Literal,
}

/// What a field has one or more of. These are all that a `.msg` file can say.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Element {
    /// `bool`.
    Bool,
    /// `byte`, which is encoded as a `uint8` is, but is another type to ROS.
    Byte,
    /// A number. ROS has no 16-bit floats, and its `char` is a `uint8`.
    Number(DataType),
    /// `string`, with the most bytes that it may have.
    String(Option<usize>),
    /// `wstring`, with the most UTF-16 code units that it may have.
    WideString(Option<usize>),
    /// Another record, by its full name.
    Record(String),
}

/// How many elements a field has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Count {
    /// One.
    One,
    /// Exactly so many, and at least one.
    Array(usize),
    /// Any number, or at most so many.
    Sequence(Option<usize>),
}

impl Definition {
    /// The name of the one byte that ROS gives a record without fields.
    #[doc(hidden)]
    pub const PLACEHOLDER: &str = "structure_needs_at_least_one_member";

    /// Its fields, unless a tool has spelt out the placeholder.
    pub(super) fn real_fields(&self) -> &[Field] {
        match &self.fields[..] {
            [only] if only.name == Self::PLACEHOLDER && only.element == Element::Number(U8) => &[],
            fields => fields,
        }
    }
}

impl fmt::Display for Definition {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Constant { name, element, value } in &self.constants {
            writeln!(out, "{element} {name}={value}")?;
        }
        for Field { name, element, count, default } in &self.fields {
            write!(out, "{element}{count} {name}")?;
            if let Some(values) = default {
                let values = values.iter().map(Literal::to_string).collect::<Vec<_>>().join(", ");
                match count {
                    Count::One => write!(out, " {values}")?,
                    _ => write!(out, " [{values}]")?,
                }
            }
            writeln!(out)?;
        }
        Ok(())
    }
}

impl fmt::Display for Element {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool => write!(out, "bool"),
            Self::Byte => write!(out, "byte"),
            Self::Number(data_type) => {
                // A 16-bit float goes as its bits.
                let known = NUMBERS.iter().find(|(_, known)| known == data_type);
                out.write_str(known.map_or("uint16", |(name, _)| name))
            }
            Self::String(None) => write!(out, "string"),
            Self::String(Some(bound)) => write!(out, "string<={bound}"),
            Self::WideString(None) => write!(out, "wstring"),
            Self::WideString(Some(bound)) => write!(out, "wstring<={bound}"),
            Self::Record(name) => out.write_str(&short_name(name)),
        }
    }
}

impl fmt::Display for Count {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::One => Ok(()),
            Self::Array(len) => write!(out, "[{len}]"),
            Self::Sequence(None) => write!(out, "[]"),
            Self::Sequence(Some(bound)) => write!(out, "[<={bound}]"),
        }
    }
}
