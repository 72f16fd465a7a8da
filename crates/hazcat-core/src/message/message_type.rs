//! How two programs tell that they mean the same kind of message.

use std::{
    fmt,
    hash::{Hash, Hasher},
};

use serde::{Deserialize, Serialize};

use super::{Info, Kind, Message};
use crate::{Error, Result, limits};

/// A topic's type: its declared name and its layout, never its Rust path. So two programs that
/// declare the same struct match, and a changed field does not.
///
/// Its serde form is stable, since recordings keep it.
///
/// ```
/// use hazcat::{Kind, Message, MessageType};
///
/// #[derive(Message)]
/// #[repr(C)]
/// struct Turn { angle: f64 }
///
/// // As a binding for another language would declare it.
/// let declared = MessageType::from_layout("Turn", "Turn { angle: f64 }", 8, 8)?.single();
/// assert_eq!(declared, Turn::message_type());
/// # Ok::<(), hazcat::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct MessageType {
    name: String,
    element: String,
    info: String,
    size: usize,
    align: usize,
    single: bool,
    #[serde(default)]
    schema: Schema,
    #[serde(skip)]
    is_record: IsRecord,
}

/// Whether an endpoint of this type refuses another definition of its name. Both values are equal.
#[derive(Clone, Copy, Debug, Default, Eq)]
struct IsRecord(bool);

impl PartialEq for IsRecord {
    fn eq(&self, _other: &Self) -> bool {
        true
    }
}

impl Hash for IsRecord {
    fn hash<H: Hasher>(&self, _state: &mut H) {}
}

/// A language, and a text in it. All are equal, since a schema is no part of a type's identity.
#[derive(Clone, Debug, Default, Eq, Serialize, Deserialize)]
struct Schema(Option<Box<(String, String)>>);

impl PartialEq for Schema {
    fn eq(&self, _other: &Self) -> bool {
        true
    }
}

impl Hash for Schema {
    fn hash<H: Hasher>(&self, _state: &mut H) {}
}

impl MessageType {
    /// The layout of the info of a message whose body is CDR.
    pub(crate) const CDR: &str = "CDR";

    /// The type of the kind `K`, under this name.
    pub fn new<K: Kind + ?Sized>(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            element: <K::Element as Message>::layout(),
            info: <K::Info as Info>::layout(),
            size: size_of::<K::Element>(),
            align: align_of::<K::Element>(),
            single: false,
            schema: Schema::default(),
            is_record: IsRecord(false),
        }
    }

    /// The type of the record with this full name, and this `ros2msg` text.
    pub(crate) fn of_record(name: &str, text: String) -> Self {
        let schema = Schema(Some(Box::new((crate::schema::LANGUAGE.into(), text))));
        Self {
            info: Self::CDR.into(),
            schema,
            is_record: IsRecord(true),
            ..Self::new::<[u8]>(name)
        }
    }

    pub(crate) fn is_record(&self) -> bool {
        self.is_record.0
    }

    /// Whether its bodies are CDR: a record's, or those of a ROS type that has no schema here.
    pub(crate) fn is_serialized(&self) -> bool {
        (&*self.info, &*self.element, self.align, self.single) == (Self::CDR, "u8", 1, false)
    }

    /// A type that is known only at run time, for [`Untyped`](crate::Untyped) endpoints: a slice of
    /// elements with this [layout](Message::layout), size and alignment, and no info.
    ///
    /// # Errors
    ///
    /// If any of them is outside its [limit](limits), or the alignment is no power of two.
    pub fn from_layout(name: &str, element: &str, size: usize, align: usize) -> Result<Self> {
        let new = Self { element: element.into(), size, align, ..Self::new::<[u8]>(name) };
        new.validate().map(|()| new)
    }

    /// The same type, whose bodies are exactly one element.
    #[must_use]
    pub fn single(self) -> Self {
        Self { single: true, ..self }
    }

    /// The same type, with info of this [layout](Info::layout).
    #[must_use]
    pub fn with_info_layout(self, layout: &str) -> Self {
        Self { info: layout.into(), ..self }
    }

    /// The same type, with a text in some language (such as `ros2msg`) that tells tools what its
    /// bytes mean. Types are equal whatever their schemas, and only a [`Record`](crate::Record)
    /// refuses a peer for its schema.
    ///
    /// # Errors
    ///
    /// If the layout and the schema together are longer than [`limits::INFO`].
    pub fn with_schema(self, language: &str, text: &str) -> Result<Self> {
        let new = Self { schema: Schema(Some(Box::new((language.into(), text.into())))), ..self };
        new.validate().map(|()| new)
    }

    /// The language and text of its [schema](Self::with_schema).
    pub fn schema(&self) -> Option<(&str, &str)> {
        self.schema.0.as_deref().map(|(language, text)| (&**language, &**text))
    }

    /// All that equality compares.
    pub(crate) fn identity(&self) -> impl Serialize {
        (&self.name, &self.element, &self.info, self.size, self.align, self.single)
    }

    /// The declared name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The [layout](Message::layout) of an element of the body.
    pub fn element_layout(&self) -> &str {
        &self.element
    }

    /// The [layout](Info::layout) of the info. It is empty if there is none.
    pub fn info_layout(&self) -> &str {
        &self.info
    }

    /// The bytes in an element.
    pub fn element_size(&self) -> usize {
        self.size
    }

    /// Whether a body is exactly one element, and not a slice.
    pub fn is_single(&self) -> bool {
        self.single
    }

    /// The alignment of an element.
    pub fn element_align(&self) -> usize {
        self.align
    }

    pub(crate) fn validate(&self) -> Result<()> {
        limits::check("the bytes of a type's name", self.name.len(), 1, limits::NAME)?;
        let layout = self.element.len() + self.info.len();
        limits::check("the bytes of a type's layout", layout, 1, limits::INFO)?;
        let schema = self.schema().map_or(0, |(language, text)| language.len() + text.len());
        limits::check("the bytes of a type's schema", schema, 0, limits::INFO - layout)?;
        limits::check("the size of a message type", self.size, 1, limits::POOL)?;
        limits::check("the alignment of a message type", self.align, 1, limits::ALIGN)?;
        if !self.align.is_power_of_two() {
            return Err(Error::invalid("a type's alignment must be a power of two"));
        }
        Ok(())
    }

    /// Whether a body of this type can have so many bytes.
    #[inline]
    pub(crate) fn check_bytes(&self, len: usize) -> Result<()> {
        if !len.is_multiple_of(self.size) || (self.single && len != self.size) {
            return Err(Error::invalid(format!("{len} bytes are not a whole {self}")));
        }
        Ok(())
    }
}

impl fmt::Display for MessageType {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Escaped, since a type may be a peer's.
        let [name, element, info] =
            [&self.name, &self.element, &self.info].map(|s| s.escape_debug());
        let (open, close) = if self.single { ("", "") } else { ("[", "]") };
        write!(out, "{name} (body {open}{element}{close}, aligned to {}", self.align)?;
        if self.info.is_empty() { write!(out, ")") } else { write!(out, "; info {info})") }
    }
}
