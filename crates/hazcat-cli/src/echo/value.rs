//! A decoded message, and its two printed forms.

use std::borrow::Cow;

use half::{bf16, f16};
use hazcat::DataType;
use serde::{Serialize, Serializer};

use crate::output::escape;

pub enum Value<'a> {
    Bool(bool),
    Signed(i64),
    Unsigned(u64),
    Single(f32),
    Double(f64),
    Text(String),
    /// In this machine's byte order. They are decoded only as they are printed.
    Numbers(DataType, Cow<'a, [u8]>),
    /// The first items, and how many more there are.
    List(Vec<Self>, usize),
    Record(Vec<(String, Self)>),
}

impl From<&str> for Value<'_> {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl From<u64> for Value<'_> {
    fn from(number: u64) -> Self {
        Self::Unsigned(number)
    }
}

impl From<u32> for Value<'_> {
    fn from(number: u32) -> Self {
        Self::Unsigned(number.into())
    }
}

impl<'a> Value<'a> {
    pub fn record<'k>(fields: impl IntoIterator<Item = (&'k str, Self)>) -> Self {
        Self::Record(fields.into_iter().map(|(key, value)| (key.into(), value)).collect())
    }

    /// The first `limit` of some items.
    pub fn list(items: impl ExactSizeIterator<Item = Self>, limit: usize) -> Self {
        let more = items.len().saturating_sub(limit);
        Self::List(items.take(limit).collect(), more)
    }

    /// `bytes` has one number of this type.
    pub fn number(data_type: DataType, bytes: &[u8]) -> Self {
        macro_rules! read {
            ($number:ty) => {
                <$number>::from_ne_bytes(bytes.try_into().expect("the caller cut it to size"))
            };
        }
        match data_type {
            DataType::U8 => Self::Unsigned(read!(u8).into()),
            DataType::U16 => Self::Unsigned(read!(u16).into()),
            DataType::U32 => Self::Unsigned(read!(u32).into()),
            DataType::U64 => Self::Unsigned(read!(u64)),
            DataType::I8 => Self::Signed(read!(i8).into()),
            DataType::I16 => Self::Signed(read!(i16).into()),
            DataType::I32 => Self::Signed(read!(i32).into()),
            DataType::I64 => Self::Signed(read!(i64)),
            DataType::F16 => Self::Single(read!(f16).into()),
            DataType::Bf16 => Self::Single(read!(bf16).into()),
            DataType::F32 => Self::Single(read!(f32)),
            DataType::F64 => Self::Double(read!(f64)),
            _ => Self::Numbers(DataType::U8, bytes.to_vec().into()),
        }
    }

    fn numbers(data_type: DataType, bytes: &[u8]) -> impl ExactSizeIterator<Item = Self> {
        bytes.chunks_exact(data_type.size()).map(move |one| Self::number(data_type, one))
    }

    /// Lines in the style of YAML, with at most `limit` numbers of each list.
    pub fn text(&self, limit: usize) -> String {
        let mut out = String::new();
        self.block(0, limit, &mut out);
        out.split_off(1) + "\n"
    }

    /// What follows a key or a dash.
    fn block(&self, depth: usize, limit: usize, out: &mut String) {
        let line = format!("\n{}", "  ".repeat(depth));
        match self {
            Self::Record(fields) if !fields.is_empty() => {
                for (key, value) in fields {
                    *out += &format!("{line}{}:", escape(key));
                    value.block(depth + 1, limit, out);
                }
            }
            Self::List(items, more) if matches!(items.first(), Some(Self::Record(_))) => {
                items.iter().for_each(|item| *out += &format!("{line}- {}", item.inline(limit)));
                if *more > 0 {
                    *out += &format!("{line}- ... {more} more");
                }
            }
            _ => *out += &format!(" {}", self.inline(limit)),
        }
    }

    fn inline(&self, limit: usize) -> String {
        let list = |items: &mut dyn Iterator<Item = String>, more: usize| {
            let more = (more > 0).then(|| format!("... {more} more"));
            let mut text = "[".to_owned();
            for item in items.chain(more) {
                text += if text.len() > 1 { ", " } else { "" };
                text += &item;
            }
            text + "]"
        };
        match self {
            Self::Bool(value) => value.to_string(),
            Self::Signed(value) => value.to_string(),
            Self::Unsigned(value) => value.to_string(),
            Self::Single(value) => format!("{value:?}"),
            Self::Double(value) => format!("{value:?}"),
            Self::Text(text) => format!("{text:?}"),
            Self::Numbers(data_type, bytes) => {
                let numbers = Self::numbers(*data_type, bytes);
                let more = numbers.len().saturating_sub(limit);
                list(&mut numbers.take(limit).map(|it| it.inline(limit)), more)
            }
            Self::List(items, more) => list(&mut items.iter().map(|it| it.inline(limit)), *more),
            Self::Record(fields) => {
                let field = |(key, it): &(String, Self)| escape(key) + ": " + &it.inline(limit);
                format!("{{{}}}", fields.iter().map(field).collect::<Vec<_>>().join(", "))
            }
        }
    }
}

impl Serialize for Value<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Bool(value) => value.serialize(out),
            Self::Signed(value) => value.serialize(out),
            Self::Unsigned(value) => value.serialize(out),
            Self::Single(value) if value.is_finite() => value.serialize(out),
            Self::Double(value) if value.is_finite() => value.serialize(out),
            // JSON has no such numbers.
            Self::Single(_) | Self::Double(_) => self.inline(0).serialize(out),
            Self::Text(text) => text.serialize(out),
            Self::Numbers(data_type, bytes) => out.collect_seq(Self::numbers(*data_type, bytes)),
            Self::List(items, _) => items.serialize(out),
            Self::Record(fields) => out.collect_map(fields.iter().map(|(key, it)| (key, it))),
        }
    }
}
