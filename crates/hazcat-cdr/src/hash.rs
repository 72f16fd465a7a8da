//! ROS's type hash.

use hazcat_core::{
    DataType,
    schema::{Count, Definition, Element, Schema},
};
use sha2::{Digest, Sha256};

/// The hash by which ROS 2 tells definitions apart, such as `RIHS01_9c45...`. It covers names and
/// types, and not comments, constants or defaults.
///
/// ```
/// let schema = hazcat_cdr::Catalog::standard().schema("std_msgs/msg/String")?;
/// assert!(hazcat_cdr::type_hash(&schema).starts_with("RIHS01_df668c74"));
/// # Ok::<(), hazcat::Error>(())
/// ```
pub fn type_hash(schema: &Schema) -> String {
    let mut others: Vec<_> = schema.definitions()[1..].iter().collect();
    others.sort_by_key(|definition| &definition.name);
    let others: Vec<_> = others.into_iter().map(describe).collect();
    // It is the hash of this very text, spaces and all. Names have nothing that JSON would escape.
    let text = format!(
        r#"{{"type_description": {}, "referenced_type_descriptions": [{}]}}"#,
        describe(schema.root()),
        others.join(", ")
    );
    let digits = Sha256::digest(text).into_iter().map(|byte| format!("{byte:02x}"));
    format!("RIHS01_{}", digits.collect::<String>())
}

fn describe(Definition { name, fields, .. }: &Definition) -> String {
    let mut fields: Vec<_> =
        fields.iter().map(|it| field(&it.name, &it.element, it.count)).collect();
    if fields.is_empty() {
        fields.push(field(Definition::PLACEHOLDER, &Element::Number(DataType::U8), Count::One));
    }
    format!(r#"{{"type_name": "{name}", "fields": [{}]}}"#, fields.join(", "))
}

/// The numbers are the constants of `type_description_interfaces/FieldType`.
fn field(name: &str, element: &Element, count: Count) -> String {
    use DataType::{F32, F64, I8, I16, I32, I64, U8, U16, U32, U64};
    let (id, text_bound, nested) = match *element {
        Element::Record(ref name) => (1, 0, &**name),
        Element::Number(data_type) => {
            let numbers = [I8, U8, I16, U16, I32, U32, I64, U64, F32, F64];
            (numbers.iter().position(|it| *it == data_type).map_or(0, |index| 2 + index), 0, "")
        }
        Element::Bool => (15, 0, ""),
        Element::Byte => (16, 0, ""),
        Element::String(None) => (17, 0, ""),
        Element::WideString(None) => (18, 0, ""),
        Element::String(Some(bound)) => (21, bound, ""),
        Element::WideString(Some(bound)) => (22, bound, ""),
    };
    let (id, capacity) = match count {
        Count::One => (id, 0),
        Count::Array(len) => (id + 48, len),
        Count::Sequence(Some(bound)) => (id + 96, bound),
        Count::Sequence(None) => (id + 144, 0),
    };
    format!(
        r#"{{"name": "{name}", "type": {{"type_id": {id}, "capacity": {capacity}, "string_capacity": {text_bound}, "nested_type_name": "{nested}"}}}}"#
    )
}
