//! Which Hazcat type goes with which ROS type, and the conversion of one message.

use std::borrow::Cow;

use hazcat_core::{
    DataType, Error, Header, Image, Info, Kind, Loan, LoanMut, MessageType, Number, PointCloud2,
    Publisher, Result, Tensor, TensorInfo, Untyped, schema::Schema,
};

use crate::{
    array::{self, Array},
    cloud,
    generated::{self, Generated},
    image, schema,
    stream::{Reader, Writer},
};

/// The info of a message whose body is a serialised ROS message, which needs none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Serialized;

impl Info for Serialized {
    fn layout() -> String {
        "CDR".into()
    }

    fn encode(&self, _out: &mut Vec<u8>) {}

    fn decode(_bytes: &[u8]) -> Result<Self> {
        Ok(Self)
    }
}

/// The Hazcat type that carries a ROS type, such as `geometry_msgs/msg/Twist`, as its CDR bytes.
pub fn serialized_type(ros_type: &str) -> MessageType {
    struct Bytes;

    impl Kind for Bytes {
        type Info = Serialized;
        type Element = u8;

        fn message_type() -> MessageType {
            serialized_type("")
        }
    }

    MessageType::new::<Bytes>(ros_type)
}

/// A Hazcat type and a ROS type that hold the same.
///
/// ```
/// use hazcat::{Kind, Untyped};
/// use hazcat_cdr::Mapping;
/// # let directory = tempfile::tempdir()?;
/// # let node = hazcat::Node::builder("doc").directory(&directory).build()?;
///
/// let mut speeds = node.publisher::<f32>("/speed").build()?;
/// let mut any = node.subscriber::<Untyped>("/speed").build()?;
/// let mut speed = speeds.loan()?;
/// *speed = 1.5;
/// speeds.publish(speed)?;
///
/// let mapping = Mapping::of_hazcat(&f32::message_type())?;
/// assert_eq!(mapping.ros_type(), "std_msgs/msg/Float32");
/// let mut cdr = Vec::new();
/// mapping.serialize(&any.recv()?, &mut cdr)?;
/// assert_eq!(cdr[4..], 1.5f32.to_ne_bytes());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mapping {
    hazcat: MessageType,
    ros: String,
    form: Form,
}

/// A message that was [read](Mapping::read) from CDR, ready for a loan in any domain.
#[derive(Debug)]
#[non_exhaustive]
pub struct Parts<'a> {
    /// Its stamp and frame id.
    pub header: Header,
    /// Its info, encoded.
    pub info: Vec<u8>,
    /// Its body.
    pub body: Cow<'a, [u8]>,
    /// What was wrong with the message and has been corrected, to tell the user once.
    pub mended: Option<&'static str>,
}

impl Parts<'_> {
    /// Copies it into a loan of `publisher`, which has the mapping's Hazcat type.
    ///
    /// # Errors
    ///
    /// If the loan fails.
    pub fn into_loan(self, publisher: &mut Publisher<Untyped>) -> Result<LoanMut<Untyped>> {
        let mut loan = publisher.loan_sized(self.info, self.body.len())?;
        *loan.header_mut() = self.header;
        loan.data_mut().copy_from_slice(&self.body);
        Ok(loan)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Form {
    Image,
    Cloud,
    Tensor(DataType),
    Slice(DataType),
    Number(DataType),
    /// A record that has a header fills Hazcat's own.
    Serialized {
        has_header: bool,
    },
    WholeTensor,
    Generated(Box<Generated>),
}

impl Mapping {
    /// The mapping between these two. Any ROS type goes with its [`serialized_type`].
    ///
    /// # Errors
    ///
    /// If there is none.
    pub fn new(hazcat: &MessageType, ros_type: &str) -> Result<Self> {
        let mut all = Self::built_in().chain([Self::serialized(ros_type)]);
        let found = all.find(|known| known.hazcat == *hazcat && known.ros == ros_type);
        found.map(|found| found.described_as(hazcat)).ok_or_else(|| {
            Error::invalid(format!(
                "ROS's {} does not map to {hazcat}; give one side the other's type",
                ros_type.escape_debug()
            ))
        })
    }

    /// The mapping of a Hazcat type.
    ///
    /// # Errors
    ///
    /// If it has none, or is [`Tensor`], which has [one for each data type](Self::of_tensor).
    pub fn of_hazcat(hazcat: &MessageType) -> Result<Self> {
        let mut all = Self::built_in().chain([Self::serialized(hazcat.name())]);
        match all.find(|known| known.hazcat == *hazcat) {
            Some(Self { form: Form::Tensor(_), .. }) => {
                Err(Error::invalid("a tensor's ROS type depends on its data type; give that"))
            }
            Some(mapping) => Ok(mapping.described_as(hazcat)),
            None => Err(Error::invalid(format!("ROS has no type for {hazcat}"))),
        }
    }

    /// The mapping of tensors with this data type.
    ///
    /// # Errors
    ///
    /// If ROS has no such numbers.
    pub fn of_tensor(data_type: DataType) -> Result<Self> {
        Self::built_in().find(|known| known.form == Form::Tensor(data_type)).ok_or_else(|| {
            Error::invalid(format!("ROS has no array of {data_type:?}; convert the tensor to F32"))
        })
    }

    /// The mapping of a ROS type that loses nothing: images, clouds and single numbers become
    /// Hazcat's own, and all else stays serialised.
    pub fn of_ros(ros_type: &str) -> Self {
        let is_own = |known: &Self| {
            matches!(known.form, Form::Image | Form::Cloud | Form::Number(_))
                && known.ros != "std_msgs/msg/Byte"
        };
        let own = Self::built_in().filter(is_own).find(|known| known.ros == ros_type);
        own.unwrap_or_else(|| Self::serialized(ros_type))
    }

    /// Like [`of_ros`](Self::of_ros), but what stays serialised is a record, with this schema.
    pub fn of_schema(schema: &Schema) -> Self {
        Self::of_ros(&schema.root().name).described_as(&schema.message_type())
    }

    /// The mapping for a recording, which any type has and which keeps stamps and frame ids.
    /// Images, clouds and serialised types are ROS's own. So is a number that announces a schema,
    /// since it stands for a type such as `std_msgs/msg/Int32`. Most others are
    /// [generated](Self::generated).
    pub fn for_recording(hazcat: &MessageType) -> Self {
        let hazcat = hazcat.clone();
        match Self::of_hazcat(&hazcat) {
            Ok(own @ Self { form: Form::Image | Form::Cloud | Form::Serialized { .. }, .. }) => {
                Self { hazcat, ..own }
            }
            Ok(own @ Self { form: Form::Number(_), .. }) if hazcat.schema().is_some() => {
                Self { hazcat, ..own }
            }
            _ if hazcat == Tensor::message_type() => {
                Self { hazcat, ros: "hazcat_msgs/msg/Tensor".into(), form: Form::WholeTensor }
            }
            _ => Self::generated(&hazcat),
        }
    }

    /// The mapping to a ROS type that is made from the type's layout.
    ///
    /// It has a `header`, an `info` if the kind has one, and then a struct's fields, or else `data`.
    /// Names are bent to ROS's rules, nested arrays are flattened, and 16-bit floats are `uint16`.
    pub fn generated(hazcat: &MessageType) -> Self {
        let generated = Generated::new(hazcat);
        let (ros, _) = generated.define(hazcat);
        Self { hazcat: hazcat.clone(), ros, form: Form::Generated(generated.into()) }
    }

    /// The language and text of the ROS type's definition. Of the [recordings'](Self::for_recording)
    /// mappings, only a serialised type that came without a [schema](MessageType::schema) has none.
    pub fn schema(&self) -> Option<(&str, String)> {
        let text = match &self.form {
            Form::Image => schema::IMAGE.to_owned() + &schema::header(),
            Form::Cloud => {
                let field = schema::dependency("sensor_msgs/PointField", schema::POINT_FIELD);
                schema::CLOUD.to_owned() + &field + &schema::header()
            }
            Form::WholeTensor => schema::TENSOR.to_owned() + &schema::header(),
            Form::Generated(generated) => generated.define(&self.hazcat).1,
            Form::Serialized { .. } | Form::Number(_) => {
                return self.hazcat.schema().map(|(of, text)| (of, text.into()));
            }
            Form::Tensor(_) | Form::Slice(_) => return None,
        };
        Some(("ros2msg", text))
    }

    fn serialized(ros_type: &str) -> Self {
        let form = Form::Serialized { has_header: false };
        Self { hazcat: serialized_type(ros_type), ros: ros_type.into(), form }
    }

    /// The same with the schema of `hazcat`, which is its own type, if that is serialised.
    fn described_as(self, hazcat: &MessageType) -> Self {
        let Form::Serialized { .. } = self.form else { return self };
        let has_header = Schema::of(hazcat).is_some_and(|it| it.is_ok_and(|it| it.has_header()));
        Self { hazcat: hazcat.clone(), form: Form::Serialized { has_header }, ..self }
    }

    fn built_in() -> impl Iterator<Item = Self> {
        fn pair<K: Kind + ?Sized>(ros: String, form: Form) -> Mapping {
            Mapping { hazcat: K::message_type(), ros, form }
        }
        fn numbers<N: Number>(name: &str) -> [Mapping; 3] {
            let array = || format!("std_msgs/msg/{name}MultiArray");
            [
                pair::<N>(format!("std_msgs/msg/{name}"), Form::Number(N::DATA_TYPE)),
                pair::<[N]>(array(), Form::Slice(N::DATA_TYPE)),
                pair::<Tensor>(array(), Form::Tensor(N::DATA_TYPE)),
            ]
        }
        let sensors = [
            pair::<Image>("sensor_msgs/msg/Image".into(), Form::Image),
            pair::<PointCloud2>("sensor_msgs/msg/PointCloud2".into(), Form::Cloud),
        ];
        let numbers = [
            numbers::<u8>("UInt8"),
            numbers::<u8>("Byte"),
            numbers::<i8>("Int8"),
            numbers::<u16>("UInt16"),
            numbers::<i16>("Int16"),
            numbers::<u32>("UInt32"),
            numbers::<i32>("Int32"),
            numbers::<u64>("UInt64"),
            numbers::<i64>("Int64"),
            numbers::<f32>("Float32"),
            numbers::<f64>("Float64"),
        ];
        sensors.into_iter().chain(numbers.into_iter().flatten())
    }

    /// The type on Hazcat's side.
    pub fn message_type(&self) -> &MessageType {
        &self.hazcat
    }

    /// The type on ROS's side, such as `sensor_msgs/msg/Image`.
    pub fn ros_type(&self) -> &str {
        &self.ros
    }

    /// Writes a message as CDR, in place of what `out` has.
    ///
    /// # Errors
    ///
    /// If it is of another type or is not valid, or the ROS type cannot hold it.
    pub fn serialize(&self, message: &Loan<Untyped>, out: &mut Vec<u8>) -> Result<()> {
        if *message.message_type() != self.hazcat {
            let (found, ours) = (message.message_type(), &self.hazcat);
            return Err(Error::invalid(format!("the message is {found}, and not {ours}")));
        }
        self.serialize_parts((message.header(), message.info(), message.data()), out)
    }

    /// The same for the header, the info and the body of a message that is known to have this type.
    #[doc(hidden)]
    pub fn serialize_parts(&self, parts: (&Header, &[u8], &[u8]), out: &mut Vec<u8>) -> Result<()> {
        let ((header, info, body), mut writer) = (parts, Writer::new(out));
        match self.form {
            Form::Image => {
                writer.header(header)?;
                image::write(&Info::decode(info)?, body, &mut writer)?;
            }
            Form::Cloud => {
                writer.header(header)?;
                cloud::write(&Info::decode(info)?, body, &mut writer)?;
            }
            Form::Tensor(data_type) => {
                let info = TensorInfo::decode(info)?;
                if info.data_type() != data_type {
                    return Err(Error::invalid(format!(
                        "a tensor of {:?} is no {}; keep a topic to one data type",
                        info.data_type(),
                        self.ros
                    )));
                }
                array::write_tensor(&info, body, &mut writer)?;
            }
            Form::Slice(data_type) => array::write_slice(data_type.size(), body, &mut writer)?,
            Form::Number(data_type) => writer.aligned(data_type.size()).extend_from_slice(body),
            Form::Serialized { .. } => body.clone_into(out),
            Form::WholeTensor => {
                writer.header(header)?;
                generated::write_tensor(&Info::decode(info)?, body, &mut writer)?;
            }
            Form::Generated(ref generated) => {
                writer.header(header)?;
                generated.write(info, body, &mut writer)?;
            }
        }
        Ok(())
    }

    /// Reads a CDR message into a loan of `publisher`, which has this mapping's Hazcat type.
    ///
    /// # Errors
    ///
    /// If the message is not valid, or the loan fails.
    pub fn deserialize(
        &self,
        cdr: &[u8],
        publisher: &mut Publisher<Untyped>,
    ) -> Result<LoanMut<Untyped>> {
        self.read(cdr)?.into_loan(publisher)
    }

    /// Reads a CDR message. A wrong step or stride is corrected if the size of the data leaves no doubt.
    ///
    /// # Errors
    ///
    /// If it is not valid.
    pub fn read<'a>(&self, cdr: &'a [u8]) -> Result<Parts<'a>> {
        let (mut header, mut info, mut mended) = (Header::default(), Vec::new(), None);
        if let Form::Serialized { has_header } = self.form {
            if has_header {
                Reader::copy_header(cdr, &mut header);
            }
            return Ok(Parts { header, info, body: cdr.into(), mended });
        }
        let mut from = Reader::new(cdr)?;
        // The body, and the size of the values in it that have the message's byte order.
        let (body, size) = match self.form {
            Form::Image => {
                from.header(&mut header)?;
                let (image, body, is_mended) = image::read(&mut from)?;
                mended = is_mended
                    .then_some("its `step` is wrong, and is taken from the size of its data");
                image.encode(&mut info);
                (body, 1)
            }
            Form::Cloud => {
                from.header(&mut header)?;
                let (cloud, body, is_mended) = cloud::read(&mut from)?;
                mended = is_mended
                    .then_some("its `row_step` is wrong, and is taken from the size of its data");
                cloud.encode(&mut info);
                (body, 1)
            }
            Form::Tensor(data_type) => {
                let array = Array::read(&mut from, data_type.size())?;
                let (tensor, is_mended) = array.tensor_info(data_type)?;
                mended = is_mended.then_some("its strides are wrong, and are taken from its shape");
                tensor.encode(&mut info);
                (array.values, data_type.size())
            }
            Form::Slice(data_type) => {
                (Array::read(&mut from, data_type.size())?.values, data_type.size())
            }
            Form::Number(_) | Form::Serialized { .. } => {
                let size = self.hazcat.element_size();
                (from.values(1, size)?, size)
            }
            Form::WholeTensor => {
                from.header(&mut header)?;
                let body;
                (info, body) = generated::read_tensor(&mut from)?;
                (body, 1)
            }
            Form::Generated(ref generated) => {
                from.header(&mut header)?;
                let (info, body) = generated.read(&mut from)?;
                return Ok(Parts { header, info, body: body.into(), mended });
            }
        };
        Ok(Parts { header, info, body: from.native(body, size), mended })
    }
}
