//! Loans, with their headers and their info.

use std::{
    ffi::{c_char, c_void},
    mem::MaybeUninit,
};

use hazcat::{
    __internal::{Reader, domain_of, domain_of_draft, draft_info, draft_info_mut},
    AnyDomain, Domain, Header, Host, Image, Info, Kind, Loan, LoanMut, PointCloud2, PublishError,
    Tensor, Untyped,
    domain::{Body, CpuWrite},
};

use crate::{
    arguments::{give, given},
    image_cache::{Entry, READ},
    info::{
        HAZCAT_NAME_SIZE, decode, hazcat_image_info, hazcat_point_cloud2_info, hazcat_point_field,
        hazcat_tensor_info, name_field, name_in,
    },
    memory::Memory,
    status::{Failure, Result, guarded, hazcat_status},
    storage::{Place, Stored, empty, fill, hazcat_storage},
    types::Form,
};

/// One message: one that was received and is read-only, or a draft to fill and publish.
///
/// It lives in the caller's memory, and all zeroes is an empty one. It may be moved by copying its
/// bytes, after which the original must not be used. It may outlive its endpoint and its node.
#[repr(C)]
pub struct hazcat_loan {
    pub(crate) storage: hazcat_storage,
}

// SAFETY: it has only that field.
unsafe impl Place for hazcat_loan {}

/// What all of an endpoint's loans have in common. It has no padding, which makes it quick to move.
#[derive(Clone, Copy)]
pub(crate) struct Sort {
    pub(crate) form: Form,
    /// One if the domain is `Host`, which would otherwise take several loads to find out.
    is_host: u32,
}

impl Sort {
    #[inline(always)]
    fn host(self, body: &Body) -> *mut c_void {
        if self.is_host != 0 { Host::pointer(body.address()).cast() } else { std::ptr::null_mut() }
    }

    pub(crate) fn new(form: Form, domain: &AnyDomain) -> Self {
        Self { form, is_host: domain.downcast_ref::<Host>().is_some().into() }
    }
}

pub(crate) struct Received {
    pub(crate) loan: Loan<Untyped, AnyDomain>,
    pub(crate) sort: Sort,
}

pub(crate) struct Draft {
    pub(crate) loan: LoanMut<Untyped, AnyDomain>,
    pub(crate) sort: Sort,
}

// SAFETY: each mark spells its type's name.
unsafe impl Stored for Received {
    const MARK: u64 = u64::from_le_bytes(*b"received");

    #[inline(always)]
    fn host(&self) -> *mut c_void {
        self.sort.host(self.loan.body())
    }
}

// SAFETY: as above.
unsafe impl Stored for Draft {
    const MARK: u64 = u64::from_le_bytes(*b"draft...");

    #[inline(always)]
    fn host(&self) -> *mut c_void {
        self.sort.host(self.loan.body())
    }
}

/// What both kinds of loan have.
pub(crate) struct Parts<'a> {
    pub(crate) header: &'a Header,
    pub(crate) info: &'a [u8],
    pub(crate) memory: Memory<'a>,
    pub(crate) sort: Sort,
}

impl<'a> Parts<'a> {
    #[inline(always)]
    pub(crate) fn of(loan: Option<&'a hazcat_loan>) -> Result<Self> {
        let storage = &given(loan, "loan")?.storage;
        let memory =
            |domain: &'a dyn Domain, body: &'a Body, is_draft| Memory { domain, body, is_draft };
        if let Some(Received { loan, sort }) = storage.get() {
            let memory = memory(domain_of(loan), loan.body(), false);
            Ok(Self { header: loan.header(), info: loan.info(), memory, sort: *sort })
        } else if let Some(Draft { loan, sort }) = storage.get() {
            let memory = memory(domain_of_draft(loan), loan.body(), true);
            Ok(Self { header: loan.header(), info: draft_info(loan), memory, sort: *sort })
        } else {
            Err(empty("loan"))
        }
    }

    #[inline(never)]
    fn info<K: Kind>(&self, form: Form) -> Result<K::Info> {
        if self.sort.form != form {
            return Err(other_form(self.sort.form, form));
        }
        decode::<K>(self.info, self.memory.body.size())
    }
}

#[cold]
fn other_form(is: Form, wanted: Form) -> Failure {
    let (is, wanted) = (is.name(), wanted.name());
    Failure::invalid(format!("this message is {is}, not {wanted}; use the function for that"))
}

impl Draft {
    #[inline(always)]
    pub(crate) fn of(loan: Option<&mut hazcat_loan>) -> Result<&mut Self> {
        let storage = &mut given(loan, "loan")?.storage;
        let is_received = storage.get::<Received>().is_some();
        storage.get_mut().ok_or_else(|| no_draft(is_received))
    }

    #[inline(always)]
    pub(crate) fn memory(&self) -> Memory<'_> {
        Memory { domain: domain_of_draft(&self.loan), body: self.loan.body(), is_draft: true }
    }

    #[inline(always)]
    pub(crate) fn set_info(&mut self, info: &impl Info) {
        let bytes = draft_info_mut(&mut self.loan);
        bytes.clear();
        info.encode(bytes);
    }

    /// A record's first field may be its header. One on a device keeps the header that it was given.
    #[inline(never)]
    fn copy_header(&mut self) {
        if let Some(bytes) = self.memory().readable() {
            let mut header = self.loan.header().clone();
            Reader::copy_header(bytes, &mut header);
            *self.loan.header_mut() = header;
        }
    }

    /// Does what must be done before a draft is sent, and returns its storage.
    #[inline(always)]
    pub(crate) fn finish(loan: Option<&mut hazcat_loan>) -> Result<&mut hazcat_storage> {
        let loan = given(loan, "loan")?;
        let draft = Self::of(Some(loan))?;
        if draft.sort.form == Form::StampedRecord {
            draft.copy_header();
        }
        if draft.sort.is_host == 0 {
            draft.memory().flush();
        }
        Ok(&mut loan.storage)
    }

    /// Gives a draft to `send`, and puts it back if that fails.
    #[inline(always)]
    pub(crate) fn send<R>(
        loan: Option<&mut hazcat_loan>,
        send: impl FnOnce(
            LoanMut<Untyped, AnyDomain>,
        ) -> std::result::Result<R, PublishError<Untyped, AnyDomain>>,
    ) -> Result<R> {
        let storage = Self::finish(loan)?;
        let draft = storage.take::<Self>().ok_or_else(|| empty("loan"))?;
        send(draft.loan).map_err(|failure| {
            let (error, loan) = failure.into_parts();
            storage.put(Self { loan, sort: draft.sort });
            error.into()
        })
    }
}

#[cold]
fn no_draft(is_received: bool) -> Failure {
    match is_received {
        true => {
            Failure::invalid("a received message is read-only; copy it into a loan of your own")
        }
        false => empty("loan"),
    }
}

/// Gives a loan back, and leaves it empty. Its memory is kept until the work on it is done.
#[unsafe(no_mangle)]
pub extern "C" fn hazcat_loan_release(loan: Option<&mut hazcat_loan>) {
    guarded(|| {
        if let Some(hazcat_loan { storage }) = loan
            && storage.take::<Received>().is_none()
        {
            drop(storage.take::<Draft>());
        }
        Ok(())
    });
}

/// Another loan of a received message, for another thread, say. Nothing is copied.
#[unsafe(no_mangle)]
pub extern "C" fn hazcat_loan_clone(
    loan: Option<&hazcat_loan>,
    out: Option<&mut MaybeUninit<hazcat_loan>>,
) -> hazcat_status {
    fill(out, || match given(loan, "loan")?.storage.get() {
        Some(Received { loan, sort }) => Ok(Received { loan: loan.clone(), sort: *sort }),
        None => Parts::of(loan).and_then(|_| {
            Err(Failure::invalid("a draft has one owner; clone it once it has been received"))
        }),
    })
}

/// What every message has beside its body.
#[repr(C)]
pub struct hazcat_header {
    /// When its data was measured, in nanoseconds.
    pub stamp: i64,
    /// The id of its publisher. Hazcat sets this and the next two.
    pub publisher: u64,
    /// Its number among that publisher's messages.
    pub sequence: u64,
    /// When it was published, in nanoseconds of `CLOCK_MONOTONIC`.
    pub published: u64,
    /// Its frame of coordinates.
    pub frame_id: [c_char; HAZCAT_NAME_SIZE],
}

impl hazcat_header {
    /// Copies its stamp and its frame id.
    #[inline]
    pub(crate) fn copy_to(&self, to: &mut Header) -> Result<()> {
        // SAFETY: the whole field is readable.
        to.set_frame_id(unsafe { name_in(&self.frame_id, "frame_id") }?)?;
        to.set_stamp(self.stamp);
        Ok(())
    }
}

/// A loan's header.
#[unsafe(no_mangle)]
pub extern "C" fn hazcat_loan_header(
    loan: Option<&hazcat_loan>,
    out: Option<&mut MaybeUninit<hazcat_header>>,
) -> hazcat_status {
    give(out, || {
        let header = Parts::of(loan)?.header;
        Ok(hazcat_header {
            stamp: header.stamp(),
            publisher: header.publisher(),
            sequence: header.sequence(),
            published: header.published().as_nanos() as u64,
            frame_id: name_field(header.frame_id(), "frame_id")?,
        })
    })
}

/// Gives a draft the stamp and the frame id of `header`.
#[unsafe(no_mangle)]
pub extern "C" fn hazcat_loan_set_header(
    loan: Option<&mut hazcat_loan>,
    header: Option<&hazcat_header>,
) -> hazcat_status {
    guarded(|| {
        let (to, from) = (Draft::of(loan)?.loan.header_mut(), given(header, "header")?);
        from.copy_to(to)
    })
}

/// An image's info. It fails if the body is too short for that.
#[unsafe(no_mangle)]
pub extern "C" fn hazcat_loan_image_info(
    loan: Option<&hazcat_loan>,
    out: Option<&mut MaybeUninit<hazcat_image_info>>,
) -> hazcat_status {
    guarded(|| {
        let (out, storage) = (given(out, "out")?, &given(loan, "loan")?.storage);
        if let Some(Received { loan, sort: Sort { form: Form::Image, .. } }) = storage.get() {
            // SAFETY: it is the caller's to be written.
            let write = |known: &Entry| unsafe { known.write(out.as_mut_ptr()) };
            if READ.with(
                #[inline(always)]
                |cache| cache.by_bytes(loan.info(), loan.len(), write),
            ) {
                return Ok(());
            }
        }
        read_image_info(loan, out)
    })
}

#[inline(never)]
fn read_image_info(
    loan: Option<&hazcat_loan>,
    out: &mut MaybeUninit<hazcat_image_info>,
) -> Result<()> {
    let parts = Parts::of(loan)?;
    let (info, size) = (parts.info::<Image>(Form::Image)?, parts.memory.body.size());
    if !parts.memory.is_draft {
        READ.with(|cache| cache.keep((&info, info.step), parts.info, [size; 2]));
    }
    out.write(hazcat_image_info::of(&info)?);
    Ok(())
}

/// A tensor's info. It fails if the body is too short for that.
#[unsafe(no_mangle)]
pub extern "C" fn hazcat_loan_tensor_info(
    loan: Option<&hazcat_loan>,
    out: Option<&mut MaybeUninit<hazcat_tensor_info>>,
) -> hazcat_status {
    give(out, || Ok(hazcat_tensor_info::of(&Parts::of(loan)?.info::<Tensor>(Form::Tensor)?)))
}

/// A cloud's info. It fails if the body is too short for that.
///
/// Its fields are written to `fields`, which has room for `capacity`. If that is too little,
/// `out->fields` is null, and `out->field_count` tells how many there are.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hazcat_loan_point_cloud2_info(
    loan: Option<&hazcat_loan>,
    fields: *mut hazcat_point_field,
    capacity: usize,
    out: Option<&mut MaybeUninit<hazcat_point_cloud2_info>>,
) -> hazcat_status {
    give(out, || {
        let info = Parts::of(loan)?.info::<PointCloud2>(Form::Cloud)?;
        if fields.is_null() || info.fields.len() > capacity {
            return Ok(hazcat_point_cloud2_info::of(&info, std::ptr::null()));
        }
        for (index, field) in info.fields.iter().enumerate() {
            // SAFETY: the index is below the capacity.
            unsafe { fields.add(index).write(hazcat_point_field::of(field)?) };
        }
        Ok(hazcat_point_cloud2_info::of(&info, fields))
    })
}

/// Shortens a draft to `size` bytes, for when its length is known only once it is filled.
#[unsafe(no_mangle)]
pub extern "C" fn hazcat_loan_truncate(
    loan: Option<&mut hazcat_loan>,
    size: usize,
) -> hazcat_status {
    guarded(|| {
        let Draft { loan, sort } = Draft::of(loan)?;
        if size > loan.len() {
            let has = loan.len();
            return Err(Failure::invalid(format!(
                "this loan has {has} bytes; ask for {size} with the loan"
            )));
        }
        match sort.form {
            Form::Image => decode::<Image>(draft_info(loan), size).map(drop)?,
            Form::Cloud => decode::<PointCloud2>(draft_info(loan), size).map(drop)?,
            Form::Tensor => decode::<Tensor>(draft_info(loan), size).map(drop)?,
            Form::Plain | Form::Record | Form::StampedRecord => {}
        }
        loan.truncate(size);
        Ok(())
    })
}

/// Makes a draft of a cloud one row of its first `points` points.
#[unsafe(no_mangle)]
pub extern "C" fn hazcat_loan_truncate_points(
    loan: Option<&mut hazcat_loan>,
    points: u32,
) -> hazcat_status {
    guarded(|| {
        let mut info = Parts::of(loan.as_deref())?.info::<PointCloud2>(Form::Cloud)?;
        let draft = Draft::of(loan)?;
        (info.width, info.height, info.row_step) =
            (points, 1, points.saturating_mul(info.point_step));
        PointCloud2::check(&info, draft.loan.len())?;
        draft.set_info(&info);
        draft.loan.truncate(info.row_step as usize);
        Ok(())
    })
}
