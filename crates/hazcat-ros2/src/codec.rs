//! How the messages of one topic turn into CDR and back, whatever their Rust type.

use hazcat::{Loan, LoanMut, MessageType, Publisher, Untyped};
use hazcat_cdr::{Catalog, Mapping, Schema, serialized_type};

/// Public only because a sealed trait names it.
#[derive(Clone)]
pub enum Codec {
    Mapped(Mapping),
    /// By the user's own conversion.
    Converted {
        message_type: MessageType,
        ros_type: String,
        serialize: fn(&Loan<Untyped>) -> hazcat::Result<Vec<u8>>,
        deserialize: fn(&[u8], &mut Publisher<Untyped>) -> hazcat::Result<LoanMut<Untyped>>,
    },
}

/// What a route knows of its type at the start.
#[derive(Clone)]
pub enum Typing {
    /// Both sides.
    Known(Codec),
    /// Hazcat's side. ROS's is that of its peers there, or is derived from this.
    Hazcat(MessageType),
    /// Nothing: Hazcat's side is derived from the ROS publishers'.
    #[cfg(feature = "bridge")]
    Open,
}

impl Typing {
    /// Whether its Hazcat type is the very one that rmw_hazcat uses for its ROS type.
    pub(crate) fn meets_directly(&self) -> bool {
        let mapping = match self {
            Self::Known(Codec::Mapped(mapping)) => Some(mapping.clone()),
            Self::Hazcat(message_type) => Mapping::of_hazcat(message_type).ok(),
            _ => None,
        };
        mapping.is_some_and(|it| Mapping::of_ros(it.ros_type()).message_type() == it.message_type())
    }

    /// The codec to use until some ROS peer calls for another, if there is a usual one.
    pub(crate) fn usual(&self) -> Option<Codec> {
        match self {
            Self::Known(codec) => Some(codec.clone()),
            Self::Hazcat(message_type) => {
                Mapping::of_hazcat(message_type).and_then(Codec::installed).ok()
            }
            #[cfg(feature = "bridge")]
            Self::Open => None,
        }
    }

    /// The codec to use with a ROS peer of this type.
    pub(crate) fn with_peer(&self, ros_type: &str) -> hazcat::Result<Codec> {
        match self {
            Self::Known(codec) => codec.expect(ros_type).map(|()| codec.clone()),
            Self::Hazcat(message_type) => Codec::installed(Mapping::new(message_type, ros_type)?),
            #[cfg(feature = "bridge")]
            Self::Open => Codec::installed(Mapping::of_ros(ros_type)),
        }
    }
}

impl Codec {
    /// The codec of a mapping. A type that stays serialised gets the definition that ROS has
    /// installed, and is refused if it has another of its own.
    pub(crate) fn installed(mapping: Mapping) -> hazcat::Result<Self> {
        let (ours, name) = (mapping.message_type(), mapping.ros_type());
        let installed = Catalog::installed().schema(name).ok();
        // A schema that is too long to announce is left out.
        let fits =
            |it: &Schema| serialized_type(name).with_schema("ros2msg", &it.to_string()).is_ok();
        let Some(installed) = installed.filter(|it| *ours == serialized_type(name) && fits(it))
        else {
            return Ok(Self::Mapped(mapping));
        };
        if let Some([ours, theirs]) =
            Schema::of(ours).and_then(|it| it.ok()?.difference(&installed))
        {
            return Err(hazcat::Error::invalid(format!(
                "here its type is {ours}, but ROS has {theirs}; declare the same on both sides"
            )));
        }
        Mapping::new(&installed.message_type(), name).map(Self::Mapped)
    }

    pub(crate) fn message_type(&self) -> &MessageType {
        match self {
            Self::Mapped(mapping) => mapping.message_type(),
            Self::Converted { message_type, .. } => message_type,
        }
    }

    pub(crate) fn ros_type(&self) -> &str {
        match self {
            Self::Mapped(mapping) => mapping.ros_type(),
            Self::Converted { ros_type, .. } => ros_type,
        }
    }

    /// Fails unless a ROS peer's type is this codec's.
    pub(crate) fn expect(&self, ros_type: &str) -> hazcat::Result<()> {
        if self.ros_type() == ros_type {
            return Ok(());
        }
        Err(hazcat::Error::invalid(format!(
            "its type is {}, but here the topic is {}; give one side the other's type",
            ros_type.escape_debug(),
            self.ros_type().escape_debug()
        )))
    }

    pub(crate) fn serialize(
        &self,
        message: &Loan<Untyped>,
        out: &mut Vec<u8>,
    ) -> hazcat::Result<()> {
        match self {
            Self::Mapped(mapping) => mapping.serialize(message, out),
            Self::Converted { serialize, .. } => serialize(message).map(|cdr| *out = cdr),
        }
    }

    /// `tell` is told of anything in the message that had to be corrected.
    pub(crate) fn deserialize(
        &self,
        cdr: &[u8],
        publisher: &mut Publisher<Untyped>,
        tell: impl FnOnce(&str),
    ) -> hazcat::Result<LoanMut<Untyped>> {
        match self {
            Self::Mapped(mapping) => {
                let parts = mapping.read(cdr)?;
                parts.mended.map(tell);
                parts.into_loan(publisher)
            }
            Self::Converted { deserialize, .. } => deserialize(cdr, publisher),
        }
    }
}
