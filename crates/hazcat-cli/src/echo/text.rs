//! A message as people read it, in the style of YAML.

use hazcat_cdr::Value;

use crate::output::escape;

/// How many items of a list are shown to a person.
pub const SHOWN: usize = 16;

/// Prints values with at most `limit` items of each list.
pub struct Printer {
    pub limit: usize,
    pub out: String,
}

impl Printer {
    /// A line for each field of a record, or one for any other value.
    pub fn lines(value: &Value<'_>, limit: usize) -> String {
        let mut printer = Self { limit, out: String::new() };
        printer.block(value, 0, 0);
        printer.out.split_off(1)
    }

    /// A field at the top level. If it is a list, `left_out` more items were not decoded.
    pub fn field(&mut self, key: &str, value: &Value<'_>, left_out: usize) {
        self.out += &format!("{key}:");
        self.block(value, 1, left_out);
        self.out += "\n";
    }

    /// What follows a key.
    fn block(&mut self, value: &Value<'_>, depth: usize, left_out: usize) {
        let line = format!("\n{}", "  ".repeat(depth));
        match value {
            Value::Record(fields) if !fields.is_empty() => {
                for (key, value) in fields {
                    self.out += &format!("{line}{}:", escape(key));
                    self.block(value, depth + 1, 0);
                }
            }
            Value::List(items) if matches!(items.first(), Some(Value::Record(_))) => {
                for item in self.shown(items.iter(), left_out, |item| self.inline(item, 0)) {
                    self.out += &format!("{line}- {item}");
                }
            }
            _ => self.out += &format!(" {}", self.inline(value, left_out)),
        }
    }

    /// The first items, and then how many more there are.
    fn shown<T>(
        &self,
        items: impl ExactSizeIterator<Item = T>,
        left_out: usize,
        show: impl Fn(T) -> String,
    ) -> Vec<String> {
        let more = items.len().saturating_sub(self.limit) + left_out;
        let more = (more > 0).then(|| format!("... {more} more"));
        items.take(self.limit).map(show).chain(more).collect()
    }

    fn inline(&self, value: &Value<'_>, left_out: usize) -> String {
        let list = |items: Vec<String>| format!("[{}]", items.join(", "));
        match value {
            Value::Bool(value) => value.to_string(),
            Value::Signed(value) => value.to_string(),
            Value::Unsigned(value) => value.to_string(),
            Value::Single(value) => format!("{value:?}"),
            Value::Double(value) => format!("{value:?}"),
            Value::Text(text) => format!("{text:?}"),
            Value::Numbers(data_type, bytes) => list(self.shown(
                Value::numbers(*data_type, bytes),
                left_out,
                |it| self.inline(&it, 0),
            )),
            Value::List(items) => list(self.shown(items.iter(), left_out, |it| self.inline(it, 0))),
            Value::Record(fields) => {
                let fields =
                    fields.iter().map(|(key, it)| escape(key) + ": " + &self.inline(it, 0));
                format!("{{{}}}", fields.collect::<Vec<_>>().join(", "))
            }
            other => format!("{other:?}"),
        }
    }
}
