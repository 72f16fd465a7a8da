//! A ROS subscription.

mod peers;

use std::{
    ffi::c_void,
    os::fd::{AsFd, AsRawFd, RawFd},
    sync::{Arc, Mutex, Weak},
    time::Duration,
};

use hazcat::{LinkEvents, Loan, Untyped, monotonic_now};

use self::peers::Peers;
use crate::{
    backlog::{self, Backlog, Next, Times},
    context::{self, Node},
    error::{Result, Unreadable, invalid},
    events::{Deadline, EventListeners, Events, HasEvents, Kind},
    graph::keys::Gid,
    listener::{Listener, ListenerThread},
    lock,
    message::{Codec, support::TypeName},
    qos::{NEVER, Qos},
    wait::{Bells, Source},
};

pub(crate) struct Subscription {
    pub(crate) codec: Codec,
    pub(crate) qos: Qos,
    topic: String,
    created: Duration,
    pub(crate) unreadable: Unreadable,
    /// The context whose messages it ignores, if it does.
    ignored: Option<u64>,
    state: Mutex<State>,
    /// What the user has borrowed, each with the address of its struct.
    lent: Mutex<Vec<(usize, Lent)>>,
    bells: Bells,
    pub(crate) listener: Listener,
    listeners: EventListeners,
    listener_thread: Arc<ListenerThread>,
    this: Weak<Self>,
}

struct State {
    subscriber: hazcat::Subscriber<Untyped>,
    backlog: Backlog<Message>,
    peers: Peers,
    events: Events,
    deadline: Deadline,
    /// Hazcat's count of missed messages, as far as it is in `events`.
    missed: u64,
    received: u64,
}

pub(crate) struct Message {
    pub(crate) loan: Loan<Untyped>,
    pub(crate) info: Info,
    expires: Option<Duration>,
}

#[derive(Clone, Copy)]
pub(crate) struct Info {
    pub(crate) publisher: Gid,
    pub(crate) times: Times,
    /// Its number among its publisher's messages and among this subscription's, from 1.
    pub(crate) publication: u64,
    pub(crate) reception: u64,
}

#[expect(dead_code, reason = "the user has their addresses")]
enum Lent {
    InPlace(Loan<Untyped>),
    Copy(Box<[u64]>),
}

impl Subscription {
    pub(crate) fn new(
        node: &Node,
        topic: &str,
        (codec, of): (Codec, TypeName),
        qos: Qos,
        ignores_local: bool,
    ) -> Result<Arc<Self>> {
        let links = LinkEvents::new()?;
        let builder = node.hazcat().subscriber(topic).message_type(codec.message_type());
        let builder =
            node.attributes(&of, &qos).fold(builder, |it, (key, value)| it.attribute(key, value));
        let builder = qos
            .requirements()
            .into_iter()
            .fold(builder, |it, (key, range)| it.require_attribute(key, range));
        let builder = builder.coexist().tags(context::tags()).link_events(&links);
        let builder = builder.depth(qos.depth).hold_limit(backlog::HOLDS);
        let builder = if qos.is_durable { builder } else { builder.skip_history() };
        let state = State {
            subscriber: if qos.is_lossless() { builder.lossless() } else { builder }.build()?,
            backlog: Backlog::new(if qos.keeps_all { usize::MAX } else { qos.depth }),
            peers: Peers::new(node.hazcat().clone(), links),
            events: Events::default(),
            deadline: Deadline::new(qos.deadline),
            missed: 0,
            received: 0,
        };
        Ok(Arc::new_cyclic(|this| Self {
            codec,
            qos,
            topic: topic.into(),
            created: monotonic_now(),
            unreadable: Unreadable::new(topic),
            ignored: ignores_local.then(|| node.hazcat().id()),
            state: Mutex::new(state),
            lent: Mutex::default(),
            bells: Bells::default(),
            listener: Listener::default(),
            listeners: EventListeners::default(),
            listener_thread: node.listeners(),
            this: this.clone(),
        }))
    }

    /// Returns whether all that it held was dropped, for newer messages that it had no room for.
    fn receive(&self, state: &mut State) -> bool {
        let State { subscriber, backlog, peers, events, deadline, missed, received } = state;
        // Read first, so that a message that comes meanwhile cannot count as late.
        let now = deadline.is_set().then(monotonic_now);
        let had_deadline = deadline.due.is_some();
        let held = (backlog.is_paused && !self.qos.keeps_all).then(|| backlog.len());
        let filled = backlog.fill(&self.topic, || {
            let Some(loan) = subscriber.try_recv()? else { return Ok(Next::Nothing) };
            let header = loan.header();
            let peer = peers.of_message(header.publisher(), events);
            let (publisher, lifespan) =
                peer.map_or((Gid::bare(header.publisher()), NEVER), |it| (it.gid, it.qos.lifespan));
            if Some(publisher.context) == self.ignored {
                return Ok(Next::Skipped);
            }
            if deadline.is_set() {
                // History is not late, and overtaken messages came at times that are not known.
                let came = header.published().max(self.created);
                let late = deadline.advance(came);
                events.add(Kind::Deadline, if subscriber.missed() == *missed { late } else { 0 });
                deadline.restart(came);
            }
            *received += 1;
            let expires = (lifespan < NEVER).then(|| header.published() + lifespan);
            let (times, publication) = (Times::of(header), header.sequence() + 1);
            let (info, bytes) =
                (Info { publisher, times, publication, reception: *received }, loan.len());
            Ok(Next::Item(Message { loan, info, expires }, bytes))
        });
        let before = std::mem::replace(missed, subscriber.missed());
        // A full queue of newer messages has come since it took those.
        let stale = held.filter(|_| *missed > before).map(|it| it.saturating_sub(filled.dropped));
        stale.inspect(|&count| backlog.discard(count));
        let dropped = filled.dropped + stale.unwrap_or(0);
        events.add(Kind::MessageLost, *missed - before + dropped as u64);
        if filled.is_complete {
            peers.forget_ended();
            events.add(Kind::Deadline, now.map_or(0, |now| deadline.advance(now)));
        }
        state.drop_expired();
        if filled.has_changed | state.events.take_changed()
            || had_deadline != state.deadline.due.is_some()
        {
            self.bells.ring();
        }
        stale.is_some()
    }

    /// Gives `take` the next messages in a row, for as long as there are some and it returns true.
    pub(crate) fn take_each(&self, mut take: impl FnMut(Message) -> Result<bool>) -> Result {
        let mut state = lock(&self.state);
        loop {
            self.receive(&mut state);
            let Some(message) = state.backlog.pop() else { return Ok(()) };
            if state.backlog.is_paused && self.receive(&mut state) {
                state.events.add(Kind::MessageLost, 1);
            } else if !take(message)? {
                return Ok(());
            }
        }
    }

    /// It is decoded without the lock, so that a large one holds up no thread that waits.
    pub(crate) fn take(&self) -> Result<Option<Message>> {
        let mut taken = None;
        self.take_each(|message| Ok(taken.replace(message).is_some()))?;
        Ok(taken)
    }

    /// The plain struct of a message, which stays until it is given back.
    pub(crate) fn lend(&self, loan: Loan<Untyped>) -> Result<*mut c_void> {
        let (address, lent) = match self.codec.struct_in(&loan) {
            Some(address) => (address.cast_mut(), Lent::InPlace(loan)),
            None => {
                let mut copy = self.codec.spare_struct();
                // SAFETY: it has the size and alignment of the plain struct, of which zeros are one.
                unsafe { self.codec.decode(&loan, copy.as_mut_ptr().cast()) }?;
                (copy.as_mut_ptr().cast(), Lent::Copy(copy))
            }
        };
        lock(&self.lent).push((address.addr(), lent));
        Ok(address)
    }

    pub(crate) fn take_back(&self, message: *mut c_void) -> Result {
        let mut lent = lock(&self.lent);
        let index = lent.iter().position(|(address, _)| *address == message.addr());
        lent.swap_remove(
            index.ok_or_else(|| invalid("this subscription has not lent that message"))?,
        );
        drop(lent);
        let mut state = lock(&self.state);
        if state.backlog.is_paused {
            self.receive(&mut state);
        }
        Ok(())
    }

    pub(crate) fn is_ready(&self) -> bool {
        let mut state = lock(&self.state);
        state.drop_expired();
        state.backlog.first().is_some()
    }

    pub(crate) fn matched(&self) -> usize {
        lock(&self.state).subscriber.publisher_count()
    }

    /// After this, no callback is under way or will be made.
    pub(crate) fn silence(&self) {
        self.listener.set(None);
        self.listeners.clear();
    }
}

impl State {
    fn drop_expired(&mut self) {
        while self
            .backlog
            .first()
            .and_then(|it| it.expires)
            .is_some_and(|end| end <= monotonic_now())
        {
            self.backlog.discard(1);
        }
    }
}

impl Source for Subscription {
    fn bells(&self) -> &Bells {
        &self.bells
    }

    fn watch(&self, for_events: bool, fds: &mut Vec<RawFd>) -> Option<Duration> {
        let state = lock(&self.state);
        let peers_due = if for_events { state.peers.watch(fds) } else { None };
        if state.backlog.is_paused {
            // All that it holds may have expired, which makes room.
            return state
                .backlog
                .first()
                .map_or(peers_due, |first| first.expires.into_iter().chain(peers_due).min());
        }
        fds.push(state.subscriber.as_fd().as_raw_fd());
        state.deadline.due.filter(|_| for_events).into_iter().chain(peers_due).min()
    }

    fn update(&self, for_events: bool) {
        let state = &mut *lock(&self.state);
        if for_events {
            state.peers.read_links(&mut state.events);
            state.peers.check_liveliness(monotonic_now(), &mut state.events);
        }
        state.drop_expired();
        self.receive(state);
    }

    fn call_listeners(&self) {
        self.listener.call(|| lock(&self.state).backlog.take_untold());
        self.listeners.call(self);
    }

    fn listens(&self) -> Option<bool> {
        let for_events = self.listeners.has_any();
        (for_events || self.listener.is_set()).then_some(for_events)
    }
}

impl HasEvents for Subscription {
    fn with_events(&self, work: &mut dyn FnMut(&mut Events)) {
        work(&mut lock(&self.state).events);
    }

    fn event_listeners(&self) -> &EventListeners {
        &self.listeners
    }

    fn follow(&self) -> Result {
        self.listener_thread.follow(self.this.clone())
    }

    fn enable(&self, kind: Kind) {
        if kind == Kind::Liveliness {
            lock(&self.state).peers.follows_liveliness = true;
            self.update(true);
        }
    }
}
