//! Records: messages with strings, sequences and nesting, which travel as CDR.

pub(crate) mod cdr;
pub(crate) mod describe;
pub(crate) mod field;
mod lists;
pub(crate) mod plain;
pub(crate) mod sequence;
mod text;

use self::{
    cdr::{Reader, Writer},
    describe::Definitions,
    field::Bounds,
};
pub use self::{field::Field, sequence::Sequence, text::WideString};
use crate::{
    Error, Info, Kind, Loan, LoanMut, Message, MessageType, Publisher, Result, as_bytes,
    as_bytes_mut, domain::CpuRead, message::ros::PREAMBLE,
};

/// A message that a ROS 2 `.msg` file can describe: strings, bools, sequences, bounds and nesting.
///
/// Only the derive implements it. A record is [sent](Publisher::send) as CDR, straight into a loan.
/// It is received by [`read`](Loan::read), [`read_into`](Loan::read_into) or [`view`](Loan::view).
///
/// ```
/// #[derive(Clone, Debug, Default, PartialEq, hazcat::Record)]
/// #[record(name = "acme_msgs/msg/Track")]
/// struct Track { label: String, lost: bool, position: [f64; 3], history: Vec<f32> }
///
/// # let directory = tempfile::tempdir()?;
/// # let node = hazcat::Node::builder("doc").directory(&directory).build()?;
/// let mut input = node.subscriber::<Track>("/track").build()?;
/// let track = Track { label: "person".into(), history: vec![0.5], ..Track::default() };
/// node.publisher::<Track>("/track").build()?.send(&track)?;
///
/// let message = input.recv()?;
/// assert_eq!(message.read()?, track);
/// let view = message.view()?;
/// assert_eq!((view.label(), view.history()), ("person", &[0.5][..]));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a record",
    note = "add `#[derive(hazcat::Record)]` and `#[record(name = \"package/msg/Name\")]`"
)]
pub trait Record: Field + Sendable {
    #[doc(hidden)]
    fn read_from<D: CpuRead>(&mut self, message: &Loan<Self, D>) -> Result<()>;

    #[doc(hidden)]
    fn view_of<D: CpuRead>(message: &Loan<Self, D>) -> Result<View<'_, Self>>;
}

/// A record or a field as it lies in a loan. [`Field`] says what that is for each type.
pub type View<'a, T> = <T as Field>::View<'a>;

/// What [`send`](Publisher::send) takes: a [`Record`], a [`Message`], or a slice of those last.
/// Do not implement it by hand: its hidden items may change.
pub trait Sendable: Kind {
    /// A loan from `lend` with this value in it.
    #[doc(hidden)]
    fn fill<D: CpuRead>(
        &self,
        lend: impl FnOnce(Self::Info, usize) -> Result<LoanMut<Self, D>>,
    ) -> Result<LoanMut<Self, D>>;
}

impl<T: Sendable + ?Sized, D: CpuRead> Publisher<T, D> {
    /// Writes a value into a loan, and publishes that.
    ///
    /// A [`Record`] whose first field is a `std_msgs/Header` gives the message its
    /// stamp and frame id. Any other value goes without.
    ///
    /// # Errors
    ///
    /// If a field breaks its bound, and as for [`loan_sized`](Self::loan_sized) and
    /// [`publish`](Self::publish).
    #[inline]
    pub fn send(&mut self, value: &T) -> Result<()> {
        let loan = value.fill(|info, len| self.loan_sized(info, len))?;
        Ok(self.publish(loan)?)
    }
}

impl<T: Message> Sendable for T {
    #[inline]
    fn fill<D: CpuRead>(
        &self,
        lend: impl FnOnce((), usize) -> Result<LoanMut<T, D>>,
    ) -> Result<LoanMut<T, D>> {
        copy_of(std::slice::from_ref(self), lend)
    }
}

impl<T: Message> Sendable for [T] {
    #[inline]
    fn fill<D: CpuRead>(
        &self,
        lend: impl FnOnce((), usize) -> Result<LoanMut<[T], D>>,
    ) -> Result<LoanMut<[T], D>> {
        copy_of(self, lend)
    }
}

#[inline(always)]
fn copy_of<K: Kind + ?Sized, D: CpuRead>(
    values: &[K::Element],
    lend: impl FnOnce((), usize) -> Result<LoanMut<K, D>>,
) -> Result<LoanMut<K, D>> {
    let mut loan = lend((), values.len())?;
    as_bytes_mut(loan.data_mut()).copy_from_slice(as_bytes(values));
    Ok(loan)
}

/// The info of a record, which needs none.
#[derive(Clone, Copy, Debug)]
pub struct NoInfo;

impl Info for NoInfo {
    fn layout() -> String {
        MessageType::CDR.into()
    }

    #[inline]
    fn encode(&self, _out: &mut Vec<u8>) {}

    fn decode(_bytes: &[u8]) -> Result<Self> {
        Ok(Self)
    }
}

/// The type of the record `T`, whose full name this is.
pub fn message_type<T: Field>(name: &str) -> MessageType {
    let mut definitions = Definitions::new();
    T::describe(Bounds::NONE, &mut definitions);
    MessageType::of_record(name, definitions.finish())
}

/// The widest of some alignments.
pub const fn widest(aligns: &[usize]) -> usize {
    let [first, rest @ ..] = aligns else { return 1 };
    let (mut widest, mut rest) = (*first, rest);
    while let [next, later @ ..] = rest {
        (widest, rest) = (if *next > widest { *next } else { widest }, later);
    }
    widest
}

/// Keeps `bytes` with a loan, for its view to borrow. Each call for one message gives the same.
pub fn copy_for_view<'a, T: Kind, D>(message: &'a Loan<T, D>, bytes: &[u8]) -> Result<&'a [u8]> {
    message.share.aligned.get_or_fill(|room| {
        room.resize(bytes.len()).copy_from_slice(bytes);
        Ok(())
    })
}

/// A loan with a record in it. If that `has_header`, the loan's own header says the same.
#[inline(always)]
pub fn fill<T: Field + Kind<Element = u8>, D: CpuRead>(
    record: &T,
    has_header: bool,
    lend: impl FnOnce(NoInfo, usize) -> Result<LoanMut<T, D>>,
) -> Result<LoanMut<T, D>> {
    let mut loan = lend(NoInfo, PREAMBLE + record.measure(Bounds::NONE, 0)?)?;
    record.write(&mut Writer::new(loan.data_mut()));
    if has_header {
        let (header, body) = loan.header_and_data();
        Reader::copy_header(body, header);
    }
    Ok(loan)
}

/// Decodes a message over `record`.
#[inline(always)]
pub fn read<T: Field + Kind<Element = u8>, D: CpuRead>(
    record: &mut T,
    message: &Loan<T, D>,
) -> Result<()> {
    let outcome =
        Reader::new(message.data()).and_then(|mut from| record.read(Bounds::NONE, &mut from));
    outcome.map_err(|fault| unreadable(message.message_type(), fault.into()))
}

/// Checks a whole message, and borrows its fields.
#[inline(always)]
pub fn view<T: Field + Kind<Element = u8>, D: CpuRead>(
    message: &Loan<T, D>,
) -> Result<View<'_, T>> {
    let failure = |fault: cdr::Fault| unreadable(message.message_type(), fault.into());
    let mut from = Reader::new(message.data()).map_err(failure)?;
    if !from.can_lend(T::VIEW_ALIGN) {
        from = Reader::new(aligned_copy(message, from.is_native())?).map_err(failure)?;
    }
    T::view(Bounds::NONE, &mut from).map_err(failure)
}

/// A message in this machine's byte order, and with its fields aligned. Its loan keeps it.
#[cold]
fn aligned_copy<T: Field + Kind<Element = u8>, D: CpuRead>(
    message: &Loan<T, D>,
    is_native: bool,
) -> Result<&[u8]> {
    if is_native {
        return copy_for_view(message, message.data());
    }
    message.share.aligned.get_or_fill(|room| {
        let mut record = T::blank();
        read(&mut record, message)?;
        let len = PREAMBLE + record.measure(Bounds::NONE, 0)?;
        record.write(&mut Writer::new(room.resize(len)));
        Ok(())
    })
}

#[cold]
fn unreadable(of: &MessageType, cause: Error) -> Error {
    let name = of.name().escape_debug();
    Error::invalid(format!("a message is no {name}: {cause}; see that its publisher has this type"))
}

impl<T: Record, D: CpuRead> Loan<T, D> {
    /// The record, as a value of its own.
    ///
    /// # Errors
    ///
    /// If the message is damaged, or breaks a bound.
    #[inline]
    pub fn read(&self) -> Result<T> {
        let mut record = T::blank();
        record.read_from(self).map(|()| record)
    }

    /// Like [`read`](Self::read), but over an old value, whose strings and vectors keep their memory.
    /// Items beyond the new length of a vector are dropped, and their memory with them.
    ///
    /// # Errors
    ///
    /// As for `read`. The value may then be partly overwritten.
    #[inline]
    pub fn read_into(&self, record: &mut T) -> Result<()> {
        record.read_from(self)
    }

    /// The record as it lies in the loan, with a method for each field. Strings and slices of
    /// numbers are borrowed.
    ///
    /// It checks the whole message, so the methods cannot fail. A message whose slices are not
    /// aligned, such as a latched one, or that is in the other byte order, is first copied once.
    ///
    /// # Errors
    ///
    /// As for [`read`](Self::read).
    #[inline]
    pub fn view(&self) -> Result<View<'_, T>> {
        T::view_of(self)
    }
}
