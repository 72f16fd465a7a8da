//! The schema of a derived record, as text.

use crate::schema::{heading, short_name};

/// The definitions that a record's fields have given so far.
#[derive(Debug)]
pub struct Definitions {
    /// The package of the record whose fields are being described.
    package: String,
    /// Each type's full name and text. Two that differ may have one name, which `build` refuses.
    texts: Vec<(String, String)>,
}

impl Definitions {
    pub(super) fn new() -> Self {
        Self { package: String::new(), texts: Vec::new() }
    }

    /// Calls `describe` for the fields of the record with this full name.
    pub fn within(&mut self, name: &str, describe: impl FnOnce(&mut Self) -> String) -> String {
        let package = name.split('/').next().unwrap_or_default();
        let outer = std::mem::replace(&mut self.package, package.into());
        let described = describe(self);
        self.package = outer;
        described
    }

    /// Adds a type with these fields, each a type and a name. Returns the name for a field to use.
    /// A name without a package is given that of the record that has it as a field.
    pub fn define(&mut self, name: &str, fields: &[(String, &str)]) -> String {
        let text: String = fields.iter().map(|(of, name)| format!("{of} {name}\n")).collect();
        self.define_as(name, &text)
    }

    /// Like `define`, with the whole text of a definition.
    pub fn define_as(&mut self, name: &str, text: &str) -> String {
        let name = match name.matches('/').count() {
            0 => format!("{}/msg/{name}", self.package),
            1 => name.replace('/', "/msg/"),
            _ => name.into(),
        };
        let new = (name, text.to_owned());
        let short = short_name(&new.0);
        if !self.texts.contains(&new) {
            self.texts.push(new);
        }
        short
    }

    /// The `ros2msg` text. A record is defined after all that it uses, so the root comes last.
    pub(super) fn finish(mut self) -> String {
        let root = self.texts.pop().map(|(_, text)| text).unwrap_or_default();
        self.texts.iter().rev().fold(root, |all, (name, text)| all + &heading(name) + text)
    }
}
