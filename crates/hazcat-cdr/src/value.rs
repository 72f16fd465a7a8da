//! A message whose type is known only at run time.

use std::{borrow::Cow, fmt};

use half::{bf16, f16};
use hazcat_core::DataType;
use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{MapAccess, SeqAccess, Visitor},
};

/// A message, or a part of one, as a tree. Decoding borrows from the message and from its type.
///
/// With serde it goes to and from JSON, YAML and the like. A float that is not finite is written
/// as text, such as `"NaN"`, and is understood when it comes back so.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Value<'a> {
    /// A bool.
    Bool(bool),
    /// A signed integer of any width.
    Signed(i64),
    /// An unsigned integer of any width.
    Unsigned(u64),
    /// A float of up to 32 bits.
    Single(f32),
    /// A float of 64 bits.
    Double(f64),
    /// A string.
    Text(Cow<'a, str>),
    /// A list of numbers, as their bytes in this machine's order.
    Numbers(DataType, Cow<'a, [u8]>),
    /// A list of anything.
    List(Vec<Self>),
    /// Named fields. When it is encoded, those that are left out get their defaults.
    Record(Vec<(Cow<'a, str>, Self)>),
}

impl<'a> Value<'a> {
    /// A record of these fields.
    pub fn record(fields: impl IntoIterator<Item = (&'a str, Self)>) -> Self {
        Self::Record(fields.into_iter().map(|(name, value)| (name.into(), value)).collect())
    }

    /// The field of a record that has this name.
    pub fn get(&self, name: &str) -> Option<&Self> {
        let Self::Record(fields) = self else { return None };
        fields.iter().find(|(own, _)| own == name).map(|(_, value)| value)
    }

    /// Each whole number of this type in `bytes`, as [`Numbers`](Self::Numbers) has them.
    pub fn numbers(data_type: DataType, bytes: &[u8]) -> impl ExactSizeIterator<Item = Self> {
        bytes.chunks_exact(data_type.size()).map(move |one| Self::number(data_type, one))
    }

    /// `bytes` has one number of this type.
    pub(crate) fn number(data_type: DataType, bytes: &[u8]) -> Self {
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
}

impl<'a> From<&'a str> for Value<'a> {
    fn from(text: &'a str) -> Self {
        Self::Text(text.into())
    }
}

impl From<String> for Value<'_> {
    fn from(text: String) -> Self {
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

impl Serialize for Value<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Bool(value) => value.serialize(out),
            Self::Signed(value) => value.serialize(out),
            Self::Unsigned(value) => value.serialize(out),
            Self::Single(value) if value.is_finite() => value.serialize(out),
            Self::Double(value) if value.is_finite() => value.serialize(out),
            // JSON has no such numbers.
            Self::Single(value) => out.collect_str(value),
            Self::Double(value) => out.collect_str(value),
            Self::Text(text) => text.serialize(out),
            Self::Numbers(data_type, bytes) => out.collect_seq(Self::numbers(*data_type, bytes)),
            Self::List(items) => items.serialize(out),
            Self::Record(fields) => out.collect_map(fields.iter().map(|(key, it)| (key, it))),
        }
    }
}

impl<'de> Deserialize<'de> for Value<'static> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(Builder)
    }
}

struct Builder;

impl<'de> Visitor<'de> for Builder {
    type Value = Value<'static>;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("a bool, a number of up to 64 bits, text, a list or a map")
    }

    fn visit_bool<E>(self, value: bool) -> Result<Self::Value, E> {
        Ok(Value::Bool(value))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Self::Value, E> {
        Ok(Value::Signed(value))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Self::Value, E> {
        Ok(Value::Unsigned(value))
    }

    fn visit_f64<E>(self, value: f64) -> Result<Self::Value, E> {
        Ok(Value::Double(value))
    }

    fn visit_str<E>(self, text: &str) -> Result<Self::Value, E> {
        Ok(text.to_owned().into())
    }

    /// Nothing at all is a record with every field left out.
    fn visit_unit<E>(self) -> Result<Self::Value, E> {
        Ok(Value::Record(Vec::new()))
    }

    fn visit_none<E>(self) -> Result<Self::Value, E> {
        Ok(Value::Record(Vec::new()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self::Value, A::Error> {
        let items = std::iter::from_fn(|| items.next_element().transpose());
        items.collect::<Result<_, _>>().map(Value::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Self::Value, A::Error> {
        let fields = std::iter::from_fn(|| fields.next_entry::<String, _>().transpose());
        let fields = fields.map(|field| field.map(|(name, value)| (name.into(), value)));
        fields.collect::<Result<_, _>>().map(Value::Record)
    }
}
