//! The QoS events of a publisher or a subscription.

use std::{mem, time::Duration};

use hazcat::RefusalCause;

use crate::{
    listener::Listener,
    qos::{NEVER, policy_of},
    ros::rmw_qos_policy_kind_e,
};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Deadline,
    /// Lost by a publisher, or changed for a subscription.
    Liveliness,
    IncompatibleQos,
    IncompatibleType,
    Matched,
    MessageLost,
}

const KINDS: usize = 6;

/// A number, and how it has changed since it was last taken.
#[derive(Clone, Copy, Default)]
pub(crate) struct Count {
    pub(crate) now: i64,
    pub(crate) change: i64,
}

/// What is known of one kind of event.
#[derive(Clone, Copy, Default)]
pub(crate) struct Status {
    /// How often it has happened. For liveliness, a subscription counts the publishers that are alive.
    pub(crate) total: Count,
    /// The peers that are matched, or the publishers that are not alive.
    pub(crate) current: Count,
    pub(crate) policy: Option<rmw_qos_policy_kind_e>,
    is_new: bool,
    /// How many changes no listener has been told of.
    untold: usize,
}

#[derive(Default)]
pub(crate) struct Events {
    statuses: [Status; KINDS],
    has_changed: bool,
}

impl Events {
    /// One change, by so much in each of the two counts.
    pub(crate) fn change(&mut self, kind: Kind, total: i64, current: i64) {
        if (total, current) == (0, 0) {
            return;
        }
        let status = &mut self.statuses[kind as usize];
        for (count, more) in [(&mut status.total, total), (&mut status.current, current)] {
            *count = Count {
                now: count.now.saturating_add(more),
                change: count.change.saturating_add(more),
            };
        }
        (status.is_new, status.untold, self.has_changed) = (true, status.untold + 1, true);
    }

    pub(crate) fn add(&mut self, kind: Kind, times: u64) {
        self.change(kind, times.try_into().unwrap_or(i64::MAX), 0);
    }

    pub(crate) fn refuse(&mut self, cause: &RefusalCause) {
        match cause {
            RefusalCause::Type => self.add(Kind::IncompatibleType, 1),
            RefusalCause::Attribute(key) => {
                self.statuses[Kind::IncompatibleQos as usize].policy = Some(policy_of(key));
                self.add(Kind::IncompatibleQos, 1);
            }
            _ => {}
        }
    }

    /// Whether anything has changed since the last call.
    pub(crate) fn take_changed(&mut self) -> bool {
        mem::take(&mut self.has_changed)
    }

    pub(crate) fn is_new(&self, kind: Kind) -> bool {
        self.statuses[kind as usize].is_new
    }

    pub(crate) fn take(&mut self, kind: Kind) -> Status {
        let status = &mut self.statuses[kind as usize];
        let taken = *status;
        (status.total.change, status.current.change, status.is_new, status.untold) =
            (0, 0, false, 0);
        taken
    }
}

/// An entity that has events.
pub(crate) trait HasEvents: crate::wait::Source {
    fn with_events(&self, work: &mut dyn FnMut(&mut Events));
    fn event_listeners(&self) -> &EventListeners;
    /// Has the context's thread call its listeners.
    fn follow(&self) -> crate::error::Result;
    /// The user wants events of this kind.
    fn enable(&self, _kind: Kind) {}
}

#[derive(Default)]
pub(crate) struct EventListeners([Listener; KINDS]);

impl EventListeners {
    pub(crate) fn of(&self, kind: Kind) -> &Listener {
        &self.0[kind as usize]
    }

    pub(crate) fn has_any(&self) -> bool {
        self.0.iter().any(Listener::is_set)
    }

    pub(crate) fn call(&self, owner: &dyn HasEvents) {
        for (index, listener) in self.0.iter().enumerate() {
            listener.call(|| {
                let mut untold = 0;
                owner.with_events(&mut |events| {
                    untold = mem::take(&mut events.statuses[index].untold)
                });
                untold
            });
        }
    }

    pub(crate) fn clear(&self) {
        self.0.iter().for_each(|listener| listener.set(None));
    }
}

/// Counts the periods that pass without a message. As in DDS, it starts with the first message.
pub(crate) struct Deadline {
    period: Duration,
    pub(crate) due: Option<Duration>,
}

impl Deadline {
    pub(crate) fn new(period: Duration) -> Self {
        Self { period, due: None }
    }

    pub(crate) fn is_set(&self) -> bool {
        self.period < NEVER
    }

    /// Returns how many more periods have been missed by this time.
    pub(crate) fn advance(&mut self, time: Duration) -> u64 {
        let Some(late) = self.due.and_then(|due| time.checked_sub(due)) else { return 0 };
        let (late, period) = (late.as_nanos() as u64, self.period.as_nanos() as u64);
        self.due = Some(time + Duration::from_nanos(period - late % period));
        late / period + 1
    }

    /// A message came at this time.
    pub(crate) fn restart(&mut self, time: Duration) {
        self.due = self.is_set().then(|| time + self.period);
    }
}
