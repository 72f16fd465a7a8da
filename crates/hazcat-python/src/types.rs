//! The type of a topic, with what it tells of its messages.

use std::{collections::HashMap, path::PathBuf, sync::OnceLock};

use hazcat::{
    Error, Image, Kind, MessageType, PointCloud2, Tensor,
    schema::{Count, Definition, Element, Field, Literal, Schema, full_name},
};
use hazcat_cdr::{Catalog, DynamicType, Layout, Shape};
use pyo3::{IntoPyObjectExt, prelude::*, types::PyBytes};

use crate::{
    error::{Failure, Result},
    infos::name_of,
    values,
};

#[pyclass(module = "hazcat._native", frozen)]
pub struct Type {
    message_type: MessageType,
    /// Made when it is first needed, so that a damaged schema fails only the reading of a message.
    dynamic: OnceLock<DynamicType>,
}

/// A field's name; its element, which is the name of a number, a record or a `.msg` type; its length
/// if it is a list, which is 0 unless that is fixed; and its default.
type FieldParts<'py> = (String, String, Option<usize>, Option<Vec<Bound<'py, PyAny>>>);
/// A record's name, its `.msg` text, its fields and its constants.
type DefinitionParts<'py> =
    (String, String, Vec<FieldParts<'py>>, Vec<(String, Bound<'py, PyAny>)>);

impl Type {
    pub fn new(message_type: MessageType) -> Self {
        Self { message_type, dynamic: OnceLock::new() }
    }

    fn of_ros(schema: Schema) -> Self {
        let dynamic = DynamicType::of_ros(schema);
        Self { message_type: dynamic.message_type().clone(), dynamic: dynamic.into() }
    }

    pub fn message_type(&self) -> &MessageType {
        &self.message_type
    }

    fn dynamic(&self) -> Result<&DynamicType> {
        if let Some(known) = self.dynamic.get() {
            return Ok(known);
        }
        let new = DynamicType::new(&self.message_type)?;
        Ok(self.dynamic.get_or_init(|| new))
    }
}

#[pymethods]
impl Type {
    /// The types of images, clouds and tensors.
    #[staticmethod]
    fn built_in() -> [Self; 3] {
        [Image::message_type(), PointCloud2::message_type(), Tensor::message_type()].map(Self::new)
    }

    /// One element of this layout, or any number of them.
    #[staticmethod]
    fn plain(name: &str, layout: &str, size: usize, align: usize, is_single: bool) -> Result<Self> {
        Ok(Self::new(match is_single {
            true => MessageType::from_layout(name, layout, size, align)?.single(),
            false => MessageType::from_layout(&format!("[{name}]"), layout, size, align)?,
        }))
    }

    /// A ROS type from these packages, a sourced ROS, or the standard ones.
    #[staticmethod]
    fn named(name: &str, packages: Vec<(String, PathBuf)>) -> Result<Self> {
        let add = |catalog: Catalog, (name, directory): &(String, _)| {
            catalog.with_package(name, directory)
        };
        Ok(Self::of_ros(packages.iter().fold(Catalog::installed(), add).schema(name)?))
    }

    /// The names of the types in a package's directory.
    #[staticmethod]
    fn names_in(package: &str, directory: PathBuf) -> Result<Vec<String>> {
        Ok(Catalog::standard().with_package(package, directory).names()?)
    }

    /// A record, from the `.msg` text of each type that it uses.
    #[staticmethod]
    fn declared(name: &str, texts: HashMap<String, String>) -> Result<Self> {
        let find = |name: &str| {
            let Some(text) = texts.get(name) else {
                return Catalog::standard().schema(name).map(|it| it.root().clone());
            };
            Definition::parse(name, text).map_err(|error| {
                let line = text.lines().nth(error.line.saturating_sub(1)).unwrap_or_default();
                Error::invalid(format!("{name}, in `{}`: {}", line.escape_debug(), error.cause))
            })
        };
        Ok(Self::of_ros(Schema::resolve(name, find)?))
    }

    /// A record's name with its `msg`, if it is valid.
    #[staticmethod]
    fn full_name(name: &str) -> Result<String> {
        Ok(full_name(name)?)
    }

    #[getter]
    fn name(&self) -> &str {
        self.message_type.name()
    }

    /// What two types have in common if a message of one is a message of the other.
    #[getter]
    fn identity(&self) -> (String, Option<(&str, &str)>) {
        (self.message_type.to_string(), self.message_type.schema())
    }

    #[getter]
    fn info_layout(&self) -> &str {
        self.message_type.info_layout()
    }

    /// The elements of a body as NumPy's `dtype` takes them, and whether there is exactly one.
    fn elements<'py>(&self, py: Python<'py>) -> PyResult<(Bound<'py, PyAny>, bool)> {
        let layout = Layout::of_elements(&self.message_type);
        let is_whole = layout.size() == self.message_type.element_size();
        Ok((describe_layout(py, &layout)?, is_whole && self.message_type.is_single()))
    }

    /// The records of its ROS type, the outermost first. There are none if it has no such type.
    fn definitions<'py>(&self, py: Python<'py>) -> Result<Vec<DefinitionParts<'py>>> {
        let all = self.dynamic()?.schema().map_or(&[][..], Schema::definitions);
        Ok(all.iter().map(|it| describe_definition(py, it)).collect::<PyResult<_>>()?)
    }

    /// The stamp and frame id, the info and the body of a message with this value.
    #[expect(clippy::type_complexity, reason = "Python takes it apart at once")]
    fn encode<'py>(
        &self,
        value: &Bound<'py, PyAny>,
    ) -> Result<((i64, String), Vec<u8>, Bound<'py, PyBytes>)> {
        let parts = self.dynamic()?.encode(&values::from_python(value, 0)?)?;
        let header = (parts.header.stamp(), parts.header.frame_id().into());
        Ok((header, parts.info, PyBytes::new(value.py(), &parts.body)))
    }

    fn decode<'py>(&self, py: Python<'py>, body: &[u8]) -> Result<Bound<'py, PyAny>> {
        let value = self.dynamic()?.decode(body).map_err(|error| {
            let name = self.name().escape_debug();
            Failure::invalid(format!(
                "a message is no {name}: {error}; see that its publisher has this type"
            ))
        })?;
        Ok(values::to_python(py, &value)?)
    }
}

fn describe_layout<'py>(py: Python<'py>, layout: &Layout) -> PyResult<Bound<'py, PyAny>> {
    match layout.shape() {
        Shape::Array(element, len) => (describe_layout(py, element)?, (len,)).into_bound_py_any(py),
        Shape::Struct(_, fields) => {
            let fields = fields.iter().map(|(name, it)| Ok((name, describe_layout(py, it)?)));
            fields.collect::<PyResult<Vec<_>>>()?.into_bound_py_any(py)
        }
        // NumPy has no such numbers, so they go as their bits.
        Shape::Number(hazcat::DataType::Bf16) => "uint16".into_bound_py_any(py),
        Shape::Number(data_type) => name_of(*data_type).into_bound_py_any(py),
        _ => format!("V{}", layout.size()).into_bound_py_any(py),
    }
}

fn describe_definition<'py>(py: Python<'py>, of: &Definition) -> PyResult<DefinitionParts<'py>> {
    let literal = |literal: &Literal| match literal {
        Literal::Bool(value) => value.into_bound_py_any(py),
        Literal::Integer(value) => value.into_bound_py_any(py),
        Literal::Float(value) => value.into_bound_py_any(py),
        Literal::Text(value) => value.into_bound_py_any(py),
    };
    let field = |Field { name, element, count, default, .. }: &Field| {
        let element = match element {
            Element::Bool => "bool",
            Element::Byte => "uint8",
            Element::Number(data_type) => name_of(*data_type),
            Element::String(_) | Element::WideString(_) => "string",
            Element::Record(name) => name,
        };
        let len = match count {
            Count::One => None,
            Count::Array(len) => Some(*len),
            Count::Sequence(_) => Some(0),
        };
        let default = default.as_ref().map(|all| all.iter().map(literal).collect()).transpose()?;
        Ok((name.clone(), element.into(), len, default))
    };
    let constants = of.constants.iter().map(|it| Ok((it.name.clone(), literal(&it.value)?)));
    let fields = of.fields.iter().map(field).collect::<PyResult<_>>()?;
    Ok((of.name.clone(), of.to_string(), fields, constants.collect::<PyResult<_>>()?))
}
