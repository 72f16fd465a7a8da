//! Publishers and subscribers.

use std::{ffi::c_char, mem::MaybeUninit};

use hazcat::{
    __internal::publish_in_place, AnyDomain, EndpointStatus, Loan, Publisher, PublisherBuilder,
    Subscriber, Untyped,
};

use crate::{
    arguments::{configure, give, given, make, read_options, text, timeout, write_sized},
    domain::{domain_or_host, hazcat_domain},
    lend::{draft, hazcat_loan_options},
    loan::{Draft, Received, Sort, hazcat_loan},
    node::hazcat_node,
    status::{Failure, Result, free, guarded, hazcat_status},
    storage::{Place, fill},
    types::hazcat_type,
};

/// Lends and publishes messages.
pub struct hazcat_publisher {
    endpoint: Publisher<Untyped, AnyDomain>,
    message_type: hazcat_type,
    sort: Sort,
}

/// A publisher's options.
#[repr(C)]
pub struct hazcat_publisher_options {
    pub struct_size: usize,
    /// Where its messages are. By default that is the host.
    pub domain: *const hazcat_domain,
    /// How many of its last messages a late subscriber gets.
    pub history: usize,
    /// How long a publish waits for lossless subscribers. By default it never waits.
    pub lossless_ns: i64,
    /// How long after its publishing a message may be taken. By default that is for ever.
    pub lifespan_ns: i64,
    /// The most bytes that its pool may have. By default that is 4 GiB.
    pub pool_limit: usize,
    /// Bytes that its pool has from the start.
    pub reserve: usize,
}

/// A builder with these options but for their domain, and that domain.
///
/// # Safety
///
/// The pointers are null, or as their types say.
pub(crate) unsafe fn publisher_builder(
    node: &hazcat_node,
    topic: *const c_char,
    message_type: &hazcat_type,
    options: *const hazcat_publisher_options,
) -> Result<(PublisherBuilder<Untyped>, AnyDomain)> {
    // SAFETY: the caller's promise.
    let (topic, options) = unsafe { (text(topic, "topic")?, read_options(options)?) };
    // SAFETY: as above.
    let domain = unsafe { domain_or_host(options.domain) };
    let builder = node.0.publisher::<Untyped>(topic);
    let mut builder = builder.message_type(message_type.0.message_type.clone());
    configure!(builder, options, [history, pool_limit, reserve]);
    if options.lossless_ns != 0 {
        builder = builder.lossless(timeout(options.lossless_ns));
    }
    if options.lifespan_ns != 0 {
        builder = builder.lifespan(timeout(options.lifespan_ns));
    }
    Ok((builder, domain))
}

/// Makes a publisher.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hazcat_publisher_new(
    node: Option<&hazcat_node>,
    topic: *const c_char,
    message_type: Option<&hazcat_type>,
    options: *const hazcat_publisher_options,
    out: Option<&mut MaybeUninit<*mut hazcat_publisher>>,
) -> hazcat_status {
    make(out, || {
        let (node, message_type) = (given(node, "node")?, given(message_type, "message_type")?);
        // SAFETY: see the crate.
        let (builder, domain) = unsafe { publisher_builder(node, topic, message_type, options) }?;
        let (sort, message_type) = (Sort::new(message_type.0.form, &domain), message_type.clone());
        Ok(hazcat_publisher { endpoint: builder.any_domain(&domain).build()?, message_type, sort })
    })
}

/// Lends a draft, to fill in place.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hazcat_publisher_loan(
    publisher: Option<&mut hazcat_publisher>,
    options: *const hazcat_loan_options,
    out: Option<&mut MaybeUninit<hazcat_loan>>,
) -> hazcat_status {
    guarded(|| {
        let out = Place::emptied(out, "out")?;
        let hazcat_publisher { endpoint, message_type, sort } = given(publisher, "publisher")?;
        // SAFETY: see the crate.
        unsafe { draft((&message_type.0, *sort), options, endpoint, out) }
    })
}

/// Sends a draft to every subscriber, without a copy, and leaves it empty. If this fails, the draft
/// stays the caller's. On a device it returns at once, and the message appears when its work is done.
#[unsafe(no_mangle)]
pub extern "C" fn hazcat_publisher_publish(
    publisher: Option<&mut hazcat_publisher>,
    loan: Option<&mut hazcat_loan>,
) -> hazcat_status {
    guarded(|| {
        let endpoint = &mut given(publisher, "publisher")?.endpoint;
        let storage = Draft::finish(loan)?;
        let outcome = publish_in_place(
            endpoint,
            storage,
            |storage| storage.get_mut().map(|draft: &mut Draft| &mut draft.loan),
            |storage| storage.take().map(|draft: Draft| draft.loan),
        );
        outcome.map_err(|error| {
            // A record's body may have moved within its block.
            storage.take::<Draft>().into_iter().for_each(|draft| storage.put(draft));
            error.into()
        })
    })
}

/// Waits until all that has been published on a device has appeared.
#[unsafe(no_mangle)]
pub extern "C" fn hazcat_publisher_flush(
    publisher: Option<&mut hazcat_publisher>,
) -> hazcat_status {
    guarded(|| Ok(given(publisher, "publisher")?.endpoint.flush()?))
}

/// How many subscribers get what is published now.
#[unsafe(no_mangle)]
pub extern "C" fn hazcat_publisher_subscriber_count(
    publisher: Option<&hazcat_publisher>,
    out: Option<&mut MaybeUninit<usize>>,
) -> hazcat_status {
    give(out, || Ok(given(publisher, "publisher")?.endpoint.subscriber_count()))
}

/// Fills in a publisher's counters. `out->struct_size` must be set.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hazcat_publisher_counters(
    publisher: Option<&hazcat_publisher>,
    out: *mut hazcat_counters,
) -> hazcat_status {
    // SAFETY: see the crate.
    guarded(|| unsafe {
        write_sized(out, &given(publisher, "publisher")?.endpoint.status().into())
    })
}

/// Frees a publisher, once its messages that wait for a device have appeared.
#[unsafe(no_mangle)]
pub extern "C" fn hazcat_publisher_free(publisher: Option<Box<hazcat_publisher>>) {
    free(publisher);
}

/// What an endpoint has counted.
#[repr(C)]
pub struct hazcat_counters {
    pub struct_size: usize,
    /// Messages that it has published or taken.
    pub messages: u64,
    /// Messages that it has lost.
    pub missed: u64,
    /// Copies that it has made between domains.
    pub copies: u64,
    /// Loans that it holds.
    pub holds: u64,
    /// Bytes in its pool, and those of them that are in use.
    pub pool_size: u64,
    pub pool_used: u64,
}

impl From<EndpointStatus> for hazcat_counters {
    fn from(status: EndpointStatus) -> Self {
        Self {
            struct_size: size_of::<Self>(),
            messages: status.messages,
            missed: status.missed.total(),
            copies: status.copies.total(),
            holds: status.holds as u64,
            pool_size: status.pool_size,
            pool_used: status.pool_used,
        }
    }
}

/// Takes messages.
pub struct hazcat_subscriber {
    pub(crate) endpoint: Subscriber<Untyped, AnyDomain>,
    pub(crate) sort: Sort,
}

/// A subscriber's options.
#[repr(C)]
pub struct hazcat_subscriber_options {
    pub struct_size: usize,
    /// Where it wants its messages. By default that is the host.
    pub domain: *const hazcat_domain,
    /// How many of each publisher's messages may wait for it. By default that is 10.
    pub depth: usize,
    /// How many loans it may hold at once. By default that is 64.
    pub hold_limit: usize,
    /// The most bytes that its pool for uploads may have, and those that it has from the start.
    pub pool_limit: usize,
    pub reserve: usize,
    /// Whether lossless publishers wait for it.
    pub lossless: bool,
    /// Whether it passes over what was published before it came.
    pub skip_history: bool,
    /// Whether a message comes as soon as its upload is queued on the domain's stream.
    pub stream_ordered: bool,
    /// How long a receive polls before it sleeps. By default it sleeps at once.
    pub spin_ns: i64,
}

/// Makes a subscriber.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hazcat_subscriber_new(
    node: Option<&hazcat_node>,
    topic: *const c_char,
    message_type: Option<&hazcat_type>,
    options: *const hazcat_subscriber_options,
    out: Option<&mut MaybeUninit<*mut hazcat_subscriber>>,
) -> hazcat_status {
    make(out, || {
        let (node, of) = (given(node, "node")?, &given(message_type, "message_type")?.0);
        // SAFETY: see the crate.
        let (topic, options) = unsafe { (text(topic, "topic")?, read_options(options)?) };
        // SAFETY: as above.
        let domain = unsafe { domain_or_host(options.domain) };
        let builder = node.0.subscriber::<Untyped>(topic).any_domain(&domain);
        let mut builder = builder.message_type(of.message_type.clone());
        configure!(builder, options, [depth, hold_limit, pool_limit, reserve]);
        if options.lossless {
            builder = builder.lossless();
        }
        if options.skip_history {
            builder = builder.skip_history();
        }
        if options.stream_ordered {
            builder = builder.stream_ordered();
        }
        if options.spin_ns != 0 {
            builder = builder.spin(timeout(options.spin_ns));
        }
        Ok(hazcat_subscriber { endpoint: builder.build()?, sort: Sort::new(of.form, &domain) })
    })
}

#[inline(always)]
pub(crate) fn received(found: Option<Loan<Untyped, AnyDomain>>, sort: Sort) -> Result<Received> {
    found.map(|loan| Received { loan, sort }).ok_or(Failure::NOTHING)
}

/// Apart, so that polling has little to set up.
#[inline(never)]
fn wait(
    endpoint: &mut Subscriber<Untyped, AnyDomain>,
    timeout_ns: i64,
    sort: Sort,
) -> Result<Received> {
    received(endpoint.recv_timeout(timeout(timeout_ns))?, sort)
}

/// Takes the next message, or gives `HAZCAT_NOTHING` if none has come by the time-out.
#[unsafe(no_mangle)]
pub extern "C" fn hazcat_subscriber_recv(
    subscriber: Option<&mut hazcat_subscriber>,
    timeout_ns: i64,
    out: Option<&mut MaybeUninit<hazcat_loan>>,
) -> hazcat_status {
    fill(out, || {
        let hazcat_subscriber { endpoint, sort } = given(subscriber, "subscriber")?;
        match timeout_ns {
            ..=0 => received(endpoint.try_recv()?, *sort),
            _ => wait(endpoint, timeout_ns, *sort),
        }
    })
}

/// Takes the next message, or gives `HAZCAT_NOTHING` once publishers have come and all have left.
#[unsafe(no_mangle)]
pub extern "C" fn hazcat_subscriber_recv_or_end(
    subscriber: Option<&mut hazcat_subscriber>,
    out: Option<&mut MaybeUninit<hazcat_loan>>,
) -> hazcat_status {
    fill(out, || {
        let hazcat_subscriber { endpoint, sort } = given(subscriber, "subscriber")?;
        received(endpoint.recv_or_end()?, *sort)
    })
}

/// How many publishers it hears.
#[unsafe(no_mangle)]
pub extern "C" fn hazcat_subscriber_publisher_count(
    subscriber: Option<&hazcat_subscriber>,
    out: Option<&mut MaybeUninit<usize>>,
) -> hazcat_status {
    give(out, || Ok(given(subscriber, "subscriber")?.endpoint.publisher_count()))
}

/// Fills in a subscriber's counters. `out->struct_size` must be set.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hazcat_subscriber_counters(
    subscriber: Option<&hazcat_subscriber>,
    out: *mut hazcat_counters,
) -> hazcat_status {
    // SAFETY: see the crate.
    guarded(|| unsafe {
        write_sized(out, &given(subscriber, "subscriber")?.endpoint.status().into())
    })
}

/// Frees a subscriber.
#[unsafe(no_mangle)]
pub extern "C" fn hazcat_subscriber_free(subscriber: Option<Box<hazcat_subscriber>>) {
    free(subscriber);
}
