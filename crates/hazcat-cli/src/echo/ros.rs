//! A serialised ROS message as a value, by its `ros2msg` schema.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use hazcat::DataType;
use hazcat_cdr::Reader;

use super::value::Value;

/// Ends a schema that refers to itself.
const MAX_DEPTH: usize = 32;

/// The fields of each type, as their type and name, by the type's package and name.
type Types<'s> = HashMap<(&'s str, &'s str), Vec<(&'s str, &'s str)>>;

pub fn decode<'a>(name: &str, schema: &str, cdr: &'a [u8], limit: usize) -> Result<Value<'a>> {
    let mut decoder = Decoder { types: parse(name, schema), from: Reader::new(cdr)?, limit };
    decoder.one(name, "", 0)
}

fn parse<'s>(name: &'s str, schema: &'s str) -> Types<'s> {
    let mut current = split_name(name, "");
    let mut types = Types::from([(current, Vec::new())]);
    for line in schema.trim_start_matches('\u{feff}').lines() {
        let line = line.split('#').next().unwrap_or_default().trim();
        let Some((first, rest)) = line.split_once(char::is_whitespace) else { continue };
        let rest = rest.trim_start();
        let (name, after) = rest.split_at(rest.find([' ', '\t', '=']).unwrap_or(rest.len()));
        if first == "MSG:" {
            current = split_name(name, "");
            types.insert(current, Vec::new());
        } else if !after.trim_start().starts_with('=') {
            types.entry(current).or_default().push((first, name));
        }
    }
    types
}

/// `pkg/msg/Name`, `pkg/Name`, or a `Name` in the package that uses it.
fn split_name<'s>(name: &'s str, package: &'s str) -> (&'s str, &'s str) {
    match name.split_once('/') {
        Some((package, rest)) => (package, rest.rsplit('/').next().unwrap_or(rest)),
        None if name == "Header" => ("std_msgs", name),
        None => (package, name),
    }
}

fn number(name: &str) -> Option<DataType> {
    Some(match name {
        "uint8" | "byte" | "char" => DataType::U8,
        "int8" => DataType::I8,
        "uint16" => DataType::U16,
        "int16" => DataType::I16,
        "uint32" => DataType::U32,
        "int32" => DataType::I32,
        "uint64" => DataType::U64,
        "int64" => DataType::I64,
        "float32" => DataType::F32,
        "float64" => DataType::F64,
        _ => return None,
    })
}

struct Decoder<'s, 'a> {
    types: Types<'s>,
    from: Reader<'a>,
    limit: usize,
}

impl<'s, 'a> Decoder<'s, 'a> {
    fn field(&mut self, of: &'s str, package: &'s str, depth: usize) -> Result<Value<'a>> {
        let Some((of, bound)) = of.split_once('[') else { return self.one(of, package, depth) };
        let fixed = bound.trim_end_matches(']').parse();
        ensure!(fixed != Ok(0), "its schema has an array of no items");
        let count = fixed.or_else(|_| self.from.count())?;
        if let Some(data_type) = number(of) {
            let values = self.from.values(count, data_type.size())?;
            return Ok(Value::Numbers(data_type, self.from.native(values, data_type.size())));
        }
        // Each item takes a byte at least, so a count that is too high soon fails.
        let items = (0..count).map(|_| self.one(of, package, depth)).collect::<Result<Vec<_>>>()?;
        Ok(Value::list(items.into_iter(), self.limit))
    }

    fn one(&mut self, of: &'s str, package: &'s str, depth: usize) -> Result<Value<'a>> {
        if let Some(data_type) = number(of) {
            let value = self.from.values(1, data_type.size())?;
            return Ok(Value::number(data_type, &self.from.native(value, data_type.size())));
        }
        match of.split("<=").next() {
            Some("bool") => return Ok(Value::Bool(self.from.values(1, 1)? != [0])),
            Some("string") => return Ok(self.from.text()?.into()),
            _ => ensure!(depth < MAX_DEPTH, "its schema nests without end"),
        }
        let key = split_name(of, package);
        let fields =
            self.types.get(&key).with_context(|| format!("its schema lacks {of}"))?.clone();
        if fields.is_empty() {
            // ROS gives an empty type one byte.
            self.from.values(1, 1)?;
        }
        let field = |(of, name): (_, &str)| Ok((name.into(), self.field(of, key.0, depth + 1)?));
        fields.into_iter().map(field).collect::<Result<_>>().map(Value::Record)
    }
}
