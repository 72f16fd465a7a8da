//! A ROS client: the end of a service that calls.

use std::{
    collections::BTreeMap,
    ffi::c_void,
    os::fd::{AsFd, AsRawFd, RawFd},
    sync::{Arc, Mutex, Weak},
    time::Duration,
};

use hazcat::{Call, ErrorKind, Loan, Selector, Untyped};

use crate::{
    backlog::{self, Backlog, Next, Times},
    context::Node,
    error::{Result, Unreadable, warn},
    listener::{Listener, ListenerThread},
    lock,
    message::{Codec, support::TypeName},
    qos::Qos,
    service::{CallId, queue_depth},
    wait::{Bells, Source},
};

pub(crate) struct Client {
    request: Codec,
    response: Codec,
    pub(crate) qos: Qos,
    pub(crate) hazcat: hazcat::Client<Untyped, Untyped>,
    state: Mutex<State>,
    unreadable: Unreadable,
    bells: Bells,
    pub(crate) listener: Listener,
    listener_thread: Arc<ListenerThread>,
    this: Weak<Self>,
}

struct State {
    /// Of the client alone, to give it a descriptor.
    selector: Selector<()>,
    calls: BTreeMap<u64, Call<Untyped>>,
    backlog: Backlog<(Loan<Untyped>, Times)>,
    has_warned: bool,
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
        let state = State {
            selector,
            calls: BTreeMap::new(),
            backlog: Backlog::new(usize::MAX),
            has_warned: false,
        };
        Ok(Arc::new_cyclic(|this| Self {
            request,
            response,
            qos,
            hazcat: client,
            state: Mutex::new(state),
            unreadable: Unreadable::new(name),
            bells: Bells::default(),
            listener: Listener::default(),
            listener_thread: node.listeners(),
            this: this.clone(),
        }))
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
        let mut state = lock(&self.state);
        if state.calls.len() >= queue_depth(&self.qos) {
            self.make_room(&mut state);
        }
        let call = self.hazcat.send(request).map_err(hazcat::Error::from)?;
        let id = call.id();
        state.calls.insert(id, call);
        Ok(id as i64 + 1)
    }

    /// ROS never says that it has given a call up, so one that was never answered has to go.
    #[cold]
    fn make_room(&self, state: &mut State) {
        self.receive(state);
        let most = queue_depth(&self.qos);
        if state.calls.len() >= most
            && state.calls.pop_first().is_some()
            && !std::mem::replace(&mut state.has_warned, true)
        {
            let name = self.hazcat.service();
            warn(format_args!(
                "{name} has {most} calls in flight, so the oldest are given up; raise the client's depth"
            ));
        }
    }

    fn receive(&self, State { selector, calls, backlog, .. }: &mut State) {
        let filled = backlog.fill(self.hazcat.service(), || {
            if selector.wait(Some(Duration::ZERO))?.is_empty() {
                return Ok(Next::Nothing);
            }
            let Some((id, call)) =
                self.hazcat.ready_call()?.and_then(|id| Some((id, calls.get_mut(&id)?)))
            else {
                return Ok(Next::Skipped);
            };
            let response = match call.try_recv() {
                Ok(None) => return Ok(Next::Skipped),
                Ok(response) => response,
                // ROS has no way to tell a caller of these.
                Err(error)
                    if matches!(error.kind(), ErrorKind::NoServer | ErrorKind::Unanswered) =>
                {
                    None
                }
                Err(error) => return Err(error),
            };
            calls.remove(&id);
            Ok(response.map_or(Next::Skipped, |response| {
                let (times, bytes) = (Times::of(response.header()), response.len());
                Next::Item((response, times), bytes)
            }))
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
        let Some((response, times)) = state.backlog.pop() else { return Ok(None) };
        if state.backlog.is_paused {
            self.receive(&mut state);
        }
        drop(state);
        // SAFETY: the caller's promise.
        if !self.unreadable.passes(unsafe { self.response.decode(&response, message) })? {
            return Ok(None);
        }
        Ok(Some((
            CallId { client: self.hazcat.id(), number: response.header().sequence() as i64 + 1 },
            times,
        )))
    }

    pub(crate) fn is_ready(&self) -> bool {
        lock(&self.state).backlog.first().is_some()
    }

    pub(crate) fn follow(&self) -> Result {
        self.listener_thread.follow(self.this.clone())
    }
}

impl Source for Client {
    fn bells(&self) -> &Bells {
        &self.bells
    }

    fn watch(&self, _: bool, fds: &mut Vec<RawFd>) -> Option<Duration> {
        let state = lock(&self.state);
        fds.extend((!state.backlog.is_paused).then(|| state.selector.as_fd().as_raw_fd()));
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
