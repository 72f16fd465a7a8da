//! Encoding and decoding for a topic's type, whichever form that has.

use hazcat_core::{Error, Header, MessageType, Result, schema::Schema};

use crate::{Catalog, Layout, Mapping, Parts, Value, decode, encode, serialized_type};

/// A topic's type that is known only at run time. It turns messages into [`Value`]s and back.
///
/// ```
/// use hazcat_cdr::{Catalog, DynamicType, Value};
///
/// let twist = DynamicType::of_ros(Catalog::standard().schema("geometry_msgs/msg/Twist")?);
/// let forward = Value::record([("linear", Value::record([("x", Value::Double(0.5))]))]);
/// let message = twist.encode(&forward)?;
///
/// let decoded = twist.decode(&message.body)?;
/// assert_eq!(decoded.get("linear").and_then(|it| it.get("x")), Some(&Value::Double(0.5)));
/// # Ok::<(), hazcat::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct DynamicType {
    message_type: MessageType,
    /// The layout of the body's elements, unless that is a record.
    layout: Option<Layout>,
    /// The ROS type that it is or stands for, with the way from that type's CDR to a message.
    ros: Option<(Schema, Mapping)>,
}

impl DynamicType {
    /// For a type as an endpoint announced it. A body that nothing describes is a list of bytes.
    ///
    /// # Errors
    ///
    /// If it has a `ros2msg` schema that is damaged.
    pub fn new(message_type: &MessageType) -> Result<Self> {
        let (message_type, mapping) = (message_type.clone(), Mapping::of_hazcat(message_type));
        if let Some(schema) = Schema::of(&message_type).transpose()? {
            return Ok(Self { message_type, layout: None, ros: Some((schema, mapping?)) });
        }
        let native = mapping.ok().filter(|it| {
            *it.message_type() != serialized_type(it.ros_type())
                && *it == Mapping::of_ros(it.ros_type())
        });
        let ros = native.and_then(|it| Some((Catalog::standard().schema(it.ros_type()).ok()?, it)));
        Ok(Self { layout: Some(Layout::of_elements(&message_type)), message_type, ros })
    }

    /// For a ROS type. Images, clouds and single numbers get Hazcat's own forms, as on any topic.
    pub fn of_ros(schema: Schema) -> Self {
        let mapping = Mapping::of_schema(&schema);
        let message_type = mapping.message_type().clone();
        let layout = message_type.schema().is_none().then(|| Layout::of_elements(&message_type));
        Self { message_type, layout, ros: Some((schema, mapping)) }
    }

    /// Like [`of_ros`](Self::of_ros), for a topic that has another [mapping](Mapping::new) of the type.
    ///
    /// # Errors
    ///
    /// If the ROS type does not map to `message_type`.
    pub fn of_ros_as(schema: Schema, message_type: &MessageType) -> Result<Self> {
        let mapping = Mapping::new(message_type, &schema.root().name)?;
        if *message_type == schema.message_type() {
            return Self::new(&schema.message_type());
        }
        let layout = Some(Layout::of_elements(message_type));
        Ok(Self { message_type: message_type.clone(), layout, ros: Some((schema, mapping)) })
    }

    /// The type to give an untyped endpoint.
    pub fn message_type(&self) -> &MessageType {
        &self.message_type
    }

    /// The definition of the ROS type that it is, if it is a record, an image, a cloud or a number.
    pub fn schema(&self) -> Option<&Schema> {
        self.ros.as_ref().map(|(schema, _)| schema)
    }

    /// A message's body: a record's fields, a plain value, or a list of elements.
    ///
    /// It takes any bytes, in time and memory that are in proportion to them: a message may have
    /// eight values for each of its bytes, and a thousand more. Bounds are not checked.
    ///
    /// # Errors
    ///
    /// If the body is damaged, or past that limit.
    pub fn decode<'a>(&'a self, body: &'a [u8]) -> Result<Value<'a>> {
        match (&self.layout, self.schema()) {
            (Some(layout), _) if self.is_one(layout) && body.len() == layout.size() => {
                layout.decode(body)
            }
            (Some(layout), _) => layout.decode_list(body),
            (None, schema) => decode::record(schema.expect("it has one or the other"), body),
        }
    }

    /// A message with this value, which is shaped as `decode` gives it. An image, a cloud or a
    /// number may also be given as the fields of its ROS type.
    ///
    /// # Errors
    ///
    /// If the value does not suit the type. The error names the field.
    pub fn encode(&self, value: &Value<'_>) -> Result<Parts<'static>> {
        let has_info = !self.message_type.info_layout().is_empty();
        match (&self.ros, &self.layout) {
            (Some((schema, mapping)), _) if has_info || matches!(value, Value::Record(_)) => {
                let cdr = encode::record(schema, value)?;
                let Parts { header, info, body, mended } = mapping.read(&cdr)?;
                Ok(Parts { header, info, body: body.into_owned().into(), mended })
            }
            (_, Some(layout)) if !has_info => {
                let mut body = Vec::new();
                match self.is_one(layout) {
                    true => layout.encode(Some(value), &mut body)?,
                    false => layout.encode_list(value, &mut body)?,
                }
                Ok(Parts {
                    header: Header::default(),
                    info: Vec::new(),
                    body: body.into(),
                    mended: None,
                })
            }
            _ => Err(Error::invalid(format!(
                "no definition tells how to make a {}",
                self.message_type
            ))),
        }
    }

    fn is_one(&self, layout: &Layout) -> bool {
        self.message_type.is_single() && layout.size() == self.message_type.element_size()
    }
}
