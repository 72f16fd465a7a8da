//! Servers and clients.

use std::{ffi::c_char, mem::MaybeUninit};

use hazcat::{AnyDomain, Call, Client, Server, Untyped};

use crate::{
    arguments::{configure, give, given, make, read_options, text, timeout},
    domain::{domain_or_host, hazcat_domain},
    lend::{draft, hazcat_loan_options},
    loan::{Draft, Received, Sort, hazcat_loan},
    node::hazcat_node,
    status::{Failure, Result, free, guarded, hazcat_status},
    storage::{Place, Stored, empty, fill, hazcat_storage},
    types::hazcat_type,
};

/// What an endpoint needs to lend its messages.
#[derive(Clone)]
struct Lender(hazcat_type, Sort);

impl Lender {
    fn new(of: &hazcat_type, domain: &AnyDomain) -> Self {
        Self(of.clone(), Sort::new(of.0.form, domain))
    }
}

/// Answers a service's calls.
pub struct hazcat_server {
    pub(crate) endpoint: Server<Untyped, Untyped, AnyDomain>,
    request: Sort,
    response: Lender,
}

/// A server's options.
#[repr(C)]
pub struct hazcat_server_options {
    pub struct_size: usize,
    /// Where its requests and responses are. By default that is the host.
    pub domain: *const hazcat_domain,
    /// How many of each client's requests may wait for it.
    pub depth: usize,
    /// As for a subscriber, and for a publisher.
    pub hold_limit: usize,
    pub pool_limit: usize,
    pub reserve: usize,
    /// Whether the service may have other servers that say the same.
    pub shared: bool,
    /// How long a receive polls before it sleeps. By default it sleeps at once.
    pub spin_ns: i64,
}

/// Makes a server.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hazcat_server_new(
    node: Option<&hazcat_node>,
    service: *const c_char,
    request: Option<&hazcat_type>,
    response: Option<&hazcat_type>,
    options: *const hazcat_server_options,
    out: Option<&mut MaybeUninit<*mut hazcat_server>>,
) -> hazcat_status {
    make(out, || {
        let (request, response) = (given(request, "request")?, given(response, "response")?);
        // SAFETY: see the crate.
        let (service, options) = unsafe { (text(service, "service")?, read_options(options)?) };
        // SAFETY: as above.
        let domain = unsafe { domain_or_host(options.domain) };
        let [asked, answered] = [request, response].map(|it| it.0.message_type.clone());
        let builder = given(node, "node")?.0.server(service).message_types(asked, answered);
        let mut builder = builder.any_domain(&domain);
        configure!(builder, options, [depth, hold_limit, pool_limit, reserve]);
        if options.shared {
            builder = builder.shared();
        }
        if options.spin_ns != 0 {
            builder = builder.spin(timeout(options.spin_ns));
        }
        let (request, response) =
            (Sort::new(request.0.form, &domain), Lender::new(response, &domain));
        Ok(hazcat_server { endpoint: builder.build()?, request, response })
    })
}

/// The means to answer one request, from any thread. It lives in the caller's memory, as a loan does.
#[repr(C)]
pub struct hazcat_reply {
    storage: hazcat_storage,
}

// SAFETY: it has only that field.
unsafe impl Place for hazcat_reply {}

struct Reply(hazcat::Reply<Untyped, AnyDomain>, Lender);

// SAFETY: each mark spells its type's name.
unsafe impl Stored for Reply {
    const MARK: u64 = u64::from_le_bytes(*b"reply...");
}

/// Takes the next request, or gives `HAZCAT_NOTHING` if none has come by the time-out.
#[unsafe(no_mangle)]
pub extern "C" fn hazcat_server_recv(
    server: Option<&mut hazcat_server>,
    timeout_ns: i64,
    request: Option<&mut MaybeUninit<hazcat_loan>>,
    reply: Option<&mut MaybeUninit<hazcat_reply>>,
) -> hazcat_status {
    guarded(|| {
        let places = [Place::emptied(request, "request"), Place::emptied(reply, "reply")];
        let ([request, reply], server) = (places, given(server, "server")?);
        let (request, reply) = (request?, reply?);
        let found = server.endpoint.recv_timeout(timeout(timeout_ns))?.ok_or(Failure::NOTHING)?;
        request.put(Received { loan: found.0, sort: server.request });
        reply.put(Reply(found.1, server.response.clone()));
        Ok(())
    })
}

/// Frees a server.
#[unsafe(no_mangle)]
pub extern "C" fn hazcat_server_free(server: Option<Box<hazcat_server>>) {
    free(server);
}

/// Lends a draft of the response.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hazcat_reply_loan(
    reply: Option<&hazcat_reply>,
    options: *const hazcat_loan_options,
    out: Option<&mut MaybeUninit<hazcat_loan>>,
) -> hazcat_status {
    guarded(|| {
        let out = Place::emptied(out, "out")?;
        let Reply(reply, Lender(of, sort)) =
            given(reply, "reply")?.storage.get().ok_or_else(|| empty("reply"))?;
        // SAFETY: see the crate.
        unsafe { draft((&of.0, *sort), options, reply, out) }
    })
}

/// Sends the response, and leaves both empty. If this fails, both stay the caller's.
#[unsafe(no_mangle)]
pub extern "C" fn hazcat_reply_send(
    reply: Option<&mut hazcat_reply>,
    mut response: Option<&mut hazcat_loan>,
) -> hazcat_status {
    guarded(|| {
        let storage = &mut given(reply, "reply")?.storage;
        Draft::of(response.as_deref_mut())?;
        let Reply(reply, of) = storage.take().ok_or_else(|| empty("reply"))?;
        Draft::send(response, |loan| {
            reply.try_send(loan).map_err(|(reply, failure)| {
                storage.put(Reply(reply, of));
                failure
            })
        })
    })
}

/// Gives up a reply that was not sent, and leaves it empty. Its client gets `HAZCAT_ERROR_UNANSWERED`.
#[unsafe(no_mangle)]
pub extern "C" fn hazcat_reply_release(reply: Option<&mut hazcat_reply>) {
    free(reply.and_then(|it| it.storage.take::<Reply>()));
}

/// Calls a service. Any thread may use it.
pub struct hazcat_client {
    endpoint: Client<Untyped, Untyped, AnyDomain>,
    request: Lender,
    response: Sort,
}

/// A client's options.
#[repr(C)]
pub struct hazcat_client_options {
    pub struct_size: usize,
    /// Where its requests and responses are. By default that is the host.
    pub domain: *const hazcat_domain,
    /// How many calls it may have in flight. By default that is 64.
    pub calls: usize,
    /// As for a subscriber, and for a publisher.
    pub hold_limit: usize,
    pub pool_limit: usize,
    pub reserve: usize,
    /// How long a wait polls before it sleeps. By default it sleeps at once.
    pub spin_ns: i64,
}

/// Makes a client.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hazcat_client_new(
    node: Option<&hazcat_node>,
    service: *const c_char,
    request: Option<&hazcat_type>,
    response: Option<&hazcat_type>,
    options: *const hazcat_client_options,
    out: Option<&mut MaybeUninit<*mut hazcat_client>>,
) -> hazcat_status {
    make(out, || {
        let (request, response) = (given(request, "request")?, given(response, "response")?);
        // SAFETY: see the crate.
        let (service, options) = unsafe { (text(service, "service")?, read_options(options)?) };
        // SAFETY: as above.
        let domain = unsafe { domain_or_host(options.domain) };
        let [asked, answered] = [request, response].map(|it| it.0.message_type.clone());
        let builder = given(node, "node")?.0.client(service).message_types(asked, answered);
        let mut builder = builder.any_domain(&domain);
        configure!(builder, options, [calls, hold_limit, pool_limit, reserve]);
        if options.spin_ns != 0 {
            builder = builder.spin(timeout(options.spin_ns));
        }
        let (request, response) =
            (Lender::new(request, &domain), Sort::new(response.0.form, &domain));
        Ok(hazcat_client { endpoint: builder.build()?, request, response })
    })
}

/// Whether its service has a server now.
#[unsafe(no_mangle)]
pub extern "C" fn hazcat_client_has_server(
    client: Option<&hazcat_client>,
    out: Option<&mut MaybeUninit<bool>>,
) -> hazcat_status {
    give(out, || Ok(given(client, "client")?.endpoint.has_server()))
}

/// Waits for a server, and gives `HAZCAT_ERROR_NO_SERVER` if none has come by the time-out.
#[unsafe(no_mangle)]
pub extern "C" fn hazcat_client_wait_for_server(
    client: Option<&hazcat_client>,
    timeout_ns: i64,
) -> hazcat_status {
    guarded(|| Ok(given(client, "client")?.endpoint.wait_for_server(timeout(timeout_ns))?))
}

/// Lends a draft of a request.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hazcat_client_loan(
    client: Option<&hazcat_client>,
    options: *const hazcat_loan_options,
    out: Option<&mut MaybeUninit<hazcat_loan>>,
) -> hazcat_status {
    guarded(|| {
        let out = Place::emptied(out, "out")?;
        let hazcat_client { endpoint, request: Lender(of, sort), .. } = given(client, "client")?;
        // SAFETY: see the crate.
        unsafe { draft((&of.0, *sort), options, endpoint, out) }
    })
}

/// A request that awaits its response. It lives in the caller's memory, as a loan does.
#[repr(C)]
pub struct hazcat_call {
    storage: hazcat_storage,
}

// SAFETY: it has only that field.
unsafe impl Place for hazcat_call {}

pub(crate) struct Pending(pub(crate) Call<Untyped, AnyDomain>, Sort);

// SAFETY: each mark spells its type's name.
unsafe impl Stored for Pending {
    const MARK: u64 = u64::from_le_bytes(*b"pending.");
}

impl Pending {
    pub(crate) fn of(call: Option<&mut hazcat_call>) -> Result<&mut Self> {
        given(call, "call")?.storage.get_mut().ok_or_else(|| empty("call"))
    }
}

/// Sends a request, and leaves it empty. If this fails, the request stays the caller's.
#[unsafe(no_mangle)]
pub extern "C" fn hazcat_client_send(
    client: Option<&hazcat_client>,
    request: Option<&mut hazcat_loan>,
    out: Option<&mut MaybeUninit<hazcat_call>>,
) -> hazcat_status {
    fill(out, || {
        let client = given(client, "client")?;
        Ok(Pending(Draft::send(request, |loan| client.endpoint.send(loan))?, client.response))
    })
}

/// Frees a client.
#[unsafe(no_mangle)]
pub extern "C" fn hazcat_client_free(client: Option<Box<hazcat_client>>) {
    free(client);
}

/// Takes the response if it has come, and otherwise gives `HAZCAT_NOTHING`.
#[unsafe(no_mangle)]
pub extern "C" fn hazcat_call_try_recv(
    call: Option<&mut hazcat_call>,
    out: Option<&mut MaybeUninit<hazcat_loan>>,
) -> hazcat_status {
    fill(out, || {
        let Pending(call, sort) = Pending::of(call)?;
        crate::topics::received(call.try_recv()?, *sort)
    })
}

/// Waits for the response. After `HAZCAT_ERROR_TIMEOUT` it may be waited for again.
#[unsafe(no_mangle)]
pub extern "C" fn hazcat_call_wait(
    call: Option<&mut hazcat_call>,
    timeout_ns: i64,
    out: Option<&mut MaybeUninit<hazcat_loan>>,
) -> hazcat_status {
    fill(out, || {
        let Pending(call, sort) = Pending::of(call)?;
        Ok(Received { loan: call.wait(timeout(timeout_ns))?, sort: *sort })
    })
}

/// Ends a call, answered or not, and leaves it empty.
#[unsafe(no_mangle)]
pub extern "C" fn hazcat_call_release(call: Option<&mut hazcat_call>) {
    free(call.and_then(|it| it.storage.take::<Pending>()));
}
