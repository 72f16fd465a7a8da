//! Publishing the buffers of a driver.

use std::{
    collections::HashMap,
    ffi::{c_char, c_int},
    mem::MaybeUninit,
    os::fd::{AsFd, AsRawFd, BorrowedFd},
};

use hazcat::{DmaBuf, DmaBufPublisher, Header, Image, Info, Kind, PointCloud2, Tensor, Untyped};

use crate::{
    arguments::{give, given, list, make, read_options, timeout},
    info::{HAZCAT_MAX_PLANES, hazcat_image_info, hazcat_point_cloud2_info, hazcat_tensor_info},
    lend::{plain_size, size_for, wrong_info},
    loan::hazcat_header,
    node::hazcat_node,
    status::{Failure, Result, free, guarded, hazcat_status},
    topics::{hazcat_publisher_options, publisher_builder},
    types::{Form, hazcat_type},
};

/// Publishes buffers that a driver has filled, without a copy, and tells when each can be filled
/// again. Subscribers get ordinary loans.
pub struct hazcat_dma_buf_publisher {
    endpoint: DmaBufPublisher<Untyped>,
    message_type: hazcat_type,
    buffers: HashMap<u64, DmaBuf>,
    last_id: u64,
}

/// A registered buffer.
#[repr(C)]
pub struct hazcat_dma_buf {
    /// Names it to its publisher. It is never zero.
    pub id: u64,
    /// For each of its descriptors, the buffer's byte at which that one's memory starts.
    pub starts: [usize; HAZCAT_MAX_PLANES],
}

/// What a buffer is published as.
#[repr(C)]
pub struct hazcat_dma_buf_message {
    pub struct_size: usize,
    /// The buffer's byte at which the body starts. Unless it is a multiple of 64, the body is copied.
    pub offset: usize,
    /// Bytes in the body. With an info, or for one struct, zero means as many as that needs.
    pub size: usize,
    /// The info, which is needed for these three types.
    pub image: *const hazcat_image_info,
    pub point_cloud2: *const hazcat_point_cloud2_info,
    pub tensor: *const hazcat_tensor_info,
    /// Its stamp and frame id, if it has any.
    pub header: *const hazcat_header,
}

/// Makes such a publisher. Its options have neither a domain nor a history.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hazcat_dma_buf_publisher_new(
    node: Option<&hazcat_node>,
    topic: *const c_char,
    message_type: Option<&hazcat_type>,
    options: *const hazcat_publisher_options,
    out: Option<&mut MaybeUninit<*mut hazcat_dma_buf_publisher>>,
) -> hazcat_status {
    make(out, || {
        let (node, message_type) = (given(node, "node")?, given(message_type, "message_type")?);
        // SAFETY: see the crate.
        let (builder, domain) = unsafe { publisher_builder(node, topic, message_type, options) }?;
        if domain.downcast_ref::<hazcat::Host>().is_none() {
            return Err(Failure::invalid("dma-bufs are the host's memory; give no domain"));
        }
        let (endpoint, message_type) = (builder.build_for_dma_bufs()?, message_type.clone());
        Ok(hazcat_dma_buf_publisher { endpoint, message_type, buffers: HashMap::new(), last_id: 0 })
    })
}

/// Makes one buffer of up to four descriptors, which it duplicates. Each is a dma-buf, or a memfd with
/// `F_SEAL_SHRINK` and `F_SEAL_GROW`. Their memories follow one another, each from the start of a page.
///
/// Nothing may write a buffer from when it is published until it is released: never again, if it is
/// unregistered or this publisher is freed before that.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hazcat_dma_buf_publisher_register(
    publisher: Option<&mut hazcat_dma_buf_publisher>,
    descriptors: *const c_int,
    count: usize,
    out: Option<&mut MaybeUninit<hazcat_dma_buf>>,
) -> hazcat_status {
    give(out, || {
        let this = given(publisher, "publisher")?;
        // SAFETY: see the crate.
        let descriptors = unsafe { list(descriptors, count, "descriptors") }?;
        if descriptors.iter().any(|&it| it < 0) {
            return Err(Failure::invalid("a descriptor is negative; give ones that are open"));
        }
        // SAFETY: they are the caller's to give, and it has made the promise above.
        let buffer = unsafe {
            let borrowed = descriptors.iter().map(|&it| BorrowedFd::borrow_raw(it));
            this.endpoint.register_dma_buf(&Vec::from_iter(borrowed))
        }?;
        let starts = std::array::from_fn(|at| buffer.starts().get(at).copied().unwrap_or(0));
        this.last_id += 1;
        this.buffers.insert(this.last_id, buffer);
        Ok(hazcat_dma_buf { id: this.last_id, starts })
    })
}

fn unknown(id: u64) -> Failure {
    Failure::invalid(format!("no buffer has the id {id}; give one that is registered here"))
}

/// Lets go of a buffer, once its readers have. Its release is no longer told.
#[unsafe(no_mangle)]
pub extern "C" fn hazcat_dma_buf_publisher_unregister(
    publisher: Option<&mut hazcat_dma_buf_publisher>,
    id: u64,
) -> hazcat_status {
    guarded(|| {
        let this = given(publisher, "publisher")?;
        Ok(this
            .endpoint
            .unregister_dma_buf(&this.buffers.remove(&id).ok_or_else(|| unknown(id))?)?)
    })
}

/// Sends a buffer to every subscriber. It is then out, until it is released.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hazcat_dma_buf_publisher_publish(
    publisher: Option<&mut hazcat_dma_buf_publisher>,
    id: u64,
    message: *const hazcat_dma_buf_message,
) -> hazcat_status {
    // SAFETY: see the crate.
    guarded(|| unsafe {
        publish(given(publisher, "publisher")?, id, read_options(message)?, false)
    })
}

/// Sends a copy of a buffer, which is so released at once, whatever subscribers do. Use it when the
/// driver has few left.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hazcat_dma_buf_publisher_publish_copy(
    publisher: Option<&mut hazcat_dma_buf_publisher>,
    id: u64,
    message: *const hazcat_dma_buf_message,
) -> hazcat_status {
    // SAFETY: see the crate.
    guarded(|| unsafe { publish(given(publisher, "publisher")?, id, read_options(message)?, true) })
}

/// # Safety
///
/// The pointers of `message` are null, or as their types say.
unsafe fn publish(
    hazcat_dma_buf_publisher { endpoint, message_type, buffers, .. }: &mut hazcat_dma_buf_publisher,
    id: u64,
    message: hazcat_dma_buf_message,
    is_copy: bool,
) -> Result<()> {
    let hazcat_dma_buf_message { offset, size, image, point_cloud2: cloud, tensor, .. } = message;
    let (buffer, of) = (buffers.get(&id).ok_or_else(|| unknown(id))?, &message_type.0);
    // SAFETY: the caller's promise.
    let (info, size) = unsafe {
        match (of.form, image.is_null(), cloud.as_ref(), tensor.as_ref()) {
            (Form::Plain | Form::Record | Form::StampedRecord, true, None, None) => {
                (Vec::new(), plain_size(of, size)?)
            }
            (Form::Image, false, None, None) => {
                encoded::<Image>(&hazcat_image_info::read(image)?, size)?
            }
            (Form::Cloud, true, Some(cloud), None) => encoded::<PointCloud2>(&cloud.read()?, size)?,
            (Form::Tensor, true, None, Some(tensor)) => encoded::<Tensor>(&tensor.read()?, size)?,
            _ => return Err(wrong_info(of.form)),
        }
    };
    let mut header = Header::default();
    // SAFETY: the caller's promise.
    unsafe { message.header.as_ref() }.map(|given| given.copy_to(&mut header)).transpose()?;
    let send =
        if is_copy { DmaBufPublisher::publish_copy } else { DmaBufPublisher::publish_dma_buf };
    Ok(send(endpoint, buffer, offset..offset.saturating_add(size), info, &header)?)
}

fn encoded<K: Kind>(info: &K::Info, size: usize) -> Result<(Vec<u8>, usize)> {
    let mut bytes = Vec::new();
    info.encode(&mut bytes);
    Ok((bytes, size_for::<K>(info, size)?))
}

/// The id of a buffer that no subscriber holds or can still take, or `HAZCAT_NOTHING` if there is none
/// by the time-out.
#[unsafe(no_mangle)]
pub extern "C" fn hazcat_dma_buf_publisher_wait_released(
    publisher: Option<&mut hazcat_dma_buf_publisher>,
    timeout_ns: i64,
    out: Option<&mut MaybeUninit<u64>>,
) -> hazcat_status {
    give(out, || {
        let this = given(publisher, "publisher")?;
        let released = this.endpoint.wait_released(timeout(timeout_ns))?;
        let found = this.buffers.iter().find(|(_, buffer)| Some(*buffer) == released.as_ref());
        found.map(|(&id, _)| id).ok_or(Failure::NOTHING)
    })
}

/// A descriptor that is readable when a buffer may have been released. Neither read nor close it.
#[unsafe(no_mangle)]
pub extern "C" fn hazcat_dma_buf_publisher_fd(
    publisher: Option<&hazcat_dma_buf_publisher>,
    out: Option<&mut MaybeUninit<c_int>>,
) -> hazcat_status {
    give(out, || Ok(given(publisher, "publisher")?.endpoint.as_fd().as_raw_fd()))
}

/// How many messages it has copied out of buffers: when asked to, or for a subscriber that cannot map them.
#[unsafe(no_mangle)]
pub extern "C" fn hazcat_dma_buf_publisher_copies(
    publisher: Option<&hazcat_dma_buf_publisher>,
    out: Option<&mut MaybeUninit<u64>>,
) -> hazcat_status {
    give(out, || Ok(given(publisher, "publisher")?.endpoint.copies()))
}

/// How many subscribers get what is published now.
#[unsafe(no_mangle)]
pub extern "C" fn hazcat_dma_buf_publisher_subscriber_count(
    publisher: Option<&hazcat_dma_buf_publisher>,
    out: Option<&mut MaybeUninit<usize>>,
) -> hazcat_status {
    give(out, || Ok(given(publisher, "publisher")?.endpoint.subscriber_count()))
}

/// Frees it. Its messages stay readable.
#[unsafe(no_mangle)]
pub extern "C" fn hazcat_dma_buf_publisher_free(publisher: Option<Box<hazcat_dma_buf_publisher>>) {
    free(publisher);
}
