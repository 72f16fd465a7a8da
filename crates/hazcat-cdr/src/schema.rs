//! Definitions of ROS types, in the `ros2msg` form that recordings hold.

use std::{collections::HashSet, fmt::Write};

use hazcat_core::DataType;

use crate::{Layout, Shape};

pub(crate) const IMAGE: &str = "std_msgs/Header header\nuint32 height\nuint32 width\n\
    string encoding\nuint8 is_bigendian\nuint32 step\nuint8[] data\n";
pub(crate) const CLOUD: &str = "std_msgs/Header header\nuint32 height\nuint32 width\n\
    sensor_msgs/PointField[] fields\nbool is_bigendian\nuint32 point_step\nuint32 row_step\n\
    uint8[] data\nbool is_dense\n";
pub(crate) const POINT_FIELD: &str = "uint8 INT8=1\nuint8 UINT8=2\nuint8 INT16=3\nuint8 UINT16=4\n\
    uint8 INT32=5\nuint8 UINT32=6\nuint8 FLOAT32=7\nuint8 FLOAT64=8\n\
    string name\nuint32 offset\nuint8 datatype\nuint32 count\n";
pub(crate) const TENSOR: &str = "std_msgs/Header header\nstring data_type\nuint64[] shape\n\
    uint64[] strides\nuint8[] data\n";

/// The definition of a type that another uses, to follow that one's.
pub(crate) fn dependency(name: &str, definition: &str) -> String {
    format!("{}\nMSG: {name}\n{definition}", "=".repeat(80))
}

/// What a type with a header ends with.
pub(crate) fn header() -> String {
    dependency("std_msgs/Header", "builtin_interfaces/Time stamp\nstring frame_id\n")
        + &dependency("builtin_interfaces/Time", "int32 sec\nuint32 nanosec\n")
}

/// Defines a type and the structs within it, under names that ROS allows.
pub(crate) struct Definer {
    package: String,
    names: HashSet<String>,
    defined: Vec<(Layout, String)>,
    dependencies: String,
}

impl Definer {
    /// Also returns the ROS name of the type.
    pub(crate) fn new(package: String, name: &str) -> (Self, String) {
        let mut names = HashSet::from(["Header".into()]);
        let full = format!("{package}/msg/{}", unique(type_name(name), "", &mut names));
        (Self { package, names, defined: Vec::new(), dependencies: String::new() }, full)
    }

    /// One line for each field that has bytes. Their names are added to those `taken`.
    pub(crate) fn fields(
        &mut self,
        fields: &[(String, Layout)],
        taken: &mut HashSet<String>,
    ) -> String {
        let mut text = String::new();
        for (label, layout) in fields.iter().filter(|(_, layout)| layout.size() > 0) {
            let name = unique(field_name(label), "_", taken);
            let _ = writeln!(text, "{} {name}", self.field_type(layout));
        }
        text
    }

    /// ROS has no arrays of arrays, so those are flattened.
    pub(crate) fn field_type(&mut self, layout: &Layout) -> String {
        let inner = layout.innermost();
        match layout.shape() {
            Shape::Number(data_type) => number(*data_type).into(),
            Shape::Array(..) => {
                format!("{}[{}]", self.field_type(inner), layout.size() / inner.size())
            }
            Shape::Struct(name, fields) => {
                if let Some((_, name)) = self.defined.iter().find(|(known, _)| known == layout) {
                    return name.clone();
                }
                let name = unique(type_name(name), "", &mut self.names);
                let name = format!("{}/{name}", self.package);
                let definition = self.fields(fields, &mut HashSet::new());
                self.dependencies += &dependency(&name, &definition);
                self.defined.push((layout.clone(), name.clone()));
                name
            }
        }
    }

    pub(crate) fn finish(self, definition: String) -> String {
        definition + &self.dependencies + &header()
    }
}

/// ROS has no 16-bit floats, so they go as their bits.
fn number(data_type: DataType) -> &'static str {
    match data_type {
        DataType::U8 => "uint8",
        DataType::I8 => "int8",
        DataType::I16 => "int16",
        DataType::U32 => "uint32",
        DataType::I32 => "int32",
        DataType::U64 => "uint64",
        DataType::I64 => "int64",
        DataType::F32 => "float32",
        DataType::F64 => "float64",
        _ => "uint16",
    }
}

pub(crate) fn unique(name: String, joint: &str, taken: &mut HashSet<String>) -> String {
    let numbered = (2..).map(|number| format!("{name}{joint}{number}"));
    let free = [name.clone()].into_iter().chain(numbered).find(|name| taken.insert(name.clone()));
    free.expect("the numbers do not end")
}

fn words(name: &str) -> impl Iterator<Item = &str> {
    name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty())
}

fn type_name(name: &str) -> String {
    let name: String = words(name).map(|word| word[..1].to_uppercase() + &word[1..]).collect();
    if name.starts_with(char::is_alphabetic) { name } else { format!("Type{name}") }
}

fn field_name(label: &str) -> String {
    let mut words: Vec<_> = words(label).collect();
    if !words.first().is_some_and(|first| first.starts_with(char::is_alphabetic)) {
        words.insert(0, "field");
    }
    words.join("_").to_lowercase()
}
