//! A ROS service: the end that answers.

use std::{
    collections::HashMap,
    ffi::c_void,
    os::fd::{AsFd, AsRawFd, RawFd},
    sync::{Arc, Mutex, Weak},
    time::Duration,
};

use hazcat::{Loan, Reply, Untyped, limits};

use crate::{
    backlog::{self, Backlog, Next, Times},
    context::Node,
    error::{Result, Unreadable},
    listener::{Listener, ListenerThread},
    lock,
    message::{Codec, support::TypeName},
    qos::Qos,
    wait::{Bells, Source},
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
    name: String,
    state: Mutex<State>,
    /// The calls that ROS has taken and not answered.
    replies: Mutex<HashMap<CallId, Reply<Untyped>>>,
    unreadable: Unreadable,
    bells: Bells,
    pub(crate) listener: Listener,
    listener_thread: Arc<ListenerThread>,
    this: Weak<Self>,
}

struct State {
    server: hazcat::Server<Untyped, Untyped>,
    backlog: Backlog<(Loan<Untyped>, Reply<Untyped>, Times)>,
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
        Ok(Arc::new_cyclic(|this| Self {
            request,
            response,
            qos,
            name: name.into(),
            state: Mutex::new(State { server, backlog: Backlog::new(usize::MAX) }),
            replies: Mutex::default(),
            unreadable: Unreadable::new(name),
            bells: Bells::default(),
            listener: Listener::default(),
            listener_thread: node.listeners(),
            this: this.clone(),
        }))
    }

    fn receive(&self, State { server, backlog }: &mut State) {
        let filled = backlog.fill(&self.name, || {
            let Some((request, reply)) = server.try_recv()? else { return Ok(Next::Nothing) };
            let (times, bytes) = (Times::of(request.header()), request.len());
            Ok(Next::Item((request, reply, times), bytes))
        });
        if filled.has_changed {
            self.bells.ring();
        }
    }

    /// # Safety
    ///
    /// As for [`Codec::decode`].
    pub(crate) unsafe fn take(&self, message: *mut c_void) -> Result<Option<(CallId, Times)>> {
        let mut state = lock(&self.state);
        if state.backlog.first().is_none() {
            self.receive(&mut state);
        }
        let Some((request, reply, times)) = state.backlog.pop() else { return Ok(None) };
        if state.backlog.is_paused {
            self.receive(&mut state);
        }
        drop(state);
        // SAFETY: the caller's promise.
        if !self.unreadable.passes(unsafe { self.request.decode(&request, message) })? {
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

    pub(crate) fn is_ready(&self) -> bool {
        lock(&self.state).backlog.first().is_some()
    }

    pub(crate) fn follow(&self) -> Result {
        self.listener_thread.follow(self.this.clone())
    }
}

impl Source for Service {
    fn bells(&self) -> &Bells {
        &self.bells
    }

    fn watch(&self, _: bool, fds: &mut Vec<RawFd>) -> Option<Duration> {
        let state = lock(&self.state);
        fds.extend((!state.backlog.is_paused).then(|| state.server.as_fd().as_raw_fd()));
        None
    }

    fn update(&self, _: bool) {
        self.receive(&mut lock(&self.state));
    }

    fn call_listeners(&self) {
        self.listener.call(|| lock(&self.state).backlog.take_untold());
    }

    fn listens(&self) -> Option<bool> {
        self.listener.is_set().then_some(false)
    }
}
