//! From the text of `.msg` files to definitions.

use std::collections::{HashMap, HashSet};

use super::{Constant, Count, Definition, Element, Field, HEADER, definition::NUMBERS, literal};
use crate::{DataType, Error, Result};

/// What is wrong with a line of a definition.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {cause}")]
#[non_exhaustive]
pub struct SyntaxError {
    /// Counted from one.
    pub line: usize,
    /// The cause and, where there is one, the cure.
    pub cause: String,
}

/// A type's name with all three parts: `acme_msgs/Track` means `acme_msgs/msg/Track`.
///
/// # Errors
///
/// Unless it has two or three parts, each of letters, digits and `_`.
#[doc(hidden)]
pub fn full_name(name: &str) -> Result<String> {
    let parts: Vec<_> = name.split('/').collect();
    match parts[..] {
        [package, own] if is_word(package) && is_word(own) => Ok(format!("{package}/msg/{own}")),
        [_, _, _] if parts.iter().all(|part| is_word(part)) => Ok(name.into()),
        _ => Err(Error::invalid(format!(
            "{name:?} is no name of a type; write one like geometry_msgs/msg/Twist"
        ))),
    }
}

fn is_word(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphabetic()) && text.is_ascii() && is_loose_word(text)
}

fn is_loose_word(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_alphanumeric() || c == '_')
}

/// Each line with its number. Editors may begin a file with a byte order mark, and end lines with CR.
fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let lines = text.trim_start_matches('\u{feff}').lines().flat_map(|line| line.split('\r'));
    (1..).zip(lines.map(str::trim))
}

/// The full name of a type that a schema of `user` mentions, however loosely.
fn loose_name(name: &str, user: &str) -> String {
    match name.split_once('/') {
        None => format!("{}/msg/{name}", user.split('/').next().unwrap_or_default()),
        Some((package, own)) if !own.contains('/') => format!("{package}/msg/{own}"),
        Some(_) => name.into(),
    }
}

impl Definition {
    /// Reads the text of a `.msg` file, as the type with this full name.
    ///
    /// # Errors
    ///
    /// At the first line that makes no sense.
    pub fn parse(name: &str, text: &str) -> Result<Self, SyntaxError> {
        let mut parser = Parser::new(name, true);
        lines(text).try_for_each(|line| parser.read(line))?;
        Ok(parser.definition)
    }
}

/// The definitions in a `ros2msg` text, of which the first is that of `root`. One that is damaged is
/// an error only for whoever uses it.
pub(super) fn sections(root: &str, text: &str) -> HashMap<String, Result<Definition>> {
    let mut sections = vec![(Parser::new(root, false), Ok(()))];
    for (number, line) in lines(text).filter(|(_, line)| !line.starts_with("==")) {
        if let Some(name) = line.strip_prefix("MSG:") {
            sections.push((Parser::new(&loose_name(name.trim(), root), false), Ok(())));
        } else if let Some((parser, outcome @ Ok(()))) = sections.last_mut() {
            *outcome = parser.read((number, line));
        }
    }
    let names: HashSet<_> = sections.iter().map(|(it, _)| it.definition.name.clone()).collect();
    let mut known = HashMap::<_, Result<Definition>>::new();
    for (Parser { mut definition, .. }, outcome) in sections {
        // As in ROS 1, `Header` is that of `std_msgs` unless the package has its own.
        let own_header = loose_name("Header", &definition.name);
        for Field { element, .. } in &mut definition.fields {
            if matches!(element, Element::Record(it) if *it == own_header && !names.contains(it)) {
                *element = Element::Record(HEADER.into());
            }
        }
        let name = definition.name.clone();
        let section = match (known.remove(&name), outcome) {
            (Some(Err(earlier)), _) => Err(earlier),
            (_, Err(error)) => Err(Error::invalid(format!("the schema is damaged at {error}"))),
            (Some(Ok(earlier)), _) if earlier.fields != definition.fields => {
                Err(Error::invalid(format!("two records are called {name}; rename one")))
            }
            _ => Ok(definition),
        };
        known.insert(name, section);
    }
    known
}

struct Parser {
    definition: Definition,
    /// Whether names must obey ROS's rules, and a bad constant or default is an error.
    is_strict: bool,
    names: HashSet<String>,
}

impl Parser {
    fn new(name: &str, is_strict: bool) -> Self {
        let definition = Definition { name: name.into(), fields: vec![], constants: vec![] };
        Self { definition, is_strict, names: HashSet::new() }
    }

    fn read(&mut self, (line, text): (usize, &str)) -> Result<(), SyntaxError> {
        if text.is_empty() || text.starts_with('#') {
            return Ok(());
        }
        self.declare(text).map_err(|cause| SyntaxError { line, cause })
    }

    /// Adds the field or constant on a line. An error is the cause.
    fn declare(&mut self, line: &str) -> Result<(), String> {
        if line.contains('\0') {
            return Err("the text is not UTF-8; save the file in that encoding".into());
        } else if line.starts_with("---") {
            return Err("`---` belongs between a request and its response, in a .srv file".into());
        }
        let (declared, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
        let rest = rest.trim_start();
        let end = rest.find(|c: char| c.is_whitespace() || "=#".contains(c));
        let (name, rest) = rest.split_at(end.unwrap_or(rest.len()));
        let (rest, (element, count)) = (rest.trim_start(), self.field_type(declared)?);
        if name.is_empty() {
            return Err(format!("{declared} lacks a name; write a type and then a name"));
        } else if name.contains('[') {
            return Err("the brackets of an array go right after its type: `int32[3] x`".into());
        } else if !is_word(name) && (self.is_strict || !is_loose_word(name)) {
            return Err(format!("{name:?} is no name; use a letter, then letters, digits and `_`"));
        }
        let about = |cause: String| format!("{name}: {cause}");

        if let Some(value) = rest.strip_prefix('=') {
            let values = match count {
                _ if self.is_strict && name.contains(char::is_lowercase) => {
                    Err("a constant's name is in capitals; for a default, leave out the `=`".into())
                }
                Count::One => literal::parse(value, &element, count),
                _ => Err("a constant cannot be an array".into()),
            };
            return match values.map(|mut values| values.remove(0)) {
                Ok(value) => self.claim(name).map(|name| {
                    self.definition.constants.push(Constant { name, element, value });
                }),
                Err(cause) if self.is_strict => Err(about(cause)),
                Err(_) => Ok(()),
            };
        }
        let has_default = !rest.is_empty() && !rest.starts_with('#');
        let default = match has_default.then(|| literal::parse(rest, &element, count)).transpose() {
            Err(cause) if self.is_strict => return Err(about(cause)),
            default => default.unwrap_or(None),
        };
        let name = self.claim(name)?;
        self.definition.fields.push(Field { name, element, count, default });
        Ok(())
    }

    fn claim(&mut self, name: &str) -> Result<String, String> {
        match self.names.insert(name.into()) {
            true => Ok(name.into()),
            false => Err(format!("{name} is declared twice; rename one")),
        }
    }

    fn field_type(&self, declared: &str) -> Result<(Element, Count), String> {
        let size = |text: &str| {
            let size = text.parse::<u32>().ok().filter(|&size| size > 0);
            size.map(|size| size as usize).ok_or_else(|| {
                format!("{declared:?} needs a size or a bound that is a whole number above zero")
            })
        };
        let (element, count) = match declared.strip_suffix(']').and_then(|it| it.split_once('[')) {
            None => (declared, Count::One),
            Some((_, inner)) if inner.contains('[') => {
                return Err("there are no arrays of arrays; put the inner one in a record".into());
            }
            Some((element, "")) => (element, Count::Sequence(None)),
            Some((element, inner)) => match inner.strip_prefix("<=") {
                Some(bound) => (element, Count::Sequence(Some(size(bound)?))),
                None => (element, Count::Array(size(inner)?)),
            },
        };
        let element = match (element.split_once("<="), element) {
            (Some(("string", bound)), _) => Element::String(Some(size(bound)?)),
            (Some(("wstring", bound)), _) => Element::WideString(Some(size(bound)?)),
            (_, "string") => Element::String(None),
            (_, "wstring") => Element::WideString(None),
            (_, "bool") => Element::Bool,
            (_, "byte") => Element::Byte,
            (_, "char") => Element::Number(DataType::U8),
            (_, name) => match NUMBERS.iter().find(|(known, _)| *known == name) {
                Some(&(_, data_type)) => Element::Number(data_type),
                None => Element::Record(self.record_name(name)?),
            },
        };
        Ok((element, count))
    }

    /// The full name of a record that a field names, perhaps without its package.
    fn record_name(&self, name: &str) -> Result<String, String> {
        let package = self.definition.name.split('/').next().unwrap_or_default();
        let full = match name {
            _ if !self.is_strict && name.split('/').all(is_loose_word) => {
                Some(loose_name(name, package))
            }
            _ if name.contains('/') => full_name(name).ok(),
            _ if name.starts_with(|c: char| c.is_ascii_uppercase()) => {
                full_name(&format!("{package}/{name}")).ok()
            }
            _ => None,
        };
        full.ok_or_else(|| {
            let cure = match name {
                "time" => "builtin_interfaces/Time",
                "duration" => "builtin_interfaces/Duration",
                _ => "bool, string, a number such as int32 or float64, or package/Name",
            };
            format!("{name:?} is no type; use {cure}")
        })
    }
}
