//! Servers and clients of any installed type of service, in terms of serialised messages.
//!
//! rcl has no such calls, so each message passes through its C struct.

use std::{
    ffi::c_void,
    ptr::NonNull,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use r2r::QosProfile;
use r2r_rcl::*;

use super::{
    Buffer, MessageSupport, Node, allocator, c_string, check,
    types::{function, refuse},
};
use crate::{Result, bell::Bell};

/// Enough for every call that a Hazcat client may have in flight.
const DEPTH: usize = 2048;

/// Which client a request is from, and which of its requests it is.
#[derive(Clone, Copy)]
pub(crate) struct RequestId(rmw_request_id_t);

/// One C struct of some message type, which is used again and again.
struct Struct {
    pointer: NonNull<c_void>,
    support: MessageSupport,
    destroy: unsafe extern "C" fn(*mut c_void),
}

impl Struct {
    fn new(name: &str) -> Result<Self> {
        let support = MessageSupport::load(name)?;
        type Create = unsafe extern "C" fn() -> *mut c_void;
        // SAFETY: ROS's generator gives these functions such types.
        let (destroy, pointer) = unsafe {
            let destroy = function(name, "generator_c", ["", "__destroy"])?;
            (destroy, function::<Create>(name, "generator_c", ["", "__create"])?())
        };
        let pointer = NonNull::new(pointer).ok_or_else(|| refuse(name, "memory is short"))?;
        Ok(Self { pointer, support, destroy })
    }

    fn read(&mut self, cdr: &[u8]) -> Result<*mut c_void> {
        let message = rcl_serialized_message_t {
            buffer: cdr.as_ptr().cast_mut(),
            buffer_length: cdr.len(),
            buffer_capacity: cdr.len(),
            allocator: allocator(),
        };
        // SAFETY: the struct is initialised and of that type. The bytes are only read, within bounds.
        let done = unsafe { rmw_deserialize(&message, self.support.0, self.pointer.as_ptr()) };
        check(done, || "read a message of a call".into()).map(|()| self.pointer.as_ptr())
    }

    fn write(&self, to: &mut Buffer) -> Result<()> {
        // SAFETY: the struct is initialised and of that type. The call grows the buffer with its own
        // allocator.
        let done = unsafe { rmw_serialize(self.pointer.as_ptr(), self.support.0, &mut to.0) };
        check(done, || "serialise a message of a call".into())
    }
}

impl Drop for Struct {
    fn drop(&mut self) {
        // SAFETY: its type's `create` made it, and it is not used again.
        unsafe { (self.destroy)(self.pointer.as_ptr()) };
    }
}

/// How many messages ROS has announced that no take has been tried for. SeqCst, which costs nothing
/// beside the bell, so that a count is there before its ring.
struct Arrivals(AtomicUsize, Arc<Bell>);

/// # Safety
///
/// `arrivals` points to a living [`Arrivals`].
unsafe extern "C" fn announce(arrivals: *const c_void, count: usize) {
    // SAFETY: the caller vouches for it.
    let Arrivals(waiting, bell) = unsafe { &*arrivals.cast::<Arrivals>() };
    waiting.fetch_add(count, SeqCst);
    bell.ring();
}

impl Arrivals {
    /// Fast DDS gives a client the responses to all clients, and says `nothing` for each of the others'.
    /// So `take` is tried once for each arrival.
    fn take(&self, nothing: u32, mut take: impl FnMut() -> rcl_ret_t) -> Option<rcl_ret_t> {
        loop {
            let was_waiting = self.0.fetch_update(SeqCst, SeqCst, |it| it.checked_sub(1)).is_ok();
            let taken = Some(take()).filter(|&taken| taken != nothing as rcl_ret_t);
            if taken.is_some() || !was_waiting {
                return taken;
            }
        }
    }
}

/// What a server and a client both have.
struct Endpoint {
    request: Struct,
    response: Struct,
    support: &'static rosidl_service_type_support_t,
    node: Arc<Node>,
    arrivals: Arc<Arrivals>,
}

impl Endpoint {
    /// `ros_type` is like `std_srvs/srv/SetBool`.
    fn new(node: &Arc<Node>, ros_type: &str, bell: &Arc<Bell>) -> Result<Self> {
        type Get = unsafe extern "C" fn() -> Option<&'static rosidl_service_type_support_t>;
        let prefix = "rosidl_typesupport_c__get_service_type_support_handle__";
        // SAFETY: ROS's generator gives such a function this type.
        let support = unsafe { function::<Get>(ros_type, "typesupport_c", [prefix, ""])?() };
        Ok(Self {
            support: support
                .ok_or_else(|| refuse(ros_type, "its package gives no type support"))?,
            request: Struct::new(&format!("{ros_type}_Request"))?,
            response: Struct::new(&format!("{ros_type}_Response"))?,
            node: node.clone(),
            arrivals: Arc::new(Arrivals(0.into(), bell.clone())),
        })
    }
}

fn no_id() -> rmw_request_id_t {
    rmw_request_id_t { writer_guid: <_>::default(), sequence_number: 0 }
}

fn qos() -> rmw_qos_profile_t {
    QosProfile::services_default().keep_last(DEPTH).into()
}

/// It rings its bell when a request has come.
pub(crate) struct Server(Box<rcl_service_t>, Endpoint);

// SAFETY: none of its parts is tied to a thread.
unsafe impl Send for Server {}

impl Server {
    pub(crate) fn new(
        node: &Arc<Node>,
        name: &str,
        ros_type: &str,
        bell: &Arc<Bell>,
    ) -> Result<Self> {
        let (name, endpoint) = (c_string(name)?, Endpoint::new(node, ros_type, bell)?);
        let action = || "make a ROS server".into();
        // SAFETY: the handle is zeroed, and keeps its node alive. The call copies name and options.
        // Its arrivals outlive the callback, which ends with the server.
        unsafe {
            let mut handle = Box::new(rcl_get_zero_initialized_service());
            let options = rcl_service_options_t { qos: qos(), ..rcl_service_get_default_options() };
            let made = rcl_service_init(
                &mut *handle,
                &**node.lock(),
                endpoint.support,
                name.as_ptr(),
                &options,
            );
            let new = check(made, action).map(|()| Self(handle, endpoint))?;
            let data = Arc::as_ptr(&new.1.arrivals).cast();
            check(rcl_service_set_on_new_request_callback(&*new.0, Some(announce), data), action)?;
            Ok(new)
        }
    }

    pub(crate) fn take(&mut self, into: &mut Buffer) -> Result<Option<RequestId>> {
        let mut id = no_id();
        // SAFETY: the handle is initialised, and the struct is of its requests' type.
        let take =
            || unsafe { rcl_take_request(&*self.0, &mut id, self.1.request.pointer.as_ptr()) };
        let Some(taken) = self.1.arrivals.take(RCL_RET_SERVICE_TAKE_FAILED, take) else {
            return Ok(None);
        };
        check(taken, || "take a ROS request".into())?;
        self.1.request.write(into).map(|()| Some(RequestId(id)))
    }

    pub(crate) fn respond(&mut self, RequestId(mut id): RequestId, cdr: &[u8]) -> Result<()> {
        let response = self.1.response.read(cdr)?;
        // SAFETY: the handle is initialised, and the struct is of its responses' type.
        check(unsafe { rcl_send_response(&*self.0, &mut id, response) }, || "respond to ROS".into())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // SAFETY: it was made from this node, and is not used again. No callback runs after this.
        unsafe { rcl_service_fini(&mut *self.0, &mut **self.1.node.lock()) };
    }
}

/// It rings its bell when a response has come.
pub(crate) struct Client(Box<rcl_client_t>, Endpoint);

// SAFETY: none of its parts is tied to a thread.
unsafe impl Send for Client {}

impl Client {
    pub(crate) fn new(
        node: &Arc<Node>,
        name: &str,
        ros_type: &str,
        bell: &Arc<Bell>,
    ) -> Result<Self> {
        let (name, endpoint) = (c_string(name)?, Endpoint::new(node, ros_type, bell)?);
        let action = || "make a ROS client".into();
        // SAFETY: as for a server.
        unsafe {
            let mut handle = Box::new(rcl_get_zero_initialized_client());
            let options = rcl_client_options_t { qos: qos(), ..rcl_client_get_default_options() };
            let made = rcl_client_init(
                &mut *handle,
                &**node.lock(),
                endpoint.support,
                name.as_ptr(),
                &options,
            );
            let new = check(made, action).map(|()| Self(handle, endpoint))?;
            let data = Arc::as_ptr(&new.1.arrivals).cast();
            check(rcl_client_set_on_new_response_callback(&*new.0, Some(announce), data), action)?;
            Ok(new)
        }
    }

    /// Whether a server is there, and paired with it both ways.
    pub(crate) fn has_server(&self) -> Result<bool> {
        let mut is_there = false;
        // SAFETY: the handle is initialised and of this node, and the call writes the answer.
        let asked = unsafe {
            rcl_service_server_is_available(&**self.1.node.lock(), &*self.0, &mut is_there)
        };
        check(asked, || "look for a ROS server".into()).map(|()| is_there)
    }

    /// Returns the request's number.
    pub(crate) fn send(&mut self, cdr: &[u8]) -> Result<i64> {
        let (request, mut number) = (self.1.request.read(cdr)?, 0);
        // SAFETY: the handle is initialised, and the struct is of its requests' type.
        let sent = unsafe { rcl_send_request(&*self.0, request, &mut number) };
        check(sent, || "call ROS".into()).map(|()| number)
    }

    /// Returns the number of the request that it answers.
    pub(crate) fn take(&mut self, into: &mut Buffer) -> Result<Option<i64>> {
        let mut id = no_id();
        // SAFETY: the handle is initialised, and the struct is of its responses' type.
        let take =
            || unsafe { rcl_take_response(&*self.0, &mut id, self.1.response.pointer.as_ptr()) };
        let Some(taken) = self.1.arrivals.take(RCL_RET_CLIENT_TAKE_FAILED, take) else {
            return Ok(None);
        };
        check(taken, || "take a ROS response".into())?;
        self.1.response.write(into).map(|()| Some(id.sequence_number))
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        // SAFETY: it was made from this node, and is not used again. No callback runs after this.
        unsafe { rcl_client_fini(&mut *self.0, &mut **self.1.node.lock()) };
    }
}
