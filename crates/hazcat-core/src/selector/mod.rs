//! One wait for all that a node waits for.

mod members;

use std::{fmt, os::fd::AsFd, time::Duration};

use rustix::event::epoll::{self, EventData, EventFlags};

pub use self::members::Selectable;
use self::members::{Member, State};
use crate::{
    Error, Result,
    error::During,
    os::{
        event::{Deadline, Epoll, too_many_selectors},
        fork::Origin,
    },
};

/// Waits for any number of members at once, and tells all that are ready by their keys.
///
/// A member is a [`Subscriber`](crate::Subscriber), [`Synchronizer`](crate::Synchronizer),
/// [`Server`](crate::Server), [`Call`](crate::Call), [`Client`](crate::Client::ready_call),
/// [`Timer`](crate::Timer), [`Guard`](crate::Guard), [`LinkEvents`](crate::LinkEvents) or any
/// descriptor. The selector neither borrows it nor takes its messages, so it can move to
/// another thread and be used there during a wait.
///
/// A member is ready while its `try_recv`, `try_tick` or `take` has something to do. That is mostly
/// a message. It may also be an error, which that call then returns, or only a publisher's coming
/// or going, after which it returns nothing. A member that is dropped leaves by itself.
///
/// ```
/// use hazcat::{Guard, Selector};
/// # let directory = tempfile::tempdir()?;
/// # let node = hazcat::Node::builder("doc").directory(&directory).build()?;
///
/// #[derive(Clone, Copy, PartialEq)]
/// enum Event { Speed, Tick, Stop }
///
/// let mut speeds = node.subscriber::<f32>("/speed").build()?;
/// let (timer, stop) = (node.clock().timer(std::time::Duration::from_millis(5))?, Guard::new()?);
/// let mut selector = Selector::new()?;
/// selector.add(Event::Speed, &mut speeds)?;
/// selector.add(Event::Tick, &timer)?;
/// selector.add(Event::Stop, &stop)?;
/// 'run: loop {
///     for event in selector.wait(None)? {
///         match event {
///             Event::Speed => println!("{:?}", speeds.try_recv()?.as_deref()),
///             Event::Tick if timer.try_tick()? > 0 => stop.trigger(),
///             Event::Tick => {}
///             Event::Stop => break 'run,
///         }
///     }
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Selector<K> {
    epoll: Epoll,
    /// Each member's index here is its key in `epoll`.
    slots: Vec<Option<(K, Member)>>,
    /// The members that were ready or new at the last look, and whose descriptors will not say so.
    unsettled: Vec<usize>,
    /// Only the memory of these two is kept between waits.
    candidates: Vec<usize>,
    ready: Vec<K>,
    origin: Origin,
}

impl<K: Clone + PartialEq> Selector<K> {
    /// A selector without members.
    ///
    /// # Errors
    ///
    /// If the process is out of descriptors.
    pub fn new() -> Result<Self> {
        let (slots, unsettled, candidates, ready) = <_>::default();
        let (epoll, origin) = (Epoll::new()?, Origin::here());
        Ok(Self { epoll, slots, unsettled, candidates, ready, origin })
    }

    /// Adds a member. Several may have one key. A descriptor is copied, and so stays open until it is
    /// removed. It is ready while it is readable, has failed or has been hung up.
    ///
    /// # Errors
    ///
    /// If it is a member already, or a descriptor that cannot be waited for, such as a file's.
    /// Also if 500 subscribers of one of its publishers are in selectors, which is all that Linux allows.
    pub fn add(&mut self, key: K, member: impl Selectable) -> Result<()> {
        self.check_process()?;
        self.remove_where(|_, member| member.is_gone());
        let member = member.into_member()?;
        let index = self.slots.iter().position(Option::is_none).unwrap_or(self.slots.len());
        let flags =
            if member.is_shared() { EventFlags::IN | EventFlags::ET } else { EventFlags::IN };
        match epoll::add(&self.epoll, member.fd.as_fd(), EventData::new_u64(index as u64), flags) {
            Err(rustix::io::Errno::EXIST) => {
                return Err(Error::invalid("this is a member already; remove it first"));
            }
            Err(rustix::io::Errno::INVAL) => return Err(too_many_selectors()),
            added => added.during("add a member to a selector")?,
        }
        self.unsettled.extend(member.is_shared().then_some(index));
        self.slots.resize_with(self.slots.len().max(index + 1), || None);
        self.slots[index] = Some((key, member));
        Ok(())
    }

    /// Removes the members with this key, if there are any.
    pub fn remove(&mut self, key: &K) {
        self.remove_where(|own, _| own == key);
    }

    /// Waits until some members are ready, and returns their keys. After `timeout` it returns none.
    ///
    /// # Errors
    ///
    /// Only if it is [interrupted](crate::Guard::interrupting), or was inherited through `fork`. A
    /// member's own error makes that member ready.
    pub fn wait(&mut self, timeout: Option<Duration>) -> Result<&[K]> {
        self.check_process()?;
        let deadline = timeout.map_or(Deadline::NEVER, Deadline::after);
        self.ready.clear();
        loop {
            // With members still to look at, this only adds the others that are ready.
            let is_settled = self.unsettled.is_empty();
            let until = if is_settled { deadline } else { Deadline::after(Duration::ZERO) };
            self.epoll.wait_for_keys(&mut self.candidates, self.slots.len(), until)?;
            self.candidates.append(&mut self.unsettled);
            self.candidates.sort_unstable();
            self.candidates.dedup();
            self.look_at_candidates();
            if !self.ready.is_empty() || deadline.passed() {
                return Ok(&self.ready);
            }
        }
    }

    fn look_at_candidates(&mut self) {
        let mut has_gone = false;
        for index in self.candidates.drain(..) {
            let Some((key, member)) = &self.slots[index] else { continue };
            match member.state() {
                State::Ready => {
                    self.ready.push(key.clone());
                    self.unsettled.extend(member.is_shared().then_some(index));
                }
                State::Waiting => {}
                State::Gone => has_gone = true,
            }
        }
        if has_gone {
            self.remove_where(|_, member| member.is_gone());
        }
    }

    fn remove_where(&mut self, must_go: impl Fn(&K, &Member) -> bool) {
        for slot in &mut self.slots {
            let removed = slot.take_if(|(key, member)| must_go(key, member));
            // A child of `fork` shares the epoll instance with its parent, and must not change it.
            if let Some((_, member)) = removed.filter(|_| !self.origin.is_inherited()) {
                let _ = epoll::delete(&self.epoll, member.fd.as_fd());
            }
        }
        self.unsettled.retain(|&index| self.slots[index].is_some());
    }

    /// A selector is of no node, and so outlasts a shutdown.
    fn check_process(&self) -> Result<()> {
        if self.origin.is_inherited() { Err(Error::Forked) } else { Ok(()) }
    }
}

impl<K: fmt::Debug> fmt::Debug for Selector<K> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let keys: Vec<_> = self.slots.iter().flatten().map(|(key, _)| key).collect();
        out.debug_tuple("Selector").field(&keys).finish()
    }
}

impl<K> AsFd for Selector<K> {
    /// A descriptor for another event loop. After a [`wait`](Self::wait) that found nothing, it is
    /// readable when the next may find something. Do not read from it.
    fn as_fd(&self) -> std::os::fd::BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}
