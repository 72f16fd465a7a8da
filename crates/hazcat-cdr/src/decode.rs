//! From a message's bytes to a [`Value`], by a schema or a layout.

use hazcat_core::{
    __internal::Reader,
    DataType, Error, Result,
    schema::{Count, Element, Field, Schema},
};

use crate::{Layout, Shape, Value};

/// A message may decode to this many values for each of its bytes, and `SPARE_VALUES` more. Only a
/// schema that wraps each byte in layer upon layer of records could need more.
const VALUES_PER_BYTE: usize = 8;
const SPARE_VALUES: usize = 1024;

/// Keeps the memory and time of decoding in proportion to the message.
struct Budget(usize);

impl Budget {
    fn for_message(bytes: &[u8]) -> Self {
        Self(SPARE_VALUES + VALUES_PER_BYTE * bytes.len())
    }

    fn spend(&mut self) -> Result<()> {
        self.0 = self.0.checked_sub(1).ok_or_else(|| {
            Error::invalid(format!(
                "it has over {VALUES_PER_BYTE} values for each byte; nest it less"
            ))
        })?;
        Ok(())
    }
}

pub(crate) fn record<'a>(schema: &'a Schema, cdr: &'a [u8]) -> Result<Value<'a>> {
    Decoder { schema, from: Reader::new(cdr)?, budget: Budget::for_message(cdr) }
        .fields(&schema.root().fields)
}

struct Decoder<'a> {
    schema: &'a Schema,
    from: Reader<'a>,
    budget: Budget,
}

impl<'a> Decoder<'a> {
    fn fields(&mut self, fields: &'a [Field]) -> Result<Value<'a>> {
        if fields.is_empty() {
            // ROS gives a record without fields one byte.
            self.from.values(1, 1)?;
        }
        let field = |field: &'a Field| Ok((field.name.as_str().into(), self.field(field)?));
        fields.iter().map(field).collect::<Result<_>>().map(Value::Record)
    }

    fn field(&mut self, Field { element, count, .. }: &'a Field) -> Result<Value<'a>> {
        let len = match *count {
            Count::One => return self.one(element),
            Count::Array(len) => len,
            Count::Sequence(_) => self.from.count()?,
        };
        self.budget.spend()?;
        let data_type = match *element {
            Element::Byte => DataType::U8,
            Element::Number(data_type) => data_type,
            // Each item takes a byte at least, so a length that is too high soon fails.
            _ => {
                return (0..len).map(|_| self.one(element)).collect::<Result<_>>().map(Value::List);
            }
        };
        let values = self.from.values(len, data_type.size())?;
        Ok(Value::Numbers(data_type, self.from.native(values, data_type.size())))
    }

    fn one(&mut self, element: &'a Element) -> Result<Value<'a>> {
        self.budget.spend()?;
        Ok(match element {
            Element::Bool => Value::Bool(self.from.number::<u8>()? != 0),
            Element::Byte => Value::Unsigned(self.from.number::<u8>()?.into()),
            &Element::Number(data_type) => {
                let value = self.from.values(1, data_type.size())?;
                Value::number(data_type, &self.from.native(value, data_type.size()))
            }
            Element::String(_) => self.from.text()?.into(),
            Element::WideString(_) => self.from.wide_text()?.collect::<Result<String, _>>()?.into(),
            Element::Record(name) => {
                self.fields(&self.schema.get(name).expect("a schema has all that it uses").fields)?
            }
        })
    }
}

impl Layout {
    /// One value of this layout.
    ///
    /// # Errors
    ///
    /// Unless `bytes` has the layout's size, or if the layout nests far more than it has bytes.
    pub fn decode<'a>(&'a self, bytes: &'a [u8]) -> Result<Value<'a>> {
        if bytes.len() != self.size() {
            let (len, size) = (bytes.len(), self.size());
            return Err(Error::invalid(format!("{len} bytes do not suit a layout of {size}")));
        }
        self.one(bytes, &mut Budget::for_message(bytes))
    }

    /// A list of all the whole values in `bytes`.
    pub(crate) fn decode_list<'a>(&'a self, bytes: &'a [u8]) -> Result<Value<'a>> {
        self.many(bytes, &mut Budget::for_message(bytes))
    }

    fn one<'a>(&'a self, mut bytes: &'a [u8], budget: &mut Budget) -> Result<Value<'a>> {
        budget.spend()?;
        match self.shape() {
            Shape::Number(data_type) => Ok(Value::number(*data_type, bytes)),
            Shape::Array(element, _) => element.many(bytes, budget),
            Shape::Struct(_, fields) => {
                let fields = fields.iter().map(|(name, field)| {
                    let own;
                    (own, bytes) = bytes.split_at(field.size());
                    Ok((name.as_str().into(), field.one(own, budget)?))
                });
                fields.collect::<Result<_>>().map(Value::Record)
            }
        }
    }

    fn many<'a>(&'a self, bytes: &'a [u8], budget: &mut Budget) -> Result<Value<'a>> {
        if let Shape::Number(data_type) = self.shape() {
            return Ok(Value::Numbers(*data_type, bytes.into()));
        }
        let items = bytes.chunks_exact(self.size().max(1)).map(|item| self.one(item, budget));
        items.collect::<Result<_>>().map(Value::List)
    }
}
