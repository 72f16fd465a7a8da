//! Finds the other links, and gives each a thread.

use std::{
    collections::{HashMap, HashSet},
    os::unix::fs::MetadataExt,
    sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use hazcat::Node;
use zenoh::{Session, Wait, liveliness::LivelinessToken, sample::SampleKind};

use crate::{
    inbox::{self, Postbox},
    network::{Network, plain},
    peer::Peer,
    settings::{MACHINES, Settings},
    watchdog::Watchdog,
    wire::{self, LinkId},
};

/// How often it looks for what has no event.
const ROUND: Duration = Duration::from_secs(1);
/// Events past these are dropped. A link that is there keeps saying hello.
const EVENTS: usize = 1024;

/// A running link. Dropping it takes this machine off the others' buses.
pub struct Link {
    events: mpsc::SyncSender<Event>,
    thread: Option<JoinHandle<()>>,
}

enum Event {
    /// A link's token has come, with its id in Zenoh.
    Joined(LinkId, String),
    Left(LinkId),
    /// A packet has come from a link that has no thread.
    Heard(LinkId),
    Stop,
}

/// What Zenoh's threads use.
#[derive(Default)]
struct Mail {
    postboxes: HashMap<LinkId, Postbox>,
    /// Those of the links that have sent something in this round.
    heard: HashSet<LinkId>,
}

fn lock(mail: &Mutex<Mail>) -> MutexGuard<'_, Mail> {
    mail.lock().unwrap_or_else(PoisonError::into_inner)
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
    pub fn start(node: Node, network: Network, settings: Settings) -> Result<Self> {
        let is_word =
            settings.group.chars().all(|it| it.is_ascii_alphanumeric() || "_-".contains(it));
        ensure!(
            is_word && !settings.group.is_empty(),
            "a group's name has letters, digits, `_` and `-`"
        );
        let ((events, received), settings) = (mpsc::sync_channel(EVENTS), Arc::new(settings));
        let (sender, own) = (events.clone(), settings.clone());
        let open = move || Peers::open(node.clone(), &network, own.clone(), &sender);
        let mut peers = Some(open()?);
        let run = move || {
            loop {
                let goes_on = match peers.take() {
                    Some(peers) => peers.run(&received),
                    None => !matches!(received.recv_timeout(ROUND), Ok(Event::Stop)),
                };
                // What is left is of the session before.
                if !goes_on || received.try_iter().any(|event| matches!(event, Event::Stop)) {
                    return;
                }
                peers = open().inspect_err(|error| (settings.report)(format!("{error:#}"))).ok();
            }
        };
        Ok(Self { events, thread: Some(thread::Builder::new().name("link".into()).spawn(run)?) })
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        let _ = self.events.send(Event::Stop);
        self.thread.take().map(JoinHandle::join);
    }
}

/// One Zenoh session, and the links that it has met.
struct Peers {
    id: LinkId,
    session: Session,
    token: Option<LivelinessToken>,
    node: Node,
    settings: Arc<Settings>,
    mail: Arc<Mutex<Mail>>,
    threads: HashMap<LinkId, JoinHandle<()>>,
    /// The links that have tokens.
    alive: HashSet<LinkId>,
}

impl Peers {
    fn open(
        node: Node,
        network: &Network,
        settings: Arc<Settings>,
        events: &mpsc::SyncSender<Event>,
    ) -> Result<Self> {
        let bus = bus_of(&node).context("cannot tell this machine from others")?;
        let (id, session) = (LinkId { bus, run: fastrand::u64(..) }, network.open()?);
        let (group, mail) = (&settings.group, Arc::<Mutex<Mail>>::default());

        let (sender, shared) = (events.clone(), mail.clone());
        let packets = session.declare_subscriber(wire::packet_key(group, id, "*"));
        let packets = packets.callback(move |sample| {
            let Ok(from) = sample.key_expr().as_str().parse() else { return };
            let Mail { postboxes, heard } = &mut *lock(&shared);
            match postboxes.get(&from) {
                Some(postbox) => {
                    postbox.post(sample.payload());
                    heard.insert(from);
                }
                None => _ = sender.try_send(Event::Heard(from)),
            }
        });
        packets.background().wait().map_err(plain)?;

        let (sender, liveliness) = (events.clone(), session.liveliness());
        let tokens = liveliness.declare_subscriber(wire::token_key(group, "*", "*")).history(true);
        let tokens = tokens.callback(move |sample| {
            let key = sample.key_expr().as_str();
            let Some((link, zenoh_id)) = key.parse().ok().zip(key.rsplit('/').nth(1)) else {
                return;
            };
            let _ = sender.try_send(match sample.kind() {
                SampleKind::Put => Event::Joined(link, zenoh_id.into()),
                SampleKind::Delete => Event::Left(link),
            });
        });
        tokens.background().wait().map_err(plain)?;
        let token = liveliness.declare_token(wire::token_key(group, session.zid(), id));
        let (token, (threads, alive)) = (Some(token.wait().map_err(plain)?), <_>::default());
        Ok(Self { id, session, token, node, settings, mail, threads, alive })
    }

    /// Returns whether a new session is to follow.
    fn run(mut self, events: &mpsc::Receiver<Event>) -> bool {
        let (mut watchdog, mut next_look) = (Watchdog::default(), Instant::now() + ROUND);
        let mut has_refused = false;
        loop {
            let mut heard = None;
            match events.recv_timeout(next_look - Instant::now()) {
                Ok(Event::Stop) => return false,
                Ok(Event::Heard(link)) => heard = Some(link),
                Ok(Event::Joined(link, zenoh_id)) => {
                    self.alive.extend((self.alive.len() < EVENTS).then_some(link));
                    watchdog.add(zenoh_id, link);
                }
                Ok(Event::Left(link)) => {
                    self.alive.remove(&link);
                    self.end(link);
                }
                Err(_) => {}
            }
            if next_look <= Instant::now() {
                next_look = Instant::now() + ROUND;
                let heard = std::mem::take(&mut lock(&self.mail).heard);
                if watchdog.look(&self.connected(), &heard) {
                    (self.settings.report)(
                        "a machine is connected but silent; starting anew".into(),
                    );
                    return true;
                }
                let ended =
                    self.threads.iter().filter(|(_, it)| it.is_finished()).map(|(&id, _)| id);
                Vec::from_iter(ended).into_iter().for_each(|link| self.end(link));
            }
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
    }

    /// The ids of the Zenoh sessions that this one has connections with.
    fn connected(&self) -> HashSet<String> {
        let info = self.session.info();
        info.routers_zid().wait().chain(info.peers_zid().wait()).map(|id| id.to_string()).collect()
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
        lock(&self.mail).postboxes.insert(link, postbox);
        let thread = thread::Builder::new().name("link-peer".into()).spawn(serve);
        let thread = thread.inspect_err(|_| drop(lock(&self.mail).postboxes.remove(&link)))?;
        self.threads.insert(link, thread);
        Ok(())
    }

    /// Waits for its thread, so that its mirrors are gone before a successor's come.
    fn end(&mut self, link: LinkId) {
        let postbox = lock(&self.mail).postboxes.remove(&link);
        drop(postbox);
        self.threads.remove(&link).map(JoinHandle::join);
    }
}

impl Drop for Peers {
    fn drop(&mut self) {
        Vec::from_iter(self.threads.keys().copied()).into_iter().for_each(|link| self.end(link));
        self.token = None;
        let _ = self.session.close().wait();
    }
}
