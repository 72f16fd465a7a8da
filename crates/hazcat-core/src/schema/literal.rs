//! The values of constants and defaults, as a `.msg` file writes them.

use std::fmt;

use super::{Count, Element};
use crate::DataType;

/// A constant's value, or one element of a default.
#[derive(Clone, Debug, PartialEq)]
pub enum Literal {
    /// Of a `bool`.
    Bool(bool),
    /// Of an integer or a `byte`, and within its range.
    Integer(i128),
    /// Of a float.
    Float(f64),
    /// Of a string.
    Text(String),
}

impl fmt::Display for Literal {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool(value) => write!(out, "{value}"),
            Self::Integer(value) => write!(out, "{value}"),
            Self::Float(value) => write!(out, "{value:?}"),
            Self::Text(text) => write!(out, "\"{}\"", text.replace('"', "\\\"")),
        }
    }
}

/// Reads what follows a name on its line, where a comment may come last. An error is the cause.
pub(super) fn parse(
    mut text: &str,
    element: &Element,
    count: Count,
) -> Result<Vec<Literal>, String> {
    let mut values = Vec::new();
    if count == Count::One {
        values.push(take(&mut text, element, &['#'])?);
    } else {
        text =
            text.trim_start().strip_prefix('[').ok_or("write an array's default as [1, 2, 3]")?;
        while !text.trim_start().starts_with(']') {
            values.push(take(&mut text, element, &['#', ',', ']'])?);
            text = text.trim_start();
            text = match text.strip_prefix(',') {
                Some(rest) => rest,
                None if text.starts_with(']') => text,
                None => return Err("the list lacks a comma or its closing `]`".into()),
            };
        }
        text = &text.trim_start()[1..];
    }
    let rest = text.trim();
    if !rest.is_empty() && !rest.starts_with('#') {
        return Err(format!("{rest:?} follows the value; put `#` before a comment"));
    }
    match (count, values.len()) {
        (Count::Array(len), found) if found != len => {
            Err(format!("it needs {len} values, not {found}"))
        }
        (Count::Sequence(Some(bound)), found) if found > bound => {
            Err(format!("it may have {bound} values, not {found}"))
        }
        _ => Ok(values),
    }
}

/// Takes one value off the front of `text`. Without quotes, it goes up to one of `ends`.
fn take(text: &mut &str, element: &Element, ends: &[char]) -> Result<Literal, String> {
    *text = text.trim_start();
    let mut word = || {
        let word;
        (word, *text) = text.split_at(text.find(ends).unwrap_or(text.len()));
        word.trim_end()
    };
    match *element {
        Element::Bool => match &*word().to_lowercase() {
            "true" | "1" => Ok(Literal::Bool(true)),
            "false" | "0" => Ok(Literal::Bool(false)),
            other => Err(format!("{other:?} is no bool; write true or false")),
        },
        Element::Byte => integer(word(), DataType::U8),
        Element::Number(DataType::F32 | DataType::F64) => {
            let word = word();
            word.parse().map(Literal::Float).map_err(|_| format!("{word:?} is no number"))
        }
        Element::Number(data_type) => integer(word(), data_type),
        Element::String(bound) | Element::WideString(bound) => {
            let value = match text.chars().next() {
                Some(quote @ ('"' | '\'')) => take_quoted(text, quote)?,
                _ => {
                    let end = text.find(ends).unwrap_or(text.len());
                    let value = text[..end].trim_end().to_owned();
                    *text = &text[end..];
                    value
                }
            };
            let is_wide = matches!(element, Element::WideString(_));
            let len = if is_wide { value.encode_utf16().count() } else { value.len() };
            match bound {
                _ if value.contains(char::REPLACEMENT_CHARACTER) => {
                    Err("the text is not UTF-8; save the file in that encoding".into())
                }
                Some(bound) if len > bound => Err(format!("{value:?} is longer than {bound}")),
                _ => Ok(Literal::Text(value)),
            }
        }
        Element::Record(_) => Err("a record can be no constant, and has no default here".into()),
    }
}

/// As in ROS, a backslash escapes only the quote.
fn take_quoted(text: &mut &str, quote: char) -> Result<String, String> {
    let inner = &text[1..];
    let is_end = |(index, _): &(usize, &str)| !inner[..*index].ends_with('\\');
    let (end, _) =
        inner.match_indices(quote).find(is_end).ok_or("the text lacks its closing quote")?;
    *text = &inner[end + 1..];
    Ok(inner[..end].replace(&format!("\\{quote}"), &quote.to_string()))
}

fn integer(word: &str, data_type: DataType) -> Result<Literal, String> {
    let digits = word.replace('_', "").to_lowercase();
    let bases = [("0x", 16), ("0o", 8), ("0b", 2)];
    let based =
        bases.iter().find(|(prefix, _)| digits.trim_start_matches(['-', '+']).starts_with(prefix));
    let value = match based {
        Some(&(prefix, base)) => i128::from_str_radix(&digits.replacen(prefix, "", 1), base),
        None => digits.parse(),
    };
    let bits = 8 * data_type.size();
    let (least, most) = match data_type {
        DataType::U8 | DataType::U16 | DataType::U32 | DataType::U64 => (0, (1 << bits) - 1),
        _ => (-1 << (bits - 1), (1 << (bits - 1)) - 1),
    };
    let value = value.ok().filter(|value| (least..=most).contains(value));
    value
        .map(Literal::Integer)
        .ok_or_else(|| format!("{word:?} is no whole number from {least} to {most}"))
}
