//! Finds the other links, and gives each a thread.

use std::{
    collections::{HashMap, HashSet},
    os::unix::fs::MetadataExt,
    sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc},
    thread::{self, JoinHandle},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use hazcat::Node;
use zenoh::{Session, Wait, sample::SampleKind};

use crate::{
    inbox::{self, Postbox},
    network::{Network, plain},
    peer::Peer,
    settings::{MACHINES, Settings},
    wire::{self, LinkId},
};

/// How often it looks for threads that have ended by themselves.
const ROUND: Duration = Duration::from_secs(1);
/// Events past these are dropped. A link that is there keeps saying hello.
const EVENTS: usize = 1024;

/// A running link. Dropping it takes this machine off the others' buses.
pub struct Link {
    events: mpsc::SyncSender<Event>,
    thread: Option<JoinHandle<()>>,
}

enum Event {
    /// A link's token has come or gone.
    Alive(LinkId, bool),
    /// A packet has come from a link that has no thread.
    Heard(LinkId),
    Stop,
}

type Postboxes = Arc<Mutex<HashMap<LinkId, Postbox>>>;

fn lock(postboxes: &Postboxes) -> MutexGuard<'_, HashMap<LinkId, Postbox>> {
    postboxes.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The same for every process that has this directory, and for no other.
fn bus_of(node: &Node) -> Result<u64> {
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id")?;
    let boot = u128::from_str_radix(&boot.trim().replace('-', ""), 16)?;
    let directory = node.directory().metadata()?;
    Ok(boot as u64 ^ (boot >> 64) as u64 ^ directory.dev().rotate_left(32) ^ directory.ino())
}

impl Link {
    /// Starts to link the bus that `node` is on. It listens by the time that this returns.
    ///
    /// # Errors
    ///
    /// If the settings are not valid or not secure, or an address cannot be listened on.
    pub fn start(node: Node, network: &Network, settings: Settings) -> Result<Self> {
        let group = settings.group.clone();
        let is_word = group.chars().all(|it| it.is_ascii_alphanumeric() || "_-".contains(it));
        ensure!(is_word && !group.is_empty(), "a group's name has letters, digits, `_` and `-`");
        let bus = bus_of(&node).context("cannot tell this machine from others")?;
        let (id, session) = (LinkId { bus, run: fastrand::u64(..) }, network.open()?);
        let ((events, received), postboxes) = (mpsc::sync_channel(EVENTS), Postboxes::default());

        let (heard, known) = (events.clone(), postboxes.clone());
        let packets = session.declare_subscriber(wire::packet_key(&group, id, "*"));
        let packets = packets.callback(move |sample| {
            let Ok(from) = sample.key_expr().as_str().parse() else { return };
            match lock(&known).get(&from) {
                Some(postbox) => postbox.post(sample.payload()),
                None => _ = heard.try_send(Event::Heard(from)),
            }
        });
        packets.background().wait().map_err(plain)?;
        let (alive, liveliness) = (events.clone(), session.liveliness());
        let tokens = liveliness.declare_subscriber(wire::token_key(&group, "*")).history(true);
        let tokens = tokens.callback(move |sample| {
            if let Ok(link) = sample.key_expr().as_str().parse() {
                let _ = alive.try_send(Event::Alive(link, sample.kind() == SampleKind::Put));
            }
        });
        tokens.background().wait().map_err(plain)?;
        let token = liveliness.declare_token(wire::token_key(&group, id)).wait().map_err(plain)?;

        let (threads, alive, settings) = (HashMap::new(), HashSet::new(), Arc::new(settings));
        let mut peers = Peers { id, session, node, settings, postboxes, threads, alive };
        let thread = thread::Builder::new().name("link".into()).spawn(move || {
            peers.run(&received);
            drop(token);
            let _ = peers.session.close().wait();
        })?;
        Ok(Self { events, thread: Some(thread) })
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        let _ = self.events.send(Event::Stop);
        self.thread.take().map(JoinHandle::join);
    }
}

struct Peers {
    id: LinkId,
    session: Session,
    node: Node,
    settings: Arc<Settings>,
    postboxes: Postboxes,
    threads: HashMap<LinkId, JoinHandle<()>>,
    /// The links that have tokens.
    alive: HashSet<LinkId>,
}

impl Peers {
    fn run(&mut self, events: &mpsc::Receiver<Event>) {
        let mut has_refused = false;
        loop {
            let heard = match events.recv_timeout(ROUND) {
                Ok(Event::Stop) => break,
                Ok(Event::Heard(link)) => Some(link),
                Ok(Event::Alive(link, true)) => {
                    self.alive.extend((self.alive.len() < EVENTS).then_some(link));
                    None
                }
                Ok(Event::Alive(link, false)) => {
                    self.alive.remove(&link);
                    self.end(link);
                    None
                }
                Err(_) => None,
            };
            let ended = self.threads.iter().filter(|(_, it)| it.is_finished()).map(|(&id, _)| id);
            Vec::from_iter(ended).into_iter().for_each(|link| self.end(link));
            for link in Vec::from_iter(self.alive.iter().copied().chain(heard)) {
                // Another link on this bus has nothing that is not here already.
                if link.bus != self.id.bus
                    && !self.threads.contains_key(&link)
                    && let Err(error) = self.begin(link)
                    && !std::mem::replace(&mut has_refused, true)
                {
                    (self.settings.report)(format!("cannot serve another machine: {error}"));
                }
            }
        }
        Vec::from_iter(self.threads.keys().copied()).into_iter().for_each(|link| self.end(link));
    }

    fn begin(&mut self, link: LinkId) -> Result<()> {
        ensure!(self.threads.len() < MACHINES, "{MACHINES} are linked; part them with --group");
        let (postbox, inbox) = inbox::new()?;
        let key = wire::packet_key(&self.settings.group, link, self.id);
        let (session, node, settings) =
            (self.session.clone(), self.node.clone(), self.settings.clone());
        let serve = move || {
            if let Err(error) =
                Peer::new((&session, key), inbox, node, settings.clone()).and_then(Peer::run)
            {
                (settings.report)(format!("cannot serve another machine: {error}"));
            }
        };
        // Before its first hello, to which the answer may come at once.
        lock(&self.postboxes).insert(link, postbox);
        let thread = thread::Builder::new().name("link-peer".into()).spawn(serve);
        let thread = thread.inspect_err(|_| drop(lock(&self.postboxes).remove(&link)))?;
        self.threads.insert(link, thread);
        Ok(())
    }

    /// Waits for its thread, so that its mirrors are gone before a successor's come.
    fn end(&mut self, link: LinkId) {
        let postbox = lock(&self.postboxes).remove(&link);
        drop(postbox);
        self.threads.remove(&link).map(JoinHandle::join);
    }
}
