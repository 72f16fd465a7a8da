//! A type's definition, by which native records meet it and tools read it.

use std::{collections::HashMap, fmt::Write};

use hazcat::schema::{Definition, Schema};

use super::plan::{Introspection, NUMBERS, STRING, WIDE_STRING};

/// `None` if a `.msg` file could not say it, or it is past a limit.
pub(super) fn schema(of: Introspection<'_>) -> Option<Schema> {
    let mut known = HashMap::from([(of.name(), of)]);
    let find = |name: &str| {
        let of = known.get(name).copied();
        let text = of.and_then(|of| define(of, &mut known));
        let definition = text.and_then(|text| Definition::parse(name, &text).ok());
        definition.ok_or_else(|| hazcat::Error::invalid("it has no definition"))
    };
    Schema::resolve(&of.name(), find).ok()
}

/// The text of one `.msg` file. The types that it uses are added to those `known`.
fn define<'a>(
    of: Introspection<'a>,
    known: &mut HashMap<String, Introspection<'a>>,
) -> Option<String> {
    let mut text = String::new();
    for (name, member, nested) in of.members() {
        let name = name.to_str().ok()?;
        if name == Definition::PLACEHOLDER {
            continue;
        }
        let element = match (nested, member.type_id_) {
            (Some(nested), _) => {
                known.insert(nested.name(), nested);
                nested.name()
            }
            (_, STRING) => "string".into(),
            (_, WIDE_STRING) => "wstring".into(),
            (_, id) => {
                NUMBERS.get(usize::from(id).checked_sub(1)?).filter(|it| !it.0.is_empty())?.0.into()
            }
        };
        let bound = match member.string_upper_bound_ {
            0 => String::new(),
            bound => format!("<={bound}"),
        };
        let count = match member.array_size_ {
            _ if !member.is_array_ => String::new(),
            0 => "[]".into(),
            bound if member.is_upper_bound_ => format!("[<={bound}]"),
            len => format!("[{len}]"),
        };
        writeln!(text, "{element}{bound}{count} {name}").ok()?;
    }
    Some(text)
}
