//! How endpoints find each other: each registers, and then lists its topic. Of two that start
//! together, at least one sees the other, and either can set up their link.
//!
//! This runs on the thread that builds the endpoint, and for repairs on the node's thread.

use std::{fs, io::ErrorKind, mem, sync::Arc, time::Duration};

use rustix::event::epoll::EventFlags;

use super::{
    Endpoint,
    journal::Journal,
    listing::Listing,
    router::{LISTENER, Router},
};
use crate::{
    Error, RefusalCause, Result,
    error::During,
    os::{
        event::Deadline,
        lock,
        socket::{Socket, nobody_there},
    },
    wire::{Frame, Registration},
};

/// How often a node without inotify checks that its files are still there.
const FILE_CHECK: Duration = Duration::from_secs(1);

impl Router {
    /// Starts the node's journal, and opens its socket. Even after an error it must `withdraw`.
    pub(super) fn listen(&self) -> Result<()> {
        self.replace_listener(&mut lock(&self.listener)).map(drop)
    }

    /// Changes the journal. If that fails, a repair puts it right.
    pub(super) fn write_journal(
        &self,
        change: impl FnOnce(&mut Journal) -> Result<()>,
    ) -> Result<()> {
        let mut journal = lock(&self.journal);
        let outcome = change(&mut journal);
        let replaced = mem::replace(&mut *self.attributes.lock(), journal.attributes().clone());
        drop((journal, replaced));
        outcome.inspect_err(|_| self.repair_in(FILE_CHECK))
    }

    /// Puts the journal back if it was removed, and watches the file that it is now.
    fn restore_journal(&self) -> Result<()> {
        self.write_journal(Journal::restore)?;
        self.files.inotify.file(&self.directory.journal_path(self.greeting.node));
        Ok(())
    }

    /// Returns the old one, which may still have connections to accept.
    fn replace_listener(&self, listener: &mut Option<Arc<Socket>>) -> Result<Option<Arc<Socket>>> {
        // The journal first, or watchers would take it for a node of the first release.
        let socket = self.directory.listen(self.greeting.node, || self.restore_journal())?;
        self.poll_for(&socket, LISTENER, EventFlags::IN).during("poll a socket")?;
        self.files.watch_directory();
        self.files.inotify.file(&self.directory.socket_path(self.greeting.node));
        self.schedule_file_check();
        Ok(listener.replace(Arc::new(socket)))
    }

    /// Opens a new socket if the old one's name was removed, and returns whether it was.
    fn restore_listener(&self) -> Result<bool> {
        let mut listener = lock(&self.listener);
        if listener.is_none() || self.directory.socket_path(self.greeting.node).exists() {
            return Ok(false);
        }
        let old = self.replace_listener(&mut listener)?;
        drop(listener);
        if let Some(old) = old {
            self.accept_from(&old);
        }
        Ok(true)
    }

    /// Closes the socket. Connections stay, for the loans that outlive the node.
    pub(super) fn withdraw(&self) {
        let was_listening = lock(&self.listener).take().is_some();
        if was_listening {
            let _ = fs::remove_file(self.directory.socket_path(self.greeting.node));
        }
        lock(&self.journal).withdraw();
        if was_listening && self.directory.has_leftovers() {
            self.directory.sweep();
        }
    }

    /// Wakes the calls that wait on its endpoints, and its watchers.
    pub(super) fn wake_endpoints(&self) {
        self.files.wake_watchers();
        for endpoint in self.all_endpoints() {
            if let Some(sender) = &endpoint.sender {
                sender.notify_publisher();
            }
            if let Some(links) = &endpoint.links {
                links.poller.notify();
            }
        }
    }

    /// Takes the node out of the directory, and ends the endpoints that it still has.
    pub(super) fn shut_down(&self) {
        self.all_endpoints().iter().for_each(|endpoint| self.end(endpoint));
        self.withdraw();
    }

    /// Adds an endpoint. Even after an error it must be removed with `end`.
    pub(super) fn join(&self, endpoint: &Arc<Endpoint>, deadline: Deadline) -> Result<()> {
        // Without its socket, others would sweep the registration away as a dead node's.
        if self.restore_listener()? {
            self.timers.lock().must_relink = true;
            self.repair_in(Duration::ZERO);
        }
        self.check_before_registering(endpoint)?;
        // A repair must not take it for one whose file was removed.
        let has_left = lock(&endpoint.has_left);
        self.endpoints.lock().insert(endpoint.registration.id, endpoint.clone());
        self.register(&endpoint.registration)?;
        // Only now, so that a peer that is built once a watcher has seen this one will find it.
        self.write_journal(|journal| journal.add(&endpoint.registration))?;
        drop(has_left);
        let peers = self.directory.list(&endpoint.registration.topic)?;
        self.admit(endpoint, &peers)?;
        self.meet(endpoint, &peers, deadline)?;
        self.serve_self();
        Ok(())
    }

    /// Takes an endpoint off its topic, and tells its peers.
    pub(super) fn end(&self, endpoint: &Endpoint) {
        // First, so that nobody asks for a link after the others have ended.
        self.leave(endpoint);
        if let Some(sender) = &endpoint.sender {
            sender.close();
        }
        if let Some(links) = &endpoint.links {
            links.leave();
        }
    }

    fn leave(&self, endpoint: &Endpoint) {
        *lock(&endpoint.has_left) = true;
        self.directory.unregister(&endpoint.registration);
        // After the file, so that a type is off its topic by the time that a watcher says so.
        let _ = self.write_journal(|journal| journal.remove(endpoint.registration.id));
        // The caller has it too, so it is not dropped under the lock.
        self.endpoints.lock().remove(&endpoint.registration.id);
    }

    fn register(&self, registration: &Registration) -> Result<()> {
        self.directory.register(registration)?;
        self.files.inotify.file(&self.directory.endpoint_path(registration));
        self.schedule_file_check();
        Ok(())
    }

    /// Makes the links that this endpoint sends on, and asks for those that it receives on. Links
    /// that stand already are left as they are.
    fn meet(&self, endpoint: &Endpoint, peers: &[Listing], deadline: Deadline) -> Result<()> {
        let Endpoint { registration, counters, sender, links, .. } = endpoint;
        let ours = Listing::of(registration);
        let (mut found_dead, mut may_wait) = (false, !deadline.passed());
        for peer in peers {
            // One that coexists meets the other side of any type, to tell it that they do not suit.
            let is_foreign = ours.conflicts_with(peer);
            let is_opposite = peer.version == ours.version && peer.publishes != ours.publishes;
            if is_foreign && !(endpoint.coexists && is_opposite) {
                continue;
            }
            let sender = sender.as_ref().filter(|_| ours.sends_to(peer));
            let links = links.as_ref().filter(|_| peer.sends_to(&ours));
            if sender.is_none() && links.is_none() {
                continue;
            }
            let is_needed = sender.is_some() || self.ros_domain.is_some() || endpoint.coexists;
            let theirs =
                if is_needed { self.directory.read(&registration.topic, peer) } else { Ok(None) };
            let shares_copies = ours.uploads && peer.uploads;
            let is_apart = |theirs: &Registration| match shares_copies {
                // Records that coexist may differ only in their schemas.
                true => registration.check_type(theirs).is_err(),
                false => !theirs.meets(self.ros_domain),
            };
            if matches!(&theirs, Ok(Some(it)) if is_apart(it)) {
                continue;
            }
            let node = || format!("{:016x}", peer.node);
            let connection = match self.route(peer.node, deadline) {
                Err(error) if nobody_there(&error) => {
                    found_dead = true;
                    continue;
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    let reason = "it is stopped, and its backlog of 64 new peers is full; \
                        it will be linked when it runs again";
                    self.refuse(&counters.refused, &node(), reason);
                    self.relink_later();
                    continue;
                }
                other => {
                    other.map_err(|error| self.directory.failure("connect to a node", error))?
                }
            };
            let is_refused = matches!(&theirs, Ok(Some(theirs))
                if is_opposite && self.refuse_mismatch(endpoint, theirs, &connection));
            if is_refused || is_foreign {
                continue;
            }
            if let Some(sender) = sender {
                let linked = theirs.and_then(|theirs| match theirs {
                    Some(theirs) if registration.serves(&theirs) => {
                        // A peer that has taken nothing for so long is stopped. Once is enough.
                        may_wait = may_wait && self.await_room_for_link(&connection);
                        if !may_wait && !self.has_room_for_link(&connection) {
                            self.postpone(&connection, registration.id, theirs);
                            return Ok(());
                        }
                        // The process may exit as soon as it has published.
                        sender.link(&connection, &theirs).inspect(|()| connection.flush_now())
                    }
                    _ => Ok(()),
                });
                match linked {
                    Err(error @ (Error::Os { .. } | Error::Directory { .. })) => return Err(error),
                    // What is wrong with one peer is no reason to fail this endpoint.
                    Err(error) => {
                        let cause = RefusalCause::of(&error);
                        self.refuse_peer(counters, (peer.endpoint, &node()), cause, error);
                    }
                    Ok(()) => {}
                }
            }
            if links.is_some_and(|links| links.expect(peer.endpoint, &connection)) {
                let receiver = Box::new((**registration).clone());
                connection.send(&Frame::Subscribe { sender: peer.endpoint, receiver }, []);
            }
        }
        if found_dead {
            self.directory.sweep();
        }
        Ok(())
    }

    /// Puts back whatever was removed from the directory, and meets those who came meanwhile.
    pub(super) fn repair(&self) {
        let mut timers = self.timers.lock();
        timers.repair_at = None;
        let must_relink = mem::take(&mut timers.must_relink);
        drop(timers);
        if lock(&self.listener).is_none() {
            return;
        }
        let restored =
            self.restore_listener().and_then(|was_gone| self.restore_journal().map(|()| was_gone));
        for endpoint in self.all_endpoints() {
            let repaired = match &restored {
                Ok(was_gone) => self.repair_endpoint(&endpoint, must_relink || *was_gone),
                Err(error) => Err(Error::invalid(error.to_string())),
            };
            if let Err(error) = repaired {
                self.refuse(&endpoint.counters.refused, "", error);
                self.relink_later();
            }
        }
        if restored.is_err() {
            self.relink_later();
        }
        self.schedule_file_check();
    }

    fn repair_endpoint(&self, endpoint: &Endpoint, must_relink: bool) -> Result<()> {
        let has_left = lock(&endpoint.has_left);
        let is_missing = !self.directory.endpoint_path(&endpoint.registration).exists();
        if *has_left || !(is_missing || must_relink) {
            return Ok(());
        }
        if is_missing {
            self.register(&endpoint.registration)?;
        }
        drop(has_left);
        let peers = self.directory.list(&endpoint.registration.topic)?;
        self.meet(endpoint, &peers, Deadline::after(Duration::ZERO))
    }

    fn schedule_file_check(&self) {
        if !(self.files.inotify.is_complete() && self.files.is_directory_watched()) {
            self.repair_in(FILE_CHECK);
        }
    }
}
