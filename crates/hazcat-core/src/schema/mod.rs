//! What a record's fields are, as a ROS 2 `.msg` file says it.
//!
//! This is the model that endpoints compare. The crate `hazcat-cdr` builds on it: it finds
//! definitions by name, hashes them, encodes and decodes by them, and makes Rust records of them.
//!
//! ```
//! use hazcat::schema::{Count, Schema};
//!
//! let schema = Schema::parse("acme_msgs/msg/Track", "string label\nfloat64[3] position")?;
//! assert_eq!(schema.root().fields[1].count, Count::Array(3));
//! # Ok::<(), hazcat::Error>(())
//! ```

mod definition;
mod literal;
mod parse;

use std::{collections::HashMap, fmt};

pub use self::{
    definition::{Constant, Count, Definition, Element, Field},
    literal::Literal,
    parse::{SyntaxError, full_name},
};
use crate::{Error, MessageType, Result, limits};

/// The language of a schema's text, as recordings name it.
pub(crate) const LANGUAGE: &str = "ros2msg";
pub(crate) const HEADER: &str = "std_msgs/msg/Header";

/// A record's definition, with those of all the records within it.
///
/// It has no cycle, and is within [`limits::NESTING`] and [`limits::EMPTY_RECORD`]. Its text, from
/// `Display`, is in the form that recordings call `ros2msg`.
#[derive(Clone, Debug, PartialEq)]
pub struct Schema {
    /// The root's first, then in the order of their first use.
    definitions: Vec<Definition>,
    indices: HashMap<String, usize>,
}

/// How deep a record nests, and the fewest bytes that it takes.
#[derive(Clone, Copy)]
struct Measure {
    depth: usize,
    bytes: usize,
}

impl Schema {
    /// Reads the schema of the type `name` from a `ros2msg` text: its own definition, and then each
    /// other after a line of `=` and one that says `MSG: package/Name`.
    ///
    /// Such texts come from many tools, so names need not obey ROS's rules, and a constant or a
    /// default that makes no sense is left out.
    ///
    /// # Errors
    ///
    /// If a field makes no sense, and as for [`resolve`](Self::resolve).
    pub fn parse(name: &str, text: &str) -> Result<Self> {
        let name = full_name(name).unwrap_or_else(|_| name.into());
        let mut known = parse::sections(&name, text);
        let lacking = |name: &str| Err(Error::invalid(format!("the schema lacks {name}")));
        Self::gather(&name, |name| known.remove(name).unwrap_or_else(|| lacking(name)))
    }

    /// The schema of the type `name`. `find` is asked once for each full name that it needs.
    ///
    /// # Errors
    ///
    /// Those of `find`, or if a record contains itself or is past a limit.
    pub fn resolve(name: &str, find: impl FnMut(&str) -> Result<Definition>) -> Result<Self> {
        Self::gather(&full_name(name)?, find)
    }

    fn gather(name: &str, mut find: impl FnMut(&str) -> Result<Definition>) -> Result<Self> {
        let mut schema = Self { definitions: Vec::new(), indices: HashMap::new() };
        schema.add(name, 1, &mut find, &mut HashMap::new())?;
        Ok(schema)
    }

    /// Adds a type that is used at this level, with all that it uses.
    fn add(
        &mut self,
        name: &str,
        level: usize,
        find: &mut impl FnMut(&str) -> Result<Definition>,
        finished: &mut HashMap<String, Measure>,
    ) -> Result<Measure> {
        let check_depth =
            |depth| limits::check("the nesting of records", depth, 1, limits::NESTING);
        if let Some(&measure) = finished.get(name) {
            return check_depth(level - 1 + measure.depth).map(|()| measure);
        } else if self.indices.contains_key(name) {
            return Err(Error::invalid(format!("{name} contains itself, which no record may")));
        }
        check_depth(level)?;
        let definition = Definition { name: name.into(), ..find(name)? };
        self.indices.insert(name.into(), self.definitions.len());
        self.definitions.push(definition.clone());

        let mut all = Measure { depth: 1, bytes: 0 };
        for Field { element, count, .. } in &definition.fields {
            let one = match element {
                Element::Record(name) => self.add(name, level + 1, find, finished)?,
                Element::Number(data_type) => Measure { depth: 0, bytes: data_type.size() },
                Element::Bool | Element::Byte => Measure { depth: 0, bytes: 1 },
                Element::String(_) | Element::WideString(_) => Measure { depth: 0, bytes: 4 },
            };
            all.depth = all.depth.max(1 + one.depth);
            all.bytes = all.bytes.saturating_add(match *count {
                Count::One => one.bytes,
                Count::Array(len) => one.bytes.saturating_mul(len),
                Count::Sequence(_) => 4,
            });
        }
        all.bytes = all.bytes.max(1);
        limits::check("the bytes of a record's fixed part", all.bytes, 1, limits::EMPTY_RECORD)?;
        finished.insert(name.into(), all);
        Ok(all)
    }

    /// The schema that a type announces, or `None` unless that is a record's and in `ros2msg`.
    pub fn of(message_type: &MessageType) -> Option<Result<Self>> {
        let (_, text) = message_type.schema().filter(|(language, _)| *language == LANGUAGE)?;
        message_type.is_serialized().then(|| Self::parse(message_type.name(), text))
    }

    /// The type of a topic that carries this record as CDR, for [`Untyped`](crate::Untyped)
    /// endpoints. Like a derived record's, it refuses another definition of its name.
    pub fn message_type(&self) -> MessageType {
        MessageType::of_record(&self.root().name, self.to_string())
    }

    /// The record's own definition.
    pub fn root(&self) -> &Definition {
        &self.definitions[0]
    }

    /// The definition with this full name, as an [`Element::Record`] has it.
    pub fn get(&self, name: &str) -> Option<&Definition> {
        self.indices.get(name).map(|&index| &self.definitions[index])
    }

    /// Every definition, the root's first.
    pub fn definitions(&self) -> &[Definition] {
        &self.definitions
    }

    /// Whether its first field is a `std_msgs/Header`, which then fills Hazcat's own header.
    pub fn has_header(&self) -> bool {
        self.root().fields.first().is_some_and(|first| {
            first.count == Count::One
                && matches!(&first.element, Element::Record(it) if it == HEADER)
        })
    }

    /// The first field in which two schemas of one name differ, as each of them has it. Comments,
    /// constants and defaults do not count, just as in ROS's type hash.
    pub fn difference(&self, other: &Self) -> Option<[String; 2]> {
        // If a definition is not in both, a field that uses it differs, and that comes earlier.
        self.definitions.iter().find_map(|ours| {
            let both = [ours.real_fields(), other.get(&ours.name)?.real_fields()];
            let at = |index: usize| both.map(|fields| fields.get(index));
            let differs = |index: &usize| {
                let [ours, theirs] =
                    at(*index).map(|it| it.map(|it| (&it.name, &it.element, it.count)));
                ours != theirs
            };
            let index = (0..both[0].len().max(both[1].len())).find(differs)?;
            Some(at(index).map(|field| match field {
                Some(Field { name, element, count, .. }) => {
                    format!("{}, whose field {} is `{element}{count} {name}`", ours.name, index + 1)
                }
                None => format!("{}, which has no field {}", ours.name, index + 1),
            }))
        })
    }
}

impl fmt::Display for Schema {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}", self.root())?;
        self.definitions[1..].iter().try_for_each(|it| write!(out, "{}{it}", heading(&it.name)))
    }
}

/// What comes before the definition of a type that another uses.
pub(crate) fn heading(name: &str) -> String {
    format!("{}\nMSG: {}\n", "=".repeat(80), short_name(name))
}

/// A full name as a `.msg` file has it.
pub(crate) fn short_name(name: &str) -> String {
    name.replacen("/msg/", "/", 1)
}
