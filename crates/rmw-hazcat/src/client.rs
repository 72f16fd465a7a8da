//! A ROS client: the end of a service that calls.

use std::{
    collections::BTreeMap,
    ffi::c_void,
    os::fd::{AsFd, BorrowedFd},
    sync::Arc,
    time::Duration,
};

use hazcat::{Call, ErrorKind, Loan, Selector, Untyped};

use crate::{
    backlog::{self, Next, Times},
    context::Node,
    error::{Result, warn},
    inbox::{Inbox, Receiver, State},
    lock,
    message::{Codec, support::TypeName},
    qos::Qos,
    service::{CallId, queue_depth},
};

pub(crate) struct Client {
    request: Codec,
    response: Codec,
    pub(crate) qos: Qos,
    pub(crate) hazcat: Arc<hazcat::Client<Untyped, Untyped>>,
    pub(crate) inbox: Arc<Inbox<Calls>>,
}

/// The calls in flight.
pub(crate) struct Calls {
    client: Arc<hazcat::Client<Untyped, Untyped>>,
    /// Of the client alone, to give it a descriptor.
    selector: Selector<()>,
    calls: BTreeMap<u64, Call<Untyped>>,
    has_warned: bool,
}

impl AsFd for Calls {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.selector.as_fd()
    }
}

impl Receiver for Calls {
    type Item = (Loan<Untyped>, Times);

    fn next(&mut self) -> hazcat::Result<Next<Self::Item>> {
        let Self { client, selector, calls, .. } = self;
        if selector.wait(Some(Duration::ZERO))?.is_empty() {
            return Ok(Next::Nothing);
        }
        let Some((id, call)) = client.ready_call()?.and_then(|id| Some((id, calls.get_mut(&id)?)))
        else {
            return Ok(Next::Skipped);
        };
        let response = match call.try_recv() {
            Ok(None) => return Ok(Next::Skipped),
            Ok(response) => response,
            // ROS has no way to tell a caller of these.
            Err(error) if matches!(error.kind(), ErrorKind::NoServer | ErrorKind::Unanswered) => {
                None
            }
            Err(error) => return Err(error),
        };
        calls.remove(&id);
        Ok(response.map_or(Next::Skipped, |response| {
            let (times, bytes) = (Times::of(response.header()), response.len());
            Next::Item((response, times), bytes)
        }))
    }
}

impl Client {
    pub(crate) fn new(
        node: &Node,
        name: &str,
        ([request, response], of): ([Codec; 2], TypeName),
        qos: Qos,
    ) -> Result<Arc<Self>> {
        let builder = node
            .hazcat()
            .client(name)
            .message_types(request.message_type(), response.message_type());
        let builder =
            node.attributes(&of, &qos).fold(builder, |it, (key, value)| it.attribute(key, value));
        let builder = builder.coexist().link_events(&node.graph.client_links);
        let client = builder.calls(queue_depth(&qos)).hold_limit(backlog::HOLDS).build()?;
        let mut selector = Selector::new()?;
        selector.add((), &client)?;
        let hazcat = Arc::new(client);
        let calls =
            Calls { client: hazcat.clone(), selector, calls: BTreeMap::new(), has_warned: false };
        Ok(Arc::new(Self { request, response, qos, hazcat, inbox: Inbox::new(node, name, calls) }))
    }

    /// Returns the call's number. As in DDS, a request that no service is there for is lost.
    ///
    /// # Safety
    ///
    /// As for [`Codec::encode`].
    pub(crate) unsafe fn send(&self, message: *const c_void) -> Result<i64> {
        // SAFETY: the caller's promise.
        let request =
            unsafe { self.request.encode(message, |info, len| self.hazcat.loan_sized(info, len)) }?;
        let mut state = lock(&self.inbox.state);
        if state.receiver.calls.len() >= queue_depth(&self.qos) {
            self.make_room(&mut state);
        }
        let call = self.hazcat.send(request).map_err(hazcat::Error::from)?;
        let id = call.id();
        state.receiver.calls.insert(id, call);
        Ok(id as i64 + 1)
    }

    /// ROS never says that it has given a call up, so one that was never answered has to go.
    #[cold]
    fn make_room(&self, state: &mut State<Calls>) {
        self.inbox.receive(state);
        let most = queue_depth(&self.qos);
        if state.receiver.calls.len() >= most
            && state.receiver.calls.pop_first().is_some()
            && !std::mem::replace(&mut state.receiver.has_warned, true)
        {
            let name = self.hazcat.service();
            warn(format_args!(
                "{name} has {most} calls in flight, so the oldest are given up; raise the client's depth"
            ));
        }
    }

    /// # Safety
    ///
    /// As for [`Codec::decode`].
    pub(crate) unsafe fn take(&self, message: *mut c_void) -> Result<Option<(CallId, Times)>> {
        let Some((response, times)) = self.inbox.take() else { return Ok(None) };
        // SAFETY: the caller's promise.
        if !self.inbox.unreadable.passes(unsafe { self.response.decode(&response, message) })? {
            return Ok(None);
        }
        Ok(Some((
            CallId { client: self.hazcat.id(), number: response.header().sequence() as i64 + 1 },
            times,
        )))
    }
}
