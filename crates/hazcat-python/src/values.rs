//! Python's values to and from those that records are encoded of.

use hazcat::{DataType, limits};
use hazcat_cdr::Value;
use pyo3::{
    IntoPyObjectExt,
    prelude::*,
    sync::PyOnceLock,
    types::{PyBool, PyBytes, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple},
};

use crate::{
    error::{Failure, Result},
    infos::data_type_of,
};

/// A list of numbers, as the name of their type and their bytes.
#[pyclass(module = "hazcat._native", frozen)]
pub struct Numbers(DataType, Py<PyBytes>);

#[pymethods]
impl Numbers {
    #[new]
    fn new(data_type: &str, bytes: Py<PyBytes>) -> Result<Self> {
        Ok(Self(data_type_of(data_type)?, bytes))
    }
}

/// `depth` counts the objects that this one is within.
pub fn from_python(object: &Bound<'_, PyAny>, depth: usize) -> Result<Value<'static>> {
    static SIMPLIFY: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    // A level of records may take a list, an object, and the dictionary that it is simplified to.
    if depth > 4 * limits::NESTING {
        return Err(Failure::invalid("this value contains itself, or nests too deeply"));
    }
    let inner = |object: Bound<'_, PyAny>| from_python(&object, depth + 1);
    Ok(if let Ok(number) = object.cast::<PyFloat>() {
        Value::Double(number.value())
    } else if let Ok(flag) = object.cast::<PyBool>() {
        Value::Bool(flag.is_true())
    } else if object.is_instance_of::<PyInt>() {
        let whole = object.extract().map(Value::Unsigned);
        // One that is too large for either is refused later, with the name of its field.
        let whole = whole.or_else(|_: PyErr| object.extract().map(Value::Signed));
        whole.or_else(|_: PyErr| object.extract().map(Value::Double))?
    } else if let Ok(text) = object.cast::<PyString>() {
        text.to_cow()?.into_owned().into()
    } else if let Ok(fields) = object.cast::<PyDict>() {
        let field = |item: Bound<'_, PyAny>| {
            let (name, value): (Bound<'_, PyAny>, _) = item.extract()?;
            Ok((name.to_string().into(), inner(value)?))
        };
        // A list of its items, since simplifying one runs code that may change the dictionary.
        Value::Record(fields.items().into_iter().map(field).collect::<Result<_>>()?)
    } else if object.is_instance_of::<PyList>() || object.is_instance_of::<PyTuple>() {
        Value::List(object.try_iter()?.map(|item| inner(item?)).collect::<Result<_>>()?)
    } else if let Ok(numbers) = object.cast::<Numbers>() {
        let Numbers(data_type, bytes) = numbers.get();
        Value::Numbers(*data_type, bytes.as_bytes(object.py()).to_vec().into())
    } else {
        inner(SIMPLIFY.import(object.py(), "hazcat._values", "simplify")?.call1((object,))?)?
    })
}

/// A record becomes a tuple of its fields, and a list of numbers their bytes.
pub fn to_python<'py>(py: Python<'py>, value: &Value<'_>) -> PyResult<Bound<'py, PyAny>> {
    match value {
        Value::Bool(flag) => flag.into_bound_py_any(py),
        Value::Signed(number) => number.into_bound_py_any(py),
        Value::Unsigned(number) => number.into_bound_py_any(py),
        Value::Single(number) => number.into_bound_py_any(py),
        Value::Double(number) => number.into_bound_py_any(py),
        Value::Text(text) => text.into_bound_py_any(py),
        Value::Numbers(_, bytes) => Ok(PyBytes::new(py, bytes).into_any()),
        Value::List(items) => {
            let items = items.iter().map(|item| to_python(py, item));
            items.collect::<PyResult<Vec<_>>>()?.into_bound_py_any(py)
        }
        Value::Record(fields) => {
            let fields = fields.iter().map(|(_, field)| to_python(py, field));
            PyTuple::new(py, fields.collect::<PyResult<Vec<_>>>()?).map(Bound::into_any)
        }
        _ => Ok(py.None().into_bound(py)),
    }
}
