//! Tells a program when nodes and endpoints come and go, without polling.

mod changes;
mod first_release;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    fmt, io, mem,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    sync::Arc,
    time::{Duration, Instant},
};

use rustix::{
    event::epoll::{self, EventFlags},
    io::Errno,
    time::{
        Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, timerfd_create,
        timerfd_settime,
    },
};

pub use self::changes::Change;
use self::{
    changes::{Graph, Update},
    first_release::Lister,
};
use super::{
    Node,
    file_events::Inbox,
    journal::{self, Cursor, Found, Record},
};
use crate::{
    Result, Survey,
    error::During,
    os::fork::Local,
    wire::{self, Registration},
};

/// How often to look at everything while some of it cannot be watched.
const POLL: Duration = Duration::from_secs(1);
/// The kernel tells that a journal is closed just before it drops the lock, and the dying process
/// may be preempted in between. So a closed journal that is still locked is looked at for so long.
const DOUBT: Duration = Duration::from_secs(10);

/// Follows the nodes and endpoints in a node's directory, from [`Node::watch`]. It sees those that
/// share a ROS domain with that node, which is among them.
///
/// Its [descriptor](Self::as_fd) becomes readable within 25 ms when they may have changed, by a
/// death too, and stays so until [`try_recv`](Self::try_recv) finds nothing, or the next
/// [`survey`](Self::survey). Meanwhile it uses no CPU. It asks no node, so a stopped one does not delay it. A node of the
/// first release is seen only while it has endpoints.
///
/// ```
/// use hazcat::Change;
/// # let directory = tempfile::tempdir()?;
/// # let node = hazcat::Node::builder("doc").directory(&directory).build()?;
/// let mut watcher = node.watch()?;
/// let speed = node.publisher::<f32>("/speed").build()?;
/// assert_eq!(watcher.survey()?.topics(), ["/speed"]);
///
/// drop(speed);
/// assert!(matches!(watcher.try_recv()?, Some(Change::EndpointRemoved { .. })));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Watcher {
    node: Node,
    /// Over the inbox, the timer and the lister.
    epoll: OwnedFd,
    inbox: Local<Arc<Inbox>>,
    /// Set while there is something to look at again that gives no event.
    timer: OwnedFd,
    /// Whether the next round must look at every node.
    must_scan: bool,
    /// What this round has yet to look at: some nodes, and then perhaps those without journals.
    pending: BTreeSet<u64>,
    must_list: bool,
    /// How far each living node's journal has been read.
    cursors: BTreeMap<u64, Cursor>,
    /// The nodes that may be dying, and since when.
    doubted: BTreeMap<u64, Instant>,
    /// The nodes that have a socket and no journal, and what follows them while there are any.
    unjournaled: BTreeSet<u64>,
    lister: Option<Lister>,
    told: Graph,
    /// Found, and not yet returned.
    changes: VecDeque<Change>,
}

impl Watcher {
    pub(crate) fn new(node: Node) -> Result<Self> {
        let flags = TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK;
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC).during("create an epoll set")?;
        let timer = timerfd_create(TimerfdClockId::Monotonic, flags).during("create a timer")?;
        let inbox = Local::new(node.router().files.add_inbox()?);
        wake_on(&epoll, &timer)?;
        wake_on(&epoll, &inbox.event)?;
        let (cursors, doubted, unjournaled, lister, told, changes) = <_>::default();
        Ok(Self {
            node,
            epoll,
            inbox,
            timer,
            must_scan: true,
            pending: BTreeSet::new(),
            must_list: false,
            cursors,
            doubted,
            unjournaled,
            lister,
            told,
            changes,
        })
    }

    /// The next change since the watcher was made or last [surveyed](Self::survey), if there is one.
    /// A new watcher starts by adding all that is there. What comes and goes before it is looked at
    /// is left out.
    ///
    /// Its work grows with the changes, and not with what stays the same.
    ///
    /// # Errors
    ///
    /// If the process is short of descriptors or memory. No change is lost by that.
    pub fn try_recv(&mut self) -> Result<Option<Change>> {
        self.node.0.origin.check()?;
        if self.changes.is_empty() {
            let outcome = self.find_changes();
            if outcome.is_err() || self.changes.is_empty() {
                self.set_timer(outcome)?;
            }
        }
        Ok(self.changes.pop_front())
    }

    /// The living nodes that have endpoints, as they have registered. All counters are zero.
    pub fn survey(&mut self) -> Result<Survey> {
        self.node.0.origin.check()?;
        let before =
            (mem::take(&mut self.cursors), mem::take(&mut self.told), mem::take(&mut self.changes));
        self.must_scan = true;
        let outcome = self.begin_round().and_then(|()| self.look_until(|_| false));
        // After an error, changes go on from what was told before.
        self.set_timer(outcome)
            .inspect_err(|_| (self.cursors, self.told, self.changes) = before)?;
        let mut nodes = changes::nodes_of(mem::take(&mut self.changes));
        nodes.retain(|node| !node.endpoints.is_empty());
        Ok(Survey::sorted(nodes, wire::VERSION))
    }

    /// Finds one node's changes at a time, so that the start of a whole robot takes little memory.
    fn find_changes(&mut self) -> Result<()> {
        let has_found = |watcher: &Self| !watcher.changes.is_empty();
        self.look_until(has_found)?;
        if !has_found(self) {
            self.begin_round()?;
            self.look_until(has_found)?;
            if has_found(self) {
                // The descriptor stays readable until a round finds nothing.
                self.inbox.event.notify();
            }
        }
        Ok(())
    }

    /// Notes all that may have changed by now.
    fn begin_round(&mut self) -> Result<()> {
        self.node.router().read_file_events();
        let hints = self.inbox.take();
        let closed = hints.nodes.iter().filter(|(_, was_closed)| **was_closed);
        self.doubted.extend(closed.map(|(&node, _)| (node, Instant::now())));
        self.pending.extend(hints.nodes.keys().chain(self.doubted.keys()));
        // Only now, so that each has a last look however late this round is.
        self.doubted.retain(|_, since| since.elapsed() < DOUBT);
        self.must_list |= self.lister.as_ref().is_some_and(Lister::has_news);
        if mem::take(&mut self.must_scan) || hints.is_incomplete {
            self.must_list = true;
            self.pending.extend(self.cursors.keys().chain(&self.unjournaled));
            self.pending.extend(self.node.router().directory.nodes()?);
        }
        Ok(())
    }

    fn look_until(&mut self, is_enough: impl Fn(&Self) -> bool) -> Result<()> {
        while !is_enough(self) {
            let Some(node) = self.pending.pop_first() else {
                return if mem::take(&mut self.must_list) { self.list() } else { Ok(()) };
            };
            self.look_at(node)?;
        }
        Ok(())
    }

    /// Plans the next look that no event will ask for, after a round that had this outcome.
    fn set_timer(&mut self, outcome: Result<()>) -> Result<()> {
        self.must_scan = outcome.is_err() || !self.node.router().files.is_directory_watched();
        let must_poll = self.must_scan || self.lister.as_ref().is_some_and(|it| !it.is_complete());
        // Each look at a doubted node comes after twice the time.
        let doubts =
            self.doubted.values().map(|since| since.elapsed().max(Duration::from_millis(1)));
        // A delay of zero only clears the timer.
        let delay = doubts.chain(must_poll.then_some(POLL)).min().unwrap_or_default();
        let once = Itimerspec {
            it_value: delay.try_into().unwrap_or_default(),
            it_interval: <_>::default(),
        };
        timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &once).during("set a timer")?;
        outcome
    }

    fn look_at(&mut self, node: u64) -> Result<()> {
        let directory = &self.node.router().directory;
        let found = journal::open(&directory.journal_path(node));
        let file = match ignoring_damage(found)? {
            Some(Found::Live(file)) => file,
            found => {
                self.cursors.remove(&node);
                self.doubted.remove(&node);
                if !matches!(found, Some(Found::Abandoned)) && directory.socket_path(node).exists()
                {
                    self.must_list |= self.unjournaled.insert(node);
                } else {
                    self.must_list |= self.unjournaled.remove(&node);
                    self.told.remove(node, &mut self.changes);
                }
                return Ok(());
            }
        };
        self.must_list |= self.unjournaled.remove(&node);
        let ours = self.node.ros_domain();
        let (mut cursor, mut update) =
            (self.cursors.get(&node).copied().unwrap_or_default(), Update::default());
        let read = journal::read(file, &mut cursor, |record, rest| match record {
            Record::Node { version, name, ros_domain } => {
                let meets = ros_domain.zip(ours).is_none_or(|(theirs, ours)| theirs == ours);
                update.whole = (version == wire::VERSION && meets).then_some((name, ros_domain));
            }
            Record::Attribute { key, value } => _ = update.attributes.insert(key, value),
            Record::Added => Registration::decode(rest).into_iter().for_each(|it| update.add(it)),
            Record::Removed(endpoint) => _ = update.endpoints.insert(endpoint, None),
        });
        ignoring_damage(read)?;
        self.cursors.insert(node, cursor);
        self.told.update(node, update, &mut self.changes);
        Ok(())
    }

    /// Looks at the nodes that keep no journal.
    fn list(&mut self) -> Result<()> {
        if self.unjournaled.is_empty() {
            if let Some(lister) = self.lister.take() {
                // A child of `fork` may keep the descriptor open, and with it the watch.
                let _ = epoll::delete(&self.epoll, &lister);
            }
            return Ok(());
        }
        let lister = match &mut self.lister {
            Some(lister) => lister,
            none => {
                none.insert(Lister::new().and_then(|new| wake_on(&self.epoll, &new).map(|()| new))?)
            }
        };
        let found = lister.list(&self.node.router().directory, &self.unjournaled)?;
        for &node in &self.unjournaled {
            let endpoints = found.get(&node).map_or(&[][..], |endpoints| endpoints);
            let Some(first) = endpoints.first().filter(|it| it.meets(self.node.ros_domain()))
            else {
                self.told.remove(node, &mut self.changes);
                continue;
            };
            let whole = Some((first.node_name.clone(), first.extensions.ros_domain));
            let mut update = Update { whole, ..<_>::default() };
            endpoints.iter().for_each(|&endpoint| update.add(endpoint.clone()));
            self.told.update(node, update, &mut self.changes);
        }
        Ok(())
    }
}

/// Only a shortage is an error. What is wrong with one node's file must not hide the others.
fn ignoring_damage<T>(outcome: io::Result<T>) -> Result<Option<T>> {
    match outcome.as_ref().err().and_then(Errno::from_io_error) {
        Some(Errno::MFILE | Errno::NFILE | Errno::NOMEM) => {
            outcome.map(Some).during("read a node's journal")
        }
        _ => Ok(outcome.ok()),
    }
}

fn wake_on(epoll: &OwnedFd, fd: impl AsFd) -> Result<()> {
    epoll::add(epoll, fd, epoll::EventData::new_u64(0), EventFlags::IN).during("watch for changes")
}

impl AsFd for Watcher {
    /// A descriptor for `poll`, `epoll` or any event loop. Do not read from it.
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}

impl fmt::Debug for Watcher {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("Watcher").field(&self.node.directory()).finish()
    }
}
