//! How ROS's messages, which are structs of C or C++, become Hazcat's and back.

mod cdr;
mod containers;
mod convert;
mod plan;
mod schema;
mod sensor;
pub(crate) mod support;

use std::{ffi::c_void, sync::Mutex};

use hazcat::{Header, Image, Kind, Loan, LoanMut, MessageType, PointCloud2, Untyped};
use hazcat_cdr::Mapping;

use self::{
    cdr::{Measure, PREAMBLE, Reader, Sink, Writer},
    plan::{Introspection, Plan},
    sensor::{Fields, Sensor},
};
use crate::{
    error::{Result, failure, warn},
    lock,
};

/// Gives a loan with this info, and a body of so many bytes.
pub(crate) trait Lend: FnOnce(Vec<u8>, usize) -> hazcat::Result<LoanMut<Untyped>> {}

impl<F: FnOnce(Vec<u8>, usize) -> hazcat::Result<LoanMut<Untyped>>> Lend for F {}

/// Gives room for so many bytes of CDR.
pub(crate) trait Reserve<'a>: FnOnce(usize) -> Result<&'a mut [u8]> {}

impl<'a, F: FnOnce(usize) -> Result<&'a mut [u8]>> Reserve<'a> for F {}

/// Between the structs of one type and CDR.
///
/// Each `message` here and in [`Codec`] must be an initialised struct of that type, which no other
/// thread changes meanwhile, nor reads if it is written.
pub(crate) struct Serializer(Plan);

impl Serializer {
    pub(crate) fn new(of: Introspection<'_>) -> Result<Self> {
        Plan::new(of, false).map(Self)
    }

    pub(crate) unsafe fn serialize<'a>(
        &self,
        message: *const c_void,
        reserve: impl Reserve<'a>,
    ) -> Result {
        let mut measure = Measure::default();
        // SAFETY: see the type.
        unsafe {
            self.0.write(message.cast(), &mut measure)?;
            let out = reserve(PREAMBLE.len() + measure.0)?;
            self.0.write(message.cast(), &mut Writer::after_preamble(out)).map(drop)
        }
    }

    pub(crate) unsafe fn deserialize(&self, cdr: &[u8], message: *mut c_void) -> Result {
        // SAFETY: see the type.
        unsafe { self.0.read(message.cast(), &mut Reader::after_preamble(cdr)?, &[]) }
    }

    /// The most bytes that a message takes, unless the type has no bound.
    pub(crate) fn most_bytes(&self) -> Option<usize> {
        self.0.furthest_end(0)?.checked_add(PREAMBLE.len())
    }
}

/// Between the structs of one type and the Hazcat messages that stand for them.
pub(crate) struct Codec {
    plan: Plan,
    mapping: Mapping,
    form: Form,
    /// The length of its CDR, if that is the very bytes of its struct.
    plain_len: Option<usize>,
    /// Its publisher's topic, until a wrong step on it has been reported.
    unreported: Mutex<Option<String>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Form {
    /// The body is CDR. A first field that is a `std_msgs/Header` also fills Hazcat's header.
    Record {
        has_header: bool,
    },
    /// The body is the one number that the type has.
    Number,
    Sensor(Sensor),
}

impl Codec {
    pub(crate) fn new(of: Introspection<'_>) -> Result<Self> {
        // A schema that is too long to announce is left out.
        let fits = |text: String| {
            hazcat_cdr::serialized_type(&of.name()).with_schema("ros2msg", &text).is_ok()
        };
        let schema = schema::schema(of).filter(|schema| fits(schema.to_string()));
        let mapping =
            schema.as_ref().map_or_else(|| Mapping::of_ros(&of.name()), Mapping::of_schema);
        let form = match mapping.message_type() {
            native if *native == Image::message_type() => Form::Sensor(Sensor::Image),
            native if *native == PointCloud2::message_type() => Form::Sensor(Sensor::Cloud),
            native if native.is_single() => Form::Number,
            _ => Form::Record { has_header: schema.is_some_and(|it| it.has_header()) },
        };
        let plan = Plan::new(of, matches!(form, Form::Sensor(_)))?;
        Ok(Self { plain_len: plan.plain_len(), plan, mapping, form, unreported: Mutex::default() })
    }

    /// Has it report the first wrong step that it corrects.
    pub(crate) fn reporting_on(self, topic: &str) -> Self {
        Self { unreported: Mutex::new(Some(topic.into())), ..self }
    }

    fn report_step(&self) {
        if let Some(topic) = lock(&self.unreported).take() {
            warn(format_args!(
                "{topic}: its step is wrong; Hazcat's own nodes get one from the size of its data"
            ));
        }
    }

    pub(crate) fn message_type(&self) -> MessageType {
        self.mapping.message_type().clone()
    }

    /// # Safety
    ///
    /// See [`Serializer`].
    pub(crate) unsafe fn encode(
        &self,
        message: *const c_void,
        lend: impl Lend,
    ) -> Result<LoanMut<Untyped>> {
        if let Form::Sensor(sensor) = self.form {
            let mut cdr = Vec::new();
            // SAFETY: the caller's promise.
            let data = unsafe { self.plan.write(message.cast(), &mut cdr) }?;
            let (fields, _) = Fields::read(sensor, &mut Reader::new(&cdr))?;
            return fill(lend, fields.to_native(data.len(), || self.report_step())?, data);
        }
        let mut measure = Measure::default();
        // SAFETY: the caller's promise.
        unsafe { self.plan.write(message.cast(), &mut measure) }?;
        let mut loan = lend(Vec::new(), self.start() + measure.0)?;
        let out = loan.data_mut();
        let mut out =
            if self.form == Form::Number { Writer::new(out) } else { Writer::after_preamble(out) };
        // SAFETY: as above.
        unsafe { self.plan.write(message.cast(), &mut out) }?;
        if self.form == (Form::Record { has_header: true }) {
            *loan.header_mut() = self.mapping.read(loan.data())?.header;
        }
        Ok(loan)
    }

    /// # Safety
    ///
    /// See [`Serializer`].
    pub(crate) unsafe fn decode(&self, loan: &Loan<Untyped>, message: *mut c_void) -> Result {
        // SAFETY: the caller's promise.
        let read = |mut from: Reader<'_>, body: &[u8]| unsafe {
            self.plan.read(message.cast(), &mut from, body)
        };
        match self.form {
            Form::Record { .. } => read(Reader::after_preamble(loan.data())?, &[]),
            Form::Number => read(Reader::new(loan.data()), &[]),
            Form::Sensor(sensor) => {
                let (fields, data) =
                    Fields::from_native(sensor, (loan.header(), loan.info(), loan.data()))?;
                let mut cdr = Vec::new();
                fields.write(&[], &mut cdr)?;
                read(Reader::new(&cdr), &data)
            }
        }
    }

    pub(crate) fn encode_serialized(
        &self,
        cdr: &[u8],
        lend: impl Lend,
    ) -> Result<LoanMut<Untyped>> {
        if let Form::Sensor(sensor) = self.form {
            let (fields, data) = Fields::read(sensor, &mut Reader::after_preamble(cdr)?)?;
            return fill(lend, fields.to_native(data.len(), || self.report_step())?, data);
        }
        let parts = self.mapping.read(cdr)?;
        fill(lend, (parts.header, parts.info), &parts.body)
    }

    pub(crate) fn decode_serialized<'a>(
        &self,
        loan: &Loan<Untyped>,
        reserve: impl Reserve<'a>,
    ) -> Result {
        let body = loan.data();
        match self.form {
            Form::Record { .. } => reserve(body.len())?.copy_from_slice(body),
            Form::Number => {
                Writer::after_preamble(reserve(PREAMBLE.len() + body.len())?).put(1, body)
            }
            Form::Sensor(sensor) => {
                let (fields, data) =
                    Fields::from_native(sensor, (loan.header(), loan.info(), body))?;
                let mut measure = Measure::default();
                fields.write(&data, &mut measure)?;
                fields.write(
                    &data,
                    &mut Writer::after_preamble(reserve(PREAMBLE.len() + measure.0)?),
                )?;
            }
        }
        Ok(())
    }

    /// Where in a body the fields start.
    fn start(&self) -> usize {
        if self.form == Form::Number { 0 } else { PREAMBLE.len() }
    }

    /// Whether its structs can be lent, since they are their own CDR.
    pub(crate) fn is_plain(&self) -> bool {
        self.plain_len.is_some()
    }

    /// Memory for one plain struct, for when a loan's is not aligned.
    pub(crate) fn spare_struct(&self) -> Box<[u64]> {
        vec![0; self.plan.size.div_ceil(8)].into()
    }

    /// A loan for a plain struct, and where that is, unless it would not be aligned.
    pub(crate) fn lend_struct(
        &self,
        lend: impl Lend,
    ) -> Result<Option<(LoanMut<Untyped>, *mut c_void)>> {
        let mut loan = lend(Vec::new(), self.start() + self.plan.size)?;
        loan.data_mut()[..self.start()].copy_from_slice(&PREAMBLE[..self.start()]);
        let address = loan.data_mut()[self.start()..].as_mut_ptr();
        Ok(address.cast::<u64>().is_aligned().then(|| (loan, address.cast())))
    }

    /// Leaves out the padding at the struct's end, which is no part of the message.
    pub(crate) fn finish_struct(&self, loan: &mut LoanMut<Untyped>) -> Result {
        let len = self.plain_len.ok_or_else(|| failure("this type cannot be lent"))?;
        loan.truncate(self.start() + len);
        Ok(())
    }

    /// The plain struct within a message, unless it has to be copied out. The padding at its end
    /// lies in the same aligned eight bytes as its last field, and so is mapped too.
    pub(crate) fn struct_in(&self, loan: &Loan<Untyped>) -> Option<*const c_void> {
        let (preamble, fields) = loan.data().split_at_checked(self.start())?;
        let is_native = preamble.iter().zip(&PREAMBLE[..2]).all(|(theirs, ours)| theirs == ours);
        let is_whole =
            fields.len() >= self.plain_len? && fields.as_ptr().cast::<u64>().is_aligned();
        (is_native && is_whole).then(|| fields.as_ptr().cast())
    }
}

fn fill(
    lend: impl Lend,
    (header, info): (Header, Vec<u8>),
    body: &[u8],
) -> Result<LoanMut<Untyped>> {
    let mut loan = lend(info, body.len())?;
    *loan.header_mut() = header;
    loan.data_mut().copy_from_slice(body);
    Ok(loan)
}
