//! Kinds of message.

use std::slice;

use super::{Message, MessageType, as_bytes};
use crate::{Error, Result};

/// What a topic carries: small [`Info`] in host memory, and a body of plain elements in a domain.
///
/// Every [`Message`] is a kind, and so is a slice of them. A kind of your own is a marker type:
///
/// ```
/// use hazcat::{Error, Kind, Message, MessageType, Result};
///
/// struct Audio;
///
/// #[derive(Clone, Message)]
/// #[repr(C)]
/// struct AudioInfo { rate: u32, channels: u16, frames: u16 }
///
/// impl Kind for Audio {
///     type Info = AudioInfo;
///     type Element = i16;
///
///     fn message_type() -> MessageType {
///         MessageType::new::<Self>("acme/Audio")
///     }
///
///     fn len(info: &AudioInfo) -> Result<usize> {
///         Ok(usize::from(info.channels) * usize::from(info.frames))
///     }
///
///     fn check(info: &AudioInfo, len: usize) -> Result<()> {
///         (len >= Self::len(info)?).then_some(()).ok_or_else(|| Error::invalid("too few samples"))
///     }
/// }
///
/// # let directory = tempfile::tempdir()?;
/// # let node = hazcat::Node::builder("doc").directory(&directory).build()?;
/// let mut microphone = node.publisher::<Audio>("/sound").build()?;
/// let sound = microphone.loan_with(AudioInfo { rate: 48_000, channels: 2, frames: 480 })?;
/// assert_eq!(sound.data().len(), 960);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a kind of Hazcat message",
    note = "add `#[derive(hazcat::Message)] #[repr(C)]` to a plain struct, or `#[derive(hazcat::Record)]` to one with strings or vectors",
    note = "or implement `hazcat::Kind`"
)]
pub trait Kind: 'static {
    /// What describes the body: an image's size and encoding, say.
    type Info: Info;
    /// What the body is a slice of.
    type Element: Message;

    /// What programs must agree on to share a topic.
    fn message_type() -> MessageType;

    /// The elements in a body that `info` describes, for
    /// [`loan_with`](crate::Publisher::loan_with).
    fn len(_info: &Self::Info) -> Result<usize> {
        Err(Error::invalid("this info does not tell the body's length; use `loan_sized`"))
    }

    /// Whether `info` suits a body of `len` elements. It is asked when a message is published, and
    /// again when it is received, where both come from a peer: it must not panic on any.
    fn check(_info: &Self::Info, _len: usize) -> Result<()> {
        Ok(())
    }
}

/// The small part of a message that describes its body. Any [`Message`] that is `Clone` serves.
pub trait Info: Clone + Send + Sync + 'static {
    /// Names the encoding. Programs whose text differs do not share a topic.
    fn layout() -> String;

    /// Appends at most [`limits::INFO`](crate::limits::INFO) bytes.
    fn encode(&self, out: &mut Vec<u8>);

    /// Reads what a peer encoded. It must not panic on any bytes.
    fn decode(bytes: &[u8]) -> Result<Self>;

    /// Like `decode`. Info that owns heap memory can reuse it here, to keep receiving real-time.
    #[inline]
    fn decode_over(&mut self, bytes: &[u8]) -> Result<()> {
        Self::decode(bytes).map(|info| *self = info)
    }
}

impl Info for () {
    fn layout() -> String {
        String::new()
    }

    #[inline]
    fn encode(&self, _out: &mut Vec<u8>) {}

    #[inline]
    fn decode(_bytes: &[u8]) -> Result<()> {
        Ok(())
    }
}

impl<T: Message + Clone> Info for T {
    fn layout() -> String {
        <T as Message>::layout()
    }

    fn encode(&self, out: &mut Vec<u8>) {
        out.extend(as_bytes(slice::from_ref(self)));
    }

    fn decode(bytes: &[u8]) -> Result<Self> {
        if bytes.len() != size_of::<T>() {
            return Err(Error::invalid(format!("{} bytes are not a {}", bytes.len(), T::name())));
        }
        // SAFETY: there are exactly enough bytes, and any are a valid `Message`.
        Ok(unsafe { bytes.as_ptr().cast::<T>().read_unaligned() })
    }
}

/// Info as it was encoded, for [`Untyped`].
impl Info for Vec<u8> {
    fn layout() -> String {
        "bytes".into()
    }

    fn encode(&self, out: &mut Vec<u8>) {
        out.extend(self);
    }

    fn decode(bytes: &[u8]) -> Result<Self> {
        Ok(bytes.into())
    }

    fn decode_over(&mut self, bytes: &[u8]) -> Result<()> {
        bytes.clone_into(self);
        Ok(())
    }
}

impl<T: Message> Kind for T {
    type Info = ();
    type Element = T;

    fn message_type() -> MessageType {
        MessageType::new::<T>(T::name()).single()
    }

    #[inline]
    fn len(_info: &()) -> Result<usize> {
        Ok(1)
    }

    /// `Deref` for a loan of a `T` relies on this.
    #[inline(always)]
    fn check(_info: &(), len: usize) -> Result<()> {
        if len == 1 { Ok(()) } else { Err(not_one(&T::name(), len)) }
    }
}

#[cold]
fn not_one(name: &str, len: usize) -> Error {
    Error::invalid(format!("a message is one {name}, not {len}; for more, use a slice"))
}

impl<T: Message> Kind for [T] {
    type Info = ();
    type Element = T;

    fn message_type() -> MessageType {
        MessageType::new::<Self>(format!("[{}]", T::name()))
    }
}

/// Any kind, as bytes, for tools that carry what they cannot name at compile time.
///
/// An untyped subscriber links to publishers of every type, and each loan tells its own with
/// [`message_type`](crate::Loan::message_type). An untyped publisher is
/// [given the type](crate::PublisherBuilder::message_type) that it stands for. The info is the
/// kind's own, still encoded; [`Info::decode`] reads it.
///
/// ```
/// # let directory = tempfile::tempdir()?;
/// # let node = hazcat::Node::builder("doc").directory(&directory).build()?;
/// let mut any = node.subscriber::<hazcat::Untyped>("/count").build()?;
/// let mut out = node.publisher::<u32>("/count").build()?;
/// let count = out.loan()?;
/// out.publish(count)?;
/// let message = any.recv()?;
/// assert_eq!((message.message_type().name(), message.data().len()), ("u32", 4));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub enum Untyped {}

impl Kind for Untyped {
    type Info = Vec<u8>;
    type Element = u8;

    /// A type without a name, which no publisher can have.
    fn message_type() -> MessageType {
        MessageType::new::<Self>("")
    }
}
