//! The types and values that a user types.

use anyhow::{Context, Result, bail};
use hazcat::MessageType;
use hazcat_cdr::{Catalog, DynamicType, Parts, Value, serialized_type};

pub fn parse(yaml: &str) -> Result<Value<'static>> {
    serde_norway::from_str(yaml).context("--value is not YAML such as '{linear: {x: 0.5}}'")
}

/// The type that `--type` names, as a topic's. What the topic's endpoints have is `announced`, whose
/// definition serves if no package here has one.
pub fn named(name: &str, announced: Option<&MessageType>) -> Result<DynamicType> {
    let name = hazcat::schema::full_name(name)?;
    let serialized = announced.filter(|it| **it == serialized_type(&name));
    match (Catalog::installed().schema(&name), serialized) {
        (Ok(schema), _) => {
            let asked = announced.and_then(|it| DynamicType::of_ros_as(schema.clone(), it).ok());
            Ok(asked.unwrap_or_else(|| DynamicType::of_ros(schema)))
        }
        (Err(_), Some(announced)) if announced.schema().is_some() => of(announced),
        (Err(error), _) => Err(error.into()),
    }
}

/// The type that an endpoint announced. One that is only a ROS type's name is looked up.
pub fn of(announced: &MessageType) -> Result<DynamicType> {
    let mut dynamic = DynamicType::new(announced)?;
    if dynamic.schema().is_none() && *announced == serialized_type(announced.name()) {
        dynamic = DynamicType::new(&Catalog::installed().schema(announced.name())?.message_type())?;
    }
    Ok(dynamic)
}

pub fn encode(of: &DynamicType, value: &Value<'_>) -> Result<Parts<'static>> {
    let name = of.schema().map_or(of.message_type().name(), |it| &it.root().name);
    // A record of one field, such as a `std_msgs/Bool`, may be given as that field alone.
    let whole = match of.schema().map(|it| &it.root().fields[..]) {
        Some([only]) if !matches!(value, Value::Record(_)) => {
            &Value::record([(&*only.name, value.clone())])
        }
        _ => value,
    };
    match of.encode(whole) {
        Ok(parts) => Ok(parts),
        Err(error) => bail!("--value is no {}: {error}", name.escape_debug()),
    }
}

/// Sets a field of a record, and makes the records on the way to it.
pub fn set(record: &mut Value<'static>, path: &[&str], value: Value<'static>) {
    let Some((&name, rest)) = path.split_first() else { return *record = value };
    let Value::Record(fields) = record else { return };
    let index = fields.iter().position(|(own, _)| own == name).unwrap_or_else(|| {
        fields.push((name.to_owned().into(), Value::record([])));
        fields.len() - 1
    });
    set(&mut fields[index].1, rest, value);
}
