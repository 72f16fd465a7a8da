//! A ROS service: the end that answers.

use std::{
    collections::HashMap,
    ffi::c_void,
    sync::{Arc, Mutex},
};

use hazcat::{Loan, Reply, Untyped, limits};

use crate::{
    backlog::{self, Next, Times},
    context::Node,
    error::Result,
    inbox::{Inbox, Receiver},
    lock,
    message::{Codec, support::TypeName},
    qos::Qos,
};

/// How many calls of one client are in flight or unread. ROS's usual depth is 10, and loses the
/// oldest in a burst. This keeps them all, and its rings still have only 1,024 slots.
pub(crate) fn queue_depth(qos: &Qos) -> usize {
    qos.depth.clamp(992, limits::MOST_CALLS)
}

/// Which call a request or a response is of.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct CallId {
    pub(crate) client: u64,
    /// ROS counts from 1, and Hazcat from 0.
    pub(crate) number: i64,
}

pub(crate) struct Service {
    request: Codec,
    response: Codec,
    pub(crate) qos: Qos,
    pub(crate) inbox: Arc<Inbox<Server>>,
    /// The calls that ROS has taken and not answered.
    replies: Mutex<HashMap<CallId, Reply<Untyped>>>,
}

type Server = hazcat::Server<Untyped, Untyped>;

impl Receiver for Server {
    type Item = (Loan<Untyped>, Reply<Untyped>, Times);

    fn next(&mut self) -> hazcat::Result<Next<Self::Item>> {
        let Some((request, reply)) = self.try_recv()? else { return Ok(Next::Nothing) };
        let (times, bytes) = (Times::of(request.header()), request.len());
        Ok(Next::Item((request, reply, times), bytes))
    }
}

impl Service {
    pub(crate) fn new(
        node: &Node,
        name: &str,
        ([request, response], of): ([Codec; 2], TypeName),
        qos: Qos,
    ) -> Result<Arc<Self>> {
        let builder = node
            .hazcat()
            .server(name)
            .message_types(request.message_type(), response.message_type());
        let builder =
            node.attributes(&of, &qos).fold(builder, |it, (key, value)| it.attribute(key, value));
        let server = builder
            .coexist()
            .shared()
            .depth(queue_depth(&qos))
            .hold_limit(backlog::HOLDS)
            .build()?;
        let inbox = Inbox::new(node, name, server);
        Ok(Arc::new(Self { request, response, qos, inbox, replies: Mutex::default() }))
    }

    /// # Safety
    ///
    /// As for [`Codec::decode`].
    pub(crate) unsafe fn take(&self, message: *mut c_void) -> Result<Option<(CallId, Times)>> {
        let Some((request, reply, times)) = self.inbox.take() else { return Ok(None) };
        // SAFETY: the caller's promise.
        if !self.inbox.unreadable.passes(unsafe { self.request.decode(&request, message) })? {
            return Ok(None);
        }
        let header = request.header();
        let call = CallId { client: header.publisher(), number: header.sequence() as i64 + 1 };
        let mut replies = lock(&self.replies);
        // Only when the table is about to grow, so that a call takes constant time.
        if replies.len() == replies.capacity() {
            replies.retain(|_, reply| reply.has_client());
        }
        replies.insert(call, reply);
        Ok(Some((call, times)))
    }

    /// That the client has gone is no error.
    ///
    /// # Safety
    ///
    /// As for [`Codec::encode`].
    pub(crate) unsafe fn respond(&self, call: CallId, message: *const c_void) -> Result {
        let Some(reply) = lock(&self.replies).remove(&call) else { return Ok(()) };
        // SAFETY: the caller's promise.
        let (reply, error) =
            match unsafe { self.response.encode(message, |info, len| reply.loan_sized(info, len)) }
            {
                Err(error) => (reply, error),
                Ok(loan) => match reply.try_send(loan) {
                    Ok(()) => return Ok(()),
                    Err((reply, failure)) => (reply, hazcat::Error::from(failure).into()),
                },
            };
        // The user may try again, with another response.
        lock(&self.replies).insert(call, reply);
        Err(error)
    }
}
