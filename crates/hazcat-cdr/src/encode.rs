//! From a [`Value`] to a message's bytes, by a schema or a layout.
//!
//! Values are mostly typed by people, so each error says where in the value it is.

use std::borrow::Cow;

use half::{bf16, f16};
use hazcat_core::{
    DataType, Error, limits,
    schema::{Count, Element, Field, Literal, Schema},
};

use crate::{Layout, Shape, Value, stream::Writer};

/// What is wrong, and the path to it, such as `.pose.position[2]`.
pub(crate) struct Misfit {
    path: String,
    cause: String,
}

type Result<T = ()> = std::result::Result<T, Misfit>;

fn misfit<T>(cause: impl ToString) -> Result<T> {
    Err(Misfit { path: String::new(), cause: cause.to_string() })
}

/// Adds a step to the front of an error's path.
fn within(step: impl FnOnce() -> String, outcome: Result) -> Result {
    outcome.map_err(|Misfit { path, cause }| Misfit { path: step() + &path, cause })
}

impl From<Error> for Misfit {
    fn from(error: Error) -> Self {
        Self { path: String::new(), cause: error.to_string() }
    }
}

impl From<Misfit> for Error {
    fn from(Misfit { path, cause }: Misfit) -> Self {
        match path.trim_start_matches('.') {
            "" => Self::invalid(cause),
            path => Self::invalid(format!("{}: {cause}", path.escape_debug())),
        }
    }
}

/// A value that is left out is `None` throughout.
pub(crate) fn record(schema: &Schema, value: &Value<'_>) -> Result<Vec<u8>> {
    let mut cdr = Vec::new();
    Encoder { schema, out: Writer::new(&mut cdr) }.fields(&schema.root().fields, Some(value))?;
    Ok(cdr)
}

struct Encoder<'a> {
    schema: &'a Schema,
    out: Writer<'a>,
}

impl Encoder<'_> {
    fn fields(&mut self, fields: &[Field], value: Option<&Value<'_>>) -> Result {
        check_names(fields.iter().map(|field| &*field.name), value)?;
        if fields.is_empty() {
            self.out.u8(0);
        }
        fields.iter().try_for_each(|field| {
            let default = default_of(field);
            let value = value.and_then(|value| value.get(&field.name)).or(default.as_ref());
            within(|| format!(".{}", field.name), self.field(field, value))
        })
    }

    fn field(&mut self, Field { element, count, .. }: &Field, value: Option<&Value<'_>>) -> Result {
        let len = match *count {
            Count::One => return self.one(element, value),
            Count::Array(len) => len,
            Count::Sequence(bound) => {
                let len = value.map_or(Ok(0), len_of)?;
                check_bound(len, bound, "items")?;
                self.out.count(len).map(|()| len)?
            }
        };
        if let (Some(Value::Numbers(given, bytes)), &Element::Number(wanted)) = (value, element)
            && (*given, bytes.len()) == (wanted, len * wanted.size())
            && len > 0
        {
            self.out.aligned(wanted.size()).extend_from_slice(bytes);
            return Ok(());
        }
        each_item(len, value, |item| self.one(element, item))
    }

    fn one(&mut self, element: &Element, value: Option<&Value<'_>>) -> Result {
        let text = || match value {
            None => Ok(""),
            Some(Value::Text(text)) => Ok(&**text),
            Some(other) => {
                misfit(format!("it needs text, not {}; put it in quotes", describe(other)))
            }
        };
        match *element {
            Element::Bool => self.out.u8(match value {
                None | Some(Value::Bool(false) | Value::Unsigned(0)) => 0,
                Some(Value::Bool(true) | Value::Unsigned(1)) => 1,
                Some(other) => {
                    return misfit(format!("it needs true or false, not {}", describe(other)));
                }
            }),
            Element::Byte => number(DataType::U8, value, self.out.aligned(1))?,
            Element::Number(data_type) => {
                number(data_type, value, self.out.aligned(data_type.size()))?
            }
            Element::String(bound) => {
                check_bound(text()?.len(), bound, "bytes")?;
                self.out.text(text()?)?;
            }
            Element::WideString(bound) => {
                let units = text()?.encode_utf16();
                check_bound(units.clone().count(), bound, "characters")?;
                self.out.count(units.clone().count())?;
                units.for_each(|unit| self.out.u32(unit.into()));
            }
            Element::Record(ref name) => {
                let definition = self.schema.get(name).expect("a schema has all that it uses");
                self.fields(&definition.fields, value)?;
            }
        }
        Ok(())
    }
}

impl Layout {
    /// Appends one value. Fields that are left out are zero.
    pub(crate) fn encode(&self, value: Option<&Value<'_>>, out: &mut Vec<u8>) -> Result {
        match self.shape() {
            _ if self.size() > limits::EMPTY_RECORD => misfit("its type is over 1 GiB"),
            _ if value.is_none() => {
                out.resize(out.len() + self.size(), 0);
                Ok(())
            }
            Shape::Number(data_type) => number(*data_type, value, out),
            Shape::Array(element, len) => each_item(*len, value, |item| element.encode(item, out)),
            Shape::Struct(_, fields) => {
                check_names(fields.iter().map(|(name, _)| &**name), value)?;
                fields.iter().try_for_each(|(name, field)| {
                    let value = value.and_then(|value| value.get(name));
                    within(|| format!(".{name}"), field.encode(value, out))
                })
            }
        }
    }

    /// Appends a list of any length.
    pub(crate) fn encode_list(&self, list: &Value<'_>, out: &mut Vec<u8>) -> Result {
        each_item(len_of(list)?, Some(list), |item| self.encode(item, out))
    }
}

fn default_of(Field { count, default, .. }: &Field) -> Option<Value<'_>> {
    let mut values = default.as_ref()?.iter().map(|literal| match *literal {
        Literal::Bool(value) => Value::Bool(value),
        Literal::Integer(value @ ..0) => Value::Signed(value as i64),
        Literal::Integer(value) => Value::Unsigned(value as u64),
        Literal::Float(value) => Value::Double(value),
        Literal::Text(ref text) => Value::Text(Cow::Borrowed(text)),
    });
    if *count == Count::One { values.next() } else { Some(Value::List(values.collect())) }
}

/// Fails unless `value` is a record that has none but these fields, and none twice.
fn check_names<'a>(
    known: impl Iterator<Item = &'a str> + Clone,
    value: Option<&Value<'_>>,
) -> Result {
    let list = || format!("{:?}", known.clone().collect::<Vec<_>>());
    let given = match value {
        None => return Ok(()),
        Some(Value::Record(given)) => given,
        Some(other) => {
            return misfit(format!("it needs a map of {}, not {}", list(), describe(other)));
        }
    };
    for (index, (name, _)) in given.iter().enumerate() {
        if !known.clone().any(|known| known == name) {
            let cure = if name.contains(':') { "; put a space after the colon" } else { "" };
            return misfit(format!("there is no field {name:?}, only {}{cure}", list()));
        } else if given[..index].iter().any(|(earlier, _)| earlier == name) {
            return misfit(format!("the field {name:?} is given twice"));
        }
    }
    Ok(())
}

fn check_bound(len: usize, bound: Option<usize>, unit: &str) -> Result {
    match bound {
        Some(bound) if len > bound => misfit(format!("it may have {bound} {unit}, not {len}")),
        _ => Ok(()),
    }
}

fn len_of(list: &Value<'_>) -> Result<usize> {
    match list {
        Value::List(items) => Ok(items.len()),
        Value::Numbers(data_type, bytes) => Ok(bytes.len() / data_type.size()),
        other => misfit(format!("it needs a list in brackets, not {}", describe(other))),
    }
}

/// Visits each item of a list, which must have `len` unless it is left out.
fn each_item(
    len: usize,
    list: Option<&Value<'_>>,
    mut visit: impl FnMut(Option<&Value<'_>>) -> Result,
) -> Result {
    let found = list.map_or(Ok(len), len_of)?;
    if found != len {
        return misfit(format!("it needs {len} items, not {found}"));
    }
    let mut visit = |index, item: Option<&Value<'_>>| within(|| format!("[{index}]"), visit(item));
    match list {
        Some(Value::List(items)) => (0..).zip(items).try_for_each(|(at, it)| visit(at, Some(it))),
        Some(Value::Numbers(data_type, bytes)) => (0..)
            .zip(Value::numbers(*data_type, bytes))
            .try_for_each(|(at, it)| visit(at, Some(&it))),
        _ => (0..len).try_for_each(|at| visit(at, None)),
    }
}

/// Appends a number, if the type can hold it.
fn number(data_type: DataType, value: Option<&Value<'_>>, out: &mut Vec<u8>) -> Result {
    let value = value.unwrap_or(&Value::Unsigned(0));
    let float = match *value {
        Value::Signed(value) => Some(value as f64),
        Value::Unsigned(value) => Some(value as f64),
        Value::Single(value) => Some(value.into()),
        Value::Double(value) => Some(value),
        Value::Text(ref text) => text.parse().ok().filter(|it: &f64| !it.is_finite()),
        _ => None,
    };
    let whole = match *value {
        Value::Signed(value) => Some(value.into()),
        Value::Unsigned(value) => Some(value.into()),
        _ => float.filter(|value| value.fract() == 0.0).map(|value| value as i128),
    };
    macro_rules! integer {
        ($type:ty) => {
            whole.and_then(|it| <$type>::try_from(it).ok()).map(|it| out.extend(it.to_ne_bytes()))
        };
    }
    macro_rules! float {
        ($narrow:expr) => {
            (float.map(|wide| (wide, $narrow(wide))))
                .filter(|(wide, narrow)| wide.is_finite() == narrow.is_finite())
                .map(|(_, narrow)| out.extend(narrow.to_ne_bytes()))
        };
    }
    let written = match data_type {
        DataType::U8 => integer!(u8),
        DataType::I8 => integer!(i8),
        DataType::U16 => integer!(u16),
        DataType::I16 => integer!(i16),
        DataType::U32 => integer!(u32),
        DataType::I32 => integer!(i32),
        DataType::U64 => integer!(u64),
        DataType::I64 => integer!(i64),
        DataType::F16 => float!(f16::from_f64),
        DataType::Bf16 => float!(bf16::from_f64),
        DataType::F32 => float!(|wide| wide as f32),
        DataType::F64 => float!(|wide: f64| wide),
        _ => None,
    };
    let name = crate::layout::number_name(data_type);
    written.map_or_else(
        || misfit(format!("it needs a number that {name} can hold, not {}", describe(value))),
        Ok,
    )
}

fn describe(value: &Value<'_>) -> String {
    match value {
        Value::Bool(value) => value.to_string(),
        Value::Signed(value) => value.to_string(),
        Value::Unsigned(value) => value.to_string(),
        Value::Single(value) => format!("{value:?}"),
        Value::Double(value) => format!("{value:?}"),
        Value::Text(text) => format!("the text {text:?}"),
        Value::Numbers(..) | Value::List(_) => "a list".into(),
        Value::Record(fields) if fields.is_empty() => "nothing".into(),
        Value::Record(_) => "a map".into(),
    }
}
