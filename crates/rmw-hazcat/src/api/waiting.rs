//! Guard conditions, wait sets and the wait itself.

use std::{ffi::c_void, ptr, slice, sync::Mutex, time::Duration};

use hazcat::monotonic_now;

use super::{args::Out, events, handles::Owned};
use crate::{
    client::Client,
    error::{Code, Result, invalid},
    events::{HasEvents, Kind},
    lock, qos,
    ros::*,
    service::Service,
    subscription::Subscription,
    wait::{Bells, GuardCondition, Sleeper, Source},
};

/// One entry of the arrays that a wait is given.
#[derive(Clone, Copy)]
enum Entry<'a> {
    Subscription(&'a Subscription),
    Guard(&'a GuardCondition),
    Service(&'a Service),
    Client(&'a Client),
    Event(&'a dyn HasEvents, Kind),
}

impl<'a> Entry<'a> {
    fn source(self) -> Option<&'a dyn Source> {
        match self {
            Self::Subscription(it) => Some(it),
            Self::Guard(it) => it.source.as_deref(),
            Self::Service(it) => Some(&*it.inbox),
            Self::Client(it) => Some(&*it.inbox),
            Self::Event(owner, _) => Some(owner),
        }
    }

    fn bells(self) -> &'a Bells {
        match self {
            Self::Subscription(it) => it.bells(),
            Self::Guard(it) => &it.bells,
            Self::Service(it) => it.inbox.bells(),
            Self::Client(it) => it.inbox.bells(),
            Self::Event(owner, _) => owner.bells(),
        }
    }

    fn is_event(self) -> bool {
        matches!(self, Self::Event(..))
    }

    fn is_ready(self) -> bool {
        match self {
            Self::Subscription(it) => it.is_ready(),
            Self::Guard(it) => it.is_triggered(),
            Self::Service(it) => it.inbox.is_ready(),
            Self::Client(it) => it.inbox.is_ready(),
            Self::Event(owner, kind) => {
                let mut is_new = false;
                owner.with_events(&mut |events| is_new = events.is_new(kind));
                is_new
            }
        }
    }

    /// Whether it is ready, for the wait to report. That clears a guard condition.
    fn report(self) -> bool {
        if let Self::Guard(guard) = self { guard.take() } else { self.is_ready() }
    }
}

/// The five arrays of a wait, in the order of [`Entry`]. Their entries are not null.
struct Entries<'a>([&'a mut [*mut c_void]; 5]);

impl<'a> Entries<'a> {
    /// # Safety
    ///
    /// The contract of `rmw.h`: each array has so many of its kind of entity, which last for `'a`.
    unsafe fn new(arrays: [Option<(*mut *mut c_void, usize)>; 5]) -> Result<Self> {
        let arrays = arrays.map(|array| match array.filter(|(first, _)| !first.is_null()) {
            // SAFETY: the caller's promise.
            Some((first, len)) => unsafe { slice::from_raw_parts_mut(first, len) },
            None => &mut [],
        });
        if arrays.iter().any(|array| array.contains(&ptr::null_mut())) {
            return Err(invalid("an entry of an array is null"));
        }
        for event in &*arrays[4] {
            // SAFETY: as above.
            unsafe { events::resolve(&*event.cast()) }?;
        }
        Ok(Self(arrays))
    }

    fn entry(array: usize, data: *mut c_void) -> Option<Entry<'a>> {
        // SAFETY: the promise of `new`. ROS passes the `data` of a handle, or a whole event.
        unsafe {
            Some(match array {
                0 => Entry::Subscription(&*data.cast()),
                1 => Entry::Guard(&*data.cast()),
                2 => Entry::Service(&*data.cast()),
                3 => Entry::Client(&*data.cast()),
                _ => events::resolve(&*data.cast())
                    .map(|(owner, _, kind)| Entry::Event(owner, kind))
                    .ok()?,
            })
        }
    }

    fn all(&self) -> impl Iterator<Item = Entry<'a>> {
        let arrays = self.0.iter().enumerate();
        arrays.flat_map(|(array, entries)| {
            entries.iter().filter_map(move |&data| Self::entry(array, data))
        })
    }

    /// Sleeps until some entry is ready, or until `end`.
    fn wait(&self, sleeper: &mut Sleeper, end: Option<Duration>) -> Result {
        loop {
            sleeper.prepare();
            let mut is_ready = false;
            for entry in self.all() {
                is_ready = is_ready || entry.is_ready();
                sleeper.watch(entry.source(), entry.is_event());
            }
            // Even with one ready it looks at the others, or a busy one could hide them for ever.
            let now = sleeper.sleep(if is_ready { Some(Duration::ZERO) } else { end })?;
            for (_, entry) in self.all().enumerate().filter(|(index, _)| sleeper.has_news(*index)) {
                entry.source().inspect(|source| source.update(entry.is_event()));
                is_ready = is_ready || entry.is_ready();
            }
            if is_ready || end.is_some_and(|end| end <= now) {
                return Ok(());
            }
        }
    }

    /// Sets those that are not ready to null, and returns whether any is left.
    fn report(self) -> bool {
        let mut has_any = false;
        for (array, entries) in self.0.into_iter().enumerate() {
            for data in entries {
                match Self::entry(array, *data).is_some_and(Entry::report) {
                    true => has_any = true,
                    false => *data = ptr::null_mut(),
                }
            }
        }
        has_any
    }
}

fn array<T>(
    of: Out<T>,
    parts: fn(&T) -> (*mut *mut c_void, usize),
) -> Option<(*mut *mut c_void, usize)> {
    of.shared().optional().map(parts)
}

export! {
    fn rmw_create_guard_condition(context: *mut rmw_context_t) -> *mut rmw_guard_condition_t {
        context.shared().context()?;
        let mut new = Owned::<rmw_guard_condition_t>::new(GuardCondition::default());
        new.handle.context = context.pointer()?;
        Ok(new.into_raw())
    }

    fn rmw_destroy_guard_condition(guard: *mut rmw_guard_condition_t) -> rmw_ret_t {
        guard.destroy(|_| ())
    }

    fn rmw_trigger_guard_condition(guard: *const rmw_guard_condition_t) -> rmw_ret_t {
        guard.data().map(GuardCondition::trigger)
    }

    fn rmw_create_wait_set(context: *mut rmw_context_t, _most: usize) -> *mut rmw_wait_set_t {
        context.shared().context()?;
        Ok(Owned::<rmw_wait_set_t>::new(Mutex::new(Sleeper::new()?)).into_raw())
    }

    fn rmw_destroy_wait_set(wait_set: *mut rmw_wait_set_t) -> rmw_ret_t {
        wait_set.destroy(|_| ())
    }

    fn rmw_wait(
        subscriptions: *mut rmw_subscriptions_t,
        guards: *mut rmw_guard_conditions_t,
        services: *mut rmw_services_t,
        clients: *mut rmw_clients_t,
        events: *mut rmw_events_t,
        wait_set: *mut rmw_wait_set_t,
        timeout: *const rmw_time_t,
    ) -> rmw_ret_t {
        let wait_set = wait_set.shared();
        let mut sleeper = lock(wait_set.data()?);
        let timeout = timeout.optional().map(|&it| qos::duration(it)).filter(|&it| it < qos::NEVER);
        let arrays = [
            array(subscriptions, |it| (it.subscribers, it.subscriber_count)),
            array(guards, |it| (it.guard_conditions, it.guard_condition_count)),
            array(services, |it| (it.services, it.service_count)),
            array(clients, |it| (it.clients, it.client_count)),
            array(events, |it| (it.events, it.event_count)),
        ];
        // SAFETY: the contract of `rmw.h`.
        let entries = unsafe { Entries::new(arrays) }?;
        let end = timeout.map(|it| monotonic_now() + it);
        entries.all().for_each(|entry| entry.bells().add(&sleeper.bell));
        let ready = entries.wait(&mut sleeper, end);
        entries.all().for_each(|entry| entry.bells().remove(&sleeper.bell));
        ready?;
        // Another thread may have taken what was ready. That is no time-out.
        match entries.report() || end.is_none_or(|end| monotonic_now() < end) {
            true => Ok(()),
            false => Err(Code::Timeout.because("")),
        }
    }
}
