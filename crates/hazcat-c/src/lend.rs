//! Making drafts, for publishers, clients and replies alike, and a record's way in and out of a loan.

use std::{ffi::c_void, ptr};

use hazcat::{
    __internal::{draft_info, draft_info_mut, ready_loan},
    AnyDomain, Client, Image, ImageInfo, Kind, LoanMut, PointCloud2, Publisher, Reply, Tensor,
    Untyped,
};
use hazcat_cdr::Mapping;

use crate::{
    arguments::{current, given, read_options},
    image_cache::LENT,
    info::{hazcat_image_info, hazcat_point_cloud2_info, hazcat_tensor_info},
    loan::{Draft, Parts, Sort, hazcat_loan},
    memory::Direction,
    status::{Failure, Result, guarded, hazcat_status},
    storage::hazcat_storage,
    types::{Form, Type, hazcat_type},
};

/// Serialises a record, with CDR's four leading bytes. It is called with a null `out`, to set
/// `*size`, and then with so many bytes to fill.
pub type hazcat_cdr_writer = Option<
    unsafe extern "C" fn(user: *mut c_void, out: *mut c_void, size: *mut usize) -> hazcat_status,
>;

/// Is shown a record's CDR, which lasts for the call.
pub type hazcat_cdr_reader = Option<
    unsafe extern "C" fn(user: *mut c_void, cdr: *const c_void, size: usize) -> hazcat_status,
>;

/// What a draft is to have. One number or struct needs none of it.
#[repr(C)]
pub struct hazcat_loan_options {
    pub struct_size: usize,
    /// Bytes in the body. With an info, zero means as many as that needs.
    pub size: usize,
    /// The info, which is needed for these three types.
    pub image: *const hazcat_image_info,
    pub point_cloud2: *const hazcat_point_cloud2_info,
    pub tensor: *const hazcat_tensor_info,
    /// Instead of all the above, for a type from `hazcat_type_record`: what fills the draft.
    pub write_cdr: hazcat_cdr_writer,
    /// The first argument of `write_cdr`.
    pub user: *mut c_void,
}

/// An endpoint that lends.
pub(crate) trait Lend: Sized {
    fn lend(self, size: usize) -> hazcat::Result<LoanMut<Untyped, AnyDomain>>;

    #[inline(always)]
    fn lend_into(self, size: usize, sort: Sort, out: &mut hazcat_storage) -> Result<()> {
        out.put(Draft { loan: self.lend(size)?, sort });
        Ok(())
    }
}

impl Lend for &mut Publisher<Untyped, AnyDomain> {
    #[inline(never)]
    fn lend(self, size: usize) -> hazcat::Result<LoanMut<Untyped, AnyDomain>> {
        self.loan_sized(Vec::new(), size)
    }

    #[inline(always)]
    fn lend_into(self, size: usize, sort: Sort, out: &mut hazcat_storage) -> Result<()> {
        match ready_loan(self, size) {
            Some(loan) => out.put(Draft { loan, sort }),
            None => out.put(Draft { loan: self.lend(size)?, sort }),
        }
        Ok(())
    }
}

impl Lend for &Client<Untyped, Untyped, AnyDomain> {
    fn lend(self, size: usize) -> hazcat::Result<LoanMut<Untyped, AnyDomain>> {
        self.loan_sized(Vec::new(), size)
    }
}

impl Lend for &Reply<Untyped, AnyDomain> {
    fn lend(self, size: usize) -> hazcat::Result<LoanMut<Untyped, AnyDomain>> {
        self.loan_sized(Vec::new(), size)
    }
}

/// The body of each function that lends.
///
/// # Safety
///
/// `options` is null or valid, and so is each pointer in it.
#[inline(always)]
pub(crate) unsafe fn draft(
    (of, sort): (&Type, Sort),
    options: *const hazcat_loan_options,
    lend: impl Lend,
    out: &mut hazcat_storage,
) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe {
        // The usual cases come first, and read no more of the options than they must.
        if let Some(options) = current(options)
            && options.write_cdr.is_none()
            && options.point_cloud2.is_null()
            && options.tensor.is_null()
        {
            if sort.form == Form::Plain && options.image.is_null() {
                return lend.lend_into(plain_size(of, options.size)?, sort, out);
            } else if sort.form == Form::Image && !options.image.is_null() {
                return image(sort, (options.image, options.size), lend, out);
            }
        }
        any_draft((of, sort), read_options(options)?, lend, out)
    }
}

#[inline(never)]
unsafe fn any_draft(
    (of, sort): (&Type, Sort),
    options: hazcat_loan_options,
    lend: impl Lend,
    out: &mut hazcat_storage,
) -> Result<()> {
    let hazcat_loan_options { size, point_cloud2: cloud, tensor, write_cdr, user, .. } = options;
    // SAFETY: as for `draft`.
    out.put(unsafe {
        match (write_cdr, of.form, options.image.is_null(), cloud.as_ref(), tensor.as_ref()) {
            (Some(write), ..) => {
                written((of, sort), |out, size| Failure::check(write(user, out.cast(), size)), lend)
            }
            (_, Form::Plain | Form::Record | Form::StampedRecord, true, None, None) => {
                Ok(Draft { loan: lend.lend(plain_size(of, size)?)?, sort })
            }
            (_, Form::Image, false, None, None) => {
                return image(sort, (options.image, size), lend, out);
            }
            (_, Form::Cloud, true, Some(cloud), None) => {
                described::<PointCloud2>(sort, &cloud.read()?, size, lend)
            }
            (_, Form::Tensor, true, None, Some(tensor)) => {
                described::<Tensor>(sort, &tensor.read()?, size, lend)
            }
            _ => Err(wrong_info(of.form)),
        }
    }?);
    Ok(())
}

/// # Safety
///
/// As for [`hazcat_image_info::read`].
#[inline(always)]
unsafe fn image(
    sort: Sort,
    (given, size): (*const hazcat_image_info, usize),
    lend: impl Lend,
    out: &mut hazcat_storage,
) -> Result<()> {
    if let Some(known) = LENT.with(
        #[inline(always)]
        // SAFETY: the caller's promise.
        |cache| unsafe { cache.by_info(given, size) },
    ) {
        lend.lend_into(known.size, sort, out)?;
        if let Some(Draft { loan, .. }) = out.get_mut() {
            draft_info_mut(loan).extend_from_slice(known.encoded());
        }
        return Ok(());
    }
    // SAFETY: as above.
    let (info, step) = unsafe { (hazcat_image_info::read(given)?, (*given).step) };
    let draft = described::<Image>(sort, &info, image_size(&info, size)?, lend)?;
    LENT.with(|cache| cache.keep((&info, step), draft_info(&draft.loan), [size, draft.loan.len()]));
    out.put(draft);
    Ok(())
}

#[inline(always)]
pub(crate) fn plain_size(of: &Type, size: usize) -> Result<usize> {
    let (message_type, one) = (&of.message_type, of.message_type.element_size());
    match message_type.is_single() {
        true if size == 0 || size == one => Ok(one),
        false if one == 1 || size.is_multiple_of(one) => Ok(size),
        _ => Err(Failure::invalid(format!(
            "{size} bytes are not a whole {message_type}; use `sizeof`"
        ))),
    }
}

fn image_size(info: &ImageInfo, size: usize) -> Result<usize> {
    match size {
        0 if info.step == 0 && info.encoding.channels().is_none() => {
            Err(Failure::invalid(format!(
                "the size of {:?} is unknown; check its spelling, as in \"rgb8\", or give the size",
                info.encoding
            )))
        }
        _ => Ok(size),
    }
}

#[cold]
pub(crate) fn wrong_info(form: Form) -> Failure {
    let cure = match form {
        Form::Image => "`image`, and no other info",
        Form::Cloud => "`point_cloud2`, and no other info",
        Form::Tensor => "`tensor`, and no other info",
        Form::Plain | Form::Record | Form::StampedRecord => "no info",
    };
    Failure::invalid(format!("this endpoint sends {}; give its loan {cure}", form.name()))
}

/// The bytes of a body with this info, where a `size` of zero leaves them to the info.
pub(crate) fn size_for<K: Kind>(info: &K::Info, size: usize) -> Result<usize> {
    Ok(if size == 0 { K::len(info)? } else { K::check(info, size).map(|()| size)? })
}

#[inline(never)]
fn described<K: Kind>(sort: Sort, info: &K::Info, size: usize, lend: impl Lend) -> Result<Draft> {
    let mut draft = Draft { loan: lend.lend(size_for::<K>(info, size)?)?, sort };
    draft.set_info(info);
    Ok(draft)
}

fn mapping_of(of: &Type) -> Result<&Mapping> {
    of.mapping
        .as_ref()
        .ok_or_else(|| Failure::invalid("this type has no CDR; make it with `hazcat_type_record`"))
}

/// A draft that `write` fills: in place, unless it is on a device or its type travels as no CDR.
#[inline(never)]
fn written(
    (of, sort): (&Type, Sort),
    write: impl Fn(*mut u8, &mut usize) -> Result<()>,
    lend: impl Lend,
) -> Result<Draft> {
    let (mapping, mut size) = (mapping_of(of)?, 0);
    write(ptr::null_mut(), &mut size)?;
    let on_host = || {
        let mut cdr = Vec::new();
        cdr.try_reserve_exact(size)
            .map_err(|_| Failure::invalid(format!("no memory for {size} bytes")))?;
        cdr.resize(size, 0);
        write(cdr.as_mut_ptr(), &mut { size }).map(|()| cdr)
    };
    let finish = |mut draft: Draft, parts: hazcat_cdr::Parts<'_>| {
        // SAFETY: the draft was lent for so many bytes, and they are only read.
        unsafe { draft.memory().copy(parts.body.as_ptr().cast_mut(), Direction::Write) }?;
        draft.set_info(&parts.info);
        *draft.loan.header_mut() = parts.header;
        Ok(draft)
    };
    if matches!(of.form, Form::Record | Form::StampedRecord) {
        let draft = Draft { loan: lend.lend(size)?, sort };
        return match draft.memory().pointer() {
            Some(start) => write(start, &mut { size }).map(|()| draft),
            None => finish(draft, mapping.read(&on_host()?)?),
        };
    }
    let cdr = on_host()?;
    let parts = mapping.read(&cdr)?;
    finish(Draft { loan: lend.lend(parts.body.len())?, sort }, parts)
}

/// Shows `read` the CDR of a loan of this type, which is from `hazcat_type_record`, and returns what
/// that returns. The CDR is the body itself, unless that is on a device, or the type is one that
/// Hazcat has natively: an image, a cloud or a number.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hazcat_loan_read_cdr(
    loan: Option<&hazcat_loan>,
    message_type: Option<&hazcat_type>,
    read: hazcat_cdr_reader,
    user: *mut c_void,
) -> hazcat_status {
    guarded(|| {
        let (parts, of) = (Parts::of(loan)?, &given(message_type, "message_type")?.0);
        let (mapping, read, mut cdr) =
            (mapping_of(of)?, given(read, "read")?, parts.memory.on_host()?);
        match (of.form, parts.sort.form) {
            (Form::Record | Form::StampedRecord, Form::Record | Form::StampedRecord) => {}
            (ours, its) if ours == its => {
                let mut converted = Vec::new();
                mapping.serialize_parts((parts.header, parts.info, &cdr), &mut converted)?;
                cdr = converted.into();
            }
            _ => return Err(Failure::invalid("this loan is of another type; give its endpoint's")),
        }
        // SAFETY: the caller has given the function for this argument.
        Failure::check(unsafe { read(user, cdr.as_ptr().cast(), cdr.len()) })
    })
}
