//! The kinds of message that have a ROS type.

use std::marker::PhantomData;

use hazcat::{
    Error, Header, Image, Kind, Loan, LoanMut, Message, MessageType, Number, PointCloud2,
    Publisher, Tensor, Untyped,
};
use hazcat_cdr::{Serialized, serialized_type};
use r2r::WrappedTypesupport;

use crate::{
    codec::{Codec, Typing},
    rcl,
};

/// A kind of message that plain ROS nodes can exchange too.
///
/// | Hazcat | ROS 2 |
/// |---|---|
/// | [`Image`], [`PointCloud2`] | Their namesakes in `sensor_msgs` |
/// | [`Tensor`], `[f32]`, `[u8]`, ... | `std_msgs/Float32MultiArray`, `UInt8MultiArray`, ... |
/// | `f64`, `i32`, ... | `std_msgs/Float64`, `Int32`, ... |
/// | A derived struct | Any type, through [`Convert`] |
/// | [`Cdr<M>`] | `M`, as its serialised bytes |
///
/// A tensor's publisher takes its ROS type from the first message, which ROS nodes may then miss,
/// unless it is [told](crate::PublisherBuilder::data_type).
#[diagnostic::on_unimplemented(
    message = "`{Self}` has no ROS type",
    note = "implement `hazcat_ros2::Convert` for a struct, or use `Cdr<M>` for a ROS message `M`",
    note = "for a record, use `record_publisher` and `record_subscriber`"
)]
pub trait RosKind: Kind + sealed::Typed {}

pub(crate) mod sealed {
    use super::{Kind, Typing};

    pub trait Typed: Kind {
        fn typing() -> Typing {
            Typing::Hazcat(Self::message_type())
        }
    }
}

macro_rules! mapped {
    ($($kind:ty),*) => {$(
        impl sealed::Typed for $kind {}
        impl RosKind for $kind {}
    )*};
}

mapped!(Image, PointCloud2, Tensor, u8, i8, u16, i16, u32, i32, u64, i64, f32, f64);

impl<N: Number> sealed::Typed for [N] {}
impl<N: Number> RosKind for [N] {}

/// Any ROS message `M`, as its serialised bytes, under its own name.
///
/// ```no_run
/// use hazcat_ros2::{Cdr, NodeExt, Serialized};
/// use r2r::{QosProfile, WrappedTypesupport, geometry_msgs::msg::Twist};
/// # let node = r2r::Node::create(r2r::Context::create()?, "doc", "")?;
///
/// let mut commands = node.loan_publisher::<Cdr<Twist>>("cmd_vel", QosProfile::default()).build()?;
/// let bytes = Twist::default().to_serialized_bytes()?;
/// let mut loan = commands.loan_sized(Serialized, bytes.len())?;
/// loan.data_mut().copy_from_slice(&bytes);
/// commands.publish(loan)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Cdr<M>(PhantomData<M>);

impl<M: WrappedTypesupport + 'static> Kind for Cdr<M> {
    type Info = Serialized;
    type Element = u8;

    fn message_type() -> MessageType {
        serialized_type(&rcl::name_of::<M>())
    }
}

impl<M: WrappedTypesupport + 'static> sealed::Typed for Cdr<M> {}
impl<M: WrappedTypesupport + 'static> RosKind for Cdr<M> {}

/// Gives a derived struct a ROS type. It is converted only for plain ROS peers, and never on the
/// thread that publishes or receives it.
///
/// ```
/// use hazcat::Header;
/// use r2r::geometry_msgs::msg::Point;
///
/// #[derive(hazcat::Message)]
/// #[repr(C)]
/// struct Target { position: [f64; 3] }
///
/// impl hazcat_ros2::Convert for Target {
///     type Ros = Point;
///
///     fn to_ros(&self, _header: &Header) -> Point {
///         let [x, y, z] = self.position;
///         Point { x, y, z }
///     }
///
///     fn set_from_ros(&mut self, _header: &mut Header, point: Point) -> hazcat::Result<()> {
///         self.position = [point.x, point.y, point.z];
///         Ok(())
///     }
/// }
/// ```
pub trait Convert: Message {
    /// The message that plain ROS nodes see.
    type Ros: WrappedTypesupport;

    /// Makes the ROS message.
    fn to_ros(&self, header: &Header) -> Self::Ros;

    /// Sets every field, in place, and the header if the ROS message has one.
    ///
    /// # Errors
    ///
    /// If the message cannot be expressed. It is then dropped, and the first such error is logged.
    fn set_from_ros(&mut self, header: &mut Header, message: Self::Ros) -> hazcat::Result<()>;
}

impl<T: Convert> sealed::Typed for T {
    fn typing() -> Typing {
        Typing::Known(Codec::Converted {
            message_type: T::message_type(),
            ros_type: rcl::name_of::<T::Ros>(),
            serialize: serialize::<T>,
            deserialize: deserialize::<T>,
        })
    }
}

impl<T: Convert> RosKind for T {}

fn not_one<T: Message>() -> Error {
    Error::invalid(format!("the message is not one {}", T::name()))
}

fn serialize<T: Convert>(message: &Loan<Untyped>) -> hazcat::Result<Vec<u8>> {
    // SAFETY: any bytes are a valid `Message`.
    let ([], [value], []) = (unsafe { message.data().align_to::<T>() }) else {
        return Err(not_one::<T>());
    };
    value.to_ros(message.header()).to_serialized_bytes().map_err(Error::invalid)
}

fn deserialize<T: Convert>(
    cdr: &[u8],
    publisher: &mut Publisher<Untyped>,
) -> hazcat::Result<LoanMut<Untyped>> {
    let message = T::Ros::from_serialized_bytes(cdr)
        .map_err(|_| Error::invalid("ROS cannot deserialise it"))?;
    let (mut loan, mut header) =
        (publisher.loan_sized(Vec::new(), size_of::<T>())?, Header::default());
    // SAFETY: any bytes are a valid `Message`, and it has no padding to leave among them.
    let ([], [value], []) = (unsafe { loan.data_mut().align_to_mut::<T>() }) else {
        return Err(not_one::<T>());
    };
    value.set_from_ros(&mut header, message)?;
    *loan.header_mut() = header;
    Ok(loan)
}
