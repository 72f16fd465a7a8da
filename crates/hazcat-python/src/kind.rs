//! The Python object that knows how to read and write one type's messages.

use hazcat::MessageType;
use pyo3::{intern, prelude::*};

use crate::{error::Result, types::Type};

/// An instance of `hazcat._kind.Kind`.
pub struct Kind {
    pub object: Py<PyAny>,
    /// Whether its messages are plain bytes, whose buffers need no shape.
    pub is_bytes: bool,
}

impl Kind {
    /// Also returns the type that it stands for.
    pub fn of(object: &Bound<'_, PyAny>) -> Result<(Self, MessageType)> {
        let native = object.getattr(intern!(object.py(), "type"))?;
        let message_type = native.cast::<Type>().map_err(PyErr::from)?.get().message_type().clone();
        let is_bytes = message_type == <[u8] as hazcat::Kind>::message_type();
        Ok((Self { object: object.clone().unbind(), is_bytes }, message_type))
    }

    pub fn clone_ref(&self, py: Python<'_>) -> Self {
        Self { object: self.object.clone_ref(py), is_bytes: self.is_bytes }
    }
}
