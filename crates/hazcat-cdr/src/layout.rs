//! The text in which a type announces its fields, as a tree.

use hazcat_core::DataType::{self, Bf16, F16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64};

/// Deeper than any struct that a person writes, and shallow enough for any stack.
const MAX_DEPTH: usize = 32;
const NUMBERS: [DataType; 12] = [U8, I8, U16, I16, U32, I32, U64, I64, F16, Bf16, F32, F64];

/// A parsed [layout](hazcat_core::Message::layout). It has no padding.
///
/// ```
/// use hazcat_cdr::{Layout, Shape};
///
/// let layout = Layout::parse("Pose { position: [f64; 3], yaw: f32 }").unwrap();
/// assert_eq!(layout.size(), 28);
/// assert!(matches!(layout.shape(), Shape::Struct(name, _) if name == "Pose"));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layout {
    shape: Shape,
    size: usize,
}

/// What a [`Layout`] is made of.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Shape {
    /// One number.
    Number(DataType),
    /// So many of one layout.
    Array(Box<Layout>, usize),
    /// A name, and named fields.
    Struct(String, Vec<(String, Layout)>),
}

impl Layout {
    /// `None` if the text is not in the derive's grammar, as a hand-written one need not be.
    pub fn parse(mut text: &str) -> Option<Self> {
        Self::take(&mut text, 0).filter(|_| text.is_empty())
    }

    /// The layout of a body's elements, or bytes if the type's text does not describe them.
    pub fn of_elements(message_type: &hazcat_core::MessageType) -> Self {
        let layout = Self::parse(message_type.element_layout());
        let layout = layout.filter(|it| it.size > 0 && it.size == message_type.element_size());
        layout.unwrap_or(Self::number(U8))
    }

    pub(crate) fn number(data_type: DataType) -> Self {
        Self { shape: Shape::Number(data_type), size: data_type.size() }
    }

    fn take(text: &mut &str, depth: usize) -> Option<Self> {
        if depth > MAX_DEPTH {
            return None;
        }
        if skip(text, "[").is_some() {
            let element = Self::take(text, depth + 1)?;
            skip(text, "; ")?;
            let count = word(text).parse().ok()?;
            let size = element.size.checked_mul(count)?;
            return skip(text, "]")
                .map(|()| Self { shape: Shape::Array(element.into(), count), size });
        }
        let name = word(text);
        if skip(text, " { ").is_none() {
            return number_named(name).map(Self::number);
        }
        let (mut fields, mut size) = (Vec::new(), 0usize);
        while fields.is_empty() || skip(text, ", ").is_some() {
            let label = word(text);
            skip(text, ": ")?;
            let field = Self::take(text, depth + 1)?;
            size = size.checked_add(field.size)?;
            fields.push((label.into(), field));
        }
        skip(text, " }").map(|()| Self { shape: Shape::Struct(name.into(), fields), size })
    }

    /// What it is made of.
    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    /// Its bytes.
    pub fn size(&self) -> usize {
        self.size
    }

    /// What is inside any arrays.
    pub(crate) fn innermost(&self) -> &Self {
        if let Shape::Array(element, _) = &self.shape { element.innermost() } else { self }
    }

    /// Visits the runs of numbers in `count` of these, in order, with their count and size.
    pub(crate) fn each_run<E>(
        &self,
        count: usize,
        visit: &mut impl FnMut(usize, usize) -> Result<(), E>,
    ) -> Result<(), E> {
        match &self.shape {
            _ if self.size == 0 || count == 0 => Ok(()),
            Shape::Number(_) => visit(count, self.size),
            Shape::Array(element, len) => element.each_run(count.saturating_mul(*len), visit),
            Shape::Struct(_, fields) => (0..count)
                .try_for_each(|_| fields.iter().try_for_each(|(_, it)| it.each_run(1, visit))),
        }
    }
}

/// As Rust spells it.
pub(crate) fn number_name(data_type: DataType) -> String {
    format!("{data_type:?}").to_lowercase()
}

pub(crate) fn number_named(name: &str) -> Option<DataType> {
    NUMBERS.into_iter().find(|&known| number_name(known) == name)
}

fn skip(text: &mut &str, prefix: &str) -> Option<()> {
    text.strip_prefix(prefix).map(|rest| *text = rest)
}

fn word<'a>(text: &mut &'a str) -> &'a str {
    let word;
    (word, *text) = text.split_at(text.find([' ', ':', ';', ',', '[', ']']).unwrap_or(text.len()));
    word
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_outside_the_grammar_is_no_layout() {
        let deep = "[".repeat(10_000) + "u8" + &"; 1]".repeat(10_000);
        let huge = format!("[u64; {}]", usize::MAX);
        for text in ["", "bool", "ImageInfo 1", "A { }", "A { x: u8 } ", "[u8; -1]", &deep, &huge] {
            assert_eq!(Layout::parse(text), None);
        }
    }

    #[test]
    fn arrays_without_bytes_take_no_time() {
        let text = format!("A {{ a: [B {{ b: [u8; 0] }}; {}], c: [[f16; 2]; 3] }}", usize::MAX);
        let mut runs = Vec::new();
        let mut note = |count, size| {
            runs.push((count, size));
            Ok::<_, ()>(())
        };
        Layout::parse(&text).unwrap().each_run(1, &mut note).unwrap();
        assert_eq!(runs, [(6, 2)]);
    }
}
